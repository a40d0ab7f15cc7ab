//! The terminal UI. It sees only the session, the report and recordings: no gdb, no probes.
//!
//! A question to the session may take seconds, and a key must show at once. So the debugger has two halves:
//!
//! - `app` holds the `state`. It turns keys into `jobs`, and has the `panes` draw the state. It never waits.
//! - `worker` owns the session and does one job at a time. It answers with updates, which carry the plain
//!   data of `view_model`.
//!
//! `screens` joins the two to the terminal. A press of `n`, for example, queues the request `next`. The worker
//! steps and sends the new position, the app sees that its variables are stale, and the next job reads them.

mod app;
mod appearance;
mod chrome;
mod error;
mod frontend;
mod fuzzy;
mod gdb_equivalents;
mod jobs;
mod layout;
pub mod lesson;
mod locks;
mod overlays;
mod panes;
mod race;
mod screens;
mod settings;
mod sources;
mod state;
mod story;
mod table;
mod terminal;
mod view_model;
mod why_tree;
mod worker;
mod zoom;

use std::path::PathBuf;

use raconteur_core::trace::Trace;
use raconteur_session::recording::RecordOptions;
use raconteur_session::{Session, SessionOptions, Target};

use self::app::App;
pub use self::app::rehearsal::{StepVerdict, rehearse};
pub use self::error::UiError;
use self::frontend::Frontend;
use self::jobs::Update;
use self::lesson::Lesson;
use self::overlays::history::PromptHistory;
use self::screens::debugger::debug;
use self::screens::{findings, live, picker, recorder};
use self::settings::UiSettings;
use self::worker::SessionSource;
use crate::pairing::Export;
use crate::triage::TriagedBug;

/// What the UI begins with.
#[derive(Default)]
pub enum FirstScreen {
    /// The user picks a recent trace or a demo.
    #[default]
    Pick,
    Target(Target),
    /// A core file or a live process, which is open already.
    Session(Box<Session>),
    /// The bugs of this store, of which there is at least one.
    Findings(PathBuf, Vec<TriagedBug>),
}

/// What to open, and how.
#[derive(Default)]
pub struct UiOptions {
    pub start: FirstScreen,
    pub record: RecordOptions,
    pub session: SessionOptions,
    pub export: Option<Export>,
    /// Keep back the report until it is asked for.
    pub blind: bool,
    pub lesson: Option<Lesson>,
}

/// Takes the terminal until the user quits.
pub async fn run(options: UiOptions) -> Result<(), UiError> {
    let UiOptions { start, record, session, export, blind, lesson } = options;
    let settings = UiSettings::load()?;
    let session = session.with_configured_allocators()?;
    let new_app = || {
        let mut app = App::new(settings.clone(), PromptHistory::load());
        if blind {
            app.withhold_report();
        }
        app
    };
    let mut app = new_app();
    lesson.into_iter().for_each(|lesson| app.teach(lesson));

    let mut frontend = Frontend::start(settings.clone())?;
    let target = match start {
        FirstScreen::Session(open) => {
            return live::debug_live(frontend, new_app, open, (record, session), export).await;
        }
        FirstScreen::Findings(db, bugs) => return findings::browse(frontend, db, bugs, session).await,
        FirstScreen::Target(target) => Some(target),
        FirstScreen::Pick => picker::pick(&mut frontend).await?,
    };
    let source = match target {
        None => return Ok(()),
        Some(Target::Trace(trace)) => SessionSource::Trace(trace, session.into()),
        Some(Target::Program(program)) => {
            let recording = recorder::record(&mut frontend, program, record).await?;
            app.apply(Update::Said(recording.notices.join(" ")));
            SessionSource::Trace(Trace::open(&recording.path)?, session.into())
        }
        Some(without_past) => {
            let open = without_past.open(session.clone(), Default::default()).await?.into();
            return live::debug_live(frontend, new_app, open, (record, session), export).await;
        }
    };
    if matches!(&source, SessionSource::Trace(trace, _) if trace.exercise()?.blind) {
        app.withhold_report();
    }
    debug(frontend, app, source, export).await.map(drop)
}
