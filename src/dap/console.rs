//! Hovers, watches, and the console, where a line is an operation or else an expression.

use raconteur_core::{Error, Result};
use raconteur_session::{Operation, Outcome, ValuePath, Viewpoint};
use serde::Deserialize;
use serde_json::{Value as Json, json};

use super::breakpoints::Breakpoints;
use super::debuggee::Debuggee;
use super::editor::Request;

const MAX_COMPLETIONS: usize = 200;
/// Operations of the group `move` that only choose where the console looks.
const FRAME_CHOICES: [&str; 3] = ["frame", "up", "down"];

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Evaluate {
    expression: String,
    frame_id: Option<usize>,
    context: Option<String>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Completions {
    text: String,
    line: Option<u32>,
    column: u32,
    frame_id: Option<usize>,
}

impl Debuggee {
    pub async fn evaluate(&mut self, request: &Request, breakpoints: &mut Breakpoints) -> Result<Json> {
        let Evaluate { expression, frame_id, context } = request.arguments()?;
        let (line, from) = (expression.trim(), self.viewpoint(frame_id)?);
        // Helix names no context for what its user types.
        if context.is_some_and(|context| context != "repl") || self.is_short_local(line, from).await {
            return self.value_of(line, from).await;
        }
        // `up` and `down` hold until another frame is chosen in the editor.
        if frame_id.is_some() && self.console_frame.replace(from) != Some(from) {
            self.select(from).await?;
        }
        let start = self.session.place();
        self.jobs.set_running(true);
        let outcome = self.session.execute(line).await;
        self.jobs.set_running(false);
        if !outcome.ok {
            return self.instead_of(&outcome, line).await;
        }
        breakpoints.forget_deleted(&self.session, &self.editor);
        let (group, end) = (Operation::find(&outcome.op).map(Operation::group), self.session.place());
        let has_moved = (group == Some("move") && !FRAME_CHOICES.contains(&outcome.op.as_str()))
            || (start.program, start.tick) != (end.program, end.tick);
        let text = |text: &str| json!({"result": text.trim_end(), "variablesReference": 0});
        if has_moved {
            let (mut stopped, _) = self.arrive(&start, &outcome, breakpoints).await?;
            self.editor.answer(request, Ok(text(&stopped.sentence)));
            if group != Some("move") {
                stopped = self.stopped_here("goto");
            }
            self.announce_unless_exited(stopped, true).await;
        } else if group == Some("change")
            && self.editor.says(|it| it.supports_invalidated_event) == Some(true)
        {
            self.editor.event("invalidated", json!({"areas": ["stacks", "variables"]}));
        }
        Ok(text(&outcome.text))
    }

    /// Whoever types `n` or `p - q` where there is such a variable means that, and not `next` or `print`.
    async fn is_short_local(&mut self, line: &str, from: Viewpoint) -> bool {
        let mut words = line.split_whitespace();
        let (first, second) = (words.next().unwrap_or_default(), words.next());
        let is_expression =
            second.is_none_or(|word| word.chars().all(|letter| letter.is_ascii_punctuation()));
        first.len() <= 2 && is_expression && self.local_names(from).await.iter().any(|name| name == first)
    }

    async fn local_names(&mut self, from: Viewpoint) -> Vec<String> {
        let locals = self.session.locals(from).await;
        locals.into_iter().flat_map(|locals| locals.variables).map(|variable| variable.name).collect()
    }

    /// Tries a line that failed as an operation, such as `n + 1`, as an expression.
    async fn instead_of(&mut self, failed: &Outcome, line: &str) -> Result<Json> {
        self.session.progress().check()?;
        let here = self.session.place();
        let value = self.value_of(line, Viewpoint::new(Some(here.frame), Some(here.thread))).await;
        value.map_err(|error| match Operation::find(&failed.op) {
            _ if matches!(error, Error::Cancelled) => error,
            Some(_) => Error::invalid(failed.text.trim_end()),
            None => Error::invalid(format!("{error} (and it is no operation; `help` lists them)")),
        })
    }

    async fn value_of(&mut self, expression: &str, from: Viewpoint) -> Result<Json> {
        let value = self.session.evaluate(expression, from).await?;
        let row = self.row(&value, from);
        Ok(json!({
            "result": row["value"], "type": row["type"],
            "variablesReference": row["variablesReference"], "memoryReference": row["memoryReference"],
        }))
    }

    pub async fn completions(&mut self, asked: Completions) -> Result<Json> {
        let from = self.viewpoint(asked.frame_id)?;
        let number = asked.line.map_or(1, |line| self.editor.line_in(line)).saturating_sub(1);
        let line = asked.text.lines().nth(number as usize).unwrap_or_default();
        let length = asked.column.saturating_sub(self.editor.first_column()) as usize;
        let typed = String::from_utf16_lossy(&line.encode_utf16().take(length).collect::<Vec<_>>());
        let before = typed.trim_end_matches(is_in_name);
        let mut targets = self.candidates(before, from).await;
        targets.retain(|(name, ..)| name.starts_with(&typed[before.len()..]));
        let describe = |(label, kind, detail)| json!({"label": label, "type": kind, "detail": detail});
        Ok(json!({"targets": targets.into_iter().take(MAX_COMPLETIONS).map(describe).collect::<Json>()}))
    }

    /// The words that may follow `before`, each with its kind, and an operation with its usage.
    async fn candidates(
        &mut self,
        before: &str,
        from: Viewpoint,
    ) -> Vec<(String, &'static str, Option<&str>)> {
        let of_kind = |kind| move |name: String| (name, kind, None);
        if let Some(object) = before.strip_suffix('.').or(before.strip_suffix("->")) {
            let lead = object.trim_end_matches(|c| is_in_name(c) || ".->[]".contains(c));
            let object = format!("{}{}", if before.ends_with('>') { "*" } else { "" }, &object[lead.len()..]);
            let fields = self.session.children(&ValuePath::new(object), 0..MAX_COMPLETIONS, from).await;
            let names = fields.into_iter().flat_map(|fields| fields.items).map(|field| field.name);
            return names.filter(|name| name.chars().all(is_in_name)).map(of_kind("field")).collect();
        }
        let operations =
            Operation::all().iter().map(|it| (it.name().to_owned(), "keyword", Some(it.usage())));
        let first_word = before.split_whitespace().next();
        match first_word.and_then(Operation::find).map(Operation::name) {
            Some("help") => operations.collect(),
            Some("seek") => {
                let moments = self.session.report.iter().flat_map(|report| report.ticks.iter());
                let moments =
                    moments.map(|(name, _)| name).chain(["start", "end", "crash"]).map(str::to_owned);
                let marks = self.session.marks().into_iter().flat_map(|all| all.marks).map(|mark| mark.name);
                marks.chain(moments).map(of_kind("value")).collect()
            }
            _ => {
                let locals = self.local_names(from).await.into_iter().map(of_kind("variable"));
                if first_word.is_none() {
                    return operations.chain(locals).collect();
                }
                let functions = self.session.symbols().user_functions().into_iter().map(|it| it.name);
                locals.chain(functions.map(of_kind("function"))).collect()
            }
        }
    }
}

fn is_in_name(letter: char) -> bool {
    letter.is_alphanumeric() || letter == '_'
}
