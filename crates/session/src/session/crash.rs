//! Everything about the last moment, in one answer.

use std::fmt::{self, Display};

use raconteur_core::arch::PC_NAME;
use raconteur_core::keys;
use raconteur_core::model::{AddrRange, GuestAddr, Site, StackFrame, Tick};
use schemars::JsonSchema;
use serde::Serialize;

use super::state::place;
use super::{Answer, Disassembly, Memory, RegisterValues, Result, Session, Stack};

const TOP_FRAMES: usize = 16;
/// As many as a report keeps of a stack, so that both hash the same frames.
const REPORTED_FRAMES: usize = 64;
const STACK_BYTES: u64 = 128;

/// The state at the crash, or with no crash where the session opened.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, JsonSchema)]
#[non_exhaustive]
pub struct CrashContext {
    /// The fatal signal's name.
    pub signal: Option<String>,
    /// The address that faulted.
    pub address: Option<GuestAddr>,
    /// When.
    pub tick: Tick,
    /// The innermost site of the user's.
    pub site: Site,
    /// Its function.
    pub function: Option<String>,
    /// The thread and its top frames.
    #[serde(flatten)]
    pub stack: Stack,
    /// Its integer registers.
    pub registers: raconteur_core::model::Keyed<GuestAddr>,
    /// The instructions around its pc.
    pub disassembly: Vec<super::Instruction>,
    /// The top of its stack.
    pub stack_bytes: Memory,
    /// The report's `stack_hash`: a hash of the innermost functions at the crash.
    pub stack_hash: String,
}

impl Session {
    /// The signal, registers, top frames, instructions and stack bytes of the crash, wherever the
    /// position is.
    pub async fn crash_context(&mut self) -> Result<CrashContext> {
        let fatal = super::opening::fatal(&mut *self.backend, &self.progress).await?;
        let at = match fatal {
            Some(fatal) => fatal.at,
            None => super::opening::opening(&mut *self.backend, &self.progress).await?,
        };
        let position = self.locate(at, None).await?;
        let shown = position.frame + TOP_FRAMES;
        // The report on a final state is made from this answer, so it has only the frames that are shown.
        let hashed =
            if self.backend.replay().is_some() { REPORTED_FRAMES.max(position.frame + 1) } else { shown };
        let frames = self.backend.stack(at, hashed.max(shown + 1), &self.progress).await?;
        let stack_hash = self.stack_hash(&frames[..frames.len().min(hashed)]).await?;
        let state = self.backend.registers(at, &self.progress).await?;
        let top = AddrRange::new(state.sp(), STACK_BYTES);
        let bytes = self.backend.read_memory(at.tick, top, &self.progress).await?;
        Ok(CrashContext {
            signal: fatal.map(|fatal| fatal.signal.to_string()),
            address: fatal.and_then(|fatal| fatal.address),
            tick: at.tick,
            site: position.site,
            function: position.function,
            stack_hash,
            stack: Stack::new(at.thread, frames, shown),
            registers: RegisterValues::new(at.thread, &state).registers,
            disassembly: self.disassemble_at(at.tick, state.pc, 4, 5).await?.instructions,
            stack_bytes: Memory { address: state.sp(), bytes },
        })
    }

    /// A run that a handler or a sanitizer ended, or that went on, crashed before its last moment. Only
    /// the report knows where.
    async fn stack_hash(&mut self, last_frames: &[StackFrame]) -> Result<String> {
        let crashes = [libc::SIGSEGV, libc::SIGBUS, libc::SIGFPE, libc::SIGILL, libc::SIGABRT];
        let has_crashed = self.backend.fatal().is_some_and(|fatal| crashes.contains(&fatal.signal.0));
        let died_at_once =
            self.backend.replay().is_none_or(|replay| has_crashed && replay.history().signals.is_empty());
        let reported = match &self.report {
            Some(report) => report.stack_hash.clone(),
            None if died_at_once => None,
            None => {
                // No one asked for the report, and in a blind session it must stay untold.
                let told = self.narration.len();
                let report = Box::pin(self.report()).await?;
                self.narration.truncate(told);
                self.report = None;
                report.stack_hash
            }
        };
        Ok(reported.or_else(|| keys::stack_hash(last_frames)).unwrap_or_default())
    }
}

impl Answer for CrashContext {
    fn sentence(&self) -> String {
        let (place, thread) = (place(&self.site, self.function.as_deref()), self.stack.thread);
        match (&self.signal, self.address) {
            (Some(signal), Some(address)) => {
                format!("Thread {thread} got {signal}, for the address {address}, at {place}.")
            }
            (Some(signal), None) => format!("Thread {thread} got {signal} at {place}."),
            (None, _) => format!("No signal killed the process; thread {thread} was last at {place}."),
        }
    }
}

impl Display for CrashContext {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        writeln!(f, "{}\n\n{}", self.sentence(), self.stack)?;
        let address = self.registers.get(PC_NAME).copied().unwrap_or_default();
        writeln!(f, "{}", Disassembly { address, instructions: self.disassembly.clone() })?;
        let registers: Vec<_> =
            self.registers.iter().map(|(name, value)| format!("{name:<8}{value:<20}")).collect();
        registers.chunks(3).try_for_each(|row| writeln!(f, "{}", row.concat().trim_end()))?;
        writeln!(f, "\n{}\nstack hash {}", self.stack_bytes, self.stack_hash)
    }
}
