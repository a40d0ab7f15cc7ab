//! Moves a thread into the cache, and finds the program's state wherever the thread stops.

use std::io;
use std::ops::Index;

use raconteur_core::model::{Gpr, GuestAddr, Registers, Tick};

use super::{CodeCache, Uploaded, syscall_gate};
use crate::layout::{Area, CacheAddr, Field, Slot};
use crate::tracee::{FIXED_FLAGS, PROGRAM_FLAGS, ProcessMemory, Tracee};
use crate::translate::{CHECK_DISTANCE, Exit, Guest, MAX_BLOCK, Phase};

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
        &self.0[slot.index()]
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
    host: Registers,
}

/// Where a thread is to start, and how far it may go.
#[derive(Clone, Copy, Debug)]
pub struct Start<'a> {
    pub registers: &'a Registers,
    pub tick: Tick,
    /// It will stop at this tick or before, if the cache checks budgets. It must be later than `tick`.
    pub limit: Option<Tick>,
    /// An indirect branch led here.
    pub indirect: bool,
    pub slots: &'a [(Slot, u64)],
}

impl Runner {
    /// Prepares a stopped thread to run. The caller resumes it.
    pub fn enter(
        cache: &mut CodeCache,
        has: &mut Uploaded,
        tracee: Tracee,
        guest: Guest<'_>,
        start: Start<'_>,
    ) -> io::Result<Runner> {
        let remaining = start.limit.map_or(NO_LIMIT, |limit| limit.since(start.tick).min(NO_LIMIT));
        // A check sees the counter already raised for its block, and the next may be some way off.
        let is_near = remaining <= CHECK_DISTANCE + u64::from(MAX_BLOCK);
        let exactly = is_near.then(|| remaining.clamp(1, MAX_BLOCK.into()) as u8);
        let entry =
            cache.entry(guest, start.registers.pc, exactly, start.indirect).map_err(io::Error::other)?;

        let runner = Runner { zero: start.tick.0.wrapping_add(remaining).wrapping_sub(CHECK_DISTANCE) };
        let own = [(Slot::Saved(Gpr::R11), start.registers[Gpr::R11]), (Slot::CounterZero, runner.zero)];
        let slots = [start.slots, &own].concat();
        with_slot_writes(cache.out.region.area, &slots, |writes| cache.upload(guest.memory, has, writes))?;

        let mut host = Registers { pc: entry.in_process(), ..*start.registers };
        host[Gpr::R11] = start.tick.0.wrapping_sub(runner.zero);
        tracee.set_registers(&host, None)?;
        Ok(runner)
    }

    /// The tick for a value of the counter and a mark's correction.
    pub fn tick(self, counter: u64, correction: i8) -> Tick {
        Tick(self.zero.wrapping_add(counter).wrapping_add_signed(correction.into()))
    }

    /// Reads the state of a thread that has stopped, for whatever reason, since [`Runner::enter`].
    pub fn recover(self, cache: &CodeCache, tracee: Tracee, guest: Guest<'_>) -> io::Result<Paused> {
        let area = cache.out.region.area;
        let mut host = tracee.registers()?;
        let mut bytes = [0; Slot::COUNT * 8];
        guest.memory.read_exact(area.slot(Slot::Saved(Gpr::Rax)).in_process(), &mut bytes)?;
        let words = bytes.as_chunks::<8>().0;
        let slots = Slots(std::array::from_fn(|index| u64::from_le_bytes(words[index])));

        let (here, gate) = (CacheAddr(host.pc.0), syscall_gate(area));
        let trapped = here == gate + 2;
        let taken = cache.out.exits.get(slots[Slot::Exit] as usize).copied();
        let mark = if (area.trap()..=gate + 2).contains(&here) {
            if here >= gate {
                host[Gpr::Rax] = slots[Slot::TrapRax];
            }
            if trapped {
                host[Gpr::Rcx] = slots[Slot::TrapRcx];
                host[Gpr::R11] = slots[Slot::TrapR11];
            }
            taken.map(|(_, mark)| mark)
        } else {
            cache.out.mark_at(here)
        };
        let mark = mark.ok_or_else(|| io::Error::other(format!("it left the code cache, at {}", host.pc)))?;

        let mut registers = Registers { pc: mark.pc.unwrap_or(GuestAddr(slots[Slot::Target])), ..host };
        for register in Gpr::ALL.into_iter().filter(|&register| mark.is_borrowed(register)) {
            registers[register] = slots[Slot::Saved(register)];
        }
        let mut counter = if mark.is_borrowed(Gpr::R11) { host[Gpr::R11] } else { slots[Slot::Ticks] };
        if mark.phase != Phase::Outside {
            registers = Field::registers(|field| slots[Slot::Frame(field)], &host);
            registers.flags = registers.flags & PROGRAM_FLAGS | FIXED_FLAGS;
            counter = slots[Slot::Frame(Field::Counter)];
        }
        let returned = (mark.phase == Phase::AfterSyscall).then_some(host[Gpr::Rax] as i64);
        let exit = taken.filter(|_| trapped).map(|(exit, _)| match exit {
            // Translating ahead can reach memory before it is made executable.
            Exit::Invalid if !guest.instruction_at(registers.pc).is_invalid() => Exit::Stale,
            exit => exit,
        });
        Ok(Paused { registers, tick: self.tick(counter, mark.ticks), exit, returned, slots, host })
    }
}

impl CodeCache {
    /// If what faulted was a probe's test, prepares the thread to go on as if that were true.
    pub fn skip_faulted_test(&self, tracee: Tracee) -> io::Result<bool> {
        let host = tracee.registers()?;
        let Some(resume) = self.out.after_test(CacheAddr(host.pc.0)) else { return Ok(false) };
        tracee.set_registers(&Registers { pc: resume.in_process(), ..host }, None).map(|()| true)
    }
}

impl Paused {
    /// Prepares the thread to go on from a probe's exit, so that the probe does not run again.
    pub fn reenter(
        &self,
        tracee: Tracee,
        memory: &ProcessMemory,
        area: Area,
        slots: &[(Slot, u64)],
        resume: CacheAddr,
    ) -> io::Result<()> {
        with_slot_writes(area, slots, |writes| memory.write_all(writes))?;
        tracee.set_registers(&Registers { pc: resume.in_process(), ..self.host }, None)
    }

    /// The program's address of the indirect branch that has just been taken.
    pub fn branch_source(&self, cache: &CodeCache) -> Option<GuestAddr> {
        cache.out.mark_at(cache.out.address_of(self.slots[Slot::Source] as u32))?.pc
    }
}

fn with_slot_writes<T>(
    area: Area,
    slots: &[(Slot, u64)],
    write: impl FnOnce(&[(GuestAddr, &[u8])]) -> T,
) -> T {
    let words: Vec<_> =
        slots.iter().map(|&(slot, value)| (area.slot(slot).in_process(), value.to_le_bytes())).collect();
    write(&words.iter().map(|(addr, bytes)| (*addr, &bytes[..])).collect::<Vec<_>>())
}
