//! Restores the frames of tail calls, which leave nothing on the stack.
//!
//! Say that `main` has called `serve`, and the function that is running in that frame is `poll_loop`. Then `serve`
//! has jumped there, perhaps by way of others. The jumps out of each function are read from its code, and if just one
//! *route* of them leads to `poll_loop`, it is the one that was taken. With several, the frames are left out.
//!
//! A call through a pointer does not name its callee. The pointer is read again, from the caller's saved registers
//! and from memory. It may have changed since, so it is believed only if a route leads from there.

use std::ops::Range;
use std::rc::Rc;

use iced_x86::{Instruction, Mnemonic, OpKind, Register};
use raconteur_core::arch::gpr_of;
use raconteur_core::model::{Gpr, GuestAddr, Registers};
use rustc_hash::FxHashMap;

use super::Unwinder;
use super::code::{Encoded, leaves};
use crate::probes::MOST_TAIL_FRAMES;

/// How far before a call the instructions that load its pointer are looked for.
const LOOK_BACK: usize = 12;
/// Their values in a caller can be known (System V ABI, figure 3.4).
const PRESERVED: [Gpr; 7] = [Gpr::Rbx, Gpr::Rbp, Gpr::Rsp, Gpr::R12, Gpr::R13, Gpr::R14, Gpr::R15];
/// A search gives up after following this many jumps.
const MOST_FOLLOWED: usize = 512;

/// A jump's site and its target.
type Jump = (GuestAddr, GuestAddr);

/// How a call came to the function that is running.
pub struct Route {
    pub callee: GuestAddr,
    pub jumps: Vec<Jump>,
}

/// By the call's site and the function. A deep recursion has few that differ.
pub type Routes = FxHashMap<(GuestAddr, GuestAddr), Rc<Route>>;

/// A jump out of a function.
struct Exit {
    site: GuestAddr,
    /// `None` if it goes through a pointer.
    target: Option<GuestAddr>,
    /// Otherwise it goes to a part of the function that the compiler has moved away.
    is_tail_call: bool,
}

impl Unwinder<'_, '_> {
    pub(super) fn route(&mut self, call: &Instruction, caller: &Registers, inside: GuestAddr) -> Rc<Route> {
        let key = (GuestAddr(call.ip()), self.entry_of(inside));
        if let Some(known) = self.routes.get(&key) {
            return known.clone();
        }
        let route = Rc::new(self.find_route(call, caller, inside));
        self.routes.insert(key, route.clone());
        route
    }

    fn find_route(&mut self, call: &Instruction, caller: &Registers, inside: GuestAddr) -> Route {
        let direct = |callee| Route { callee, jumps: Vec::new() };
        let named = self.target_of(call);
        let Some(first) = named.or_else(|| self.pointer_of(call, caller)) else {
            return direct(self.entry_of(inside));
        };
        if self.code.is_stub(inside) {
            return direct(first);
        }
        let callee = self.past_stub(first);
        match self.code.function(inside).and_then(|running| self.jumps_between(callee, &running)) {
            Some(jumps) => Route { callee, jumps },
            None => direct(named.map_or(self.entry_of(inside), |_| callee)),
        }
    }

    /// The only route from the function at `from` to `goal`. A jump through a pointer may be one.
    fn jumps_between(&mut self, from: GuestAddr, goal: &Range<GuestAddr>) -> Option<Vec<Jump>> {
        let (mut routes, mut through_pointers) = (Vec::new(), Vec::new());
        let (mut waiting, mut budget) = (vec![(from, Vec::new(), Vec::new())], MOST_FOLLOWED);
        while let Some((at, jumps, mut passed)) = waiting.pop() {
            budget = budget.checked_sub(1)?;
            if goal.contains(&at) {
                routes.push(jumps);
                continue;
            }
            let Some(function) = self.code.function(at).filter(|it| !passed.contains(&it.start)) else {
                continue;
            };
            passed.push(function.start);
            for Exit { site, target, is_tail_call } in self.exits_of(&function) {
                let with = |target| [&jumps[..], &[(site, target)][..usize::from(is_tail_call)]].concat();
                match target {
                    _ if is_tail_call && jumps.len() == MOST_TAIL_FRAMES => {}
                    Some(target) => waiting.push((target, with(target), passed.clone())),
                    None if is_tail_call => through_pointers.push(with(goal.start)),
                    None => {}
                }
            }
        }
        // A function may have many jumps to a part that was moved away.
        routes.dedup();
        through_pointers.dedup();
        let [only] = <[_; 1]>::try_from([routes, through_pointers].concat()).ok()?;
        Some(only)
    }

    fn exits_of(&mut self, function: &Range<GuestAddr>) -> Vec<Exit> {
        let mut exits = Vec::new();
        let code = self.code.sweep(function.start).filter(|_| !self.code.is_stub(function.start));
        for jump in code.into_iter().flatten().filter(|it| leaves(it, function)) {
            let (site, target) = (GuestAddr(jump.ip()), self.target_of(&jump));
            let is_tail_call = self.code.has_bare_frame(site)
                && target.is_none_or(|target| self.code.is_tail_jump(site, target));
            exits.push(Exit { site, target: target.map(|target| self.past_stub(target)), is_tail_call });
        }
        exits
    }

    /// Where a branch goes that names its target, or a slot of the global offset table.
    fn target_of(&mut self, branch: &Instruction) -> Option<GuestAddr> {
        match branch.op0_kind() {
            OpKind::NearBranch64 => Some(GuestAddr(branch.near_branch_target())),
            OpKind::Memory if branch.is_ip_rel_memory_operand() => {
                (self.read)(GuestAddr(branch.ip_rel_memory_address())).map(GuestAddr)
            }
            _ => None,
        }
    }

    /// `target`, or if that is an entry of a PLT, where it leads.
    pub(super) fn past_stub(&mut self, target: GuestAddr) -> GuestAddr {
        if !self.code.is_stub(target) {
            return target;
        }
        let mut jump = self.code.instruction(target, |_| 0).encoding();
        if jump.mnemonic() == Mnemonic::Endbr64 {
            jump = self.code.instruction(GuestAddr(jump.next_ip()), |_| 0).encoding();
        }
        self.target_of(&jump).unwrap_or(target)
    }

    fn pointer_of(&mut self, call: &Instruction, caller: &Registers) -> Option<GuestAddr> {
        let code = self.code.sweep(GuestAddr(call.ip()))?;
        let end = code.partition_point(|other| other.ip() <= call.ip());
        self.operand(&code[end.saturating_sub(LOOK_BACK)..end], 0, caller).map(GuestAddr)
    }

    /// The value of an operand of the last of these instructions, which lead up to a call.
    fn operand(&mut self, code: &[Instruction], position: u32, caller: &Registers) -> Option<u64> {
        let (last, before) = code.split_last()?;
        if last.op_kind(position) == OpKind::Register {
            return self.register(before, last.op_register(position), caller);
        }
        let part = |register, _, _| match register {
            Register::DS | Register::SS => Some(0),
            _ => self.register(before, register, caller),
        };
        let address = last.virtual_address(position, 0, part)?;
        (self.read)(GuestAddr(address))
    }

    /// The value of a register after those instructions.
    fn register(&mut self, code: &[Instruction], register: Register, caller: &Registers) -> Option<u64> {
        let gpr = gpr_of(register)?;
        if PRESERVED.contains(&gpr) {
            return Some(caller[gpr]);
        }
        let loads = |it: &Instruction| it.mnemonic() == Mnemonic::Mov && it.op0_register() == register;
        self.operand(&code[..=code.iter().rposition(loads)?], 1, caller)
    }
}
