//! Where the session is: a tick, a thread and a frame.

use std::fmt::{self, Display};
use std::path::Path;

use raconteur_core::Result;
use raconteur_core::model::{GuestAddr, Moment, Pid, Progress, Site, StackFrame, ThreadId, Tick};
use raconteur_core::symbols::without_template_arguments;
use schemars::JsonSchema;
use serde::Serialize;

use crate::backend::Backend;
use crate::session::Answer;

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
    /// Which of the trace's programs the tick is of, from 0, as `processes` lists them.
    pub program: u32,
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

/// The positions that `back` and `forward` return to, as in a browser.
#[derive(Default)]
pub struct Visited {
    pub behind: Vec<Position>,
    pub ahead: Vec<Position>,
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

    /// The same, shown at another line of its file.
    pub(crate) fn at_line(self, line: Option<u32>) -> Position {
        let Some((path, line)) = self.path.as_deref().zip(line) else { return self };
        Position { site: Site::at_line(Path::new(path), line), line: Some(line), ..self }
    }

    /// `uaf.c:18 in freer`
    pub(crate) fn place(&self) -> String {
        place(&self.site, self.function.as_deref())
    }
}

pub fn place(site: &Site, function: Option<&str>) -> String {
    let Some(function) = function else { return site.to_string() };
    format!("{site} in {}", without_template_arguments(function))
}

/// Describes `frame` of `at`, by default the innermost of the user's.
pub async fn locate(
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
    let Moment { tick, thread } = at;
    let program = backend.replay().map_or(0, |replay| replay.stream().0);
    Ok(Position { tick, pid: backend.pid(), program, thread, frame, site, function, path, line, address })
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
