//! The program's instructions, read from its files: rr patches those in memory.

use std::ops::Range;
use std::rc::Rc;

use iced_x86::{Decoder, DecoderOptions, Instruction};
use raconteur_core::arch::{Decoded, LONGEST_INSTRUCTION};
use raconteur_core::model::{AddrRange, GuestAddr, Registers};
use raconteur_core::trace::{AddressMap, Backing, FileId, Trace};
use rustc_hash::FxHashMap;

use super::cfi::UnwindImage;
use crate::functions::FunctionMap;

/// A place in a mapped file.
pub struct InFile {
    pub image: Rc<UnwindImage>,
    pub offset: u64,
    /// Added to an address in the file, this gives the address in memory.
    pub bias: u64,
}

pub struct Code {
    trace: Trace,
    pub functions: FunctionMap,
    images: FxHashMap<FileId, Option<Rc<UnwindImage>>>,
    decoded: FxHashMap<(GuestAddr, Option<FileId>), Rc<Decoded>>,
    calls: FxHashMap<(GuestAddr, Option<FileId>), Option<Instruction>>,
}

impl Code {
    pub fn new(trace: Trace) -> Code {
        let (images, decoded, calls) = Default::default();
        Code { functions: FunctionMap::new(trace.clone()), trace, images, decoded, calls }
    }

    pub fn locate(&mut self, map: &AddressMap, addr: GuestAddr) -> Option<InFile> {
        let (file, offset) = file_at(map, addr)?;
        let read = || UnwindImage::read(self.trace.file(file).ok()?).map(Rc::new);
        let image = self.images.entry(file).or_insert_with(read).clone()?;
        Some(InFile { bias: addr.0.wrapping_sub(image.address_of(offset)?), image, offset })
    }

    /// The instruction at `pc`. Code with no file is fetched with `read`, which says how much it got.
    pub fn instruction(
        &mut self,
        map: &AddressMap,
        pc: GuestAddr,
        read: impl FnOnce(&mut [u8]) -> usize,
    ) -> Rc<Decoded> {
        let key = (pc, file_at(map, pc).map(|(file, _)| file));
        if let Some(known) = self.decoded.get(&key) {
            return known.clone();
        }
        let decoded = Rc::new(match self.locate(map, pc) {
            Some(InFile { image, offset, .. }) => {
                Decoded::new(image.bytes.get(offset as usize..).unwrap_or_default(), pc)
            }
            None => {
                let mut bytes = [0; LONGEST_INSTRUCTION];
                let len = read(&mut bytes);
                Decoded::new(&bytes[..len], pc)
            }
        });
        if !decoded.instruction.is_invalid() {
            self.decoded.insert(key, decoded.clone());
        }
        decoded
    }

    /// The function around `pc`, as the unwind tables have it.
    pub fn function(&mut self, map: &AddressMap, pc: GuestAddr) -> Option<Range<GuestAddr>> {
        let InFile { image, bias, .. } = self.locate(map, pc)?;
        let function = image.function(pc.0.wrapping_sub(bias))?;
        Some(GuestAddr(function.start.wrapping_add(bias))..GuestAddr(function.end.wrapping_add(bias)))
    }

    /// The instructions of the function around `pc`.
    pub fn sweep(&mut self, map: &AddressMap, pc: GuestAddr) -> Option<Vec<Instruction>> {
        let function = self.function(map, pc)?;
        let InFile { image, offset, .. } = self.locate(map, function.start)?;
        let bytes =
            image.bytes.get(offset as usize..)?.get(..function.end.offset_from(function.start) as usize)?;
        Some(Decoder::with_ip(64, bytes, function.start.0, DecoderOptions::NONE).into_iter().collect())
    }

    /// The call that returns to `address`, if there is one.
    pub fn call_before(&mut self, map: &AddressMap, address: GuestAddr) -> Option<Instruction> {
        let inside = GuestAddr(address.0.wrapping_sub(1));
        let key = (address, file_at(map, inside).map(|(file, _)| file));
        if let Some(known) = self.calls.get(&key) {
            return *known;
        }
        // Decoding backward is ambiguous, and a breakpoint inside an instruction would spoil the replay.
        let call = self.sweep(map, inside).into_iter().flatten().find(|found| found.next_ip() == address.0);
        let call = call.filter(|call| call.is_call_near() || call.is_call_near_indirect());
        *self.calls.entry(key).or_insert(call)
    }

    /// Whether the instruction that led to `after` may have written to memory. It errs toward yes.
    pub fn may_have_written(&mut self, map: &AddressMap, after: &Registers, watched: &[AddrRange]) -> bool {
        let is_watched = |range: AddrRange| watched.iter().any(|watch| watch.overlaps(range));
        let Some(InFile { image, offset, .. }) = self.locate(map, after.pc) else { return true };
        let ending_here = |len: usize| {
            let bytes = image.bytes.get((offset as usize).checked_sub(len)?..offset as usize)?;
            let decoded = Decoded::new(bytes, GuestAddr(after.pc.0 - len as u64));
            (!decoded.instruction.is_invalid() && decoded.instruction.len() == len).then_some(decoded)
        };
        let writes = |decoded: Decoded| {
            // These change the registers that form their address.
            decoded.instruction.is_string_instruction()
                || decoded
                    .touches(after, 0)
                    .any(|touch| touch.writes && (touch.reads || is_watched(touch.range)))
        };
        let next = Decoded::new(image.bytes.get(offset as usize..).unwrap_or_default(), after.pc);
        is_watched(AddrRange::new(after.sp(), 8))
            || next.repeats()
            || (1..=LONGEST_INSTRUCTION).filter_map(ending_here).any(writes)
    }
}

fn file_at(map: &AddressMap, addr: GuestAddr) -> Option<(FileId, u64)> {
    let mapping = map.find(addr)?;
    let Backing::File { file, offset } = mapping.backing else { return None };
    Some((file, offset + addr.offset_from(mapping.range.start)))
}
