//! Transparency: where the kernel would tell the program of the recorder, it gets the answer of a plain run.

use libc::RLIM_INFINITY;
use memchr::memmem;
use nix::sys::resource::Resource::{RLIMIT_AS, RLIMIT_DATA};
use raconteur_core::model::{GuestAddr, Pid};
use raconteur_core::trace::Effect;

use super::error::Handled;
use super::launch::Start;
use super::supervisor::StopHandler;
use super::task::Pending;
use crate::layout::Area;
use crate::tracee::inherits_limit;

impl StopHandler<'_, '_> {
    /// The result of a `prctl` that is not to be made. Without "dumpable", the recorder is locked out.
    pub fn pretend_prctl(&mut self, [option, value, ..]: [u64; 6]) -> Option<i64> {
        match (option as i32, value) {
            _ if self.all.is_attached() => None,
            (libc::PR_SET_DUMPABLE, 0 | 1) => {
                self.space.is_undumpable = value == 0;
                self.space.is_undumpable.then_some(0)
            }
            (libc::PR_GET_DUMPABLE, _) => self.space.is_undumpable.then_some(0),
            _ => None,
        }
    }

    /// Raises a new limit on memory by the size of the recorder's area, which counts toward it.
    pub fn make_room_under_limit(&mut self, pending: &mut Pending, issued: &mut [u64; 6]) -> Handled {
        let argument = match pending.number {
            libc::SYS_setrlimit => 1,
            libc::SYS_prlimit64 => 2,
            _ => return Ok(()),
        };
        let mut limits = [[0; 8]; 2];
        let is_given =
            self.space.memory.read_exact(GuestAddr(issued[argument]), limits.as_flattened_mut()).is_ok();
        if is_given && self.is_about_raised_limit(pending) {
            pending.scratch = self.space.scratch.allocate(size_of_val(&limits) as u64);
            let Some(scratch) = pending.scratch else { return Ok(()) };
            let raised =
                limits.map(|limit| u64::from_le_bytes(limit).saturating_add(Area::LEN).to_le_bytes());
            self.space.memory.write(scratch.start, raised.as_flattened())?;
            issued[argument] = scratch.start.0;
        }
        Ok(())
    }

    /// A limit that the program inherits, or may have set before the recording began, has no room in it,
    /// and then none is made later.
    fn is_about_raised_limit(&self, pending: &Pending) -> bool {
        let (pid, resource) = match (pending.number, pending.arguments) {
            (libc::SYS_getrlimit | libc::SYS_setrlimit, [resource, ..]) => (0, resource),
            (libc::SYS_prlimit64, [pid, resource, ..]) => (pid as i32, resource),
            _ => return false,
        };
        let is_recorded = pid == 0 || pid == self.task.tid().0 || self.all.tasks.contains_key(&Pid(pid));
        let limit = [RLIMIT_AS, RLIMIT_DATA].into_iter().find(|&limit| limit as u32 == resource as u32);
        is_recorded
            && self.all.launch.start == Start::Launch
            && limit.is_some_and(|limit| !inherits_limit(limit))
    }

    /// Changes what a call has written, having read `input`, and says whether it did.
    pub fn hide_recorder(
        &self,
        pending: &Pending,
        input: Option<&Effect>,
        outputs: &mut [(GuestAddr, Vec<u8>)],
    ) -> bool {
        let [(_, bytes)] = outputs else { return false };
        if self.is_about_raised_limit(pending) {
            for limit in
                bytes.as_chunks_mut().0.iter_mut().filter(|limit| **limit != RLIM_INFINITY.to_le_bytes())
            {
                *limit = u64::from_le_bytes(*limit).saturating_sub(Area::LEN).to_le_bytes();
            }
            return true;
        }
        let Some(Effect::Input { path, .. }) = input else { return false };
        match path.strip_prefix("/proc/").and_then(|inside| inside.rsplit('/').next()) {
            Some("status") => hide_tracer(bytes, nix::unistd::gettid().as_raw()),
            Some("maps" | "smaps") => hide_area(bytes, self.space.area),
            _ => false,
        }
    }
}

/// Shows it as memory that cannot be touched. The crash handler of redis tests all that can, by writing to it.
fn hide_area(maps: &mut [u8], area: Area) -> bool {
    let range = format!("{:x}-{:x} ", area.range().start.0, area.range().end.0);
    let Some(start) = memmem::find(maps, range.as_bytes()) else { return false };
    maps[start + range.len()..].iter_mut().take("rwx".len()).for_each(|letter| *letter = b'-');
    true
}

/// doctest and others break into a debugger that they find in `/proc/self/status`, and die of the
/// SIGTRAP. The text keeps its length, since a shell seeks back in it: the list of groups, which ends
/// in a space anyway, takes the slack.
fn hide_tracer(status: &mut [u8], tracer: i32) -> bool {
    const HIDDEN: &[u8] = b"\nTracerPid:\t0";
    let line = format!("\nTracerPid:\t{tracer}\n");
    let Some(start) = memmem::find(status, line.as_bytes()) else { return false };
    let (rest, slack) = (&mut status[start..], line.len() - 1 - HIDDEN.len());
    let groups_end = memmem::find(rest, b"\nGroups:")
        .and_then(|at| Some(at + 1 + memchr::memchr(b'\n', &rest[at + 1..])?));
    rest[..HIDDEN.len()].copy_from_slice(HIDDEN);
    rest[HIDDEN.len()..][..slack].fill(b' ');
    rest[HIDDEN.len()..groups_end.unwrap_or(line.len() - 1)].rotate_left(slack);
    true
}
