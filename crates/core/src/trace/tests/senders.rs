//! Pairing reads with writes, where calls overlap as a real run makes them only by chance.

use std::ops::Range;

use super::*;
use IoDirection::{Read, Write};

const BUFFER: GuestAddr = GuestAddr(0x1000);

/// A call on the one object. Its tick is the time at which it began.
fn call(direction: IoDirection, time: Range<u64>, len: u64) -> IoCall {
    IoCall {
        stream: StreamId(0),
        thread: ThreadId::MAIN,
        first_tick: Tick(time.start),
        tick: Tick(time.start),
        began: time.start,
        ended: time.end,
        object: ObjectId(1),
        direction,
        position: IoPosition::Next,
        len: Some(len),
        memory: vec![AddrRange::new(BUFFER, len)],
    }
}

fn at(offset: u64, size: u64, call: IoCall) -> IoCall {
    IoCall { position: IoPosition::At { offset, size: Some(size) }, ..call }
}

/// For each read, the tick of the write that sent its first byte, and which byte of that write it was.
fn senders(calls: &[IoCall]) -> Vec<Option<(u64, u64)>> {
    let mut draft = Unfinished::new();
    let stream = draft.launch();
    calls.iter().for_each(|call| draft.writer.append_io(call));
    draft.end(stream, 1000, PASSED);
    let saved = draft.finish();
    let trace = saved.open();
    let sender = |read: &IoCall| sender_of(&trace, stream, read.tick, AddrRange::new(BUFFER, 1)).unwrap();
    let reads = calls.iter().filter(|call| call.direction == Read);
    reads.map(|read| sender(read).map(|it| (it.tick.0, it.range.start.offset_from(BUFFER)))).collect()
}

#[test]
fn writes_that_ran_at_once_are_not_told_apart() {
    let writes = [call(Write, 1..2, 4), call(Write, 3..6, 4), call(Write, 4..5, 4), call(Write, 7..8, 4)];
    let reads = [call(Read, 10..11, 6), call(Read, 12..13, 7), call(Read, 14..15, 3)];
    assert_eq!(senders(&[&writes[..], &reads].concat()), [Some((1, 0)), None, Some((7, 1))]);
}

#[test]
fn readers_that_wait_together_are_told_apart_if_each_empties_the_pipe() {
    let readers = [call(Read, 1..22, 4), call(Read, 2..12, 4)];
    let one_by_one = [call(Write, 10..11, 4), call(Write, 20..21, 4)];
    assert_eq!(senders(&[&readers[..], &one_by_one].concat()), [Some((20, 0)), Some((10, 0))]);
    assert_eq!(senders(&[&readers[..], &[call(Write, 10..11, 8)]].concat()), [None, None]);
}

#[test]
fn bytes_that_no_call_accounts_for_leave_the_rest_unknown() {
    let from_outside = [call(Read, 1..2, 2), call(Write, 3..4, 4), call(Read, 5..6, 2)];
    assert_eq!(senders(&from_outside), [None, None]);
    let killed = IoCall { len: None, ..call(Write, 3..4, 0) };
    let writes = [call(Write, 1..2, 4), killed, call(Write, 5..6, 4)];
    let reads = [call(Read, 7..8, 4), call(Read, 9..10, 4)];
    assert_eq!(senders(&[&writes[..], &reads].concat()), [Some((1, 0)), None]);
}

#[test]
fn the_last_write_to_a_file_counts_unless_it_was_cut_since() {
    let calls = [
        at(0, 0, call(Write, 1..2, 8)),
        at(2, 8, call(Write, 3..4, 2)),
        at(3, 8, call(Read, 5..6, 1)),
        at(5, 8, call(Read, 7..8, 1)),
        at(7, 0, call(Write, 9..10, 1)),
        at(5, 8, call(Read, 11..12, 1)),
    ];
    assert_eq!(senders(&calls), [Some((3, 1)), Some((1, 5)), None]);
}
