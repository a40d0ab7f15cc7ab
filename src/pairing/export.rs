//! The file that `--export` keeps current.

use std::fs::File;
use std::io::{self, Read, Write};
use std::path::{Path, PathBuf};

use raconteur_core::Result;
use raconteur_core::model::{AnalysisReport, NarrationLine, Pid, Site, ThreadId, Tick};
use raconteur_session::{Mark, NumberedFrame, Session, SessionError, Value, Viewpoint};
use schemars::JsonSchema;
use serde::Serialize;
use tempfile::NamedTempFile;

/// Fields may be added without changing it.
const SCHEMA_VERSION: u32 = 1;
const MOST_FRAMES: usize = 256;

/// The state of a session.
#[derive(Serialize, JsonSchema)]
pub struct Exported {
    /// The version of this shape.
    schema_version: u32,
    /// The trace or the core file. A live process has none.
    trace: Option<String>,
    /// The first tick, if the trace starts in the middle of the run.
    late_start: Option<Tick>,
    /// Null if there is none, or if it is kept back.
    report: Option<AnalysisReport>,
    cursor: Cursor,
    marks: Vec<Mark>,
    /// Every sentence so far.
    narration: Vec<NarrationLine>,
}

/// Where the session is.
#[derive(Serialize, JsonSchema)]
struct Cursor {
    tick: Tick,
    site: Site,
    pid: Pid,
    thread: ThreadId,
    /// The selected frame's number.
    frame: usize,
    /// The innermost 256 frames.
    stack: Vec<NumberedFrame>,
    /// Whether the stack has more frames than those.
    more_frames: bool,
    /// Those of the selected frame.
    locals: Vec<Value>,
    /// Why `locals` is empty, if they could not be read.
    locals_error: Option<String>,
}

#[derive(Debug, thiserror::Error)]
#[error("cannot write {}: {cause}; give --export a file in a folder that you can write to", path.display())]
pub struct ExportError {
    path: PathBuf,
    cause: io::Error,
}

#[derive(Clone)]
pub struct Export(PathBuf);

impl Export {
    /// Checks now that the file can be written, and not after a long recording.
    pub fn at(path: PathBuf) -> Result<Export, ExportError> {
        // The file is replaced by a rename, which must not befall a link or a device.
        let export = Export(path.canonicalize().unwrap_or(path));
        let usable = match export.0.metadata() {
            Ok(existing) if !existing.is_file() => Err(io::Error::other("it is not a plain file")),
            // `--export ./program` would destroy what was meant as the target.
            Ok(_) if is_binary(&export.0) => {
                Err(io::Error::other("it would replace a file that is not text"))
            }
            _ => export.draft().map(drop),
        };
        usable.map_err(|cause| export.error(cause)).map(|()| export)
    }

    /// The outer error is the session's, and the inner one the file's.
    pub async fn write(
        &self,
        session: &mut Session,
        report: Option<&AnalysisReport>,
    ) -> Result<Result<(), ExportError>> {
        let raconteur_session::Position { tick, site, pid, thread, frame, .. } = session.position().clone();
        // A live process that has exited has neither a stack nor locals.
        let (stack, more_frames) = match session.stack(MOST_FRAMES, None).await {
            Err(SessionError::Cancelled) => return Err(SessionError::Cancelled),
            stack => stack.map(|stack| (stack.frames, stack.more)).unwrap_or_default(),
        };
        let (locals, locals_error) = match session.locals(Viewpoint::default()).await {
            Err(SessionError::Cancelled) => return Err(SessionError::Cancelled),
            Err(error) => (Vec::new(), Some(error.to_string())),
            Ok(locals) => (locals.variables, None),
        };
        let document = Exported {
            schema_version: SCHEMA_VERSION,
            trace: session.target_path().map(|path| path.to_string_lossy().into_owned()),
            late_start: session.late_start(),
            report: report.cloned(),
            cursor: Cursor { tick, site, pid, thread, frame, stack, more_frames, locals, locals_error },
            marks: session.marks()?.marks,
            narration: session.narration().to_vec(),
        };
        let replace = || {
            let mut draft = self.draft()?;
            draft.write_all((serde_json::to_string_pretty(&document)? + "\n").as_bytes())?;
            draft.persist(&self.0).map(drop).map_err(|failed| failed.error)
        };
        Ok(replace().map_err(|cause| self.error(cause)))
    }

    fn draft(&self) -> io::Result<NamedTempFile> {
        let folder = self.0.parent().filter(|folder| !folder.as_os_str().is_empty());
        NamedTempFile::new_in(folder.unwrap_or(Path::new("."))).map_err(|error| error.kind().into())
    }

    fn error(&self, cause: io::Error) -> ExportError {
        ExportError { path: self.0.clone(), cause }
    }
}

fn is_binary(path: &Path) -> bool {
    let mut start = Vec::new();
    File::open(path).and_then(|file| file.take(64).read_to_end(&mut start)).is_ok() && start.contains(&0)
}
