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
mod expressions;
mod frontend;
mod fuzzy;
mod gdb_equivalents;
mod jobs;
mod layout;
pub mod lesson;
mod overlays;
mod panes;
mod screens;
mod settings;
mod sources;
mod state;
mod story;
mod terminal;
mod view_model;
mod worker;
mod zoom;

use std::path::PathBuf;

use raconteur_core::trace::Trace;
use raconteur_session::recording::RecordOptions;
use raconteur_session::{Session, SessionOptions, Target};

use self::app::App;
pub use self::error::UiError;
use self::frontend::Frontend;
use self::jobs::Update;
use self::lesson::Lesson;
use self::overlays::history::PromptHistory;
use self::settings::UiSettings;
use self::worker::SessionSource;
use crate::pairing::Export;
use crate::triage::TriagedBug;

/// What the UI begins with.
#[derive(Default)]
pub enum Start {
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
pub struct Options {
    pub start: Start,
    pub record: RecordOptions,
    pub session: SessionOptions,
    pub export: Option<Export>,
    /// Keep back the report until it is asked for.
    pub blind: bool,
    pub lesson: Option<Lesson>,
}

/// Takes the terminal until the user quits.
pub async fn run(options: Options) -> Result<(), UiError> {
    let Options { start, record, session, export, blind, lesson } = options;
    let settings = UiSettings::load()?;
    let session = session.with_configured_allocators()?;
    let mut app = App::new(settings.clone(), PromptHistory::load());
    if blind {
        app.withhold_report();
    }
    lesson.into_iter().for_each(|lesson| app.teach(lesson));

    let mut frontend = Frontend::start(settings)?;
    let target = match start {
        Start::Session(open) => {
            return screens::debugger::debug(frontend, app, SessionSource::Open(open), export).await;
        }
        Start::Findings(db, bugs) => return screens::findings::browse(frontend, db, bugs, session).await,
        Start::Target(target) => target,
        Start::Pick => match screens::picker::pick(&mut frontend).await? {
            Some(target) => target,
            None => return Ok(()),
        },
    };
    let trace = match target {
        Target::Trace(trace) => trace,
        Target::Program(program) => {
            let recording = screens::recorder::record(&mut frontend, program, record).await?;
            app.apply(Update::Said(recording.notices.join(" ")));
            Trace::open(&recording.path)?
        }
        without_past => {
            let open = Box::new(without_past.open(session, Default::default()).await?);
            return screens::debugger::debug(frontend, app, SessionSource::Open(open), export).await;
        }
    };
    if trace.exercise()?.blind {
        app.withhold_report();
    }
    screens::debugger::debug(frontend, app, SessionSource::Trace(trace, Box::new(session)), export).await
}
