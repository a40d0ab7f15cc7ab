//! Every lesson, played to its end by doing what it says.

use crate::support::terminal::{DOWN, Terminal};
use crate::support::{Run, Sandbox};

/// Waits for each step, and presses its keys.
#[track_caller]
fn play(sandbox: &Sandbox, lesson: &str, steps: &[&str]) -> Terminal {
    let mut terminal = Terminal::start(sandbox, (80, 24), &[&"learn", &lesson], &[]);
    terminal.is_at("", |_| true);
    for (index, keys) in steps.iter().enumerate() {
        terminal.shows(&format!("step {} of", index + 1)).press(keys);
    }
    terminal
}

#[test]
fn stepping_back_keeps_the_report_back_and_saves_progress() {
    let sandbox = Sandbox::new();
    let mut terminal = play(&sandbox, "stepping-back", &["F", "N", "s", "H"]);
    terminal.shows("as often as you like").shows("kept back").press("n").shows("· done");
    assert!(!terminal.raw().contains("use-after-free") && !terminal.raw().contains("freed chunk"));
    terminal.press(":report\r").shows("use-after-free").quits();

    let list = sandbox.raconteur(&["learn", "--list"]).succeeds().stdout;
    let done: Vec<bool> = list.lines().map(|line| line.ends_with("done")).collect();
    assert_eq!(done, [true, false, false, false, false, false], "{list}");
    Terminal::start(&sandbox, (80, 24), &[&"learn"], &[]).shows("A watchpoint in reverse").quits();
}

#[test]
fn reverse_watch() {
    // How many writes lie on the way depends on the C library, so the last step runs to the line.
    let steps = [":p timer->on_timeout\r", ":watch timer->on_timeout\r", "C", ":delete\r/= say_goodbye\rR"];
    play(&Sandbox::new(), "reverse-watch", &steps).shows("· done").quits();
}

#[test]
fn origin() {
    let sandbox = Sandbox::new();
    play(&sandbox, "origin", &[":origin favourite->name\r", "G\r", ""])
        .goes_back_to(" in main", "F")
        .shows("· done")
        .quits();
}

#[test]
fn heap() {
    let sandbox = Sandbox::new();
    let mut terminal = play(&sandbox, "heap", &[]);
    terminal.shows("guilty ━").press("\t\t\t\t\r").shows("step 2 of").press("\r").shows("step 3 of");
    terminal
        .press(DOWN)
        .press("\r")
        .shows("step 4 of")
        .press(":seek second_free_at\r")
        .shows("· done")
        .quits();
}

#[test]
fn smashed_stack() {
    let sandbox = Sandbox::new();
    play(&sandbox, "smashed-stack", &[":find_last_write name[16]\r", "\r", ""])
        .goes_back_to(" in main", "F")
        .shows("· done")
        .quits();
}

#[test]
fn race() {
    let sandbox = Sandbox::new();
    play(&sandbox, "race", &[":watch balance\r", "C", "C"]).shows("· done").quits();
}

#[test]
fn a_teachers_lesson_tours_the_marks_of_a_packed_trace() {
    let sandbox = Sandbox::new();
    let trace = sandbox.record(sandbox.build("acceptance/uaf.c", &[]), &[]);
    let marking = ["-c", "run_until trim_memory --reverse", "-c", "mark drop Watch this"];
    sandbox.raconteur(&["exec"]).arg(&trace).args(marking).arg("--fail-fast").succeeds();
    let lesson = "version = 1\ntitle = 'Tour'\ntrace = 'uaf.rcr'\n[[step]]\ntask = 'Press }'\ndone = { moment = 'drop' }";
    sandbox.write("course/tour.toml", lesson);
    sandbox.raconteur(&["pack", "-o", "course/uaf.rcr"]).arg(&trace).succeeds();
    play(&sandbox, "course/tour.toml", &["}"]).shows("Watch this").shows("Tour · done").quits();

    sandbox.write("course/tour.toml", lesson.replace("'drop'", "'dorp'"));
    play(&sandbox, "course/tour.toml", &[]).shows("waits for the moment dorp: there is no such mark").quits();
    sandbox.write("course/tour.toml", lesson.replace("moment", "when"));
    sandbox.raconteur(&["learn", "course/tour.toml"]).run().refuses(2, &["tour.toml, line 6", "`when`"]);
    sandbox.raconteur(&["learn", "flying"]).run().refuses(2, &["flying", "--list"]);
}
