//! The terminal UI. It sees only the session, the report and recordings: no gdb, no ptrace.
//!
//! `app` turns keys into jobs and state into frames, and never waits. `worker` owns the session
//! and does one job at a time. `screens` joins the two to the terminal.

mod app;
mod chrome;
mod expressions;
mod facts;
mod frontend;
mod fuzzy;
mod jobs;
mod layout;
pub mod lesson;
mod look;
mod overlays;
mod panes;
mod screens;
mod settings;
mod sources;
mod state;
mod story;
mod terminal;
mod worker;
mod zoom;

use std::path::PathBuf;

use raconteur_core::config::{self, ConfigError};
use raconteur_core::trace::{Trace, TraceError};
use raconteur_session::recording::{RecordOptions, RecordingError};
use raconteur_session::{Session, SessionError, SessionOptions, Target};

use self::app::App;
use self::frontend::Frontend;
use self::jobs::Update;
use self::lesson::Lesson;
use self::overlays::History;
use self::settings::Settings;
use self::worker::Subject;
use crate::pairing::Export;
use crate::triage::TriagedBug;

/// Why the UI ended other than by being quit. By then the terminal is restored.
#[derive(Debug, thiserror::Error)]
pub enum UiError {
    #[error(transparent)]
    Settings(#[from] ConfigError),
    #[error(transparent)]
    Recording(#[from] RecordingError),
    #[error(transparent)]
    Trace(#[from] TraceError),
    #[error(transparent)]
    Session(#[from] SessionError),
    #[error("cannot use the terminal: {0}; `raconteur report` needs none")]
    Terminal(#[from] std::io::Error),
    #[error("the UI stopped because of the panic above")]
    Panicked,
    #[error("ended by signal {0}")]
    Signalled(i32),
}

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
    let settings = Settings::load()?;
    let session = session.with_configured_allocators()?;
    let mut app = App::new(settings.clone(), History::load(config::state_path("history")));
    if blind {
        app.blindfold();
    }
    lesson.into_iter().for_each(|lesson| app.teach(lesson));

    let mut frontend = Frontend::start(settings)?;
    let target = match start {
        Start::Session(open) => {
            return screens::debugger::debug(frontend, app, Subject::Open(open), export).await;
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
            return screens::debugger::debug(frontend, app, Subject::Open(open), export).await;
        }
    };
    if trace.exercise()?.blind {
        app.blindfold();
    }
    screens::debugger::debug(frontend, app, Subject::Trace(trace, Box::new(session)), export).await
}
