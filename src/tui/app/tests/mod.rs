mod fixture;
mod races;

use crossterm::event::{Event, KeyCode, MouseButton, MouseEventKind};
use proptest::prelude::*;
use raconteur_core::model::{ThreadId, Tick};
use raconteur_session::{Direction, OutputLine};
use serde_json::json;

use self::fixture::{AppFixture, CALL, CRASH, FREE, RETURN};
use super::TerminalEffect;
use crate::tui::jobs::{UiJob, UiRequest, Update};
use crate::tui::panes::{PANE_KEYS, Pane};
use crate::tui::settings::keymap::BINDINGS;
use crate::tui::state::ReportStatus;
use crate::tui::view_model::{ErrorNotice, QueryResult};

const SIZES: [(u16, u16); 3] = [(80, 24), (120, 36), (200, 60)];

fn status(fixture: &mut AppFixture) -> String {
    fixture.screen().lines().last().unwrap().to_owned()
}

/// The column and row at which `words` first show.
fn find(fixture: &mut AppFixture, words: &str) -> (u16, u16) {
    let screen = fixture.screen();
    let place =
        |(row, line): (usize, &str)| Some((line[..line.find(words)?].chars().count() as u16, row as u16));
    screen.lines().enumerate().find_map(place).unwrap_or_else(|| panic!("no {words:?} in\n{screen}"))
}

#[test]
fn the_first_screen_at_three_sizes() {
    for (width, height) in SIZES {
        let screen = AppFixture::new(width, height).screen();
        for name in ["Source", "Stack", "Locals", "Heap", "Narration", "Report"] {
            assert!(screen.contains(name), "no {name} in\n{screen}");
        }
        insta::assert_snapshot!(format!("first_screen_{width}x{height}"), screen);
    }
}

#[test]
fn the_crash_shows_before_the_replay_gets_there_and_keys_wait_for_it() {
    let mut fixture = AppFixture::replaying();
    let screen = fixture.screen();
    for words in ["was killed by SIGSEGV", "10 ▶     return p[0];", "▶ main", "on their way"] {
        assert!(screen.contains(words), "no {words} in\n{screen}");
    }
    fixture.press_quickly([KeyCode::Char('N')]);
    assert!(fixture.app.next_job().is_none());
    fixture.app.apply(Update::Done);
    assert_eq!(fixture.app.next_job().unwrap().0, UiJob::Request(UiRequest::Move("rnext")));
}

#[test]
fn it_opens_on_the_first_suspect_and_a_number_chooses_another_with_its_chain() {
    let mut fixture = AppFixture::new(120, 36);
    assert_eq!(fixture.app.state.cursor, FREE);
    let screen = fixture.screen();
    for words in ["freed while main still needs it", " 5a  }  returns to its holder", "10b ", "events proven"]
    {
        assert!(screen.contains(words), "no {words} in\n{screen}");
    }
    fixture.type_keys(")))((");
    assert_eq!(fixture.requests, [RETURN, CRASH, RETURN, FREE].map(UiRequest::Seek));

    fixture.type_keys("2");
    let screen = fixture.screen();
    assert_eq!(fixture.app.state.cursor, CALL);
    assert!(
        screen.contains("main keeps `p`") && screen.contains("10a") && !screen.contains("its holder"),
        "{screen}"
    );
}

#[test]
fn the_events_show_before_the_suspects_which_then_leave_the_user_where_they_went() {
    let mut fixture = AppFixture::replaying();
    fixture.app.schedule.investigation.as_ref().unwrap().progress.hand_over(fixture::report());
    let screen = fixture.screen();
    for words in ["main used memory that freer had freed", "2  freed", "Looking for why"] {
        assert!(screen.contains(words) && !screen.contains("suspected"), "no {words} in\n{screen}");
    }
    fixture.press_quickly([KeyCode::Char('3')]);
    let report = fixture::report();
    let moments = crate::tui::story::moments(&report, Vec::new());
    fixture.app.apply(Update::Report(report.into(), moments));
    assert!(fixture.screen().contains("◀ suspected") && fixture.app.state.cursor == CRASH);
}

#[test]
fn the_help_lists_every_key() {
    let mut fixture = AppFixture::new(120, 70);
    fixture.type_keys("?");
    let screen = fixture.screen();
    assert!(BINDINGS.iter().all(|binding| screen.contains(binding.help)), "{screen}");
}

#[test]
fn ascii_mode_draws_nothing_else() {
    let mut fixture = AppFixture::new(120, 36);
    fixture.app.settings.capabilities.unicode = false;
    let screen = fixture.screen();
    assert!(screen.is_ascii(), "{screen}");
    assert_eq!(screen.matches('?').count(), 1, "only the key for help is a question mark:\n{screen}");
}

#[test]
fn a_held_arrow_moves_the_cursor_at_once_and_seeks_only_to_the_newest() {
    let mut fixture = AppFixture::new(80, 24);
    fixture.press_quickly([KeyCode::Left; 30]);
    let cursor = fixture.app.state.cursor;
    assert!(cursor < FREE && status(&mut fixture).contains(&format!("tick {cursor}")));
    fixture.settle();
    assert_eq!(fixture.requests, [UiRequest::Scrub(cursor, Some(Direction::Backward))]);
}

#[test]
fn esc_cancels_the_running_job_and_the_cursor_returns() {
    let mut fixture = AppFixture::new(80, 24);
    fixture.press_quickly([KeyCode::Char('2')]);
    let (job, progress) = fixture.app.next_job().unwrap();
    assert_eq!(job, UiJob::Request(UiRequest::Seek(CALL)));
    fixture.press_quickly([KeyCode::Char('n'), KeyCode::Esc]);
    assert!(progress.check().is_err());
    fixture.app.apply(Update::Done);
    fixture.settle();
    assert_eq!((fixture.app.state.cursor, &fixture.requests[..]), (FREE, &[][..]));
}

#[test]
fn drawing_the_timeline_gives_way_to_the_user() {
    let mut fixture = AppFixture::new(80, 24);
    fixture.press_quickly([KeyCode::Char('0')]);
    let (job, progress) = fixture.app.next_job().unwrap();
    assert!(job.gives_way());
    fixture.press_quickly([KeyCode::Char('N')]);
    assert!(fixture.app.next_job().is_none() && progress.check().is_err());
}

#[test]
fn a_settled_screen_needs_no_timer() {
    let mut fixture = AppFixture::new(120, 36);
    fixture.type_keys("2+-");
    assert!(!fixture.app.is_animated());
}

#[test]
fn clicks_on_the_report_the_axis_and_the_gutter() {
    let mut fixture = AppFixture::new(120, 36);
    let click = MouseEventKind::Down(MouseButton::Left);
    let (x, y) = find(&mut fixture, "◀ suspected");
    fixture.point(click, x, y);
    assert!(status(&mut fixture).contains("tick 90900  uaf.c:4 in freer"));
    let (x, y) = find(&mut fixture, "used  4");
    fixture.point(click, x + 6, y);
    let (_, y) = find(&mut fixture, "9       freer(p);");
    fixture.point(click, 1, y);
    let breakpoint = UiRequest::Call("break", json!({"loc": "/src/uaf.c:9"}));
    assert_eq!(fixture.requests, [UiRequest::Seek(FREE), UiRequest::Seek(CRASH), breakpoint]);
}

#[test]
fn the_prompt_completes_remembers_and_shows_errors() {
    let mut fixture = AppFixture::new(80, 24);
    fixture.type_keys(":find_l\t\t\n");
    fixture.type_keys(":find_l\tp\n:");
    fixture.press_quickly([KeyCode::Up, KeyCode::Enter]);
    fixture.settle();
    assert_eq!(fixture.requests[1..], vec![UiRequest::Operation("find_last_write p".into()); 2]);
    fixture.app.apply(Update::Failed(ErrorNotice { what: "p q".into(), why: "No symbol q".into() }));
    assert!(fixture.screen().contains("No symbol q"));
    fixture.type_keys("\x1b");
    assert!(!fixture.screen().contains("No symbol q"));
}

#[test]
fn one_key_asks_about_the_selected_value_and_one_copies_it() {
    let mut fixture = AppFixture::new(80, 24);
    let (x, y) = find(&mut fixture, "Locals");
    fixture.point(MouseEventKind::Down(MouseButton::Left), x, y);
    fixture.type_keys("wo");
    assert_eq!(
        fixture.requests,
        ["find_last_write", "origin"].map(|name| UiRequest::Call(name, json!({"expr": "p"})))
    );
    assert_eq!(
        fixture.app.handle(Event::Key(KeyCode::Char('y').into())),
        Some(TerminalEffect::Copy("0x7f0000000010".into()))
    );
}

#[test]
fn a_huge_file_of_awkward_lines_shows_and_is_searched() {
    let mut source = b"\tcaf\xe9 \x1b[2J\r\n".repeat(100_000);
    source.extend(format!("日本語 needle {}", "x".repeat(1 << 20)).bytes());
    let mut fixture = AppFixture::with_source(80, 24, source);
    fixture.type_keys("/NEEDLE\n");
    assert!(status(&mut fixture).contains("is not in this file"));
    fixture.type_keys("/needle\n");
    let screen = fixture.screen();
    assert!(screen.contains("100000       café ^[[2J") && screen.contains("needle xxx"), "{screen}");
}

#[test]
fn moves_do_not_wait_for_the_investigation_and_esc_ends_the_move_first() {
    let mut fixture = AppFixture::new(80, 24);
    fixture.app.state.report = ReportStatus::Pending;
    let (job, investigation) = fixture.app.next_job().unwrap();
    assert_eq!(job, UiJob::Investigate);
    fixture.app.apply(Update::Done);
    fixture.press_quickly([KeyCode::Char('N')]);
    let (job, step) = fixture.app.next_job().unwrap();
    assert_eq!(job, UiJob::Request(UiRequest::Move("rnext")));
    fixture.press_quickly([KeyCode::Esc]);
    assert!(step.check().is_err() && investigation.check().is_ok());
}

#[test]
fn tab_passes_through_a_hidden_pane_and_leaves_the_report_showing() {
    let mut fixture = AppFixture::new(80, 24);
    fixture.type_keys("\t");
    assert!(fixture.screen().contains("2. Conclusion"));
    fixture.type_keys("\t");
    assert!(fixture.app.focus() == Pane::Source && fixture.screen().contains("◀ suspected"));
    // One that was chosen stays.
    fixture.app.raise(Pane::Report);
    fixture.type_keys("]\t");
    assert!(fixture.app.focus() == Pane::Source && fixture.screen().contains("2. Conclusion"));
}

#[test]
fn what_is_unfolded_scrolls_into_view() {
    let mut fixture = AppFixture::new(80, 24);
    fixture.type_keys("G\n");
    assert!(fixture.screen().contains("access: read"));
}

#[test]
fn one_key_goes_from_the_story_to_the_whole_run_wherever_the_cursor_is() {
    let mut fixture = AppFixture::new(120, 36);
    fixture.type_keys("<0");
    assert!(fixture.screen().contains("all 91.2k ticks"));
}

#[test]
fn an_investigation_outlives_an_esc_for_a_pane_and_leaves_the_users_zoom() {
    let mut fixture = AppFixture::new(120, 36);
    let ReportStatus::Ready(report) = std::mem::take(&mut fixture.app.state.report) else { panic!() };
    let (_, investigation) = fixture.app.next_job().unwrap();
    fixture.app.apply(Update::Done);
    fixture.app.schedule.age();
    fixture.press_quickly([KeyCode::Char('+'), KeyCode::Char('z'), KeyCode::Esc]);
    assert!(investigation.check().is_ok() && !fixture.app.maximized);
    let window = fixture.app.state.window;
    fixture.app.apply(Update::Report(report, fixture.app.state.moments.clone()));
    assert_eq!(fixture.app.state.window, window);
}

#[test]
fn a_slow_seek_gives_way_to_a_newer_one() {
    let mut fixture = AppFixture::new(80, 24);
    fixture.press_quickly([KeyCode::Home]);
    let (_, seek) = fixture.app.next_job().unwrap();
    fixture.app.schedule.age();
    assert!(fixture.app.next_job().is_none() && seek.check().is_ok());
    fixture.press_quickly([KeyCode::Right]);
    assert!(fixture.app.next_job().is_none() && seek.check().is_err());
}

#[test]
fn a_drag_keeps_its_direction_when_the_cursor_rests_beyond_the_mouse() {
    let mut fixture = AppFixture::new(120, 36);
    let (_, y) = find(&mut fixture, "call depth");
    fixture.point(MouseEventKind::Down(MouseButton::Left), 100, y);
    fixture.app.state.cursor = fixture.app.state.window.first;
    fixture.point(MouseEventKind::Drag(MouseButton::Left), 80, y);
    assert!(matches!(fixture.requests[..], [_, UiRequest::Scrub(_, Some(Direction::Backward))]));
}

#[test]
fn a_short_answer_leaves_the_source_more_room_than_the_story() {
    let mut fixture = AppFixture::new(80, 24);
    let before = fixture.app.area_of(Pane::Source).height;
    let lines = vec![("n = 3".into(), None)];
    fixture.app.apply(Update::Answer(QueryResult { question: "p n".into(), lines, ..Default::default() }));
    assert_eq!(
        (fixture.app.area_of(Pane::Answer).height, fixture.app.area_of(Pane::Source).height),
        (2, before + 5)
    );
}

#[test]
fn a_wild_pointer_keeps_all_its_digits() {
    let mut fixture = AppFixture::new(80, 24);
    let pointer = &mut fixture.app.state.details.values[0];
    (pointer.name, pointer.value, pointer.target) = ("callback".into(), "0x4142434445464748".into(), None);
    find(&mut fixture, "0x4142434445464748");
}

#[test]
fn a_letter_of_the_menu_or_one_key_goes_to_a_pane() {
    let mut fixture = AppFixture::new(80, 24);
    for (pane, letter, _) in PANE_KEYS {
        fixture.type_keys(&format!("v{letter}"));
        let shows = fixture.app.focus() == pane && !fixture.app.area_of(pane).is_empty();
        assert_eq!(shows, pane.exists(&fixture.app.state), "{pane:?}");
    }
    fixture.press_quickly([KeyCode::F(6)]);
    assert_eq!(fixture.app.focus(), Pane::Output);
}

#[test]
fn a_clean_exit_with_a_finding_opens_at_the_finding() {
    let mut report = fixture::report();
    (report.crash, report.suspects) = (None, Vec::new());
    report.ticks = [("used_at", RETURN)].into_iter().collect();
    let mut fixture = AppFixture::replaying();
    fixture.app.apply(Update::Report(report.into(), Vec::new()));
    assert_eq!(fixture.app.state.cursor, RETURN);
}

#[test]
fn output_has_its_colours_and_is_searched_and_extended() {
    let line = |text: &str| OutputLine::new(Tick(1), ThreadId::MAIN, "stdout", text.into());
    let mut fixture = AppFixture::new(80, 24);
    let run = &mut fixture.app.state.run;
    (run.output, run.output_before) = (vec![line("\x1b[31mred"), line("to\x1b[mtal=-12 of 7")], 1);
    fixture.type_keys("vo");
    let red = find(&mut fixture, "total=");
    assert_eq!(fixture.buffer()[red].fg, ratatui::style::Color::Indexed(1));
    fixture.type_keys("/total\nl");
    assert_eq!((fixture.app.selected_index(Pane::Output), fixture.app.state.output_column), (1, Some(6)));
    fixture.point(MouseEventKind::Down(MouseButton::Left), red.0 + 8, red.1);
    assert_eq!(fixture.app.state.output_column, Some(8));

    find(&mut fixture, "Not listed yet: 1 earlier line");
    fixture.type_keys("gk");
    assert_eq!(fixture.requests, [UiRequest::SeekPrinted(2), UiRequest::OutputBefore(1)]);
    fixture.app.apply(Update::OutputBefore(1, vec![line("first")]));
    find(&mut fixture, "» first");
}

proptest! {
    #![proptest_config(ProptestConfig::with_cases(48))]

    #[test]
    fn no_size_and_no_input_breaks_the_screen(
        width in prop_oneof![0..60u16, 60..220u16],
        height in 0..50u16,
        has_races: bool,
        keys in r"[BDMcnNsS1-5()<>+0zd?:/OvoWVt^amxgjk\[\]\t\n\x1blhT-]{0,24}",
        (x, y) in (0..220u16, 0..50u16),
    ) {
        let mut fixture = match has_races {
            true => AppFixture::threaded(width, height, races::beside_a_crash()),
            false => AppFixture::new(width, height),
        };
        fixture.type_keys(&keys);
        for kind in [MouseEventKind::Down(MouseButton::Left), MouseEventKind::Drag(MouseButton::Left), MouseEventKind::ScrollUp] {
            fixture.point(kind, x % width.max(1), y % height.max(1));
        }
        prop_assert!(!fixture.screen().contains(['\x1b', '\x07']));
    }
}
