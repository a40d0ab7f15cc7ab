//! Where a call of an inlined copy ends.
//!
//! The compiler mixes a copy's instructions with its caller's, so the first instruction that is not the copy's
//! need not be the end. The call is over at the first instruction from which no more of the copy can be reached,
//! except through its entry. In `copy, caller, copy, caller`, that is the fourth.

use rustc_hash::{FxHashMap, FxHashSet};

use super::{InlinedCopy, Symbols};
use crate::arch::Decoded;
use crate::model::GuestAddr;

/// How control leaves an inlined copy.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct InlinedFlow {
    /// A call is over when one of these instructions is about to run. An exception may pass them all by.
    pub exits: Vec<GuestAddr>,
    /// If the copy opens with a loop, the instructions after which its entry runs again within one call.
    pub loops_to_entry: Vec<GuestAddr>,
}

/// For each instruction, those of the same function that may come next.
type Edges = FxHashMap<GuestAddr, Vec<GuestAddr>>;

impl Symbols {
    pub fn inlined_flow(&self, copy: &InlinedCopy) -> InlinedFlow {
        let is_own = |pc: &GuestAddr| copy.ranges.iter().any(|range| range.contains(*pc));
        let (mut onward, mut backward, mut leaving) = (Edges::default(), Edges::default(), Vec::new());
        for &code in &copy.host {
            for decoded in Decoded::all(self.file_bytes(code, copy.alive.start).unwrap_or(&[]), code.start) {
                let (pc, target) = (decoded.pc(), decoded.target());
                let goes_on = decoded.is_conditional_branch()
                    || !(decoded.is_jump() || decoded.is_return() || decoded.is_trap());
                let is_in_host = |pc: &GuestAddr| copy.host.iter().any(|code| code.contains(*pc));
                let jump = Some(target).filter(|_| decoded.is_jump() && !decoded.is_indirect_branch());
                if decoded.is_return() || jump.is_some_and(|target| !is_in_host(&target)) {
                    leaving.push(pc);
                }
                for next in goes_on.then(|| decoded.next_pc()).into_iter().chain(jump).filter(is_in_host) {
                    onward.entry(pc).or_default().push(next);
                    backward.entry(next).or_default().push(pc);
                }
            }
        }
        // What was hoisted above the entry does not keep a call open.
        let hoisted = reach(&onward, copy.host.first().map(|code| code.start), copy.entry);
        let own =
            backward.keys().chain(onward.keys()).copied().filter(|pc| is_own(pc) && !hoisted.contains(pc));
        let mut within = reach(&backward, own, copy.entry);
        within.retain(|pc| !hoisted.contains(pc) || is_own(pc));
        within.insert(copy.entry);

        let successors = within.iter().filter_map(|pc| onward.get(pc)).flatten().copied();
        let mut exits: Vec<_> = successors.filter(|pc| !within.contains(pc)).collect();
        exits.extend(leaving.into_iter().filter(|pc| within.contains(pc)));
        exits.sort();
        exits.dedup();
        let into_entry = backward.get(&copy.entry).into_iter().flatten().copied();
        InlinedFlow {
            exits,
            loops_to_entry: into_entry.filter(|pc| is_own(pc) && !hoisted.contains(pc)).collect(),
        }
    }
}

/// `starts` and all that `edges` lead to from them, short of `barrier`.
fn reach(
    edges: &Edges,
    starts: impl IntoIterator<Item = GuestAddr>,
    barrier: GuestAddr,
) -> FxHashSet<GuestAddr> {
    let (mut reached, mut waiting) = (FxHashSet::default(), Vec::from_iter(starts));
    while let Some(pc) = waiting.pop() {
        if pc != barrier && reached.insert(pc) {
            waiting.extend(edges.get(&pc).into_iter().flatten());
        }
    }
    reached
}
