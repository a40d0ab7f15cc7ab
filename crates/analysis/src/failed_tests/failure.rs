//! A failed test, and how the frameworks' functions and the cause of a failure are found.

use std::path::Path;

use raconteur_core::Result;
use raconteur_core::model::{GuestAddr, Tick};
use raconteur_core::symbols::runtime_names::FIRST_THROW;
use raconteur_core::symbols::{Symbol, SymbolKind, Symbols};

use crate::Run;
use crate::executions::{FunctionEntry, entries, is_same_file, last_run_of};

/// A linker may fold every function that is no longer than `endbr64; xor; ret` into one.
const LONGEST_EMPTY_FUNCTION: u64 = 8;
/// A report has room for about this many.
pub const MAX_FAILED_TESTS: usize = 17;

/// A test, at its first failure.
#[derive(Clone, Debug)]
pub struct FailedTest {
    /// `None` outside any test, as in a suite's set-up.
    pub name: Option<String>,
    pub how: FailureKind,
    /// In the framework's words, with the values that were compared.
    pub message: String,
    /// A moment at which the user's innermost frame is at the failure.
    pub tick: Tick,
    pub started: Tick,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum FailureKind {
    Check,
    /// An exception that the test did not expect. The tick is that of the throw.
    Exception,
    Panic,
    /// It returned an error, or returned when it should have panicked.
    Result,
}

/// The functions whose mangled names pass `wanted`, without the cold parts that were split off them.
pub fn functions(symbols: &Symbols, wanted: impl Fn(&str) -> bool) -> Vec<Symbol> {
    let mut found = symbols.lookup_where(|name| wanted(name) && !name.contains(".cold"));
    found.retain(|symbol| symbol.kind == SymbolKind::Function);
    found
}

pub fn starts(functions: &[Symbol]) -> Vec<GuestAddr> {
    functions.iter().map(|function| function.range.start).collect()
}

/// The entries of the functions whose mangled names begin with `prefix`.
pub fn prefixed(symbols: &Symbols, prefix: &str) -> Vec<GuestAddr> {
    starts(&functions(symbols, |name| name.starts_with(prefix)))
}

/// The entries of the reporters' methods that are `wanted`, but for those that do nothing.
pub fn reporter_methods(symbols: &Symbols, wanted: impl Fn(&str) -> bool) -> Vec<GuestAddr> {
    let mut found = functions(symbols, |name| name.starts_with("_ZN") && wanted(name));
    found.retain(|function| function.range.len() > LONGEST_EMPTY_FUNCTION);
    starts(&found)
}

/// The moment of the check that a framework, once entered, places at `file` and `line`.
pub fn check_behind(
    run: &mut Run<'_>,
    entry: &FunctionEntry,
    (file, line): (&str, u32),
    started: Tick,
) -> Result<Tick> {
    let Some(row) = run.shadow_stack(entry.tick)?.user_row(run.symbols) else { return Ok(entry.tick) };
    let is_there = row.frame.path.as_ref().is_some_and(|path| is_same_file(Path::new(path), file));
    if is_there && row.frame.line == Some(line) {
        return Ok(row.tick);
    }
    // An optimiser merges the calls of several checks into one, which then has one of their lines or none.
    Ok(last_run_of(run, (file, line), Some(entry.thread), started..entry.tick)?.unwrap_or(row.tick))
}

/// The throw of the exception that a framework, once entered, is handling.
pub fn throw_behind(run: &mut Run<'_>, entry: &FunctionEntry, started: Tick) -> Result<Option<Tick>> {
    let throws = starts(&run.symbols.lookup_linkage_name(FIRST_THROW));
    let throws = entries(run, &throws, started..entry.tick)?;
    Ok(throws.iter().rfind(|throw| throw.thread == entry.thread).or(throws.last()).map(|throw| throw.tick))
}
