//! Small pieces of English.

/// Quoted text is cut after this many characters.
const LONGEST_QUOTE: usize = 160;

/// `1234567` as `1,234,567`.
pub fn number(n: u64) -> String {
    let digits = n.to_string();
    let groups: Vec<_> = digits.as_bytes().rchunks(3).rev().map(String::from_utf8_lossy).collect();
    groups.join(",")
}

/// `1 byte`, `2 bytes`.
pub fn count(n: u64, noun: &str) -> String {
    format!("{} {noun}{}", number(n), if n == 1 { "" } else { "s" })
}

/// `no frames`, `1 frame`, `2000 matches`: unlike [`count`], a word for none and no separators.
pub fn counted(count: usize, noun: &str) -> String {
    let ending = if noun.ends_with(['s', 'h']) { "es" } else { "s" };
    match count {
        0 => format!("no {noun}{ending}"),
        1 => format!("1 {noun}"),
        _ => format!("{count} {noun}{ending}"),
    }
}

/// A name that is not UTF-8, as one word that a shell turns back into the same bytes.
pub fn quoted_bytes(name: &[u8]) -> String {
    format!("$'{}'", name.escape_ascii())
}

pub fn size(bytes: u64) -> String {
    match bytes {
        0 => count(0, "byte"),
        _ if bytes.is_multiple_of(1 << 20) => format!("{} MiB", number(bytes >> 20)),
        _ => count(bytes, "byte"),
    }
}

/// The program's own text, on one line and with nothing in it that a terminal would obey.
pub fn quote(text: &str) -> String {
    let cut = if text.chars().count() > LONGEST_QUOTE { "..." } else { "" };
    format!("\"{}{cut}\"", printable(&text.chars().take(LONGEST_QUOTE).collect::<String>()))
}

/// The same for a message of several lines, which are run together.
pub fn quote_lines(text: &str) -> String {
    quote(&text.split_whitespace().collect::<Vec<_>>().join(" "))
}

/// Escapes control characters, so that text from a trace stays text on a terminal.
pub fn printable(text: &str) -> String {
    let mut plain = String::with_capacity(text.len());
    for letter in text.chars() {
        match letter.is_control() {
            true => plain.extend(letter.escape_default()),
            false => plain.push(letter),
        }
    }
    plain
}

/// At most `limit` characters on one line, and then `…` if there were more.
pub fn shorten(text: &str, limit: usize) -> String {
    let mut kept: String = text.chars().take(limit).map(|c| if c.is_control() { ' ' } else { c }).collect();
    if text.chars().nth(limit).is_some() {
        kept.push('…');
    }
    kept
}

/// Two digits for each byte.
pub fn hex(bytes: &[u8]) -> String {
    bytes.iter().map(|byte| format!("{byte:02x}")).collect()
}

/// A word in hex, and as text too if it is made of letters, as the bytes of an overflow often are.
pub fn word(value: u64) -> String {
    let bytes = value.to_le_bytes();
    let text = &bytes[..8 - value.leading_zeros() as usize / 8];
    match text.len() >= 7 && text.iter().all(|byte| (b' '..=b'~').contains(byte)) {
        true => format!("{value:#x} (the text {})", quote(&String::from_utf8_lossy(text))),
        false => format!("{value:#x}"),
    }
}

/// `a`, `a and b`, `a, b and c`.
pub fn list(items: &[String]) -> String {
    match items {
        [most @ .., last] if !most.is_empty() => format!("{} and {last}", most.join(", ")),
        _ => items.concat(),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn numbers_and_words_read_well() {
        assert_eq!([size(1), size(12_345), size(2 << 20)], ["1 byte", "12,345 bytes", "2 MiB"]);
        assert_eq!(word(u64::from_le_bytes(*b"overflow")), "0x776f6c667265766f (the text \"overflow\")");
        assert_eq!(word(0x5555_5555_5555), "0x555555555555");
    }

    #[test]
    fn a_cut_is_marked_and_falls_between_letters() {
        assert_eq!(shorten("éé\né", 3), "éé …");
        assert_eq!(shorten("ééé", 3), "ééé");
    }

    #[test]
    fn quoted_text_cannot_drive_a_terminal() {
        assert_eq!(quote("é\x1b[2J\n"), r#""é\u{1b}[2J\n""#);
    }
}
