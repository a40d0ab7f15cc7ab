//! GoogleTest. Every result goes through `UnitTest::AddTestPartResult`, which passes one that the test
//! expects, as with `EXPECT_NONFATAL_FAILURE`, straight on to a `ScopedFakeTestPartResultReporter`.

use raconteur_core::Result;
use raconteur_core::model::{GuestAddr, Tick};
use raconteur_core::symbols::Symbols;

use super::failure::{
    FailedTest, FailureKind, MAX_FAILED_TESTS, check_behind, functions, prefixed, throw_behind,
};
use super::strings::{CxxString, LONGEST_TEXT, text};
use crate::Run;
use crate::executions::{FunctionEntry, entries, return_of};

const ADD_RESULT: &str = "_ZN7testing8UnitTest17AddTestPartResultE";
const INTERCEPT: &str = "_ZN7testing32ScopedFakeTestPartResultReporter20ReportTestPartResultE";
const RUN_TEST: &str = "_ZN7testing8TestInfo3RunEv";
/// `TestPartResult::kNonFatalFailure` and `kFatalFailure`.
const FAILURES: [u32; 2] = [1, 2];

pub fn is_in(symbols: &Symbols) -> bool {
    !prefixed(symbols, ADD_RESULT).is_empty()
}

pub fn failures(run: &mut Run<'_>) -> Result<Vec<FailedTest>> {
    let [adds, intercepts, runs] =
        [ADD_RESULT, INTERCEPT, RUN_TEST].map(|prefix| prefixed(run.symbols, prefix));
    let entries = entries(run, &[&adds[..], &intercepts, &runs].concat(), Tick::ZERO..run.end())?;
    let (mut failed, mut test, mut last_failed) = (Vec::new(), None, None);
    for (index, entry) in entries.iter().enumerate() {
        if runs.contains(&entry.function) {
            test = Some(entry);
        }
        if !adds.contains(&entry.function) || !FAILURES.contains(&(entry.arguments[1] as u32)) {
            continue;
        }
        let next = entries[index + 1..].iter().find(|next| next.thread == entry.thread);
        let started = test.map_or(Tick::ZERO, |test| test.tick);
        if next.is_some_and(|next| intercepts.contains(&next.function))
            || last_failed.replace(started) == Some(started)
        {
            continue;
        }
        failed.push(describe(run, entry, test)?);
        if failed.len() == MAX_FAILED_TESTS {
            break;
        }
    }
    Ok(failed)
}

fn describe(run: &mut Run<'_>, result: &FunctionEntry, test: Option<&FunctionEntry>) -> Result<FailedTest> {
    let (strings, tick) = (CxxString::used_by(run.symbols, ADD_RESULT), result.tick);
    // From 1.18 on, the file is a `string_view`, which takes two registers.
    let viewing = functions(run.symbols, |name| name.starts_with(ADD_RESULT) && name.contains("string_view"));
    let (file, length, line, message) = match (result.arguments, !viewing.is_empty(), strings) {
        ([_, _, file, line, message, _], false, _) => (file, LONGEST_TEXT, line, message),
        ([_, _, file, length, line, message], true, CxxString::Llvm) => (file, length, line, message),
        ([_, _, length, file, line, message], true, _) => (file, length, line, message),
    };
    let (file, message) = (text(run, file, length, tick)?, strings.read(run, GuestAddr(message), tick)?);
    let started = test.map_or(Tick::ZERO, |test| test.tick);
    let mut name = None;
    // A suite's set-up and tear-down run between its tests.
    if let Some(test) = test
        && tick < return_of(run, test)?
    {
        // A `TestInfo` begins with the names of its suite and of itself.
        let info = GuestAddr(test.arguments[0]);
        let (suite, own) = (strings.read(run, info, tick)?, strings.read(run, info + strings.size(), tick)?);
        name = Some(format!("{suite}.{own}"));
    }
    let is_thrown = file.is_empty() && message.contains("C++ exception");
    let throw = if is_thrown { throw_behind(run, result, started)? } else { None };
    // gMock names the line of the expectation, and the call that it did not expect says more.
    let place = if message.contains("Function call: ") { ("", 0) } else { (file.as_str(), line as u32) };
    let (how, tick) = match throw {
        Some(throw) => (FailureKind::Exception, throw),
        None => (FailureKind::Check, check_behind(run, result, place, started)?),
    };
    Ok(FailedTest { name, how, message: message.trim().to_owned(), tick, started })
}
