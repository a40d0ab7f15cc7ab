//! One row of the table of operations.

use std::pin::Pin;

use raconteur_core::model::{Site, Tick, schema};
use schemars::JsonSchema;
use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::Value as Json;

use crate::session::{Answer, Result, Session};

pub(super) type Running<'a, T> = Pin<Box<dyn Future<Output = Result<T>> + Send + 'a>>;

pub(super) type Runner =
    Box<dyn for<'a> Fn(&'a mut Session, Json) -> Running<'a, ErasedAnswer> + Send + Sync>;

/// One row of the table.
pub struct Operation {
    pub(super) name: &'static str,
    pub(super) aliases: &'static [&'static str],
    pub(super) group: &'static str,
    pub(super) usage: &'static str,
    pub(super) help: &'static str,
    pub(super) arguments: fn() -> Json,
    pub(super) result: fn() -> Json,
    pub(super) run: Runner,
}

/// An answer with its type erased.
pub(super) struct ErasedAnswer {
    pub json: Json,
    pub text: String,
    pub sentence: String,
}

/// What came of one operation. It serialises as a line of `exec --format json`.
#[derive(Clone, Debug, Serialize, JsonSchema)]
#[non_exhaustive]
pub struct Outcome {
    /// The operation's own name, whichever alias was typed.
    pub op: String,
    /// Whether it succeeded.
    pub ok: bool,
    /// The position after it.
    pub tick: Tick,
    /// The site of that position.
    pub site: Site,
    /// What it found.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub result: Option<Json>,
    /// Why it failed.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub error: Option<String>,
    /// The sentence that it added to the narration.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub narration: Option<String>,
    /// How long it took.
    pub elapsed_ms: f64,
    /// The result or the error for a person, in whole lines. It holds no control character but
    /// newlines and tabs.
    #[serde(skip)]
    pub text: String,
    /// Whether it failed by no fault of the request: gdb, the replay or the trace did.
    #[serde(skip)]
    pub is_own_failure: bool,
}

impl Operation {
    pub(super) fn new<A: DeserializeOwned + JsonSchema + Send + 'static, R: Answer + 'static>(
        names: &'static [&'static str],
        usage: &'static str,
        help: &'static str,
        run: for<'a> fn(&'a mut Session, A) -> Running<'a, R>,
    ) -> Operation {
        let (name, aliases) = names.split_first().unwrap_or((&"", &[]));
        let run: Runner = Box::new(move |session, arguments| {
            Box::pin(async move {
                let arguments = serde_json::from_value(arguments).map_err(|error| {
                    invalid!("{error}; the usage is `{}`", format!("{name} {usage}").trim_end())
                })?;
                let answer = run(session, arguments).await?;
                let json = serde_json::to_value(&answer).map_err(|error| invalid!("{error}"))?;
                Ok(ErasedAnswer { json, text: answer.to_string(), sentence: answer.sentence() })
            })
        });
        let (arguments, result) = (schema::of_input::<A>, schema::of_output::<R>);
        Operation { name, aliases, group: "", usage, help: help.trim_start(), arguments, result, run }
    }

    /// Its name.
    pub fn name(&self) -> &'static str {
        self.name
    }

    /// Its other names at the prompt, mostly gdb's.
    pub fn aliases(&self) -> &'static [&'static str] {
        self.aliases
    }

    /// `move`, `stop`, `look`, `ask across time`, `change` or `remember`.
    pub fn group(&self) -> &'static str {
        self.group
    }

    /// What follows the name at the prompt. Each word in capitals is an argument; any argument can
    /// also be given as `--name VALUE`.
    pub fn usage(&self) -> &'static str {
        self.usage
    }

    /// What it does, in a sentence or two.
    pub fn help(&self) -> &'static str {
        self.help
    }

    /// The JSON Schema of the arguments that [`Session::call`] takes.
    pub fn arguments_schema(&self) -> Json {
        (self.arguments)()
    }

    /// The JSON Schema of its result.
    pub fn result_schema(&self) -> Json {
        (self.result)()
    }

    /// The JSON Schema of its [`Outcome`].
    pub fn outcome_schema(&self) -> Json {
        schema::with_field(schema::of_output::<Outcome>(), "result", self.result_schema())
    }

    /// The arguments that have no place in the usage, as `--name`.
    pub(super) fn options(&self) -> Vec<String> {
        let schema = self.arguments_schema();
        let names = schema["properties"].as_object().into_iter().flat_map(|properties| properties.keys());
        let has_place =
            |name: &&String| self.usage.split([' ', '[', ']', '=']).any(|word| word == name.to_uppercase());
        names.filter(|name| !has_place(name)).map(|name| format!("--{}", name.replace('_', "-"))).collect()
    }
}
