//! What `/proc` says of a tracee (proc(5)). It is read as bytes, since neither a mapped path nor the name
//! of a thread need be UTF-8.

use std::ffi::OsStr;
use std::fs::{self, File};
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;
use std::str::FromStr;

use raconteur_core::model::{AddrRange, GuestAddr, Pid, Signal};
use raconteur_core::trace::Protection;

/// One line of `/proc/PID/maps`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct KernelMapping {
    pub range: AddrRange,
    pub protection: Protection,
    pub is_shared: bool,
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
    let has_flag = |flags: &[u8]| flags.split(|&byte| byte == b' ').any(|word| word == flag.as_bytes());
    Ok(mappings_where(pid, "VmFlags:", has_flag)?.into_iter().map(|mapping| mapping.range).collect())
}

/// The mappings that have no page of the process's own, so that each shows its file.
pub fn unwritten_mappings(pid: Pid) -> io::Result<Vec<KernelMapping>> {
    mappings_where(pid, "Anonymous:", |size| size.trim_ascii() == b"0 kB")
}

/// Those whose line `name` in `smaps` passes a test.
fn mappings_where(pid: Pid, name: &str, test: impl Fn(&[u8]) -> bool) -> io::Result<Vec<KernelMapping>> {
    let text = fs::read(format!("/proc/{pid}/smaps"))?;
    let (mut current, mut passed) = (None, Vec::new());
    for line in text.split(|&byte| byte == b'\n') {
        match line.strip_prefix(name.as_bytes()) {
            Some(value) if test(value) => passed.extend(current.take()),
            _ => current = parse_mapping(line).or(current),
        }
    }
    Ok(passed)
}

fn parse_mapping(line: &[u8]) -> Option<KernelMapping> {
    let mut fields = line.splitn(6, |&byte| byte == b' ');
    let mut field = || std::str::from_utf8(fields.next()?).ok();
    let hex = |digits| u64::from_str_radix(digits, 16).ok();
    let (start, end) = field()?.split_once('-')?;
    let range = AddrRange { start: GuestAddr(hex(start)?), end: GuestAddr(hex(end)?) };
    let letters = field()?;
    let bits = letters.bytes().take(3).zip([1, 2, 4]).filter(|&(letter, _)| letter != b'-');
    let protection = Protection(bits.map(|(_, bit)| bit).sum());
    let offset = hex(field()?)?;
    let inode = field().and_then(|_device| field())?.parse().ok()?;
    let name = OsStr::from_bytes(fields.next().unwrap_or_default().trim_ascii_start()).into();
    Some(KernelMapping { range, protection, is_shared: letters.ends_with('s'), offset, inode, name })
}

/// The value on the line `name:` of a file such as `status` or `fdinfo/N`.
fn field(pid: Pid, file: &str, name: &str) -> io::Result<String> {
    value_in(&fs::read(format!("/proc/{pid}/{file}"))?, name)
}

fn value_in(text: &[u8], name: &str) -> io::Result<String> {
    String::from_utf8_lossy(text)
        .lines()
        .find_map(|line| Some(line.strip_prefix(name)?.strip_prefix(':')?.trim().to_owned()))
        .ok_or_else(|| io::Error::from_raw_os_error(libc::ESRCH))
}

/// What is on the line `name:` of `status`.
pub fn status(pid: Pid, name: &str) -> Option<String> {
    field(pid, "status", name).ok()
}

/// The numbers on the line `name:` of `status`.
fn numbers<T: FromStr>(pid: Pid, name: &str) -> Vec<T> {
    let line = field(pid, "status", name).unwrap_or_default();
    line.split_whitespace().map_while(|number| number.parse().ok()).collect()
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
    numbers(pid, "NStgid").pop() == Some(1)
}

/// Its id in its own pid namespace, which is the one that the program knows.
pub fn own_id(pid: Pid) -> Option<Pid> {
    ids(pid).pop()
}

/// Its id in each pid namespace that it is in, from ours inward.
pub fn ids(pid: Pid) -> Vec<Pid> {
    numbers(pid, "NSpid").into_iter().map(Pid).collect()
}

/// What tells its own pid namespace from the others.
pub fn pid_namespace(pid: Pid) -> Option<PathBuf> {
    fs::read_link(format!("/proc/{pid}/ns/pid")).ok()
}

pub fn parent_of(pid: Pid) -> Option<Pid> {
    numbers(pid, "PPid").pop().map(Pid)
}

/// Every process that we can see.
pub fn processes() -> impl Iterator<Item = Pid> {
    numbered("/proc".into())
}

/// With those that have ended and are not reaped.
pub fn threads(process: Pid) -> Vec<Pid> {
    numbered(format!("/proc/{process}/task")).collect()
}

pub fn thread_count(process: Pid) -> Option<usize> {
    numbers(process, "Threads").pop()
}

/// The processor that it last ran on: field 39 of `stat`, where the name that may hold spaces is field 2.
pub fn last_processor(tid: Pid) -> Option<usize> {
    let stat = fs::read(format!("/proc/{tid}/stat")).ok()?;
    String::from_utf8_lossy(&stat).rsplit_once(')')?.1.split_whitespace().nth(39 - 3)?.parse().ok()
}

pub fn process_of(thread: Pid) -> Option<Pid> {
    numbers(thread, "Tgid").pop().map(Pid)
}

fn numbered(folder: String) -> impl Iterator<Item = Pid> {
    let entries = fs::read_dir(folder).into_iter().flatten().flatten();
    entries.filter_map(|entry| entry.file_name().to_str()?.parse().ok().map(Pid))
}

pub fn group_of(pid: Pid) -> Option<Pid> {
    numbers(pid, "NSpgid").first().copied().map(Pid)
}

/// Its real, effective and saved user.
pub fn user_ids(pid: Pid) -> Option<[u32; 3]> {
    numbers(pid, "Uid").first_chunk().copied()
}

/// The mode that a program which we start would be in, without our filter.
pub fn own_seccomp_mode() -> i64 {
    numbers(Pid(std::process::id() as i32), "Seccomp").pop().unwrap_or(0)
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
    let is_in = |set: u64| set >> (signal.0 - 1) & 1 != 0;
    Ok(match handled_and_ignored(pid)?.map(is_in) {
        [true, _] => SignalAction::Handler,
        [_, true] => SignalAction::Ignore,
        _ => SignalAction::Default,
    })
}

/// A mask of the signals that it ignores, with `SIG_IGN` or by default.
pub fn ignored_signals(pid: Pid) -> io::Result<u64> {
    let by_default =
        [libc::SIGCHLD, libc::SIGCONT, libc::SIGURG, libc::SIGWINCH].map(|signal| 1 << (signal - 1));
    let [handled, ignored] = handled_and_ignored(pid)?;
    Ok(ignored | by_default.iter().sum::<u64>() & !handled)
}

fn handled_and_ignored(pid: Pid) -> io::Result<[u64; 2]> {
    signal_sets(pid, ["SigCgt", "SigIgn"])
}

/// A mask of the signals that wait for a thread, and that it does not block.
pub fn deliverable_signals(tid: Pid) -> u64 {
    signal_sets(tid, ["SigPnd", "ShdPnd", "SigBlk"])
        .map_or(0, |[own, shared, blocked]| (own | shared) & !blocked)
}

fn signal_sets<const N: usize>(pid: Pid, names: [&str; N]) -> io::Result<[u64; N]> {
    let (status, mut sets) = (fs::read(format!("/proc/{pid}/status"))?, [0; N]);
    for (set, name) in sets.iter_mut().zip(names) {
        *set = u64::from_str_radix(&value_in(&status, name)?, 16).map_err(io::Error::other)?;
    }
    Ok(sets)
}

pub fn open_mapped(pid: Pid, mapping: &KernelMapping) -> io::Result<File> {
    File::open(mapped_path(pid, mapping)?)
}

/// A path of ours to the file that it has mapped. Its name is a path from the top of the process's own mount
/// namespace, or from our root if we are in that one too.
pub fn mapped_path(pid: Pid, mapping: &KernelMapping) -> io::Result<PathBuf> {
    let AddrRange { start, end } = mapping.range;
    // This way is exact, but needs CAP_CHECKPOINT_RESTORE.
    let exact = PathBuf::from(format!("/proc/{pid}/map_files/{:x}-{:x}", start.0, end.0));
    if exact.exists() {
        return Ok(exact);
    }
    let root = PathBuf::from(format!("/proc/{pid}/root"));
    Ok(mapping
        .name
        .strip_prefix(fs::read_link(&root)?)
        .map_or(mapping.name.clone(), |inside| root.join(inside)))
}

/// A path of ours to the file that it names by `path`.
pub fn resolve(pid: Pid, path: &[u8]) -> PathBuf {
    let start = if path.starts_with(b"/") { "root" } else { "cwd" };
    OsStr::from_bytes(&[format!("/proc/{pid}/{start}/").as_bytes(), path].concat()).into()
}

/// The link that stands for one of its descriptors.
pub fn fd_path(pid: Pid, fd: i32) -> PathBuf {
    format!("/proc/{pid}/fd/{fd}").into()
}

pub fn fd_position(pid: Pid, fd: i32) -> Option<u64> {
    field(pid, &format!("fdinfo/{fd}"), "pos").ok()?.parse().ok()
}

/// Whether one of its descriptors has a flag such as `O_APPEND`.
pub fn fd_has_flag(pid: Pid, fd: i32, flag: i32) -> bool {
    fd_flags(pid, fd).is_some_and(|flags| flags & flag != 0)
}

pub fn fd_flags(pid: Pid, fd: i32) -> Option<i32> {
    i32::from_str_radix(&field(pid, &format!("fdinfo/{fd}"), "flags").ok()?, 8).ok()
}

/// The soft limit that `limits` has under `name`, if there is one.
pub fn limit(pid: Pid, name: &str) -> Option<u64> {
    let limits = fs::read_to_string(format!("/proc/{pid}/limits")).ok()?;
    limits.split_once(name)?.1.split_whitespace().next()?.parse().ok()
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
