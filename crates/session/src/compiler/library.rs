//! Members, elements and text, in the language's own types and in those of the standard libraries that are
//! just a pointer and a length. A type whose layout is not as expected here is left to gdb.

use raconteur_core::symbols::{Integer, IntegerKind, Language, Type};
use raconteur_core::timeline::{Binary, Op};

use super::operand::{Word, choose, combine, load_at};
use super::{Compiler, Operand};

/// A comparison takes some ops for each byte.
const LONGEST_LITERAL: usize = 128;

enum Extent {
    Length(&'static str),
    End(&'static str),
}

/// The start of a type's name, the way to its first element, and the way to its extent.
const SEQUENCES: &[(&str, &str, Extent)] = &[
    // libstdc++
    ("vector<", "_M_impl._M_start", Extent::End("_M_impl._M_finish")),
    ("basic_string<char,", "_M_dataplus._M_p", Extent::Length("_M_string_length")),
    ("basic_string_view<char,", "_M_str", Extent::Length("_M_len")),
    // libc++
    ("vector<", "__begin_", Extent::End("__end_")),
    // Rust
    ("&str", "data_ptr", Extent::Length("length")),
    ("&[", "data_ptr", Extent::Length("length")),
    ("&mut [", "data_ptr", Extent::Length("length")),
    ("Vec<", "buf.inner.ptr.pointer.pointer", Extent::Length("len")),
    ("String", "vec.buf.inner.ptr.pointer.pointer", Extent::Length("vec.len")),
];

/// Elements that lie side by side.
pub struct Sequence<'a> {
    pub start: Word,
    pub length: Vec<Op>,
    pub element: Type<'a>,
    pub is_text: bool,
}

pub fn is_character(type_: &Type<'_>) -> bool {
    matches!(type_, Type::Integer(Integer { bytes: 1, kind: IntegerKind::Number, .. }))
}

impl<'a> Operand<'a> {
    pub(super) fn sequence(&self) -> Option<Sequence<'a>> {
        let Type::Record(record) = &self.type_ else { return None };
        let (name, at) =
            (record.name(), |path: &str| path.split('.').try_fold(self.clone(), |it, name| it.field(name)));
        SEQUENCES.iter().filter(|(start, ..)| name.starts_with(start)).find_map(|(kind, first, extent)| {
            let first = at(first)?;
            let Type::Pointer(pointee) = &first.type_ else { return None };
            // A `Vec` keeps a pointer to bytes, whatever it holds.
            let element = if *kind == "Vec<" { record.first_type_argument()? } else { (**pointee).clone() };
            let start = first.word()?;
            let length = match extent {
                Extent::Length(path) => at(path)?.word()?.ops,
                Extent::End(path) => {
                    let bytes = combine(&at(path)?.word()?.ops, Binary::Subtract, &start.ops);
                    combine(&bytes, Binary::Divide { signed: false }, &[Op::Constant(element.size()?)])
                }
            };
            let is_text = kind.starts_with("basic_string") || ["&str", "String"].contains(&&*name);
            Some(Sequence { start, length, element, is_text })
        })
    }
}

impl<'a> Compiler<'a> {
    /// What a `unique_ptr` or a `shared_ptr` points to. Each begins with that pointer, unless a deleter comes first.
    pub(super) fn owned_by(&self, owner: &Operand<'a>) -> Option<Operand<'a>> {
        let Type::Record(record) = &owner.type_ else { return None };
        let (name, size) = (record.name(), owner.type_.size()?);
        let is_plain =
            (name.starts_with("unique_ptr<") && size == 8) || (name.starts_with("shared_ptr<") && size == 16);
        let target = record
            .first_type_argument()
            .filter(|target| is_plain && !matches!(target, Type::Array { .. }))?;
        self.object(target, Word { ops: owner.bytes(0, 8)?, when: owner.when })
    }

    /// `.` and `->` both go through any pointers, as in gdb.
    pub(super) fn member(&self, whole: Operand<'a>, name: &str) -> Option<Operand<'a>> {
        let whole = self.behind_pointers(whole)?;
        let in_tuple = || whole.field(&format!("__{name}")).filter(|_| name.parse::<u32>().is_ok());
        whole.field(name).or_else(in_tuple).or_else(|| self.owned_by(&whole)?.field(name))
    }

    pub(super) fn element(&mut self, whole: Operand<'a>, index: &Operand<'a>) -> Option<Operand<'a>> {
        let is_rust = self.language == Language::Rust;
        let whole = if is_rust { self.behind_pointers(whole)? } else { whole };
        let index = index.word().filter(|_| matches!(index.type_, Type::Integer(_)))?;
        let (start, length, element) = match &whole.type_ {
            Type::Array { element, count } if is_rust => {
                (whole.word()?, Some(vec![Op::Constant((*count)?)]), (**element).clone())
            }
            Type::Pointer(element) | Type::Array { element, .. } => {
                (whole.word()?, None, (**element).clone())
            }
            _ => whole.sequence().map(|it| (it.start, Some(it.length), it.element))?,
        };
        let mut address = self.displaced(start, false, index.clone(), &element)?;
        if let Some(length) = length {
            // What an index past the end means is for `eval` to say.
            self.is_complete = false;
            let is_within = combine(&index.ops, Binary::Less { signed: false }, &length);
            address.ops = choose(&is_within, &address.ops, &[Op::Unknown]);
        }
        self.object(element, address)
    }

    pub(super) fn method(&self, receiver: Operand<'a>, name: &str) -> Option<Operand<'a>> {
        let Sequence { start, mut length, .. } = self.behind_pointers(receiver)?.sequence()?;
        match name {
            "size" | "length" | "len" => {
                Some(Operand::computed(Type::number(8, false), Word { ops: length, ..start }))
            }
            "empty" | "is_empty" => {
                length.push(Op::IsZero);
                Some(self.verdict(Word { ops: length, ..start }))
            }
            _ => None,
        }
    }

    /// Whether a string of any kind is `literal`. A null pointer is not.
    pub(super) fn equals_text(&self, text: Operand<'a>, literal: &[u8]) -> Option<Word> {
        let text = if self.language == Language::Rust { self.behind_pointers(text)? } else { text };
        let with_end = [literal, &[0]].concat();
        let (start, can_be, bytes) = match &text.type_ {
            _ if literal.len() > LONGEST_LITERAL => return None,
            Type::Pointer(target) if is_character(target) => (text.word()?, text.word()?.ops, &with_end[..]),
            Type::Array { element, count } if is_character(element) => {
                let room = count.filter(|&count| count > 0).map_or(usize::MAX, |count| count as usize);
                (
                    text.word()?,
                    vec![Op::Constant((literal.len() <= room).into())],
                    &with_end[..with_end.len().min(room)],
                )
            }
            _ => {
                let Sequence { start, length, .. } = text.sequence().filter(|sequence| sequence.is_text)?;
                (start, combine(&length, Binary::Equal, &[Op::Constant(literal.len() as u64)]), literal)
            }
        };
        let address = self.object(Type::Other, start)?.address()?;
        let matches = |(offset, &byte): (usize, &u8)| {
            combine(&load_at(&address.ops, offset, 1), Binary::Equal, &[Op::Constant(byte.into())])
        };
        let tests = [can_be].into_iter().chain(bytes.iter().enumerate().map(matches));
        let ops =
            tests.rev().fold(vec![Op::Constant(1)], |rest, test| choose(&test, &rest, &[Op::Constant(0)]));
        Some(Word { ops, ..address })
    }

    fn behind_pointers(&self, mut operand: Operand<'a>) -> Option<Operand<'a>> {
        while matches!(operand.type_, Type::Pointer(_)) {
            operand = self.target(&operand)?;
        }
        Some(operand)
    }
}
