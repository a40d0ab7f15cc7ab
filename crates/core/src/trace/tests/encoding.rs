//! The numbers that stored variants have. Traces that exist depend on them, so they never change.

use serde::Serialize;

use super::*;
use crate::model::Gpr;

#[track_caller]
fn check_order<T: Serialize + std::fmt::Debug>(variants: &[T]) {
    for (variant, number) in variants.iter().zip(0..) {
        assert_eq!(postcard::to_stdvec(variant).unwrap()[0], number, "{variant:?}");
    }
}

#[test]
fn variants_keep_their_numbers() {
    let (stream, tick, thread, tid) = (StreamId(0), Tick(0), ThreadId::MAIN, Pid(1));
    let (range, protection) = (AddrRange::new(GuestAddr(0), 1), Protection::READ_WRITE);
    let info = SignalInfo { signal: Signal(1), code: 0, address: None, sender: None };
    check_order(&[
        Cause::Start { auxv: vec![] },
        Cause::End { ending: PASSED, registers: None },
        Cause::Syscall { number: 0, result: 0, flags: 0 },
        Cause::Instruction { length: 2 },
        Cause::Signal(info),
        Cause::PartialRepeat { remaining: 0 },
        Cause::Switch { to: thread, blocked: false },
        Cause::External,
        Cause::Forked { tid },
    ]);
    check_order(&[
        write(0, b""),
        Effect::Zero(range),
        Effect::Map(Mapping { range, protection, backing: Backing::Heap }),
        Effect::Unmap(range),
        Effect::Protect { range, protection },
        Effect::Remap { from: range, to: range },
        Effect::Register(Gpr::Rax, 0),
        Effect::Registers(Box::default()),
        Effect::VectorState(vec![]),
        Effect::SpawnThread { thread, tid, registers: Box::default() },
        Effect::ExitThread(thread),
        Effect::Output { channel: Channel::Stdout, bytes: vec![] },
        Effect::Input { path: String::new(), offset: None },
        Effect::Written(range),
        Effect::RrSpan(Box::new(crate::trace::RrSpan {
            pid: tid,
            tid,
            first_event: 0,
            last_event: 0,
            first_branch: 0,
            branches: 0,
            end: crate::trace::SpanEnd::Syscall,
            is_buffered: false,
            forks: false,
            registers: Default::default(),
        })),
        Effect::Declined(String::new()),
    ]);
    {
        use Backing::*;
        let (file, shared) = (File { file: FileId(0), offset: 0 }, Shared { object: SharedId(0), offset: 0 });
        check_order(&[Anonymous, Heap, Stack, Vdso, file, Data, shared]);
    }
    {
        use CutReason::*;
        check_order(&[Timeout, Stopped, SizeLimit, Outlived, Unsupported(String::new()), RecorderLost]);
        check_order(&[
            PASSED,
            Ending::Killed(info),
            Ending::Exec { next: stream },
            Ending::CutShort(Timeout),
        ]);
    }
    check_order(&[
        StreamOrigin::Launch,
        StreamOrigin::Exec { parent: stream, tick },
        StreamOrigin::Fork { parent: stream, tick },
        StreamOrigin::Snapshot { tick, parent: None, is_root: true },
    ]);
    check_order(&[FileRole::Mapped, FileRole::Source, FileRole::DebugInfo]);
    check_order(&[Channel::Stdout, Channel::Stderr]);
    check_order(&[IoDirection::Write, IoDirection::Read]);
    {
        use IoPosition::*;
        let connection = Connection { outgoing: ObjectId(0), incoming: ObjectId(0) };
        check_order(&[Next, First, Peek, Datagram, At { offset: 0, size: None }, Append, connection]);
    }
}
