//! The `Mutex`, `RwLock` and `Condvar` of Rust's standard library, from their atomic instructions.
//!
//! Each is a futex word, and is taken and released by one inlined instruction, with no call to probe. So a
//! probe on every atomic update of a 4-byte word captures its address and its value before and after. The debug
//! info says whether that instruction is a lock's, and the values say what it did:
//!
//! | lock | before | after | |
//! |---|---|---|---|
//! | `Mutex` | 0 | 1 or 2 | acquired |
//! | `Mutex` | 1 or 2 | 0 | released |
//! | `RwLock` | n readers | n + 1 | acquired for reading |
//! | `RwLock` | 0 | all of the count's bits | acquired for writing |
//!
//! An optimiser may merge the unlocks of several lines into an instruction that belongs to none. So once a word
//! is known as a lock that is held, its releases are told by the values alone.

use raconteur_core::arch::{Operand, Word, WordOperation, WordUpdate};
use raconteur_core::model::{Gpr, GuestAddr, StackFrame, Tick};
use raconteur_core::symbols::Symbols;
use raconteur_core::symbols::runtime_names::{
    RUST_ATOMIC_SOURCE, RUST_LOCK_CONTENDED, RUST_LOCK_SOURCE, RUST_TRY_LOCK, RustLock,
};
use raconteur_core::timeline::{Binary, Bytecode, Capture, Context, Hit, Op};
use rustc_hash::FxHashMap;

use super::event::{LockAction, LockEvents, LockMode, events};

/// The bits of an `RwLock` that count its readers. A writer sets them all. The two above say who waits.
const READERS: u32 = (1 << 30) - 1;

pub struct RustLocks<'a> {
    symbols: &'a Symbols,
    /// In the order of the captures.
    points: Vec<(GuestAddr, Point)>,
    owners: FxHashMap<GuestAddr, Owner>,
    held: FxHashMap<GuestAddr, RustLock>,
}

#[derive(Clone, Copy)]
enum Point {
    Update(WordOperation),
    /// The entry of a function that waits for a lock.
    Contended(LockMode),
}

/// Whose an instruction is.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Owner {
    Lock {
        lock: RustLock,
        blocks: bool,
    },
    /// Unoptimised code calls the functions of atomics, and so it is the caller's.
    Caller,
    Other,
}

impl<'a> RustLocks<'a> {
    /// With the captures that it needs, which must be the only ones of the scan.
    pub fn new(symbols: &'a Symbols) -> (RustLocks<'a>, Vec<Capture>) {
        let (mut points, mut captures, mut modules) = (Vec::new(), Vec::new(), FxHashMap::default());
        for (is_shared, names) in RUST_LOCK_CONTENDED.rows() {
            for function in symbols.lookup_where(|name| name.starts_with('_') && names.has(name)) {
                let (pc, loaded) = (function.range.start, function.alive.start);
                // With no debug info, no instruction can be told to be a lock's.
                if symbols.frames(pc, loaded).iter().any(|frame| frame.path.is_some()) {
                    modules.insert((function.module, loaded), pc);
                    points.push((pc, Point::Contended(LockMode::new(is_shared))));
                    let values = value(vec![Op::Register(Gpr::CALL_ARGUMENTS[0])]).into_iter().collect();
                    captures.push(Capture { pc, test: None, values });
                }
            }
        }
        for ((_, loaded), inside) in modules {
            for code in symbols.functions_beside(inside, loaded) {
                for update in
                    WordUpdate::all_in(symbols.file_bytes(code, loaded).unwrap_or_default(), code.start)
                {
                    let Some(values) = values_of(&update) else { continue };
                    points.push((update.pc, Point::Update(update.operation)));
                    captures.push(Capture { pc: update.pc, test: None, values });
                }
            }
        }
        (RustLocks { symbols, points, owners: FxHashMap::default(), held: FxHashMap::default() }, captures)
    }

    /// The instruction of a hit of its own.
    pub fn pc_of(&self, hit: &Hit<'_>) -> Option<GuestAddr> {
        let Hit::Captured { index, .. } = *hit else { return None };
        self.points.get(index).map(|&(pc, _)| pc)
    }

    pub fn follow(&mut self, hit: &Hit<'_>, context: &Context<'_>) -> Option<LockEvents> {
        let Hit::Captured { index, known, words } = *hit else { return None };
        let (pc, point) = *self.points.get(index).filter(|_| known.count_ones() as usize == words.len())?;
        let lock = GuestAddr(*words.first()?);
        let operation = match point {
            Point::Contended(mode) => return Some(events(context, &[(lock, LockAction::Wants { mode })])),
            Point::Update(operation) => operation,
        };
        let word = |index: usize| words.get(index).map(|&word| word as u32);
        let (before, operand) = (word(1)?, word(2)?);
        let after = match operation {
            WordOperation::SwapIfEqual(_) if word(3)? != before => return None,
            WordOperation::Swap | WordOperation::SwapIfEqual(_) => operand,
            WordOperation::Add => before.wrapping_add(operand),
            WordOperation::Subtract => before.wrapping_sub(operand),
        };
        let (kind, blocks) = match self.owner(pc, context) {
            Owner::Lock { lock, blocks } => (lock, blocks),
            Owner::Caller | Owner::Other => (*self.held.get(&lock)?, false),
        };
        let acquired = |mode| (lock, LockAction::Acquired { mode, blocks });
        let (released, is_free) = ((lock, LockAction::Released), |count| count == 0);
        let (before, after) = match kind {
            RustLock::Condvar => return Some(events(context, &[(lock, LockAction::Signals)])),
            RustLock::Mutex => (before.min(1) * READERS, after.min(1) * READERS),
            RustLock::RwLock => (before & READERS, after & READERS),
        };
        let mut found = match (before, after) {
            _ if before == after => return None,
            (0, READERS) => events(context, &[acquired(LockMode::Exclusive)]),
            (READERS, 0) => events(context, &[released]),
            (READERS, _) => events(context, &[released, acquired(LockMode::Shared)]),
            _ if after > before => events(context, &[acquired(LockMode::Shared)]),
            _ => events(context, &[released]),
        };
        if is_free(after) {
            self.held.remove(&lock);
        } else if self.held.insert(lock, kind).is_some() && is_free(before) {
            // A guard was forgotten, and its lock's memory is in new use.
            found.insert_many(0, events(context, &[(lock, LockAction::Renewed)]));
        }
        Some(found)
    }

    fn owner(&mut self, pc: GuestAddr, context: &Context<'_>) -> Owner {
        let symbols = self.symbols;
        let callers = context.frames().iter().rev().map(|frame| frame.site);
        let mut owners = std::iter::once(pc)
            .chain(callers)
            .map(|pc| *self.owners.entry(pc).or_insert_with(|| owner_of(symbols, pc, context.tick)));
        owners.find(|&owner| owner != Owner::Caller).unwrap_or(Owner::Other)
    }
}

fn owner_of(symbols: &Symbols, pc: GuestAddr, tick: Tick) -> Owner {
    let is_atomic =
        |frame: &StackFrame| frame.path.as_deref().is_some_and(|path| RUST_ATOMIC_SOURCE.has(path));
    let Some(frame) = symbols.frames(pc, tick).into_iter().find(|frame| !is_atomic(frame)) else {
        return Owner::Caller;
    };
    let function = frame.function.as_deref().unwrap_or_default();
    match rust_lock_of(&frame) {
        // It counts its wake-ups in a second word.
        Some(RustLock::RwLock) if function.ends_with("wake_writer") => Owner::Other,
        Some(lock) => Owner::Lock { lock, blocks: !RUST_TRY_LOCK.has(function) },
        None => Owner::Other,
    }
}

/// The type that the frame's function belongs to.
pub fn rust_lock_of(frame: &StackFrame) -> Option<RustLock> {
    RUST_LOCK_SOURCE.get(frame.path.as_deref()?)
}

/// The word's address, what it holds, the operand, and what the word is compared with, if anything.
fn values_of(update: &WordUpdate) -> Option<Vec<Bytecode>> {
    let word = Some(update.word).filter(|word| word.is_plain())?;
    let mut address = vec![Op::Constant(word.displacement)];
    for (gpr, scale) in [(word.base, 1), (word.index, word.scale)] {
        let Some(gpr) = gpr else { continue };
        let (times, plus) = (Op::Binary(Binary::Multiply), Op::Binary(Binary::Add));
        address.extend([Op::Register(gpr), Op::Constant(scale.into()), times, plus]);
    }
    let operand = match update.operand {
        Operand::Register { word: Word::Gpr(gpr), .. } => Op::Register(gpr),
        Operand::Constant(constant) => Op::Constant(constant),
        _ => return None,
    };
    let mut values = vec![address.clone(), [address, vec![Op::Load(4)]].concat(), vec![operand]];
    if let WordOperation::SwapIfEqual(expected) = update.operation {
        values.push(vec![Op::Register(expected)]);
    }
    values.into_iter().map(value).collect()
}

fn value(mut ops: Vec<Op>) -> Option<Bytecode> {
    ops.push(Op::End);
    Bytecode::new(ops)
}
