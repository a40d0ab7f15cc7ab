//! Whether what gdb shows is the value that a claim names.

#[derive(Clone, Copy, Debug, PartialEq)]
enum Number {
    Whole(i128),
    Real(f64),
}

/// `None` if `shown` is cut short, so that it proves nothing either way.
pub fn agree(claimed: &str, shown: &str) -> Option<bool> {
    let (claimed, shown) = (bare(claimed), bare(shown));
    // gdb puts a pointer's symbol or string, and a character's letter, after the number.
    let (first, rest) = match shown.split_once(' ') {
        Some((first, rest)) if rest.starts_with(['<', '"', '\'']) && number(first).is_some() => (first, rest),
        _ => (shown, shown),
    };
    if let Some(numbers) = number(claimed).zip(number(first)) {
        return Some(are_equal(numbers, claimed.starts_with("0x")));
    }
    if shown.contains('…') || shown.ends_with("...") || shown.contains("...}") || shown.contains("\"...") {
        return None;
    }
    let text = rest.strip_prefix('<').and_then(|rest| rest.split_once("> ")).map_or(rest, |(_, text)| text);
    let unquoted = text.strip_prefix('"').and_then(|text| text.strip_suffix('"'));
    Some([Some(shown), Some(text), unquoted].contains(&Some(claimed)))
}

/// Without the type of `(T *) 0x10`, or the address of the reference `@0x10: 5`.
fn bare(text: &str) -> &str {
    let text = text.trim();
    let after = match text.as_bytes().first() {
        Some(b'(') if !text.ends_with(')') => text.find(") 0x").map(|end| end + 2),
        Some(b'@') => text.find(": ").map(|end| end + 2),
        _ => None,
    };
    &text[after.unwrap_or(0)..]
}

fn number(text: &str) -> Option<Number> {
    let whole = match text {
        "false" | "NULL" | "nullptr" | "null" => Some(0),
        "true" => Some(1),
        _ => text.strip_prefix("0x").map_or(text.parse(), |digits| i128::from_str_radix(digits, 16)).ok(),
    };
    let is_real = text.contains(['.', 'e']) && text.starts_with(|c: char| c.is_ascii_digit() || c == '-');
    whole.map(Number::Whole).or_else(|| text.parse().ok().filter(|_| is_real).map(Number::Real))
}

fn are_equal(numbers: (Number, Number), is_claim_in_hex: bool) -> bool {
    match numbers {
        // gdb shows a register as signed, and hex names its bits.
        (Number::Whole(claimed), Number::Whole(shown)) if is_claim_in_hex && shown < 0 => {
            claimed == shown + (1 << 64)
        }
        (Number::Whole(whole), Number::Real(real)) | (Number::Real(real), Number::Whole(whole)) => {
            real.fract() == 0.0 && real as i128 == whole
        }
        (claimed, shown) => claimed == shown,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn one_value_has_many_spellings() {
        for (claimed, shown) in [
            ("16", "0x10"),
            ("0x10", "16"),
            ("NULL", "(struct node *) 0x0"),
            ("0x401136", "(void (*)(int)) 0x401136 <main+4>"),
            ("0xffffffffffffffff", "-1"),
            ("97", "97 'a'"),
            ("'a'", "97 'a'"),
            ("true", "1"),
            ("5", "@0x7ffc10: 5"),
            ("0.1", "0.10000000000000001"),
            ("2.0", "2"),
            ("\"a b\"", "0x4006 \"a b\""),
            ("a b", "0x4006 <name> \"a b\""),
            ("0x4006", "0x4006 \"aaa\"..."),
            ("{a = 1, b = 2}", "{a = 1, b = 2}"),
            ("RED", "RED"),
        ] {
            assert_eq!(agree(claimed, shown), Some(true), "{claimed} and {shown}");
        }
    }

    #[test]
    fn a_near_miss_is_false() {
        for (claimed, shown) in [
            ("1", "10"),
            ("true", "2"),
            ("18446744073709551615", "-1"),
            ("9007199254740993", "9007199254740992"),
            ("2", "2.5"),
            ("0x4006 \"b\"", "0x4006 \"a\""),
            ("a", "0x4006 \"ab\""),
            ("1", "{1, 2}"),
            ("", "0"),
        ] {
            assert_eq!(agree(claimed, shown), Some(false), "{claimed} and {shown}");
        }
    }

    #[test]
    fn a_value_that_is_cut_short_proves_nothing() {
        for shown in ["{1, 2...}", "0x4006 \"aaa\"...", "{a = {...}}", "{…}"] {
            assert_eq!(agree(shown, shown), None, "{shown}");
        }
    }
}
