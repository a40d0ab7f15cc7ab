//! What a front end needs in order to show a whole run. Nothing here moves the position.

use std::collections::BTreeMap;

use raconteur_analysis::Run;
use raconteur_core::Result;
use raconteur_core::model::{AnalysisReport, Direction, Progress, StackFrame, ThreadId, Tick};
use raconteur_core::trace::Ending;

use super::Session;
use super::samples::TickRange;
use crate::backend::stepping::nearest_user_code;

/// The course of one recorded process.
#[derive(Debug, Default)]
pub struct RunOverview {
    pub ticks: TickRange,
    /// The process ran before the first of them.
    pub starts_late: bool,
    /// To follow "The program": `was killed by SIGSEGV`.
    pub ending: Option<String>,
    /// When each thread ran, in time order.
    pub turns: BTreeMap<ThreadId, Vec<TickRange>>,
    pub signals: Vec<Tick>,
}

impl RunOverview {
    pub fn runs_in(&self, thread: ThreadId, range: TickRange) -> bool {
        let turns = self.turns.get(&thread).map_or(&[][..], Vec::as_slice);
        let next = turns.get(turns.partition_point(|turn| turn.last < range.first));
        next.is_some_and(|turn| turn.first <= range.last)
    }
}

impl Session {
    /// The course of this process, if it is recorded. It replays nothing.
    #[doc(hidden)]
    pub fn overview(&self) -> Option<RunOverview> {
        let history = self.backend.replay()?.history();
        let own = self.processes().processes.into_iter().find(|process| process.selected);
        let verb =
            if matches!(history.ending, Ending::Killed(_) | Ending::CutShort(_)) { "was " } else { "" };
        let mut turns = BTreeMap::<_, Vec<_>>::new();
        for (index, &(first, thread)) in history.schedule.iter().enumerate() {
            let last = history.schedule.get(index + 1).map_or(history.end, |(next, _)| next.back(1));
            turns.entry(thread).or_default().push(TickRange { first, last });
        }
        Some(RunOverview {
            ticks: TickRange { first: history.start, last: history.end },
            starts_late: history.starts_late,
            ending: own.and_then(|own| own.ending).map(|ending| format!("{verb}{ending}")),
            turns,
            signals: history.signals.iter().map(|signal| signal.tick).collect(),
        })
    }

    /// The first tick of the user's code, or of the trace if none runs. It is 0 if the target has no past.
    #[doc(hidden)]
    pub async fn first_user_tick(&self) -> Result<Tick> {
        let Some(replay) = self.backend.replay() else { return Ok(Tick::ZERO) };
        let start = replay.history().start;
        // It has no start-up code to pass over, and looking would restore its first snapshot.
        if replay.history().starts_late {
            return Ok(start);
        }
        let first = move |mut run: Run<'_>| nearest_user_code(&mut run, start, Direction::Forward);
        Ok(replay.query(&self.progress, first).await?.unwrap_or(start))
    }

    /// The thread that runs at `tick`, and its innermost frame of the user's. It cannot be cancelled.
    #[doc(hidden)]
    pub async fn site_at(&self, tick: Tick) -> Result<(ThreadId, StackFrame)> {
        let replay = self.replay("another tick")?;
        let (_, frame) = replay.query(&Progress::default(), move |mut run| run.site_frame(tick)).await?;
        Ok((replay.moment(tick).thread, frame))
    }

    /// The report as Markdown, quoting the source files as this session finds them.
    pub fn to_markdown(&self, report: &AnalysisReport) -> String {
        report.to_markdown_from(&|path| Some(self.source_file(path)?.bytes))
    }
}
