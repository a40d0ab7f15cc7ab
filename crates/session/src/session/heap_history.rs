//! The session's questions about the heap.

use std::fmt::{self, Display};
use std::ops::Range;
use std::sync::Arc;

use raconteur_analysis::Run;
use raconteur_analysis::heap::{ChunkId, HeapLog, narrowed_log};
use raconteur_core::Result;
use raconteur_core::model::{AllocEvent, AllocKind, GuestAddr, Tick};
use raconteur_core::prose::counted;
use schemars::JsonSchema;
use serde::Serialize;

use crate::SessionError;
use crate::session::{Answer, Session};

const MAX_PAGE: usize = 1000;

/// Allocations and frees.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, JsonSchema)]
#[non_exhaustive]
pub struct HeapHistory {
    /// How many there are in the whole run.
    pub total: usize,
    /// The page, oldest first.
    pub items: Vec<AllocEvent>,
    /// On rr, the tick before which there are more that are neither listed nor counted.
    pub more_before: Option<Tick>,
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
        if page.len() > MAX_PAGE {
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
                events.push((record.allocated.tick, index, false));
                events.extend(record.freed.map(|call| (call.tick, index, true)));
            }
        }
        let items = sorted_page(&mut events, page).iter().map(|&(_, index, is_free)| {
            let record = heap.get(ChunkId(index));
            match record.freed.filter(|_| is_free) {
                Some(call) => heap.event(AllocKind::Free, record, &call),
                None => heap.event(AllocKind::Alloc, record, &record.allocated),
            }
        });
        let items = items.collect();
        let history = HeapHistory { total: events.len(), items, more_before: heap.cut_before };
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
        self.more_before.map(words).unwrap_or_default()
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
        for AllocEvent { kind, function, address, size, tick, site, .. } in &self.items {
            let verb = if *kind == AllocKind::Alloc { "gave" } else { "took" };
            writeln!(f, "tick {tick}: {function} {verb} {address} ({size} bytes) at {site}")?;
        }
        writeln!(f, "{} of {}{}", self.items.len(), counted(self.total, "event"), self.caveat())
    }
}
