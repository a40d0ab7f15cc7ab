use std::os::unix::fs::MetadataExt;

use super::*;

#[test]
fn events_come_back_as_written_across_chunks_and_cursors() {
    let mut draft = Unfinished::new();
    let stream = draft.launch();
    let mut written: Vec<_> =
        (1..200).map(|n| draft.syscall(stream, n, vec![write(n, &vec![n as u8; n as usize * 97])])).collect();
    written.push(draft.syscall(stream, 200, vec![write(0, &vec![9; 3 << 20])]));
    written.push(draft.end(stream, 201, PASSED));
    let folder = draft.finish();

    let mut reader = folder.open().events(stream).unwrap();
    reader.next_event().unwrap();
    let mut cursors = Vec::new();
    for event in &written {
        cursors.push(reader.cursor());
        assert_eq!(reader.next_event().unwrap().as_ref(), Some(event));
    }
    assert_eq!(reader.next_event().unwrap(), None);
    for (cursor, event) in cursors.iter().zip(&written).rev() {
        reader.seek(*cursor);
        assert_eq!(reader.next_event().unwrap().as_ref(), Some(event));
    }
}

#[test]
fn a_child_inherits_what_came_before_its_fork() {
    let folder = family().finish();
    let trace = folder.open();
    assert_eq!(ticks(trace.lineage(StreamId(0)).unwrap()), [0, 10, 20, 30, 40]);
    assert_eq!(ticks(trace.events(StreamId(1)).unwrap()), [20, 25]);
    assert_eq!(ticks(trace.lineage(StreamId(1)).unwrap()), [0, 10, 20, 25]);
    assert_eq!(trace.stream_of(Pid(101)).unwrap(), StreamId(1));
    assert!(matches!(trace.stream_of(Pid(5)), Err(TraceError::NoSuchProcess(_))));
}

#[test]
fn thousands_of_streams_can_be_open_at_once() {
    let mut draft = Unfinished::new();
    let parent = draft.launch();
    let children: Vec<_> = (1..5000)
        .map(|n| draft.start(100 + n, StreamOrigin::Fork { parent, tick: Tick(n as u64) }, FileId(0)))
        .collect();
    for stream in children.into_iter().chain([parent]) {
        draft.end(stream, 9000, PASSED);
    }
    assert_eq!(draft.finish().open().streams().len(), 5000);
}

#[test]
fn an_unfinished_trace_ends_after_its_last_flushed_event() {
    let mut draft = Unfinished::new();
    let stream = draft.launch();
    draft.syscall(stream, 10, vec![]);
    draft.writer.flush().unwrap();
    draft.syscall(stream, 20, vec![]);
    assert_eq!(Summary::read(&draft.scratch.path().join("trace")).unwrap().ending, None);

    let folder = draft.abandon();
    let lost = Ending::CutShort(CutReason::RecorderLost);
    assert_eq!(ticks(folder.open().lineage(stream).unwrap()), [0, 10, 11]);
    assert_eq!(folder.open().ending(), &lost);
    assert_eq!(Summary::read(&folder.path()).unwrap().ending, Some(lost));
}

#[test]
fn a_trace_is_private_and_never_overwritten() {
    let folder = family().finish();
    let mode = |path: &Path| path.metadata().unwrap().mode() & 0o777;
    let file = folder.open().file(FileId(0)).unwrap().local.clone();
    assert_eq!([mode(&folder.path()), mode(&folder.journal()), mode(&file)], [0o700, 0o600, 0o600]);
    let again = TraceWriter::create(&folder.path(), Invocation::default(), None);
    assert!(matches!(again, Err(TraceError::Exists(_))));
    assert_eq!(folder.open().streams().len(), 2);
}

#[test]
fn traces_share_pooled_files_but_not_their_damage() {
    let shared = tempfile::tempdir().unwrap();
    let pool = FilePool(shared.path().join("pool"));
    let record = || {
        let mut draft = Unfinished::with_pool(Some(pool.clone()));
        draft.launch();
        let folder = draft.finish();
        (folder.open().file(FileId(0)).unwrap().local.clone(), folder)
    };
    let (first, second) = (record(), record());
    assert_eq!(first.0.metadata().unwrap().ino(), second.0.metadata().unwrap().ino());

    fs::write(&first.0, "PROGRAM").unwrap();
    let third = record();
    assert_eq!(fs::read(&third.0).unwrap(), b"program");

    pool.sweep();
    assert_eq!(pool.0.read_dir().unwrap().count(), 1);
    drop(third);
    pool.sweep();
    assert!(!pool.0.exists());
}

#[test]
fn no_original_path_leads_out_of_the_sysroot() {
    let mut draft = Unfinished::new();
    draft.launch();
    let outside = draft.scratch.path().join("escaped");
    draft.file(&format!("/../../../..{}", outside.display()), b"dots");
    draft.file("/home/user/program/below-a-file", b"below");
    draft.file("/", b"root");
    draft.file("/lib/x.so", b"old");
    draft.file("/lib/x.so", b"new");
    let folder = draft.finish();

    let trace = folder.open();
    let root = trace.sysroot().unwrap();
    assert!(outside.symlink_metadata().is_err());
    assert_eq!(fs::read(root.join(outside.strip_prefix("/").unwrap())).unwrap(), b"dots");
    assert_eq!(fs::read(root.join("lib/x.so")).unwrap(), b"new");
}
