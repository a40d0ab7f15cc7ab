//! The replay as gdbstub's target: its threads, registers and memory, none of them writable.

use std::os::unix::ffi::OsStrExt;

use gdbstub::common::{Pid as GdbPid, Tid};
use gdbstub::target::ext::base::BaseOps;
use gdbstub::target::ext::base::multithread::{MultiThreadBase, MultiThreadResumeOps};
use gdbstub::target::ext::extended_mode::*;
use gdbstub::target::ext::target_description_xml_override::*;
use gdbstub::target::ext::{auxv, breakpoints, exec_file, host_io, libraries, monitor_cmd};
use gdbstub::target::{Target, TargetError, TargetResult};
use raconteur_core::model::{GuestAddr, Progress, Tick};
use raconteur_core::timeline::Timeline;
use raconteur_core::{Error, Result};

use super::debuggee::Debuggee;
use super::registers::{GdbRegisters, X86_64};
use super::threads::{find_thread, from_tid, to_tid};
use super::wire::copy_part;

const READ_ONLY: TargetError<Error> = TargetError::Errno(libc::EROFS as u8);

impl Debuggee {
    /// A job whose failure is an error of that one packet.
    fn ask<T: Send + 'static>(
        &self,
        job: impl FnOnce(&mut dyn Timeline) -> Result<T> + Send + 'static,
    ) -> TargetResult<T, Self> {
        self.jobs.call(job).map_err(|_| TargetError::NonFatal)
    }

    fn rewind(&mut self) -> Result<()> {
        self.stops.announced = None;
        self.jobs.call(|replayer| replayer.seek(Tick::ZERO, &Progress::default()))
    }
}

impl Target for Debuggee {
    type Arch = X86_64;
    type Error = Error;

    fn base_ops(&mut self) -> BaseOps<'_, X86_64, Error> {
        BaseOps::MultiThread(self)
    }

    fn use_fork_stop_reason(&self) -> bool {
        false
    }

    fn use_vfork_stop_reason(&self) -> bool {
        false
    }

    fn use_vforkdone_stop_reason(&self) -> bool {
        false
    }

    supports! {
        support_breakpoints -> breakpoints::BreakpointsOps<'_, Self>;
        support_monitor_cmd -> monitor_cmd::MonitorCmdOps<'_, Self>;
        support_extended_mode -> ExtendedModeOps<'_, Self>;
        support_target_description_xml_override -> TargetDescriptionXmlOverrideOps<'_, Self>;
        support_host_io -> host_io::HostIoOps<'_, Self>;
        support_exec_file -> exec_file::ExecFileOps<'_, Self>;
        support_auxv -> auxv::AuxvOps<'_, Self>;
        support_libraries_svr4 -> libraries::LibrariesSvr4Ops<'_, Self>;
    }
}

impl MultiThreadBase for Debuggee {
    fn read_registers(&mut self, file: &mut GdbRegisters, tid: Tid) -> TargetResult<(), Self> {
        let has_vanished = self.vanished == Some(from_tid(tid));
        let state = self.ask(move |replayer| {
            let stand_in = has_vanished.then(|| replayer.thread());
            let Some(thread) = find_thread(replayer, from_tid(tid)).or(stand_in) else { return Ok(None) };
            Ok(replayer.registers(thread).map(|registers| (registers, replayer.vector_state(thread).ok())))
        })?;
        let (registers, vector_state) = state.ok_or(TargetError::Errno(libc::ESRCH as u8))?;
        *file = self.layout.fill(&registers, vector_state);
        Ok(())
    }

    fn write_registers(&mut self, _: &GdbRegisters, _: Tid) -> TargetResult<(), Self> {
        Err(READ_ONLY)
    }

    fn read_addrs(&mut self, start: u64, data: &mut [u8], _: Tid) -> TargetResult<usize, Self> {
        let mut bytes = vec![0; data.len()];
        let bytes = self.ask(move |replayer| {
            let read = replayer.read_memory(GuestAddr(start), &mut bytes);
            bytes.truncate(read);
            Ok(bytes)
        })?;
        match copy_part(&bytes, 0, bytes.len(), data) {
            0 => Err(TargetError::Errno(libc::EFAULT as u8)),
            len => Ok(len),
        }
    }

    fn write_addrs(&mut self, _: u64, data: &[u8], _: Tid) -> TargetResult<(), Self> {
        // gdb probes for the binary form of the packet with an empty write.
        if data.is_empty() { Ok(()) } else { Err(READ_ONLY) }
    }

    /// gdbstub takes the first one listed for "any thread", so that is the current one.
    fn list_active_threads(&mut self, list: &mut dyn FnMut(Tid)) -> Result<()> {
        let (current, mut threads) =
            self.jobs.call(|replayer| Ok((replayer.thread(), replayer.threads())))?;
        threads.sort_by_key(|&(thread, _)| (thread != current, thread));
        threads.into_iter().for_each(|(_, tid)| list(to_tid(tid)));
        Ok(())
    }

    supports! { support_resume -> MultiThreadResumeOps<'_, Self>; }
}

/// As in rr, `run` starts the replay again. This also lets gdb see the recorded pid.
impl ExtendedMode for Debuggee {
    fn run(&mut self, _: Option<&[u8]>, _: Args<'_, '_>) -> TargetResult<GdbPid, Self> {
        self.rewind().map_err(|_| TargetError::NonFatal)?;
        Ok(to_tid(self.pid))
    }

    fn attach(&mut self, _: GdbPid) -> TargetResult<(), Self> {
        Err(TargetError::Errno(libc::EPERM as u8))
    }

    fn query_if_attached(&mut self, _: GdbPid) -> TargetResult<AttachKind, Self> {
        Ok(AttachKind::Attach)
    }

    fn kill(&mut self, _: Option<GdbPid>) -> TargetResult<ShouldTerminate, Self> {
        Ok(ShouldTerminate::No)
    }

    fn restart(&mut self) -> Result<()> {
        self.rewind()
    }

    supports! { support_current_active_pid -> CurrentActivePidOps<'_, Self>; }
}

impl CurrentActivePid for Debuggee {
    fn current_active_pid(&mut self) -> Result<GdbPid> {
        Ok(to_tid(self.pid))
    }
}

impl TargetDescriptionXmlOverride for Debuggee {
    fn target_description_xml(
        &self,
        _: &[u8],
        offset: u64,
        length: usize,
        buf: &mut [u8],
    ) -> TargetResult<usize, Self> {
        Ok(copy_part(self.layout.description().as_bytes(), offset, length, buf))
    }
}

impl auxv::Auxv for Debuggee {
    fn get_auxv(&self, offset: u64, length: usize, buf: &mut [u8]) -> TargetResult<usize, Self> {
        Ok(copy_part(&self.ask(|replayer| Ok(replayer.auxv().to_vec()))?, offset, length, buf))
    }
}

impl exec_file::ExecFile for Debuggee {
    fn get_exec_file(
        &self,
        _: Option<GdbPid>,
        offset: u64,
        length: usize,
        buf: &mut [u8],
    ) -> TargetResult<usize, Self> {
        let path = self.modules.executable_path().map_err(|_| TargetError::NonFatal)?;
        Ok(copy_part(path.as_os_str().as_bytes(), offset, length, buf))
    }
}

impl libraries::LibrariesSvr4 for Debuggee {
    fn get_libraries_svr4(&self, offset: u64, length: usize, buf: &mut [u8]) -> TargetResult<usize, Self> {
        let list = self.modules.library_list().map_err(|_| TargetError::NonFatal)?;
        Ok(copy_part(list.as_bytes(), offset, length, buf))
    }
}
