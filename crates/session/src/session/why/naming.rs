//! Names an operand as the source does.
//!
//! The analysis knows an operand only as bytes in a register or in memory. So each expression that the line has is
//! evaluated at that moment: the one that lies at the operand's address is its name, or for a register the one that has
//! its value.

use raconteur_analysis::slice::ValueLocation;
use raconteur_analysis::why::{Maker, Operand};
use raconteur_core::arch::Word;
use raconteur_core::symbols::without_template_arguments;

use super::id::register_named;
use super::setting::{Setting, unless_unknown};
use super::untyped::{holds, untyped};
use crate::backend::Scope;
use crate::expression::line::objects_in;
use crate::gdb::UserText;
use crate::session::{Result, Session, SessionError, Value};

/// An operand in the terms of the source.
#[derive(Default)]
pub struct Named {
    pub what: Option<String>,
    /// Set if `what` can be evaluated, and names the operand.
    pub expression: Option<String>,
    pub value: String,
}

impl Session {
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
}
