//! doctest. Its reporters are told as each test ends whether it failed, and whether it was meant to.
//! Only the tests that failed are then searched for their first failed check.

use raconteur_core::Result;
use raconteur_core::model::{GuestAddr, Tick};
use raconteur_core::symbols::Symbols;

use super::failure::{
    FailedTest, FailureKind, MAX_FAILED_TESTS, check_behind, reporter_methods, throw_behind,
};
use super::strings::{text, text_behind, word_or_zero};
use crate::Run;
use crate::executions::{FunctionEntry, entries_where};

/// `CurrentTestCaseStats::failure_flags`, and those of them that mean a crash or a failure that was allowed.
const FAILURE_FLAGS: u64 = 16;
const EXCUSED: u32 = 4 | 64 | 256 | 512;
/// `assertType::is_warn`.
const IS_WARNING: u64 = 1;
/// The size of a `doctest::String`. The top bit of its last byte says that it begins with a pointer.
const STRING: u64 = 24;
/// `TestCaseData::m_name`.
const TEST_NAME: u64 = STRING + 8;

/// The fields of an `AssertData`.
mod assert {
    pub const TYPE: u64 = 8;
    pub const FILE: u64 = 16;
    pub const LINE: u64 = 24;
    pub const EXPRESSION: u64 = 32;
    pub const FAILED: u64 = 40;
    pub const EXCEPTION: u64 = 48;
    pub const VALUES: u64 = EXCEPTION + super::STRING;
}

/// The fields of a `MessageData`, as `FAIL` makes.
mod message {
    pub const FILE: u64 = super::STRING;
    pub const LINE: u64 = FILE + 8;
    pub const SEVERITY: u64 = LINE + 4;
}

fn reporters(symbols: &Symbols, method: &str) -> Vec<GuestAddr> {
    reporter_methods(symbols, |name| name.contains(method) && name.contains("7doctest"))
}

pub fn is_in(symbols: &Symbols) -> bool {
    !reporters(symbols, "13test_case_endE").is_empty()
}

pub fn failures(run: &mut Run<'_>) -> Result<Vec<FailedTest>> {
    let [begins, ends] =
        ["15test_case_startE", "13test_case_endE"].map(|method| reporters(run.symbols, method));
    let (mut test, mut tests) = (None, Vec::new());
    let probed = [&begins[..], &ends].concat();
    let failed_ends = entries_where(run, &probed, Tick::ZERO..run.end(), |entry, context| {
        if begins.contains(&entry.function) {
            test = Some(*entry);
            return false;
        }
        let flags = context.read_word(GuestAddr(entry.arguments[1]) + FAILURE_FLAGS).unwrap_or(0) as u32;
        test.take().filter(|_| flags != 0 && flags & EXCUSED == 0).map(|test| tests.push(test)).is_some()
    })?;
    let failed = tests.iter().zip(failed_ends).take(MAX_FAILED_TESTS);
    failed.filter_map(|(test, end)| describe(run, test, end.tick).transpose()).collect()
}

/// `None` if no check failed, as in a test that took too long.
fn describe(run: &mut Run<'_>, test: &FunctionEntry, ended: Tick) -> Result<Option<FailedTest>> {
    let [asserts, messages, exceptions] = ["10log_assertE", "11log_messageE", "19test_case_exceptionE"]
        .map(|method| reporters(run.symbols, method));
    let probed = [&asserts[..], &messages, &exceptions].concat();
    let failures = entries_where(run, &probed, test.tick..ended, |entry, context| {
        let field = |offset| context.read_word(GuestAddr(entry.arguments[1]) + offset).unwrap_or(0);
        match entry.function {
            at if asserts.contains(&at) => {
                field(assert::FAILED) as u8 != 0 && field(assert::TYPE) & IS_WARNING == 0
            }
            at if messages.contains(&at) => field(message::SEVERITY) & IS_WARNING == 0,
            _ => true,
        }
    })?;
    let Some(entry) = failures.first() else { return Ok(None) };
    let (data, tick) = (GuestAddr(entry.arguments[1]), entry.tick);
    let (message, place) = if asserts.contains(&entry.function) {
        let (values, thrown) =
            (string(run, data + assert::VALUES, tick)?, string(run, data + assert::EXCEPTION, tick)?);
        let mut lines = vec![text_behind(run, data + assert::EXPRESSION, tick)?];
        lines.extend((!values.is_empty()).then(|| format!("values: {values}")));
        lines.extend((!thrown.is_empty()).then(|| format!("threw: {thrown}")));
        (lines.join("\n"), Some((assert::FILE, assert::LINE)))
    } else {
        let place = messages.contains(&entry.function).then_some((message::FILE, message::LINE));
        (string(run, data, tick)?, place)
    };
    let (how, tick) = match place {
        Some((file, line)) => {
            let (file, line) = (text_behind(run, data + file, tick)?, word_or_zero(run, data + line, tick)?);
            (FailureKind::Check, check_behind(run, entry, (&file, line as u32), test.tick)?)
        }
        None => (FailureKind::Exception, throw_behind(run, entry, test.tick)?.unwrap_or(tick)),
    };
    let name = text_behind(run, GuestAddr(test.arguments[1]) + TEST_NAME, test.tick)?;
    Ok(Some(FailedTest { name: Some(name), how, message, tick, started: test.tick }))
}

fn string(run: &mut Run<'_>, address: GuestAddr, tick: Tick) -> Result<String> {
    match word_or_zero(run, address + (STRING - 8), tick)? >> 63 {
        0 => text(run, address.0, STRING, tick),
        _ => text_behind(run, address, tick),
    }
}
