//! The words in which the table's rows are written.

use std::cell::RefCell;
use std::ops::Range;

use raconteur_core::model::{AddrRange, GuestAddr};

use super::call::{
    Buffer, BufferField, Count, DataSource, Extent, GuestMemory, ListedCall, Plan, Pointer, ReadFrom, When,
    WriteTo, read_up_to,
};

pub const INT: u64 = 4;
pub const LONG: u64 = 8;
/// Also the size of a `timeval`.
pub const TIMESPEC: u64 = 16;

const IOVEC: u64 = 16;
const IOV_MAX: u64 = 1024;
/// No call transfers more (read(2), "Notes").
const MAX_TRANSFER: u64 = 0x7fff_f000;
/// The most that is kept of a buffer's earlier contents.
const MAX_SNAPSHOT: u64 = 1 << 24;
/// A length past this is cut to what can be written, before scratch memory is asked for.
const PLAUSIBLE_LEN: u64 = 1 << 20;

/// A pointer that the program passed, and where the kernel finds it.
#[derive(Clone, Copy)]
pub struct UserPointer {
    pub addr: GuestAddr,
    pub pointer: Pointer,
}

/// Describes a [`ListedCall`]. Methods name arguments by their position, from 0, and ignore null pointers.
/// Its copies all describe the same call, so a row can look at the arguments as it goes.
#[derive(Clone, Copy)]
pub struct CallBuilder<'a> {
    pub args: [u64; 6],
    pub memory: &'a dyn GuestMemory,
    pub call: &'a RefCell<ListedCall>,
}

impl CallBuilder<'_> {
    pub fn run(self) -> Plan {
        let mut call = ListedCall { args: self.args, ..self.call.take() };
        let counted =
            call.buffers.iter_mut().filter(|buffer| matches!(buffer.extent, Extent::Counted { .. }));
        counted.filter(|_| call.may_fail_midway).for_each(|buffer| self.keep_contents(buffer));
        Plan::Run(call)
    }

    pub fn arg(&self, argument: usize) -> u64 {
        self.args[argument]
    }

    /// An `int` argument: the upper half of its register is ignored.
    pub fn int(&self, argument: usize) -> i32 {
        self.arg(argument) as i32
    }

    /// An `int` argument that counts something. The kernel rejects a negative one.
    pub fn count(&self, argument: usize) -> u64 {
        self.int(argument).max(0) as u64
    }

    pub fn has_flag(&self, argument: usize, flag: i32) -> bool {
        self.int(argument) & flag != 0
    }

    pub fn load_u64(&self, addr: GuestAddr) -> Option<u64> {
        let mut bytes = [0; 8];
        (addr.0 != 0 && self.memory.read(addr, &mut bytes) == 8).then(|| u64::from_le_bytes(bytes))
    }

    /// An `int` in memory that counts something, or 0 where the kernel would reject it.
    pub fn load_count(&self, addr: GuestAddr) -> u64 {
        (self.load_u32(addr) as i32).max(0) as u64
    }

    /// 0 if it cannot be read.
    pub fn load_u32(&self, addr: GuestAddr) -> u64 {
        let mut bytes = [0; 4];
        let read = addr.0 != 0 && self.memory.read(addr, &mut bytes) == 4;
        if read { u32::from_le_bytes(bytes).into() } else { 0 }
    }

    pub fn at(&self, argument: usize) -> UserPointer {
        UserPointer { addr: GuestAddr(self.arg(argument)), pointer: Pointer::Argument(argument) }
    }

    /// The pointer that a field holds.
    pub fn behind(&self, field: BufferField) -> UserPointer {
        let addr = self.load_u64(self.address_of(field)).unwrap_or(0);
        UserPointer { addr: GuestAddr(addr), pointer: Pointer::BufferField(field) }
    }

    pub fn address_of(&self, field: BufferField) -> GuestAddr {
        self.call.borrow().buffers[field.buffer].range.start + field.offset
    }

    /// Adds a buffer that the kernel only writes, and returns its index.
    pub fn add_output(&self, place: UserPointer, len: u64, when: When, extent: Extent) -> Option<usize> {
        if place.addr.0 == 0 || len == 0 {
            return None;
        }
        let mut len = len.min(MAX_TRANSFER);
        let mut pointer = place.pointer;
        let writable = self.memory.writable(place.addr, len);
        let mut call = self.call.borrow_mut();
        call.may_fail_midway |= writable < len;
        if writable < len && len > PLAUSIBLE_LEN {
            (len, pointer) = (writable, Pointer::Fixed);
        }
        let range = AddrRange::new(place.addr, len);
        call.buffers.push(Buffer { range, pointer, when, extent, before: None, scratch: None });
        Some(call.buffers.len() - 1)
    }

    /// Adds a buffer that the kernel also reads, and returns its index. What changes in it is
    /// found even if the call fails.
    pub fn add_in_out(&self, place: UserPointer, len: u64, when: When, extent: Extent) -> Option<usize> {
        let index = self.add_output(place, len, when, extent)?;
        self.keep_contents(&mut self.call.borrow_mut().buffers[index]);
        Some(index)
    }

    fn keep_contents(&self, buffer: &mut Buffer) {
        let kept = AddrRange::new(buffer.range.start, buffer.range.len().min(MAX_SNAPSHOT));
        buffer.before = Some(read_up_to(self.memory, kept));
    }

    /// The buffers that have been added may be left alone, whatever the result says.
    pub fn discards_if(self, condition: bool) -> Self {
        let mut call = self.call.borrow_mut();
        call.may_discard = condition;
        call.buffers.iter_mut().filter(|_| condition).for_each(|buffer| self.keep_contents(buffer));
        self
    }

    /// Adds an array of `iovec`s, over which `count` bytes are spread in order.
    pub fn add_vector(&self, place: UserPointer, entries: u64, when: When, count: Count) {
        let parts = self.iovecs(place.addr, entries);
        let len = parts.len() as u64 * IOVEC;
        let Some(array) = self.add_in_out(place, len, when, Extent::Nothing) else { return };
        let mut earlier = 0;
        for (index, part) in (0..).zip(parts) {
            let pointer = Pointer::BufferField(BufferField { buffer: array, offset: index * IOVEC });
            let len = part.len().min(MAX_TRANSFER - earlier);
            let extent = Extent::Counted { count, unit: 1, bias: -(earlier as i64) };
            self.fails_midway_if(part.start.0 == 0 && len > 0);
            self.add_output(UserPointer { addr: part.start, pointer }, len, when, extent);
            earlier += len;
        }
    }

    /// The ranges of an array of `iovec`s, or none where the kernel would reject it.
    pub fn iovecs(&self, addr: GuestAddr, entries: u64) -> Vec<AddrRange> {
        if entries > IOV_MAX {
            return Vec::new();
        }
        let bytes = read_up_to(self.memory, AddrRange::new(addr, entries * IOVEC));
        if bytes.len() as u64 != entries * IOVEC {
            return Vec::new();
        }
        let words: Vec<u64> = bytes.as_chunks().0.iter().map(|word| u64::from_le_bytes(*word)).collect();
        words.as_chunks().0.iter().map(|&[base, len]| AddrRange::new(GuestAddr(base), len)).collect()
    }

    pub fn blocks(self) -> Self {
        self.blocks_if(true)
    }

    pub fn blocks_if(self, condition: bool) -> Self {
        self.call.borrow_mut().may_block = condition;
        self
    }

    /// The kernel will find an argument bad only when it has written to other buffers.
    pub fn fails_midway_if(self, condition: bool) -> Self {
        self.call.borrow_mut().may_fail_midway |= condition;
        self
    }

    pub fn truncates_if(self, condition: bool) -> Self {
        self.call.borrow_mut().may_truncate = condition;
        self
    }

    /// On success, all `len` bytes are written.
    pub fn out(self, argument: usize, len: u64) -> Self {
        self.out_when(When::AtLeast(0), argument, len)
    }

    pub fn out_when(self, when: When, argument: usize, len: u64) -> Self {
        self.add_output(self.at(argument), len, when, Extent::Whole);
        self
    }

    /// The result counts the items of `unit` bytes that were written, of at most `capacity`.
    pub fn out_items(self, argument: usize, capacity: u64, unit: u64) -> Self {
        let extent = Extent::Counted { count: Count::Result, unit, bias: 0 };
        self.add_output(self.at(argument), capacity.saturating_mul(unit), When::AtLeast(0), extent);
        self
    }

    /// The result counts the bytes that were written, and the next argument is the buffer's size.
    pub fn out_bytes(self, argument: usize) -> Self {
        self.out_items(argument, self.arg(argument + 1), 1)
    }

    /// The result counts the bytes written through these `iovec`s. The next argument counts those.
    pub fn out_vector(self, argument: usize) -> Self {
        let entries = u64::from(self.arg(argument + 1) as u32);
        self.add_vector(self.at(argument), entries, When::AtLeast(0), Count::Result);
        self
    }

    /// All `len` bytes are read, and on success written.
    pub fn in_out(self, argument: usize, len: u64) -> Self {
        self.add_in_out(self.at(argument), len, When::AtLeast(0), Extent::Whole);
        self
    }

    /// All `len` bytes are read, and on success these fields are written.
    pub fn in_out_fields(self, argument: usize, len: u64, fields: Vec<Range<u64>>) -> Self {
        self.add_in_out(self.at(argument), len, When::AtLeast(0), Extent::Fields(fields));
        self
    }

    /// Any of the `len` bytes may be written, whatever the result.
    pub fn may_change(self, argument: usize, len: u64) -> Self {
        self.add_in_out(self.at(argument), len, When::Always, Extent::Changed);
        self
    }

    /// The same, for memory that cannot be redirected.
    pub fn may_change_in_place(self, range: AddrRange) -> Self {
        let place = UserPointer { addr: range.start, pointer: Pointer::Fixed };
        self.add_in_out(place, range.len(), When::Always, Extent::Changed);
        self
    }

    /// The same, for a buffer that the structure at `argument` points to from `offset`.
    pub fn may_change_behind(self, argument: usize, offset: u64, len: u64) -> Self {
        let addr = self.load_u64(self.at(argument).addr + offset).unwrap_or(0);
        self.may_change_in_place(AddrRange::new(GuestAddr(addr), len.min(MAX_TRANSFER)))
    }

    /// A futex word, which the kernel knows by its address. It is always reported: other threads
    /// may have changed it meanwhile, so its earlier value proves nothing.
    pub fn futex_word(self, argument: usize) -> Self {
        self.futex_word_at(self.at(argument).addr)
    }

    pub fn futex_word_at(self, addr: GuestAddr) -> Self {
        self.add_output(UserPointer { addr, pointer: Pointer::Fixed }, INT, When::Always, Extent::Whole);
        self
    }

    /// The call reads the descriptor in its first argument.
    pub fn reads(self, offset: Option<u64>) -> Self {
        self.call.borrow_mut().read_from = Some(ReadFrom { fd: self.int(0), offset });
        self
    }

    /// The call writes or changes the file of this descriptor.
    pub fn writes(self, argument: usize, source: DataSource) -> Self {
        self.writes_at(argument, None, source)
    }

    pub fn writes_at(self, argument: usize, offset: Option<u64>, source: DataSource) -> Self {
        self.call.borrow_mut().written_to = Some(WriteTo { fd: self.int(argument), offset, source });
        self
    }

    /// The bytes at this argument, whose number the next one gives.
    pub fn bytes_at(&self, argument: usize) -> DataSource {
        DataSource::Memory(vec![AddrRange::new(self.at(argument).addr, self.arg(argument + 1))])
    }
}
