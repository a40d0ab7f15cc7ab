//! Chooses the few chunks to follow in a run whose whole heap would take too long.

use raconteur_core::model::GuestAddr;
use raconteur_core::{Error, Result};

use super::allocators::Allocators;
use super::log::HeapLog;
use super::specs::AllocatorSpec;
use crate::Run;

/// A log of only the chunks at `address`. With none, of those at `fault`, the address that crashed the process,
/// and at the one that it was freeing as it ended. After a wrap-up it has no chunks.
pub fn narrowed_log(
    run: &mut Run<'_>,
    custom: &[AllocatorSpec],
    address: Option<GuestAddr>,
    fault: Option<GuestAddr>,
) -> Result<HeapLog> {
    let addresses = match address {
        _ if run.progress.is_wrapping_up() => Vec::new(),
        Some(address) => vec![address],
        None => fault.into_iter().chain(being_freed(run, custom)?).collect(),
    };
    match HeapLog::narrowed(run, custom, &addresses) {
        Err(Error::TooSlow(_)) if address.is_none() => HeapLog::narrowed(run, custom, &[]),
        log => log,
    }
}

/// The pointer that was given to an allocator's call in which the run ended.
fn being_freed(run: &mut Run<'_>, custom: &[AllocatorSpec]) -> Result<Option<GuestAddr>> {
    let (allocators, calls) = (Allocators::find(run.symbols, custom)?, run.calls(run.end())?);
    let open = calls.iter().filter(|call| call.is_dated).find_map(|call| {
        let allocator = allocators.iter().find(|allocator| allocator.entry == call.target)?;
        Some((call.tick, allocator.role.released_register()?))
    });
    open.map(|(tick, register)| Ok(GuestAddr(run.registers(tick)?[register]))).transpose()
}
