//! Sending, handling and waiting for signals.

use syscalls::Sysno::{self, *};

use super::builder::CallBuilder;
use super::call::Plan;

const SIGSET: u64 = 8;
const SIGACTION: u64 = 32;
const SIGINFO: u64 = 128;
const STACK_T: u64 = 24;

pub fn plan(syscall: Sysno, call: CallBuilder) -> Plan {
    match syscall {
        rt_sigaction => call.out(2, SIGACTION),
        rt_sigprocmask => call.out(2, SIGSET),
        rt_sigpending => call.out(0, call.arg(1).min(SIGSET)),
        sigaltstack => call.out(1, STACK_T),
        rt_sigtimedwait => call.out(1, SIGINFO).blocks(),
        pause | rt_sigsuspend => call.blocks(),
        kill | tkill | tgkill | rt_sigqueueinfo | rt_tgsigqueueinfo | pidfd_send_signal => call,
        signalfd | signalfd4 => call,
        _ => return Plan::Unlisted,
    }
    .run()
}
