//! Checks that overwriting some of a trace's data leaves the run the same.
//!
//! A replay compares all registers at each event. But `memcpy` and its kin leave the last bytes that
//! they moved in registers that nothing reads again, so the fingerprints of the changed trace may
//! differ though the run does not. It is the same run if every event comes at the same tick and pc,
//! the output is as stored, and a register differs only by holding the filler in place of a byte that
//! was overwritten. What the event's own instruction uses may not differ at all.

use std::sync::{Arc, Mutex, PoisonError};

use iced_x86::{Instruction, InstructionInfoFactory, Mnemonic};
use raconteur_core::arch::gpr_of;
use raconteur_core::model::{Gpr, Progress, Registers, Tick};
use raconteur_core::trace::{Cause, Event, Trace};
use rustc_hash::FxHashMap;

use super::machine::RegisterCheck;
use super::verify::replay_streams;
use crate::check::fingerprint;
use crate::error::Result;

/// The registers of each are held in memory.
const MOST_DIFFERING_EVENTS: usize = 1 << 20;

/// The changed trace's registers, at the events where they are not the original's.
#[derive(Default)]
pub struct CopiedBytes(FxHashMap<(u64, Tick), Registers>);

impl CopiedBytes {
    /// Fails as a divergence if `changed`, in which bytes were overwritten with `filler`, is another run.
    pub fn find(original: &Trace, changed: &Trace, filler: u8, progress: &Progress) -> Result<CopiedBytes> {
        let found = Arc::new(Mutex::new(FxHashMap::default()));
        let differing = found.clone();
        let collect: RegisterCheck = Arc::new(move |event, registers, _| {
            let mut differing = differing.lock().unwrap_or_else(PoisonError::into_inner);
            if event.check.is_some_and(|recorded| recorded != fingerprint(registers)) {
                differing.insert((event.sequence, event.tick), *registers);
            }
            differing.len() <= MOST_DIFFERING_EVENTS
        });
        replay_streams(changed, Some(collect), progress)?;
        let found = std::mem::take(&mut *found.lock().unwrap_or_else(PoisonError::into_inner));
        if !found.is_empty() {
            let differing = found.clone();
            let compare: RegisterCheck = Arc::new(move |event, registers, instruction| {
                differing.get(&(event.sequence, event.tick)).is_none_or(|other| {
                    event.check == Some(fingerprint(registers))
                        && only_copied(registers, other, filler, &instruction())
                })
            });
            replay_streams(original, Some(compare), progress)?;
        }
        Ok(CopiedBytes(found))
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// Makes an event of the changed trace expect its own registers.
    pub fn amend(&self, event: &mut Event) {
        let Some(own) = self.0.get(&(event.sequence, event.tick)) else { return };
        event.check = Some(fingerprint(own));
        if let Cause::End { registers: Some(last), .. } = &mut event.cause {
            last.gprs = own.gprs;
        }
    }
}

fn only_copied(original: &Registers, changed: &Registers, filler: u8, instruction: &Instruction) -> bool {
    let mut infos = InstructionInfoFactory::new();
    let used = infos.info(instruction).used_registers();
    let is_used = |register: Gpr| match instruction.mnemonic() {
        // Its number, and its first argument, which may be the exit status.
        Mnemonic::Syscall => matches!(register, Gpr::Rax | Gpr::Rdi),
        _ => used.iter().any(|used| gpr_of(used.register()) == Some(register)),
    };
    original.pc == changed.pc
        && Gpr::ALL.into_iter().filter(|&register| original[register] != changed[register]).all(|register| {
            let mut bytes = original[register].to_le_bytes().into_iter().zip(changed[register].to_le_bytes());
            !is_used(register) && bytes.all(|(before, after)| after == before || after == filler)
        })
}
