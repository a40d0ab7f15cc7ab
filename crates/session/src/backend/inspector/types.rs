//! The type of an expression, and the definition of a type.

use raconteur_core::Result;

use super::refusal::Refusal;
use super::script::Request;
use super::{Inspector, Scope};
use crate::gdb::{GdbError, UserText};

/// How much is said of a type.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum TypeDetail {
    /// Its name, as gdb's `whatis` gives it.
    Name,
    /// Its members, through any typedefs, as `ptype` gives them.
    Definition,
    /// The same, with each member's offset and size.
    Layout,
}

impl Inspector {
    /// gdb's text for the type of an expression, or for a type.
    pub async fn describe_type(
        &mut self,
        scope: Scope,
        subject: &UserText,
        detail: TypeDetail,
    ) -> Result<String> {
        let literal = match detail {
            TypeDetail::Name => "whatis",
            TypeDetail::Definition => "ptype",
            TypeDetail::Layout => "ptype/o",
        };
        // gdb needs no value for a type, so it can still answer where evaluating fails.
        let stand_in = match self.has_script {
            true => Some(self.request::<String>(scope, None, Request::StandIn(subject.into())).await?),
            false => None,
        };
        let asked = stand_in.iter().flatten().next().map_or(Ok(subject.clone()), |it| UserText::new(it))?;
        let command = self.in_scope("-interpreter-exec", scope).console_with_text(literal, &asked);
        let answer = match self.ask(command).await {
            Ok(reply) => Ok(reply.console.replacen("type = ", "", 1).trim_end().to_owned()),
            Err(GdbError::Refused(why)) => Err(stand_in.and_then(Result::err).unwrap_or(Refusal::new(why))),
            Err(other) => return Err(other.into()),
        };
        self.explained(scope, subject, answer).await
    }
}
