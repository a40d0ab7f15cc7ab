//! Names an operand as the source does.
//!
//! The analysis knows an operand only as bytes in a register or in memory. So each expression that the line has is
//! evaluated at that moment: the one that lies at the operand's address is its name, or for a register the one that has
//! its value. A macro hides its expressions, and then the frame's variables and what they point to are searched.

use raconteur_analysis::slice::ValueLocation;
use raconteur_analysis::why::{Maker, Operand};
use raconteur_core::arch::{Word, is_user_space};
use raconteur_core::model::{AddrRange, GuestAddr, Tick};
use raconteur_core::prose::{counted, quoted_bytes};
use raconteur_core::symbols::runtime_names::public_name;
use raconteur_core::symbols::{SymbolKind, without_template_arguments};

use super::code::{call_in, objects_in, without_comment};
use super::id::register_named;
use crate::backend::Scope;
use crate::gdb::UserText;
use crate::session::{Availability, Position, Result, Session, SessionError, Value};

/// A statement may begin or end this many lines from the one that an instruction is said to be at.
const NEIGHBOURS: u32 = 2;
/// How many fields of a struct, or variables of a frame, are tried.
const MOST_FIELDS: usize = 48;
/// A pointer is taken to lead to an array of at most this many bytes.
const LONGEST_ARRAY: u64 = 1 << 12;
const DEEPEST_FIELD: usize = 8;

/// An operand in the terms of the source.
#[derive(Default)]
pub struct Named {
    pub what: Option<String>,
    /// Set if `what` can be evaluated, and names the operand.
    pub expression: Option<String>,
    pub value: String,
}

/// The user's innermost frame at some tick, and its source.
pub struct Setting {
    pub position: Position,
    /// `None` with no debug info, or no gdb.
    scope: Option<Scope>,
    pub code: String,
    around: String,
}

impl Setting {
    /// The line, less its comment.
    pub fn statement(&self) -> &str {
        without_comment(&self.code)
    }

    /// The call of `function` as the line writes it.
    pub fn call_of(&self, function: &str) -> Option<String> {
        let function = without_template_arguments(public_name(function));
        call_in(self.statement(), function.rsplit("::").next()?).map(str::to_owned)
    }
}

impl Session {
    pub(super) async fn setting(&mut self, tick: Tick) -> Result<Setting> {
        let at = self.replay("`why`")?.moment(tick);
        let position = self.locate(at, None).await?;
        let file = position
            .path
            .as_ref()
            .and_then(|path| self.source_file(path.as_ref()))
            .unwrap_or_else(|| crate::session::SourceFile { bytes: Vec::new(), recorded: false });
        let (text, line) = (String::from_utf8_lossy(&file.bytes), position.line.unwrap_or(0));
        let lines =
            |reach| (1u32..).zip(text.lines()).filter(move |(number, _)| number.abs_diff(line) <= reach);
        let code = lines(0).map(|(_, text)| text.trim()).collect();
        let around = lines(NEIGHBOURS).map(|(_, text)| without_comment(text)).collect::<Vec<_>>().join(" ");
        let scope = match position.path {
            Some(_) => unless_unknown(self.backend.scope(at, position.frame, &self.progress).await)?,
            None => None,
        };
        Ok(Setting { scope: scope.map(|scope| scope.at_tick(tick)), position, code, around })
    }

    /// `taken` are the names of the line's other operands, which tell apart two that have one value.
    pub(super) async fn name_operand(
        &mut self,
        operand: &Operand,
        setting: &Setting,
        taken: &[String],
    ) -> Result<Named> {
        let mut found = match operand.place {
            ValueLocation::Memory(range) => self.object_at(range, setting).await?,
            ValueLocation::Register { .. } => None,
        };
        let call = match &operand.maker {
            Maker::Call(function) => Some(function),
            _ => None,
        };
        let written = call.and_then(|function| setting.call_of(function));
        if found.is_none() && written.is_none() && operand.maker != Maker::Load {
            found = self.holder_of(operand, setting, taken).await?;
        }
        if let (None, &Maker::EarlierLoad(range, tick)) = (&found, &operand.maker) {
            let earlier = self.setting(tick).await?;
            if let Some(object) = self.object_at(range, &earlier).await? {
                let what = format!("{}, as read at {}", object.name, earlier.position.site);
                return Ok(Named { what: Some(what), expression: None, value: object.value });
            }
        }
        Ok(match found {
            Some(Value { name, value, .. }) => {
                Named { what: Some(name.clone()), expression: Some(name), value }
            }
            None => Named {
                what: written.or(call.map(|function| format!("{}()", without_template_arguments(function)))),
                expression: None,
                value: untyped(operand),
            },
        })
    }

    /// The expression for the object that lies at `range`, with its value.
    async fn object_at(&mut self, range: AddrRange, setting: &Setting) -> Result<Option<Value>> {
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

    /// The line's expression that has the operand's value, if just one has or gdb says which lies in its register.
    async fn holder_of(
        &mut self,
        operand: &Operand,
        setting: &Setting,
        taken: &[String],
    ) -> Result<Option<Value>> {
        let Some(scope) = setting.scope else { return Ok(None) };
        let (mut equal, named) = (Vec::new(), objects_in(&setting.code));
        let locals = unless_unknown(async { self.inspector(scope).await?.variables(scope).await }.await)?;
        let others = locals
            .into_iter()
            .flatten()
            .filter(|local| !named.contains(&local.name) && holds(local, operand));
        for name in named.iter().cloned().chain(others.map(|local| local.name)).collect::<Vec<_>>() {
            let Some(value) = self.value_of(&name, scope).await?.filter(|value| holds(value, operand)) else {
                continue;
            };
            let register = self.register_holding(&name, scope).await?;
            if matches!(operand.place, ValueLocation::Register { word, .. } if Some(word) == register) {
                return Ok(Some(value));
            }
            equal.extend((named.contains(&name) && !taken.contains(&name)).then_some(value));
        }
        Ok(equal.pop().filter(|_| equal.is_empty()))
    }

    /// gdb names the register when it is asked for the address of a variable that lies in one.
    pub(in crate::session) async fn register_holding(
        &mut self,
        expression: &str,
        scope: Scope,
    ) -> Result<Option<Word>> {
        let address = UserText::new(&format!("&({expression})"))?;
        match self.inspector(scope).await?.evaluate(scope, &address).await {
            Err(SessionError::Invalid(why)) => {
                Ok(why.split([' ', '.', '\n']).filter(|word| word.starts_with('$')).find_map(register_named))
            }
            other => other.map(|_| None),
        }
    }

    pub(super) async fn value_in(&mut self, expression: &str, setting: &Setting) -> Result<Option<Value>> {
        let Some(scope) = setting.scope else { return Ok(None) };
        self.value_of(expression, scope).await
    }

    async fn value_of(&mut self, expression: &str, scope: Scope) -> Result<Option<Value>> {
        let value = async { self.inspector(scope).await?.evaluate(scope, &UserText::new(expression)?).await };
        Ok(unless_unknown(value.await)?.filter(|value| value.availability == Availability::Available))
    }

    async fn extent_of(&mut self, expression: &str, scope: Scope) -> Result<Option<AddrRange>> {
        let object = async { self.inspector(scope).await?.pin(scope, &UserText::new(expression)?).await };
        Ok(unless_unknown(object.await)?.map(|object| object.range))
    }
}

/// The element of `array` that holds `range`, or in gdb's notation the several that it covers: `line[17]@4`.
fn elements(array: &str, first: AddrRange, range: AddrRange) -> String {
    let (index, count) = (range.start.offset_from(first.start) / first.len(), range.len() / first.len());
    if count > 1 { format!("{array}[{index}]@{count}") } else { format!("{array}[{index}]") }
}

/// A guess that gdb refuses is no name. With no gdb there are no names, and operands are told by their places.
fn unless_unknown<T>(answer: Result<T>) -> Result<Option<T>> {
    match answer {
        Err(SessionError::Invalid(_) | SessionError::Gdb(_)) => Ok(None),
        other => other.map(Some),
    }
}

fn number_in(bytes: &[u8]) -> Option<(u64, i64)> {
    let unused = 64u32.checked_sub(8 * bytes.len() as u32).filter(|&unused| unused < 64)?;
    let unsigned = bytes.iter().rfold(0, |high, &byte| high << 8 | u64::from(byte));
    Some((unsigned, (unsigned << unused).cast_signed() >> unused))
}

fn float_in(operand: &Operand) -> Option<f64> {
    let bytes = Some(&operand.bytes[..]).filter(|_| operand.is_float)?;
    let single = || Some(f32::from_le_bytes(bytes.try_into().ok()?).into());
    bytes.try_into().ok().map(f64::from_le_bytes).or_else(single)
}

/// Whether gdb's `value` is the operand's.
fn holds(value: &Value, operand: &Operand) -> bool {
    let text = value.value.split(' ').next().unwrap_or_default();
    if let Some(float) = float_in(operand) {
        // A `float` is printed with just the digits that tell it from its neighbours.
        return text
            .parse::<f64>()
            .is_ok_and(|it| it == float || (operand.bytes.len() == 4 && it as f32 == float as f32));
    }
    let number =
        value.points_to.map(|address| address.0.into()).or(text.parse::<bool>().ok().map(i128::from));
    let (Some(number), Some((unsigned, signed))) = (number.or(text.parse().ok()), number_in(&operand.bytes))
    else {
        return false;
    };
    number == unsigned.into() || number == signed.into()
}

/// The operand's value, read as what it most likely is.
pub fn untyped(operand: &Operand) -> String {
    let size = match operand.place {
        ValueLocation::Memory(range) => range.len() as usize,
        ValueLocation::Register { width, .. } => width.into(),
    };
    let is_text = operand.bytes.iter().all(|byte| byte.is_ascii_graphic() || byte.is_ascii_whitespace());
    match (float_in(operand), number_in(&operand.bytes).filter(|_| size.is_power_of_two())) {
        _ if operand.bytes.is_empty() => "unknown".to_owned(),
        (Some(float), _) if size == 4 => (float as f32).to_string(),
        (Some(float), _) => float.to_string(),
        (_, Some((byte, _))) if size == 1 && is_text => format!("{byte} {:?}", byte as u8 as char),
        (_, Some((word, _))) if word >> 40 != 0 && is_user_space(GuestAddr(word)) => format!("{word:#x}"),
        (_, Some((unsigned, signed))) => {
            if size >= 4 {
                signed.to_string()
            } else {
                unsigned.to_string()
            }
        }
        _ if is_text && size == operand.bytes.len() => quoted_bytes(&operand.bytes),
        _ => counted(size, "byte"),
    }
}
