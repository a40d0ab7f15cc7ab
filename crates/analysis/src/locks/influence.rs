//! Whether what one thread did at one moment can have led another to a later moment.
//!
//! Two nestings of locks cannot deadlock if the second begins only once the first is over. A join says so, but
//! so does a barrier, a channel, a pipe, or a flag that happened to be set already, and no list of functions covers
//! those. All of them carry information from one thread to the other. So a mark is put on the first thread, and spreads:
//! to the memory that a marked thread writes, to a thread that reads such memory, and to the threads that it creates.
//!
//! ```text
//! thread 2: lock(a); lock(b); ...; done = 1;        thread 3: while (!done); lock(b); lock(a);
//! ```
//!
//! Thread 3 is marked as it reads `done`. A thread that stays unmarked would have come as far whatever the
//! first one did. Only a [read that can decide something](super::deciding_reads) spreads a mark. Syscalls
//! pass marks on as they pass order on in the race check.

use std::collections::BTreeMap;
use std::ops::Range;

use raconteur_core::Result;
use raconteur_core::model::{AddrRange, GuestAddr, Moment, PAGE_SIZE, Registers, ThreadId, Tick};
use raconteur_core::symbols::Symbols;
use raconteur_core::timeline::{Context, Hit, Probes, StackId, Watch};
use raconteur_core::trace::{Effect, Event};
use rustc_hash::{FxHashMap, FxHashSet};

use super::deciding_reads::can_decide;
use super::guard::{Guard, Learnt};
use crate::races::{Channel, Kernel};
use crate::{ALL_MEMORY, Run, break_if};

/// Watching every access takes some seconds for so many. What lies further is taken to be influenced.
const MOST_TICKS: u64 = 1 << 29;
/// A tick of a guard, which is followed step by step, costs as much as so many.
const STEP_COST: u64 = 16;
/// A thread that reads more of another's bytes in a guard is taken to be influenced.
const MOST_LEARNT: usize = 1 << 16;
/// Bytes that share their marks.
const GRANULE: u64 = 4;
const PAGE_GRANULES: usize = (PAGE_SIZE / GRANULE) as usize;

/// One bit for each cause that a scan follows.
type Marks = u64;

/// Did anything that one thread did from `cause` on reach the other by `effect`?
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Question {
    pub cause: Moment,
    pub effect: Moment,
    /// In this last stretch, a read counts only if the thread tests what it read.
    pub guard: Option<Guard>,
}

/// The questions whose answer is yes, or is not known.
pub fn influences(run: &mut Run<'_>, mut questions: Vec<Question>) -> Result<FxHashSet<Question>> {
    if questions.is_empty() {
        return Ok(FxHashSet::default());
    }
    let (mut influenced, mut ticks_left): (FxHashSet<_>, _) =
        (questions.iter().copied().collect(), MOST_TICKS);
    questions.sort_by_key(|question| std::cmp::Reverse(question.cause.tick));
    let watches = vec![Watch { range: ALL_MEMORY, reads: true, writes: true }];
    let probes = Probes { watches, stacks: true, syscalls: true, ..Probes::default() };
    let mut kernel = Kernel::new(run.history)?;
    while let Some((mut spread, ticks)) = Spread::of_earliest(&mut questions, run.symbols) {
        let (end, mut reached) = (ticks.end.min(ticks.start + ticks_left), ticks.start);
        run.scan(ticks.start..end, &probes, |hit, context| {
            reached = context.tick;
            spread.follow(hit, context, &mut kernel);
            break_if(spread.open.is_empty())
        })?;
        spread.catch_up(end);
        ticks_left -= reached.since(ticks.start);
        for question in spread.uninfluenced {
            if let Some((guard, learnt)) = question.guard.zip(spread.learnt.remove(&question)) {
                let Question { cause, effect, .. } = question;
                let cost =
                    (cause.tick.since(guard.earlier_from) + effect.tick.since(learnt.since)) * STEP_COST;
                let Some(rest) = ticks_left.checked_sub(cost) else { continue };
                ticks_left = rest;
                if guard.tests(run, learnt, cause, effect)? {
                    continue;
                }
            }
            influenced.remove(&question);
        }
    }
    Ok(influenced)
}

struct Spread<'a> {
    symbols: &'a Symbols,
    /// These two are latest first, each with its cause's mark.
    causes: Vec<(Moment, Marks)>,
    open: Vec<(Question, Marks)>,
    uninfluenced: Vec<Question>,
    threads: FxHashMap<ThreadId, Marks>,
    pages: FxHashMap<u64, Box<[Marks; PAGE_GRANULES]>>,
    channels: BTreeMap<Channel, Marks>,
    /// The registers of the last syscall.
    syscall: Registers,
    learnt: FxHashMap<Question, Learnt>,
    /// What each thread last read without being marked. It passes those marks on as it writes there.
    passed_over: FxHashMap<ThreadId, GuestAddr>,
    can_decide: FxHashMap<(GuestAddr, StackId), bool>,
}

impl<'a> Spread<'a> {
    /// Takes the questions that one scan can answer from the end of `questions`, and gives that scan's ticks.
    fn of_earliest(questions: &mut Vec<Question>, symbols: &'a Symbols) -> Option<(Spread<'a>, Range<Tick>)> {
        let start = questions.last()?.cause.tick;
        let (mut causes, mut open, mut end) = (Vec::<(Moment, Marks)>::new(), Vec::new(), start);
        while let Some(&question) = questions.last().filter(|question| question.cause.tick <= end) {
            if causes.last().is_none_or(|(cause, _)| *cause != question.cause) {
                let Some(mark) = Marks::checked_shl(1, causes.len() as u32) else { break };
                causes.push((question.cause, mark));
            }
            open.extend(causes.last().map(|&(_, mark)| (question, mark)));
            end = end.max(question.effect.tick);
            questions.pop();
        }
        causes.reverse();
        open.sort_by_key(|(question, _)| std::cmp::Reverse(question.effect.tick));
        let (uninfluenced, threads, pages, channels, syscall, learnt, passed_over, can_decide) =
            Default::default();
        let spread = Spread {
            symbols,
            causes,
            open,
            uninfluenced,
            threads,
            pages,
            channels,
            syscall,
            learnt,
            passed_over,
            can_decide,
        };
        Some((spread, start..end))
    }

    fn follow(&mut self, hit: Hit<'_>, context: &mut Context<'_>, kernel: &mut Kernel) {
        self.catch_up(context.tick);
        match hit {
            Hit::Access { pc, range, reads, writes, .. } => {
                if reads {
                    self.read(pc, range, context);
                }
                if writes {
                    self.write(range, context.thread);
                }
            }
            Hit::Executed { registers } => {
                self.syscall = *registers;
                let marks = self.marks_of(context.thread);
                // That one thread had to wait for another at a futex is chance. What it then reads tells more.
                let channels = kernel.releases(registers, context.tick).into_iter();
                for channel in channels.filter(|channel| !matches!(channel, Channel::Word { .. })) {
                    *self.channels.entry(channel).or_default() |= marks;
                }
            }
            Hit::Event(event) => self.pass_through_kernel(event, kernel),
            _ => {}
        }
    }

    fn catch_up(&mut self, tick: Tick) {
        while let Some((cause, mark)) = self.causes.pop_if(|(cause, _)| cause.tick <= tick) {
            self.mark(cause.thread, mark);
        }
        while let Some((question, _)) = self.open.pop_if(|(question, _)| question.effect.tick <= tick) {
            self.uninfluenced.push(question);
        }
    }

    fn marks_of(&self, thread: ThreadId) -> Marks {
        self.threads.get(&thread).copied().unwrap_or(0)
    }

    fn mark(&mut self, thread: ThreadId, marks: Marks) {
        *self.threads.entry(thread).or_default() |= marks;
        self.open.retain(|(question, mark)| question.effect.thread != thread || mark & marks == 0);
    }

    fn read(&mut self, pc: GuestAddr, range: AddrRange, context: &mut Context<'_>) {
        let stored =
            |(page, granules): (u64, Range<usize>)| self.pages.get(&page).map(|page| &page[granules]);
        let marks = by_page(range).filter_map(stored).flatten().fold(0, |all, marks| all | marks);
        let Context { tick, thread, .. } = *context;
        let news = marks & !self.marks_of(thread);
        let is_in_guard =
            || self.open.iter().any(|(it, mark)| it.effect.thread == thread && mark & marks != 0);
        if marks == 0 || (news == 0 && (self.learnt.is_empty() || !is_in_guard())) {
            return;
        }
        let key = (pc, context.stack());
        if *self.can_decide.entry(key).or_insert_with(|| can_decide(self.symbols, pc, context)) {
            *self.threads.entry(thread).or_default() |= marks;
            self.open.retain(|(question, mark)| {
                if question.effect.thread != thread || mark & marks == 0 {
                    return true;
                }
                question.guard.is_some_and(|guard| guard.from <= tick) && {
                    let nothing = || Learnt { since: tick, bytes: FxHashSet::default() };
                    let bytes = &mut self.learnt.entry(*question).or_insert_with(nothing).bytes;
                    bytes.extend((range.start.0..range.end.0).take(MOST_LEARNT));
                    bytes.len() < MOST_LEARNT
                }
            });
        } else if news != 0 {
            self.passed_over.insert(thread, range.start);
        }
    }

    fn write(&mut self, range: AddrRange, thread: ThreadId) {
        let marks = self.marks_of(thread);
        let is_whole = (range.start.0 | range.end.0).is_multiple_of(GRANULE);
        let replaces = is_whole && self.passed_over.get(&thread) != Some(&range.start);
        for (page, granules) in by_page(range) {
            let page = match marks {
                0 => self.pages.get_mut(&page),
                _ => Some(self.pages.entry(page).or_insert_with(|| Box::new([0; PAGE_GRANULES]))),
            };
            for stored in page.into_iter().flat_map(|page| &mut page[granules.clone()]) {
                *stored = if replaces { marks } else { *stored | marks };
            }
        }
    }

    fn pass_through_kernel(&mut self, event: &Event, kernel: &mut Kernel) {
        if let Some(&marks) = kernel.acquires(&self.syscall, event).and_then(|it| self.channels.get(&it)) {
            self.mark(event.thread, marks);
        }
        let marks = self.marks_of(event.thread);
        for effect in &event.effects {
            if let Effect::SpawnThread { thread, .. } = *effect {
                self.mark(thread, marks);
            }
        }
    }
}

/// The numbers of the pages that `range` touches, each with its granules.
fn by_page(range: AddrRange) -> impl Iterator<Item = (u64, Range<usize>)> {
    let (first, end, size) = (range.start.0 / GRANULE, range.end.0.div_ceil(GRANULE), PAGE_GRANULES as u64);
    (first / size..end.div_ceil(size)).map(move |page| {
        let within = |granule: u64| granule.saturating_sub(page * size).min(size) as usize;
        (page, within(first)..within(end))
    })
}
