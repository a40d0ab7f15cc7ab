//! From a character of the output to the value that was printed there.

use raconteur_core::trace::Output;

use super::answer::Why;
use crate::session::answer::brief;
use crate::session::output::{LineSplitter, sought};
use crate::session::{Result, Session};

/// One may have been copied from a constant, as the 1 of a rounded 1.0 is.
const TRIED_DIGITS: usize = 2;

/// One byte of a line, with its place among the process's outputs.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
struct PrintedByte {
    byte: u8,
    output: usize,
    offset: u64,
}

impl Session {
    /// [`Session::why`] for the value that was printed at a byte of a line of `output`, both counted from 0.
    /// If another process printed the line, the session first goes there.
    pub async fn why_printed(&mut self, line: usize, column: usize) -> Result<Why> {
        let line = self.go_to_printer_of(line).await?;
        let bytes = bytes_of_line(&self.replay("`why_printed`")?.history().outputs, line);
        if column >= bytes.len() {
            bail!("line {line} of the output has no character there; `output` lists the lines, from 0");
        }
        let digits = digits_around(&bytes, column);
        let found = self.inquire(move |inquiry| {
            let outputs = &inquiry.run.history.outputs;
            for PrintedByte { output, offset, .. } in digits.into_iter().chain([column]).map(|at| bytes[at]) {
                if let Some(number) = inquiry.printed_number(&outputs[output], offset)? {
                    return Ok(Some(number));
                }
            }
            inquiry.printed_character(&outputs[bytes[column].output], bytes[column].offset)
        });
        let Some(operand) = found.await? else {
            bail!("the kernel copied that output from a file, so the program never had it as a value");
        };
        let why = self.why_operand(operand, true).await?;
        Ok(self.tell(why))
    }

    /// The same at the end of `text`, where the output, or that line of it, has it last.
    pub async fn why_printed_text(&mut self, text: &str, line: Option<usize>) -> Result<Why> {
        let lines = self.run_output(line.map_or(0..usize::MAX, |line| line..line.saturating_add(1)))?.items;
        let text = sought(text, &lines);
        let mut numbered = lines.iter().enumerate().rev().filter(|_| !text.is_empty());
        let last = numbered.find_map(|(index, row)| Some((index, row.text.rfind(text)? + text.len() - 1)));
        let Some((index, column)) = last else {
            bail!("the run did not print `{}` on one line; `output` lists what it printed", brief(text));
        };
        self.why_printed(line.unwrap_or(0) + index, column).await
    }
}

fn bytes_of_line(outputs: &[Output], wanted: usize) -> Vec<PrintedByte> {
    let (mut splitter, mut bytes) = (LineSplitter::default(), Vec::new());
    for (index, output) in outputs.iter().enumerate() {
        for piece in splitter.split(output).filter(|piece| piece.line == wanted) {
            let placed = (piece.offset..).zip(piece.bytes);
            bytes.extend(placed.map(|(offset, &byte)| PrintedByte { byte, output: index, offset }));
        }
    }
    bytes
}

/// A number's sign, point and padding are constants. So for any of its characters, these are its nearest digits but 0.
fn digits_around(bytes: &[PrintedByte], column: usize) -> Vec<usize> {
    let is_digit = |at: usize| bytes.get(at).is_some_and(|it| it.byte.is_ascii_digit());
    let leads_on = |at: usize, marks: &[u8]| marks.contains(&bytes[at].byte) && is_digit(at + 1);
    let is_in_number = |&at: &usize| is_digit(at) || leads_on(at, b".x");
    let is_sign = leads_on(column, b"+-");
    if !is_sign && !is_in_number(&column) {
        return Vec::new();
    }
    let later = (column + usize::from(is_sign)..bytes.len()).take_while(is_in_number);
    let earlier = (0..column).rev().take_while(|at| !is_sign && is_in_number(at));
    later.chain(earlier).filter(|&at| is_digit(at) && bytes[at].byte != b'0').take(TRIED_DIGITS).collect()
}

#[cfg(test)]
mod tests {
    use raconteur_core::model::{ThreadId, Tick};
    use raconteur_core::trace::Channel;

    use super::*;

    fn write(channel: Channel, text: &str) -> Output {
        Output { tick: Tick::ZERO, thread: ThreadId::MAIN, channel, bytes: text.into() }
    }

    #[test]
    fn a_line_has_its_bytes_from_each_write() {
        let outputs =
            [write(Channel::Stdout, "a\nb"), write(Channel::Stderr, "x\n"), write(Channel::Stdout, "c\nd")];
        let places: Vec<_> =
            bytes_of_line(&outputs, 1).iter().map(|it| (it.byte, it.output, it.offset)).collect();
        assert_eq!(places, [(b'b', 0, 2), (b'c', 2, 0)]);
    }

    #[test]
    fn a_sign_or_a_zero_stands_for_its_number() {
        let bytes = bytes_of_line(&[write(Channel::Stdout, "a=-0.05 1200 0")], 0);
        let digits = [0, 2, 3, 4, 11, 13].map(|column| digits_around(&bytes, column));
        assert_eq!(digits, [&[][..], &[6], &[6], &[6], &[9, 8], &[]]);
    }
}
