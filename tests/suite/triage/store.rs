//! Many writers, sudden deaths, shards and old files.

use std::process::{Child, Stdio};

use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;

use super::*;
use crate::support::wait_for;

/// Notes each input's number in `runs`. Number 0 crashes, and 30 waits for as long as `hold` exists.
const COUNTER: &str = r#"#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>
int main(void) {
    int n;
    scanf("%d", &n);
    if (n == 0) abort();
    FILE *runs = fopen("runs", "a");
    fprintf(runs, "%d\n", n);
    fclose(runs);
    while (n == 30 && access("hold", F_OK) == 0) usleep(10000);
}"#;

const TRIAGE: &str = "triage --jobs 1 --timeout 500 --inputs in -- ./counter";

fn counter_with(inputs: usize) -> Sandbox {
    let sandbox = Sandbox::new();
    sandbox.build_c("counter", COUNTER, &["-w"]);
    (0..inputs).for_each(|n| drop(sandbox.write(format!("in/{n:03}"), format!("{n:03}"))));
    sandbox
}

fn start(sandbox: &Sandbox) -> Child {
    sandbox
        .raconteur(&TRIAGE.split(' ').collect::<Vec<_>>())
        .stdout(Stdio::null())
        .stderr(Stdio::null())
        .spawn()
        .unwrap()
}

fn runs(sandbox: &Sandbox) -> Vec<usize> {
    let text = fs::read_to_string(sandbox.path("runs")).unwrap_or_default();
    let mut runs: Vec<_> = text.lines().map(|line| line.parse().unwrap()).collect();
    runs.sort_unstable();
    runs
}

#[test]
fn eight_writers_share_the_work_and_lose_nothing() {
    let sandbox = counter_with(200);
    let writers = [(); 8].map(|()| start(&sandbox));
    for mut writer in writers {
        assert!(writer.wait().unwrap().success());
    }
    let summary = json_of(&sandbox, TRIAGE);
    assert_eq!([&summary["already_done"], &summary["inputs"]["passed"]], [200, 199]);
    assert_eq!(outline(&summary["bugs"]), ["abort at counter.c:7: 000"]);
    assert_eq!(runs(&sandbox), Vec::from_iter(1..200));
}

#[test]
fn a_stop_or_a_kill_costs_only_the_input_in_hand() {
    let sandbox = counter_with(40);
    sandbox.write("hold", "");
    for (signal, runs_by_then) in [(Signal::SIGINT, 30), (Signal::SIGKILL, 31)] {
        let mut triage = start(&sandbox);
        wait_for("the input that waits", || (runs(&sandbox).len() == runs_by_then).then_some(()));
        kill(Pid::from_raw(triage.id() as i32), signal).unwrap();
        assert_eq!(triage.wait().unwrap().code(), (signal == Signal::SIGINT).then_some(130));
    }
    fs::remove_file(sandbox.path("hold")).unwrap();
    let summary = json_of(&sandbox, TRIAGE);
    assert_eq!([&summary["already_done"], &summary["inputs"]["passed"]], [30, 39]);
    assert_eq!(runs(&sandbox), Vec::from_iter((1..=30).chain([30]).chain(30..40)));
    sandbox.raconteur(&["replay", "-a", summary["bugs"][0]["trace"].as_str().unwrap()]).succeeds();
    assert_eq!(fs::read_dir(sandbox.path("findings.db.files/work")).unwrap().count(), 0);
}

/// The Slurm script's two steps, without Slurm.
#[test]
fn shards_merge_into_the_whole() {
    let sandbox = counter_with(30);
    for index in 1..=3 {
        let mut task = sandbox.command(repository("examples/slurm/triage.sh"));
        task.env("RACONTEUR", crate::support::RACONTEUR).env("SLURM_ARRAY_TASK_ID", index.to_string());
        task.args(["--shard-task", "3", "out", "--inputs", "in", "--", "./counter"]).succeeds();
    }
    let merge = "findings --merge out/shard-1.db out/shard-2.db out/shard-3.db";
    let merged = json_of(&sandbox, merge);
    assert_eq!(json_of(&sandbox, merge), merged);
    fs::remove_dir_all(sandbox.path("out")).unwrap();

    assert_eq!(outline(&merged), ["abort at counter.c:7: 000"]);
    sandbox.raconteur(&["replay", "-a", merged[0]["trace"].as_str().unwrap()]).succeeds();
    assert_eq!(json_of(&sandbox, TRIAGE)["already_done"], 30);
    assert_eq!(runs(&sandbox), Vec::from_iter(1..30));
}

#[test]
fn a_store_of_each_format_opens_and_a_damaged_or_newer_one_is_refused() {
    let sandbox = Sandbox::new();
    let sample = fs::read(repository("tests/stores/format-1.db")).unwrap();
    sandbox.write("findings.db", &sample);
    let bugs = json_of(&sandbox, "findings");
    for later in ["format-2.db", "format-3.db"] {
        sandbox.write(later, fs::read(repository("tests/stores").join(later)).unwrap());
        assert_eq!(json_of(&sandbox, &format!("findings --db {later}")), bugs);
    }
    assert_eq!(
        outline(&bugs),
        ["null-dereference at shop.c:25: forget", "use-after-free at shop.c:16: freed.log total"]
    );
    assert_eq!(
        [&bugs[0]["status"], &bugs[0]["note"], &bugs[1]["presence"]],
        ["confirmed", "Seen in the field.", "gone"]
    );

    sandbox.write("cut.db", &sample[..sample.len() / 2]);
    sandbox.raconteur(&["findings", "--db", "cut.db"]).run().refuses(1, &["damaged"]);
    // The last byte of SQLite's `user_version`.
    sandbox.write("newer.db", [&sample[..63], &[99], &sample[64..]].concat());
    sandbox.raconteur(&["findings", "--db", "newer.db"]).run().refuses(1, &["newer", "upgrade"]);
}
