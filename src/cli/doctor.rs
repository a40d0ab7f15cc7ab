//! `raconteur doctor`: tries each thing that raconteur needs, for real.

use std::process::{Command, ExitCode, Stdio};

use clap::Args;
use color_eyre::Result;
use color_eyre::eyre::ensure;
use raconteur_core::model::Progress;
use raconteur_core::tools::{self, Tool};
use raconteur_core::trace::{Trace, create_private_folders};
use raconteur_session::recording::{self, Store};
use raconteur_session::{SessionOptions, Target, Viewpoint};
use serde::Serialize;
use serde_json::json;

use super::exit::FAILED;
use super::output::{Format, SCHEMA_VERSION, print_json, print_table};
use super::runtime::block_on;

const OLDEST_GDB: u32 = 11;

#[derive(Debug, Args)]
pub struct DoctorArgs {
    /// How to print the findings
    #[arg(long, value_enum, default_value_t)]
    format: Format,
}

#[derive(Serialize)]
struct Diagnostic {
    name: &'static str,
    ok: bool,
    required: bool,
    /// What was found, or what is wrong and the command that fixes it.
    detail: String,
}

/// What a check found, or what is wrong.
type Detail = std::result::Result<String, String>;

pub fn run(args: &DoctorArgs) -> Result<ExitCode> {
    let check = |name, required, detail: Detail| Diagnostic {
        name,
        required,
        ok: detail.is_ok(),
        detail: detail.unwrap_or_else(|problem| problem),
    };
    let for_demos = |problem| format!("only the demos need it; {problem}");
    let recorded = recording::try_recorder();
    let trace = recorded.as_ref().ok().map(|(trace, _)| trace);
    let replayed = recorded.as_ref().map(|_| "a program was recorded and replayed".to_owned());
    let for_values =
        |problem| format!("reports work, but variables, breakpoints and cores need it; {problem}");
    let checks = [
        check("ptrace", true, replayed.map_err(String::clone)),
        check("gdb", true, gdb(trace).map_err(for_values)),
        check("trace store", true, store()),
        check("C compiler", false, compiler(&tools::C_COMPILER, "c").map_err(for_demos)),
        check("C++ compiler", false, compiler(&tools::CXX_COMPILER, "c++").map_err(for_demos)),
        check("rr", false, rr()),
        check("attaching", false, recording::attaching_is_limited().map_or(Ok("allowed".into()), Err)),
    ];
    let ok = checks.iter().all(|check| check.ok || !check.required);
    match args.format {
        Format::Json => print_json(&json!({"schema_version": SCHEMA_VERSION, "ok": ok, "checks": checks}))?,
        Format::Text => print_table(&checks.map(|Diagnostic { name, ok, required, detail }| {
            let verdict = match (ok, required) {
                (true, _) => "ok",
                (false, true) => "FAILED",
                (false, false) => "missing",
            };
            [verdict.into(), name.into(), detail]
        }))?,
    }
    Ok(if ok { ExitCode::SUCCESS } else { FAILED.into() })
}

fn version(tool: &Tool) -> Detail {
    let path = tool.find().map_err(|error| error.to_string())?;
    let output = Command::new(&path).arg("--version").stdin(Stdio::null()).output();
    let output = output.ok().filter(|output| output.status.success()).map(|output| output.stdout);
    let line = String::from_utf8_lossy(&output.unwrap_or_default()).lines().next().map(String::from);
    let (path, title) = (path.display(), tool.title);
    line.ok_or_else(|| format!("{path} does not run; get {title} with: {}", tool.install_command()))
}

fn rr() -> Detail {
    let line =
        version(&tools::RR).map_err(|_| "not found; the built-in recorder does not need it".to_owned())?;
    recording::try_rr().map(|()| line)
}

/// With no `trace`, only its version can be checked.
fn gdb(trace: Option<&Trace>) -> Detail {
    let line = version(&tools::GDB)?;
    let major = line.rsplit(' ').find_map(|word| word.split('.').next()?.parse::<u32>().ok());
    if major < Some(OLDEST_GDB) || !line.contains("gdb") {
        let advice = "set RACONTEUR_GDB to one";
        return Err(format!("found \"{line}\", but gdb {OLDEST_GDB} or later is needed; {advice}"));
    }
    let Some(trace) = trace else { return Ok(format!("{line}; not tried, since nothing could be recorded")) };
    match block_on(look_through_gdb(trace.clone())) {
        Ok(true) => Ok(line),
        Ok(false) => Ok(format!("{line}; it shows no AVX registers, as when built without Expat")),
        Err(error) => Err(format!("{line} cannot read a recording ({error}); set RACONTEUR_GDB to another")),
    }
}

/// Has gdb read registers and memory of a replay. Gives whether it knows all the registers.
async fn look_through_gdb(trace: Trace) -> Result<bool> {
    let mut session = Target::Trace(trace).open(SessionOptions::default(), Progress::default()).await?;
    let innermost = Viewpoint::new(Some(0), None);
    let registers = session.registers(None).await?.registers;
    // They lie near the two ends of the block that gdb is sent.
    for name in ["rsp", "fs_base"] {
        let seen = session.address_of(&format!("(unsigned long) ${name}"), innermost).await?;
        ensure!(Some(&seen) == registers.get(name), "it takes ${name} for {seen}");
    }
    session.address_of("*(unsigned long *) $rsp", innermost).await?;
    let has_avx = session.evaluate("$ymm0", innermost).await?.value != "void";
    session.close().await;
    Ok(has_avx || !is_x86_feature_detected!("avx"))
}

/// A compiler with no C library's headers answers `--version` all the same.
fn compiler(tool: &Tool, language: &str) -> Detail {
    let line = version(tool)?;
    let path = tool.find().map_err(|error| error.to_string())?;
    let arguments = ["-x", language, "-fsyntax-only", "-include", "stdio.h", "/dev/null"];
    match Command::new(path).args(arguments).output() {
        Ok(output) if output.status.success() => Ok(line),
        _ => Err(format!("it cannot compile a program; complete it with: {}", tool.install_command())),
    }
}

fn store() -> Detail {
    let folder = Store::locate().map_err(|error| error.to_string())?.folder;
    if create_private_folders(&folder).is_ok() && tempfile::tempfile_in(&folder).is_ok() {
        return Ok(folder.display().to_string());
    }
    Err(format!("cannot write to {}; set RACONTEUR_TRACES to a folder of yours", folder.display()))
}
