//! Follows one value backward through its copies, to where it was made.

use raconteur_core::Result;
use raconteur_core::model::{AddrRange, Gpr, GuestAddr, ThreadId, Tick};
use raconteur_core::trace::Backing;
use rustc_hash::FxHashMap;

use super::effect::{Cell, Effect};
use super::{Operand, Rewind, Step, StepKind};
use crate::Run;
use crate::heap::{AllocatorRole, ChunkId, HeapLog};

/// A register that stays untouched for longer than this is given up on.
const REGISTER_REACH: u64 = 8 << 20;
/// A pointer that a loop advances has a few hops for each turn.
const MAX_HOPS: usize = 400_000;
/// The replays that a trail may take before it is given up, and those of one that is only a hunch.
const MAX_REPLAYS: u64 = 1000;
const HUNCH_REPLAYS: u64 = 16;

/// What a function may use below its stack pointer (System V ABI, 3.2.2).
const RED_ZONE: u64 = 128;
/// This much below the stack pointer is taken to be the stack's still.
const DEAD_STACK: u64 = 1 << 16;

/// Where a value is.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Place {
    /// `byte` is where in the cell the value starts.
    Register {
        thread: ThreadId,
        cell: Cell,
        byte: u8,
        width: u8,
    },
    Memory(AddrRange),
}

impl Place {
    pub fn gpr(thread: ThreadId, gpr: Gpr) -> Place {
        Place::Register { thread, cell: Cell::Gpr(gpr), byte: 0, width: 8 }
    }
}

/// What to do at arithmetic.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Aim {
    /// Stop: that is where the value was made.
    Value,
    /// Go on with the pointer that was offset, to the object that it points into.
    Object,
    /// Go on with whichever part spoiled the address: the base, or else the index.
    BadAddress,
}

/// One instruction that the value passed through.
#[derive(Clone, Copy, Debug)]
pub struct Hop {
    pub step: Step,
    /// The memory that the value was read from, and written to.
    pub from: Option<AddrRange>,
    pub to: Option<AddrRange>,
    pub is_arithmetic: bool,
}

/// Where a trail ends. Unless it says otherwise, that is at the last hop.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Source {
    Constant,
    Computed,
    /// It is the low half of a good pointer.
    Truncated,
    /// The address of a global or of a stack slot was taken.
    AddressOf(GuestAddr),
    SyscallResult(u32),
    /// The kernel wrote it, as `read` does.
    Kernel,
    /// An allocator returned it.
    Allocation(ChunkId),
    /// It was read from a chunk that the program had not written there yet.
    Fresh(ChunkId, GuestAddr),
    /// It was read from memory that nothing had written since it was mapped.
    Initial(GuestAddr),
    /// It was read from a stack frame that had not written it: it is left over from an earlier call.
    LeftOver,
    Lost,
}

#[derive(Clone, Debug)]
pub struct Trail {
    /// Newest first.
    pub hops: Vec<Hop>,
    pub source: Source,
    /// An address was rounded to an alignment on the way.
    pub was_rounded: bool,
    /// The trail left a good pointer, to follow what was added to it.
    pub follows_index: bool,
    /// Where and when the value was, before the oldest arithmetic on the trail.
    pub before_arithmetic: Option<(Place, Tick)>,
}

enum Next {
    Go(Place),
    End(Source),
}

pub struct Tracer<'t, 'a> {
    run: &'t mut Run<'a>,
    rewind: &'t mut Rewind<'a>,
    heap: &'t HeapLog,
    aim: Aim,
    trail: Trail,
    allowed_replays: u64,
    /// Which term of a sum is the pointer, so that a loop asks only once.
    pointer_terms: FxHashMap<GuestAddr, Cell>,
}

impl<'t, 'a> Tracer<'t, 'a> {
    pub fn new(run: &'t mut Run<'a>, rewind: &'t mut Rewind<'a>, heap: &'t HeapLog, aim: Aim) -> Self {
        let trail = Trail {
            hops: Vec::new(),
            source: Source::Lost,
            was_rounded: false,
            follows_index: false,
            before_arithmetic: None,
        };
        Tracer {
            run,
            rewind,
            heap,
            aim,
            trail,
            allowed_replays: MAX_REPLAYS,
            pointer_terms: FxHashMap::default(),
        }
    }

    /// Gives up early, for a caller that tries many trails of which most lead nowhere.
    pub fn briefly(self) -> Self {
        Tracer { allowed_replays: HUNCH_REPLAYS, ..self }
    }

    /// Follows what `place` holds at `tick`.
    pub fn follow(mut self, mut place: Place, mut tick: Tick) -> Result<Trail> {
        let last_replay = self.run.replays + self.allowed_replays;
        while self.trail.hops.len() < MAX_HOPS && self.run.replays <= last_replay {
            if self.trail.hops.last().is_none_or(|hop| hop.is_arithmetic) {
                self.trail.before_arithmetic = Some((place, tick));
            }
            let next = match place {
                Place::Memory(range) => self.leave_memory(range, tick)?,
                Place::Register { thread, cell, byte, width } => {
                    self.leave_register(thread, cell, byte, width, tick)?
                }
            };
            match (next, self.trail.hops.last()) {
                (Next::Go(earlier), Some(hop)) => (place, tick) = (earlier, hop.step.tick),
                (Next::Go(_), None) => break,
                (Next::End(source), _) => return Ok(Trail { source, ..self.trail }),
            }
        }
        Ok(self.trail)
    }

    /// Follows the pointer with which the instruction at `tick` forms `operand`.
    pub fn follow_address(mut self, operand: &Operand, tick: Tick) -> Result<Trail> {
        let registers = self.run.registers(tick)?;
        let is_absolute = self.run.symbols.module_at(GuestAddr(operand.displacement), tick).is_some();
        let base = operand.base.filter(|_| !is_absolute).map(|gpr| (Cell::Gpr(gpr), registers[gpr]));
        let index = operand
            .index
            .or(operand.base.filter(|_| is_absolute))
            .map(|gpr| (Cell::Gpr(gpr), registers[gpr]));
        let chosen = match (base, index) {
            (Some(base), Some(index)) => Some(self.choose(base, index, operand.scale > 1, tick)?),
            (Some((base, _)), None) => Some(base),
            (None, Some((index, _))) if self.aim == Aim::BadAddress => {
                self.trail.follows_index = true;
                Some(index)
            }
            (None, _) => None,
        };
        let source = match chosen {
            Some(Cell::Gpr(gpr)) if self.is_frame_register(Cell::Gpr(gpr), tick)? => {
                Source::AddressOf(GuestAddr(registers[gpr]) + operand.displacement)
            }
            Some(Cell::Gpr(gpr)) => {
                let place = Place::gpr(self.run.history.thread_at(tick), gpr);
                return self.follow(place, tick);
            }
            _ if is_absolute => Source::AddressOf(GuestAddr(operand.displacement)),
            _ => Source::Constant,
        };
        Ok(Trail { source, ..self.trail })
    }

    fn leave_register(
        &mut self,
        thread: ThreadId,
        cell: Cell,
        byte: u8,
        width: u8,
        tick: Tick,
    ) -> Result<Next> {
        let ticks = self.run.reach_back(tick, REGISTER_REACH)..tick;
        let writer = self.rewind.find(self.run, thread, ticks, |_, flow| flow.writes.has(cell))?;
        let Some(step) = writer else { return Ok(Next::End(Source::Lost)) };
        if cell == Cell::Gpr(Gpr::Rax) {
            let mut returned =
                self.heap.before(tick).rev().take_while(|(_, chunk)| chunk.returned > step.tick);
            if let Some((chunk, _)) = returned.find(|(_, chunk)| chunk.allocated.thread == thread) {
                return Ok(Next::End(Source::Allocation(chunk)));
            }
        }
        self.pass(step, cell, byte, width, None)
    }

    fn leave_memory(&mut self, range: AddrRange, tick: Tick) -> Result<Next> {
        let writer = self.rewind.last_write(self.run, range, tick)?;
        let written = writer.map_or(Tick::ZERO, |step| step.tick);
        if self.is_left_over(range.start, writer.as_ref(), tick)? {
            return Ok(Next::End(Source::LeftOver));
        }
        if let Some(source) = self.newer_than_write(range.start, written, tick) {
            return Ok(Next::End(source));
        }
        let Some((step, store)) = writer.and_then(|step| Some((step, step.store?))) else {
            return Ok(Next::End(Source::Initial(range.start)));
        };
        let part = range.intersect(store).unwrap_or(range);
        if let Some(chunk) = self.stored_result(&step, part)? {
            return Ok(Next::End(Source::Allocation(chunk)));
        }
        let offset = part.start.offset_from(store.start);
        let (lane, byte) = ((offset / 8).min(u8::MAX.into()) as u8, (offset % 8) as u8);
        self.pass(step, Cell::Memory(lane), byte, part.len().min(8) as u8, Some(part))
    }

    /// Whether `address` is in a frame that was opened after `writer` ran, or in one that has returned.
    fn is_left_over(&mut self, address: GuestAddr, writer: Option<&Step>, read: Tick) -> Result<bool> {
        // A function that reads what it has just written is the usual case, and needs no replay.
        let reader = self.trail.hops.last().map(|hop| hop.step);
        let is_near = |(writer, reader): (&Step, Step)| {
            let function =
                |step: &Step| self.run.symbols.symbol_at(step.pc, step.tick).map(|symbol| symbol.range);
            writer.thread != reader.thread
                || (function(writer).is_some() && function(writer) == function(&reader))
        };
        let history = self.run.history;
        let may_be_stack = match history.final_mappings.find(address).map(|mapping| mapping.backing) {
            Some(Backing::Stack) => true,
            Some(Backing::Anonymous) => history.thread_at(read) != ThreadId::MAIN,
            _ => false,
        };
        if !may_be_stack || writer.zip(reader).is_some_and(is_near) {
            return Ok(false);
        }
        let sp = self.run.registers(read)?.sp();
        if sp.offset_from(address) > DEAD_STACK || address.offset_from(sp) > DEAD_STACK << 7 {
            return Ok(false);
        }
        let calls = self.run.calls(read)?;
        let Some(owner) = calls.iter().rfind(|call| call.return_slot > address && !call.tail_jump) else {
            return Ok(false);
        };
        let is_stack = self.run.mapping(address, read)? == self.run.mapping(sp, read)?
            && self.heap.owner_of(address, read).is_none();
        Ok(is_stack
            && (sp.offset_from(address) > RED_ZONE || writer.is_none_or(|step| step.tick < owner.tick)))
    }

    /// Whether the memory at `address` was allocated or mapped anew between `written` and `read`.
    fn newer_than_write(&self, address: GuestAddr, written: Tick, read: Tick) -> Option<Source> {
        let mut since = self.heap.before(read).rev().take_while(|(_, chunk)| chunk.returned > written);
        let owner = since.find(|(_, chunk)| chunk.range().contains(address));
        let was_resized =
            owner.is_some_and(|(_, chunk)| self.heap.allocator(&chunk.allocated).role.resizes());
        if let Some((chunk, _)) = owner.filter(|_| !was_resized) {
            return Some(Source::Fresh(chunk, address));
        }
        let mappings = &self.run.history.mappings;
        let mapped = mappings[..mappings.partition_point(|&(tick, _)| tick <= read)].iter().rev();
        let mut since = mapped.take_while(|&&(tick, _)| tick > written + 1);
        // `realloc` moves a large chunk by remapping it, which keeps its contents with no write.
        let source = if was_resized { Source::Lost } else { Source::Initial(address) };
        since.any(|(_, mapping)| mapping.range.contains(address)).then_some(source)
    }

    /// The chunk whose address `step` stored for the likes of `posix_memalign`.
    fn stored_result(&mut self, step: &Step, part: AddrRange) -> Result<Option<ChunkId>> {
        let next = self.heap.next_after(step.tick).map(|id| (id, self.heap.get(id)));
        let Some((id, chunk)) = next.filter(|(_, chunk)| chunk.allocated.tick < step.tick) else {
            return Ok(None);
        };
        let stores = matches!(self.heap.allocator(&chunk.allocated).role, AllocatorRole::AllocThrough { .. });
        Ok((stores && self.run.number(part, step.tick + 1)? == Some(chunk.address.0)).then_some(id))
    }

    /// Crosses `step`, which wrote the value to `cell`.
    fn pass(&mut self, step: Step, cell: Cell, byte: u8, width: u8, to: Option<AddrRange>) -> Result<Next> {
        let mut hop = Hop { step, from: None, to, is_arithmetic: false };
        let next = match step.kind {
            StepKind::Instruction => self.cross(&mut hop, cell, byte, width)?,
            StepKind::Syscall(number) if to.is_none() => Next::End(Source::SyscallResult(number)),
            _ => Next::End(Source::Kernel),
        };
        if let Next::Go(Place::Memory(range)) = next {
            hop.from = Some(range);
        }
        self.trail.hops.push(hop);
        Ok(next)
    }

    fn cross(&mut self, hop: &mut Hop, cell: Cell, byte: u8, width: u8) -> Result<Next> {
        let step = hop.step;
        let flow = self.rewind.flows.at(step.pc, step.tick);
        let (effect, is_known, instruction) = (flow.effect.clone(), flow.is_known(), flow.instruction);
        let go = |from: Cell, width: u8| match (from, step.load) {
            (Cell::Memory(lane), Some(load)) => {
                let wanted =
                    AddrRange::new(load.start + (u64::from(lane) * 8 + u64::from(byte)), width.into());
                Next::Go(Place::Memory(wanted.intersect(load).unwrap_or(load)))
            }
            (Cell::Memory(_), None) => Next::End(Source::Lost),
            (cell, _) => Next::Go(Place::Register { thread: step.thread, cell, byte, width }),
        };
        let follows_pointer = self.aim != Aim::Value && !self.trail.follows_index;
        Ok(match effect {
            _ if !is_known => Next::End(Source::Lost),
            Effect::Copy { pairs, width: taken } => match pairs.iter().find(|(to, _)| *to == cell) {
                Some((_, Some(Cell::Gpr(Gpr::Rsp)))) => {
                    Next::End(Source::AddressOf(self.run.registers(step.tick)?.sp()))
                }
                Some(&(_, Some(from))) if taken == 4 && self.is_cut_pointer(from, &step)? => {
                    Next::End(Source::Truncated)
                }
                Some(&(_, Some(from))) if byte < taken => go(from, width.min(taken - byte)),
                Some(_) => Next::End(Source::Constant),
                None => Next::End(Source::Computed),
            },
            Effect::BlockCopy | Effect::BlockFill if hop.to.is_none() => match cell {
                Cell::Gpr(Gpr::Rsi | Gpr::Rdi) if follows_pointer => go(cell, width),
                _ => Next::End(Source::Computed),
            },
            Effect::BlockCopy => match (step.load, step.store, hop.to) {
                (Some(load), Some(store), Some(to)) => Next::Go(Place::Memory(AddrRange::new(
                    load.start + to.start.offset_from(store.start),
                    to.len(),
                ))),
                _ => Next::End(Source::Lost),
            },
            Effect::BlockFill => Next::Go(Place::gpr(step.thread, Gpr::Rax)),
            Effect::Address(_) => {
                Next::End(Source::AddressOf(GuestAddr(instruction.memory_displacement64())))
            }
            Effect::Select { to, from } => {
                let changed = self.value(to, &step, step.tick)? != self.value(to, &step, step.tick + 1)?;
                go(if changed { from } else { to }, width)
            }
            Effect::Round(from) if follows_pointer => {
                (hop.is_arithmetic, self.trail.was_rounded) = (true, true);
                go(from, width)
            }
            Effect::Scale { from, .. } if self.trail.follows_index => {
                hop.is_arithmetic = true;
                go(from, width)
            }
            Effect::Sum { to, first, second, subtracts, scaled }
                if follows_pointer && !instruction.op0_register().is_gpr32() =>
            {
                hop.is_arithmetic = true;
                match self.term(&step, first, second.filter(|_| !subtracts), scaled)? {
                    None => Next::End(Source::Computed),
                    Some(term) if self.is_frame_register(term, step.tick)? => {
                        Next::End(Source::AddressOf(GuestAddr(self.value(to, &step, step.tick + 1)?)))
                    }
                    Some(term) => go(term, width),
                }
            }
            _ => Next::End(Source::Computed),
        })
    }

    /// Whether `step` spoiled an address by taking only 32 bits of `from`.
    fn is_cut_pointer(&mut self, from: Cell, step: &Step) -> Result<bool> {
        if self.aim != Aim::BadAddress || self.trail.follows_index || !matches!(from, Cell::Gpr(_)) {
            return Ok(false);
        }
        let whole = self.value(from, step, step.tick)?;
        Ok(whole > u32::MAX.into() && self.run.is_readable(GuestAddr(whole), step.tick)?)
    }

    /// The term of a sum to go on with. `None` if a good address was spoiled right here.
    fn term(&mut self, step: &Step, first: Cell, second: Option<Cell>, scaled: bool) -> Result<Option<Cell>> {
        if let Some(&term) = self.pointer_terms.get(&step.pc) {
            return Ok(Some(term));
        }
        let term = match second {
            Some(second) => {
                let terms = (self.value(first, step, step.tick)?, self.value(second, step, step.tick)?);
                self.choose((first, terms.0), (second, terms.1), scaled, step.tick)?
            }
            None if self.aim == Aim::BadAddress => {
                let before = GuestAddr(self.value(first, step, step.tick)?);
                if self.run.mapping(before, step.tick)?.is_some_and(|mapping| mapping.protection.writable()) {
                    return Ok(None);
                }
                first
            }
            None => first,
        };
        self.pointer_terms.insert(step.pc, term);
        Ok(Some(term))
    }

    fn choose(&mut self, first: (Cell, u64), second: (Cell, u64), scaled: bool, tick: Tick) -> Result<Cell> {
        let mut is_good = |(_, value): (Cell, u64)| -> Result<bool> {
            Ok(self.run.is_readable(GuestAddr(value), tick)?
                || (self.aim == Aim::Object && self.heap.owner_of(GuestAddr(value), tick).is_some()))
        };
        let (pointer, offset) = match (is_good(first)?, !scaled && is_good(second)?) {
            (true, _) => (first.0, second.0),
            (false, true) => (second.0, first.0),
            _ if scaled || first.1 == 0 => return Ok(first.0),
            _ if second.1 == 0 && first.1 < 1 << 32 => return Ok(second.0),
            _ => return Ok(if first.1 >= second.1 { first.0 } else { second.0 }),
        };
        let sum = GuestAddr(first.1) + second.1;
        if self.aim == Aim::BadAddress && (scaled || !self.run.is_readable(sum, tick)?) {
            self.trail.follows_index = true;
            return Ok(offset);
        }
        Ok(pointer)
    }

    /// rbp is one only in code that keeps a frame pointer, where it points just above rsp.
    fn is_frame_register(&mut self, cell: Cell, tick: Tick) -> Result<bool> {
        if cell != Cell::Gpr(Gpr::Rbp) {
            return Ok(cell == Cell::Gpr(Gpr::Rsp));
        }
        let registers = self.run.registers(tick)?;
        Ok(registers[Gpr::Rbp].checked_sub(registers[Gpr::Rsp]).is_some_and(|distance| distance < 8 << 20))
    }

    fn value(&mut self, cell: Cell, step: &Step, tick: Tick) -> Result<u64> {
        Ok(match (cell, step.load) {
            (Cell::Gpr(gpr), _) => self.run.registers_of(step.thread, tick)?[gpr],
            (Cell::Memory(_), Some(load)) => self.run.number(load, tick)?.unwrap_or(0),
            _ => 0,
        })
    }
}
