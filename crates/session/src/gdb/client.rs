//! One conversation with gdb. Every wait may be dropped or cancelled: an answer that comes late
//! carries an old token and is passed over.

use std::collections::VecDeque;
use std::fs::File;
use std::io::{Read, Seek};
use std::time::Duration;

use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
use raconteur_core::model::Progress;
use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader};
use tokio::process::{Child, ChildStdin, ChildStdout};
use tokio::time::{Instant, timeout};

use super::command::Command;
use super::error::{GdbError, Result};
use super::launch::GdbLaunch;
use super::parse::parse_line;
use super::record::{Fields, MiRecord};

/// How often a wait looks for a cancellation. Most answers come sooner, and are not interrupted.
const POLL: Duration = Duration::from_millis(200);
/// How long an interrupted gdb has to come to its senses.
const GRACE: Duration = Duration::from_secs(3);
/// Reading the debug info of a very large program takes this order of time.
const PATIENCE: Duration = Duration::from_secs(120);

/// The answer to a command that succeeded.
#[derive(Debug, Default)]
pub struct MiReply {
    pub fields: Fields,
    /// What it printed on gdb's console.
    pub console: String,
}

/// A running gdb.
#[derive(Debug)]
pub struct Gdb {
    child: Child,
    input: ChildStdin,
    output: BufReader<ChildStdout>,
    stderr: File,
    /// The line being read, kept here so that a dropped wait loses none of it.
    line: Vec<u8>,
    token: u64,
    /// `*stopped` records that nobody has waited for yet.
    stops: VecDeque<Fields>,
    patience: Duration,
}

impl Gdb {
    /// Starts gdb and returns at once. Commands queue until it is ready.
    pub fn start(launch: &GdbLaunch) -> Result<Gdb> {
        let (mut child, stderr) = launch.spawn()?;
        let (Some(input), Some(output)) = (child.stdin.take(), child.stdout.take()) else {
            return Err(GdbError::Died("it has no pipes".into()));
        };
        let (output, line, stops) = (BufReader::new(output), Vec::new(), VecDeque::new());
        Ok(Gdb { child, input, output, stderr, line, token: 0, stops, patience: PATIENCE })
    }

    pub fn is_alive(&mut self) -> bool {
        matches!(self.child.try_wait(), Ok(None))
    }

    /// Runs a command that is not worth cancelling.
    pub async fn run(&mut self, command: Command) -> Result<MiReply> {
        self.ask(command, &Progress::default()).await
    }

    /// Runs a command, and interrupts gdb if it is cancelled or takes too long.
    pub async fn ask(&mut self, command: Command, progress: &Progress) -> Result<MiReply> {
        self.token += 1;
        if self.input.write_all(format!("{}{command}\n", self.token).as_bytes()).await.is_err() {
            return Err(self.death().await);
        }
        let deadline = Instant::now() + self.patience;
        let mut console = String::new();
        let why = loop {
            if let Ok(answer) = timeout(POLL, self.answer(&mut console)).await {
                return answer.map(|fields| MiReply { fields, console });
            }
            if let Err(cancelled) = progress.check() {
                break cancelled.into();
            }
            if Instant::now() >= deadline {
                break GdbError::TimedOut(self.patience);
            }
        };
        self.signal(Signal::SIGINT);
        if timeout(GRACE, self.answer(&mut console)).await.is_err() {
            _ = self.child.kill().await;
        }
        Err(why)
    }

    /// Runs a command that resumes the target, and returns the `*stopped` record that ends it.
    /// Cancelling interrupts the target, which is a stop like any other.
    pub async fn resume(&mut self, command: Command, progress: &Progress) -> Result<Fields> {
        self.stops.clear();
        self.run(command).await?;
        self.wait_for_stop(progress).await
    }

    /// Waits for the next `*stopped` record, or takes the oldest that has already come.
    pub async fn wait_for_stop(&mut self, progress: &Progress) -> Result<Fields> {
        let mut interrupted: Option<Instant> = None;
        loop {
            if let Some(stop) = self.stops.pop_front() {
                return Ok(stop);
            }
            if let Ok(record) = timeout(POLL, self.next_record()).await {
                record?;
            }
            match interrupted {
                None if progress.check().is_err() => {
                    interrupted = Some(Instant::now());
                    self.run(Command::new("-exec-interrupt")).await?;
                }
                Some(when) if when.elapsed() > self.patience => {
                    return Err(GdbError::TimedOut(self.patience));
                }
                _ => {}
            }
        }
    }

    /// Asks gdb to exit, and kills it if it will not.
    pub async fn quit(&mut self) {
        _ = self.input.write_all(b"-gdb-exit\n").await;
        if timeout(GRACE, self.child.wait()).await.is_err() {
            _ = self.child.kill().await;
        }
    }

    async fn answer(&mut self, console: &mut String) -> Result<Fields> {
        loop {
            match self.next_record().await? {
                MiRecord::Console(text) => console.push_str(&text),
                MiRecord::Result { token, class, fields } if token == Some(self.token) => {
                    if class != "error" {
                        return Ok(fields);
                    }
                    let words: Vec<_> = fields.require("msg")?.split_whitespace().collect();
                    return Err(GdbError::Refused(words.join(" ")));
                }
                MiRecord::Result { .. } => console.clear(),
                _ => {}
            }
        }
    }

    async fn next_record(&mut self) -> Result<MiRecord> {
        loop {
            if !matches!(self.output.read_until(b'\n', &mut self.line).await, Ok(1..)) {
                return Err(self.death().await);
            }
            let Some(record) = parse_line(&std::mem::take(&mut self.line)) else { continue };
            if let MiRecord::Async { class, fields } = &record
                && class == "stopped"
            {
                self.stops.push_back(fields.clone());
            }
            return Ok(record);
        }
    }

    fn signal(&self, signal: Signal) {
        // tokio gives no id once the child is reaped, so this cannot reach another process.
        if let Some(id) = self.child.id() {
            _ = kill(Pid::from_raw(id.cast_signed()), signal);
        }
    }

    /// How gdb ended, with the last thing that it wrote on stderr.
    async fn death(&mut self) -> GdbError {
        _ = self.child.start_kill();
        let mut cause =
            self.child.wait().await.map_or_else(|error| error.to_string(), |status| status.to_string());
        let mut said = Vec::new();
        _ = self.stderr.rewind().and_then(|()| self.stderr.read_to_end(&mut said));
        if let Some(last) = String::from_utf8_lossy(&said).lines().rfind(|line| !line.trim().is_empty()) {
            cause = format!("{cause}: {}", last.trim());
        }
        GdbError::Died(cause)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::gdb::UserText;

    fn start() -> Gdb {
        Gdb::start(&GdbLaunch { folder: "/".into(), live: false }).unwrap()
    }

    async fn evaluate(gdb: &mut Gdb, text: &str) -> Result<String> {
        let reply = gdb.run(Command::new("-data-evaluate-expression").text(&UserText::new(text)?)).await?;
        Ok(reply.fields.require("value")?.to_owned())
    }

    fn endless() -> Command {
        Command::console("python import time; time.sleep(3600)")
    }

    #[tokio::test]
    async fn a_wrong_expression_fails_alone() {
        let mut gdb = start();
        assert!(matches!(evaluate(&mut gdb, "1 +").await, Err(GdbError::Refused(_))));
        assert_eq!(evaluate(&mut gdb, r#""é \"`x`\"""#).await.unwrap(), r#""é \"`x`\"""#);
    }

    #[tokio::test]
    async fn it_runs_nothing_of_its_own_accord() {
        let mut gdb = start();
        for setting in
            ["auto-load python-scripts", "auto-load gdb-scripts", "may-call-functions", "may-write-memory"]
        {
            let reply = gdb.run(Command::new("-gdb-show").word(setting)).await.unwrap();
            assert_eq!(reply.fields.text("value"), Some("off"), "{setting}");
        }
    }

    #[tokio::test]
    async fn a_dead_gdb_says_so() {
        let mut gdb = start();
        evaluate(&mut gdb, "1").await.unwrap();
        gdb.signal(Signal::SIGKILL);
        let error = evaluate(&mut gdb, "1").await.unwrap_err().to_string();
        assert!(error.starts_with("gdb died (signal: 9"), "{error}");
        assert!(!gdb.is_alive());
    }

    #[tokio::test]
    async fn an_endless_command_times_out_or_is_cancelled() {
        let mut gdb = start();
        evaluate(&mut gdb, "1").await.unwrap();
        gdb.patience = Duration::ZERO;
        assert!(matches!(gdb.run(endless()).await, Err(GdbError::TimedOut(_))));

        let (mut gdb, progress) = (start(), Progress::default());
        evaluate(&mut gdb, "1").await.unwrap();
        progress.cancel();
        assert!(matches!(gdb.ask(endless(), &progress).await, Err(GdbError::Cancelled(_))));
    }

    #[tokio::test]
    async fn a_late_answer_is_not_taken_for_the_next() {
        let mut gdb = start();
        _ = timeout(Duration::ZERO, evaluate(&mut gdb, "1")).await;
        assert_eq!(evaluate(&mut gdb, "2").await.unwrap(), "2");
    }
}
