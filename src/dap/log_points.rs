//! Log points, and breakpoints with a hit count. Both are read off the table of the `log` operation.
//!
//! That table has a row for each time in the run that the place is reached with its condition true. So the third hit
//! is the third row, whichever way a move goes and wherever it began, and no move need stop at a log point.

use std::ops::Range;

use raconteur_core::model::{Direction, Tick};
use raconteur_core::{Error, Result};
use raconteur_session::{Query, RowOrder, Session, TableRow};

use super::breakpoints::Breakpoints;
use super::debuggee::Debuggee;

/// For each log point and move. They are the lines nearest to where the move ends.
const MAX_LINES: usize = 1000;

pub struct LogPoint {
    query: Query,
    hits: HitCondition,
    /// The text before each expression, and after the last. With none, it is a breakpoint.
    message: Option<Vec<String>>,
}

/// Which hits count: every `period`th of those in `numbers`, counted from 1.
#[derive(Debug, PartialEq)]
struct HitCondition {
    numbers: Range<usize>,
    period: usize,
}

impl HitCondition {
    fn parse(text: &str) -> Result<HitCondition> {
        let (operator, digits) = text.split_at(text.find(|c: char| c.is_ascii_digit()).unwrap_or(0));
        let (numbers, period) = match (operator.trim(), digits.trim().parse::<u32>().map(|n| n as usize)) {
            ("" | "=" | "==", Ok(n)) => (n..n + 1, 1),
            (">", Ok(n)) => (n + 1..usize::MAX, 1),
            (">=", Ok(n)) => (n..usize::MAX, 1),
            ("<", Ok(n)) => (0..n, 1),
            ("<=", Ok(n)) => (0..n + 1, 1),
            ("%", Ok(n @ 1..)) => (0..usize::MAX, n),
            _ => return Err(Error::invalid(format!("`{text}` is no hit count; write 3, >= 3, < 3 or % 3"))),
        };
        Ok(HitCondition { numbers, period })
    }

    /// Those of `rows` that count, in order.
    fn among(&self, rows: Range<usize>) -> impl DoubleEndedIterator<Item = usize> + use<> {
        let first = self.numbers.start.max(rows.start + 1).next_multiple_of(self.period);
        (first..self.numbers.end.min(rows.end + 1)).step_by(self.period).map(|number| number - 1)
    }
}

/// Splits `x is {x}!` into its texts, of which there is one more than of its expressions.
fn split_message(message: &str) -> Result<(Vec<String>, Vec<String>)> {
    let (mut texts, mut expressions, mut part, mut depth) = (Vec::new(), Vec::new(), String::new(), 0);
    for letter in message.chars() {
        match (letter, depth) {
            ('{', 0) => texts.push(std::mem::take(&mut part)),
            ('}', 1) => expressions.push(std::mem::take(&mut part).trim().to_owned()),
            _ => part.push(letter),
        }
        depth = (depth + i32::from(letter == '{') - i32::from(letter == '}')).max(0);
    }
    if depth > 0 {
        return Err(Error::invalid("a `{` of the message is not closed; close it"));
    }
    texts.push(part);
    Ok((texts, expressions))
}

impl LogPoint {
    pub fn new(
        location: &str,
        condition: Option<&str>,
        hits: Option<&str>,
        message: Option<&str>,
    ) -> Result<LogPoint> {
        let (message, expressions) = message.map(split_message).transpose()?.unzip();
        let (location, condition) = (location.to_owned(), condition.map(str::to_owned));
        let query = Query::Log { location, expressions: expressions.unwrap_or_default(), condition };
        Ok(LogPoint { query, hits: HitCondition::parse(hits.unwrap_or(">0"))?, message })
    }

    pub fn stops(&self) -> bool {
        self.message.is_none()
    }

    /// Begins its table, which shows most mistakes.
    pub async fn check(&self, session: &mut Session) -> Result<()> {
        session.advance_query(&self.query).await.map(drop)
    }

    pub async fn first_hit(&self, session: &mut Session, from: Tick, to: Tick) -> Result<Option<Tick>> {
        let mut rows = self.hits.among(self.rows_passed(session, from, to).await?);
        let Some(index) = (if from < to { rows.next() } else { rows.next_back() }) else { return Ok(None) };
        Ok(self.row(session, index).await?.map(|row| row.tick))
    }

    /// The lines of a move, and whether there were more.
    async fn lines(
        &self,
        session: &mut Session,
        from: Tick,
        to: Tick,
    ) -> Result<(Vec<(Tick, String)>, bool)> {
        let (mut rows, mut lines) = (self.hits.among(self.rows_passed(session, from, to).await?), Vec::new());
        while let Some(index) = if from < to { rows.next_back() } else { rows.next() } {
            if lines.len() == MAX_LINES {
                return Ok((lines, true));
            }
            session.progress().check()?;
            let Some(TableRow { tick, cells, .. }) = self.row(session, index).await? else { break };
            let values = cells.iter().map(String::as_str).chain([""]);
            let parts = self.message.iter().flatten().zip(values);
            lines.push((tick, parts.flat_map(|(text, value)| [text.as_str(), value]).collect()));
        }
        Ok((lines, false))
    }

    /// The rows that a move comes to: not one at which it starts, but one at which it ends.
    async fn rows_passed(&self, session: &mut Session, from: Tick, to: Tick) -> Result<Range<usize>> {
        loop {
            let status = session.advance_query(&self.query).await?;
            if status.is_complete {
                break;
            }
            session.progress().check()?;
            session.progress().report((status.fraction * 100.0) as u64, 100);
        }
        let before = |tick| {
            let last = session.query_neighbour(&self.query, tick, Direction::Backward);
            last.map_or(0, |last| session.query_row_at(&self.query, &RowOrder::default(), last) + 1)
        };
        Ok(if from < to { before(from + 1)..before(to + 1) } else { before(to)..before(from) })
    }

    async fn row(&self, session: &mut Session, index: usize) -> Result<Option<TableRow>> {
        Ok(session.query_page(&self.query, &RowOrder::default(), index..index + 1).await?.rows.pop())
    }
}

impl Debuggee {
    /// Prints the lines between `from` and the position, in the order in which a move meets them.
    pub async fn print_log_points(&mut self, from: Tick, breakpoints: &Breakpoints) -> Result<()> {
        let (to, mut lines) = (self.session.position().tick, Vec::new());
        for (_, point) in breakpoints.log_points().filter(|(_, point)| !point.stops()) {
            let found = point.lines(&mut self.session, from, to).await;
            let (own, has_more) = self.unless_mistaken(found)?;
            if has_more {
                self.editor.say(format_args!("Only {MAX_LINES} lines follow. `{}` has all.", point.query));
            }
            lines.extend(own);
        }
        lines.sort_by_key(|(tick, _)| tick.0.abs_diff(from.0));
        lines.iter().for_each(|(_, line)| self.editor.say(line));
        Ok(())
    }

    /// A point that has no meaning here is told of, and does not spoil the move.
    pub fn unless_mistaken<T: Default>(&self, found: Result<T>) -> Result<T> {
        match found {
            Err(error) if !matches!(error, Error::Cancelled) => {
                self.editor.say(format_args!("A log point or hit count was passed over: {error}."));
                Ok(T::default())
            }
            found => found,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn hits_are_numbered_from_one_over_the_whole_run() {
        let rows = |text| HitCondition::parse(text).ok().map(|hits| hits.among(2..7).collect::<Vec<_>>());
        assert_eq!(rows("4"), Some(vec![3]));
        assert_eq!(rows("== 2"), Some(vec![]));
        assert_eq!(rows(">5"), Some(vec![5, 6]));
        assert_eq!(rows("<= 4"), Some(vec![2, 3]));
        assert_eq!(rows("% 3"), Some(vec![2, 5]));
        assert_eq!([rows("%0"), rows("often"), rows("-1")], [None, None, None]);
    }

    #[test]
    fn an_expression_may_hold_braces() {
        let (texts, expressions) = split_message("a} {x} and { {int} p }").unwrap();
        assert_eq!(texts, ["a} ", " and ", ""]);
        assert_eq!(expressions, ["x", "{int} p"]);
        assert!(split_message("{x").is_err());
    }
}
