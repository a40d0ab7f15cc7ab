use libc::{SI_TKILL, SIGABRT, SIGINT, SIGPIPE, SIGSEGV};

use super::*;

/// A process: its program, how it ended, and its children, which end before it and in order.
struct TestProcess(&'static str, Ending, Vec<TestProcess>);

fn exits(program: &'static str, status: i32, children: Vec<TestProcess>) -> TestProcess {
    TestProcess(program, Ending::Exited { status }, children)
}

fn faults(program: &'static str) -> TestProcess {
    TestProcess(program, killed(SIGSEGV, 1), vec![])
}

fn run(draft: &mut Unfinished, stream: StreamId, pid: i32, TestProcess(_, ending, children): TestProcess) {
    for (child, tick) in children.into_iter().zip(1..) {
        let pid = pid * 10 + tick as i32;
        let executable = draft.file(child.0, child.0.as_bytes());
        let forked = draft.start(pid, StreamOrigin::Fork { parent: stream, tick: Tick(tick) }, FileId(0));
        let next = draft.writer.next_stream_id();
        draft.end(forked, tick + 1, Ending::Exec { next });
        draft.start(pid, StreamOrigin::Exec { parent: forked, tick: Tick(tick + 1) }, executable);
        run(draft, next, pid, child);
    }
    draft.end(stream, 99, ending);
}

#[track_caller]
fn check(root: TestProcess, expected: &str) {
    let mut draft = Unfinished::new();
    let executable = draft.file(root.0, root.0.as_bytes());
    let stream = draft.start(1, StreamOrigin::Launch, executable);
    run(&mut draft, stream, 1, root);
    let folder = draft.finish();
    let trace = folder.open();
    let chosen = trace.stream(default_stream(&trace)).unwrap();
    assert_eq!(trace.file(chosen.header.executable).unwrap().original, Path::new(expected));
}

#[test]
fn blame_passes_through_shells_and_runners() {
    let script = |status, test| {
        exits("/bin/sh", status, vec![exits("/bin/grep", 1, vec![]), test, exits("/bin/rm", 0, vec![])])
    };
    check(exits("/usr/bin/make", 2, vec![script(139, faults("/w/test"))]), "/w/test");
    check(exits("/usr/bin/make", 2, vec![script(1, exits("/w/test", 1, vec![]))]), "/w/test");
    check(exits("/home/u/.cargo/bin/cargo", 101, vec![exits("/w/test", 101, vec![])]), "/w/test");
    check(exits("/bin/sh", 139, vec![faults("/usr/bin/python3")]), "/usr/bin/python3");
    check(exits("/w/server", 1, vec![faults("/w/worker")]), "/w/worker");
    check(TestProcess("/usr/bin/timeout", killed(SIGSEGV, SI_TKILL), vec![faults("/w/test")]), "/w/test");
}

#[test]
fn a_crash_comes_before_a_failed_exit() {
    check(exits("/bin/sh", 1, vec![faults("/w/first"), exits("/w/second", 1, vec![])]), "/w/first");
}

#[test]
fn a_death_that_was_shrugged_off_is_not_the_crash() {
    check(exits("/w/tests", 0, vec![faults("/w/death")]), "/w/tests");
    check(exits("/bin/sh", 3, vec![exits("/w/tests", 0, vec![faults("/w/death")])]), "/bin/sh");
    let aborts = |program, children| TestProcess(program, killed(SIGABRT, SI_TKILL), children);
    check(aborts("/w/tests", vec![aborts("/w/death", vec![])]), "/w/tests");
    check(exits("/bin/sh", 1, vec![TestProcess("/w/yes", killed(SIGPIPE, 0), vec![])]), "/bin/sh");
    check(exits("/w/program", 1, vec![exits("/bin/grep", 1, vec![])]), "/w/program");
}

#[test]
fn a_run_that_was_stopped_opens_on_the_users_program() {
    for ending in [Ending::CutShort(CutReason::Timeout), killed(SIGINT, 0)] {
        let children = ["/w/hang", "/bin/tee"].map(|program| TestProcess(program, ending.clone(), vec![]));
        check(TestProcess("/bin/sh", ending.clone(), children.into()), "/w/hang");
    }
}
