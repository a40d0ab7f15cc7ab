//! The lines of a log of any size, in bounded memory.

use std::io::{self, BufRead, BufReader, Read};

use raconteur_core::text::{self, Decoded};

/// Of a longer line only the end is kept, since a report may follow output that had no line break.
const LONGEST_LINE: usize = 1 << 16;

pub struct LogLine<'a> {
    pub bytes: &'a [u8],
    /// From 1, as an editor counts: a carriage return starts a line only in a log with no line feeds.
    pub number: u64,
    /// The log does not end in the middle of it.
    pub is_whole: bool,
}

pub struct LogLines<R> {
    decoded: BufReader<Decoded<R>>,
    bytes: Vec<u8>,
    line_feeds: u64,
    carriage_returns: u64,
}

impl<R: Read> LogLines<R> {
    pub fn new(log: R) -> LogLines<R> {
        let decoded = BufReader::with_capacity(LONGEST_LINE, text::decode(log));
        LogLines { decoded, bytes: Vec::new(), line_feeds: 0, carriage_returns: 0 }
    }

    pub fn read(&mut self) -> io::Result<Option<LogLine<'_>>> {
        self.bytes.clear();
        let (line_feeds, carriage_returns) = (self.line_feeds, self.carriage_returns);
        let is_whole = self.read_text()?;
        self.read_line_break()?;
        let number = 1 + if self.line_feeds == 0 { carriage_returns } else { line_feeds };
        Ok((is_whole || !self.bytes.is_empty()).then_some(LogLine { bytes: &self.bytes, number, is_whole }))
    }

    /// Up to the line break, or false at the end of the log. NUL is dropped, as a terminal drops it.
    fn read_text(&mut self) -> io::Result<bool> {
        loop {
            let buffer = self.decoded.fill_buf()?;
            let end = memchr::memchr3(b'\n', b'\r', 0, buffer).unwrap_or(buffer.len());
            let (is_over, stop) = (buffer.is_empty(), buffer.get(end).copied());
            self.bytes.extend_from_slice(&buffer[..end]);
            self.decoded.consume(end + usize::from(stop == Some(0)));
            if self.bytes.len() > 2 * LONGEST_LINE {
                self.bytes.drain(..self.bytes.len() - LONGEST_LINE);
            }
            if is_over || matches!(stop, Some(b'\n' | b'\r')) {
                return Ok(!is_over);
            }
        }
    }

    /// Each terminal that a line went through has put one more carriage return before its line feed.
    fn read_line_break(&mut self) -> io::Result<()> {
        while let Some(&byte @ (b'\n' | b'\r' | 0)) = self.decoded.fill_buf()?.first() {
            self.decoded.consume(1);
            self.carriage_returns += u64::from(byte == b'\r');
            if byte == b'\n' {
                self.line_feeds += 1;
                break;
            }
        }
        Ok(())
    }
}
