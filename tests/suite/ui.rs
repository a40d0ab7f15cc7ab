//! The terminal UI, driven through a pseudo-terminal as a person would drive it.

use std::fs;

use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
use serde_json::Value;

use crate::support::terminal::{DOWN, END, HOME, LEFT, RIGHT, Terminal, UP};
use crate::support::{Run, Sandbox, wait_for};

const SMALL: (u16, u16) = (80, 24);
const WIDE: (u16, u16) = (140, 44);

/// A use-after-free in few lines, which the tests name by number.
const UAF: &str = "#include <stdio.h>
#include <stdlib.h>
struct box { char *bytes; int uses; };
static void drop(struct box *box) {
    box->uses = 7;
    free(box->bytes);
}
int main(void) {
    struct box box = { 0 };
    box.bytes = malloc(1 << 20);
    fputs(\"about to drop\\n\", stderr);
    drop(&box);
    return box.bytes[0];
}
";

fn any(_: u64) -> bool {
    true
}

/// The UI on [`UAF`], with the report filled in, at the crash.
fn opened(sandbox: &Sandbox, screen: (u16, u16)) -> Terminal {
    let program = sandbox.build_c("uaf", UAF, &[]);
    let mut terminal = Terminal::start(sandbox, screen, &[&program, &"--export", &"state.json"], &[]);
    terminal.shows("use-after-free").goes_to_end().is_at("uaf.c:13", any);
    terminal
}

/// Waits until the exported file is as `wanted`.
#[track_caller]
fn exported(sandbox: &Sandbox, wanted: impl Fn(&Value) -> bool) -> Value {
    let read = || Some(serde_json::from_slice(&fs::read(sandbox.path("state.json")).ok()?).unwrap());
    wait_for("the export", || read().filter(&wanted))
}

fn children(parent: Pid) -> Vec<(Pid, String)> {
    let child = |entry: fs::DirEntry| {
        let stat = fs::read_to_string(entry.path().join("stat")).ok()?;
        let (name, rest) = stat.split_once('(')?.1.rsplit_once(") ")?;
        let pid = Pid::from_raw(entry.file_name().to_str()?.parse().ok()?);
        (rest.split(' ').nth(1)? == parent.to_string()).then(|| (pid, name.to_owned()))
    };
    fs::read_dir("/proc").unwrap().flatten().filter_map(child).collect()
}

fn is_running(pid: Pid) -> bool {
    fs::read_to_string(format!("/proc/{pid}/stat")).is_ok_and(|stat| !stat.contains(") Z "))
}

#[test]
fn open_read_the_report_jump_to_the_free_step_back_and_quit() {
    let sandbox = Sandbox::new();
    let program = sandbox.build_c("uaf", UAF, &[]);
    let mut terminal = Terminal::start(&sandbox, SMALL, &[&program, &"--export", &"state.json"], &[]);
    let first = exported(&sandbox, |state| state["cursor"]["tick"] == state["report"]["root_cause"]["tick"]);
    terminal.is_at(first["report"]["suspects"][0]["site"].as_str().unwrap(), any);
    let crash = terminal.goes_to_end().is_at("uaf.c:13", any);
    for words in
        ["Source", "Stack", "Locals", "Heap", "Narration", "Report", "◀ suspected", "freed chunk, 1 MiB"]
    {
        terminal.shows(words);
    }
    let report = exported(&sandbox, |state| state["cursor"]["tick"] == crash)["report"].clone();

    let free = terminal.goes_to("freed").is_at("uaf.c:6 in drop", any);
    assert_eq!(report["ticks"]["freed_at"], free);
    terminal.shows("6 ▶     free(box->bytes);");
    let before = terminal.press("N").is_at("uaf.c:5 in drop", |tick| tick < free);
    let state = exported(&sandbox, |state| state["cursor"]["tick"] == before);
    assert_eq!(state["cursor"]["site"], "uaf.c:5");
    assert_eq!(state["cursor"]["locals"][0]["name"], "box");

    let helpers = children(terminal.pid());
    assert!(!helpers.is_empty());
    terminal.quits();
    wait_for("gdb and the replay to end", || helpers.iter().all(|(pid, _)| !is_running(*pid)).then_some(()));
}

#[test]
fn the_timeline_scrubs_and_plays_both_ways() {
    let sandbox = Sandbox::new();
    let mut terminal = opened(&sandbox, WIDE);
    let crash = terminal.is_at("uaf.c:13", any);
    let earlier = terminal.press(&LEFT.repeat(20)).is_at("uaf.c:", |tick| tick < crash);
    terminal.press(&RIGHT.repeat(200)).is_at("uaf.c:13", |tick| tick > earlier);
    terminal.press(HOME).is_at("", |tick| tick == 0);
    terminal.shows("disassembly").press(END).is_at("uaf.c:13", |tick| tick == crash);
    terminal.goes_to("allocated").is_at("uaf.c:10", any);
    terminal.press("p").is_at("uaf.c:13", |tick| tick == crash);
    terminal.press("0").shows("─ all ").resize(SMALL).shows("Report  Narration").quits();
}

#[test]
fn questions_breakpoints_and_marks_lead_to_their_moments() {
    let sandbox = Sandbox::new();
    let mut terminal = opened(&sandbox, WIDE);
    terminal.press(":p nonsense\r").shows("No symbol \"nonsense\"");
    terminal.press(":find_last_write box.uses\r").shows("from 0 to 7").press("\r").is_at("uaf.c:5", any);
    terminal.press("mculprit look here\r");
    exported(&sandbox, |state| {
        state["marks"][0]["name"] == "culprit" && state["marks"][0]["note"] == "look here"
    });
    terminal.press("/fputs\rb").shows("●11").press("C").is_at("uaf.c:11", any);
    terminal.press("abox.uses + 40\r").shows("box.uses + 40 = 40");
    terminal.goes_to("freed").shows("→ live chunk");
    terminal.press(END).shows("box.uses + 40 = 47").press("Y").shows("Copied the report");
    assert!(terminal.raw().contains("\x1b]52;c;"));
    terminal.press("Ereport.md\r").shows("Saved the report").quits();
    assert!(fs::read_to_string(sandbox.path("report.md")).unwrap().contains("uaf.c:6"));

    // The history, the trace and its mark are all there the next time.
    let mut again = Terminal::start(&sandbox, WIDE, &[], &[]);
    again.shows("killed by SIGSEGV").shows("Demos").press(DOWN).press(UP).press("\r").has_suspects();
    again
        .press(":")
        .press(UP)
        .shows(": find_last_write box.uses")
        .press("\x15seek culprit\r")
        .is_at("uaf.c:5", any);
    again.quits();
}

#[test]
fn the_timeline_marks_the_hits_whose_conditions_hold() {
    let sandbox = Sandbox::new();
    let code = "int total;
double half;
static void add(int n) { total += n, half = n / 2.0; }
int main(void) {
    for (int i = 1; i <= 10; i++) add(i);
    return *(volatile int *)0;
}";
    let mut terminal = Terminal::start(&sandbox, WIDE, &[&sandbox.build_c("sum", code, &[])], &[]);
    // The timeline may still be fitted to the story and the cursor, so a visit to tick 0 could leave it too wide.
    terminal.shows("null-dereference").has_suspects();
    for (operation, hits) in [
        ("watch total", 10),
        ("watch total if total > 30", 3),
        ("break add if n % 2 == 0", 5),
        ("break add if half > 3.2", 3),
    ] {
        let marks = |hits: usize| {
            move |screen: &str| {
                let axis = screen.lines().find(|line| line.contains(" moments "))?;
                (axis.matches('●').count() == hits).then_some(())
            }
        };
        terminal.press(&format!(":{operation}\r")).until(operation, marks(hits));
        terminal.press(":delete\r").until("no hits", marks(0));
    }
    terminal.quits();
}

#[test]
fn the_heap_lists_every_chunk() {
    let sandbox = Sandbox::new();
    let code = "#include <stdlib.h>
int main(void) {
    for (int i = 0; i < 3000; i++) free(malloc(8));
    free(malloc(777));
}";
    let mut terminal = Terminal::start(&sandbox, WIDE, &[&sandbox.build_c("churn", code, &[])], &[]);
    terminal
        .shows("3001 chunks")
        .press("\x1b[ZG")
        .shows("777 B churn.c:4")
        .press("\r")
        .is_at("churn.c:4", any);
    terminal.press("/>8\r").shows("1 chunk matching").quits();
}

#[test]
fn a_deep_recursion_is_folded_and_its_caller_reached() {
    let sandbox = Sandbox::new();
    let code = "int odd(int n);
int even(int n) { return n ? odd(n - 1) : *(volatile int *)0; }
int odd(int n) { return even(n - 1); }
int main(void) { return even(5000); }";
    let mut terminal = Terminal::start(&sandbox, WIDE, &[&sandbox.build_c("deep", code, &[])], &[]);
    terminal
        .shows("null-dereference")
        .goes_to_end()
        .shows("197 frames")
        .press("\t\tG\r")
        .shows("5001 main")
        .quits();
}

#[test]
fn cxx_reads_without_template_arguments_and_its_references_unfold() {
    let sandbox = Sandbox::new();
    let code = r#"#include <vector>
template <class T> int first(const std::vector<T *> &items) {
    int found = *items[0];
    int later = found + 1;
    return later;
}
int main() { return first(std::vector<int *>(2)); }"#;
    sandbox.write("first.cpp", code);
    let program = sandbox.compile("g++", &sandbox.path("first.cpp"), &[]);
    let mut terminal = Terminal::start(&sandbox, WIDE, &[&program], &[]);
    terminal
        .shows("first followed a null pointer")
        .goes_to_end()
        .shows("later = not declared yet")
        .shows("▸ items");
    let crash = terminal.is_at("first.cpp:3 in first", any);
    terminal.press("I").is_at("first.cpp:3 in first", |tick| tick < crash);
    assert!(!terminal.screen().contains("first<"));
    terminal.quits();
}

#[test]
fn a_panic_is_a_moment_where_it_was_raised() {
    let sandbox = Sandbox::new();
    let code = "fn main() {
    let text = String::from(\"x\");
    let _: Vec<u8> = text.lines().map(|line| line.parse().expect(\"no number\")).collect();
}";
    sandbox.write("parse.rs", code);
    sandbox.command("rustc").args(["-g", "parse.rs"]).succeeds();
    let mut terminal = Terminal::start(&sandbox, WIDE, &[&"./parse"], &[("RUST_BACKTRACE", "0")]);
    terminal
        .shows("panicked: no number")
        .has_suspects()
        .goes_to("raised")
        .shows("line = \"x\"")
        .is_at("parse.rs:3", any);
    assert!(!terminal.screen().contains("map = "), "the C library has a private variable of that name");
    terminal.quits();
}

#[test]
fn a_deadlock_is_told_as_its_locks_and_waits() {
    let sandbox = Sandbox::new();
    let code = "#include <pthread.h>
pthread_mutex_t a, b;
pthread_barrier_t both;
void *cross(void *own) {
    pthread_mutex_lock(own);
    pthread_barrier_wait(&both);
    pthread_mutex_lock(own == &a ? &b : &a);
}
int main(void) {
    pthread_t other;
    pthread_barrier_init(&both, 0, 2);
    pthread_create(&other, 0, cross, &b);
    cross(&a);
}";
    let mut terminal =
        Terminal::start(&sandbox, WIDE, &[&sandbox.build_c("cross", code, &["-pthread"])], &[]);
    terminal.shows("it is waiting");
    let (program, _) = children(terminal.pid()).into_iter().find(|(_, name)| name == "cross").unwrap();
    // A futex call for a contended mutex expects the value 2.
    let is_in_futex = |task: fs::DirEntry| {
        fs::read_to_string(task.path().join("syscall"))
            .is_ok_and(|call| call.starts_with("202 ") && call.contains(" 0x2 "))
    };
    let waiting = || {
        fs::read_dir(format!("/proc/{program}/task")).unwrap().flatten().map(is_in_futex).collect::<Vec<_>>()
    };
    wait_for("both threads to wait", || (waiting() == [true, true]).then_some(()));
    terminal
        .press("\x03")
        .has_suspects()
        .shows("  locked   cross.c:5  thread ")
        .shows("  blocked  cross.c:7  thread ");
    terminal.goes_to("locked").is_at("cross.c:5", any);
    terminal.quits();
}

#[test]
fn a_blind_pack_keeps_its_report_back_and_a_note_is_edited_from_afar() {
    let sandbox = Sandbox::new();
    let trace = sandbox.record(sandbox.build_c("uaf", UAF, &[]), &[]);
    sandbox
        .raconteur(&["exec", "-c", "run_until drop --reverse", "-c", "mark clue Look"])
        .arg(&trace)
        .succeeds();
    sandbox.raconteur(&["pack", "--blind", "--keep-marks", "-o", "exercise.rcr"]).arg(&trace).succeeds();
    let mut terminal = Terminal::start(&sandbox, SMALL, &[&"exercise.rcr"], &[]);
    let crash =
        terminal.shows("was killed by SIGSEGV").shows("kept back").shows("a tour").is_at("uaf.c:13", any);
    terminal.press("]]]e closely\r").shows("Look closely").is_at("uaf.c:13", |tick| tick == crash);
    assert!(!terminal.raw().contains("use-after-free"));
    terminal.press(":report\r").shows("use-after-free").quits();
}

#[test]
fn a_dead_gdb_is_replaced_at_the_same_tick() {
    let sandbox = Sandbox::new();
    let mut terminal = Terminal::start(&sandbox, WIDE, &[&sandbox.build_c("uaf", UAF, &[])], &[]);
    let tick = terminal.goes_to_end().shows("freed chunk").is_at("uaf.c:13", any);
    let (gdb, _) = children(terminal.pid()).into_iter().find(|(_, name)| name == "gdb").unwrap();
    kill(gdb, Signal::SIGKILL).unwrap();
    wait_for("gdb to die", || (!is_running(gdb)).then_some(()));
    terminal
        .press("abox.uses\r")
        .shows("gdb died")
        .shows("box.uses = 7")
        .is_at("uaf.c:13", |now| now == tick);
    terminal.quits();
}

#[test]
fn a_program_reads_the_keyboard_and_its_escape_sequences_stay_inside() {
    let sandbox = Sandbox::new();
    let code = r#"#include <stdio.h>
int main(void) {
    char name[32], *title = "\033]0;owned\007";
    printf("%sName?\n", title);
    if (scanf("%31s", name) == 1) printf("Hello, %s.\n", name);
    for (;;) getchar(); /* ESC]0;owned */
}"#;
    let program = sandbox.build_c("greet", &code.replace("ESC", "\x1b"), &[]);
    let mut terminal = Terminal::start(&sandbox, WIDE, &[&program], &[]);
    terminal.shows("Name?").press("quentin\r").shows("Hello, quentin.").press("\x03");
    terminal.shows(" stopped ").shows("/* ^[]0;owned */").press(":output\r").shows("Name?").quits();
    assert!(!terminal.raw().contains("\x1b]0;"));
}

#[test]
fn a_clean_exit_with_no_debug_info_opens_on_disassembly() {
    let sandbox = Sandbox::new();
    let program = sandbox.build_c("fine", "int main(void) { return 0; }", &["-g0"]);
    let variables = [("NO_COLOR", "1"), ("LC_ALL", "C")];
    let mut terminal = Terminal::start(&sandbox, SMALL, &[&program], &variables);
    let end = terminal.shows("no bug found").shows("disassembly").shows("> ret").is_at("fine+0x", any);
    terminal.press("I").is_at("fine+0x", |tick| tick == end - 1);
    terminal.quits();
    assert!(terminal.raw().is_ascii() && !terminal.raw().contains("[38;"));
}

#[test]
fn sigterm_restores_the_terminal_and_ends_the_recorded_program() {
    let sandbox = Sandbox::new();
    let mut terminal =
        Terminal::start(&sandbox, SMALL, &[&"--", &"sh", &"-c", &"echo a$((6*7))z; read line"], &[]);
    let programs = children(terminal.shows("a42z").pid());
    kill(terminal.pid(), Signal::SIGTERM).unwrap();
    assert!(!terminal.ends().success());
    wait_for("the program to end", || programs.iter().all(|(pid, _)| !is_running(*pid)).then_some(()));
    assert!(sandbox.raconteur(&["traces"]).succeeds().stdout.contains("cut short"));
}

#[test]
fn mistakes_are_one_line_before_the_screen_is_taken() {
    let sandbox = Sandbox::new();
    let mut terminal = Terminal::start(&sandbox, WIDE, &[&"true", &"--export", &"missing/state.json"], &[]);
    assert!(!terminal.shows("cannot write missing/state.json").ends().success());
    sandbox.write("home/config/raconteur/config.toml", "\ntheme = 'dusk'\n");
    let mut terminal = Terminal::start(&sandbox, WIDE, &[&"true"], &[]);
    assert!(!terminal.shows("config.toml, line 2: no such theme").ends().success());
    assert!(!terminal.raw().contains("\x1b[?1049h"));
}

#[test]
fn a_recording_by_rr_has_the_same_panes_and_keys() {
    if !crate::support::rr::records_from_now_or_skip() {
        return;
    }
    let sandbox = Sandbox::new();
    let trace = sandbox.record(sandbox.build_c("uaf", UAF, &[]), &[]);
    let mut terminal = Terminal::start(&sandbox, WIDE, &[&trace], &[]);
    terminal.shows("use-after-free").goes_to_end().is_at("uaf.c:13", any);
    for (keys, site) in [("N", "uaf.c:12"), ("s", "uaf.c:5")] {
        terminal.press(keys).is_at(site, any);
    }
    terminal.goes_to("allocated").is_at("uaf.c:10", any);
    terminal.goes_to("freed").is_at("uaf.c:6", any);
}
