//! A slice in words: one step for each copy of the value, and for each other line of the user's that it
//! passed through. A line such as `node->next = p` takes several instructions, and the one that says
//! most (see [`Weight`]) describes it. What a library did is told at the user's line that called it.

use raconteur_core::Result;
use raconteur_core::model::{AddrRange, GuestAddr, Pid, Site, Tick};
use raconteur_core::prose::counted;
use raconteur_core::symbols::{SymbolKind, without_template_arguments};
use raconteur_core::trace::Backing;
use schemars::JsonSchema;
use serde::Serialize;

use super::{Slice, Transfer, ValueSource};
use crate::Run;
use crate::decode_cache::DecodeCache;
use crate::heap::HeapLog;

/// Of a longer slice, a report tells the newest and the oldest transfers. One in a library costs a seek.
const REPORTED_TRANSFERS: usize = 160;
/// Below this distance from a call's return address, memory is taken for the callee's own frames.
pub(crate) const CALLEE_FRAMES: u64 = 1 << 16;

/// One place that a value passed through.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, JsonSchema)]
#[non_exhaustive]
pub struct OriginStep {
    /// The user's line.
    pub site: Site,
    /// The moment.
    pub tick: Tick,
    /// What happened to the value there.
    pub what: String,
    /// The process, if it is not the one that was asked.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub pid: Option<Pid>,
    /// With `pid`, the program that the tick is of, as `processes` lists them.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub program: Option<u32>,
}

impl OriginStep {
    /// A step in the process that was asked.
    pub fn new(site: Site, tick: Tick, what: String) -> OriginStep {
        OriginStep { site, tick, what, pid: None, program: None }
    }
}

/// Bytes that came from outside the program.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, JsonSchema)]
#[non_exhaustive]
pub struct InputSource {
    /// The file, pipe or socket, or `the command line or environment`.
    pub source: String,
    /// Where in it, if that is known.
    pub offset: Option<u64>,
}

impl std::fmt::Display for InputSource {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(&self.source)?;
        self.offset.map_or(Ok(()), |offset| write!(f, " at offset {offset}"))
    }
}

impl Slice {
    pub fn input(&self, run: &Run<'_>) -> Option<InputSource> {
        match self.source {
            ValueSource::Kernel => {
                let transfer = self.transfers.last()?;
                let input = run.history.inputs().iter().find(|input| input.tick == transfer.step.tick)?;
                let within = input.position_of(transfer.to?.start)?;
                let offset = input.offset.map(|offset| offset + within);
                Some(InputSource { source: input.path.to_string(), offset })
            }
            ValueSource::Initial(address) if is_start_up_string(run, address) => {
                Some(InputSource { source: "the command line or environment".into(), offset: None })
            }
            _ => None,
        }
    }

    /// Newest first. The last step is where the value was made. A slice with no transfers starts at `tick`.
    pub fn tell(&self, run: &mut Run<'_>, heap: &HeapLog, tick: Tick) -> Result<Vec<OriginStep>> {
        Ok(self.tell_within(REPORTED_TRANSFERS, run, heap, tick)?.0)
    }

    /// The same, from at most `limit` transfers. If copies in the middle are left out, one step stands for
    /// them, and their number comes with the steps.
    pub fn tell_within(
        &self,
        limit: usize,
        run: &mut Run<'_>,
        heap: &HeapLog,
        tick: Tick,
    ) -> Result<(Vec<OriginStep>, usize)> {
        let code = DecodeCache::new(run.symbols);
        let mut narrator = Narrator { code, run, heap, steps: Vec::new(), copy: None, repeats: 1 };
        let (newest, rest) = self.transfers.split_at(self.transfers.len().min(limit / 2));
        let (middle, oldest) = rest.split_at(rest.len().saturating_sub(limit / 2));
        let mut reached_user = true;
        for transfer in newest {
            reached_user = narrator.transfer(transfer)?;
        }
        let omitted = narrator.skip(middle)?;
        for transfer in oldest {
            reached_user = narrator.transfer(transfer)?;
        }
        let last = self.transfers.last().map_or(tick, |transfer| transfer.step.tick);
        let (made, what) = match self.source {
            ValueSource::Allocation(chunk) => {
                let chunk = heap.get(chunk);
                (chunk.allocated.tick, format!("returned by {}", heap.allocator(&chunk.allocated).name))
            }
            ValueSource::UninitialisedHeap(chunk, address) => {
                let chunk = heap.get(chunk);
                let (offset, allocator) =
                    (address.offset_from(chunk.address), heap.allocator(&chunk.allocated));
                let state =
                    if allocator.leaves_unset || allocator.is_custom { "unset" } else { "as it came" };
                let what = format!("left {state} at offset {offset} of a new chunk from {}", allocator.name);
                (chunk.allocated.tick, what)
            }
            _ if !reached_user && !narrator.run.history.starts_late => {
                (last, "made by the C runtime or a library as the program started".into())
            }
            _ => (last, narrator.making(self, last)?),
        };
        match narrator.steps.last_mut() {
            Some(oldest) if !reached_user && made == last => {
                oldest.what = format!("{}; it was {what}", oldest.what)
            }
            _ => {
                // The step that made the value replaces that of its first store, but not of a later or repeated one.
                let is_apart =
                    narrator.repeats > 1 || matches!(self.source, ValueSource::UninitialisedHeap(..));
                let weight = if is_apart && narrator.copy.is_some() { Weight::Apart } else { Weight::Making };
                narrator.add(made, what, weight)?;
            }
        }
        Ok((narrator.steps, omitted))
    }
}

/// The kernel puts the arguments and the environment above the first stack pointer.
fn is_start_up_string(run: &Run<'_>, address: GuestAddr) -> bool {
    let mapping = run.history.final_mappings.find(address);
    mapping.is_some_and(|mapping| {
        mapping.backing == Backing::Stack && mapping.range.end.offset_from(address) < 1 << 18
    })
}

/// How a transfer weighs against the step before it, if both are on one line.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Weight {
    /// A move between registers, which adds nothing.
    Passing,
    /// A load, or a library's store to its own frame. It is told unless the step is a copy.
    Access,
    /// A store to this memory. Two of them never share a step.
    Copy(AddrRange),
    /// It says more than the step, and replaces it.
    Making,
    /// It is a step of its own.
    Apart,
}

struct Narrator<'t, 'a> {
    run: &'t mut Run<'a>,
    heap: &'t HeapLog,
    code: DecodeCache<'a>,
    steps: Vec<OriginStep>,
    /// Where the last step stored the value, and how often in a row: a loop may put it back each turn.
    copy: Option<AddrRange>,
    /// 0 after a step that nothing may join.
    repeats: usize,
}

impl Narrator<'_, '_> {
    /// A function that saves and restores a register does not handle the value in it.
    fn is_bookkeeping(&mut self, transfer: &Transfer) -> bool {
        let decoded = self.code.at(transfer.step.pc, transfer.step.tick);
        decoded.saved_register().is_some() || decoded.restored_register().is_some()
    }

    /// Whether the transfer lies under some code of the user's.
    fn transfer(&mut self, transfer: &Transfer) -> Result<bool> {
        if self.is_bookkeeping(transfer) {
            return Ok(true);
        }
        let tick = transfer.step.tick;
        let (what, weight) = match (transfer.from, transfer.to) {
            (None, None) if transfer.is_arithmetic => ("offset".to_owned(), Weight::Passing),
            _ if transfer.is_arithmetic => ("offset".to_owned(), Weight::Access),
            (_, Some(to)) => (format!("stored in {}", self.place(to.start, tick)), Weight::Copy(to)),
            (Some(from), None) => (format!("read from {}", self.place(from.start, tick)), Weight::Access),
            (None, None) => ("passed on in a register".to_owned(), Weight::Passing),
        };
        let (symbols, pc) = (self.run.symbols, transfer.step.pc);
        let known = symbols.is_user(pc, tick).then(|| symbols.site([pc], tick));
        match known.flatten() {
            Some(site) => self.push(OriginStep::new(site, tick, what), weight),
            None if weight != Weight::Passing => return self.add(tick, what, weight),
            None => {}
        }
        Ok(true)
    }

    /// Adds one step for all the copies among `transfers`, at the newest, and gives their number.
    fn skip(&mut self, transfers: &[Transfer]) -> Result<usize> {
        let copies =
            transfers.iter().filter(|transfer| transfer.to.is_some() && !self.is_bookkeeping(transfer));
        let ticks: Vec<Tick> = copies.map(|transfer| transfer.step.tick).collect();
        if let (Some(&newest), Some(oldest)) = (ticks.first(), ticks.last()) {
            let times = counted(ticks.len(), "more time");
            let what = format!("copied {times}, here and back to tick {oldest}; those are not listed");
            self.add(newest, what, Weight::Apart)?;
        }
        Ok(ticks.len())
    }

    fn add(&mut self, tick: Tick, what: String, weight: Weight) -> Result<bool> {
        let stack = self.run.shadow_stack(tick)?;
        let user = stack.user_row(self.run.symbols);
        let is_needed = self.steps.is_empty() || weight == Weight::Apart;
        let innermost = || stack.rows(self.run.symbols).next().filter(|_| is_needed);
        let Some(row) = user.clone().or_else(innermost) else { return Ok(false) };
        let call = stack.calls.get(row.depth);
        let what = match call.and_then(|call| self.run.symbols.callee(call.site, call.target, call.tick)) {
            Some(callee) => format!("{what}, inside {}", without_template_arguments(&callee)),
            None => what,
        };
        let is_callees = |to: AddrRange| {
            call.is_some_and(|call| (1..CALLEE_FRAMES).contains(&call.return_slot.offset_from(to.start)))
        };
        let weight =
            if matches!(weight, Weight::Copy(to) if is_callees(to)) { Weight::Access } else { weight };
        self.push(OriginStep::new(row.frame.site, tick, what), weight);
        Ok(user.is_some())
    }

    fn push(&mut self, step: OriginStep, weight: Weight) {
        let is_open = self.repeats > 0;
        match (self.steps.last_mut().filter(|last| is_open && last.site == step.site), weight, self.copy) {
            (Some(_), Weight::Passing, _) | (Some(_), Weight::Access, Some(_)) => return,
            (Some(last), Weight::Copy(to), Some(copy)) if to == copy => {
                self.repeats += 1;
                last.what = format!("{}, {} times in a row", step.what, self.repeats);
                return;
            }
            (Some(last), Weight::Making, _) | (Some(last), Weight::Access | Weight::Copy(_), None) => {
                *last = step
            }
            _ => self.steps.push(step),
        }
        self.copy = if let Weight::Copy(to) = weight { Some(to) } else { None };
        self.repeats = usize::from(weight != Weight::Apart);
    }

    fn making(&mut self, slice: &Slice, tick: Tick) -> Result<String> {
        if let Some(input) = slice.input(self.run) {
            return Ok(format!("read from {input}"));
        }
        Ok(match slice.source {
            ValueSource::Constant => "written as a constant".into(),
            ValueSource::AddressOf(address) => {
                format!("taken as the address of {}", self.place(address, tick))
            }
            ValueSource::SyscallResult(number) => {
                let name = syscalls::Sysno::new(number as usize).map_or("a", |known| known.name());
                format!("returned by the {name} system call")
            }
            ValueSource::Kernel => "written by the kernel".into(),
            ValueSource::Initial(address) => {
                format!("read from {}, which the program had never written to", self.place(address, tick))
            }
            ValueSource::BeforeStart { address: Some(address), .. } => {
                format!("read from {}, which was already so when the trace starts", self.place(address, tick))
            }
            ValueSource::BeforeStart { address: None, .. } => {
                "already in a register when the trace starts".into()
            }
            ValueSource::UninitialisedStack => {
                "read from a place on the stack that no open call had set, such as an uninitialised variable"
                    .into()
            }
            ValueSource::Computed => "computed".into(),
            ValueSource::Truncated => "cut down from a good pointer to its low 32 bits".into(),
            _ => "here already, and could not be followed further".into(),
        })
    }

    fn place(&self, address: GuestAddr, tick: Tick) -> String {
        place_in_words(self.run, self.heap, address, tick)
    }
}

/// What an address lies in, as far as that can be told with no types.
pub fn place_in_words(run: &Run<'_>, heap: &HeapLog, address: GuestAddr, tick: Tick) -> String {
    let mapping = run.history.final_mappings.find(address);
    if mapping.is_some_and(|mapping| mapping.backing == Backing::Stack) {
        return "the stack".into();
    }
    let symbol = run.symbols.symbol_at(address, tick);
    match symbol.map(|symbol| (address.offset_from(symbol.range.start), symbol.kind, symbol.name)) {
        Some((0, SymbolKind::Variable, name)) => format!("the global `{name}`"),
        Some((offset, SymbolKind::Variable, name)) => format!("the global `{name}` at offset {offset}"),
        Some((_, _, name)) => format!("the function {name}"),
        None if run.symbols.module_at(address, tick).is_some() => "static data".into(),
        None => match heap.owner_of(address, tick).map(|chunk| heap.get(chunk)) {
            Some(chunk) if chunk.is_inherited() => {
                format!("offset {} of a chunk from before the trace", address.offset_from(chunk.address))
            }
            Some(chunk) => {
                let (offset, site) = (address.offset_from(chunk.address), heap.site(&chunk.allocated));
                format!("offset {offset} of the chunk from {site}")
            }
            None => format!("memory at {address}"),
        },
    }
}
