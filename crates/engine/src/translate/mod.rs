//! Copies the program's code, x86-64 to x86-64, adding a count of instructions in r11.
//!
//! A block has one entry and runs on through conditional branches. The program's code, stack and
//! return addresses stay as they are, and so do its flags and its red zone.

mod asm;
mod buffering;
mod checks;
mod condition;
pub mod decode;
mod feeding;
mod guest;
mod indirect;
mod instrument;
mod log;
mod output;
mod rewrite;
mod syscall_frame;
mod transfers;

use iced_x86::{IcedError, Instruction, InstructionInfoFactory};
use raconteur_core::model::{Gpr, GuestAddr};
use raconteur_core::timeline::Predicate;
use rustc_hash::FxHashMap;

use crate::fast_paths;
pub use asm::{Asm, JMP_REL32, displacement};
pub use buffering::Rule;
use decode::Kind;
pub use feeding::{FEED_END, append_feed_entry};
pub use guest::Guest;
pub use indirect::emit_indirect_entry;
pub use output::{Exit, Link, Mark, Output, Phase, ProbeSite, SiteKind};

/// The most instructions in a block.
pub const MAX_BLOCK: u8 = 32;
/// The most bytes of the program that a block covers.
pub const MAX_BLOCK_BYTES: usize = MAX_BLOCK as usize * decode::MAX_INSTRUCTION_LEN;
/// A block checks the budget before one of its first this many instructions.
const CHECK_WITHIN: usize = 8;
/// More than the most instructions that can run from one budget check to the next.
pub const CHECK_DISTANCE: u64 = MAX_BLOCK as u64 + CHECK_WITHIN as u64 + 1;

/// What is compiled into every block of a cache.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Mode {
    pub replaying: bool,
    /// Handle the commonest syscalls without the supervisor.
    pub fast_syscalls: bool,
    /// Stop when the counter is no longer negative.
    pub budget: bool,
    /// Log calls, returns and jumps that may leave a function.
    pub stacks: bool,
    /// Take a call back out of the log if it returns before anything else is logged.
    pub cancel_calls: bool,
    pub steps: bool,
    /// Log no steps or accesses from a point that mutes until a return or a jump stays in the log.
    pub mutes: bool,
    /// Log reads, or writes, that may touch the watched spans.
    pub reads: bool,
    pub writes: bool,
    /// The spans are all of memory.
    pub everywhere: bool,
}

impl Default for Mode {
    fn default() -> Mode {
        Mode {
            replaying: false,
            fast_syscalls: fast_paths(),
            budget: false,
            stacks: false,
            cancel_calls: false,
            steps: false,
            mutes: false,
            reads: false,
            writes: false,
            everywhere: false,
        }
    }
}

/// What is compiled in at one instruction.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Point {
    pub executed: bool,
    /// `executed` is not logged while this is false.
    pub test: Option<Predicate>,
    /// It begins a probed function, of whose arguments this many are logged.
    pub entered: Option<u8>,
    pub mutes: bool,
    /// The supervisor wants to see the log at once.
    pub stop: bool,
}

pub type Points = FxHashMap<GuestAddr, Point>;

/// One block to translate.
pub struct Request<'a> {
    pub guest: Guest<'a>,
    pub mode: Mode,
    pub points: &'a Points,
    pub pc: GuestAddr,
    /// Run at most this many instructions, then always call the supervisor.
    pub exactly: Option<u8>,
    pub is_translated: &'a dyn Fn(GuestAddr) -> bool,
}

/// A translated block.
pub struct Block {
    /// Its offset in the code.
    pub entry: u32,
    /// The bytes of the program that it covers.
    pub len: u32,
    pub links: Vec<(GuestAddr, Link)>,
    /// Where the call that ends it will return.
    pub return_address: Option<GuestAddr>,
    pub volatile: bool,
}

/// One instruction of the program.
struct Step<'a> {
    instruction: Instruction,
    kind: Kind,
    bytes: &'a [u8],
}

impl Step<'_> {
    fn pc(&self) -> GuestAddr {
        GuestAddr(self.instruction.ip())
    }

    fn next(&self) -> GuestAddr {
        GuestAddr(self.instruction.next_ip())
    }

    fn target(&self) -> GuestAddr {
        GuestAddr(self.instruction.near_branch_target())
    }
}

/// Emits the routines with which every cache starts.
pub fn emit_routines(mode: Mode, out: &mut Output) -> Result<(), IcedError> {
    let mut asm = Asm::new(out, Mark::looking_up());
    // The table of indirect branches starts as zeros, so every chain ends here.
    asm.exit(Exit::IndirectMiss);
    if mode.fast_syscalls {
        asm.out.syscall_routine = Some(asm.here());
        if mode.replaying {
            feeding::emit_feeding_routine(&mut asm)
        } else {
            buffering::emit_buffering_routine(&mut asm)
        }
    }
    asm.finish().map(drop)
}

pub fn translate(request: &Request<'_>, out: &mut Output) -> Result<Block, IcedError> {
    let fetched = request.guest.fetch(request.pc, MAX_BLOCK_BYTES);
    let mut infos = InstructionInfoFactory::new();
    let steps = decode_block(request, &fetched.bytes, fetched.volatile, &mut infos);
    let len = steps.iter().map(|step| step.bytes.len()).sum();

    let mut asm = Asm::new(out, Mark::at(request.pc));
    let entry = asm.offset();
    if fetched.volatile {
        checks::emit_code_check(&mut asm, request.pc, &fetched.bytes[..len]);
    }
    let needs_budget_check = request.mode.budget && request.exactly.is_none();
    let cheap_check = steps
        .iter()
        .take(CHECK_WITHIN)
        .take_while(|step| matches!(step.kind, Kind::Plain | Kind::Nop))
        .find(|step| decode::overwrites_flags(&step.instruction) && !instrument::may_probe(request, step))
        .filter(|_| needs_budget_check)
        .map(Step::pc);
    if needs_budget_check && cheap_check.is_none() {
        checks::emit_budget_check(&mut asm);
    }
    for run in steps.split_inclusive(|step| step.kind == Kind::Branch) {
        let count = run.iter().filter(|step| !matches!(step.kind, Kind::Exit(_))).count();
        if count > 0 {
            asm.lea(Gpr::R11, asm::at(Gpr::R11, count as i64));
            asm.state.ticks = -(count as i8);
        }
        for step in run {
            if cheap_check == Some(step.pc()) {
                checks::emit_budget_check_over_dead_flags(&mut asm);
            }
            let info = infos.info(&step.instruction);
            instrument::emit_probes(&mut asm, request, step, info);
            rewrite::emit_step(&mut asm, request, step, info);
        }
    }
    if let Some(last) = steps.last().filter(|last| last.kind.falls_through()) {
        rewrite::leave(&mut asm, request, None, last.next());
    }
    let call = steps.last().filter(|last| matches!(last.kind, Kind::Call | Kind::IndirectCall));
    let links = asm.finish()?;
    // An instruction that cannot be fetched has no bytes, but the block is about its address too.
    let len = len + usize::from(steps.last().is_some_and(|last| last.bytes.is_empty()));
    Ok(Block {
        entry,
        len: len as u32,
        links,
        return_address: call.map(Step::next),
        volatile: fetched.volatile,
    })
}

fn decode_block<'a>(
    request: &Request<'_>,
    bytes: &'a [u8],
    volatile: bool,
    infos: &mut InstructionInfoFactory,
) -> Vec<Step<'a>> {
    let mut decoder = decode::decoder(bytes, request.pc);
    let mut steps = Vec::with_capacity(MAX_BLOCK.into());
    loop {
        let start = decoder.position();
        let instruction = decoder.decode();
        let kind = decode::classify(&instruction);
        let step = Step { instruction, kind, bytes: &bytes[start..decoder.position()] };
        let is_last = !kind.falls_through()
            || steps.len() + 1 == usize::from(request.exactly.unwrap_or(MAX_BLOCK))
            || (request.exactly.is_none() && kind == Kind::Branch && (request.is_translated)(step.next()))
            // A store may rewrite the very next instruction.
            || (volatile && decode::may_write_code(infos.info(&instruction)));
        steps.push(step);
        if is_last {
            return steps;
        }
    }
}
