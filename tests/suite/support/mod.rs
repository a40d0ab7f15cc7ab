//! What the tests share: a private folder to work in, a compiler, and the `raconteur` binary.

pub mod rr;
mod run;
pub mod terminal;

use std::ffi::OsStr;
use std::fs;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::time::{Duration, Instant};

pub use run::{Ran, Run};

/// Generous, so that only a hang reaches it, however loaded the machine is.
pub const PATIENCE: Duration = Duration::from_secs(240);

pub const RACONTEUR: &str = env!("CARGO_BIN_EXE_raconteur");

/// A path in the repository.
pub fn repository(path: impl AsRef<Path>) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join(path)
}

/// Whether `program` is on PATH. If not, says that the test is skipped.
pub fn has_or_skip(program: &str) -> bool {
    let found = which::which(program).is_ok();
    if !found {
        skip(&format!("{program} is not installed"));
    }
    found
}

/// Says that this test is skipped and why, past the harness's capture of output.
pub fn skip(why: &str) {
    use std::io::Write;
    let thread = std::thread::current();
    let line = format!("SKIPPED {}: {why}\n", thread.name().unwrap_or("a test"));
    std::io::stderr().write_all(line.as_bytes()).unwrap();
}

/// Checks a JSON document against a JSON Schema, and the schema against the standard.
#[track_caller]
pub fn assert_conforms(schema: &serde_json::Value, document: &serde_json::Value) {
    let (mut compiler, mut schemas) = (boon::Compiler::new(), boon::Schemas::new());
    compiler.add_resource("urn:schema", schema.clone()).unwrap();
    let index = compiler.compile("urn:schema", &mut schemas).unwrap();
    if let Err(error) = schemas.validate(document, index) {
        panic!("{error:#}\nin {:.2000}", document.to_string());
    }
}

/// Polls until `probe` gives something.
#[track_caller]
pub fn wait_for<T>(what: &str, mut probe: impl FnMut() -> Option<T>) -> T {
    let start = Instant::now();
    loop {
        if let Some(found) = probe() {
            return found;
        }
        assert!(start.elapsed() < PATIENCE, "gave up waiting for {what}");
        std::thread::sleep(Duration::from_millis(10));
    }
}

/// A temporary folder that is the working folder, the home and the trace store of what runs in it.
pub struct Sandbox(tempfile::TempDir);

impl Sandbox {
    pub fn new() -> Sandbox {
        let sandbox = Sandbox(tempfile::Builder::new().prefix("rcr-").tempdir().unwrap());
        fs::create_dir(sandbox.path("tmp")).unwrap();
        sandbox
    }

    pub fn root(&self) -> &Path {
        self.0.path()
    }

    pub fn path(&self, name: impl AsRef<Path>) -> PathBuf {
        self.root().join(name)
    }

    pub fn write(&self, name: impl AsRef<Path>, contents: impl AsRef<[u8]>) -> PathBuf {
        let path = self.path(name);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(&path, contents).unwrap();
        path
    }

    /// Writes a file that may be executed.
    pub fn script(&self, name: &str, contents: impl AsRef<[u8]>) -> PathBuf {
        // Through a child: a file that this process has open while another test forks is "busy".
        let draft = self.write(format!("{name}.draft"), contents);
        self.command("install").args(["-m", "755"]).arg(&draft).arg(name).succeeds();
        fs::remove_file(draft).unwrap();
        self.path(name)
    }

    /// Compiles with `-g` and `flags` to a program in the sandbox that has the source's stem.
    #[track_caller]
    pub fn compile(&self, compiler: &str, source: &Path, flags: &[&str]) -> PathBuf {
        let program = self.path(source.file_stem().unwrap());
        self.command(compiler).arg("-g").arg(source).arg("-o").arg(&program).args(flags).succeeds();
        program
    }

    /// Compiles a C or C++ file of the repository, such as `acceptance/uaf.c`, with gcc.
    #[track_caller]
    pub fn build(&self, source: &str, flags: &[&str]) -> PathBuf {
        self.compile(if source.ends_with(".c") { "gcc" } else { "g++" }, &repository(source), flags)
    }

    /// Writes `code` to `NAME.c` and compiles it with gcc.
    #[track_caller]
    pub fn build_c(&self, name: &str, code: &str, flags: &[&str]) -> PathBuf {
        self.compile("gcc", &self.write(format!("{name}.c"), code), flags)
    }

    /// The variables that keep raconteur inside the sandbox, and the same on every machine.
    pub fn environment(&self) -> Vec<(&'static str, PathBuf)> {
        vec![
            ("RACONTEUR_TRACES", self.path("store")),
            ("XDG_CACHE_HOME", self.path("home/cache")),
            ("XDG_CONFIG_HOME", self.path("home/config")),
            ("XDG_DATA_HOME", self.path("home/data")),
            ("XDG_STATE_HOME", self.path("home/state")),
            ("TMPDIR", self.path("tmp")),
            // A program that prints its own backtrace spends most of its run on that.
            ("RUST_BACKTRACE", "0".into()),
        ]
    }

    /// A command that runs in the sandbox with an empty stdin. See [`Run`] for running it.
    pub fn command(&self, program: impl AsRef<OsStr>) -> Command {
        let mut command = Command::new(program);
        command.current_dir(self.root()).envs(self.environment()).stdin(Stdio::null());
        command
    }

    /// `raconteur ARGS`, to which more can be added.
    pub fn raconteur(&self, args: &[&str]) -> Command {
        let mut command = self.command(RACONTEUR);
        command.args(args);
        command
    }

    /// Records a program, however it ends, to a new trace.
    #[track_caller]
    pub fn record(&self, program: impl AsRef<OsStr>, args: &[&str]) -> PathBuf {
        let trace = (0..).map(|n| self.path(format!("trace-{n}"))).find(|path| !path.exists()).unwrap();
        let ran = self
            .raconteur(&["record", "--backend", rr::backend(), "-o"])
            .arg(&trace)
            .arg("--")
            .arg(program)
            .args(args)
            .run();
        assert!(!(125..=127).contains(&ran.status), "recording failed: {ran:#?}");
        trace
    }
}

/// A process of the test's own, ended with it.
pub struct Started(pub Child);

impl Drop for Started {
    fn drop(&mut self) {
        _ = self.0.kill();
        _ = self.0.wait();
    }
}
