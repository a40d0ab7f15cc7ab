//! The program's instructions and unwind tables, read from its files: rr patches those in memory.

use std::ops::Range;
use std::rc::Rc;
use std::sync::Arc;

use iced_x86::{Decoder, DecoderOptions, Instruction};
use raconteur_core::arch::{Decoded, LONGEST_INSTRUCTION};
use raconteur_core::model::{Gpr, GuestAddr};
use raconteur_core::trace::{AddressMap, FileId};
use rustc_hash::FxHashMap;

use super::cfi::UnwindRow;
use crate::functions::{ElfCode, FunctionMap};

/// A place in a mapped file.
pub struct InFile {
    pub elf: Arc<ElfCode>,
    pub offset: usize,
    address: u64,
}

/// Reaches what only the engine needs of an instruction.
pub trait Encoded {
    fn encoding(&self) -> iced_x86::Instruction;
}

impl Encoded for Decoded {
    fn encoding(&self) -> iced_x86::Instruction {
        self.into()
    }
}

pub struct Code {
    /// The mappings at the moment in question.
    pub map: AddressMap,
    pub functions: FunctionMap,
    decoded: FxHashMap<(GuestAddr, Option<FileId>), Rc<Decoded>>,
    calls: FxHashMap<(GuestAddr, Option<FileId>), Option<Instruction>>,
    rows: FxHashMap<(FileId, u64), Option<Rc<UnwindRow>>>,
}

impl Code {
    pub fn new(functions: FunctionMap, map: AddressMap) -> Code {
        let (decoded, calls, rows) = Default::default();
        Code { map, functions, decoded, calls, rows }
    }

    pub fn locate(&self, addr: GuestAddr) -> Option<InFile> {
        let (elf, offset) = self.functions.locate(&self.map, addr)?;
        Some(InFile { address: elf.address_of(offset)?, elf, offset: offset as usize })
    }

    pub fn is_executable(&self, pc: GuestAddr) -> bool {
        self.map.find(pc).is_some_and(|found| found.protection.executable())
    }

    /// Whether `pc` is in a procedure linkage table.
    pub fn is_stub(&self, pc: GuestAddr) -> bool {
        self.functions.is_stub(&self.map, pc)
    }

    pub fn is_tail_jump(&self, pc: GuestAddr, target: GuestAddr) -> bool {
        self.functions.is_tail_jump(&self.map, pc, target)
    }

    /// Whether the function has nothing on the stack at `pc`.
    pub fn has_bare_frame(&self, pc: GuestAddr) -> bool {
        self.functions.return_slot(&self.map, pc) == Some((Gpr::STACK_POINTER, 0))
    }

    /// Whether `pc` is in rr's own library, which enters and leaves by jumps that look like calls. `None` if
    /// it is in no file.
    pub fn is_in_rr(&self, pc: GuestAddr) -> Option<bool> {
        let (file, _) = self.locate(pc).and(self.map.file_at(pc))?;
        let name = self.functions.trace.original_path(file)?.file_name().unwrap_or_default();
        Some(name.as_encoded_bytes().starts_with(b"librrp"))
    }

    pub(super) fn unwind_row(&mut self, pc: GuestAddr) -> Option<Rc<UnwindRow>> {
        let InFile { elf, address, .. } = self.locate(pc)?;
        self.rows
            .entry(self.map.file_at(pc)?)
            .or_insert_with(|| UnwindRow::read(elf, address).map(Rc::new))
            .clone()
    }

    /// The instruction at `pc`. Code with no file is fetched with `read`, which says how much it got.
    pub fn instruction(&mut self, pc: GuestAddr, read: impl FnOnce(&mut [u8]) -> usize) -> Rc<Decoded> {
        let key = (pc, self.map.file_at(pc).map(|(file, _)| file));
        if let Some(known) = self.decoded.get(&key) {
            return known.clone();
        }
        let decoded = Rc::new(match self.locate(pc) {
            Some(InFile { elf, offset, .. }) => Decoded::new(elf.bytes.get(offset..).unwrap_or_default(), pc),
            None => {
                let mut bytes = [0; LONGEST_INSTRUCTION];
                let len = read(&mut bytes);
                Decoded::new(&bytes[..len], pc)
            }
        });
        if !decoded.encoding().is_invalid() {
            self.decoded.insert(key, decoded.clone());
        }
        decoded
    }

    /// The function around `pc`, as the unwind tables have it.
    pub fn function(&self, pc: GuestAddr) -> Option<Range<GuestAddr>> {
        let InFile { elf, address, .. } = self.locate(pc)?;
        let ((function, _), bias) = (elf.function(address)?, pc.0.wrapping_sub(address));
        Some(GuestAddr(function.start.wrapping_add(bias))..GuestAddr(function.end.wrapping_add(bias)))
    }

    /// The instructions of the function around `pc`.
    pub fn sweep(&self, pc: GuestAddr) -> Option<Vec<Instruction>> {
        let function = self.function(pc)?;
        let InFile { elf, offset, .. } = self.locate(function.start)?;
        let bytes = elf.bytes.get(offset..)?.get(..function.end.offset_from(function.start) as usize)?;
        Some(Decoder::with_ip(64, bytes, function.start.0, DecoderOptions::NONE).into_iter().collect())
    }

    /// The call that returns to `address`, if there is one.
    pub fn call_before(&mut self, address: GuestAddr) -> Option<Instruction> {
        let inside = GuestAddr(address.0.wrapping_sub(1));
        let key = (address, self.map.file_at(inside).map(|(file, _)| file));
        if let Some(known) = self.calls.get(&key) {
            return *known;
        }
        // Decoding backward is ambiguous, and a breakpoint inside an instruction would spoil the replay.
        let call = self.sweep(inside).into_iter().flatten().find(|found| found.next_ip() == address.0);
        *self.calls.entry(key).or_insert(call.filter(is_call))
    }
}

pub(super) fn is_call(instruction: &Instruction) -> bool {
    instruction.is_call_near() || instruction.is_call_near_indirect()
}

/// Whether it is a jump that may leave `function`.
pub fn leaves(jump: &Instruction, function: &Range<GuestAddr>) -> bool {
    jump.is_jmp_near_indirect()
        || ((jump.is_jmp_short_or_near() || jump.is_jcc_short_or_near())
            && !function.contains(&GuestAddr(jump.near_branch_target())))
}
