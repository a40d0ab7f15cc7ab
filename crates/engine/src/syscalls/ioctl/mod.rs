//! ioctl, with a file for each kind of descriptor.
//!
//! The direction and size that a request's number encodes are not trusted: many requests point to
//! further buffers, and the old ones encode nothing. One that is not listed is [`Plan::Unlisted`].

mod files;
mod network;
mod processes;
mod terminals;

use libc::Ioctl;
use syscalls::Sysno;

use super::builder::CallBuilder;
use super::call::Plan;

const KINDS: [fn(Ioctl, CallBuilder) -> Plan; 4] =
    [terminals::plan, files::plan, network::plan, processes::plan];

pub fn plan(syscall: Sysno, call: CallBuilder) -> Plan {
    // The kernel looks at the lower half alone.
    let request = Ioctl::from(call.arg(1) as u32);
    let mut plans = KINDS.iter().filter(|_| syscall == Sysno::ioctl).map(|kind| kind(request, call));
    plans.find(|plan| !matches!(plan, Plan::Unlisted)).unwrap_or(Plan::Unlisted)
}
