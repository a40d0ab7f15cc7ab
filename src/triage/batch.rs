//! Triages a set of files in parallel, and sums up what changed.

use std::fs;
use std::num::NonZeroUsize;
use std::sync::Mutex;
use std::sync::atomic::{AtomicU64, Ordering};

use raconteur_core::model::Progress;
use raconteur_core::prose::count;
use raconteur_session::recording::command_line;

use super::background::{in_parallel, off_thread};
use super::bug::{InputOutcome, Presence};
use super::error::{Result, TriageError};
use super::examine::Examiner;
use super::inputs::{self, FoundInputs, InputFile};
use super::listing::ranked;
use super::options::{Fuzzer, TriageOptions};
use super::pipeline::{IfTaken, Pipeline, Processed};
use super::summary::TriageSummary;
use crate::sync::lock;

const MANY_FAILED_EXITS: u64 = 20;

/// Runs each input, investigates those that fail, and files them in the store by cause.
///
/// `progress` counts inputs. Cancelling it, or dropping the future, stops the work; what was finished
/// is kept, and is not done again. It must be used inside a tokio runtime.
pub async fn triage(mut options: TriageOptions, progress: Progress) -> Result<TriageSummary> {
    let jobs = options.jobs.or(std::thread::available_parallelism().ok()).map_or(1, NonZeroUsize::get);
    options.run.session = options.run.session.one_of(jobs);
    off_thread(&progress.clone(), move |stop| run_batch(&options, jobs, &progress, stop)).await
}

fn run_batch(
    options: &TriageOptions,
    jobs: usize,
    progress: &Progress,
    stop: &Progress,
) -> Result<TriageSummary> {
    if options.inputs.is_empty() && (options.run.command.is_empty() || !options.db.exists()) {
        return Err(TriageError::invalid("name the files or folders to triage, with --inputs"));
    }
    options.inputs.iter().try_for_each(|path| inputs::check(path).map(drop))?;
    let pipeline = Pipeline::new(options, Fuzzer::LibFuzzer, stop)?;
    let FoundInputs { inputs, notes, unreadable_folders } = find_inputs(&pipeline)?;

    let summary = Mutex::new(TriageSummary::new(notes, unreadable_folders));
    let (waiting, put_off) = (Mutex::new(inputs.iter()), Mutex::new(Vec::new()));
    let passing_crashes = AtomicU64::new(0);
    let process = |examiner: &Examiner<'_>, input: &InputFile, if_taken| {
        let processed = pipeline.process(examiner, input, if_taken)?;
        let mut summary = lock(&summary);
        match processed {
            Processed::Done { input, was_known, is_judged } => {
                let is_passing_crash =
                    input.outcome == InputOutcome::Passed && inputs::is_saved_crash(&input.path);
                passing_crashes.fetch_add(is_passing_crash.into(), Ordering::Relaxed);
                summary.count(input, was_known, is_judged);
            }
            Processed::NotOurs => {}
            Processed::Later => {
                lock(&put_off).push(input.clone());
                return Ok(());
            }
        }
        progress.report(progress.done() + 1, inputs.len() as u64);
        Ok(())
    };
    progress.report(0, inputs.len() as u64);
    in_parallel(jobs.min(inputs.len()), stop, |_| {
        let examiner = pipeline.examiner()?;
        std::iter::from_fn(|| lock(&waiting).next())
            .try_for_each(|input| process(&examiner, input, IfTaken::Defer))
    })?;
    // One at a time: if one of these is what killed an earlier run, it takes no other with it.
    let put_off = std::mem::take(&mut *lock(&put_off));
    in_parallel(1, stop, |_| {
        let examiner = pipeline.examiner()?;
        put_off.iter().try_for_each(|input| process(&examiner, input, IfTaken::Wait))
    })?;

    let mut summary = std::mem::take(&mut *lock(&summary));
    summary.finished = progress.done() == inputs.len() as u64;
    summary.compare(&pipeline.bugs_before, ranked(&pipeline.store())?);
    advise(&mut summary, &pipeline, passing_crashes.into_inner())?;
    Ok(summary)
}

/// `passing_crashes` are the inputs that a fuzzer saved as crashes, and that pass.
fn advise(summary: &mut TriageSummary, pipeline: &Pipeline<'_>, passing_crashes: u64) -> Result<()> {
    let none_is_gone = summary.bugs.iter().all(|bug| bug.presence == Presence::Present);
    if passing_crashes > 0 && none_is_gone && !pipeline.options.all {
        let saved = count(passing_crashes, "input");
        let advice = "Give it the fuzzer's sanitizers, or add --all to look for mistakes that do not crash.";
        summary.notes.push(format!("This build passes {saved} that a fuzzer saved. {advice}"));
    }
    if let Some((build, id)) = &pipeline.build {
        if build.is_script && summary.already_done == summary.inputs.total && summary.inputs.total > 0 {
            let advice = "If what it starts has changed, add --redo.";
            summary.notes.push(format!("The script is as it was, so nothing was run. {advice}"));
        }
        summary.notes.extend(pipeline.store().possible_earlier_names(*id)?.into_iter().map(|other| {
            let (own, other) = (build.program.name(), command_line(&[other.into_bytes()]));
            format!("Inputs that show bugs in {other} pass {own}. If that is a later build of it, add --name {other} to see which are gone.")
        }));
    }
    if summary.inputs.failed_exit >= MANY_FAILED_EXITS && summary.already_done < summary.inputs.total {
        summary.notes.push("Each input that exits with an error is recorded. If that is how the program turns one down, --ok-exit STATUS saves the time.".into());
    }
    Ok(())
}

fn find_inputs(pipeline: &Pipeline<'_>) -> Result<FoundInputs> {
    let program = pipeline.build.as_ref().and_then(|(build, _)| fs::canonicalize(&build.program.path).ok());
    let ours = [&[program.unwrap_or_default()][..], &pipeline.store().own_files()].concat();
    let (Some((_, id)), []) = (&pipeline.build, &pipeline.options.inputs[..]) else {
        let mut found = inputs::find(&pipeline.options.inputs, &ours)?;
        found.notes.extend(found.inputs.is_empty().then(|| "There are no files to triage there.".into()));
        return Ok(found);
    };
    let (known, lost): (Vec<_>, Vec<_>) =
        pipeline.store().inputs_with_bugs(*id)?.into_iter().partition(|path| path.is_file());
    if known.is_empty() {
        let why = "the store has no inputs of this program to run again; name some with --inputs";
        return Err(TriageError::invalid(why));
    }
    let mut found = inputs::find(&known, &ours)?;
    if !lost.is_empty() {
        let lost = count(lost.len() as u64, "file");
        found.notes.push(format!(
            "Of the inputs that showed bugs, {lost} can no longer be found, so those bugs stay as they were."
        ));
    }
    Ok(found)
}
