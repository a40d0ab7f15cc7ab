//! Names memory as a person would: `bank.mu`, `accounts[3].lock`, or offset 40 of a chunk.
//!
//! A global or a variable on any thread's stack has a name and a type, which says what part of it is meant.
//! A chunk has neither. It is known by the line that allocated it, and by a pointer to it, such as `from->lock`,
//! if the code that runs then has one at hand.

mod pointers;
mod variable;

use std::fmt;

use raconteur_core::Result;
use raconteur_core::arch::RED_ZONE;
use raconteur_core::model::{AddrRange, GuestAddr, Moment, Site, Tick};
use raconteur_core::symbols::{Type, without_template_arguments};

use crate::Run;
use crate::heap::HeapLog;
use pointers::through_pointer;
pub use variable::Variable;
use variable::as_written;

/// How many of the user's innermost frames are searched for a pointer. The first may be a wrapper of `lock`.
const FRAMES_WITH_POINTERS: usize = 2;

/// It displays as a phrase of a sentence, with code in backticks.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum AddressName {
    Global(String),
    Local { expression: String, function: String },
    InChunk { expression: Option<String>, offset: u64, allocated_at: Site },
    Unknown(GuestAddr),
}

impl AddressName {
    /// With no backticks.
    pub fn plain(&self) -> String {
        self.to_string().replace('`', "")
    }
}

impl fmt::Display for AddressName {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            AddressName::Global(expression) => write!(f, "`{expression}`"),
            AddressName::Local { expression, function } => write!(f, "{function}'s `{expression}`"),
            AddressName::InChunk { expression: Some(expression), allocated_at, .. } => {
                write!(f, "`{expression}` (allocated at {allocated_at})")
            }
            AddressName::InChunk { expression: None, offset, allocated_at } => {
                write!(f, "offset {offset} of the chunk allocated at {allocated_at}")
            }
            AddressName::Unknown(address) => write!(f, "{address}"),
        }
    }
}

/// The name of `bytes` at `tick`, which is best one at which they are used. It may seek.
pub fn name_of(run: &mut Run<'_>, heap: &HeapLog, bytes: AddrRange, tick: Tick) -> Result<AddressName> {
    let address = bytes.start;
    if run.symbols.module_at(address, tick).is_some() {
        return Ok(global(run, bytes, tick)?.unwrap_or(AddressName::Unknown(address)));
    }
    let chunk = heap.owner_of(address, tick).map(|id| heap.get(id));
    // The pages of a large chunk that was freed may have become a stack.
    if chunk.is_none_or(|chunk| chunk.is_freed_by(tick))
        && let Some(name) = local(run, bytes, tick)?
    {
        return Ok(name);
    }
    let Some(chunk) = chunk else { return Ok(AddressName::Unknown(address)) };
    let (stack, symbols) = (run.shadow_stack(tick)?, run.symbols);
    let rows = stack.rows(symbols).filter(|row| row.frame.is_user).take(FRAMES_WITH_POINTERS);
    let rows = rows.filter(|row| stack.calls.get(row.depth).is_none_or(|call| call.is_dated));
    let mut expressions = rows.map(|row| through_pointer(run, &row, chunk.range(), bytes));
    let expression = expressions.find_map(Result::transpose).transpose()?;
    let (offset, allocated_at) = (address.offset_from(chunk.address), heap.site(&chunk.allocated));
    Ok(AddressName::InChunk { expression, offset, allocated_at })
}

fn global(run: &mut Run<'_>, bytes: AddrRange, tick: Tick) -> Result<Option<AddressName>> {
    let Some(variable) = Variable::at(run, bytes.start, tick)? else { return Ok(None) };
    let type_ = run.symbols.type_of_global(variable.range.start, tick);
    Ok(Some(AddressName::Global(part_of(&variable, type_, bytes))))
}

fn local(run: &mut Run<'_>, bytes: AddrRange, tick: Tick) -> Result<Option<AddressName>> {
    let (history, symbols, mut below) = (run.history, run.symbols, Vec::new());
    for life in
        history.threads.iter().filter(|life| life.started <= tick && life.ended.is_none_or(|end| tick < end))
    {
        let sp = run.registers_of(life.id, tick)?.sp();
        below.extend((sp <= bytes.start + RED_ZONE).then_some((sp, life.id)));
    }
    let last_turn = |(_, thread)| history.turn_at_or_before(Moment { tick, thread });
    let Some(tick) = below.into_iter().max().and_then(last_turn) else { return Ok(None) };
    let Some(variable) = Variable::at(run, bytes.start, tick)? else { return Ok(None) };
    let stack = run.shadow_stack(tick)?;
    // Its frame is the innermost of those that began above it.
    let depth = stack.calls.iter().rposition(|call| call.return_slot > bytes.start).map(|call| call + 1);
    let declared = stack.rows(symbols).filter(|row| Some(row.depth) == depth).find_map(|row| {
        let type_ = symbols.scope(row.frame.address, row.tick, row.inner)?.local(&variable.name)?.type_;
        (type_.size() == Some(variable.range.len())).then_some((type_, row.frame.function))
    });
    let (type_, function) = declared.unzip();
    let function = function.flatten().or_else(|| variable.function.clone()).unwrap_or_default();
    let (expression, function) = (part_of(&variable, type_, bytes), without_template_arguments(&function));
    Ok(Some(AddressName::Local { expression, function }))
}

fn part_of(variable: &Variable, type_: Option<Type<'_>>, bytes: AddrRange) -> String {
    let (offset, name) = (bytes.start.offset_from(variable.range.start), as_written(&variable.name));
    match type_ {
        Some(type_) => name + &type_.part_at(offset..offset + bytes.len()).path,
        None if offset == 0 => name,
        None => format!("{name}+{offset}"),
    }
}
