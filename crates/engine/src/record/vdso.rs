//! The vDSO reads clocks from pages that the kernel keeps changing, which no trace could hold.

use std::io;

use object::{Object, ObjectSymbol};
use raconteur_core::model::AddrRange;

use crate::tracee::ProcessMemory;

/// Rewrites each function of the vDSO at `range` to make the syscall that it stands for.
pub fn make_it_use_syscalls(memory: &ProcessMemory, range: AddrRange) -> io::Result<()> {
    let image = memory.contents(range);
    let elf = object::File::parse(&*image).map_err(io::Error::other)?;
    for symbol in elf.dynamic_symbols() {
        let Some(name) = symbol.name().ok().and_then(|name| name.strip_prefix("__vdso_")) else { continue };
        let number = syscall_for(name).unwrap_or(-1);
        let [a, b, c, d] = (if number < 0 { -libc::ENOSYS } else { number as i32 }).to_le_bytes();
        let code = match number {
            // mov rax, -ENOSYS; ret. The C library then makes the syscall itself.
            -1 => [0x48, 0xc7, 0xc0, a, b, c, d, 0xc3],
            // mov eax, number; syscall; ret
            _ => [0xb8, a, b, c, d, 0x0f, 0x05, 0xc3],
        };
        memory.write(range.start + symbol.address(), &code)?;
    }
    Ok(())
}

/// The syscall that a function of the vDSO stands for, by its name without `__vdso_`.
pub fn syscall_for(name: &str) -> Option<i64> {
    Some(match name {
        "clock_gettime" => libc::SYS_clock_gettime,
        "clock_getres" => libc::SYS_clock_getres,
        "gettimeofday" => libc::SYS_gettimeofday,
        "time" => libc::SYS_time,
        "getcpu" => libc::SYS_getcpu,
        _ => return None,
    })
}
