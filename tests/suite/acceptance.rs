//! Builds every program in `acceptance/` in several ways, and compares each report with the one
//! in `acceptance/golden/`. `UPDATE_GOLDEN=1 cargo test acceptance` rewrites those, and
//! `CASES=uaf,null` picks programs by the start of their names. `ON_RR=1` records the first build of each with rr.
//!
//! A program's header may have lines such as `// flags: -pthread`: `flags` for the compiler,
//! `builds`, `args`, `stdin`, and `options` for `raconteur report`.

use std::fmt::Write;
use std::fs;
use std::path::{Path, PathBuf};
use std::sync::Mutex;

use serde_json::Value;

use crate::support::{Run, Sandbox, repository, rr, skip};

const DEMOS: [&str; 7] = ["uaf", "hashmap_uaf", "uaf_reuse", "cxx_uaf", "double_free", "fmtstr", "stackov"];
const DEMO_BUILDS: &str = "gcc -O0, gcc -O2, clang -O0";
const C_BUILDS: &str = "clang -O0, gcc -O2";
const RUST_BUILDS: &str = "rustc -Copt-level=0, rustc -Copt-level=2";

/// These spend long in loops that rr's software counters do not count.
const UNCOUNTED: [&str; 2] = ["hang_loop", "uaf_long_run"];

/// The evidence that is the same in every build.
const STABLE_EVIDENCE: &str = "access chunk_size offset allocator points_to caught_by_allocator corrupted_function \
    corrupted_variable buffer buffer_size stopped_by format from_input condition type what message status syscall sanitizer";

struct Program {
    path: PathBuf,
    source: String,
}

impl Program {
    fn name(&self) -> &str {
        self.path.file_stem().unwrap().to_str().unwrap()
    }

    fn header(&self, key: &str) -> Option<&str> {
        self.source.lines().find_map(|line| line.strip_prefix(&format!("// {key}: ")))
    }

    fn words(&self, key: &str) -> Vec<&str> {
        self.header(key).unwrap_or_default().split_whitespace().collect()
    }

    fn is(&self, extension: &str) -> bool {
        self.path.extension().is_some_and(|own| own == extension)
    }

    fn builds(&self) -> impl Iterator<Item = &str> {
        let usual = match DEMOS.contains(&self.name()) {
            true => DEMO_BUILDS,
            false if self.is("rs") => RUST_BUILDS,
            false => C_BUILDS,
        };
        self.header("builds").unwrap_or(usual).split(", ").take(if backend() == "rr" {
            1
        } else {
            usize::MAX
        })
    }

    /// `None` if the compiler, or a library that the program needs, is not installed.
    fn report(&self, build: &str) -> Option<Value> {
        let sandbox = Sandbox::new();
        let (compiler, level) = build.split_once(' ').unwrap();
        let compiler = match (compiler, self.is("cpp")) {
            ("gcc", true) => "g++",
            ("clang", true) => "clang++",
            _ => compiler,
        };
        which::which(compiler).ok()?;
        // Some distributions harden by default, which would change what the program does.
        let plain: &[&str] = if self.is("rs") {
            &["--edition=2021"]
        } else {
            &["-w", "-fno-stack-protector", "-U_FORTIFY_SOURCE"]
        };
        let mut compile = sandbox.command(compiler);
        let compiled = compile
            .args(["-g", level])
            .args(plain)
            .arg(&self.path)
            .args(self.words("flags"))
            .args(["-o", self.name()])
            .run();
        if compiled.stderr.contains("cannot find -l") {
            return None;
        }
        compiled.exits(0);
        let stdin = sandbox.write("stdin", self.header("stdin").unwrap_or_default());
        let mut report =
            sandbox.raconteur(&["report", "--format", "json", "--backend", backend(), "--stdin"]);
        // Printing a backtrace takes a hundred times as many ticks as these programs do.
        report.env_remove("RUST_BACKTRACE");
        report.envs(["ASAN_OPTIONS", "MSAN_OPTIONS", "TSAN_OPTIONS"].map(|name| (name, "symbolize=0")));
        report
            .arg(stdin)
            .args(self.words("options"))
            .arg(sandbox.path(self.name()))
            .arg("--")
            .args(self.words("args"));
        Some(report.succeeds().json())
    }

    /// The report without its addresses and ticks, and with each site's line beside it.
    fn masked(&self, report: &Value) -> String {
        let mut text = String::new();
        self.describe_finding(&mut text, "bug", report);
        for key in STABLE_EVIDENCE.split_whitespace() {
            if let Some(value) = report["evidence"].get(key) {
                writeln!(text, "  evidence {key}: {value}").unwrap();
            }
        }
        if let Some(reclaimers) = report["heap_context"]["reallocs_spanning_gap"].as_array() {
            writeln!(text, "  chunks from that site: {}", report["heap_context"]["alloc_site_total"])
                .unwrap();
            for event in reclaimers {
                writeln!(text, "  reclaimed: {} bytes at {}", event["size"], event["site"].as_str().unwrap())
                    .unwrap();
            }
        }
        for other in report["other_findings"].as_array().unwrap() {
            self.describe_finding(&mut text, "also", other);
        }
        text
    }

    fn describe_finding(&self, text: &mut String, label: &str, finding: &Value) {
        let word = |value: &Value| value.as_str().unwrap().to_owned();
        let (bug, confidence, level) =
            (word(&finding["bug"]), word(&finding["confidence"]), word(&finding["severity"]["level"]));
        writeln!(text, "{label}: {bug} ({confidence}, severity {level})").unwrap();
        for (key, site) in finding["sites"].as_object().unwrap() {
            assert!(finding["ticks"][key].is_u64(), "{key} has no tick: {finding:#}");
            let number = finding["locations"][key]["line"].as_u64().unwrap_or(0) as usize;
            let line =
                number.checked_sub(1).and_then(|index| self.source.lines().nth(index)).unwrap_or_default();
            writeln!(text, "  {key}: {}  | {}", word(site), line.trim()).unwrap();
        }
    }

    /// What differs from the golden report.
    fn check(&self) -> String {
        let golden = repository(format!("acceptance/golden/{}.txt", self.name()));
        let (mut differences, mut updating) = (String::new(), std::env::var_os("UPDATE_GOLDEN").is_some());
        if backend() == "rr" && UNCOUNTED.contains(&self.name()) && rr::counts_in_software() {
            skip(&format!("{} needs an rr with hardware counters", self.name()));
            return differences;
        }
        for build in self.builds() {
            let Some(report) = self.report(build) else {
                skip(&format!("{} cannot be built with {build} here", self.name()));
                continue;
            };
            let actual = self.masked(&report);
            // A report that says what it could not check on rr is right to be less sure.
            let is_hedged =
                backend() == "rr" && report["summary"].as_str().unwrap().contains("cannot be ruled out");
            if std::mem::take(&mut updating) {
                fs::write(&golden, &actual).unwrap();
            }
            let expected = fs::read_to_string(&golden).unwrap_or_default();
            if actual != expected && !(is_hedged && actual == expected.replacen("(proven", "(likely", 1)) {
                writeln!(
                    differences,
                    "{} with {build}:\n{}  summary: {}",
                    self.name(),
                    diff(&expected, &actual),
                    report["summary"]
                )
                .unwrap();
            }
        }
        differences
    }
}

fn backend() -> &'static str {
    if std::env::var_os("ON_RR").is_some() { "rr" } else { "builtin" }
}

fn diff(expected: &str, actual: &str) -> String {
    let only_in = |text: &str, other: &str, mark: char| -> String {
        text.lines()
            .filter(|line| !other.lines().any(|known| known == *line))
            .map(|line| format!("{mark} {line}\n"))
            .collect()
    };
    only_in(expected, actual, '-') + &only_in(actual, expected, '+')
}

fn programs() -> Vec<Program> {
    let wanted = std::env::var("CASES").unwrap_or_default();
    let paths = fs::read_dir(repository("acceptance")).unwrap().map(|entry| entry.unwrap().path());
    let is_source = |path: &Path| {
        path.extension().is_some_and(|extension| ["c", "cpp", "rs"].iter().any(|known| extension == *known))
    };
    let programs = paths
        .filter(|path| is_source(path))
        .map(|path| Program { source: fs::read_to_string(&path).unwrap(), path });
    programs.filter(|program| wanted.split(',').any(|start| program.name().starts_with(start))).collect()
}

#[test]
fn every_program_gets_its_golden_report() {
    let (queue, differences) = (Mutex::new(programs()), Mutex::new(String::new()));
    assert!(!queue.lock().unwrap().is_empty(), "no program matches $CASES");
    let next = || queue.lock().unwrap().pop();
    std::thread::scope(|scope| {
        for _ in 0..std::thread::available_parallelism().map_or(1, |cores| cores.get().min(8)) {
            scope.spawn(|| {
                while let Some(program) = next() {
                    let failed = |_| format!("{} got no report, for the reason above\n", program.name());
                    let found = std::panic::catch_unwind(|| program.check()).unwrap_or_else(failed);
                    differences.lock().unwrap().push_str(&found);
                }
            });
        }
    });
    let differences = differences.into_inner().unwrap();
    assert!(differences.is_empty(), "reports differ from acceptance/golden:\n{differences}");
}
