//! The vDSO of a process that was already running.
//!
//! Its functions must make syscalls in the trace, as a launched program's do. But were they rewritten, the process
//! would be left with slow clocks by a recorder that is killed. So each gets a jump that only we see, as we
//! translate code and take snapshots. It leads to a *stub* in the padding at the vDSO's end, which is really there,
//! and stays: the frame of a signal may return to it long after.

use std::io;
use std::path::Path;

use object::{Object, ObjectSymbol};
use raconteur_core::model::{AddrRange, GuestAddr, Pid};
use raconteur_core::trace::{AddressMap, Backing};

use super::code::SYSCALL;
use crate::layout::Area;
use crate::record::vdso::syscall_for;
use crate::tracee::ProcessMemory;
use crate::tracee::procfs::{self, KernelMapping};
use crate::translate::JMP_REL32;

/// The end of the vDSO holds the stubs, and then the code of an `Injector`. If there is less padding, they take the
/// place of section headers, which no running code reads.
const STUBS_LEN: u64 = 72;
const INJECTION_LEN: u64 = 184;
/// `mov eax, number` comes before a stub's `syscall`.
const STUB_CALL: u64 = 5;
/// The functions that the cache calls for real.
const CLOCKS: [i64; 3] = [libc::SYS_clock_gettime, libc::SYS_gettimeofday, libc::SYS_time];
const RET: u8 = 0xc3;

#[derive(Clone, Copy)]
pub struct Vdso(pub AddrRange);

impl Vdso {
    pub fn among(mappings: &[KernelMapping]) -> Option<Vdso> {
        mappings.iter().find(|mapping| mapping.name == Path::new("[vdso]")).map(|mapping| Vdso(mapping.range))
    }

    pub fn in_map(map: &AddressMap) -> Option<Vdso> {
        map.iter().find(|mapping| mapping.backing == Backing::Vdso).map(|mapping| Vdso(mapping.range))
    }

    pub fn injection_code(self) -> GuestAddr {
        GuestAddr(self.0.end.0 - INJECTION_LEN)
    }

    fn stubs(self) -> AddrRange {
        AddrRange::new(GuestAddr(self.injection_code().0 - STUBS_LEN), STUBS_LEN)
    }

    /// Whether `pc` is in the middle of one of the real functions, which read pages that no trace can hold.
    pub fn is_inside_function(self, pc: GuestAddr, memory: &ProcessMemory) -> bool {
        let is_entry = memory.overlay.iter().any(|&(entry, _)| entry == pc);
        (self.0.start..self.stubs().start).contains(&pc) && !is_entry
    }

    /// Whether `memory` is one in which [`Vdso::redirect`] has been done.
    pub fn has_stubs(self, memory: &ProcessMemory, expected: &ProcessMemory) -> bool {
        let stubs = expected.contents(self.stubs());
        stubs.iter().any(|&byte| byte != 0) && memory.contents(self.stubs()) == stubs
    }

    /// Writes the stubs, shows `memory` the jumps, and tells the cache in `area` where the real functions are.
    pub fn redirect(self, memory: &mut ProcessMemory, area: Area) -> io::Result<()> {
        let (mut stubs, mut tables) = (Vec::new(), Vec::new());
        for (number, offset) in functions()? {
            let (entry, stub) = (self.0.start + offset, self.stubs().start + stubs.len() as u64);
            stubs.extend(stub_code(number));
            let [a, b, c, d] = (stub.0.wrapping_sub(entry.0 + 5) as u32).to_le_bytes();
            memory.overlay.push((entry, [JMP_REL32, a, b, c, d]));
            let (function, caller) = area.vdso_tables();
            let words = [(function, entry), (caller, stub + STUB_CALL)]
                .map(|(table, value)| ((table + number as u64 * 8).in_process(), value.0.to_le_bytes()));
            tables.extend(words.into_iter().filter(|_| CLOCKS.contains(&number)));
        }
        memory.write(self.stubs().start, &stubs)?;
        memory.write_all(&tables)
    }
}

fn stub_code(number: i64) -> Vec<u8> {
    let call = [&[0xb8][..], &(number as u32).to_le_bytes(), &SYSCALL, &[RET]].concat();
    if number != libc::SYS_getrandom {
        return call;
    }
    // A C library that has begun to use it takes no refusal. One that only asks, with a length of -1, does:
    // cmp r8, -1; jne call; mov rax, -ENOSYS; ret
    [&[0x49, 0x83, 0xf8, 0xff, 0x75, 8, 0x48, 0xc7, 0xc0][..], &(-libc::ENOSYS).to_le_bytes(), &[RET], &call]
        .concat()
}

/// The syscall and the offset of each function that reads the kernel's pages. Our own vDSO is the same one, and has
/// had nothing written over it.
fn functions() -> io::Result<Vec<(i64, u64)>> {
    let us = Pid(std::process::id() as i32);
    let Vdso(range) = Vdso::among(&procfs::mappings(us)?).ok_or(io::ErrorKind::Unsupported)?;
    let image = ProcessMemory::of_stopped(us).contents(range);
    let elf = object::File::parse(&*image).map_err(io::Error::other)?;
    let functions = elf.dynamic_symbols().filter_map(|symbol| {
        let number = match symbol.name().ok()?.strip_prefix("__vdso_")? {
            "getrandom" => libc::SYS_getrandom,
            name => syscall_for(name)?,
        };
        Some((number, symbol.address()))
    });
    Ok(functions.collect())
}
