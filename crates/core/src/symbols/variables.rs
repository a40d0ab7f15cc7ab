//! Where a function keeps its variables on the stack, and the line that it begins at.

use gimli::{Operation, Reader as _, constants as dw};

use super::bytes::Reader;
use super::entries::{Die, MAX_REFERENCES};
use crate::model::Gpr;

/// A variable with a fixed place in its function's frame.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct StackVariable {
    pub name: String,
    pub size: u64,
    /// `None` is the stack pointer before the call: the address after the return address.
    pub base: Option<Gpr>,
    pub offset: i64,
    /// Where it is declared, unless it belongs to an inlined function.
    pub line: Option<u64>,
    is_array: bool,
    /// It has been declared, and its block has not ended. Others may have its place until and after that.
    pub is_live: bool,
    /// Its block holds the instruction, whether or not that comes after its declaration.
    pub is_in_scope: bool,
}

impl StackVariable {
    pub fn is_live_array(&self) -> bool {
        self.is_array && self.is_live
    }
}

/// The variables of a function, of its blocks, and of the functions inlined into it. `lines` are
/// those of the functions at `address`, outermost first.
pub fn on_stack(function: &Die<'_>, address: u64, lines: &[u32]) -> Option<Vec<StackVariable>> {
    let frame_base = match only_operation(function, dw::DW_AT_frame_base)? {
        Operation::CallFrameCFA => None,
        Operation::Register { register } => Some(frame_register(register)?),
        _ => return None,
    };
    let mut variables = Vec::new();
    // For each entry around the current one, whether it holds `address`, and how deeply it is inlined.
    let mut scopes = vec![(true, 0)];
    for (depth, entry) in own_entries(function) {
        scopes.truncate(depth);
        let &(is_open, inlining) = scopes.last()?;
        let is_inlined = entry.is_inlined_copy();
        let holds_address = is_open && entry.raw.has_children() && holds(&entry, address);
        scopes.push((holds_address, inlining + usize::from(is_inlined)));
        let variable = || {
            let (base, offset) = match only_operation(&entry, dw::DW_AT_location)? {
                Operation::FrameOffset { offset } => (frame_base, offset),
                Operation::RegisterOffset { register, offset, .. } => {
                    (Some(frame_register(register)?), offset)
                }
                _ => return None,
            };
            let name = entry.inherited(Die::name)?.to_string_lossy().ok()?.into_owned();
            let (size, is_array) = size_of(entry.inherited(|entry| entry.follow(dw::DW_AT_type))?)?;
            let declared = declared_line(&entry);
            let is_live = is_open && declared <= lines.get(inlining).map(|&line| line.into());
            let line = declared.filter(|_| inlining == 0);
            Some(StackVariable { name, size, base, offset, line, is_array, is_live, is_in_scope: is_open })
        };
        variables.extend(variable());
    }
    Some(variables)
}

/// Whether every variable of the function stays in one place, which an optimiser hardly ever leaves so.
pub fn all_stay_in_place(function: &Die<'_>) -> Option<bool> {
    let mut has_local = false;
    for (_, entry) in own_entries(function) {
        if matches!(entry.raw.tag(), dw::DW_TAG_variable | dw::DW_TAG_formal_parameter) {
            let location = entry.raw.attr_value(dw::DW_AT_location)?.exprloc_value()?;
            match location.operations(entry.unit.encoding()).next().ok()?? {
                Operation::FrameOffset { .. } => has_local = true,
                Operation::Address { .. } | Operation::AddressIndex { .. } => {}
                _ => return Some(false),
            }
        }
    }
    Some(has_local)
}

/// What lies inside a function, less the functions in it. gcc puts a lambda there, which has its own frame.
fn own_entries<'a>(function: &Die<'a>) -> impl Iterator<Item = (usize, Die<'a>)> + use<'a> {
    let mut inner_function = None;
    function.descendants().filter(move |(depth, entry)| {
        inner_function.take_if(|outer| *depth <= *outer);
        if entry.raw.tag() == dw::DW_TAG_subprogram {
            inner_function.get_or_insert(*depth);
        }
        inner_function.is_none()
    })
}

pub fn holds(scope: &Die<'_>, address: u64) -> bool {
    scope.ranges().iter().any(|range| range.contains(&address))
}

pub fn declared_line(entry: &Die<'_>) -> Option<u64> {
    entry.inherited(|entry| entry.number(dw::DW_AT_decl_line))
}

fn frame_register(register: gimli::Register) -> Option<Gpr> {
    let gpr = *Gpr::BY_DWARF_NUMBER.get(usize::from(register.0))?;
    matches!(gpr, Gpr::FRAME_POINTER | Gpr::STACK_POINTER).then_some(gpr)
}

pub fn only_operation(entry: &Die<'_>, name: gimli::DwAt) -> Option<Operation<Reader>> {
    let mut operations = entry.raw.attr_value(name)?.exprloc_value()?.operations(entry.unit.encoding());
    let first = operations.next().ok()??;
    operations.next().ok()?.is_none().then_some(first)
}

/// With whether it is an array.
fn size_of(mut type_: Die<'_>) -> Option<(u64, bool)> {
    let (mut count, mut is_array) = (1u64, false);
    for _ in 0..MAX_REFERENCES {
        let is_std_array = type_.name().is_some_and(|name| name.starts_with(b"array<"));
        is_array |= is_std_array || type_.raw.tag() == dw::DW_TAG_array_type;
        if let Some(size) = type_.raw.attr_value(dw::DW_AT_byte_size) {
            return Some((count.checked_mul(size.udata_value()?)?, is_array));
        }
        match type_.raw.tag() {
            dw::DW_TAG_pointer_type | dw::DW_TAG_reference_type | dw::DW_TAG_rvalue_reference_type => {
                return Some((count.checked_mul(8)?, is_array));
            }
            dw::DW_TAG_array_type => count = count.checked_mul(elements(&type_)?)?,
            _ => {}
        }
        // A type that has a unit of its own is only declared in the others.
        type_ = type_.follow(dw::DW_AT_signature).or_else(|| type_.follow(dw::DW_AT_type))?;
    }
    None
}

fn elements(array: &Die<'_>) -> Option<u64> {
    array.children().try_fold(1u64, |count, dimension| {
        let from_bound = || dimension.number(dw::DW_AT_upper_bound)?.checked_add(1);
        count.checked_mul(dimension.number(dw::DW_AT_count).or_else(from_bound)?)
    })
}
