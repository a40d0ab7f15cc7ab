//! An object that an expression named at one moment, as it is seen at others.
//!
//! Elsewhere its name may mean nothing, so it is known by its address and its type. And memory is reused: a local's
//! place on the stack serves the next call too, and a chunk's the next allocation. So it has a lifetime.

use std::ops::Range;

use raconteur_analysis::Run;
use raconteur_analysis::heap::ChunkRecord;
use raconteur_analysis::query::Format::{Double, Float, Signed, Unsigned};
use raconteur_analysis::query::{Column, Phase, Plan, WritesSource, call_holding};
use raconteur_core::model::{AddrRange, GuestAddr, Tick};
use raconteur_core::symbols::{Scope, Symbols, Type};
use raconteur_core::timeline::Predicate;
use schemars::JsonSchema;
use serde::Serialize;

use super::{Position, Result, Session};
use crate::compiler::{Compiler, Operand, type_named};

/// The names that a condition has for the values before and after a write.
pub const OLD: &str = "$old";
pub const NEW: &str = "$new";

/// For how long some memory is one object's.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
#[non_exhaustive]
pub enum Lifetime {
    /// The call whose frame holds it.
    Call,
    /// From the allocation of its chunk until that is freed, or for a chunk that is freed already, until the end.
    Chunk,
    /// The whole run.
    Run,
}

pub struct NamedObject {
    pub expression: String,
    /// Where it was named.
    pub position: Position,
    /// gdb's name for its type.
    pub type_name: String,
    pub range: AddrRange,
    /// Its bytes are not its value, so gdb reads it.
    pub is_bit_field: bool,
}

impl NamedObject {
    /// What to capture of a write after which this instruction is next: the columns of `history`, and its condition.
    pub fn plan(&self, symbols: &Symbols, (next, tick): (GuestAddr, Tick), condition: Option<&str>) -> Plan {
        let writer = symbols.frames(next, tick).iter().position(|frame| frame.is_user);
        let scope = writer.and_then(|frame| symbols.scope(next, tick, frame));
        let mut compiler = Compiler::new(scope, Phase::After, Plan::with_own_words(WritesSource::OWN_WORDS));
        compiler.language = self.scope(symbols).map_or(compiler.language, |scope| scope.language);
        let [old, new] = [Phase::Before, Phase::After].map(|phase| self.operand(symbols, phase));
        for (name, value) in [(OLD, &old), (NEW, &new), (self.expression.as_str(), &new)] {
            compiler.bind(name, value.clone());
        }
        condition.into_iter().for_each(|condition| compiler.add_condition(condition));
        let [old, new] = [old, new].map(|value| compiler.column_of(&value));
        let change = match (old, new) {
            (
                Column::Compiled(format @ (Signed | Unsigned | Float | Double), from),
                Column::Compiled(_, to),
            ) => Column::Change { format, from, to },
            _ => Column::Absent,
        };
        compiler.plan.columns = vec![old, new, change];
        compiler.plan
    }

    /// A watchpoint's condition, if it means the same in every frame.
    pub fn predicate(
        &self,
        symbols: &Symbols,
        condition: &str,
        by_gdb: Option<Predicate>,
    ) -> Option<Predicate> {
        let mut compiler = Compiler::new(self.scope(symbols), Phase::After, Plan::default());
        compiler.bind(&self.expression, self.operand(symbols, Phase::After));
        compiler
            .predicate(condition, by_gdb.clone())
            .filter(|predicate| !predicate.reads_registers())
            .or(by_gdb)
    }

    /// Where its expression cannot be compiled, gdb's name for its type may do.
    fn operand<'a>(&self, symbols: &'a Symbols, phase: Phase) -> Operand<'a> {
        let compiled = Compiler::new(self.scope(symbols), phase, Plan::default()).type_of(&self.expression);
        let type_ = compiled
            .or_else(|| type_named(&self.type_name))
            .filter(|it| it.size() == Some(self.range.len()) && !self.is_bit_field);
        Operand::in_memory(type_.unwrap_or(Type::Other), self.range.start, phase)
    }

    fn scope<'a>(&self, symbols: &'a Symbols) -> Option<Scope<'a>> {
        let Position { address, tick, site, function, .. } = &self.position;
        let frames = symbols.frames(*address, *tick);
        symbols.scope(
            *address,
            *tick,
            frames.iter().position(|frame| frame.site == *site && frame.function == *function)?,
        )
    }
}

impl Session {
    /// That of the object which has `address` at `tick`.
    pub(super) async fn lifetime_of(
        &mut self,
        address: GuestAddr,
        tick: Tick,
    ) -> Result<(Lifetime, Range<Tick>)> {
        let replay = self.replay("`history`")?.clone();
        let whole = (Lifetime::Run, replay.history().ticks());
        if replay.symbols().module_at(address, tick).is_some() {
            return Ok(whole);
        }
        let call = replay
            .query(&self.progress, move |mut run: Run<'_>| call_holding(&mut run, address, tick))
            .await?;
        if let Some(ticks) = call {
            return Ok((Lifetime::Call, ticks));
        }
        let heap = self.heap_log_about(Some(address)).await?;
        let Some(id) = heap.owner_of(address, tick) else { return Ok(whole) };
        // A `realloc` that moves nothing leaves the object where it is.
        let last = heap.resized_by(id, replay.end());
        let is_same = |&(other, record): &(_, &ChunkRecord)| {
            record.holds(address) && heap.resized_by(other, replay.end()) == last
        };
        let first = heap.iter().find(is_same).map_or(heap.get(id), |(_, record)| record);
        let freed = heap.get(last).freed.map(|call| call.tick).filter(|&freed| tick <= freed);
        Ok((Lifetime::Chunk, first.returned..freed.unwrap_or(replay.end())))
    }
}
