//! The copies of a function that a name means, and what to capture of their calls.

use std::ops::Range;
use std::sync::Arc;

use raconteur_analysis::query::{Callee, CallsSource, Column, Format, Inlining, Phase, Plan, body_of};
use raconteur_core::model::{Direction, Gpr, GuestAddr, Site, Tick, innermost_user_frame};
use raconteur_core::symbols::{InlinedCopy, Scope, Symbol, SymbolKind, Symbols, Type};
use raconteur_core::timeline::{Context, FunctionProbe, Hit, Probes};

use super::{Result, Session};
use crate::compiler::{Compiler, Operand};

/// The last column, and its name in a condition.
const RESULT_COLUMN: &str = "result";
pub const RESULT: &str = "$result";
/// The column of a function whose parameters only gdb can list.
pub const ALL_ARGUMENTS: &str = "(arguments)";

/// A [`Callee`] whose plan is still to be made.
struct FunctionCopy<'a> {
    entry: GuestAddr,
    during: Range<Tick>,
    body: GuestAddr,
    frame: Option<usize>,
    inlined: Option<Inlining>,
    scope: Option<Scope<'a>>,
    has_debug_info: bool,
}

impl Session {
    /// The copies of a function, and the columns of their calls: the parameters of them all, and the result.
    pub(super) async fn callees(
        &self,
        function: &str,
        condition: Option<&str>,
    ) -> Result<(Vec<Callee>, Vec<String>)> {
        let symbols = self.symbols();
        let mut inlined = symbols.inlined_copies(function);
        inlined.retain(|copy| !is_own_part(symbols, copy));
        let entries = self.entries_of(function, !inlined.is_empty()).await?;
        let mut copies = Vec::new();
        for entry in entries {
            let loads = symbols.modules().filter(|module| module.range.contains(entry));
            copies.extend(loads.map(|module| FunctionCopy::real(symbols, entry, module.alive.clone())));
        }
        copies.extend(inlined.iter().map(|copy| FunctionCopy::inlined(symbols, copy)));
        let mut columns = Vec::new();
        for name in copies.iter().flat_map(FunctionCopy::columns) {
            if !columns.contains(&name) {
                columns.push(name);
            }
        }
        let callees = copies.into_iter().map(|copy| copy.compile(&columns, condition)).collect();
        columns.push(RESULT_COLUMN.to_owned());
        Ok((callees, columns))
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
        let whole = (replay.history().ticks(), Direction::Forward);
        replay.query(&self.progress, move |mut run| run.find(whole, &probes, count, pick)).await
    }

    async fn entries_of(&self, function: &str, is_inlined: bool) -> Result<Vec<GuestAddr>> {
        if let Some(address) = self.module_offset(function) {
            return Ok(vec![address]);
        }
        let symbols = self.symbols();
        let mut found = symbols.lookup(function);
        found.retain(|symbol| symbol.kind == SymbolKind::Function);
        if found.is_empty() && !is_inlined {
            let error = invalid!("no module has a function `{function}`; `lookup_symbol` finds names");
            return Err(self.with_near_locations(function, error));
        }
        // gcc may split a function. Its seldom run part is jumped to, and its `.part` is called by its head.
        let pieces = symbols.lookup_where(|name| name.contains(".cold") || name.contains(".part."));
        let is_whole = |symbol: &Symbol| pieces.iter().all(|piece| piece.range.start != symbol.range.start);
        if is_inlined || found.iter().any(is_whole) {
            found.retain(is_whole);
        }
        let mut entries = self.chosen_implementations(function).await?;
        entries.extend(found.iter().filter(|symbol| !symbol.is_indirect).map(|symbol| symbol.range.start));
        entries.sort();
        entries.dedup();
        Ok(entries)
    }
}

/// Whether it is a `.part` that was inlined back into its head. gcc gives such a call the function's first line.
fn is_own_part(symbols: &Symbols, copy: &InlinedCopy) -> bool {
    let (path, line) = &copy.source;
    let is_in_itself =
        symbols.symbol_at(copy.entry, copy.alive.start).is_some_and(|host| host.name == copy.name);
    is_in_itself
        && symbols.scope_on_entry(copy).and_then(|scope| scope.call_site())
            == Some(Site::at_line(path, *line))
}

impl<'a> FunctionCopy<'a> {
    fn real(symbols: &'a Symbols, entry: GuestAddr, during: Range<Tick>) -> FunctionCopy<'a> {
        let tick = during.start;
        let has_debug_info = symbols.is_user(entry, tick) && symbols.line_at(entry, tick).is_some();
        let body = if has_debug_info { body_of(symbols, entry, tick) } else { entry };
        let frame = symbols.frames(body, tick).len() - 1;
        let scope = symbols.scope(body, tick, frame).filter(|_| has_debug_info);
        FunctionCopy { entry, during, body, frame: Some(frame), inlined: None, scope, has_debug_info }
    }

    fn inlined(symbols: &'a Symbols, copy: &InlinedCopy) -> FunctionCopy<'a> {
        let (entry, during) = (copy.entry, copy.alive.clone());
        let (frame, scope, frames) =
            (symbols.frame_on_entry(copy), symbols.scope_on_entry(copy), symbols.frames(entry, during.start));
        let caller = |first: usize| Some(innermost_user_frame(frames.get(first..)?)?.site.clone());
        let caller = frame
            .and_then(|frame| caller(frame + 1))
            .or_else(|| scope.as_ref()?.call_site())
            .or_else(|| caller(0));
        let caller = caller.unwrap_or_else(|| Site::at_address(entry));
        let inlined = Some(Inlining { caller, loops: symbols.inlined_flow(copy).loops_to_entry });
        FunctionCopy { entry, during, body: entry, frame, inlined, scope, has_debug_info: true }
    }

    fn columns(&self) -> Vec<String> {
        match self.has_debug_info {
            true => self
                .scope
                .as_ref()
                .and_then(Scope::parameters)
                .unwrap_or_else(|| vec![ALL_ARGUMENTS.to_owned()]),
            false => Gpr::CALL_ARGUMENTS.map(|register| register.name().to_owned()).into(),
        }
    }

    fn compile(self, columns: &[String], condition: Option<&str>) -> Callee {
        let own = self.columns();
        let FunctionCopy { entry, during, body, frame, inlined, scope, has_debug_info } = self;
        let result_type =
            if has_debug_info { scope.as_ref().map(Scope::result) } else { Some(Type::number(8, true)) };
        let registers = if has_debug_info { 0 } else { Gpr::CALL_ARGUMENTS.len() };
        let mut compiler =
            Compiler::new(scope, Phase::Before, Plan::with_own_words(CallsSource::OWN_WORDS + registers));
        let result = result_type.clone().and_then(Operand::returned);
        result.iter().for_each(|result| compiler.bind(RESULT, result.clone()));
        condition.into_iter().for_each(|condition| compiler.add_condition(condition));
        let result = match result.filter(|_| inlined.is_none()).map(|result| compiler.column_of(&result)) {
            Some(Column::Compiled(_, word)) if !has_debug_info => Column::Compiled(Format::Hex, word),
            None if result_type.is_none() && inlined.is_none() => Column::Deferred,
            column => column.unwrap_or(Column::Absent),
        };
        let argument = |name: &String| match own.iter().position(|own| own == name) {
            None => Column::Absent,
            Some(index) if !has_debug_info => Column::Compiled(Format::Hex, CallsSource::REGISTERS + index),
            Some(_) if name == ALL_ARGUMENTS => Column::Deferred,
            Some(_) => compiler.column(name),
        };
        compiler.plan.columns = columns.iter().map(argument).chain([result]).collect();
        Callee { entry, during, body, frame, inlined, plan: Arc::new(compiler.plan) }
    }
}
