//! What `why` answers.

use std::fmt::{self, Display};

use raconteur_analysis::slice::OriginStep;
use raconteur_core::model::{Site, ThreadId, Tick};
use raconteur_core::prose::list;
use schemars::JsonSchema;
use serde::Serialize;

use crate::session::Answer;
use crate::session::answer::brief;
use crate::session::state::place;

/// Why a value is what it is, or why a line ran.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, JsonSchema)]
#[non_exhaustive]
pub struct Why {
    /// What was asked about: an expression, or a line.
    pub what: String,
    /// Its value. A line has none.
    pub value: Option<String>,
    /// The user's line that made the value, past all its copies, or the line that was asked about.
    pub site: Site,
    /// When that was.
    pub tick: Tick,
    /// The thread that runs at `tick`.
    pub thread: ThreadId,
    /// The function that holds `site`.
    pub function: Option<String>,
    /// The source at `site`.
    pub code: Option<String>,
    /// How the value was made there, or how the line was reached.
    pub how: String,
    /// The copies of the value, newest first, as `origin` lists them.
    pub steps: Vec<OriginStep>,
    /// What the value was computed from, or what made the line run.
    pub reasons: Vec<Reason>,
    /// Whether there are reasons that could not be followed, or too many to list.
    pub more: bool,
    /// Numbers that lost bits on their way into the value, however far back: any term of a total, say.
    pub cuts: Vec<Reason>,
}

/// One operand, branch or input.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, JsonSchema)]
#[non_exhaustive]
pub struct Reason {
    /// The user's line that used the operand, or that has the branch.
    pub site: Site,
    /// When it did.
    pub tick: Tick,
    /// The thread that runs at `tick`.
    pub thread: ThreadId,
    /// What sort of reason it is.
    pub kind: ReasonKind,
    /// The operand or the condition as the source writes it, or else in words.
    pub what: String,
    /// The operand's value, or how the branch went.
    pub value: String,
    /// An expression that has that value at `tick`, if there is one.
    pub expression: Option<String>,
    /// The user's line that made the operand, if that was quick to find.
    pub made_at: Option<Site>,
    /// What else is known of it, such as the file that it was read from.
    pub note: Option<String>,
    /// Give this to `why`, in place of an expression, to go on. There is none where the trail ends.
    pub id: Option<String>,
}

/// What sort of reason.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
#[non_exhaustive]
pub enum ReasonKind {
    /// A value that was computed with, or tested.
    Operand,
    /// A branch, a call or a throw that led to the line.
    Branch,
    /// A value that came from outside the process.
    Input,
    /// Memory that nothing had set.
    Uninitialized,
}

impl Reason {
    /// `net (3117)`, for a sentence.
    fn mention(&self) -> String {
        format!("{} ({})", brief(&self.what), brief(&self.value))
    }

    /// The same for a list, of which there may be `more`.
    pub(in crate::session) fn mention_all(reasons: &[Reason], more: bool) -> String {
        let others = more.then(|| "perhaps others".to_owned());
        list(&reasons.iter().map(Reason::mention).chain(others).collect::<Vec<_>>())
    }

    /// A line for each.
    pub(in crate::session) fn write_all(
        f: &mut fmt::Formatter<'_>,
        reasons: &[Reason],
        more: bool,
    ) -> fmt::Result {
        reasons.iter().try_for_each(|reason| reason.fmt(f))?;
        if more { writeln!(f, "  … and perhaps others, which could not all be followed") } else { Ok(()) }
    }
}

impl Answer for Why {
    fn sentence(&self) -> String {
        let (what, place) = (brief(&self.what), place(&self.site, self.function.as_deref()));
        let Some(value) = &self.value else {
            let branch = self.reasons.first().filter(|reason| reason.id.is_some());
            let branch = branch.map(|branch| format!(": {}, at {}", branch.mention(), branch.site));
            return format!("{what} {}{}.", self.how, branch.unwrap_or_default());
        };
        let is_computed =
            self.reasons.iter().all(|reason| reason.kind != ReasonKind::Branch && reason.id.is_some());
        let from = (is_computed && !self.reasons.is_empty())
            .then(|| format!(", from {}", Reason::mention_all(&self.reasons, self.more)));
        let cut = self
            .cuts
            .first()
            .and_then(|cut| Some(format!(" On the way, at {}, {}.", cut.site, cut.note.as_ref()?)));
        format!(
            "{what} is {}. At {place} it was {}{}.{}",
            brief(value),
            self.how,
            from.unwrap_or_default(),
            cut.unwrap_or_default()
        )
    }
}

impl Display for Why {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let place = place(&self.site, self.function.as_deref());
        match &self.value {
            Some(value) => {
                writeln!(f, "{} = {value}\nwas {}, at {place}, tick {}", self.what, self.how, self.tick)?
            }
            None => writeln!(f, "{} {}", self.what, self.how)?,
        }
        self.code.iter().try_for_each(|code| writeln!(f, "    {code}"))?;
        Reason::write_all(f, &self.reasons, self.more)?;
        if !self.cuts.is_empty() {
            writeln!(f, "On the way, bits were lost:")?;
        }
        self.cuts.iter().try_for_each(|cut| cut.fmt(f))
    }
}

impl Display for Reason {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.kind {
            ReasonKind::Branch => write!(f, "  {}: {}, at {}", self.what, self.value, self.site)?,
            _ => write!(f, "  {} = {}", self.what, self.value)?,
        }
        self.made_at.iter().try_for_each(|site| write!(f, ", from {site}"))?;
        self.note.iter().try_for_each(|note| write!(f, "; {note}"))?;
        self.id.iter().try_for_each(|id| write!(f, "   [why {id}]"))?;
        writeln!(f)
    }
}
