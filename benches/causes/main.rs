//! Plants one-line mistakes in real code bases, and scores how often a tool names the mistaken function.
//!
//! `cargo bench --bench causes -- --help`. docs/causes.md has the method.

pub mod case;
pub mod codebase;
pub mod fit;
pub mod plant;
pub mod process;
pub mod rules;
pub mod score;
pub mod source;
pub mod tools;
pub mod tree;

use std::path::PathBuf;
use std::sync::Mutex;

use clap::Parser;
use color_eyre::Result;
use color_eyre::eyre::ensure;
use score::Scored;

#[derive(Parser)]
pub struct Options {
    /// Sets (tuning, held-out, long) or code bases
    #[arg(default_value = "held-out")]
    names: Vec<String>,
    /// Keep this many mistakes in each code base [default: as codebases.toml says]
    #[arg(long)]
    mistakes: Option<usize>,
    /// Another seed chooses other mistakes
    #[arg(long, default_value_t = 0)]
    seed: u64,
    /// Where programs, traces and the other tools' answers are kept
    #[arg(long, default_value = concat!(env!("CARGO_TARGET_TMPDIR"), "/causes"))]
    cache: PathBuf,
    /// Write a line of JSON for each case here [default: results.jsonl in the cache]
    #[arg(long)]
    results: Option<PathBuf>,
    /// The raconteur to score
    #[arg(long, default_value = env!("CARGO_BIN_EXE_raconteur"), value_parser = |it: &str| which::which(it))]
    raconteur: PathBuf,
    /// Work on this many code bases or cases at once. More than one disturbs the times
    #[arg(long, default_value_t = 1)]
    jobs: usize,
    /// Leave out gdb and Valgrind
    #[arg(long)]
    raconteur_only: bool,
    /// Leave out raconteur's reports, and only fill the cache
    #[arg(long)]
    no_reports: bool,
    /// Run Valgrind again, so that it is timed under the same load as raconteur
    #[arg(long)]
    time_again: bool,
    /// Score nothing, and fit the ranking's weights to these cases. Use it on the tuning set only
    #[arg(long)]
    fit: bool,
    /// `cargo bench` passes this.
    #[arg(long, hide = true)]
    bench: bool,
}

fn main() -> Result<()> {
    score::print(&run(&Options::parse())?);
    Ok(())
}

pub fn run(options: &Options) -> Result<Vec<Scored>> {
    let mut codebases = codebase::all()?;
    for name in &options.names {
        let is_known = codebases.iter().any(|it| [&it.name, &it.set].contains(&name));
        ensure!(is_known, "`{name}` is no set or code base: see benches/causes/codebases.toml");
    }
    codebases.retain(|it| options.names.contains(&it.name) || options.names.contains(&it.set));
    std::fs::create_dir_all(&options.cache)?;
    let cache = options.cache.canonicalize()?;

    let cases = in_parallel(options.jobs, codebases, |codebase| plant::cases(&codebase, options, &cache))?;
    let cases = cases.into_iter().flatten().collect();
    if options.fit {
        let planted =
            in_parallel(options.jobs, cases, |case| fit::Example::of_case(&options.raconteur, &case))?;
        let small = fit::small_programs(&options.raconteur, &cache)?;
        return fit::write_weights(&Vec::from_iter(planted.into_iter().flatten().chain(small)))
            .map(|()| Vec::new());
    }
    let mut results = in_parallel(options.jobs, cases, |case| score::score(case, options, &cache))?;
    results.sort_by(|a, b| a.case.folder.cmp(&b.case.folder));

    let lines = results.iter().map(|result| Ok(serde_json::to_string(result)? + "\n"));
    let file = options.results.clone().unwrap_or_else(|| cache.join("results.jsonl"));
    std::fs::write(file, lines.collect::<Result<String>>()?)?;
    Ok(results)
}

fn in_parallel<T: Send, U: Send>(
    jobs: usize,
    items: Vec<T>,
    work: impl Fn(T) -> Result<U> + Sync,
) -> Result<Vec<U>> {
    let items = Mutex::new(items.into_iter());
    let worker = || std::iter::from_fn(|| items.lock().ok()?.next()).map(&work).collect::<Result<Vec<_>>>();
    std::thread::scope(|scope| {
        let workers: Vec<_> = (0..jobs.max(1)).map(|_| scope.spawn(worker)).collect();
        let mut done = Vec::new();
        for worker in workers {
            done.extend(worker.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))?);
        }
        Ok(done)
    })
}
