//! While recording: the routine that makes and logs a syscall inside the cache. `record/buffered.rs` says why
//! and which.

use iced_x86::{Code, ConditionCode, Instruction, MemoryOperand, Register};
use raconteur_core::model::Gpr::{self, R12, R13, R14, Rax, Rbp, Rbx, Rcx, Rdi, Rdx, Rsi, Rsp};

use super::asm::{Asm, Forward, absolute, at, full, low_half, sum};
use super::output::{Exit, Phase};
use super::request::Mode;
use super::syscall_frame;
use crate::layout::{Area, Field, Slot};

/// The largest buffer, and the length of log after which the supervisor must read it.
const LARGEST: i32 = 1 << 20;
const LOG_LIMIT: u64 = 512 << 10;

/// How the routine treats one syscall number. The default leaves it to the supervisor.
#[derive(Clone, Copy, Debug, Default)]
pub struct BufferRule {
    /// It is made only if this shares a bit with [`Slot::CLASSES`].
    pub class: u8,
    /// It is made only if this is 0, or shares a bit with its first argument's byte in the table of
    /// descriptors.
    pub descriptor: u8,
    /// That byte is cleared.
    pub closes: bool,
    /// The descriptor's position is logged first.
    pub notes_position: bool,
    /// It is made only if its second argument is at most 4 or is `F_DUPFD_CLOEXEC`: for `fcntl` a
    /// command that writes nothing, and for a pointer, none.
    pub small_second_argument: bool,
    /// The argument that points to what it writes when it succeeds.
    pub buffer: Option<Gpr>,
    /// That many bytes; or with `capacity`, the argument that limits them, as many as it returns.
    pub size: u16,
    pub capacity: Option<Gpr>,
}

/// Offsets in a rule's bytes. A register is its number, or 0 for none.
const CLASS: i64 = 0;
const DESCRIPTOR: i64 = 1;
const OPTIONS: i64 = 2;
const BUFFER: i64 = 3;
const SIZE: i64 = 4;
const CAPACITY: i64 = 6;
const CLOSES: u8 = 1;
const NOTES_POSITION: u8 = 2;
const SMALL_SECOND_ARGUMENT: u8 = 4;

impl BufferRule {
    pub fn to_bytes(self) -> [u8; 8] {
        let number = |register: Option<Gpr>| register.map_or(0, |register| register as u8);
        let options = u8::from(self.closes) * CLOSES
            + u8::from(self.notes_position) * NOTES_POSITION
            + u8::from(self.small_second_argument) * SMALL_SECOND_ARGUMENT;
        let [low, high] = self.size.to_le_bytes();
        [self.class, self.descriptor, options, number(self.buffer), low, high, number(self.capacity), 0]
    }
}

/// A record is the whole frame, then what the call wrote, padded to a whole word.
pub fn emit_buffering_routine(asm: &mut Asm<'_>, mode: Mode) {
    let area = asm.out.region.area;
    syscall_frame::emit_save(asm);
    if mode.attached {
        asm.lea(Rsp, absolute(area.at_offset(Area::OWN_STACK)));
        emit_vdso_admission(asm);
    }
    emit_admission(asm);

    asm.emit(Ok(Instruction::with(Code::Rdtsc)));
    asm.emit(Instruction::with2(Code::Shl_rm64_imm8, Register::RDX, 32));
    asm.lea(Rax, sum(Rax, Rdx, 1, 0));
    asm.store(asm.field(Field::TIME), Rax);
    for register in [Rax, Rdx, Rsi] {
        asm.load(register, asm.field(Field::register(register)));
    }
    if mode.attached {
        asm.lea(Rcx, absolute(area.vdso_tables().0));
        asm.emit(Instruction::with1(Code::Call_rm64, sum(Rcx, Rax, 8, 0)));
    } else {
        asm.emit(Ok(Instruction::with(Code::Syscall)));
    }
    asm.state.phase = Phase::AfterSyscall;

    // How much a call wrote before it faulted is for the supervisor to find out.
    let finish = asm.stub(Exit::Syscall);
    compare(asm, Rax, -libc::EFAULT);
    asm.jump(Some(ConditionCode::e), finish);
    emit_log_record(asm);
    syscall_frame::emit_return(asm);
}

/// Leaves to the supervisor any call but one that the program made through the vDSO. Without our filter, every
/// syscall stops.
fn emit_vdso_admission(asm: &mut Asm<'_>) {
    let slow = asm.stub(Exit::Syscall);
    compare(asm, Rax, Area::RULES as i32);
    asm.jump(Some(ConditionCode::ae), slow);
    asm.lea(Rcx, absolute(asm.out.region.area.vdso_tables().1));
    asm.load(Rcx, sum(Rcx, Rax, 8, 0));
    asm.emit(Instruction::with2(Code::Cmp_rm64_r64, asm.field(Field::PC), Register::RCX));
    asm.jump(Some(ConditionCode::ne), slow);
}

/// Leaves to the supervisor whatever the rule does not admit. Afterwards rbx points to the rule, r12
/// is the size of the buffer, and r13 is where the record goes.
fn emit_admission(asm: &mut Asm<'_>) {
    let area = asm.out.region.area;
    let slow = asm.stub(Exit::Syscall);
    let slow_if = |asm: &mut Asm<'_>, condition| asm.jump(Some(condition), slow);
    let unless_option = |asm: &mut Asm<'_>, option: u8| {
        asm.emit(Instruction::with2(Code::Test_rm8_imm8, at(Rbx, OPTIONS), u32::from(option)));
        asm.jump_forward(Some(ConditionCode::e))
    };
    compare(asm, Rax, Area::RULES as i32);
    slow_if(asm, ConditionCode::ae);
    asm.lea(Rbx, absolute(area.rules()));
    asm.lea(Rbx, sum(Rbx, Rax, 8, 0));
    load_byte(asm, Rcx, at(Rbx, CLASS));
    asm.emit(Instruction::with2(Code::Test_rm64_r64, asm.slot(Slot::CLASSES), Register::RCX));
    slow_if(asm, ConditionCode::e);

    let any_second = unless_option(asm, SMALL_SECOND_ARGUMENT);
    compare(asm, Rsi, libc::F_DUPFD_CLOEXEC);
    let duplicates = asm.jump_forward(Some(ConditionCode::e));
    compare(asm, Rsi, libc::F_SETFL);
    slow_if(asm, ConditionCode::a);
    asm.land(any_second);
    asm.land(duplicates);

    asm.emit(Instruction::with2(Code::Movzx_r32_rm16, low_half(R12), at(Rbx, SIZE)));
    let fixed_size = load_argument(asm, R12, CAPACITY);
    compare(asm, R12, LARGEST);
    slow_if(asm, ConditionCode::a);
    asm.land(fixed_size);
    asm.load(R13, asm.slot(Slot::LOG_NEXT));
    asm.lea(Rcx, absolute(area.log() + LOG_LIMIT));
    asm.emit(Instruction::with2(Code::Cmp_r64_rm64, Register::R13, Register::RCX));
    slow_if(asm, ConditionCode::a);

    load_byte(asm, Rcx, at(Rbx, DESCRIPTOR));
    compare(asm, Rcx, 0);
    let no_descriptor = asm.jump_forward(Some(ConditionCode::e));
    asm.emit(Instruction::with2(Code::Mov_r32_rm32, Register::EBP, Register::EDI));
    compare(asm, Rbp, Area::DESCRIPTORS as i32);
    slow_if(asm, ConditionCode::ae);
    asm.lea(R14, absolute(area.descriptors()));
    let stays_open = unless_option(asm, CLOSES);
    asm.emit(Instruction::with2(Code::Mov_rm8_imm8, sum(R14, Rbp, 1, 0), 0));
    let closed = asm.jump_forward(None);
    asm.land(stays_open);
    asm.emit(Instruction::with2(Code::Test_rm8_r8, sum(R14, Rbp, 1, 0), Register::CL));
    slow_if(asm, ConditionCode::e);
    let no_position = unless_option(asm, NOTES_POSITION);
    for (register, value) in [(Rax, libc::SYS_lseek), (Rsi, 0), (Rdx, libc::SEEK_CUR.into())] {
        asm.set(register, value as u64);
    }
    asm.emit(Ok(Instruction::with(Code::Syscall)));
    asm.store(asm.field(Field::POSITION), Rax);
    for jump in [no_descriptor, closed, no_position] {
        asm.land(jump);
    }
}

/// The last store makes the record count. rax keeps the result throughout.
fn emit_log_record(asm: &mut Asm<'_>) {
    asm.store(asm.field(Field::RESULT), Rax);
    asm.set(R14, 0);
    compare(asm, Rax, 0);
    let failed = asm.jump_forward(Some(ConditionCode::l));
    let no_buffer = load_argument(asm, Rsi, BUFFER);
    compare(asm, Rsi, 0);
    let null_buffer = asm.jump_forward(Some(ConditionCode::e));
    asm.emit(Instruction::with2(Code::Cmp_rm8_imm8, at(Rbx, CAPACITY), 0));
    asm.emit(Instruction::with2(Code::Cmovne_r64_rm64, Register::R12, Register::RAX));
    asm.copy(R14, R12);
    asm.copy(Rcx, R12);
    asm.lea(Rdi, at(R13, Field::COUNT as i64 * 8));
    asm.emit(Instruction::with_rep_movsb(64));
    for jump in [failed, no_buffer, null_buffer] {
        asm.land(jump);
    }
    asm.store(asm.field(Field::LEN), R14);
    asm.copy(Rdi, R13);
    syscall_frame::emit_copy(asm, Field::COUNT);
    asm.lea(R13, sum(R13, R14, 1, Field::COUNT as i64 * 8 + 7));
    asm.emit(Instruction::with2(Code::And_rm64_imm8, Register::R13, -8));
    asm.store(asm.slot(Slot::LOG_NEXT), R13);
}

/// Loads the argument that the rule names at `offset`. The jump is taken if it names none.
fn load_argument(asm: &mut Asm<'_>, into: Gpr, offset: i64) -> Forward {
    load_byte(asm, Rcx, at(Rbx, offset));
    compare(asm, Rcx, 0);
    let none = asm.jump_forward(Some(ConditionCode::e));
    asm.lea(Rbp, asm.field(Field::register(Rax)));
    asm.load(into, sum(Rbp, Rcx, 8, 0));
    none
}

fn load_byte(asm: &mut Asm<'_>, register: Gpr, from: MemoryOperand) {
    asm.emit(Instruction::with2(Code::Movzx_r32_rm8, low_half(register), from));
}

fn compare(asm: &mut Asm<'_>, register: Gpr, value: i32) {
    asm.emit(Instruction::with2(Code::Cmp_rm64_imm32, full(register), value));
}
