//! Talks to our Python package inside gdb, which gives values the meaning that their language does.
//!
//! A request is one console command with a JSON argument, and its reply is the last line that it prints. An
//! expression travels as data, with its tree, and never becomes Python.

use std::fs;
use std::io;
use std::ops::Range;

use raconteur_core::Result;
use raconteur_core::model::GuestAddr;
use raconteur_core::scratch::ScratchDir;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use super::refusal::Refusal;
use super::{Inspector, Scope};
use crate::expression::{Dialect, Node, parse};
use crate::gdb::{Command, GdbError, UserText, unless_refused};

macro_rules! modules {
    ($($name:literal)*) => { &[$(($name, include_str!(concat!("../../../python/raconteur/", $name, ".py")))),*] };
}

const MODULES: &[(&str, &str)] = modules!(
    "__init__" "compare" "cxx_containers" "cxx_wrappers" "evaluate" "frames" "library" "members" "methods" "mistakes" "objects"
    "parts" "requests" "rust" "search" "show" "views"
);
const LOAD: &str = "import sys; sys.dont_write_bytecode = True; sys.path.insert(0, folder); \
    from raconteur.requests import register; sys.path.remove(folder); register()";

/// `requests.py` has a handler for each.
#[derive(Serialize)]
#[serde(tag = "ask", rename_all = "snake_case")]
pub enum Request<'a> {
    Evaluate(Parsed<'a>),
    Print(Parsed<'a>),
    Holds(Parsed<'a>),
    Expand {
        whole: Parsed<'a>,
        path: &'a [usize],
        page: Range<usize>,
    },
    Variables,
    /// Those of an instruction, or else of the frame.
    Names {
        pc: Option<u64>,
    },
    StandIn(Parsed<'a>),
    BitField(Parsed<'a>),
    Keep(Parsed<'a>),
}

#[derive(Serialize)]
pub struct Parsed<'a> {
    source: &'a str,
    /// Only gdb knows the frame's language, so where Rust's tree differs from C's, it follows that.
    trees: Vec<Node>,
}

impl<'a> From<&'a UserText> for Parsed<'a> {
    fn from(expression: &'a UserText) -> Parsed<'a> {
        let source = expression.as_str();
        let mut trees: Vec<_> =
            [Dialect::C, Dialect::Rust].into_iter().flat_map(|it| parse(source, it)).collect();
        trees.dedup();
        Parsed { source, trees }
    }
}

/// A value, as the package tells of it.
#[derive(Deserialize)]
pub struct Described {
    pub name: String,
    pub expression: String,
    #[serde(rename = "type")]
    pub type_name: String,
    /// Or why it has none.
    pub text: Result<String, String>,
    pub key: Option<String>,
    pub points_to: Option<GuestAddr>,
    pub dynamic_type: Option<String>,
    #[serde(default)]
    pub has_parts: bool,
    #[serde(default)]
    pub is_argument: bool,
}

impl Inspector {
    /// A gdb with no Python, or with one before 3.9, refuses the package, and then reads expressions by itself.
    pub(super) async fn load_script(&mut self) -> Result<()> {
        if let Ok(folder) = unpack() {
            let loaded = self.gdb.run(Command::python_with_folder(LOAD, folder.path())).await;
            self.has_script = unless_refused(loaded)?.is_some();
        }
        Ok(())
    }

    /// `language` is an option that overrides the frame's.
    pub(super) async fn request<T: DeserializeOwned>(
        &mut self,
        scope: Scope,
        language: Option<&'static str>,
        request: Request<'_>,
    ) -> Result<Result<T, Refusal>> {
        let unexpected = |_| GdbError::Unexpected("reply");
        let command = language.into_iter().fold(self.in_scope("-interpreter-exec", scope), Command::word);
        let command =
            command.console_with_json("raconteur", &serde_json::to_value(request).map_err(unexpected)?);
        Ok(match self.ask(command).await {
            Ok(reply) => {
                serde_json::from_str(reply.console.lines().last().unwrap_or("")).map_err(unexpected)?
            }
            Err(GdbError::Refused(message)) => Err(Refusal::new(message)),
            Err(other) => return Err(other.into()),
        })
    }

    /// The condition in a form that gdb can test by itself.
    pub(in crate::backend) async fn for_gdb(
        &mut self,
        scope: Scope,
        condition: &UserText,
    ) -> Result<UserText> {
        if !self.has_script {
            return Ok(condition.clone());
        }
        let kept: String = self.request(scope, None, Request::Keep(condition.into())).await??;
        Ok(UserText::new(&kept)?)
    }
}

fn unpack() -> io::Result<ScratchDir> {
    let folder = ScratchDir::new()?;
    let package = folder.path().join("raconteur");
    fs::create_dir(&package)?;
    MODULES
        .iter()
        .try_for_each(|(name, source)| fs::write(package.join(name).with_extension("py"), source))?;
    Ok(folder)
}
