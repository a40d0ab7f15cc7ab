//! The locks of pthreads, and so of C11 and C++, from the calls to their functions.
//!
//! A lock counts as released from the entry of `unlock`, and as acquired from the return of `lock`. So two
//! threads never seem to hold it at once, wherever they are preempted. Only a thread's outermost call counts,
//! since one of these functions may call another, or be a sanitizer's wrapper.

use raconteur_core::model::{GuestAddr, ThreadId, Tick};
use raconteur_core::symbols::runtime_names::{LOCK_FUNCTION, LockFunction};
use raconteur_core::symbols::{SymbolKind, Symbols};
use raconteur_core::timeline::{Context, FunctionProbe, Hit};
use rustc_hash::FxHashMap;

use super::event::{LockAction, LockEvents, LockMode, events};

pub struct LockCalls {
    functions: FxHashMap<GuestAddr, LockFunction>,
    /// Each thread's open call, by the thread's number.
    open: Vec<Option<OpenLockCall>>,
}

#[derive(Clone, Copy)]
struct OpenLockCall {
    function: LockFunction,
    entered: Tick,
    arguments: [GuestAddr; 2],
}

impl LockCalls {
    pub fn new(symbols: &Symbols) -> LockCalls {
        let mut functions = FxHashMap::default();
        for (name, function) in LOCK_FUNCTION.iter() {
            let found = symbols.lookup_linkage_name(name).into_iter();
            let entries = found.filter(|it| it.kind == SymbolKind::Function).map(|it| it.range.start);
            functions.extend(entries.map(|entry| (entry, function)));
        }
        LockCalls { functions, open: Vec::new() }
    }

    pub fn probes(&self) -> Vec<FunctionProbe> {
        self.functions
            .keys()
            .map(|&entry| FunctionProbe { arguments: 2, ..FunctionProbe::at(entry) })
            .collect()
    }

    /// Whether `thread` is in one of the functions.
    #[inline]
    pub fn is_inside(&self, thread: ThreadId) -> bool {
        self.open.get(thread.0 as usize).is_some_and(Option::is_some)
    }

    /// It takes every hit of a scan, and makes nothing of those that are not its own.
    #[inline]
    pub fn follow(&mut self, hit: &Hit<'_>, context: &Context<'_>) -> LockEvents {
        match *hit {
            Hit::Entered { entry, arguments: [first, second, ..] } => {
                self.enter(entry, [first, second].map(GuestAddr), context)
            }
            Hit::Left { entered, result, .. } => self.leave(entered, result, context),
            _ => None,
        }
        .unwrap_or_default()
    }

    fn enter(
        &mut self,
        entry: GuestAddr,
        arguments: [GuestAddr; 2],
        context: &Context<'_>,
    ) -> Option<LockEvents> {
        let function = *self.functions.get(&entry).filter(|_| !self.is_inside(context.thread))?;
        let (number, [lock, mutex]) = (context.thread.0 as usize, arguments);
        self.open.resize(self.open.len().max(number + 1), None);
        self.open[number] = Some(OpenLockCall { function, entered: context.tick, arguments });
        Some(match function {
            LockFunction::Lock { is_shared, .. } => {
                events(context, &[(lock, LockAction::Wants { mode: LockMode::new(is_shared) })])
            }
            LockFunction::Unlock => events(context, &[(lock, LockAction::Released)]),
            LockFunction::Renew => events(context, &[(lock, LockAction::Renewed)]),
            LockFunction::Wait => {
                events(context, &[(mutex, LockAction::Released), (lock, LockAction::Sleeps)])
            }
            LockFunction::Signal => events(context, &[(lock, LockAction::Signals)]),
        })
    }

    fn leave(&mut self, entered: Tick, result: Option<u64>, context: &Context<'_>) -> Option<LockEvents> {
        let call = self.open.get_mut(context.thread.0 as usize)?.take_if(|call| call.entered == entered)?;
        let ([lock, mutex], status) = (call.arguments, result.map(|result| result as i32));
        Some(match call.function {
            // A robust mutex whose owner has died is acquired, with that error.
            LockFunction::Lock { is_shared, blocks } if matches!(status, Some(0 | libc::EOWNERDEAD)) => {
                events(context, &[(lock, LockAction::Acquired { mode: LockMode::new(is_shared), blocks })])
            }
            LockFunction::Lock { .. } => events(context, &[(lock, LockAction::GaveUp)]),
            LockFunction::Wait if matches!(status, Some(libc::EPERM | libc::ENOTRECOVERABLE)) => {
                events(context, &[(lock, LockAction::Woken)])
            }
            // Even a wait that times out or is cancelled takes the mutex back, however long that takes.
            LockFunction::Wait => {
                let relock = LockAction::Acquired { mode: LockMode::Exclusive, blocks: true };
                events(context, &[(lock, LockAction::Woken), (mutex, relock)])
            }
            LockFunction::Unlock | LockFunction::Renew | LockFunction::Signal => return None,
        })
    }
}
