//! Real servers on loopback, under the load of one client that checks every answer.

mod client;
mod server;

use std::io::{BufRead, BufReader};
use std::path::Path;
use std::process::Stdio;
use std::thread::sleep;
use std::time::{Duration, Instant};

use color_eyre::Result;
use color_eyre::eyre::{OptionExt, ensure};
use raconteur_core::trace::trace_size;
use serde_json::Value;

use crate::bench::{Bench, RACONTEUR};
use crate::proc;
use client::{Load, ask_redis};
use server::Server;

const PHASE: Duration = Duration::from_secs(3);
const MIB: u64 = 1 << 20;

/// Attaches to each server for a while, and lets go again.
pub fn attaching(bench: &Bench, _: u64) -> Result<()> {
    println!(
        "| server | resident | failed requests | longest wait | requests a second, recorded | and afterwards |"
    );
    println!("|---|---|---|---|---|---|");
    for start in [Server::large_redis, Server::nginx, Server::python, Server::node] {
        let Some(server) = start(bench)? else { continue };
        let (load, pid) = (Load::start(&server), server.pid());
        let rate = || {
            let before = load.answered();
            sleep(PHASE);
            (load.answered() - before) as f64
        };
        // The first phase warms a JIT up.
        let (_, native) = (rate(), rate());
        let (process, seconds) = (pid.to_string(), (PHASE.as_secs() + 1).to_string());
        let mut record = bench.command(&[RACONTEUR, "record", "--attach", &process, "--for", &seconds]);
        let mut recorder = record.stderr(Stdio::piped()).spawn()?;
        let mut said = BufReader::new(recorder.stderr.take().ok_or_eyre("no pipe")?).lines();
        // Its first line says that recording has begun.
        let first = said.next().transpose()?;
        let recorded = rate();
        ensure!(recorder.wait()?.success(), "attaching failed: {first:?} {:?}", Vec::from_iter(said));
        let afterwards = rate();
        let (resident, outcome) = (proc::number(pid, "status", "VmRSS:") >> 10, load.stop());
        bench.run(&[RACONTEUR, "replay", "-a"], &[])?;
        println!(
            "| {} | {resident} MiB | {} of {} | {} ms | {:.2}x | {:.2}x |",
            server.name,
            outcome.failed,
            outcome.answered + outcome.failed,
            outcome.longest.as_millis(),
            recorded / native,
            afterwards / native,
        );
    }
    Ok(())
}

/// Keeps redis under `--last 200M` for `minutes`, and then makes its module crash.
pub fn flight_recorder(bench: &Bench, minutes: u64) -> Result<()> {
    let trace = bench.path("flight");
    let recorder = [RACONTEUR, "record", "--last", "200M", "-o", &trace, "--"];
    let Some(mut server) = Server::redis_with_module(bench, &recorder)? else { return Ok(()) };
    let (load, began) = (Load::start(&server), Instant::now());
    println!("| until | requests | most on disk | the recorder's most memory |\n|---|---|---|---|");
    for fifth in 1..=5 {
        let (until, mut disk, mut memory) = (Duration::from_secs(12 * minutes * fifth), 0, 0);
        while began.elapsed() < until {
            disk = disk.max(trace_size(Path::new(&trace)));
            memory = memory.max(proc::number(server.pid(), "status", "RssAnon:"));
            sleep(Duration::from_millis(20));
        }
        println!(
            "| {} s | {} | {} MiB | {} MiB |",
            until.as_secs(),
            load.answered(),
            disk / MIB,
            memory >> 10
        );
    }
    ask_redis(server.port, "session.close")?;
    sleep(Duration::from_secs(1));
    let outcome = load.stop();
    ensure!(ask_redis(server.port, "session.user").is_err(), "the server did not crash");
    server.wait()?;

    let began = Instant::now();
    let report: Value =
        serde_json::from_str(&bench.output(&[RACONTEUR, "report", &trace, "--format", "json"])?)?;
    let seconds = began.elapsed().as_secs_f64();
    println!(
        "\n{} requests failed, and the longest took {} ms.",
        outcome.failed,
        outcome.longest.as_millis()
    );
    println!("The trace has {} MiB. Its report took {seconds:.0} s:", trace_size(Path::new(&trace)) / MIB);
    println!("{} {}\n{}", report["bug"], report["sites"], report["summary"]);
    Ok(())
}
