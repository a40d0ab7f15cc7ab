//! Where the session is: a tick, a thread and a frame.

use std::fmt::{self, Display};

use raconteur_core::model::{GuestAddr, Pid, Progress, Site, StackFrame, ThreadId, Tick};
use raconteur_core::symbols::without_template_arguments;
use schemars::JsonSchema;
use serde::Serialize;

use super::{Answer, Moment, Result, Session, SessionError};
use crate::backend::{Backend, Scope};

/// Depths to which a stack is searched for the user's code. The first needs no unwinding.
const SEARCH_DEPTHS: [usize; 3] = [1, 32, 2048];

/// A moment, and the frame that is selected there.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, JsonSchema)]
#[non_exhaustive]
pub struct Position {
    /// Always 0 in a target with no past.
    pub tick: Tick,
    /// The process.
    pub pid: Pid,
    /// The selected thread: the running one, unless another was chosen.
    pub thread: ThreadId,
    /// The selected frame's number: the innermost of the user's, unless another was chosen.
    pub frame: usize,
    /// Where that frame is.
    pub site: Site,
    /// Its function.
    pub function: Option<String>,
    /// Its source file, as it was when the program was built.
    pub path: Option<String>,
    /// Its line.
    pub line: Option<u32>,
    /// Its instruction: the call, in every frame but the innermost.
    pub address: GuestAddr,
}

/// From where to look. The default is the selected thread and frame.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Viewpoint {
    /// A frame, as `where` numbers them.
    pub frame: Option<usize>,
    /// Another thread, whose default frame is the innermost of the user's.
    pub thread: Option<ThreadId>,
}

impl Viewpoint {
    /// Looks from the given frame and thread, where they are given.
    pub fn new(frame: Option<usize>, thread: Option<ThreadId>) -> Viewpoint {
        Viewpoint { frame, thread }
    }
}

impl Position {
    pub fn moment(&self) -> Moment {
        Moment { tick: self.tick, thread: self.thread }
    }

    /// `uaf.c:18 in freer`
    pub(super) fn place(&self) -> String {
        place(&self.site, self.function.as_deref())
    }
}

pub(super) fn place(site: &Site, function: Option<&str>) -> String {
    function.map_or_else(
        || site.to_string(),
        |function| format!("{site} in {}", without_template_arguments(function)),
    )
}

/// Describes `frame` of `at`, by default the innermost of the user's.
pub(super) async fn locate(
    backend: &mut dyn Backend,
    at: Moment,
    frame: Option<usize>,
    progress: &Progress,
) -> Result<Position> {
    let at = backend.exact(at, progress).await?;
    let mut stack: Vec<StackFrame> = Vec::new();
    let mut chosen = frame;
    for depth in frame.map_or(SEARCH_DEPTHS.to_vec(), |frame| vec![frame.saturating_add(1)]) {
        stack = backend.stack(at, depth, progress).await?;
        chosen = chosen.or(stack.iter().position(|frame| frame.is_user));
        if chosen.is_some() || stack.len() < depth {
            break;
        }
    }
    let (frame, frames) = (chosen.unwrap_or(0), stack.len());
    let StackFrame { site, function, path, line, address, .. } =
        stack.into_iter().nth(frame).ok_or_else(|| crate::backend::no_such_frame(frame, frames))?;
    Ok(Position {
        tick: at.tick,
        pid: backend.pid(),
        thread: at.thread,
        frame,
        site,
        function,
        path,
        line,
        address,
    })
}

impl Session {
    /// Where the session is.
    pub fn position(&self) -> &Position {
        &self.position
    }

    /// Selects a frame, for looks and for the next move.
    pub async fn select_frame(&mut self, frame: usize) -> Result<Position> {
        self.position = self.locate(self.position.moment(), Some(frame)).await?;
        self.chosen_frame = Some(self.position.clone());
        self.narrate(self.position.tick, format!("Selected frame {frame}: {}.", self.position.place()));
        Ok(self.position.clone())
    }

    /// Selects a thread, for looks and for the next move. The tick stays.
    pub async fn select_thread(&mut self, thread: ThreadId) -> Result<Position> {
        self.position = self.seen_from(Viewpoint::new(None, Some(thread))).await?;
        self.narrate(
            self.position.tick,
            format!("Selected thread {thread}, which is at {}.", self.position.place()),
        );
        Ok(self.position.clone())
    }

    pub(super) async fn locate(&mut self, at: Moment, frame: Option<usize>) -> Result<Position> {
        locate(&mut *self.backend, at, frame, &self.progress).await
    }

    pub(super) async fn seen_from(&mut self, from: Viewpoint) -> Result<Position> {
        let Position { tick, thread, .. } = self.position;
        if from == Viewpoint::default() {
            return Ok(self.position.clone());
        }
        if let Some(other) = from.thread.filter(|&other| other != thread)
            && !self.backend.threads(tick).await?.iter().any(|&(id, _)| id == other)
        {
            return Err(SessionError::Invalid(format!(
                "there is no thread {other} at this moment; `threads` lists them"
            )));
        }
        self.locate(Moment { tick, thread: from.thread.unwrap_or(thread) }, from.frame).await
    }

    /// Where gdb looks up names for a viewpoint, always in the present.
    pub(super) async fn scope(&mut self, from: Viewpoint) -> Result<Scope> {
        let position = self.seen_from(from).await?;
        let scope = self.backend.scope(position.moment(), position.frame, &self.progress).await?;
        Ok(if scope.level == 0 && position.frame == 0 { scope } else { scope.at_tick(position.tick) })
    }
}

impl Answer for Position {
    fn sentence(&self) -> String {
        format!("The position is tick {}, at {}.", self.tick, self.place())
    }
}

impl Display for Position {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        writeln!(f, "tick {}, thread {}, frame {}: {}", self.tick, self.thread, self.frame, self.place())
    }
}
