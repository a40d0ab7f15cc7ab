//! The rows of one question, gathered piece by piece.
//!
//! A *piece* is a range of ticks that is scanned in one go. Each lies next to those before it, on the side that is
//! nearer to the user, so a front end can show the first rows long before the last, and do other work in between.
//! Pieces grow while they are quick.
//!
//! A call may be made in one piece and return in another, and either may be scanned first. Its two halves wait
//! here until they meet. When the rows take too much memory, the farthest pieces keep only their count, and are
//! scanned again if a page lies in them.

use std::collections::VecDeque;
use std::ops::Range;
use std::time::{Duration, Instant};

use raconteur_core::Result;
use raconteur_core::model::Tick;
use rustc_hash::FxHashMap;

use super::found::Places;
use super::rows::Rows;
use super::{Found, Phase, Place, Row, Source};
use crate::Run;

/// It holds five million rows of three numbers.
const MOST_BYTES: usize = 128 << 20;
/// A piece is at least about as long as the way to it from a checkpoint.
const SHORTEST_PIECE: u64 = 1 << 23;
const MOST_PIECES: u64 = 256;

pub struct Table {
    source: Box<dyn Source>,
    places: Places,
    ticks: Range<Tick>,
    unscanned: Vec<Range<Tick>>,
    piece_length: u64,
    /// In order of time.
    pieces: Vec<Piece>,
    /// By the tick of their frames. Those that are open have the start of their piece, as the undecided have.
    open: FxHashMap<Tick, (Tick, Row)>,
    returns: FxHashMap<Tick, Row>,
    undecided: VecDeque<(Tick, Row)>,
    unevaluated: usize,
}

struct Piece {
    ticks: Range<Tick>,
    count: usize,
    rows: Option<Rows>,
    /// Those of them that were added after its scan, and that another scan would not give.
    late: Rows,
}

impl Table {
    pub fn new(source: impl Source + 'static, ticks: Range<Tick>) -> Table {
        let (places, pieces, open, returns, undecided, unevaluated) = Default::default();
        let unscanned = Vec::from_iter(Some(ticks.clone()).filter(|ticks| !ticks.is_empty()));
        let (source, piece_length) =
            (Box::new(source), (ticks.end.since(ticks.start) / MOST_PIECES).max(SHORTEST_PIECE));
        Table {
            source,
            places,
            ticks,
            unscanned,
            piece_length,
            pieces,
            open,
            returns,
            undecided,
            unevaluated,
        }
    }

    pub fn ticks(&self) -> &Range<Tick> {
        &self.ticks
    }

    /// The rows so far.
    pub fn count(&self) -> usize {
        self.pieces.iter().map(|piece| piece.count).sum()
    }

    /// How many were left out because their condition has no value.
    pub fn unevaluated(&self) -> usize {
        self.unevaluated
    }

    pub fn is_complete(&self) -> bool {
        self.unscanned.is_empty() && self.undecided.is_empty()
    }

    /// Whether all the rows so far are among [`Table::kept`].
    pub fn keeps_all(&self) -> bool {
        self.pieces.iter().all(|piece| piece.rows.is_some())
    }

    /// The share of its ticks that is done with.
    pub fn fraction(&self) -> f64 {
        let waiting =
            self.undecided.back().map_or(0, |(_, last)| last.tick.0.abs_diff(self.undecided[0].1.tick.0));
        let left = self.unscanned.iter().map(|ticks| ticks.end.since(ticks.start)).sum::<u64>() + waiting;
        (1.0 - left as f64 / self.ticks.end.since(self.ticks.start).max(1) as f64).max(0.0)
    }

    pub fn places(&self) -> &[Place] {
        &self.places.all
    }

    pub fn place(&self, row: &Row) -> &Place {
        &self.places.all[row.place as usize]
    }

    /// Scans the piece that is nearest to `focus`. Pieces grow until one takes about `time`.
    pub fn scan_next(&mut self, run: &mut Run<'_>, focus: Tick, time: Duration) -> Result<()> {
        let Some(mut ticks) = self.next_piece(focus, run.costs().dense_scans) else { return Ok(()) };
        let (began, mut found) = (Instant::now(), Found::new(&mut self.places, run.costs().dense_scans));
        self.source.scan(run, ticks.clone(), &mut found)?;
        let Found { mut rows, mut undecided, unevaluated, open, returns, cut, .. } = found;
        if cut.is_none() && began.elapsed() < time / 2 {
            self.piece_length = self.piece_length.saturating_mul(2);
        }
        ticks.end = cut.unwrap_or(ticks.end);
        let around =
            |left: &Range<Tick>| [left.start..left.end.min(ticks.start), left.start.max(ticks.end)..left.end];
        self.unscanned = self.unscanned.iter().flat_map(around).filter(|left| !left.is_empty()).collect();

        rows.sort();
        undecided.sort_by_key(|row| row.tick.0.abs_diff(focus.0));
        self.undecided.extend(undecided.into_iter().map(|row| (ticks.start, row)));
        self.unevaluated += unevaluated;
        self.open.extend(open.into_iter().map(|(frame, row)| (frame, (ticks.start, row))));
        self.returns.extend(returns);
        let index = self.pieces.partition_point(|piece| piece.ticks.start < ticks.start);
        self.pieces
            .insert(index, Piece { ticks, count: rows.len(), rows: Some(rows), late: Rows::default() });
        self.join_halves(run.costs().dense_scans);
        self.fit_budget(focus);
        Ok(())
    }

    fn next_piece(&self, focus: Tick, may_divide: bool) -> Option<Range<Tick>> {
        let distance = |left: &&Range<Tick>| left.start.since(focus).max(focus.since(left.end));
        let left = self.unscanned.iter().min_by_key(distance)?.clone();
        let start = focus.back(self.piece_length / 2).min(left.end.back(self.piece_length)).max(left.start);
        Some(if may_divide { start..left.end.min(start + self.piece_length) } else { left })
    }

    /// Makes rows of the calls whose return has been found, and at the end of those that have none.
    fn join_halves(&mut self, trusts_probes: bool) {
        let is_over = self.unscanned.is_empty();
        let ready = self.open.extract_if(|frame, _| is_over || self.returns.contains_key(frame));
        let mut ready: Vec<_> = ready.collect();
        ready.sort_by_key(|(_, (start, row))| (*start, row.tick));
        for calls in ready.chunk_by_mut(|(_, (one, _)), (_, (other, _))| one == other) {
            let (start, mut found) = (calls[0].1.0, Found::new(&mut self.places, trusts_probes));
            for (frame, (_, row)) in calls {
                match self.returns.remove(frame) {
                    Some(returned) => row.merge(&returned),
                    None => row.seen[Phase::After as usize] = true,
                }
                found.add(row);
            }
            let Found { rows, undecided, unevaluated, .. } = found;
            self.undecided.extend(undecided.into_iter().map(|row| (start, row)));
            self.unevaluated += unevaluated;
            self.add_late(start, rows.iter());
        }
    }

    fn add_late(&mut self, start: Tick, rows: impl Iterator<Item = Row>) {
        let Some(piece) = self.pieces.iter_mut().find(|piece| piece.ticks.start == start) else { return };
        for row in rows {
            piece.count += 1;
            piece.late.push(&row);
            piece.rows.iter_mut().for_each(|kept| kept.push(&row));
        }
        piece.rows.iter_mut().for_each(Rows::sort);
    }

    fn fit_budget(&mut self, focus: Tick) {
        let mut kept: Vec<_> = self.pieces.iter_mut().filter(|piece| piece.rows.is_some()).collect();
        kept.sort_by_key(|piece| piece.ticks.start.since(focus).max(focus.since(piece.ticks.end)));
        let mut bytes = 0;
        for piece in kept {
            let is_nearest = bytes == 0;
            bytes += piece.rows.as_ref().map_or(0, Rows::bytes);
            piece.rows.take_if(|rows| bytes > MOST_BYTES && !is_nearest && rows.len() > 0);
        }
    }

    /// The next row whose condition gdb must try.
    pub fn undecided(&self) -> Option<Row> {
        self.undecided.front().map(|&(_, row)| row)
    }

    /// Takes gdb's answer about that row: whether the condition holds, if it has a value.
    pub fn decide(&mut self, holds: Option<bool>) {
        let Some((start, row)) = self.undecided.pop_front() else { return };
        self.unevaluated += usize::from(holds.is_none());
        self.add_late(start, (holds == Some(true)).then_some(row).into_iter());
    }

    /// The rows that are in memory, oldest first, each with its index among all.
    pub fn kept(&self) -> impl Iterator<Item = (usize, Row)> {
        self.numbered().flat_map(|(first, piece)| (first..).zip(piece.rows.iter().flat_map(Rows::iter)))
    }

    /// The pieces whose rows are not in memory, each with how many it has.
    pub fn dropped(&self) -> impl Iterator<Item = (Range<Tick>, usize)> {
        self.pieces
            .iter()
            .filter(|piece| piece.rows.is_none())
            .map(|piece| (piece.ticks.clone(), piece.count))
    }

    /// The row with this index, if it is in memory.
    pub fn get(&self, index: usize) -> Option<Row> {
        let (first, piece) = self.numbered().find(|(first, piece)| index < first + piece.count)?;
        piece.rows.as_ref()?.get(index - first)
    }

    /// How many rows come before `tick`. A piece that is not in memory counts if it ends by then.
    pub fn count_before(&self, tick: Tick) -> usize {
        let count = |piece: &Piece| match &piece.rows {
            Some(rows) => rows.count_before(tick),
            None => piece.count * usize::from(piece.ticks.end <= tick),
        };
        self.pieces.iter().map(count).sum()
    }

    /// The rows with these indices. It scans only for those that are no longer in memory.
    pub fn page(&mut self, run: &mut Run<'_>, indices: impl Iterator<Item = usize>) -> Result<Vec<Row>> {
        let mut rows = Vec::new();
        for index in indices {
            if self.get(index).is_none() {
                self.restore(run, index)?;
            }
            rows.extend(self.get(index));
        }
        Ok(rows)
    }

    fn restore(&mut self, run: &mut Run<'_>, index: usize) -> Result<()> {
        let Some(number) = self.numbered().position(|(first, piece)| index < first + piece.count) else {
            return Ok(());
        };
        let (piece, mut found) =
            (&mut self.pieces[number], Found::new(&mut self.places, run.costs().dense_scans));
        self.source.scan(run, piece.ticks.clone(), &mut found)?;
        piece.late.iter().for_each(|row| found.rows.push(&row));
        found.rows.sort();
        piece.rows = Some(found.rows);
        let inside = Tick(piece.ticks.start.0.midpoint(piece.ticks.end.0));
        self.fit_budget(inside);
        Ok(())
    }

    /// Each piece, with the index of its first row.
    fn numbered(&self) -> impl Iterator<Item = (usize, &Piece)> {
        self.pieces.iter().scan(0, |next, piece| Some((std::mem::replace(next, *next + piece.count), piece)))
    }
}
