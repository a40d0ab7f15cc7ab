//! What `/proc` says of a tracee (proc(5)).

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;
use std::{fs, io};

use crate::model::{AddrRange, GuestAddr, Pid, Signal};
use crate::trace::Protection;

/// One line of `/proc/PID/maps`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct KernelMapping {
    pub range: AddrRange,
    pub protection: Protection,
    pub offset: u64,
    pub inode: u64,
    /// A path, a name such as `[stack]`, or nothing.
    pub name: PathBuf,
}

pub fn mappings(pid: Pid) -> io::Result<Vec<KernelMapping>> {
    let text = fs::read(format!("/proc/{pid}/maps"))?;
    Ok(text.split(|&byte| byte == b'\n').filter_map(parse_mapping).collect())
}

/// The ranges whose `VmFlags` in `smaps` include `flag`.
pub fn ranges_flagged(pid: Pid, flag: &str) -> io::Result<Vec<AddrRange>> {
    let text = fs::read(format!("/proc/{pid}/smaps"))?;
    let (mut current, mut flagged) = (None, Vec::new());
    for line in text.split(|&byte| byte == b'\n') {
        match line.strip_prefix(b"VmFlags:") {
            Some(flags) if flags.split(|&byte| byte == b' ').any(|word| word == flag.as_bytes()) => {
                flagged.extend(current);
            }
            _ => current = parse_mapping(line).map(|mapping| mapping.range).or(current),
        }
    }
    Ok(flagged)
}

fn parse_mapping(line: &[u8]) -> Option<KernelMapping> {
    let mut fields = line.splitn(6, |&byte| byte == b' ');
    let mut field = || std::str::from_utf8(fields.next()?).ok();
    let hex = |digits| u64::from_str_radix(digits, 16).ok();
    let (start, end) = field()?.split_once('-')?;
    let range = AddrRange { start: GuestAddr(hex(start)?), end: GuestAddr(hex(end)?) };
    let bits = field()?.bytes().take(3).zip([1, 2, 4]).filter(|&(letter, _)| letter != b'-');
    let protection = Protection(bits.map(|(_, bit)| bit).sum());
    let offset = hex(field()?)?;
    let inode = field().and_then(|_device| field())?.parse().ok()?;
    let name = OsStr::from_bytes(fields.next().unwrap_or_default().trim_ascii_start()).into();
    Some(KernelMapping { range, protection, offset, inode, name })
}

/// The value on the line `name:` of a file such as `status` or `fdinfo/N`.
fn field(pid: Pid, file: &str, name: &str) -> io::Result<String> {
    let bytes = fs::read(format!("/proc/{pid}/{file}"))?;
    String::from_utf8_lossy(&bytes)
        .lines()
        .find_map(|line| Some(line.strip_prefix(name)?.strip_prefix(':')?.trim().to_owned()))
        .ok_or_else(|| io::Error::from_raw_os_error(libc::ESRCH))
}

/// The letter that `ps` shows, if it has not been reaped.
pub fn state(pid: Pid) -> Option<char> {
    field(pid, "status", "State").ok()?.chars().next()
}

/// Whether the kernel now refuses to show us its descriptors and its memory.
pub fn is_forbidden(pid: Pid) -> bool {
    fs::read_link(format!("/proc/{pid}/exe"))
        .is_err_and(|error| error.kind() == io::ErrorKind::PermissionDenied)
}

/// Whether its process is the first of a pid namespace, which no signal kills by default.
pub fn is_init(pid: Pid) -> bool {
    field(pid, "status", "NStgid").is_ok_and(|ids| ids.split_whitespace().next_back() == Some("1"))
}

/// Its id in its own pid namespace, which is the one that the program knows.
pub fn own_id(pid: Pid) -> Option<Pid> {
    field(pid, "status", "NSpid").ok()?.split_whitespace().next_back()?.parse().ok().map(Pid)
}

/// Whether it has exited, reaped or not.
pub fn is_zombie(pid: Pid) -> bool {
    matches!(state(pid), None | Some('Z' | 'X'))
}

/// What a process has asked to be done with a signal.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum SignalAction {
    Default,
    Ignore,
    Handler,
}

pub fn signal_action(pid: Pid, signal: Signal) -> io::Result<SignalAction> {
    let is_in = |set| -> io::Result<bool> {
        let bits = u64::from_str_radix(&field(pid, "status", set)?, 16).map_err(io::Error::other)?;
        Ok(bits >> (signal.0 - 1) & 1 != 0)
    };
    Ok(if is_in("SigCgt")? {
        SignalAction::Handler
    } else if is_in("SigIgn")? {
        SignalAction::Ignore
    } else {
        SignalAction::Default
    })
}

/// The link that stands for one of its descriptors.
pub fn fd_path(pid: Pid, fd: i32) -> PathBuf {
    format!("/proc/{pid}/fd/{fd}").into()
}

pub fn fd_position(pid: Pid, fd: i32) -> Option<u64> {
    field(pid, &format!("fdinfo/{fd}"), "pos").ok()?.parse().ok()
}

/// How far the main stack may grow, if there is a limit.
pub fn stack_limit(pid: Pid) -> Option<u64> {
    let limits = fs::read_to_string(format!("/proc/{pid}/limits")).ok()?;
    limits
        .lines()
        .find_map(|line| line.strip_prefix("Max stack size")?.split_whitespace().next()?.parse().ok())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_mapped_path_keeps_its_spaces() {
        let mapping = parse_mapping(b"7f00-7f80 r-xp 00026000 fe:00 159     /opt/my libs/a.so").unwrap();
        assert_eq!(mapping.range, AddrRange::new(GuestAddr(0x7f00), 0x80));
        assert_eq!((mapping.protection, mapping.offset, mapping.inode), (Protection(5), 0x26000, 159));
        assert_eq!(mapping.name, PathBuf::from("/opt/my libs/a.so"));
    }
}
