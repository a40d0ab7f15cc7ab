//! Expressions and the variables of a frame.

use std::ops::Range;
use std::sync::atomic::{AtomicU64, Ordering};

use raconteur_core::Result;
use raconteur_core::arch::{RETURNED_DOUBLE, RETURNED_FLOAT, RETURNED_INTEGER};
use raconteur_core::model::{AddrRange, GuestAddr};

use super::refusal::{Refusal, placeholder};
use super::script::{Described, Request};
use super::value::leading_address;
use super::{Children, Inspector, Scope, Value, ValuePath};
use crate::gdb::{Command, UserText, unless_refused};

/// An object whose place and type gdb remembers, so that it can be shown at other ticks, where its
/// name means nothing. A restarted gdb has forgotten it.
#[derive(Clone, Debug)]
pub struct Pinned {
    pub range: AddrRange,
    /// An expression for it that holds in every frame.
    pub alias: UserText,
    /// Its bytes may hold other fields too.
    pub is_bit_field: bool,
}

#[derive(serde::Deserialize)]
struct BitField {
    name: String,
    address: u64,
    size: u64,
}

impl Pinned {
    /// For a question about the last write, which may have been to a neighbour.
    pub fn unless_bit_field(self, expression: &str) -> Result<Pinned> {
        if self.is_bit_field {
            bail!(
                "`{expression}` is a bit-field, so the last write to its bytes may be another field's; `history {expression} if $new != $old` lists its changes"
            );
        }
        Ok(self)
    }
}

impl Inspector {
    /// gdb's text for the value of an expression.
    pub async fn print(&mut self, scope: Scope, expression: &UserText) -> Result<String> {
        let text = self.text_of(scope, None, expression).await?;
        self.explained(scope, expression, text).await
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
        let text = self.text_of(scope, Some(option), expression).await?;
        self.explained(scope, expression, text).await
    }

    /// The same, or `None` if gdb refuses.
    pub async fn try_print(&mut self, scope: Scope, expression: &UserText) -> Result<Option<String>> {
        Ok(self.text_of(scope, None, expression).await?.ok())
    }

    pub(super) async fn text_of(
        &mut self,
        scope: Scope,
        language: Option<&'static str>,
        expression: &UserText,
    ) -> Result<Result<String, Refusal>> {
        let text = match self.has_script {
            true => self.request(scope, language, Request::Print(expression.into())).await?,
            false => self.print_without_python(scope, language, expression).await?,
        };
        Ok(text.or_else(|refusal| {
            placeholder(&refusal.message)
                .filter(|_| refusal.message.contains("max-value-size"))
                .ok_or(refusal)
        }))
    }

    /// A value that is optimised out or unreadable is an answer.
    pub async fn evaluate(&mut self, scope: Scope, expression: &UserText) -> Result<Value> {
        let source = expression.as_str();
        let value = match self.has_script {
            true => {
                let told = self.request(scope, None, Request::Evaluate(expression.into())).await?;
                told.map(|told| Value::described(told, ValuePath::new(source)))
            }
            false => self.evaluate_without_python(scope, expression).await?,
        };
        let value = value.or_else(|refusal| match placeholder(&refusal.message) {
            Some(text) => Ok(Value::new(source, "", &text, None)),
            None => Err(refusal),
        });
        Ok(Value { expression: Some(source.to_owned()), ..self.explained(scope, expression, value).await? })
    }

    /// A page of a value's fields, elements or target.
    pub async fn children(&mut self, scope: Scope, of: &ValuePath, page: Range<usize>) -> Result<Children> {
        let expression = UserText::new(&of.expression)?;
        if !self.has_script {
            return self.children_without_python(scope, of, page).await;
        }
        let (whole, path) = ((&expression).into(), &of.path);
        let told = self
            .request(scope, None, Request::Expand { whole, path, page: page.start..page.end + 1 })
            .await?;
        let told: Vec<Described> = self.explained(scope, &expression, told).await?;
        let more = told.len() > page.len();
        let items = page.zip(told).map(|(index, told)| Value::described(told, of.child(index)));
        Ok(Children { items: items.collect(), more })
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

    /// A condition about a key, an element or an optional value that is not there is false.
    pub async fn is_true(&mut self, scope: Scope, condition: &UserText) -> Result<bool> {
        if self.has_script {
            let holds = self.request(scope, None, Request::Holds(condition.into())).await?;
            return self.explained(scope, condition, holds).await;
        }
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
        // gdb takes a bit-field's address for that of the whole word.
        if self.has_script
            && source.contains(['.', '>'])
            && let Ok(Some(BitField { name, address, size })) =
                self.request(scope, None, Request::BitField(expression.into())).await?
        {
            self.print(scope, &UserText::new(&format!("{pointer} = $_holder"))?).await?;
            let alias = UserText::new(&format!("((*{pointer}).{name})"))?;
            return Ok(Pinned { range: AddrRange::new(GuestAddr(address), size), alias, is_bit_field: true });
        }
        let address = match self.text_of(scope, None, &UserText::new(&format!("&({source})"))?).await? {
            Ok(text) => leading_address(&text),
            Err(refusal) if refusal.message.starts_with("Cannot access") => return Err(refusal.into()),
            // If the expression itself is wrong, that is what to tell.
            Err(_) => self.evaluate(scope, expression).await.map(|_| None)?,
        };
        let Some(address) = address else {
            bail!(
                "`{source}` is not in memory here: it is computed, in a register or optimised out; try `origin {source}`"
            );
        };
        self.print(scope, &UserText::new(&format!("{pointer} = &({source})"))?).await?;
        let alias = UserText::new(&format!("(*{pointer})"))?;
        let size = self.print(scope, &UserText::new(&format!("sizeof{}", alias.as_str()))?).await?;
        Ok(Pinned {
            range: AddrRange::new(address, size.parse().unwrap_or(1).max(1)),
            alias,
            is_bit_field: false,
        })
    }

    /// The instructions at which a variable of the frame lies somewhere, if it does not at all of them.
    pub async fn located(&mut self, scope: Scope, name: &UserText) -> Result<Vec<AddrRange>> {
        let command = self.in_scope("-interpreter-exec", scope).console_with_text("info address", name);
        let listing = unless_refused(self.ask(command).await)?.unwrap_or_default().console;
        // `Range 0x1139-0x1145: a variable in $rdi`. A value as it was on entry is seldom to be had.
        let range = |entry: &str| {
            let (addresses, place) = entry.split_once(':')?;
            let (start, end) = addresses.split_once('-')?;
            let range = AddrRange { start: GuestAddr::from_hex(start)?, end: GuestAddr::from_hex(end)? };
            (!place.contains("entry_value") && !place.contains("parameter_ref")).then_some(range)
        };
        Ok(listing.split("Range ").filter_map(range).collect())
    }

    /// The arguments and the locals of a frame, innermost block first.
    pub async fn variables(&mut self, scope: Scope) -> Result<Vec<Value>> {
        if !self.has_script {
            return self.variables_without_python(scope).await;
        }
        let told: Vec<Described> = self.request(scope, None, Request::Variables).await??;
        let value = |told: Described| {
            let path = ValuePath::new(&told.expression);
            Value::described(told, path)
        };
        Ok(told.into_iter().map(value).collect())
    }
}
