//! Memory that other processes can change. Processes that have any take turns, and each logs what
//! changed while it was not running.

use raconteur_core::model::{AddrRange, GuestAddr};
use raconteur_core::trace::{Backing, Cause, SharedId};
use rustc_hash::FxHashMap;

use super::space::{Space, differences};
use super::supervisor::Focus;
use super::{Handled, Trouble};

const LIMIT: usize = 1 << 30;
/// A process that is alone compares this much at each turn, for writers outside the recording.
const ALWAYS_COMPARED: u64 = 1 << 20;
const READ_AT_ONCE: u64 = 1 << 20;

/// What a shared object is known by.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Identity {
    /// Device and inode.
    File(u64, u64),
    /// A System V segment.
    Segment(i32),
}

#[derive(Default)]
pub struct SharedObjects {
    known: FxHashMap<Identity, SharedId>,
    count: u32,
    /// Files that have been mapped, but not as shared objects.
    /// Each has the size that it was last seen with.
    pub mapped_privately: FxHashMap<Identity, u64>,
}

impl SharedObjects {
    /// With no identity, a new object.
    pub fn id(&mut self, identity: Option<Identity>) -> SharedId {
        self.count += 1;
        identity.map_or(SharedId(self.count), |identity| {
            *self.known.entry(identity).or_insert(SharedId(self.count))
        })
    }

    pub fn find(&self, identity: Identity) -> Option<SharedId> {
        self.known.get(&identity).copied()
    }

    pub fn has(&self, identity: Identity) -> bool {
        self.known.contains_key(&identity)
    }
}

/// Each shared mapping, as far as its file goes.
pub struct SharedSnapshot(Vec<(GuestAddr, Vec<u8>)>);

impl Space {
    fn shared_ranges(&self) -> impl Iterator<Item = AddrRange> {
        self.map
            .iter()
            .filter(|mapping| matches!(mapping.backing, Backing::Shared { .. }))
            .map(|mapping| mapping.range)
    }

    fn read_shared(&self) -> Handled<SharedSnapshot> {
        let (mut snapshot, mut total) = (Vec::new(), 0);
        for range in self.shared_ranges() {
            let mut bytes = Vec::new();
            for piece in range.pieces(READ_AT_ONCE) {
                let start = bytes.len();
                bytes.resize(start + piece.len() as usize, 0);
                let quickly = self.memory.read(piece.start, &mut bytes[start..]);
                let read = quickly
                    + self.memory.read_protected(piece.start + quickly as u64, &mut bytes[start + quickly..]);
                bytes.truncate(start + read);
                total += read;
                if total > LIMIT {
                    return Err(Trouble::Unsupported(
                        "a process with more than 1 GiB of shared memory".into(),
                    ));
                }
                if read < piece.len() as usize {
                    break;
                }
            }
            snapshot.push((range.start, bytes));
        }
        Ok(SharedSnapshot(snapshot))
    }

    /// Notes what its shared memory holds, while nobody else can be changing it.
    pub fn remember_shared(&mut self) -> Handled {
        self.shared_snapshot = self.sharing.then(|| self.read_shared()).transpose()?;
        Ok(())
    }
}

impl Focus<'_, '_> {
    /// After the mappings have changed.
    pub fn note_sharing(&mut self) {
        let is_sharing = self.space.shared_ranges().count() > 0;
        match (std::mem::replace(&mut self.space.sharing, is_sharing), is_sharing) {
            (true, false) => self.all.shared_turn = None,
            (false, true) if self.all.shared_turn.is_none() => self.all.shared_turn = Some(self.space.stream),
            // Replay has zeros there for now, and the contents are logged when its turn comes.
            (false, true) => self.space.shared_snapshot = Some(SharedSnapshot(Vec::new())),
            _ => {}
        }
    }

    /// Logs what a file has put in `range`, unless that must wait for the turn.
    pub fn log_filled(&mut self, range: AddrRange) -> Handled {
        match self.space.shared_snapshot {
            Some(_) => Ok(()),
            None => self.space.log_contents(&mut self.all.journal, range),
        }
    }

    /// At the end of its turn.
    pub fn snapshot_shared(&mut self, will_change: bool) -> Handled {
        let is_small = self.space.shared_ranges().map(AddrRange::len).sum::<u64>() <= ALWAYS_COMPARED;
        if will_change || is_small || !self.all.spaces.is_empty() {
            self.space.remember_shared()?;
        }
        Ok(())
    }

    /// At the start of its turn.
    pub fn log_shared_changes(&mut self) -> Handled {
        let Some(SharedSnapshot(before)) = self.space.shared_snapshot.take() else { return Ok(()) };
        let mut writes = Vec::new();
        for (start, mut now) in self.space.read_shared()?.0 {
            let old = before.iter().find(|&&(at, _)| at == start).map_or(&[][..], |(_, old)| old);
            // What a truncation cut off will read as zeros if the file grows again.
            now.resize(now.len().max(old.len()), 0);
            writes.extend(differences(start, old, &now));
        }
        if writes.is_empty() {
            Ok(())
        } else {
            self.space.log(&mut self.all.journal, Cause::External, writes)
        }
    }
}
