//! Whether a thread takes its second lock only because of what it read under its first.
//!
//! That it reads another thread's data there is what the lock is for, and so proves no order. It must test the data:
//!
//! ```text
//! thread 2: lock(a); lock(b); done = 1; ...        thread 3: lock(b); if (done) lock(a);
//! ```
//!
//! So the data is followed through the thread's registers and memory, to a branch or to the address of a lock. One test
//! is let through: a comparison of amounts, as in `if (from->balance >= sum)`, that the earlier thread made between its
//! own two locks. It passed that with no help.

use raconteur_core::Result;
use raconteur_core::arch::{Decoded, LONGEST_INSTRUCTION, RegisterSet};
use raconteur_core::model::{AddrRange, Gpr, GuestAddr, Moment, Tick};
use raconteur_core::symbols::Symbols;
use raconteur_core::timeline::{Context, Hit, Probes, Watch};
use rustc_hash::{FxHashMap, FxHashSet};

use super::deciding_reads::can_decide;
use crate::{ALL_MEMORY, Run, break_if};

/// The stretch in which the later of two threads holds its first lock, and not yet its second.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Guard {
    pub from: Tick,
    /// When the earlier thread took its own first lock.
    pub earlier_from: Tick,
}

/// What the later thread read of the earlier one's in that stretch.
pub struct Learnt {
    pub since: Tick,
    pub bytes: FxHashSet<u64>,
}

impl Guard {
    /// Whether what was learnt decides anything before `end`. The earlier thread took its second lock at `cause`.
    pub fn tests(&self, run: &mut Run<'_>, learnt: Learnt, cause: Moment, end: Moment) -> Result<bool> {
        let (symbols, Learnt { since, bytes }) = (run.symbols, learnt);
        // By line, since a function may have been inlined twice.
        let line = |pc| symbols.site([pc], end.tick).map(|site| site.to_string());
        let mut passed = FxHashSet::default();
        run.each(
            self.earlier_from..cause.tick,
            &Probes { steps: true, ..Probes::default() },
            |hit, context| {
                if let Hit::Step { pc } = hit
                    && context.thread == cause.thread
                {
                    passed.insert(pc);
                }
            },
        )?;
        let compares_amounts = |it: &Decoded| it.is_conditional() && !it.tests_equality();
        let passed = passed.into_iter().filter(|&pc| compares_amounts(&decode(symbols, pc, cause.tick)));
        let passed: FxHashSet<_> = passed.filter_map(line).collect();

        let mut taint = Taint { bytes, registers: RegisterSet::NONE, is_derived: false };
        let (mut decoded, mut is_tested) = (FxHashMap::default(), false);
        let watches = vec![Watch { range: ALL_MEMORY, reads: true, writes: true }];
        let probes = Probes { watches, steps: true, stacks: true, ..Probes::default() };
        run.scan(since..end.tick, &probes, |hit, context: &mut Context<'_>| {
            if let Hit::Step { pc } | Hit::Access { pc, .. } = hit
                && context.thread == end.thread
            {
                let (instruction, is_let_through) = &*decoded.entry(pc).or_insert_with(|| {
                    let it = decode(symbols, pc, context.tick);
                    let is_let_through =
                        compares_amounts(&it) && line(pc).is_some_and(|line| passed.contains(&line));
                    (it, is_let_through)
                });
                let picks_lock = matches!(hit, Hit::Step { .. })
                    && instruction.is_locked()
                    && instruction.address_registers().intersects(taint.registers);
                taint.follow(&hit, instruction, *is_let_through);
                let branches = instruction.is_conditional_branch() || instruction.is_indirect_branch();
                is_tested |= picks_lock || (taint.is_derived && branches && can_decide(symbols, pc, context));
            }
            break_if(is_tested)
        })?;
        Ok(is_tested)
    }
}

fn decode(symbols: &Symbols, pc: GuestAddr, tick: Tick) -> Decoded {
    let code = symbols.file_bytes(AddrRange::new(pc, LONGEST_INSTRUCTION as u64), tick);
    Decoded::new(code.unwrap_or_default(), pc)
}

/// The places whose values derive from what was learnt.
struct Taint {
    bytes: FxHashSet<u64>,
    registers: RegisterSet,
    /// Whether the current instruction has read any.
    is_derived: bool,
}

impl Taint {
    /// An instruction's step comes before its accesses.
    fn follow(&mut self, hit: &Hit<'_>, instruction: &Decoded, is_let_through: bool) {
        if let Hit::Access { range, reads, writes, .. } = *hit {
            let bytes = range.start.0..range.end.0;
            self.is_derived |= reads && bytes.clone().any(|byte| self.bytes.contains(&byte));
            if writes && self.is_derived {
                self.bytes.extend(bytes);
            } else if writes {
                bytes.for_each(|byte| _ = self.bytes.remove(&byte));
            }
        } else {
            self.is_derived = !is_let_through && instruction.reads.intersects(self.registers);
        }
        // A push moves the stack pointer, whatever it pushes.
        let written = instruction.writes.without(Gpr::STACK_POINTER.into());
        self.registers =
            if self.is_derived { self.registers | written } else { self.registers.without(written) };
    }
}
