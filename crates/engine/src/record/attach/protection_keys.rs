//! Protection keys (pkeys(7)), which a launched program is refused, but a running one may have: node does.
//!
//! A thread's rights are in its PKRU register. Replay has no keys, and needs only what `rdpkru` gave.

use std::arch::x86_64::__cpuid_count;
use std::sync::LazyLock;

use iced_x86::{Instruction, Mnemonic};
use raconteur_core::model::Gpr::{Rax, Rcx, Rdx};
use raconteur_core::model::{GuestAddr, Registers};

use crate::cpu::xsave::{IN_USE_OFFSET, XSAVE_LEAF};
use crate::record::error::{Handled, StopError};
use crate::record::supervisor::StopHandler;

/// Its number among the components of an XSAVE area.
const PKRU: u32 = 9;

/// Where it lies there, if the kernel has turned keys on (OSPKE).
static OFFSET: LazyLock<Option<usize>> = LazyLock::new(|| {
    (__cpuid_count(7, 0).ecx >> 4 & 1 != 0).then(|| __cpuid_count(XSAVE_LEAF, PKRU).ebx as usize)
});

impl StopHandler<'_, '_> {
    /// The registers after `instruction`, if it is an `rdpkru` or a `wrpkru` that does not fault.
    pub fn run_key_instruction(&self, instruction: &Instruction) -> Handled<Option<Registers>> {
        let mut after = Registers { pc: GuestAddr(instruction.next_ip()), ..self.space.registers };
        let tracee = self.task.tracee;
        match (instruction.mnemonic(), *OFFSET, [Rcx, Rdx].map(|register| after[register] as u32)) {
            (Mnemonic::Rdpkru, Some(offset), [0, _]) => {
                (after[Rax], after[Rdx]) = (rights_in(&tracee.xsave_area()?, offset).into(), 0);
            }
            (Mnemonic::Wrpkru, Some(offset), [0, 0]) => {
                let (mut area, rights) = (tracee.xsave_area()?, after[Rax] as u32);
                area[offset..][..4].copy_from_slice(&rights.to_le_bytes());
                area[IN_USE_OFFSET + PKRU as usize / 8] |= 1 << (PKRU % 8);
                tracee.set_xsave_area(&area)?;
                if rights_in(&tracee.xsave_area()?, offset) != rights {
                    return Err(StopError::Unsupported(
                        "`wrpkru`, on a kernel whose ptrace ignores it".into(),
                    ));
                }
            }
            _ => return Ok(None),
        }
        Ok(Some(after))
    }
}

fn rights_in(area: &[u8], offset: usize) -> u32 {
    area[offset..].first_chunk().map_or(0, |bytes| u32::from_le_bytes(*bytes))
}
