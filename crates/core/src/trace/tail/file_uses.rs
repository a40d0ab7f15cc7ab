//! Which carried files a tail needs. A test suite may run many programs, each of them large.

use std::collections::BTreeSet;

use rustc_hash::FxHashMap;

use super::Tail;
use crate::model::Tick;
use crate::trace::codec::events_in;
use crate::trace::error::Result;
use crate::trace::index::JournalIndex;
use crate::trace::{Backing, Effect, FileId, FileRole, Mapping, StreamId};

/// For each stream and each file, the last tick at which an event maps it or a snapshot has it.
pub struct FileUses(FxHashMap<StreamId, FxHashMap<FileId, Tick>>);

impl FileUses {
    pub fn read(index: &JournalIndex) -> Result<FileUses> {
        let mut uses = FxHashMap::<_, FxHashMap<_, _>>::default();
        for stream in &index.streams {
            let own = uses.entry(stream.id).or_default();
            let mut note = |mapping: &Mapping, tick: Tick| {
                if let Some(file) = file_of(mapping) {
                    own.entry(file).and_modify(|last| *last = tick.max(*last)).or_insert(tick);
                }
            };
            for stored in &stream.snapshots {
                stored
                    .read(&index.journal)?
                    .mappings
                    .iter()
                    .for_each(|mapping| note(mapping, stored.at.tick));
            }
            for chunk in &stream.chunks {
                for event in events_in(&index.journal, chunk.outline.as_ref().unwrap_or(&chunk.events))? {
                    for effect in &event.effects {
                        if let Effect::Map(mapping) = effect {
                            note(mapping, event.tick);
                        }
                    }
                }
            }
        }
        Ok(FileUses(uses))
    }

    /// Without those of the snapshots that are yet to be added.
    pub fn files_of(&self, tail: &Tail<'_>) -> BTreeSet<FileId> {
        let unmapped = tail.index.files.iter().filter(|(_, file)| file.role != FileRole::Mapped);
        let mut files = BTreeSet::from_iter(unmapped.map(|(&id, _)| id));
        for (stream, kept) in tail.kept() {
            let used =
                self.0[&stream.id].iter().filter(|&(_, &last)| kept.start().is_none_or(|it| it <= last));
            files.extend(used.map(|(&file, _)| file).chain([stream.header.executable]));
        }
        files
    }
}

pub fn file_of(mapping: &Mapping) -> Option<FileId> {
    match mapping.backing {
        Backing::File { file, .. } => Some(file),
        _ => None,
    }
}
