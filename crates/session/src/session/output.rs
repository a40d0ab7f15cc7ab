//! What the process printed, line by line.

use std::fmt::{self, Display};
use std::ops::Range;

use raconteur_analysis::buffered_output::{LineStart, printed_at};
use raconteur_core::model::{ThreadId, Tick};
use raconteur_core::prose::counted;
use raconteur_core::trace::{Channel, Output};
use schemars::JsonSchema;
use serde::Serialize;

use super::{Answer, Result, Session};

/// A page of the process's output.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, JsonSchema)]
#[non_exhaustive]
pub struct OutputLines {
    /// How many lines there are in all.
    pub total: usize,
    /// The page, oldest first.
    pub items: Vec<OutputLine>,
}

/// One line of output.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, JsonSchema)]
#[non_exhaustive]
pub struct OutputLine {
    /// When its first byte was printed: put into a stream's buffer, or else written.
    pub tick: Tick,
    /// The syscall that wrote its first byte.
    pub written_tick: Tick,
    /// The thread that runs at `tick`.
    pub thread: ThreadId,
    /// `stdout` or `stderr`.
    pub stream: &'static str,
    /// Without its newline.
    pub text: String,
}

impl OutputLine {
    /// A line that was printed as it was written.
    pub fn new(tick: Tick, thread: ThreadId, stream: &'static str, text: String) -> OutputLine {
        OutputLine { tick, written_tick: tick, thread, stream, text }
    }
}

impl Session {
    /// A page of the lines that this process wrote to the run's stdout and stderr, at any time. It
    /// needs no replay, so each `tick` is the `written_tick`.
    pub fn output(&self, page: Range<usize>) -> Result<OutputLines> {
        Ok(lines_of(&self.replay("`output`")?.history().outputs, page).0)
    }

    /// The same, with each line that waited in a buffer at the moment when it was printed.
    pub async fn printed_output(&self, page: Range<usize>) -> Result<OutputLines> {
        let replay = self.replay("`output`")?;
        let (mut lines, starts) = lines_of(&replay.history().outputs, page);
        let printed = replay.query(&self.progress, move |mut run| printed_at(&mut run, &starts));
        for (line, tick) in lines.items.iter_mut().zip(printed.await?) {
            (line.tick, line.thread) = (tick, replay.moment(tick).thread);
        }
        Ok(lines)
    }
}

fn lines_of(outputs: &[Output], page: Range<usize>) -> (OutputLines, Vec<LineStart>) {
    let mut kept: Vec<(&Output, Vec<u8>)> = Vec::new();
    let mut starts = Vec::new();
    let mut total = 0;
    // The number of each channel's unfinished line.
    let mut open = [None; 2];
    for (index, output) in outputs.iter().enumerate() {
        let (open, mut offset) = (&mut open[output.channel as usize], 0);
        for piece in output.bytes.split_inclusive(|&byte| byte == b'\n') {
            let number = *open.get_or_insert(total);
            total = total.max(number + 1);
            if page.contains(&number) {
                if number - page.start == kept.len() {
                    kept.push((output, Vec::new()));
                    starts.push(LineStart { output: index, offset });
                }
                kept[number - page.start].1.extend(piece.strip_suffix(b"\n").unwrap_or(piece));
            }
            open.take_if(|_| piece.ends_with(b"\n"));
            offset += piece.len() as u64;
        }
    }
    let line = |(output, bytes): (&Output, Vec<u8>)| {
        let stream = if output.channel == Channel::Stdout { "stdout" } else { "stderr" };
        OutputLine::new(output.tick, output.thread, stream, String::from_utf8_lossy(&bytes).into_owned())
    };
    (OutputLines { total, items: kept.into_iter().map(line).collect() }, starts)
}

impl Answer for OutputLines {
    fn sentence(&self) -> String {
        format!("The process printed {}.", counted(self.total, "line"))
    }
}

impl Display for OutputLines {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.items
            .iter()
            .try_for_each(|line| writeln!(f, "{:>10} {} {}", line.tick, line.stream, line.text))?;
        super::answer::write_page_notes(f, self.items.len(), self.total, &None)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_line_written_in_pieces_has_the_tick_of_the_first() {
        let write = |tick, channel, text: &str| Output {
            tick: Tick(tick),
            thread: ThreadId::MAIN,
            channel,
            bytes: text.into(),
        };
        let outputs = [
            write(1, Channel::Stdout, "a\nb"),
            write(2, Channel::Stderr, "x\n"),
            write(3, Channel::Stdout, "c\nd"),
        ];
        let (page, _) = lines_of(&outputs, 1..3);
        let lines: Vec<_> =
            page.items.iter().map(|line| (line.tick.0, line.stream, line.text.as_str())).collect();
        assert_eq!((page.total, lines), (4, vec![(1, "stdout", "bc"), (2, "stderr", "x")]));
    }
}
