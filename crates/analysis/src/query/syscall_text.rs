//! A system call's name, arguments and result, for a person.

use libc::*;
use raconteur_core::model::{GuestAddr, Signal};
use syscalls::{Errno, Sysno};

/// How much of a buffer is shown, and of a path.
const SHOWN_BYTES: u64 = 48;
const LONGEST_PATH: u64 = PATH_MAX as u64;
/// The kernel returns an error as one of the last this many numbers (syscall(2)).
const ERRORS: i64 = 4095;

/// The syscalls that take each list of arguments, which has a letter for each:
///
/// | letter | is |
/// |---|---|
/// | `i`, `l`, `u`, `x`, `o` | an `int`, a `long`, a size, an address or flags in hex, a mode in octal |
/// | `p`, `d` | a path, and the descriptor of the folder that it starts from |
/// | `w`, `r` | a buffer that is sent, whose size follows, and one that the result says the size of |
/// | `O`, `P`, `M`, `S` | the flags of `open`, the protection and the flags of `mmap`, a signal |
const SIGNATURES: &[(&str, &str)] = &[
    (
        "",
        "getpid getppid gettid getuid geteuid getgid getegid getpgrp setsid fork vfork pause sync sched_yield rt_sigreturn",
    ),
    (
        "i",
        "close dup fsync fdatasync fchdir exit exit_group alarm epoll_create epoll_create1 getpgid setuid setgid",
    ),
    ("x", "brk pipe uname sysinfo times time set_tid_address"),
    ("o", "umask"),
    ("p", "chdir rmdir unlink chroot"),
    ("ii", "dup2 listen shutdown flock setpgid"),
    (
        "ix",
        "fstat fstatfs clock_gettime clock_getres getrlimit setrlimit getrusage eventfd2 timerfd_create pidfd_open",
    ),
    ("il", "ftruncate"),
    ("io", "fchmod"),
    ("iS", "kill tkill"),
    ("xu", "munmap set_robust_list clone3 mlock munlock"),
    ("xx", "nanosleep gettimeofday sigaltstack arch_prctl pipe2"),
    ("ru", "getcwd"),
    ("pp", "rename link symlink"),
    ("px", "stat lstat statfs memfd_create"),
    ("po", "access mkdir chmod creat"),
    ("pl", "truncate"),
    ("iru", "read"),
    ("iwu", "write"),
    ("ili", "lseek"),
    ("iii", "socket fchown"),
    ("iix", "fcntl dup3"),
    ("ixx", "ioctl accept getsockname getpeername sendmsg recvmsg"),
    ("ixi", "readv writev bind connect"),
    ("ixu", "getdents64"),
    ("iux", "sched_getaffinity sched_setaffinity"),
    ("iiS", "tgkill"),
    ("xuP", "mprotect"),
    ("xui", "madvise poll msync"),
    ("xux", "getrandom"),
    ("pOo", "open"),
    ("pru", "readlink"),
    ("pxx", "execve"),
    ("pii", "chown lchown"),
    ("dpx", "unlinkat"),
    ("dpo", "mkdirat faccessat fchmodat"),
    ("pdp", "symlinkat"),
    ("irul", "pread64"),
    ("iwul", "pwrite64"),
    ("iiix", "epoll_ctl socketpair"),
    ("ixii", "epoll_wait"),
    ("ixxx", "wait4 accept4 clock_nanosleep"),
    ("ixxu", "rt_sigprocmask"),
    ("iixx", "prlimit64"),
    ("iixu", "sendfile"),
    ("illi", "fadvise64"),
    ("Sxxu", "rt_sigaction"),
    ("xuux", "mremap"),
    ("xuxx", "rseq ppoll"),
    ("xxix", "futex"),
    ("dpOo", "openat"),
    ("dpru", "readlinkat"),
    ("dpxx", "newfstatat utimensat"),
    ("dpox", "faccessat2"),
    ("dpdp", "renameat"),
    ("dpdpx", "renameat2 linkat"),
    ("dpxxx", "statx execveat"),
    ("iiixi", "setsockopt"),
    ("iiixx", "getsockopt"),
    ("ixxxx", "select prctl"),
    ("xxxxx", "clone"),
    ("iruxxx", "recvfrom"),
    ("iwuxxi", "sendto"),
    ("ixiixu", "epoll_pwait"),
    ("xuPMil", "mmap"),
];

macro_rules! named {
    ($($flag:ident),*) => { &[$(($flag, stringify!($flag))),*] };
}

const ACCESS_MODES: &[(c_int, &str)] = named![O_RDONLY, O_WRONLY, O_RDWR];
const OPEN_FLAGS: &[(c_int, &str)] = named![
    O_CREAT,
    O_EXCL,
    O_NOCTTY,
    O_TRUNC,
    O_APPEND,
    O_NONBLOCK,
    O_TMPFILE,
    O_DIRECTORY,
    O_NOFOLLOW,
    O_CLOEXEC,
    O_PATH
];
const PROTECTIONS: &[(c_int, &str)] = named![PROT_READ, PROT_WRITE, PROT_EXEC];
const MAP_FLAGS: &[(c_int, &str)] = named![
    MAP_SHARED,
    MAP_PRIVATE,
    MAP_FIXED,
    MAP_ANONYMOUS,
    MAP_DENYWRITE,
    MAP_NORESERVE,
    MAP_POPULATE,
    MAP_STACK
];

pub fn syscall_name(number: u64) -> String {
    Sysno::new(number as usize).map_or_else(|| format!("syscall_{number}"), |known| known.name().to_owned())
}

/// The name of the error that `result` is, if it is one.
pub fn errno_name(result: i64) -> Option<String> {
    let errno = (-ERRORS..0).contains(&result).then(|| Errno::new(-result as i32))?;
    Some(errno.name().map_or_else(|| format!("errno {}", -result), str::to_owned))
}

pub(super) fn result(number: u64, result: Option<u64>) -> String {
    let Some(result) = result else { return String::new() };
    let gives_address = [SYS_mmap, SYS_mremap, SYS_brk, SYS_shmat].contains(&number.cast_signed());
    errno_name(result.cast_signed()).unwrap_or_else(|| match gives_address {
        true => format!("{result:#x}"),
        false => result.cast_signed().to_string(),
    })
}

/// `words` has the number, the result and the arguments. `read` gives up to so many bytes of memory as they are after
/// the call. There is no text if it is needed and gives none.
pub fn syscall_arguments(
    words: &dyn Fn(usize) -> Option<u64>,
    read: &mut dyn FnMut(GuestAddr, u64) -> Option<Vec<u8>>,
) -> Option<String> {
    let (name, result) = (syscall_name(words(0)?), words(1).map(u64::cast_signed));
    let known = SIGNATURES.iter().find(|(_, names)| names.split(' ').any(|known| known == name));
    let (signature, mut texts) = (known.map_or("xxxxxx", |&(signature, _)| signature), Vec::new());
    for (letter, index) in signature.chars().zip(2..) {
        let (word, mut buffer) = (words(index)?, |address, size: u64| {
            let bytes = read(GuestAddr(address), size.min(SHOWN_BYTES))?;
            Some(format!("\"{}\"{}", bytes.escape_ascii(), if size > SHOWN_BYTES { "…" } else { "" }))
        });
        let int = word as c_int;
        texts.push(match letter {
            'd' if int == AT_FDCWD => "AT_FDCWD".to_owned(),
            'i' | 'd' => int.to_string(),
            'l' => word.cast_signed().to_string(),
            'u' => word.to_string(),
            // The mode of an `open` that creates nothing is whatever the register held.
            'o' if signature.ends_with("Oo")
                && words(index - 1)? as c_int & (O_CREAT | O_TMPFILE & !O_DIRECTORY) == 0 =>
            {
                break;
            }
            'o' => format!("0{int:o}"),
            'w' => buffer(word, words(index + 1)?)?,
            'r' if result >= Some(0) => buffer(word, words(1)?)?,
            'p' if word != 0 && result != Some((-EFAULT).into()) => {
                let bytes = read(GuestAddr(word), LONGEST_PATH)?;
                format!("\"{}\"", bytes.split(|&byte| byte == 0).next()?.escape_ascii())
            }
            'O' => {
                let mode = ACCESS_MODES.iter().find(|&&(mode, _)| mode == int & O_ACCMODE);
                flags(mode.map(|&(_, name)| name), int & !O_ACCMODE, OPEN_FLAGS)
            }
            'P' => flags((int == PROT_NONE).then_some("PROT_NONE"), int, PROTECTIONS),
            'M' => flags(None, int, MAP_FLAGS),
            'S' if int != 0 => Signal(int).to_string(),
            _ => format!("{word:#x}"),
        });
    }
    Some(texts.join(", "))
}

/// `first`, the names of the flags that are set, and what is left in hex.
fn flags(first: Option<&str>, mut bits: c_int, known: &[(c_int, &str)]) -> String {
    let mut names = Vec::from_iter(first.map(str::to_owned));
    for &(flag, name) in known {
        if bits & flag == flag {
            names.push(name.to_owned());
            bits &= !flag;
        }
    }
    names.extend((bits != 0 || names.is_empty()).then(|| format!("{bits:#x}")));
    names.join("|")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_signature_is_of_a_real_syscall_and_the_only_one() {
        let mut names: Vec<_> = SIGNATURES.iter().flat_map(|(_, names)| names.split(' ')).collect();
        names.sort_unstable();
        assert!(names.windows(2).all(|pair| pair[0] != pair[1]));
        names.retain(|name| name.parse::<Sysno>().is_err());
        assert_eq!(names, [""; 0]);
    }
}
