//! Catch2, versions 2 and 3. Whatever the reporter, its `assertionEnded` is given the result and the
//! run's totals. The total of failures leaves out `CHECK_NOFAIL`, `[!mayfail]` and `[!shouldfail]`, so a
//! check has failed just when that total grows.

use raconteur_core::Result;
use raconteur_core::model::{GuestAddr, Tick};
use raconteur_core::symbols::Symbols;

use super::failure::{
    FailedTest, FailureKind, MAX_FAILED_TESTS, check_behind, functions, prefixed, reporter_methods,
    throw_behind,
};
use super::strings::{CxxString, text, text_behind, word_or_zero};
use crate::Run;
use crate::executions::{FunctionEntry, entries_where, return_of};

const RUN_TEST: &str = "_ZN5Catch10RunContext7runTestE";
/// `ResultWas::ThrewException`, `DidntThrowException` and `FatalErrorCondition`.
const THREW: u32 = 0x111;
const DID_NOT_THROW: u32 = 0x112;
const SIGNALLED: u32 = 0x210;

/// Where an `AssertionResult` has its macro's name, its file and line, the expression as written, and
/// its two strings: a message, and the expression with its values.
const MACRO: u64 = 0;
const FILE: u64 = 16;
const LINE: u64 = 24;
const EXPRESSION: u64 = 32;
const STRINGS: u64 = 56;

#[derive(Clone, Copy)]
struct StatsLayout {
    strings: CxxString,
    is_version_2: bool,
}

impl StatsLayout {
    /// In version 2 an `AssertionStats` begins with a pointer to its vtable.
    fn result(self, entry: &FunctionEntry) -> GuestAddr {
        GuestAddr(entry.arguments[1]) + if self.is_version_2 { 8 } else { 0 }
    }

    /// After the strings and a `LazyExpression`.
    fn result_type(self, entry: &FunctionEntry) -> GuestAddr {
        self.result(entry) + STRINGS + 2 * self.strings.size() + 16
    }

    /// After the result's type, a vector of messages, in version 2 an error code, and the total that passed.
    fn total_failed(self, entry: &FunctionEntry) -> GuestAddr {
        self.result_type(entry) + 8 + 24 + if self.is_version_2 { 8 } else { 0 } + 8
    }
}

pub fn is_in(symbols: &Symbols) -> bool {
    !prefixed(symbols, RUN_TEST).is_empty()
}

pub fn failures(run: &mut Run<'_>) -> Result<Vec<FailedTest>> {
    let symbols = run.symbols;
    let runs = prefixed(symbols, RUN_TEST);
    let reporters = reporter_methods(symbols, |name| {
        name.contains("14assertionEndedERKN") && name.ends_with("14AssertionStatsE")
    });
    let by_handle = functions(symbols, |name| name.starts_with(RUN_TEST) && name.contains("TestCaseHandle"));
    let strings = CxxString::used_by(symbols, "_ZN5Catch");
    let layout = StatsLayout { strings, is_version_2: by_handle.is_empty() };
    let (mut test, mut total, mut tests) = (None, 0, Vec::new());
    let probed = [reporters, runs.clone()].concat();
    let results = entries_where(run, &probed, Tick::ZERO..run.end(), |entry, context| {
        if runs.contains(&entry.function) {
            test = Some(*entry);
            return false;
        }
        let failed = context.read_word(layout.total_failed(entry)).unwrap_or(total);
        let is_failure = std::mem::replace(&mut total, failed) < failed
            && context.read_word(layout.result_type(entry)).is_some_and(|kind| kind as u32 != SIGNALLED);
        test.take_if(|_| is_failure).map(|test| tests.push(test)).is_some()
    })?;
    let failed = results.iter().zip(&tests).take(MAX_FAILED_TESTS);
    failed.map(|(result, test)| describe(run, layout, result, test)).collect()
}

fn describe(
    run: &mut Run<'_>,
    layout: StatsLayout,
    entry: &FunctionEntry,
    test: &FunctionEntry,
) -> Result<FailedTest> {
    // The values are turned into text only when the reporter asks for them.
    let (result, told, strings) = (layout.result(entry), return_of(run, entry)?, layout.strings);
    let mut string_ref = |offset: u64| {
        let (start, length) =
            (word_or_zero(run, result + offset, told)?, word_or_zero(run, result + offset + 8, told)?);
        text(run, start, length, told)
    };
    let (macro_name, expression) = (string_ref(MACRO)?, string_ref(EXPRESSION)?);
    let words = strings.read(run, result + STRINGS, told)?;
    let values = strings.read(run, result + STRINGS + strings.size(), told)?;
    let (file, line) = (text_behind(run, result + FILE, told)?, word_or_zero(run, result + LINE, told)?);
    let kind = word_or_zero(run, layout.result_type(entry), told)? as u32;
    // A `TestCaseInfo` begins with its name. Version 3 passes a handle that points to it.
    let mut info = GuestAddr(test.arguments[2]);
    if !layout.is_version_2 {
        info = GuestAddr(word_or_zero(run, info, test.tick)?);
    }
    let name = strings.read(run, info, test.tick)?;

    let mut lines = vec![format!("{macro_name}( {expression} )")];
    lines.retain(|_| !macro_name.is_empty() && !expression.is_empty() && !expression.starts_with("{Unknown"));
    lines.extend((!values.is_empty() && values != expression).then(|| format!("with expansion: {values}")));
    lines.extend((kind == DID_NOT_THROW).then(|| "no exception was thrown".to_owned()));
    lines.extend((!words.is_empty()).then_some(words));
    let throw = if kind == THREW { throw_behind(run, entry, test.tick)? } else { None };
    let (how, tick) = match throw {
        Some(throw) => (FailureKind::Exception, throw),
        None => (FailureKind::Check, check_behind(run, entry, (&file, line as u32), test.tick)?),
    };
    Ok(FailedTest { name: Some(name), how, message: lines.join("\n"), tick, started: test.tick })
}
