//! What the run printed, line by line.

use std::collections::BTreeMap;
use std::fmt::{self, Display};
use std::ops::Range;

use raconteur_analysis::buffered_output::{LineStart, printed_at};
use raconteur_core::model::{Pid, ThreadId, Tick};
use raconteur_core::prose::counted;
use raconteur_core::trace::{Channel, Output, StreamId, Trace, runs_tool};
use schemars::JsonSchema;
use serde::Serialize;

use super::answer::brief;
use super::{Answer, Result, SeekTarget, Session};

/// A page of output.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, JsonSchema)]
#[non_exhaustive]
pub struct OutputLines {
    /// How many lines there are in all.
    pub total: usize,
    /// The page, oldest first.
    pub items: Vec<OutputLine>,
    /// The session's. The text names any other.
    #[serde(skip)]
    program: u32,
    /// What was searched for.
    #[serde(skip)]
    wanted: Option<String>,
}

/// One line of output.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, JsonSchema)]
#[non_exhaustive]
pub struct OutputLine {
    /// Its number, from 0.
    pub line: usize,
    /// The process that wrote its first byte.
    pub pid: Pid,
    /// The program that its ticks are of, as `processes` lists them.
    pub program: u32,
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
    /// How far into that syscall's bytes it begins.
    #[serde(skip)]
    offset: u64,
}

impl OutputLine {
    /// A line that was printed as it was written, by a run's first program.
    pub fn new(tick: Tick, thread: ThreadId, stream: &'static str, text: String) -> OutputLine {
        OutputLine {
            line: 0,
            pid: Pid(0),
            program: 0,
            tick,
            written_tick: tick,
            thread,
            stream,
            text,
            offset: 0,
        }
    }
}

impl Session {
    /// A page of the lines that this process wrote to the run's stdout and stderr, at any time. It
    /// needs no replay, so each `tick` is the `written_tick`.
    pub fn output(&self, page: Range<usize>) -> Result<OutputLines> {
        let replay = self.replay("`output`")?;
        self.page_of(replay.history().outputs.iter().map(|output| (replay.stream(), output)), page)
    }

    /// The same for all the processes of the run, in the order in which they wrote.
    pub fn run_output(&self, page: Range<usize>) -> Result<OutputLines> {
        let Some(trace) = self.run_of_several() else { return self.output(page) };
        let outputs = match self.run_outputs.get() {
            Some(known) => known,
            None => outputs_of_run(trace).map(|read| self.run_outputs.get_or_init(|| read))?,
        };
        self.page_of(outputs.iter().map(|(stream, output)| (*stream, output)), page)
    }

    /// [`Session::output`], with each line that waited in a buffer at the moment when it was printed.
    pub async fn printed_output(&self, page: Range<usize>) -> Result<OutputLines> {
        self.as_printed(self.output(page)?).await
    }

    /// The same for [`Session::run_output`].
    pub async fn printed_run_output(&self, page: Range<usize>) -> Result<OutputLines> {
        self.as_printed(self.run_output(page)?).await
    }

    /// A page of the printed lines that hold `text`: the run's, or with `here` this process's.
    pub async fn find_output(&self, text: &str, here: bool, page: Range<usize>) -> Result<OutputLines> {
        let lines = |page| if here { self.output(page) } else { self.run_output(page) };
        if text.is_empty() {
            return self.as_printed(lines(page)?).await;
        }
        let mut found = lines(0..usize::MAX)?;
        let text = sought(text, &found.items);
        found.items.retain(|line| line.text.contains(text));
        found.total = found.items.len();
        found.items = found.items.into_iter().take(page.end).skip(page.start).collect();
        self.as_printed(OutputLines { wanted: Some(text.into()), ..found }).await
    }

    /// Goes to the process that wrote a line of the run, if that is another, and gives the line's number among its own.
    pub(super) async fn go_to_printer_of(&mut self, line: usize) -> Result<usize> {
        let Some(wanted) = self.run_output(line..line.saturating_add(1))?.items.pop() else {
            bail!("the output has no line {line}; `output` lists the lines, from 0");
        };
        let (own, stream) = (self.replay("`output`")?, StreamId(wanted.program));
        let is_other = stream != own.stream();
        let printer =
            if is_other { self.others.replay(&self.options, own.trace(), stream)? } else { own.clone() };
        let (_, its_lines) =
            lines_of(printer.history().outputs.iter().map(|output| (stream, output)), 0..usize::MAX);
        let is_it =
            |it: &OutputLine| (it.tick, it.offset, &it.text) == (wanted.tick, wanted.offset, &wanted.text);
        let Some(number) = its_lines.iter().position(is_it) else {
            bail!("several processes wrote parts of line {line}; `seek` to its tick, and ask `why` there");
        };
        if is_other {
            self.seek_in(wanted.program, &SeekTarget::Tick(wanted.written_tick)).await?;
        }
        Ok(number)
    }

    fn page_of<'a>(
        &self,
        outputs: impl Iterator<Item = (StreamId, &'a Output)>,
        page: Range<usize>,
    ) -> Result<OutputLines> {
        let (trace, (total, mut items)) = (self.replay("`output`")?.trace(), lines_of(outputs, page));
        for line in &mut items {
            line.pid = trace.stream(StreamId(line.program))?.header.pid;
        }
        Ok(OutputLines { total, items, program: self.position.program, wanted: None })
    }

    /// It replays each process that has a line there, but for the shells and tools around the user's programs.
    async fn as_printed(&self, mut lines: OutputLines) -> Result<OutputLines> {
        let own = self.replay("`output`")?;
        let mut by_program = BTreeMap::<_, Vec<_>>::new();
        lines
            .items
            .iter_mut()
            .for_each(|line| by_program.entry(StreamId(line.program)).or_default().push(line));
        for (stream, lines) in by_program {
            let replay = match stream == own.stream() {
                true => own.clone(),
                false if runs_tool(own.trace(), own.trace().stream(stream)?) => continue,
                false => self.others.replay(&self.options, own.trace(), stream)?,
            };
            let index_of = |tick| replay.history().outputs.partition_point(|output| output.tick < tick);
            let starts = lines
                .iter()
                .map(|line| LineStart { output: index_of(line.written_tick), offset: line.offset });
            let starts: Vec<_> = starts.collect();
            let printed = replay.query(&self.progress, move |mut run| printed_at(&mut run, &starts)).await?;
            for (line, tick) in lines.into_iter().zip(printed) {
                (line.tick, line.thread) = (tick, replay.moment(tick).thread);
            }
        }
        Ok(lines)
    }
}

/// The recorder lets one process write at a time, so the order of their events is that of their bytes.
fn outputs_of_run(trace: &Trace) -> Result<Vec<(StreamId, Output)>> {
    let mut outputs = Vec::new();
    for stream in trace.streams() {
        let mut events = trace.outline(stream.id)?;
        while let Some(event) = events.next_event()? {
            let output = |(channel, bytes): (Channel, &[u8])| {
                (
                    event.sequence,
                    stream.id,
                    Output { tick: event.tick, thread: event.thread, channel, bytes: bytes.into() },
                )
            };
            outputs.extend(event.outputs().map(output));
        }
    }
    outputs.sort_by_key(|&(sequence, ..)| sequence);
    Ok(outputs.into_iter().map(|(_, stream, output)| (stream, output)).collect())
}

/// The part of a line that one write held.
pub(super) struct Piece<'a> {
    /// The line's number.
    pub line: usize,
    /// How far into the write it begins.
    pub offset: u64,
    /// Without the newline.
    pub bytes: &'a [u8],
}

/// Cuts a run's writes, taken in order, into the pieces of lines. Lines are numbered as they begin.
#[derive(Default)]
pub(super) struct LineSplitter {
    total: usize,
    /// The number of each channel's unfinished line.
    open: [Option<usize>; 2],
}

impl LineSplitter {
    pub fn split<'a>(&mut self, output: &'a Output) -> impl Iterator<Item = Piece<'a>> {
        let mut end = 0;
        output.bytes.split_inclusive(|&byte| byte == b'\n').map(move |piece| {
            let open = &mut self.open[output.channel as usize];
            let (line, offset) = (*open.get_or_insert(self.total), end);
            open.take_if(|_| piece.ends_with(b"\n"));
            self.total = self.total.max(line + 1);
            end += piece.len() as u64;
            Piece { line, offset, bytes: piece.strip_suffix(b"\n").unwrap_or(piece) }
        })
    }
}

/// What to search `lines` for: `text` if one has it, and otherwise what lies between its quotes.
pub(super) fn sought<'a>(text: &'a str, lines: &[OutputLine]) -> &'a str {
    let unquoted = ['"', '\''].into_iter().find_map(|quote| text.strip_prefix(quote)?.strip_suffix(quote));
    let is_printed = || lines.iter().any(|line| line.text.contains(text));
    unquoted.filter(|inside| !inside.is_empty() && !is_printed()).unwrap_or(text)
}

/// How many lines there are, and a page of them. A line belongs to whoever wrote its first byte.
fn lines_of<'a>(
    outputs: impl Iterator<Item = (StreamId, &'a Output)>,
    page: Range<usize>,
) -> (usize, Vec<OutputLine>) {
    let mut kept: Vec<(OutputLine, Vec<u8>)> = Vec::new();
    let mut splitter = LineSplitter::default();
    for (StreamId(program), output) in outputs {
        for Piece { line, offset, bytes } in splitter.split(output).filter(|it| page.contains(&it.line)) {
            if line - page.start == kept.len() {
                let stream = if output.channel == Channel::Stdout { "stdout" } else { "stderr" };
                let empty = OutputLine::new(output.tick, output.thread, stream, String::new());
                kept.push((OutputLine { line, program, offset, ..empty }, Vec::new()));
            }
            kept[line - page.start].1.extend(bytes);
        }
    }
    let with_text = |(line, bytes): (OutputLine, Vec<u8>)| OutputLine {
        text: String::from_utf8_lossy(&bytes).into(),
        ..line
    };
    (splitter.total, kept.into_iter().map(with_text).collect())
}

impl Answer for OutputLines {
    fn sentence(&self) -> String {
        let holding = self.wanted.as_ref().map(|text| format!(" with `{}`", brief(text))).unwrap_or_default();
        format!("The output has {}{holding}.", counted(self.total, "line"))
    }
}

impl Display for OutputLines {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        for OutputLine { tick, program, stream, text, .. } in &self.items {
            let other =
                if *program == self.program { String::new() } else { format!("(program {program}) ") };
            writeln!(f, "{tick:>10} {stream} {other}{text}")?;
        }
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
        let (total, page) = lines_of(outputs.iter().map(|output| (StreamId(0), output)), 1..3);
        let lines: Vec<_> = page.iter().map(|line| (line.tick.0, line.stream, line.text.as_str())).collect();
        assert_eq!((total, lines), (4, vec![(1, "stdout", "bc"), (2, "stderr", "x")]));
    }
}
