use std::time::Duration;

use super::*;

/// An ELF file with one segment of three pages, linked at 0x400000.
fn elf() -> Vec<u8> {
    let mut bytes = vec![0; 120];
    let mut put = |at: usize, value: &[u8]| bytes[at..at + value.len()].copy_from_slice(value);
    put(0, b"\x7fELF\x02\x01\x01");
    put(32, &[64]);
    put(54, &[56, 0, 1]);
    put(64, &[1]);
    put(80, &0x40_0000u64.to_le_bytes());
    put(104, &0x2100u64.to_le_bytes());
    bytes
}

fn map(file: FileId, start: u64, offset: u64, protection: u8) -> Effect {
    let range = AddrRange::new(GuestAddr(start), 0x1000);
    Effect::Map(Mapping {
        range,
        protection: Protection(protection),
        backing: Backing::File { file, offset },
    })
}

#[test]
fn modules_are_loads_of_code_not_mappings() {
    let mut draft = Unfinished::new();
    let stream = draft.launch();
    let library = draft.file("/lib/plugin.so", &elf());
    let range = AddrRange::new(GuestAddr(0x50_0000), 0x3000);
    for tick in [10, 30] {
        draft.syscall(stream, tick, vec![map(library, 0x50_0000, 0, 1)]);
        draft.syscall(stream, tick + 1, vec![map(library, 0x50_1000, 0, 5)]);
        draft.syscall(stream, tick + 2, vec![map(library, 0x90_0000, 0, 1)]);
        if tick == 10 {
            draft.syscall(stream, 20, vec![Effect::Unmap(range)]);
        }
    }
    draft.end(stream, 40, PASSED);
    let folder = draft.finish();

    let load = |mapped, unmapped| LoadedModule { file: library, range, bias: 0x10_0000, mapped, unmapped };
    let history = History::read(&folder.open(), stream).unwrap();
    assert_eq!(history.modules, [load(Tick(11), Some(Tick(21))), load(Tick(31), None)]);
}

#[test]
fn history_tells_input_output_threads_and_time() {
    let mut draft = Unfinished::new();
    let stream = draft.launch();
    let worker = ThreadId(2);
    let input = Effect::Input { path: "data".into(), offset: Some(4) };
    draft.syscall(stream, 100, vec![write(0x1000, b"abc"), input]);
    draft.syscall(stream, 200, vec![Effect::Output { channel: Channel::Stderr, bytes: b"hi".to_vec() }]);
    draft.syscall(
        stream,
        300,
        vec![Effect::SpawnThread { thread: worker, tid: Pid(7), registers: Box::default() }],
    );
    draft.event(stream, 400, Cause::Switch { to: worker, blocked: false }, vec![]);
    draft.end(stream, 500, PASSED);
    let folder = draft.finish();

    let history = History::read(&folder.open(), stream).unwrap();
    assert_eq!(history.inputs()[0].ranges, [AddrRange::new(GuestAddr(0x1000), 3)]);
    assert_eq!((history.outputs[0].tick, &history.outputs[0].bytes[..]), (Tick(200), &b"hi"[..]));
    assert_eq!(
        history.threads[1],
        ThreadLife { id: worker, tid: Pid(7), started: Tick(301), ended: None, is_vfork_child: false }
    );
    assert_eq!([400, 401].map(|tick| history.thread_at(Tick(tick))), [ThreadId::MAIN, worker]);
    assert_eq!(history.tick_at(Duration::ZERO), Tick(0));
    assert_eq!(history.tick_at(Duration::from_micros(2500)), Tick(250));
    assert_eq!(history.tick_at(Duration::MAX), Tick(500));
}
