//! The session's questions about the heap.

use std::fmt::{self, Display};
use std::ops::{Deref, Range};
use std::sync::Arc;

use raconteur_analysis::heap::{ChunkId, HeapLog, narrowed_log};
use raconteur_analysis::{Run, late_start};
use raconteur_core::Result;
use raconteur_core::model::{AllocEvent, AllocKind, GuestAddr, Site, Tick};
use raconteur_core::prose::counted;
use schemars::JsonSchema;
use serde::Serialize;

use crate::SessionError;
use crate::session::state::place;
use crate::session::{Answer, Session};

const MAX_PAGE: usize = 1000;
/// Enough to tell apart the users of one helper.
const MAX_CALLERS: usize = 4;

/// Allocations and frees.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, JsonSchema)]
#[non_exhaustive]
pub struct HeapHistory {
    /// How many there are in the whole run.
    pub total: usize,
    /// How many come before the page.
    pub offset: usize,
    /// The page, oldest first.
    pub items: Vec<HeapEvent>,
    /// On rr, the tick before which there are more that are neither listed nor counted.
    pub more_before: Option<Tick>,
    /// What else is left out, if anything is.
    pub caveat: Option<String>,
}

/// An allocation or a free, and who made it.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, JsonSchema)]
#[non_exhaustive]
pub struct HeapEvent {
    /// What happened.
    #[serde(flatten)]
    pub event: AllocEvent,
    /// The user's frames from `site` outward, four at most.
    pub callers: Vec<Caller>,
}

/// One of the user's frames.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, JsonSchema)]
#[non_exhaustive]
pub struct Caller {
    /// Its function.
    pub function: Option<String>,
    /// Where it made its call.
    pub site: Site,
}

/// Which events to list.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum HeapPage {
    /// Those with these numbers, from 0.
    At(Range<usize>),
    /// Half of them before a tick and half from it on, as far as there are so many.
    Around {
        /// The tick.
        tick: Tick,
        /// How many.
        count: usize,
    },
}

impl Deref for HeapEvent {
    type Target = AllocEvent;

    fn deref(&self) -> &AllocEvent {
        &self.event
    }
}

impl Session {
    /// Every chunk of the process. The first call replays the run.
    pub(crate) async fn heap_log(&mut self) -> Result<Arc<HeapLog>> {
        if let Some(known) = &self.heap {
            return Ok(known.clone());
        }
        let (replay, custom) = (self.replay("the heap's history")?, self.options.allocators.clone());
        let collect = move |mut run: Run<'_>| {
            run.allow(None);
            HeapLog::collect(&mut run, &custom)
        };
        let log = replay.query(&self.progress, collect).await?;
        Ok(self.heap.insert(Arc::new(log)).clone())
    }

    /// The same, or if the recording cannot follow so many calls, only the chunks that [`narrowed_log`] picks.
    pub(crate) async fn heap_log_about(&mut self, address: Option<GuestAddr>) -> Result<Arc<HeapLog>> {
        match self.heap_log().await {
            Err(error) if matches!(error, SessionError::TooSlow(_)) || self.progress.is_wrapping_up() => {}
            whole => return whole,
        }
        let (replay, custom) = (self.replay("the heap's history")?, self.options.allocators.clone());
        let fault = self.backend.fatal().and_then(|fatal| fatal.address);
        let narrow = move |mut run: Run<'_>| narrowed_log(&mut run, &custom, address, fault);
        Ok(Arc::new(replay.query(&self.progress, narrow).await?))
    }

    /// One page of the run's allocations and frees: all of them, or those of the chunks that ever
    /// held `address`, or of those that were allocated or freed at `site`.
    pub async fn heap_history(
        &mut self,
        address: Option<GuestAddr>,
        site: Option<&str>,
        page: Range<usize>,
    ) -> Result<HeapHistory> {
        self.heap_events(address, site, HeapPage::At(page)).await
    }

    /// The same, for a page that may be chosen by its time.
    pub async fn heap_events(
        &mut self,
        address: Option<GuestAddr>,
        site: Option<&str>,
        page: HeapPage,
    ) -> Result<HeapHistory> {
        let count = match &page {
            HeapPage::At(numbers) => numbers.len(),
            HeapPage::Around { count, .. } => *count,
        };
        if count > MAX_PAGE {
            bail!("a page holds at most 1000 events; give a smaller --limit");
        }
        let heap = match address {
            Some(_) => self.heap_log_about(address).await?,
            None => self.heap_log().await?,
        };
        let mut is_at_site = site.map(|site| heap.passes_through(move |at| at == site));
        // By this order a `realloc` frees the older chunk before it hands out the newer.
        let mut events: Vec<(Tick, u32, bool)> = Vec::new();
        for (record, index) in heap.records().iter().zip(0..) {
            if address.is_none_or(|address| record.holds(address))
                && is_at_site.as_mut().is_none_or(|is_at| is_at(record))
            {
                events.extend((!record.is_inherited()).then_some((record.allocated.tick, index, false)));
                events.extend(record.freed.map(|call| (call.tick, index, true)));
            }
        }
        let offset = match page {
            HeapPage::At(numbers) => numbers.start.min(events.len()),
            HeapPage::Around { tick, .. } => {
                let earlier = events.iter().filter(|event| event.0 < tick).count();
                earlier.saturating_sub(count / 2).min(events.len().saturating_sub(count))
            }
        };
        let items = sorted_page(&mut events, offset..offset + count).iter().map(|&(_, index, is_free)| {
            let record = heap.get(ChunkId(index));
            let (kind, call) = match record.freed.filter(|_| is_free) {
                Some(call) => (AllocKind::Free, call),
                None => (AllocKind::Alloc, record.allocated),
            };
            let event = heap.event(kind, record, &call);
            let frames = heap.callers(&call).flat_map(|pc| self.symbols().frames(pc, call.tick));
            let callers = frames.skip_while(|frame| frame.site != event.site).filter(|frame| frame.is_user);
            let callers =
                callers.take(MAX_CALLERS).map(|frame| Caller { function: frame.function, site: frame.site });
            HeapEvent { callers: callers.collect(), event }
        });
        let items = items.collect();
        let caveat = heap.late_start.map(late_start::caveat);
        let history =
            HeapHistory { total: events.len(), offset, items, more_before: heap.cut_before, caveat };
        drop(is_at_site);
        Ok(self.tell(history))
    }
}

/// What would lie at `page` if `items` were sorted, without sorting the rest.
fn sorted_page<T: Ord>(mut items: &mut [T], page: Range<usize>) -> &[T] {
    if page.end < items.len() {
        items = items.select_nth_unstable(page.end).0;
    }
    if let Some(before) = page.start.min(items.len()).checked_sub(1) {
        items = items.select_nth_unstable(before).2;
    }
    items.sort_unstable();
    items
}

impl HeapHistory {
    fn caveat(&self) -> String {
        let words = |tick| format!("; there are more before tick {tick}, too many to follow on rr");
        let other = self.caveat.as_ref().map(|caveat| format!("; {caveat}"));
        self.more_before.map(words).or(other).unwrap_or_default()
    }
}

impl Answer for HeapHistory {
    fn sentence(&self) -> String {
        let events = counted(self.total, "event");
        format!("Went through the heap's history and found {events}{}.", self.caveat())
    }
}

impl Display for HeapHistory {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        for HeapEvent { event: AllocEvent { kind, function, address, size, tick, site, .. }, callers } in
            &self.items
        {
            let verb = if *kind == AllocKind::Alloc { "gave" } else { "took" };
            let places: Vec<_> =
                callers.iter().map(|caller| place(&caller.site, caller.function.as_deref())).collect();
            let places = if places.is_empty() { site.to_string() } else { places.join(", from ") };
            writeln!(f, "tick {tick}: {function} {verb} {address} ({size} bytes) at {places}")?;
        }
        write!(f, "{} of {}", self.items.len(), counted(self.total, "event"))?;
        if self.items.len() < self.total {
            write!(f, ", from --offset {}", self.offset)?;
        }
        writeln!(f, "{}", self.caveat())
    }
}
