//! The recorder's own resource limits.

use libc::{RLIMIT_NOFILE, rlimit};

/// Lets this process open as many files as its hard limit allows, until it is dropped. Start the
/// program first, so that it inherits the limit that it would have had. The recorder keeps a
/// descriptor open for each live process, and the usual soft limit is 1024.
pub struct MoreDescriptors(rlimit);

impl MoreDescriptors {
    pub fn allow() -> Option<MoreDescriptors> {
        let usual = get(RLIMIT_NOFILE)?;
        let is_raised = usual.rlim_cur < usual.rlim_max && set(&rlimit { rlim_cur: usual.rlim_max, ..usual });
        is_raised.then(|| MoreDescriptors(usual))
    }
}

impl Drop for MoreDescriptors {
    fn drop(&mut self) {
        set(&self.0);
    }
}

/// Whether a program that we start is limited in this resource.
pub fn inherits_limit(resource: u32) -> bool {
    get(resource).is_some_and(|limit| limit.rlim_cur != libc::RLIM_INFINITY)
}

fn get(resource: u32) -> Option<rlimit> {
    let mut limit = rlimit { rlim_cur: 0, rlim_max: 0 };
    // SAFETY: `limit` is a live `rlimit`.
    (unsafe { libc::getrlimit(resource, &raw mut limit) } == 0).then_some(limit)
}

fn set(limit: &rlimit) -> bool {
    // SAFETY: `limit` is a live `rlimit`, which is only read.
    unsafe { libc::setrlimit(RLIMIT_NOFILE, limit) == 0 }
}
