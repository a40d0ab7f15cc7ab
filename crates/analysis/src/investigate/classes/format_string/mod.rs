//! A format that asks for arguments which its caller never passed, as data used for a format does.
//!
//! For each call to `printf` or its kin whose format lies in writable memory,
//! the arguments that the format asks for are held against the argument registers that the caller had set.
//! So `printf(line)` is found when `line` is "%x %x", though nothing crashes.

mod arguments;
mod conversions;

use raconteur_core::model::SeverityLevel::{Critical, High, Medium};
use raconteur_core::model::{AddrRange, BugClass};
use raconteur_core::{Result, prose};

use super::wording::aftermath;
use crate::finding::{Bearing, Finding};
use crate::investigate::analyses::{FailureSlice, FormatCall, FormatCalls};
use crate::investigate::case::Case;
use crate::slice::{InputSource, SliceMode, ValueLocation};
use arguments::{PassedArguments, passed_arguments};
use conversions::{Conversion, conversions};

const LONGEST_FORMAT: u64 = 4096;
const MAX_LISTED_CONVERSIONS: usize = 32;

pub fn investigate(case: &mut Case<'_>) -> Result<Vec<Finding>> {
    let mut findings = Vec::new();
    for calls in &case.analysis::<FormatCalls>()?.0 {
        let Some(last) = calls.back().copied() else { continue };
        let Some(arguments) = passed_arguments(case, &last)? else { continue };
        // A site that passes arguments means its format to have conversions, so only its last call is examined.
        let looks = if arguments.probably_passed == Some(0) { calls.len() } else { 1 };
        let mut harmless = None;
        for call in calls.iter().rev().take(looks) {
            match examine(case, call, &arguments)? {
                Some(finding) if matches!(finding.bearing, Bearing::Cause(_)) => findings.push(finding),
                Some(finding) => harmless = Some(finding),
                None => {}
            }
        }
        findings.extend(harmless);
    }
    Ok(findings)
}

fn examine(case: &mut Case<'_>, call: &FormatCall, arguments: &PassedArguments) -> Result<Option<Finding>> {
    let format = case.run.string(call.format(), LONGEST_FORMAT, call.tick)?;
    let conversions = conversions(&format);
    let Some(wanted) = conversions.iter().filter_map(|conversion| conversion.integer_argument).max() else {
        return Ok(None);
    };
    let is_fatal = call.returned.is_none() && case.final_state.has_failed();
    let passed = if is_fatal { arguments.probably_passed } else { arguments.passed };
    let is_short = passed.is_some_and(|passed| wanted > passed);
    // `printf(1)` and interpreters take formats from input on purpose, but pass arguments and allow no `%n`.
    let is_suspicious = (is_fatal && case.final_state.is_crash())
        || arguments.probably_passed.is_some_and(|passed| wanted > passed)
        || conversions.iter().any(Conversion::writes);
    if !is_short && !is_suspicious {
        return Ok(None);
    }
    let percent = format.iter().rposition(|&byte| byte == b'%').unwrap_or(0) as u64;
    let last_percent = ValueLocation::Memory(AddrRange::new(call.format() + percent, 1));
    let input = case.slicer(SliceMode::Value).follow(last_percent, call.tick)?.input(&case.run);
    if !is_short && input.is_none() {
        return Ok(None);
    }
    let explains = is_fatal || wrote_what_crashed(case, call, &conversions)?;
    let finding = describe(case, call, &format, passed.filter(|_| is_short), input, explains)?;
    let doubt = "How many arguments were passed could not be told, so this rests on the format having come from input.";
    Ok(Some(finding.likely_if((!is_short).then_some(doubt))))
}

/// A `%n`, or a padded conversion into a buffer, does its damage during the call and shows it later.
fn wrote_what_crashed(case: &mut Case<'_>, call: &FormatCall, conversions: &[Conversion]) -> Result<bool> {
    let can_write = conversions.iter().any(Conversion::writes) || call.function.contains("sprintf");
    if !can_write || !case.final_state.is_crash() {
        return Ok(false);
    }
    for step in case.analysis::<FailureSlice>()?.loads.iter().take(16) {
        let Some(load) = step.load else { continue };
        let written = case.run.last_write(load, call.tick..step.tick)?;
        if written.is_some_and(|tick| call.tick < tick && Some(tick) < call.returned) {
            return Ok(true);
        }
    }
    Ok(false)
}

fn describe(
    case: &mut Case<'_>,
    call: &FormatCall,
    format: &[u8],
    passed: Option<u32>,
    input: Option<InputSource>,
    explains_ending: bool,
) -> Result<Finding> {
    let (conversions, format) = (conversions(format), &*String::from_utf8_lossy(format));
    let (inner, quoted) = (case.scene(call.tick)?, prose::quote(format));
    let supplied = passed_arguments(case, call)?.map_or(call.tick, |arguments| arguments.tick);
    let scene = case.scene(supplied)?;
    let function = call.function.trim_start_matches('_').trim_end_matches("_chk");
    let calls = case.run.calls(call.tick)?;
    let wrapper = calls.iter().find(|open| open.tick == supplied);
    let wrapper = wrapper.and_then(|open| case.run.symbols.callee(open.site, open.target, open.tick));
    let wrapper = wrapper.as_deref().unwrap_or("a wrapper");
    let called = match supplied == call.tick {
        true => format!("{function} {scene}"),
        false => format!("{wrapper} {scene}, which hands its format to {function} at {},", inner.site()),
    };
    let is_constant =
        case.run.mapping(call.format(), call.tick)?.is_some_and(|mapping| !mapping.protection.writable());
    let origin = match &input {
        Some(input) => format!("text that came from {}", input.source),
        None if is_constant => "the constant".to_owned(),
        None => "text that was put together at run time".to_owned(),
    };
    let wanted = conversions.iter().map(|conversion| conversion.argument).max().unwrap_or(0);
    let wanted = prose::count(wanted.into(), "argument");
    let given = match passed {
        Some(0) => " and the call passes none".to_owned(),
        Some(passed) => format!(" and the call passes at most {passed}"),
        None => String::new(),
    };

    let (level, reason) = match (conversions.iter().any(Conversion::writes), is_constant) {
        (true, _) => (Critical, "The format has a %n, which writes through whatever pointer it finds."),
        (false, false) => {
            (High, "Whoever supplies the text can read the stack, and with %n write to memory.")
        }
        (false, true) => {
            (Medium, "The missing arguments are taken from whatever the registers and the stack hold.")
        }
    };
    let summary = format!(
        "The program called {called} with {origin} as the format: {quoted}. It asks for {wanted}{given}, and for a missing one {function} takes whatever lies in the registers or on the stack. {}",
        aftermath(case, call.tick, explains_ending)
    );
    let why = match is_constant {
        true => "This call passes fewer arguments than its format asks for.",
        false => "Data is passed here as the format, where \"%s\" and the data were meant.",
    };
    let site = scene.site();
    let compared = format!("Compared it with the arguments set up at {site}: it asks for {wanted}{given}.");
    Ok(Finding::mistake(BugClass::FORMAT_STRING, call.tick, explains_ending, summary)
        .blame(&scene, why)
        .severity(level, reason)
        .evidence("function", function)
        .evidence("format", format)
        .evidence("from_input", input.is_some())
        .evidence("input", &input)
        .evidence("conversions", &conversions[..conversions.len().min(MAX_LISTED_CONVERSIONS)])
        .evidence("arguments_passed", passed)
        .tell(call.tick, format!("Read the format that {function} was given {inner}: {quoted}."))
        .tell(supplied, compared)
        .tell_all(input.map(|input| (call.tick, format!("Followed its conversions back to {input}.")))))
}
