//! The calls that the recorder makes fail. The trace names each, so that a report can tell when a failure
//! follows from one.

use raconteur_core::trace::{Cause, Effect};

use super::error::Handled;
use super::supervisor::StopHandler;
use crate::syscalls;

impl StopHandler<'_, '_> {
    /// Fails a call that a plain run could have made. `case` is the use that was made of it.
    pub fn decline(&mut self, number: i64, case: Option<&str>, errno: i32) -> Handled {
        // The C library tries these in every program, and does as well without.
        let is_routine = match number {
            libc::SYS_arch_prctl => case.is_none(),
            libc::SYS_rseq => !std::mem::replace(&mut self.space.has_tried_rseq, true),
            libc::SYS_clone3 => {
                self.task.has_tried_clone3 = true;
                true
            }
            _ => false,
        };
        if !is_routine {
            self.unsupported_when_attached(number)?;
        }
        let effects = if is_routine { Vec::new() } else { vec![self.name_declined(number, case)] };
        self.log_syscall(number, -i64::from(errno), effects)?;
        self.run(false)
    }

    /// At the start of a syscall. A thread that does not go on from `clone3` to `clone` needed it.
    pub fn watch_for_fallback(&mut self, number: i64) -> Handled {
        let had_tried = number != libc::SYS_rt_sigprocmask && std::mem::take(&mut self.task.has_tried_clone3);
        if !had_tried || [libc::SYS_clone, libc::SYS_fork, libc::SYS_vfork].contains(&number) {
            return Ok(());
        }
        let declined = self.name_declined(libc::SYS_clone3, None);
        self.log(Cause::External, vec![declined])
    }

    fn name_declined(&mut self, number: i64, case: Option<&str>) -> Effect {
        let name = syscalls::name(number as u64);
        let call = case.map_or_else(|| name.clone(), |case| format!("{name}({case})"));
        self.all.declined.insert(call.clone());
        Effect::Declined(call)
    }
}
