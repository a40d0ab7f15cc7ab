use tar::{EntryType, Header};

use super::*;

fn packed(folder: &OnDisk) -> PathBuf {
    let pack = folder.0.path().join("packed");
    write_pack(&folder.open(), &pack, &PackContents::default()).unwrap();
    pack
}

#[test]
fn a_pack_stands_alone_and_carries_notes() {
    let folder = family().finish();
    fs::create_dir(folder.path().join("notes")).unwrap();
    fs::write(folder.path().join("notes/from-a-later-version.json"), "{}").unwrap();
    let pack = packed(&folder);
    assert!(matches!(
        write_pack(&folder.open(), &pack, &PackContents::default()),
        Err(TraceError::Exists(_))
    ));
    remove_trace(&folder.path()).unwrap();
    assert!(!folder.path().exists());

    let trace = Trace::open(&pack).unwrap();
    assert_eq!(ticks(trace.lineage(StreamId(1)).unwrap()), [0, 10, 20, 25]);
    assert_eq!(fs::read(&trace.file(FileId(0)).unwrap().local).unwrap(), b"program");
    let unpacked = trace.folder().to_owned();
    assert!(unpacked.join("notes/from-a-later-version.json").exists());
    drop(trace);
    assert!(!unpacked.exists());
}

#[test]
fn a_pack_cut_anywhere_is_refused() {
    let folder = family().finish();
    let pack = packed(&folder);
    let whole = fs::read(&pack).unwrap();
    for len in 0..whole.len() {
        fs::write(&pack, &whole[..len]).unwrap();
        let refusal = Trace::open(&pack).unwrap_err();
        assert!(matches!(refusal, TraceError::Damaged { .. } | TraceError::NotATrace(_)), "{len}: {refusal}");
    }
}

#[test]
fn a_pack_can_make_nothing_but_a_traces_own_files() {
    let folder = family().finish();
    let magic = fs::read(packed(&folder)).unwrap()[..24].to_vec();
    let outside = folder.0.path().join("escaped");
    let absolute = outside.to_str().unwrap();
    let refusal_of = |name: &str, kind, size| {
        let mut header = Header::new_gnu();
        header.as_old_mut().name[..name.len()].copy_from_slice(name.as_bytes());
        header.set_entry_type(kind);
        header.set_link_name(absolute).unwrap();
        header.set_size(size);
        header.set_cksum();
        let archive = [header.as_bytes(), &[0; 1024][..]].concat();
        let pack = folder.0.path().join("hostile");
        fs::write(&pack, [&magic[..], &zstd::encode_all(&archive[..], 1).unwrap()].concat()).unwrap();
        Trace::open(&pack).unwrap_err()
    };
    for (name, kind) in [
        (absolute, EntryType::Regular),
        (&format!("../../..{absolute}"), EntryType::Regular),
        (&format!("files/../../../..{absolute}"), EntryType::Regular),
        ("files/..", EntryType::Regular),
        (".gdbinit", EntryType::Regular),
        ("files/link", EntryType::Symlink),
        ("files/link", EntryType::Link),
        ("files/pipe", EntryType::Fifo),
        ("files/name", EntryType::GNULongName),
    ] {
        let refusal = refusal_of(name, kind, 0).to_string();
        assert!(refusal.contains("no part of a trace"), "{name}: {refusal}");
        assert!(!outside.exists());
    }
    assert!(refusal_of("files/huge", EntryType::Regular, 1 << 60).is_disk_full());
}

#[test]
fn an_exercise_of_version_1_is_read_and_a_newer_one_refused() {
    let folder = family().finish();
    fs::create_dir(folder.path().join("notes")).unwrap();
    let read = |note: &str| {
        fs::write(folder.path().join("notes/exercise.json"), note).unwrap();
        folder.open().exercise()
    };
    assert!(matches!(read(r#"{"version":2,"blind":"partly"}"#), Err(TraceError::Newer { .. })));
    assert!(matches!(read("{"), Err(TraceError::Damaged { .. })));
    assert!(read(r#"{"version":1,"blind":true}"#).unwrap().blind);
    assert!(!Trace::open(&packed(&folder)).unwrap().exercise().unwrap().blind);
}
