//! The *repairs* that can be tried for a line: one of its tests reversed, or its bound moved by one.
//!
//! One test in the source may be several instructions. `a && b` is two jumps, whose ways must be swapped together
//! to reverse the whole. An optimiser copies a loop's test to its entry, and an inlined function to each caller.

use std::collections::{BTreeMap, BTreeSet};

use raconteur_core::arch::Decoded;
use raconteur_core::model::{AddrRange, GuestAddr, Tick};
use raconteur_core::symbols::without_template_arguments;
use raconteur_core::timeline::Change;
use rustc_hash::{FxHashMap, FxHashSet};

use super::clues::Clues;
use super::places::{FunctionId, Place};

/// A macro can put dozens of tests on a line. This many are tried singly.
const MOST_TESTS: usize = 8;
/// A condition may be written over this many lines.
const MOST_LINES: u32 = 4;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum RepairKind {
    Reversal,
    Bound,
}

/// What a repair changes, of a line's comparisons.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Extent {
    /// Its only one, or a condition as a whole.
    Whole,
    OneOfSeveral,
    /// Each by itself, which makes `!a && !b` of `a && b`.
    Each,
}

#[derive(Clone, Debug)]
pub struct Repair {
    pub kind: RepairKind,
    pub extent: Extent,
    /// Its tick is the first at which any of the instructions ran.
    pub place: Place,
    pub changes: Vec<(GuestAddr, Change)>,
}

impl Repair {
    /// Whether it is for the line of `test`, or changes that instruction for a line that it was inlined at.
    pub fn touches(&self, test: Place) -> bool {
        (self.place.function, self.place.line) == (test.function, test.line)
            || self.changes.iter().any(|&(pc, _)| pc == test.pc)
    }
}

/// A conditional jump, move or set.
#[derive(Clone)]
struct Test {
    place: Place,
    first_run: Option<Tick>,
    tests_order: bool,
    /// It belongs to another function of the user's, which was inlined at `place`.
    is_inlined: bool,
    /// The changes that reverse each longer condition of which it is the last jump.
    wholes: Vec<Vec<(GuestAddr, Change)>>,
}

/// One copy of a line's code: the function that it lies in, and the lines through which it was inlined.
type CopyId = (GuestAddr, Vec<(FunctionId, u32)>);

/// Reads the tests of a function's code when it is first asked about.
pub struct Repairs {
    first_runs: FxHashMap<GuestAddr, Tick>,
    /// The code that ran and holds a copy of the function.
    extents: FxHashMap<FunctionId, Vec<(AddrRange, Tick)>>,
    read: FxHashSet<GuestAddr>,
    lines: BTreeMap<(FunctionId, u32), BTreeMap<CopyId, Vec<Test>>>,
    given: BTreeSet<Vec<(GuestAddr, Change)>>,
}

impl Repairs {
    pub fn new(clues: &mut Clues<'_, '_>, end: Tick) -> Repairs {
        let (mut first_runs, mut extents) = (FxHashMap::default(), FxHashMap::<_, Vec<_>>::default());
        for &(tick, pc) in clues.trail.branches.firsts(end) {
            first_runs.entry(pc).or_insert(tick);
            for place in clues.places.at(pc, tick).take(2) {
                let known = extents.entry(place.function).or_default();
                if !known.iter().any(|(code, _): &(AddrRange, Tick)| code.contains(pc)) {
                    known.extend(clues.symbols.extent_at(pc, tick).map(|code| (code, tick)));
                }
            }
        }
        let (read, lines, given) = Default::default();
        Repairs { first_runs, extents, read, lines, given }
    }

    /// Those for a line that ran, but for any that has been given for another line.
    pub fn of_line(&mut self, clues: &mut Clues<'_, '_>, function: FunctionId, line: u32) -> Vec<Repair> {
        for (code, tick) in self.extents.remove(&function).unwrap_or_default() {
            if self.read.insert(code.start) {
                self.read_tests(clues, code, tick);
            }
        }
        let copies = Vec::from_iter(self.lines.remove(&(function, line)).unwrap_or_default().into_values());
        let mut repairs = variants(&copies, |place| {
            clues.places.frame(place).function.map(|name| without_template_arguments(&name))
        });
        repairs.retain(|repair| self.given.insert(repair.changes.clone()));
        repairs
    }

    fn read_tests(&mut self, clues: &mut Clues<'_, '_>, code: AddrRange, tick: Tick) {
        let bytes = clues.symbols.file_bytes(code, tick).unwrap_or_default();
        let leaves = |it: &Decoded| it.is_jump() || it.is_call() || it.is_return();
        let numbered = Decoded::all(bytes, code.start).zip(0u64..);
        let all = Vec::from_iter(numbered.filter(|(it, _)| it.is_conditional() || leaves(it)));
        // The conditional jumps since the last instruction that cannot fall through, with their lines.
        let mut jumps: Vec<(&Decoded, u32)> = Vec::new();
        for (index, (decoded, number)) in all.iter().enumerate() {
            if !decoded.is_conditional() {
                jumps.retain(|_| decoded.is_call());
                continue;
            }
            let places = Vec::from_iter(clues.places.at(decoded.pc(), tick));
            // Only branches have their first ticks noted, so a move or a set is dated by the next.
            let next = all[index..].iter().find(|(it, _)| leaves(it));
            let first_run =
                next.and_then(|(it, later)| Some(self.first_runs.get(&it.pc())?.back(later - number)));
            let mut wholes = Vec::new();
            if decoded.is_conditional_branch() {
                jumps.push((decoded, places.first().map_or(0, |place| place.line)));
                wholes.extend([0, MOST_LINES].into_iter().filter_map(|lines| reverse_whole(&jumps, lines)));
            }
            for (level, &place) in places.iter().enumerate().take(2) {
                let callers = places[level + 1..].iter().map(|it| (it.function, it.line)).collect();
                let (tests_order, wholes) = (decoded.tests_order(), wholes.clone());
                let test = Test { place, first_run, tests_order, is_inlined: level > 0, wholes };
                let copies = self.lines.entry((place.function, place.line)).or_default();
                copies.entry((code.start, callers)).or_default().push(test);
            }
        }
    }
}

/// Swaps the two ways out of the condition that ends with the last of `jumps`, and begins up to `lines` before it.
fn reverse_whole(jumps: &[(&Decoded, u32)], lines: u32) -> Option<Vec<(GuestAddr, Change)>> {
    let (&(last, line), earlier) = jumps.split_last()?;
    let mut changes = vec![(last.pc(), Change::Reverse)];
    for (jump, _) in
        earlier.iter().rev().take_while(|(_, own)| (line.saturating_sub(lines)..=line).contains(own))
    {
        match jump.target() {
            target if target == last.target() => changes.push((jump.pc(), Change::Retarget(last.next_pc()))),
            target if target == last.next_pc() => changes.push((jump.pc(), Change::Retarget(last.target()))),
            target if (jump.pc()..=last.pc()).contains(&target) => {}
            _ => break,
        }
    }
    (changes.len() > 1).then_some(changes)
}

/// The repairs for one line, given the tests in each copy of it. `body` tells a closure from the function around it.
fn variants(copies: &[Vec<Test>], body: impl Fn(Place) -> Option<String>) -> Vec<Repair> {
    let own: Vec<Vec<&Test>> =
        copies.iter().map(|copy| copy.iter().filter(|it| !it.is_inlined).collect()).collect();
    let inlined: Vec<Vec<&Test>> =
        copies.iter().map(|copy| copy.iter().filter(|it| it.is_inlined).collect()).collect();
    let has_several = own.iter().any(|copy| copy.len() > 1);
    let (mut repairs, mut sets) = (Vec::new(), vec![own.concat()]);
    for length in [0, 1] {
        let wholes = own
            .iter()
            .filter_map(|copy| copy.iter().rev().find_map(|it| Some((*it, it.wholes.get(length)?))));
        let changes = wholes.clone().flat_map(|(_, changes)| changes).copied().collect();
        // The earlier jumps may have run long before the last did.
        let earliest = own.concat().into_iter().filter_map(|it| it.first_run).min();
        let place = wholes.map(|(test, _)| test.place).next().zip(earliest);
        repairs.extend(place.map(|(place, tick)| Repair {
            kind: RepairKind::Reversal,
            extent: Extent::Whole,
            place: Place { tick, ..place },
            changes,
        }));
    }
    for copies in [own, inlined] {
        // Copies with as many tests are taken to have the same ones.
        let mut singles: BTreeMap<_, Vec<&Test>> = BTreeMap::new();
        for copy in &copies {
            copy.iter().enumerate().for_each(|(index, test)| {
                singles.entry((body(test.place), copy.len(), index)).or_default().push(test)
            });
        }
        sets.extend(singles.into_values().filter(|set| set.iter().any(|test| test.first_run.is_some())));
    }
    for (index, set) in sets.iter().enumerate().take(1 + MOST_TESTS) {
        for (kind, change) in
            [(RepairKind::Reversal, Change::Reverse), (RepairKind::Bound, Change::ShiftBound)]
        {
            let changed = set.iter().filter(|test| kind == RepairKind::Reversal || test.tests_order);
            let places =
                changed.clone().filter_map(|test| Some(Place { tick: test.first_run?, ..test.place }));
            let changes = changed.map(|test| (test.place.pc, change)).collect();
            let extent = match index {
                0 if has_several => Extent::Each,
                _ if has_several || set.iter().any(|test| test.is_inlined) => Extent::OneOfSeveral,
                _ => Extent::Whole,
            };
            repairs.extend(places.min_by_key(|place| place.tick).map(|place| Repair {
                kind,
                extent,
                place,
                changes,
            }));
        }
    }
    repairs
}
