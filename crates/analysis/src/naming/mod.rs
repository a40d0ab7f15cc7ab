//! Names memory as a person would: `bank.mu`, `accounts[3].lock`, or offset 40 of a chunk.
//!
//! A global or a variable on any thread's stack has a name and a type, which says what part of it is meant.
//! A chunk has neither. It is known by the line that allocated it, and by a pointer to it, such as `from->lock`,
//! if the code that runs then has one in a variable.

mod variable;

use std::fmt;
use std::ops::Range;

use raconteur_core::Result;
use raconteur_core::arch::RED_ZONE;
use raconteur_core::model::{AddrRange, GuestAddr, Moment, Site, Tick};
use raconteur_core::symbols::{Language, Location, Type, without_template_arguments};
use raconteur_core::timeline::{Bytecode, Op, Row};

use crate::Run;
use crate::heap::HeapLog;
pub use variable::Variable;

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
    let offsets = offsets_from(variable.range.start, bytes);
    // gcc numbers a function's static variables, as in `count.0`.
    let numbered = variable.name.rsplit_once('.').filter(|(_, number)| number.parse::<u32>().is_ok());
    let name = numbered.map_or(&*variable.name, |(name, _)| name);
    match type_ {
        Some(type_) => format!("{name}{}", type_.path_to(offsets)),
        None if offsets.start == 0 => name.to_owned(),
        None => format!("{name}+{}", offsets.start),
    }
}

fn offsets_from(base: GuestAddr, bytes: AddrRange) -> Range<u64> {
    bytes.start.offset_from(base)..bytes.end.offset_from(base)
}

/// `bytes`, by way of a variable of `row`'s function that points into their chunk.
fn through_pointer(
    run: &mut Run<'_>,
    row: &Row,
    chunk: AddrRange,
    bytes: AddrRange,
) -> Result<Option<String>> {
    let (symbols, pc) = (run.symbols, row.frame.address);
    let Some(scope) = symbols.scope(pc, row.tick, row.inner) else { return Ok(None) };
    let locals = symbols.stack_variables(pc, row.tick).into_iter().filter(|variable| variable.is_live);
    let names = scope.parameters().into_iter().flatten().chain(locals.map(|variable| variable.name));
    let (registers, state) = (run.registers(row.tick)?, run.state_at(row.tick)?);
    let read_word = |address| {
        let mut word = [0; 8];
        (state.read_memory(address, &mut word) == word.len()).then(|| u64::from_le_bytes(word))
    };
    let expression = |name: String| {
        let variable = scope.local(&name)?;
        let is_dotted = scope.language == Language::Rust || matches!(variable.type_, Type::Reference(_));
        let (Type::Pointer(pointee) | Type::Reference(pointee)) = variable.type_ else { return None };
        let ops = match variable.location? {
            Location::Memory(address) => [&address[..], &[Op::Load(8), Op::End]].concat(),
            Location::Value(value) => [&value[..], &[Op::End]].concat(),
            Location::Pieces(_) => return None,
        };
        let pointer = GuestAddr(Bytecode::new(ops)?.value(&registers, read_word, |_| None)?);
        let (offsets, size) = (offsets_from(pointer, bytes), pointee.size()?);
        if !(chunk.start..=bytes.start).contains(&pointer) {
            return None;
        }
        if offsets.end > size {
            let is_array = pointer == chunk.start && !is_dotted && chunk.len().checked_rem(size) == Some(0);
            let path = Type::Array { element: pointee, count: None }.path_to(offsets);
            return (is_array && !path.is_empty()).then(|| (true, name + &path));
        }
        let path = pointee.path_to(offsets);
        let written = match path.strip_prefix('.') {
            _ if is_dotted => name + &path,
            Some(members) => format!("{name}->{members}"),
            None if path.is_empty() => format!("*{name}"),
            None => format!("(*{name}){path}"),
        };
        Some((path.is_empty(), written))
    };
    // A member says more than `*lock` or an index does.
    Ok(names.filter_map(expression).min_by_key(|(is_vague, _)| *is_vague).map(|(_, written)| written))
}
