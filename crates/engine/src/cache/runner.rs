//! Moves a thread into the cache, and finds the program's state wherever the thread stops.

use std::io;
use std::ops::Index;

use raconteur_core::model::{Gpr, GuestAddr, Registers, Tick};

use super::blocks::{CodeCache, Uploaded};
use super::runtime::syscall_gate;
use super::visited::Visited;
use crate::layout::{CacheAddr, Field, Slot};
use crate::tracee::{FIXED_FLAGS, PROGRAM_FLAGS, Tracee};
use crate::translate::{CHECK_DISTANCE, Exit, GuestCode, MAX_BLOCK, Phase, StateMap};

/// The counter's top byte must stay all ones while there is budget.
const NO_LIMIT: u64 = 1 << 55;

/// One run of a thread in the cache.
#[derive(Clone, Copy, Debug, Default)]
pub struct Runner {
    /// The tick at which the counter reaches zero.
    zero: u64,
}

/// The slots, as a thread left them.
#[derive(Clone, Copy, Debug)]
pub struct Slots([u64; Slot::COUNT]);

impl Index<Slot> for Slots {
    type Output = u64;

    fn index(&self, slot: Slot) -> &u64 {
        &self.0[slot.0]
    }
}

/// A thread that has stopped in the cache.
#[derive(Clone, Copy, Debug)]
pub struct Paused {
    /// The program's own.
    pub registers: Registers,
    pub tick: Tick,
    /// `None` if it was stopped from outside, by a signal or a fault.
    pub exit: Option<Exit>,
    /// The result of the syscall at the pc, if that has been made inside the cache already.
    pub returned: Option<i64>,
    pub slots: Slots,
    /// The processor's own.
    pub host: Registers,
}

/// Where a thread is to start, and how far it may go.
#[derive(Clone, Copy, Debug)]
pub struct RunStart<'a> {
    pub registers: &'a Registers,
    pub tick: Tick,
    /// It will stop at this tick or before, if the cache checks budgets. It must be later than `tick`.
    pub limit: Option<Tick>,
    /// An indirect branch led here.
    pub indirect: bool,
    pub slots: &'a [(Slot, u64)],
    /// In a replay.
    pub visited: Option<&'a Visited>,
}

impl Runner {
    /// Prepares a stopped thread to run. The caller resumes it.
    pub fn enter(
        cache: &mut CodeCache,
        has: &mut Uploaded,
        tracee: Tracee,
        guest: GuestCode<'_>,
        start: RunStart<'_>,
    ) -> io::Result<Runner> {
        let remaining = start.limit.map_or(NO_LIMIT, |limit| limit.since(start.tick).min(NO_LIMIT));
        // A check sees the counter already raised for its block, and the next may be some way off.
        let is_near = remaining <= CHECK_DISTANCE + u64::from(MAX_BLOCK);
        let exactly = is_near.then(|| remaining.clamp(1, MAX_BLOCK.into()) as u8);
        let entry = cache.entry((guest, start.visited), start.registers.pc, exactly, start.indirect)?;

        let runner = Runner { zero: start.tick.0.wrapping_add(remaining).wrapping_sub(CHECK_DISTANCE) };
        let own = [(Slot::saved(Gpr::R11), start.registers[Gpr::R11]), (Slot::COUNTER_ZERO, runner.zero)];
        let slots = [start.slots, &own].concat();
        cache.upload(guest.memory, has, &cache.output().region.area.slot_writes(&slots))?;

        let mut host = Registers { pc: entry.in_process(), ..*start.registers };
        host[Gpr::R11] = start.tick.0.wrapping_sub(runner.zero);
        tracee.set_registers(&host, None)?;
        Ok(runner)
    }

    /// The tick for a value of the counter and a state map's correction.
    pub fn tick(self, counter: u64, correction: i8) -> Tick {
        Tick(self.zero.wrapping_add(counter).wrapping_add_signed(correction.into()))
    }

    /// Reads the state of a thread that has stopped, for whatever reason, since [`Runner::enter`].
    pub fn recover(self, cache: &CodeCache, tracee: Tracee, guest: GuestCode<'_>) -> io::Result<Paused> {
        let area = cache.output().region.area;
        let mut host = tracee.registers()?;
        let mut bytes = [0; Slot::COUNT * 8];
        guest.memory.read_exact(area.slot(Slot::saved(Gpr::Rax)).in_process(), &mut bytes)?;
        let words = bytes.as_chunks::<8>().0;
        let slots = Slots(std::array::from_fn(|index| u64::from_le_bytes(words[index])));

        let (here, gate) = (CacheAddr(host.pc.0), syscall_gate(area));
        let trapped = here == gate + 2;
        let taken = cache.exit(slots[Slot::EXIT]);
        // The routine that buffers calls has called a function of the vDSO, which can be begun again.
        let is_in_vdso = !area.range().contains(host.pc) && area.range().contains(host.sp());
        let state = if (area.trap()..=gate + 2).contains(&here) {
            if here >= gate {
                host[Gpr::Rax] = slots[Slot::TRAP_RAX];
            }
            if trapped {
                host[Gpr::Rcx] = slots[Slot::TRAP_RCX];
                host[Gpr::R11] = slots[Slot::TRAP_R11];
            }
            taken.map(|(_, state)| state)
        } else if is_in_vdso {
            let mut state = StateMap::at(GuestAddr(0));
            state.phase = Phase::BeforeSyscall;
            Some(state)
        } else {
            cache.state_at(here)
        };
        let state =
            state.ok_or_else(|| io::Error::other(format!("it left the code cache, at {}", host.pc)))?;

        let mut registers = Registers { pc: state.pc.unwrap_or(GuestAddr(slots[Slot::TARGET])), ..host };
        for register in Gpr::ALL.into_iter().filter(|&register| state.is_borrowed(register)) {
            registers[register] = slots[Slot::saved(register)];
        }
        let mut counter = if state.is_borrowed(Gpr::R11) { host[Gpr::R11] } else { slots[Slot::TICKS] };
        if state.phase != Phase::Outside {
            registers = Field::registers(|field| slots[Slot::frame(field)], &host);
            registers.flags = registers.flags & PROGRAM_FLAGS | FIXED_FLAGS;
            counter = slots[Slot::frame(Field::COUNTER)];
        }
        let returned = (state.phase == Phase::AfterSyscall).then_some(host[Gpr::Rax] as i64);
        let exit = taken.filter(|_| trapped).map(|(exit, _)| match exit {
            // Translating ahead can reach memory before it is made executable.
            Exit::Invalid if !guest.instruction_at(registers.pc).is_invalid() => Exit::Stale,
            exit => exit,
        });
        // It makes a syscall for a clock that it cannot read by itself.
        let exit = if is_in_vdso && tracee.is_entering() { Some(Exit::Syscall) } else { exit };
        Ok(Paused { registers, tick: self.tick(counter, state.ticks), exit, returned, slots, host })
    }
}

impl CodeCache {
    /// If what faulted was a probe's test, prepares the thread to go on as if that were true.
    pub fn skip_faulted_test(&self, tracee: Tracee) -> io::Result<bool> {
        let host = tracee.registers()?;
        let Some(resume) = self.output().after_test(CacheAddr(host.pc.0)) else { return Ok(false) };
        tracee.set_registers(&Registers { pc: resume.in_process(), ..host }, None).map(|()| true)
    }
}

impl Paused {
    /// The program's address of the indirect branch that has just been taken.
    pub fn branch_source(&self, cache: &CodeCache) -> Option<GuestAddr> {
        cache.state_at(cache.output().address_of(self.slots[Slot::SOURCE] as u32))?.pc
    }
}
