//! Checks claims against the recording. No outcome is ever stored or taken from a file.

mod file;
mod values;

use std::fmt::{self, Display};

use raconteur_core::model::Claim;
use raconteur_core::prose::counted;
use raconteur_core::trace::StreamId;
use schemars::JsonSchema;
use serde::Serialize;

pub use self::file::{ClaimList, claims_in};
use super::answer::brief;
use super::{Answer, Availability, Check, Marks, Position, Result, Session, SessionError, Truth, Viewpoint};
use crate::gdb::UserText;

/// Fields may be added without changing it.
const SCHEMA_VERSION: u32 = 1;
const MAX_CLAIMS: usize = 10_000;

/// A claim with its outcome.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, JsonSchema)]
#[non_exhaustive]
pub struct CheckedClaim {
    /// The claim.
    #[serde(flatten)]
    pub claim: Claim,
    /// The mark that carries it.
    pub mark: Option<String>,
    /// The outcome.
    #[serde(flatten)]
    pub check: Check,
}

/// What came of checking claims.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, JsonSchema)]
#[non_exhaustive]
pub struct Verification {
    /// The version of this shape.
    pub schema_version: u32,
    /// Whether no claim is false or unknown.
    pub all_hold: bool,
    /// In the order in which they were given.
    pub claims: Vec<CheckedClaim>,
}

impl Session {
    /// Marks the position with the claim that `expression` has `value` there, by default the one
    /// that it does have. A false claim is kept, and shown to be false.
    pub async fn claim(
        &mut self,
        name: &str,
        expression: &str,
        value: Option<&str>,
        note: Option<&str>,
        from: Viewpoint,
    ) -> Result<Marks> {
        let program = self.replay("a claim")?.stream().0;
        let Position { tick, thread, frame, .. } = self.seen_from(from).await?;
        // A stop may show a statement's line, but a replay to the tick finds the instruction's own.
        let site = self.seen_from(Viewpoint::new(Some(frame), Some(thread))).await?.site;
        let mut claim = Claim {
            site: Some(site),
            program: Some(program),
            thread: Some(thread),
            frame: Some(frame),
            ..Claim::new(tick, expression, value.unwrap_or_default())
        };
        if value.is_none() {
            claim.value = self.evaluate(expression, from).await?.value;
        }
        let check = self.check(&claim).await?;
        if let (Truth::Unknown, Some(why)) = (check.outcome, &check.why) {
            bail!("no replay could check a claim about {expression}: {why}");
        }
        self.marks.remember(&claim, &check);
        self.mark_with(name, note, Some(claim))
    }

    /// Checks the marks' claims that this session has not.
    #[doc(hidden)]
    pub async fn check_new_claims(&mut self) -> Result<()> {
        let unchecked = self.marks()?.marks.into_iter().filter(|mark| mark.check.is_none());
        let claims: Vec<_> = unchecked.filter_map(|mark| Some((None, mark.claim?))).collect();
        self.verify_named(claims).await.map(drop)
    }

    /// Replays to each claim's tick and evaluates it there. The position stays.
    pub async fn verify(&mut self, claims: Vec<Claim>) -> Result<Verification> {
        if claims.is_empty() {
            bail!("the list of claims is empty; give one, or leave the list out");
        }
        self.verify_named(claims.into_iter().map(|claim| (None, claim)).collect()).await
    }

    /// The same for the claims of the marks, and those of the report if one has been made.
    pub async fn verify_known(&mut self) -> Result<Verification> {
        let reported =
            self.report.iter().flat_map(|report| &report.claims).map(|claim| (None, claim.clone()));
        let marked = self.marks()?.marks.into_iter().filter_map(|mark| Some((Some(mark.name), mark.claim?)));
        self.verify_named(reported.chain(marked).collect()).await
    }

    #[doc(hidden)]
    pub async fn verify_named(&mut self, claims: Vec<(Option<String>, Claim)>) -> Result<Verification> {
        if claims.len() > MAX_CLAIMS {
            bail!("at most {MAX_CLAIMS} claims are checked at once");
        }
        self.replay("checking a claim")?;
        let (mut checked, mut visitor) = (Vec::new(), None);
        for (mark, claim) in claims {
            let check = self.check_anywhere(&claim, &mut visitor).await?;
            checked.push(CheckedClaim { claim, mark, check });
        }
        let all_hold = checked.iter().all(|checked| checked.check.outcome == Truth::Holds);
        Ok(Verification { schema_version: SCHEMA_VERSION, all_hold, claims: checked })
    }

    /// A claim about another process is left to `visitor`, so that this session stays where it is.
    async fn check_anywhere(&mut self, claim: &Claim, visitor: &mut Option<Session>) -> Result<Check> {
        let check = async {
            self.progress.check()?;
            let stream = self.stream_of(claim)?;
            if stream == self.replay("")?.stream() {
                return self.check(claim).await;
            }
            let other = match visitor {
                Some(other) => other,
                None => {
                    let (trace, options) = (self.replay("")?.trace().clone(), self.options.clone());
                    visitor.insert(Session::on_trace(trace, options, self.progress.clone()).await?)
                }
            };
            if stream != other.replay("")?.stream() {
                other.enter_stream(stream, None).await?;
            }
            other.check(claim).await
        };
        let check = match check.await {
            Err(SessionError::Invalid(why)) => {
                Check { outcome: Truth::Unknown, actual: None, why: Some(why) }
            }
            other => other?,
        };
        self.marks.remember(claim, &check);
        Ok(check)
    }

    fn stream_of(&self, claim: &Claim) -> Result<StreamId> {
        let replay = self.replay("")?;
        if claim.program.is_none() && claim.pid.is_none() {
            return Ok(replay.stream());
        }
        let found = replay.trace().streams().iter().rfind(|stream| {
            claim.program.is_none_or(|n| n == stream.id.0)
                && claim.pid.is_none_or(|pid| pid == stream.header.pid)
        });
        let Some(stream) = found else {
            bail!("the trace has no such process; is the claim about another run?")
        };
        Ok(stream.id)
    }

    /// It is an error if the expression cannot be evaluated at all.
    async fn check(&mut self, claim: &Claim) -> Result<Check> {
        let replay = self.replay("checking a claim")?;
        if claim.tick > replay.end() {
            bail!("the run ends at tick {}", replay.end());
        }
        let there = self.locate(replay.moment(self.recorded(claim.tick)?), None).await?;
        let here = std::mem::replace(&mut self.position, there);
        let check = self.check_at_position(claim).await;
        self.position = here;
        check
    }

    async fn check_at_position(&mut self, claim: &Claim) -> Result<Check> {
        let from = Viewpoint::new(claim.frame, claim.thread);
        if let Some(site) = &claim.site {
            let usual = self.seen_from(Viewpoint::new(None, claim.thread)).await?.site;
            if usual != *site && self.seen_from(from).await?.site != *site {
                let why = Some(format!("that tick is at {usual}, not {site}"));
                return Ok(Check { outcome: Truth::False, actual: None, why });
            }
        }
        let (actual, is_available) = match &claim.language {
            None => {
                let value = self.evaluate(&claim.expr, from).await?;
                (value.value, value.availability == Availability::Available)
            }
            Some(language) => {
                let (expression, scope) = (UserText::new(&claim.expr)?, self.scope(from).await?);
                let inspector = self.inspector(scope).await?;
                let text = inspector.print_in_language(scope, &expression, language).await?;
                let is_available = !text.starts_with('<');
                (text, is_available)
            }
        };
        let (outcome, why) = match values::agree(&claim.value, &actual) {
            _ if !is_available => (Truth::Unknown, Some(format!("it is {}", brief(&actual)))),
            Some(true) => (Truth::Holds, None),
            Some(false) => (Truth::False, Some(format!("it is {}", brief(&actual)))),
            None => (Truth::Unknown, Some("the value is too long to compare; claim a part of it".into())),
        };
        Ok(Check { outcome, actual: Some(actual), why })
    }
}

impl Answer for Verification {
    fn sentence(&self) -> String {
        let count = |truth| self.claims.iter().filter(|checked| checked.check.outcome == truth).count();
        let [holding, wrong, unknown] = [Truth::Holds, Truth::False, Truth::Unknown].map(count);
        if self.claims.is_empty() {
            return "There are no claims to check; `claim` makes one.".into();
        }
        let claims = counted(self.claims.len(), "claim");
        format!("Checked {claims}: {holding} true, {wrong} false, {unknown} unknown.")
    }
}

impl Display for Verification {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        // A claim's words are its maker's, and must not pass for a line of ours.
        let mut line = |text: String| writeln!(f, "{}", text.replace(char::is_control, " "));
        for CheckedClaim { claim, mark, check } in &self.claims {
            let site = claim.site.as_ref().map(|site| format!(", {site}")).unwrap_or_default();
            let mark = mark.as_ref().map(|name| format!(" (mark {name})")).unwrap_or_default();
            line(format!("{:<8} tick {}{site}{mark}: {claim}", check.outcome, claim.tick))?;
            claim.says.iter().try_for_each(|words| line(format!("         {words}")))?;
            check.why.iter().try_for_each(|why| line(format!("         but {why}")))?;
        }
        line(self.sentence())
    }
}
