//! A moment of the run with its call stack: what a finding's sites are made from.

use std::fmt;
use std::path::Path;

use raconteur_core::model::{Location, Site, StackFrame, ThreadId, Tick};
use raconteur_core::symbols::runtime_names::public_name;
use raconteur_core::symbols::{Symbols, without_template_arguments};
use raconteur_core::timeline::ShadowStack;

/// Of a deeper stack, only the innermost frames are kept.
const MAX_FRAMES: usize = 64;

/// A moment of the run. It displays as `in parse at request.c:20`, and `{:#}` adds `, inside strlen`.
#[derive(Clone, Debug)]
pub struct Scene {
    pub tick: Tick,
    pub thread: ThreadId,
    /// Innermost first, and never empty.
    pub stack: Vec<StackFrame>,
    /// The frame that gives the site, and its index.
    frame: StackFrame,
    pub(crate) user: usize,
    /// When that frame's instruction ran: the call, if the moment lies in a library.
    pub user_tick: Tick,
    /// That call was made before the trace starts, so `user_tick` is only a tick at which it is open.
    pub(crate) is_in_earlier_call: bool,
    /// The moment inside that call which the scene stands for, or else its own.
    pub(crate) inner_tick: Tick,
    /// The library function that the user's code had called.
    pub callee: Option<String>,
}

impl Scene {
    pub fn new(shadow: &ShadowStack, thread: ThreadId, symbols: &Symbols) -> Scene {
        let mut rows = Vec::new();
        let mut user = None;
        for row in shadow.rows(symbols) {
            if user.is_some() && rows.len() >= MAX_FRAMES {
                break;
            }
            if user.is_none() && row.frame.is_user {
                // A library that recursed without end has any number of frames above the user's.
                rows.truncate(MAX_FRAMES);
                user = Some(rows.len());
            }
            if rows.len() <= MAX_FRAMES {
                rows.push(row);
            }
        }
        let user = user.unwrap_or(0);
        let callee = user.checked_sub(1).and_then(|inside| {
            let call = shadow.calls.get(rows[user].depth).filter(|_| rows[user].inner == 0);
            let called = call.and_then(|call| symbols.callee(call.site, call.target, call.tick));
            called.or_else(|| rows[inside].frame.function.clone())
        });
        Scene {
            tick: shadow.tick,
            thread,
            frame: rows[user].frame.clone(),
            user,
            user_tick: rows[user].tick,
            is_in_earlier_call: shadow.calls.get(rows[user].depth).is_some_and(|call| !call.is_dated),
            inner_tick: shadow.tick,
            callee: callee.map(|name| plain_name(&name)),
            stack: rows.into_iter().map(|row| row.frame).collect(),
        }
    }

    /// `stack` is innermost first, and not empty.
    pub fn of_frames(stack: Vec<StackFrame>, tick: Tick, thread: ThreadId) -> Scene {
        let user = stack.iter().position(|frame| frame.is_user).unwrap_or(0);
        let callee = user.checked_sub(1).and_then(|inside| stack[inside].function.as_deref()).map(plain_name);
        Scene {
            tick,
            thread,
            frame: stack[user].clone(),
            stack,
            user,
            user_tick: tick,
            is_in_earlier_call: false,
            inner_tick: tick,
            callee,
        }
    }

    /// Takes the program's own word that the moment is at `line` of `file`. An optimiser merges the calls that
    /// several lines make to panic, and its debug info then has only one of those lines.
    pub(crate) fn correct_line(&mut self, file: &str, line: u32) {
        let is_in_file =
            |frame: &StackFrame| frame.path.as_ref().is_some_and(|path| Path::new(path).ends_with(file));
        if is_in_file(&self.frame)
            && !self.stack.iter().any(|frame| is_in_file(frame) && frame.line == Some(line))
        {
            (self.frame.site, self.frame.line) = (Site::at_line(Path::new(file), line), Some(line));
            self.stack[self.user] = self.frame.clone();
        }
    }

    /// A place that a log names. It has no tick, and `frame` need not be in the printed `stack`.
    pub(crate) fn logged(frame: StackFrame, stack: Vec<StackFrame>, thread: ThreadId) -> Scene {
        Scene {
            tick: Tick::ZERO,
            thread,
            frame,
            stack,
            user: 0,
            user_tick: Tick::ZERO,
            is_in_earlier_call: false,
            inner_tick: Tick::ZERO,
            callee: None,
        }
    }

    /// The same moment, with the site in the frame at `index` of its stack.
    pub(crate) fn in_frame(self, index: usize) -> Scene {
        Scene { frame: self.stack[index].clone(), user: index, callee: None, ..self }
    }

    /// The moment.
    pub fn tick(&self) -> Tick {
        self.tick
    }

    /// The innermost line of the user's.
    pub fn site(&self) -> &Site {
        &self.frame().site
    }

    /// The call stack, innermost first.
    pub fn stack(&self) -> &[StackFrame] {
        &self.stack
    }

    pub fn frame(&self) -> &StackFrame {
        &self.frame
    }

    /// The next frame of the user's.
    pub fn caller(&self) -> Option<&StackFrame> {
        self.stack[self.user + 1..].iter().find(|frame| frame.is_user)
    }

    pub fn function(&self) -> String {
        self.frame().function.as_deref().map_or_else(
            || "the program".to_owned(),
            |name| without_template_arguments(name).replace("[abi:cxx11]", ""),
        )
    }

    /// `, inside strlen,` or nothing.
    pub fn inside(&self) -> String {
        self.callee.as_ref().map(|callee| format!(", inside {callee}")).unwrap_or_default()
    }

    /// As `{:#}` displays it, but with no thread.
    pub(crate) fn place(&self) -> String {
        self.line() + &self.inside()
    }

    fn line(&self) -> String {
        let function = self.frame().function.as_ref().map(|_| format!("in {} ", self.function()));
        format!("{}at {}", function.unwrap_or_default(), self.site())
    }

    /// The place, and its caller: a wrapper around `free` says little by itself.
    pub(crate) fn with_caller(&self) -> String {
        match self.caller() {
            Some(caller) => format!("{self} (called from {})", caller.site),
            None => self.to_string(),
        }
    }

    pub fn location(&self) -> Location {
        let StackFrame { path, line, function, .. } = self.frame().clone();
        Location { path, line, function, thread: self.thread, stack: self.stack.clone() }
    }
}

/// `__strcpy_chk` and `__isoc99_sscanf` as the programmer wrote them.
pub(crate) fn plain_name(name: &str) -> String {
    without_template_arguments(public_name(name))
        .replace("std::__cxx11::", "std::")
        .replace("[abi:cxx11]", "")
}

impl fmt::Display for Scene {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.line())?;
        if self.thread != ThreadId::MAIN {
            write!(f, " on thread {}", self.thread)?;
        }
        if f.alternate() { f.write_str(&self.inside()) } else { Ok(()) }
    }
}
