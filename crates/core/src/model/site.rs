//! Places in a program, as people and scripts name them.

use std::borrow::Cow;
use std::fmt;
use std::path::Path;
use std::sync::Arc;

use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde::{Deserialize, Serialize};

use super::{GuestAddr, ThreadId};

/// A place in the code: `uaf.c:18`, or `libfoo.so+0x11a9` where there is no debug info, or a bare
/// address outside every module. In JSON it is that string. Cloning is cheap.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(transparent)]
pub struct Site(Arc<str>);

impl Site {
    /// A source line, named by its file's base name.
    pub fn at_line(file: &Path, line: u32) -> Site {
        Site(format!("{}:{line}", base_name(file)).into())
    }

    /// An address in a module with no debug info, as `objdump` would number it.
    pub fn in_module(module: &Path, offset: u64) -> Site {
        Site(format!("{}+{offset:#x}", base_name(module)).into())
    }

    /// Code that belongs to no module.
    pub fn at_address(address: GuestAddr) -> Site {
        Site(address.to_string().into())
    }

    /// Stands for a line that ran before the trace starts, and so is not known.
    pub fn before_trace() -> Site {
        Site("(before the trace)".into())
    }

    /// The site as it is printed.
    pub fn as_str(&self) -> &str {
        &self.0
    }
}

fn base_name(path: &Path) -> Cow<'_, str> {
    path.file_name().unwrap_or(path.as_os_str()).to_string_lossy()
}

impl fmt::Display for Site {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&self.0)
    }
}

impl fmt::Debug for Site {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

impl JsonSchema for Site {
    fn schema_name() -> Cow<'static, str> {
        "Site".into()
    }

    fn json_schema(_: &mut SchemaGenerator) -> Schema {
        json_schema!({ "type": "string", "description": "file:line, or module+0xOFFSET with no debug info" })
    }
}

/// One function of a call stack. An inlined function has a frame of its own.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct StackFrame {
    /// The demangled name, without parameters.
    pub function: Option<String>,
    /// Where this frame is, whether or not it is the user's code.
    pub site: Site,
    /// The source file, as it was when the program was built.
    pub path: Option<String>,
    /// The line in that file.
    pub line: Option<u32>,
    /// The instruction: the call, in every frame but the innermost.
    pub address: GuestAddr,
    /// The base name of the executable or library.
    pub module: Option<String>,
    /// Whether the compiler folded this function into the next frame's.
    pub inlined: bool,
    /// Whether this is the user's code, and not a library's.
    pub is_user: bool,
}

/// The innermost frame of the user's in a stack that is listed innermost first; failing that, the
/// innermost of all.
pub fn innermost_user_frame(stack: &[StackFrame]) -> Option<&StackFrame> {
    stack.iter().find(|frame| frame.is_user).or(stack.first())
}

/// A site in full.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Location {
    /// The site's source file.
    pub path: Option<String>,
    /// The site's line.
    pub line: Option<u32>,
    /// The function that holds the site.
    pub function: Option<String>,
    /// The thread that was running.
    pub thread: ThreadId,
    /// The call stack, innermost first, library frames included.
    pub stack: Vec<StackFrame>,
}
