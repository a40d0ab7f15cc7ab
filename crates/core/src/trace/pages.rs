//! The memory of snapshots. Each distinct page is stored once, so a snapshot costs the pages that have changed.
//!
//! Pages are numbered as they are stored, and compressed together in *batches* of 64 numbers. A snapshot's
//! *page table* gives the number for each address, in runs. A batch says which of its numbers it holds, so when a
//! trace loses its beginning, the pages that are no longer needed can be left out and no table has to change.

use std::hash::{BuildHasher, RandomState};

use rustc_hash::FxHashMap;
use serde::{Deserialize, Serialize};
use xxhash_rust::xxh3::xxh3_128_with_seed;

use super::StreamId;
use super::codec::{compress, unpack_bytes};
use super::error::{Result, TraceError};
use super::index::JournalIndex;
use super::journal::{ChunkKind, Journal, JournalChunk, JournalWriter};
use crate::model::{GuestAddr, PAGE_SIZE};

const PAGE: usize = PAGE_SIZE as usize;
/// One bit of a word for each.
const PAGES_IN_A_BATCH: u64 = 64;
/// Each snapshot stores its new pages in address order, so a later one is read from as many batches at a time as
/// it has ancestors.
const MOST_OPEN_BATCHES: usize = 256;
const LARGEST_PIECE: usize = 1 << 20;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(transparent)]
pub struct PageId(u64);

impl PageId {
    fn batch(self) -> u64 {
        self.0 / PAGES_IN_A_BATCH
    }

    fn bit(self) -> u64 {
        1 << (self.0 % PAGES_IN_A_BATCH)
    }
}

/// Which stored page lies at which address.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(transparent)]
pub struct PageTable(Vec<PageRun>);

/// Pages that follow each other, both in memory and by their numbers.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
struct PageRun {
    start: GuestAddr,
    first: PageId,
    count: u16,
}

impl PageTable {
    /// Pages must come in address order.
    pub fn push(&mut self, address: GuestAddr, page: PageId) {
        match self.0.last_mut() {
            Some(run) if run.count < u16::MAX && run.page(run.count) == (address, page) => run.count += 1,
            _ => self.0.push(PageRun { start: address, first: page, count: 1 }),
        }
    }

    /// In address order.
    pub fn iter(&self) -> impl Iterator<Item = (GuestAddr, PageId)> + '_ {
        self.0.iter().flat_map(|run| (0..run.count).map(|index| run.page(index)))
    }
}

impl FromIterator<(GuestAddr, PageId)> for PageTable {
    fn from_iter<I: IntoIterator<Item = (GuestAddr, PageId)>>(pages: I) -> PageTable {
        let mut table = PageTable::default();
        pages.into_iter().for_each(|(address, page)| table.push(address, page));
        table
    }
}

impl PageRun {
    fn page(&self, index: u16) -> (GuestAddr, PageId) {
        (self.start + u64::from(index) * PAGE_SIZE, PageId(self.first.0.wrapping_add(index.into())))
    }
}

/// For each batch, a bit for each of its pages that is in the set.
#[derive(Clone, Default)]
pub(super) struct PageSet(FxHashMap<u64, u64>);

impl PageSet {
    pub fn add_table(&mut self, table: &PageTable) {
        table.iter().for_each(|(_, page)| *self.0.entry(page.batch()).or_default() |= page.bit());
    }

    pub fn add_set(&mut self, other: &PageSet) {
        other.0.iter().for_each(|(&batch, &bits)| *self.0.entry(batch).or_default() |= bits);
    }

    pub fn bits_of(&self, batch: &Batch) -> u64 {
        self.0.get(&batch.header.number).map_or(0, |bits| bits & batch.header.present)
    }

    fn has(&self, page: PageId) -> bool {
        self.0.get(&page.batch()).is_some_and(|bits| bits & page.bit() != 0)
    }
}

/// Comes before the zstd frame of a batch's pages.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub(super) struct BatchHeader {
    pub number: u64,
    pub present: u64,
}

/// A batch in a journal.
#[derive(Clone, Copy, Debug)]
pub(super) struct Batch {
    pub header: BatchHeader,
    pub chunk: JournalChunk,
}

impl Batch {
    pub fn find(journal: &Journal, chunk: JournalChunk) -> Result<Batch> {
        Ok(Batch { header: journal.prefix(&chunk)?.0, chunk })
    }

    fn read(&self, journal: &Journal) -> Result<Vec<u8>> {
        let (_, skipped) = journal.prefix::<BatchHeader>(&self.chunk)?;
        let pages = unpack_bytes(journal, &self.chunk, &journal.payload(&self.chunk)?[skipped..])?;
        match pages.len() == self.header.present.count_ones() as usize * PAGE {
            true => Ok(pages),
            false => Err(journal.damaged(format!("the pages at byte {} are not whole", self.chunk.offset))),
        }
    }

    fn ids(&self) -> impl Iterator<Item = PageId> {
        let first = self.header.number.wrapping_mul(PAGES_IN_A_BATCH);
        let ids = (0..PAGES_IN_A_BATCH).map(move |index| PageId(first + index));
        ids.filter(|id| self.header.present & id.bit() != 0)
    }

    /// Copies those of its pages that are `wanted`.
    pub fn copy(&self, journal: &Journal, wanted: &PageSet, to: &mut JournalWriter) -> Result<()> {
        match wanted.bits_of(self) {
            0 => Ok(()),
            all if all == self.header.present => to.copy(journal, &self.chunk),
            present => {
                let pages = self.read(journal)?;
                let kept = self.ids().zip(pages.chunks(PAGE)).filter(|&(id, _)| wanted.has(id));
                let kept = Vec::from_iter(kept.map(|(_, page)| page)).concat();
                append_batch(to, BatchHeader { present, ..self.header }, &kept)
            }
        }
    }
}

fn append_batch(journal: &mut JournalWriter, header: BatchHeader, pages: &[u8]) -> Result<()> {
    let mut payload = postcard::to_stdvec(&header).map_err(|_| TraceError::EventTooLarge)?;
    payload.extend(compress(journal, pages)?);
    journal.append(ChunkKind::PAGES, StreamId(0), &payload)
}

/// The pages that a journal which is being written has.
pub(super) struct PageStore {
    /// A server's input decides its pages, and must not be able to make two of them hash alike.
    seed: u64,
    known: FxHashMap<u128, PageId>,
    /// The batch that is being filled, and its pages.
    batch: u64,
    pending: Vec<u8>,
    /// Of the last snapshot of each stream that goes on.
    pub latest: FxHashMap<StreamId, PageTable>,
}

impl PageStore {
    pub fn new() -> PageStore {
        let (known, pending, latest) = Default::default();
        PageStore { seed: RandomState::new().hash_one(0), known, batch: 0, pending, latest }
    }

    /// For adding to a journal that has the `present` pages of `index`.
    pub fn of(index: &JournalIndex, present: &PageSet) -> Result<PageStore> {
        let mut store = PageStore::new();
        for batch in index.batches.values() {
            store.batch = store.batch.max(batch.header.number.saturating_add(1));
            if present.bits_of(batch) != 0 {
                for (id, page) in batch.ids().zip(batch.read(&index.journal)?.chunks(PAGE)) {
                    store.known.extend(present.has(id).then_some((store.hash(page), id)));
                }
            }
        }
        Ok(store)
    }

    fn hash(&self, page: &[u8]) -> u128 {
        xxh3_128_with_seed(page, self.seed)
    }

    pub fn find(&self, page: &[u8]) -> Option<PageId> {
        self.known.get(&self.hash(page)).copied()
    }

    pub fn store(&mut self, page: &[u8], journal: &mut JournalWriter) -> Result<PageId> {
        let hash = self.hash(page);
        if let Some(&id) = self.known.get(&hash) {
            return Ok(id);
        }
        if self.pending_count() == PAGES_IN_A_BATCH {
            self.flush(journal)?;
        }
        let id = PageId(self.batch.wrapping_mul(PAGES_IN_A_BATCH) + self.pending_count());
        self.pending.extend_from_slice(page);
        self.known.insert(hash, id);
        Ok(id)
    }

    fn pending_count(&self) -> u64 {
        (self.pending.len() / PAGE) as u64
    }

    pub fn flush(&mut self, journal: &mut JournalWriter) -> Result<()> {
        if !self.pending.is_empty() {
            let present = u64::MAX >> (PAGES_IN_A_BATCH - self.pending_count());
            append_batch(journal, BatchHeader { number: self.batch, present }, &self.pending)?;
            self.pending.clear();
            self.batch += 1;
        }
        Ok(())
    }

    /// Forgets every page that a journal may lose with its beginning.
    pub fn keep_only_latest(&mut self) {
        let mut kept = PageSet::default();
        self.latest.values().for_each(|table| kept.add_table(table));
        self.known.retain(|_, id| kept.has(*id));
    }
}

/// Gives the contents of a page table in address order, in pieces of whole pages.
pub struct MemoryReader<'a> {
    index: &'a JournalIndex,
    pages: std::iter::Peekable<Box<dyn Iterator<Item = (GuestAddr, PageId)> + 'a>>,
    open: FxHashMap<u64, Vec<u8>>,
    piece: Vec<u8>,
}

impl<'a> MemoryReader<'a> {
    pub(super) fn new(index: &'a JournalIndex, table: &'a PageTable) -> MemoryReader<'a> {
        let pages: Box<dyn Iterator<Item = _>> = Box::new(table.iter());
        MemoryReader { index, pages: pages.peekable(), open: FxHashMap::default(), piece: Vec::new() }
    }

    pub fn next_piece(&mut self) -> Result<Option<(GuestAddr, &mut [u8])>> {
        let Some(&(start, _)) = self.pages.peek() else { return Ok(None) };
        self.piece.clear();
        while self.piece.len() < LARGEST_PIECE
            && let Some((_, page)) = self.pages.next_if(|&(at, _)| at == start + self.piece.len() as u64)
        {
            self.add(page)?;
        }
        Ok(Some((start, &mut self.piece)))
    }

    fn add(&mut self, page: PageId) -> Result<()> {
        let journal = &self.index.journal;
        let batch = self.index.batches.get(&page.batch()).filter(|it| it.header.present & page.bit() != 0);
        let batch = batch.ok_or_else(|| journal.damaged("a snapshot names a page that it does not have"))?;
        if !self.open.contains_key(&page.batch()) {
            if self.open.len() == MOST_OPEN_BATCHES {
                self.open.clear();
            }
            self.open.insert(page.batch(), batch.read(journal)?);
        }
        let before = (batch.header.present & (page.bit() - 1)).count_ones() as usize;
        self.piece.extend_from_slice(&self.open[&page.batch()][before * PAGE..][..PAGE]);
        Ok(())
    }
}
