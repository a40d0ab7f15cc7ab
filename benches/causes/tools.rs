//! Asks each tool where the mistake is, and reads its answer as a list of places, best first.

use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::LazyLock;

use color_eyre::Result;
use regex::Regex;
use serde::{Deserialize, Serialize};

use super::case::{Case, load, save};
use super::codebase::Language;
use super::process::{Limit, Time, run};
use super::source::pattern;

/// Enough for the long case under Valgrind. A tool that reaches it has missed.
pub const PATIENCE: Limit = Limit { cpu: 1200.0, wall: 1200.0 };
/// Under gdb or Valgrind a short case may loop where it would have crashed.
const SHORT_PATIENCE: Limit = Limit { cpu: 20.0, wall: 120.0 };

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Place {
    pub function: Option<String>,
    pub path: Option<PathBuf>,
    pub line: Option<usize>,
    /// Only raconteur gives one.
    pub basis: Option<String>,
}

#[derive(Serialize, Deserialize)]
pub struct Answer {
    pub places: Vec<Place>,
    pub time: Time,
    /// Why the tool gave no answer.
    pub error: Option<String>,
}

impl Place {
    pub fn is_right(&self, case: &Case) -> bool {
        let path = self.path.as_ref().and_then(|path| path.canonicalize().ok());
        path.as_ref() == Some(&case.path) && self.line.is_some_and(|line| case.function.holds(line))
    }
}

pub fn raconteur(binary: &Path, case: &Case) -> Result<Answer> {
    #[derive(Deserialize)]
    struct Report {
        #[serde(default)]
        suspects: Vec<Place>,
    }
    let mut report = Command::new(binary);
    let done = run(report.args(["report", "--format", "json"]).arg(case.folder.join("trace")), PATIENCE)?;
    std::fs::write(case.folder.join("report.json"), &done.stdout)?;
    Ok(match serde_json::from_str::<Report>(&done.stdout) {
        Ok(report) => Answer { places: report.suspects, time: done.time, error: None },
        Err(error) => {
            Answer { places: Vec::new(), time: done.time, error: Some(format!("{error}: {}", done.stderr)) }
        }
    })
}

pub fn gdb(case: &Case, cache: &Path) -> Result<Answer> {
    let mut gdb = Command::new("gdb");
    gdb.args(["-nx", "-batch", "-iex", "set debuginfod enabled off", "-iex", "set auto-load off"]);
    if case.language == Language::Rust {
        // Nothing else stops a panic before it unwinds. The drivers write nothing until then.
        gdb.args(["-ex", "catch syscall write"]);
    }
    for command in ["set filename-display absolute", "set print frame-arguments none", "run", "backtrace 100"]
    {
        gdb.args(["-ex", command]);
    }
    ask(case, "gdb", gdb.arg("--args"), |text| read_backtrace(text, cache))
}

pub fn valgrind(case: &Case, cache: &Path) -> Result<Answer> {
    let mut valgrind = Command::new("valgrind");
    valgrind.args(["--log-fd=1", "--fullpath-after=", "--num-callers=40", "--leak-check=no"]);
    ask(case, "valgrind", &mut valgrind, |text| read_memcheck(text, cache))
}

fn ask(case: &Case, name: &str, tool: &mut Command, read: impl Fn(&str) -> Vec<Place>) -> Result<Answer> {
    let file = case.folder.join(format!("{name}.json"));
    if let Some(answer) = load(&file) {
        return Ok(Answer { places: read(&std::fs::read_to_string(file.with_extension("txt"))?), ..answer });
    }
    let scratch = tempfile::tempdir()?;
    let is_long = case.folder.parent().is_some_and(|set| set.ends_with("long"));
    let limit = if is_long { PATIENCE } else { SHORT_PATIENCE };
    let done = run(tool.args(&case.command).current_dir(&scratch), limit)?;
    let error = done.status.is_none().then(|| "it ran out of time".to_owned());
    let answer = Answer { places: read(&done.stdout), time: done.time, error };
    std::fs::write(file.with_extension("txt"), &done.stdout)?;
    save(&file, &answer)?;
    Ok(answer)
}

/// The functions whose source is under `own`, innermost first.
pub fn read_backtrace(text: &str, own: &Path) -> Vec<Place> {
    static FRAME: LazyLock<Regex> =
        LazyLock::new(|| pattern(r"(?m)^#\d+ +(?:0x\w+ in )?(.+?) \(.*\) at (.+):(\d+)$"));
    distinct(frames(&FRAME, text, own))
}

/// The first error's stacks in the order printed, or with no error the stack at the fatal signal.
/// Only two functions of the first stack come before the next, so that where a chunk was freed can count.
pub fn read_memcheck(text: &str, own: &Path) -> Vec<Place> {
    static FRAME: LazyLock<Regex> = LazyLock::new(|| pattern(r"(?m)0x\w+: (.+) \(([^()]+):(\d+)\)$"));
    static BLANK: LazyLock<Regex> = LazyLock::new(|| pattern(r"(?m)^==\d+== $"));
    let error = BLANK.split(text).find(|block| block.contains("   at 0x")).unwrap_or_default();
    let stacks: Vec<_> = error.split("   at ").map(|stack| distinct(frames(&FRAME, stack, own))).collect();
    let (tops, rest) = (stacks.iter().flat_map(|it| it.iter().take(2)), stacks.iter().flatten());
    distinct(tops.chain(rest).cloned())
}

fn frames(frame: &Regex, text: &str, own: &Path) -> Vec<Place> {
    let places = frame.captures_iter(text).map(|found| Place {
        function: Some(found[1].into()),
        path: Some(found[2].into()),
        line: found[3].parse().ok(),
        basis: None,
    });
    places.filter(|place| place.path.as_ref().is_some_and(|path| path.starts_with(own))).collect()
}

fn distinct(places: impl IntoIterator<Item = Place>) -> Vec<Place> {
    // Valgrind gives a C++ function its bare name where it was inlined, and its whole signature elsewhere.
    let is_bare = |name: &str, whole: &str| whole.contains(&format!("::{name}("));
    let is_same = |a: &Place, b: &Place| {
        let [one, other] = [a, b].map(|it| it.function.as_deref().unwrap_or_default());
        a.path == b.path && (one == other || is_bare(one, other) || is_bare(other, one))
    };
    let mut kept = Vec::new();
    for place in places {
        if !kept.iter().any(|earlier| is_same(earlier, &place)) {
            kept.push(place);
        }
    }
    kept
}
