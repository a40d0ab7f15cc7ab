//! The budget of memory, and searches on several threads.

use std::num::NonZeroUsize;
use std::ops::{ControlFlow, Range};
use std::time::Duration;

use raconteur_core::model::{AddrRange, Progress, ThreadId, Tick};
use raconteur_core::timeline::{Allowance, Checkpointing, Context, Hit, Probes, Timeline, Watch};

use super::Fixture;
use crate::replay::Replayer;
use crate::replay::sweep::Sweep;

/// Sixty rounds of about eight million ticks, each of which rewrites 1 MiB.
const ROUNDS: &str = "#include <string.h>
    #include <unistd.h>
    volatile long rare[512], busy;
    char pages[1 << 20];
    int main(void) {
        for (int round = 0; round < 60; round++) {
            memset(pages, round + 1, sizeof pages);
            for (int i = 0; i < 2000000; i++) busy = i;
            if (round == 9 || round == 10 || round == 40) rare[0] = round;
            if (round == 50 && getcwd((char *)rare, sizeof rare) == 0) return 1;
        }
    }";

fn replayer_with(fixture: &Fixture, memory: Option<u64>, jobs: usize) -> Replayer {
    let mut replayer = fixture.replayer();
    replayer.allow(Allowance { memory: memory.unwrap_or(u64::MAX), jobs: NonZeroUsize::new(jobs) });
    replayer.seek(replayer.end(), &Progress::default()).unwrap();
    replayer
}

#[test]
fn checkpoints_keep_to_their_budget_and_change_no_answer() {
    const BUDGET: u64 = 12 << 20;
    let fixture = Fixture::record(ROUNDS);
    let [mut free, mut tight] =
        [Some(1 << 30), Some(BUDGET)].map(|memory| replayer_with(&fixture, memory, 1));
    assert!(free.checkpoints.measure(&[&free.cursor]) > 2 * BUDGET);
    for percent in [100, 3, 71, 70, 35, 99, 12] {
        let tick = Tick(free.end().0 * percent / 100);
        let [expected, seen] = [&mut free, &mut tight].map(|replayer| {
            replayer.seek(tick, &Progress::default()).unwrap();
            replayer.registers(ThreadId::MAIN)
        });
        assert_eq!(seen, expected);
        let taken = tight.checkpoints.measure(&[&tight.cursor]);
        assert!((1..=BUDGET).contains(&taken), "{taken} bytes at {percent}%");
    }
}

/// The ticks of the hits in order, and how many ticks were scanned to find them.
fn search(replayer: &mut Replayer, mut sweep: Sweep, probes: &Probes) -> (Vec<Tick>, u64) {
    let (mut hits, mut scanned, progress) = (Vec::new(), 0, Progress::default());
    while let Some(piece) = replayer.next_piece(&mut sweep, probes, &progress).unwrap() {
        scanned += piece.end.since(piece.start);
        let mut note = |hit: Hit<'_>, context: &mut Context<'_>| {
            hits.extend(matches!(hit, Hit::Access { .. }).then_some(context.tick));
            ControlFlow::Continue(())
        };
        replayer.scan(piece, probes, &mut note, &progress).unwrap();
    }
    hits.sort();
    (hits, scanned)
}

#[test]
fn several_threads_find_what_one_finds() {
    let fixture = Fixture::record(ROUNDS);
    let watch = Watch { range: AddrRange::new(fixture.symbol("rare"), 8), reads: false, writes: true };
    let probes = Probes { watches: vec![watch], ..Probes::default() };
    let (mut alone, mut helped) = (replayer_with(&fixture, None, 1), replayer_with(&fixture, None, 3));
    let whole = Tick(5)..alone.end().back(5);
    let (expected, _) = search(&mut alone, Sweep::forward(whole.clone()), &probes);
    assert_eq!(expected.len(), 4, "three stores and the kernel's");
    let backward = |ticks| Sweep::backward(ticks, &Probes::default());
    for sweep in [Sweep::forward as fn(Range<Tick>) -> Sweep, backward] {
        let (hits, scanned) = search(&mut helped, sweep(whole.clone()), &probes);
        assert_eq!(hits, expected);
        assert!(scanned < whole.end.0 / 2, "{scanned} of {whole:?}");
    }

    let (mut sweep, cancelled) = (Sweep::forward(whole), Progress::default());
    helped.next_piece(&mut sweep, &probes, &cancelled).unwrap();
    cancelled.cancel();
    assert!(helped.next_piece(&mut sweep, &probes, &cancelled).is_err());
}

#[test]
fn snapshots_let_the_first_search_skip_stretches_within_the_budget() {
    const BUDGET: u64 = 12 << 20;
    // Each round takes longer than the period, and now has a stop at which its snapshot is taken.
    let source = ROUNDS.replace("memset(", "usleep(1); memset(");
    let fixture = Fixture::with_snapshots(&source, Some(Duration::from_millis(1)));
    let watch = Watch { range: AddrRange::new(fixture.symbol("rare"), 8), reads: false, writes: true };
    let probes = Probes { watches: vec![watch], ..Probes::default() };
    let (mut alone, mut helped) = (fixture.replayer(), fixture.replayer());
    alone.allow(Allowance { memory: u64::MAX, jobs: NonZeroUsize::new(1) });
    helped.allow(Allowance { memory: BUDGET, jobs: NonZeroUsize::new(3) });
    let whole = Tick::ZERO..alone.end();
    let (expected, _) = search(&mut alone, Sweep::forward(whole.clone()), &probes);
    let (hits, scanned) = search(&mut helped, Sweep::backward(whole.clone(), &probes), &probes);
    assert_eq!((hits.len(), &hits), (4, &expected));
    assert!(scanned < whole.end.0 / 2, "{scanned} of {whole:?}");

    let mut pages = [[0; 8]; 2];
    for percent in [97, 3, 71, 35, 12, 55, 20, 85] {
        for (replayer, page) in [&mut alone, &mut helped].into_iter().zip(&mut pages) {
            replayer.seek(Tick(whole.end.0 * percent / 100), &Progress::default()).unwrap();
            replayer.read_memory(fixture.symbol("pages"), page);
        }
        assert_eq!((pages[0], alone.registers(ThreadId::MAIN)), (pages[1], helped.registers(ThreadId::MAIN)));
        let taken = helped.checkpoints.measure(&[&helped.cursor]);
        assert!(taken <= BUDGET, "{taken} bytes at {percent}%");
    }
}
