//! Reads what `rr dump` prints.

use std::io::{self, BufRead};
use std::path::PathBuf;

use raconteur_core::model::{AddrRange, Gpr, GuestAddr, Pid, Registers, Signal};
use raconteur_core::trace::Protection;

/// Buffered syscalls, tasks, written memory and mappings. A buffered `mprotect` is printed only with
/// both `-b` and `-p`.
pub const OPTIONS: [&str; 4] = ["-b", "-e", "-m", "-p"];

/// One of rr's events.
#[derive(Debug, Default)]
pub struct DumpedEvent {
    pub number: u64,
    pub seconds: f64,
    pub tid: i32,
    pub branches: u64,
    pub kind: EventKind,
    pub registers: Registers,
    pub syscall: i64,
    pub tasks: Vec<TaskEvent>,
    pub maps: Vec<DumpedMapping>,
    pub protections: Vec<(AddrRange, Protection)>,
    pub writes: Vec<AddrRange>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum EventKind {
    SyscallEntry,
    SyscallExit,
    /// The thread ran until it was taken off the processor.
    Preemption,
    Signal {
        signal: Signal,
        is_fault: bool,
    },
    /// The signal before it had no handler.
    Delivery,
    Handler,
    /// The thread ran up to an instruction that rr emulated or patched.
    Trap,
    /// The thread made syscalls that rr's library logged with no event of their own.
    Buffered,
    StackGrowth,
    /// The thread did not run.
    #[default]
    Other,
}

#[derive(Debug, PartialEq, Eq)]
pub enum TaskEvent {
    Clone {
        tid: Pid,
        is_thread: bool,
    },
    Exec {
        tid: Pid,
    },
    /// With a status as wait(2) gives it.
    Exit {
        tid: Pid,
        status: i32,
    },
}

#[derive(Debug, PartialEq, Eq)]
pub struct DumpedMapping {
    pub range: AddrRange,
    pub protection: Protection,
    /// `<ZERO>` for anonymous memory.
    pub name: PathBuf,
    pub offset: u64,
    /// Where rr keeps the file, if it keeps it whole.
    pub kept: Option<PathBuf>,
    pub file_size: u64,
}

/// Gives each event to `take`, until that fails.
pub fn read<E>(
    text: impl BufRead,
    mut take: impl FnMut(DumpedEvent) -> Result<(), E>,
) -> io::Result<Result<(), E>> {
    let mut record = DumpedEvent::default();
    for line in text.split(b'\n') {
        let line = line?;
        let line = String::from_utf8_lossy(&line);
        if line != "}" {
            let unknown = || {
                io::Error::other(format!("it has the line {:?}", line.chars().take(80).collect::<String>()))
            };
            record.read_line(line.trim_start()).ok_or_else(unknown)?;
        } else if let Err(error) = take(std::mem::take(&mut record)) {
            return Ok(Err(error));
        }
    }
    Ok(Ok(()))
}

impl DumpedEvent {
    /// `None` for a line of a known kind that cannot be read.
    fn read_line(&mut self, line: &str) -> Option<()> {
        let number = |name| number(field(line, name)?);
        let range = |start| Some(AddrRange::new(GuestAddr(number(start)?), number("length:")?));
        if line.starts_with("real_time:") {
            self.seconds = field(line, "real_time:")?.parse().ok()?;
            (self.number, self.tid, self.branches) =
                (number("global_time:")?, number("tid:")? as i32, number("ticks:")?);
            self.kind = kind(line.split_once('`')?.1)?;
        } else if line.starts_with("rax:") {
            self.read_registers(line)?;
        } else if let Some(task) = line.strip_prefix("TraceTaskEvent::") {
            let tid = Pid(number("tid=")? as i32);
            self.tasks.extend(match task.split(' ').next()? {
                "CLONE" => Some(TaskEvent::Clone {
                    tid,
                    is_thread: number("clone_flags=")? & libc::CLONE_THREAD as u64 != 0,
                }),
                "EXEC" => Some(TaskEvent::Exec { tid }),
                "EXIT" => Some(TaskEvent::Exit { tid, status: field(line, "status=")?.parse().ok()? }),
                _ => None,
            });
        } else if let Some(rest) = line.strip_prefix("{ map_file:\"") {
            self.maps.push(mapped(rest)?);
        } else if line.starts_with("{ tid:") {
            self.writes.extend(Some(range("addr:")?).filter(|range| !range.is_empty()));
        } else if line.starts_with("{ start:") && !line.contains("overlay_exec:1") {
            let len = u64::from_str_radix(field(line, "size:")?, 16).ok()?;
            self.protections
                .push((AddrRange::new(GuestAddr(number("start:")?), len), protection(field(line, "prot:")?)));
        }
        Some(())
    }

    fn read_registers(&mut self, line: &str) -> Option<()> {
        const NAMES: [&str; 16] = [
            "rax", "rcx", "rdx", "rbx", "rsp", "rbp", "rsi", "rdi", "r8", "r9", "r10", "r11", "r12", "r13",
            "r14", "r15",
        ];
        let registers = &mut self.registers;
        for (name, value) in line.split(' ').filter_map(|pair| pair.split_once(':')) {
            match name {
                "rip" => registers.pc = GuestAddr(number(value)?),
                "eflags" => registers.flags = number(value)?,
                "orig_rax" => self.syscall = number(value)? as i64,
                "fs_base" => registers.fs_base = number(value)?,
                "gs_base" => return number(value).map(|base| registers.gs_base = base),
                _ => {
                    if let Some(index) = NAMES.iter().position(|known| *known == name) {
                        registers[Gpr::ALL[index]] = number(value)?;
                    }
                }
            }
        }
        Some(())
    }
}

/// From "SYSCALL: read' (state:ENTERING_SYSCALL) ..." and the like.
fn kind(text: &str) -> Option<EventKind> {
    Some(match text.split([':', '\'']).next()? {
        "SYSCALL" if text.contains("state:EXITING") => EventKind::SyscallExit,
        "SYSCALL" => EventKind::SyscallEntry,
        "SCHED" => EventKind::Preemption,
        "SIGNAL" => {
            let name = text.split_once(": ")?.1.split('(').next()?;
            let known = name.parse::<nix::sys::signal::Signal>().map(|known| known as i32);
            let signal = Signal(known.ok().or_else(|| name.strip_prefix("SIGRT")?.parse().ok()).unwrap_or(0));
            EventKind::Signal { signal, is_fault: text.contains("(det)") }
        }
        "SIGNAL_DELIVERY" => EventKind::Delivery,
        "SIGNAL_HANDLER" => EventKind::Handler,
        "INSTRUCTION_TRAP" | "PATCH_SYSCALL" => EventKind::Trap,
        "SYSCALLBUF_FLUSH" => EventKind::Buffered,
        "GROW_MAP" => EventKind::StackGrowth,
        _ => EventKind::Other,
    })
}

/// rr does not escape names, so the fields are found from the right.
fn mapped(text: &str) -> Option<DumpedMapping> {
    let (text, sizes) = text.rsplit_once("\", data_offset:")?;
    let (text, kept) = text.rsplit_once(" data_file:\"")?;
    let (name, fields) = text.rsplit_once("\", addr:")?;
    Some(DumpedMapping {
        range: AddrRange::new(GuestAddr(number(field(fields, "")?)?), number(field(fields, "length:")?)?),
        protection: protection(field(fields, "prot_flags:")?),
        name: name.into(),
        offset: number(field(fields, "file_offset:")?)?,
        kept: (!kept.is_empty()).then(|| kept.into()),
        file_size: number(field(sizes, "file_size:")?)?,
    })
}

fn field<'a>(line: &'a str, name: &str) -> Option<&'a str> {
    line.split_once(name)?.1.split([',', ' ']).next()
}

fn number(text: &str) -> Option<u64> {
    match text.strip_prefix("0x") {
        Some(hex) => u64::from_str_radix(hex, 16).ok(),
        None if text == "(nil)" => Some(0),
        None => text.parse().ok(),
    }
}

fn protection(letters: &str) -> Protection {
    let bit = |letter, bit| if letters.contains(letter) { bit } else { 0 };
    Protection(bit('r', 1) | bit('w', 2) | bit('x', 4))
}
