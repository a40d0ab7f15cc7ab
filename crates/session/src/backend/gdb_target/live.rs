//! A running process, attached to or reached through a remote stub.

use std::collections::HashMap;
use std::path::{Path, PathBuf};

use raconteur_core::Result;
use raconteur_core::arch::{Decoded, LONGEST_INSTRUCTION};
use raconteur_core::model::{AddrRange, GuestAddr, Moment, Pid, Progress, Signal, ThreadId, Tick};
use raconteur_core::trace::Protection;

use super::modules::ListedMapping;
use super::{Files, GdbTarget};
use crate::SessionError;
use crate::backend::{
    Access, Arrival, Backend, Fatal, Inspector, Motion, Region, Scope, StopReason, Stoppoint, Trigger,
};
use crate::gdb::{Command, Fields, GdbError, GdbLaunch, UserText, unless_refused};

impl GdbTarget {
    pub async fn attach(pid: Pid, files: Files) -> Result<GdbTarget> {
        let number = u64::try_from(pid.0).ok().filter(|_| Path::new("/proc").join(pid.to_string()).exists());
        let Some(number) = number else { bail!("there is no process {pid}; `ps` lists them") };
        let command = Command::new("-target-attach").number(number);
        let advice = "it must be your own, not traced already, and `raconteur doctor` checks ptrace";
        GdbTarget::connect(command, files, &format!("attach to process {pid}"), advice).await
    }

    pub async fn connect_remote(address: &str, mut files: Files) -> Result<GdbTarget> {
        let Some((host, _)) = address.rsplit_once(':').filter(|(_, port)| port.parse::<u16>().is_ok()) else {
            bail!("an address is HOST:PORT, such as localhost:1234");
        };
        // Elsewhere gdb fetches each library through the stub, which is slow.
        if ["", "localhost", "127.0.0.1", "[::1]"].contains(&host) {
            files.sysroot.get_or_insert_with(|| "/".into());
        }
        let advice = "check that gdbserver or another stub listens there";
        let command = Command::new("-target-select remote").bare(address)?;
        GdbTarget::connect(command, files, &format!("connect to {address}"), advice).await
    }

    async fn connect(command: Command, files: Files, what: &str, advice: &str) -> Result<GdbTarget> {
        let files = files.made_absolute()?;
        let mut inspector = Inspector::start(GdbLaunch { folder: "/".into(), live: true }).await?;
        inspector.gdb.run(Command::new("-gdb-set tcp connect-timeout 3")).await?;
        if let Some(sysroot) = &files.sysroot {
            inspector.gdb.run(Command::console_setting("set sysroot", sysroot)?).await?;
        }
        if let Some(executable) = &files.executable {
            inspector.load_executable(executable).await?;
        }
        inspector.gdb.run(command).await.map_err(|error| match error {
            GdbError::Refused(why) => {
                invalid!("cannot {what}: {}; {advice}", why.trim_end_matches('.'))
            }
            other => other.into(),
        })?;
        inspector.gdb.wait_for_stop(&Progress::default()).await?;
        let mut target = GdbTarget::new(inspector, files, None);
        if let Err(error) = target.look_again().await {
            target.close().await;
            return Err(error);
        }
        Ok(target)
    }

    /// Threads and mappings may have changed while the process ran.
    async fn look_again(&mut self) -> Result<()> {
        self.inspector.progress = Progress::default();
        let (threads, current) = self.inspector.threads().await?;
        let groups = self.inspector.gdb.run(Command::new("-list-thread-groups")).await?.fields;
        self.pid = Pid(groups.tuples("groups").find_map(|group| group.number("pid")).unwrap_or(0));
        self.threads =
            threads.iter().map(|thread| (ThreadId(thread.number), thread.tid.unwrap_or(self.pid))).collect();
        self.current = current.map_or(ThreadId::MAIN, ThreadId);
        let listing = self.console("info proc mappings").await?;
        let about = self.console("info proc exe").await?;
        let executable = about.lines().find_map(|line| line.strip_prefix("exe = '")?.strip_suffix('\''));
        self.set_mappings(listing.lines().filter_map(parse_mapping).collect(), executable.map(Path::new))
            .await
    }

    /// Empty if the target cannot say, as a bare machine cannot.
    async fn console(&mut self, command: &'static str) -> Result<String> {
        let reply = unless_refused(self.inspector.gdb.run(Command::console(command)).await)?;
        Ok(reply.unwrap_or_default().console)
    }

    /// gdb has the breakpoints only while the process runs, so none can be left behind.
    pub(super) async fn resume(
        &mut self,
        from: Scope,
        motion: Motion,
        stoppoints: &[Stoppoint],
        progress: &Progress,
    ) -> Result<Arrival> {
        let mut ids = Vec::new();
        let stopped = async {
            for stoppoint in stoppoints {
                ids.extend(
                    self.insert(stoppoint, from).await?.into_iter().map(|number| (number, stoppoint.id)),
                );
            }
            let command = match motion {
                Motion::Continue => "-exec-continue",
                Motion::Step => "-exec-step",
                Motion::Next => "-exec-next",
                Motion::Finish => "-exec-finish",
                Motion::Instruction => "-exec-step-instruction",
                Motion::NextInstruction => "-exec-next-instruction",
            };
            Ok::<_, SessionError>(
                self.inspector.gdb.resume(self.inspector.in_scope(command, from), progress).await?,
            )
        };
        let stopped = stopped.await;
        self.inspector.tolerate(Command::console("delete")).await?;
        let stopped = stopped?;
        self.fatal = None;
        let here = |thread| Moment { tick: Tick::ZERO, thread };
        if let Some(how) = how_it_exited(&stopped) {
            self.threads.clear();
            return Ok(Arrival::new(here(from.thread), StopReason::Exited { how }));
        }
        self.look_again().await?;
        let at = here(stopped.number("thread-id").map_or(self.current, ThreadId));
        let reason = self.reason(&stopped, at, &ids, progress.check().is_err()).await?;
        Ok(Arrival::new(at, reason))
    }

    /// gdb's numbers for what it made of `stoppoint`.
    async fn insert(&mut self, stoppoint: &Stoppoint, scope: Scope) -> Result<Vec<u64>> {
        let commands = match &stoppoint.trigger {
            Trigger::Code(points) => {
                let at =
                    |address| Ok(Command::new("-break-insert").text(&UserText::new(&format!("*{address}"))?));
                points.iter().map(|point| at(point.address)).collect::<Result<_>>()?
            }
            Trigger::Syscall(_) => return Err(SessionError::needs_recording("`catch syscall`")),
            Trigger::Data(object, access) => {
                let watch = self.inspector.in_scope("-break-watch", scope);
                let watch = match access {
                    Access::Write => watch,
                    Access::Read => watch.word("-r"),
                    Access::Access => watch.word("-a"),
                };
                vec![watch.text(&object.alias)]
            }
        };
        let mut numbers = Vec::new();
        for command in commands {
            let reply = self.inspector.gdb.run(command).await?.fields;
            let number = stoppoint_number(&reply).ok_or(GdbError::Unexpected("number"))?;
            if let Some(condition) = &stoppoint.condition {
                let condition = self.inspector.for_gdb(scope, condition).await?;
                let command = self.inspector.in_scope("-break-condition", scope).number(number);
                self.inspector.gdb.run(command.text(&condition)).await?;
            }
            numbers.push(number);
        }
        Ok(numbers)
    }

    async fn reason(
        &mut self,
        stopped: &Fields,
        at: Moment,
        ids: &[(u64, u32)],
        was_cancelled: bool,
    ) -> Result<StopReason> {
        let number = stopped.number("bkptno").or_else(|| stoppoint_number(stopped));
        let id = ids.iter().find(|&&(known, _)| Some(known) == number).map(|&(_, id)| id);
        let signal = stopped.text("signal-name").filter(|&name| name != "0");
        Ok(match (id, stopped.tuple("value"), signal) {
            (Some(id), Some(value), _) => {
                let new_value = value.text("new").or(value.text("value")).unwrap_or_default().to_owned();
                let old_value = value.text("old").map_or_else(|| new_value.clone(), str::to_owned);
                // The processor stops after the access, which the instruction before the pc made.
                let pc = self.inspector.registers(at.thread).await?.pc;
                let stack = self.stack(at, 64, &Progress::default()).await?;
                let callers = stack.iter().map(|frame| frame.address).filter(|&address| address != pc);
                let loc = self.symbols.site([pc + u64::MAX].into_iter().chain(callers), at.tick);
                let loc = loc.unwrap_or_else(|| stack[0].site.clone());
                let (access_tick, condition_error) = (at.tick, None);
                StopReason::Watchpoint { id, access_tick, loc, old_value, new_value, condition_error }
            }
            (Some(id), None, _) => StopReason::Breakpoint { id, condition_error: None },
            (None, _, None | Some("SIGINT")) if was_cancelled => StopReason::Interrupted,
            (None, _, Some(name)) => {
                self.fatal = self.fatal_signal(name, at).await?;
                StopReason::Signal { signal: name.to_owned() }
            }
            (None, _, None) => StopReason::Arrived,
        })
    }

    async fn fatal_signal(&mut self, name: &str, at: Moment) -> Result<Option<Fatal>> {
        let Ok(known) = name.parse::<nix::sys::signal::Signal>() else { return Ok(None) };
        let mut address = None;
        if ["SIGSEGV", "SIGBUS", "SIGFPE", "SIGILL"].contains(&name) {
            let scope = Scope { tick: at.tick, thread: at.thread, level: 0 };
            // A signal that a process sent has no address, nor has a general protection fault.
            let has_address =
                UserText::new(&format!("$_siginfo.si_code > 0 && $_siginfo.si_code < {}", libc::SI_KERNEL))?;
            let told = UserText::new("$_siginfo._sifields._sigfault.si_addr")?;
            address = match self.inspector.is_true(scope, &has_address).await {
                Ok(true) => self.inspector.address(scope, &told).await.ok(),
                Err(_) if name == "SIGSEGV" => self.unreadable_operand(at.thread).await?,
                _ => None,
            };
        }
        Ok(Some(Fatal { signal: Signal(known as i32), address, at }))
    }

    /// The address of a fault, for a stub that has no siginfo, as QEMU's has not.
    async fn unreadable_operand(&mut self, thread: ThreadId) -> Result<Option<GuestAddr>> {
        let state = self.inspector.registers(thread).await?;
        let code = self.inspector.read_memory(AddrRange::new(state.pc, LONGEST_INSTRUCTION as u64)).await?;
        if code.is_empty() {
            return Ok(Some(state.pc));
        }
        let (decoded, mut readable) = (Decoded::new(&code, state.pc), HashMap::new());
        for touch in decoded.attempts(&state) {
            readable.insert(touch.range, self.inspector.read_memory(touch.range).await?.len() as u64);
        }
        Ok(decoded.first_refused_byte(&state, |touch| readable[&touch.range]))
    }
}

fn stoppoint_number(fields: &Fields) -> Option<u64> {
    ["bkpt", "wpt", "hw-rwpt", "hw-awpt"].iter().find_map(|kind| fields.tuple(kind)?.number("number"))
}

fn how_it_exited(stopped: &Fields) -> Option<String> {
    Some(match stopped.text("reason")? {
        "exited-normally" => "exited with status 0".to_owned(),
        "exited" => {
            format!("exited with status {}", u32::from_str_radix(stopped.text("exit-code")?, 8).ok()?)
        }
        "exited-signalled" => format!("was killed by {}", stopped.text("signal-name")?),
        _ => return None,
    })
}

/// `START END SIZE OFFSET [PERMS] [NAME]`. gdb 11 gives no permissions.
fn parse_mapping(line: &str) -> Option<ListedMapping> {
    let mut rest = line.trim();
    let mut number = || {
        let (word, after) = rest.split_once(' ').unwrap_or((rest, ""));
        rest = after.trim_start();
        u64::from_str_radix(word.strip_prefix("0x")?, 16).ok()
    };
    let (start, end, _, offset) = (number()?, number()?, number()?, number()?);
    let (allowed, name) = if rest.starts_with(['r', '-']) { rest.split_at_checked(4)? } else { ("r", rest) };
    let bits = "rwx".chars().zip([1, 2, 4]).filter(|&(letter, _)| allowed.contains(letter));
    let protection = Protection(bits.map(|(_, bit)| bit).sum());
    let name = Some(name.trim()).filter(|name| !name.is_empty()).map(PathBuf::from);
    let range = AddrRange { start: GuestAddr(start), end: GuestAddr(end) };
    Some(ListedMapping { region: Region { range, protection, name }, offset })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn reads_mappings_with_and_without_permissions() {
        let new = parse_mapping("  0x1000     0x3000   0x2000   0x5000  r-xp   /a b/lib.so").unwrap();
        assert_eq!(
            (new.region.range.len(), new.offset, new.region.protection),
            (0x2000, 0x5000, Protection(5))
        );
        assert_eq!(new.region.name, Some("/a b/lib.so".into()));
        assert_eq!(
            parse_mapping("0x1000 0x3000 0x2000 0x0 [heap]").unwrap().region.name,
            Some("[heap]".into())
        );
        assert!(parse_mapping("Start Addr End Addr Size Offset Perms objfile").is_none());
    }
}
