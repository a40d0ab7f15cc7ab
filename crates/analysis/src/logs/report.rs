//! One report, as it was printed.

use raconteur_core::model::{AddrRange, BugClass, GuestAddr, ThreadId};
use raconteur_core::pattern;

use super::frame::{PrintedFrame, base_name, hex};
use super::headline::{Headline, PANICKED, Reporter, TERMINATING};

/// Sanitizers print at most 256 frames of a stack.
pub(super) const MAX_FRAMES: usize = 256;
pub(super) const MAX_STACKS: usize = 64;
/// How many lines of other output end a report that has more to come, and one that may not have.
const PATIENCE: usize = 2000;
const SHORT_PATIENCE: usize = 12;

/// What a stack shows.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum StackRole {
    /// What the report objects to.
    Event,
    Freed,
    Allocated,
    /// The other access of a race, or the other definition of a global.
    Previous,
    /// Where an uninitialised value came from.
    Created,
    Other,
}

#[derive(Clone, Debug)]
pub struct PrintedStack {
    pub role: StackRole,
    /// The line above it.
    pub title: String,
    pub thread: ThreadId,
    pub frames: Vec<PrintedFrame>,
}

#[derive(Clone, Debug)]
pub struct Report {
    pub reporter: Reporter,
    pub message: String,
    /// The line of the log that it starts on, from 1.
    pub line: u64,
    pub place: Option<PrintedFrame>,
    pub stacks: Vec<PrintedStack>,
    pub access: Option<AddrRange>,
    /// `None` if it does not say.
    pub writes: Option<bool>,
    /// The chunk that it places the address in or near.
    pub region: Option<AddrRange>,
    /// The variable that it places the address in or near.
    pub variable: Option<String>,
    /// The kernel could not name the address, and the headline's 0 means nothing.
    pub has_high_address: bool,
    /// The log ends in the middle of one of its lines, or has only its summary.
    pub is_partial: bool,
    pub(super) has_summary: bool,
    /// The log has told this already.
    pub(super) is_repeated: bool,
    /// The class and the address, where the headline alone does not give them.
    pub(super) stated: Option<BugClass>,
    pub(super) fault: Option<GuestAddr>,
    /// Why that class is not certain.
    pub(super) inference: Option<&'static str>,
    /// What the next stack will be.
    pub(super) upcoming: Option<PrintedStack>,
    unrelated_lines: usize,
}

impl Report {
    pub(super) fn new(headline: Headline, line: u64) -> Report {
        let Headline { reporter, message, place } = headline;
        Report {
            upcoming: Some(PrintedStack::titled(StackRole::Event, &message)),
            reporter,
            message,
            line,
            place,
            stacks: Vec::new(),
            access: None,
            writes: None,
            region: None,
            variable: None,
            has_high_address: false,
            is_partial: false,
            has_summary: false,
            is_repeated: false,
            stated: None,
            fault: None,
            inference: None,
            unrelated_lines: 0,
        }
    }

    pub fn stack(&self, role: StackRole) -> Option<&PrintedStack> {
        self.stacks.iter().find(|stack| stack.role == role)
    }

    /// Whether it lacks the line that its reporter always ends with.
    pub(super) fn is_unfinished(&self) -> bool {
        let has_last_line = match self.reporter {
            Reporter::Address | Reporter::Memory | Reporter::Thread => true,
            // With `-q` nothing follows the stack of a fatal signal.
            Reporter::Valgrind => !self.message.starts_with(TERMINATING) || self.stacks.is_empty(),
            _ => false,
        };
        has_last_line && !self.has_summary
    }

    /// The message without what differs from run to run.
    pub fn complaint(&self) -> &str {
        let noise = pattern!(
            r"(?: on (?:unknown )?address|:| on) 0x[0-9a-f]+ (?:at pc|\(pc|in thread).*| on unknown address.*| \(pid=.*| on 0x[0-9a-f]+$"
        );
        noise.find(&self.message).map_or(&self.message, |found| &self.message[..found.start()])
    }

    /// `read` or `write`, if it says.
    pub fn access_kind(&self) -> Option<&'static str> {
        self.writes.map(|writes| if writes { "write" } else { "read" })
    }

    /// The address of a fault.
    pub fn address(&self) -> Option<GuestAddr> {
        let named = pattern!(r"(?:address|on|-ed:) 0x([0-9a-f]+)").captures(&self.message);
        self.fault
            .or(named.and_then(|found| hex(&found[1])).filter(|_| !self.has_high_address).map(GuestAddr))
    }

    /// Takes the next line. False if so much else has come that the report must be over.
    pub(super) fn absorb(&mut self, text: &str) -> bool {
        let is_part = self.absorb_message(text)
            || self.absorb_frame(text)
            || self.absorb_definition(text)
            || self.absorb_remark(text);
        self.unrelated_lines = if is_part { 0 } else { self.unrelated_lines + 1 };
        let awaits_summary =
            self.reporter == Reporter::LibFuzzer || (self.reporter.is_sanitizer() && self.place.is_none());
        self.unrelated_lines < if awaits_summary { PATIENCE } else { SHORT_PATIENCE }
    }

    /// A second headline may be about the same death, and bring the stack that the first lacked.
    pub(super) fn continue_with(&mut self, headline: &Headline) -> bool {
        let is_own_abort = headline.is_bare_abort() && !self.reporter.is_sanitizer();
        let is_own_signal = self.reporter == Reporter::UndefinedBehavior
            && (headline.message.starts_with("FPE ") && self.message == "division by zero"
                || is_bad_address(&headline.message) && self.message.contains("null pointer"));
        let is_first_leak = self.message == "detected memory leaks" && headline.reporter == Reporter::Leak;
        if is_first_leak {
            *self = Report { is_repeated: self.is_repeated, ..Report::new(headline.clone(), self.line) };
        } else if is_own_abort || is_own_signal {
            self.expect_stack_of_death(&headline.message);
            self.unrelated_lines = 0;
        }
        is_first_leak || is_own_abort || is_own_signal
    }

    /// The stack under another reporter's `title` for the same death shows the event, if none has yet.
    pub(super) fn expect_stack_of_death(&mut self, title: &str) {
        let role = if self.stacks.is_empty() { StackRole::Event } else { StackRole::Other };
        self.upcoming = Some(PrintedStack::titled(role, title));
    }

    /// A panic's message, and an exception's, have the line after the headline.
    fn absorb_message(&mut self, text: &str) -> bool {
        let words = match self.reporter {
            Reporter::Rust if self.message == PANICKED => Some(text),
            Reporter::CxxRuntime if self.message.ends_with('\'') => {
                text.split_once("what(): ").map(|(_, what)| what)
            }
            _ => None,
        };
        words.inspect(|words| self.message = format!("{}: {}", self.message, words.trim())).is_some()
    }

    fn absorb_frame(&mut self, text: &str) -> bool {
        let in_backtrace = self.reporter == Reporter::Rust
            && self.upcoming.as_ref().or(self.stacks.last()).is_some_and(PrintedStack::is_backtrace);
        if in_backtrace
            && let Some(found) = pattern!(r"(?:^|\s)at (.+?):([0-9]+)(?::[0-9]+)?$").captures(text)
            && let Some(frame) = self.stacks.last_mut().and_then(|stack| stack.frames.last_mut())
        {
            frame.source = PrintedFrame::at(&found[1], &found[2], None).source;
            return true;
        }
        let numbered =
            if in_backtrace { PrintedFrame::of_backtrace(text) } else { PrintedFrame::numbered(text) };
        let Some((number, frame)) = numbered else { return false };
        if (number == 0 || self.upcoming.is_some()) && self.stacks.len() < MAX_STACKS {
            self.stacks
                .push(self.upcoming.take().unwrap_or_else(|| PrintedStack::titled(StackRole::Other, "")));
        }
        if let Some(stack) = self.stacks.last_mut().filter(|stack| stack.frames.len() < MAX_FRAMES) {
            stack.frames.push(frame);
        }
        true
    }

    /// The `[1] size=32 'limit' a.c:1:5` of a global that is defined twice. The stacks that follow show only
    /// the loader.
    fn absorb_definition(&mut self, text: &str) -> bool {
        let definition = pattern!(r"\[([12])\] size=[0-9]+ '(.+)' (.+?)(?: in .*)?$");
        let found = self.message.starts_with(ODR_VIOLATION).then(|| definition.captures(text));
        let Some(found) = found.flatten() else { return false };
        let (role, name) = (if &found[1] == "1" { StackRole::Event } else { StackRole::Previous }, &found[2]);
        let frame = PrintedFrame { function: Some(name.to_owned()), ..PrintedFrame::placed(&found[3]) };
        if role == StackRole::Event {
            self.message = format!("{ODR_VIOLATION} of '{name}'");
        }
        match frame.source {
            Some(_) if self.stack(role).is_none() => {
                self.stacks.push(PrintedStack { frames: vec![frame], ..PrintedStack::titled(role, text) });
            }
            // Recent releases of clang name the file alone, which makes no site.
            None if !self.message.contains(" and in ") => {
                let joint = if role == StackRole::Event { "in" } else { "and in" };
                self.message = format!("{} {joint} {}", self.message, base_name(&found[3]));
            }
            _ => {}
        }
        (self.variable, self.upcoming) = (Some(name.to_owned()), None);
        true
    }

    fn absorb_remark(&mut self, text: &str) -> bool {
        let access =
            pattern!(r"(?i-u)(previous )?(?:atomic )?(read|write) of size ([0-9]+) at 0x([0-9a-f]+)");
        let has_event = self.stack(StackRole::Event).is_some();
        if let Some(found) = access.captures(text) {
            let is_previous = found.get(1).is_some() || has_event;
            let role = if is_previous { StackRole::Previous } else { StackRole::Event };
            self.upcoming = Some(PrintedStack::titled(role, text));
            if !is_previous {
                let range = hex(&found[4]).zip(found[3].parse().ok());
                self.access = range.map(|(start, size)| AddrRange::new(GuestAddr(start), size));
                self.writes = Some(found[2].eq_ignore_ascii_case("write"));
            }
        } else if let Some(found) = pattern!(r"caused by a (READ|WRITE) memory access").captures(text) {
            self.writes = Some(&found[1] == "WRITE");
        } else if let Some(found) = pattern!(r"-byte region \[0x([0-9a-f]+),0x([0-9a-f]+)").captures(text) {
            let ends = hex(&found[1]).zip(hex(&found[2])).filter(|(start, end)| start <= end);
            self.region = ends.map(|(start, end)| AddrRange::new(GuestAddr(start), end - start));
        } else if let Some(found) =
            pattern!(r"global (?:variable )?'([^']+)'|'([^']+)'[^']* <== Memory access").captures(text)
        {
            // An address between two globals is told from the one below it first.
            let name = found.get(1).or(found.get(2)).map(|name| name.as_str().to_owned());
            let is_above = text.contains("to the left of") || text.contains(" before global");
            self.variable = if is_above { self.variable.take().or(name) } else { name };
        } else if text.contains("dereference of a high value address") {
            self.has_high_address = true;
        } else if let Some(role) = role_of_title(text) {
            // ThreadSanitizer prints the orders of an inversion as they happened.
            let role = match text.contains("acquired here while holding") {
                true if self.stack(StackRole::Previous).is_none() => StackRole::Previous,
                true if !has_event => StackRole::Event,
                _ if text.ends_with(BACKTRACE) => StackRole::Event,
                _ => role,
            };
            self.upcoming = Some(PrintedStack::titled(role, text));
        } else {
            return false;
        }
        true
    }
}

const BACKTRACE: &str = "stack backtrace:";
pub(super) const ODR_VIOLATION: &str = "odr-violation";

/// Whether a sanitizer's message is about SIGSEGV, or what Windows has in its place.
pub(super) fn is_bad_address(message: &str) -> bool {
    message.starts_with("SEGV") || message.starts_with("access-violation")
}

fn role_of_title(text: &str) -> Option<StackRole> {
    let titles = pattern!(
        r"(?x) (freed\x20by\x20thread)
        | (allocated\x20by\x20(?:main\x20)?thread | created\x20by\x20a\x20heap\x20allocation)
        | created\x20by | in\x20frame$ | stored\x20to\x20memory\x20at | acquired\x20(?:here|by) | created\x20at:
        | stack\x20backtrace:$"
    );
    let found = titles.captures(text)?;
    Some(match (found.get(1), found.get(2)) {
        (Some(_), _) => StackRole::Freed,
        (_, Some(_)) => StackRole::Allocated,
        _ => StackRole::Other,
    })
}

impl PrintedStack {
    pub(super) fn titled(role: StackRole, title: &str) -> PrintedStack {
        // Sanitizers number threads from 0, in order of creation.
        let named = pattern!(r"(?:by|thread|sp 0x[0-9a-f]+) T([0-9]{1,6})(?:[ :)]|$)").captures(title);
        let number = named.and_then(|found| found[1].parse::<u32>().ok()).unwrap_or(0);
        let title = title.trim().trim_end_matches(':').to_owned();
        PrintedStack { role, title, thread: ThreadId(number + 1), frames: Vec::new() }
    }

    fn is_backtrace(&self) -> bool {
        self.title.ends_with(BACKTRACE.trim_end_matches(':'))
    }
}
