//! The gdb remote protocol, as far as moving an `rr replay` needs it (gdb manual, appendix E).

use std::collections::BTreeSet;

use raconteur_core::model::{AddrRange, Gpr, GuestAddr, Pid, Progress, Registers};
use rustc_hash::FxHashMap;

use crate::cpu::xsave;
use crate::error::{EngineError, Result};

const PAGE: u64 = 4096;
/// A walk up a deep stack would otherwise keep all of it.
const MOST_PAGES: usize = 256;

/// Carries a packet to rr, and brings the reply.
pub trait Wire {
    fn ask(&mut self, packet: &str, progress: &Progress) -> Result<Vec<u8>>;
}

/// Starts a replay of one process, with this event completed.
pub type Connect = dyn FnMut(Pid, u64, &Progress) -> Result<Box<dyn Wire>>;

/// Why the replay stopped.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum RrStopKind {
    /// A step, a breakpoint or a seek.
    #[default]
    Trap,
    Watch,
    Signal,
    /// The process is about to end, and rr must not be resumed.
    End,
}

/// Where the replay stopped.
#[derive(Clone, Copy, Debug, Default)]
pub struct RrStop {
    pub cause: RrStopKind,
    /// The first event that is not completed.
    pub event: u64,
    /// The thread's count of branches, which rr calls ticks.
    pub branches: u64,
    pub registers: Registers,
}

/// Something that rr stops for.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Trap {
    Code(GuestAddr),
    /// Any access: rr's write watchpoints miss a write that leaves the value as it was.
    Data(GuestAddr, u64),
}

pub struct RemoteClient {
    wire: Box<dyn Wire>,
    pub pid: Pid,
    pub progress: Progress,
    pub stop: RrStop,
    /// Each seek leaves a checkpoint in rr, which cannot be deleted.
    pub seeks: u32,
    /// An exchange failed or was cancelled, so replies no longer match requests.
    pub is_broken: bool,
    thread: Pid,
    traps: BTreeSet<Trap>,
    pages: FxHashMap<GuestAddr, Vec<u8>>,
    /// Before 5.8, rr took its own commands in hex and with no thread.
    is_old: bool,
}

impl RemoteClient {
    pub fn open(wire: Box<dyn Wire>, pid: Pid, progress: Progress) -> Result<RemoteClient> {
        let mut client = RemoteClient {
            wire,
            pid,
            progress,
            stop: RrStop::default(),
            seeks: 0,
            is_broken: false,
            thread: pid,
            traps: BTreeSet::new(),
            pages: FxHashMap::default(),
            is_old: false,
        };
        client.ask("QStartNoAckMode".into())?;
        client.ask("qSupported:multiprocess+".into())?;
        client.is_old = last_number(&client.ask(client.rr_command("when"))?).is_none();
        client.resume("?".into())?;
        Ok(client)
    }

    pub fn auxv(&mut self) -> Result<Vec<u8>> {
        let reply = self.ask("qXfer:auxv:read::0,1000".into())?;
        let mut bytes = reply.into_iter().skip(1);
        let unescape = || match bytes.next()? {
            b'}' => Some(bytes.next()? ^ 0x20),
            byte => Some(byte),
        };
        Ok(std::iter::from_fn(unescape).collect())
    }

    /// Goes to just after `event`, or a little further if rr cannot make a checkpoint there.
    pub fn seek_event(&mut self, event: u64) -> Result<()> {
        self.restart(&event.to_string())
    }

    /// Goes to where the current thread has made this many branches.
    pub fn seek_branches(&mut self, branches: u64) -> Result<()> {
        self.restart(&format!("t{branches}"))
    }

    fn restart(&mut self, target: &str) -> Result<()> {
        self.seeks += 1;
        self.traps.clear();
        if self.ask(format!("vRun;;{}", to_hex(target)))?.starts_with(b"E") {
            return Err(self.confused(&format!("rr would not seek to {target}")));
        }
        // The resumption that follows a restart only reports where it led.
        self.resume("vCont;c".into())?;
        self.stop.cause = RrStopKind::Trap;
        Ok(())
    }

    /// Runs one instruction of `thread`, after whatever other threads do first.
    pub fn step(&mut self, thread: Pid) -> Result<()> {
        let here = Trap::Code(self.stop.registers.pc);
        if self.traps.remove(&here) {
            self.ask(here.packet('z'))?;
        }
        self.resume(format!("vCont;s:p{:x}.{:x};c", self.pid.0, thread.0))
    }

    /// Runs until one of `traps`, a signal or the end. A breakpoint at the pc stops it at once.
    pub fn run(&mut self, traps: &BTreeSet<Trap>) -> Result<()> {
        let added: Vec<Trap> = traps.difference(&self.traps).copied().collect();
        let removals = self.traps.difference(traps).map(|trap| trap.packet('z'));
        let packets: Vec<String> = removals.chain(added.iter().map(|trap| trap.packet('Z'))).collect();
        let replies = self.exchange(&packets)?;
        self.traps.clone_from(traps);
        if let Some((refused, _)) =
            added.iter().rev().zip(replies.iter().rev()).find(|(_, reply)| *reply != b"OK")
        {
            return Err(self.confused(&match refused {
                Trap::Code(address) => format!("rr would not set a breakpoint at {address}"),
                Trap::Data(address, _) => format!("rr would not set a watchpoint at {address}"),
            }));
        }
        self.resume("vCont;c".into())
    }

    fn resume(&mut self, packet: String) -> Result<()> {
        self.progress.check()?;
        self.pages.clear();
        let reply = String::from_utf8_lossy(&self.ask(packet)?).into_owned();
        let thread =
            reply.split_once("thread:").and_then(|(_, rest)| rest.split(';').next()?.rsplit('.').next());
        let Some(thread) = thread.and_then(|thread| i32::from_str_radix(thread, 16).ok()) else {
            return Err(self.confused(&format!("rr's replay ended early ({reply:?})")));
        };
        self.thread = Pid(thread);
        let cause = match reply.get(1..3) {
            _ if reply.contains("watch:") => RrStopKind::Watch,
            Some("00" | "05") => RrStopKind::Trap,
            Some("09") => RrStopKind::End,
            _ => RrStopKind::Signal,
        };
        let replies = self.exchange(&[self.rr_command("when"), self.rr_command("when-ticks"), "g".into()])?;
        let (Some(event), Some(branches)) = (last_number(&replies[0]), last_number(&replies[1])) else {
            return Err(self.confused("rr does not tell where its replay is"));
        };
        let event = event + u64::from(from_hex(&replies[0]).starts_with(b"Completed"));
        self.stop = RrStop { cause, event, branches, registers: RegisterReply(&replies[2]).integers() };
        Ok(())
    }

    pub fn register_file(&mut self, thread: Pid) -> Result<RegisterReply<Vec<u8>>> {
        let select = |thread: Pid| format!("Hgp{:x}.{:x}", self.pid.0, thread.0);
        let mut replies = self.exchange(&[select(thread), "g".into(), select(self.thread)])?;
        Ok(RegisterReply(replies.swap_remove(1)))
    }

    /// Reads as far as it can, and says how far that was.
    pub fn read(&mut self, addr: GuestAddr, buffer: &mut [u8]) -> Result<usize> {
        let mut done = 0;
        while done < buffer.len() {
            let at = addr + done as u64;
            let page = at.page_floor();
            if !self.pages.contains_key(&page) {
                if self.pages.len() == MOST_PAGES {
                    self.pages.clear();
                }
                let reply = self.ask(format!("m{:x},{PAGE:x}", page.0))?;
                self.pages.insert(page, if reply.len() > 3 { from_hex(&reply) } else { Vec::new() });
            }
            let Some(rest @ [_, ..]) = self.pages[&page].get(at.offset_from(page) as usize..) else { break };
            let len = rest.len().min(buffer.len() - done);
            buffer[done..][..len].copy_from_slice(&rest[..len]);
            done += len;
        }
        Ok(done)
    }

    pub fn word(&mut self, addr: GuestAddr) -> Result<Option<u64>> {
        let mut word = [0; 8];
        Ok((self.read(addr, &mut word)? == 8).then(|| u64::from_le_bytes(word)))
    }

    fn rr_command(&self, name: &str) -> String {
        match self.is_old {
            true => format!("qRRCmd:{}", to_hex(name)),
            false => format!("qRRCmd:{name}:{}", self.thread),
        }
    }

    fn ask(&mut self, packet: String) -> Result<Vec<u8>> {
        self.wire.ask(&packet, &self.progress).inspect_err(|_| self.is_broken = true)
    }

    fn exchange(&mut self, packets: &[String]) -> Result<Vec<Vec<u8>>> {
        packets.iter().map(|packet| self.ask(packet.clone())).collect()
    }

    fn confused(&mut self, what: &str) -> EngineError {
        self.is_broken = true;
        EngineError::Rr(format!("{what}; check that `rr replay -a` gets through this trace"))
    }
}

impl Trap {
    /// A debug register holds an aligned word or part of one, and there are four (Intel SDM 3, 18.2).
    pub const WATCHED_WORDS: usize = 4;

    /// One for each word that `range` touches.
    pub fn over(range: AddrRange) -> impl Iterator<Item = Trap> {
        (range.start.0 & !7..range.end.0).step_by(8).map(move |word| {
            let (start, end) = (word.max(range.start.0), word.saturating_add(8).min(range.end.0));
            let fits = |len: &u64| start & !(len - 1) == (end - 1) & !(len - 1);
            let len = [1, 2, 4].into_iter().find(fits).unwrap_or(8);
            Trap::Data(GuestAddr(start & !(len - 1)), len)
        })
    }

    fn packet(self, verb: char) -> String {
        match self {
            Trap::Code(address) => format!("{verb}0,{:x},1", address.0),
            Trap::Data(address, len) => format!("{verb}4,{:x},{len:x}", address.0),
        }
    }
}

/// The reply to `g`, in hex, in the order of gdb's description of amd64 on Linux.
pub struct RegisterReply<B>(B);

impl<B: AsRef<[u8]>> RegisterReply<B> {
    const PC: usize = 128;
    const FLAGS: usize = 136;
    const X87: usize = 164;
    const X87_CONTROL: usize = 244;
    const XMM: usize = 276;
    const MXCSR: usize = 532;
    const FS_BASE: usize = 544;
    const GS_BASE: usize = 552;
    const YMM_HIGH: usize = 560;
    const OPMASKS: usize = 2352;

    fn bytes(&self, offset: usize, len: usize) -> Vec<u8> {
        self.0.as_ref().get(offset * 2..(offset + len) * 2).map_or_else(|| vec![0; len], from_hex)
    }

    fn number(&self, offset: usize, len: usize) -> u64 {
        let digits =
            self.0.as_ref().get(offset * 2..(offset + len) * 2).and_then(|hex| str::from_utf8(hex).ok());
        digits.and_then(|hex| u64::from_str_radix(hex, 16).ok()).unwrap_or(0).swap_bytes() >> (64 - 8 * len)
    }

    pub fn integers(&self) -> Registers {
        use Gpr::*;
        let mut registers = Registers {
            pc: GuestAddr(self.number(Self::PC, 8)),
            flags: self.number(Self::FLAGS, 4),
            fs_base: self.number(Self::FS_BASE, 8),
            gs_base: self.number(Self::GS_BASE, 8),
            ..Registers::default()
        };
        let order = [Rax, Rbx, Rcx, Rdx, Rsi, Rdi, Rbp, Rsp, R8, R9, R10, R11, R12, R13, R14, R15];
        for (index, gpr) in order.into_iter().enumerate() {
            registers[gpr] = self.number(index * 8, 8);
        }
        registers
    }

    /// Register k`number` of AVX-512.
    pub fn mask(&self, number: usize) -> u64 {
        self.number(Self::OPMASKS + number * 8, 8)
    }

    /// x87, SSE and AVX as an XSAVE area (Intel SDM 1, 10.5.1 and 13.5).
    pub fn vector_state(&self) -> Vec<u8> {
        let mut area = vec![0; 832];
        let mut place = |to: usize, from, len| area[to..][..len].copy_from_slice(&self.bytes(from, len));
        place(0, Self::X87_CONTROL, 2);
        place(2, Self::X87_CONTROL + 4, 2);
        place(24, Self::MXCSR, 4);
        (0..8).for_each(|index| place(32 + index * 16, Self::X87 + index * 10, 10));
        place(160, Self::XMM, 256);
        place(576, Self::YMM_HIGH, 256);
        let tags = self.number(Self::X87_CONTROL + 8, 2);
        area[4] = (0..8).map(|index| u8::from(tags >> (index * 2) & 3 != 3) << index).sum();
        area[xsave::IN_USE_OFFSET] = xsave::V3_COMPONENTS as u8;
        area
    }
}

fn to_hex(text: &str) -> String {
    text.bytes().map(|byte| format!("{byte:02x}")).collect()
}

fn from_hex(hex: &[u8]) -> Vec<u8> {
    // Letters have bit 6 set, and their low bits count from 1.
    let value = |digit: u8| (digit & 15) + 9 * (digit >> 6 & 1);
    hex.as_chunks().0.iter().map(|&[high, low]| value(high) << 4 | value(low)).collect()
}

/// The number that ends the answer to one of rr's own commands.
fn last_number(hex: &[u8]) -> Option<u64> {
    String::from_utf8(from_hex(hex)).ok()?.split_whitespace().last()?.parse().ok()
}
