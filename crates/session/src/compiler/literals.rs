//! Numbers, characters, registers and the names of the languages' own types.

use raconteur_core::model::Gpr;
use raconteur_core::symbols::{Integer, IntegerKind, Language, Type};
use raconteur_core::timeline::Op;

use super::Operand;
use super::operand::{When, Word};

fn constant(type_: Type<'_>, word: u64) -> Operand<'_> {
    Operand::computed(type_, Word { ops: vec![Op::Constant(word)], when: When::Always })
}

pub fn keyword<'a>(name: &str) -> Option<Operand<'a>> {
    match name {
        "true" | "false" => Some(constant(
            Type::Integer(Integer { bytes: 1, signed: false, kind: IntegerKind::Bool }),
            (name == "true").into(),
        )),
        "nullptr" | "NULL" => Some(constant(Type::Pointer(Type::Other.into()), 0)),
        _ => None,
    }
}

/// `rax`, `eax`, `r8` or `r8d`.
pub fn register<'a>(name: &str) -> Option<(Gpr, Type<'a>)> {
    Gpr::ALL.into_iter().find_map(|gpr| {
        let is_numbered = gpr.name().ends_with(|c: char| c.is_ascii_digit());
        let low_half =
            if is_numbered { format!("{}d", gpr.name()) } else { gpr.name().replacen('r', "e", 1) };
        let type_ = match gpr {
            _ if name == low_half => Type::number(4, true),
            _ if name != gpr.name() => return None,
            Gpr::STACK_POINTER | Gpr::FRAME_POINTER => Type::Pointer(Type::Other.into()),
            _ => Type::number(8, true),
        };
        Some((gpr, type_))
    })
}

/// One of the languages' own types, or a pointer to one.
pub fn type_named<'a>(name: &str) -> Option<Type<'a>> {
    if let Some(target) = name.trim_end().strip_suffix('*') {
        return Some(Type::Pointer(type_named(target)?.into()));
    }
    let words: Vec<_> =
        name.split_whitespace().filter(|word| !["const", "volatile"].contains(word)).collect();
    Some(match &*words.join(" ") {
        "void" => Type::Other,
        "float" | "f32" => Type::Float { bytes: 4 },
        "double" | "f64" => Type::Float { bytes: 8 },
        "char" | "signed char" | "int8_t" | "i8" => Type::number(1, true),
        "unsigned char" | "uint8_t" | "u8" => Type::number(1, false),
        "short" | "int16_t" | "i16" => Type::number(2, true),
        "unsigned short" | "uint16_t" | "u16" => Type::number(2, false),
        "int" | "int32_t" | "i32" => Type::number(4, true),
        "unsigned" | "unsigned int" | "uint32_t" | "u32" => Type::number(4, false),
        "long" | "long long" | "int64_t" | "ssize_t" | "i64" | "isize" => Type::number(8, true),
        "unsigned long" | "unsigned long long" | "uint64_t" | "size_t" | "u64" | "usize" => {
            Type::number(8, false)
        }
        _ => return None,
    })
}

pub fn number<'a>(text: &str, language: Language) -> Option<Operand<'a>> {
    if let Some(inside) = text.strip_prefix('\'').and_then(|rest| rest.strip_suffix('\'')) {
        return character(inside, language);
    }
    let text = text.replace('_', "").to_ascii_lowercase();
    let (radix, rest) = match (text.strip_prefix("0x"), text.strip_prefix("0b")) {
        (Some(rest), _) => (16, rest),
        (_, Some(rest)) => (2, rest),
        _ if text.contains(['.', 'e']) && !text.ends_with("size") => {
            let single = text.strip_suffix('f').and_then(|digits| digits.parse::<f32>().ok());
            let (bytes, value) =
                single.map(|it| (4, f64::from(it))).or_else(|| Some((8, text.parse().ok()?)))?;
            return Some(constant(Type::Float { bytes }, value.to_bits()));
        }
        _ => (if text.starts_with('0') && language != Language::Rust { 8 } else { 10 }, &*text),
    };
    let (digits, suffix) = rest.split_at(rest.find(|c: char| !c.is_digit(radix)).unwrap_or(rest.len()));
    let value = u64::from_str_radix(digits, radix).ok()?;
    // The first of the types that its spelling allows in which it fits (C17, 6.4.4.1).
    let candidates: &[(u64, bool)] = match suffix {
        "" if radix == 10 || language == Language::Rust => &[(4, true), (8, true), (8, false)],
        "" => &[(4, true), (4, false), (8, true), (8, false)],
        "u" => &[(4, false), (8, false)],
        "l" | "ll" => &[(8, true), (8, false)],
        "ul" | "ull" | "lu" | "llu" => &[(8, false)],
        _ => return Some(constant(type_named(suffix).filter(|it| matches!(it, Type::Integer(_)))?, value)),
    };
    let &(bytes, signed) = candidates
        .iter()
        .find(|&&(bytes, signed)| value <= u64::MAX >> (64 - 8 * bytes + u64::from(signed)))?;
    Some(constant(Type::number(bytes, signed), value))
}

fn character<'a>(inside: &str, language: Language) -> Option<Operand<'a>> {
    let byte = match inside.as_bytes() {
        [b'\\', b'n'] => b'\n',
        [b'\\', b't'] => b'\t',
        [b'\\', b'r'] => b'\r',
        [b'\\', b'0'] => 0,
        [b'\\', byte @ (b'\\' | b'\'' | b'"')] | [byte] => *byte,
        _ => return None,
    };
    let wide = Type::Integer(Integer { bytes: 4, signed: false, kind: IntegerKind::WideCharacter });
    Some(constant(if language == Language::Rust { wide } else { Type::number(1, true) }, byte.into()))
}
