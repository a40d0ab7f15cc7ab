//! What a run wrote to its stdout and stderr. An rr trace does not hold it, so a replay prints it.

use std::io;
use std::path::Path;

use raconteur_core::model::Progress;
use raconteur_core::trace::{Channel, Trace};

use super::outline::OutputWrite;
use super::program::{self, PULSE, RrProcess, contents};
use crate::error::{IoContext, Result};
use crate::replay::give_output;

/// Where each of `writes` went, and its bytes, if that was stdout or stderr.
pub type Outputs = Vec<Option<(Channel, Vec<u8>)>>;

/// Replays as far as the last write.
pub fn of(trace: &Path, writes: &[OutputWrite], progress: &Progress) -> Result<Outputs> {
    let Some(last) = writes.last() else { return Ok(Vec::new()) };
    let stdout = tempfile::tempfile().doing("make a temporary file")?;
    let mut command = program::command("replay")?;
    command.args(["--mark-stdio", "-a"]).arg(trace).stdout(stdout.try_clone().doing("run rr")?);
    let mut rr = RrProcess::start(&mut command)?;
    let mut pause = PULSE;
    loop {
        let status = rr.child.try_wait().doing("wait for rr")?;
        let found = sort_out(writes, [&contents(&stdout), &contents(&rr.stderr)]);
        let has_last = found
            .last()
            .is_some_and(|found| found.as_ref().is_some_and(|(_, bytes)| bytes.len() == last.len));
        match status {
            Some(status) if !status.success() && !has_last => return Err(rr.failure("replay this trace")),
            None if !has_last => progress.check()?,
            _ => return Ok(found),
        }
        std::thread::sleep(pause);
        pause = (pause + pause / 4).min(PULSE * 50);
    }
}

/// rr puts a mark before each write. Their lengths are known, so the program's own text cannot pass for one.
pub(super) fn sort_out(writes: &[OutputWrite], mut printed: [&[u8]; 2]) -> Outputs {
    let mut take = |write: &OutputWrite| {
        let mark = format!("[rr {} {}]", write.pid, write.event);
        printed.iter_mut().zip([Channel::Stdout, Channel::Stderr]).find_map(|(rest, channel)| {
            *rest = from_mark_of(write.event, rest)?;
            let marked = rest.strip_prefix(mark.as_bytes())?;
            let (bytes, after) = marked.split_at(write.len.min(marked.len()));
            *rest = after;
            Some((channel, bytes.to_vec()))
        })
    };
    writes.iter().map(&mut take).collect()
}

/// What starts at the first mark of `event` or a later one. rr's own warnings may come before it, and
/// the marks of writes that were empty or failed.
fn from_mark_of(event: u64, printed: &[u8]) -> Option<&[u8]> {
    let event_of = |marked: &[u8]| {
        let mark = marked.split(|&byte| byte == b']').next()?;
        str::from_utf8(mark).ok()?.rsplit(' ').next()?.parse::<u64>().ok()
    };
    let mut marks = memchr::memmem::find_iter(printed, b"[rr ").map(|start| &printed[start..]);
    marks.find(|marked| event_of(marked).is_some_and(|marked| marked >= event))
}

/// Has rr replay every process to its end, which checks it, and then gives the recorded output.
pub fn verify(trace: &Trace, print: &mut dyn FnMut(Channel, &[u8]) -> io::Result<()>) -> Result<()> {
    let mut command = program::command("replay")?;
    let mut rr =
        RrProcess::start(command.args(["-a", "-q"]).arg(trace.path()).stdout(std::process::Stdio::null()))?;
    if !rr.child.wait().doing("wait for rr")?.success() {
        return Err(rr.failure("replay this trace"));
    }
    give_output(trace, |channel, bytes| print(channel, bytes).doing("print the output"))
}
