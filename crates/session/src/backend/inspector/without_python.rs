//! Values as a gdb with no Python has them: by its own parsers and its variable objects, and with a library's
//! types as the structs that they are. No variable object is kept between requests, so no move can leave one stale.

use std::ops::Range;

use raconteur_core::Result;
use rustc_hash::FxHashSet;

use super::refusal::{Refusal, placeholder};
use super::value::leading_address;
use super::{Children, Inspector, Scope, Value, ValuePath};
use crate::gdb::{Command, Fields, GdbError, UserText};

/// More children than any struct has fields.
const MANY: usize = 1000;

impl Inspector {
    pub(super) async fn print_without_python(
        &mut self,
        scope: Scope,
        language: Option<&'static str>,
        expression: &UserText,
    ) -> Result<Result<String, Refusal>> {
        let command =
            language.into_iter().fold(self.in_scope("-data-evaluate-expression", scope), Command::word);
        match self.ask(command.text(expression)).await {
            Ok(reply) => Ok(Ok(reply.fields.require("value")?.to_owned())),
            Err(GdbError::Refused(why)) => Ok(Err(Refusal::new(why))),
            Err(error) => Err(error.into()),
        }
    }

    pub(super) async fn evaluate_without_python(
        &mut self,
        scope: Scope,
        expression: &UserText,
    ) -> Result<Result<Value, Refusal>> {
        let root = self.create_root(scope, expression).await?.unwrap_or_default();
        // Asking again would repeat an assignment, so it is done only where the first answer is a mere `{...}`
        // or `[3]`, or a failure with no reason.
        let text = match root.text("value").unwrap_or_default() {
            text if !text.is_empty() && !text.starts_with(['{', '[']) => Ok(text.to_owned()),
            _ => self.text_of(scope, None, expression).await?,
        };
        let source = expression.as_str();
        let children = has_children(&root).then(|| ValuePath::new(source));
        Ok(text.map(|text| Value::new(source, root.text("type").unwrap_or_default(), &text, children)))
    }

    pub(super) async fn variables_without_python(&mut self, scope: Scope) -> Result<Vec<Value>> {
        let list = self.in_scope("-stack-list-variables", scope).word("--no-frame-filters");
        // One form gives the types, and the other the values of aggregates.
        let typed = self.ask(list.clone().word("--simple-values")).await?.fields;
        let printed = self.ask(list.word("--all-values")).await?.fields;
        let mut names = FxHashSet::default();
        let mut variables = Vec::new();
        for (typed, printed) in typed.tuples("variables").zip(printed.tuples("variables")) {
            let name = typed.require("name")?;
            let text = printed.text("value").unwrap_or_default();
            let too_large = placeholder(text).filter(|_| text.contains("max-value-size"));
            let text = too_large.as_deref().unwrap_or(text);
            let expression = names.insert(name).then(|| name.to_owned());
            let has_parts = typed.text("value").is_none() || leading_address(text).is_some();
            let children = expression.clone().filter(|_| has_parts).map(ValuePath::new);
            let value = Value::new(name, typed.text("type").unwrap_or_default(), text, children);
            variables.push(Value { is_argument: typed.text("arg").is_some(), expression, ..value });
        }
        Ok(variables)
    }

    pub(super) async fn children_without_python(
        &mut self,
        scope: Scope,
        of: &ValuePath,
        page: Range<usize>,
    ) -> Result<Children> {
        let expression = UserText::new(&of.expression)?;
        let Some(mut node) = self.create_root(scope, &expression).await? else {
            // gdb says why only when asked for the value.
            self.print(scope, &expression).await?;
            return Ok(Children { items: Vec::new(), more: false });
        };
        for &index in &of.path {
            if let Some(array) = self.long_array(&node).await? {
                node = self.create_root(scope, &element(&array, index)?).await?.unwrap_or_default();
                continue;
            }
            let child = self.list(&node, index..index.saturating_add(1)).await?.0.pop();
            let whole = &of.expression;
            node = child.ok_or_else(|| invalid!("`{whole}` has no part {index} there; expand it afresh"))?;
        }
        let mut items = Vec::new();
        if let Some(array) = self.long_array(&node).await? {
            let length = node.number("numchild").unwrap_or(0);
            for index in page.start..page.end.min(length) {
                let value = self.evaluate(scope, &element(&array, index)?).await?;
                let children = value.children.as_ref().map(|_| of.child(index));
                items.push(Value { name: format!("[{index}]"), children, ..value });
            }
            return Ok(Children { items, more: page.end < length });
        }
        let (nodes, more) = self.list(&node, page.clone()).await?;
        for (index, child) in page.zip(&nodes) {
            items.push(self.child_value(scope, child, of.child(index)).await?);
        }
        Ok(Children { items, more })
    }

    async fn create_root(&mut self, scope: Scope, expression: &UserText) -> Result<Option<Fields>> {
        self.try_ask(Command::new("-var-delete root")).await?;
        self.try_ask(self.in_scope("-var-create", scope).word("root *").text(expression)).await
    }

    /// The expression of a long array. Asked for any of its children, gdb would make them all.
    async fn long_array(&mut self, node: &Fields) -> Result<Option<UserText>> {
        let is_long = node.number::<usize>("numchild") > Some(MANY);
        if is_long { self.expression_of(node).await } else { Ok(None) }
    }

    async fn expression_of(&mut self, node: &Fields) -> Result<Option<UserText>> {
        let command = Command::new("-var-info-path-expression").text(&UserText::new(node.require("name")?)?);
        let reply = self.try_ask(command).await?.unwrap_or_default();
        Ok(reply.text("path_expr").and_then(|text| UserText::new(text).ok()))
    }

    /// A page of children, and whether more follow. C++'s `public` and `private` levels are elided.
    async fn list(&mut self, node: &Fields, page: Range<usize>) -> Result<(Vec<Fields>, bool)> {
        if node.number::<usize>("numchild") > Some(MANY) {
            return self.list_raw(node, page).await;
        }
        let mut all = Vec::new();
        for child in self.list_raw(node, 0..MANY).await?.0 {
            if child.text("type").is_some() {
                all.push(child);
            } else {
                all.extend(self.list_raw(&child, 0..MANY).await?.0);
            }
        }
        let more = all.len() > page.end;
        Ok((all.into_iter().take(page.end).skip(page.start).collect(), more))
    }

    async fn list_raw(&mut self, node: &Fields, page: Range<usize>) -> Result<(Vec<Fields>, bool)> {
        let command =
            Command::new("-var-list-children --all-values").text(&UserText::new(node.require("name")?)?);
        let reply = self.ask(command.number(page.start as u64).number(page.end as u64)).await?.fields;
        Ok((reply.tuples("children").cloned().collect(), reply.text("has_more") == Some("1")))
    }

    async fn child_value(&mut self, scope: Scope, node: &Fields, path: ValuePath) -> Result<Value> {
        let expression = self.expression_of(node).await?;
        let mut text = node.text("value").unwrap_or_default().to_owned();
        // A variable object shows an aggregate as `{...}` or `[3]`.
        if let Some(expression) = expression.as_ref().filter(|_| text.starts_with(['{', '['])) {
            text = self.try_print(scope, expression).await?.unwrap_or(text);
        }
        let name = match node.text("exp").unwrap_or_default() {
            index if index.parse::<usize>().is_ok() => format!("[{index}]"),
            name => name.to_owned(),
        };
        let children = has_children(node).then_some(path);
        let value = Value::new(&name, node.text("type").unwrap_or_default(), &text, children);
        Ok(Value { expression: expression.map(|text| text.as_str().to_owned()), ..value })
    }
}

fn has_children(node: &Fields) -> bool {
    node.number::<usize>("numchild") > Some(0)
}

fn element(array: &UserText, index: usize) -> Result<UserText> {
    Ok(UserText::new(&format!("({})[{index}]", array.as_str()))?)
}
