//! `raconteur serve`, through a real gdb.

use std::fs::{self, File};
use std::io::{BufRead, BufReader, Read, Write};
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;

use crate::programs::Program;
use crate::support::{RACONTEUR, Run, Sandbox, repository, skip, wait_for};

const TOUR: &str = "tests/fixtures/serve/tour.c";
const PLUGIN: &str = "tests/fixtures/serve/plugin.c";
/// From "No more reverse-execution history", or in later versions "Reached end of recorded history".
const AT_AN_END: &str = " history";

/// Records tour.c. Its binaries are then deleted, so gdb can only have them from the trace.
fn tour() -> (Sandbox, PathBuf) {
    let sandbox = Sandbox::new();
    let plugin = sandbox.path("plugin.so");
    fs::rename(sandbox.build(PLUGIN, &["-shared", "-fPIC"]), &plugin).unwrap();
    let program = sandbox.build(TOUR, &["-pthread"]);
    let trace = sandbox.record(&program, &[]);
    fs::remove_file(program).unwrap();
    fs::remove_file(plugin).unwrap();
    (sandbox, trace)
}

/// `FILE:LINE` of the line that ends with this marker.
fn at(source: &str, marker: &str) -> String {
    let text = fs::read_to_string(repository(source)).unwrap();
    let index = text.lines().position(|line| line.ends_with(&format!("// {marker}"))).unwrap();
    format!("{}:{}", source.rsplit('/').next().unwrap(), index + 1)
}

fn gdb(sandbox: &Sandbox, target: &str) -> Command {
    let mut gdb = sandbox.command("sh");
    gdb.args(["-c", "exec gdb \"$@\" 2>&1", "sh", "-nx", "-batch", "-l", "200"]);
    // libc's debug info, where it is installed, takes gdb seconds to read.
    gdb.args(["-iex", "set debug-file-directory /nonexistent"]);
    gdb.args(["-iex", "set debuginfod enabled off", "-iex", "set breakpoint pending on"]);
    gdb.args(["-ex", &format!("target extended-remote {target}")]);
    gdb
}

/// Whether gdb reads XML. If not, says that the test leaves out `what`.
fn gdb_has_expat_for(what: &str) -> bool {
    let has_expat = Command::new("gdb").arg("--configuration").succeeds().stdout.contains("--with-expat");
    if !has_expat {
        skip(&format!("{what}, since this gdb was built without Expat"));
    }
    has_expat
}

fn pipe_to(trace: &Path) -> String {
    format!("| '{RACONTEUR}' serve '{}' --stdio", trace.display())
}

/// Runs each command, checks that its output holds the text beside it, and returns the outputs.
#[track_caller]
fn converse(mut gdb: Command, script: &[(&str, &str)]) -> Vec<String> {
    const SEPARATOR: &str = "<<next>>";
    for (command, _) in script {
        gdb.args(["-ex", &format!("echo {SEPARATOR}"), "-ex", command]);
    }
    let transcript = gdb.run().stdout;
    let outputs: Vec<_> = transcript.split(SEPARATOR).skip(1).map(str::to_owned).collect();
    assert_eq!(outputs.len(), script.len(), "{transcript}");
    for ((command, expected), output) in script.iter().zip(&outputs) {
        assert!(
            output.contains(expected),
            "`{command}` gave {output:?}, not {expected:?}, in:\n{transcript}"
        );
    }
    // Without Expat, gdb looks on the disk for a library that has a relative name.
    let transcript = match transcript.contains("XML support was disabled") {
        true => transcript.replace("warning: Could not load shared library symbols for ./", ""),
        false => transcript,
    };
    assert!(
        !transcript.contains("warning: Could not") && !transcript.contains("internal-error"),
        "{transcript}"
    );
    outputs
}

#[track_caller]
fn check_tour(script: &[(&str, &str)]) -> Vec<String> {
    let (sandbox, trace) = tour();
    converse(gdb(&sandbox, &pipe_to(&trace)), script)
}

#[test]
fn signals_and_both_ends_are_stops() {
    check_tour(&[
        ("reverse-stepi", AT_AN_END),
        ("continue", "received signal SIGUSR1"),
        ("stepi", "on_signal"),
        (&format!("break {}", at(TOUR, "CRASH")), "Breakpoint 1"),
        ("continue", "// CRASH"),
        ("continue", "received signal SIGSEGV"),
        ("print $_siginfo._sifields._sigfault.si_addr", "0x18"),
        ("continue", AT_AN_END),
        ("continue", AT_AN_END),
        ("delete", ""),
        ("reverse-continue", "received signal SIGUSR1"),
        ("print handled", "= 0"),
        ("reverse-continue", AT_AN_END),
        ("monitor when", "tick 0\n"),
        ("handle SIGUSR1 nostop noprint", ""),
        ("continue", "received signal SIGSEGV"),
        ("set confirm off", ""),
        ("tbreak main", ""),
        ("run", "main (argc=1"),
    ]);
}

#[test]
fn breakpoints_and_steps_work_in_both_directions() {
    check_tour(&[
        ("break square", "Breakpoint 1"),
        ("continue", "square (n=1)"),
        ("continue 2", "square (n=3)"),
        ("reverse-continue", "square (n=2)"),
        ("delete", ""),
        ("reverse-finish", "// SUM"),
        ("step", "square (n=2)"),
        ("finish", "Value returned is $1 = 4"),
        (&format!("hbreak {}", at(TOUR, "PIPE")), "Hardware assisted breakpoint"),
        ("continue", "// PIPE"),
        ("next", "write(ends[1]"),
        ("next", "read(ends[0]"),
        ("reverse-next", "write(ends[1]"),
        ("print total", "= 14"),
    ]);
}

#[test]
fn watchpoints_see_the_kernel_and_other_threads() {
    check_tour(&[
        ("tbreak main", ""),
        ("continue", "main (argc=1"),
        ("watch block", "Hardware watchpoint"),
        ("continue", "New value"),
        ("print block[3000]", "'k'"),
        ("backtrace", "read"),
        ("delete", ""),
        ("watch total", "Hardware watchpoint"),
        ("continue", "Old value = 14\nNew value = 100\nworker"),
        ("reverse-continue", "// WORKER"),
        ("reverse-continue", "Old value = 14\nNew value = 5\n"),
        ("delete", ""),
        ("rwatch total", "Hardware read watchpoint"),
        ("reverse-continue", "Value = 5"),
    ]);
}

#[test]
fn each_thread_has_its_stack_and_its_variables() {
    let in_plugin = format!("break {}", at(PLUGIN, "PLUGIN"));
    let plugin = [(&*in_plugin, "pending"), ("continue", "// PLUGIN"), ("print plugin_own", "= 6")];
    let plugin = if gdb_has_expat_for("a library with a relative name") { &plugin[..] } else { &[] };
    let threads = [
        ("handle SIGUSR1 nostop noprint", ""),
        (&format!("break {}", at(TOUR, "WORKER")), ""),
        ("continue", "Thread 2 hit Breakpoint 1"),
        ("print own", "= 2"),
        ("print (int) errno", "= 9"),
        ("thread 1", ""),
        ("backtrace", "in main"),
        ("print own", "= 1"),
        ("delete", ""),
        ("stepi", ""),
        ("print $_thread", "= 1"),
    ];
    check_tour(&[&threads, plugin].concat());
}

/// gdb 18 takes a library in any other namespace for none of the program's.
#[test]
fn libraries_are_listed_in_the_namespace_of_r_debug() {
    let outputs = check_tour(&[
        ("tbreak main", ""),
        ("continue", "main (argc=1"),
        ("printf \"%#lx\", (long) &_r_debug", "0x"),
        ("maintenance packet qXfer:libraries-svr4:read::0,fff", "libc.so"),
    ]);
    let namespace = format!("lmid=\"{}\"", outputs[2]);
    assert_eq!(
        outputs[3].matches(&namespace).count(),
        outputs[3].matches("<library ").count(),
        "{outputs:?}"
    );
}

/// Such a gdb does not offer `xmlRegisters`, and refuses a `g` reply of over 560 bytes.
#[test]
fn a_gdb_without_expat_gets_the_registers_that_it_assumes() {
    let outputs = check_tour(&[
        ("maintenance packet qSupported:multiprocess+", "PacketSize"),
        ("maintenance packet g", "received"),
    ]);
    assert_eq!(outputs[1].split('"').nth(1).map(str::len), Some(2 * 560), "{outputs:?}");
}

#[test]
fn vector_registers_show_and_nothing_can_be_changed() {
    let has_avx = is_x86_feature_detected!("avx") && gdb_has_expat_for("AVX");
    let lanes = if has_avx { "{1, 2, 3, 4, 5, 6, 7, 8}" } else { "" };
    check_tour(&[
        ("handle SIGUSR1 nostop noprint", ""),
        ("continue", "SIGSEGV"),
        ("print $xmm5.v4_int32", "{1, 2, 3, 4}"),
        ("print $ymm6.v8_int32", lanes),
        ("print $mxcsr", "[ IM DM ZM OM UM PM ]"),
        ("print $st0", "= 1\n"),
        ("print/x $ftag", "= 0x3fff"),
        ("print *(long *) $fs_base == $fs_base", "= 1"),
        ("info proc mappings", "[stack]"),
        ("print total = 5", "Cannot access memory"),
        ("print $rax = 5", "Could not write register"),
        ("print total", "= 100"),
        ("remote get /etc/passwd copied", "No such file"),
        ("remote put /dev/null written", "Read-only"),
    ]);
}

#[test]
fn monitor_seek_returns_to_a_tick() {
    let (sandbox, trace) = tour();
    let state = ("printf \"%p %p %ld\", $pc, $sp, total", "");
    let script = [("break worker", ""), ("continue", "worker"), ("monitor when", "tick "), state];
    let first = converse(gdb(&sandbox, &pipe_to(&trace)), &script);
    let tick = first[2].trim().strip_prefix("tick ").unwrap();
    let script = [
        (&*format!("monitor seek {tick}"), &*first[2]),
        ("maintenance flush register-cache", ""),
        ("maintenance flush dcache", ""),
        ("thread 2", ""),
        ("info threads", "worker"),
        ("thread 2", "worker"),
        (state.0, first[3].lines().next().unwrap().split('[').next().unwrap()),
        ("monitor seek 99999999999", "give a tick from 0 to"),
        ("monitor when", &first[2]),
        ("monitor sources", "set substitute-path"),
        ("monitor nonsense", "monitor when"),
    ];
    converse(gdb(&sandbox, &pipe_to(&trace)), &script);
}

/// Each hit has another count, so a stop that is lost or repeated shows in the list.
#[test]
fn no_hit_is_lost_among_threads_that_switch_often() {
    let sandbox = Sandbox::new();
    let source = "#include <pthread.h>
        void *work(void *base) {
            for (long i = 0; i < 6; i++)
                __asm__ volatile(\"mov %0, %%rdx; mov $24, %%eax; .globl spot; spot: syscall\"
                                 : : \"r\"(base + i) : \"rax\", \"rcx\", \"rdx\", \"r11\");
        }
        int main() { pthread_t t; pthread_create(&t, 0, work, (void *)6); work(0); pthread_join(t, 0); }";
    let trace = sandbox.record(sandbox.build_c("yields", source, &["-pthread"]), &[]);
    let script =
        [(r#"dprintf *spot,"hit %d\n",$rdx"#, ""), ("continue", AT_AN_END), ("reverse-continue", AT_AN_END)];
    let outputs = converse(gdb(&sandbox, &pipe_to(&trace)), &script);
    let hits = |text: &str| text.lines().filter_map(|line| line.strip_prefix("hit ")?.parse().ok()).collect();
    let (forward, mut backward): (Vec<u32>, Vec<u32>) = (hits(&outputs[1]), hits(&outputs[2]));
    backward.reverse();
    assert_eq!(forward, backward);
    backward.sort_unstable();
    assert_eq!(backward, Vec::from_iter(0..12));
}

#[test]
fn gdb_survives_a_seek_to_where_its_thread_is_gone() {
    check_tour(&[
        ("break worker", ""),
        ("continue", "Thread 2 hit"),
        ("thread 1", ""),
        ("monitor seek end", "tick "),
        ("continue", "SIGSEGV"),
        ("monitor seek 10%", "tick "),
        ("continue", "worker"),
    ]);
}

#[test]
fn posix_spawn_replays_with_a_breakpoint_set() {
    let sandbox = Sandbox::new();
    let program =
        Program::read(repository("tests/programs/processes/posix_spawn.c")).build(&sandbox, "gcc", &[]);
    let trace = sandbox.record(program, &[]);
    let script = [
        ("break execve", ""),
        ("break succeeds", ""),
        ("continue", "execve"),
        ("continue", "execve"),
        ("continue", "succeeds"),
        ("continue", AT_AN_END),
    ];
    converse(gdb(&sandbox, &pipe_to(&trace)), &script);
}

#[test]
fn an_interrupt_stops_a_move() {
    let (sandbox, trace) = tour();
    let mut serve = sandbox.raconteur(&["serve", "--stdio"]);
    let mut server = serve.arg(trace).stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
    let mut input = server.stdin.take().unwrap();
    input.write_all(b"\x03$c#63").unwrap();
    let mut reply = [0; 5];
    server.stdout.as_mut().unwrap().read_exact(&mut reply).unwrap();
    assert_eq!(&reply, b"+$T02");
    drop(input);
    assert!(server.wait().unwrap().success());
}

#[test]
fn listening_binds_loopback_and_serves_one_gdb_after_another() {
    let (sandbox, trace) = tour();
    let log = sandbox.path("log");
    let mut serve = sandbox.raconteur(&["serve", "--listen", "0"]);
    let mut server = serve.arg(&trace).stderr(File::create(&log).unwrap()).spawn().unwrap();
    let address = wait_for("the address", || {
        let mut line = String::new();
        BufReader::new(File::open(&log).unwrap()).read_line(&mut line).unwrap();
        Some(line.strip_suffix('\n')?.rsplit(' ').next()?.to_owned())
    });
    let outcome = std::panic::catch_unwind(|| {
        assert!(address.starts_with("127.0.0.1:"), "{address}");
        converse(gdb(&sandbox, &address), &[("break square", ""), ("continue", "square (n=1)")]);
        converse(gdb(&sandbox, &address), &[("print n", "= 1")]);
        sandbox.raconteur(&["serve", "--listen", &address]).arg(&trace).run().refuses(1, &["cannot listen"]);
    });
    kill(Pid::from_raw(server.id() as i32), Signal::SIGTERM).unwrap();
    assert!(server.wait().unwrap().success() && outcome.is_ok());
    assert_eq!(fs::read_dir(sandbox.path("tmp")).unwrap().count(), 0);
}
