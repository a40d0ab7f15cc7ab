//! When a line of buffered output was printed.
//!
//! `printf` only copies its text into a buffer, which one `write` sends hundreds of lines later. That
//! syscall's registers tell where in memory each line began. The last store to that byte since the
//! syscall before is the moment of the `printf`, whichever library did the buffering.
//!
//! The syscall itself is the moment if the user's code made it, or stored the byte itself.

use std::collections::BTreeMap;

use raconteur_core::Result;
use raconteur_core::model::{AddrRange, GuestAddr, Tick};
use raconteur_core::timeline::{Frame, Hit, Probes, Watch, kernel_reads};
use raconteur_core::trace::Output;
use rustc_hash::FxHashMap;

use crate::Run;

/// Memory this far above the stack pointer is an open call's, and keeps no text from call to call.
const OPEN_FRAMES: u64 = 1 << 16;
/// Bytes this near each other share a watch.
const WATCH_GAP: u64 = 1 << 12;

/// Where a line begins: in which of the history's outputs, and how far into it.
#[derive(Clone, Copy)]
pub struct LineStart {
    pub output: usize,
    pub offset: u64,
}

/// The tick at which each line was printed. `starts` are in the order of the run.
pub fn printed_at(run: &mut Run<'_>, starts: &[LineStart]) -> Result<Vec<Tick>> {
    let (outputs, symbols) = (&run.history.outputs, run.symbols);
    let mut ticks: Vec<Tick> = starts.iter().map(|start| outputs[start.output].tick).collect();
    // A timeline that cannot watch all of memory would need a replay for every few lines.
    if !run.costs().dense_scans && starts.len() > 1 {
        return Ok(ticks);
    }
    // For each syscall, the lines that it sent, and the addresses of their first bytes.
    let mut sent: FxHashMap<Tick, Vec<(usize, GuestAddr)>> = FxHashMap::default();
    let mut stored: BTreeMap<GuestAddr, Option<Tick>> = BTreeMap::new();
    let is_called_by_user = |calls: &[Frame]| {
        calls.iter().rfind(|call| !call.tail_jump).is_some_and(|call| symbols.is_user(call.site, call.tick))
    };
    let (mut window, mut line) = (run.end()..Tick::ZERO, 0);
    for group in starts.chunk_by(|one, next| one.output == next.output) {
        let (earlier, output) = (&outputs[..group[0].output], &outputs[group[0].output]);
        // Where stacks are costly an event comes with none, so it is asked for here.
        let is_direct = !run.costs().cheap_stacks && is_called_by_user(&run.calls(output.tick)?);
        let buffers = if is_direct { Vec::new() } else { buffers_of(run, output.tick, output.bytes.len())? };
        for start in group {
            if let Some((address, true)) = address_in(&buffers, start.offset) {
                sent.entry(output.tick).or_default().push((line, address));
                stored.insert(address, None);
            }
            line += 1;
        }
        if sent.contains_key(&output.tick) {
            let before = earlier.iter().rfind(|other| other.channel == output.channel);
            window = window.start.min(before.map_or(Tick::ZERO, |other| other.tick + 1))..output.tick + 1;
        }
    }
    let probes = Probes {
        watches: watches_over(&stored),
        stacks: run.costs().cheap_stacks,
        allows_gaps: true,
        ..Probes::default()
    };
    run.each(window, &probes, |hit, context| match hit {
        Hit::Access { pc, range, writes: true, by_kernel, .. } => {
            for (_, store) in stored.range_mut(range.start..range.end) {
                *store = (!by_kernel && !symbols.is_user(pc, context.tick)).then_some(context.tick);
            }
        }
        Hit::Event(_) => {
            let Some(lines) = sent.remove(&context.tick) else { return };
            let is_direct = is_called_by_user(context.frames());
            for (line, address) in lines {
                let store = stored.get_mut(&address).and_then(Option::take);
                ticks[line] = store.filter(|_| !is_direct).unwrap_or(ticks[line]);
            }
        }
        Hit::Gap => stored.values_mut().for_each(|store| *store = None),
        _ => {}
    })?;
    Ok(ticks)
}

/// Where the byte at `offset` of `output` lay when it was written, if it came from memory.
pub(crate) fn address_of(run: &mut Run<'_>, output: &Output, offset: u64) -> Result<Option<GuestAddr>> {
    let buffers = buffers_of(run, output.tick, output.bytes.len())?;
    Ok(address_in(&buffers, offset).map(|(address, _)| address))
}

/// The memory that the syscall at `tick` sent, in order, and whether each part outlives the open calls.
fn buffers_of(run: &mut Run<'_>, tick: Tick, len: usize) -> Result<Vec<(AddrRange, bool)>> {
    let registers = run.registers(tick)?;
    let number = registers.syscall_number() as u32;
    if !kernel_reads::needs_memory(number) && i64::from(number) != libc::SYS_write {
        return Ok(Vec::new());
    }
    let run = std::cell::RefCell::new(run);
    let read_word = |address| run.borrow_mut().word(address, tick).ok().flatten();
    let lasts = |range: AddrRange| (range, range.start.0.wrapping_sub(registers.sp().0) > OPEN_FRAMES);
    Ok(kernel_reads::ranges(number, len as i64, &registers, &read_word).into_iter().map(lasts).collect())
}

fn address_in(buffers: &[(AddrRange, bool)], mut offset: u64) -> Option<(GuestAddr, bool)> {
    for &(range, lasts) in buffers {
        match offset.checked_sub(range.len()) {
            Some(rest) => offset = rest,
            None => return Some((range.start + offset, lasts)),
        }
    }
    None
}

fn watches_over<T>(bytes: &BTreeMap<GuestAddr, T>) -> Vec<Watch> {
    let bytes: Vec<_> = bytes.keys().map(|&address| AddrRange::new(address, 1)).collect();
    let runs = bytes.chunk_by(|one, next| next.start.offset_from(one.start) < WATCH_GAP);
    runs.map(|run| Watch { range: run[0].hull(run[run.len() - 1]), reads: false, writes: true }).collect()
}
