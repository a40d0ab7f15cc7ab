//! The reference is the program's own code, untranslated, single-stepped on the processor from the
//! loader's first instruction to the exit. Only the recorded events are fed to it.

use std::ops::ControlFlow;

use iced_x86::{Instruction, InstructionInfoFactory, Register};
use raconteur_core::arch::gpr_of;
use raconteur_core::model::{AddrRange, GuestAddr, Progress, Registers, Signal, ThreadId, Tick};
use raconteur_core::timeline::{Hit, Probes, StackTable, Timeline, Watch};
use raconteur_core::trace::{Cause, Effect, StreamId};

use super::Fixture;
use crate::cache::syscall_gate;
use crate::cpu::xsave;
use crate::layout::Area;
use crate::probes::Scan;
use crate::replay::machine::Machine;
use crate::tracee::PtraceStop;
use crate::translate::GuestCode;
use crate::translate::decode::{self, InsnKind};

/// One tick of the native run.
struct SteppedState {
    registers: Registers,
    is_instruction: bool,
    /// ymm0 to ymm15, at sampled ticks.
    vectors: Option<Vec<u8>>,
    /// The first byte that the instruction writes, if that follows from the general registers.
    writes: Option<GuestAddr>,
}

/// Every tick of the corner cases is sampled, and every 1009th of the rest.
fn is_sampled(tick: Tick, pc: GuestAddr, corner_cases: AddrRange) -> bool {
    tick.0.is_multiple_of(1009) || corner_cases.contains(pc)
}

fn ymm_registers(state: &[u8]) -> Vec<u8> {
    (0..16).flat_map(|number| xsave::vector_register(state, number).into_iter().take(32)).collect()
}

fn single_step_natively(fixture: &Fixture, corner_cases: AddrRange) -> Vec<SteppedState> {
    let (mut shared, mut machine) = Machine::start(&fixture.trace, StreamId(0)).unwrap();
    let stream = fixture.trace.stream(StreamId(0)).unwrap();
    let (area, table, tracee) =
        (Area::at(stream.header.reserved.start), StackTable::default(), machine.process.tracee);
    let mut moments = Vec::new();
    make_code_executable(&machine, area);
    while machine.tick() < stream.end {
        let (tick, registers) = (machine.tick(), *machine.registers());
        let guest = GuestCode {
            memory: &machine.process.memory,
            map: &machine.state.map,
            functions: None,
            shadowed: None,
        };
        let instruction = guest.instruction_at(registers.pc);
        let vectors = is_sampled(tick, registers.pc, corner_cases)
            .then(|| ymm_registers(&machine.process.tracee.vector_state().unwrap()));
        let is_instruction = tick < machine.state.next.tick || machine.state.next.cause != Cause::External;
        let writes = first_byte_written(&instruction, &registers).filter(|_| is_instruction);
        moments.push(SteppedState { registers, is_instruction, vectors, writes });
        // What `xsave` stores is changed on purpose, so it is taken from the translation.
        if tick == machine.state.next.tick || decode::classify(&instruction) == InsnKind::VectorStateTransfer
        {
            let maps = machine.state.next.effects.iter().any(|effect| matches!(effect, Effect::Map(_)));
            // This also checks the native registers against the recording's.
            let mut scan = Scan::new(&Probes::default(), None, &table);
            if let Err(error) = machine.advance(&mut shared, tick + 1, &mut scan, &|_| Ok(())) {
                panic!("{error}; {}", first_difference(fixture, &moments));
            }
            if maps {
                make_code_executable(&machine, area);
            }
            continue;
        }
        tracee.set_registers(&registers, None).unwrap();
        machine.current_mut().registers = loop {
            tracee.step(None).unwrap();
            assert_eq!(tracee.wait().unwrap(), PtraceStop::Signal(Signal(libc::SIGTRAP)), "at tick {tick}");
            let after = tracee.registers().unwrap();
            // The processor traps after each repeat, and all of them are one tick. The kernel may
            // also count leaving the supervisor's syscall as a step. No test program jumps in place.
            if after.pc != registers.pc {
                break after;
            }
        };
        machine.state.tick = tick + 1;
    }
    machine.check_arrival().unwrap();
    moments
}

/// Says where the replay and the processor part, by bisection.
fn first_difference(fixture: &Fixture, native: &[SteppedState]) -> String {
    let mut replayer = fixture.replayer();
    let mut translated = |tick: usize| {
        replayer.seek(Tick(tick as u64), &Progress::default()).unwrap();
        replayer.registers(ThreadId::MAIN).unwrap()
    };
    let ticks: Vec<usize> = (0..native.len()).collect();
    let tick = ticks.partition_point(|&tick| translated(tick) == native[tick].registers);
    let [before, after] = [tick - 1, tick].map(|tick| native[tick].registers);
    format!("from {before:x?} the processor gives {after:x?}, and the translation {:x?}", translated(tick))
}

fn make_code_executable(machine: &Machine, area: Area) {
    let (protection, flags) = (
        libc::PROT_READ | libc::PROT_WRITE | libc::PROT_EXEC,
        libc::MAP_PRIVATE | libc::MAP_ANONYMOUS | libc::MAP_FIXED,
    );
    for mapping in machine.state.map.iter().filter(|mapping| mapping.protection.executable()) {
        let (range, code) = (mapping.range, machine.process.memory.contents(mapping.range));
        let arguments = [range.start.0, range.len(), protection as u64, flags as u64, u64::MAX];
        machine.process.tracee.inject(syscall_gate(area).in_process(), libc::SYS_mmap, &arguments).unwrap();
        machine.process.memory.write(range.start, &code).unwrap();
    }
}

fn first_byte_written(instruction: &Instruction, registers: &Registers) -> Option<GuestAddr> {
    if decode::is_repeated(instruction) || instruction.op_mask() != Register::None {
        return None;
    }
    let value = |register: Register, _, _| match register {
        Register::FS => Some(registers.fs_base),
        _ if register.is_segment_register() => Some(0),
        _ => Some(registers[gpr_of(register)?]),
    };
    let mut infos = InstructionInfoFactory::new();
    let written = infos
        .info(instruction)
        .used_memory()
        .iter()
        .find(|used| decode::reads_and_writes(used.access()).1)?;
    written.virtual_address(0, value).map(GuestAddr)
}

#[test]
fn translated_code_does_what_the_processor_does() {
    let fixture = Fixture::record(include_str!("instructions.c"));
    let corner_cases =
        AddrRange { start: fixture.symbol("corner_cases"), end: fixture.symbol("corner_cases_end") };
    let native = single_step_natively(&fixture, corner_cases);
    let (mut replayer, progress) = (fixture.replayer(), Progress::default());
    assert!(native.len() > 100_000 && native.len() as u64 == replayer.end().0);

    // Backward, so that each seek starts from a checkpoint and ends with an exact stop.
    let sampled = (0..native.len()).rev().filter_map(|tick| Some((tick, native[tick].vectors.as_ref()?)));
    for (tick, vectors) in sampled {
        replayer.seek(Tick(tick as u64), &progress).unwrap();
        assert_eq!(replayer.registers(ThreadId::MAIN), Some(native[tick].registers), "at tick {tick}");
        assert_eq!(
            &ymm_registers(&replayer.vector_state(ThreadId::MAIN).unwrap()),
            vectors,
            "at tick {tick}"
        );
    }

    let everything = Watch { range: AddrRange::new(GuestAddr(0), u64::MAX), reads: true, writes: true };
    let executed =
        native.iter().map(|moment| moment.registers.pc).filter(|&pc| corner_cases.contains(pc)).collect();
    let probes =
        Probes { steps: true, calls: true, watches: vec![everything], executed, ..Probes::default() };
    let (mut steps, mut writes) = (Vec::new(), vec![None; native.len()]);
    let scanned = replayer.scan(
        Tick::ZERO..replayer.end(),
        &probes,
        &mut |hit, context| {
            const DIRECTION_FLAG: u64 = 0x400;
            let (tick, truth) = (context.tick, &native[context.tick.0 as usize]);
            match hit {
                Hit::Step { pc } => steps.push((tick, pc)),
                Hit::Access { range, writes: true, by_kernel: false, .. } => {
                    writes[tick.0 as usize] = Some(range.start)
                }
                Hit::Executed { registers } => {
                    assert_eq!(
                        *registers,
                        Registers { flags: truth.registers.flags & !DIRECTION_FLAG, ..truth.registers }
                    );
                }
                Hit::Call { target, .. } | Hit::Return { target, .. } => {
                    assert_eq!(target, native[tick.0 as usize + 1].registers.pc)
                }
                _ => {}
            }
            ControlFlow::Continue(())
        },
        &progress,
    );
    scanned.unwrap();
    let instructions = (0..).map(Tick).zip(&native).filter(|(_, moment)| moment.is_instruction);
    assert!(steps.into_iter().eq(instructions.map(|(tick, moment)| (tick, moment.registers.pc))));
    for (tick, (truth, seen)) in
        native.iter().zip(writes).enumerate().filter(|(_, (truth, _))| truth.writes.is_some())
    {
        assert_eq!(seen, truth.writes, "at tick {tick}");
    }
}
