//! Follows one value backward through its copies, to where it was made.
//!
//! It repeats one move: find the last instruction that wrote the value's place, and ask that instruction's
//! [`DataFlow`] where it took the value from. For a null that crashed, newest first:
//!
//! ```text
//! mov eax, [rdi]       faults: follow rdi
//! mov rdi, [rbx+8]     a copy: follow those 8 bytes
//! mov [rax+8], rdx     their last write: follow rdx
//! xor edx, edx         a constant: the source
//! ```
//!
//! A full slice would branch at arithmetic. This one stays a chain: by its [`SliceMode`] it ends there, or
//! goes on with the one term that matters, which it picks by the values that the terms had.

use std::ops::ControlFlow::{self, Break, Continue};

use raconteur_core::Result;
use raconteur_core::arch::{BLOCK_POINTERS, DataFlow, MemoryOperand, RED_ZONE, Word};
use raconteur_core::model::{AddrRange, Gpr, GuestAddr, ThreadId, Tick};
use raconteur_core::trace::{Backing, History};
use rustc_hash::FxHashMap;

use super::values::{Slice, SliceMode, Transfer, ValueLocation, ValueSource};
use super::{BackwardWalker, ExecutedStep, StepKind};
use crate::Run;
use crate::heap::{AllocatorRole, ChunkId, HeapLog};

/// A register that stays untouched for longer than this is given up on.
const REGISTER_REACH: u64 = 8 << 20;
/// A pointer that a loop advances has a few transfers for each turn.
const MAX_TRANSFERS: usize = 400_000;
/// The replays that a slice may take before it is given up, and those of one that gives up early.
const MAX_REPLAYS: u64 = 1000;
const BRIEF_REPLAYS: u64 = 16;

/// This much below the stack pointer is taken to be the stack's still.
const DEAD_STACK: u64 = 1 << 16;

/// Where the value was before, or how it was made.
type Earlier = ControlFlow<ValueSource, ValueLocation>;

pub struct Slicer<'t, 'a> {
    run: &'t mut Run<'a>,
    walker: &'t mut BackwardWalker<'a>,
    heap: &'t HeapLog,
    mode: SliceMode,
    slice: Slice,
    allowed_replays: u64,
    /// Which term of a sum is the pointer, so that a loop asks only once.
    pointer_terms: FxHashMap<GuestAddr, Word>,
}

impl<'t, 'a> Slicer<'t, 'a> {
    pub fn new(
        run: &'t mut Run<'a>,
        walker: &'t mut BackwardWalker<'a>,
        heap: &'t HeapLog,
        mode: SliceMode,
    ) -> Self {
        let (slice, pointer_terms) = Default::default();
        Slicer { run, walker, heap, mode, slice, allowed_replays: MAX_REPLAYS, pointer_terms }
    }

    /// Gives up early, for a caller that tries many slices of which most lead nowhere.
    pub fn briefly(self) -> Self {
        Slicer { allowed_replays: BRIEF_REPLAYS, ..self }
    }

    /// Follows what `place` holds at `tick`.
    pub fn follow(mut self, mut place: ValueLocation, mut tick: Tick) -> Result<Slice> {
        let last_replay = self.run.replays + self.allowed_replays;
        while self.slice.transfers.len() < MAX_TRANSFERS && self.run.replays <= last_replay {
            if self.slice.transfers.last().is_none_or(|transfer| transfer.is_arithmetic) {
                self.slice.before_arithmetic = Some((place, tick));
            }
            let next = match place {
                ValueLocation::Memory(range) => self.leave_memory(range, tick)?,
                ValueLocation::Register { thread, word, byte, width } => {
                    self.leave_register(thread, word, byte, width, tick)?
                }
            };
            match (next, self.slice.transfers.last()) {
                (Continue(earlier), Some(transfer)) => (place, tick) = (earlier, transfer.step.tick),
                (Continue(_), None) => break,
                (Break(source), _) => return Ok(Slice { source, ..self.slice }),
            }
        }
        Ok(self.slice)
    }

    /// Follows the pointer with which the instruction at `tick` forms `operand`.
    pub fn follow_address(mut self, operand: &MemoryOperand, tick: Tick) -> Result<Slice> {
        let registers = self.run.registers(tick)?;
        let is_absolute = self.run.symbols.module_at(GuestAddr(operand.displacement), tick).is_some();
        let term = |gpr| (Word::Gpr(gpr), registers[gpr]);
        let base = operand.base.filter(|_| !is_absolute).map(term);
        let index = operand.index.or(operand.base.filter(|_| is_absolute)).map(term);
        let chosen = match (base, index) {
            (Some(base), Some(index)) => Some(self.choose_term(base, index, operand.scale > 1, tick)?),
            (Some((base, _)), None) => Some(base),
            (None, Some((index, _))) if self.mode == SliceMode::BadAddress => {
                self.slice.follows_index = true;
                Some(index)
            }
            (None, _) => None,
        };
        let source = match chosen {
            Some(Word::Gpr(gpr)) if self.is_frame_register(Word::Gpr(gpr), tick)? => {
                ValueSource::AddressOf(GuestAddr(registers[gpr]) + operand.displacement)
            }
            Some(Word::Gpr(gpr)) => {
                let place = ValueLocation::gpr(self.run.history.thread_at(tick), gpr);
                return self.follow(place, tick);
            }
            _ if is_absolute => ValueSource::AddressOf(GuestAddr(operand.displacement)),
            _ => ValueSource::Constant,
        };
        Ok(Slice { source, ..self.slice })
    }

    /// Finds what last wrote the register. An allocator that returned since then is where its result was made.
    fn leave_register(
        &mut self,
        thread: ThreadId,
        word: Word,
        byte: u8,
        width: u8,
        tick: Tick,
    ) -> Result<Earlier> {
        let ticks = self.run.reach_back(tick, REGISTER_REACH)..tick;
        let sees_all = self.run.end_of_turn(thread, ticks.start).is_none();
        let writer = self.walker.find(self.run, thread, ticks, |_, decoded| decoded.writes.has(word))?;
        let Some(step) = writer else {
            if !sees_all || !self.run.history.predates(thread) {
                return Ok(Break(ValueSource::Lost));
            }
            let registers = self.run.registers_of(thread, self.run.history.start)?;
            let value = if let Word::Gpr(gpr) = word { registers[gpr] } else { 0 };
            return Ok(Break(ValueSource::BeforeStart { value, address: None }));
        };
        if word == Word::Gpr(Gpr::RETURN_VALUE) {
            let mut returned =
                self.heap.before(tick).rev().take_while(|(_, chunk)| chunk.returned > step.tick);
            if let Some((chunk, _)) = returned.find(|(_, chunk)| chunk.allocated.thread == thread) {
                return Ok(Break(ValueSource::Allocation(chunk)));
            }
        }
        self.pass(step, word, byte, width, None)
    }

    /// Finds what last wrote `range`, unless that write belongs to an earlier frame, chunk or mapping.
    fn leave_memory(&mut self, range: AddrRange, tick: Tick) -> Result<Earlier> {
        let writer = self.walker.last_write(self.run, range, tick)?;
        let written = writer.map_or(self.run.history.start, |step| step.tick);
        if self.is_left_over(range.start, writer.as_ref(), tick)? {
            return Ok(Break(ValueSource::UninitialisedStack));
        }
        if let Some(source) = self.newer_than_write(range.start, written, tick) {
            return Ok(Break(source));
        }
        let Some((step, store)) = writer.and_then(|step| Some((step, step.store?))) else {
            return self.unwritten(range).map(Break);
        };
        let part = range.intersect(store).unwrap_or(range);
        if let Some(chunk) = self.stored_result(&step, part)? {
            return Ok(Break(ValueSource::Allocation(chunk)));
        }
        let offset = part.start.offset_from(store.start);
        let (lane, byte) = ((offset / 8).min(u8::MAX.into()) as u8, (offset % 8) as u8);
        self.pass(step, Word::Memory(lane), byte, part.len().min(8) as u8, Some(part))
    }

    /// The source of a value that nothing in the trace wrote.
    fn unwritten(&mut self, range: AddrRange) -> Result<ValueSource> {
        let history = self.run.history;
        if !history.starts_late || is_constant_data(history, range.start) {
            return Ok(ValueSource::Initial(range.start));
        }
        let value = self.run.number(range, history.start)?.unwrap_or(0);
        Ok(ValueSource::BeforeStart { value, address: Some(range.start) })
    }

    /// Whether `address` is in a frame that was opened after `writer` ran, or in one that has returned.
    fn is_left_over(
        &mut self,
        address: GuestAddr,
        writer: Option<&ExecutedStep>,
        read: Tick,
    ) -> Result<bool> {
        // A function that reads what it has just written is the usual case, and needs no replay.
        let reader = self.slice.transfers.last().map(|transfer| transfer.step);
        let is_near = |(writer, reader): (&ExecutedStep, ExecutedStep)| {
            let function = |step: &ExecutedStep| {
                self.run.symbols.symbol_at(step.pc, step.tick).map(|symbol| symbol.range)
            };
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
        let is_older = owner.is_dated && writer.is_none_or(|step| step.tick < owner.tick);
        Ok(is_stack && (sp.offset_from(address) > RED_ZONE || is_older))
    }

    /// Whether the memory at `address` was allocated or mapped anew between `written` and `read`.
    fn newer_than_write(&self, address: GuestAddr, written: Tick, read: Tick) -> Option<ValueSource> {
        let mut since = self.heap.before(read).rev().take_while(|(_, chunk)| chunk.returned > written);
        let owner = since.find(|(_, chunk)| chunk.range().contains(address) && !chunk.is_inherited());
        let was_resized =
            owner.is_some_and(|(_, chunk)| self.heap.allocator(&chunk.allocated).role.resizes());
        if let Some((chunk, _)) = owner.filter(|_| !was_resized) {
            return Some(ValueSource::UninitialisedHeap(chunk, address));
        }
        let mappings = &self.run.history.mappings;
        let mapped = mappings[..mappings.partition_point(|&(tick, _)| tick <= read)].iter().rev();
        let mut since = mapped.take_while(|&&(tick, _)| tick > written + 1);
        // `realloc` moves a large chunk by remapping it, which keeps its contents with no write.
        let source = if was_resized { ValueSource::Lost } else { ValueSource::Initial(address) };
        since.any(|(_, mapping)| mapping.range.contains(address)).then_some(source)
    }

    /// The chunk whose address `step` stored for the likes of `posix_memalign`.
    fn stored_result(&mut self, step: &ExecutedStep, part: AddrRange) -> Result<Option<ChunkId>> {
        let next = self.heap.next_after(step.tick).map(|id| (id, self.heap.get(id)));
        let Some((id, chunk)) = next.filter(|(_, chunk)| chunk.allocated.tick < step.tick) else {
            return Ok(None);
        };
        let stores = matches!(self.heap.allocator(&chunk.allocated).role, AllocatorRole::AllocThrough { .. });
        Ok((stores && self.run.number(part, step.tick + 1)? == Some(chunk.address.0)).then_some(id))
    }

    /// Crosses `step`, which wrote the value to `word`.
    fn pass(
        &mut self,
        step: ExecutedStep,
        word: Word,
        byte: u8,
        width: u8,
        to: Option<AddrRange>,
    ) -> Result<Earlier> {
        let mut transfer = Transfer { step, from: None, to, is_arithmetic: false };
        let next = match step.kind {
            StepKind::Instruction => self.cross(&mut transfer, word, byte, width)?,
            StepKind::Syscall(number) if to.is_none() => Break(ValueSource::SyscallResult(number)),
            _ => Break(ValueSource::Kernel),
        };
        if let Continue(ValueLocation::Memory(range)) = next {
            transfer.from = Some(range);
        }
        self.slice.transfers.push(transfer);
        // What the process sent to itself, by a pipe, a socket or a file, is one more copy.
        if let (StepKind::Syscall(_), Some(bytes)) = (step.kind, to)
            && let Some(sender) = self.run.history.own_sender(step.tick, bytes)
            && let Some(step) = self.walker.step(self.run, sender.tick)?
        {
            self.slice.transfers.push(Transfer {
                step,
                from: Some(sender.range),
                to: None,
                is_arithmetic: false,
            });
            return Ok(Continue(ValueLocation::Memory(sender.range)));
        }
        Ok(next)
    }

    /// Which input of an instruction became `width` bytes at `byte` of its output `word`.
    fn cross(&mut self, transfer: &mut Transfer, word: Word, byte: u8, width: u8) -> Result<Earlier> {
        let step = transfer.step;
        let decoded = self.walker.code.at(step.pc, step.tick);
        let (data_flow, is_known) = (decoded.data_flow.clone(), decoded.is_known());
        let go = |from: Word, width: u8| match (from, step.load) {
            (Word::Memory(lane), Some(load)) => {
                let wanted =
                    AddrRange::new(load.start + (u64::from(lane) * 8 + u64::from(byte)), width.into());
                Continue(ValueLocation::Memory(wanted.intersect(load).unwrap_or(load)))
            }
            (Word::Memory(_), None) => Break(ValueSource::Lost),
            (word, _) => Continue(ValueLocation::Register { thread: step.thread, word, byte, width }),
        };
        let follows_pointer = self.mode != SliceMode::Value && !self.slice.follows_index;
        Ok(match data_flow {
            _ if !is_known => Break(ValueSource::Lost),
            DataFlow::Copy { pairs, width: taken } => match pairs.iter().find(|(to, _)| *to == word) {
                Some((_, Some(Word::Gpr(Gpr::STACK_POINTER)))) => {
                    Break(ValueSource::AddressOf(self.run.registers(step.tick)?.sp()))
                }
                Some(&(_, Some(from))) if taken == 4 && self.is_cut_pointer(from, &step)? => {
                    Break(ValueSource::Truncated)
                }
                Some(&(_, Some(from))) if byte < taken => go(from, width.min(taken - byte)),
                Some(_) => Break(ValueSource::Constant),
                None => Break(ValueSource::Computed),
            },
            DataFlow::BlockCopy | DataFlow::BlockFill(_) if transfer.to.is_none() => match word {
                _ if follows_pointer && BLOCK_POINTERS.contains(&word) => go(word, width),
                _ => Break(ValueSource::Computed),
            },
            DataFlow::BlockCopy => match (step.load, step.store, transfer.to) {
                (Some(load), Some(store), Some(to)) => Continue(ValueLocation::Memory(AddrRange::new(
                    load.start + to.start.offset_from(store.start),
                    to.len(),
                ))),
                _ => Break(ValueSource::Lost),
            },
            DataFlow::BlockFill(from) => Continue(ValueLocation::gpr(step.thread, from)),
            DataFlow::Address(_, address) => Break(ValueSource::AddressOf(address)),
            DataFlow::Select { to, from } => {
                let changed = self.value(to, &step, step.tick)? != self.value(to, &step, step.tick + 1)?;
                go(if changed { from } else { to }, width)
            }
            DataFlow::Round(from) if follows_pointer => {
                (transfer.is_arithmetic, self.slice.was_rounded) = (true, true);
                go(from, width)
            }
            DataFlow::Scale { from, .. } if self.slice.follows_index => {
                transfer.is_arithmetic = true;
                go(from, width)
            }
            DataFlow::Sum { to, first, second, subtracts, scaled, is_narrow: false } if follows_pointer => {
                transfer.is_arithmetic = true;
                match self.term_to_follow(&step, first, second.filter(|_| !subtracts), scaled)? {
                    None => Break(ValueSource::Computed),
                    Some(term) if self.is_frame_register(term, step.tick)? => {
                        Break(ValueSource::AddressOf(GuestAddr(self.value(to, &step, step.tick + 1)?)))
                    }
                    Some(term) => go(term, width),
                }
            }
            _ => Break(ValueSource::Computed),
        })
    }

    /// Whether `step` spoiled an address by taking only 32 bits of `from`.
    fn is_cut_pointer(&mut self, from: Word, step: &ExecutedStep) -> Result<bool> {
        if self.mode != SliceMode::BadAddress || self.slice.follows_index || !matches!(from, Word::Gpr(_)) {
            return Ok(false);
        }
        let whole = self.value(from, step, step.tick)?;
        Ok(whole > u32::MAX.into() && self.run.is_readable(GuestAddr(whole), step.tick)?)
    }

    /// The term of a sum to go on with. `None` if a good address was spoiled right here.
    fn term_to_follow(
        &mut self,
        step: &ExecutedStep,
        first: Word,
        second: Option<Word>,
        scaled: bool,
    ) -> Result<Option<Word>> {
        if let Some(&term) = self.pointer_terms.get(&step.pc) {
            return Ok(Some(term));
        }
        let term = match second {
            Some(second) => {
                let terms = (self.value(first, step, step.tick)?, self.value(second, step, step.tick)?);
                self.choose_term((first, terms.0), (second, terms.1), scaled, step.tick)?
            }
            None if self.mode == SliceMode::BadAddress => {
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

    /// Which of two terms, each with its value, is the pointer: the one that points to memory, or else the
    /// larger. For a bad address whose pointer was good, it is the other, since the offset is at fault.
    fn choose_term(
        &mut self,
        first: (Word, u64),
        second: (Word, u64),
        scaled: bool,
        tick: Tick,
    ) -> Result<Word> {
        let mut is_good = |(_, value): (Word, u64)| -> Result<bool> {
            Ok(self.run.is_readable(GuestAddr(value), tick)?
                || (self.mode == SliceMode::Object && self.heap.owner_of(GuestAddr(value), tick).is_some()))
        };
        let (pointer, offset) = match (is_good(first)?, !scaled && is_good(second)?) {
            (true, _) => (first.0, second.0),
            (false, true) => (second.0, first.0),
            _ if scaled || first.1 == 0 => return Ok(first.0),
            _ if second.1 == 0 && first.1 < 1 << 32 => return Ok(second.0),
            _ => return Ok(if first.1 >= second.1 { first.0 } else { second.0 }),
        };
        let sum = GuestAddr(first.1) + second.1;
        if self.mode == SliceMode::BadAddress && (scaled || !self.run.is_readable(sum, tick)?) {
            self.slice.follows_index = true;
            return Ok(offset);
        }
        Ok(pointer)
    }

    /// The frame pointer is one only in code that keeps it, where it points just above the stack pointer.
    fn is_frame_register(&mut self, word: Word, tick: Tick) -> Result<bool> {
        if word != Word::Gpr(Gpr::FRAME_POINTER) {
            return Ok(word == Word::Gpr(Gpr::STACK_POINTER));
        }
        let registers = self.run.registers(tick)?;
        let distance = registers.frame_pointer().0.checked_sub(registers.sp().0);
        Ok(distance.is_some_and(|distance| distance < 8 << 20))
    }

    fn value(&mut self, word: Word, step: &ExecutedStep, tick: Tick) -> Result<u64> {
        Ok(match (word, step.load) {
            (Word::Gpr(gpr), _) => self.run.registers_of(step.thread, tick)?[gpr],
            (Word::Memory(_), Some(load)) => self.run.number(load, tick)?.unwrap_or(0),
            _ => 0,
        })
    }
}

/// Whether `address` is in a module's read-only data, where literals and tables of constants lie.
pub(crate) fn is_constant_data(history: &History, address: GuestAddr) -> bool {
    let mapping = history.final_mappings.find(address);
    mapping.is_some_and(|it| matches!(it.backing, Backing::File { .. }) && !it.protection.writable())
}
