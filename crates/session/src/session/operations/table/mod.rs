//! The rows. To add an operation, add one to its group's file: its names, usage, arguments and what it calls.

use std::ops::Range;
use std::sync::LazyLock;

use raconteur_core::Result;
use raconteur_core::model::{GuestAddr, ThreadId};

use super::Operation;
use crate::session::{Session, Viewpoint};

/// `operation! { /// Help. "name" | "alias", "USAGE", |session, argument: Type| answer }`
macro_rules! operation {
    (
        $(#[doc = $help:literal])+ $($name:literal)|+, $usage:literal,
        |$session:ident $(, $(#[$about:meta])* $argument:ident: $type:ty)*| $answer:expr
    ) => {{
        #[derive(serde::Deserialize, schemars::JsonSchema)]
        #[serde(deny_unknown_fields)]
        struct Arguments { $($(#[$about])* $argument: $type),* }
        Operation::new(&[$($name),+], $usage, concat!($($help),+), |$session, Arguments { $($argument),* }| {
            Box::pin(async move { $answer })
        })
    }};
}

// They come after the macro, so that they see it.
mod looks;
mod memories;
mod moves;
mod questions;

static TABLE: LazyLock<Vec<Operation>> = LazyLock::new(rows);

impl Operation {
    /// Every operation, group by group.
    pub fn all() -> &'static [Operation] {
        &TABLE
    }

    /// The operation with this name or alias.
    pub fn find(name: &str) -> Option<&'static Operation> {
        TABLE.iter().find(|operation| operation.name == name || operation.aliases.contains(&name))
    }

    pub(super) fn named(name: &str) -> Result<&'static Operation> {
        Operation::find(name).ok_or_else(|| invalid!("there is no operation `{name}`; `help` lists them"))
    }
}

fn rows() -> Vec<Operation> {
    let groups = [
        ("move", moves::moves()),
        ("stop", moves::stops()),
        ("look", looks::looks()),
        ("ask across time", questions::questions()),
        ("change", looks::changes()),
        ("remember", memories::memories()),
    ];
    let name =
        |(group, rows): (_, Vec<Operation>)| rows.into_iter().map(move |row| Operation { group, ..row });
    groups.into_iter().flat_map(name).collect()
}

fn from(frame: Option<usize>, thread: Option<u32>) -> Viewpoint {
    Viewpoint::new(frame, thread.map(ThreadId))
}

fn page(offset: Option<usize>, limit: Option<usize>, default_limit: usize) -> Range<usize> {
    let start = offset.unwrap_or(0);
    start..start.saturating_add(limit.unwrap_or(default_limit))
}

async fn optional_address(session: &mut Session, text: Option<String>) -> Result<Option<GuestAddr>> {
    let Some(text) = text else { return Ok(None) };
    session.address_of(&text, Viewpoint::default()).await.map(Some)
}
