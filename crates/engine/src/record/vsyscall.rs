//! The vsyscall page, where programs from before the vDSO read the clock.
//!
//! It has no code: the kernel answers the fault of a call to one of three addresses. The recorder sends such a call on
//! to the same function of the vDSO, which then makes a syscall as usual.

use std::path::Path;

use object::{Object, ObjectSymbol};
use raconteur_core::model::{GuestAddr, Registers};
use raconteur_core::trace::{Backing, Cause, Effect};

use super::error::Handled;
use super::supervisor::StopHandler;
use crate::tracee::procfs;

const ENTRIES: [(u64, &str); 3] = [
    (0xffff_ffff_ff60_0000, "__vdso_gettimeofday"),
    (0xffff_ffff_ff60_0400, "__vdso_time"),
    (0xffff_ffff_ff60_0800, "__vdso_getcpu"),
];

impl StopHandler<'_, '_> {
    /// If the thread is at one of those addresses, moves it on, and says so.
    pub fn leave_vsyscall_page(&mut self) -> Handled<bool> {
        let Some(pc) = self.function_in_vdso() else { return Ok(false) };
        // A kernel may be booted without the page.
        if !procfs::mappings(self.task.tid())?.iter().any(|it| it.name == Path::new("[vsyscall]")) {
            return Ok(false);
        }
        let registers = Registers { pc, ..self.space.registers };
        self.log(Cause::External, vec![Effect::Registers(Box::new(registers))])?;
        self.space.registers = registers;
        Ok(true)
    }

    fn function_in_vdso(&self) -> Option<GuestAddr> {
        let &(_, name) = ENTRIES.iter().find(|(entry, _)| *entry == self.space.registers.pc.0)?;
        let vdso =
            self.space.map.iter().find(|it| it.backing == Backing::Vdso && it.protection.executable())?.range;
        let image = self.space.memory.contents(vdso);
        let elf = object::File::parse(&*image).ok()?;
        Some(vdso.start + elf.dynamic_symbols().find(|symbol| symbol.name() == Ok(name))?.address())
    }
}
