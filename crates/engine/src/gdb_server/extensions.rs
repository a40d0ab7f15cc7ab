//! The packets that gdbstub lacks, and those of which it tells too little.

use std::io::{self, Write};

use raconteur_core::model::{GuestAddr, Pid};

use super::debuggee::Debuggee;
use super::registers::RegisterLayout;
use super::wire::Replies;
use super::{signals, wire};

const FEATURES: &str = ";qXfer:siginfo:read+;QPassSignals+";
const ERROR: &[u8] = b"E01";

/// Looks at a packet before gdbstub does, and returns whether it has been answered.
pub fn intercept(
    body: &[u8],
    debuggee: &mut Debuggee,
    replies: &mut Replies<impl Write>,
) -> io::Result<bool> {
    let Ok(text) = str::from_utf8(body) else { return Ok(false) };
    let reply = if let Some(request) = text.strip_prefix("qGetTLSAddr:") {
        thread_local_address(request, debuggee)
    } else if let Some(request) = text.strip_prefix("qXfer:siginfo:read::") {
        siginfo(request, debuggee)
    } else if let Some(list) = text.strip_prefix("QPassSignals:") {
        let numbers = list.split(';').filter_map(|number| u8::from_str_radix(number, 16).ok());
        debuggee.stops.quiet_signals = numbers.collect();
        Some(b"OK".to_vec())
    } else {
        observe(text, debuggee, replies);
        return Ok(false);
    };
    replies.reply(reply.as_deref().unwrap_or(ERROR))?;
    Ok(true)
}

fn observe(text: &str, debuggee: &mut Debuggee, replies: &mut Replies<impl Write>) {
    if text.starts_with("qSupported") {
        replies.addition = Some(FEATURES);
        // A gdb that was built without Expat leaves this out (gdb manual, "qSupported").
        if !text.contains("xmlRegisters=") {
            debuggee.layout = RegisterLayout::assumed();
        }
    } else if text == "QStartNoAckMode" {
        replies.acknowledges = false;
    } else if let Some(thread) = text.strip_prefix("Hg") {
        debuggee.inspected = parse_thread(thread);
    } else if let Some(thread) = text.strip_prefix("Hc") {
        debuggee.resumed_alone = parse_thread(thread);
    }
}

/// `TID` or `pPID.TID`. "Any" and "all" give `None`.
fn parse_thread(text: &str) -> Option<Pid> {
    i32::from_str_radix(text.rsplit('.').next()?, 16).ok().filter(|&tid| tid > 0).map(Pid)
}

fn parse_hex(text: &str) -> Option<u64> {
    u64::from_str_radix(text, 16).ok()
}

/// `THREAD,OFFSET,MODULE`, where the module is named as in the list of libraries.
fn thread_local_address(request: &str, debuggee: &Debuggee) -> Option<Vec<u8>> {
    let mut fields = request.split(',');
    let thread = parse_thread(fields.next()?)?;
    let (offset, module) = (parse_hex(fields.next()?)?, parse_hex(fields.next()?)?);
    let block = debuggee.modules.thread_local_block(GuestAddr(module), thread)?;
    Some(format!("{:x}", (block + offset).0).into_bytes())
}

/// `OFFSET,LENGTH`.
fn siginfo(request: &str, debuggee: &Debuggee) -> Option<Vec<u8>> {
    let (offset, length) = request.split_once(',')?;
    let whole = signals::siginfo(debuggee.pending_signal()?);
    let mut part = vec![0; whole.len()];
    let len = wire::copy_part(&whole, parse_hex(offset)?, parse_hex(length)? as usize, &mut part);
    let marker = if len == 0 { b'l' } else { b'm' };
    Some([marker].into_iter().chain(wire::escape(&part[..len])).collect())
}
