//! A line of a program's output as a terminal would colour it. Only colours and weights are obeyed. Every
//! other escape sequence is spelled out, so that none reaches the real terminal.

use std::borrow::Cow;

use ratatui::style::{Color, Modifier, Style};

use super::text;

/// Where terminals put their tab stops.
const TAB_WIDTH: usize = 8;

/// The attributes of ECMA-48's "select graphic rendition": the code that sets each, and the one that clears it.
const ATTRIBUTES: [(u8, u8, Modifier); 5] = [
    (1, 22, Modifier::BOLD),
    (2, 22, Modifier::DIM),
    (3, 23, Modifier::ITALIC),
    (4, 24, Modifier::UNDERLINED),
    (7, 27, Modifier::REVERSED),
];

/// One character on the screen.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Glyph {
    pub symbol: char,
    pub style: Style,
    /// Which byte of the line it shows.
    pub offset: usize,
}

/// The glyphs of `line`. `style` is the one in force, which a line passes on to the next.
pub fn glyphs<'a>(line: &'a str, style: &'a mut Style) -> impl Iterator<Item = Glyph> + 'a {
    let (mut rest, mut offset, mut column) = (line.strip_suffix('\r').unwrap_or(line), 0, 0);
    let next_character = move || {
        while let Some((codes, after)) = sequence(rest) {
            codes.into_iter().for_each(|codes| restyle(style, codes));
            (offset, rest) = (offset + rest.len() - after.len(), after);
        }
        let symbol = rest.chars().next()?;
        let (spelling, count) = match symbol {
            '\t' => (Vec::new(), TAB_WIDTH - column % TAB_WIDTH),
            _ if text::is_unsafe(symbol) => (text::clean(&symbol.to_string()).chars().collect(), 0),
            _ => (Vec::new(), 1),
        };
        let glyph = Glyph { symbol: if symbol == '\t' { ' ' } else { symbol }, style: *style, offset };
        // A byte that is not UTF-8 was replaced by a longer character.
        offset += if symbol == char::REPLACEMENT_CHARACTER { 1 } else { symbol.len_utf8() };
        (rest, column) = (&rest[symbol.len_utf8()..], column + count + spelling.len());
        let spelled = spelling.into_iter().map(move |symbol| Glyph { symbol, ..glyph });
        Some(std::iter::repeat_n(glyph, count).chain(spelled))
    };
    std::iter::from_fn(next_character).flatten()
}

/// What `line` shows, a character for each glyph.
pub fn plain(line: &str) -> Cow<'_, str> {
    match line.contains(text::is_unsafe) {
        true => glyphs(line, &mut Style::new()).map(|glyph| glyph.symbol).collect::<String>().into(),
        false => line.into(),
    }
}

/// The codes of the sequence that `text` starts with, and what follows it. Compilers and grep put an
/// "erase to the end of the line" after each colour, which has no codes and changes nothing here.
fn sequence(text: &str) -> Option<(Option<&str>, &str)> {
    let body = text.strip_prefix("\x1b[")?;
    let (codes, rest) = body.split_at(body.find(|c: char| !c.is_ascii_digit() && c != ';' && c != ':')?);
    (rest.strip_prefix('m').map(|rest| (Some(codes), rest))).or_else(|| Some((None, rest.strip_prefix('K')?)))
}

fn restyle(style: &mut Style, codes: &str) {
    // With colons, a true colour has an empty field for its colour space.
    let codes = codes.replace("::", ":");
    let mut codes = codes.split([';', ':']).map(|code| code.parse::<u8>().unwrap_or(0));
    while let Some(code) = codes.next() {
        let mut extended = || match codes.next()? {
            5 => Some(Color::Indexed(codes.next()?)),
            _ => Some(Color::Rgb(codes.next()?, codes.next()?, codes.next()?)),
        };
        match code {
            0 => *style = Style::new(),
            30..=37 => style.fg = Some(Color::Indexed(code - 30)),
            40..=47 => style.bg = Some(Color::Indexed(code - 40)),
            90..=97 => style.fg = Some(Color::Indexed(code - 90 + 8)),
            100..=107 => style.bg = Some(Color::Indexed(code - 100 + 8)),
            38 => style.fg = extended(),
            48 => style.bg = extended(),
            39 => style.fg = None,
            49 => style.bg = None,
            _ => {
                for (set, _, attribute) in ATTRIBUTES.into_iter().filter(|it| code == it.0 || code == it.1) {
                    style.add_modifier.set(attribute, code == set);
                }
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn colours_are_obeyed_and_each_glyph_knows_its_byte() {
        let mut style = Style::new();
        let shown: Vec<_> = glyphs("\x1b[1;31m\x1b[Ké\x1b[22;38;2;1;2;3mb", &mut style).collect();
        let red = Glyph { symbol: 'é', style: Style::new().fg(Color::Indexed(1)).bold(), offset: 10 };
        assert_eq!(shown, [red, Glyph { symbol: 'b', style, offset: 28 }]);
        assert_eq!(style, Style::new().fg(Color::Rgb(1, 2, 3)));
    }

    #[test]
    fn other_sequences_are_spelled_out() {
        assert_eq!(plain("a\tb\x1b[m\x1b[2J\x1b]0;t\x07\r"), "a       b^[[2J^[]0;t^G");
    }
}
