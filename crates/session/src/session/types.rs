//! The `whatis` and `ptype` operations.

use std::fmt::{self, Display};

use schemars::JsonSchema;
use serde::Serialize;

use super::answer::brief;
use super::{Answer, Result, Session, TypeDetail, Viewpoint};
use crate::gdb::UserText;

/// A type, in the program's language.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, JsonSchema)]
#[non_exhaustive]
pub struct TypeDescription {
    /// The expression or the type that was asked about.
    pub expr: String,
    /// Its name, or its definition on several lines.
    #[serde(rename = "type")]
    pub text: String,
    /// The type that it has at run time, if that is a derived one.
    pub dynamic_type: Option<String>,
}

impl Session {
    /// The type of an expression, or what a type's name stands for.
    pub async fn describe_type(
        &mut self,
        expression: &str,
        detail: TypeDetail,
        from: Viewpoint,
    ) -> Result<TypeDescription> {
        let subject = UserText::new(expression)?;
        let scope = self.scope(from).await?;
        let printed = self.inspector(scope).await?.describe_type(scope, &subject, detail).await?;
        let real = printed.strip_prefix("/* real type = ").and_then(|rest| rest.split_once(" */\n"));
        Ok(TypeDescription {
            expr: subject.as_str().to_owned(),
            text: real.map_or(&*printed, |(_, declared)| declared).to_owned(),
            dynamic_type: real.map(|(real, _)| real.to_owned()),
        })
    }
}

impl Answer for TypeDescription {
    fn sentence(&self) -> String {
        let heading = self.text.lines().next().unwrap_or_default().trim_end_matches([' ', '{']);
        format!("The type of {} is {}.", brief(&self.expr), brief(heading))
    }
}

impl Display for TypeDescription {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        writeln!(f, "{}", self.text)?;
        self.dynamic_type.iter().try_for_each(|real| writeln!(f, "(at run time, {real})"))
    }
}
