//! Who wrote this memory?

use std::fmt::{self, Display};

use raconteur_analysis::{Run, late_start, writes_to};
use raconteur_core::model::{AddrRange, Direction, GuestAddr, Moment, Site, ThreadId, Tick};
use raconteur_core::prose::counted;
use raconteur_core::symbols::without_template_arguments;
use raconteur_core::timeline::{Context, Hit};
use schemars::JsonSchema;
use serde::Serialize;

use super::answer::brief;
use super::state::place;
use super::{Answer, Result, Session, SessionError, Viewpoint};
use crate::backend::Pinned;

const MAX_WRITES: usize = 1000;
/// Of a larger object, this much is compared with what its last write left.
const COMPARED_BYTES: u64 = 1 << 20;

/// One write to memory.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, JsonSchema)]
#[non_exhaustive]
pub struct WriteEvent {
    /// What was asked about.
    pub expr: String,
    /// The user's line that made the write, or that called the code which did.
    pub loc: Site,
    /// The tick of the instruction. Seeking there shows it about to run.
    pub tick: Tick,
    /// The function that holds `loc`.
    pub frame: String,
    /// The value before.
    pub old_value: String,
    /// The value after.
    pub new_value: String,
    /// The thread that wrote.
    pub thread: ThreadId,
    /// The innermost function, if it is not `frame`: `memcpy`, say.
    pub via: Option<String>,
    /// Whether the kernel wrote, for a syscall or a signal.
    pub by_kernel: bool,
    /// The first byte of the whole write, which may reach beyond what was asked about.
    pub address: GuestAddr,
    /// The size of the whole write.
    pub size: u64,
    /// Set on the last write if the memory has changed since, in a way that is no write of this
    /// process: it was mapped anew or discarded, or on rr another process wrote it.
    pub changed_since: bool,
}

/// The last writes to some memory.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, JsonSchema)]
#[non_exhaustive]
pub struct Writes {
    /// The first byte that was asked about.
    pub address: GuestAddr,
    /// Newest first.
    pub writes: Vec<WriteEvent>,
    /// Whether there are earlier ones.
    pub more: bool,
    /// What is left out, if anything is.
    pub caveat: Option<String>,
}

struct FoundWrite {
    tick: Tick,
    range: AddrRange,
    by_kernel: bool,
}

impl Session {
    /// The last write before the position to any part of what `expression` names.
    pub async fn find_last_write(&mut self, expression: &str, from: Viewpoint) -> Result<WriteEvent> {
        self.replay("`find_last_write`")?;
        let object = self.pin(expression, from).await?.unless_bit_field(expression)?;
        let Some(found) = self.last_writes(object.range, 1).await?.pop() else {
            let since = match self.late_start() {
                Some(start) => format!("it was already so when the trace starts, at tick {start}"),
                None => "it has the value that its memory began with".into(),
            };
            let within = if self.late_start().is_some() { " in the trace" } else { "" };
            bail!("nothing{within} wrote `{expression}` before tick {}: {since}", self.position.tick);
        };
        let mut write = self.describe_write(expression, &found, Some(&object), object.range).await?;
        write.changed_since = self.has_changed_since(found.tick, object.range).await?;
        self.narrate(write.tick, write.sentence());
        Ok(write)
    }

    /// The last `count` writes before the position to `len` bytes at an address. With no `len`, it
    /// is what a typed pointer points to, or else the one byte.
    pub async fn find_writes_to(
        &mut self,
        address: &str,
        len: Option<u64>,
        count: usize,
        from: Viewpoint,
    ) -> Result<Writes> {
        self.replay("`find_writes_to`")?;
        if count > MAX_WRITES || len == Some(0) {
            bail!("ask for at most 1000 writes, to at least one byte");
        }
        let start = self.address_of(address, from).await?;
        let object = if len.is_none() { self.pointee(address, start, from).await? } else { None };
        let range = object.as_ref().map_or(AddrRange::new(start, len.unwrap_or(1)), |object| object.range);
        let found = self.last_writes(range, count + 1).await?;
        let mut writes = Vec::new();
        // Oldest first, so that the replay only runs forward.
        for found in found.iter().take(count).rev() {
            let shown = if len.is_none() && found.range.len() <= 8 { found.range } else { range };
            writes.push(self.describe_write(address, found, object.as_ref(), shown).await?);
        }
        writes.reverse();
        if let Some(last) = writes.first_mut() {
            last.changed_since = self.has_changed_since(last.tick, range).await?;
        }
        let more = found.len() > count;
        let caveat = self.late_start().filter(|_| !more).map(late_start::caveat);
        Ok(self.tell(Writes { address: start, writes, more, caveat }))
    }

    /// gdb lets any number be dereferenced, as an `int`, which nobody meant.
    async fn pointee(&mut self, pointer: &str, target: GuestAddr, from: Viewpoint) -> Result<Option<Pinned>> {
        if pointer.trim_start().starts_with("0x") || self.module_offset(pointer).is_some() {
            return Ok(None);
        }
        let type_name = self.evaluate(pointer, from).await?.type_name;
        if !type_name.contains(['*', '&']) || type_name.ends_with("void *") {
            return Ok(None);
        }
        match self.pin(&format!("*({pointer})"), from).await {
            Err(SessionError::Invalid(_)) => Ok(None),
            other => Ok(Some(other?).filter(|object| object.range.start == target)),
        }
    }

    async fn last_writes(&self, range: AddrRange, count: usize) -> Result<Vec<FoundWrite>> {
        let pick = |hit: Hit<'_>, context: &mut Context<'_>| match hit {
            Hit::Access { range, writes: true, by_kernel, .. } => {
                Some(FoundWrite { tick: context.tick, range, by_kernel })
            }
            _ => None,
        };
        let replay = self.replay("finding writes")?;
        let before = (replay.history().start..self.position.tick, Direction::Backward);
        let search = move |mut run: Run<'_>| run.find(before, &writes_to(range), count, pick);
        replay.query(&self.progress, search).await
    }

    /// Whether `range` now holds other bytes than the write at `tick` left there.
    async fn has_changed_since(&mut self, tick: Tick, range: AddrRange) -> Result<bool> {
        let range = AddrRange::new(range.start, range.len().min(COMPARED_BYTES));
        let left = self.backend.read_memory(tick + 1, range, &self.progress).await?;
        let now = self.backend.read_memory(self.position.tick, range, &self.progress).await?;
        Ok(left.iter().zip(&now).any(|(left, now)| left != now))
    }

    async fn describe_write(
        &mut self,
        expr: &str,
        found: &FoundWrite,
        object: Option<&Pinned>,
        shown: AddrRange,
    ) -> Result<WriteEvent> {
        let replay = self.replay("finding writes")?.clone();
        let (before, after) = (replay.moment(found.tick), replay.moment(found.tick + 1));
        let position = self.locate(before, None).await?;
        let innermost = self.locate(before, Some(0)).await?;
        let mut value_at = async |at: Moment| match object {
            Some(object) => self.backend.show(object, at, &self.progress).await,
            None => self.backend.show_memory(shown, at.tick, &self.progress).await,
        };
        let (old_value, new_value) = (value_at(before).await?, value_at(after).await?);
        Ok(WriteEvent {
            expr: expr.to_owned(),
            via: (position.frame > 0)
                .then(|| innermost.function.unwrap_or_else(|| innermost.site.to_string())),
            frame: position.function.unwrap_or_else(|| "??".to_owned()),
            loc: position.site,
            tick: found.tick,
            old_value,
            new_value,
            thread: before.thread,
            by_kernel: found.by_kernel,
            address: found.range.start,
            size: found.range.len(),
            changed_since: false,
        })
    }
}

impl WriteEvent {
    fn caveat(&self) -> &'static str {
        match self.changed_since {
            true => "; it has changed since, by a new mapping, `madvise` or another process",
            false => "",
        }
    }

    fn writer(&self) -> String {
        let via = match (&self.via, self.by_kernel) {
            (Some(via), true) => format!(", by the kernel for {via}"),
            (None, true) => ", by the kernel".to_owned(),
            (Some(via), false) => format!(", through {}", without_template_arguments(via)),
            (None, false) => String::new(),
        };
        format!("{}{via}", place(&self.loc, Some(&self.frame)))
    }
}

impl Answer for WriteEvent {
    fn sentence(&self) -> String {
        let (old, new) = (brief(&self.old_value), brief(&self.new_value));
        let (expr, writer, tick, caveat) = (brief(&self.expr), self.writer(), self.tick, self.caveat());
        format!("{expr} was last written at {writer} (tick {tick}): it went from {old} to {new}{caveat}.")
    }
}

impl Display for WriteEvent {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let WriteEvent { tick, thread, old_value, new_value, .. } = self;
        let (writer, caveat) = (self.writer(), self.caveat());
        writeln!(f, "tick {tick}, thread {thread}, {writer}: {old_value} -> {new_value}{caveat}")
    }
}

impl Answer for Writes {
    fn sentence(&self) -> String {
        let newest = self.writes.first().map(|write| format!(", the newest at {}", write.writer()));
        let newest = newest.unwrap_or_default();
        let which = if self.more { "the last " } else { "" };
        format!("Found {which}{} to {}{newest}.", counted(self.writes.len(), "write"), self.address)
    }
}

impl Display for Writes {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.writes.iter().try_for_each(|write| write.fmt(f))?;
        self.caveat.iter().try_for_each(|caveat| writeln!(f, "({caveat})"))?;
        if self.more { writeln!(f, "… and earlier ones; give a greater count") } else { Ok(()) }
    }
}
