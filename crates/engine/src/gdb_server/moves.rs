//! Where a continue or a step of gdb's ends, in either direction. It knows nothing of packets.
//!
//! gdb believes that it runs threads, but their order is recorded. So a move is a search: breakpoints and watchpoints
//! become probes, and the nearest hit or signal that gdb would stop for is where the replay then seeks. To step one
//! thread is to find that thread's next instruction, however many ticks of other threads lie between.

use std::ops::{ControlFlow, Range};

use gdbstub::target::ext::breakpoints::WatchKind;
use raconteur_core::model::{AddrRange, GuestAddr, Progress, ThreadId, Tick};
use raconteur_core::timeline::{Context, Hit, Probes, Timeline, Watch};
use raconteur_core::trace::{Cause, Effect, Event, SignalInfo};
use raconteur_core::{Error, Result};

use super::signals;

/// A long move is made in legs of this many ticks, so that Ctrl-C keeps the ground it has gained.
const LEG: u64 = 1 << 29;

/// What gdb wants to stop for.
#[derive(Clone, Default)]
pub struct StopSettings {
    /// With whether gdb asked for a hardware one.
    pub breakpoints: Vec<(GuestAddr, bool)>,
    pub watchpoints: Vec<(AddrRange, WatchKind)>,
    /// By gdb's numbers: those that it would neither stop for nor print.
    pub quiet_signals: Vec<u8>,
    /// The signal that ended the process, if one did.
    pub fatal_signal: Option<SignalInfo>,
    /// The signal that gdb was last stopped for, which resuming from its tick must deliver.
    pub announced: Option<(Tick, SignalInfo)>,
    pub skipped: Option<Skipped>,
}

#[derive(Clone, Copy, Default)]
pub struct MoveRequest {
    pub backward: bool,
    /// The thread to move by one instruction. The others run as they were recorded.
    pub step: Option<ThreadId>,
    /// The only thread of which gdb expects to hear.
    pub only: Option<ThreadId>,
}

#[derive(Clone, Copy)]
pub enum StopCause {
    Stepped,
    Breakpoint {
        hardware: bool,
    },
    Watchpoint(GuestAddr, WatchKind),
    Signal(SignalInfo),
    /// The stepped thread has no further instruction that way.
    ThreadEnded,
    Beginning,
    End,
    Interrupted,
}

type Stop = (Tick, StopCause);

/// The ticks over which one thread was stepped while gdb would hear of no other.
///
/// That is how gdb gets past a breakpoint. The others ran all the same, so the move that follows
/// first looks there for the stops that they were denied.
#[derive(Clone, Copy)]
pub struct Skipped {
    pub from: Tick,
    pub to: Tick,
    pub thread: ThreadId,
}

/// Moves the replay, and says why it stopped where it did.
pub fn make(
    replayer: &mut dyn Timeline,
    stops: &StopSettings,
    request: MoveRequest,
    progress: &Progress,
) -> Result<StopCause> {
    let start = replayer.tick();
    let rules = Rules { stops, request, start, except: None };
    let goes_on = |skipped: &Skipped| {
        skipped.to == start && request.only.is_none() && request.backward == (skipped.to < skipped.from)
    };
    let mut stop = None;
    if let Some(Skipped { from, to, thread }) = stops.skipped.filter(goes_on) {
        let request = MoveRequest { step: None, ..request };
        stop =
            find_stop(replayer, Rules { request, start: from, except: Some(thread), stops }, to, progress)?;
    }
    let (limit, boundary) = if request.backward {
        (replayer.start(), StopCause::Beginning)
    } else {
        (replayer.end(), StopCause::End)
    };
    if stop.is_none() {
        stop = find_stop(replayer, rules, limit, progress)?;
    }
    let (tick, reason) = stop.unwrap_or((limit, boundary));
    replayer.seek(tick, &Progress::default())?;
    Ok(match reason {
        StopCause::End => rules.at_end(replayer),
        other => other,
    })
}

fn find_stop(
    replayer: &mut dyn Timeline,
    rules: Rules<'_>,
    limit: Tick,
    progress: &Progress,
) -> Result<Option<Stop>> {
    let watch = |&(range, kind): &(AddrRange, WatchKind)| Watch {
        range,
        reads: kind != WatchKind::Write,
        writes: kind != WatchKind::Read,
    };
    let probes = Probes {
        executed: rules.stops.breakpoints.iter().map(|&(address, _)| address).collect(),
        watches: rules.stops.watchpoints.iter().map(watch).collect(),
        every_event: true,
        ..Probes::default()
    };
    let mut search =
        MoveSearch { thread: replayer.thread(), replayer, rules, probes, progress, reached: rules.start };
    match if rules.request.backward { search.backward(limit) } else { search.forward(limit) } {
        Err(Error::Cancelled) => Ok(Some((search.reached, StopCause::Interrupted))),
        other => other,
    }
}

#[derive(Clone, Copy)]
struct Rules<'a> {
    stops: &'a StopSettings,
    request: MoveRequest,
    start: Tick,
    /// A thread whose stops gdb has heard of already.
    except: Option<ThreadId>,
}

impl Rules<'_> {
    /// The stop that a hit calls for. Forward, a watchpoint stops after the access.
    fn judge(&self, hit: Hit<'_>, context: &Context<'_>) -> Option<Stop> {
        let tick = context.tick;
        if self.request.only.is_some_and(|only| only != context.thread) || self.except == Some(context.thread)
        {
            return None;
        }
        match hit {
            Hit::Executed { registers }
                if tick != self.start && self.request.step != Some(context.thread) =>
            {
                Some((tick, self.breakpoint_at(registers.pc)?))
            }
            Hit::Access { range, reads, writes, .. } => {
                let after = tick + u64::from(!self.request.backward);
                Some((after, self.watchpoint_on(range, reads, writes)?))
            }
            Hit::Event(&Event { cause: Cause::Signal(info), .. }) if self.wants(info, context) => {
                Some((tick, StopCause::Signal(info)))
            }
            _ => None,
        }
    }

    fn breakpoint_at(&self, pc: GuestAddr) -> Option<StopCause> {
        let &(_, hardware) = self.stops.breakpoints.iter().find(|(address, _)| *address == pc)?;
        Some(StopCause::Breakpoint { hardware })
    }

    fn watchpoint_on(&self, access: AddrRange, reads: bool, writes: bool) -> Option<StopCause> {
        self.stops.watchpoints.iter().find_map(|&(range, kind)| {
            let triggers = reads && kind != WatchKind::Write || writes && kind != WatchKind::Read;
            Some(StopCause::Watchpoint(range.intersect(access).filter(|_| triggers)?.start, kind))
        })
    }

    /// gdb must hear even of a quiet signal in a thread that it steps forward, to run the handler
    /// without stepping through it.
    fn wants(&self, info: SignalInfo, context: &Context<'_>) -> bool {
        let is_stepped = !self.request.backward && self.request.step == Some(context.thread);
        let is_quiet = self.stops.quiet_signals.contains(&signals::to_gdb(info.signal).0);
        !self.was_announced(context.tick) && (is_stepped || !is_quiet)
    }

    fn was_announced(&self, tick: Tick) -> bool {
        tick == self.start && self.stops.announced.is_some_and(|(at, _)| at == tick)
    }

    /// The last instruction never ran, so no probe saw it. Each resume tells one more thing: a
    /// breakpoint on it, the fatal signal, and the end of the recording.
    fn at_end(&self, replayer: &dyn Timeline) -> StopCause {
        let pc = replayer.registers(replayer.thread()).map(|registers| registers.pc);
        let breakpoint = pc.and_then(|pc| self.breakpoint_at(pc)).filter(|_| self.start < replayer.end());
        let signal = self.stops.fatal_signal.filter(|_| !self.was_announced(replayer.end()));
        breakpoint.or(signal.map(StopCause::Signal)).unwrap_or(StopCause::End)
    }
}

/// Looks for the stop with scans, which leave the position alone.
struct MoveSearch<'a> {
    replayer: &'a mut dyn Timeline,
    rules: Rules<'a>,
    probes: Probes,
    progress: &'a Progress,
    /// There is no stop between the start and here.
    reached: Tick,
    /// When stepping, whether this is the stepped thread tells if that is current at `reached`.
    thread: ThreadId,
}

/// What a single tick does.
#[derive(Default)]
struct OneTick {
    stop: Option<Stop>,
    /// From and to.
    switch: Option<(ThreadId, ThreadId)>,
    /// It is no doing of the current thread.
    external: bool,
    exits: bool,
}

impl MoveSearch<'_> {
    fn forward(&mut self, end: Tick) -> Result<Option<Stop>> {
        let rules = self.rules;
        while self.reached < end {
            self.progress.check()?;
            if rules.request.step == Some(self.thread) {
                let after = self.reached + 1;
                match self.look_at(self.reached)? {
                    OneTick { stop: Some(stop), .. } => return Ok(Some(stop)),
                    OneTick { exits: true, .. } => return Ok(Some((after, StopCause::ThreadEnded))),
                    OneTick { switch: Some((_, to)), .. } => self.thread = to,
                    OneTick { external: true, .. } => {}
                    _ => return Ok(Some((after, StopCause::Stepped))),
                }
                self.reached = after;
                continue;
            }
            let leg = self.reached..end.min(self.reached + LEG);
            let (mut stop, mut resumed) = (None, None);
            let found = self.scan(leg.clone(), |hit, context| {
                stop = rules.judge(hit, context);
                resumed = switch(hit).filter(|&(_, to)| rules.request.step == Some(to));
                resumed.map(|_| context.tick + 1).or(stop.map(|(tick, _)| tick))
            })?;
            if let Some(stop) = stop {
                return Ok(Some(stop));
            }
            self.reached = found.unwrap_or(leg.end);
            self.thread = resumed.map_or(self.thread, |(_, to)| to);
        }
        Ok(None)
    }

    fn backward(&mut self, beginning: Tick) -> Result<Option<Stop>> {
        let rules = self.rules;
        while self.reached > beginning {
            self.progress.check()?;
            if rules.request.step == Some(self.thread) {
                let before = self.reached.back(1);
                match self.look_at(before)? {
                    OneTick { stop: Some(stop), .. } => return Ok(Some(stop)),
                    OneTick { switch: Some((from, _)), .. } => self.thread = from,
                    OneTick { external: true, .. } => {}
                    _ => return Ok(Some((before, StopCause::Stepped))),
                }
                self.reached = before;
                continue;
            }
            let leg = self.reached.back(LEG).max(beginning)..self.reached;
            let mut latest: Option<(Tick, Option<Stop>)> = None;
            let mut observer = |hit: Hit<'_>, context: &mut Context<'_>| {
                let stepped = rules.request.step;
                let born = stepped.is_some_and(|thread| spawns(hit, thread));
                let stop =
                    rules.judge(hit, context).or(born.then(|| (context.tick + 1, StopCause::ThreadEnded)));
                if stop.is_none() && switch(hit).is_none_or(|(from, _)| stepped != Some(from)) {
                    return ControlFlow::Continue(());
                }
                // Of two stops at one tick, the later hit is met first on the way back.
                if latest.is_none_or(|(tick, _)| tick <= context.tick) {
                    latest = Some((context.tick, stop));
                }
                ControlFlow::Break(())
            };
            self.replayer.scan_back(leg.clone(), &self.probes, &mut observer, self.progress)?;
            match (latest, rules.request.step) {
                (Some((_, Some(stop))), _) => return Ok(Some(stop)),
                (Some((tick, None)), Some(stepped)) => (self.reached, self.thread) = (tick, stepped),
                _ => self.reached = leg.start,
            }
        }
        Ok(None)
    }

    fn look_at(&mut self, tick: Tick) -> Result<OneTick> {
        let (rules, thread, mut seen) = (self.rules, self.thread, OneTick::default());
        self.scan(tick..tick + 1, |hit, context| {
            seen.stop = seen.stop.or(rules.judge(hit, context));
            seen.switch = seen.switch.or(switch(hit));
            if let Hit::Event(event) = hit {
                seen.external |= event.cause == Cause::External;
                seen.exits |= event.effects.contains(&Effect::ExitThread(thread));
            }
            None
        })?;
        Ok(seen)
    }

    /// Scans until `find` gives a tick, and returns that.
    fn scan(
        &mut self,
        ticks: Range<Tick>,
        mut find: impl FnMut(Hit<'_>, &Context<'_>) -> Option<Tick>,
    ) -> Result<Option<Tick>> {
        let mut found = None;
        let mut observer = |hit: Hit<'_>, context: &mut Context<'_>| {
            found = find(hit, context);
            if found.is_some() { ControlFlow::Break(()) } else { ControlFlow::Continue(()) }
        };
        self.replayer.scan(ticks, &self.probes, &mut observer, self.progress)?;
        Ok(found)
    }
}

fn switch(hit: Hit<'_>) -> Option<(ThreadId, ThreadId)> {
    match hit {
        Hit::Event(&Event { thread, cause: Cause::Switch { to, .. }, .. }) => Some((thread, to)),
        _ => None,
    }
}

fn spawns(hit: Hit<'_>, new: ThreadId) -> bool {
    let Hit::Event(event) = hit else { return false };
    event.effects.iter().any(|effect| matches!(effect, Effect::SpawnThread { thread, .. } if *thread == new))
}
