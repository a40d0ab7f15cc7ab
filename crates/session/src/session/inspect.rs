//! The stack, variables and registers at the position.

use std::fmt::{self, Display};
use std::ops::Range;

use raconteur_core::arch::{PC_NAME, SP_NAME};
use raconteur_core::model::{GuestAddr, Keyed, Registers, Site, StackFrame, ThreadId, Tick};
use raconteur_core::prose::counted;
use schemars::JsonSchema;
use serde::Serialize;

use super::answer::brief;
use super::last_known::Reach;
use super::state::place;
use super::{Answer, Children, LastKnown, Result, Session, Value, ValuePath, Viewpoint};
use crate::backend::Scope;
use crate::gdb::UserText;

const MAX_CHILDREN: usize = 1000;
/// An element is reached by counting, and gdb counts with an `int`.
const MAX_INDEX: usize = i32::MAX as usize - MAX_CHILDREN;

/// A frame with the number by which it is selected.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, JsonSchema)]
#[non_exhaustive]
pub struct NumberedFrame {
    /// 0 for the innermost.
    pub n: usize,
    /// The frame.
    #[serde(flatten)]
    pub frame: StackFrame,
}

/// A thread's call stack.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, JsonSchema)]
#[non_exhaustive]
pub struct Stack {
    /// The thread.
    pub thread: ThreadId,
    /// Innermost first.
    pub frames: Vec<NumberedFrame>,
    /// Whether there are frames beyond these.
    pub more: bool,
}

/// The variables of one frame.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, JsonSchema)]
#[non_exhaustive]
pub struct Locals {
    /// The frame's number.
    pub frame: usize,
    /// Its function.
    pub function: Option<String>,
    /// Its site.
    pub site: Site,
    /// Set if the frame cannot be read now, since the stack is smashed or a tail call took its
    /// place. The values are then those of this earlier tick, when it made its call.
    pub as_of: Option<Tick>,
    /// Arguments first. Empty where there is no debug info.
    pub variables: Vec<Value>,
}

/// A thread's integer registers.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, JsonSchema)]
#[non_exhaustive]
pub struct RegisterValues {
    /// The thread.
    pub thread: ThreadId,
    /// From `rax` to `r15`, then `rip`, `eflags`, `fs_base` and `gs_base`.
    pub registers: Keyed<GuestAddr>,
    /// The arithmetic flags that are set.
    pub flags: Vec<&'static str>,
}

impl Session {
    /// At most `depth` frames of a thread's stack. In a recording they come from the calls that
    /// were made, so they are right even when the stack in memory is smashed, and need no gdb.
    pub async fn stack(&mut self, depth: usize, thread: Option<ThreadId>) -> Result<Stack> {
        let at = self.seen_from(Viewpoint::new(None, thread)).await?.moment();
        let mut frames = self.backend.stack(at, depth.saturating_add(1), &self.progress).await?;
        if let Some(stop) = self.stop_at(at)
            && let Some(frame) = frames.get_mut(stop.frame).filter(|frame| frame.address == stop.address)
        {
            (frame.site, frame.line) = (stop.site.clone(), stop.line);
        }
        Ok(Stack::new(at.thread, frames, depth))
    }

    /// A frame's arguments and local variables.
    pub async fn locals(&mut self, from: Viewpoint) -> Result<Locals> {
        let position = self.seen_from(from).await?;
        let mut locals = Locals {
            frame: position.frame,
            function: position.function.clone(),
            site: position.site.clone(),
            as_of: None,
            variables: Vec::new(),
        };
        if position.path.is_none() {
            return Ok(locals);
        }
        let scope = self.backend.scope(position.moment(), position.frame, &self.progress).await?;
        locals.as_of = Some(scope.tick).filter(|&tick| tick != position.tick);
        locals.variables = self.inspector(scope).await?.variables(scope).await?;
        locals.variables.sort_by_key(|variable| !variable.is_argument);
        if locals.as_of.is_none() {
            self.recall(&mut locals.variables, from, Reach::Quick).await?;
        }
        for path in locals.variables.iter_mut().filter_map(|variable| variable.children.as_mut()) {
            path.as_of = locals.as_of;
        }
        Ok(locals)
    }

    /// The value of an expression, in the language of the frame.
    pub async fn evaluate(&mut self, expression: &str, from: Viewpoint) -> Result<Value> {
        self.evaluate_in_radix(expression, 10, from).await
    }

    pub(super) async fn evaluate_in_radix(
        &mut self,
        expression: &str,
        radix: u64,
        from: Viewpoint,
    ) -> Result<Value> {
        let expression = UserText::new(expression)?;
        let scope = self.scope(from).await?;
        // A frame that gdb cannot find has the innermost one's scope.
        if scope.level == 0
            && let Some(value) = self.recall_in_lost_frame(&expression, radix, from).await?
        {
            return Ok(value);
        }
        let mut value = self.inspector(scope).await?.evaluate_in_radix(scope, &expression, radix).await?;
        self.recall(std::slice::from_mut(&mut value), from, Reach::WholeCall).await?;
        Ok(value)
    }

    /// A page of the fields, the elements or the target of a value.
    pub async fn children(
        &mut self,
        of: &ValuePath,
        page: Range<usize>,
        from: Viewpoint,
    ) -> Result<Children> {
        if page.len() > MAX_CHILDREN || of.path.iter().chain([&page.start]).any(|&index| index > MAX_INDEX) {
            bail!("a page holds at most 1000 elements, from an index under 2^31");
        }
        let scope: Scope = if of.as_of.is_some() {
            let position = self.seen_from(from).await?;
            self.backend.scope(position.moment(), position.frame, &self.progress).await?
        } else {
            self.scope(from).await?
        };
        self.inspector(scope).await?.children(scope, of, page).await
    }

    /// A thread's integer registers. Expressions reach the others, such as `$xmm0`.
    pub async fn registers(&mut self, thread: Option<ThreadId>) -> Result<RegisterValues> {
        let at = self.seen_from(Viewpoint::new(None, thread)).await?.moment();
        Ok(RegisterValues::new(at.thread, &self.backend.registers(at, &self.progress).await?))
    }
}

impl Stack {
    pub(super) fn new(thread: ThreadId, frames: Vec<StackFrame>, depth: usize) -> Stack {
        let more = frames.len() > depth;
        let frames = frames.into_iter().take(depth).enumerate().map(|(n, frame)| NumberedFrame { n, frame });
        Stack { thread, frames: frames.collect(), more }
    }
}

impl RegisterValues {
    pub(super) fn new(thread: ThreadId, state: &Registers) -> RegisterValues {
        RegisterValues {
            thread,
            registers: state.named().map(|(name, value)| (name.to_owned(), GuestAddr(value))).collect(),
            flags: state.set_flags().collect(),
        }
    }
}

impl Answer for Stack {
    fn sentence(&self) -> String {
        let mut users = self.frames.iter().map(|row| &row.frame).filter(|frame| frame.is_user);
        let depth =
            format!("{}{}", if self.more { "over " } else { "" }, counted(self.frames.len(), "frame"));
        let name = |frame: &StackFrame| place(&frame.site, frame.function.as_deref());
        let whose = match (users.next(), users.next()) {
            (Some(inner), Some(outer)) => format!(": {}, called from {}", name(inner), name(outer)),
            (Some(only), None) => format!(": {}", name(only)),
            _ => ", none of them the user's".to_owned(),
        };
        format!("Thread {}'s stack has {depth}{whose}.", self.thread)
    }
}

impl Display for Stack {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        for NumberedFrame { n, frame } in &self.frames {
            let inlined = if frame.inlined { " (inlined)" } else { "" };
            writeln!(f, "#{n:<3} {} at {}{inlined}", frame.function.as_deref().unwrap_or("??"), frame.site)?;
        }
        if self.more { writeln!(f, "… and more; give a greater depth") } else { Ok(()) }
    }
}

impl Answer for Locals {
    fn sentence(&self) -> String {
        let place = place(&self.site, self.function.as_deref());
        let shown: Vec<_> =
            self.variables.iter().take(4).map(|it| format!("{} is {}", it.name, brief(&it.value))).collect();
        let when = self.as_of.map_or_else(String::new, |tick| format!(", as of its call at tick {tick}"));
        match self.variables.len() - shown.len() {
            _ if shown.is_empty() => format!("No variables are known at {place}."),
            0 => format!("At {place}{when}, {}.", shown.join(", ")),
            others => format!("At {place}{when}, {}, with {others} more.", shown.join(", ")),
        }
    }
}

impl Display for Locals {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if let Some(tick) = self.as_of {
            writeln!(
                f,
                "(this frame cannot be read now; these are its values when it made its call, at tick {tick})"
            )?;
        }
        self.variables.iter().try_for_each(|variable| variable.fmt(f))
    }
}

impl Answer for Value {
    fn sentence(&self) -> String {
        format!("{} is {}{}.", brief(&self.name), brief(&self.value), self.earlier())
    }
}

impl Value {
    fn earlier(&self) -> String {
        let tell =
            |LastKnown { value, tick, site }: &_| format!("; it was last {value}, at tick {tick} ({site})");
        self.last_known.as_ref().map(tell).unwrap_or_default()
    }
}

impl Display for Value {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.key {
            Some(key) => write!(f, "{key} → {}", self.value)?,
            None if self.type_name.is_empty() => write!(f, "{} = {}", self.name, self.value)?,
            None => write!(f, "{}: {} = {}", self.name, self.type_name, self.value)?,
        }
        self.dynamic_type.iter().try_for_each(|real| write!(f, " (at run time, {real})"))?;
        writeln!(f, "{}", self.earlier())
    }
}

impl Answer for Children {
    fn sentence(&self) -> String {
        let more = if self.more { " and more" } else { "" };
        format!("Expanded a value into {}{more}.", counted(self.items.len(), "part"))
    }
}

impl Display for Children {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.items.iter().try_for_each(|item| item.fmt(f))?;
        if self.more { writeln!(f, "… and more; give an --offset") } else { Ok(()) }
    }
}

impl Answer for RegisterValues {
    fn sentence(&self) -> String {
        let value = |name| self.registers.get(name).copied().unwrap_or_default();
        format!("Thread {} has {PC_NAME} {} and {SP_NAME} {}.", self.thread, value(PC_NAME), value(SP_NAME))
    }
}

impl Display for RegisterValues {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.registers.iter().try_for_each(|(name, value)| writeln!(f, "{name:<8}{value}"))?;
        writeln!(f, "{:<8}{}", "flags", self.flags.join(" "))
    }
}
