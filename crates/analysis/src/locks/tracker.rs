//! One scan that shows every event of every kind of lock.

use std::ops::Range;

use raconteur_core::model::{GuestAddr, Tick};
use raconteur_core::symbols::runtime_names::LOADER_LOCKS;
use raconteur_core::timeline::{Context, Hit, Probes};
use raconteur_core::trace::Cause;
use raconteur_core::{Error, Result};

use super::event::LockEvent;
use super::pthread::LockCalls;
use super::rust::RustLocks;
use crate::Run;

pub trait LockObserver {
    /// The loader takes locks of its own, as for each new thread.
    const SEES_LOADER: bool = true;

    /// `pc` is the event's instruction, if that is inlined in the caller and not in a function of its own.
    fn on_event(&mut self, event: &LockEvent, pc: Option<GuestAddr>, context: &mut Context<'_>);

    /// The context's thread is about to give way to another.
    fn on_switch(&mut self, _context: &Context<'_>) {}
}

impl<F: FnMut(&LockEvent)> LockObserver for F {
    fn on_event(&mut self, event: &LockEvent, _: Option<GuestAddr>, _: &mut Context<'_>) {
        self(event);
    }
}

/// Whether the recording can afford [`track_locks`].
pub fn can_track_locks(run: &Run<'_>) -> bool {
    run.costs().dense_scans
}

/// What was taken before `ticks` is not known to be held.
pub fn track_locks<O: LockObserver>(run: &mut Run<'_>, ticks: Range<Tick>, observer: &mut O) -> Result<()> {
    if !can_track_locks(run) {
        return Err(Error::Invalid(format!(
            "following every lock is too slow on a recording by {}; record the program with the built-in recorder",
            run.backend()
        )));
    }
    let (mut calls, (mut rust, captures)) = (LockCalls::new(run.symbols), RustLocks::new(run.symbols));
    let probes = Probes { functions: calls.probes(), captures, stacks: true, ..Probes::default() };
    let unseen =
        if O::SEES_LOADER { Vec::new() } else { run.symbols.lookup_where(|it| LOADER_LOCKS.has(it)) };
    run.each(ticks, &probes, |hit, context| {
        if matches!(hit, Hit::Event(event) if matches!(event.cause, Cause::Switch { .. })) {
            return observer.on_switch(context);
        }
        for event in rust.follow(&hit, context).unwrap_or_else(|| calls.follow(&hit, context)) {
            if !unseen.iter().any(|variable| variable.range.contains(event.lock)) {
                observer.on_event(&event, rust.pc_of(&hit), context);
            }
        }
    })
}
