//! Breakpoints and watchpoints. They stop every move, in both directions.

use std::collections::BTreeSet;

use raconteur_core::model::{StackFrame, innermost_user_frame};
use raconteur_core::prose::counted;

use super::{Access, Breakpoint, Breakpoints, Result, Session, Viewpoint};
use crate::backend::{CodePoint, Pinned, StoppointHits, Trigger};
use crate::gdb::UserText;

impl Session {
    /// Sets a breakpoint at `FILE:LINE`, `LINE`, `FUNCTION`, `*ADDRESS` or `MODULE+0xOFFSET`.
    pub async fn set_breakpoint(&mut self, location: &str, condition: Option<&str>) -> Result<Breakpoint> {
        let checked = condition.map(UserText::new).transpose()?;
        let points = self.resolve(location, checked.as_ref()).await?;
        let mut places: Vec<_> = points.iter().filter_map(|point| self.place_of(point)).collect();
        places.dedup();
        let shown = Breakpoint { places, ..Breakpoint::new(location, condition) };
        let added = self.breakpoints.add(shown, Trigger::Code(points), checked, None);
        Ok(self.tell(added))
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
        let object = self.pin(expression, from).await?;
        let rewritten = condition.map(|text| replace_operand(text, expression.trim(), object.alias.as_str()));
        let checked = rewritten.as_deref().map(UserText::new).transpose()?;
        let mut predicate = None;
        if let Some((checked, condition)) = checked.as_ref().zip(condition) {
            let scope = self.scope(from).await?;
            let inspector = self.inspector(scope).await?;
            inspector.evaluate(scope, checked).await?;
            if access == Access::Write {
                let type_name = inspector.evaluate(scope, &object.alias).await?.type_name;
                let by_address = format!("({{{type_name}}} {})", object.range.start);
                if let Ok(fixed) = UserText::new(&replace_operand(condition, expression.trim(), &by_address))
                {
                    predicate = inspector.compile_for_any_frame(&fixed).await?;
                }
                let (expression, position) = (expression.to_owned(), self.seen_from(from).await?);
                let named =
                    super::objects::NamedObject { expression, position, type_name, range: object.range };
                predicate = named.predicate(self.symbols(), condition, predicate);
            }
        }
        let memory = Some(object.range);
        let shown = Breakpoint { access: Some(access), memory, ..Breakpoint::new(expression, condition) };
        let added = self.breakpoints.add(shown, Trigger::Data(object, access), checked, predicate);
        Ok(self.tell(added))
    }

    /// Deletes a breakpoint or a watchpoint, or all of them, and returns those that are left.
    pub fn delete_breakpoint(&mut self, id: Option<u32>) -> Result<Breakpoints> {
        let entries = &mut self.breakpoints.entries;
        let deleted: Vec<_> =
            entries.extract_if(.., |(shown, _)| id.is_none_or(|id| id == shown.id)).collect();
        let what = match (id, &deleted[..]) {
            (Some(id), []) => bail!("there is no breakpoint {id}; `breakpoints` lists them"),
            (_, [(only, _)]) => only.describe(),
            _ => counted(deleted.len(), "breakpoint"),
        };
        self.narrate(self.position.tick, format!("Deleted {what}."));
        Ok(self.breakpoints())
    }

    /// The breakpoints and watchpoints.
    pub fn breakpoints(&self) -> Breakpoints {
        Breakpoints { breakpoints: self.breakpoints.entries.iter().map(|(shown, _)| shown.clone()).collect() }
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

    /// The instructions of a location.
    pub(super) async fn resolve(
        &mut self,
        location: &str,
        condition: Option<&UserText>,
    ) -> Result<Vec<CodePoint>> {
        let location = UserText::new(location)?;
        let location = location.as_str();
        let chosen = self.chosen_implementations(location).await?.pop();
        let spelled = match self.module_offset(location).or(chosen) {
            Some(address) if condition.is_none() => return Ok(vec![CodePoint::always(address)]),
            Some(address) => format!("*{address}"),
            None => self.spell_for_gdb(location),
        };
        let scope = self.scope(Viewpoint::default()).await?;
        let mut found = Vec::new();
        let full_names = self.full_names(location);
        for spelling in if full_names.is_empty() { [spelled].into() } else { full_names } {
            let spelling = UserText::new(&spelling)?;
            let points = self.backend.resolve(scope, &spelling, condition, &self.progress).await;
            found.extend(points.map_err(|error| self.with_near_locations(location, error))?);
        }
        if found.is_empty() {
            bail!("`{location}` has no code; try a line near it, or a function");
        }
        Ok(found)
    }

    /// The user's Rust functions that `name` may mean, since gdb knows those only by their paths.
    fn full_names(&self, name: &str) -> BTreeSet<String> {
        let symbols = self.symbols();
        let found = symbols.lookup(name).into_iter();
        let frames = found.filter_map(|symbol| symbols.frames(symbol.range.start, symbol.alive.start).pop());
        let is_rust = |frame: &StackFrame| frame.path.as_ref().is_some_and(|path| path.ends_with(".rs"));
        frames.filter(|frame| frame.is_user && is_rust(frame)).filter_map(|frame| frame.function).collect()
    }

    /// gdb needs a file's name quoted, a star before an address, and the file of a bare line.
    fn spell_for_gdb(&self, location: &str) -> String {
        let is_line = |text: &str| text.parse::<u32>().is_ok();
        let in_file = match location.rsplit_once(':') {
            Some((file, line)) if is_line(line) && !file.starts_with(['\'', '"']) => Some((file, line)),
            _ => self.position.path.as_deref().filter(|_| is_line(location)).map(|file| (file, location)),
        };
        match in_file {
            Some((file, line)) if file.contains('"') => format!("'{file}':{line}"),
            Some((file, line)) => format!("\"{file}\":{line}"),
            None if location.starts_with("0x") => format!("*{location}"),
            None => location.to_owned(),
        }
    }

    fn place_of(&self, point: &CodePoint) -> Option<StackFrame> {
        let symbols = self.symbols();
        let modules = symbols.modules().filter(|module| module.range.contains(point.address));
        let tick = modules.map(|module| module.alive.start).find(|tick| point.during.contains(tick));
        innermost_user_frame(&symbols.frames(point.address, tick.unwrap_or(self.position.tick))).cloned()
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
