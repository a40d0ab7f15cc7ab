//! The panics of a Rust program, caught or not, and the text that the default hook prints for one.

mod aftermath;

use raconteur_core::Result;
use raconteur_core::model::{AddrRange, GuestAddr, ThreadId, Tick};
use raconteur_core::symbols::runtime_names::PANIC_HOOK;
use raconteur_core::timeline::{FunctionProbe, Hit, Probes};

use crate::Run;
pub use aftermath::first_of_chain;

/// Of a deeper stack, only the outermost calls are kept. They tell which test it is.
const OUTER_CALLS: usize = 64;

pub struct Panic {
    /// When `std` began to handle it.
    pub tick: Tick,
    pub thread: ThreadId,
    /// The places of the outermost open calls, and when each was made.
    pub calls: Vec<(GuestAddr, Tick)>,
    /// The arguments of which one points to its `Location`, depending on the version of Rust.
    locations: [u64; 2],
}

/// What the hook printed for one panic.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct PanicText {
    pub thread_name: String,
    pub file: String,
    /// Its line and column.
    pub place: (u32, u32),
    pub message: String,
}

/// In time order.
pub fn panics(run: &mut Run<'_>, before: Tick) -> Result<Vec<Panic>> {
    let hooks = run.symbols.lookup_where(|name| PANIC_HOOK.has(name) && !name.contains("closure"));
    let functions: Vec<_> = hooks.iter().map(|hook| FunctionProbe::at(hook.range.start)).collect();
    let ticks = Tick::ZERO..if functions.is_empty() { Tick::ZERO } else { before };
    let mut panics = Vec::new();
    run.each(ticks, &Probes { functions, ..Probes::default() }, |hit, context| {
        if let Hit::Entered { arguments: [_, _, third, fourth, ..], .. } = hit {
            let (tick, thread, outer) =
                (context.tick, context.thread, context.frames().iter().take(OUTER_CALLS));
            let calls = outer.map(|call| (call.site, call.tick)).collect();
            panics.push(Panic { tick, thread, calls, locations: [third, fourth] });
        }
    })?;
    Ok(panics)
}

/// Whether `panic` was raised at the place that `text` names.
pub fn is_told_by(run: &mut Run<'_>, panic: &Panic, text: &PanicText) -> Result<bool> {
    // A `Location` is a constant: its file's name, then its line and column.
    let wanted = u64::from(text.place.1) << 32 | u64::from(text.place.0);
    for location in panic.locations {
        if run.number(AddrRange::new(GuestAddr(location) + 16, 8), run.end())? == Some(wanted) {
            return Ok(true);
        }
    }
    Ok(false)
}

impl PanicText {
    /// The panics that `printed` tells of, in order.
    pub fn all_in(printed: &str) -> Vec<PanicText> {
        let starts: Vec<_> = printed.match_indices("thread '").map(|(start, _)| start).collect();
        let starts: Vec<_> = starts.into_iter().filter(|&start| is_headline(&printed[start..])).collect();
        let ends = starts.iter().skip(1).copied().chain([printed.len()]);
        starts.iter().zip(ends).filter_map(|(&start, end)| PanicText::read(&printed[start..end])).collect()
    }

    fn read(text: &str) -> Option<PanicText> {
        let (head, rest) = text.split_once(" panicked at ")?;
        let end = ["\nnote: ", "\nstack backtrace:"].iter().filter_map(|mark| rest.find(mark)).min();
        let rest = rest[..end.unwrap_or(rest.len())].trim_end();
        let (place, message) = match rest.strip_prefix('\'') {
            // Before Rust 1.73 the message came first, in quotes.
            Some(quoted) => {
                quoted.rsplit_once("', ").map(|(message, place)| (place.lines().next(), message))?
            }
            None => rest.split_once('\n').map_or((Some(rest), ""), |(place, message)| (Some(place), message)),
        };
        let mut parts = place?.trim_end_matches(':').rsplitn(3, ':');
        let (column, line) = (parts.next()?.parse().ok()?, parts.next()?.parse().ok()?);
        let file = parts.next().unwrap_or_default().to_owned();
        let thread_name = head.strip_prefix("thread '")?.rsplit_once('\'')?.0.to_owned();
        Some(PanicText { thread_name, file, place: (line, column), message: message.to_owned() })
    }

    /// Whether it says that it hands on another panic. This serves where [`first_of_chain`] finds none.
    pub fn passes_another_on(&self) -> bool {
        ["Any {", "PoisonError", "JoinError::Panic", "cannot unwind", "in a destructor", "scoped thread"]
            .iter()
            .any(|sign| self.message.contains(sign))
    }
}

fn is_headline(text: &str) -> bool {
    text.lines().next().is_some_and(|line| line.contains(" panicked at "))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn both_of_the_hooks_wordings_are_read() {
        let printed = "thread 'a::b' (7) panicked at src/a.rs:3:5:\nleft: 1\nright: 2\nnote: run with\n\
            thread 'main' panicked at 'it's over', src/b.rs:8:1\n";
        let text = |name: &str, file: &str, place, message: &str| PanicText {
            thread_name: name.into(),
            file: file.into(),
            place,
            message: message.into(),
        };
        assert_eq!(
            PanicText::all_in(printed),
            [
                text("a::b", "src/a.rs", (3, 5), "left: 1\nright: 2"),
                text("main", "src/b.rs", (8, 1), "it's over")
            ]
        );
    }
}
