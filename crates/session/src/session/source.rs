//! Source files: the trace's own copy where there is one, and never a file that changed after the build.

use std::fmt::{self, Display};
use std::fs::Metadata;
use std::io;
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use raconteur_core::symbols::{ModuleSpec, SymbolKind, is_newer_than_build};
use raconteur_core::trace::Trace;
use schemars::JsonSchema;
use serde::Serialize;

use super::addresses::base_name;
use super::{Answer, Result, Session, SessionError, Viewpoint};

const MAX_SOURCE_BYTES: u64 = 64 << 20;

/// The contents of a source file.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct SourceFile {
    /// In whatever encoding the file has.
    pub bytes: Vec<u8>,
    /// Whether this is the copy made with the recording, and not what is on the disk now.
    pub recorded: bool,
}

/// Why a source file cannot be shown.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum NoSource {
    Missing,
    /// What is there is not what the program was built from.
    Changed,
}

/// Some lines of a source file.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, JsonSchema)]
#[non_exhaustive]
pub struct SourceExcerpt {
    /// The file, as it was when the program was built.
    pub path: String,
    /// The line that was asked about.
    pub line: u32,
    /// Whether this is the copy made with the recording, and not what is on the disk now.
    pub recorded: bool,
    /// In order.
    pub lines: Vec<SourceLine>,
}

/// One line of a source file.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, JsonSchema)]
#[non_exhaustive]
pub struct SourceLine {
    /// From 1.
    pub line: u32,
    /// Without its ending.
    pub text: String,
}

impl Session {
    /// The file that a frame's `path` names, if it can be found, is under 64 MiB, and has not changed
    /// since the program was built.
    pub fn source_file(&self, path: &Path) -> Option<SourceFile> {
        self.find_source_file(path).ok()
    }

    pub(crate) fn find_source_file(&self, path: &Path) -> Result<SourceFile, NoSource> {
        let trace = self.backend.replay().map(|replay| replay.trace());
        let copy = trace.and_then(|trace| read(&trace.source(path)?));
        let mut copy = copy.map(|(bytes, _)| SourceFile { bytes, recorded: true });
        // This spares reading the line tables, which takes seconds for a large program.
        if let Some(checked) = copy.take_if(|_| trace.is_some_and(Trace::has_checked_sources)) {
            return Ok(checked);
        }
        let builds = self.symbols().built_sources();
        let builds: Vec<_> =
            builds.filter(|(_, source)| Path::new(&*source.path.to_string_lossy()) == path).collect();
        let matches = |bytes: &[u8]| builds.iter().filter_map(|(_, source)| source.matches(bytes)).min();
        let had_changed = trace.is_some_and(|trace| trace.source_had_changed(path));
        let mut lack = if had_changed || copy.is_some() { NoSource::Changed } else { NoSource::Missing };
        if let Some(copy) = copy.filter(|copy| matches(&copy.bytes) != Some(false)) {
            return Ok(copy);
        }

        let exact = builds.first().map_or(path, |(_, source)| &source.path);
        let built = builds.iter().filter_map(|(module, _)| build_time(module, trace)).min();
        let moved = self.options.source_map.iter();
        let moved = moved.filter_map(|(from, to)| Some((to.join(exact.strip_prefix(from).ok()?), true)));
        for (place, is_mapped) in moved.chain([(exact.to_owned(), false)]) {
            let Some((bytes, about)) = read(&place) else { continue };
            let is_new = |time: io::Result<SystemTime>| {
                time.ok().zip(built).is_some_and(|(time, built)| is_newer_than_build(time, built))
            };
            let seems_changed = match is_mapped {
                false => had_changed || is_new(about.modified()),
                // A folder that is mapped to itself is the user's word for what only looks newer.
                true if place.canonicalize().ok() == exact.canonicalize().ok() => false,
                // All of a fresh checkout is newer than the build, so only an older file's time tells.
                true => is_new(about.modified()) && about.created().is_ok() && !is_new(about.created()),
            };
            if matches(&bytes).unwrap_or(!seems_changed) {
                return Ok(SourceFile { bytes, recorded: false });
            }
            lack = NoSource::Changed;
        }
        Err(lack)
    }

    /// `count` lines around `FILE:LINE`, `FILE`, `LINE` or a function, by default the frame's line.
    /// Only the program's own source files can be named.
    pub async fn read_source(
        &mut self,
        location: Option<&str>,
        count: u32,
        from: Viewpoint,
    ) -> Result<SourceExcerpt> {
        let position = self.seen_from(from).await?;
        let here = || match &position.path {
            Some(path) => Ok(PathBuf::from(path)),
            None => bail!("{} has no debug info; try `disassemble`, or rebuild with -g", position.site),
        };
        let (path, line) = match location.map(|text| (text, text.parse::<u32>())) {
            None => (here()?, position.line.unwrap_or(1)),
            Some((_, Ok(line))) => (here()?, line),
            Some((text, Err(_))) => {
                self.find_source(text).map_err(|error| self.with_near_locations(text, error))?
            }
        };
        let file = self.find_source_file(&path).map_err(|lack| {
            let path = path.display();
            SessionError::Invalid(match lack {
                NoSource::Missing => format!("cannot find {path}; if it has moved, give --source-map FROM=TO"),
                NoSource::Changed => format!(
                    "{path} changed after the build; rebuild, or give --source-map FROM=TO with the sources as they were"
                ),
            })
        })?;
        let text = String::from_utf8_lossy(&file.bytes);
        let first = line.saturating_sub(count / 2).max(1);
        let numbered = (1..).zip(text.lines()).skip(first as usize - 1).take(count as usize);
        let lines: Vec<_> = numbered.map(|(line, text)| SourceLine { line, text: text.to_owned() }).collect();
        if lines.is_empty() {
            bail!("{} has {} lines; ask for some of those", base_name(&path), text.lines().count());
        }
        Ok(SourceExcerpt { path: path.to_string_lossy().into_owned(), line, recorded: file.recorded, lines })
    }

    fn find_source(&self, location: &str) -> Result<(PathBuf, u32)> {
        let symbols = self.symbols();
        let with_line = location.rsplit_once(':').and_then(|(file, line)| Some((file, line.parse().ok()?)));
        let (name, line) = with_line.unwrap_or((location, 1));
        let file = symbols.user_source_files().into_iter().find(|path| path.ends_with(name));
        let function = || {
            let functions =
                symbols.lookup(location).into_iter().filter(|symbol| symbol.kind == SymbolKind::Function);
            let mut starts =
                functions.filter_map(|symbol| symbols.frames(symbol.range.start, symbol.alive.start).pop());
            starts.find_map(|frame| Some((frame.path?.into(), frame.line?)))
        };
        let inlined =
            || symbols.inlined_copies(location).pop().map(|it| (it.source.0.to_path_buf(), it.source.1));
        file.map(|path| (path.to_path_buf(), line)).or_else(function).or_else(inlined).ok_or_else(|| {
            invalid!("`{name}` is none of the program's source files or functions; give FILE:LINE")
        })
    }
}

fn read(path: &Path) -> Option<(Vec<u8>, Metadata)> {
    let about = path.metadata().ok().filter(|about| about.is_file() && about.len() <= MAX_SOURCE_BYTES)?;
    Some((std::fs::read(path).ok()?, about))
}

/// The latest time at which a module can have been built. The times of a trace's copies are their own.
fn build_time(module: &ModuleSpec, trace: Option<&Trace>) -> Option<SystemTime> {
    let modified = |file: &Path| file.metadata().and_then(|about| about.modified()).ok();
    let Some(trace) = trace else { return modified(&module.file) };
    let recorded = UNIX_EPOCH + Duration::from_nanos(trace.invocation().started);
    Some(modified(&module.original).map_or(recorded, |built| built.min(recorded)))
}

impl Answer for SourceExcerpt {
    fn sentence(&self) -> String {
        format!("Read the source around {}:{}.", base_name(Path::new(&self.path)), self.line)
    }
}

impl Display for SourceExcerpt {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.lines.iter().try_for_each(|SourceLine { line, text }| {
            writeln!(f, "{} {line:>4}  {text}", if *line == self.line { "=>" } else { "  " })
        })
    }
}
