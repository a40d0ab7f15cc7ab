//! How long a person waits: for the report, for a question about the whole run, and for a move.

use color_eyre::Result;
use color_eyre::eyre::ensure;

use crate::bench::{Bench, RACONTEUR, ratio};
use crate::exec::{Exec, scattered_seeks};
use crate::long_run::LongRun;
use crate::workloads;

pub fn reports(bench: &Bench, scale: u64) -> Result<()> {
    println!("| crash to report | `report` | over `valgrind` (memcheck) |");
    println!("|---|---|---|");
    for (name, program) in workloads::buggy_programs(bench, scale)? {
        let memcheck = bench.best_of_if_installed(&["valgrind", "-q"], &program)?;
        let mut words = vec![RACONTEUR, "report", "--format", "json", &program[0], "--"];
        words.extend(program[1..].iter().map(String::as_str));
        let report = bench.least(|| {
            let began = std::time::Instant::now();
            ensure!(bench.output(&words)?.contains("\"use-after-free\""), "the bug of {name} was not found");
            Ok(began.elapsed().as_secs_f64())
        })?;
        let over_memcheck = memcheck.map_or("-".into(), |memcheck| ratio(Some(report), memcheck));
        println!("| {name} | {report:.2} s | {over_memcheck} |");
    }
    Ok(())
}

pub fn questions(bench: &Bench, scale: u64) -> Result<()> {
    println!("| question about the whole run | time | over a plain replay |");
    println!("|---|---|---|");
    let busy = bench.record(&workloads::busy(bench, scale)?)?;
    let sorting = bench.record(&workloads::sorting(bench, 10 * scale)?)?;
    let query = bench.record(&workloads::query(scale))?;
    let postings = bench.record(&workloads::postings(bench, scale)?)?;
    let log = "log postings.c:19 entry, amount, to->balance";
    let condition = format!("break busy.c:8 if i == {}", 1_000_000 * scale - 1);
    let (one_core, all_cores): (&[&str], &[&str]) = (&["--jobs", "1"], &[]);
    for (name, (trace, replay), options, preparation, question) in [
        ("heap events, sqlite3", &query, all_cores, "when", "heap_history --limit 1"),
        ("heap events, a loop of allocations", &busy, all_cores, "when", "heap_history --limit 1"),
        ("`calls malloc`, that loop", &busy, all_cores, "when", "calls malloc --limit 1"),
        ("`log` of three integers, a million hits", &postings, all_cores, "when", log),
        ("`history` of a million writes", &postings, all_cores, "when", "history seed"),
        ("a condition that is false until the last turn", &busy, all_cores, &condition, "cont"),
        ("a watchpoint, `--jobs 1`", &sorting, one_core, "watch result", "cont"),
        ("a watchpoint", &sorting, all_cores, "watch result", "cont"),
    ] {
        let time = bench.least(|| {
            let mut exec = Exec::open(bench, trace, options)?;
            exec.time(&[preparation, "seek start"])?;
            exec.time(&[question])
        })?;
        println!("| {name} | {time:.2} s | {} |", ratio(Some(time), *replay));
    }
    Ok(())
}

/// Each move is followed by the stack and the locals, as in the UI.
pub fn moves(bench: &Bench, scale: u64) -> Result<()> {
    const MOVES: [&str; 5] = ["seek", "next", "rnext", "step", "rstep"];
    let LongRun { trace, replay, .. } = LongRun::of_sorting(bench, scale)?;
    let mut exec = Exec::open(bench, &trace, &[])?;
    let mut times = MOVES.map(|_| Vec::new());
    for seek in scattered_seeks(100) {
        for (times, name) in times.iter_mut().zip(MOVES) {
            times.push(exec.time(&[if name == "seek" { &seek } else { name }, "where", "locals"])? * 1000.0);
        }
    }
    println!("| move, in a replay of {replay:.1} s | median | 95th percentile | that, over a whole replay |");
    println!("|---|---|---|---|");
    for (mut times, name) in times.into_iter().zip(MOVES) {
        times.sort_by(f64::total_cmp);
        let [median, slow] = [50, 95].map(|percent| times[times.len() * percent / 100]);
        println!("| `{name}` | {median:.1} ms | {slow:.1} ms | {:.2}% |", slow / replay / 10.0);
    }
    Ok(())
}
