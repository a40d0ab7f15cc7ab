use std::fmt;

use serde::{Deserialize, Serialize};

/// A Linux signal number. It displays as its name, such as `SIGSEGV`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(transparent)]
pub struct Signal(pub i32);

/// glibc keeps 32 and 33 for itself, so programs know 34 as `SIGRTMIN`.
const FIRST_REAL_TIME: i32 = 34;

impl fmt::Display for Signal {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match nix::sys::signal::Signal::try_from(self.0) {
            Ok(known) => f.write_str(known.as_str()),
            Err(_) if self.0 >= FIRST_REAL_TIME => write!(f, "SIGRTMIN+{}", self.0 - FIRST_REAL_TIME),
            Err(_) => write!(f, "SIG{}", self.0),
        }
    }
}
