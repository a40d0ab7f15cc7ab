//! The search for a rare failure: `--chaos --until-crash`, and its tries side by side.

use std::fs::{self, File};
use std::process::Stdio;

use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;

use crate::support::{RACONTEUR, Run, Sandbox, Started, skip, wait_for};

/// About one guided try in three fails, so this many never all pass.
const PLENTY: &str = "300";

/// What the search has left whose name begins as the trace's does.
fn traces(sandbox: &Sandbox) -> Vec<String> {
    let names = sandbox.root().read_dir().unwrap().map(|entry| entry.unwrap().file_name());
    let mut names: Vec<_> = names.filter_map(|name| name.into_string().ok()).collect();
    names.retain(|name| name.starts_with("trace"));
    names.sort();
    names
}

#[test]
fn a_flag_that_is_set_too_early_is_caught_in_a_shells_child_and_replays() {
    let sandbox = Sandbox::new();
    sandbox.build("tests/fixtures/early_flag.c", &["-pthread"]);
    let mut record = sandbox.raconteur(&["record", "-o", "trace", "--chaos", "1", "--until-crash", PLENTY]);
    let ran = record.args(["sh", "-c", "./early_flag; exit $?"]).run().exits(128 + libc::SIGSEGV);
    assert!(ran.stderr.contains("(guided, in the search from --chaos 1)"), "{ran:#?}");
    let told = ran.stderr.lines().find(|line| line.contains("The run held thread ")).unwrap();
    assert!(told.contains(" before early_flag.c:"), "{told}");
    assert_eq!(traces(&sandbox), ["trace", "trace-passed"]);
    assert_eq!(sandbox.raconteur(&["replay", "-a", "trace"]).succeeds().stdout, "");
    assert_eq!(sandbox.raconteur(&["replay", "-a", "trace-passed"]).succeeds().stdout, "7\n");
}

#[test]
fn locks_that_are_taken_in_both_orders_are_brought_to_a_deadlock() {
    let code = "#include <pthread.h>
        #include <unistd.h>
        pthread_mutex_t a = PTHREAD_MUTEX_INITIALIZER, b = PTHREAD_MUTEX_INITIALIZER;
        void *other(void *unused) {
            usleep(20000);
            pthread_mutex_lock(&b), pthread_mutex_lock(&a), pthread_mutex_unlock(&a), pthread_mutex_unlock(&b);
            return 0;
        }
        int main(void) {
            pthread_t thread;
            pthread_create(&thread, 0, other, 0);
            pthread_mutex_lock(&a), pthread_mutex_lock(&b), pthread_mutex_unlock(&b), pthread_mutex_unlock(&a);
            pthread_join(thread, 0);
        }";
    let sandbox = Sandbox::new();
    let program = sandbox.build_c("orders", code, &["-pthread"]);
    let mut record = sandbox.raconteur(&["record", "-o", "trace", "--chaos", "1", "--until-crash", PLENTY]);
    let ran = record.arg(program).run().exits(124);
    assert!(ran.stderr.contains("ended as a deadlock"), "{ran:#?}");
    let report = sandbox.raconteur(&["report", "--format", "json", "trace"]).run().json();
    assert_eq!(report["bug"], "deadlock");
}

#[test]
fn a_correct_program_that_spins_passes_side_by_side_with_its_own_input_and_its_output_whole() {
    let code = r#"#include <pthread.h>
        #include <stdatomic.h>
        #include <stdio.h>
        #include <unistd.h>
        atomic_int turn;
        char word[8];
        void *echo(void *unused) {
            while (turn != 1) {}
            dprintf(1, "%s ", word);
            turn = 2;
            return 0;
        }
        int main(void) {
            pthread_t thread;
            pthread_create(&thread, 0, echo, 0);
            dprintf(1, "begin ");
            if (read(0, word, 7) != 4) return 1;
            turn = 1;
            while (turn != 2) usleep(1000);
            dprintf(1, "end\n");
            pthread_join(thread, 0);
        }"#;
    let sandbox = Sandbox::new();
    let program = sandbox.build_c("echo", code, &["-pthread"]);
    let mut record =
        sandbox.raconteur(&["record", "-o", "trace", "-j", "3", "--chaos", "1", "--until-crash", "7"]);
    let ran = record.arg(program).stdin(File::open(sandbox.write("input", "word")).unwrap()).succeeds();
    assert_eq!(ran.stdout, "begin word end\n".repeat(7));
    assert_eq!(ran.stderr, "raconteur: none of 7 runs failed\n");
    assert_eq!(traces(&sandbox), ["trace"]);
}

fn has_cores() -> bool {
    std::thread::available_parallelism().unwrap().get() > 1
}

/// Searches with a file for stdout, and gives the status and stderr. The first run passes, and the rest run `script`.
fn search_after_a_pass(sandbox: &Sandbox, flags: &[&str], script: &str) -> (Option<i32>, String) {
    let mut record = sandbox.raconteur(&["record", "-o", "trace"]);
    record.args(flags).args(["sh", "-c", &format!("[ -s log ] || exec echo first; {script}")]);
    let [log, errors] = ["log", "errors"].map(|name| File::create(sandbox.path(name)).unwrap());
    let status = record.stdout(log).stderr(errors).status().unwrap();
    (status.code(), fs::read_to_string(sandbox.path("errors")).unwrap())
}

#[test]
fn runs_that_would_clash_do_not_fail_for_it() {
    let sandbox = Sandbox::new();
    let script = "mkdir lock || exit 1; sleep 0.05; rmdir lock";
    let ran =
        sandbox.raconteur(&["record", "-o", "trace", "--until-crash", "4", "sh", "-c", script]).succeeds();
    assert!(ran.stderr.contains("none of 4 runs failed"), "{ran:#?}");
    assert_eq!(ran.stderr.contains("one at a time, since the program calls mkdir"), has_cores(), "{ran:#?}");
    assert_eq!(traces(&sandbox), ["trace"]);
}

#[test]
fn a_failure_that_writes_a_crash_log_is_believed() {
    let sandbox = Sandbox::new();
    // Made again, it would pass.
    let script = "[ -e crash.log ] && exit; echo oops > crash.log; exit 3";
    let (status, errors) = search_after_a_pass(&sandbox, &["--until-crash", "2"], script);
    assert_eq!(status, Some(3), "{errors}");
    assert!(!errors.contains("one at a time") && !errors.contains("beside it"), "{errors}");
    assert_eq!(traces(&sandbox), ["trace", "trace-passed"]);
}

#[test]
fn a_failure_in_doubt_is_kept_and_its_neighbour_may_clean_up() {
    if !has_cores() {
        return skip("runs go side by side only on several cores");
    }
    let sandbox = Sandbox::new();
    // Whichever run gets the lock keeps it until the other has failed.
    let script = "mkdir lock || { : > failed; exit 3; }; until [ -e failed ]; do sleep 0.01; done; sleep 0.2; rmdir lock";
    let (status, errors) = search_after_a_pass(&sandbox, &["--until-crash", "3"], script);
    assert!(status == Some(0) && errors.contains("none of 3 runs failed"), "{errors}");
    let traces = traces(&sandbox);
    let [_, doubted] = &traces[..] else { panic!("{traces:?}") };
    assert!(errors.contains(&format!("/{doubted}.\n")), "{errors}");
    sandbox.raconteur(&["info", doubted]).succeeds();
}

#[test]
fn runs_side_by_side_have_a_file_for_a_file_and_the_usual_limit_on_descriptors() {
    let sandbox = Sandbox::new();
    let script = r#"ulimit -Sn 200; "$0" record -o trace -j 3 --until-crash 7 sh -c '[ -f /dev/stdout ] && ulimit -Sn' > log"#;
    sandbox.command("sh").args(["-c", script, RACONTEUR]).succeeds();
    assert_eq!(fs::read_to_string(sandbox.path("log")).unwrap(), "200\n".repeat(7));
}

#[test]
fn waiting_for_a_timer_is_no_deadlock() {
    let code = "#include <semaphore.h>
        #include <signal.h>
        #include <sys/time.h>
        #include <time.h>
        #include <unistd.h>
        sem_t rung;
        void ring(int signal) { sem_post(&rung); }
        int main(int argc, char **argv) {
            timer_t timer;
            sem_init(&rung, 0, 0), signal(SIGALRM, ring), timer_create(CLOCK_MONOTONIC, 0, &timer);
            if (*argv[1] == 'a') alarm(2);
            if (*argv[1] == 's') setitimer(ITIMER_REAL, &(struct itimerval){.it_value = {2}}, 0);
            if (*argv[1] == 't') timer_settime(timer, 0, &(struct itimerspec){.it_value = {2}}, 0);
            while (sem_wait(&rung)) {}
        }";
    let builder = Sandbox::new();
    let program = &builder.build_c("timer", code, &["-pthread", "-lrt"]);
    // After a quick pass, a deadlock is ended in little more than a second.
    std::thread::scope(|scope| {
        for call in ["alarm", "setitimer", "timer_settime"] {
            scope.spawn(move || {
                let script = format!("exec '{}' {call}", program.display());
                let (status, errors) =
                    search_after_a_pass(&Sandbox::new(), &["--chaos", "1", "--until-crash", "2"], &script);
                assert_eq!(status, Some(0), "{call}: {errors}");
            });
        }
    });
}

#[test]
fn runs_never_read_one_pipe_at_once() {
    let sandbox = Sandbox::new();
    let script =
        r#"printf 'a\nb\nc\n' | "$0" record -o trace -j 3 --until-crash 3 sh -c 'read line; echo $line'"#;
    let ran = sandbox.command("sh").args(["-c", script, RACONTEUR]).succeeds();
    assert_eq!(ran.stdout, "a\nb\nc\n");
    assert!(ran.stderr.contains("one at a time, since the program reads its stdin"), "{ran:#?}");
}

#[test]
fn a_signal_ends_every_run_and_keeps_the_oldest() {
    let sandbox = Sandbox::new();
    let script = "mkdir once && exit; echo $$ >> pids; exec sleep 1000";
    let mut record =
        sandbox.raconteur(&["record", "-o", "trace", "-j", "2", "--until-crash", "9", "sh", "-c", script]);
    let mut search = Started(record.stderr(Stdio::null()).spawn().unwrap());
    let pids = wait_for("two runs at once", || {
        fs::read_to_string(sandbox.path("pids")).ok().filter(|pids| pids.lines().count() == 2)
    });
    kill(Pid::from_raw(search.0.id() as i32), Signal::SIGTERM).unwrap();
    assert_eq!(search.0.wait().unwrap().code(), Some(128 + libc::SIGTERM));
    assert!(pids.lines().all(|pid| !fs::exists(format!("/proc/{pid}")).unwrap()), "{pids}");
    assert_eq!(traces(&sandbox), ["trace", "trace-passed"]);
}
