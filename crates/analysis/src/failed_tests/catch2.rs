//! Catch2, versions 2 and 3. Whatever the reporter, its `assertionEnded` is given the result and the
//! run's totals. The total of failures leaves out `CHECK_NOFAIL`, `[!mayfail]` and `[!shouldfail]`, so a
//! check has failed just when that total grows.

use raconteur_core::Result;
use raconteur_core::model::{GuestAddr, Tick};
use raconteur_core::symbols::Symbols;

use super::{CxxString, Entry, FailedTest, Failure, MAX_FAILED_TESTS, functions, starts};
use crate::Run;

const RUN_TEST: &str = "_ZN5Catch10RunContext7runTestE";
/// A linker may fold every function that is no longer than `endbr64; xor; ret` into one.
const LONGEST_EMPTY_FUNCTION: u64 = 8;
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
struct Layout {
    strings: CxxString,
    is_version_2: bool,
}

impl Layout {
    /// In version 2 an `AssertionStats` begins with a pointer to its vtable.
    fn result(self, entry: &Entry) -> GuestAddr {
        GuestAddr(entry.arguments[1]) + if self.is_version_2 { 8 } else { 0 }
    }

    /// After the strings and a `LazyExpression`.
    fn result_type(self, entry: &Entry) -> GuestAddr {
        self.result(entry) + STRINGS + 2 * self.strings.size() + 16
    }

    /// After the result's type, a vector of messages, in version 2 an error code, and the total that passed.
    fn total_failed(self, entry: &Entry) -> GuestAddr {
        self.result_type(entry) + 8 + 24 + if self.is_version_2 { 8 } else { 0 } + 8
    }
}

pub fn is_in(symbols: &Symbols) -> bool {
    !functions(symbols, |name| name.starts_with(RUN_TEST)).is_empty()
}

pub fn failures(run: &mut Run<'_>) -> Result<Vec<FailedTest>> {
    let symbols = run.symbols;
    if !is_in(symbols) {
        return Ok(Vec::new());
    }
    let runs = starts(&functions(symbols, |name| name.starts_with(RUN_TEST)));
    let mut reporters = functions(symbols, |name| {
        name.starts_with("_ZN")
            && name.contains("14assertionEndedERKN")
            && name.ends_with("14AssertionStatsE")
    });
    reporters.retain(|function| function.range.len() > LONGEST_EMPTY_FUNCTION);
    let layout = Layout {
        strings: CxxString::used_by(symbols, "_ZN5Catch"),
        is_version_2: functions(symbols, |name| {
            name.starts_with(RUN_TEST) && name.contains("TestCaseHandle")
        })
        .is_empty(),
    };
    let (mut test, mut total, mut tests) = (None, 0, Vec::new());
    let probed = [starts(&reporters), runs.clone()].concat();
    let results = run.entries_where(&probed, Tick::ZERO..run.end(), |entry, context| {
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

fn describe(run: &mut Run<'_>, layout: Layout, entry: &Entry, test: &Entry) -> Result<FailedTest> {
    // The values are turned into text only when the reporter asks for them.
    let (result, told, strings) = (layout.result(entry), run.return_of(entry)?, layout.strings);
    let mut string_ref = |offset: u64| {
        let (start, length) =
            (run.word_or_zero(result + offset, told)?, run.word_or_zero(result + offset + 8, told)?);
        run.text(start, length, told)
    };
    let (macro_name, expression) = (string_ref(MACRO)?, string_ref(EXPRESSION)?);
    let words = strings.read(run, result + STRINGS, told)?;
    let values = strings.read(run, result + STRINGS + strings.size(), told)?;
    let (file, line) = (run.text_behind(result + FILE, told)?, run.word_or_zero(result + LINE, told)?);
    let kind = run.word_or_zero(layout.result_type(entry), told)? as u32;
    // A `TestCaseInfo` begins with its name. Version 3 passes a handle that points to it.
    let mut info = GuestAddr(test.arguments[2]);
    if !layout.is_version_2 {
        info = GuestAddr(run.word_or_zero(info, test.tick)?);
    }
    let name = strings.read(run, info, test.tick)?;

    let mut lines = vec![format!("{macro_name}( {expression} )")];
    lines.retain(|_| !macro_name.is_empty() && !expression.is_empty() && !expression.starts_with("{Unknown"));
    lines.extend((!values.is_empty() && values != expression).then(|| format!("with expansion: {values}")));
    lines.extend((kind == DID_NOT_THROW).then(|| "no exception was thrown".to_owned()));
    lines.extend((!words.is_empty()).then_some(words));
    let throw = if kind == THREW { run.throw_behind(entry, test.tick)? } else { None };
    let (how, tick) = match throw {
        Some(throw) => (Failure::Exception, throw),
        None => (Failure::Check, run.check_behind(entry, (&file, line as u32), test.tick)?),
    };
    Ok(FailedTest { name: Some(name), how, message: lines.join("\n"), tick, started: test.tick })
}
