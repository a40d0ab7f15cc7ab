//! Runs that leave the recording.

use raconteur_core::model::{Progress, Signal, Tick};
use raconteur_core::timeline::ExperimentEnding::{self, *};
use raconteur_core::timeline::{Change, Experiment, Hit, Outcome, Probes, Timeline};

use super::Fixture;

const SOURCE: &str = include_str!("experiments.c");

/// Runs each from the start of `main`, and then checks that the recording still replays.
fn run(fixture: &Fixture, experiments: &[&[(&str, Change)]]) -> Vec<Outcome> {
    let (mut replayer, progress) = (fixture.replayer(), Progress::default());
    let (horizon, mut from) = (replayer.end(), Tick::ZERO);
    let probes = Probes { executed: vec![fixture.symbol("main")], ..Probes::default() };
    let mut note = |hit: Hit<'_>, context: &mut raconteur_core::timeline::Context<'_>| {
        from = if matches!(hit, Hit::Executed { .. }) { context.tick } else { from };
        std::ops::ControlFlow::Continue(())
    };
    replayer.scan(Tick::ZERO..horizon, &probes, &mut note, &progress).unwrap();
    let mut laboratory = replayer.experimenting().unwrap();
    let outcomes = experiments.iter().map(|changes| {
        let changes = changes.iter().map(|&(label, change)| (fixture.symbol(label), change)).collect();
        laboratory
            .run(&Experiment { from, changes, held_until: None, horizon, budget: u64::MAX }, &progress)
            .unwrap()
    });
    let outcomes = outcomes.collect();
    drop(laboratory);
    replayer.seek(horizon.back(1), &progress).unwrap();
    outcomes
}

#[track_caller]
fn assert_endings(gates: &[(&str, ExperimentEnding)]) {
    let changes: Vec<_> = gates.iter().map(|&(gate, _)| [(gate, Change::Reverse)]).collect();
    let outcomes = run(&Fixture::record(SOURCE), &Vec::from_iter(changes.iter().map(|it| &it[..])));
    let endings = gates.iter().zip(outcomes).map(|(&(gate, _), outcome)| (gate, outcome.ending));
    assert_eq!(Vec::from_iter(endings), gates);
}

#[test]
fn with_no_change_it_is_the_recorded_run_even_after_one_with_a_change() {
    let fixture = Fixture::record(SOURCE);
    let [changed, plain] = &run(&fixture, &[&[("uses_memory", Change::Reverse)], &[]])[..] else { panic!() };
    assert_eq!((&plain.ending, plain.tick), (&Exited(0), fixture.replayer().end()));
    assert!(plain.branches.contains(&fixture.symbol("jumps")));
    assert!(!changed.branches.contains(&fixture.symbol("jumps")));
}

#[test]
fn it_goes_on_past_what_was_recorded() {
    assert_endings(&[
        ("reads_elsewhere", Exited(b'E'.into())),
        ("polled", Exited(libc::POLLIN.into())),
        ("exits_thread", Exited(9)),
        ("uses_threads", Exited(20)),
        ("uses_memory", Exited(33)),
        ("times_out", Exited(libc::ETIMEDOUT)),
    ]);
}

#[test]
fn it_fails_where_a_real_run_would() {
    let fault = || Killed(Signal(libc::SIGSEGV));
    assert_endings(&[
        ("writes_constant", fault()),
        ("writes_protected", fault()),
        ("aborts", Killed(Signal(libc::SIGABRT))),
        ("traps", Killed(Signal(libc::SIGTRAP))),
        ("deadlocks", Deadlocked),
    ]);
}

#[test]
fn one_that_runs_away_is_ended() {
    assert_endings(&[("loops", Runaway), ("hoards", Runaway), ("fills", Runaway)]);
}

#[test]
fn it_touches_no_file() {
    let fixture = Fixture::record(SOURCE);
    let outcomes = run(&fixture, &[&[("removes_file", Change::Reverse)], &[("makes_file", Change::Reverse)]]);
    assert_eq!(
        [&outcomes[0].ending, &outcomes[1].ending],
        [&LeftTheRecording("unlink".into()), &LeftTheRecording("creat".into())]
    );
    let exists = |name| fixture.folder.path().join(name).exists();
    assert_eq!([exists("fixture"), exists("fixture.new")], [true, false]);
}

#[test]
fn a_shifted_bound_changes_only_the_answer_for_equal_numbers() {
    let fixture = Fixture::record(SOURCE);
    let shifts = ["below", "above", "less", "greater", "sign", "at_most", "far_below"]
        .map(|it| (it, Change::ShiftBound));
    let outcomes = run(&fixture, &[&shifts, &[("jumps", Change::Retarget(fixture.symbol("landing")))]]);
    assert_eq!([&outcomes[0].ending, &outcomes[1].ending], [&Exited(0b11_1111), &Exited(77)]);
}
