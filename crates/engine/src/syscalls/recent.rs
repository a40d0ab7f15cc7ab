//! The syscalls that are newer than the `syscalls` crate's list of names.

use super::builder::{CallBuilder, LONG};
use super::call::Plan;

const LISTNS: u32 = 470;
const RSEQ_SLICE_YIELD: u32 = 471;
const FCHROOT: u32 = 472;

pub fn plan(number: u32, call: CallBuilder) -> Plan {
    match number {
        LISTNS => call.out_items(1, call.arg(2), LONG),
        RSEQ_SLICE_YIELD | FCHROOT => call,
        _ => return Plan::Unlisted,
    }
    .run()
}
