//! The calls that the process made.

use std::fmt::{self, Display};
use std::ops::Range;

use raconteur_analysis::Run;
use raconteur_core::model::{Direction, Gpr, GuestAddr, Moment, Site, ThreadId, Tick};
use raconteur_core::prose::counted;
use raconteur_core::symbols::{Symbol, SymbolKind, Symbols};
use raconteur_core::timeline::{Context, FunctionProbe, Hit, Probes};
use schemars::JsonSchema;
use serde::Serialize;

use super::answer::brief;
use super::{Answer, Result, Session};
use crate::backend::stepping::after_prologue;

const MAX_PAGE: usize = 1000;

/// A page of one function's calls.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, JsonSchema)]
#[non_exhaustive]
pub struct Calls {
    /// The function, as it was asked for.
    pub function: String,
    /// How often the whole run called it. Where it was inlined, there was no call.
    pub total: usize,
    /// The page, oldest first.
    pub items: Vec<Call>,
}

/// One call.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, JsonSchema)]
#[non_exhaustive]
pub struct Call {
    /// The tick of the call.
    pub tick: Tick,
    /// The calling thread.
    pub thread: ThreadId,
    /// The user's line that made the call, or that led to it.
    pub caller: Site,
    /// The parameters, or with no debug info the six registers that may hold some.
    pub arguments: Vec<Argument>,
    /// What it returned, if that is a number or a pointer. With no debug info, `rax`.
    pub result: Option<String>,
    /// The tick at which it returned, if it did.
    pub returned_tick: Option<Tick>,
    #[serde(skip)]
    entry: (GuestAddr, Tick),
}

/// One argument of a call.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, JsonSchema)]
#[non_exhaustive]
pub struct Argument {
    /// The parameter or the register.
    pub name: String,
    /// Its value on entry.
    pub value: String,
}

/// The calls that came just before the position.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, JsonSchema)]
#[non_exhaustive]
pub struct RecentCalls {
    /// Newest first.
    pub calls: Vec<RecentCall>,
}

/// A call made by or to the user's code.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, JsonSchema)]
#[non_exhaustive]
pub struct RecentCall {
    /// The tick of the call.
    pub tick: Tick,
    /// The function that was called, or its site if it has no name.
    pub function: String,
    /// The user's line that made the call, or that led to it.
    pub caller: Site,
}

impl Session {
    /// A page of all the calls of a function in the whole run, however they reached it.
    pub async fn calls(&mut self, function: &str, page: Range<usize>) -> Result<Calls> {
        let replay = self.replay("`calls`")?.clone();
        if page.len() > MAX_PAGE {
            bail!("a page holds at most 1000 calls; give a smaller --limit");
        }
        let entries = self.entries_of(function).await?;
        let functions = entries.iter().copied().map(FunctionProbe::at).collect();
        let mut calls = Calls { function: function.to_owned(), total: 0, items: Vec::new() };
        let list = move |mut run: Run<'_>| {
            let (symbols, probes) = (run.symbols, Probes { functions, ..Probes::default() });
            run.each(Tick::ZERO..run.end(), &probes, |hit, context| {
                calls.observe(hit, context, &page, symbols)
            })?;
            Ok(calls)
        };
        let mut calls = replay.query(&self.progress, list).await?;
        for call in &mut calls.items {
            self.add_types(call).await?;
        }
        Ok(self.tell(calls))
    }

    /// The selected thread's last `count` calls before the position that the user's code made or took.
    pub async fn recent_calls(&mut self, count: usize) -> Result<RecentCalls> {
        let replay = self.replay("`recent_calls`")?;
        if count > MAX_PAGE {
            bail!("at most 1000 calls are listed at once; ask for fewer");
        }
        let now = self.position.moment();
        replay.query(&self.progress, move |mut run| calls_before(&mut run, now, count)).await
    }

    /// What the run chose for a function that has a version for each processor, such as `strlen`.
    pub(super) async fn chosen_implementations(&self, function: &str) -> Result<Vec<GuestAddr>> {
        let choosers =
            self.symbols().lookup_linkage_name(function).into_iter().filter(|symbol| symbol.is_indirect);
        let functions: Vec<_> = choosers.map(|symbol| FunctionProbe::at(symbol.range.start)).collect();
        let Some(replay) = self.backend.replay().filter(|_| !functions.is_empty()) else {
            return Ok(Vec::new());
        };
        let pick = |hit: Hit<'_>, _: &mut Context<'_>| match hit {
            Hit::Left { result, .. } => result.map(GuestAddr),
            _ => None,
        };
        let (count, probes) = (functions.len(), Probes { functions, ..Probes::default() });
        let whole = (Tick::ZERO..replay.end(), Direction::Forward);
        replay.query(&self.progress, move |mut run| run.find(whole, &probes, count, pick)).await
    }

    async fn entries_of(&self, function: &str) -> Result<Vec<GuestAddr>> {
        if let Some(address) = self.module_offset(function) {
            return Ok(vec![address]);
        }
        let symbols = self.symbols();
        let is_entry =
            |symbol: &Symbol| symbol.kind == SymbolKind::Function && !symbol.name.contains(".cold");
        let found: Vec<_> = symbols.lookup(function).into_iter().filter(is_entry).collect();
        let mut entries = self.chosen_implementations(function).await?;
        entries.extend(found.iter().filter(|symbol| !symbol.is_indirect).map(|symbol| symbol.range.start));
        entries.sort();
        entries.dedup();
        if found.is_empty() {
            bail!(
                "no module has a function `{function}`; if it was always inlined, `break {function}` finds its copies"
            );
        }
        Ok(entries)
    }

    /// Replaces the raw registers of a call by what debug info makes of them.
    async fn add_types(&mut self, call: &mut Call) -> Result<()> {
        let (replay, (entry, entered)) = (self.replay("`calls`")?.clone(), call.entry);
        if !replay.symbols().is_user(entry, entered) || replay.symbols().line_at(entry, entered).is_none() {
            return Ok(());
        }
        let body = replay.query(&self.progress, move |mut run| after_prologue(&mut run, entered));
        let at = replay.moment(body.await?);
        let pc = self.backend.registers(at, &self.progress).await?.pc;
        let scope =
            self.backend.scope(at, replay.symbols().frames(pc, at.tick).len() - 1, &self.progress).await?;
        let variables = self.inspector(scope).await?.variables(scope).await?;
        let arguments = variables.into_iter().filter(|variable| variable.is_argument);
        call.arguments =
            arguments.map(|variable| Argument { name: variable.name, value: variable.value }).collect();
        if let Some(returned) = call.returned_tick {
            call.result = self.return_value(entry, replay.moment(returned)).await?;
        }
        Ok(())
    }
}

fn calls_before(run: &mut Run<'_>, now: Moment, count: usize) -> Result<RecentCalls> {
    let symbols = run.symbols;
    let pick = |hit: Hit<'_>, context: &mut Context<'_>| {
        let (Hit::Call { pc, target }, tick) = (hit, context.tick) else { return None };
        let is_users =
            context.thread == now.thread && (symbols.is_user(pc, tick) || symbols.is_user(target, tick));
        is_users.then_some((tick, target))
    };
    let probes = Probes { calls: true, ..Probes::default() };
    let found = run.find((Tick::ZERO..now.tick, Direction::Backward), &probes, count, pick)?;
    let mut calls = Vec::new();
    // Oldest first, so that the replay only runs forward.
    for (tick, target) in found.into_iter().rev() {
        let named = symbols.symbol_at(target, tick).map(|symbol| symbol.name);
        let function = named.or_else(|| Some(symbols.frames(target, tick).pop()?.site.to_string()));
        let caller = run.site_frame(tick)?.1.site;
        calls.push(RecentCall { tick, function: function.unwrap_or_default(), caller });
    }
    calls.reverse();
    Ok(RecentCalls { calls })
}

impl Calls {
    fn observe(&mut self, hit: Hit<'_>, context: &Context<'_>, page: &Range<usize>, symbols: &Symbols) {
        match hit {
            Hit::Entered { entry, arguments } => {
                self.total += 1;
                if page.contains(&(self.total - 1)) {
                    self.items.push(Call::new(entry, arguments, context, symbols));
                }
            }
            Hit::Left { entered, result: Some(result), .. } => {
                if let Ok(index) = self.items.binary_search_by_key(&entered, |call| call.entry.1) {
                    self.items[index].result = Some(format!("{result:#x}"));
                    self.items[index].returned_tick = Some(context.tick);
                }
            }
            _ => {}
        }
    }
}

impl Call {
    fn new(entry: GuestAddr, registers: [u64; 6], context: &Context<'_>, symbols: &Symbols) -> Call {
        // The jump through the PLT is not the call.
        let open = context.frames().iter().rev();
        let callers = open.skip_while(|call| call.tail_jump && !symbols.is_user(call.site, call.tick));
        let caller = symbols.site(callers.clone().map(|call| call.site), context.tick);
        let argument =
            |(name, value): (&str, u64)| Argument { name: name.to_owned(), value: format!("{value:#x}") };
        Call {
            tick: callers.clone().next().map_or(context.tick, |call| call.tick),
            thread: context.thread,
            caller: caller.unwrap_or_else(|| Site::at_address(entry)),
            arguments: Gpr::CALL_ARGUMENTS.map(Gpr::name).into_iter().zip(registers).map(argument).collect(),
            result: None,
            returned_tick: None,
            entry: (entry, context.tick),
        }
    }
}

/// Says so if a page is not the whole.
pub(super) fn write_page_note(f: &mut fmt::Formatter<'_>, shown: usize, total: usize) -> fmt::Result {
    if shown == total {
        return Ok(());
    }
    writeln!(f, "({shown} of {total}; --offset and --limit choose the page)")
}

impl Answer for Calls {
    fn sentence(&self) -> String {
        format!("The run made {} of {}.", counted(self.total, "call"), brief(&self.function))
    }
}

impl Display for Calls {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        for call in &self.items {
            let arguments: Vec<_> =
                call.arguments.iter().map(|it| format!("{}={}", it.name, brief(&it.value))).collect();
            let result = match (&call.result, call.returned_tick) {
                (Some(result), _) => format!(" = {}", brief(result)),
                (None, Some(_)) => String::new(),
                (None, None) => " (never returned)".to_owned(),
            };
            let (function, arguments) = (&self.function, arguments.join(", "));
            writeln!(f, "tick {}, {}: {function}({arguments}){result}", call.tick, call.caller)?;
        }
        write_page_note(f, self.items.len(), self.total)
    }
}

impl Answer for RecentCalls {
    fn sentence(&self) -> String {
        let Some(RecentCall { function, caller, .. }) = self.calls.first() else {
            return "The user's code has made no calls yet.".to_owned();
        };
        let calls = counted(self.calls.len(), "call");
        format!("Listed the last {calls}; the newest is of {function}, from {caller}.")
    }
}

impl Display for RecentCalls {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.calls
            .iter()
            .try_for_each(|call| writeln!(f, "tick {}, {}: {}", call.tick, call.caller, call.function))
    }
}
