//! The other programs that raconteur runs: how to get them, and how to keep them from outliving it.

use std::io;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::Command;

use nix::sys::signal::Signal;
use nix::unistd::{getpid, getppid, setsid};

/// A tool was not found. The message says how to get it.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct Missing(String);

/// A program that is found on PATH, unless a variable names another.
#[derive(Clone, Copy, Debug)]
pub struct Tool {
    pub title: &'static str,
    variable: &'static str,
    commands: &'static [&'static str],
    /// What apt, dnf and pacman call it.
    packages: [&'static str; 3],
}

pub const GDB: Tool =
    Tool { title: "gdb", variable: "RACONTEUR_GDB", commands: &["gdb"], packages: ["gdb"; 3] };
pub const RR: Tool = Tool { title: "rr", variable: "RACONTEUR_RR", commands: &["rr"], packages: ["rr"; 3] };
pub const C_COMPILER: Tool = Tool {
    title: "a C compiler",
    variable: "CC",
    commands: &["cc", "gcc", "clang"],
    packages: ["gcc libc6-dev", "gcc", "gcc"],
};
pub const CXX_COMPILER: Tool = Tool {
    title: "a C++ compiler",
    variable: "CXX",
    commands: &["c++", "g++", "clang++"],
    packages: ["g++", "gcc-c++", "gcc"],
};
pub const CLANG: Tool = Tool {
    title: "clang",
    variable: "RACONTEUR_CLANG",
    commands: &["clang"],
    packages: ["clang libclang-rt-dev", "clang compiler-rt", "clang compiler-rt"],
};
pub const CLANG_CXX: Tool =
    Tool { title: "clang++", variable: "RACONTEUR_CLANGXX", commands: &["clang++"], ..CLANG };
pub const AFL_FUZZ: Tool = Tool {
    title: "AFL++",
    variable: "RACONTEUR_AFL_FUZZ",
    commands: &["afl-fuzz"],
    packages: ["afl++ libclang-rt-dev", "american-fuzzy-lop american-fuzzy-lop-clang", "afl++"],
};
pub const AFL_CC: Tool = Tool { variable: "RACONTEUR_AFL_CC", commands: &["afl-clang-fast"], ..AFL_FUZZ };
pub const AFL_CXX: Tool = Tool { variable: "RACONTEUR_AFL_CXX", commands: &["afl-clang-fast++"], ..AFL_FUZZ };

impl Tool {
    pub fn find(&self) -> Result<PathBuf, Missing> {
        let Tool { title, variable, .. } = self;
        let missing = |problem| Missing(format!("{problem}: {}", self.install_command()));
        match std::env::var_os(variable).filter(|chosen| !chosen.is_empty()) {
            Some(chosen) => which::which(&chosen).map_err(|_| {
                let chosen = chosen.display();
                missing(format!(
                    "{variable} names {chosen}, which was not found; unset it, and get {title} with"
                ))
            }),
            None => (self.commands.iter().find_map(|command| which::which(command).ok()))
                .ok_or_else(|| missing(format!("{title} is not installed; get it with"))),
        }
    }

    /// The command that installs it on this distribution.
    pub fn install_command(&self) -> String {
        let sudo = if nix::unistd::geteuid().is_root() { "" } else { "sudo " };
        let [apt, dnf, pacman] = self.packages;
        let has = |manager| Path::new("/usr/bin").join(manager).exists();
        match () {
            () if has("dnf") && !has("apt-get") => format!("{sudo}dnf install -y {dnf}"),
            () if has("zypper") => format!("{sudo}zypper install -y {dnf}"),
            () if has("pacman") => format!("{sudo}pacman -S {pacman}"),
            () => format!("{sudo}apt-get update && {sudo}apt-get install -y {apt}"),
        }
    }
}

/// Has the kernel send `signal` to the child when the thread that spawns it ends, even by SIGKILL. With
/// `own_session`, neither the terminal's signals nor those to our process group reach the child.
#[allow(unsafe_code)]
pub fn die_with_parent(command: &mut Command, signal: Signal, own_session: bool) {
    let parent = getpid();
    let prepare = move || {
        if own_session {
            setsid()?;
        }
        nix::sys::prctl::set_pdeathsig(signal)?;
        // No signal comes for a parent that has died already.
        if getppid() == parent { Ok(()) } else { Err(io::ErrorKind::NotFound.into()) }
    };
    // SAFETY: `prepare` makes only system calls and allocates nothing, as is required after fork.
    unsafe { command.pre_exec(prepare) };
}
