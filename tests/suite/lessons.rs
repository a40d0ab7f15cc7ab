//! Lessons, as a student takes them and as `learn --check` plays them.

use crate::support::terminal::Terminal;
use crate::support::{RACONTEUR, Run, Sandbox};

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
    assert_eq!(done, [true, false, false, false, false, false, false, false], "{list}");
    Terminal::start(&sandbox, (80, 24), &[&"learn"], &[]).shows("A watchpoint in reverse").quits();
}

#[test]
fn a_wrong_total_is_found_in_three_keys() {
    let sandbox = Sandbox::new();
    let mut terminal = play(&sandbox, "wrong-total", &["\x1b[17~W", "\r"]);
    terminal.shows("step 3 of").shows("▶     short extra").shows("w->hours = 52");
    terminal.press(";52\r").shows("· done").quits();
}

#[test]
fn a_race_is_found_in_a_run_that_passed() {
    let sandbox = Sandbox::new();
    let mut terminal = play(&sandbox, "hidden-race", &[""]);
    terminal.shows("race found").press("D").shows("step 2 of").shows("nothing orders these");
    terminal
        .shows("holds till")
        .shows("no lock")
        .shows("═══")
        .press("D")
        .shows("step 3 of")
        .press(";refund\r");
    terminal.shows("step 4 of").press(";till\r").shows("step 5 of").press(":races\r");
    terminal.shows("· done").shows("variable").quits();
}

#[test]
fn every_built_in_lesson_passes_its_check() {
    let sandbox = Sandbox::new();
    let verdicts = sandbox.raconteur(&["learn", "--check"]).succeeds().stdout;
    assert!(verdicts.contains("race, step 3: done by its keys"), "{verdicts}");
    assert!(verdicts.contains("reverse-watch, step 4: can be done at uaf_reuse.c:"), "{verdicts}");
    assert!(!verdicts.contains("as soon as it begins"), "{verdicts}");
    assert!(!sandbox.raconteur(&["learn", "--list"]).succeeds().stdout.contains("done"));
}

#[test]
fn a_check_finds_the_steps_that_cannot_be_done() {
    let sandbox = Sandbox::new();
    let code = "int total;
static void add(int n) {
    total += n;
}
int main(void) {
    for (int i = 1; i <= 4; i++) add(i);
    if (total < 0)
        total = 0;
}";
    let trace = sandbox.record(sandbox.build_c("sum", code, &[]), &[]);
    let steps = [
        ("done = { function = 'add', expression = 'n == 3' }", "can be done at sum.c:3"),
        ("done = { line = 'total -= n' }", "cannot be done: no line of the program's source has"),
        ("done = { line = 'total = 0' }", "cannot be done: no line of the run"),
        ("done = { function = 'add', expression = 'n == 9' }", "cannot be done: no line of the run"),
        ("done = { expression = 'total == 6' }", "can be done at sum.c:"),
        ("done = { function = 'subtract' }", "cannot be done: "),
        ("done = { moment = 'clue' }", "cannot be done: `clue` is no mark"),
        ("done = { operation = 'write_memory' }", "cannot be done: `write_memory` needs a live process"),
        ("keys = [':p nonsense']\ndone = { operation = 'eval' }", "cannot be done: p nonsense fails"),
        ("keys = ['home']\ndone = { function = 'add' }", "cannot be done: its keys lead to"),
        ("done = { answers = ['10'] }", "can be done"),
    ];
    let head = format!("version = 1\ntitle = ''\nblind = true\ntrace = {trace:?}\n");
    sandbox.write(
        "sum.toml",
        steps.iter().fold(head, |text, (step, _)| text + &format!("[[step]]\ntask = ''\n{step}\n")),
    );
    let checked = sandbox.command(RACONTEUR).args(["learn", "--check", "sum.toml"]).output().unwrap();
    let verdicts = String::from_utf8_lossy(&checked.stdout);
    assert_eq!(checked.status.code(), Some(1), "{checked:?}");
    for ((_, verdict), number) in steps.iter().zip(1..) {
        assert!(verdicts.contains(&format!("step {number}: {verdict}")), "step {number} of\n{verdicts}");
    }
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

    let question = "\n[[step]]\ntask = 'How big?'\ndone = { answers = ['1 MiB', '1024 KiB'] }";
    sandbox.write("course/tour.toml", lesson.replace("'drop'", "'dorp'") + question);
    play(&sandbox, "course/tour.toml", &[])
        .shows("waits for the moment dorp: there is no such mark")
        .press("\x0e")
        .shows("How big?")
        .press(";12\r")
        .shows("It is not “12”")
        .press(";1,024 kib\r")
        .shows("Tour · done")
        .quits();
    sandbox.write("course/tour.toml", lesson.replace("moment", "when"));
    sandbox.raconteur(&["learn", "course/tour.toml"]).run().refuses(2, &["tour.toml, line 6", "`when`"]);
    sandbox.raconteur(&["learn", "flying"]).run().refuses(2, &["flying", "--list"]);
}
