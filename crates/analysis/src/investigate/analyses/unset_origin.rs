//! Follows an unset value back to the memory that nothing ever wrote.
//!
//! Shadow memory says only that a value is unset. So it is followed back through its copies and sums, to a load
//! whose bytes were last written, if at all, before their chunk was allocated or their frame was opened:
//!
//! ```text
//! free(p)  <-  mov rdi, rax  <-  mov rax, [rbp-8]  <-  mov [rbp-8], rdi  <- ... <-  mov rax, [rdi]   never written
//! ```
//!
//! That is also a second opinion, from the recording alone. A value that cannot be followed there is not reported.

use raconteur_core::Result;
use raconteur_core::arch::{DataFlow, Decoded, Word};
use raconteur_core::model::{AddrRange, GuestAddr, Tick};
use raconteur_core::timeline::UnsetPlace;

use crate::heap::{ChunkId, UnsetUse};
use crate::investigate::case::Case;
use crate::slice::{ExecutedStep, StepKind};

/// Each may cost a replay.
const MOST_HOPS: usize = 64;
/// How far back a register's last write is looked for.
const REACH: u64 = 1 << 20;

/// The first read of a byte that held nothing yet.
#[derive(Clone, Copy, Debug)]
pub struct UnsetOrigin {
    pub address: GuestAddr,
    pub read: Tick,
    pub creator: Creator,
}

/// What the memory came into being with.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Creator {
    Chunk(ChunkId),
    /// The frame of the call at this tick.
    Frame(Tick),
}

/// A byte of a register or of memory, as it is before a tick.
#[derive(Clone, Copy)]
enum Place {
    Register(Word, u64, Tick),
    Memory(GuestAddr, Tick),
}

pub fn origin_of(case: &mut Case<'_>, unset: &UnsetUse) -> Result<Option<UnsetOrigin>> {
    let mut places = vec![match unset.place {
        UnsetPlace::Register(word) => Place::Register(word, 0, unset.tick),
        UnsetPlace::Memory(address) => Place::Memory(address, unset.tick),
    }];
    for _ in 0..MOST_HOPS {
        let (step, word, byte) = match places.pop() {
            None => break,
            Some(Place::Register(word, byte, tick)) => {
                let (thread, ticks) =
                    (case.run.history.thread_at(tick), case.run.reach_back(tick, REACH)..tick);
                let writes = |_: &ExecutedStep, decoded: &Decoded| decoded.writes.has(word);
                (case.walker.find(&mut case.run, thread, ticks, writes)?, word, byte)
            }
            Some(Place::Memory(address, read)) => {
                let creator = creator_of(case, address, read)?;
                let since = creator.map_or(Tick::ZERO, |(_, since)| since);
                let written = case.run.last_write(AddrRange::new(address, 1), since..read)?;
                let Some(written) = written else {
                    match creator {
                        Some((creator, _)) => return Ok(Some(UnsetOrigin { address, read, creator })),
                        None => continue,
                    }
                };
                let step = case.walker.step(&mut case.run, written)?;
                let offset =
                    step.and_then(|step| step.store).map_or(0, |store| address.offset_from(store.start));
                (step, Word::Memory((offset / 8).min(u8::MAX.into()) as u8), offset)
            }
        };
        if let Some(step) = step.filter(|step| step.kind == StepKind::Instruction) {
            places.extend(
                sources(&step, case.walker.code.at(step.pc, step.tick), word, byte).into_iter().rev(),
            );
        }
    }
    Ok(None)
}

/// Where an instruction got that `byte` of its result from. Of memory, it is counted from the store's start.
fn sources(step: &ExecutedStep, decoded: &Decoded, result: Word, byte: u64) -> Vec<Place> {
    let place = |word| match word {
        Word::Memory(lane) => {
            Some(Place::Memory(step.load?.start + u64::from(lane) * 8 + byte % 8, step.tick))
        }
        register => Some(Place::Register(register, byte % 8, step.tick)),
    };
    let words = match decoded.data_flow {
        DataFlow::Copy { ref pairs, .. } => {
            pairs.iter().filter(|(to, _)| *to == result).filter_map(|pair| pair.1).collect()
        }
        DataFlow::Sum { first, second, .. } => [Some(first), second].into_iter().flatten().collect(),
        DataFlow::Scale { from, .. } | DataFlow::Round(from) => vec![from],
        DataFlow::Select { to, from } => vec![from, to],
        DataFlow::BlockFill(gpr) => vec![Word::Gpr(gpr)],
        DataFlow::BlockCopy => {
            return Vec::from_iter(step.load.map(|load| Place::Memory(load.start + byte, step.tick)));
        }
        DataFlow::Address(..) | DataFlow::Compare(..) => Vec::new(),
        DataFlow::Compute => Vec::from_iter(decoded.first_operand()),
    };
    words.into_iter().filter_map(place).collect()
}

/// With the tick from which writes count. Those of an allocator do only if it may be moving the old contents.
fn creator_of(case: &mut Case<'_>, address: GuestAddr, tick: Tick) -> Result<Option<(Creator, Tick)>> {
    let calls = case.run.calls(tick)?;
    let sp = case.run.registers(tick)?.sp();
    if address + raconteur_core::arch::RED_ZONE >= sp
        && let Some(owner) = calls.iter().rfind(|call| call.return_slot > address)
    {
        return Ok(owner.is_dated.then_some((Creator::Frame(owner.tick), owner.tick)));
    }
    let heap = &case.heap;
    let is_resized = |chunk| heap.allocator(&heap.get(chunk).allocated).role.resizes();
    // A chunk that was resized where it lay has the bytes of the one before.
    let before = |&chunk: &ChunkId| {
        let call = heap.get(chunk).allocated;
        is_resized(chunk)
            .then(|| heap.owner_of(address, call.tick))?
            .filter(|&old| heap.get(old).freed == Some(call))
    };
    Ok(std::iter::successors(heap.owner_of(address, tick), before)
        .last()
        .filter(|&chunk| !heap.get(chunk).is_inherited())
        .map(|chunk| {
            let record = heap.get(chunk);
            (Creator::Chunk(chunk), if is_resized(chunk) { record.allocated.tick } else { record.returned })
        }))
}
