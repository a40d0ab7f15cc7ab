//! `raconteur verify`.

use std::io::{self, Read, Write};
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use clap::{Args, ValueHint};
use color_eyre::Result;
use raconteur_core::model::Claim;
use raconteur_core::{text, tools};
use raconteur_session::{Session, Target, claims_in};

use super::exit::{WrongCall, wrong_call};
use super::output::{Format, print_json};
use super::runtime::interruptible;
use super::session::{SessionArgs, with_session};
use super::target::TargetArgs;
use super::values::open_or_stdin;

const NOT_ALL_HOLD: u8 = 3;
const MAX_FILE_BYTES: u64 = 64 << 20;

#[derive(Debug, Args)]
pub struct VerifyArgs {
    /// A trace's folder, a packed trace or a name in the store
    #[arg(value_hint = ValueHint::AnyPath)]
    trace: PathBuf,
    /// JSON that holds claims, or - for stdin [default: those of the trace's report and marks]
    #[arg(value_hint = ValueHint::FilePath)]
    file: Option<PathBuf>,
    /// The process of the claims that name none, if not the one that crashed
    #[arg(long)]
    pid: Option<i32>,
    /// How to print the outcomes
    #[arg(long, value_enum, default_value_t)]
    format: Format,
    #[command(flatten)]
    session: SessionArgs,
}

pub fn run(args: &VerifyArgs) -> Result<ExitCode> {
    let claims = args.file.as_deref().map(read_claims).transpose()?;
    let flags =
        TargetArgs { target: Some(args.trace.clone().into()), pid: args.pid, ..TargetArgs::default() };
    let target @ Some(Target::Trace(_)) = args.session.resolve(&flags)? else {
        let why = "claims are about one recording; name its trace, which `raconteur traces` lists";
        return wrong_call(why);
    };
    tools::GDB.find()?;
    let target = flags.prepare(target, args.session.jobs)?;
    let verify = async |session: &mut Session| match claims {
        Some(claims) => Ok(session.verify_named(claims).await?),
        None => {
            session.report().await?;
            Ok(session.verify_known().await?)
        }
    };
    let options = args.session.options(&flags);
    let verification = interruptible("Checking", |progress| with_session(target, options, progress, verify))?;
    match args.format {
        Format::Text => write!(io::stdout(), "{verification}")?,
        Format::Json => print_json(&verification)?,
    }
    Ok(if verification.all_hold { ExitCode::SUCCESS } else { NOT_ALL_HOLD.into() })
}

fn read_claims(path: &Path) -> Result<Vec<(Option<String>, Claim)>, WrongCall> {
    let read = || {
        let text = io::read_to_string(text::decode(open_or_stdin(path)?).take(MAX_FILE_BYTES + 1))?;
        let is_whole = text.len() as u64 <= MAX_FILE_BYTES;
        if is_whole { Ok(text) } else { Err(io::Error::other("it is over the limit of 64 MiB")) }
    };
    read().map_err(|error| error.to_string()).and_then(|text| claims_in(&text)).map_err(|why| {
        let (path, example) = (path.display(), r#"[{"tick": 90977, "expr": "n", "value": "3"}]"#);
        WrongCall(format!("cannot use {path}: {why}; give a report, an export, or a list such as {example}"))
    })
}
