//! Probes, call stacks and moving through time, on a program whose answers are known.

use std::ops::ControlFlow::{Break, Continue};

use raconteur_core::Error;
use raconteur_core::model::{AddrRange, GuestAddr, Progress, ThreadId, Tick};
use raconteur_core::timeline::{Context, FunctionProbe, Hit, Probes, Timeline, Watch};

use super::Fixture;
use crate::EngineError;
use crate::replay::Replayer;

const SOURCE: &str = include_str!("probed.c");

fn scan_all(replayer: &mut Replayer, probes: &Probes, mut see: impl FnMut(Hit<'_>, &mut Context<'_>)) {
    let mut observer = |hit: Hit<'_>, context: &mut Context<'_>| {
        see(hit, context);
        Continue(())
    };
    replayer.scan(Tick::ZERO..replayer.end(), probes, &mut observer, &Progress::default()).unwrap();
}

fn word_at(replayer: &mut Replayer, tick: Tick, addr: GuestAddr) -> u64 {
    replayer.seek(tick, &Progress::default()).unwrap();
    let mut bytes = [0; 8];
    assert_eq!(replayer.read_memory(addr, &mut bytes), 8);
    u64::from_le_bytes(bytes)
}

fn writes_to(addr: GuestAddr) -> Probes {
    Probes {
        watches: vec![Watch { range: AddrRange::new(addr, 8), reads: false, writes: true }],
        ..Probes::default()
    }
}

#[test]
fn a_watch_sees_the_program_the_kernel_and_other_threads() {
    let fixture = Fixture::record(SOURCE);
    let (mut replayer, watched) = (fixture.replayer(), fixture.symbol("memory") + 8);
    let mut writes = Vec::new();
    scan_all(&mut replayer, &writes_to(watched), |hit, context| {
        if let Hit::Access { by_kernel, .. } = hit {
            writes.push((context.tick, context.thread.0, by_kernel));
        }
    });
    assert_eq!(replayer.tick(), Tick::ZERO);
    let told: Vec<_> = writes
        .iter()
        .map(|&(tick, thread, by_kernel)| (word_at(&mut replayer, tick + 1, watched), thread, by_kernel))
        .collect();
    assert_eq!(told, [(1, 1, false), (2, 1, true), (3, 2, false), (0x0404_0404_0404_0404, 1, false)]);
    assert_eq!(word_at(&mut replayer, writes[2].0, watched), 2);

    let mut is_write = |hit: Hit<'_>, _: &mut Context<'_>| {
        if matches!(hit, Hit::Access { .. }) { Break(()) } else { Continue(()) }
    };
    let last =
        replayer.scan_back(Tick::ZERO..writes[3].0, &writes_to(watched), &mut is_write, &Progress::default());
    assert_eq!(last.unwrap(), Some(writes[2].0));
}

#[test]
fn call_stacks_survive_tail_calls_longjmp_signals_and_swapcontext() {
    let fixture = Fixture::record(SOURCE);
    let mut replayer = fixture.replayer();
    let names = ["main", "probed", "by_tail_call", "leaves_by_longjmp", "handler", "coroutine", "yields"];
    let name_of = |addr| names.into_iter().find(|name| fixture.symbol(name) == addr);
    let probe = |name| FunctionProbe {
        result_through: (name == "stores_result").then_some(0),
        ..FunctionProbe::at(fixture.symbol(name))
    };
    let functions = ["probed", "leaves_by_longjmp", "stores_result"].map(probe).to_vec();
    let (mut calls, mut results) = (Vec::new(), Vec::new());
    scan_all(&mut replayer, &Probes { functions, ..Probes::default() }, |hit, context| match hit {
        Hit::Entered { entry, arguments } if name_of(entry) == Some("probed") => {
            let stack: Vec<_> = context.frames().iter().filter_map(|frame| name_of(frame.target)).collect();
            calls.push((arguments[0], stack.join(" "), context.tick, context.frames().len()));
        }
        Hit::Left { result, .. } => results.push(result),
        _ => {}
    });
    let stacks: Vec<_> = calls.iter().map(|(argument, stack, ..)| (*argument, stack.as_str())).collect();
    let expected = [
        (1, "main probed"),
        (2, "main by_tail_call probed"),
        (3, "main probed"),
        (4, "main handler probed"),
        (5, "main probed"),
        (6, "coroutine yields probed"),
    ];
    assert_eq!(stacks, expected);
    assert_eq!(results, [Some(10), Some(20), None, Some(30), Some(40), Some(50), Some(60), Some(77)]);
    for &(.., tick, depth) in calls.iter().rev() {
        assert_eq!(replayer.frames_at(tick, &Progress::default()).unwrap().len(), depth);
    }
}

#[test]
fn calls_that_cancel_in_the_log_leave_the_stacks_as_they_are() {
    let fixture = Fixture::record(SOURCE);
    let (mut replayer, main) = (fixture.replayer(), fixture.symbol("main"));
    let everything = Probes { calls: true, steps: true, ..Probes::default() };
    let (mut stacks, mut before_step, mut has_begun) = (Vec::new(), Vec::new(), false);
    scan_all(&mut replayer, &everything, |hit, context| match hit {
        // By the hit of `swapcontext`'s return, the stack is already the one that it returns on.
        Hit::Step { pc } => (before_step, has_begun) = (context.frames().to_vec(), has_begun || pc == main),
        Hit::Call { .. } | Hit::Return { .. } if has_begun => {
            stacks.push((context.tick, before_step.clone()))
        }
        _ => {}
    });
    assert!(stacks.len() > 100);
    for (tick, frames) in stacks {
        assert_eq!(replayer.frames_at(tick, &Progress::default()).unwrap(), frames, "at tick {tick}");
    }
}

#[test]
fn code_that_was_replaced_is_right_in_both_directions() {
    let fixture = Fixture::record(SOURCE);
    let mut replayer = fixture.replayer();
    let (mut ticks, generated) = (Vec::new(), fixture.symbol("generated"));
    scan_all(&mut replayer, &writes_to(generated), |hit, context| {
        if matches!(hit, Hit::Access { .. }) {
            ticks.push(context.tick + 1);
        }
    });
    for index in [2, 0, 1, 0, 2] {
        assert_eq!(word_at(&mut replayer, ticks[index], generated), 100 + index as u64);
    }
}

#[test]
fn a_cancelled_seek_leaves_the_position() {
    let fixture = Fixture::record(SOURCE);
    let (mut replayer, progress) = (fixture.replayer(), Progress::default());
    replayer.seek(Tick(500), &progress).unwrap();
    let before = replayer.registers(ThreadId::MAIN);
    progress.cancel();
    assert!(matches!(replayer.seek(replayer.end(), &progress), Err(Error::Cancelled)));
    assert_eq!((replayer.tick(), replayer.registers(ThreadId::MAIN)), (Tick(500), before));
}

#[test]
fn a_replay_that_differs_stops_and_says_where() {
    let fixture = Fixture::record(SOURCE);
    let (mut replayer, progress) = (fixture.replayer(), Progress::default());
    replayer.seek(Tick(500), &progress).unwrap();
    replayer.cursor.process.write(fixture.symbol("factor"), &[11]).unwrap();
    let error = replayer.seek(replayer.end(), &progress).unwrap_err();
    let Error::Engine(cause) = &error else { panic!("{error}") };
    assert!(
        matches!(cause.downcast_ref(), Some(&EngineError::Diverged { tick, .. }) if Tick(500) < tick && tick < replayer.end()),
        "{error}"
    );
    assert_eq!(replayer.tick(), Tick(500));
}

#[test]
fn the_replay_is_killed_by_any_syscall_that_could_reach_outside() {
    let fixture = Fixture::record(SOURCE);
    let replayer = fixture.replayer();
    let area = crate::layout::Area::at(fixture.trace.streams()[0].header.reserved.start);
    let gate = crate::cache::syscall_gate(area).in_process();
    let machine = replayer.cursor.fork().unwrap();
    let error = machine.process.tracee.inject(gate, libc::SYS_write, &[1, 0, 0]).unwrap_err();
    assert!(error.to_string().ends_with("was killed by SIGSYS"), "{error}");
}

#[test]
fn opaque_functions_hide_their_own_steps_and_no_others() {
    let fixture = Fixture::record(SOURCE);
    let mut replayer = fixture.replayer();
    let entries = ["probed", "leaves_by_longjmp", "yields", "handler"].map(|name| fixture.symbol(name));
    let mut steps_inside_and_outside = |opaque: &[GuestAddr]| {
        let functions = entries.map(FunctionProbe::at).to_vec();
        let probes = Probes { functions, opaque: opaque.to_vec(), steps: true, ..Probes::default() };
        let (mut open, mut inside, mut outside) = (0, 0, Vec::new());
        scan_all(&mut replayer, &probes, |hit, context| match hit {
            Hit::Entered { .. } => open += 1,
            Hit::Left { .. } => open -= 1,
            Hit::Step { .. } if open > 0 => inside += 1,
            Hit::Step { .. } => outside.push(context.tick),
            _ => {}
        });
        (inside, outside)
    };
    let (all_inside, all_outside) = steps_inside_and_outside(&[]);
    let (inside, outside) = steps_inside_and_outside(&entries);
    assert!(outside == all_outside);
    assert!(inside < all_inside, "{inside} of {all_inside}");

    let (probes, mut steps) =
        (Probes { opaque: entries.to_vec(), steps: true, ..Probes::default() }, Vec::new());
    scan_all(&mut replayer, &probes, |hit, context| {
        steps.extend(matches!(hit, Hit::Step { .. }).then_some(context.tick))
    });
    assert!(outside.iter().all(|tick| steps.binary_search(tick).is_ok()));
    assert!(steps.len() < all_inside + outside.len());
}

#[test]
fn a_watch_sees_just_the_accesses_that_overlap_it() {
    let fixture = Fixture::record(
        "volatile struct { char bytes[512]; } memory;
         int main(void) { for (int i = 0; i < 500; i++) *(volatile int *)&memory.bytes[i] = i; }",
    );
    let (mut replayer, memory) = (fixture.replayer(), fixture.symbol("memory"));
    let watch = |offset| Watch { range: AddrRange::new(memory + offset, 2), reads: false, writes: true };
    for second in [110, 300] {
        let mut offsets = Vec::new();
        let probes = Probes { watches: vec![watch(100), watch(second)], ..Probes::default() };
        scan_all(&mut replayer, &probes, |hit, _| {
            if let Hit::Access { range, by_kernel: false, .. } = hit {
                offsets.push(range.start.offset_from(memory));
            }
        });
        assert_eq!(offsets, Vec::from_iter((97..102).chain(second - 3..second + 2)));
    }
}

/// The low 16 bits of the addresses are looked up first, and wrap around within this watch.
#[test]
fn a_watch_is_told_from_memory_with_the_same_low_bits() {
    let fixture = Fixture::record(
        "typedef char wide __attribute__((vector_size(16), aligned(1)));
         volatile char memory[3 << 16] __attribute__((aligned(1 << 16)));
         int main(void) { for (int i = 0; i < (3 << 16) - 16; i++) *(volatile wide *)&memory[i] = (wide){1}; }",
    );
    let (mut replayer, memory, mut offsets) = (fixture.replayer(), fixture.symbol("memory"), Vec::new());
    scan_all(&mut replayer, &writes_to(memory + 0xfffc), |hit, _| {
        if let Hit::Access { range, by_kernel: false, .. } = hit {
            offsets.push(range.start.offset_from(memory));
        }
    });
    assert_eq!(offsets, Vec::from_iter(0xfffc - 15..0xfffc + 8));
}

/// A tick and a pc, with the depth of the stack.
type SeenStep = (Tick, GuestAddr, usize);

/// Each step, and each access.
fn steps_of(replayer: &mut Replayer, probes: &Probes) -> (Vec<SeenStep>, Vec<(Tick, AddrRange)>) {
    let (mut steps, mut accesses) = (Vec::new(), Vec::new());
    scan_all(replayer, probes, |hit, context| match hit {
        Hit::Step { pc } => steps.push((context.tick, pc, context.frames().len())),
        Hit::Access { range, .. } => accesses.push((context.tick, range)),
        Hit::Steps(logged) => {
            steps.extend(logged.iter().map(|step| (step.tick, step.pc, context.frames().len())));
            accesses.extend(logged.iter().filter(|it| it.reads || it.writes).map(|it| (it.tick, it.range)));
        }
        _ => {}
    });
    (steps, accesses)
}

#[test]
fn steps_in_bulk_are_the_steps_one_by_one() {
    let fixture = Fixture::record(SOURCE);
    let all = AddrRange { start: GuestAddr(0), end: GuestAddr(u64::MAX) };
    let watches = vec![Watch { range: all, reads: true, writes: true }];
    let (mut replayer, probes) =
        (fixture.replayer(), Probes { steps: true, stacks: true, watches, ..Probes::default() });
    let one_by_one = steps_of(&mut replayer, &probes);
    assert!(
        one_by_one.0.len() > 10_000
            && one_by_one == steps_of(&mut replayer, &Probes { values: true, ..probes })
    );
}

#[test]
fn a_later_cache_translates_less_and_sees_the_same() {
    let fixture = Fixture::record(SOURCE);
    let (blind, mut guided) = (fixture.replayer(), fixture.replayer());
    guided.seek(guided.end(), &Progress::default()).unwrap();
    let [(expected, all), (seen, fewer)] = [(blind, 0), (guided, 1)].map(|(mut replayer, cache)| {
        let steps = steps_of(&mut replayer, &Probes { steps: true, ..Probes::default() });
        // Each translated instruction has a site.
        (steps, replayer.shared.caches.sites(cache).len())
    });
    assert!(seen == expected);
    assert!((1..all * 3 / 4).contains(&fewer), "{fewer} of {all}");
}
