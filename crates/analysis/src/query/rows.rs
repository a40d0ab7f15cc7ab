//! Rows of captured words, packed so that millions fit.

use raconteur_core::model::{ThreadId, Tick};
use raconteur_core::timeline::Capture;

/// One moment, and the words that were captured for it.
#[derive(Clone, Copy, Debug)]
pub struct Row {
    pub tick: Tick,
    pub thread: ThreadId,
    /// The number of its [`Place`](super::Place).
    pub place: u32,
    /// For each [`Phase`](super::Phase), whether a probe saw it. This is not kept with the row.
    pub(super) seen: [bool; 2],
    /// A bit for each word that has a value.
    known: u32,
    words: [u64; Capture::MOST_VALUES],
}

impl Row {
    #[inline]
    pub(super) fn new(tick: Tick, thread: ThreadId, place: u32) -> Row {
        Row { tick, thread, place, seen: [false; 2], known: 0, words: [0; Capture::MOST_VALUES] }
    }

    #[inline]
    pub fn word(&self, index: usize) -> Option<u64> {
        self.words.get(index).copied().filter(|_| self.known >> index & 1 != 0)
    }

    #[inline]
    pub(super) fn set(&mut self, index: usize, word: u64) {
        self.words[index] = word;
        self.known |= 1 << index;
    }

    /// Adds what another part of the same row knows.
    pub(super) fn merge(&mut self, other: &Row) {
        for index in 0..self.words.len() {
            other.word(index).into_iter().for_each(|word| self.set(index, word));
        }
        self.seen = [0, 1].map(|phase| self.seen[phase] || other.seen[phase]);
    }
}

#[derive(Default)]
pub struct Rows {
    heads: Vec<Head>,
    words: Vec<u64>,
}

#[derive(Clone, Copy)]
struct Head {
    tick: Tick,
    thread: ThreadId,
    place: u32,
    known: u32,
    /// Where its words begin. They end with the last that is known.
    start: u32,
}

fn length(known: u32) -> usize {
    (u32::BITS - known.leading_zeros()) as usize
}

impl Rows {
    pub fn len(&self) -> usize {
        self.heads.len()
    }

    pub fn bytes(&self) -> usize {
        size_of_val(&self.heads[..]) + size_of_val(&self.words[..])
    }

    #[inline]
    pub fn push(&mut self, &Row { tick, thread, place, known, ref words, .. }: &Row) {
        self.heads.push(Head { tick, thread, place, known, start: self.words.len() as u32 });
        self.words.extend_from_slice(&words[..length(known)]);
    }

    pub fn get(&self, index: usize) -> Option<Row> {
        let &Head { tick, thread, place, known, start } = self.heads.get(index)?;
        let mut row = Row { known, ..Row::new(tick, thread, place) };
        row.words[..length(known)].copy_from_slice(&self.words[start as usize..][..length(known)]);
        Some(row)
    }

    pub fn iter(&self) -> impl Iterator<Item = Row> {
        (0..self.len()).filter_map(|index| self.get(index))
    }

    pub fn sort(&mut self) {
        if !self.heads.is_sorted_by_key(|head| head.tick) {
            self.heads.sort_by_key(|head| head.tick);
        }
    }

    /// How many come before `tick`, once they are sorted.
    pub fn count_before(&self, tick: Tick) -> usize {
        self.heads.partition_point(|head| head.tick < tick)
    }
}
