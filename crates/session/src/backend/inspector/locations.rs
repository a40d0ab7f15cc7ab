//! Where a breakpoint would lie, and whether its condition has a meaning there.

use raconteur_core::Result;
use raconteur_core::model::GuestAddr;

use super::refusal::Refusal;
use super::{Inspector, Scope};
use crate::SessionError;
use crate::expression::{Dialect, parse, variables_in};
use crate::gdb::{Command, GdbError, UserText};

/// Names to which only our evaluation gives a meaning.
const CONSTANTS: [&str; 4] = ["NULL", "nullptr", "nullopt", "npos"];

impl Inspector {
    /// Where a breakpoint at `location` would lie. A condition is checked, but not kept.
    pub async fn resolve(
        &mut self,
        scope: Scope,
        location: &UserText,
        condition: Option<&UserText>,
    ) -> Result<Vec<GuestAddr>> {
        let (mut why, condition) = match (self.places(scope, location, condition).await, condition) {
            (Err(GdbError::Refused(why)), Some(condition)) => (why, condition),
            (places, _) => return Ok(places?),
        };
        let everywhere = self.places(scope, location, None).await?;
        // gdb cannot read all that we can evaluate, but it can look up the variables.
        if let Some(variables) = sum_of_variables(condition).filter(|_| self.has_script) {
            match self.places(scope, location, Some(&variables)).await {
                Err(GdbError::Refused(other)) => why = other,
                places => return Ok(places?),
            }
        }
        let there = (scope, everywhere.first().copied());
        Err(SessionError::Invalid(self.explain(there, condition, Refusal::new(why)).await?))
    }

    async fn places(
        &mut self,
        scope: Scope,
        location: &UserText,
        condition: Option<&UserText>,
    ) -> Result<Vec<GuestAddr>, GdbError> {
        let mut command = self.in_scope("-break-insert", scope).word("-d");
        if let Some(condition) = condition {
            command = command.word("-c").text(condition);
        }
        // Not cancellable, or the breakpoint could be left behind.
        let reply = self.gdb.run(command.word("--").text(location)).await?.fields;
        let breakpoint = reply.tuple("bkpt").ok_or(GdbError::Unexpected("bkpt"))?;
        let number = breakpoint.number("number").ok_or(GdbError::Unexpected("number"))?;
        self.gdb.run(Command::new("-break-delete").number(number)).await?;
        // gdb marks with "N" the places where the condition names something unknown.
        let places = breakpoint.tuples("locations").filter(|place| place.text("enabled") != Some("N"));
        Ok([breakpoint].into_iter().chain(places).filter_map(|place| place.address("addr")).collect())
    }
}

/// It leaves out names in camel case: one may be a variant, which only its enum can tell.
fn sum_of_variables(condition: &UserText) -> Option<UserText> {
    parse(condition.as_str(), Dialect::C).ok()?;
    let mut names = variables_in(condition.as_str());
    names.retain(|name| {
        let last = name.rsplit("::").next().unwrap_or(name);
        let is_camel_case = last.starts_with(char::is_uppercase) && last.contains(char::is_lowercase);
        !is_camel_case && !CONSTANTS.contains(&last)
    });
    names.push("0".into());
    UserText::new(&names.join(" + ")).ok()
}
