//! What the allocators did.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{GuestAddr, Site, ThreadId, Tick};

/// What a call to an allocator did.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
#[non_exhaustive]
pub enum AllocKind {
    /// It handed a chunk out.
    Alloc,
    /// It took a chunk back.
    Free,
}

/// One chunk handed out or taken back. Layers, such as `new` over `malloc`, count once; a
/// `realloc` is a free and an allocation at the same tick.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct AllocEvent {
    /// What the call did.
    pub kind: AllocKind,
    /// The function that the program called, such as `malloc` or `operator delete`.
    pub function: String,
    /// The chunk's first byte.
    pub address: GuestAddr,
    /// The bytes that were asked for.
    pub size: u64,
    /// The tick of the call.
    pub tick: Tick,
    /// The calling thread.
    pub thread: ThreadId,
    /// The user's line that led to the call.
    pub site: Site,
}

/// The life of one allocation. If that began before the trace starts, `allocated_at` is `(before the trace)`,
/// `allocated_tick` is where the chunk is first seen, and `size` is as much as it is known to have had.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Chunk {
    /// Its first byte.
    pub address: GuestAddr,
    /// The bytes that were asked for.
    pub size: u64,
    /// The function that handed it out.
    pub allocator: String,
    /// The user's line that asked for it, outside any wrappers around the allocator.
    pub allocated_at: Site,
    /// The tick of the call to the allocator.
    pub allocated_tick: Tick,
    /// The user's line that freed it, if the run ever did.
    pub freed_at: Option<Site>,
    /// The tick of that call.
    pub freed_tick: Option<Tick>,
}

impl Chunk {
    /// Whether it was allocated before the trace starts.
    pub fn is_inherited(&self) -> bool {
        self.allocated_at == Site::before_trace()
    }

    /// A tick that is this chunk's alone: that of its allocation, or of its free if it is inherited.
    pub fn key(&self) -> Tick {
        self.freed_tick.filter(|_| self.is_inherited()).unwrap_or(self.allocated_tick)
    }

    /// Whether the program owned the chunk at `tick`.
    pub fn is_live_at(&self, tick: Tick) -> bool {
        self.allocated_tick < tick && self.freed_tick.is_none_or(|freed| tick <= freed)
    }
}

/// The heap around a chunk that was used, or freed again, after it was freed.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct HeapContext {
    /// The chunk that the stale pointer came from.
    pub dangling_chunk: Chunk,
    /// The chunks that the same line allocated, in time order: at most 32, around the dangling one.
    pub alloc_site_history: Vec<Chunk>,
    /// How many chunks that line allocated in all.
    pub alloc_site_total: u64,
    /// The ticks from the free to the use.
    pub free_to_use_ticks: u64,
    /// The allocations that took some of the chunk's bytes between the free and the use: the last 32.
    pub reallocs_spanning_gap: Vec<AllocEvent>,
}
