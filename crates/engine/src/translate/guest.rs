//! The program's code, as the translator reads it.

use iced_x86::Instruction;
use raconteur_core::arch::LONGEST_INSTRUCTION;
use raconteur_core::model::{AddrRange, Gpr, GuestAddr, PAGE_SIZE};
use raconteur_core::trace::{AddressMap, Backing, Mapping};
use rustc_hash::FxHashMap;

use super::request::ShadowedCode;
use super::{MAX_BLOCK_BYTES, decode};
use crate::functions::FunctionMap;
use crate::tracee::ProcessMemory;

/// A process, for reading its code.
#[derive(Clone, Copy)]
pub struct GuestCode<'a> {
    pub memory: &'a ProcessMemory,
    pub map: &'a AddressMap,
    /// Needed only to keep call stacks.
    pub functions: Option<&'a FunctionMap>,
    /// Needed only to keep shadow memory.
    pub shadowed: Option<ShadowedCode<'a>>,
}

/// Bytes that the processor could fetch.
pub struct Fetched {
    pub bytes: Vec<u8>,
    /// They can change with no syscall, so a translation must check them each time it runs.
    pub volatile: bool,
}

/// The pages that the blocks of one miss lie in, each with the start of the next. A read for each block would
/// take as long as translating it.
#[derive(Default)]
pub struct CodePages(FxHashMap<GuestAddr, Fetched>);

impl CodePages {
    /// As much as a block at `pc` can cover.
    pub fn fetch(&mut self, guest: GuestCode<'_>, pc: GuestAddr) -> Fetched {
        let (start, offset) = (GuestAddr(pc.0 - pc.0 % PAGE_SIZE), (pc.0 % PAGE_SIZE) as usize);
        let page =
            self.0.entry(start).or_insert_with(|| guest.fetch(start, PAGE_SIZE as usize + MAX_BLOCK_BYTES));
        match page.bytes.get(offset..offset + MAX_BLOCK_BYTES).filter(|_| !page.volatile) {
            Some(bytes) => Fetched { bytes: bytes.to_vec(), volatile: false },
            None => guest.fetch(pc, MAX_BLOCK_BYTES),
        }
    }
}

impl GuestCode<'_> {
    /// Up to `len` bytes at `pc`, as far as they are executable.
    pub fn fetch(&self, pc: GuestAddr, len: usize) -> Fetched {
        let len = self.map.extent(pc, len as u64, |mapping| mapping.protection.executable());
        let can_change = |mapping: Mapping| {
            mapping.protection.writable() || matches!(mapping.backing, Backing::Shared { .. })
        };
        let volatile = self.map.within(AddrRange::new(pc, len)).any(can_change);
        let mut bytes = vec![0; len as usize];
        let read = self.memory.read_any(pc, &mut bytes);
        bytes.truncate(read);
        Fetched { bytes, volatile }
    }

    /// The instruction at `pc`, which is invalid if there is none.
    pub fn instruction_at(&self, pc: GuestAddr) -> Instruction {
        decode::decoder(&self.fetch(pc, LONGEST_INSTRUCTION).bytes, pc).decode()
    }

    /// The function that holds `pc`, if the unwind tables tell.
    pub fn function_at(&self, pc: GuestAddr) -> Option<AddrRange> {
        self.functions?.around(self.map, pc)
    }

    /// See [`FunctionMap::return_slot`].
    pub fn return_slot(&self, pc: GuestAddr) -> Option<(Gpr, i64)> {
        self.functions?.return_slot(self.map, pc)
    }

    /// Whether `pc` is in a procedure linkage table.
    pub fn is_stub(&self, pc: GuestAddr) -> bool {
        self.functions.is_some_and(|functions| functions.is_stub(self.map, pc))
    }

    /// Whether a jump from `pc` to `target` enters another function.
    pub fn leaves_function(&self, pc: GuestAddr, target: GuestAddr) -> bool {
        self.functions.is_some_and(|functions| functions.is_tail_jump(self.map, pc, target))
    }
}
