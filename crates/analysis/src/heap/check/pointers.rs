//! Carries provenance forward through registers and memory, as taint tracking does.
//!
//! Every register and every aligned word of memory has a tag. An allocator's result is tagged with its
//! chunk, and each instruction then moves tags as its [`DataFlow`] moves values:
//!
//! ```text
//! call malloc          rax: chunk 7
//! mov  [rbp-8], rax    that word: chunk 7
//! lea  rdx, [rax+24]   rdx: chunk 7, even if it points past the chunk's end
//! imul rax, rcx        rax: none
//! ```
//!
//! A value of fewer than 8 bytes is no pointer. After any code that was not followed, tags are dropped.

use raconteur_core::arch::{DataFlow, Decoded, LANES, MemoryOperand, RegisterSet, VECTOR_REGISTERS, Word};
use raconteur_core::model::{AddrRange, Gpr, GuestAddr, ThreadId, Tick};

use super::provenance::Provenance;
use super::shadow_memory::ShadowMemory;
use super::variables::VariableTracker;
use crate::heap::{ChunkId, HeapLog};

#[derive(Clone)]
struct RegisterTags {
    gprs: [Provenance; Gpr::ALL.len()],
    vectors: [[Provenance; LANES as usize]; VECTOR_REGISTERS],
}

const NO_LANES: [Provenance; LANES as usize] = [Provenance::NONE; LANES as usize];
const NO_TAGS: RegisterTags =
    RegisterTags { gprs: [Provenance::NONE; Gpr::ALL.len()], vectors: [NO_LANES; VECTOR_REGISTERS] };

/// An instruction that ran, with the memory that it touched.
#[derive(Clone, Copy)]
pub struct Execution {
    pub tick: Tick,
    pub load: Option<AddrRange>,
    pub store: Option<AddrRange>,
}

pub struct PointerTracker {
    running: ThreadId,
    registers: RegisterTags,
    /// The registers of the threads that are not running.
    parked: Vec<(ThreadId, RegisterTags)>,
    memory: ShadowMemory,
}

impl PointerTracker {
    pub fn new() -> PointerTracker {
        let memory = ShadowMemory::default();
        PointerTracker { running: ThreadId::MAIN, registers: NO_TAGS, parked: Vec::new(), memory }
    }

    pub fn switch_to(&mut self, thread: ThreadId) {
        if thread != self.running {
            let parked = self.parked.iter().position(|&(id, _)| id == thread);
            let resumed = parked.map_or(NO_TAGS, |index| self.parked.swap_remove(index).1);
            self.parked.push((self.running, std::mem::replace(&mut self.registers, resumed)));
            self.running = thread;
        }
    }

    pub fn tag_in(&self, gpr: Gpr) -> Provenance {
        if gpr == Gpr::STACK_POINTER { Provenance::FRAME } else { self.registers.gprs[gpr as usize] }
    }

    /// What an address is formed from.
    pub fn tag_of_address(&self, operand: &MemoryOperand) -> Provenance {
        let tag = |gpr: Option<Gpr>| gpr.map_or(Provenance::NONE, |gpr| self.tag_in(gpr));
        let index = if operand.scale > 1 { tag(operand.index).as_number() } else { tag(operand.index) };
        tag(operand.base).plus(index)
    }

    /// An allocator is returning `chunk`, as its result or through a pointer.
    pub fn note_allocation(&mut self, chunk: ChunkId, through: Option<GuestAddr>) {
        match through {
            Some(address) => self.memory.fill(AddrRange::new(address, 8), Provenance::of_chunk(chunk).0),
            None => self.registers.gprs[Gpr::RETURN_VALUE as usize] = Provenance::of_chunk(chunk),
        }
    }

    pub fn forget_registers(&mut self) {
        self.registers = NO_TAGS;
    }

    /// After instructions that were not followed.
    pub fn forget_all(&mut self) {
        (self.registers, self.parked, self.memory) = (NO_TAGS, Vec::new(), ShadowMemory::default());
    }

    /// Every tag that a register or a word of memory has.
    pub fn tags(&self) -> impl Iterator<Item = Provenance> {
        let threads = self.parked.iter().map(|(_, registers)| registers).chain([&self.registers]);
        let registers =
            threads.flat_map(|registers| registers.gprs.iter().chain(registers.vectors.as_flattened()));
        registers.copied().chain(self.memory.values().map(Provenance))
    }

    /// After a call whose instructions were not followed.
    pub fn forget_scratch_registers(&mut self) {
        RegisterSet::SCRATCH.gprs().for_each(|gpr| self.registers.gprs[gpr as usize] = Provenance::NONE);
        self.registers.vectors = NO_TAGS.vectors;
    }

    pub fn forget_memory(&mut self, range: AddrRange) {
        self.memory.fill(range, Provenance::NONE.0);
    }

    pub fn forget_pages(&mut self, range: AddrRange) {
        self.memory.forget(range);
    }

    pub fn follow(&mut self, decoded: &Decoded, ran: &Execution, variables: &mut VariableTracker<'_>) {
        let pc = decoded.pc();
        match decoded.data_flow {
            DataFlow::Copy { ref pairs, width } => {
                let mut tags = NO_LANES;
                for (tag, (to, from)) in tags.iter_mut().zip(pairs) {
                    let mut source = from.map_or(Provenance::NONE, |from| self.read(from, ran));
                    // The frame pointer is set, saved and restored. Any other copy is of a variable's address.
                    let keeps_frame = matches!(to, Word::Gpr(Gpr::FRAME_POINTER | Gpr::STACK_POINTER))
                        || decoded.saved_register().is_some();
                    if source == Provenance::FRAME && !keeps_frame {
                        source = variables.take(pc, ran.tick, None);
                    }
                    *tag = match decoded.fixed_address {
                        Some(global) => variables.take(pc, ran.tick, Some(global)),
                        None if width == 8 => source,
                        None => source.as_number(),
                    };
                }
                if let [(Word::Vector(vector, _), _), ..] = pairs[..] {
                    self.registers.vectors[usize::from(vector)] = NO_LANES;
                }
                ran.store.inspect(|&store| self.forget_memory(store));
                for (&tag, &(to, _)) in tags.iter().zip(pairs) {
                    if tag != Provenance::NONE || matches!(to, Word::Gpr(_)) {
                        self.write(to, tag, ran);
                    }
                }
            }
            DataFlow::Sum { to, first, second, subtracts, scaled, is_narrow } => {
                let (first, second) =
                    (self.read(first, ran), second.map_or(Provenance::NONE, |word| self.read(word, ran)));
                let sum = match (subtracts, scaled) {
                    (true, _) => first.minus(second),
                    (_, true) => first.plus(second.as_number()),
                    _ => first.plus(second),
                };
                let is_taken = sum == Provenance::FRAME && to != Word::Gpr(Gpr::STACK_POINTER);
                let sum = match decoded.fixed_address {
                    _ if is_taken => variables.take(pc, ran.tick, None),
                    Some(global) if sum == Provenance::NONE && !subtracts => {
                        variables.take(pc, ran.tick, Some(global))
                    }
                    _ => sum,
                };
                self.write(to, if is_narrow { sum.as_number() } else { sum }, ran);
            }
            DataFlow::Address(to, global) => self.write(to, variables.take(pc, ran.tick, Some(global)), ran),
            DataFlow::Round(word) if self.read(word, ran) != Provenance::NONE => {
                self.write(word, self.read(word, ran).mixed_with(Provenance::NONE), ran)
            }
            DataFlow::Select { to, from } => {
                let (kept, moved) = (self.read(to, ran), self.read(from, ran));
                self.write(to, if kept == moved { kept } else { kept.mixed_with(moved) }, ran);
            }
            DataFlow::Compare(..) => {}
            DataFlow::BlockCopy | DataFlow::BlockFill(_) => self.copy_block(ran),
            _ => self.compute(decoded, ran),
        }
    }

    fn compute(&mut self, decoded: &Decoded, ran: &Execution) {
        if decoded.writes.gprs().next().is_some() {
            let inputs = decoded.reads.gprs().map(|gpr| self.registers.gprs[gpr as usize]);
            let made = inputs.fold(self.read(Word::Memory(0), ran), Provenance::plus).as_number();
            decoded.writes.gprs().for_each(|gpr| self.write(Word::Gpr(gpr), made, ran));
        }
        for vector in decoded.writes.vectors() {
            self.registers.vectors[usize::from(vector)] = NO_LANES;
        }
        ran.store.inspect(|&store| self.forget_memory(store));
    }

    /// A fill loads nothing, and so only clears tags.
    fn copy_block(&mut self, ran: &Execution) {
        let Some(store) = ran.store else { return };
        let load = ran.load.filter(|load| load.start.0.is_multiple_of(8) && store.start.0.is_multiple_of(8));
        let words = load.into_iter().flat_map(|load| (0..load.len() / 8).map(move |n| (load, n * 8)));
        let tags = words.filter_map(|(load, offset)| Some((offset, self.memory.get(load.start + offset)?)));
        let tags: Vec<(u64, u32)> = tags.filter(|&(_, tag)| tag != Provenance::NONE.0).collect();
        self.forget_memory(store);
        for (offset, tag) in tags {
            self.memory.fill(AddrRange::new(store.start + offset, 8), tag);
        }
    }

    /// The freed chunk that the instruction compares with a later one at its place, if it does.
    pub fn aliased_by(&self, decoded: &Decoded, ran: &Execution, heap: &HeapLog) -> Option<ChunkId> {
        let DataFlow::Compare(left, right) = decoded.data_flow else { return None };
        let (left, right) = (self.read(left, ran).chunk()?, self.read(right, ran).chunk()?);
        let (older, newer) = (heap.get(left.min(right)), heap.get(left.max(right)));
        (left != right && older.is_freed_by(ran.tick) && older.range().overlaps(newer.range()))
            .then_some(left.min(right))
    }

    fn read(&self, word: Word, ran: &Execution) -> Provenance {
        match word {
            Word::Gpr(gpr) => self.tag_in(gpr),
            Word::Vector(vector, lane) => self.registers.vectors[usize::from(vector)][usize::from(lane)],
            Word::Memory(lane) => match ran.load {
                Some(load) if load.start.0.is_multiple_of(8) => {
                    let tag = Provenance(self.memory.get(load.start + u64::from(lane) * 8).unwrap_or(0));
                    if load.len() < 8 { tag.as_number() } else { tag }
                }
                _ => Provenance::NONE,
            },
        }
    }

    fn write(&mut self, word: Word, tag: Provenance, ran: &Execution) {
        match (word, ran.store) {
            // A coroutine's stack may be a chunk, but its frames are not judged as one.
            (Word::Gpr(Gpr::STACK_POINTER), _) | (Word::Memory(_), None) => {}
            (Word::Gpr(gpr), _) => self.registers.gprs[gpr as usize] = tag,
            (Word::Vector(vector, lane), _) => {
                self.registers.vectors[usize::from(vector)][usize::from(lane)] = tag
            }
            (Word::Memory(lane), Some(store)) if store.start.0.is_multiple_of(8) && store.len() >= 8 => {
                self.memory.fill(AddrRange::new(store.start + u64::from(lane) * 8, 8), tag.0);
            }
            (Word::Memory(_), Some(store)) => self.memory.fill(store, tag.as_number().0),
        }
    }
}
