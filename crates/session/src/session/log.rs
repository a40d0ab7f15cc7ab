//! The print statement that the program never had.

use std::fmt::{self, Display};
use std::ops::Range;
use std::sync::Arc;

use raconteur_analysis::query::{LogSource, Phase, Place, Plan, Table, lines_of};
use raconteur_core::model::{GuestAddr, Site, ThreadId, Tick};
use raconteur_core::prose::counted;
use raconteur_core::symbols::{Symbols, is_known_as};
use schemars::JsonSchema;
use serde::Serialize;

use super::answer::{brief, write_page_notes};
use super::queries::{OpenQuery, Query, ShownRow};
use super::{Answer, Result, Session};
use crate::compiler::Compiler;
use crate::gdb::UserText;

/// A page of the times that a location ran.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, JsonSchema)]
#[non_exhaustive]
pub struct Log {
    /// The location.
    pub loc: String,
    /// What each item has the values of.
    pub expressions: Vec<String>,
    /// How often it ran with the condition true.
    pub total: usize,
    /// The page, oldest first.
    pub items: Vec<LogEntry>,
    /// What is left out, if anything is.
    pub caveat: Option<String>,
}

/// One time that a location was about to run.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, JsonSchema)]
#[non_exhaustive]
pub struct LogEntry {
    /// When.
    pub tick: Tick,
    /// The thread that ran it.
    pub thread: ThreadId,
    /// The line.
    pub site: Site,
    /// Each expression's value, as `eval` prints it there.
    pub values: Vec<String>,
}

/// An instruction to log at, in one of its frames.
struct LogPoint {
    pc: GuestAddr,
    frame: usize,
    site: Site,
    during: Range<Tick>,
    /// The optimiser may have made copies of it that the debug info does not mark.
    may_lack_copies: bool,
}

impl Session {
    /// The values of `expressions` at each time in the whole run that `location` is about to run.
    pub async fn log(
        &mut self,
        location: &str,
        expressions: &[&str],
        condition: Option<&str>,
        page: Range<usize>,
    ) -> Result<Log> {
        let (open, rows) = self.answer(&self.log_query(location, expressions, condition), page).await?;
        let entry = |ShownRow { row, place, cells }| LogEntry {
            tick: row.tick,
            thread: row.thread,
            site: place.site,
            values: cells,
        };
        let (status, items) = (open.status(), rows.into_iter().map(entry).collect());
        let (loc, expressions) = (location.to_owned(), status.columns);
        Ok(self.tell(Log { loc, expressions, total: status.rows, items, caveat: status.caveat }))
    }

    pub(super) fn log_query(&self, location: &str, expressions: &[&str], condition: Option<&str>) -> Query {
        let file = self.position.path.as_ref().filter(|_| location.parse::<u32>().is_ok());
        Query::Log {
            location: file.map_or_else(|| location.to_owned(), |file| format!("{file}:{location}")),
            expressions: expressions.iter().map(|text| text.trim().to_owned()).collect(),
            condition: condition.map(str::to_owned),
        }
    }

    pub(super) async fn open_log(
        &mut self,
        query: &Query,
        location: &str,
        expressions: &[String],
    ) -> Result<OpenQuery> {
        for text in expressions {
            UserText::new(text)?;
        }
        let mut points = line_points(self.symbols(), location);
        if points.is_empty() {
            let resolved = self.resolve(location, None).await?.into_iter();
            points.extend(
                resolved.map(|point| resolved_point(self.symbols(), location, point.address, point.during)),
            );
        }
        let caveat = points.iter().any(|point| point.may_lack_copies).then(|| {
            "if the optimiser unrolled or copied this line, only its first copy is logged; `break` has the same limit".into()
        });
        let compile = |LogPoint { pc, frame, site, during, .. }| {
            let mut compiler =
                Compiler::new(self.symbols().scope(pc, during.start, frame), Phase::Before, Plan::default());
            query.condition().into_iter().for_each(|condition| compiler.add_condition(condition));
            compiler.plan.columns = expressions.iter().map(|text| compiler.column(text)).collect();
            (Place { site, function: None, pc, frame: Some(frame), plan: Arc::new(compiler.plan) }, during)
        };
        let source = LogSource::new(points.into_iter().map(compile).collect());
        let table = Table::new(source, self.replay("`log`")?.history().ticks());
        let mut open = OpenQuery::new(query, expressions.to_vec(), table);
        open.caveat = caveat;
        Ok(open)
    }
}

/// Where `FILE:LINE` begins, in every copy. Unlike gdb's, they include those of an unrolled loop.
fn line_points(symbols: &Symbols, location: &str) -> Vec<LogPoint> {
    let Some((file, Ok(line))) = location.rsplit_once(':').map(|(file, line)| (file, line.parse::<u32>()))
    else {
        return Vec::new();
    };
    let mut points = Vec::<LogPoint>::new();
    for code in
        lines_of(symbols, |row| row.line == line && row.path.ends_with(file.trim_matches(['\'', '"'])))
    {
        for spot in code.statements.first().into_iter().flatten() {
            let (site, during) = (Site::at_line(&code.path, line), code.during.clone());
            points.push(LogPoint {
                pc: spot.pc,
                frame: spot.frame,
                site,
                during,
                may_lack_copies: code.may_lack_copies,
            });
        }
    }
    points
}

/// Its frame is the function that was named, or else the innermost of the user's.
fn resolved_point(symbols: &Symbols, location: &str, pc: GuestAddr, mut during: Range<Tick>) -> LogPoint {
    let loads = symbols.modules().filter(|module| module.range.contains(pc)).map(|module| module.alive.start);
    during.start = loads.filter(|loaded| during.contains(loaded)).min().unwrap_or(during.start);
    let mut frames = symbols.frames(pc, during.start);
    let named = frames
        .iter()
        .position(|frame| frame.function.as_ref().is_some_and(|name| is_known_as(name, location)));
    let frame = named.or_else(|| frames.iter().position(|frame| frame.is_user)).unwrap_or(0);
    LogPoint { pc, frame, site: frames.swap_remove(frame).site, during, may_lack_copies: false }
}

impl Answer for Log {
    fn sentence(&self) -> String {
        format!("Logged {} at {}.", counted(self.total, "moment"), brief(&self.loc))
    }
}

impl Display for Log {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        for LogEntry { tick, thread, site, values } in &self.items {
            let named: Vec<_> = self
                .expressions
                .iter()
                .zip(values)
                .map(|(name, value)| format!("{name} = {value}"))
                .collect();
            let colon = if named.is_empty() { "" } else { ": " };
            writeln!(f, "tick {tick}, thread {thread}, {site}{colon}{}", named.join(", "))?;
        }
        write_page_notes(f, self.items.len(), self.total, &self.caveat)
    }
}
