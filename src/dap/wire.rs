//! The base protocol: a `Content-Length` header, an empty line, and so many bytes.

use std::io::{self, BufRead, Read, Write};

/// Far more than the breakpoints of a large project take.
const MAX_MESSAGE_BYTES: u64 = 16 << 20;
/// Only the end of a line is kept, since a header may follow whatever was wrong before it.
const KEPT_OF_A_LINE: usize = 128;
const LENGTH_HEADER: &str = "content-length:";

/// The next message's content, or `None` at the end of the input. What is not a message gets one complaint, and
/// is passed over up to the next header.
pub fn read_message(input: &mut impl BufRead, complain: impl FnOnce(String)) -> Option<Vec<u8>> {
    let (mut length, mut complain) = (None, Some(complain));
    loop {
        let line = end_of_line(input)?;
        let mistake = match (line.rsplit_once(LENGTH_HEADER), length) {
            (Some((_, digits)), _) => {
                length = digits.trim().parse().ok().filter(|&bytes: &u64| bytes <= MAX_MESSAGE_BYTES);
                length.is_none().then(|| format!("its Content-Length is not from 0 to {MAX_MESSAGE_BYTES}"))
            }
            (None, Some(bytes)) if line.is_empty() => {
                let mut content = Vec::new();
                input.by_ref().take(bytes).read_to_end(&mut content).ok()?;
                return (content.len() as u64 == bytes).then_some(content);
            }
            (None, None) if !line.is_empty() && !line.starts_with("content-type:") => {
                Some("it does not begin with a Content-Length header".to_owned())
            }
            (None, _) => None,
        };
        if let Some(mistake) = mistake
            && let Some(complain) = complain.take()
        {
            complain(format!("A message was passed over: {mistake}."));
        }
    }
}

/// In lower case, and trimmed.
fn end_of_line(input: &mut impl BufRead) -> Option<String> {
    let mut line = Vec::new();
    while !line.ends_with(b"\n") {
        line.drain(..line.len().saturating_sub(KEPT_OF_A_LINE));
        input.by_ref().take(4096).read_until(b'\n', &mut line).ok().filter(|&bytes| bytes > 0)?;
    }
    Some(String::from_utf8_lossy(&line).trim().to_ascii_lowercase())
}

pub fn write_message(output: &mut impl Write, content: &str) -> io::Result<()> {
    output.write_all(format!("Content-Length: {}\r\n\r\n{content}", content.len()).as_bytes())
}
