//! Names bytes of a chunk by way of a pointer to it: `from->lock`, or `this->accounts[2].balance`.
//!
//! The pointer may be a global or one of a function's variables, a member of one, or a member of what a variable
//! points to. The words of each are compared with the chunk's addresses, and the type says what a match is.

use raconteur_core::Result;
use raconteur_core::model::{AddrRange, GuestAddr, Registers};
use raconteur_core::symbols::runtime_names::VECTOR_START;
use raconteur_core::symbols::{Language, Location, Type, Variable};
use raconteur_core::timeline::{Bytecode, Op, Row, Timeline};

use super::variable::as_written;
use crate::Run;

/// Each is one read of the replay's memory.
const MOST_GLOBALS: usize = 512;
/// Only so much of an object is searched.
const MOST_BYTES: u64 = 512;

/// `bytes`, by way of what `row`'s function can see.
pub fn through_pointer(
    run: &mut Run<'_>,
    row: &Row,
    chunk: AddrRange,
    bytes: AddrRange,
) -> Result<Option<String>> {
    let (symbols, pc, tick) = (run.symbols, row.frame.address, row.tick);
    let Some(scope) = symbols.scope(pc, tick, row.inner) else { return Ok(None) };
    let (registers, language) = (run.registers(tick)?, scope.language);
    let search = PointerSearch { state: run.state_at(tick)?, registers, language, chunk, bytes };

    let mut globals = symbols.globals_beside(pc, tick);
    globals.sort_by_key(|global| global.start);
    let in_global = |global: AddrRange| {
        let (offset, value) = search.first_pointer(global)?;
        let name = as_written(&symbols.symbol_at(global.start, tick)?.name);
        search.pointer_at(&symbols.type_of_global(global.start, tick)?, offset, value, |path| name + path)
    };
    let locals = symbols.stack_variables(pc, tick).into_iter().filter(|variable| variable.is_live);
    let names = scope.parameters().into_iter().flatten().chain(locals.map(|variable| variable.name));
    let pointers = (globals.into_iter().take(MOST_GLOBALS).filter_map(in_global))
        .chain(names.filter_map(|name| search.in_variable(scope.local(&name)?, name)));
    // A member says more than `*lock` does, or than an index that rests on the size of the chunk.
    let best = pointers.filter_map(|pointer| search.follow(pointer)).min_by_key(|(is_vague, _)| *is_vague);
    Ok(best.map(|(_, expression)| expression))
}

struct Pointer<'a> {
    expression: String,
    value: GuestAddr,
    pointee: Type<'a>,
    /// Its members follow a dot, as a reference's do.
    is_dotted: bool,
    is_vector: bool,
}

impl Pointer<'_> {
    fn to(&self, path: &str) -> String {
        let Pointer { expression, .. } = self;
        match path.strip_prefix('.') {
            _ if self.is_dotted => format!("{expression}{path}"),
            Some(members) => format!("{expression}->{members}"),
            None if path.is_empty() => format!("*{expression}"),
            None => format!("(*{expression}){path}"),
        }
    }
}

struct PointerSearch<'r> {
    state: &'r dyn Timeline,
    registers: Registers,
    language: Language,
    chunk: AddrRange,
    bytes: AddrRange,
}

impl PointerSearch<'_> {
    fn may_lead_there(&self, pointer: GuestAddr) -> bool {
        (self.chunk.start..=self.bytes.start).contains(&pointer)
    }

    /// The offset and the value of the first word of `object` that may lead to the bytes.
    fn first_pointer(&self, object: AddrRange) -> Option<(u64, GuestAddr)> {
        let mut bytes = vec![0; object.len().min(MOST_BYTES) as usize];
        self.state.read_memory(object.start, &mut bytes);
        let words = bytes.as_chunks().0.iter().map(|word| GuestAddr(u64::from_le_bytes(*word)));
        (0..).step_by(8).zip(words).find(|&(_, word)| self.may_lead_there(word))
    }

    /// The part at `offset` of an object, if it is a pointer. `name` puts its path after the object's name.
    fn pointer_at<'a>(
        &self,
        object: &Type<'a>,
        offset: u64,
        value: GuestAddr,
        name: impl FnOnce(&str) -> String,
    ) -> Option<Pointer<'a>> {
        let part = object.part_at(offset..offset + 8);
        let is_dotted = self.language == Language::Rust || matches!(part.type_, Type::Reference(_));
        let (Type::Pointer(pointee) | Type::Reference(pointee)) = part.type_ else { return None };
        let is_vector = VECTOR_START.has(&part.member);
        Some(Pointer { expression: name(&part.path), value, pointee: *pointee, is_dotted, is_vector })
    }

    fn in_variable<'a>(&self, variable: Variable<'a>, name: String) -> Option<Pointer<'a>> {
        let is_pointer = matches!(variable.type_, Type::Pointer(_) | Type::Reference(_));
        let value = match variable.location? {
            Location::Memory(address) if is_pointer => {
                self.evaluate(&[&address[..], &[Op::Load(8)]].concat())?
            }
            Location::Value(value) => self.evaluate(&value)?,
            Location::Memory(address) => {
                let object = AddrRange::new(self.evaluate(&address)?, variable.type_.size()?);
                let (offset, value) = self.first_pointer(object)?;
                return self.pointer_at(&variable.type_, offset, value, |path| name + path);
            }
            Location::Pieces(_) => return None,
        };
        let outer = self.pointer_at(&variable.type_, 0, value, |path| name + path)?;
        if self.may_lead_there(value) {
            return Some(outer);
        }
        let (offset, inner) = self.first_pointer(AddrRange::new(value, outer.pointee.size()?))?;
        self.pointer_at(&outer.pointee, offset, inner, |path| match outer.to(path) {
            bare if bare.starts_with('*') => format!("({bare})"),
            member => member,
        })
    }

    fn evaluate(&self, ops: &[Op]) -> Option<GuestAddr> {
        let read_word = |address| {
            let mut word = [0; 8];
            (self.state.read_memory(address, &mut word) == word.len()).then(|| u64::from_le_bytes(word))
        };
        Bytecode::new([ops, &[Op::End]].concat())?.value(&self.registers, read_word, |_| None).map(GuestAddr)
    }

    /// The expression for the bytes, after whether it is vague.
    fn follow(&self, pointer: Pointer<'_>) -> Option<(bool, String)> {
        let (offset, size) = (self.bytes.start.offset_from(pointer.value), pointer.pointee.size()?);
        let (offsets, is_record) =
            (offset..offset + self.bytes.len(), matches!(pointer.pointee, Type::Record(_)));
        if offsets.end <= size && !pointer.is_vector {
            let path = pointer.pointee.part_at(offsets).path;
            return Some((path.is_empty(), pointer.to(&path)));
        }
        // A pointer to a base class, or to the header of a struct, is not one to an array of them.
        let may_be_array = self.language == Language::C || !(is_record || pointer.is_dotted);
        let fills_chunk = pointer.value == self.chunk.start && self.chunk.len().checked_rem(size) == Some(0);
        let part = Type::Array { element: pointer.pointee.into(), count: None }.part_at(offsets);
        let is_exact = part.offset == offset
            && (part.type_.size() == Some(self.bytes.len()) || matches!(part.type_, Type::Record(_)));
        let is_element =
            !part.path.is_empty() && (pointer.is_vector || (may_be_array && fills_chunk && is_exact));
        is_element.then(|| (!pointer.is_vector, pointer.expression + &part.path))
    }
}
