//! Rust's test harness. Its types have no fixed layout, so its verdict is read from what it prints at the
//! end: a section of output for each test that failed, and then their names. A test that was meant to panic,
//! or that caught its panic, is not among them. Each is then matched with a panic on the replay.

use raconteur_core::Result;
use raconteur_core::model::{GuestAddr, Tick};
use raconteur_core::symbols::Symbols;
use raconteur_core::trace::{Channel, Ending};

use super::failure::{FailedTest, FailureKind, MAX_FAILED_TESTS, functions, starts};
use crate::Run;
use crate::executions::{FunctionEntry, entries, return_of};
use crate::panics::{Panic, PanicText, first_of_chain, is_told_by, panics};
use crate::printed::{Printed, printed};
use crate::slice::BackwardWalker;

/// How many instructions a test may spend dropping its variables after its last line.
const CLEAN_UP: u64 = 200_000;

pub fn is_in(symbols: &Symbols) -> bool {
    !functions(symbols, |name| name.contains("4test") && name.contains("17run_tests_console")).is_empty()
}

pub fn failures(run: &mut Run<'_>) -> Result<Vec<FailedTest>> {
    if run.history.ending == (Ending::Exited { status: 0 }) {
        return Ok(Vec::new());
    }
    let stdout = printed(run, Channel::Stdout, Tick::ZERO)?.text();
    let Some((sections, list)) = stdout.rsplit_once("\nfailures:\n") else { return Ok(Vec::new()) };
    let panics = panics(run, run.end())?;
    let (mut failed, mut uncaptured) = (Vec::new(), None);
    for name in list.lines().map_while(|line| line.strip_prefix("    ")).take(MAX_FAILED_TESTS) {
        let section =
            sections.rsplit_once(&format!("---- {name} stdout ----\n")).map_or("", |(_, rest)| rest);
        let section = section.split("\n---- ").next().unwrap_or_default();
        let mut texts = PanicText::all_in(section);
        let own: Vec<_> =
            panics.iter().filter(|panic| start_of(run.symbols, name, panic).is_some()).collect();
        // With `--nocapture`, as nextest runs it, the hook and an `Err` print to stderr.
        if texts.is_empty() && uncaptured.is_none() {
            uncaptured = Some(printed(run, Channel::Stderr, Tick::ZERO)?);
        }
        if let Some(stderr) = uncaptured.as_ref().filter(|_| texts.is_empty()) {
            texts = PanicText::all_in(&stderr.text());
            texts.retain(|text| text.thread_name == name || (text.thread_name == "main" && !own.is_empty()));
        }
        let panicked = match error_in(section) {
            Some(_) => None,
            None => of_panic(run, name, &texts, &panics)?,
        };
        failed.extend(match panicked {
            Some(panicked) => {
                let stderr = uncaptured.as_ref().map(Printed::text).unwrap_or_default();
                Some(at_first_panic(run, panicked, &panics, &[section, sections, &stderr])?)
            }
            None => of_result(run, name, section, uncaptured.as_ref())?,
        });
    }
    Ok(failed)
}

/// The last line of a test's output, if it is how `std` prints an `Err` that the test returned.
fn error_in(output: &str) -> Option<&str> {
    output.trim_end().lines().next_back().filter(|line| line.starts_with("Error: "))
}

/// Whether `function`, which starts with its crate's name, is the test or the closure that calls it.
fn is_test(function: &str, name: &str) -> bool {
    let path = function.split("::{").next().unwrap_or_default();
    path.split_once("::").is_some_and(|(_, within_crate)| within_crate == name)
}

fn is_in_test(symbols: &Symbols, name: &str, pc: GuestAddr, tick: Tick) -> bool {
    let mut functions = symbols.frames(pc, tick).into_iter().filter_map(|frame| frame.function);
    functions.any(|function| is_test(&function, name))
}

/// When the test began, if the panic is on its own stack.
fn start_of(symbols: &Symbols, name: &str, panic: &Panic) -> Option<Tick> {
    let depth = panic.calls.iter().position(|&(site, tick)| is_in_test(symbols, name, site, tick))?;
    Some(panic.calls[depth.saturating_sub(1)].1)
}

fn of_panic(
    run: &mut Run<'_>,
    name: &str,
    texts: &[PanicText],
    panics: &[Panic],
) -> Result<Option<FailedTest>> {
    let symbols = run.symbols;
    let failed = |panic: &Panic, message: &str, started| {
        let (name, message) = (Some(name.to_owned()), message.to_owned());
        FailedTest { name, how: FailureKind::Panic, message, tick: panic.tick, started }
    };
    // A test that passed may have panicked at the same place, so its own stack decides.
    let mut candidates: Vec<_> = panics.iter().map(|panic| (panic, start_of(symbols, name, panic))).collect();
    candidates.sort_by_key(|(_, started)| started.is_some());
    let mut texts: Vec<_> = texts.iter().collect();
    texts.sort_by_key(|text| !text.passes_another_on());
    for text in texts.into_iter().rev() {
        for &(panic, started) in candidates.iter().rev() {
            if is_told_by(run, panic, text)? {
                let started = started.unwrap_or(panic.calls.first().map_or(panic.tick, |&(_, tick)| tick));
                return Ok(Some(failed(panic, &text.message, started)));
            }
        }
    }
    // A hook of the program's own prints what it likes.
    Ok(candidates.last().and_then(|&(panic, started)| Some(failed(panic, "", started?))))
}

/// The same failure, at the panic that its own only follows from. That one's text is in one of `outputs`.
fn at_first_panic(
    run: &mut Run<'_>,
    test: FailedTest,
    panics: &[Panic],
    outputs: &[&str],
) -> Result<FailedTest> {
    let own = panics.partition_point(|panic| panic.tick < test.tick);
    let first = &panics[first_of_chain(run, panics, own)?];
    if first.tick == test.tick {
        return Ok(test);
    }
    let texts = outputs.iter().flat_map(|output| output.split("\n---- ")).flat_map(PanicText::all_in);
    let mut message = String::new();
    for text in texts {
        if message.is_empty() && is_told_by(run, first, &text)? {
            message = text.message;
        }
    }
    Ok(FailedTest { message, tick: first.tick, started: test.started.min(first.tick), ..test })
}

/// A test that failed with no panic.
fn of_result(
    run: &mut Run<'_>,
    name: &str,
    section: &str,
    stderr: Option<&Printed>,
) -> Result<Option<FailedTest>> {
    let symbols = run.symbols;
    let last_word = name.rsplit("::").next().unwrap_or_default();
    let mut own = functions(symbols, |mangled| mangled.contains(last_word));
    own.retain(|function| is_test(&function.name, name));
    // An optimiser inlines the test into a function with no name of its own.
    if own.is_empty() {
        own = functions(symbols, |mangled| mangled.contains("6FnOnce9call_once"));
        own.retain(|function| {
            let rows = symbols.lines_in(function.range, run.end());
            rows.iter().any(|row| is_in_test(symbols, name, row.range.start, run.end()))
        });
    }
    let Some(&entry) = entries(run, &starts(&own), Tick::ZERO..run.end())?.first() else { return Ok(None) };
    let returned = return_of(run, &entry)?;
    // An optimiser may leave nothing of the test but the closure that calls it.
    let is_body = |function: &str| is_test(function, name) && function.ends_with(name);
    let tick = match last_line(run, &entry, returned, is_body)? {
        Some(tick) => tick,
        None => last_line(run, &entry, returned, |function| is_test(function, name))?.unwrap_or(entry.tick),
    };
    let later = stderr.map(|stderr| stderr.during(tick..run.end())).unwrap_or_default();
    let uncaptured = later.lines().find_map(error_in).filter(|_| section.trim().is_empty());
    let message = error_in(section).or(uncaptured).unwrap_or(section.trim());
    let (name, message) = (Some(name.to_owned()), message.trim_start_matches("note: ").to_owned());
    Ok(Some(FailedTest { name, how: FailureKind::Result, message, tick, started: entry.tick }))
}

/// The last line before the closing brace that a function which `is_wanted` ran during a call.
fn last_line(
    run: &mut Run<'_>,
    call: &FunctionEntry,
    returned: Tick,
    is_wanted: impl Fn(&str) -> bool,
) -> Result<Option<Tick>> {
    let symbols = run.symbols;
    let line_of = |pc, tick| {
        let mut frames = symbols.frames(pc, tick).into_iter();
        frames.find(|frame| frame.is_user && frame.function.as_deref().is_some_and(&is_wanted))?.line
    };
    let (mut last, ticks) = (None, run.reach_back(returned, CLEAN_UP).max(call.tick)..returned);
    let before_brace = BackwardWalker::new(run, Tick::ZERO).find(run, call.thread, ticks, |step, _| {
        line_of(step.pc, step.tick).is_some_and(|line| last.get_or_insert((line, step.tick)).0 != line)
    })?;
    Ok(before_brace.map(|step| step.tick).or(last.map(|(_, tick)| tick)))
}
