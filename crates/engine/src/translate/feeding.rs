//! While replaying: gives syscalls their recorded results inside the cache, from a feed that the
//! supervisor wrote ahead. Each logs its registers, so the supervisor still checks every one.

use iced_x86::{Code, ConditionCode, Instruction, Register};
use raconteur_core::model::Gpr::{R11, Rax, Rbx, Rcx, Rdi, Rsi};
use raconteur_core::model::{GuestAddr, Tick};

use super::asm::{Asm, absolute, at, sum};
use super::output::{Exit, ProbeSite, SiteKind};
use super::request::Mode;
use super::{log, syscall_frame};
use crate::layout::{Field, Slot};
use crate::shadow::state::{KEY, SKEW};
use crate::tracee::{FIXED_FLAGS, PROGRAM_FLAGS};

/// Offsets in an entry of the feed. The bytes to write follow, padded to a whole word.
const TICK: i64 = 0;
const RESULT: i64 = 8;
const FLAGS: i64 = 16;
const ADDRESS: i64 = 24;
const LEN: i64 = 32;
const BYTES: i64 = 40;

/// Ends a feed: no syscall has this tick.
pub const FEED_END: [u8; 8] = u64::MAX.to_le_bytes();

pub fn append_feed_entry(feed: &mut Vec<u8>, tick: Tick, result: i64, flags: u32, write: (GuestAddr, &[u8])) {
    let ((addr, bytes), flags) = (write, u64::from(flags) & PROGRAM_FLAGS | FIXED_FLAGS);
    let header = [tick.0, result as u64, flags, addr.0, bytes.len() as u64];
    feed.extend(header.map(u64::to_le_bytes).as_flattened());
    feed.extend(bytes);
    feed.resize(feed.len().next_multiple_of(8), 0);
}

pub fn emit_feeding_routine(asm: &mut Asm<'_>, mode: Mode) {
    syscall_frame::emit_save(asm);
    let slow = asm.stub(Exit::Syscall);
    asm.load(Rbx, asm.slot(Slot::FEED_NEXT));
    asm.load(Rax, asm.slot(Slot::COUNTER_ZERO));
    asm.lea(Rax, sum(Rax, R11, 1, 0));
    asm.emit(Instruction::with2(Code::Cmp_r64_rm64, Register::RAX, at(Rbx, TICK)));
    asm.jump(Some(ConditionCode::ne), slow);

    let number = asm.out.sites.len() as u32;
    asm.out.sites.push(ProbeSite { pc: GuestAddr(0), ticks: 0, kind: SiteKind::Syscall });
    asm.load(Rdi, asm.slot(Slot::LOG_NEXT));
    log::store_header(asm, Rdi, number);
    asm.lea(Rdi, at(Rdi, 8));
    syscall_frame::emit_copy(asm, SiteKind::Syscall.payload_words());
    asm.lea(Rdi, at(Rdi, SiteKind::Syscall.payload_words() as i64 * 8));
    asm.store(asm.slot(Slot::LOG_NEXT), Rdi);
    log::keep_open_calls(asm, Rdi);

    if mode.shadows {
        asm.load(Rdi, at(Rbx, ADDRESS));
        asm.lea(Rdi, at(Rdi, SKEW as i64));
        asm.emit(Instruction::with2(
            Code::Xor_r64_rm64,
            Register::RDI,
            absolute(asm.out.region.area.at_offset(KEY)),
        ));
        asm.load(Rcx, at(Rbx, LEN));
        asm.set(Rax, 0);
        asm.emit(Instruction::with_rep_stosb(64));
    }
    asm.lea(Rsi, at(Rbx, BYTES));
    asm.load(Rdi, at(Rbx, ADDRESS));
    asm.load(Rcx, at(Rbx, LEN));
    asm.emit(Instruction::with_rep_movsb(64));
    asm.lea(Rsi, at(Rsi, 7));
    asm.emit(Instruction::with2(Code::And_rm64_imm8, Register::RSI, -8));
    asm.store(asm.slot(Slot::FEED_NEXT), Rsi);
    asm.load(Rax, at(Rbx, FLAGS));
    asm.store(asm.field(Field::FLAGS), Rax);
    asm.load(Rax, at(Rbx, RESULT));
    syscall_frame::emit_return(asm);
}
