//! When each lock was held and waited for.

use std::collections::BTreeMap;
use std::fmt::{self, Display};
use std::ops::Range;
use std::sync::Arc;

use raconteur_analysis::locks::{LockLog, LockState, SpanRecord, lock_name};
use raconteur_analysis::{Run, late_start};
use raconteur_core::model::{GuestAddr, Site, ThreadId, Tick};
use raconteur_core::prose::counted;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::answer::write_page_notes;
use super::samples::{Samples, TickRange};
use super::{Answer, Result, Session, SessionError, Viewpoint};

/// Naming a lock on the heap or on a stack takes a seek.
const MAX_PAGE: usize = 1000;

/// A page of the spans in which locks were held or waited for.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, JsonSchema)]
#[non_exhaustive]
pub struct Locks {
    /// How many spans of those that were asked for there are.
    pub total: usize,
    /// The page, in the order in which they began.
    pub items: Vec<LockSpan>,
    /// What is left out, if anything is.
    pub caveat: Option<String>,
}

/// The ticks for which one thread held one lock, or waited for it.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct LockSpan {
    /// When it took the lock, or asked for it.
    pub tick: Tick,
    /// When it released the lock, or stopped waiting. There is none if it never did.
    pub to: Option<Tick>,
    /// The thread.
    pub thread: ThreadId,
    /// The user's line that took the lock, or asked for it.
    pub site: Site,
    /// The lock's address.
    pub lock: GuestAddr,
    /// Such as `accounts[3].lock`.
    pub name: String,
    /// What the thread had to do with the lock.
    pub state: LockState,
}

/// What one thread had to do with locks over a range of ticks.
#[derive(Clone, Debug)]
pub struct LockLane {
    pub thread: ThreadId,
    /// In each bucket a wait comes before a hold, and a hold before a shared one.
    pub states: Samples<Option<LockState>>,
}

impl Session {
    /// The spans that overlap the ticks from `from` to `to`, of every lock or of the one at an address.
    /// The first question about locks replays the run.
    pub async fn locks(
        &mut self,
        lock: Option<GuestAddr>,
        from: Option<Tick>,
        to: Option<Tick>,
        page: Range<usize>,
    ) -> Result<Locks> {
        let end = self.replay("`locks`")?.end();
        let (from, to) = (from.unwrap_or(Tick::ZERO), to.unwrap_or(end));
        if from > to.min(end) {
            bail!("--from {from} lies after tick {}, so there are no ticks to look at", to.min(end));
        }
        let log = self.lock_log().await?;
        let spans = || log.during(from..=to).filter(|span| lock.is_none_or(|lock| span.lock == lock));
        let (total, shown) = (spans().count(), spans().skip(page.start).take(page.len().min(MAX_PAGE)));
        let shown = shown.copied().collect();
        let caveat = log.thinned_from.filter(|&thinned| thinned <= to).map(|thinned| {
            format!("from tick {thinned} on, a hold is listed only if another thread ran during it")
        });
        let caveat = caveat.or(self.late_start().map(late_start::caveat));
        Ok(Locks { total, items: self.describe_spans(log, shown).await?, caveat })
    }

    /// The address of the lock that `text` names, or points to.
    pub(super) async fn lock_address(&mut self, text: &str) -> Result<GuestAddr> {
        let log = self.lock_log().await?;
        let is_lock = |address| log.during(Tick::ZERO..=Tick(u64::MAX)).any(|span| span.lock == address);
        let pointer = self.address_of(text, Viewpoint::default()).await;
        match pointer {
            Ok(address) if is_lock(address) || self.literal_address(text).is_some() => Ok(address),
            // A spin lock is a number, and so passes for an address.
            Ok(_) | Err(SessionError::Invalid(_)) => {
                self.address_of(&format!("&({text})"), Viewpoint::default()).await.or(pointer)
            }
            Err(error) => Err(error),
        }
    }

    /// Who holds a lock and who waits for one at `tick`, oldest first.
    #[doc(hidden)]
    pub async fn locks_at(&mut self, tick: Tick) -> Result<Vec<LockSpan>> {
        Ok(self.locks(None, Some(tick), Some(tick), 0..MAX_PAGE).await?.items)
    }

    /// A lane for each thread that held or waited for a lock in `range`, in the order of their numbers.
    #[doc(hidden)]
    pub async fn lock_lanes(&mut self, range: TickRange, buckets: usize) -> Result<Vec<LockLane>> {
        let (log, buckets) = (self.lock_log().await?, buckets.clamp(1, range.ticks() as usize));
        let mut lanes = BTreeMap::new();
        for span in log.during(range.first..=range.last) {
            let lane = lanes.entry(span.thread).or_insert_with(|| vec![None; buckets]);
            let [first, last] =
                [span.from, span.to().unwrap_or(range.last)].map(|it| range.column(it, buckets));
            lane[first..=last].iter_mut().for_each(|state| *state = Some(span.state).max(*state));
        }
        Ok(lanes
            .into_iter()
            .map(|(thread, buckets)| LockLane { thread, states: Samples { range, buckets } })
            .collect())
    }

    /// The first call replays the run.
    #[doc(hidden)]
    pub async fn lock_log(&mut self) -> Result<Arc<LockLog>> {
        if let Some(known) = &self.locks {
            return Ok(known.clone());
        }
        let collect = |mut run: Run<'_>| {
            run.allow(None);
            LockLog::collect(&mut run)
        };
        let log = self.replay("`locks`")?.query(&self.progress, collect).await?;
        Ok(self.locks.insert(Arc::new(log)).clone())
    }

    async fn describe_spans(&mut self, log: Arc<LockLog>, spans: Vec<SpanRecord>) -> Result<Vec<LockSpan>> {
        if spans.is_empty() {
            return Ok(Vec::new());
        }
        let heap = self.heap_log().await?;
        let describe = move |mut run: Run<'_>| {
            let described = |span: &SpanRecord| {
                let SpanRecord { lock, thread, state, from: tick, .. } = *span;
                let name = lock_name(&mut run, &heap, lock, tick)?.plain();
                Ok(LockSpan { tick, to: span.to(), thread, site: log.site(span), lock, name, state })
            };
            spans.iter().map(described).collect()
        };
        self.replay("`locks`")?.query(&self.progress, describe).await
    }
}

impl Answer for Locks {
    fn sentence(&self) -> String {
        format!("Found {} in which a lock was held or waited for.", counted(self.total, "span"))
    }
}

impl Display for Locks {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        for LockSpan { tick, to, thread, site, lock, name, state } in &self.items {
            let verb = match state {
                LockState::Shared => "shares",
                LockState::Held => "holds",
                LockState::Waiting => "waits for",
            };
            let end = to.map_or_else(|| "the end".to_owned(), |to| format!("tick {to}"));
            // Two chunks may have one name.
            let address = if name.contains(' ') { format!(", at {lock},") } else { String::new() };
            writeln!(f, "tick {tick}, thread {thread}, {site}: {verb} {name}{address} until {end}")?;
        }
        if self.total == 0 {
            writeln!(f, "No lock was held or waited for.")?;
        }
        write_page_notes(f, self.items.len(), self.total, &self.caveat)
    }
}
