//! The reader against traces that were cut, changed or forged.

use proptest::collection::vec;
use proptest::prelude::*;
use proptest::sample::Index;
use proptest::test_runner::RngSeed;

use super::*;
use crate::trace::journal::{ChunkKind, HEADER_LEN, Journal, JournalWriter};

type Chunks = Vec<(ChunkKind, StreamId, Vec<u8>)>;

/// Writes the journal again with `edit` applied to its unpacked chunks, and valid checksums.
fn forge(folder: &OnDisk, edit: impl FnOnce(&mut Chunks)) {
    let journal = Journal::open(&folder.path(), &folder.path()).unwrap();
    let first = journal.chunk_at(HEADER_LEN).unwrap();
    let mut chunks: Chunks = std::iter::successors(first, |chunk| journal.chunk_at(chunk.end()).unwrap())
        .map(|chunk| (chunk.kind, chunk.stream, journal.payload(&chunk).unwrap()))
        .map(|(kind, stream, bytes)| (kind, stream, zstd::decode_all(&bytes[..]).unwrap_or(bytes)))
        .collect();
    edit(&mut chunks);
    fs::remove_file(folder.journal()).unwrap();
    let mut writer = JournalWriter::create(&folder.path()).unwrap();
    for (kind, stream, bytes) in chunks {
        let bytes = if kind == ChunkKind::EVENTS { zstd::bulk::compress(&bytes, 1).unwrap() } else { bytes };
        writer.append(kind, stream, &bytes).unwrap();
    }
    writer.seal().unwrap();
}

/// Asks everything of a trace that can be asked.
fn read_all(path: &Path) -> Result<(), TraceError> {
    let trace = Trace::open(path)?;
    trace.stream(default_stream(&trace)).unwrap();
    assert!(!matches!(trace.ending(), Ending::Exec { .. }));
    for stream in trace.streams() {
        let history = History::read(&trace, stream.id)?;
        history.tick_at(std::time::Duration::from_millis(2));
    }
    trace.sysroot()?;
    Summary::read(path).map(drop)
}

#[test]
fn any_changed_byte_or_length_of_a_finished_trace_is_refused() {
    let folder = family().finish();
    let whole = fs::read(folder.journal()).unwrap();
    for position in 0..whole.len() {
        let mut changed = whole.clone();
        changed[position] ^= 1 << (position % 8);
        for bytes in [&changed[..], &whole[..position], &[&whole[..], &whole[position..]].concat()] {
            fs::write(folder.journal(), bytes).unwrap();
            let refusal = folder.refusal();
            assert!(matches!(refusal, TraceError::Damaged { .. } | TraceError::Newer { .. }), "{refusal}");
        }
    }
}

#[test]
fn an_unfinished_trace_torn_anywhere_opens_as_far_as_it_goes() {
    let folder = family().abandon();
    let whole = fs::read(folder.journal()).unwrap();
    let events = drain(folder.open().lineage(StreamId(0)).unwrap());
    let mut longest = 0;
    for len in HEADER_LEN as usize..=whole.len() {
        fs::write(folder.journal(), &whole[..len]).unwrap();
        if longest == 0 && matches!(Trace::open(&folder.path()), Err(TraceError::Empty(_))) {
            continue;
        }
        read_all(&folder.path()).unwrap();
        let found = drain(folder.open().lineage(StreamId(0)).unwrap());
        let (last, before) = found.split_last().unwrap();
        assert!(found.len() >= longest && events.starts_with(before));
        let lost = Cause::End { ending: Ending::CutShort(CutReason::RecorderLost), registers: None };
        assert!(found == events || last.cause == lost);
        longest = found.len();
    }
    assert_eq!(longest, events.len());
}

#[test]
fn a_newer_format_or_an_unknown_record_asks_for_an_upgrade() {
    let folder = family().finish();
    forge(&folder, |chunks| chunks.insert(1, (ChunkKind(1 << 31), StreamId(0), b"optional".to_vec())));
    forge(&folder, |chunks| chunks[0].2.extend(b"a field of the future"));
    read_all(&folder.path()).unwrap();

    forge(&folder, |chunks| chunks[1].0 = ChunkKind(99));
    assert!(matches!(folder.refusal(), TraceError::Newer { .. }));

    let folder = family().finish();
    let mut bytes = fs::read(folder.journal()).unwrap();
    bytes[12] = 3;
    fs::write(folder.journal(), bytes).unwrap();
    assert!(folder.refusal().to_string().contains("format version 3"));
}

#[test]
fn lengths_that_lie_are_refused_without_allocating_them() {
    let huge = postcard::to_stdvec(&(1u64 << 46)).unwrap();
    let head = postcard::to_stdvec(&(0u8, 0u8, 0u8, 1u8, None::<u32>, Cause::External)).unwrap();
    let many_effects = [&head[..], &huge].concat();
    let long_write = [&head[..], &[1, 0, 0], &huge].concat();
    for bytes in [many_effects, long_write] {
        let folder = family().finish();
        forge(&folder, |chunks| {
            chunks.iter_mut().find(|chunk| chunk.0 == ChunkKind::EVENTS).unwrap().2 = bytes
        });
        assert!(matches!(read_all(&folder.path()), Err(TraceError::Damaged { .. })));
    }
}

#[test]
fn a_carried_file_that_was_altered_removed_or_replaced_by_a_link_is_refused() {
    let folder = family().finish();
    let local = folder.open().file(FileId(0)).unwrap().local.clone();
    let is_refused = || matches!(folder.open().files(), Err(TraceError::Damaged { .. }));
    fs::write(&local, "prograM").unwrap();
    assert!(is_refused());
    fs::remove_file(&local).unwrap();
    assert!(is_refused());
    std::os::unix::fs::symlink("/dev/zero", &local).unwrap();
    assert!(is_refused());
}

proptest! {
    #![proptest_config(ProptestConfig {
        cases: 1500, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default()
    })]

    /// Checksums stop accidents; these get past them, as a forger would.
    #[test]
    fn forged_traces_give_an_answer_or_a_one_line_error(
        edits in vec((any::<Index>(), any::<Index>(), 0..6u8, prop_oneof![0..8u8, any::<u8>()]), 1..4),
    ) {
        let folder = family().finish();
        forge(&folder, |chunks| {
            for (which, position, how, byte) in edits {
                let (which, other) = (which.index(chunks.len()), position.index(chunks.len()));
                let (_, stream, bytes) = &mut chunks[which];
                let at = position.index(bytes.len().max(1)).min(bytes.len());
                match how {
                    0 => *stream = StreamId(byte.into()),
                    1 => bytes.truncate(at),
                    2 => drop(bytes.splice(at..at, [0xff; 9].into_iter().chain([byte]))),
                    3 => chunks.swap(which, other),
                    _ => bytes.iter_mut().skip(at).take(1).for_each(|old| *old = byte),
                }
            }
        });
        if let Err(error) = read_all(&folder.path()) {
            prop_assert_eq!(error.to_string().lines().count(), 1);
        }
    }
}
