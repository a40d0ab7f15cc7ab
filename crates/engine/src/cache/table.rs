//! The supervisor's copy of the table by which indirect branches find their targets.

use std::sync::Arc;

use raconteur_core::model::GuestAddr;

use crate::layout::CacheRegion;

/// A write costs as much as copying a page, and the table has 64.
const MOST_EDITS: usize = 128;

#[derive(Clone, Debug)]
pub struct IndirectTable {
    /// The code offset of each chain's first entry. A fork seldom changes them before it execs.
    heads: Arc<Vec<[u8; 4]>>,
    /// The chains that have grown, in order.
    edits: Vec<u16>,
}

impl IndirectTable {
    pub fn new() -> IndirectTable {
        IndirectTable {
            heads: Arc::new(vec![[0; 4]; CacheRegion::TABLE_LEN as usize / 4]),
            edits: Vec::new(),
        }
    }

    /// Puts the entry for `target` first in its chain, and gives the one that was.
    pub fn push(&mut self, target: GuestAddr, entry: u32) -> u32 {
        let chain = target.0 as u16;
        self.edits.push(chain);
        let head = &mut Arc::make_mut(&mut self.heads)[usize::from(chain)];
        u32::from_le_bytes(std::mem::replace(head, entry.to_le_bytes()))
    }

    pub fn edits(&self) -> usize {
        self.edits.len()
    }

    /// The bytes, by their offsets, that a copy lacks if it has the first `edits`. With none, it is of another table.
    pub fn changes_since(&self, edits: Option<usize>) -> Vec<(u64, &[u8])> {
        match edits.map(|edits| &self.edits[edits..]).filter(|new| new.len() <= MOST_EDITS) {
            Some(new) => {
                new.iter().map(|&chain| (u64::from(chain) * 4, &self.heads[usize::from(chain)][..])).collect()
            }
            None => vec![(0, self.heads.as_flattened())],
        }
    }
}
