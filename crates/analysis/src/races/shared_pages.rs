//! The first replay: which pages can hold a race. The second then pays nothing for the others.

use std::ops::Range;

use raconteur_core::Result;
use raconteur_core::model::{AddrRange, GuestAddr, PAGE_SIZE, ThreadId, Tick};
use raconteur_core::symbols::runtime_names::SELF_CONTAINED_LIBRARY;
use raconteur_core::timeline::{Hit, Probes, Sharing};
use raconteur_core::trace::Effect;
use rustc_hash::{FxHashMap, FxHashSet};

use crate::Run;

/// What has been done to a page since it was mapped.
struct Usage {
    first: ThreadId,
    has_other: bool,
    is_written: bool,
}

#[derive(Default)]
struct Census {
    mapped: FxHashMap<GuestAddr, Usage>,
    shared: FxHashSet<GuestAddr>,
}

/// The pages that two threads touch and one writes during `ticks`, but for the variables of libc and its kin.
/// Those have locks of their own, by which any two threads that print would seem to be in order.
pub fn find(run: &mut Run<'_>, ticks: Range<Tick>) -> Result<Vec<GuestAddr>> {
    let (mut census, start) = (Census::default(), ticks.start);
    let probes = Probes { sharing: Some(Sharing::FirstTouches), ..Probes::default() };
    run.each(ticks, &probes, |hit, context| match hit {
        Hit::Steps(steps) => steps.iter().for_each(|it| census.touch(it.range, it.writes, context.thread)),
        Hit::Access { range, writes, .. } => census.touch(range, writes, context.thread),
        Hit::Event(event) => event.effects.iter().for_each(|effect| census.follow(effect, event.thread)),
        _ => {}
    })?;
    let is_runtimes = |page| {
        run.symbols.module_at(page, start).is_some_and(|it| SELF_CONTAINED_LIBRARY.has_file(&it.original))
    };
    Ok(census.shared.into_iter().filter(|&page| !is_runtimes(page)).collect())
}

pub fn pages_of(range: AddrRange) -> impl Iterator<Item = GuestAddr> {
    let end = if range.is_empty() { 0 } else { range.end.0 };
    (range.start.page_floor().0..end).step_by(PAGE_SIZE as usize).map(GuestAddr)
}

impl Census {
    fn touch(&mut self, range: AddrRange, writes: bool, thread: ThreadId) {
        for page in pages_of(range) {
            let unused = Usage { first: thread, has_other: false, is_written: false };
            let usage = self.mapped.entry(page).or_insert(unused);
            usage.has_other |= thread != usage.first;
            usage.is_written |= writes;
            if usage.has_other && usage.is_written {
                self.shared.insert(page);
            }
        }
    }

    fn follow(&mut self, effect: &Effect, thread: ThreadId) {
        match *effect {
            Effect::Write { addr, ref bytes } => {
                self.touch(AddrRange::new(addr, bytes.len() as u64), true, thread)
            }
            // A reservation may have far more pages than were ever touched.
            Effect::Unmap(range) if range.len() / PAGE_SIZE > self.mapped.len() as u64 => {
                self.mapped.retain(|&page, _| !range.contains(page))
            }
            Effect::Unmap(range) => pages_of(range).for_each(|page| _ = self.mapped.remove(&page)),
            _ => {}
        }
    }
}
