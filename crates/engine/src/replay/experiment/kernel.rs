//! Answers an experiment's syscalls, and makes none of them.

use libc::{EAGAIN, EFAULT, ENOSYS, ENOTTY, ETIMEDOUT};
use raconteur_core::model::{AddrRange, Gpr, GuestAddr, Pid, Signal, ThreadId};
use raconteur_core::timeline::ExperimentEnding;
use raconteur_core::trace::{Effect, Ending, SignalInfo, crashed};
use syscalls::Sysno::{self, *};

use super::answers::{Answer, Answers, Used};
use super::mappings::Mappings;
use super::threads::{Threads, Wait, futex_value};
use crate::replay::machine::Machine;
use crate::syscalls::{DataSource, Plan, WriteTo, name, plan};

/// What a clock reads once its recorded answers are used up: later than any of those.
const LATE_SECONDS: u64 = 1 << 32;

pub enum Reply {
    Return(Answer),
    /// The same, and then it is another thread's turn.
    Yield(Answer),
    Wait(Wait),
    End(ExperimentEnding),
}

pub struct Kernel<'a> {
    answers: &'a Answers,
    used: Used,
    pub threads: Threads,
}

impl<'a> Kernel<'a> {
    pub fn new(answers: &'a Answers) -> Kernel<'a> {
        Kernel { answers, used: Used::default(), threads: Threads::default() }
    }

    /// For the syscall at which the current thread rests.
    pub fn reply(&mut self, machine: &Machine) -> Reply {
        let (registers, thread) = (machine.registers(), machine.state.current);
        let (number, args) = (registers.syscall_number(), Gpr::SYSCALL_ARGUMENTS.map(|it| registers[it]));
        let (mappings, call) = (Mappings(&machine.state.map), (thread, number as u32));
        let mut recorded_if = |accepts: &dyn Fn(&Answer) -> bool| {
            self.answers.take(&mut self.used, call, |answer| accepts(answer).then(|| answer.clone()))
        };
        let answer = match Sysno::new(number as usize) {
            None => Some(Answer::error(ENOSYS)),
            Some(exit_group) => return Reply::End(ExperimentEnding::Exited(args[0] as i32 & 0xff)),
            Some(exit) => {
                self.threads.note_exit(machine.state.threads[&thread].tid, args[0] as i32 & 0xff);
                return Reply::Yield(Answer { result: 0, effects: vec![Effect::ExitThread(thread)] });
            }
            Some(tgkill) if is_fatal(args[2]) => return killed(args[2]),
            Some(tkill | kill) if is_fatal(args[1]) => return killed(args[1]),
            Some(futex) => return self.futex(machine, args),
            Some(sched_yield | nanosleep | clock_nanosleep) => return Reply::Yield(Answer::of(0)),
            // The C library then tries `clone`.
            Some(clone3) => Some(Answer::error(ENOSYS)),
            Some(clone) if args[0] & libc::CLONE_THREAD as u64 != 0 => Some(self.start_thread(machine, args)),
            Some(gettid) => Some(Answer::of(machine.state.threads[&thread].tid.0.into())),
            Some(mmap) => recorded_if(&|it| mappings.accepts_mmap(args, it)).or_else(|| mappings.mmap(args)),
            Some(brk) => mappings
                .brk(args[0])
                .or_else(|| recorded_if(&|it| args[0] == 0 || it.result == args[0] as i64))
                .or(Some(Answer::of(0))),
            Some(munmap) => Some(mappings.munmap(args)),
            Some(mprotect) => Some(mappings.mprotect(args)),
            Some(mremap) => Some(mappings.mremap(args)),
            Some(madvise) => Some(mappings.madvise(args)),
            Some(other) => self.listed(machine, other, args),
        };
        match answer {
            Some(answer) if answer.effects.iter().any(|effect| is_refused(machine, effect, &answer)) => {
                Reply::Return(Answer::error(EFAULT))
            }
            Some(answer) => Reply::Return(answer),
            None => Reply::Wait(Wait::Unanswered(name(number))),
        }
    }

    fn listed(&mut self, machine: &Machine, syscall: Sysno, args: [u64; 6]) -> Option<Answer> {
        let buffers = match plan(syscall.id() as u64, args, &machine.process.memory) {
            Plan::Run(call) => match &call.written_to {
                // What it writes goes nowhere.
                Some(WriteTo { source: DataSource::Memory(ranges), .. }) => {
                    return Some(Answer::of(
                        ranges.iter().fold(0i64, |sum, it| sum.wrapping_add(it.len() as i64)),
                    ));
                }
                _ => call.buffers().collect(),
            },
            Plan::Decline { errno, .. } => return Some(Answer::error(errno)),
            Plan::Refuse(_) | Plan::Unlisted => Vec::new(),
        };
        let call = (machine.state.current, syscall.id() as u32);
        let recorded = self.answers.take(&mut self.used, call, |answer| answer.for_buffers(&buffers));
        recorded.or_else(|| unrecorded(machine, syscall, args))
    }

    fn futex(&mut self, machine: &Machine, [word, operation, value, timeout, ..]: [u64; 6]) -> Reply {
        let (word, value) = (GuestAddr(word), value as u32);
        match operation as i32 & libc::FUTEX_CMD_MASK {
            libc::FUTEX_WAKE | libc::FUTEX_WAKE_BITSET => return Reply::Return(Answer::of(0)),
            libc::FUTEX_WAIT | libc::FUTEX_WAIT_BITSET => {}
            _ => return Reply::Wait(Wait::Unanswered(futex.name().into())),
        }
        Reply::Return(match futex_value(machine, word) {
            None => Answer::error(EFAULT),
            Some(found) if found != value => Answer::error(EAGAIN),
            _ if self.threads.names_exited_thread(value) => writing(0, word.0, vec![0; 4]),
            _ if self.threads.has_timed_out(machine.state.current) => Answer::error(ETIMEDOUT),
            _ => return Reply::Wait(Wait::Futex { word, value, is_timed: timeout != 0 }),
        })
    }

    /// It gets the number of the next thread that the recording started, and with that its answers.
    fn start_thread(&mut self, machine: &Machine, [flags, stack, tid_at, _, tls, _]: [u64; 6]) -> Answer {
        let count = self.threads.started as u32;
        let unheard_of = (ThreadId(u32::MAX - count), Pid(i32::MAX / 2 - count as i32));
        let (thread, tid) = self.answers.threads.get(self.threads.started).copied().unwrap_or(unheard_of);
        self.threads.started += 1;
        let mut registers = machine.registers().after_syscall(0, machine.registers().flags);
        registers[Gpr::Rsp] = stack;
        if flags & libc::CLONE_SETTLS as u64 != 0 {
            registers.fs_base = tls;
        }
        let mut effects = vec![Effect::SpawnThread { thread, tid, registers: Box::new(registers) }];
        if flags & libc::CLONE_PARENT_SETTID as u64 != 0 {
            effects.push(Effect::Write { addr: GuestAddr(tid_at), bytes: tid.0.to_le_bytes().into() });
        }
        Answer { result: tid.0.into(), effects }
    }
}

/// An answer that cannot mislead, for a call that the recording has no more of.
fn unrecorded(machine: &Machine, syscall: Sysno, args: [u64; 6]) -> Option<Answer> {
    const BILLION: u64 = 1_000_000_000;
    let (seconds, nanoseconds) = (LATE_SECONDS + machine.tick().0 / BILLION, machine.tick().0 % BILLION);
    let pair = |fraction: u64| [seconds, fraction].map(u64::to_le_bytes).concat();
    Some(match syscall {
        clock_gettime => writing(0, args[1], pair(nanoseconds)),
        gettimeofday if args[0] != 0 => writing(0, args[0], pair(nanoseconds / 1000)),
        time if args[0] == 0 => Answer::of(seconds as i64),
        getrandom => Answer::of(args[1] as i64),
        getpid => Answer::of(machine.state.threads.values().next()?.tid.0.into()),
        close | prctl | set_robust_list => Answer::of(0),
        rt_sigaction | rt_sigprocmask | sigaltstack => Answer::of(0),
        // The C library asks these of a stream before it first prints, and does without.
        fstat | newfstatat | ioctl if (1..=2).contains(&args[0]) => Answer::error(ENOTTY),
        sched_getaffinity => writing(8, args[2], 1u64.to_le_bytes().into()),
        _ => return None,
    })
}

fn writing(result: i64, addr: u64, bytes: Vec<u8>) -> Answer {
    Answer { result, effects: vec![Effect::Write { addr: GuestAddr(addr), bytes }] }
}

/// Whether it writes where the program may not, other than into what the same answer maps.
fn is_refused(machine: &Machine, effect: &Effect, answer: &Answer) -> bool {
    let Effect::Write { addr, bytes } = effect else { return false };
    let range = AddrRange::new(*addr, bytes.len() as u64);
    !matches!(answer.effects[0], Effect::Map(_))
        && machine.state.map.extent(range.start, range.len(), |it| it.protection.writable())
            != bytes.len() as u64
}

fn is_fatal(signal: u64) -> bool {
    crashed(&Ending::Killed(SignalInfo::bare(Signal(signal as i32), 0)))
}

fn killed(signal: u64) -> Reply {
    Reply::End(ExperimentEnding::Killed(Signal(signal as i32)))
}
