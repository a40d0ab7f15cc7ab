//! gdb's spellings that are more than another name.

use super::syntax::split_name;

/// Turns such a line into the table's own form, and leaves any other as it is.
pub fn rewrite(line: &str) -> String {
    let (word, rest) = split_name(line);
    let (name, format) = word.split_once('/').unwrap_or((word, ""));
    let (format, rest) = match rest.strip_prefix('/') {
        Some(spaced) if matches!(name, "p" | "print" | "x" | "ptype") => split_name(spaced),
        _ => (format, rest),
    };
    let watched = || rest.strip_prefix("-l ").or(rest.strip_prefix("-location ")).unwrap_or(rest);
    match (name, format) {
        ("p" | "print" | "eval", "x") => format!("eval --hex {rest}"),
        ("ptype", "o") => format!("ptype --offsets {rest}"),
        ("x", "") => format!("read_memory {rest}"),
        ("x", format) => examine(format, rest),
        ("watch", "") => format!("watch {}", watched()),
        ("rwatch", "") => format!("watch --access read {}", watched()),
        ("awatch", "") => format!("watch --access access {}", watched()),
        ("skip", "") => match split_name(rest) {
            ("function" | "-function" | "-fu" | "file" | "-file" | "-fi", name) if !name.is_empty() => {
                format!("skip {name}")
            }
            ("delete", name) => format!("unskip {name}"),
            _ => line.to_owned(),
        },
        ("info" | "i", "") => info(rest).unwrap_or_else(|| line.to_owned()),
        _ => line.to_owned(),
    }
}

/// `x/4gx ADDR` counts units, and `x/4i ADDR` instructions.
fn examine(format: &str, address: &str) -> String {
    let letters = format.trim_start_matches(|c: char| c.is_ascii_digit());
    let count: u64 = format[..format.len() - letters.len()].parse().unwrap_or(1);
    if letters.contains('i') {
        return format!("disassemble --count {count} *{address}");
    }
    let sizes = [('b', 1), ('h', 2), ('w', 4), ('g', 8), ('c', 1), ('a', 8), ('s', 64)];
    let size = sizes.iter().find(|(letter, _)| letters.contains(*letter)).map_or(4, |&(_, size)| size);
    format!("read_memory --len {} {address}", count.saturating_mul(size))
}

fn info(rest: &str) -> Option<String> {
    let (topic, rest) = split_name(rest);
    let name = match topic {
        "locals" => "locals",
        "args" => "frame_args",
        "r" | "reg" | "registers" => "registers",
        "threads" => "threads",
        "inferiors" => "processes",
        "b" | "break" | "breakpoints" | "watchpoints" | "skip" => "breakpoints",
        "symbol" | "address" => "lookup_symbol",
        "proc" if rest.starts_with("map") => return Some("mappings".into()),
        _ => return None,
    };
    Some(format!("{name} {rest}"))
}
