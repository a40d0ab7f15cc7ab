//! A question whose answer is a table.

use std::fmt::{self, Display};

use raconteur_core::model::{ThreadId, Tick};
use serde::{Deserialize, Serialize};

/// It means the same wherever the session is. It is stored with the trace, so no field may change.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(tag = "operation", rename_all = "snake_case")]
pub enum Query {
    Log {
        location: String,
        expressions: Vec<String>,
        condition: Option<String>,
    },
    /// The expression names the memory that it did in this frame.
    History {
        expression: String,
        condition: Option<String>,
        all: bool,
        tick: Tick,
        thread: ThreadId,
        frame: usize,
    },
    Calls {
        function: String,
        condition: Option<String>,
    },
    CallTree {
        from: Option<Tick>,
        to: Option<Tick>,
        depth: Option<u32>,
    },
    Syscalls {
        names: Vec<String>,
        failed: bool,
    },
}

impl Query {
    pub(in crate::session) fn condition(&self) -> Option<&str> {
        match self {
            Query::Log { condition, .. }
            | Query::History { condition, .. }
            | Query::Calls { condition, .. } => condition.as_deref(),
            Query::CallTree { .. } | Query::Syscalls { .. } => None,
        }
    }
}

/// As it is typed at the prompt.
impl Display for Query {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let flag = |is_set: bool, name| if is_set { name } else { "" };
        match self {
            Query::Log { location, expressions, .. } if expressions.is_empty() => {
                write!(f, "log {location}")?
            }
            Query::Log { location, expressions, .. } => {
                write!(f, "log {location} {}", expressions.join(", "))?
            }
            Query::History { expression, all, .. } => {
                write!(f, "history {expression}{}", flag(*all, " --all"))?
            }
            Query::Calls { function, .. } => write!(f, "calls {function}")?,
            Query::CallTree { from, to, depth } => {
                let options = [
                    ("from", from.map(|it| it.0)),
                    ("to", to.map(|it| it.0)),
                    ("depth", depth.map(u64::from)),
                ];
                write!(f, "call_tree")?;
                options.iter().try_for_each(|(name, value)| {
                    value.map_or(Ok(()), |value| write!(f, " --{name} {value}"))
                })?;
            }
            Query::Syscalls { names, failed } => {
                write!(
                    f,
                    "{}{}",
                    format!("syscalls {}", names.join(", ")).trim_end(),
                    flag(*failed, " --failed")
                )?;
            }
        }
        self.condition().map_or(Ok(()), |condition| write!(f, " if {condition}"))
    }
}
