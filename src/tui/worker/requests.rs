//! Does what the user asked for, and puts the outcome where it is best read.

use std::io::{self, Write};
use std::path::Path;

use raconteur_core::Result;
use raconteur_core::model::Tick;
use raconteur_session::{Direction, Operation, Outcome, SeekTarget, SessionError, Viewpoint};
use serde_json::{Value as Json, json};

use super::{OUTPUT_PAGE, SessionWorker};
use crate::tui::jobs::{UiRequest, Update};
use crate::tui::view_model::{LiveStop, QueryResult};

/// Operations whose sentence says all that there is to say.
const TOLD_IN_A_SENTENCE: [&str; 7] = ["break", "watch", "delete", "mark", "claim", "unmark", "rename_mark"];

impl SessionWorker {
    pub(super) async fn perform(&mut self, mut request: UiRequest) -> Result<()> {
        if let Some(text) = request.expression() {
            self.in_plain_words(text).await;
        }
        let session = &mut self.session;
        match request {
            UiRequest::Seek(tick) => drop(session.seek(&SeekTarget::Tick(tick)).await?),
            UiRequest::SeekPrinted(number) => self.seek_printed(number).await?,
            UiRequest::OutputBefore(number) => {
                let lines = session.run_output(number.saturating_sub(OUTPUT_PAGE)..number)?.items;
                self.send(Update::OutputBefore(number, lines));
            }
            UiRequest::Why(subject) => self.why(subject).await?,
            UiRequest::Unfold { index, id, goes_there } => self.unfold(index, id, goes_there).await?,
            UiRequest::Examine(expression) => self.examine(&expression).await?,
            UiRequest::SeekIn(program, tick) => {
                drop(session.seek_in(program, &SeekTarget::Tick(tick)).await?)
            }
            UiRequest::Scrub(tick, rest) => self.scrub(tick, rest).await?,
            UiRequest::Annotate { mark, note } => {
                session.annotate_mark(&mark, Some(&*note).filter(|note| !note.is_empty()))?;
                self.say(self.session.narration().last().map_or("", |line| &line.text));
            }
            UiRequest::HearAgent(news) => {
                self.pairing.hear_agent(session, news).await?.into_iter().for_each(|it| self.say(it))
            }
            UiRequest::FollowAgent => self.pairing.toggle_following(session).await.map(|it| self.say(it))?,
            UiRequest::UndoAgent => self.pairing.undo_agents_move(session).await.map(|it| self.say(it))?,
            UiRequest::Record => self.released = Some(session.release().await?),
            UiRequest::ExportReport(path) => match self.save_report(&path) {
                Ok(()) => self.say(format!("Saved the report to {}.", path.display())),
                Err(error) => self.fail(&format!("saving {}", path.display()), error),
            },
            UiRequest::RestoreKept => {
                let watches = session.watch_expressions()?;
                self.send(Update::Watches(watches));
                self.session.keep_breakpoints().await?;
            }
            UiRequest::KeepWatch(expression, is_watched) => {
                session.keep_watch_expression(expression, is_watched)?
            }
            UiRequest::Move(name) => self.call(name, json!({})).await,
            UiRequest::Call(name, arguments) => self.call(name, arguments).await,
            UiRequest::Operation(line) => match self.tabulate(&line).await {
                Ok(true) => {}
                Ok(false) => {
                    let outcome = self.session.execute(&line).await;
                    self.show(line, outcome);
                }
                Err(SessionError::Cancelled) => self.say("Cancelled."),
                Err(error) => self.fail(&line, error),
            },
            UiRequest::Query(query) => self.start_query(query).await?,
            UiRequest::ForgetQuery(query) => session.forget_query(&query)?,
            UiRequest::LineRun(path, line, direction) => {
                match session.line_run(&path.to_string_lossy(), line, direction).await? {
                    Some(tick) => drop(session.seek(&SeekTarget::Tick(tick)).await?),
                    None if direction == Direction::Forward => {
                        self.say(format!("Line {line} does not run again."))
                    }
                    None => self.say(format!("Line {line} has not run before.")),
                }
            }
        }
        Ok(())
    }

    async fn call(&mut self, name: &str, arguments: Json) {
        let words = arguments.as_object().into_iter().flatten().filter_map(|(_, value)| value.as_str());
        let question = words.fold(name.to_owned(), |line, word| line + " " + word);
        let outcome = self.session.call(name, arguments).await;
        self.show(question, outcome);
    }

    async fn examine(&mut self, expression: &str) -> Result<()> {
        for pointer in [expression.to_owned(), format!("&({expression})")] {
            if let Some(address) = self.session.evaluate(&pointer, Viewpoint::default()).await?.points_to {
                self.send(Update::Examined(address));
                return Ok(());
            }
        }
        Err(SessionError::Invalid(format!("`{expression}` is not in memory here")))
    }

    pub(super) async fn seek_printed(&mut self, number: usize) -> Result<()> {
        for line in self.session.printed_run_output(number..number + 1).await?.items {
            self.session.seek_in(line.program, &SeekTarget::Tick(line.tick)).await?;
        }
        Ok(())
    }

    fn follow_live_process(&mut self, outcome: &Outcome) {
        let Some(result) = outcome.result.as_ref().filter(|_| is_move(outcome)) else { return };
        let stop = match result["reason"].as_str() {
            None => return,
            Some("signal") => LiveStop::Signalled,
            Some("exited") => LiveStop::Ended(result["how"].as_str().unwrap_or("has ended").into()),
            Some(_) => LiveStop::Paused,
        };
        (self.investigation, self.has_ended) = (Default::default(), matches!(stop, LiveStop::Ended(_)));
        self.send(Update::Ran(stop));
    }

    /// Beyond the user's code, the nearest of it lies the other way, and a scrub never turns back.
    async fn scrub(&mut self, tick: Tick, rest: Option<Direction>) -> Result<()> {
        let from = self.session.position().tick;
        let reached = self.session.scrub(tick, rest).await?.tick;
        if (tick < from && from < reached) || (reached < from && from < tick) {
            self.session.scrub(tick, None).await?;
        }
        Ok(())
    }

    fn show(&mut self, question: String, outcome: Outcome) {
        if self.is_live() {
            self.follow_live_process(&outcome);
        }
        let is_move = is_move(&outcome);
        let sentence = outcome.narration.unwrap_or_default();
        if outcome.ok {
            self.send(Update::Performed(outcome.op.clone()));
        }
        if !outcome.ok && self.session.progress().check().is_err() {
            self.say("Cancelled.");
        } else if let Some(why) = outcome.error {
            self.fail(&question, why);
        } else if is_move {
            // The status line shows where a move went, so only a surprise is worth words.
            if is_eventful(&outcome.result.unwrap_or_default()) {
                self.say(sentence);
            }
        } else if TOLD_IN_A_SENTENCE.contains(&outcome.op.as_str()) {
            self.say(sentence);
        } else {
            // One write reads better as a sentence than as the row of a list.
            let text = if outcome.op == "find_last_write" { &sentence } else { &outcome.text };
            let lines = linked_lines(text);
            let steps = outcome.result.iter().filter_map(|result| result["steps"].as_array()).flatten();
            let place = |step: &Json| Some((Tick(step["tick"].as_u64()?), step["program"].as_u64()? as u32));
            let (program, elsewhere) = (self.session.place().program, steps.filter_map(place).collect());
            let values =
                outcome.result.map(|result| values_in(&result, &lines, self.session.position().tick));
            let values = values.unwrap_or_default();
            self.send(Update::Answer(QueryResult { question, lines, program, elsewhere, values }));
        }
    }

    /// Never replaces a file: the name was typed with no chance to see what is there.
    fn save_report(&self, path: &Path) -> io::Result<()> {
        let report = self.investigation.report();
        let report = report.ok_or_else(|| io::Error::other("there is no report; type :report"))?;
        let text = match path.extension().and_then(|extension| extension.to_str()) {
            Some("json") => serde_json::to_string_pretty(report)? + "\n",
            Some("txt") => report.to_text(),
            _ => self.session.to_markdown(report),
        };
        std::fs::File::create_new(path)?.write_all(text.as_bytes())
    }
}

fn is_move(outcome: &Outcome) -> bool {
    Operation::find(&outcome.op).is_some_and(|operation| operation.group() == "move")
}

fn is_eventful(stop: &Json) -> bool {
    stop["reason"].as_str().is_some_and(|reason| reason != "arrived") || stop["returned"].is_string()
}

/// Each line with the tick that it names. One that is indented belongs to the line above. The ids that `why`
/// takes are left out: here, a key asks it.
fn linked_lines(text: &str) -> Vec<(String, Option<Tick>)> {
    let mut tick = None;
    let linked = |line: &str| {
        tick = tick_named_in(line).or(tick.filter(|_| line.starts_with(' ')));
        (line.split("   [why @").next().unwrap_or(line).to_owned(), tick)
    };
    text.lines().map(linked).collect()
}

/// The values of a `result` that have an expression, each with the line that begins with its name.
fn values_in(result: &Json, lines: &[(String, Option<Tick>)], now: Tick) -> Vec<(usize, String, Tick)> {
    let listed =
        ["variables", "items", "reasons"].into_iter().filter_map(|list| result[list].as_array()).flatten();
    let mut unread = 0;
    let locate = |value: &Json| {
        let (name, expression) =
            (value["name"].as_str().or(value["what"].as_str())?, value["expression"].as_str()?);
        let names = |line: &str| {
            line.trim_start().strip_prefix(name).is_some_and(|rest| rest.starts_with([':', ' ']))
        };
        let index = unread + lines[unread..].iter().position(|(line, _)| names(line))?;
        unread = index + 1;
        Some((index, expression.to_owned(), value["tick"].as_u64().map_or(now, Tick)))
    };
    [result].into_iter().chain(listed).filter_map(locate).collect()
}

/// The N of the first `tick N` in a line of an answer.
fn tick_named_in(line: &str) -> Option<Tick> {
    let (_, rest) = line.split_once("tick ")?;
    rest.split(|c: char| !c.is_ascii_digit()).next()?.parse().ok().map(Tick)
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_row_of_an_answer_stands_for_the_value_that_it_names() {
        let result = json!({"variables": [{"name": "n", "expression": "n"}, {"name": "[0]", "expression": "v[0]", "tick": 3}]});
        let lines = linked_lines("(a note)\nname: int = 1\nn: int = 2\n[0]: int = 3");
        assert_eq!(
            values_in(&result, &lines, Tick(9)),
            [(2, "n".into(), Tick(9)), (3, "v[0]".into(), Tick(3))]
        );
    }
}
