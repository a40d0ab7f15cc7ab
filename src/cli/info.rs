//! `raconteur info`.

use std::collections::HashSet;
use std::io::{self, Write};
use std::time::Duration;

use clap::Args;
use color_eyre::Result;
use indicatif::{HumanBytes, HumanCount, HumanDuration};
use raconteur_core::model::{Pid, Tick};
use raconteur_core::trace::{Ending, FileRole, StreamInfo, Trace, default_stream, trace_size};
use raconteur_session::recording::{RunOutcome, command_line, cut_short};
use serde_json::{Value, json};

use super::output::{Format, SCHEMA_VERSION, print_json, print_table};
use super::target::TraceArg;

#[derive(Debug, Args)]
pub struct InfoArgs {
    #[command(flatten)]
    trace: TraceArg,
    /// How to print it
    #[arg(long, value_enum, default_value_t)]
    format: Format,
}

pub fn run(args: &InfoArgs) -> Result<()> {
    let trace = args.trace.open()?;
    match args.format {
        Format::Text => print_text(&trace),
        Format::Json => Ok(print_json(&describe(&trace)?)?),
    }
}

pub fn ending_json(ending: &Ending) -> Value {
    let (code, signal) = match ending {
        Ending::Exited { status } => (Some(*status), None),
        Ending::Killed(info) => (None, Some(info.signal.to_string())),
        _ => (None, None),
    };
    let outcome = RunOutcome(ending);
    json!({"status": outcome.status(), "code": code, "signal": signal, "text": outcome.to_string()})
}

pub fn argv_json(argv: &[Vec<u8>]) -> Value {
    argv.iter().map(|argument| String::from_utf8_lossy(argument)).collect()
}

/// Each process as the last program that it ran, with its parent.
fn processes(trace: &Trace) -> Vec<(&StreamInfo, Option<Pid>)> {
    let parent_of = |stream: &StreamInfo| {
        let mut ancestors = std::iter::successors(stream.parent(), |id| trace.stream(*id).ok()?.parent());
        ancestors
            .find_map(|id| Some(trace.stream(id).ok()?.header.pid).filter(|pid| *pid != stream.header.pid))
    };
    let last_programs = trace.streams().iter().filter(|stream| !matches!(stream.ending, Ending::Exec { .. }));
    last_programs.map(|stream| (stream, parent_of(stream))).collect()
}

fn duration(trace: &Trace) -> Duration {
    let end = Duration::from_nanos(trace.streams().iter().map(|stream| stream.end_time).max().unwrap_or(0));
    end.saturating_sub(trace.cut_at().unwrap_or_default())
}

/// Those of a forked process's parent count once.
fn snapshots(trace: &Trace) -> usize {
    let own = |stream: &StreamInfo| {
        let inherited = |tick| stream.forked_from().is_some() && tick <= stream.first_tick();
        trace.snapshots(stream.id).iter().filter(|snapshot| !inherited(snapshot.at.tick)).count()
    };
    trace.streams().iter().map(own).sum()
}

/// Where a trace that lacks the run's beginning starts.
fn late_start(trace: &Trace) -> Option<String> {
    let (opened, cut) = (default_stream(trace), trace.cut_at());
    let tick = trace.first_snapshot(opened).map(|first| format!(", at tick {}", HumanCount(first.at.tick.0)));
    let time = cut.map(|cut| format!(", {:.2} s into the recording", cut.as_secs_f64()));
    trace
        .starts_late()
        .then(|| format!("in the middle of the run{}{}", tick.unwrap_or_default(), time.unwrap_or_default()))
}

fn total_ticks(trace: &Trace) -> u64 {
    trace.streams().iter().map(StreamInfo::own_ticks).fold(0, u64::saturating_add)
}

fn describe(trace: &Trace) -> Result<Value> {
    let (invocation, opened) = (trace.invocation(), trace.stream(default_stream(trace))?);
    let process = |(stream, parent): (&StreamInfo, _)| {
        Ok(json!({
            "pid": stream.header.pid,
            "parent": parent,
            "executable": trace.file(stream.header.executable)?.original.to_string_lossy(),
            "argv": argv_json(&stream.header.argv),
            "first_tick": trace.start_of(stream.id),
            "ticks": stream.end,
            "exit": ending_json(&stream.ending),
        }))
    };
    let role = |role| match role {
        FileRole::Mapped => "binary",
        FileRole::Source => "source",
        FileRole::DebugInfo => "debug-info",
    };
    let files = trace.files()?.into_iter();
    let files = files.map(|file| json!({"path": file.original.to_string_lossy(), "role": role(file.role)}));
    Ok(json!({
        "schema_version": SCHEMA_VERSION,
        "trace": trace.path().to_string_lossy(),
        "format": trace.format(),
        "recorder": invocation.recorder,
        "program": invocation.program.to_string_lossy(),
        "argv": argv_json(&invocation.argv),
        "cwd": invocation.cwd.to_string_lossy(),
        "recorded_at": Duration::from_nanos(invocation.started).as_secs(),
        "duration_ms": duration(trace).as_millis() as u64,
        "size": trace_size(trace.path()),
        "exit": ending_json(trace.ending()),
        "cut_short": cut_short(trace).is_some(),
        "pid": opened.header.pid,
        "starts_late": trace.starts_late(),
        "first_tick": trace.start_of(opened.id),
        "ticks": opened.end,
        "total_ticks": total_ticks(trace),
        "snapshots": snapshots(trace),
        "processes": processes(trace).into_iter().map(process).collect::<Result<Vec<_>>>()?,
        "chaos": invocation.chaos,
        "cpu_features": invocation.cpu.features,
        "notices": trace.notices(),
        "files": files.collect::<Vec<_>>(),
    }))
}

fn print_text(trace: &Trace) -> Result<()> {
    let invocation = trace.invocation();
    let files = trace.files()?;
    let count = |role| {
        files.iter().filter(|file| file.role == role).map(|file| &file.local).collect::<HashSet<_>>().len()
    };
    let (binaries, sources) = (count(FileRole::Mapped), count(FileRole::Source));
    let (ticks, seconds) = (HumanCount(total_ticks(trace)), duration(trace).as_secs_f64());
    let size = HumanBytes(trace_size(trace.path()));
    let mut facts = vec![
        ("Trace", trace.path().display().to_string()),
        ("Command", command_line(&invocation.argv)),
        ("Folder", invocation.cwd.display().to_string()),
        ("Recorded", format!("{} ago by raconteur {}", HumanDuration(invocation.age()), invocation.recorder)),
    ];
    facts.extend(late_start(trace).map(|start| ("Starts", start)));
    facts.extend([
        ("Ended", RunOutcome(trace.ending()).to_string()),
        ("Length", format!("{ticks} ticks in {seconds:.2} s")),
        ("Size", format!("{size} (binaries: {binaries}, source files: {sources})")),
    ]);
    facts.extend(
        Some(snapshots(trace)).filter(|&count| count > 0).map(|count| ("Snapshots", count.to_string())),
    );
    facts.extend(invocation.chaos.map(|seed| ("Chaos seed", seed.to_string())));
    let early = cut_short(trace).filter(|ending| *ending != trace.ending());
    facts.extend(early.map(|ending| ("Note", format!("A process was {}.", RunOutcome(ending)))));
    facts.extend(trace.notices().iter().map(|notice| ("Note", notice.clone())));
    print_table(&facts.into_iter().map(|(label, text)| [label.into(), text]).collect::<Vec<_>>())?;
    writeln!(io::stdout())?;

    let opened = default_stream(trace);
    let mut rows = vec![["", "PID", "PARENT", "TICKS", "ENDED", "COMMAND"].map(String::from)];
    rows.extend(processes(trace).into_iter().map(|(stream, parent)| {
        [
            if stream.id == opened { "*" } else { "" }.into(),
            stream.header.pid.to_string(),
            parent.map_or("-".into(), |pid| pid.to_string()),
            match trace.start_of(stream.id) {
                Tick::ZERO => stream.end.to_string(),
                start => format!("{start}..{}", stream.end),
            },
            RunOutcome(&stream.ending).to_string(),
            command_line(&stream.header.argv),
        ]
    }));
    print_table(&rows)?;
    if rows.len() > 2 {
        writeln!(io::stdout(), "\nThe trace opens on the process marked *; --pid chooses another.")?;
    }
    Ok(())
}
