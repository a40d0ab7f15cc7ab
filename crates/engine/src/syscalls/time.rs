//! Clocks, timers and sleeps.

use syscalls::Sysno::{self, *};

use super::builder::{CallBuilder, INT, LONG, TIMESPEC};
use super::call::{Extent, Plan, When};

/// Also the size of an `itimerval`.
const ITIMERSPEC: u64 = 2 * TIMESPEC;
const TIMEZONE: u64 = 8;
const TIMEX: u64 = 208;
const TMS: u64 = 32;

pub fn plan(syscall: Sysno, call: CallBuilder) -> Plan {
    match syscall {
        time => call.out(0, LONG),
        gettimeofday => call.out(0, TIMESPEC).out(1, TIMEZONE),
        clock_gettime | clock_getres => call.out(1, TIMESPEC),
        times => call.out(0, TMS),
        adjtimex => call.in_out(0, TIMEX),
        clock_adjtime => call.in_out(1, TIMEX),

        nanosleep => sleeps(call, 1),
        clock_nanosleep if call.has_flag(1, libc::TIMER_ABSTIME) => call.blocks(),
        clock_nanosleep => sleeps(call, 3),

        timer_create => call.in_out(2, INT),
        getitimer | timer_gettime | timerfd_gettime => call.out(1, ITIMERSPEC),
        setitimer => call.out(2, ITIMERSPEC),
        timer_settime | timerfd_settime => call.out(3, ITIMERSPEC),
        alarm | timer_delete | timer_getoverrun | timerfd_create | settimeofday | clock_settime => call,
        _ => return Plan::Unlisted,
    }
    .run()
}

/// A sleep that is stopped and continued ends well, but has stored the time that was left.
fn sleeps(call: CallBuilder, remainder: usize) -> CallBuilder {
    call.add_in_out(call.at(remainder), TIMESPEC, When::Interrupted, Extent::Whole);
    call.blocks()
}
