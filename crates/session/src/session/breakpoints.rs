//! Breakpoints and watchpoints. They stop every move, in both directions.

use raconteur_core::model::Moment;
use raconteur_core::prose::counted;

use super::state::{Binding, BreakpointKind, BreakpointSpec};
use super::{Access, Breakpoint, Breakpoints, Result, Session, SessionError, Viewpoint};
use crate::backend::{Pinned, StoppointHits, Trigger};
use crate::gdb::UserText;

impl Session {
    /// Sets a breakpoint at `FILE:LINE`, `LINE`, `FUNCTION`, `*ADDRESS` or `MODULE+0xOFFSET`.
    pub async fn set_breakpoint(&mut self, location: &str, condition: Option<&str>) -> Result<Breakpoint> {
        self.add_breakpoint(self.code_spec(location, condition)).await
    }

    /// Sets a breakpoint that is deleted once it has stopped a move, in either direction.
    pub async fn set_temporary_breakpoint(
        &mut self,
        location: &str,
        condition: Option<&str>,
    ) -> Result<Breakpoint> {
        self.add_breakpoint(BreakpointSpec { temporary: true, ..self.code_spec(location, condition) }).await
    }

    /// Watches the memory that `expression` names now, for all time. In the condition, the same
    /// expression stands for that memory wherever the access is made, and has its new value.
    pub async fn set_watchpoint(
        &mut self,
        expression: &str,
        access: Access,
        condition: Option<&str>,
        from: Viewpoint,
    ) -> Result<Breakpoint> {
        let super::Position { tick, thread, frame, .. } = self.seen_from(from).await?;
        let kind = BreakpointKind::Memory { access, program: self.place().program, tick, thread, frame };
        self.add_breakpoint(BreakpointSpec::new(expression, condition, kind)).await
    }

    /// Deletes a breakpoint or a watchpoint, or all of them, and returns those that are left.
    pub fn delete_breakpoint(&mut self, id: Option<u32>) -> Result<Breakpoints> {
        let entries = &mut self.breakpoints.entries;
        let deleted: Vec<_> = entries.extract_if(.., |entry| id.is_none_or(|id| id == entry.id)).collect();
        let what = match (id, &deleted[..]) {
            (Some(id), []) => bail!("there is no breakpoint {id}; `breakpoints` lists them"),
            (_, [only]) => only.shown().describe(),
            _ => counted(deleted.len(), "breakpoint"),
        };
        self.narrate(self.position.tick, format!("Deleted {what}."));
        self.save_breakpoints();
        Ok(self.breakpoints())
    }

    /// The breakpoints and watchpoints, and what steps pass over.
    pub fn breakpoints(&self) -> Breakpoints {
        let breakpoints = self.breakpoints.entries.iter().map(|entry| entry.shown()).collect();
        Breakpoints { breakpoints, skips: self.breakpoints.skips.clone() }
    }

    pub(super) async fn add_breakpoint(&mut self, spec: BreakpointSpec) -> Result<Breakpoint> {
        let binding = match self.bind(&spec).await {
            Ok(binding) => Some(binding),
            Err(refused) => self.find_elsewhere(&spec, refused).await.map(|()| None)?,
        };
        let added = self.breakpoints.add(spec, binding);
        let added = self.tell(added);
        self.save_breakpoints();
        Ok(added)
    }

    /// `None` where it has no meaning, as in a process that lacks its code, or with no gdb.
    pub(super) async fn bind_if_possible(&mut self, spec: &BreakpointSpec) -> Result<Option<Binding>> {
        match self.bind(spec).await {
            Err(SessionError::Invalid(_) | SessionError::Gdb(_)) => Ok(None),
            bound => bound.map(Some),
        }
    }

    fn code_spec(&self, location: &str, condition: Option<&str>) -> BreakpointSpec {
        let is_address = location.starts_with('*') || location.starts_with("0x");
        let program = is_address.then(|| self.place().program);
        BreakpointSpec::new(
            location,
            condition,
            BreakpointKind::Code { location: self.absolute_location(location), program },
        )
    }

    pub(super) async fn bind(&mut self, spec: &BreakpointSpec) -> Result<Binding> {
        let (condition, here) = (spec.condition.as_deref(), self.place().program);
        match spec.kind {
            BreakpointKind::Code { program: Some(program), .. } | BreakpointKind::Memory { program, .. }
                if program != here =>
            {
                bail!("`{}` is in another process", spec.what)
            }
            BreakpointKind::Code { ref location, .. } => {
                let checked = condition.map(UserText::new).transpose()?;
                let points = self.resolve(location, checked.as_ref()).await?;
                let mut stacks: Vec<_> =
                    points.iter().map(|point| self.frames_of_point(location, point)).collect();
                stacks.dedup();
                Ok(Binding { stacks, ..Binding::new(Trigger::Code(points), checked) })
            }
            BreakpointKind::Event => Ok(Binding::new(
                self.trigger_of_event(&spec.what)?,
                condition.map(UserText::new).transpose()?,
            )),
            BreakpointKind::Memory { access, tick, thread, frame, .. } => {
                self.recorded(tick)?;
                let there = self.locate(Moment { tick, thread }, Some(frame)).await?;
                let here = std::mem::replace(&mut self.position, there);
                let binding = self.bind_memory(&spec.what, access, condition).await;
                self.position = here;
                binding
            }
        }
    }

    async fn bind_memory(
        &mut self,
        expression: &str,
        access: Access,
        condition: Option<&str>,
    ) -> Result<Binding> {
        let from = Viewpoint::default();
        let object = self.pin(expression, from).await?;
        let rewritten = condition.map(|text| replace_operand(text, expression.trim(), object.alias.as_str()));
        let checked = rewritten.as_deref().map(UserText::new).transpose()?;
        let mut predicate = None;
        if let Some((checked, condition)) = checked.as_ref().zip(condition) {
            let scope = self.scope(from).await?;
            let inspector = self.inspector(scope).await?;
            // A key that is not there yet has no value, but leaves the condition false.
            if inspector.is_true(scope, checked).await.is_err() {
                inspector.evaluate(scope, checked).await?;
            }
            if access == Access::Write {
                let type_name = inspector.evaluate(scope, &object.alias).await?.type_name;
                let by_address = format!("({{{type_name}}} {})", object.range.start);
                if let Ok(fixed) = UserText::new(&replace_operand(condition, expression.trim(), &by_address))
                {
                    predicate = inspector.compile_for_any_frame(&fixed).await?;
                }
                let (expression, position) = (expression.to_owned(), self.position.clone());
                let named = super::objects::NamedObject {
                    expression,
                    position,
                    type_name,
                    range: object.range,
                    is_bit_field: object.is_bit_field,
                };
                predicate = named.predicate(self.symbols(), condition, predicate);
            }
        }
        Ok(Binding { predicate, ..Binding::new(Trigger::Data(object, access), checked) })
    }

    /// When in the whole run the breakpoints and watchpoints are hit.
    #[doc(hidden)]
    pub async fn breakpoint_hits(&mut self) -> Result<StoppointHits> {
        match &self.breakpoints.stoppoints()[..] {
            [] => Ok(StoppointHits::default()),
            stoppoints => self.backend.hits(stoppoints, &self.progress).await,
        }
    }

    /// The memory that `expression` names.
    pub(super) async fn pin(&mut self, expression: &str, from: Viewpoint) -> Result<Pinned> {
        let expression = UserText::new(expression)?;
        let scope = self.scope(from).await?;
        self.inspector(scope).await?.pin(scope, &expression).await
    }
}

/// Replaces `operand` where it stands whole: not inside a longer name, nor as a member.
pub(super) fn replace_operand(text: &str, operand: &str, replacement: &str) -> String {
    let is_name = |c: char| c.is_alphanumeric() || "_$".contains(c);
    let (mut replaced, mut copied) = (String::new(), 0);
    for (start, _) in text.match_indices(operand) {
        let (before, after) = (&text[..start], &text[start + operand.len()..]);
        let is_part =
            before.ends_with(is_name) || [".", "->", "::", "'"].iter().any(|lead| before.ends_with(lead));
        if !is_part && !after.starts_with(is_name) {
            replaced += &text[copied..start];
            replaced += replacement;
            copied = start + operand.len();
        }
    }
    replaced + &text[copied..]
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_whole_operands_are_replaced() {
        assert_eq!(replace_operand("n>n2 && p->n != s.n + n", "n", "X"), "X>n2 && p->n != s.n + X");
    }
}
