//! The parts of a value, through gdb's variable objects. None is kept between requests, so no
//! move can leave one stale.

use std::ops::Range;

use raconteur_core::Result;

use super::{Children, Inspector, Scope, Value, ValuePath};
use crate::gdb::{Command, Fields, UserText};

/// More children than any struct has fields.
const MANY: usize = 1000;

impl Inspector {
    pub async fn children(&mut self, scope: Scope, of: &ValuePath, page: Range<usize>) -> Result<Children> {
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
        if node.text("displayhint") == Some("map") {
            for item in &mut items {
                let index = item.name.trim_matches(['[', ']']).parse::<usize>();
                item.name =
                    if index.is_ok_and(|index| index.is_multiple_of(2)) { "key" } else { "value" }.into();
            }
        }
        Ok(Children { items, more })
    }

    pub(super) async fn create_root(
        &mut self,
        scope: Scope,
        expression: &UserText,
    ) -> Result<Option<Fields>> {
        self.try_ask(Command::new("-var-delete root")).await?;
        self.try_ask(self.in_scope("-var-create", scope).word("root *").text(expression)).await
    }

    /// The expression of a long array. Asked for any of its children, gdb would make them all.
    async fn long_array(&mut self, node: &Fields) -> Result<Option<UserText>> {
        let is_long = node.text("dynamic").is_none() && node.number::<usize>("numchild") > Some(MANY);
        if is_long { self.expression_of(node).await } else { Ok(None) }
    }

    async fn expression_of(&mut self, node: &Fields) -> Result<Option<UserText>> {
        let command = Command::new("-var-info-path-expression").text(&UserText::new(node.require("name")?)?);
        let reply = self.try_ask(command).await?.unwrap_or_default();
        Ok(reply.text("path_expr").and_then(|text| UserText::new(text).ok()))
    }

    /// A page of children, and whether more follow. C++'s `public` and `private` levels are elided.
    async fn list(&mut self, node: &Fields, page: Range<usize>) -> Result<(Vec<Fields>, bool)> {
        if node.text("dynamic").is_some() || node.number::<usize>("numchild") > Some(MANY) {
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

/// A pretty-printer's children are not counted until they are listed.
pub(super) fn has_children(node: &Fields) -> bool {
    let is_container = node.text("dynamic").is_some() && node.text("displayhint") != Some("string");
    is_container || node.number::<usize>("numchild") > Some(0)
}

fn element(array: &UserText, index: usize) -> Result<UserText> {
    Ok(UserText::new(&format!("({})[{index}]", array.as_str()))?)
}
