//! The longer runs whose cost is measured. None has a race.

use std::ffi::OsString;
use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use color_eyre::Result;

use crate::process::output;
use crate::program::{Build, Program};
use crate::{FOLDER, Options};

pub struct Workload {
    pub name: &'static str,
    pub command: Vec<OsString>,
}

type Prepare = fn(&Options) -> Result<Vec<OsString>>;

pub fn real_software(options: &Options) -> Result<Vec<Workload>> {
    let all: [(_, Prepare); 6] = [
        ("xz -T2", xz),
        ("Python's threads", |_| python()),
        ("rayon", |options| rust(options, "rayon_index")),
        ("tokio", |options| rust(options, "tokio_store")),
        ("particles.c", |options| c(options, "particles.c", &[])),
        ("striped_table.c", |options| c(options, "striped_table.c", &[])),
    ];
    prepare(options, &all)
}

pub fn growing_runs(options: &Options) -> Result<Vec<Workload>> {
    let all: [(_, Prepare); 3] = [
        ("10 rounds of 1 MiB", |options| c(options, "batches.c", &["10", "1024"])),
        ("100 rounds of 1 MiB", |options| c(options, "batches.c", &["100", "1024"])),
        ("10 rounds of 10 MiB", |options| c(options, "batches.c", &["10", "10240"])),
    ];
    prepare(options, &all)
}

fn prepare(options: &Options, all: &[(&'static str, Prepare)]) -> Result<Vec<Workload>> {
    let wanted = all.iter().filter(|(name, _)| name.contains(&options.filter));
    wanted.map(|&(name, prepare)| Ok(Workload { name, command: prepare(options)? })).collect()
}

fn xz(options: &Options) -> Result<Vec<OsString>> {
    let input = options.cache.join("requests.txt");
    let line = |n: u64| format!("GET /items/{} {} {}\n", n * n % 9973, 200 + n % 3, n * 7919 % 100_003);
    fs::write(&input, (0..50_000).map(line).collect::<String>())?;
    Ok(vec!["xz".into(), "-T2".into(), "--block-size=128KiB".into(), "--stdout".into(), input.into()])
}

fn python() -> Result<Vec<OsString>> {
    // `python3` may be a shell script that starts the interpreter.
    let interpreter = output(Command::new("python3").args(["-c", "import sys; print(sys.executable)"]))?;
    Ok(vec![interpreter.trim_end().into(), file("threads.py").into()])
}

fn rust(options: &Options, name: &str) -> Result<Vec<OsString>> {
    let (mut cargo, target) = (Command::new("cargo"), options.cache.join("crates"));
    cargo.args(["build", "--release", "--locked", "--bin", name, "--target-dir"]).arg(&target);
    output(cargo.current_dir(file("crates")))?;
    Ok(vec![target.join("release").join(name).into()])
}

fn c(options: &Options, name: &str, arguments: &[&str]) -> Result<Vec<OsString>> {
    let executable = Program::open(&file(name))?.build(options, 2, Build::ForValgrind)?;
    Ok(std::iter::once(executable.into()).chain(arguments.iter().map(Into::into)).collect())
}

fn file(name: &str) -> PathBuf {
    Path::new(FOLDER).join("workloads").join(name)
}
