//! Finds an expression for the object at an address.
//!
//! The line's own expressions are tried first. A macro hides those, and then the frame's variables and what they
//! point to are searched, down to the field or the element.

use raconteur_core::model::AddrRange;
use raconteur_core::symbols::SymbolKind;

use super::setting::{Setting, unless_unknown};
use crate::backend::Scope;
use crate::expression::line::objects_in;
use crate::session::{Result, Session, Value};

/// How many fields of a struct, or variables of a frame, are tried.
const MOST_FIELDS: usize = 48;
/// A pointer is taken to lead to an array of at most this many bytes.
const LONGEST_ARRAY: u64 = 1 << 12;
const DEEPEST_FIELD: usize = 8;

impl Session {
    /// The expression for the object that lies at `range`, with its value.
    pub(super) async fn object_at(&mut self, range: AddrRange, setting: &Setting) -> Result<Option<Value>> {
        let Some(mut object) = self.search_for(range, setting).await? else { return Ok(None) };
        // gdb writes `(*p).x`.
        if let Some((pointer, field)) = object.name.strip_prefix("(*").and_then(|rest| rest.split_once(")."))
            && objects_in(pointer).first().is_some_and(|whole| whole == pointer)
        {
            let is_rust = setting.position.path.as_ref().is_some_and(|path| path.ends_with(".rs"));
            object.name = format!("{pointer}{}{field}", if is_rust { "." } else { "->" });
        }
        Ok(Some(object))
    }

    async fn search_for(&mut self, range: AddrRange, setting: &Setting) -> Result<Option<Value>> {
        let Some(scope) = setting.scope else { return Ok(None) };
        let mut holders: Vec<(String, AddrRange)> = Vec::new();
        let mut names = objects_in(&setting.code);
        names.extend(
            objects_in(&setting.around).into_iter().filter(|name| !names.contains(name)).collect::<Vec<_>>(),
        );
        for name in &names {
            match self.extent_of(name, scope).await? {
                Some(extent) if extent == range => return self.part_at(name.clone(), range, scope).await,
                Some(extent) if extent.contains(range.start) => holders.push((name.clone(), extent)),
                _ => {}
            }
        }
        if let Some((name, _)) = holders.into_iter().min_by_key(|(_, extent)| extent.len()) {
            return self.part_at(name, range, scope).await;
        }
        let global =
            self.symbols().symbol_at(range.start, scope.tick).filter(|it| it.kind == SymbolKind::Variable);
        let locals = unless_unknown(async { self.inspector(scope).await?.variables(scope).await }.await)?;
        names.extend(
            locals
                .into_iter()
                .flatten()
                .take(MOST_FIELDS)
                .map(|local| local.name)
                .chain(global.map(|it| it.name)),
        );
        let mut pointers = Vec::new();
        for name in names {
            if self.extent_of(&name, scope).await?.is_some_and(|extent| extent.contains(range.start)) {
                return self.part_at(name, range, scope).await;
            }
            let target = self.value_of(&name, scope).await?.and_then(|value| value.points_to);
            pointers.extend(
                target
                    .filter(|&target| target <= range.start)
                    .map(|target| (range.start.offset_from(target), name)),
            );
        }
        let Some((offset, pointer)) = pointers.into_iter().min_by_key(|&(offset, _)| offset) else {
            return Ok(None);
        };
        let target = format!("*{pointer}");
        let Some(first) = self.extent_of(&target, scope).await? else { return Ok(None) };
        if range.end <= first.end {
            return self.part_at(target, range, scope).await;
        }
        // Any pointer lies before some address. So the line must name it, and a string must not have ended.
        let before = AddrRange::new(first.start, offset.min(LONGEST_ARRAY));
        let has_ended = first.len() == 1
            && self.backend.read_memory(scope.tick, before, &self.progress).await?.contains(&0);
        match offset < LONGEST_ARRAY && !has_ended && objects_in(&setting.code).contains(&pointer) {
            true => self.part_at(elements(&pointer, first, range), range, scope).await,
            false => Ok(None),
        }
    }

    /// The smallest part of the object `whole` that holds `range`.
    async fn part_at(&mut self, mut whole: String, range: AddrRange, scope: Scope) -> Result<Option<Value>> {
        for _ in 0..DEEPEST_FIELD {
            let Some(value) = self.value_of(&whole, scope).await? else { return Ok(None) };
            match self.child_at(&value, range, scope).await? {
                Some(child) => whole = child,
                None => return Ok(Some(Value { name: whole, ..value })),
            }
        }
        Ok(None)
    }

    async fn child_at(&mut self, parent: &Value, range: AddrRange, scope: Scope) -> Result<Option<String>> {
        let Some(path) = parent.children.as_ref().filter(|_| parent.points_to.is_none()) else {
            return Ok(None);
        };
        let Some(extent) = self.extent_of(&path.expression, scope).await? else { return Ok(None) };
        let children = unless_unknown(
            async { self.inspector(scope).await?.children(scope, path, 0..MOST_FIELDS).await }.await,
        )?;
        let mut best: Option<(String, u64)> = None;
        for child in children.into_iter().flat_map(|children| children.items) {
            let Some(expression) = child.expression else { continue };
            let Some(part) =
                self.extent_of(&expression, scope).await?.filter(|part| extent.contains(part.start))
            else {
                continue;
            };
            if parent.type_name.ends_with(']') {
                return Ok((range != extent).then(|| elements(&path.expression, part, range)));
            }
            // Of a union's members, the one that fits best.
            if part.contains(range.start)
                && range.end <= part.end
                && best.as_ref().is_none_or(|(_, size)| part.len() < *size)
            {
                best = Some((expression, part.len()));
            }
        }
        Ok(best.map(|(expression, _)| expression))
    }
}

/// The element of `array` that holds `range`, or in gdb's notation the several that it covers: `line[17]@4`.
fn elements(array: &str, first: AddrRange, range: AddrRange) -> String {
    let (index, count) = (range.start.offset_from(first.start) / first.len(), range.len() / first.len());
    if count > 1 { format!("{array}[{index}]@{count}") } else { format!("{array}[{index}]") }
}
