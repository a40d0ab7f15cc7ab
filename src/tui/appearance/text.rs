//! Text for the screen: cleaned of control characters, measured in columns, cut and wrapped.

use raconteur_core::symbols::without_template_arguments;
use textwrap::{Options, WordSplitter};
use unicode_width::{UnicodeWidthChar, UnicodeWidthStr};

const TAB_WIDTH: usize = 4;

/// No screen is this wide, and the cap keeps a megabyte on one line from slowing a frame.
const LONGEST_LINE: usize = 4096;

/// Whether a terminal would act on the character, or reorder its neighbours for it.
pub fn is_unsafe(c: char) -> bool {
    c.is_control() || matches!(c, '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}')
}

/// One line that is safe to show: tabs become spaces, and control characters are spelled out.
pub fn clean(text: &str) -> String {
    let mut line = String::with_capacity(text.len().min(LONGEST_LINE));
    let mut column = 0;
    for c in text.chars() {
        let before = line.len();
        match c {
            _ if before >= LONGEST_LINE => return line + "…",
            '\t' => line.extend(std::iter::repeat_n(' ', TAB_WIDTH - column % TAB_WIDTH)),
            '\0'..='\x1f' | '\x7f' => line.extend(['^', char::from(c as u8 ^ 0x40)]),
            _ if is_unsafe(c) => line.extend(c.escape_unicode()),
            _ => line.push(c),
        }
        column += line[before..].width();
    }
    line
}

/// The cleaned lines of a file. A line that is not UTF-8 is read as Latin-1.
pub fn lines_of(bytes: &[u8]) -> Vec<String> {
    let bytes = bytes.strip_prefix("\u{feff}".as_bytes()).unwrap_or(bytes);
    let bytes = bytes.strip_suffix(b"\n").unwrap_or(bytes);
    let decode = |line: &[u8]| match std::str::from_utf8(line) {
        Ok(text) => clean(text),
        Err(_) => clean(&line.iter().copied().map(char::from).collect::<String>()),
    };
    bytes.split(|&byte| byte == b'\n').map(|line| decode(line.strip_suffix(b"\r").unwrap_or(line))).collect()
}

/// The length in bytes of the longest start of `text` that fits in `columns`.
pub fn fitting(text: &str, columns: usize) -> usize {
    let mut used = 0;
    let too_wide = |&(_, c): &(usize, char)| {
        used += c.width().unwrap_or(0);
        used > columns
    };
    text.char_indices().find(too_wide).map_or(text.len(), |(index, _)| index)
}

/// Cleans `text` and cuts it to `columns`, with a mark if anything was lost.
pub fn cut(text: &str, columns: usize) -> String {
    let text = clean(text);
    match columns {
        _ if text.width() <= columns => text,
        0 => String::new(),
        _ => format!("{}…", &text[..fitting(&text, columns - 1)]),
    }
}

/// Like [`cut`], but keeps the end, where a site has its line.
pub fn cut_start(text: &str, columns: usize) -> String {
    let reversed = |text: &str| text.chars().rev().collect::<String>();
    reversed(&cut(&reversed(&clean(text)), columns))
}

/// A function's name in `columns`: it loses its template arguments, then its outer scopes.
pub fn function(name: &str, columns: usize) -> String {
    let name = without_template_arguments(name);
    let inner = name.match_indices("::").map(|(at, _)| &name[at + 2..]);
    // `{{closure}}` alone would name nothing.
    let mut forms = std::iter::once(&*name).chain(inner.filter(|rest| !rest.starts_with('{')));
    let last = forms.clone().last().unwrap_or(&name);
    cut(forms.find(|form| form.width() <= columns).unwrap_or(last), columns)
}

/// Like [`cut`], then filled with spaces to exactly `columns`.
pub fn pad(text: &str, columns: usize) -> String {
    let text = cut(text, columns);
    let missing = columns.saturating_sub(text.width());
    text + &" ".repeat(missing)
}

/// Cleans `text` and breaks it into lines of at most `columns`, at spaces where it can.
pub fn wrap(text: &str, columns: usize) -> Vec<String> {
    let options = Options::new(columns.max(2)).word_splitter(WordSplitter::NoHyphenation);
    let paragraphs: Vec<String> = text.lines().map(clean).collect();
    paragraphs.iter().flat_map(|paragraph| textwrap::wrap(paragraph, &options)).map(String::from).collect()
}

/// A size as people say it: `24 B`, `1 MiB`, `1.5 GiB`.
pub fn bytes(size: u64) -> String {
    scaled(size, 1024, &[" B", " KiB", " MiB", " GiB", " TiB"])
}

/// A count in few columns: `950`, `12.5k`, `3M`.
pub fn count(number: u64) -> String {
    scaled(number, 1000, &["", "k", "M", "G", "T"])
}

/// A count in four columns at most, and exact if that fits.
pub fn short_count(number: u64) -> String {
    match count(number) {
        _ if number < 10_000 => number.to_string(),
        short if short.len() <= 4 => short,
        _ => count(number - number % 1000u64.pow(number.ilog(1000))),
    }
}

fn scaled(number: u64, step: u64, units: &[&str]) -> String {
    let power = (number.max(1).ilog(step) as usize).min(units.len() - 1);
    let digits = format!("{:.1}", number as f64 / step.pow(power as u32) as f64);
    format!("{}{}", digits.trim_end_matches(".0"), units[power])
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    #[test]
    fn control_characters_are_spelled_out() {
        assert_eq!(clean("\x1b]0;title\x07\u{9b}2J\u{202e}"), "^[]0;title^G\\u{9b}2J\\u{202e}");
    }

    #[test]
    fn files_may_have_a_bom_crlf_tabs_and_latin_1() {
        assert_eq!(lines_of(b"\xef\xbb\xbfa\tb\r\ncaf\xe9\r\n\n"), ["a   b", "café", ""]);
        assert_eq!(clean("日\tx"), "日  x");
        assert_eq!(cut_start("parser.c:120", 8), "…r.c:120");
    }

    #[test]
    fn a_function_keeps_its_own_name_longest() {
        let fitted = [30, 12, 4].map(|columns| function("shop::Shelf<shop::Item>::add", columns));
        assert_eq!(fitted, ["shop::Shelf::add", "Shelf::add", "add"]);
        assert_eq!(function("cfg::build::{{closure}}", 10), "build::{{…");
    }

    #[test]
    fn sizes_read_as_people_say_them() {
        assert_eq!([0, 1023, 1 << 20, 1536].map(bytes), ["0 B", "1023 B", "1 MiB", "1.5 KiB"]);
        assert_eq!([100, 12_500].map(count), ["100", "12.5k"]);
        assert_eq!([9999, 12_500, 1_250_001].map(short_count), ["9999", "12k", "1.3M"]);
    }

    proptest! {
        #[test]
        fn fitted_text_is_safe_and_no_wider_than_asked(text in "[a-c 日é\t\n\x1b]{0,60}", columns in 2..30usize) {
            prop_assert_eq!(pad(&text, columns).width(), columns);
            let lines = wrap(&text, columns);
            prop_assert!(lines.iter().all(|line| line.width() <= columns && !line.chars().any(is_unsafe)));
            prop_assert_eq!(lines.concat().matches('a').count(), text.matches('a').count());
        }
    }
}
