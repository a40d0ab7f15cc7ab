//! The grammar of gdb's output, a line at a time.

use winnow::ascii::digit1;
use winnow::combinator::{
    alt, delimited, dispatch, fail, opt, peek, preceded, repeat, separated, terminated,
};
use winnow::error::EmptyError;
use winnow::prelude::*;
use winnow::token::{any, take_till, take_while};

use super::record::{Fields, MiRecord, MiValue};

type Parsed<T> = winnow::Result<T, EmptyError>;

/// gdb nests a handful of levels. The limit keeps a stray line from exhausting the stack.
const MAX_DEPTH: u32 = 64;

/// Parses one line. `None` if it is not MI: Python and shell wrappers can write to gdb's stdout.
pub fn parse_line(line: &[u8]) -> Option<MiRecord> {
    record.parse(line.trim_ascii_end()).ok()
}

fn record(input: &mut &[u8]) -> Parsed<MiRecord> {
    let token = opt(digit1.parse_to::<u64>()).parse_next(input)?;
    dispatch! {any;
        b'^' => (name, trailing_fields).map(|(class, fields)| MiRecord::Result { token, class, fields }),
        b'*' | b'+' | b'=' => (name, trailing_fields).map(|(class, fields)| MiRecord::Async { class, fields }),
        b'~' => c_string.map(MiRecord::Console),
        b'@' | b'&' => c_string.map(MiRecord::Log),
        b'(' => "gdb)".value(MiRecord::Prompt),
        _ => fail,
    }
    .parse_next(input)
}

fn trailing_fields(input: &mut &[u8]) -> Parsed<Fields> {
    repeat(0.., preceded(b',', field(0))).map(Fields).parse_next(input)
}

fn name(input: &mut &[u8]) -> Parsed<String> {
    take_while(1.., |byte: u8| byte.is_ascii_alphanumeric() || b"-_".contains(&byte))
        .map(|bytes| String::from_utf8_lossy(bytes).into_owned())
        .parse_next(input)
}

/// The name is optional because gdb breaks its own grammar, as in `script={"a","b"}`.
fn field(depth: u32) -> impl FnMut(&mut &[u8]) -> Parsed<(String, MiValue)> {
    move |input| {
        let name = opt(terminated(name, b'=')).parse_next(input)?;
        Ok((name.unwrap_or_default(), value(input, depth)?))
    }
}

fn value(input: &mut &[u8], depth: u32) -> Parsed<MiValue> {
    if depth > MAX_DEPTH {
        return fail(input);
    }
    let fields = || separated::<_, _, Vec<_>, _, _, _, _>(0.., field(depth + 1), b',');
    dispatch! {peek(any);
        b'"' => c_string.map(MiValue::Text),
        b'{' => delimited(b'{', fields(), b'}').map(|fields| MiValue::Tuple(Fields(fields))),
        b'[' => delimited(b'[', fields(), b']')
            .map(|items| MiValue::List(items.into_iter().map(|(_, item)| item).collect())),
        _ => fail,
    }
    .parse_next(input)
}

/// Bytes outside ASCII arrive as octal escapes, one for each byte, so decoding comes last.
fn c_string(input: &mut &[u8]) -> Parsed<String> {
    b'"'.parse_next(input)?;
    let mut bytes = Vec::new();
    loop {
        bytes.extend_from_slice(take_till(0.., [b'"', b'\\']).parse_next(input)?);
        if any.parse_next(input)? == b'"' {
            return Ok(String::from_utf8_lossy(&bytes).into_owned());
        }
        bytes.push(escaped(input)?);
    }
}

fn escaped(input: &mut &[u8]) -> Parsed<u8> {
    let octal = take_while(1..=3, b'0'..=b'7')
        .map(|digits: &[u8]| digits.iter().fold(0u8, |byte, digit| byte.wrapping_mul(8) | (digit - b'0')));
    let letter = any.map(|letter| match letter {
        b'a' => 0x07,
        b'b' => 0x08,
        b'e' => 0x1b,
        b'f' => 0x0c,
        b'n' => b'\n',
        b'r' => b'\r',
        b't' => b'\t',
        b'v' => 0x0b,
        other => other,
    });
    alt((octal, letter)).parse_next(input)
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;
    use crate::gdb::command::quote;

    fn result_fields(line: &str) -> Fields {
        match parse_line(line.as_bytes()) {
            Some(MiRecord::Result { fields, .. }) => fields,
            other => panic!("{line} gave {other:?}"),
        }
    }

    #[test]
    fn reads_each_kind_of_record() {
        let done = MiRecord::Result { token: Some(12), class: "done".into(), fields: Fields::default() };
        assert_eq!(parse_line(b"12^done\r\n"), Some(done));
        assert_eq!(parse_line(b"(gdb) \n"), Some(MiRecord::Prompt));
        assert_eq!(parse_line(br#"~"a\tb\n""#), Some(MiRecord::Console("a\tb\n".into())));
        assert_eq!(parse_line(br#"&"warning""#), Some(MiRecord::Log("warning".into())));
        let Some(MiRecord::Async { class, fields }) = parse_line(br#"*stopped,frame={line="7"}"#) else {
            panic!("not an async record");
        };
        assert_eq!((&*class, fields.tuple("frame").unwrap().number("line")), ("stopped", Some(7)));
    }

    #[test]
    fn lists_lose_the_names_of_their_items() {
        let fields = result_fields(r#"^done,stack=[frame={level="0"},frame={level="1"}],none=[]"#);
        let levels: Vec<_> = fields.tuples("stack").map(|frame| frame.number("level")).collect();
        assert_eq!(levels, [Some(0), Some(1)]);
        assert!(fields.list("none").is_empty());
    }

    #[test]
    fn octal_escapes_join_into_utf8() {
        assert_eq!(result_fields(r#"^done,file="caf\303\251 \"1\".c""#).text("file"), Some("café \"1\".c"));
    }

    #[test]
    fn other_text_is_not_a_record() {
        for line in ["", "hello", "^", r#"^done,a="open"#, "^done,a={", "99999999999999999999999^done"] {
            assert_eq!(parse_line(line.as_bytes()), None, "{line}");
        }
        assert_eq!(parse_line(format!("^done,a={}", "[".repeat(100_000)).as_bytes()), None);
    }

    fn values() -> impl Strategy<Value = MiValue> {
        proptest::prelude::any::<String>().prop_map(MiValue::Text).prop_recursive(4, 32, 4, |inner| {
            prop_oneof![
                prop::collection::vec(inner.clone(), 0..4).prop_map(MiValue::List),
                prop::collection::vec(("[a-z][a-z_-]{0,8}", inner), 0..4)
                    .prop_map(|fields| MiValue::Tuple(Fields(fields))),
            ]
        })
    }

    fn print(value: &MiValue) -> String {
        match value {
            MiValue::Text(text) => quote(text.as_bytes()),
            MiValue::List(items) => format!("[{}]", items.iter().map(print).collect::<Vec<_>>().join(",")),
            MiValue::Tuple(Fields(fields)) => {
                let fields: Vec<_> =
                    fields.iter().map(|(name, item)| format!("{name}={}", print(item))).collect();
                format!("{{{}}}", fields.join(","))
            }
        }
    }

    proptest! {
        #![proptest_config(ProptestConfig {
            rng_seed: RngSeed::Fixed(1),
            failure_persistence: None,
            ..ProptestConfig::default()
        })]

        #[test]
        fn what_is_printed_parses_back(value in values()) {
            let fields = result_fields(&format!("^done,it={}", print(&value)));
            prop_assert_eq!(fields, Fields(vec![("it".into(), value)]));
        }

        #[test]
        fn a_line_cut_inside_a_value_is_no_record(value in values(), cut: prop::sample::Index) {
            let printed = print(&value);
            let line = format!("^done,it={}", &printed[..cut.index(printed.len())]);
            prop_assert_eq!(parse_line(line.as_bytes()), None);
        }

        #[test]
        fn only_lines_that_start_like_records_are_records(line in r#"[0-9]?[\^*=~&a(][a-c0-7,="\\{}\[\]é]{0,40}"#) {
            if parse_line(line.as_bytes()).is_some() {
                prop_assert!(line.trim_start_matches(char::is_numeric).starts_with(['^', '*', '=', '~', '&']));
            }
        }
    }
}
