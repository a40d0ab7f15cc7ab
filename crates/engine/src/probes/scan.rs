//! One scan: turns what translated code logged, and the trace's events, into hits.

use iced_x86::Instruction;
use raconteur_core::model::{AddrRange, Gpr, GuestAddr, Registers, ThreadId, Tick};
use raconteur_core::timeline::{Context, Hit, Observer, Probes, StackTable, kernel_reads};
use raconteur_core::trace::{AddressMap, Cause, Effect, Event};
use rustc_hash::FxHashMap;

use super::watches::Watches;
use super::{FunctionMap, ShadowStacks, selective};
use crate::fast_paths;
use crate::layout::{Area, Field, Slot};
use crate::translate::{Mode, Points, ProbeSite, SiteKind};

/// The most records between two stops: as many of the largest as the log holds.
const MOST_RECORDS: u64 = Area::LOG_LEN / (SiteKind::MOST_WORDS as u64 * 8) - MOST_FED;
/// The records of syscalls come on top of those.
const MOST_FED: u64 = 2048;

pub struct Scan<'a, 'o> {
    pub mode: Mode,
    pub points: Points,
    watches: Watches,
    calls: bool,
    pause: bool,
    result_through: Vec<(GuestAddr, usize)>,
    observer: Option<&'a mut Observer<'o>>,
    table: &'a StackTable,
    /// Probed functions that have been entered and not left, innermost last.
    open: Vec<OpenCall>,
    open_in_other_threads: FxHashMap<ThreadId, Vec<OpenCall>>,
    /// What jumps have turned out to be, by their frame's target, their place and their own target.
    jumps: FxHashMap<[GuestAddr; 3], Jump>,
    /// It starts at one record and grows, so that a scan that ends early has not run far past.
    budget: u64,
    /// The observer has asked to stop. The stacks are still followed.
    pub halted: bool,
    /// The last tick whose instruction has been applied to the stacks.
    pub stacks_changed_at: Option<Tick>,
}

#[derive(Clone, Copy, Debug)]
struct OpenCall {
    entry: GuestAddr,
    entered: Tick,
    depth: usize,
    result_at: Option<GuestAddr>,
}

/// A jump with nothing on the stack.
#[derive(Clone, Copy)]
enum Jump {
    /// The PLT and the lazy resolver are part of the call that went through them.
    OutOfStub,
    TailCall,
    Inner,
}

/// The replayed process, as far as a scan needs it.
pub struct Subject<'a> {
    pub thread: ThreadId,
    pub registers: &'a Registers,
    pub shadow: &'a mut ShadowStacks,
    pub map: &'a AddressMap,
    pub functions: &'a FunctionMap,
    pub read_word: &'a dyn Fn(GuestAddr) -> Option<u64>,
}

impl<'a, 'o> Scan<'a, 'o> {
    pub fn new(probes: &Probes, observer: Option<&'a mut Observer<'o>>, table: &'a StackTable) -> Self {
        let watches = Watches::new(&probes.watches);
        let mut points = Points::default();
        for &pc in &probes.executed {
            points.entry(pc).or_default().executed = true;
        }
        for (pc, test) in probes.unless_false.iter().filter(|_| fast_paths()) {
            points.entry(*pc).or_default().test = Some(test.clone());
        }
        for function in &probes.functions {
            let point = points.entry(function.entry).or_default();
            point.entered = point.entered.max(Some(function.arguments));
            point.stop |= function.pauses || function.result_through.is_some();
        }
        for &entry in &probes.opaque {
            points.entry(entry).or_default().mutes = true;
        }
        let mode = Mode {
            replaying: true,
            budget: true,
            stacks: probes.needs_stacks(),
            cancel_calls: probes.needs_stacks() && !probes.calls && fast_paths(),
            steps: probes.steps,
            // Scans of every step share one translation, whether or not they mute.
            mutes: (probes.steps || !probes.opaque.is_empty()) && fast_paths(),
            reads: watches.any_reads(),
            writes: watches.any_writes(),
            everywhere: watches.are_everywhere(),
            ..Mode::default()
        };
        Scan {
            mode,
            points,
            watches,
            calls: probes.calls,
            pause: probes.pause,
            result_through: probes
                .functions
                .iter()
                .filter_map(|probe| Some((probe.entry, probe.result_through?)))
                .collect(),
            budget: if observer.is_some() { 1 } else { MOST_RECORDS },
            observer,
            table,
            open: Vec::new(),
            open_in_other_threads: FxHashMap::default(),
            jumps: FxHashMap::default(),
            halted: false,
            stacks_changed_at: None,
        }
    }

    /// The slots that start an empty log.
    pub fn log_slots(&self, area: Area) -> [(Slot, u64); 3] {
        [
            (Slot::LogNext, area.log().0),
            (Slot::LogBudget, if self.stops_at_each_hit() { 1 } else { self.budget }),
            (Slot::OpenCall, area.no_call().0),
        ]
    }

    /// Whether the replay may fill another log while this one is being reported.
    pub fn may_run_ahead(&self) -> bool {
        self.budget == MOST_RECORDS && !self.halted && !self.stops_at_each_hit() && fast_paths()
    }

    fn stops_at_each_hit(&self) -> bool {
        // A result in memory can be read only if the replay stops right at the return.
        self.pause || self.open.iter().any(|call| call.result_at.is_some())
    }

    pub fn watch_slots(&self) -> [(Slot, u64); 4] {
        self.watches.slots()
    }

    /// How many syscalls may be replayed ahead of the observer.
    pub fn most_fed_syscalls(&self) -> usize {
        self.budget.min(MOST_FED) as usize
    }

    pub fn grow_budget(&mut self) {
        self.budget = (self.budget * 2).min(MOST_RECORDS);
    }

    /// Reports a log's records, up to the next syscall that was replayed from the feed: that is
    /// given back. `tick_of` turns a counter and a site's correction into a tick.
    pub fn read_log(
        &mut self,
        words: &mut &[[u8; 8]],
        sites: &[ProbeSite],
        area: Area,
        tick_of: impl Fn(u64, i8) -> Tick,
        subject: &mut Subject<'_>,
    ) -> Option<(Tick, Registers)> {
        loop {
            let (header, rest) = words.split_first()?;
            let header = u64::from_le_bytes(*header);
            let site = sites.get((header >> 32) as usize)?;
            let (payload, next) = rest.split_at_checked(site.kind.payload_words())?;
            *words = next;
            let tick = tick_of(header as i32 as u64, site.ticks);
            let word = |index: usize| u64::from_le_bytes(payload[index]);
            if site.kind == SiteKind::Syscall {
                return Some((tick, Field::registers(|field| word(field.index()), subject.registers)));
            }
            self.on_record(site, tick, word, area, subject);
        }
    }

    fn on_record(
        &mut self,
        site: &ProbeSite,
        tick: Tick,
        word: impl Fn(usize) -> u64,
        area: Area,
        subject: &mut Subject<'_>,
    ) {
        let pc = site.pc;
        match site.kind {
            SiteKind::Syscall => {}
            SiteKind::Step => self.report(Hit::Step { pc }, tick, subject),
            SiteKind::Executed => {
                const LAHF_FLAGS: u64 = 0xd7;
                let flags = (word(0) >> 8 & LAHF_FLAGS) | (word(0) & 1) << 11 | 0x200;
                let gprs = std::array::from_fn(|index| word(index + 1));
                let registers = Registers { gprs, pc, flags, ..*subject.registers };
                self.report(Hit::Executed { registers: &registers }, tick, subject);
            }
            SiteKind::Entered { arguments } => {
                let argument = |index| if index < arguments.into() { word(index + 1) } else { 0 };
                self.on_entry(pc, std::array::from_fn(argument), GuestAddr(word(0)), tick, subject)
            }
            SiteKind::Access { size, reads, writes } => {
                let range = AddrRange::new(self.watches.address(word(0)), size.into());
                self.on_access(pc, range, (reads, writes), tick, subject);
            }
            SiteKind::Repeat { element, reads, writes } => {
                let len = word(3).saturating_mul(element.into());
                let goes_down = word(0) < area.slot(Slot::Saved(Gpr::Rax)).0;
                let below = if goes_down { len.saturating_sub(element.into()) } else { 0 };
                let from = |pointer: u64| AddrRange::new(GuestAddr(pointer.wrapping_sub(below)), len);
                self.on_access(pc, from(word(1)), (reads, false), tick, subject);
                self.on_access(pc, from(word(2)), (false, writes), tick, subject);
            }
            SiteKind::Call => self.on_call(pc, GuestAddr(word(0)), GuestAddr(word(1)), tick, subject),
            SiteKind::Jump => self.on_jump(pc, GuestAddr(word(0)), GuestAddr(word(1)), tick, subject),
            SiteKind::Return => {
                self.on_return(pc, GuestAddr(word(0)), GuestAddr(word(1)), word(2), tick, subject)
            }
        }
    }

    /// Reports the accesses of an instruction that translated code could not work out.
    pub fn inspect(
        &mut self,
        instruction: &Instruction,
        vectors: &[u8],
        tick: Tick,
        subject: &mut Subject<'_>,
    ) {
        for (range, kind) in selective::accesses(instruction, subject.registers, vectors) {
            self.on_access(subject.registers.pc, range, kind, tick, subject);
        }
    }

    /// Reports an event that is about to be applied.
    pub fn before_event(&mut self, event: &Event, subject: &mut Subject<'_>) {
        let (registers, tick) = (subject.registers, event.tick);
        let pc = registers.pc;
        // These have no probes of their own, since a thread may wait at one while others run.
        if matches!(event.cause, Cause::Syscall { .. } | Cause::Instruction { .. } | Cause::Forked { .. }) {
            let point = self.points.get(&pc).cloned().unwrap_or_default();
            if self.mode.steps {
                self.report(Hit::Step { pc }, tick, subject);
            }
            if point.executed {
                self.report(Hit::Executed { registers }, tick, subject);
            }
            if point.entered.is_some() {
                self.on_entry(
                    pc,
                    Gpr::CALL_ARGUMENTS.map(|argument| registers[argument]),
                    registers.sp(),
                    tick,
                    subject,
                );
            }
        }
        self.report(Hit::Event(event), tick, subject);
        if let (Cause::Syscall { number, result, .. }, true) = (&event.cause, self.mode.reads) {
            for range in kernel_reads::ranges(*number, *result, registers, subject.read_word) {
                if self.watches.sees(range, true, false) {
                    self.report(
                        Hit::Access { pc, range, reads: true, writes: false, by_kernel: true },
                        tick,
                        subject,
                    );
                }
            }
        }
        for effect in &event.effects {
            let range = match *effect {
                Effect::Write { addr, ref bytes } => AddrRange::new(addr, bytes.len() as u64),
                Effect::Zero(range) => range,
                _ => continue,
            };
            if self.watches.sees(range, false, true) {
                self.report(
                    Hit::Access { pc, range, reads: false, writes: true, by_kernel: true },
                    tick,
                    subject,
                );
            }
        }
        if self.mode.stacks {
            self.follow_event(event, subject);
        }
    }

    fn follow_event(&mut self, event: &Event, subject: &mut Subject<'_>) {
        if let Cause::Switch { to, .. } = event.cause {
            subject.shadow.switch(subject.thread, to);
            let resumed = self.open_in_other_threads.remove(&to).unwrap_or_default();
            self.open_in_other_threads.insert(subject.thread, std::mem::replace(&mut self.open, resumed));
        }
        for effect in &event.effects {
            match (effect, &event.cause) {
                (Effect::Registers(handler), Cause::Signal(_)) => {
                    subject.shadow.push(subject.registers.pc, handler.pc, handler.sp(), event.tick);
                }
                (Effect::SpawnThread { thread, registers, .. }, _)
                    if registers.sp() == subject.registers.sp() =>
                {
                    subject.shadow.share_with(*thread);
                }
                (Effect::Map(mapping), _) if mapping.protection.executable() => self.jumps.clear(),
                _ => {}
            }
        }
    }

    fn on_access(
        &mut self,
        pc: GuestAddr,
        range: AddrRange,
        (reads, writes): (bool, bool),
        tick: Tick,
        subject: &mut Subject<'_>,
    ) {
        if self.watches.sees(range, reads, writes) {
            self.report(Hit::Access { pc, range, reads, writes, by_kernel: false }, tick, subject);
        }
    }

    fn on_entry(
        &mut self,
        entry: GuestAddr,
        arguments: [u64; 6],
        sp: GuestAddr,
        tick: Tick,
        subject: &mut Subject<'_>,
    ) {
        subject.shadow.unwind_to(sp);
        self.close_unwound(tick, subject);
        let depth = subject.shadow.depth();
        // A loop that starts at a function's first instruction is not another call.
        if self.open.last().is_some_and(|call| (call.entry, call.depth) == (entry, depth)) {
            return;
        }
        let through = self.result_through.iter().find(|&&(function, _)| function == entry);
        let result_at = through.and_then(|&(_, index)| arguments.get(index)).copied().map(GuestAddr);
        self.open.push(OpenCall { entry, entered: tick, depth, result_at });
        self.report(Hit::Entered { entry, arguments }, tick, subject);
    }

    fn on_call(
        &mut self,
        pc: GuestAddr,
        target: GuestAddr,
        sp: GuestAddr,
        tick: Tick,
        subject: &mut Subject<'_>,
    ) {
        subject.shadow.unwind_to(sp);
        self.close_unwound(tick, subject);
        if self.calls {
            self.report(Hit::Call { pc, target }, tick, subject);
        }
        subject.shadow.push(pc, target, GuestAddr(sp.0.wrapping_sub(8)), tick);
        self.stacks_changed_at = Some(tick);
    }

    fn on_jump(
        &mut self,
        pc: GuestAddr,
        target: GuestAddr,
        sp: GuestAddr,
        tick: Tick,
        subject: &mut Subject<'_>,
    ) {
        subject.shadow.unwind_to(sp);
        self.close_unwound(tick, subject);
        let Some(frame) = subject.shadow.bare_frame(sp) else { return };
        let (functions, map) = (subject.functions, subject.map);
        let jump = *self.jumps.entry([frame.target, pc, target]).or_insert_with(|| {
            if functions.is_stub(map, frame.target) {
                Jump::OutOfStub
            } else if functions.is_tail_jump(map, pc, target) {
                Jump::TailCall
            } else {
                Jump::Inner
            }
        });
        match jump {
            Jump::OutOfStub => frame.target = target,
            Jump::TailCall => subject.shadow.push_tail(pc, target, sp, tick),
            Jump::Inner => {}
        }
        self.stacks_changed_at = Some(tick);
    }

    fn on_return(
        &mut self,
        pc: GuestAddr,
        target: GuestAddr,
        sp: GuestAddr,
        rax: u64,
        tick: Tick,
        subject: &mut Subject<'_>,
    ) {
        subject.shadow.prepare_return(sp);
        self.close_unwound(tick, subject);
        let depth = subject.shadow.depth();
        while let Some(call) = self.open.pop_if(|call| call.depth == depth) {
            // As with posix_memalign, a status other than 0 means that nothing was stored.
            let stored =
                |pointer| if rax as u32 == 0 { (subject.read_word)(pointer).unwrap_or(0) } else { 0 };
            let result = Some(call.result_at.map_or(rax, stored));
            self.report(Hit::Left { entry: call.entry, entered: call.entered, result }, tick, subject);
        }
        if self.calls {
            self.report(Hit::Return { pc, target }, tick, subject);
        }
        subject.shadow.pop();
        self.stacks_changed_at = Some(tick);
    }

    fn close_unwound(&mut self, tick: Tick, subject: &mut Subject<'_>) {
        while let Some(call) = self.open.pop_if(|call| call.depth > subject.shadow.frames().len()) {
            self.report(Hit::Left { entry: call.entry, entered: call.entered, result: None }, tick, subject);
        }
    }

    fn report(&mut self, hit: Hit<'_>, tick: Tick, subject: &mut Subject<'_>) {
        if let Some(observer) = self.observer.as_mut().filter(|_| !self.halted) {
            let mut context = Context::new(
                tick,
                subject.thread,
                subject.shadow.frames_mut(),
                self.table,
                subject.read_word,
            );
            self.halted = observer(hit, &mut context).is_break();
        }
    }
}
