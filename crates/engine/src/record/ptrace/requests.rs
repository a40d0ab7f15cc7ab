//! The requests that a tracer makes.

use libc::*;
use raconteur_core::model::{AddrRange, Gpr, GuestAddr, Pid, Signal};
use raconteur_core::trace::Effect;

use super::attach::parse_options;
use crate::record::attachment::{Attachment, Resumption};
use crate::record::error::Handled;
use crate::record::supervisor::{StopHandler, Supervisor};
use crate::record::task::{StopPlace, TaskState, TracerStop};
use crate::syscalls::GuestMemory;
use crate::tracee::seccomp::AUDIT_ARCH_X86_64;
use crate::tracee::{Siginfo, Tracee, errno_of};

const WORD: usize = 8;
const LAST_SIGNAL: u64 = 64;
/// What `PTRACE_O_TRACESYSGOOD` makes of a syscall's SIGTRAP.
pub const SYSCALL_TRAP: i32 = SIGTRAP | 0x80;
const SECCOMP_TRAP: i32 = SIGTRAP | PTRACE_EVENT_SECCOMP << 8;

/// The result of a call that the recorder answers, and what it stores.
#[derive(Default)]
pub struct Reply {
    pub result: i64,
    pub writes: Vec<(GuestAddr, Vec<u8>)>,
}

/// Why it fails, with the error number.
pub enum Refusal {
    /// As in a plain run.
    Error(i32),
    /// The recorder's doing, with the request's name.
    Declined(String, i32),
}

pub type Answer = Result<Reply, Refusal>;

impl From<i32> for Refusal {
    fn from(errno: i32) -> Refusal {
        Refusal::Error(errno)
    }
}

impl From<std::io::Error> for Refusal {
    fn from(error: std::io::Error) -> Refusal {
        Refusal::Error(error.raw_os_error().unwrap_or(EIO))
    }
}

impl Reply {
    pub fn storing(addr: u64, bytes: impl Into<Vec<u8>>) -> Reply {
        Reply { result: 0, writes: vec![(GuestAddr(addr), bytes.into())] }
    }
}

impl Supervisor<'_> {
    /// The stop in which a thread is parked, unless it is being killed.
    pub(super) fn stop_of(&mut self, tid: Pid) -> Option<&mut TracerStop> {
        match &mut self.tasks.get_mut(&tid)?.state {
            TaskState::Traced(stop) if Tracee(tid).is_stopped() => Some(stop),
            _ => None,
        }
    }

    pub(super) fn parked(&mut self, tid: Pid) -> Result<(&mut Attachment, &mut TracerStop), i32> {
        match (self.attachments.get_mut(&tid), self.tasks.get_mut(&tid).map(|task| &mut task.state)) {
            (Some(attachment), Some(TaskState::Traced(stop))) => Ok((attachment, stop)),
            _ => Err(ESRCH),
        }
    }
}

impl StopHandler<'_, '_> {
    pub fn emulate_ptrace(&mut self, [request, id, addr, data, ..]: [u64; 6]) -> Handled {
        let id = Pid(id as i32);
        let answer = match request as u32 {
            PTRACE_TRACEME => self.trace_me(),
            PTRACE_ATTACH => self.attach(id, None)?,
            PTRACE_SEIZE => self.attach(id, Some((addr, data)))?,
            request => self.ask_of_tracee(request, id, addr, data),
        };
        match answer {
            Ok(reply) => self.log_reply(SYS_ptrace, reply).and_then(|()| self.run(false)),
            Err(Refusal::Error(errno)) => self.fail_syscall(SYS_ptrace, errno),
            Err(Refusal::Declined(request, errno)) => self.decline(SYS_ptrace, Some(&request), errno),
        }
    }

    fn ask_of_tracee(&mut self, request: u32, id: Pid, addr: u64, data: u64) -> Answer {
        let is_it = |it: &Attachment| {
            it.tracer.process == self.task.process && it.known_as == id && it.death.is_none()
        };
        let (&tid, attachment) = self.all.attachments.iter_mut().find(|(_, it)| is_it(it)).ok_or(ESRCH)?;
        match request {
            PTRACE_KILL => Tracee(tid).kill(),
            PTRACE_INTERRUPT if !attachment.is_seized => return Err(EIO.into()),
            PTRACE_INTERRUPT => {
                attachment.is_interrupted = true;
                Tracee(tid).interrupt()?;
            }
            _ if self.all.stop_of(tid).is_none() => return Err(ESRCH.into()),
            _ => return self.ask_of_parked(request, tid, addr, data),
        }
        Ok(Reply::default())
    }

    fn ask_of_parked(&mut self, request: u32, tid: Pid, addr: u64, data: u64) -> Answer {
        let signal =
            || if data > LAST_SIGNAL { Err(EIO) } else { Ok((data != 0).then_some(Signal(data as i32))) };
        let (attachment, stop) = self.all.parked(tid)?;
        if let Some(resumption) = resumption_by(request) {
            let is_listening = resumption == Resumption::Listen;
            if is_listening && stop.code >> 8 != PTRACE_EVENT_STOP {
                return Err(EIO.into());
            }
            let signal = if is_listening { None } else { signal()? };
            attachment.resumption = resumption;
            self.all.unpark(tid, signal);
            return Ok(Reply::default());
        }
        match request {
            PTRACE_DETACH => self.all.detach(tid, signal()?),
            PTRACE_SETOPTIONS => attachment.options = parse_options(data)?,
            PTRACE_GETEVENTMSG => return Ok(Reply::storing(data, attachment.message.to_le_bytes())),
            PTRACE_GETSIGINFO => return Ok(Reply::storing(data, stop.info.ok_or(EINVAL)?.to_bytes())),
            PTRACE_SETSIGINFO => {
                let info = Siginfo::from_bytes(&self.load(data)?);
                *self.all.parked(tid)?.1.info.as_mut().ok_or(EINVAL)? = info;
            }
            PTRACE_GET_SYSCALL_INFO => {
                let mut info = syscall_info(stop, attachment.message);
                let result = info.len() as i64;
                info.truncate(addr as usize);
                return Ok(Reply { result, ..Reply::storing(data, info) });
            }
            PTRACE_GETSIGMASK | PTRACE_SETSIGMASK if addr != WORD as u64 => return Err(EINVAL.into()),
            PTRACE_GETSIGMASK => return Ok(Reply::storing(data, Tracee(tid).signal_mask()?.to_le_bytes())),
            PTRACE_SETSIGMASK => Tracee(tid).set_signal_mask(u64::from_le_bytes(self.load(data)?))?,
            PTRACE_PEEKTEXT | PTRACE_PEEKDATA => {
                return Ok(Reply::storing(data, self.peek(tid, GuestAddr(addr))?));
            }
            PTRACE_POKETEXT | PTRACE_POKEDATA => self.poke(tid, GuestAddr(addr), data)?,
            _ => return self.ask_of_registers(request, tid, addr, data),
        }
        Ok(Reply::default())
    }

    fn peek(&mut self, tid: Pid, addr: GuestAddr) -> Result<[u8; WORD], i32> {
        let (space, mut word) = (self.space_of(tid).ok_or(ESRCH)?, [0; WORD]);
        let is_there = space.map.find(addr).is_some() && space.memory.read_protected(addr, &mut word) == WORD;
        is_there.then_some(word).ok_or(EIO)
    }

    fn poke(&mut self, tid: Pid, addr: GuestAddr, word: u64) -> Result<(), Refusal> {
        self.peek(tid, addr)?;
        if !self.expect_write(tid, &[AddrRange::new(addr, WORD as u64)]) {
            return Err(Refusal::Declined("PTRACE_POKEDATA".into(), EIO));
        }
        Ok(self.space_of(tid).ok_or(ESRCH)?.memory.write(addr, &word.to_le_bytes())?)
    }

    /// Bytes of the tracer's own memory.
    pub(super) fn load<const N: usize>(&self, addr: u64) -> Result<[u8; N], i32> {
        let mut bytes = [0; N];
        self.space.memory.read_exact(GuestAddr(addr), &mut bytes).map(|()| bytes).map_err(|_| EFAULT)
    }

    /// Stores what the reply has, and logs the call.
    pub(super) fn log_reply(&mut self, number: i64, Reply { result, writes }: Reply) -> Handled {
        let fits = |(addr, bytes): &(GuestAddr, Vec<u8>)| {
            self.space.writable(*addr, bytes.len() as u64) == bytes.len() as u64
        };
        if !writes.iter().all(fits) {
            return self.log_syscall(number, -i64::from(EFAULT), Vec::new());
        }
        self.space.memory.write_all(&writes)?;
        let effects = writes.into_iter().map(|(addr, bytes)| Effect::Write { addr, bytes }).collect();
        self.log_syscall(number, result, effects)
    }
}

fn resumption_by(request: u32) -> Option<Resumption> {
    Some(match request {
        PTRACE_CONT => Resumption::Continue,
        PTRACE_LISTEN => Resumption::Listen,
        PTRACE_SYSCALL => Resumption::Syscall,
        PTRACE_SINGLESTEP => Resumption::Step,
        PTRACE_SYSEMU => Resumption::Emulate,
        PTRACE_SYSEMU_SINGLESTEP => Resumption::EmulateAndStep,
        _ => return None,
    })
}

/// As much of a `struct ptrace_syscall_info` as the stop fills.
fn syscall_info(stop: &TracerStop, message: u64) -> Vec<u8> {
    let (registers, result) = (&stop.registers, stop.registers[Gpr::Rax]);
    let arguments = Gpr::SYSCALL_ARGUMENTS.map(|register| registers[register]);
    let entry = || [stop.call.unwrap_or(u64::MAX)].into_iter().chain(arguments).flat_map(u64::to_le_bytes);
    let (kind, details): (u8, Vec<u8>) = match (stop.code, &stop.place) {
        (SYSCALL_TRAP, StopPlace::BeforeCall { .. }) => (PTRACE_SYSCALL_INFO_ENTRY, entry().collect()),
        (SYSCALL_TRAP, _) => {
            let is_error = errno_of(result as i64).is_some();
            (PTRACE_SYSCALL_INFO_EXIT, result.to_le_bytes().into_iter().chain([is_error.into()]).collect())
        }
        (SECCOMP_TRAP, _) => {
            (PTRACE_SYSCALL_INFO_SECCOMP, entry().chain((message as u32).to_le_bytes()).collect())
        }
        _ => (PTRACE_SYSCALL_INFO_NONE, Vec::new()),
    };
    let head = [u64::from(kind) | u64::from(AUDIT_ARCH_X86_64) << 32, registers.pc.0, registers.sp().0];
    head.into_iter().flat_map(u64::to_le_bytes).chain(details).collect()
}
