//! Expressions and the variables of a frame.

use std::sync::atomic::{AtomicU64, Ordering};

use raconteur_core::Result;
use raconteur_core::arch::{RETURNED_DOUBLE, RETURNED_FLOAT, RETURNED_INTEGER};
use raconteur_core::model::{AddrRange, GuestAddr};
use rustc_hash::FxHashSet;

use super::expansion::has_children;
use super::value::leading_address;
use super::{Inspector, Scope, Value, ValuePath};
use crate::SessionError;
use crate::gdb::{Command, GdbError, UserText};

/// Stands for a value that is over gdb's `max-value-size`. Its parts can still be asked for.
const TOO_LARGE: &str = "{…}";

/// An object whose place and type gdb remembers, so that it can be shown at other ticks, where its
/// name means nothing. A restarted gdb has forgotten it.
#[derive(Clone, Debug)]
pub struct Pinned {
    pub range: AddrRange,
    /// An expression for it that holds in every frame.
    pub alias: UserText,
}

impl Inspector {
    /// gdb's text for the value of an expression.
    pub async fn print(&mut self, scope: Scope, expression: &UserText) -> Result<String> {
        self.ask_for_value(self.in_scope("-data-evaluate-expression", scope).text(expression)).await
    }

    /// The same, whatever the frame's own language is.
    pub async fn print_in_language(
        &mut self,
        scope: Scope,
        expression: &UserText,
        language: &str,
    ) -> Result<String> {
        let option = match language {
            "c" => "--language c",
            "c++" => "--language c++",
            "rust" => "--language rust",
            _ => bail!("the language must be c, c++ or rust"),
        };
        self.ask_for_value(self.in_scope("-data-evaluate-expression", scope).word(option).text(expression))
            .await
    }

    async fn ask_for_value(&mut self, command: Command) -> Result<String> {
        match self.ask(command).await {
            Ok(reply) => Ok(reply.fields.require("value")?.to_owned()),
            Err(GdbError::Refused(why)) if why.contains("max-value-size") => Ok(TOO_LARGE.to_owned()),
            Err(GdbError::Refused(why)) => Err(SessionError::Invalid(reword(&why))),
            Err(error) => Err(error.into()),
        }
    }

    /// The same, or `None` if gdb refuses.
    pub async fn try_print(&mut self, scope: Scope, expression: &UserText) -> Result<Option<String>> {
        match self.print(scope, expression).await {
            Err(SessionError::Invalid(_)) => Ok(None),
            other => other.map(Some),
        }
    }

    pub async fn evaluate(&mut self, scope: Scope, expression: &UserText) -> Result<Value> {
        let root = self.create_root(scope, expression).await?.unwrap_or_default();
        let text = match root.text("value").unwrap_or_default() {
            // Asking again would repeat an assignment, so it is done only where the first answer is
            // a mere `{...}` or `[3]`, or a failure with no reason.
            text if !text.is_empty() && !text.starts_with(['{', '[']) && root.text("dynamic").is_none() => {
                text.to_owned()
            }
            _ => match self.print(scope, expression).await {
                Err(SessionError::Invalid(why)) if why.contains("optimized out") => {
                    "<optimized out>".to_owned()
                }
                Err(SessionError::Invalid(why)) if why.starts_with("Cannot access memory") => {
                    format!("<error: {why}>")
                }
                other => other?,
            },
        };
        let source = expression.as_str();
        let children = has_children(&root).then(|| ValuePath::new(source));
        let value = Value::new(source, root.text("type").unwrap_or_default(), &text, children);
        Ok(Value { expression: Some(source.to_owned()), ..value })
    }

    pub async fn evaluate_in_radix(
        &mut self,
        scope: Scope,
        expression: &UserText,
        radix: u64,
    ) -> Result<Value> {
        if radix == 10 {
            return self.evaluate(scope, expression).await;
        }
        self.gdb.run(Command::new("-gdb-set output-radix").number(radix)).await?;
        let value = self.evaluate(scope, expression).await;
        self.gdb.run(Command::new("-gdb-set output-radix 10")).await?;
        value.map(|value| Value { points_to: None, ..value })
    }

    /// What the function `name` at `entry` has left in the return registers, if it is a scalar
    /// (System V ABI, 3.2.3).
    pub async fn return_value(
        &mut self,
        scope: Scope,
        name: &str,
        entry: GuestAddr,
    ) -> Result<Option<String>> {
        // Whatever the program's language, the questions are put in C++.
        let mut ask = async |text: String| -> Result<Option<String>> {
            let Ok(text) = UserText::new(&text) else { return Ok(None) };
            let command =
                self.in_scope("-data-evaluate-expression", scope).word("--language c++").text(&text);
            Ok(self.try_ask(command).await?.and_then(|reply| reply.text("value").map(str::to_owned)))
        };
        // `{int (char *)} 0x1139 <f>`. Another address means another overload.
        let function = ask(format!("'{name}'")).await?.filter(|text| leading_address(text) == Some(entry));
        let returned = function.as_deref().and_then(|text| text.strip_prefix('{')?.split('(').next());
        let Some(returned) = returned.map(str::trim).filter(|name| !["void", ""].contains(name)) else {
            return Ok(None);
        };
        let cast = |what: &str| format!("({returned}) {what}");
        let size = ask(format!("sizeof({})", cast("0"))).await?;
        let is_float = ask(cast("0.5")).await?.as_deref() == Some("0.5");
        let value = match (size.as_deref(), is_float) {
            (Some("4"), true) => ask(RETURNED_FLOAT.into()).await?,
            (Some("8"), true) => ask(RETURNED_DOUBLE.into()).await?,
            (Some("1" | "2" | "4" | "8"), false) => ask(cast(RETURNED_INTEGER)).await?,
            _ => None,
        };
        Ok(value.filter(|text| !text.contains('{') || leading_address(text).is_some()))
    }

    pub async fn is_true(&mut self, scope: Scope, condition: &UserText) -> Result<bool> {
        let text = self.print(scope, condition).await?;
        if text == "<optimized out>" {
            bail!("value has been optimized out");
        }
        Ok(!matches!(text.split(' ').next(), Some("0" | "0x0" | "false")))
    }

    /// The address that an expression stands for: a pointer's or a number's value, or where an
    /// array or a function lies.
    pub async fn address(&mut self, scope: Scope, expression: &UserText) -> Result<GuestAddr> {
        let text = self.print(scope, expression).await?;
        let number = text.parse::<i128>().ok().map(|number| GuestAddr(number as u64));
        if let Some(address) = leading_address(&text).or(number) {
            return Ok(address);
        }
        let source = expression.as_str();
        let place = self.try_print(scope, &UserText::new(&format!("&({source})"))?).await?;
        let address = place.as_deref().and_then(leading_address);
        address.ok_or_else(|| invalid!("`{source}` is {text}, which is not an address"))
    }

    /// Finds the memory of the object that `expression` names.
    pub async fn pin(&mut self, scope: Scope, expression: &UserText) -> Result<Pinned> {
        static PINS: AtomicU64 = AtomicU64::new(0);
        let (source, pointer) =
            (expression.as_str(), format!("$pinned{}", PINS.fetch_add(1, Ordering::Relaxed)));
        let address = match self.print(scope, &UserText::new(&format!("&({source})"))?).await {
            Err(SessionError::Invalid(why)) if why.contains("ddress") && !why.contains("Cannot access") => {
                None
            }
            other => leading_address(&other?),
        };
        let Some(address) = address else {
            bail!(
                "`{source}` is not in memory here: it is computed, in a register or optimised out; try `origin {source}`"
            );
        };
        self.print(scope, &UserText::new(&format!("{pointer} = &({source})"))?).await?;
        let alias = UserText::new(&format!("(*{pointer})"))?;
        let size = self.print(scope, &UserText::new(&format!("sizeof{}", alias.as_str()))?).await?;
        Ok(Pinned { range: AddrRange::new(address, size.parse().unwrap_or(1).max(1)), alias })
    }

    /// The arguments and the locals of a frame, innermost block first.
    pub async fn variables(&mut self, scope: Scope) -> Result<Vec<Value>> {
        let list = self.in_scope("-stack-list-variables", scope).word("--no-frame-filters");
        // One form gives the types, and the other the values of aggregates.
        let typed = self.ask(list.clone().word("--simple-values")).await?.fields;
        let printed = self.ask(list.word("--all-values")).await?.fields;
        let mut names = FxHashSet::default();
        let mut variables = Vec::new();
        for (typed, printed) in typed.tuples("variables").zip(printed.tuples("variables")) {
            let name = typed.require("name")?;
            let text = printed.text("value").unwrap_or_default();
            let text =
                if text.starts_with("<error") && text.contains("max-value-size") { TOO_LARGE } else { text };
            let expression = names.insert(name).then(|| name.to_owned());
            // A reference counts as simple, and a pretty-printer leaves out its address.
            let has_parts =
                typed.text("value").is_none() || leading_address(text).is_some() || text.ends_with('}');
            let children = expression.clone().filter(|_| has_parts).map(ValuePath::new);
            let value = Value::new(name, typed.text("type").unwrap_or_default(), text, children);
            variables.push(Value { is_argument: typed.text("arg").is_some(), expression, ..value });
        }
        Ok(variables)
    }
}

/// gdb's refusals that come of our settings name those settings, which the user cannot change.
fn reword(refusal: &str) -> String {
    if refusal.contains("may-call-functions") {
        "an expression cannot call the program's functions; look at the data itself, or use `calls FUNCTION`"
            .into()
    } else if refusal.starts_with("Writing to") && refusal.contains("not allowed") {
        "the past cannot be changed; to compare, write `==`".into()
    } else if refusal.starts_with("No symbol \"") {
        let refusal = refusal.trim_end_matches('.');
        format!("{refusal}; `locals` lists this frame's variables, and `frame N` selects another")
    } else {
        refusal.into()
    }
}
