//! The buggy programs that come with raconteur.

use std::fs;
use std::process::Command;

use raconteur_core::scratch::ScratchDir;
use raconteur_core::trace::{TraceError, create_private_folders};
use raconteur_core::{config, tools};
use raconteur_session::recording::{Program, RecordingError};

/// A program with one bug, whose source is in the binary.
#[derive(Clone, Copy, Debug)]
pub struct Demo {
    pub name: &'static str,
    pub description: &'static str,
    file: &'static str,
    source: &'static str,
}

macro_rules! demo {
    ($name:literal, $extension:literal, $description:literal) => {
        Demo {
            name: $name,
            description: $description,
            file: concat!($name, $extension),
            source: include_str!(concat!("../acceptance/", $name, $extension)),
        }
    };
}

/// The first is the default.
pub const DEMOS: [Demo; 7] = [
    demo!("uaf", ".c", "A use-after-free: a frame buffer is drawn after it was dropped"),
    demo!("hashmap_uaf", ".c", "A pointer to a hash map's entry is kept across a rehash"),
    demo!("uaf_reuse", ".c", "A freed chunk is handed out again, and text becomes a callback"),
    demo!("cxx_uaf", ".cpp", "A deleted C++ widget keeps the focus"),
    demo!("double_free", ".c", "An error path and the clean-up both free a request's body"),
    demo!("fmtstr", ".c", "A visitor's words are passed to printf as its format"),
    demo!("stackov", ".c", "A long name runs over a buffer on the stack"),
];

/// Distributions differ in their defaults, and each demo should fail in the same way on all.
const FLAGS: [&str; 6] = ["-g", "-O0", "-w", "-pthread", "-fstack-protector-strong", "-U_FORTIFY_SOURCE"];

const RACE: Demo = Demo {
    name: "race",
    description: "Two threads update a balance, and one deposit is lost",
    file: "race.c",
    source: include_str!("../lessons/race.c"),
};

const SEATS: Demo = Demo {
    name: "seats",
    description: "Two threads count seats, one with no lock, and the count comes out right",
    file: "seats.c",
    source: include_str!("../lessons/seats.c"),
};

const WAGES: Demo = Demo {
    name: "wages",
    description: "A week's wages are added up, and one total is too small",
    file: "wages.c",
    source: include_str!("../lessons/wages.c"),
};

impl Demo {
    /// A demo, or a program that only lessons use.
    pub fn for_lesson(name: &str) -> Option<Demo> {
        DEMOS.into_iter().chain([RACE, SEATS, WAGES]).find(|demo| demo.name == name)
    }

    /// Compiles it in the user's cache folder, where the source stays for a look.
    pub fn build(&self) -> Result<Program, RecordingError> {
        let compiler =
            if self.file.ends_with(".c") { tools::C_COMPILER } else { tools::CXX_COMPILER }.find()?;
        let cache = config::own_folders().ok_or(RecordingError::NoStore)?;
        let folder = cache.cache_dir().join("demos");
        create_private_folders(&folder).map_err(RecordingError::moved_by("XDG_CACHE_HOME"))?;

        // Each file appears by a rename, so that two demos at once do not meet half of one.
        let failed = TraceError::io("write to", &folder);
        let drafts = ScratchDir::new_in(&folder).map_err(&failed)?;
        let (draft, program) = (drafts.path().join(self.name), folder.join(self.name));
        let source = folder.join(self.file);
        fs::write(&draft, self.source).and_then(|()| fs::rename(&draft, &source)).map_err(&failed)?;
        let mut command = Command::new(&compiler);
        command.current_dir(&folder).args(FLAGS).args([self.file, "-o"]).arg(&draft);
        let refused = |said: &str| RecordingError::Build { compiler: compiler.clone(), said: said.into() };
        let output = command.output().map_err(|error| refused(&error.to_string()))?;
        if !output.status.success() {
            let stderr = String::from_utf8_lossy(&output.stderr);
            return Err(refused(stderr.lines().next().unwrap_or("no message")));
        }
        fs::rename(&draft, &program).map_err(&failed)?;
        Program::find(program.as_os_str(), &[])
    }
}
