//! The tests that failed in a test program, each at the check that failed it.
//!
//! A framework goes on after a failure and only exits with a status at the end, so the ending says
//! nothing. Nor is every failed check a failure: a test may expect it. So each framework is asked at
//! the place where it counts a failure, one to a file.

mod catch2;
mod doctest;
mod gtest;
mod libtest;

use std::ops::Range;
use std::path::Path;

use raconteur_core::Result;
use raconteur_core::model::{Gpr, GuestAddr, ThreadId, Tick};
use raconteur_core::symbols::{Symbol, SymbolKind, Symbols};
use raconteur_core::timeline::{Context, FunctionProbe, Hit, Probes};

use crate::Run;

/// A report has room for about this many.
const MAX_FAILED_TESTS: usize = 17;
const LONGEST_TEXT: u64 = 4096;

/// A test, at its first failure.
#[derive(Clone, Debug)]
pub struct FailedTest {
    /// `None` outside any test, as in a suite's set-up.
    pub name: Option<String>,
    pub how: Failure,
    /// In the framework's words, with the values that were compared.
    pub message: String,
    /// A moment at which the user's innermost frame is at the failure.
    pub tick: Tick,
    pub started: Tick,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Failure {
    Check,
    /// An exception that the test did not expect. The tick is that of the throw.
    Exception,
    Panic,
    /// It returned an error, or returned when it should have panicked.
    Result,
}

/// The entry to one of a framework's functions.
#[derive(Clone, Copy, Debug)]
pub struct Entry {
    pub function: GuestAddr,
    pub tick: Tick,
    pub thread: ThreadId,
    pub arguments: [u64; 6],
}

/// Whether the process has a framework that [`Run::failed_tests`] knows.
pub fn has_test_framework(symbols: &Symbols) -> bool {
    gtest::is_in(symbols) || catch2::is_in(symbols) || doctest::is_in(symbols) || libtest::is_in(symbols)
}

impl Run<'_> {
    /// In the order in which the framework lists them.
    pub fn failed_tests(&mut self) -> Result<Vec<FailedTest>> {
        let mut failed = gtest::failures(self)?;
        failed.extend(catch2::failures(self)?);
        failed.extend(doctest::failures(self)?);
        failed.extend(libtest::failures(self)?);
        Ok(failed)
    }

    /// Each entry to one of `functions` during `ticks`.
    pub fn entries(&mut self, functions: &[GuestAddr], ticks: Range<Tick>) -> Result<Vec<Entry>> {
        self.probe_entries(functions, ticks, false, |_, _| true)
    }

    /// The same, for those that are `wanted`. It may read memory, which costs a stop at each entry.
    fn entries_where(
        &mut self,
        functions: &[GuestAddr],
        ticks: Range<Tick>,
        wanted: impl FnMut(&Entry, &Context<'_>) -> bool,
    ) -> Result<Vec<Entry>> {
        self.probe_entries(functions, ticks, true, wanted)
    }

    fn probe_entries(
        &mut self,
        functions: &[GuestAddr],
        ticks: Range<Tick>,
        pause: bool,
        mut wanted: impl FnMut(&Entry, &Context<'_>) -> bool,
    ) -> Result<Vec<Entry>> {
        let mut entries = Vec::new();
        if !functions.is_empty() {
            self.each(
                ticks,
                &Probes { executed: functions.to_vec(), pause, ..Probes::default() },
                |hit, context| {
                    if let Hit::Executed { registers } = hit {
                        let arguments = Gpr::CALL_ARGUMENTS.map(|argument| registers[argument]);
                        let entry = Entry {
                            function: registers.pc,
                            tick: context.tick,
                            thread: context.thread,
                            arguments,
                        };
                        entries.extend(wanted(&entry, context).then_some(entry));
                    }
                },
            )?;
        }
        Ok(entries)
    }

    /// When the function that was entered is about to return, or else the end.
    fn return_of(&mut self, entry: &Entry) -> Result<Tick> {
        let probes = Probes { functions: vec![FunctionProbe::at(entry.function)], ..Probes::default() };
        let mut left = self.end();
        self.scan(entry.tick..left, &probes, |hit, context| match hit {
            Hit::Left { entered, .. } if entered == entry.tick => {
                left = context.tick;
                std::ops::ControlFlow::Break(())
            }
            _ => std::ops::ControlFlow::Continue(()),
        })?;
        Ok(left)
    }

    /// The last time during `ticks` that a line of the user's was begun, in any thread or in one.
    pub fn last_run_of(
        &mut self,
        (file, line): (&str, u32),
        thread: Option<ThreadId>,
        ticks: Range<Tick>,
    ) -> Result<Option<Tick>> {
        let symbols = self.symbols;
        let rows = symbols.user_modules().flat_map(|module| symbols.lines_in(module.range, ticks.end));
        let rows = rows.filter(|row| row.line == line && is_same_file(&row.path, file));
        let probes = Probes { executed: rows.map(|row| row.range.start).collect(), ..Probes::default() };
        if probes.executed.is_empty() {
            return Ok(None);
        }
        self.latest(ticks, &probes, |hit, context| {
            matches!(hit, Hit::Executed { .. }) && thread.is_none_or(|thread| thread == context.thread)
        })
    }

    /// The moment of the check that a framework, once entered, places at `file` and `line`.
    fn check_behind(&mut self, entry: &Entry, (file, line): (&str, u32), started: Tick) -> Result<Tick> {
        let stack = self.shadow_stack(entry.tick)?;
        let Some(row) = stack.rows(self.symbols).find(|row| row.frame.is_user) else { return Ok(entry.tick) };
        let is_there = row.frame.path.as_ref().is_some_and(|path| is_same_file(Path::new(path), file));
        if is_there && row.frame.line == Some(line) {
            return Ok(row.tick);
        }
        // An optimiser merges the calls of several checks into one, which then has one of their lines or none.
        Ok(self.last_run_of((file, line), Some(entry.thread), started..entry.tick)?.unwrap_or(row.tick))
    }

    /// The throw of the exception that a framework, once entered, is handling.
    fn throw_behind(&mut self, entry: &Entry, started: Tick) -> Result<Option<Tick>> {
        let throws = starts(&self.symbols.lookup_linkage_name("__cxa_throw"));
        let throws = self.entries(&throws, started..entry.tick)?;
        Ok(throws
            .iter()
            .rfind(|throw| throw.thread == entry.thread)
            .or(throws.last())
            .map(|throw| throw.tick))
    }

    fn word_or_zero(&mut self, address: GuestAddr, tick: Tick) -> Result<u64> {
        Ok(self.word(address, tick)?.unwrap_or(0))
    }

    fn text(&mut self, address: u64, length: u64, tick: Tick) -> Result<String> {
        let bytes = self.string(GuestAddr(address), length.min(LONGEST_TEXT), tick)?;
        Ok(String::from_utf8_lossy(&bytes).into_owned())
    }

    /// The C string that the pointer at `address` leads to.
    fn text_behind(&mut self, address: GuestAddr, tick: Tick) -> Result<String> {
        let pointer = self.word_or_zero(address, tick)?;
        self.text(pointer, LONGEST_TEXT, tick)
    }
}

/// A compiler may name a file from any folder.
fn is_same_file(path: &Path, named: &str) -> bool {
    path.file_name() == Path::new(named).file_name()
}

/// The functions whose mangled names pass `wanted`, without the cold parts that were split off them.
fn functions(symbols: &Symbols, wanted: impl Fn(&str) -> bool) -> Vec<Symbol> {
    let mut found = symbols.lookup_where(|name| wanted(name) && !name.contains(".cold"));
    found.retain(|symbol| symbol.kind == SymbolKind::Function);
    found
}

fn starts(functions: &[Symbol]) -> Vec<GuestAddr> {
    functions.iter().map(|function| function.range.start).collect()
}

/// The layouts of `std::string`.
#[derive(Clone, Copy)]
enum CxxString {
    /// libstdc++: a pointer, the length, and 16 bytes for a short string.
    Gnu,
    /// libstdc++ with `_GLIBCXX_USE_CXX11_ABI=0`: only the pointer.
    OldGnu,
    /// libc++: the capacity with its low bit set, the length and a pointer, or a byte and a short string.
    Llvm,
}

impl CxxString {
    /// Tells from the mangled names in the namespace that begin with `prefix`.
    fn used_by(symbols: &Symbols, prefix: &str) -> CxxString {
        let has = |mark: &str| {
            !symbols.lookup_where(|name| name.starts_with(prefix) && name.contains(mark)).is_empty()
        };
        match () {
            () if has("St7__cxx11") => CxxString::Gnu,
            () if has("St3__1") => CxxString::Llvm,
            () => CxxString::OldGnu,
        }
    }

    fn size(self) -> u64 {
        match self {
            CxxString::Gnu => 32,
            CxxString::OldGnu => 8,
            CxxString::Llvm => 24,
        }
    }

    fn read(self, run: &mut Run<'_>, address: GuestAddr, tick: Tick) -> Result<String> {
        match self {
            CxxString::Gnu | CxxString::OldGnu => run.text_behind(address, tick),
            CxxString::Llvm if run.word_or_zero(address, tick)? & 1 == 1 => {
                run.text_behind(address + 16, tick)
            }
            CxxString::Llvm => run.text(address.0 + 1, self.size(), tick),
        }
    }
}
