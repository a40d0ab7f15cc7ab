//! The types of variables, as far as computing with them needs (DWARF 5, chapter 5). Typedefs and qualifiers
//! are seen through.

use gimli::{AttributeValue, constants as dw};

use super::entries::{Die, MAX_REFERENCES};

#[derive(Clone)]
pub enum Type<'a> {
    Integer(Integer),
    /// Of 4 or 8 bytes.
    Float {
        bytes: u64,
    },
    Pointer(Box<Type<'a>>),
    Reference(Box<Type<'a>>),
    Array {
        element: Box<Type<'a>>,
        count: Option<u64>,
    },
    /// A struct, a class or a union.
    Record(Record<'a>),
    /// `void`, a function, `long double` and the like.
    Other,
}

/// Of 1, 2, 4 or 8 bytes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Integer {
    pub bytes: u64,
    pub signed: bool,
    pub kind: IntegerKind,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum IntegerKind {
    Number,
    Bool,
    Enum,
    WideCharacter,
}

#[derive(Clone)]
pub struct Record<'a>(Die<'a>);

pub struct Member<'a> {
    pub type_: Type<'a>,
    pub offset: u64,
    /// Of a bit field: its first bit within the byte at `offset`, and how many it has.
    pub bits: Option<(u64, u64)>,
}

impl<'a> Type<'a> {
    pub fn number(bytes: u64, signed: bool) -> Type<'a> {
        Type::Integer(Integer { bytes, signed, kind: IntegerKind::Number })
    }

    pub fn size(&self) -> Option<u64> {
        match self {
            Type::Integer(Integer { bytes, .. }) | Type::Float { bytes } => Some(*bytes),
            Type::Pointer(_) | Type::Reference(_) => Some(8),
            Type::Array { element, count } => element.size()?.checked_mul((*count)?),
            Type::Record(record) => record.0.number(dw::DW_AT_byte_size),
            Type::Other => None,
        }
    }

    /// The type of a variable or a member, or that which a function returns.
    pub(super) fn of(entry: &Die<'a>) -> Type<'a> {
        Type::behind(entry, MAX_REFERENCES)
    }

    fn behind(entry: &Die<'a>, references: usize) -> Type<'a> {
        // A type that has a unit of its own is only declared in the others.
        let target = entry.inherited(|entry| entry.follow(dw::DW_AT_type));
        let target = target.map(|target| target.follow(dw::DW_AT_signature).unwrap_or(target));
        let read = || Type::read(target?, references.checked_sub(1)?);
        read().unwrap_or(Type::Other)
    }

    fn read(entry: Die<'a>, references: usize) -> Option<Type<'a>> {
        let inner = || Type::behind(&entry, references);
        let is_wide = ["wchar_t", "char16_t", "char32_t"].iter().any(|name| entry.is_named(name));
        let retitled = |type_, kind| match type_ {
            Type::Integer(integer) => Some(Type::Integer(Integer { kind, ..integer })),
            _ => None,
        };
        match entry.raw.tag() {
            dw::DW_TAG_typedef if is_wide => retitled(inner(), IntegerKind::WideCharacter),
            dw::DW_TAG_base_type if is_wide => retitled(base_type(&entry)?, IntegerKind::WideCharacter),
            dw::DW_TAG_base_type => base_type(&entry),
            dw::DW_TAG_typedef
            | dw::DW_TAG_const_type
            | dw::DW_TAG_volatile_type
            | dw::DW_TAG_restrict_type
            | dw::DW_TAG_atomic_type => Some(inner()),
            dw::DW_TAG_enumeration_type => retitled(inner(), IntegerKind::Enum),
            dw::DW_TAG_pointer_type => Some(Type::Pointer(inner().into())),
            dw::DW_TAG_reference_type | dw::DW_TAG_rvalue_reference_type => {
                Some(Type::Reference(inner().into()))
            }
            dw::DW_TAG_array_type => {
                let count = |dimension: Die<'_>| {
                    let from_bound = || dimension.number(dw::DW_AT_upper_bound)?.checked_add(1);
                    dimension.number(dw::DW_AT_count).or_else(from_bound)
                };
                let counts: Vec<_> = entry.children().map(count).collect();
                let array = |element: Type<'a>, count| Type::Array { element: element.into(), count };
                Some(counts.into_iter().rfold(inner(), array))
            }
            dw::DW_TAG_structure_type | dw::DW_TAG_class_type | dw::DW_TAG_union_type => {
                Some(Type::Record(Record(entry)))
            }
            _ => None,
        }
    }

    /// The type of the enumerators in `entry`.
    pub(super) fn of_enumerators(entry: Die<'a>) -> Type<'a> {
        Type::read(entry, MAX_REFERENCES).unwrap_or(Type::Other)
    }
}

fn base_type<'a>(entry: &Die<'_>) -> Option<Type<'a>> {
    let bytes = entry.number(dw::DW_AT_byte_size).filter(|bytes| [1, 2, 4, 8].contains(bytes))?;
    let AttributeValue::Encoding(encoding) = entry.raw.attr_value(dw::DW_AT_encoding)? else { return None };
    Some(match encoding {
        dw::DW_ATE_signed | dw::DW_ATE_signed_char => Type::number(bytes, true),
        dw::DW_ATE_unsigned | dw::DW_ATE_unsigned_char => Type::number(bytes, false),
        dw::DW_ATE_boolean => Type::Integer(Integer { bytes, signed: false, kind: IntegerKind::Bool }),
        dw::DW_ATE_UTF => Type::Integer(Integer { bytes, signed: false, kind: IntegerKind::WideCharacter }),
        dw::DW_ATE_float if bytes >= 4 => Type::Float { bytes },
        _ => return None,
    })
}

impl<'a> Record<'a> {
    /// With its template arguments, and without its namespace.
    pub fn name(&self) -> String {
        self.0.name().map(|name| String::from_utf8_lossy(&name).into_owned()).unwrap_or_default()
    }

    /// The `T` of `vector<T, A>`.
    pub fn first_type_argument(&self) -> Option<Type<'a>> {
        let argument =
            self.0.children().find(|child| child.raw.tag() == dw::DW_TAG_template_type_parameter)?;
        Some(Type::of(&argument))
    }

    /// One of its own, of an unnamed member, or of a base class that is not virtual.
    pub fn member(&self, name: &str) -> Option<Member<'a>> {
        self.find(name, MAX_REFERENCES)
    }

    /// Its base classes, and its members that are not static.
    pub(super) fn parts(&self) -> impl Iterator<Item = Die<'a>> + use<'a> {
        self.0.children().filter(|child| {
            matches!(child.raw.tag(), dw::DW_TAG_member | dw::DW_TAG_inheritance)
                && !child.raw.has_attr(dw::DW_AT_declaration)
        })
    }

    fn find(&self, name: &str, references: usize) -> Option<Member<'a>> {
        let parts: Vec<_> = self.parts().collect();
        if let Some(own) = parts.iter().find(|part| part.is_named(name)) {
            return member(own);
        }
        parts.iter().filter(|part| part.name().is_none()).find_map(|part| {
            let Member { type_: Type::Record(record), offset, .. } = member(part)? else { return None };
            let inner = record.find(name, references.checked_sub(1)?)?;
            Some(Member { offset: offset.checked_add(inner.offset)?, ..inner })
        })
    }
}

pub(super) fn member<'a>(entry: &Die<'a>) -> Option<Member<'a>> {
    let type_ = Type::of(entry);
    let place = entry.raw.attr_value(dw::DW_AT_data_member_location);
    let offset = place.map_or(Some(0), |place| place.udata_value())?;
    let Some(width) = entry.number(dw::DW_AT_bit_size) else {
        return Some(Member { type_, offset, bits: None });
    };
    // Before DWARF 4, bits were counted from the top of the word that holds them.
    let from_top = || {
        let end = offset.checked_add(entry.number(dw::DW_AT_byte_size)?)?.checked_mul(8)?;
        end.checked_sub(entry.number(dw::DW_AT_bit_offset)?)?.checked_sub(width)
    };
    let first = entry.number(dw::DW_AT_data_bit_offset).or_else(from_top)?;
    Some(Member { type_, offset: first / 8, bits: Some((first % 8, width)) })
}
