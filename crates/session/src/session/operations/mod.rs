//! The one table of operations, from which the prompt, `exec` and the reference page are derived.

mod gdb_spellings;
mod help;
mod operation;
mod queries;
#[cfg(test)]
mod reference;
mod syntax;
mod table;

use std::time::Instant;

use serde_json::Value as Json;

use super::{Result, Session, SessionError};
pub use operation::{Operation, Outcome};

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
        let told = async { (Operation::named(name)?.run)(self, arguments?).await }.await;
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
