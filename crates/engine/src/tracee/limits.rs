//! The recorder's own resource limits.

use nix::sys::resource::Resource::{self, RLIMIT_NOFILE};
use nix::sys::resource::{RLIM_INFINITY, getrlimit, setrlimit};

/// Lets this process open as many files as its hard limit allows, until it is dropped. Start the
/// program first, so that it inherits the limit that it would have had. The recorder keeps a
/// descriptor open for each live process, and the usual soft limit is 1024.
pub struct MoreDescriptors((u64, u64));

impl MoreDescriptors {
    pub fn allow() -> Option<MoreDescriptors> {
        let usual @ (soft, hard) = getrlimit(RLIMIT_NOFILE).ok()?;
        (soft < hard && setrlimit(RLIMIT_NOFILE, hard, hard).is_ok()).then(|| MoreDescriptors(usual))
    }
}

impl Drop for MoreDescriptors {
    fn drop(&mut self) {
        let (soft, hard) = self.0;
        let _ = setrlimit(RLIMIT_NOFILE, soft, hard);
    }
}

/// Whether a program that we start is limited in this resource.
pub fn inherits_limit(resource: Resource) -> bool {
    getrlimit(resource).is_ok_and(|(soft, _)| soft != RLIM_INFINITY)
}
