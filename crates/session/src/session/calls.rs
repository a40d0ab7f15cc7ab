//! The calls of one function.

use std::fmt::{self, Display};
use std::ops::Range;

use raconteur_analysis::Run;
use raconteur_analysis::query::{CallsSource, Column, Place, Row, Table, body_of};
use raconteur_core::model::{Direction, Site, ThreadId, Tick};
use raconteur_core::prose::counted;
use raconteur_core::timeline::{Context, Hit, Probes};
use schemars::JsonSchema;
use serde::Serialize;

use super::answer::{brief, write_page_notes};
use super::breakpoints::replace_operand;
use super::callees::{ALL_ARGUMENTS, RESULT};
use super::queries::{OpenQuery, Query, ShownRow, as_literal};
use super::{Answer, Result, Session};

/// A page of one function's calls.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, JsonSchema)]
#[non_exhaustive]
pub struct Calls {
    /// The function, as it was asked for.
    pub function: String,
    /// How often the whole run called it, with the condition true.
    pub total: usize,
    /// The page, oldest first.
    pub items: Vec<Call>,
    /// What is left out, if anything is.
    pub caveat: Option<String>,
}

/// One call.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, JsonSchema)]
#[non_exhaustive]
pub struct Call {
    /// The tick of the call.
    pub tick: Tick,
    /// The calling thread.
    pub thread: ThreadId,
    /// The user's line that made the call, or that led to it.
    pub site: Site,
    /// The same as `site`.
    pub caller: Site,
    /// The parameters, or with no debug info the six registers that may hold some.
    pub arguments: Vec<Argument>,
    /// What it returned, if that is a number or a pointer. With no debug info, `rax`.
    pub result: Option<String>,
    /// The tick at which it returned, if it did.
    pub returned_tick: Option<Tick>,
    /// Whether the compiler put the function's code in place of the call. It then has no `result` or `returned_tick`.
    pub inlined: bool,
}

/// One argument of a call.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, JsonSchema)]
#[non_exhaustive]
pub struct Argument {
    /// The parameter or the register.
    pub name: String,
    /// Its value on entry.
    pub value: String,
}

impl Session {
    /// A page of all the calls of a function in the whole run, however they reached it.
    pub async fn calls(&mut self, function: &str, page: Range<usize>) -> Result<Calls> {
        self.calls_if(function, None, page).await
    }

    /// The same, for the calls at whose start a condition holds. In it, `$result` is what the call will return.
    pub async fn calls_if(
        &mut self,
        function: &str,
        condition: Option<&str>,
        page: Range<usize>,
    ) -> Result<Calls> {
        let query = Query::Calls { function: function.to_owned(), condition: condition.map(str::to_owned) };
        let (open, rows) = self.answer(&query, page).await?;
        let mut items = Vec::new();
        for ShownRow { row, place, mut cells } in rows {
            let result = cells.pop().filter(|text| !text.is_empty());
            let mut arguments = Vec::new();
            for ((name, value), column) in open.columns.iter().zip(cells).zip(&place.plan.columns) {
                match column {
                    Column::Absent => {}
                    _ if name == ALL_ARGUMENTS => arguments = self.arguments_by_gdb(&row, &place).await?,
                    _ => arguments.push(Argument { name: name.clone(), value }),
                }
            }
            items.push(Call {
                tick: row.tick,
                thread: row.thread,
                site: place.site.clone(),
                caller: place.site,
                arguments,
                result,
                returned_tick: row.word(CallsSource::RETURNED).map(Tick),
                inlined: row.word(CallsSource::ENTERED).is_none(),
            });
        }
        let status = open.status();
        Ok(self.tell(Calls {
            function: function.to_owned(),
            total: status.rows,
            items,
            caveat: status.caveat,
        }))
    }

    pub(super) async fn open_calls(&mut self, query: &Query, function: &str) -> Result<OpenQuery> {
        let (callees, columns) = self.callees(function, query.condition()).await?;
        let table =
            Table::new(CallsSource::new(callees, self.symbols()), self.replay("`calls`")?.history().ticks());
        Ok(OpenQuery::new(query, columns, table))
    }

    /// An argument or the result, by gdb.
    pub(super) async fn call_cell(
        &mut self,
        open: &OpenQuery,
        row: &Row,
        place: &Place,
        column: usize,
    ) -> Result<String> {
        let name = &open.columns[column];
        if column + 1 == open.columns.len() {
            let Some(returned) = row.word(CallsSource::RETURNED) else { return Ok(String::new()) };
            let at = self.replay("`calls`")?.moment(Tick(returned));
            let number = place.plan.columns[column].number(row).map(|number| number.to_string());
            Ok(self.return_value(place.pc, at).await?.or(number).unwrap_or_default())
        } else if name == ALL_ARGUMENTS {
            Ok(listed(&self.arguments_by_gdb(row, place).await?))
        } else {
            let Some(frame) = place.frame else {
                let number = place.plan.columns[column].number(row);
                return Ok(number.map_or_else(|| "<optimized out>".to_owned(), |number| number.to_string()));
            };
            let body = self.start_of_call(row, place).await?;
            self.value_at(body, frame, name).await
        }
    }

    /// Where gdb is to try the condition, and how it is spelled for that.
    pub(super) async fn call_condition(
        &mut self,
        open: &OpenQuery,
        row: &Row,
        place: &Place,
        condition: &str,
    ) -> Result<(Tick, usize, String)> {
        let mut condition = condition.to_owned();
        if condition.contains(RESULT) {
            let result = self.cell(open, row, open.columns.len() - 1).await?;
            if result.is_empty() {
                bail!("the call has no result that is a number or a pointer");
            }
            condition = replace_operand(&condition, RESULT, &as_literal(&result));
        }
        let Some(frame) = place.frame else { bail!("the arguments of an inlined call are optimized out") };
        Ok((self.start_of_call(row, place).await?, frame, condition))
    }

    /// The tick at which a call has its arguments in place. The scan that saw it enter may have ended before that.
    async fn start_of_call(&self, row: &Row, place: &Place) -> Result<Tick> {
        if let Some(body) = row.word(CallsSource::BODY) {
            return Ok(Tick(body));
        }
        let (entered, returned) =
            (row.word(CallsSource::ENTERED).map_or(row.tick, Tick), row.word(CallsSource::RETURNED));
        let (thread, body) = (row.thread, body_of(self.symbols(), place.pc, entered));
        let pick = move |hit: Hit<'_>, context: &mut Context<'_>| {
            (matches!(hit, Hit::Executed { .. }) && context.thread == thread).then_some(context.tick)
        };
        let find = move |mut run: Run<'_>| {
            let (ticks, probes) = (
                entered..returned.map_or(run.end(), Tick),
                Probes { executed: vec![body], ..Probes::default() },
            );
            Ok(run.find((ticks, Direction::Forward), &probes, 1, pick)?.pop().unwrap_or(entered))
        };
        self.replay("`calls`")?.query(&self.progress, find).await
    }

    async fn arguments_by_gdb(&mut self, row: &Row, place: &Place) -> Result<Vec<Argument>> {
        let Some(frame) = place.frame else { return Ok(Vec::new()) };
        let body = self.start_of_call(row, place).await?;
        let scope = self.scope_at(body, frame).await?;
        let arguments =
            self.inspector(scope).await?.variables(scope).await?.into_iter().filter(|it| it.is_argument);
        Ok(arguments.map(|variable| Argument { name: variable.name, value: variable.value }).collect())
    }
}

fn listed(arguments: &[Argument]) -> String {
    arguments.iter().map(|it| format!("{}={}", it.name, brief(&it.value))).collect::<Vec<_>>().join(", ")
}

impl Answer for Calls {
    fn sentence(&self) -> String {
        format!("The trace has {} of {} by this process.", counted(self.total, "call"), brief(&self.function))
    }
}

impl Display for Calls {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        for call in &self.items {
            let result = match (&call.result, call.returned_tick) {
                (Some(result), _) => format!(" = {}", brief(result)),
                (None, Some(_)) => String::new(),
                (None, None) if call.inlined => " (inlined)".to_owned(),
                (None, None) => " (never returned)".to_owned(),
            };
            writeln!(
                f,
                "tick {}, {}: {}({}){result}",
                call.tick,
                call.site,
                self.function,
                listed(&call.arguments)
            )?;
        }
        write_page_notes(f, self.items.len(), self.total, &self.caveat)
    }
}
