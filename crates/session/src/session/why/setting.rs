//! The user's line at some tick, and guesses at what its names stand for there.

use raconteur_core::model::{AddrRange, Tick};
use raconteur_core::symbols::runtime_names::public_name;
use raconteur_core::symbols::without_template_arguments;

use crate::backend::Scope;
use crate::expression::line::{call_in, without_comment};
use crate::gdb::UserText;
use crate::session::{Availability, Position, Result, Session, SessionError, Value};

/// A statement may begin or end this many lines from the one that an instruction is said to be at.
const NEIGHBOURS: u32 = 2;

/// The user's innermost frame at some tick, and its source.
pub struct Setting {
    pub position: Position,
    /// `None` with no debug info, or no gdb.
    pub scope: Option<Scope>,
    pub code: String,
    /// The same with the lines beside it.
    pub around: String,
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

    pub(super) async fn value_in(&mut self, expression: &str, setting: &Setting) -> Result<Option<Value>> {
        let Some(scope) = setting.scope else { return Ok(None) };
        self.value_of(expression, scope).await
    }

    pub(super) async fn value_of(&mut self, expression: &str, scope: Scope) -> Result<Option<Value>> {
        let value = async { self.inspector(scope).await?.evaluate(scope, &UserText::new(expression)?).await };
        Ok(unless_unknown(value.await)?.filter(|value| value.availability == Availability::Available))
    }

    pub(super) async fn extent_of(&mut self, expression: &str, scope: Scope) -> Result<Option<AddrRange>> {
        let object = async { self.inspector(scope).await?.pin(scope, &UserText::new(expression)?).await };
        Ok(unless_unknown(object.await)?.map(|object| object.range))
    }
}

/// A guess that gdb refuses is no name. With no gdb there are no names, and operands are told by their places.
pub fn unless_unknown<T>(answer: Result<T>) -> Result<Option<T>> {
    match answer {
        Err(SessionError::Invalid(_) | SessionError::Gdb(_)) => Ok(None),
        other => other.map(Some),
    }
}
