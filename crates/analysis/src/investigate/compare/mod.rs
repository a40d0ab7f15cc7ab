//! Where two runs of one program first take different paths through the user's code.
//!
//! Both are replayed a window at a time, and each thread's path is matched with that of its counterpart. Runs of
//! one build are matched by instruction, and runs of two builds by the `lines` that they have in common. Libraries
//! are left out, since their paths vary with addresses and the environment. The last branch before the paths part
//! is the place to show, and the instruction that set its flags has the values.

mod lines;
mod parting;
mod paths;

use std::cmp::Reverse;
use std::fmt;

use raconteur_core::model::{Progress, REPORT_SCHEMA_VERSION, Site, ThreadId, Tick};
use raconteur_core::{Result, prose};
use serde::Serialize;

use lines::BuildLines;
use parting::{Parting, Side, look_at};
pub use paths::Replayed;
use paths::{VisitQueue, walk};

/// So many of the changed lines that ran are named, for each build.
const CHANGES_NAMED: usize = 5;

#[derive(Debug, Serialize)]
pub struct Comparison {
    schema_version: u32,
    summary: String,
    /// Null if the user's code took the same path in both runs.
    divergence: Option<Divergence>,
    /// Only if the builds differ.
    #[serde(skip_serializing_if = "Option::is_none")]
    changed_lines: Option<ChangedLines>,
}

#[derive(Debug, Serialize)]
struct Divergence {
    /// The last instruction of the user's that both runs reached. Of two builds, it is the bad one's.
    site: Site,
    function: Option<String>,
    thread: ThreadId,
    branch: Option<String>,
    /// The instruction that set the flags which the branch tests.
    test: Option<String>,
    good: Side,
    bad: Side,
}

/// The lines that differ between the builds and ran before the paths part, latest first.
#[derive(Debug, Serialize)]
struct ChangedLines {
    good: Vec<ChangedLine>,
    bad: Vec<ChangedLine>,
}

#[derive(Debug, Serialize)]
struct ChangedLine {
    site: Site,
    /// When it last ran.
    tick: Tick,
}

/// `None` if the runs are of different builds that have too few lines in common to be of one program.
pub async fn compare<R: Replayed>(good: &R, bad: &R, progress: &Progress) -> Result<Option<Comparison>> {
    let (mut good_lines, mut bad_lines) = (None, None);
    if !is_one_build(good, bad) {
        let [mut ours, mut theirs] =
            [good, bad].map(|run| BuildLines::read(run.symbols(), |path| run.source(path)));
        if !ours.pair_with(&mut theirs) {
            return Ok(None);
        }
        (good_lines, bad_lines) = (Some(ours), Some(theirs));
    }
    let mut good = VisitQueue::new(good, good_lines, progress).await?;
    let mut bad = VisitQueue::new(bad, bad_lines, progress).await?;
    let parted = walk(&mut good, &mut bad, progress).await?;
    let changed_lines = changes(&good).zip(changes(&bad)).map(|(good, bad)| ChangedLines { good, bad });
    let mut summary =
        "Both runs take the same path through the user's code, so they differ only in their data.".to_owned();
    let mut divergence = None;
    if let Some(thread) = parted {
        let (good, bad) = (look_at(&good, thread, progress).await?, look_at(&bad, thread, progress).await?);
        summary = tell(&good, &bad);
        if changed_lines.is_some() && !(good.is_unoptimised && bad.is_unoptimised) {
            summary +=
                " If the builds are optimised, the compiler may only have put the lines in another order.";
        }
        let (site, function) = (bad.side.site.clone(), bad.scene.frame().function.clone());
        let (branch, test, good, bad) = (bad.branch, bad.test, good.side, bad.side);
        divergence = Some(Divergence { site, function, thread, branch, test, good, bad });
    }
    summary.extend(changed_lines.as_ref().map(|changed| format!(" {changed}")));
    Ok(Some(Comparison { schema_version: REPORT_SCHEMA_VERSION, summary, divergence, changed_lines }))
}

/// A trace names each file by its hash. One run may have loaded a library that the other did not.
fn is_one_build(good: &impl Replayed, bad: &impl Replayed) -> bool {
    good.symbols().user_modules().all(|ours| {
        bad.symbols().user_modules().all(|theirs| {
            let is_counterpart = (ours.is_executable && theirs.is_executable)
                || ours.original.file_name() == theirs.original.file_name();
            !is_counterpart || ours.file.file_name() == theirs.file.file_name()
        })
    })
}

fn changes(path: &VisitQueue<'_, impl Replayed>) -> Option<Vec<ChangedLine>> {
    let lines = &path.lines.as_ref()?.lines;
    let ran =
        path.changed_lines.iter().map(|(&line, &tick)| ChangedLine { site: lines[line].site.clone(), tick });
    let mut ran: Vec<_> = ran.collect();
    ran.sort_by_key(|line| Reverse(line.tick));
    ran.truncate(CHANGES_NAMED);
    Some(ran)
}

fn tell(good: &Parting, bad: &Parting) -> String {
    let what_it_did = |name: &str, side: &Side| {
        let place = (side.site != bad.side.site).then(|| format!(", at its {},", side.site));
        let values = (!side.values.is_empty()).then(|| format!(" had {}, and", prose::list(&side.values)));
        let next =
            side.next_site.as_ref().map_or("got no further".to_owned(), |site| format!("went on to {site}"));
        format!(
            "At tick {} the {name} run{}{} {next}.",
            side.tick,
            place.unwrap_or_default(),
            values.unwrap_or_default()
        )
    };
    let branch = bad.branch.as_ref().map(|branch| format!(", at `{branch}`")).unwrap_or_default();
    let test = bad.test.as_ref().map(|test| format!(", decided by `{test}`")).unwrap_or_default();
    let (scene, good, bad) = (&bad.scene, what_it_did("good", &good.side), what_it_did("bad", &bad.side));
    format!("The runs part {scene}{branch}{test}. {good} {bad}")
}

impl fmt::Display for ChangedLines {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let named = |name: &str, lines: &[ChangedLine]| {
            let sites: Vec<_> = lines.iter().map(|line| line.site.to_string()).collect();
            (!sites.is_empty()).then(|| format!("{} in the {name} build", prose::list(&sites)))
        };
        match Vec::from_iter(named("bad", &self.bad).into_iter().chain(named("good", &self.good))).as_slice()
        {
            [] => f.write_str("No line that differs between the builds had run by then."),
            named => write!(f, "Lines that differ and had run by then, latest first: {}.", named.join("; ")),
        }
    }
}

impl fmt::Display for Comparison {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&prose::printable(&self.summary))
    }
}
