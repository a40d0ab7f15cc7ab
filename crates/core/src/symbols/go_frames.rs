//! The calls that are open in a goroutine. Go's runtime moves stacks and jumps between them, which a shadow stack
//! cannot follow, so they are unwound. Go has `.debug_frame` in place of `.eh_frame`, and says in it only how large
//! each frame is.

use std::ops::Range;

use gimli::{BaseAddresses, CfaRule, CieOrFde, DebugFrame, UnwindContext, UnwindSection};

use super::Symbols;
use super::bytes::Reader;
use crate::arch::Decoded;
use crate::model::{AddrRange, GuestAddr, Registers, Tick};

pub struct FrameSizes {
    table: DebugFrame<Reader>,
    /// Each function's addresses, with the offset of its entry, in order of address.
    functions: Vec<(Range<u64>, usize)>,
}

impl FrameSizes {
    pub fn new(section: Reader) -> FrameSizes {
        let (table, bases, mut functions) = (DebugFrame::from(section), BaseAddresses::default(), Vec::new());
        let mut entries = table.entries(&bases);
        while let Ok(Some(entry)) = entries.next() {
            if let CieOrFde::Fde(partial) = entry
                && let Ok(function) = partial.parse(DebugFrame::cie_from_offset)
            {
                functions.push((function.initial_address()..function.end_address(), function.offset()));
            }
        }
        functions.sort_by_key(|(code, _)| code.start);
        FrameSizes { table, functions }
    }

    /// How far below its frame's return address the stack pointer is at `address`.
    fn depth_at(&self, address: u64) -> Option<u64> {
        let begun = &self.functions[..self.functions.partition_point(|(code, _)| code.start <= address)];
        let (bases, mut context) = (BaseAddresses::default(), UnwindContext::new());
        let function =
            self.table.fde_from_offset(&bases, begun.last()?.1.into(), DebugFrame::cie_from_offset).ok()?;
        match *function.unwind_info_for_address(&self.table, &bases, &mut context, address).ok()?.cfa() {
            CfaRule::RegisterAndOffset { offset, .. } => u64::try_from(offset - 8).ok(),
            CfaRule::Expression(_) => None,
        }
    }
}

impl Symbols {
    /// Each open call's instruction, innermost first.
    pub fn go_calls(
        &self,
        registers: &Registers,
        read: &dyn Fn(GuestAddr) -> Option<u64>,
        tick: Tick,
    ) -> Vec<GuestAddr> {
        let caller = |pc: GuestAddr, sp: GuestAddr| {
            let module = self.find(pc, tick)?;
            let slot = sp + module.image.frame_sizes()?.depth_at(module.to_file(pc))?;
            Some((self.call_before(GuestAddr(read(slot)?), tick)?, slot))
        };
        std::iter::successors(caller(registers.pc, registers.sp()), |&(site, slot)| caller(site, slot + 8))
            .map(|(site, _)| site)
            .collect()
    }

    /// The call that returns to `address`. A goroutine's first function returns to where there is none.
    fn call_before(&self, address: GuestAddr, tick: Tick) -> Option<GuestAddr> {
        let start = self.line_at(GuestAddr(address.0.checked_sub(1)?), tick)?.range.start;
        let last = Decoded::all(self.file_bytes(AddrRange { start, end: address }, tick)?, start).last()?;
        last.is_call().then(|| last.pc())
    }
}
