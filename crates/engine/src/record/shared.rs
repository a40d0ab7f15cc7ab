//! Memory that other processes can change. Processes that have any take turns, and each logs what
//! changed while it was not running.

use raconteur_core::model::AddrRange;
use raconteur_core::trace::{Backing, Cause, Mapping};

use super::error::{Handled, StopError};
use super::space::{RememberedShared, Space, differences};
use super::supervisor::StopHandler;

const LIMIT: usize = 1 << 30;
/// A process that is alone compares this much at each turn, for writers outside the recording.
const ALWAYS_COMPARED: u64 = 1 << 20;
const READ_AT_ONCE: u64 = 1 << 20;

impl Space {
    fn shared_mappings(&self) -> impl Iterator<Item = &Mapping> {
        self.map.iter().filter(|mapping| matches!(mapping.backing, Backing::Shared { .. }))
    }

    fn shared_ranges(&self) -> impl Iterator<Item = AddrRange> {
        self.shared_mappings().flat_map(|mapping| self.withheld.rest_of(mapping.range))
    }

    fn read_shared(&self) -> Handled<RememberedShared> {
        let (mut stretches, mut total) = (Vec::new(), 0);
        for range in self.shared_ranges() {
            let mut bytes = Vec::new();
            for piece in range.pieces(READ_AT_ONCE) {
                let start = bytes.len();
                bytes.resize(start + piece.len() as usize, 0);
                let read = self.memory.read_any(piece.start, &mut bytes[start..]);
                bytes.truncate(start + read);
                total += read;
                if total > LIMIT {
                    return Err(StopError::Unsupported(
                        "a process that uses more than 1 GiB of shared memory".into(),
                    ));
                }
                if read < piece.len() as usize {
                    break;
                }
            }
            stretches.push((range.start, bytes));
        }
        Ok(RememberedShared(stretches))
    }

    /// Notes what its shared memory holds, while nobody else can be changing it.
    pub fn remember_shared(&mut self) -> Handled {
        self.remembered_shared = self.sharing.then(|| self.read_shared()).transpose()?;
        Ok(())
    }
}

impl StopHandler<'_, '_> {
    /// After the mappings have changed.
    pub fn note_sharing(&mut self) {
        let is_sharing = self.space.shared_mappings().next().is_some();
        match (std::mem::replace(&mut self.space.sharing, is_sharing), is_sharing) {
            (true, false) => self.all.shared_turn = None,
            (false, true) if self.all.shared_turn.is_none() => self.all.shared_turn = Some(self.space.stream),
            // Replay has zeros there for now, and the contents are logged when its turn comes.
            (false, true) => self.space.remembered_shared = Some(RememberedShared(Vec::new())),
            _ => {}
        }
    }

    /// Logs what a file has put in `range`, unless that must wait for a touch or for the turn.
    pub fn log_filled(&mut self, range: AddrRange) -> Handled {
        if self.withhold(range)? || self.space.remembered_shared.is_some() {
            return Ok(());
        }
        let mut shown = self.space.withheld.rest_of(range).into_iter();
        shown.try_for_each(|part| self.space.log_contents(&mut self.all.events, part))
    }

    /// At the end of its turn.
    pub fn remember_shared_if_needed(&mut self, will_change: bool) -> Handled {
        let is_small = self.space.shared_ranges().map(AddrRange::len).sum::<u64>() <= ALWAYS_COMPARED;
        if will_change || is_small || !self.all.spaces.is_empty() {
            self.space.remember_shared()?;
        }
        Ok(())
    }

    /// At the start of its turn.
    pub fn log_shared_changes(&mut self) -> Handled {
        let Some(RememberedShared(before)) = self.space.remembered_shared.take() else { return Ok(()) };
        let mut writes = Vec::new();
        for (start, mut now) in self.space.read_shared()?.0 {
            let old = before.binary_search_by_key(&start, |&(at, _)| at).map_or(&[][..], |at| &before[at].1);
            // What a truncation cut off will read as zeros if the file grows again.
            now.resize(now.len().max(old.len()), 0);
            writes.extend(differences(start, old, &now));
        }
        if writes.is_empty() { Ok(()) } else { self.log(Cause::External, writes) }
    }
}
