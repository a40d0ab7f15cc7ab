//! A statement about a recording that anyone can check.

use std::fmt;

use schemars::JsonSchema;
use serde::de::Error;
use serde::{Deserialize, Deserializer, Serialize};
use serde_json::Value as Json;

use super::{Pid, Site, ThreadId, Tick};

/// At this tick, this expression has this value.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema)]
pub struct Claim {
    /// The moment.
    pub tick: Tick,
    /// An expression, as `eval` takes it.
    pub expr: String,
    /// Its value as `eval` shows it, or the same number written another way.
    #[serde(deserialize_with = "scalar_as_text")]
    pub value: String,
    /// What that means, in words. They are not checked.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub says: Option<String>,
    /// Where the program is then. If given, it is part of the claim.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub site: Option<Site>,
    /// The process, if not the one that is open.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub pid: Option<Pid>,
    /// In place of `pid`, one of the trace's programs, from 0, as `processes` lists them.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub program: Option<u32>,
    /// The thread, if not the one that runs then.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub thread: Option<ThreadId>,
    /// The frame, if not the innermost of the user's.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub frame: Option<usize>,
    /// The expression's language, if not the frame's: c, c++ or rust.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub language: Option<String>,
}

impl Claim {
    /// A claim about the innermost frame of the user's, in the thread that runs at `tick`.
    pub fn new(tick: Tick, expr: impl Into<String>, value: impl Into<String>) -> Claim {
        Claim {
            tick,
            expr: expr.into(),
            value: value.into(),
            says: None,
            site: None,
            pid: None,
            program: None,
            thread: None,
            frame: None,
            language: None,
        }
    }
}

impl fmt::Display for Claim {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} is {}", self.expr, self.value)
    }
}

fn scalar_as_text<'de, D: Deserializer<'de>>(deserializer: D) -> Result<String, D::Error> {
    match Json::deserialize(deserializer)? {
        Json::String(text) => Ok(text),
        scalar @ (Json::Number(_) | Json::Bool(_)) => Ok(scalar.to_string()),
        _ => Err(D::Error::custom("a claim's value is a string, a number or a boolean")),
    }
}
