//! What a process wrote to any of its descriptors.
//!
//! A trace holds only the bytes that reached the run's own stdout and stderr. Under a test runner, a
//! program's stderr is a pipe, and a sanitizer may write to a file. But the replay rebuilds every
//! buffer. So one scan lists the writes with their descriptors, and a second stops at those that
//! are wanted and copies their bytes.

use std::ops::ControlFlow;

use raconteur_core::Result;
use raconteur_core::model::{GuestAddr, Registers, Tick};
use raconteur_core::symbols::runtime_names::{SANITIZER_WRITE, WRITE};
use raconteur_core::timeline::{Context, Hit, Probes};
use raconteur_core::trace::{Cause, Channel, History, Output, is_write};

use crate::executions::bytes_from;
use crate::{Run, break_if};

/// A program's last words are looked for in this many of its last writes.
const LAST_WRITES: usize = 1 << 14;
/// Bytes are copied a word at a time, so of a longer write only the end is.
const LONGEST_WRITE: u64 = 1 << 20;
/// One `write` or `writev`.
#[derive(Clone, Copy, Debug)]
pub struct WriteCall {
    pub tick: Tick,
    pub pc: GuestAddr,
    pub fd: i32,
    /// The buffer, or the array of buffers.
    address: GuestAddr,
    /// How many buffers that array has.
    buffers: Option<u64>,
    /// How many bytes were written. For a call that failed, how many it was given.
    length: u64,
}

/// Text that knows when each part of it was written.
#[derive(Default)]
pub struct Printed {
    pub bytes: Vec<u8>,
    /// Where each write's bytes begin.
    starts: Vec<(usize, Tick)>,
}

impl Printed {
    pub fn of_outputs<'o>(outputs: impl Iterator<Item = &'o Output>) -> Printed {
        let mut printed = Printed::default();
        outputs.for_each(|output| printed.push(output.tick, &output.bytes));
        printed
    }

    fn push(&mut self, tick: Tick, bytes: &[u8]) {
        self.starts.push((self.bytes.len(), tick));
        self.bytes.extend_from_slice(bytes);
    }

    pub fn text(&self) -> String {
        String::from_utf8_lossy(&self.bytes).into_owned()
    }

    /// The text that was written during `ticks`.
    pub fn during(&self, ticks: std::ops::Range<Tick>) -> String {
        let offset = |tick: Tick| {
            let later = self.starts.get(self.starts.partition_point(|&(_, written)| written < tick));
            later.map_or(self.bytes.len(), |&(start, _)| start)
        };
        String::from_utf8_lossy(&self.bytes[offset(ticks.start)..offset(ticks.end.max(ticks.start))])
            .into_owned()
    }

    /// When the byte at `offset` was written.
    pub fn tick_of(&self, offset: usize) -> Option<Tick> {
        let begun = self.starts.partition_point(|&(start, _)| start <= offset);
        self.starts[..begun].last().map(|&(_, tick)| tick)
    }

    /// When the line with this number, from 1, was ended.
    pub fn tick_of_line(&self, line: u64) -> Option<Tick> {
        self.tick_of(memchr::memchr_iter(b'\n', &self.bytes).nth(line.checked_sub(1)? as usize)?)
    }
}

/// The end of what the process wrote to its own stdout or stderr from `since` on, wherever that led.
pub fn printed(run: &mut Run<'_>, channel: Channel, since: Tick) -> Result<Printed> {
    let history = run.history;
    let recent = history.writes().len().checked_sub(LAST_WRITES).map(|first| history.writes()[first]);
    let since = since.max(recent.unwrap_or(Tick::ZERO));
    let outputs = &history.outputs[history.outputs.partition_point(|output| output.tick < since)..];
    let recorded = || outputs.iter().filter(|output| output.channel == channel);
    let is_recorded = |tick: Tick| {
        let found = outputs.binary_search_by_key(&tick, |output| output.tick);
        found.is_ok_and(|index| outputs[index].channel == channel)
    };
    let has_all = match run.costs().logs_every_write {
        true => writes_since(run.history, since).iter().all(|&tick| is_recorded(tick)),
        false => recorded().next().is_some(),
    };
    if has_all {
        return Ok(Printed::of_outputs(recorded()));
    }
    let mut calls = write_calls(run, since)?;
    calls.retain(|call| call.fd == channel as i32 + 1 || is_recorded(call.tick));
    copy_written(run, &calls)
}

/// The last line written to stderr from `since` on.
pub fn last_words(run: &mut Run<'_>, since: Tick) -> Result<Option<String>> {
    let text = printed(run, Channel::Stderr, since)?.text();
    Ok(text.lines().map(str::trim).rfind(|line| !line.is_empty()).map(str::to_owned))
}

fn writes_since(history: &History, since: Tick) -> &[Tick] {
    &history.writes()[history.writes().partition_point(|&tick| tick < since)..]
}

/// Every write from `since` on. Where stops are slow, there are none if they are too many to stop at.
pub fn write_calls(run: &mut Run<'_>, since: Tick) -> Result<Vec<WriteCall>> {
    match run.costs().logs_every_write {
        true => write_syscalls(run, since),
        false => calls_to_writers(run, since),
    }
}

/// Only a probed instruction shows its registers. A program writes from a handful of `syscall`
/// instructions, so the scan starts again with one more probe at each write that it had none for.
fn write_syscalls(run: &mut Run<'_>, since: Tick) -> Result<Vec<WriteCall>> {
    let ticks = writes_since(run.history, since);
    let (mut unprobed, Some(&last)) = (ticks.first().copied(), ticks.last()) else {
        return Ok(Vec::new());
    };
    let (mut calls, mut probes) = (Vec::new(), Probes::default());
    while let Some(from) = unprobed.take() {
        probes.executed.push(run.registers(from)?.pc);
        let mut begun = None;
        run.scan(from..last + 1, &probes, |hit, context| {
            match hit {
                Hit::Executed { registers } => {
                    let is_vectored = registers.syscall_number() == libc::SYS_writev as u64;
                    begun = Some(WriteCall::new(registers, context, is_vectored));
                }
                Hit::Event(event) => match (&event.cause, begun.take()) {
                    (&Cause::Syscall { number, result, .. }, Some(call)) if is_write(number) => {
                        calls.extend(call.ended_with(result));
                    }
                    (&Cause::Syscall { number, .. }, None) if is_write(number) && event.tick > from => {
                        unprobed = Some(event.tick);
                        return ControlFlow::Break(());
                    }
                    _ => {}
                },
                _ => {}
            }
            ControlFlow::Continue(())
        })?;
    }
    Ok(calls)
}

/// A backend that is slow to stop may also buffer most writes, so that they are no events. The functions
/// that make them are probed instead.
fn calls_to_writers(run: &mut Run<'_>, since: Tick) -> Result<Vec<WriteCall>> {
    /// Each costs two stops.
    const MOST_CALLS: usize = 2_000;
    let entries = |name| run.symbols.lookup_linkage_name(name).into_iter().map(|symbol| symbol.range.start);
    let vectored: Vec<_> = entries("writev").collect();
    let executed = WRITE.iter().chain([SANITIZER_WRITE]).flat_map(entries).collect();
    let probes = Probes { executed, ..Probes::default() };
    let mut calls = Vec::new();
    run.scan(since..run.end(), &probes, |hit, context| {
        if let Hit::Executed { registers } = hit {
            calls.push(WriteCall::new(registers, context, vectored.contains(&registers.pc)));
        }
        break_if(calls.len() >= MOST_CALLS)
    })?;
    Ok(if calls.len() < MOST_CALLS { calls } else { Vec::new() })
}

/// The bytes of the last of `calls`, which are in time order.
pub fn copy_written(run: &mut Run<'_>, calls: &[WriteCall]) -> Result<Printed> {
    let mut total = 0;
    let too_early = calls.iter().rposition(|call| {
        total += call.length.min(LONGEST_WRITE);
        total > 2 * LONGEST_WRITE
    });
    let calls = &calls[too_early.map_or(0, |index| index + 1)..];
    let mut printed = Printed::default();
    let Some((first, last)) = calls.first().zip(calls.last()) else { return Ok(printed) };
    let mut executed: Vec<_> = calls.iter().map(|call| call.pc).collect();
    executed.sort();
    executed.dedup();
    let probes = Probes { executed, pause: true, ..Probes::default() };
    run.each(first.tick..last.tick + 1, &probes, |hit, context| {
        let index = calls.binary_search_by_key(&context.tick, |call| call.tick);
        if let (Hit::Executed { .. }, Ok(index)) = (hit, index) {
            printed.push(context.tick, &calls[index].bytes(context));
        }
    })?;
    Ok(printed)
}

impl WriteCall {
    /// A function's arguments and a syscall's are in the same first three registers.
    fn new(registers: &Registers, context: &Context<'_>, is_vectored: bool) -> WriteCall {
        /// Stands for the length of a `writev` until its result is known.
        const SOME_LINES: u64 = 1 << 12;
        let count = registers.argument(2);
        WriteCall {
            tick: context.tick,
            pc: registers.pc,
            fd: registers.argument(0) as i32,
            address: GuestAddr(registers.argument(1)),
            buffers: is_vectored.then_some(count.min(libc::UIO_MAXIOV as u64)),
            length: if is_vectored { SOME_LINES } else { count },
        }
    }

    /// `None` if the program will make the call again. Words sent to a closed descriptor were still said.
    fn ended_with(self, result: i64) -> Option<WriteCall> {
        let is_for_good = [libc::EBADF, libc::EPIPE, libc::ENOSPC, libc::EIO].contains(&(-result as i32));
        u64::try_from(result).map_or(is_for_good.then_some(self), |length| Some(WriteCall { length, ..self }))
    }

    fn bytes(&self, context: &Context<'_>) -> Vec<u8> {
        let buffer = |index: u64| {
            let vector = self.address + index * size_of::<libc::iovec>() as u64;
            Some((GuestAddr(context.read_word(vector)?), context.read_word(vector + 8)?))
        };
        let buffers = match self.buffers {
            Some(count) => (0..count).map_while(buffer).collect(),
            None => vec![(self.address, self.length)],
        };
        let (mut bytes, mut unsent) = (Vec::new(), self.length);
        for (start, length) in buffers {
            let length = length.min(unsent);
            unsent -= length;
            let skipped = length.saturating_sub(LONGEST_WRITE);
            bytes.extend(bytes_from(context, start + skipped).take((length - skipped) as usize));
        }
        bytes
    }
}
