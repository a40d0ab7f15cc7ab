//! A syscall's buffers: moving them to scratch memory, and finding what the kernel wrote in them.

use std::ops::Range;

use raconteur_core::model::{AddrRange, GuestAddr, PAGE_SIZE};

/// Buffers up to this size keep their contents when redirected, so that padding which the kernel
/// skips is copied back unchanged.
const PREFILL_LIMIT: u64 = PAGE_SIZE;

/// ERESTARTSYS to ERESTART_RESTARTBLOCK, which only a tracer sees (include/linux/errno.h).
const RESTART_CODES: Range<i64> = 512..517;

const MAX_ERRNO: i64 = 4095;

/// The memory of the process that makes the call.
pub trait GuestMemory {
    /// Reads until the first byte that cannot be read, and returns how many were.
    fn read(&self, addr: GuestAddr, buf: &mut [u8]) -> usize;

    /// How many of the `len` bytes at `addr` the kernel could write before it faulted. Unless
    /// overridden, whatever can be read is taken to be writable.
    fn writable(&self, addr: GuestAddr, len: u64) -> u64 {
        let mut done = 0;
        while done < len && self.read(addr + done, &mut [0]) == 1 {
            done += PAGE_SIZE - (addr + done).0 % PAGE_SIZE;
        }
        done.min(len)
    }
}

/// What to do about a syscall that is about to be made.
#[derive(Debug)]
pub enum Plan {
    /// Make it: its outputs are known.
    Run(ListedCall),
    /// Don't make it, and return `-errno`, so that the program takes its other path. `case` names the
    /// use that is declined, of a syscall that has many.
    Decline { errno: i32, case: Option<&'static str> },
    /// It can be neither recorded nor declined. The text completes "cannot record".
    Refuse(&'static str),
    /// Its outputs are not known, so they must be found by comparing memory.
    Unlisted,
}

impl Plan {
    pub(super) fn decline(case: &'static str, errno: i32) -> Plan {
        Plan::Decline { errno, case: Some(case) }
    }
}

/// One syscall, with the buffers that it may write.
#[derive(Clone, Debug, Default)]
pub struct ListedCall {
    pub(super) args: [u64; 6],
    /// It may wait for another thread or process, or for long.
    pub may_block: bool,
    /// It may cut a file that it names by a path.
    pub may_truncate: bool,
    /// Its result may count bytes that it threw away.
    pub(super) may_discard: bool,
    /// As when part of a buffer cannot be written. The kernel then leaves bytes in the others that it does not count.
    pub(super) may_fail_midway: bool,
    /// A buffer comes after the one that points to it.
    pub(super) buffers: Vec<Buffer>,
    pub written_to: Option<WriteTo>,
    pub read_from: Option<ReadFrom>,
}

/// How to make a call so that its outputs go to scratch memory.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Redirect {
    pub args: [u64; 6],
    /// To be written before the call. All lie in the scratch memory.
    pub writes: Vec<(GuestAddr, Vec<u8>)>,
}

/// The descriptor whose file a call writes or changes.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct WriteTo {
    pub fd: i32,
    /// Where a positioned write goes.
    pub offset: Option<u64>,
    pub source: DataSource,
}

/// Where written bytes come from. The call's result says how many there were.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum DataSource {
    /// These ranges, one after the other.
    Memory(Vec<AddrRange>),
    /// Another descriptor: from `offset`, or else from its position before the call.
    File { fd: i32, offset: Option<u64> },
    /// The file changes, but no stream of bytes goes to it.
    None,
}

/// The descriptor that a call reads: from `offset`, or else from its position before the call.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct ReadFrom {
    pub fd: i32,
    pub offset: Option<u64>,
}

#[derive(Clone, Debug)]
pub(super) struct Buffer {
    pub range: AddrRange,
    pub pointer: Pointer,
    pub when: When,
    pub extent: Extent,
    /// What the kernel will find there. Kept for buffers that it reads, and for small redirected ones.
    pub before: Option<Vec<u8>>,
    pub scratch: Option<GuestAddr>,
}

/// How the kernel finds a buffer.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Pointer {
    Argument(usize),
    BufferField(BufferField),
    /// The address itself has a meaning, so the buffer cannot be moved.
    Fixed,
}

/// A place in another buffer of the call.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct BufferField {
    pub buffer: usize,
    pub offset: u64,
}

/// For which results a buffer's extent is written. For the others, only changes are reported.
#[derive(Clone, Copy, Debug)]
pub(super) enum When {
    /// The result is this or more.
    AtLeast(i64),
    Interrupted,
    Always,
}

/// Which bytes of a buffer are written.
#[derive(Clone, Debug)]
pub(super) enum Extent {
    /// None: it is here because it points to other buffers.
    Nothing,
    Whole,
    /// These offsets.
    Fields(Vec<Range<u64>>),
    /// The first `count * unit + bias` bytes, as far as the buffer goes.
    Counted {
        count: Count,
        unit: u64,
        bias: i64,
    },
    /// Those that differ afterwards.
    Changed,
}

#[derive(Clone, Copy, Debug)]
pub(super) enum Count {
    Result,
    /// A 32-bit number that the kernel stores.
    Stored(BufferField),
}

impl ListedCall {
    pub fn buffers(&self) -> impl Iterator<Item = AddrRange> {
        self.buffers.iter().map(|buffer| buffer.range)
    }

    /// The buffers that the bytes of a read go to, in order.
    pub fn payload(&self) -> Vec<AddrRange> {
        let is_counted =
            |buffer: &&Buffer| matches!(buffer.extent, Extent::Counted { count: Count::Result, .. });
        self.buffers
            .iter()
            .filter(is_counted)
            .filter(|_| !self.may_discard)
            .map(|buffer| buffer.range)
            .collect()
    }

    /// The bytes that [`ListedCall::redirect`] needs.
    pub fn scratch_len(&self) -> u64 {
        let movable = self.buffers.iter().filter(|buffer| buffer.pointer != Pointer::Fixed);
        movable.map(|buffer| buffer.range.len() + buffer.alignment()).sum()
    }

    /// Sends the outputs to `scratch`, so that threads which run meanwhile don't see them arrive.
    /// A buffer on which the kernel would fault stays where it is, and still gives `EFAULT`.
    pub fn redirect(&mut self, scratch: GuestAddr, memory: &dyn GuestMemory) -> Redirect {
        let mut args = self.args;
        let mut free = scratch;
        for index in 0..self.buffers.len() {
            let (earlier, rest) = self.buffers.split_at_mut(index);
            let buffer = &mut rest[0];
            if !buffer.is_accessible(memory) {
                continue;
            }
            let place = GuestAddr(free.0.next_multiple_of(buffer.alignment()));
            match buffer.pointer {
                Pointer::Argument(argument) => args[argument] = place.0,
                Pointer::BufferField(field) if earlier[field.buffer].scratch.is_some() => {
                    earlier[field.buffer].set_pointer(field.offset, place);
                }
                Pointer::BufferField(_) | Pointer::Fixed => continue,
            }
            if buffer.before.is_some() || buffer.range.len() <= PREFILL_LIMIT {
                buffer.before = Some(read_up_to(memory, buffer.range));
            }
            buffer.scratch = Some(place);
            free = place + buffer.range.len();
        }
        let writes = self.buffers.iter().filter_map(|b| Some((b.scratch?, b.before.clone()?))).collect();
        Redirect { args, writes }
    }

    /// After the call: the program's own addresses, and the bytes that they must now hold.
    pub fn outputs(&self, result: i64, memory: &dyn GuestMemory) -> Vec<(GuestAddr, Vec<u8>)> {
        let mut outputs = Vec::new();
        for buffer in &self.buffers {
            // A poll of a thousand descriptors has as many parts, so they are read at once.
            let parts = self.written_offsets(buffer, result, memory);
            let len = parts.iter().map(|part| part.end).max().unwrap_or(0);
            let mut bytes = read_up_to(memory, AddrRange::new(buffer.place(), len));
            for part in &parts {
                let written = match parts.len() {
                    1 if part.start == 0 => std::mem::take(&mut bytes),
                    _ => bytes.iter().take(part.end as usize).skip(part.start as usize).copied().collect(),
                };
                outputs.extend((!written.is_empty()).then_some((buffer.range.start + part.start, written)));
            }
        }
        outputs
    }

    /// Memory that cannot be redirected, and that may change while the call blocks.
    pub fn in_place(&self) -> Vec<AddrRange> {
        let fixed = self.buffers.iter().filter(|buffer| buffer.pointer == Pointer::Fixed);
        fixed.map(|buffer| AddrRange::new(buffer.range.start, buffer.known_len())).collect()
    }

    /// How many bytes of memory it offers to a descriptor.
    pub fn written_len(&self) -> u64 {
        let Some(WriteTo { source: DataSource::Memory(parts), .. }) = &self.written_to else { return 0 };
        parts.iter().map(|part| part.len()).fold(0, u64::saturating_add)
    }

    /// For a call that was looked up only after it was made: its buffers no longer show what they held before.
    pub fn in_hindsight(mut self) -> ListedCall {
        self.buffers.iter_mut().for_each(|buffer| buffer.before = None);
        self
    }

    /// Notes that the file it writes is the process's own memory, from `start` on.
    pub fn lands_in_memory(&mut self, start: GuestAddr) {
        let range = AddrRange::new(start, self.written_len());
        let (pointer, when) = (Pointer::Fixed, When::AtLeast(0));
        let extent = Extent::Counted { count: Count::Result, unit: 1, bias: 0 };
        self.buffers.push(Buffer { range, pointer, when, extent, before: Some(Vec::new()), scratch: None });
        self.may_block = false;
    }

    fn written_offsets(&self, buffer: &Buffer, result: i64, memory: &dyn GuestMemory) -> Vec<Range<u64>> {
        let first = |len: u64| Vec::from_iter(Some(0..len.min(buffer.range.len())));
        let faulted = result == -i64::from(libc::EFAULT);
        match &buffer.extent {
            Extent::Nothing => Vec::new(),
            Extent::Changed => buffer.changes(memory),
            // The kernel copies until it faults, and does not say how far it came.
            _ if faulted && buffer.before.is_none() && buffer.scratch.is_none() => {
                first(memory.writable(buffer.range.start, buffer.range.len()))
            }
            _ if faulted || !buffer.when.holds(result) => buffer.changes(memory),
            Extent::Whole => first(u64::MAX),
            Extent::Fields(fields) => fields.clone(),
            Extent::Counted { .. } if self.may_discard && buffer.changes(memory).is_empty() => Vec::new(),
            Extent::Counted { count, unit, bias } => {
                let len =
                    self.count(*count, result, memory).saturating_mul(*unit).saturating_add_signed(*bias);
                // A pipe or a socket does not count the piece in which it faulted, though some of it arrived.
                let is_known = buffer.scratch.is_none() || self.may_fail_midway;
                let changes = if is_known { buffer.changes(memory) } else { Vec::new() };
                let uncounted = changes.into_iter().filter(|run| run.end > len);
                first(len).into_iter().chain(uncounted.map(|run| run.start.max(len)..run.end)).collect()
            }
        }
    }

    fn count(&self, count: Count, result: i64, memory: &dyn GuestMemory) -> u64 {
        match count {
            Count::Result => result as u64,
            Count::Stored(BufferField { buffer, offset }) => {
                let mut stored = [0; 4];
                memory.read(self.buffers[buffer].place() + offset, &mut stored);
                u32::from_le_bytes(stored).into()
            }
        }
    }
}

impl Buffer {
    /// Where the kernel is told that it is.
    fn place(&self) -> GuestAddr {
        self.scratch.unwrap_or(self.range.start)
    }

    fn known_len(&self) -> u64 {
        self.before.as_ref().map_or(self.range.len(), |before| before.len() as u64)
    }

    /// O_DIRECT reads need the alignment that the program gave them.
    fn alignment(&self) -> u64 {
        let natural = 1 << self.range.start.0.trailing_zeros().min(PAGE_SIZE.ilog2());
        natural.min(self.range.len().next_power_of_two()).max(8)
    }

    fn is_accessible(&self, memory: &dyn GuestMemory) -> bool {
        let len = self.range.len();
        self.known_len() == len
            && (matches!(self.extent, Extent::Nothing) || memory.writable(self.range.start, len) == len)
    }

    fn set_pointer(&mut self, offset: u64, target: GuestAddr) {
        let at = offset as usize;
        if let Some(field) = self.before.as_mut().and_then(|bytes| bytes.get_mut(at..at + 8)) {
            field.copy_from_slice(&target.0.to_le_bytes());
        }
    }

    /// The runs of bytes that are not what they were, if that is known.
    fn changes(&self, memory: &dyn GuestMemory) -> Vec<Range<u64>> {
        let Some(before) = &self.before else { return Vec::new() };
        let after = read_up_to(memory, AddrRange::new(self.place(), before.len() as u64));
        let mut runs: Vec<Range<u64>> = Vec::new();
        for (offset, _) in (0..).zip(before.iter().zip(&after)).filter(|(_, (old, new))| old != new) {
            match runs.last_mut() {
                Some(run) if run.end == offset => run.end += 1,
                _ => runs.push(offset..offset + 1),
            }
        }
        runs
    }
}

impl When {
    fn holds(self, result: i64) -> bool {
        match self {
            // Some results that look negative are not errors, such as that of times(2).
            When::AtLeast(least) => result >= least || result < -MAX_ERRNO,
            When::Interrupted => {
                result == -i64::from(libc::EINTR) || RESTART_CODES.contains(&result.saturating_neg())
            }
            When::Always => true,
        }
    }
}

/// As much of the range's start as can be read.
pub(super) fn read_up_to(memory: &dyn GuestMemory, range: AddrRange) -> Vec<u8> {
    let mut bytes = vec![0; range.len() as usize];
    if !bytes.is_empty() {
        let read = memory.read(range.start, &mut bytes);
        bytes.truncate(read);
    }
    bytes
}
