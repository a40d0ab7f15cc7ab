//! Valgrind's errors: Memcheck's, Helgrind's races, and the signal that ends a run.
//!
//! Every line begins with `==PID==`. An error is a headline, its stack, and remarks that may each have a
//! stack; an empty line ends it. The class of an invalid access is in the remark on its address.

use raconteur_core::model::{AddrRange, BugClass, GuestAddr, PAGE_SIZE, ThreadId};
use raconteur_core::pattern;

use super::frame::{PrintedFrame, hex};
use super::headline::{Headline, Reporter, TERMINATING};
use super::report::{MAX_FRAMES, MAX_STACKS, PrintedStack, Report, StackRole};

/// Words of a headline, and its class until a remark says more.
const KINDS: [(&str, BugClass); 17] = [
    ("Invalid read of", BugClass::UNKNOWN),
    ("Invalid write of", BugClass::UNKNOWN),
    ("naddressable byte(s)", BugClass::UNKNOWN),
    ("Jump to the invalid address", BugClass::UNKNOWN),
    ("Invalid free()", BugClass::INVALID_FREE),
    ("Mismatched ", BugClass::INVALID_FREE),
    ("uninitialised value", BugClass::UNINITIALIZED_READ),
    ("ninitialised byte(s)", BugClass::UNINITIALIZED_READ),
    (" lost", BugClass::MEMORY_LEAK),
    ("has a fishy", BugClass::OUT_OF_MEMORY),
    ("Possible data race", BugClass::DATA_RACE),
    ("(SIGABRT)", BugClass::ABORT),
    ("(SIGFPE)", BugClass::DIVIDE_BY_ZERO),
    ("(SIG", BugClass::UNKNOWN),
    ("overlap in", BugClass::UNDEFINED_BEHAVIOR),
    ("Invalid ", BugClass::UNDEFINED_BEHAVIOR),
    ("with size 0", BugClass::UNDEFINED_BEHAVIOR),
];

/// A stack of Valgrind's usual 12 frames that repeats one call this often is taken for a recursion.
const RECURSION: usize = 4;

/// The process and the words of a line of Valgrind's. `--time-stamp=yes` puts a time before the process.
pub fn split(text: &str) -> Option<(&str, &str)> {
    let found = pattern!(r"==(?:[0-9:.]+ )?([0-9]+)==(?: (.*))?$").captures(text)?;
    Some((found.get(1)?.as_str(), found.get(2).map_or("", |words| words.as_str())))
}

/// What a process has said between its errors.
#[derive(Default)]
pub struct ProcessState {
    /// It is named only when it is another than the last error's.
    thread: Option<ThreadId>,
    /// `-s` and `-v` list each error once more at the end.
    is_listing: bool,
    has_listed_leaks: bool,
    has_overflowed: bool,
}

impl ProcessState {
    /// The report that `words` begin, if they begin one.
    pub fn read(&mut self, words: &str, line: u64) -> Option<Report> {
        let headline = pattern!(
            r"(?x) ^(?:
              ( Invalid\x20(?:read|write)\x20of\x20size\x20[0-9]+ | Invalid\x20(?:free\(\)|(?:alignment|size)\x20value).*
              | Mismatched\x20(?:free|new|alloc).* | Jump\x20to\x20the\x20invalid\x20address | Conditional\x20jump\x20or.*
              | Use\x20of\x20uninitialised\x20value.* | Syscall\x20param\x20.*byte\(s\) | Un\w+\x20byte\(s\)\x20found.*
              | Source\x20and\x20destination\x20overlap.* | Argument\x20.*\x20has\x20a\x20fishy.* | realloc\(\)\x20with\x20size\x200
              | Possible\x20data\x20race\x20during\x20\w+\x20of\x20size\x20[0-9]+
              | Process\x20terminating\x20with.*\(SIG(?:SEGV|BUS|FPE|ILL|TRAP|ABRT|SYS)\) )
            | ( [0-9][^:]*\x20are\x20(?:definitely|indirectly|possibly)\x20lost )\x20in\x20loss\x20record
            | \x20*( definitely\x20lost:\x20[1-9].* ) )"
        );
        let Some(found) = headline.captures(words) else {
            self.note(words);
            return None;
        };
        // With no `--leak-check=full`, the total is all that is said of leaks.
        let is_total = found.get(3).is_some();
        self.has_listed_leaks |= found.get(2).is_some();
        let is_repeated = std::mem::take(&mut self.is_listing) || (is_total && self.has_listed_leaks);
        let message =
            pattern!(r"([0-9]),([0-9])").replace_all(found.iter().skip(1).flatten().next()?.as_str(), "$1$2");
        let mut report = Report::new(Headline::new(Reporter::Valgrind, &message), line);
        report.stated = KINDS.into_iter().find(|(words, _)| message.contains(words)).map(|(_, class)| class);
        (report.is_repeated, report.has_summary) = (is_repeated, is_total);
        if message.contains("possibly lost") {
            report.inference =
                Some("A pointer into the chunk is left, by which the program may still reach it.");
        } else if self.has_overflowed && message.contains("(SIGSEGV)") {
            report.stated = Some(BugClass::STACK_EXHAUSTION);
        }
        if let Some(access) = pattern!(r"(read|write) of size ([0-9]+)").captures(&message) {
            report.writes = Some(&access[1] == "write");
            report.access = access[2].parse().ok().map(|size| AddrRange::new(GuestAddr(0), size));
        }
        let thread = thread_named(words).or(self.thread.filter(|_| found.get(1).is_some()));
        report.upcoming.iter_mut().for_each(|stack| stack.thread = thread.unwrap_or(ThreadId::MAIN));
        Some(report)
    }

    fn note(&mut self, words: &str) {
        if let Some(found) = pattern!(r"^Thread ([0-9]+)(?: .*)?:$").captures(words) {
            self.thread = found[1].parse().ok().map(ThreadId);
        } else if words.starts_with("Command: ") || words.starts_with("ERROR SUMMARY") {
            *self = ProcessState::default();
        }
        self.is_listing |= words.contains(" errors in context ");
        self.has_overflowed |= words.starts_with("Stack overflow in thread");
    }
}

fn thread_named(words: &str) -> Option<ThreadId> {
    pattern!(r"by thread #([0-9]+)").captures(words)?[1].parse().ok().map(ThreadId)
}

impl Report {
    /// Takes the next line of the same process.
    pub(super) fn absorb_valgrind(&mut self, words: &str) {
        if words.starts_with("This conflicts with a previous") {
            // Helgrind leaves an empty line before the other access of a race.
            self.has_summary = false;
            self.expect_stack(StackRole::Previous, words);
        } else if self.has_summary || words.is_empty() {
            self.has_summary = true;
        } else if let Some(frame) = PrintedFrame::of_valgrind(words) {
            let has_room = self.stacks.len() < MAX_STACKS;
            self.stacks.extend(self.upcoming.take().filter(|_| has_room));
            if let Some(stack) = self.stacks.last_mut().filter(|stack| stack.frames.len() < MAX_FRAMES) {
                stack.frames.push(frame);
            }
            self.notice_recursion();
        } else if words.contains("Block was alloc'd") {
            self.expect_stack(StackRole::Allocated, words);
        } else if words.contains("Uninitialised value was created") {
            self.expect_stack(StackRole::Created, words);
        } else if let Some(found) =
            pattern!(r"^ *(?:Address|.* at address) 0x([0-9A-Fa-f]+)(.*)").captures(words)
        {
            self.absorb_address(GuestAddr(hex(&found[1]).unwrap_or_default()), &found[2], words);
        } else if words.contains(" bytes below stack pointer") && self.stated == Some(BugClass::WILD_POINTER)
        {
            self.stated = Some(BugClass::USE_AFTER_RETURN);
            self.inference = Some("An index that reaches below the stack pointer looks the same.");
        } else if words.contains("General Protection Fault") {
            self.stated = Some(BugClass::WILD_POINTER);
        }
    }

    fn expect_stack(&mut self, role: StackRole, title: &str) {
        let thread = thread_named(title).unwrap_or(ThreadId::MAIN);
        self.upcoming =
            Some(PrintedStack { role, title: title.trim().to_owned(), thread, frames: Vec::new() });
    }

    /// `place` is what follows the address, such as ` is 8 bytes inside a block of size 24 free'd`.
    fn absorb_address(&mut self, address: GuestAddr, place: &str, words: &str) {
        let is_signal = self.message.starts_with(TERMINATING);
        if self.reporter != Reporter::Valgrind || (is_signal && !self.message.contains("(SIGSEGV)")) {
            return;
        }
        self.fault = Some(address);
        let is_unexplained = self.stated == Some(BugClass::UNKNOWN);
        if words.contains("Bad permissions") && is_unexplained && address.0 >= PAGE_SIZE {
            self.inference = Some("A thread that runs off its stack gets the same words.");
        }
        self.access = self.access.map(|range| AddrRange::new(address, range.len()));
        self.variable = pattern!(r#"data symbol "(.+)""#).captures(place).map(|found| found[1].to_owned());
        let block =
            pattern!(r"is ([0-9,]+) bytes (inside|after|before) an? (.*)block of size ([0-9,]+) (.*)");
        let number = |digits: &str| digits.replace(',', "").parse::<u64>().unwrap_or_default();
        let class = match block.captures(place) {
            Some(block) if !block[5].starts_with("in arena") => {
                let (distance, size, is_freed) =
                    (number(&block[1]), number(&block[4]), block[5].contains("free'd"));
                let start = match &block[2] {
                    "inside" => address.0.wrapping_sub(distance),
                    "after" => address.0.wrapping_sub(distance).wrapping_sub(size),
                    _ => address.0.wrapping_add(distance),
                };
                self.region = Some(AddrRange::new(GuestAddr(start), size));
                self.expect_stack(if is_freed { StackRole::Freed } else { StackRole::Allocated }, words);
                if is_freed && address.0 == start && self.message.starts_with("Invalid free") {
                    self.stated = Some(BugClass::DOUBLE_FREE);
                }
                match is_freed && &block[2] == "inside" {
                    true => BugClass::USE_AFTER_FREE,
                    false => BugClass::HEAP_BUFFER_OVERFLOW,
                }
            }
            Some(_) => {
                self.inference =
                    Some("The address is in the heap but near no chunk, as one freed long ago is too.");
                BugClass::HEAP_BUFFER_OVERFLOW
            }
            None if address.0 < PAGE_SIZE => BugClass::NULL_DEREFERENCE,
            None => BugClass::WILD_POINTER,
        };
        if self.stated == Some(BugClass::UNKNOWN) {
            self.stated = Some(class);
        }
    }

    /// Only the main thread's stack is said to overflow. Another's just runs into its guard page.
    fn notice_recursion(&mut self) {
        let is_stray = self.message.starts_with(TERMINATING) && self.stated == Some(BugClass::WILD_POINTER);
        let frames = self.stacks.last().map_or(&[][..], |stack| &stack.frames);
        let is_like_last = |frame: &&PrintedFrame| frames.last() == Some(frame);
        if is_stray && frames.iter().filter(is_like_last).count() >= RECURSION {
            self.stated = Some(BugClass::STACK_EXHAUSTION);
            self.inference = Some("The class is inferred from the recursion in the stack.");
        }
    }
}
