//! Signals as gdb knows them: the protocol has numbers of its own (gdb's `signals.def`).

use gdbstub::common::Signal as GdbSignal;
use raconteur_core::model::Signal;
use raconteur_core::trace::SignalInfo;

const SIGINFO_LEN: usize = 128;

pub fn to_gdb(signal: Signal) -> GdbSignal {
    match signal.0 {
        libc::SIGBUS => GdbSignal::SIGBUS,
        libc::SIGUSR1 => GdbSignal::SIGUSR1,
        libc::SIGUSR2 => GdbSignal::SIGUSR2,
        libc::SIGCHLD => GdbSignal::SIGCHLD,
        libc::SIGCONT => GdbSignal::SIGCONT,
        libc::SIGSTOP => GdbSignal::SIGSTOP,
        libc::SIGTSTP => GdbSignal::SIGTSTP,
        libc::SIGURG => GdbSignal::SIGURG,
        libc::SIGIO => GdbSignal::SIGIO,
        libc::SIGPWR => GdbSignal::SIGPWR,
        libc::SIGSYS => GdbSignal::SIGSYS,
        libc::SIGSTKFLT => GdbSignal::UNKNOWN,
        same @ 1..=28 => GdbSignal(same as u8),
        32 => GdbSignal::SIG32,
        real_time @ 33..=63 => GdbSignal(GdbSignal::SIG33.0 + (real_time - 33) as u8),
        64 => GdbSignal::SIG64,
        _ => GdbSignal::UNKNOWN,
    }
}

/// A `siginfo_t` with the fields that were recorded.
pub fn siginfo(info: SignalInfo) -> [u8; SIGINFO_LEN] {
    let detail = info.address.map(|address| address.0).or(info.sender.map(|pid| pid.0 as u64));
    let mut bytes = [0; SIGINFO_LEN];
    bytes[0..4].copy_from_slice(&info.signal.0.to_le_bytes());
    bytes[8..12].copy_from_slice(&info.code.to_le_bytes());
    bytes[16..24].copy_from_slice(&detail.unwrap_or(0).to_le_bytes());
    bytes
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn gdb_gives_each_signal_its_linux_name() {
        for signal in (1..32).filter(|&number| number != libc::SIGSTKFLT).map(Signal) {
            assert!(to_gdb(signal).to_string().starts_with(&format!("{signal} ")), "{signal}");
        }
        for number in 32..=64 {
            assert!(to_gdb(Signal(number)).to_string().starts_with(&format!("SIG{number} ")));
        }
    }
}
