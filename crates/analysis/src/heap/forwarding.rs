//! Whether a function hands its caller's request on to an allocator, and the chunk back.
//!
//! The run says which call led to the allocator. This reads the function's code along every path, from its
//! entry to that call and from there to a return, and keeps for each register and each slot of the frame
//! what it may hold. It takes no replay, and one build always gives the same answer.
//!
//! ```c
//! void *mem(size_t n)        { return malloc(n ? n : 1); }         // forwards n
//! void *tagged(size_t n)     { return (char *)malloc(n + 8) + 8; } // so does this: the header is its own
//! struct node *node(void)    { return malloc(sizeof(struct node)); }
//! char *text(size_t length)  { return malloc(length + 1); }
//! ```
//!
//! The last two choose the size. If that is wrong they are at fault, so they stay the chunk's site.

use std::collections::BTreeMap;

use raconteur_core::arch::{DataFlow, Decoded, MemoryOperand, Operand, RegisterSet, Word};
use raconteur_core::model::{Gpr, GuestAddr};
use rustc_hash::FxHashSet;

/// A wrapper is short. This many instructions are read, counting each path.
const MAX_STEPS: usize = 2000;

/// Some of a function's six integer arguments, a bit for each.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct Arguments(u8);

impl Arguments {
    pub fn at(positions: impl IntoIterator<Item = u8>) -> Arguments {
        Arguments(positions.into_iter().fold(0, |bits, position| bits | 1 << position.min(7)))
    }

    fn registers(self) -> impl Iterator<Item = Gpr> {
        Gpr::CALL_ARGUMENTS
            .into_iter()
            .zip(0..)
            .filter(move |(_, n)| self.0 >> n & 1 == 1)
            .map(|(gpr, _)| gpr)
    }
}

/// What is known of a value. `is_offset` says that something was added to it.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Value {
    /// One argument, or the product or the sum of several.
    Size {
        of: Arguments,
        is_offset: bool,
    },
    Chunk {
        is_offset: bool,
    },
    /// As in `calloc(1, n)`.
    One,
}

/// The values by their place: a register, or with a displacement the slot that it leads to.
#[derive(Clone, Default, PartialEq, Eq, Hash)]
struct Values(BTreeMap<(u8, Option<u64>), Value>);

/// The arguments of the function that begins at `entry` from which its `call` gets its `sizes`, if it also
/// returns that call's result.
pub fn forwarded(code: &[u8], entry: GuestAddr, call: GuestAddr, sizes: Arguments) -> Option<Arguments> {
    let decode = |pc| decode_in(code, entry, pc);
    let (site, values) = (decode(call)?, Values::after_allocation());
    let has_header = match site.is_jump() {
        true => false,
        false => search(decode, site.next_pc(), values, |instruction, values| {
            match values.register(Gpr::RETURN_VALUE) {
                Some(Value::Chunk { is_offset }) if instruction.is_return() => Some(is_offset),
                _ => None,
            }
        })?,
    };
    let mut values = Values::default();
    for (gpr, position) in Gpr::CALL_ARGUMENTS.into_iter().zip(0..) {
        values.set(
            Word::Gpr(gpr),
            None,
            Some(Value::Size { of: Arguments::at([position]), is_offset: false }),
        );
    }
    search(decode, entry, values, |instruction, values| {
        let mut given = sizes.registers().map(|gpr| match values.register(gpr)? {
            Value::Size { of, is_offset } if has_header || !is_offset => Some(of.0),
            Value::One => Some(0),
            _ => None,
        });
        let all = (instruction.pc() == call).then(|| given.try_fold(0, |all, one| Some(all | one?)))??;
        (all != 0).then_some(Arguments(all))
    })
}

/// Whether the function that begins at `entry` does anything with the result of its `call`. A function that
/// returns nothing may leave a chunk in the register by chance.
pub fn uses_result(code: &[u8], entry: GuestAddr, call: GuestAddr) -> bool {
    let (decode, result) = (|pc| decode_in(code, entry, pc), Gpr::RETURN_VALUE);
    let uses = |instruction: &Decoded, values: &Values| {
        values
            .register(result)
            .filter(|_| instruction.is_return() || instruction.reads.has(Word::Gpr(result)))
    };
    decode(call).is_some_and(|site| {
        site.is_jump() || search(decode, site.next_pc(), Values::after_allocation(), uses).is_some()
    })
}

fn decode_in(code: &[u8], entry: GuestAddr, pc: GuestAddr) -> Option<Decoded> {
    let bytes = code.get(usize::try_from(pc.0.checked_sub(entry.0)?).ok()?..)?;
    Some(Decoded::new(bytes, pc)).filter(Decoded::is_known)
}

/// What `pick` first makes of an instruction and the values before it, on any path from `start`.
fn search<T>(
    decode: impl Fn(GuestAddr) -> Option<Decoded>,
    start: GuestAddr,
    values: Values,
    pick: impl Fn(&Decoded, &Values) -> Option<T>,
) -> Option<T> {
    let (mut paths, mut seen) = (vec![(start, values)], FxHashSet::default());
    while let Some((pc, mut values)) = paths.pop().filter(|_| seen.len() < MAX_STEPS) {
        let is_new = !values.0.is_empty() && seen.insert((pc, values.clone()));
        let Some(instruction) = is_new.then(|| decode(pc)).flatten() else { continue };
        if let Some(found) = pick(&instruction, &values) {
            return Some(found);
        }
        values.apply(&instruction);
        if instruction.is_jump() && !instruction.is_indirect_branch() {
            paths.push((instruction.target(), values.clone()));
        }
        if instruction.is_conditional_branch() || !(instruction.is_jump() || instruction.is_return()) {
            paths.push((instruction.next_pc(), values));
        }
    }
    None
}

impl Values {
    fn after_allocation() -> Values {
        Values(BTreeMap::from([((Gpr::RETURN_VALUE as u8, None), Value::Chunk { is_offset: false })]))
    }

    fn place(word: Word, memory: Option<MemoryOperand>) -> Option<(u8, Option<u64>)> {
        match (word, memory) {
            (Word::Gpr(gpr), _) => Some((gpr as u8, None)),
            (Word::Memory(0), Some(MemoryOperand { base: Some(base), index: None, displacement, .. })) => {
                [Gpr::STACK_POINTER, Gpr::FRAME_POINTER]
                    .contains(&base)
                    .then_some((base as u8, Some(displacement)))
            }
            _ => None,
        }
    }

    fn register(&self, gpr: Gpr) -> Option<Value> {
        self.get(Word::Gpr(gpr), None)
    }

    fn get(&self, word: Word, memory: Option<MemoryOperand>) -> Option<Value> {
        self.0.get(&Values::place(word, memory)?).copied()
    }

    fn set(&mut self, word: Word, memory: Option<MemoryOperand>, value: Option<Value>) {
        match (Values::place(word, memory), value) {
            (Some(place), Some(value)) => _ = self.0.insert(place, value),
            (Some(place), None) => _ = self.0.remove(&place),
            (None, _) => {}
        }
    }

    fn apply(&mut self, instruction: &Decoded) {
        let get = |word| self.get(word, instruction.load);
        let offset = |value, is_offset| match value {
            Some(Value::Size { of, .. }) => Some(Value::Size { of, is_offset }),
            Some(Value::Chunk { .. }) => Some(Value::Chunk { is_offset: true }),
            _ => None,
        };
        let combined = || {
            let inputs = instruction.reads.gprs().map(Word::Gpr).chain([Word::Memory(0)]).filter_map(get);
            let of = inputs
                .fold(0, |all, value| if let Value::Size { of, .. } = value { all | of.0 } else { all });
            // `n ? n : 1` may be an addition of the carry flag.
            let is_kept =
                of.count_ones() > 1 || (of != 0 && instruction.reads.intersects(RegisterSet::FLAGS));
            is_kept.then_some(Value::Size { of: Arguments(of), is_offset: false })
        };
        let result = match instruction.data_flow {
            _ if instruction.is_call() => None,
            DataFlow::Copy { ref pairs, .. } => match pairs[..] {
                [(_, Some(from))] => get(from),
                _ => (instruction.operand(1) == Some(Operand::Constant(1))).then_some(Value::One),
            },
            DataFlow::Sum { scaled: true, .. } => None,
            DataFlow::Sum { first, second, .. } => {
                combined().or_else(|| offset(get(first).or_else(|| get(second?)), true))
            }
            DataFlow::Round(word) => offset(get(word), false),
            DataFlow::Select { to, from } => get(to).filter(|&value| value != Value::One).or(get(from)),
            DataFlow::Compute => combined(),
            _ => None,
        };
        let written = if instruction.is_call() { RegisterSet::SCRATCH } else { instruction.writes };
        let written = written.without(Gpr::STACK_POINTER.into()).gprs().map(Word::Gpr);
        for word in written.chain(instruction.store.map(|_| Word::Memory(0))) {
            self.set(word, instruction.store, result);
        }
    }
}
