//! Why a module's variables are unknown, so that a check that needs them can say what it missed.

use std::fmt;
use std::path::PathBuf;

/// One of the user's modules, some or all of whose stack variables cannot be read.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct UnknownVariables {
    pub module: PathBuf,
    pub cause: DebugInfoGap,
}

/// What is wrong with a module's debug info.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum DebugInfoGap {
    /// None of the user's code in it was built with `-g`, or it was stripped.
    Absent,
    /// It was built with `-g1` or `-gline-tables-only`.
    LinesOnly,
    Unreadable,
    /// A file that the module names is not to be found, or is of another build.
    MissingFile(PathBuf),
}

impl fmt::Display for UnknownVariables {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let module = self.module.file_name().unwrap_or(self.module.as_os_str()).display();
        write!(f, "The variables of {module} are unknown, since ")?;
        match &self.cause {
            DebugInfoGap::Absent => write!(f, "it has no debug info; build it with -g."),
            DebugInfoGap::LinesOnly => write!(f, "its debug info has only lines; build it with -g."),
            DebugInfoGap::Unreadable => write!(f, "its debug info is damaged; build it again."),
            DebugInfoGap::MissingFile(file) => write!(
                f,
                "{} is missing or is of another build; give the folder that has it with --debug-dir.",
                file.display()
            ),
        }
    }
}
