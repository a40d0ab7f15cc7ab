//! Results go to stdout; messages and progress go to stderr.

use std::fmt::Display;
use std::io::{self, Write};
use std::time::{Duration, Instant};

use clap::ValueEnum;
use indicatif::style::ProgressTracker;
use indicatif::{ProgressBar, ProgressFinish, ProgressState, ProgressStyle, WeakProgressBar};
use raconteur_core::model::Progress;
use raconteur_core::prose::printable;
use serde::Serialize;
use unicode_width::UnicodeWidthStr;

/// The version of the JSON that `info`, `traces` and `doctor` print. Fields may be added to it.
pub const SCHEMA_VERSION: u32 = 1;

/// A report that takes longer tells what it knows so far. Off a terminal it also says how far it has come.
const PATIENCE: Duration = Duration::from_secs(5);

/// How a result is printed.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, ValueEnum)]
pub enum Format {
    #[default]
    Text,
    Json,
}

/// Tells the user something, on one line.
pub fn say(message: impl Display) {
    let _ = writeln!(io::stderr(), "raconteur: {}", printable(&message.to_string()));
}

pub fn print_json(value: &impl Serialize) -> io::Result<()> {
    writeln!(io::stdout(), "{}", serde_json::to_string_pretty(value)?)
}

/// Prints rows with their columns lined up.
pub fn print_table<const N: usize>(rows: &[[String; N]]) -> io::Result<()> {
    let rows: Vec<_> = rows.iter().map(|row| row.each_ref().map(|cell| printable(cell))).collect();
    let widths: [usize; N] =
        std::array::from_fn(|n| rows.iter().map(|row| row[n].width()).max().unwrap_or(0));
    let mut stdout = io::stdout().lock();
    for row in &rows {
        let cells =
            row.iter().zip(widths).map(|(cell, width)| cell.clone() + &" ".repeat(width + 2 - cell.width()));
        writeln!(stdout, "{}", cells.collect::<String>().trim_end())?;
    }
    Ok(())
}

/// Shows on a terminal that work is going on, until it is dropped.
pub fn spinner(doing: &'static str, progress: &Progress) -> ProgressBar {
    let (watched, progress) = (progress.clone(), progress.clone());
    let share = move |_: &ProgressState, line: &mut dyn std::fmt::Write| {
        if let Some(pass) = progress.pass() {
            let _ = write!(line, "({pass}) ");
        }
        if let Some(fraction) = progress.fraction() {
            let _ = write!(line, "{:.0}%", fraction * 100.0);
        }
    };
    let bar = start_bar(doing, "{spinner} {msg} {detail}", share);
    let weak = bar.downgrade();
    std::thread::spawn(move || follow_passes(&weak, &watched));
    bar
}

fn start_bar(doing: &'static str, template: &str, detail: impl ProgressTracker + 'static) -> ProgressBar {
    let style = ProgressStyle::with_template(template).unwrap_or_else(|_| ProgressStyle::default_spinner());
    let bar = ProgressBar::new_spinner().with_style(style.with_key("detail", detail)).with_message(doing);
    bar.enable_steady_tick(Duration::from_millis(100));
    bar.with_finish(ProgressFinish::AndClear)
}

/// Tells of a slow report's passes for as long as `bar` lives.
fn follow_passes(bar: &WeakProgressBar, progress: &Progress) {
    let (began, mut told, mut due) = (Instant::now(), 0, PATIENCE);
    loop {
        std::thread::sleep(PATIENCE / 10);
        let Some(bar) = bar.upgrade() else { return };
        let Some(pass) = progress.pass().filter(|_| began.elapsed() > PATIENCE) else { continue };
        for sentence in progress.known().iter().skip(told) {
            bar.suspend(|| say(format_args!("so far: {sentence}")));
            told += 1;
        }
        if bar.is_hidden() && began.elapsed() > due {
            let percent = progress.fraction().unwrap_or(0.0) * 100.0;
            say(format_args!("so far: {percent:.0}% of the report is done, and it is {pass}"));
            // A log should not fill with these.
            due = began.elapsed().mul_f64(1.25) + PATIENCE;
        }
    }
}

/// A spinner with a bar, for work that is counted in things, such as inputs.
pub fn progress_bar(doing: &'static str, progress: &Progress) -> ProgressBar {
    const WIDTH: usize = 30;
    let progress = progress.clone();
    let filled = move |_: &ProgressState, line: &mut dyn std::fmt::Write| {
        if let Some(fraction) = progress.fraction() {
            let bar = "#".repeat((fraction * WIDTH as f64) as usize);
            let _ = write!(line, "[{bar:-<WIDTH$}] {}/{} ", progress.done(), progress.total());
        }
    };
    start_bar(doing, "{spinner} {msg} {detail}{elapsed}", filled)
}
