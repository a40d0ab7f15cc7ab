//! The recorder's own resource limits.

use std::sync::{Mutex, MutexGuard, PoisonError};

use nix::sys::resource::Resource::{self, RLIMIT_NOFILE};
use nix::sys::resource::{RLIM_INFINITY, getrlimit, setrlimit};

/// How many [`MoreDescriptors`] there are, and while there are any, the soft and hard limit from before the first.
static RAISED: Mutex<(usize, Option<(u64, u64)>)> = Mutex::new((0, None));

/// Lets this process open as many files as its hard limit allows, until the last of these is dropped. The recorder
/// keeps a descriptor open for each live process, and the usual soft limit is 1024.
pub struct MoreDescriptors(());

impl MoreDescriptors {
    pub fn allow() -> Option<MoreDescriptors> {
        let (count, usual) = &mut *raised();
        if *count == 0 {
            let (soft, hard) = getrlimit(RLIMIT_NOFILE).ok()?;
            setrlimit(RLIMIT_NOFILE, hard, hard).ok()?;
            *usual = Some((soft, hard));
        }
        *count += 1;
        Some(MoreDescriptors(()))
    }
}

impl Drop for MoreDescriptors {
    fn drop(&mut self) {
        let (count, usual) = &mut *raised();
        *count -= 1;
        if let Some((soft, hard)) = usual.take_if(|_| *count == 0) {
            let _ = setrlimit(RLIMIT_NOFILE, soft, hard);
        }
    }
}

/// The soft and hard limit on descriptors that a program would have had, whatever is being recorded beside it.
pub fn usual_descriptor_limit() -> Option<(u64, u64)> {
    let raised = raised();
    raised.1.or_else(|| getrlimit(RLIMIT_NOFILE).ok())
}

fn raised() -> MutexGuard<'static, (usize, Option<(u64, u64)>)> {
    RAISED.lock().unwrap_or_else(PoisonError::into_inner)
}

/// Whether a program that we start is limited in this resource.
pub fn inherits_limit(resource: Resource) -> bool {
    getrlimit(resource).is_ok_and(|(soft, _)| soft != RLIM_INFINITY)
}
