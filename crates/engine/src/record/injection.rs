//! Syscalls that the recorder has a thread make for its own ends. The trace has no mark of them.

use raconteur_core::model::GuestAddr;

use super::error::Handled;
use super::supervisor::StopHandler;
use crate::cache::syscall_gate;

impl StopHandler<'_, '_> {
    /// Gives the call's result or its error number. The thread is then as at the start of a syscall, so a signal
    /// at which it had stopped is dropped.
    pub fn inject(&self, number: i64, arguments: &[u64]) -> Handled<Result<u64, i32>> {
        let (tracee, gate) = (self.task.tracee, syscall_gate(self.space.area).in_process());
        let own_mask = tracee.swap_signal_mask(u64::MAX)?;
        let outcome = match tracee.inject(gate, number, arguments) {
            Ok((result, _)) => Ok(result),
            Err(error) => Err(error.raw_os_error().ok_or(error)?),
        };
        tracee.trap_at(gate)?;
        tracee.set_signal_mask(own_mask)?;
        Ok(outcome)
    }

    /// Puts `bytes` where such a call can use them. Only a replay has a feed.
    pub fn stage(&self, bytes: &[u8]) -> Handled<GuestAddr> {
        let place = self.space.area.feed().in_process();
        self.space.memory.write(place, bytes)?;
        Ok(place)
    }
}
