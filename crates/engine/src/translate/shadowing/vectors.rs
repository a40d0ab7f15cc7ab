//! The shadows of vector registers, which are followed through moves and nothing else.

use raconteur_core::arch::{DataFlow, Decoded, LANES, Word};
use raconteur_core::model::Gpr;

use super::emitter::Emitter;
use super::operands::{load, memory, set_register, store};
use crate::shadow::state;
use crate::translate::asm::{at, full};

pub fn clear_lanes(e: &mut Emitter<'_, '_>, vector: u8, first: u8) {
    let bit = 1 << (Gpr::ALL.len() as u8 + vector);
    if e.block.clean & bit == 0 {
        (first..LANES).for_each(|lane| store(e, e.word(state::lane(vector, lane)), None, 8));
    }
    e.block.clean = if first == 0 { e.block.clean | bit } else { e.block.clean & !bit };
}

/// Compilers copy structs through vector registers, lane by lane.
pub fn copy_lanes(e: &mut Emitter<'_, '_>) -> Option<()> {
    let instruction = &e.step.instruction;
    let sizes = || (0..instruction.op_count()).map(|operand| instruction.op_register(operand).size());
    (0..instruction.op_count()).find(|&operand| instruction.op_register(operand).is_vector_register())?;
    sizes().all(|size| size <= 8 * usize::from(LANES)).then_some(())?;
    let DataFlow::Copy { pairs, width } = Decoded::new(e.step.bytes, e.step.pc()).data_flow else {
        return None;
    };
    pairs.iter().any(|(_, from)| from.is_some()).then_some(())?;
    let in_memory = memory(e, false).or(memory(e, true)).map(|used| e.shadow_at(&used));
    let shadow = |e: &mut Emitter<'_, '_>, word| match word {
        Some(Word::Gpr(gpr)) => e.shadow_of(Some(gpr)),
        Some(Word::Vector(vector, lane)) => e.word(state::lane(vector, lane)),
        Some(Word::Memory(lane)) => at(e.a(), 8 * i64::from(lane)),
        None => e.word(state::ZERO),
    };
    // Two lanes of one register may change places.
    let second = pairs.get(1).filter(|_| pairs.len() == 2 && in_memory.is_none()).map(|&(_, from)| {
        let (a, from) = (e.a(), shadow(e, from));
        e.asm.load(a, from);
        a
    });
    for (lane, &(to, from)) in pairs.iter().enumerate() {
        let value = second.filter(|_| lane == 1).or_else(|| {
            let from = from.map(|from| shadow(e, Some(from)))?;
            Some(load(e, from, width.into()))
        });
        match to {
            Word::Gpr(gpr) => set_register(e, full(gpr), value),
            _ => {
                let (place, is_stored) = (shadow(e, Some(to)), matches!(to, Word::Memory(_)));
                store(e, place, value, if is_stored { width.into() } else { 8 });
            }
        }
    }
    if let Word::Vector(vector, _) = pairs[0].0 {
        clear_lanes(e, vector, pairs.len() as u8);
    }
    Some(())
}
