//! Reading, writing and copying between descriptors. Any of them may be a pipe, so all may block.

use raconteur_core::model::AddrRange;
use syscalls::Sysno::{self, *};

use super::builder::{CallBuilder, LONG};
use super::call::{DataSource, Plan};

pub fn plan(syscall: Sysno, call: CallBuilder) -> Plan {
    let call = call.blocks();
    // preadv2(2): an offset of -1 means the file's position.
    let offset = Some(call.arg(3)).filter(|&offset| offset != u64::MAX);
    match syscall {
        read => call.out_bytes(1).reads(None),
        pread64 => call.out_bytes(1).reads(offset),
        readv => call.out_vector(1).reads(None),
        preadv | preadv2 => call.out_vector(1).reads(offset),
        write | pwrite64 => call.writes_at(0, offset.filter(|_| syscall != write), call.bytes_at(1)),
        writev | pwritev | pwritev2 => {
            let source = DataSource::Memory(vector(call));
            call.writes_at(0, offset.filter(|_| syscall != writev), source)
        }
        sendfile => call.in_out(2, LONG).writes(0, file(call, 1, 2)),
        splice | copy_file_range => {
            let (source, offset) = (file(call, 0, 1), call.load_u64(call.at(3).addr));
            call.in_out(1, LONG).in_out(3, LONG).writes_at(2, offset, source)
        }
        tee => call.writes(1, DataSource::File { fd: call.int(0), offset: None }),
        // The end of the pipe decides whether it reads or writes. A pipe keeps the very pages
        // that it is given, so they cannot be scratch memory.
        vmsplice => {
            let parts = vector(call);
            let call = parts.iter().fold(call, |call, &part| call.may_change_in_place(part));
            call.writes(0, DataSource::Memory(parts))
        }
        ftruncate | fallocate => call.writes(0, DataSource::None),
        fsync | fdatasync | sync | syncfs | sync_file_range | msync | readahead => call,
        _ => return Plan::Unlisted,
    }
    .run()
}

fn vector(call: CallBuilder) -> Vec<AddrRange> {
    call.iovecs(call.at(1).addr, call.count(2))
}

fn file(call: CallBuilder, fd: usize, offset_pointer: usize) -> DataSource {
    DataSource::File { fd: call.int(fd), offset: call.load_u64(call.at(offset_pointer).addr) }
}
