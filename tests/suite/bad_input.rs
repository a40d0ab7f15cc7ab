//! Bad input gets one line with the cause and the next step, and the right exit status.

use std::fs;

use crate::support::{RACONTEUR, Run, Sandbox};

/// `record` refuses with `status`; the other commands take it for a wrong call. No trace is left.
#[track_caller]
fn check_program(sandbox: &Sandbox, program: &str, status: i32, words: &[&str]) {
    sandbox.raconteur(&["record", "--", program]).run().refuses(status, words);
    sandbox.raconteur(&["report", program]).run().refuses(2, words);
    sandbox.raconteur(&[program]).run().refuses(2, words);
    assert!(!sandbox.path("store").exists());
}

fn true_with(offset: usize, byte: u8) -> Vec<u8> {
    let mut elf = fs::read("/bin/true").unwrap();
    elf[offset] = byte;
    elf
}

#[test]
fn a_missing_program() {
    let sandbox = Sandbox::new();
    check_program(&sandbox, "./absent", 127, &["./absent", "no such file"]);
    check_program(&sandbox, "absent", 127, &["absent", "PATH"]);
    check_program(&sandbox, "./two\nlines\x1b[2J", 127, &[r"two\nlines\u{1b}[2J"]);
    sandbox.script("here", "#!/bin/sh\n");
    check_program(&sandbox, "here", 127, &["write ./here"]);
}

#[test]
fn a_file_that_cannot_be_run() {
    let sandbox = Sandbox::new();
    sandbox.write("plain", fs::read("/bin/true").unwrap());
    check_program(&sandbox, "./plain", 126, &["not executable", "chmod +x"]);
    sandbox.script("text", "just words\n");
    check_program(&sandbox, "./text", 126, &["neither an ELF program nor a #! script"]);
    sandbox.script("empty", "");
    check_program(&sandbox, "./empty", 126, &["neither an ELF program"]);
    sandbox.script("orphan", "#!/no/such/shell -e\n");
    check_program(&sandbox, "./orphan", 126, &["/no/such/shell", "does not exist"]);
    sandbox.script("loop", "#!./loop\n");
    check_program(&sandbox, "./loop", 126, &["#! lines"]);
    sandbox.command("mkfifo").arg("pipe").succeeds();
    check_program(&sandbox, "./pipe", 126, &["not a regular file"]);
}

#[test]
fn an_elf_file_that_is_no_x86_64_program() {
    let sandbox = Sandbox::new();
    sandbox.build_c("small", "void _start(void) {}", &["-m32", "-nostdlib", "-static"]);
    check_program(&sandbox, "./small", 126, &["32-bit", "x86-64"]);
    sandbox.script("arm", true_with(18, 183));
    check_program(&sandbox, "./arm", 126, &["another processor"]);
    sandbox.script("half", &fs::read("/bin/true").unwrap()[..5000]);
    check_program(&sandbox, "./half", 126, &["truncated"]);
    sandbox.build_c("library", "int f(void) { return 1; }", &["-shared"]);
    check_program(&sandbox, "./library", 126, &["not a program"]);
    sandbox.build_c("foreign", "int main(void) {}", &["-Wl,--dynamic-linker=/no/ld.so"]);
    check_program(&sandbox, "./foreign", 126, &["/no/ld.so"]);
}

#[test]
fn a_folder_that_is_no_trace() {
    let sandbox = Sandbox::new();
    let kept = sandbox.write("folder/kept", "mine");
    for command in
        [&["report"][..], &["replay"], &["replay", "-a"], &["info"], &["rm"], &["pack", "-o", "out"], &[]]
    {
        sandbox.raconteur(command).arg("folder").run().refuses(2, &["folder is not a raconteur trace"]);
    }
    sandbox.raconteur(&["record", "./folder"]).run().refuses(126, &["a folder"]);
    sandbox.raconteur(&["record", "-o", "folder", "true"]).run().refuses(125, &["already exists"]);
    assert!(kept.exists());
}

#[test]
fn no_trace_to_open() {
    let sandbox = Sandbox::new();
    sandbox.raconteur(&["replay"]).run().refuses(1, &["no traces", "raconteur record"]);
    sandbox.raconteur(&["info", "absent"]).run().refuses(2, &["no such trace"]);
    sandbox.raconteur(&["report"]).run().refuses(2, &["name a program"]);
    sandbox.raconteur(&["record", "--stdin", "absent", "cat"]).run().refuses(125, &["absent", "--stdin"]);
    assert_eq!(sandbox.path("store").read_dir().unwrap().count(), 0);
}

#[test]
fn a_store_that_cannot_be_written() {
    let sandbox = Sandbox::new();
    let store = sandbox.write("file", "").join("store");
    let record = |args| sandbox.raconteur(args).env("RACONTEUR_TRACES", &store).run();
    record(&["record", "true"]).refuses(125, &["cannot write", "RACONTEUR_TRACES"]);
    record(&["record", "-o", "trace", "true"]).exits(0);
}

#[test]
fn wrong_options() {
    let sandbox = Sandbox::new();
    assert!(sandbox.raconteur(&["report", "ls", "-l"]).run().exits(2).stderr.contains("after `--`"));
    assert!(sandbox.raconteur(&["demo", "nonesuch"]).run().exits(2).stderr.contains("double_free"));
    assert!(sandbox.raconteur(&["reprot", "ls"]).run().exits(2).stderr.contains("neither a command"));
    sandbox.raconteur(&["record", "--timeout", "soon", "true"]).run().exits(125);
    sandbox.raconteur(&["record"]).run().exits(125);
}

/// Runs its arguments as a container's default seccomp profile once did.
const WITHOUT_PTRACE: &str = r"
#include <errno.h>
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <unistd.h>
int main(int argc, char **argv) {
    struct sock_filter rules[] = {
        BPF_STMT(BPF_LD | BPF_W | BPF_ABS, 0),
        BPF_JUMP(BPF_JMP | BPF_JEQ, SYS_ptrace, 0, 1),
        BPF_STMT(BPF_RET, SECCOMP_RET_ERRNO | EPERM),
        BPF_STMT(BPF_RET, SECCOMP_RET_ALLOW),
    };
    struct sock_fprog filter = {4, rules};
    if (prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) || prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &filter)) return 99;
    execv(argv[1], argv + 1);
}";

#[test]
fn ptrace_is_forbidden() {
    let sandbox = Sandbox::new();
    let jail = sandbox.build_c("jail", WITHOUT_PTRACE, &[]);
    let trace = sandbox.record("true", &[]);
    let jailed = |args: &[&str]| sandbox.command(&jail).arg(RACONTEUR).args(args).run();
    let words = ["ptrace is forbidden", "SYS_PTRACE"];
    jailed(&["record", "touch", "ran"]).refuses(125, &words);
    jailed(&["report", "touch", "--", "ran"]).refuses(1, &words);
    jailed(&["replay", "-a", trace.to_str().unwrap()]).refuses(1, &words);
    assert!(jailed(&["doctor"]).exits(1).stdout.contains("forbidden"));
    assert!(!sandbox.path("ran").exists());
    assert_eq!(sandbox.raconteur(&["traces", "--format", "json"]).succeeds().json(), serde_json::json!([]));
}
