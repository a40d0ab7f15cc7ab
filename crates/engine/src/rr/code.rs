//! What an instruction that rr has just run may have done.

use raconteur_core::arch::{Decoded, LONGEST_INSTRUCTION};
use raconteur_core::model::{AddrRange, GuestAddr, Registers};

use crate::unwind::{Code, Encoded, InFile};

impl Code {
    /// Whether the instruction that led to `after` may have written to memory. It errs toward yes.
    pub fn may_have_written(&self, after: &Registers, watched: &[AddrRange]) -> bool {
        let is_watched = |range: AddrRange| watched.iter().any(|watch| watch.overlaps(range));
        let Some(InFile { elf, offset, .. }) = self.locate(after.pc) else { return true };
        let ending_here = |len: usize| {
            let bytes = elf.bytes.get(offset.checked_sub(len)?..offset)?;
            let decoded = Decoded::new(bytes, GuestAddr(after.pc.0 - len as u64));
            (!decoded.encoding().is_invalid() && decoded.encoding().len() == len).then_some(decoded)
        };
        let writes = |decoded: Decoded| {
            // These change the registers that form their address.
            decoded.encoding().is_string_instruction()
                || decoded
                    .touches(after, 0)
                    .any(|touch| touch.writes && (touch.reads || is_watched(touch.range)))
        };
        let next = Decoded::new(elf.bytes.get(offset..).unwrap_or_default(), after.pc);
        is_watched(AddrRange::new(after.sp(), 8))
            || next.repeats()
            || (1..=LONGEST_INSTRUCTION).filter_map(ending_here).any(writes)
    }
}
