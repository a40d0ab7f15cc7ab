//! What names mean at one instruction, so that an expression can be compiled for it with no gdb.
//!
//! Wherever gdb might take a name for something else, it is given no meaning here. The caller then leaves the
//! expression to gdb.

use gimli::{AttributeValue, constants as dw};

use super::dwarf::DebugInfo;
use super::entries::Die;
use super::module::Module;
use super::paths::file_in;
use super::variables::{declared_line, holds};
use super::{InlinedCopy, Location, SymbolKind, Symbols, Type};
use crate::model::{GuestAddr, Site, Tick};
use crate::timeline::Op;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Language {
    C,
    Cxx,
    Rust,
}

/// One function, inlined or not, at one of its instructions.
pub struct Scope<'a> {
    pub language: Language,
    symbols: &'a Symbols,
    pub(super) module: &'a Module,
    pub(super) debug_info: &'a DebugInfo,
    pub(super) pc: GuestAddr,
    function: Die<'a>,
    /// The function that was really called, which has the frame.
    pub(super) called: Die<'a>,
}

#[derive(Clone)]
pub struct Variable<'a> {
    pub type_: Type<'a>,
    /// `None` if it lies where only gdb finds it.
    pub location: Option<Location>,
}

impl Symbols {
    /// That of one of the [`Symbols::frames`] at `pc`, if it is in C, C++ or Rust.
    pub fn scope(&self, pc: GuestAddr, tick: Tick, frame: usize) -> Option<Scope<'_>> {
        let module = self.find(pc, tick)?;
        let debug_info = module.image.debug_info()?;
        let functions = debug_info.functions_at(module.to_file(pc))?;
        let (function, called) = (functions.get(frame)?.clone(), functions.last()?.clone());
        Some(Scope {
            language: language(&function)?,
            symbols: self,
            module,
            debug_info,
            pc,
            function,
            called,
        })
    }

    /// That of an inlined copy at its entry, which may lie among its caller's instructions.
    pub fn scope_on_entry(&self, copy: &InlinedCopy) -> Option<Scope<'_>> {
        let innermost = self.scope(copy.entry, copy.alive.start, 0)?;
        Some(Scope { function: innermost.called.beside(copy.offset)?, ..innermost })
    }

    /// Which of the frames at a copy's entry is the copy's, if one is.
    pub fn frame_on_entry(&self, copy: &InlinedCopy) -> Option<usize> {
        self.declarations(copy.entry, copy.alive.start)
            .iter()
            .position(|&((_, offset), _)| offset == copy.offset.0)
    }

    /// For each of the frames at `pc`, a number that no other copy of a function has in its module, and the line
    /// that declares it.
    pub fn declarations(&self, pc: GuestAddr, tick: Tick) -> Vec<((usize, usize), u32)> {
        let declaration = |function: &Die<'_>| {
            let unit = function.unit.dwo_id.map_or(function.unit.header.offset().0, |id| id.0 as usize);
            ((unit, function.raw.offset().0), declared_line(function).unwrap_or(0) as u32)
        };
        let read = |module: &Module| {
            let look = |functions: &[Die<'_>]| Some(functions.iter().map(declaration).collect());
            module.image.debug_info()?.with_functions(module.to_file(pc), look)
        };
        self.find(pc, tick).and_then(read).unwrap_or_default()
    }
}

impl<'a> Scope<'a> {
    /// A parameter, or a variable or an enumerator of one of the blocks that hold the instruction.
    pub fn local(&self, name: &str) -> Option<Variable<'a>> {
        self.declared_in(&self.function, name).map(|(entry, parent)| self.variable(&entry, &parent))
    }

    /// The entry of a local, or else of a global.
    pub(super) fn entry_of(&self, name: &str) -> Option<Die<'a>> {
        let global = || self.debug_info.globals.find(&self.called, name);
        Some(self.declared_in(&self.function, name).or_else(global)?.0)
    }

    /// A variable or an enumerator that the function's unit declares.
    pub fn global(&self, name: &str) -> Option<Variable<'a>> {
        let (entry, parent) = self.debug_info.globals.find(&self.called, name)?;
        Some(self.variable(&entry, &parent))
    }

    /// In their order. `None` if it has a pack of them, whose members have no names.
    pub fn parameters(&self) -> Option<Vec<String>> {
        let original = self.function.follow(dw::DW_AT_abstract_origin);
        let mut names = Vec::new();
        for child in original.as_ref().unwrap_or(&self.function).children() {
            match child.raw.tag() {
                dw::DW_TAG_GNU_formal_parameter_pack => return None,
                dw::DW_TAG_formal_parameter => names.extend(child.inherited(Die::name)),
                _ => {}
            }
        }
        Some(names.iter().map(|name| String::from_utf8_lossy(name).into_owned()).collect())
    }

    /// The line that calls the function, if it is inlined.
    pub fn call_site(&self) -> Option<Site> {
        let file = match self.function.raw.attr_value(dw::DW_AT_call_file)? {
            AttributeValue::FileIndex(number) => number,
            other => other.udata_value()?,
        };
        let line = self.function.number(dw::DW_AT_call_line)?.try_into().ok()?;
        Some(Site::at_line(&file_in(self.function.unit, file)?, line))
    }

    /// What the function returns.
    pub fn result(&self) -> Type<'a> {
        Type::of(&self.function)
    }

    /// The entry, with its parent.
    fn declared_in(&self, block: &Die<'a>, name: &str) -> Option<(Die<'a>, Die<'a>)> {
        let address = self.module.to_file(self.pc);
        // A block whose code is all gone has no addresses, and gdb shows its variables in the one around it.
        let is_open = |inner: &Die<'_>| {
            let has_code = inner.raw.has_attr(dw::DW_AT_low_pc) || inner.raw.has_attr(dw::DW_AT_ranges);
            inner.raw.tag() == dw::DW_TAG_lexical_block && (!has_code || holds(inner, address))
        };
        let inner = block.children().filter(is_open).find_map(|inner| self.declared_in(&inner, name));
        // An optimised copy leaves to its original what it keeps nowhere, and its static variables.
        let original = || self.child(&block.follow(dw::DW_AT_abstract_origin)?, name);
        inner.or_else(|| self.child(block, name)).or_else(original)
    }

    fn child(&self, block: &Die<'a>, name: &str) -> Option<(Die<'a>, Die<'a>)> {
        block.children().find_map(|child| match child.raw.tag() {
            dw::DW_TAG_enumeration_type => self.child(&child, name),
            dw::DW_TAG_variable | dw::DW_TAG_formal_parameter | dw::DW_TAG_enumerator => {
                child.is_named(name).then(|| (child, block.clone()))
            }
            _ => None,
        })
    }

    fn variable(&self, entry: &Die<'a>, parent: &Die<'a>) -> Variable<'a> {
        if entry.raw.tag() == dw::DW_TAG_enumerator {
            return Variable { type_: Type::of_enumerators(parent.clone()), location: self.location(entry) };
        }
        // The loader may bind a library's variable to a copy in the program.
        let is_external = entry.inherited(|entry| entry.raw.attr_value(dw::DW_AT_external)).is_some();
        let is_bound_late =
            entry.raw.has_attr(dw::DW_AT_declaration) || (is_external && !self.module.spec.is_executable);
        let location = if is_bound_late { self.only_definition(entry) } else { self.location(entry) };
        Variable { type_: Type::of(entry), location }
    }

    fn only_definition(&self, entry: &Die<'_>) -> Option<Location> {
        let name = entry.inherited(Die::linkage_name).or_else(|| entry.inherited(Die::name))?;
        let found = self.symbols.lookup_linkage_name(str::from_utf8(&name).ok()?);
        let [only] = &found[..] else { return None };
        (only.kind == SymbolKind::Variable).then(|| Location::Memory(vec![Op::Constant(only.range.start.0)]))
    }
}

pub(super) fn language(function: &Die<'_>) -> Option<Language> {
    // After link-time optimisation, only the original is in a unit of its own language.
    let original = function.follow(dw::DW_AT_abstract_origin);
    let function = original.as_ref().unwrap_or(function);
    let root = function.beside(function.unit.header.root_offset())?;
    let AttributeValue::Language(language) = root.raw.attr_value(dw::DW_AT_language)? else { return None };
    match language.static_string()?.strip_prefix("DW_LANG_")? {
        "Rust" => Some(Language::Rust),
        "C" | "C89" | "C99" | "C11" | "C17" | "C23" => Some(Language::C),
        name => name.starts_with("C_plus_plus").then_some(Language::Cxx),
    }
}
