//! One scan: turns what translated code logged, and the trace's events, into hits.
//!
//! Stopping the replay for each hit would cost microseconds, so probes only append records to a log in its memory.
//! A record is a header, with the number of its probe site and the low bits of the tick, and then the words that
//! this kind of site saves. When the log's budget is spent the replay stops, and a [`Scan`] reads the records in
//! order: it follows calls and returns on the shadow stacks, and shows the observer the hits that it asked for.
//!
//! A probe on `malloc`, say, logs the call, the entry with its arguments, and the return with the result. The scan
//! reports `Entered` for the second, and `Left` when a return closes that call's frame.

use iced_x86::Instruction;
use raconteur_core::model::{AddrRange, Gpr, GuestAddr, Moment, Registers, ThreadId, Tick};
use raconteur_core::timeline::{
    AllocatorEntry, CodeFacts, Context, Frame, Hit, LoggedStep, Observer, Probes, StackTable, kernel_reads,
};
use raconteur_core::trace::{AddressMap, Cause, Effect, Event};
use rustc_hash::FxHashMap;

use super::pages;
use super::watches::Watches;
use super::{ShadowStacks, selective};
use crate::fast_paths;
use crate::functions::FunctionMap;
use crate::layout::{Area, CacheAddr, Field, Slot};
use crate::shadow;
use crate::translate::{Mode, Points, ProbeSite, SiteKind};

/// The most syscalls between two stops. Their records come on top of the budget.
const MOST_FED: u64 = 2048;
/// The most steps from a call to its function: the call, and `endbr64` and `jmp` in the PLT.
const WAY_TO_ENTRY: u64 = 3;
/// So many steps stay in the first-level cache until the observer reads them.
const MOST_BATCHED: usize = 256;

pub struct Scan<'a, 'o> {
    pub mode: Mode,
    pub points: Points,
    /// With shadow memory.
    pub facts: Option<&'a dyn CodeFacts>,
    watches: Watches,
    page_table: Option<Vec<u8>>,
    calls: bool,
    syscalls: bool,
    pause: bool,
    result_through: Vec<(GuestAddr, usize)>,
    observer: Option<&'a mut Observer<'o>>,
    table: &'a StackTable,
    /// Probed functions that have been entered and not left, innermost last.
    open: Vec<ProbedCall>,
    open_in_other_threads: FxHashMap<ThreadId, Vec<ProbedCall>>,
    /// What jumps have turned out to be, by their frame's target, their place and their own target.
    jumps: FxHashMap<[GuestAddr; 3], Jump>,
    /// Those that have been read from the log, and not reported yet.
    steps: Vec<LoggedStep>,
    /// The words of the last capture.
    captured: Vec<u64>,
    /// The most records between two stops: as many of the largest as the log holds.
    most_records: u64,
    /// It starts at one record and grows, so that a scan that ends early has not run far past.
    budget: u64,
    /// The observer has asked to stop. The stacks are still followed.
    pub halted: bool,
    /// The last tick whose instruction has been applied to the stacks.
    pub stacks_changed_at: Option<Tick>,
}

#[derive(Clone, Copy, Debug)]
struct ProbedCall {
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
pub struct ProcessView<'a> {
    /// That of the record or the event that is being reported.
    pub tick: Tick,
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
        for (pc, test) in probes.unless_false.iter().filter(|_| fast_paths::enabled()) {
            points.entry(*pc).or_default().test = Some(test.clone());
        }
        for function in &probes.functions {
            let point = points.entry(function.entry).or_default();
            point.entered = point.entered.max(Some(function.arguments));
            point.stop |= function.pauses || function.result_through.is_some();
        }
        for (capture, index) in probes.captures.iter().zip(0..) {
            points.entry(capture.pc).or_default().captures.push((index, capture.clone()));
        }
        let captured = probes.captures.iter().map(|capture| 2 + capture.values.len());
        let most_records =
            Area::LOG_LEN / (captured.fold(SiteKind::MOST_WORDS, usize::max) as u64 * 8) - MOST_FED;
        for &entry in &probes.opaque {
            points.entry(entry).or_default().mutes = true;
        }
        let result_through =
            probes.functions.iter().filter_map(|it| Some((it.entry, it.result_through?))).collect();
        let mode = Mode {
            replaying: true,
            fast_syscalls: fast_paths::enabled(),
            budget: true,
            stacks: probes.needs_stacks(),
            cancel_calls: probes.needs_stacks() && !probes.calls && !probes.values && fast_paths::enabled(),
            steps: probes.steps,
            values: probes.values,
            first_branches: probes.first_branches,
            // Scans of every step share one translation, whether or not they mute.
            mutes: (probes.steps || !probes.opaque.is_empty()) && !probes.values && fast_paths::enabled(),
            reads: watches.any_reads(),
            writes: watches.any_writes(),
            everywhere: watches.are_everywhere(),
            pages: probes.sharing.as_ref().map(pages::filter),
            ..Mode::default()
        };
        Scan {
            mode,
            points,
            facts: None,
            watches,
            page_table: probes.sharing.as_ref().map(pages::table),
            calls: probes.calls,
            syscalls: probes.syscalls,
            pause: probes.pause,
            result_through,
            captured: Vec::new(),
            most_records,
            budget: if observer.is_some() { 1 } else { most_records },
            observer,
            table,
            open: Vec::new(),
            open_in_other_threads: FxHashMap::default(),
            jumps: FxHashMap::default(),
            steps: Vec::new(),
            halted: false,
            stacks_changed_at: None,
        }
    }

    pub fn keep_shadows(&mut self, facts: &'a dyn CodeFacts, allocators: &[AllocatorEntry]) {
        (self.mode.shadows, self.facts) = (true, Some(facts));
        for allocator in allocators {
            self.points.entry(allocator.entry).or_default().allocator = Some(*allocator);
        }
    }

    /// Takes the probed functions that are on the stacks as entered. `pc_of` gives a thread's next instruction.
    pub fn adopt_open_calls(
        &mut self,
        stacks: &ShadowStacks,
        now: Moment,
        pc_of: impl Fn(ThreadId) -> Option<GuestAddr>,
    ) {
        let open_in = |frames: &[Frame]| {
            let (mut open, mut depth) = (Vec::new(), 0);
            for (index, frame) in frames.iter().enumerate() {
                depth = if frame.tail_jump { depth } else { index + 1 };
                if self.points.get(&frame.target).is_some_and(|point| point.entered.is_some()) {
                    open.push(ProbedCall {
                        entry: frame.target,
                        entered: frame.tick,
                        depth,
                        result_at: None,
                    });
                }
            }
            open
        };
        // A thread at a function's first instruction has still to enter it, unless it is well into a loop there.
        let entered = |(thread, frames)| {
            let mut open = open_in(frames);
            let is_fresh =
                |call: &ProbedCall| thread != now.thread || now.tick.since(call.entered) <= WAY_TO_ENTRY;
            open.pop_if(|call| pc_of(thread) == Some(call.entry) && is_fresh(call));
            (thread, open)
        };
        let (open, others) =
            (entered((now.thread, stacks.frames())).1, stacks.others().map(entered).collect());
        (self.open, self.open_in_other_threads) = (open, others);
    }

    /// Whether it reports what syscalls read.
    pub fn sees_kernel_reads(&self) -> bool {
        self.mode.reads || self.mode.shadows
    }

    /// The slots that start an empty log.
    pub fn log_slots(&self, area: Area) -> [(Slot, u64); 3] {
        [
            (Slot::LOG_NEXT, area.log().0),
            (Slot::LOG_BUDGET, if self.stops_at_each_hit() { 1 } else { self.budget }),
            (Slot::OPEN_CALL, area.no_call().0),
        ]
    }

    /// Whether the replay may fill another log while this one is being reported.
    pub fn may_run_ahead(&self) -> bool {
        self.budget == self.most_records && !self.halted && !self.stops_at_each_hit() && fast_paths::enabled()
    }

    fn stops_at_each_hit(&self) -> bool {
        // A result in memory can be read only if the replay stops right at the return.
        self.pause || self.open.iter().any(|call| call.result_at.is_some())
    }

    /// The slots by which accesses are filtered, for a stretch that `began` at this tick.
    pub fn filter_slots(&self, area: Area, began: Tick) -> impl Iterator<Item = (Slot, u64)> {
        self.watches.slots().into_iter().chain(pages::slots(area, began))
    }

    /// The same for tables, each with its place.
    pub fn filter_tables(&self, area: Area) -> impl Iterator<Item = (CacheAddr, Vec<u8>)> {
        let watches = self.watches.table().map(|table| (area.watch_table(), table));
        watches.into_iter().chain(self.page_table.clone().map(|table| (area.page_table(), table)))
    }

    /// How many syscalls may be replayed ahead of the observer.
    pub fn most_fed_syscalls(&self) -> usize {
        self.budget.min(MOST_FED) as usize
    }

    pub fn grow_budget(&mut self) {
        self.budget = (self.budget * 2).min(self.most_records);
    }

    /// Reports a log's records, up to the next syscall that was replayed from the feed: that is
    /// given back. `tick_of` turns a counter and a site's correction into a tick.
    pub fn read_log(
        &mut self,
        words: &mut &[[u8; 8]],
        sites: &[ProbeSite],
        area: Area,
        tick_of: impl Fn(u64, i8) -> Tick,
        view: &mut ProcessView<'_>,
    ) -> Option<(Tick, Registers)> {
        let mut next_record = || {
            let (header, rest) = words.split_first()?;
            let header = u64::from_le_bytes(*header);
            let site = sites.get((header >> 32) as usize)?;
            let payload;
            (payload, *words) = rest.split_at_checked(site.kind.payload_words())?;
            Some((site, tick_of(header as i32 as u64, site.ticks), payload))
        };
        while let Some((site, tick, payload)) = next_record() {
            let word = |index: usize| u64::from_le_bytes(payload[index]);
            if let SiteKind::Trail { size, reads, writes, has_value } = site.kind {
                let value = if has_value { word(usize::from(size > 0)) } else { 0 };
                let range = AddrRange::new(GuestAddr(if size > 0 { word(0) } else { 0 }), size.into());
                self.steps.push(LoggedStep { tick, pc: site.pc, value, range, reads, writes });
                if self.steps.len() == MOST_BATCHED {
                    self.report_steps(view);
                }
                continue;
            }
            self.report_steps(view);
            view.tick = tick;
            if site.kind == SiteKind::Syscall {
                return Some((view.tick, Field::registers(|field| word(field.0), view.registers)));
            }
            self.on_record(site, word, area, view);
        }
        self.report_steps(view);
        None
    }

    #[inline(always)]
    fn report_steps(&mut self, view: &mut ProcessView<'_>) {
        let Some(last) = self.steps.last() else { return };
        view.tick = last.tick;
        let steps = std::mem::take(&mut self.steps);
        self.report(Hit::Steps(&steps), view);
        self.steps = steps;
        self.steps.clear();
    }

    fn on_record(
        &mut self,
        site: &ProbeSite,
        word: impl Fn(usize) -> u64,
        area: Area,
        view: &mut ProcessView<'_>,
    ) {
        let pc = site.pc;
        match site.kind {
            SiteKind::Syscall | SiteKind::Trail { .. } => {}
            SiteKind::Step => self.report(Hit::Step { pc }, view),
            SiteKind::Branch { is_taken } => self.report(Hit::Branch { pc, is_taken }, view),
            SiteKind::Executed => {
                const LAHF_FLAGS: u64 = 0xd7;
                let flags = (word(0) >> 8 & LAHF_FLAGS) | (word(0) & 1) << 11 | 0x200;
                let gprs = std::array::from_fn(|index| word(index + 1));
                let registers = Registers { gprs, pc, flags, ..*view.registers };
                self.report(Hit::Executed { registers: &registers }, view);
            }
            SiteKind::Captured { index, values } => {
                let mut words = std::mem::take(&mut self.captured);
                words.clear();
                words.extend((0..values.into()).map(|value: usize| word(1 + value)));
                let known = if values > 0 { word(0) as u32 } else { 0 };
                self.report(Hit::Captured { index: index as usize, known, words: &words }, view);
                self.captured = words;
            }
            SiteKind::Entered { arguments } => {
                let argument = |index| if index < arguments.into() { word(index + 1) } else { 0 };
                self.on_entry(pc, std::array::from_fn(argument), GuestAddr(word(0)), view)
            }
            SiteKind::Access { size, reads, writes } => {
                let range = AddrRange::new(self.watches.address(word(0)), size.into());
                self.on_access(pc, range, (reads, writes), view);
            }
            SiteKind::Repeat { element, reads, writes } => {
                let len = word(3).saturating_mul(element.into());
                let goes_down = word(0) < area.slot(Slot::saved(Gpr::Rax)).0;
                let below = if goes_down { len.saturating_sub(element.into()) } else { 0 };
                let from = |pointer: u64| AddrRange::new(GuestAddr(pointer.wrapping_sub(below)), len);
                self.on_access(pc, from(word(1)), (reads, false), view);
                self.on_access(pc, from(word(2)), (false, writes), view);
            }
            SiteKind::Shadow { registers } => {
                if let Some(hit) = shadow::hit_of((view.tick, pc), registers, word) {
                    self.report(Hit::Shadow(&hit), view);
                }
            }
            SiteKind::Call => self.on_call(pc, GuestAddr(word(0)), GuestAddr(word(1)), view),
            SiteKind::Jump => self.on_jump(pc, GuestAddr(word(0)), GuestAddr(word(1)), view),
            SiteKind::Return => self.on_return(pc, GuestAddr(word(0)), GuestAddr(word(1)), word(2), view),
        }
    }

    /// Reports the accesses of an instruction that translated code could not work out.
    pub fn inspect(&mut self, instruction: &Instruction, vectors: &[u8], view: &mut ProcessView<'_>) {
        for (range, kind) in selective::accesses(instruction, view.registers, vectors) {
            self.on_access(view.registers.pc, range, kind, view);
        }
    }

    /// Reports an event that is about to be applied.
    pub fn before_event(&mut self, event: &Event, view: &mut ProcessView<'_>) {
        view.tick = event.tick;
        let (registers, pc) = (view.registers, view.registers.pc);
        // These have no probes of their own, since a thread may wait at one while others run.
        if matches!(event.cause, Cause::Syscall { .. } | Cause::Instruction { .. } | Cause::Forked { .. }) {
            let point = self.points.get(&pc).cloned().unwrap_or_default();
            if self.mode.steps {
                self.report(Hit::Step { pc }, view);
            }
            if point.executed || (self.syscalls && matches!(event.cause, Cause::Syscall { .. })) {
                self.report(Hit::Executed { registers }, view);
            }
            if point.entered.is_some() {
                let arguments = Gpr::CALL_ARGUMENTS.map(|argument| registers[argument]);
                self.on_entry(pc, arguments, registers.sp(), view);
            }
            for (index, capture) in &point.captures {
                // The replay may have run ahead, so its memory is not that of this tick.
                if let Some((known, words)) = capture.interpret(registers, &|_| None) {
                    self.report(Hit::Captured { index: *index as usize, known, words: &words }, view);
                }
            }
        }
        if self.mode.pages.is_some() && matches!(event.cause, Cause::Switch { blocked: true, .. }) {
            self.report(Hit::Executed { registers }, view);
        }
        self.report(Hit::Event(event), view);
        if let (Cause::Syscall { number, result, .. }, true) = (&event.cause, self.sees_kernel_reads()) {
            for range in kernel_reads::ranges(*number, *result, registers, view.read_word) {
                self.on_kernel_access(range, true, view);
            }
        }
        for effect in &event.effects {
            let range = match *effect {
                Effect::Write { addr, ref bytes } => AddrRange::new(addr, bytes.len() as u64),
                Effect::Zero(range) => range,
                _ => continue,
            };
            self.on_kernel_access(range, false, view);
        }
        if self.mode.stacks {
            self.follow_event(event, view);
        }
    }

    fn on_kernel_access(&mut self, range: AddrRange, reads: bool, view: &mut ProcessView<'_>) {
        let (pc, writes) = (view.registers.pc, !reads);
        if self.mode.shadows || self.watches.sees(range, reads, writes) {
            self.report(Hit::Access { pc, range, reads, writes, by_kernel: true }, view);
        }
    }

    fn follow_event(&mut self, event: &Event, view: &mut ProcessView<'_>) {
        if let Cause::Switch { to, .. } = event.cause {
            view.shadow.switch(view.thread, to);
            let resumed = self.open_in_other_threads.remove(&to).unwrap_or_default();
            self.open_in_other_threads.insert(view.thread, std::mem::replace(&mut self.open, resumed));
        }
        for effect in &event.effects {
            match (effect, &event.cause) {
                (Effect::Registers(handler), Cause::Signal(_)) => {
                    view.shadow.push(view.registers.pc, handler.pc, handler.sp(), event.tick);
                }
                (Effect::SpawnThread { thread, registers, .. }, _)
                    if registers.sp() == view.registers.sp() =>
                {
                    view.shadow.share_with(*thread);
                }
                (Effect::Map(mapping), _) if mapping.protection.executable() => self.jumps.clear(),
                _ => {}
            }
        }
    }

    fn on_access(&mut self, pc: GuestAddr, range: AddrRange, kind: (bool, bool), view: &mut ProcessView<'_>) {
        let (reads, writes) = kind;
        if self.watches.sees(range, reads, writes) || (self.mode.pages.is_some() && (reads || writes)) {
            self.report(Hit::Access { pc, range, reads, writes, by_kernel: false }, view);
        }
    }

    fn on_entry(&mut self, entry: GuestAddr, arguments: [u64; 6], sp: GuestAddr, view: &mut ProcessView<'_>) {
        view.shadow.unwind_to(sp);
        self.close_unwound(view);
        let depth = view.shadow.depth();
        // A loop that starts at a function's first instruction is not another call.
        if self.open.last().is_some_and(|call| (call.entry, call.depth) == (entry, depth)) {
            return;
        }
        let through = self.result_through.iter().find(|&&(function, _)| function == entry);
        let result_at = through.and_then(|&(_, index)| arguments.get(index)).copied().map(GuestAddr);
        self.open.push(ProbedCall { entry, entered: view.tick, depth, result_at });
        self.report(Hit::Entered { entry, arguments }, view);
    }

    fn on_call(&mut self, pc: GuestAddr, target: GuestAddr, sp: GuestAddr, view: &mut ProcessView<'_>) {
        view.shadow.unwind_to(sp);
        self.close_unwound(view);
        if self.calls {
            self.report(Hit::Call { pc, target }, view);
        }
        view.shadow.push(pc, target, GuestAddr(sp.0.wrapping_sub(8)), view.tick);
        self.stacks_changed_at = Some(view.tick);
    }

    fn on_jump(&mut self, pc: GuestAddr, target: GuestAddr, sp: GuestAddr, view: &mut ProcessView<'_>) {
        view.shadow.unwind_to(sp);
        self.close_unwound(view);
        let Some(frame) = view.shadow.bare_frame(sp) else { return };
        let (functions, map) = (view.functions, view.map);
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
            Jump::TailCall => view.shadow.push_tail(pc, target, sp, view.tick),
            Jump::Inner => {}
        }
        self.stacks_changed_at = Some(view.tick);
    }

    fn on_return(
        &mut self,
        pc: GuestAddr,
        target: GuestAddr,
        sp: GuestAddr,
        rax: u64,
        view: &mut ProcessView<'_>,
    ) {
        let (functions, map) = (view.functions, view.map);
        let starts_function = || functions.is_tail_jump(map, pc, target);
        view.shadow.prepare_return(sp, target, starts_function);
        self.close_unwound(view);
        let depth = view.shadow.depth();
        while let Some(call) = self.open.pop_if(|call| call.depth == depth) {
            // As with posix_memalign, a status other than 0 means that nothing was stored.
            let stored = |pointer| if rax as u32 == 0 { (view.read_word)(pointer).unwrap_or(0) } else { 0 };
            let result = Some(call.result_at.map_or(rax, stored));
            self.report(Hit::Left { entry: call.entry, entered: call.entered, result }, view);
        }
        if self.calls {
            self.report(Hit::Return { pc, target }, view);
        }
        // A return from no call, to the start of a function, is how `swapcontext` starts a fiber.
        let starts_fiber = view.shadow.frames().is_empty() && starts_function();
        view.shadow.pop();
        if starts_fiber {
            view.shadow.push_tail(pc, target, sp + 8, view.tick);
        }
        self.stacks_changed_at = Some(view.tick);
    }

    fn close_unwound(&mut self, view: &mut ProcessView<'_>) {
        while let Some(call) = self.open.pop_if(|call| call.depth > view.shadow.frames().len()) {
            self.report(Hit::Left { entry: call.entry, entered: call.entered, result: None }, view);
        }
    }

    fn report(&mut self, hit: Hit<'_>, view: &mut ProcessView<'_>) {
        if let Some(observer) = self.observer.as_mut().filter(|_| !self.halted) {
            let ProcessView { tick, thread, read_word, .. } = *view;
            let mut context = Context::new(tick, thread, view.shadow.frames_mut(), self.table, read_word);
            self.halted = observer(hit, &mut context).is_break();
        }
    }
}
