//! An app with a small use-after-free in it, and a stand-in for the worker that answers at once.

use std::ops::Range;
use std::sync::Arc;

use crossterm::event::{Event, KeyCode, MouseEvent, MouseEventKind};
use raconteur_core::model::{AnalysisReport, GuestAddr, Pid, ThreadId, Tick};
use raconteur_session::{CallDepth, LockLane, LockState, OutputLine, RunOverview, Samples, TickRange};
use ratatui::buffer::Buffer;
use ratatui::layout::Rect;
use serde_json::{Value, from_value, json};

use crate::tui::app::App;
use crate::tui::appearance::{filter, text};
use crate::tui::jobs::{UiJob, UiRequest, Update};
use crate::tui::overlays::history::PromptHistory;
use crate::tui::settings::UiSettings;
use crate::tui::story;
use crate::tui::view_model::{Details, HeapView, Pointee, PositionInfo, RunInfo, SessionNotes, ValueRow};

pub const CALL: Tick = Tick(90_800);
pub const FREE: Tick = Tick(90_900);
pub const RETURN: Tick = Tick(91_050);
pub const CRASH: Tick = Tick(91_200);

const SOURCE: &str = "#include <stdlib.h>

static void freer(char *p) {
\tfree(p);
}

int main(void) {
\tchar *p = malloc(1 << 20);
\tfreer(p);
\treturn p[0];
}
";

pub struct AppFixture {
    pub app: App,
    pub source: Vec<u8>,
    report: AnalysisReport,
    /// What the worker was asked, in order.
    pub requests: Vec<UiRequest>,
}

impl AppFixture {
    pub fn new(width: u16, height: u16) -> AppFixture {
        AppFixture::with_source(width, height, SOURCE.into())
    }

    pub fn with_source(width: u16, height: u16, source: Vec<u8>) -> AppFixture {
        let mut fixture = AppFixture::unopened(width, height, source);
        fixture.settle();
        fixture.requests.clear();
        fixture
    }

    /// The same program as one of three threads, with this report.
    pub fn threaded(width: u16, height: u16, report: AnalysisReport) -> AppFixture {
        let mut fixture = AppFixture { report, ..AppFixture::unopened(width, height, SOURCE.into()) };
        let mut run = run();
        let turn = |thread, first, last| (ThreadId(thread), vec![TickRange { first, last }]);
        run.overview.turns =
            [turn(1, Tick::ZERO, CALL), turn(2, CALL + 1, RETURN), turn(3, RETURN + 1, CRASH)].into();
        run.overview.ending = Some("exited with status 0".into());
        fixture.app.apply(Update::Run(run));
        fixture.app.apply(Update::Position(position(CRASH)));
        fixture.settle();
        fixture.requests.clear();
        fixture
    }

    /// As it is while the replay is on its way to the crash, with the investigation beside it.
    pub fn replaying() -> AppFixture {
        let mut fixture = AppFixture::unopened(80, 24, SOURCE.into());
        while let Some((job, _)) = fixture.app.next_job().filter(|(job, _)| *job != UiJob::Settle) {
            assert!(
                matches!(job, UiJob::Open | UiJob::Source(_) | UiJob::Investigate),
                "{job:?} needs the replay"
            );
            let updates = if job == UiJob::Investigate { Vec::new() } else { fixture.answer(job) };
            updates.into_iter().chain([Update::Done]).for_each(|update| fixture.app.apply(update));
        }
        fixture
    }

    fn unopened(width: u16, height: u16, source: Vec<u8>) -> AppFixture {
        let mut app = App::new(UiSettings::default(), PromptHistory::default());
        app.handle(Event::Resize(width, height));
        AppFixture { app, source, report: report(), requests: Vec::new() }
    }

    /// Presses keys while the worker is too busy to answer.
    pub fn press_quickly(&mut self, keys: impl IntoIterator<Item = KeyCode>) {
        keys.into_iter().for_each(|key| drop(self.app.handle(Event::Key(key.into()))));
    }

    pub fn type_keys(&mut self, keys: &str) {
        for key in keys.chars() {
            self.press_quickly([match key {
                '\n' => KeyCode::Enter,
                '\t' => KeyCode::Tab,
                '\x1b' => KeyCode::Esc,
                other => KeyCode::Char(other),
            }]);
            self.settle();
        }
    }

    pub fn point(&mut self, kind: MouseEventKind, column: u16, row: u16) {
        self.app.handle(Event::Mouse(MouseEvent {
            kind,
            column,
            row,
            modifiers: crossterm::event::KeyModifiers::NONE,
        }));
        self.settle();
    }

    pub fn settle(&mut self) {
        while let Some((job, _)) = self.app.next_job() {
            self.answer(job).into_iter().chain([Update::Done]).for_each(|update| self.app.apply(update));
        }
        self.buffer();
    }

    pub fn buffer(&mut self) -> Buffer {
        let mut buffer = Buffer::empty(self.app.screen);
        self.app.draw(&mut buffer);
        filter::apply(&mut buffer, self.app.settings.capabilities);
        buffer
    }

    pub fn screen(&mut self) -> String {
        let buffer = self.buffer();
        let row = |row: Rect| {
            row.positions().map(|at| buffer[at].symbol()).collect::<String>().trim_end().to_owned()
        };
        buffer.area.rows().map(row).collect::<Vec<_>>().join("\n")
    }

    fn answer(&mut self, job: UiJob) -> Vec<Update> {
        match job {
            UiJob::Open => vec![Update::Run(run()), Update::Position(position(CRASH))],
            UiJob::Request(request) => {
                self.requests.push(request.clone());
                match request {
                    UiRequest::Seek(tick) | UiRequest::Scrub(tick, _) => {
                        vec![Update::Position(position(tick))]
                    }
                    _ => Vec::new(),
                }
            }
            UiJob::Source(path) => vec![Update::Source(path, Some(text::lines_of(&self.source).into()))],
            UiJob::Details(_) => vec![Update::Details(details(self.app.state.cursor))],
            UiJob::Investigate => {
                let notes = SessionNotes { narration: report().narration, ..SessionNotes::default() };
                vec![
                    Update::Report(Arc::new(self.report.clone()), story::moments(&self.report, Vec::new())),
                    Update::Notes(notes),
                ]
            }
            UiJob::Names => vec![Update::Names(Vec::new())],
            UiJob::Heap { window, .. } => {
                let live = sampled(window, |tick| u64::from((90_300..FREE.0).contains(&tick)) << 20);
                vec![Update::Heap(HeapView {
                    chunks: vec![from_value(chunk()).unwrap()],
                    first: 0,
                    total: 1,
                    live,
                    failure: None,
                })]
            }
            UiJob::CallDepth(window) => vec![Update::CallDepth(sampled(window, |tick| CallDepth {
                depth: 2 + (tick / 90 % 5) as u32,
                user: false,
            }))],
            UiJob::LineCounts(path) => vec![Update::LineCounts(path, [(4, 12_500), (8, 1), (9, 1)].into())],
            UiJob::PrintedTicks(_) | UiJob::Flame(..) | UiJob::Fill(_) | UiJob::TableView(_) => Vec::new(),
            UiJob::LockLanes(window, _) => {
                let lane = |thread, state, ticks: Range<Tick>| LockLane {
                    thread: ThreadId(thread),
                    states: sampled(window, |tick| ticks.contains(&Tick(tick)).then_some(state)),
                };
                let (hold, wait) = (
                    lane(2, LockState::Held, CALL + 80..RETURN),
                    lane(3, LockState::Waiting, FREE + 40..RETURN),
                );
                vec![Update::LockLanes(vec![hold, wait])]
            }
            UiJob::LocksAt(_) => Vec::new(),
            UiJob::Settle | UiJob::Hits(_) | UiJob::Claims(_) => Vec::new(),
        }
    }
}

fn sampled<T>(window: TickRange, at: impl Fn(u64) -> T) -> Samples<T> {
    let count = window.ticks().min(1000) as usize;
    Samples { range: window, buckets: (0..count).map(|bucket| at(window.tick_at(bucket, count).0)).collect() }
}

fn run() -> RunInfo {
    let output =
        vec![OutputLine::new(Tick(90_700), ThreadId::MAIN, "stdout", "\x1b]0;owned\x07hello".into())];
    let ticks = TickRange { first: Tick::ZERO, last: CRASH };
    let turns = [(ThreadId::MAIN, vec![ticks])].into();
    let ending = Some("was killed by SIGSEGV".into());
    let overview = RunOverview { ticks, starts_late: false, ending, turns, signals: Vec::new() };
    RunInfo {
        pid: Some(Pid(7)),
        has_past: true,
        replays_quickly: true,
        output_ticks: vec![Tick(90_700)],
        overview,
        output,
        ..RunInfo::default()
    }
}

pub fn frame(function: &str, line: u32) -> Value {
    json!({"function": function, "site": format!("uaf.c:{line}"), "path": "/src/uaf.c", "line": line,
           "address": "0x1000", "module": "uaf", "inlined": false, "is_user": true})
}

fn position(tick: Tick) -> PositionInfo {
    let frames =
        if tick == FREE { json!([frame("freer", 4), frame("main", 9)]) } else { json!([frame("main", 10)]) };
    let (site, function) =
        (frames[0]["site"].as_str().unwrap().into(), frames[0]["function"].as_str().map(Into::into));
    PositionInfo {
        tick,
        thread: ThreadId::MAIN,
        site,
        function,
        frames: from_value(frames).unwrap(),
        has_more_frames: false,
        frame: 0,
    }
}

fn details(tick: Tick) -> Details {
    let words = if tick > FREE { "freed chunk, 1 MiB" } else { "live chunk, 1 MiB" };
    let pointer = ValueRow {
        key: "p".into(),
        name: "p".into(),
        value: "0x7f0000000010".into(),
        type_name: "char *".into(),
        is_available: true,
        expression: Some("p".into()),
        points_to: Some(GuestAddr(0x7f00_0000_0010)),
        target: Some(Pointee { words: words.into(), is_alarming: tick > FREE }),
        ..ValueRow::default()
    };
    Details { values: vec![pointer], ..Details::default() }
}

fn chunk() -> Value {
    json!({"address": "0x7f0000000010", "size": 1 << 20, "allocator": "malloc", "allocated_at": "uaf.c:8",
           "allocated_tick": 90_300, "freed_at": "uaf.c:4", "freed_tick": FREE})
}

pub fn report() -> AnalysisReport {
    let location = |function, line| json!({"path": "/src/uaf.c", "line": line, "function": function, "thread": 1, "stack": []});
    let link = |line: u32, tick: Tick, what: &str| json!({"site": format!("uaf.c:{line}"), "path": "/src/uaf.c", "line": line, "tick": tick, "what": what});
    from_value(json!({
        "schema_version": 1, "bug": "use-after-free", "trace": "/trace", "pid": 7, "confidence": "proven",
        "summary": "main read 1 byte of a chunk of 1 MiB that freer had freed 300 ticks earlier.",
        "sites": {"freed_at": "uaf.c:4", "allocated_at": "uaf.c:8", "used_at": "uaf.c:10"},
        "ticks": {"freed_at": FREE, "allocated_at": 90_300, "used_at": CRASH},
        "locations": {"freed_at": location("freer", 4), "allocated_at": location("main", 8), "used_at": location("main", 10)},
        "root_cause": {"site": "uaf.c:4", "tick": FREE, "why": "The chunk is freed while main still needs it."},
        "suspects": [
            {"site": "uaf.c:4", "function": "freer", "path": "/src/uaf.c", "line": 4, "tick": FREE, "basis": "suspected",
             "why": "The chunk is freed while main still needs it.",
             "chain": [link(5, RETURN, "returns to its holder"), link(10, CRASH, "reads it")]},
            {"site": "uaf.c:9", "function": "main", "path": "/src/uaf.c", "line": 9, "tick": CALL, "basis": "suspected",
             "why": "main keeps `p` across its call to freer.", "chain": [link(10, CRASH, "reads it")]},
        ],
        "evidence": {"access": "read"}, "claims": [],
        "heap_context": {"dangling_chunk": chunk(), "alloc_site_history": [], "alloc_site_total": 1,
                         "free_to_use_ticks": 300, "reallocs_spanning_gap": []},
        "crash": {"signal": "SIGSEGV", "address": "0x7f0000000010", "tick": CRASH, "thread": 1, "stack": [frame("main", 10)]},
        "severity": {"level": "medium", "why": "Freed memory is read."}, "dedup_key": "k", "other_findings": [],
        "narration": [{"n": 1, "tick": CRASH, "text": "The program was killed by SIGSEGV at uaf.c:10."},
                      {"n": 2, "tick": FREE, "text": "Conclusion: a use-after-free."}],
    }))
    .unwrap()
}
