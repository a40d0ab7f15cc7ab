//! Races on the screen.

use crossterm::event::{MouseButton, MouseEventKind};
use raconteur_core::model::{AnalysisReport, BugClass, OtherFinding, ThreadId, Tick};
use serde_json::{from_value, json};

use super::fixture::{self, AppFixture, CALL, CRASH, FREE, RETURN};
use super::{SIZES, find, status};
use crate::tui::jobs::UiRequest;
use crate::tui::panes::Pane;

const LATE: Tick = Tick(91_100);

/// Each access is a key, a tick, a thread and a line.
fn finding(bug: &str, accesses: &[(&str, Tick, u32, u32)]) -> OtherFinding {
    let mut finding = json!({"bug": bug, "summary": format!("The summary of the {bug}."), "confidence": "proven",
                             "severity": {"level": "low", "why": ""}, "evidence": {"variable": "*p"}});
    for &(key, tick, thread, line) in accesses {
        let stack = [fixture::frame("work", line), fixture::frame("start", 9)];
        let (access, locks) =
            if thread == 2 { ("write", json!([{"name": "mu"}])) } else { ("read", json!([])) };
        finding["evidence"]["accesses"][key] = json!({"access": access, "locks": locks});
        finding["sites"][key] = json!(format!("uaf.c:{line}"));
        finding["ticks"][key] = json!(tick);
        finding["locations"][key] =
            json!({"path": "/src/uaf.c", "line": line, "function": "work", "thread": thread, "stack": stack});
    }
    from_value(finding).unwrap()
}

/// A use after free across threads, and two races that had no part in it.
pub fn beside_a_crash() -> AnalysisReport {
    let mut report = fixture::report();
    let mut located: Vec<_> = report.locations.iter().map(|(key, it)| (key.to_owned(), it.clone())).collect();
    located.iter_mut().filter(|(key, _)| key == "freed_at").for_each(|(_, it)| it.thread = ThreadId(2));
    report.locations = located.into_iter().collect();
    report.other_findings = vec![
        finding("data-race", &[("used_at", LATE, 3, 10), ("raced_at", FREE, 2, 4)]),
        finding(
            "atomicity-violation",
            &[("read_at", CALL, 1, 8), ("changed_at", RETURN, 2, 4), ("used_at", CRASH, 1, 10)],
        ),
    ];
    report
}

fn in_a_run_that_passed() -> AnalysisReport {
    let mut report = beside_a_crash();
    (report.bug, report.summary) = (BugClass::NONE, "Nothing failed.".into());
    (report.sites, report.ticks, report.locations, report.suspects) = Default::default();
    (report.crash, report.heap_context) = (None, None);
    report
}

#[test]
fn a_run_that_passed_opens_on_its_race() {
    for (width, height) in SIZES {
        let mut fixture = AppFixture::threaded(width, height, in_a_run_that_passed());
        assert_eq!(fixture.app.state.cursor, FREE);
        insta::assert_snapshot!(format!("race_{width}x{height}"), fixture.screen());
        fixture.app.settings.capabilities.unicode = false;
        assert_eq!(fixture.screen().matches('?').count(), 1, "{}", fixture.screen());
    }
}

#[test]
fn two_keys_go_between_the_accesses_and_a_third_to_the_next_race() {
    let mut fixture = AppFixture::threaded(80, 24, in_a_run_that_passed());
    fixture.type_keys("DBBDMDDB");
    assert_eq!(fixture.requests, [LATE, FREE, LATE, FREE, CALL, RETURN, CRASH, RETURN].map(UiRequest::Seek));
    insta::assert_snapshot!("three_accesses_80x24", fixture.screen());
    fixture.type_keys("1");
    assert_eq!((fixture.app.state.chosen_race, fixture.app.state.cursor), (Some(0), FREE));
}

#[test]
fn long_names_of_locks_stay_whole_on_a_narrow_screen() {
    let mut inversion =
        finding("lock-order-inversion", &[("first_order_at", FREE, 2, 4), ("second_order_at", LATE, 3, 10)]);
    inversion.evidence["accesses"]["first_order_at"] =
        json!({"lock": "accounts[1].lock", "locks": [{"name": "accounts[0].lock"}]});
    let mut report = in_a_run_that_passed();
    report.other_findings = vec![inversion];
    let mut fixture = AppFixture::threaded(80, 24, report);
    for words in ["thread 2 takes accounts[1].lock", "holds accounts[0].lock", "opposite orders"] {
        find(&mut fixture, words);
    }
}

#[test]
fn the_source_comes_back_away_from_an_access() {
    let mut fixture = AppFixture::threaded(80, 24, in_a_run_that_passed());
    fixture.type_keys("vc>");
    assert_eq!(fixture.app.focus(), Pane::Source);
    fixture.type_keys("D");
    assert_eq!(fixture.app.focus(), Pane::Race);
}

#[test]
fn a_click_on_a_source_or_on_the_join_goes_to_that_access() {
    let mut fixture = AppFixture::threaded(120, 36, in_a_run_that_passed());
    let click = MouseEventKind::Down(MouseButton::Left);
    let (x, y) = find(&mut fixture, "return p[0];");
    fixture.point(click, x, y);
    let (x, y) = find(&mut fixture, "╰─");
    fixture.point(click, x, y);
    assert_eq!(fixture.requests, [LATE, FREE].map(UiRequest::Seek));
}

#[test]
fn a_free_by_another_thread_is_a_race_and_one_by_the_same_is_none() {
    let mut fixture = AppFixture::threaded(120, 36, beside_a_crash());
    for words in ["use-after-free", "thread 2 frees memory", "thread 1 uses memory", "1 of 3"] {
        find(&mut fixture, words);
    }
    let mut fixture = AppFixture::new(120, 36);
    fixture.type_keys("D");
    assert!(status(&mut fixture).contains("The report has no race."));
}

#[test]
fn a_race_that_had_no_part_in_a_crash_waits_to_be_chosen() {
    let mut report = fixture::report();
    report.other_findings = beside_a_crash().other_findings;
    let mut fixture = AppFixture::threaded(120, 36, report);
    assert!(!fixture.app.shows_race() && !fixture.screen().contains("nothing orders these"));
    fixture.type_keys("M");
    assert!(fixture.app.shows_race() && fixture.screen().contains("nothing orders these"));
}
