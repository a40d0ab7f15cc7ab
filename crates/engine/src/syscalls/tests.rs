//! The table's machinery, with the test playing the kernel. `tests/programs` tries its rows
//! against the real one.

use std::cell::RefCell;

use raconteur_core::model::{AddrRange, GuestAddr, PAGE_SIZE};
use syscalls::Sysno;

use super::*;

const BASE: u64 = 0x10000;
const SCRATCH: u64 = 0x18000;
const READ_ONLY: u64 = 0x1f000;
const END: u64 = 0x20000;
const ERESTART_RESTARTBLOCK: i64 = -516;

struct Flat(RefCell<Vec<u8>>);

impl GuestMemory for Flat {
    fn read(&self, addr: GuestAddr, buf: &mut [u8]) -> usize {
        let bytes = self.0.borrow();
        let rest = addr.0.checked_sub(BASE).and_then(|at| bytes.get(at as usize..)).unwrap_or_default();
        let len = rest.len().min(buf.len());
        buf[..len].copy_from_slice(&rest[..len]);
        len
    }

    fn writable(&self, addr: GuestAddr, len: u64) -> u64 {
        if addr.0 < BASE { 0 } else { GuestAddr(READ_ONLY).offset_from(addr).min(len) }
    }
}

impl Flat {
    fn new() -> Flat {
        Flat(RefCell::new(vec![0; (END - BASE) as usize]))
    }

    fn put(&self, addr: u64, bytes: &[u8]) {
        self.0.borrow_mut()[(addr - BASE) as usize..][..bytes.len()].copy_from_slice(bytes);
    }

    fn put_words(&self, addr: u64, words: &[u64]) {
        self.put(addr, &words.iter().flat_map(|word| word.to_le_bytes()).collect::<Vec<_>>());
    }

    fn word(&self, addr: u64) -> u64 {
        let mut bytes = [0; 8];
        self.read(GuestAddr(addr), &mut bytes);
        u64::from_le_bytes(bytes)
    }

    fn call(&self, syscall: Sysno, given: &[u64]) -> ListedCall {
        let args = std::array::from_fn(|index| given.get(index).copied().unwrap_or(0));
        match plan(syscall.id() as u64, args, self) {
            Plan::Run(call) => call,
            other => panic!("{syscall} is {other:?}"),
        }
    }

    fn redirect(&self, call: &mut ListedCall) -> [u64; 6] {
        let redirect = call.redirect(GuestAddr(SCRATCH), self);
        for (addr, bytes) in &redirect.writes {
            assert!(addr.0 >= SCRATCH && addr.0 + bytes.len() as u64 <= SCRATCH + call.scratch_len());
            self.put(addr.0, bytes);
        }
        redirect.args
    }

    /// The outputs as offsets from `BASE` and lengths.
    fn extents(&self, call: &ListedCall, result: i64) -> Vec<(u64, usize)> {
        call.outputs(result, self).iter().map(|(addr, bytes)| (addr.0 - BASE, bytes.len())).collect()
    }
}

#[test]
fn a_read_writes_as_much_as_its_result_says() {
    let memory = Flat::new();
    let call = memory.call(Sysno::read, &[3, BASE, 100]);
    assert_eq!(memory.extents(&call, 7), [(0, 7)]);
    assert_eq!(memory.extents(&call, 0), []);
    assert_eq!(memory.extents(&call, -i64::from(libc::EAGAIN)), []);
    assert_eq!(call.read_from, Some(ReadFrom { fd: 3, offset: None }));
}

#[test]
fn a_redirected_vector_is_filled_in_order() {
    let memory = Flat::new();
    memory.put_words(BASE, &[BASE + 0x100, 4, BASE + 0x200, 0, BASE + 0x300, 8]);
    let mut call = memory.call(Sysno::readv, &[0, BASE, 3]);
    let array = memory.redirect(&mut call)[1];
    memory.put(memory.word(array), b"abcd");
    memory.put(memory.word(array + 32), b"ef");
    let expected = [(GuestAddr(BASE + 0x100), b"abcd".to_vec()), (GuestAddr(BASE + 0x300), b"ef".to_vec())];
    assert_eq!(call.outputs(6, &memory), expected);
    assert_eq!(memory.word(BASE + 0x100), 0);
}

#[test]
fn a_message_keeps_the_programs_own_pointers() {
    let memory = Flat::new();
    memory.put_words(BASE, &[BASE + 0x100, 16, BASE + 0x200, 1, BASE + 0x300, 64, 0]);
    memory.put_words(BASE + 0x200, &[BASE + 0x400, 10]);
    let mut call = memory.call(Sysno::recvmsg, &[0, BASE, 0]);
    let header = memory.redirect(&mut call)[1];
    // The name and the datagram were both longer than their buffers.
    memory.put_words(header + 8, &[110]);
    memory.put_words(header + 40, &[24]);
    let expected = [(8, 4), (40, 8), (48, 4), (0x100, 16), (0x300, 24), (0x400, 10)];
    assert_eq!(memory.extents(&call, 500), expected);
    assert_eq!(memory.extents(&memory.call(Sysno::recvmsg, &[0, BASE, 0]), -i64::from(libc::EAGAIN)), []);
}

#[test]
fn only_the_messages_that_arrived_are_written() {
    let memory = Flat::new();
    for (header, vector) in [(BASE, BASE + 0x200), (BASE + 64, BASE + 0x300)] {
        memory.put_words(header, &[0, 0, vector, 1, 0, 0, 0, 9]);
        memory.put_words(vector, &[vector + 0x40, 32]);
    }
    let mut call = memory.call(Sysno::recvmmsg, &[0, BASE, 2]);
    let headers = memory.redirect(&mut call)[1];
    memory.put_words(headers + 56, &[5]);
    assert_eq!(memory.extents(&call, 1), [(56, 1), (0x240, 5)]);
}

#[test]
fn a_bad_pointer_is_not_redirected() {
    let memory = Flat::new();
    for bad in [8, READ_ONLY, READ_ONLY - 4] {
        assert_eq!(memory.redirect(&mut memory.call(Sysno::read, &[0, bad, 16]))[1], bad);
    }
}

#[test]
fn a_fault_may_leave_a_partial_write() {
    let memory = Flat::new();
    let call = memory.call(Sysno::fstat, &[0, READ_ONLY - 40]);
    assert_eq!(memory.extents(&call, -i64::from(libc::EFAULT)), [(READ_ONLY - 40 - BASE, 40)]);
}

#[test]
fn a_sleep_writes_its_remainder_only_when_interrupted() {
    let memory = Flat::new();
    let call = memory.call(Sysno::nanosleep, &[BASE, BASE + 16]);
    assert_eq!(memory.extents(&call, 0), []);
    assert_eq!(memory.extents(&call, ERESTART_RESTARTBLOCK), [(16, 16)]);
}

#[test]
fn poll_writes_revents_alone() {
    let memory = Flat::new();
    let call = memory.call(Sysno::poll, &[BASE, 2, 0]);
    assert_eq!(memory.extents(&call, 1), [(6, 2), (14, 2)]);
    assert!(!call.may_block);
}

#[test]
fn a_redirected_buffer_keeps_its_alignment() {
    let memory = Flat::new();
    let mut call = memory.call(Sysno::read, &[0, BASE + 0x1000, 0x2000]);
    assert_eq!(call.redirect(GuestAddr(SCRATCH + 8), &memory).args[1] % PAGE_SIZE, 0);
}

#[test]
fn a_priority_inheriting_futex_stays_in_place() {
    let memory = Flat::new();
    let mut call = memory.call(Sysno::futex, &[BASE, libc::FUTEX_LOCK_PI as u64]);
    assert_eq!(memory.redirect(&mut call)[0], BASE);
    assert_eq!(call.in_place(), [AddrRange::new(GuestAddr(BASE), 4)]);
}

#[test]
fn a_copy_names_its_source_before_the_offset_moves() {
    let memory = Flat::new();
    memory.put_words(BASE, &[77]);
    let call = memory.call(Sysno::sendfile, &[1, 5, BASE, 10]);
    let source = DataSource::File { fd: 5, offset: Some(77) };
    assert_eq!(call.written_to, Some(WriteTo { fd: 1, offset: None, source }));
}

#[test]
fn every_known_syscall_has_a_row_or_is_left_out_on_purpose() {
    use Sysno::*;
    let recorders_own = [
        mmap,
        munmap,
        mprotect,
        mremap,
        brk,
        madvise,
        remap_file_pages,
        shmat,
        shmdt,
        clone,
        fork,
        vfork,
        execve,
        execveat,
        exit,
        exit_group,
        rt_sigreturn,
        restart_syscall,
        ptrace,
    ];
    let by_request = [ioctl, prctl, arch_prctl];
    let compared = [sysfs, quotactl, quotactl_fd, bpf, process_vm_writev, uretprobe, uprobe];
    let left_out = [&recorders_own[..], &by_request, &compared].concat();
    let unlisted =
        |syscall: &Sysno| matches!(plan(syscall.id() as u64, [0; 6], &Flat::new()), Plan::Unlisted);
    let missing: Vec<_> = Sysno::iter().filter(unlisted).filter(|s| !left_out.contains(s)).collect();
    assert_eq!(missing, []);
}

#[test]
fn wild_arguments_never_reach_outside_memory() {
    let memory = Flat::new();
    memory.put_words(BASE, &[BASE, u64::MAX, BASE, 2, u64::MAX, u64::MAX, 1 << 40, 1 << 31]);
    let values = [0, 1, BASE, END - 3, i32::MAX as u64, 1 << 63, u64::MAX];
    for syscall in Sysno::iter() {
        for (even, odd) in values.iter().flat_map(|&even| values.map(|odd| (even, odd))) {
            let Plan::Run(call) = plan(syscall.id() as u64, [even, odd, even, odd, even, odd], &memory)
            else {
                continue;
            };
            for result in [0, 3, -i64::from(libc::EFAULT), ERESTART_RESTARTBLOCK] {
                let inside = |(addr, bytes): &(GuestAddr, Vec<u8>)| addr.0 + bytes.len() as u64 <= END;
                assert!(call.outputs(result, &memory).iter().all(inside), "{syscall}");
            }
        }
    }
}
