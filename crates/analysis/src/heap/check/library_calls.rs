//! What one call to a library touches through the address of a variable.
//!
//! A library reaches a buffer with many instructions, from both ends and out of order, so its accesses
//! are gathered into stretches until the call returns. The longest stretch is taken for the buffer.
//!
//! Any function that writes through such an address is followed from that write on. Only the functions in
//! [`BUFFER_ARGUMENT`] are followed when they read, since string routines read ahead on purpose, or when the
//! kernel does the work, since its accesses have no pointer to go by.

use raconteur_core::arch::Decoded;
use raconteur_core::model::{Gpr, GuestAddr, ThreadId, Tick};
use raconteur_core::symbols::Symbols;
use raconteur_core::symbols::runtime_names::{BUFFER_ARGUMENT, BufferArgument};
use raconteur_core::timeline::{AccessSpan, Context, MemoryAccess, Storage, TakenAddress};
use rustc_hash::FxHashMap;

use super::spans::LARGEST_FRAME;

/// A copy touches a few stretches at once: its head, its tail, and what lies between.
const MAX_STRETCHES: usize = 16;
/// A call that lasts, such as an event loop's, meets ever more variables. The oldest are closed.
const MAX_OPEN: usize = 16;

/// An open call, and one taken address that it works on.
struct BufferCall {
    taken: TakenAddress,
    writes: bool,
    /// The function is one of [`BUFFER_ARGUMENT`], so what it touches near the address is the
    /// buffer, unless another taken address leads there.
    is_listed: bool,
    thread: ThreadId,
    call: Tick,
    site: GuestAddr,
    depth: usize,
    /// Where the call put its return address.
    floor: Option<GuestAddr>,
    stretches: Vec<AccessSpan>,
}

pub struct LibraryCalls<'a> {
    symbols: &'a Symbols,
    /// For each call instruction, the buffers that its function takes.
    buffers: FxHashMap<GuestAddr, Vec<BufferArgument>>,
    open: Vec<BufferCall>,
}

impl<'a> LibraryCalls<'a> {
    pub fn new(symbols: &'a Symbols) -> LibraryCalls<'a> {
        LibraryCalls { symbols, buffers: FxHashMap::default(), open: Vec::new() }
    }

    /// A `call` is about to run. `address_in` looks into a register.
    pub fn begin(
        &mut self,
        decoded: &Decoded,
        context: &Context<'_>,
        address_in: impl Fn(Gpr) -> Option<TakenAddress>,
    ) {
        if Gpr::CALL_ARGUMENTS[..2].iter().all(|&gpr| address_in(gpr).is_none()) {
            return;
        }
        let (site, call, symbols) = (decoded.pc(), context.tick, self.symbols);
        let buffers = self.buffers.entry(site).or_insert_with(|| {
            let target = decoded.target();
            let name = symbols.callee(site, target, call).filter(|_| !symbols.is_user(target, call));
            let name = name.unwrap_or_default();
            BUFFER_ARGUMENT.rows().filter(|(_, names)| names.has(&name)).map(|(buffer, _)| buffer).collect()
        });
        for &BufferArgument { position, is_written: writes } in &*buffers {
            self.open.extend(address_in(Gpr::CALL_ARGUMENTS[position]).map(|taken| BufferCall {
                taken,
                writes,
                is_listed: true,
                thread: context.thread,
                call,
                site,
                depth: context.frames().len(),
                floor: None,
                stretches: Vec::new(),
            }));
        }
    }

    /// A library writes through `taken`, within the user's open call at `depth`.
    pub fn adopt(&mut self, taken: TakenAddress, access: MemoryAccess, depth: usize, context: &Context<'_>) {
        let (thread, frame) = (context.thread, context.frames()[depth]);
        let is_open = |open: &BufferCall| {
            open.writes && open.thread == thread && open.taken == taken && open.depth >= depth
        };
        if !self.open.iter().any(is_open) {
            let mut open = BufferCall {
                taken,
                writes: true,
                is_listed: false,
                thread,
                call: frame.tick,
                site: frame.site,
                depth,
                floor: Some(frame.return_slot),
                stretches: Vec::new(),
            };
            open.note(access, Some(taken));
            self.open.push(open);
        }
    }

    /// `through` is the taken address that the access's pointer is known to have come from.
    pub fn note(&mut self, access: MemoryAccess, thread: ThreadId, through: Option<TakenAddress>) {
        for open in &mut self.open {
            if open.call == access.tick {
                open.floor = open.floor.or(access.writes.then_some(access.range.start));
            } else if open.thread == thread && open.writes == access.writes {
                open.note(access, through);
            }
        }
    }

    /// The site and the buffer of a call that is over, now that `thread` has `depth` calls open.
    pub fn next_closed(&mut self, thread: ThreadId, depth: usize) -> Option<(GuestAddr, AccessSpan)> {
        loop {
            let returned = self.open.iter().position(|open| open.thread == thread && depth <= open.depth);
            let closed = returned.or((self.open.len() > MAX_OPEN).then_some(0))?;
            if let Some(buffer) = self.open.remove(closed).buffer() {
                return Some(buffer);
            }
        }
    }

    /// The same for all that are open.
    pub fn close_all(&mut self) -> Vec<(GuestAddr, AccessSpan)> {
        self.open.drain(..).filter_map(BufferCall::buffer).collect()
    }
}

impl BufferCall {
    fn buffer(self) -> Option<(GuestAddr, AccessSpan)> {
        Some((self.site, self.stretches.into_iter().max_by_key(|stretch| stretch.extent.len())?))
    }

    fn note(&mut self, access: MemoryAccess, through: Option<TakenAddress>) {
        let range = access.range;
        // The function has frames of its own below the caller's, and globals of its own.
        let is_near = match self.taken.storage {
            Storage::Global(address) => {
                range.start >= address && range.start.offset_from(address) < LARGEST_FRAME
            }
            Storage::Frame { return_slot } => {
                return_slot.0.abs_diff(range.start.0) < LARGEST_FRAME
                    && self.floor.is_some_and(|floor| range.start > floor)
            }
        };
        let touches =
            |stretch: &AccessSpan| stretch.extent.start <= range.end && range.start <= stretch.extent.end;
        // `sscanf` may fill two neighbours, and `fgets` a buffer that `setvbuf` gave its stream. A pointer
        // that was rounded, as `memcpy`'s is, has lost its provenance.
        let is_for_buffer = match through {
            _ if access.by_kernel && !self.is_listed => false,
            Some(taken) => taken == self.taken,
            None => self.is_listed || self.stretches.iter().any(touches),
        };
        if !is_near || !is_for_buffer {
            return;
        }
        let mut joined = AccessSpan::new(self.taken, access, Some(self.call));
        for stretch in self.stretches.extract_if(.., |stretch| touches(stretch)) {
            joined.extent = joined.extent.hull(stretch.extent);
            joined.first = std::cmp::min_by_key(joined.first, stretch.first, |access| access.tick);
        }
        if self.stretches.len() < MAX_STRETCHES {
            self.stretches.push(joined);
        }
    }
}
