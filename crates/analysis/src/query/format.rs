//! Prints captured words exactly as gdb prints the value, or else says that gdb must.
//!
//! Only the common cases are printed here. An enumerator's name, a pointer to a symbol, a NaN and text that is long
//! or not ASCII are gdb's, which costs a seek for each that is shown.

use raconteur_core::model::GuestAddr;

use super::syscall_text;

/// The words that are captured of a string. Most names and keys fit.
pub const TEXT_WORDS: usize = 5;
/// gdb's `print repeats`: a longer run of one character is abbreviated.
const MOST_REPEATS: usize = 10;

/// What some words are. An integer is extended to a whole word, and a `float` is widened to a `double`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Format {
    Signed,
    Unsigned,
    /// A register of no known type.
    Hex,
    Bool,
    Character,
    /// An enum or a wide character.
    Named,
    Float,
    Double,
    Pointer,
    /// The pointer, and then [`TEXT_WORDS`] of what it points to.
    CString,
    /// So many bytes.
    CharArray(usize),
    /// The length, and then [`TEXT_WORDS`] of the bytes.
    String,
    /// A count that may be missing, which no one else knows either.
    Optional,
    /// Each of these has the syscall's number, its result and its six arguments.
    SyscallName,
    SyscallArguments,
    SyscallResult,
}

/// A cell's text, or what is known of it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Cell {
    Text(String),
    /// gdb must print it, but prints the same wherever the value is this.
    Like(u64),
    Unknown,
}

type Words<'a> = &'a dyn Fn(usize) -> Option<u64>;

impl Format {
    pub(super) fn print(self, words: Words<'_>, has_symbol: &dyn Fn(GuestAddr) -> bool) -> Cell {
        let Some(word) = words(0) else {
            return if self == Format::Optional { Cell::Text(String::new()) } else { Cell::Unknown };
        };
        let bytes = |first: usize| (first..).map_while(words).flat_map(u64::to_le_bytes);
        let some_bytes =
            |first, count| Some(bytes(first).take(count).collect::<Vec<_>>()).filter(|it| it.len() == count);
        let of_word = |text: Option<String>| text.map_or(Cell::Like(word), Cell::Text);
        let of_words = |text: Option<String>| text.map_or(Cell::Unknown, Cell::Text);
        let address = || (!has_symbol(GuestAddr(word))).then(|| format!("{word:#x}"));
        match self {
            Format::Signed => Cell::Text(word.cast_signed().to_string()),
            Format::Unsigned | Format::Optional => Cell::Text(word.to_string()),
            Format::Hex => Cell::Text(format!("{word:#x}")),
            Format::Bool => of_word((word <= 1).then(|| (word == 1).to_string())),
            Format::Character => of_word(character(word as u8).map(|it| format!("{word} {it}"))),
            Format::Named => Cell::Like(word),
            Format::Float => of_word(significant(f64::from_bits(word), 9)),
            Format::Double => of_word(significant(f64::from_bits(word), 17)),
            Format::Pointer => of_word(address()),
            Format::CString if word == 0 => of_word(address()),
            Format::CString => {
                let length = bytes(1).take(8 * TEXT_WORDS).position(|byte| byte == 0);
                let text = length.and_then(|length| quoted(&some_bytes(1, length)?));
                of_words(address().zip(text).map(|(address, text)| format!("{address} {text}")))
            }
            Format::CharArray(count) => {
                of_words(some_bytes(0, count).and_then(|all| quoted(all.strip_suffix(&[0]).unwrap_or(&all))))
            }
            Format::String => {
                // Rust and C++ spell control characters differently.
                let text = some_bytes(1, word as usize).filter(|text| text.len() <= 8 * TEXT_WORDS);
                of_words(
                    text.filter(|text| !text.iter().any(u8::is_ascii_control)).and_then(|text| quoted(&text)),
                )
            }
            Format::SyscallName => Cell::Text(syscall_text::syscall_name(word)),
            Format::SyscallArguments => of_words(syscall_text::syscall_arguments(words, &mut |_, _| None)),
            Format::SyscallResult => Cell::Text(syscall_text::result(word, words(1))),
        }
    }

    /// `+3` or `-0.5`, between two numbers.
    pub(super) fn change(self, from: u64, to: u64) -> Option<String> {
        match self {
            Format::Signed => {
                Some(format!("{:+}", i128::from(to.cast_signed()) - i128::from(from.cast_signed())))
            }
            Format::Unsigned => Some(format!("{:+}", i128::from(to) - i128::from(from))),
            Format::Float | Format::Double => {
                let text = significant(f64::from_bits(to) - f64::from_bits(from), 9)?;
                Some(if text.starts_with('-') { text } else { format!("+{text}") })
            }
            _ => None,
        }
    }

    /// What to sort it by, and to plot.
    pub(super) fn number(self, words: Words<'_>) -> Option<f64> {
        match self {
            Format::Signed | Format::Character | Format::Named => Some(words(0)?.cast_signed() as f64),
            Format::Unsigned | Format::Optional | Format::Hex | Format::Bool | Format::Pointer => {
                Some(words(0)? as f64)
            }
            Format::Float | Format::Double => {
                Some(f64::from_bits(words(0)?)).filter(|number| number.is_finite())
            }
            Format::SyscallResult => Some(words(1)?.cast_signed() as f64),
            _ => None,
        }
    }
}

/// As `%.*g` prints a finite number.
fn significant(number: f64, digits: usize) -> Option<String> {
    let trimmed = |text: &str| match text.contains('.') {
        true => text.trim_end_matches('0').trim_end_matches('.').to_owned(),
        false => text.to_owned(),
    };
    let scientific = format!("{number:.*e}", digits - 1);
    let (mantissa, exponent) = scientific.split_once('e')?;
    Some(match exponent.parse::<i32>().ok()? {
        exponent if (-4..digits as i32).contains(&exponent) => {
            trimmed(&format!("{number:.*}", (digits as i32 - 1 - exponent) as usize))
        }
        exponent => format!("{}e{exponent:+03}", trimmed(mantissa)),
    })
}

fn escaped(byte: u8, quote: u8) -> Option<String> {
    Some(match byte {
        7..=13 => format!("\\{}", char::from(b"abtnvfr"[usize::from(byte - 7)])),
        0..=31 | 127 => format!("\\{byte:03o}"),
        _ if byte == quote || byte == b'\\' => format!("\\{}", char::from(byte)),
        32..=126 => char::from(byte).to_string(),
        _ => return None,
    })
}

fn character(byte: u8) -> Option<String> {
    Some(format!("'{}'", escaped(byte, b'\'')?))
}

/// `"emp1", '\000' <repeats 11 times>`
fn quoted(bytes: &[u8]) -> Option<String> {
    // Versions of gdb differ over a digit that follows an octal escape.
    if bytes.windows(2).any(|pair| pair[0].is_ascii_control() && pair[1].is_ascii_digit()) {
        return None;
    }
    let (mut parts, mut open) = (Vec::new(), String::new());
    for run in bytes.chunk_by(u8::eq) {
        if run.len() > MOST_REPEATS {
            parts.extend((!open.is_empty()).then(|| format!("\"{}\"", std::mem::take(&mut open))));
            parts.push(format!("{} <repeats {} times>", character(run[0])?, run.len()));
        } else {
            open += &escaped(run[0], b'"')?.repeat(run.len());
        }
    }
    parts.extend((!open.is_empty() || parts.is_empty()).then(|| format!("\"{open}\"")));
    Some(parts.join(", "))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn doubles_are_printed_as_by_percent_g() {
        for (number, text) in [
            (0.1, "0.10000000000000001"),
            (-0.0, "-0"),
            (100.0, "100"),
            (1e16, "10000000000000000"),
            (1e17, "1e+17"),
            (0.000_122_070_312_5, "0.0001220703125"),
            (0.000_061_035_156_25, "6.103515625e-05"),
        ] {
            assert_eq!(significant(number, 17).as_deref(), Some(text));
        }
        assert_eq!([f64::NAN, f64::INFINITY].map(|number| significant(number, 17)), [None, None]);
    }
}
