//! The one table of operations, from which the prompt, `exec` and the reference page are derived.

mod gdb_spellings;
mod help;
#[cfg(test)]
mod reference;
mod syntax;
mod table;

use std::pin::Pin;
use std::sync::LazyLock;
use std::time::Instant;

use raconteur_core::model::{Site, Tick, schema};
use schemars::JsonSchema;
use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::Value as Json;

use super::{Answer, Result, Session, SessionError};

type Running<'a, T> = Pin<Box<dyn Future<Output = Result<T>> + Send + 'a>>;
type Runner = Box<dyn for<'a> Fn(&'a mut Session, Json) -> Running<'a, Told> + Send + Sync>;

static TABLE: LazyLock<Vec<Operation>> = LazyLock::new(table::rows);

/// One row of the table.
pub struct Operation {
    name: &'static str,
    aliases: &'static [&'static str],
    group: &'static str,
    usage: &'static str,
    help: &'static str,
    arguments: fn() -> Json,
    result: fn() -> Json,
    run: Runner,
}

/// An answer with its type erased.
struct Told {
    json: Json,
    text: String,
    sentence: String,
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
    fn new<A: DeserializeOwned + JsonSchema + Send + 'static, R: Answer + 'static>(
        names: &'static [&'static str],
        usage: &'static str,
        help: &'static str,
        run: for<'a> fn(&'a mut Session, A) -> Running<'a, R>,
    ) -> Operation {
        let (name, aliases) = names.split_first().unwrap_or((&"", &[]));
        let run: Runner = Box::new(move |session, arguments| {
            Box::pin(async move {
                let arguments = serde_json::from_value(arguments).map_err(|error| {
                    SessionError::Invalid(format!(
                        "{error}; the usage is `{}`",
                        format!("{name} {usage}").trim_end()
                    ))
                })?;
                let answer = run(session, arguments).await?;
                let json = serde_json::to_value(&answer)
                    .map_err(|error| SessionError::Invalid(error.to_string()))?;
                Ok(Told { json, text: answer.to_string(), sentence: answer.sentence() })
            })
        });
        let (arguments, result) = (schema::of_input::<A>, schema::of_output::<R>);
        Operation { name, aliases, group: "", usage, help: help.trim_start(), arguments, result, run }
    }

    /// Every operation, group by group.
    pub fn all() -> &'static [Operation] {
        &TABLE
    }

    /// The operation with this name or alias.
    pub fn find(name: &str) -> Option<&'static Operation> {
        TABLE.iter().find(|operation| operation.name == name || operation.aliases.contains(&name))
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
}

impl Session {
    /// Runs one line of the prompt, such as `break uaf.c:18 if n > 3`.
    pub async fn execute(&mut self, line: &str) -> Outcome {
        let line = gdb_spellings::rewrite(line.trim());
        let (name, rest) = syntax::split_name(&line);
        let arguments =
            Operation::find(name).map_or(Ok(Json::Null), |operation| syntax::parse(operation, rest));
        self.run_operation(name, arguments).await
    }

    /// Runs an operation with its arguments as a JSON object.
    pub async fn call(&mut self, name: &str, mut arguments: Json) -> Outcome {
        if let Some(operation) = Operation::find(name) {
            syntax::accept_numbers_as_text(operation, &mut arguments);
        }
        self.run_operation(name, Ok(arguments)).await
    }

    async fn run_operation(&mut self, name: &str, arguments: Result<Json>) -> Outcome {
        let (started, sentences) = (Instant::now(), self.narration.len());
        let operation = Operation::find(name);
        let told = match (operation, arguments) {
            (Some(operation), Ok(arguments)) => (operation.run)(self, arguments).await,
            (Some(_), Err(error)) => Err(error),
            (None, _) => {
                Err(SessionError::Invalid(format!("there is no operation `{name}`; `help` lists them")))
            }
        };
        if let Some(told) = told.as_ref().ok().filter(|_| self.narration.len() == sentences) {
            self.narrate(self.position.tick, &told.sentence);
        }
        let text = match &told {
            Ok(told) if told.text.is_empty() => format!("{}\n", told.sentence),
            Ok(told) => told.text.clone(),
            Err(error) => format!("{error}\n"),
        };
        Outcome {
            op: operation.map_or(name, |operation| operation.name).to_owned(),
            ok: told.is_ok(),
            tick: self.position.tick,
            site: self.position.site.clone(),
            error: told.as_ref().err().map(ToString::to_string),
            narration: self.narration[sentences..].last().map(|line| line.text.clone()),
            elapsed_ms: (started.elapsed().as_secs_f64() * 1e4).round() / 10.0,
            text: without_controls(&text),
            is_own_failure: matches!(
                told,
                Err(SessionError::Gdb(_) | SessionError::Engine(_) | SessionError::Trace(_))
            ),
            result: told.ok().map(|told| told.json),
        }
    }
}

/// The program's output, names and source are data, and may not drive the terminal.
fn without_controls(text: &str) -> String {
    let mut safe = String::with_capacity(text.len());
    for c in text.chars() {
        if c.is_control() && c != '\n' && c != '\t' { safe.extend(c.escape_debug()) } else { safe.push(c) }
    }
    safe
}
