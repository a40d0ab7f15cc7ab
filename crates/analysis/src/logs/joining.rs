//! When two reports are of one bug.

use raconteur_core::model::site_key::{ALLOCATED_AT, RACED_AT};
use raconteur_core::model::{BugClass, Keyed, Location, Site, StackFrame};
use raconteur_core::{keys, pattern};
use serde::{Deserialize, Serialize};

use super::headline::Reporter;
use super::report::{ODR_VIOLATION, Report, StackRole};

/// What a log must show to be of a recording's bug.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct KnownCause {
    bug: BugClass,
    /// That of the root cause among the sites.
    key: String,
    site: Site,
    /// Where a wrapper around `free` or `malloc` was called.
    caller: Option<Site>,
}

impl KnownCause {
    pub fn of(bug: &BugClass, sites: &Keyed<Site>, locations: &Keyed<Location>) -> Option<KnownCause> {
        KnownCause::at(sites.iter().next()?.0, bug, sites, locations)
    }

    pub fn is_shown_by(&self, bug: &BugClass, sites: &Keyed<Site>, locations: &Keyed<Location>) -> bool {
        let is_same_line = || KnownCause::at(&self.key, bug, sites, locations).as_ref() == Some(self);
        // A recording places a `delete` outside the destructor, and an allocation outside its wrappers.
        let outside = locations.get(&self.key).and_then(|root| {
            destructors_caller(root)
                .or_else(|| wrappers_caller(bug, root).filter(|_| self.key == ALLOCATED_AT))
        });
        *bug == self.bug && (is_same_line() || outside.is_some_and(|call| call.site == self.site))
    }

    fn at(key: &str, bug: &BugClass, sites: &Keyed<Site>, locations: &Keyed<Location>) -> Option<KnownCause> {
        let caller = locations.get(key).and_then(|root| wrappers_caller(bug, root));
        let (site, caller) = (sites.get(key)?.clone(), caller.map(|frame| frame.site.clone()));
        Some(KnownCause { bug: bug.clone(), key: key.into(), site, caller })
    }
}

/// A log cannot tell a destructor that deletes its own object from one that deletes a member. A
/// recording can, and places the first at the `delete` that called it.
fn destructors_caller(root: &Location) -> Option<&StackFrame> {
    let mut frames = root.stack.iter().filter(|frame| frame.is_user);
    frames.next()?.function.as_ref().filter(|name| name.contains("::~"))?;
    frames.next()
}

/// A log has no code to look at, so a mistake is told from others in its function by what is said of it.
pub fn dedup_key(report: &Report, locations: &Keyed<Location>) -> String {
    let bug = report.class();
    let mut places: Vec<_> = locations.iter().collect();
    // Either access of a race may come second.
    if let [first, second @ (RACED_AT, _), ..] = &mut places[..]
        && (&second.1.function, second.1.line) < (&first.1.function, first.1.line)
    {
        std::mem::swap(&mut first.1, &mut second.1);
    }
    let root = places.first().map(|&(_, root)| root);
    let frame = root.and_then(frame_of);
    let mut marks = Vec::new();
    marks
        .extend(frame.filter(|frame| frame.line.is_none() && frame.function.is_none()).map(keys::frame_name));
    marks.extend(root.and_then(|root| wrappers_caller(&bug, root)).map(keys::frame_name));
    marks.extend(root.and_then(destructors_caller).map(keys::frame_name));
    let raced = places.iter().filter(|(key, _)| *key == RACED_AT);
    marks.extend(raced.filter_map(|(_, other)| frame_of(other)).map(keys::frame_name));
    if let (Some(root), Some(allocation)) = (root, locations.get(ALLOCATED_AT))
        && let (true, Some(line), Some(allocated)) =
            (root.function == allocation.function, root.line, allocation.line)
    {
        marks.push(format!("{} from the allocation", i64::from(line) - i64::from(allocated)));
    }
    marks.extend(particulars(report, &bug, frame));
    keys::dedup_key(&bug, frame, &marks)
}

fn particulars(report: &Report, bug: &BugClass, frame: Option<&StackFrame>) -> Vec<String> {
    let access = report.access_kind().map(str::to_owned);
    // The values in a message differ from run to run.
    let wording = || pattern!(r"-?(?:0x[0-9a-f]+|[0-9][0-9.e+]*)").replace_all(report.complaint(), "N");
    let column =
        report.place.as_ref().and_then(|place| place.column).map(|column| format!("column {column}"));
    let marks = match report.reporter {
        _ if *bug == BugClass::ASSERTION_FAILURE => [Some(report.message.clone()), None],
        Reporter::Rust => [wording().split([':', '`', '\'', '"']).nth(1).map(str::to_owned), column],
        Reporter::UndefinedBehavior if column.is_some() => [Some(wording().into_owned()), column],
        Reporter::CxxRuntime => [report.message.split(": ").next().map(str::to_owned), None],
        _ if *bug == BugClass::NULL_DEREFERENCE => {
            [access, report.address().map(|offset| offset.to_string())]
        }
        _ if bug.is_overflow() && frame.is_some() => [access, report.variable.clone()],
        _ if report.message.starts_with(ODR_VIOLATION) => {
            [Some(ODR_VIOLATION.into()), report.variable.clone()]
        }
        // The stack ends before the user's code, so only the library's frames tell one error from another.
        Reporter::Valgrind if frame.is_none() => {
            let frames = report.stack(StackRole::Event).into_iter().flat_map(|stack| &stack.frames);
            [Some(frames.map(|frame| keys::frame_name(&frame.to_stack_frame(false, false))).collect()), None]
        }
        _ if frame.is_none() || *bug == BugClass::UNDEFINED_BEHAVIOR => [Some(wording().into_owned()), None],
        _ => [None, None],
    };
    marks.into_iter().flatten().collect()
}

fn frame_of(location: &Location) -> Option<&StackFrame> {
    let is_it = |frame: &&StackFrame| (&frame.path, frame.line) == (&location.path, location.line);
    let stack = &location.stack;
    stack.iter().filter(is_it).find(|frame| frame.is_user).or(stack.iter().find(is_it))
}

/// The caller of a wrapper around `free`, or for a leak of one around `malloc`.
pub fn wrappers_caller<'a>(bug: &BugClass, root: &'a Location) -> Option<&'a StackFrame> {
    let is_free = [BugClass::USE_AFTER_FREE, BugClass::DOUBLE_FREE, BugClass::INVALID_FREE].contains(bug);
    let is_wrapper = |frame: &&StackFrame| {
        (is_free && keys::is_named_for_releasing(frame))
            || (*bug == BugClass::MEMORY_LEAK && keys::is_named_for_allocating(frame))
    };
    let mut frames = root.stack.iter().filter(|frame| frame.is_user);
    frames.next().filter(is_wrapper)?;
    frames.find(|frame| !is_wrapper(frame))
}
