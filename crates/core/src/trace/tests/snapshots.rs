//! Snapshots, outlines, and journals that lose their beginning.

use std::collections::BTreeMap;

use proptest::collection::vec;
use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use super::*;
use crate::model::PAGE_SIZE;

/// For each page's address, the number from which its bytes are made.
type Memory = BTreeMap<u64, u16>;

fn page(number: u16) -> Vec<u8> {
    let mut bytes = vec![0; PAGE_SIZE as usize];
    blake3::Hasher::new().update(&number.to_le_bytes()).finalize_xof().fill(&mut bytes);
    bytes
}

impl Unfinished {
    fn snapshot(&mut self, stream: StreamId, tick: u64, memory: &Memory) {
        let at = SnapshotMoment { tick: Tick(tick), time: self.sequence * 1_000_000, thread: ThreadId::MAIN };
        let mut writer = self.writer.snapshots_of(stream).unwrap();
        let store = |(&at, &number)| (GuestAddr(at * PAGE_SIZE), writer.store_page(&page(number)).unwrap());
        let pages = memory.iter().map(store).collect();
        let (id, registers, vectors) = (at.thread, Default::default(), Some(Vec::new()));
        let main =
            ThreadSnapshot { id, tid: Pid(100), registers, vectors, is_vfork_child: false, calls: None };
        let snapshot =
            Snapshot { at, threads: vec![main], mappings: Vec::new(), pages, program: Default::default() };
        writer.append(stream, &snapshot).unwrap();
    }

    fn shorten(&mut self, most_bytes: u64, meanwhile: impl FnOnce(&mut Unfinished)) {
        let shortening = self.writer.begin_shortening(move |_| most_bytes).unwrap();
        meanwhile(self);
        self.writer.finish_shortening(shortening).unwrap();
    }
}

fn holds(trace: &Trace, stored: &StoredSnapshot, memory: &Memory) -> bool {
    let (pages, mut found) = (trace.snapshot(stored).unwrap().pages, Vec::new());
    let mut reader = trace.memory(&pages);
    while let Some((start, bytes)) = reader.next_piece().unwrap() {
        found.extend((start.0 / PAGE_SIZE..).zip(bytes.chunks(PAGE_SIZE as usize).map(<[u8]>::to_vec)));
    }
    found.into_iter().eq(memory.iter().map(|(&at, &number)| (at, page(number))))
}

#[test]
fn a_page_is_stored_once() {
    let mut draft = Unfinished::new();
    let stream = draft.launch();
    let mut memory = Memory::from_iter((0..200).map(|at| (at, at as u16 % 100)));
    draft.snapshot(stream, 1, &memory);
    let first = draft.writer.bytes_written();
    memory.insert(7, 999);
    draft.snapshot(stream, 2, &memory);
    assert_eq!([first, draft.writer.bytes_written() - first].map(|bytes| bytes / PAGE_SIZE), [100, 1]);
}

#[test]
fn a_snapshot_after_the_last_event_is_where_a_torn_stream_ends() {
    let mut draft = Unfinished::new();
    let stream = draft.launch();
    draft.snapshot(stream, 5000, &Memory::new());
    let folder = draft.abandon();
    assert_eq!(ticks(folder.open().events(stream).unwrap()), [0, 5000]);
}

#[test]
fn an_outline_tells_the_same_history_and_a_reader_finds_any_tick() {
    let mut draft = Unfinished::new();
    let stream = draft.launch();
    let range = AddrRange::new(GuestAddr(0x1000), 0x1000);
    let mapping = Mapping { range, protection: Protection::READ_WRITE, backing: Backing::Anonymous };
    for tick in (10..30_000).step_by(10) {
        let rare = (tick % 7000 == 0).then_some(Effect::Map(mapping));
        draft.syscall(stream, tick, Vec::from_iter(rare.into_iter().chain([write(0x1000, &[1; 300])])));
    }
    draft.end(stream, 30_000, PASSED);
    let folder = draft.finish();
    let trace = folder.open();

    assert!(trace.streams()[0].chunks.iter().filter(|chunk| chunk.outline.is_some()).count() > 2);
    let mapped = History::read(&trace, stream).unwrap().mappings;
    assert_eq!(mapped, [7001, 14_001, 21_001, 28_001].map(|tick| (Tick(tick), mapping)));
    let mut events = trace.events(stream).unwrap();
    for tick in (0..=30_000u64).step_by(125) {
        events.seek_to_tick(Tick(tick)).unwrap();
        assert_eq!(events.next_event().unwrap().unwrap().tick.0, tick.next_multiple_of(10).max(10));
    }
}

#[test]
fn a_child_with_no_snapshot_keeps_its_parent_from_the_fork_on() {
    let (mut draft, memory) = (Unfinished::new(), Memory::from([(1, 1)]));
    let parent = draft.launch();
    let fork = |draft: &mut Unfinished, pid, tick| {
        draft.syscall(parent, tick, Vec::new());
        draft.start(pid, StreamOrigin::Fork { parent, tick: Tick(tick) }, FileId(0))
    };
    let gone = fork(&mut draft, 101, 5);
    draft.end(gone, 8, PASSED);
    draft.snapshot(parent, 10, &memory);
    let child = fork(&mut draft, 102, 15);
    draft.snapshot(parent, 20, &memory);
    draft.syscall(parent, 25, Vec::new());
    let starts = |draft: &mut Unfinished| {
        draft.shorten(0, |_| {});
        let trace = Trace::open(draft.writer.folder()).unwrap();
        Vec::from_iter(trace.streams().iter().map(|stream| (stream.id, trace.start_of(stream.id).0)))
    };
    assert_eq!(starts(&mut draft), [(parent, 10), (child, 10)]);
    draft.snapshot(child, 16, &memory);
    draft.syscall(child, 17, Vec::new());
    assert_eq!(starts(&mut draft), [(parent, 20), (child, 16)]);
}

#[test]
fn a_file_goes_with_the_last_stream_that_used_it_unless_it_is_used_again() {
    let mut draft = Unfinished::new();
    let parent = draft.launch();
    let paths = ["gone", "again"].map(|name| draft.scratch.path().join(name));
    let run = |draft: &mut Unfinished, path: &Path, tick| {
        let file = draft.writer.add_file(&File::open(path).unwrap(), path).unwrap();
        let child = draft.start(101, StreamOrigin::Exec { parent, tick: Tick(tick) }, file);
        draft.end(child, 5, PASSED);
    };
    for path in &paths {
        fs::write(path, path.as_os_str().as_encoded_bytes()).unwrap();
        run(&mut draft, path, 1);
    }
    draft.snapshot(parent, 10, &Memory::new());
    draft.syscall(parent, 15, Vec::new());
    draft.shorten(0, |draft| run(draft, &paths[1], 20));
    let folder = draft.abandon();

    let trace = folder.open();
    let carried = Vec::from_iter(trace.files().unwrap().into_iter().map(|file| &*file.original));
    assert_eq!(carried, [Path::new("/home/user/program"), &paths[1]]);
    assert_eq!(trace.original_path(trace.streams()[1].header.executable), Some(&*paths[1]));
    assert_eq!(fs::read_dir(folder.path().join("files")).unwrap().count(), 2);
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 24, rng_seed: RngSeed::Fixed(17), ..ProptestConfig::default() })]

    /// Each round changes some pages, and may shorten the journal to some size while it takes its snapshot.
    #[test]
    fn a_shortened_journal_has_every_page_and_event_from_its_start_on(
        rounds in vec((vec((0..150u64, 0..400u16), 0..90), proptest::option::of(0..900_000u64)), 1..10),
    ) {
        let (mut draft, mut memories) = (Unfinished::new(), vec![Memory::new()]);
        let stream = draft.launch();
        for ((changes, size), tick) in rounds.into_iter().zip((10..).step_by(10)) {
            let memory = memories[memories.len() - 1].clone().into_iter().chain(changes).collect();
            let round = |draft: &mut Unfinished| {
                draft.snapshot(stream, tick, &memory);
                draft.syscall(stream, tick + 5, vec![write(0, &page(tick as u16))]);
            };
            match size {
                Some(size) => draft.shorten(size, round),
                None => round(&mut draft),
            }
            memories.push(memory);
        }
        let end = memories.len() as u64 * 10;
        draft.end(stream, end, PASSED);
        let folder = draft.finish();
        let trace = folder.open();

        let start = trace.start_of(stream).0.max(10);
        let snapshots = trace.snapshots(stream);
        prop_assert!(snapshots.iter().map(|stored| stored.at.tick.0).eq((start..end).step_by(10)));
        prop_assert!(snapshots.iter().all(|stored| holds(&trace, stored, &memories[stored.at.tick.0 as usize / 10])));
        let events = ticks(trace.events(stream).unwrap()).into_iter().filter(|&tick| tick > 0);
        prop_assert!(events.eq((start + 5..end).step_by(10).chain([end])));
    }
}
