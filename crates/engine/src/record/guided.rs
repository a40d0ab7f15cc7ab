//! Scheduling that aims at pairs of instructions, in the manner of RaceFuzzer.
//!
//! A race may fail only if one thread is preempted within a few instructions, and stays so until another has done its
//! part. Random slices seldom do both. So an [`Aim`](super::Aim) names pairs of *stop points*, and each is compiled
//! into the translated code with a countdown, which calls the supervisor only at the hits that it wants.
//!
//! A thread that comes to either point of a pair is *held*: it gets no turn. When another comes to the other point, for
//! the same memory, the two have *met*, and one of them is drawn to lead. It either runs on while the other stays
//! held, or runs just to its stop's end and is held in its turn. A hold also ends when the other threads stall, which
//! `stalls` decides. All else is scheduled at random, as under plain chaos.
//!
//! Say thread 2 runs `ready = 1; ...; data = p;` and thread 1 runs `while (!ready); use(data);`. Thread 2 is held
//! before it stores `data`. Thread 1 leaves its loop, and meets it at the load. If thread 1 leads, it uses a null.

use std::time::Instant;

use raconteur_core::arch::{Decoded, LONGEST_INSTRUCTION};
use raconteur_core::model::{AddrRange, Pid};

use super::aim::{HeldThread, Meeting};
use super::error::Handled;
use super::guide::{Hold, Lead, Rendezvous};
use super::supervisor::StopHandler;
use super::task::NextTurn;
use crate::cache::Paused;
use crate::layout::Slot;
use crate::translate::{Point, Points};

/// While a thread is held, each hit of the other point stops the program. This many take some tens of milliseconds.
const MOST_MISSES: u32 = 1024;

impl StopHandler<'_, '_> {
    /// Compiles the stop points in, and gives the countdowns with which the thread is to run.
    pub fn arm_stop_points(&mut self) -> Vec<(Slot, u64)> {
        let Some(guide) = self.all.guide.as_mut().filter(|_| self.space.needs_budget) else {
            return Vec::new();
        };
        let stream = self.space.stream;
        if guide.spaces.get(&stream).is_none_or(|placed| placed.is_stale) {
            let files: Vec<_> = self.all.events.writer.files().into_iter().map(|(file, _)| file).collect();
            let placed = guide.place(stream, &self.space.map, &files).iter().enumerate();
            let compiled = |index| Point { countdown: Some(index), ..Point::default() };
            let points: Points =
                placed.filter_map(|(index, point)| Some((point.pc?, compiled(index)))).collect();
            self.space.cache.set_points(&points);
        }
        let holds =
            self.space.members.iter().filter_map(|tid| self.all.tasks.get(tid)?.guidance.hold.as_ref());
        let waiting: Vec<_> = holds.filter(|hold| hold.rendezvous.is_some()).map(|hold| hold.point).collect();
        let mut countdowns = Vec::new();
        for index in 0..guide.points.len() {
            let ends_lead = self.task.guidance.lead.as_ref().is_some_and(|lead| lead.end == index);
            let is_awaited = ends_lead || waiting.iter().any(|&held| guide.pair_of(held, index).is_some());
            let point = &mut guide.placed(stream)[index];
            point.countdown = if is_awaited { 1 } else { point.due.saturating_sub(point.hits).max(1) };
            let is_resuming =
                point.pc == Some(self.space.registers.pc) && self.task.guidance.stopped_at == point.pc;
            countdowns.push((Slot::countdown(index), point.countdown + u64::from(is_resuming)));
        }
        countdowns
    }

    /// The thread has come out of the cache, and the space is still as it went in.
    pub fn count_hits(&mut self, paused: &Paused) {
        let Some(guide) = &mut self.all.guide else { return };
        for (index, point) in guide.placed(self.space.stream).iter_mut().enumerate() {
            point.hits += point.countdown.saturating_sub(paused.slots[Slot::countdown(index)]);
        }
        self.task.guidance.stopped_at.take_if(|_| paused.tick > self.space.tick);
    }

    /// A library may have come or gone.
    pub fn look_for_stop_points_again(&mut self) {
        if let Some(placed) =
            self.all.guide.as_mut().and_then(|guide| guide.spaces.get_mut(&self.space.stream))
        {
            placed.is_stale = true;
        }
    }

    /// The countdown of the point at the pc has run out.
    pub fn on_stop_point(&mut self) -> Handled {
        let (pc, stream) = (self.space.registers.pc, self.space.stream);
        self.task.guidance.stopped_at = Some(pc);
        let Some(guide) = &mut self.all.guide else { return self.run(false) };
        let Some(point) = guide.placed(stream).iter().position(|point| point.pc == Some(pc)) else {
            return self.run(false);
        };
        let has_time = self.all.events.began.elapsed() < guide.aim.last_hold();
        let holds = guide.take_due(stream, point) && has_time && self.space.members.len() > 1;
        if let Some(lead) = self.task.guidance.lead.take_if(|lead| lead.end == point) {
            guide.tell(HeldThread { is_swapped: true, ..lead.told });
            self.all.tasks.get_mut(&lead.follower).into_iter().for_each(|it| it.guidance.release());
            self.task.guidance.hold = Some(self.hold(point, None));
            return self.wait_for_turn(NextTurn::Run);
        }
        let memory = self.memory_at_pc();
        if let Some((held, held_at)) = self.thread_awaiting(point, &memory) {
            self.meet(point, held, held_at);
        } else if holds {
            self.task.guidance.hold = Some(self.hold(point, Some(Rendezvous { memory, misses: 0 })));
        } else {
            return self.run(false);
        }
        self.wait_for_turn(NextTurn::Run)
    }

    fn hold(&self, point: usize, rendezvous: Option<Rendezvous>) -> Hold {
        Hold { point, since: (Instant::now(), self.all.work()), rendezvous }
    }

    /// What the thread is about to access. That of a call is not known yet.
    fn memory_at_pc(&self) -> Vec<AddrRange> {
        let registers = &self.space.registers;
        let code = self.space.guest().fetch(registers.pc, LONGEST_INSTRUCTION);
        let instruction = Decoded::new(&code.bytes, registers.pc);
        if instruction.is_call() || instruction.is_jump() {
            return Vec::new();
        }
        instruction.attempts(registers).map(|access| access.range).collect()
    }

    /// A thread that is held for one to come to `point` and access `memory`, and where it is held.
    fn thread_awaiting(&mut self, point: usize, memory: &[AddrRange]) -> Option<(Pid, usize)> {
        let guide = self.all.guide.as_ref()?;
        self.space.members.iter().find_map(|&tid| {
            let hold = self.all.tasks.get_mut(&tid)?.guidance.hold.as_mut()?;
            let pair = &guide.aim.pairs[guide.pair_of(hold.point, point)?];
            let rendezvous = hold.rendezvous.as_mut()?;
            let can_compare =
                pair.meeting == Meeting::AtSameMemory && !memory.is_empty() && !rendezvous.memory.is_empty();
            let overlaps = |theirs: &AddrRange| memory.iter().any(|ours| ours.overlaps(*theirs));
            if !can_compare || rendezvous.memory.iter().any(overlaps) {
                return Some((tid, hold.point));
            }
            rendezvous.misses += 1;
            hold.rendezvous.take_if(|rendezvous| rendezvous.misses > MOST_MISSES);
            None
        })
    }

    /// Draws which of the thread at `point` and the one `held` leads, and how far.
    fn meet(&mut self, point: usize, held: Pid, held_at: usize) -> Option<()> {
        let since = (Instant::now(), self.all.work());
        let guide = self.all.guide.as_mut()?;
        let pair = guide.pair_of(held_at, point)?;
        let mut sides = guide.pairs[pair];
        let mut threads = [&mut **self.all.tasks.get_mut(&held)?, &mut *self.task];
        if sides[1].point != point {
            threads.reverse();
        }
        if !guide.aim.pairs[pair].is_one_way && guide.random.below(3) == 0 {
            threads.reverse();
            sides.reverse();
        }
        let ([follower, leader], [behind, ahead]) = (threads, sides);
        let overtaken_by = Some((leader.thread, ahead.stop.site.clone()));
        let told = HeldThread {
            thread: follower.thread,
            site: behind.stop.site.clone(),
            overtaken_by,
            is_swapped: false,
        };
        guide.tell(told.clone());
        follower.guidance.hold = Some(Hold { point: behind.point, since, rendezvous: None });
        follower.guidance.lead = None;
        leader.guidance.release();
        let is_brief = guide.random.below(2) == 0;
        leader.guidance.lead = is_brief.then(|| Lead { end: ahead.end, follower: follower.tid(), told });
        Some(())
    }
}
