//! Reads what the panes show at the current position: values, threads, registers, instructions and memory.
//!
//! The values are a tree, flattened into rows. A row's key is its path, such as `main/list/head`, and only
//! the rows whose keys the user has unfolded have their parts read. A chain of fields that the current line
//! names gets a row of its own: at `n = list->head->value` with a null `head`, that is `list->head`.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use raconteur_core::Result;
use raconteur_core::arch::{FLAGS_NAME, SP_NAME};
use raconteur_core::model::{GuestAddr, Tick};
use raconteur_core::symbols::runtime_names::STATIC_INITIALISER;
use raconteur_core::symbols::{StackVariable, Symbols};
use raconteur_session::source_line;
use raconteur_session::{AddressKind, Availability, Instruction, Session, SessionError, Value, Viewpoint};

use crate::tui::appearance::text;
use crate::tui::jobs::DetailsQuery;
use crate::tui::view_model::{Details, InstructionRow, Pointee, SourceName, ValueRow};

/// The elements of an array come this many at a time.
const PAGE: usize = 50;
const MOST_NAMED_IN_A_LINE: usize = 8;
const INSTRUCTIONS_AROUND: usize = 80;
const MEMORY_BYTES: u64 = 2048;

/// No kernel maps below this, so a smaller number in a register is no pointer.
const LOWEST_ADDRESS: u64 = 0x10000;

/// What cannot be read is left out or shown as such: only a cancel fails the whole look.
pub async fn look(session: &mut Session, query: &DetailsQuery) -> Result<Details> {
    let (values, as_of) = values(session, query).await?;
    let mut details = Details { values, as_of, ..Details::default() };
    if let Ok(found) = unless_cancelled(session.threads().await)? {
        let place = |function: Option<String>, site| function.unwrap_or_else(|| format!("{site}"));
        let threads = found.threads.into_iter();
        details.threads = threads.map(|thread| (thread.id, place(thread.function, thread.site))).collect();
    }
    if query.registers {
        details.registers = unless_cancelled(registers(session, query).await)?.unwrap_or_default();
    }
    if query.disassembly {
        details.instructions = instructions(session, session.position().address).await?;
    }
    for &address in &query.racing_code {
        details.racing_code.insert(address, instructions(session, address).await?);
    }
    if query.memory {
        let top_of_stack = session.registers(None).await?.registers.get(SP_NAME).copied();
        let address = query.examined.or(top_of_stack).unwrap_or_default();
        let memory = unless_cancelled(session.read_memory(address, MEMORY_BYTES).await)?;
        details.memory = Some((address, memory.map(|memory| memory.bytes).unwrap_or_default()));
    }
    if let Some(claim) = &query.claim {
        let value = unless_cancelled(session.evaluate(claim, Viewpoint::default()).await)?;
        details.true_claim =
            value.is_ok_and(|value| ["1", "true"].contains(&value.value.as_str())).then(|| claim.clone());
    }
    if query.blind {
        for row in details.values.iter_mut().chain(&mut details.registers) {
            row.target.take_if(|target| target.is_alarming);
        }
    }
    Ok(details)
}

pub fn unless_cancelled<T>(result: Result<T>) -> Result<Result<T>> {
    if let Err(SessionError::Cancelled) = result { Err(SessionError::Cancelled) } else { Ok(result) }
}

fn unavailable(name: &str, error: &SessionError) -> ValueRow {
    ValueRow { name: name.into(), value: error.to_string(), ..ValueRow::default() }
}

/// The watches, then what the line names besides variables, then the variables, with the tick
/// that those are from if it is an earlier one.
async fn values(session: &mut Session, query: &DetailsQuery) -> Result<(Vec<ValueRow>, Option<Tick>)> {
    let here = Viewpoint::default();
    let mut rows = Vec::new();
    for watch in &query.watches {
        let first = rows.len();
        match unless_cancelled(session.evaluate(watch, here).await)? {
            Ok(value) => add_tree(session, query, "watch", value, &mut rows).await?,
            Err(error) => rows.push(ValueRow { key: format!("watch/{watch}"), ..unavailable(watch, &error) }),
        }
        (rows[first].is_watch, rows[first].expression) = (true, Some(watch.clone()));
    }
    let (variables, as_of) = match unless_cancelled(session.locals(here).await)? {
        Ok(locals) => (locals.variables, locals.as_of),
        Err(error) => {
            rows.push(ValueRow { is_notice: true, ..unavailable("variables", &error) });
            return Ok((rows, None));
        }
    };
    let (variables, undeclared) = split_off_undeclared(session, variables, as_of).await?;
    let mut roots: Vec<Value> = Vec::new();
    for chain in source_line::named_in(&query.code).into_iter().take(MOST_NAMED_IN_A_LINE) {
        let root = source_line::links(chain).last().unwrap_or(chain);
        if variables.iter().all(|variable| variable.name != root) && is_librarys(session, root).await? {
            continue;
        }
        // Where a chain breaks, its last good link is the value that matters.
        for name in source_line::links(chain) {
            let mut shown = roots.iter().chain(&variables).map(|value| &value.name).chain(&query.watches);
            if shown.any(|known| known == name) {
                break;
            }
            if let Some(value) = unless_cancelled(session.evaluate(name, here).await)?.ok().filter(is_data) {
                roots.push(value);
                break;
            }
        }
    }
    let function = session.position().function.clone().unwrap_or_default();
    for value in roots.into_iter().chain(variables) {
        add_tree(session, query, &function, value, &mut rows).await?;
    }
    let to_come =
        |value: Value| ValueRow { name: value.name, value: "not declared yet".into(), ..ValueRow::default() };
    rows.extend(undeclared.into_iter().map(to_come));
    Ok((rows, as_of))
}

/// Compilers give a variable the scope of its whole block, so above its declaration it shows rubbish.
async fn split_off_undeclared(
    session: &mut Session,
    variables: Vec<Value>,
    as_of: Option<Tick>,
) -> Result<(Vec<Value>, Vec<Value>)> {
    let position = session.position().clone();
    let stack = unless_cancelled(session.stack(position.frame + 1, None).await)?.ok();
    let frame = stack.and_then(|stack| stack.frames.into_iter().nth(position.frame)).map(|it| it.frame);
    let line = frame.filter(|frame| !frame.inlined && as_of.is_none()).and_then(|frame| frame.line);
    let declared = session.symbols().stack_variables(position.address, position.tick);
    let is_declared = |value: &Value| {
        let mut namesakes = declared.iter().filter(|known| known.name == value.name).peekable();
        let is_below =
            |known: &StackVariable| known.line.zip(line).is_some_and(|(own, here)| own > here.into());
        value.is_argument || namesakes.peek().is_none() || !namesakes.all(is_below)
    };
    Ok(variables.into_iter().partition(is_declared))
}

/// gdb falls back on any library's private variable of that name, which the line cannot mean.
async fn is_librarys(session: &mut Session, name: &str) -> Result<bool> {
    let place = unless_cancelled(session.evaluate(&format!("&{name}"), Viewpoint::default()).await)?;
    let (symbols, tick) = (session.symbols(), session.position().tick);
    let module = place.ok().and_then(|place| symbols.module_at(place.points_to?, tick));
    Ok(module.is_some_and(|module| symbols.user_modules().all(|own| own.original != module.original)))
}

fn is_data(value: &Value) -> bool {
    let is_function = value.type_name.contains('(') && !value.type_name.contains("(*)");
    value.availability == Availability::Available && !is_function
}

/// Adds the row of `root`, and those of its parts as far as they are unfolded.
async fn add_tree(
    session: &mut Session,
    query: &DetailsQuery,
    scope: &str,
    root: Value,
    rows: &mut Vec<ValueRow>,
) -> Result<()> {
    let mut waiting = vec![(row(scope, 0, &root), root.children)];
    while let Some((mut next, parts)) = waiting.pop() {
        if let Some(address) = next.points_to {
            next.target = target(session, query, address).await?;
            // gdb explains at length why it could not read a string there.
            let explained = next.value.split_once(' ').filter(|(_, rest)| rest.starts_with("<error: "));
            if let Some((address, _)) = explained {
                next.value = address.into();
            }
        }
        if let Some(parts) = parts.filter(|_| query.unfolded.contains(&next.key)) {
            let (depth, more) = (next.depth + 1, |pages: usize| format!("{}/after {pages}", next.key));
            let pages = (1..).find(|&pages| !query.unfolded.contains(&more(pages))).unwrap_or(1);
            match unless_cancelled(session.children(&parts, 0..pages * PAGE, Viewpoint::default()).await)? {
                Ok(page) => {
                    let (key, name) = (more(pages), "more…".into());
                    let rest = ValueRow { key, depth, name, unfolds: true, ..ValueRow::default() };
                    waiting.extend(page.more.then_some((rest, None)));
                    let parts = page.items.into_iter().rev();
                    waiting.extend(parts.map(|part| (row(&next.key, depth, &part), part.children)));
                }
                Err(error) => waiting.push((ValueRow { depth, ..unavailable("…", &error) }, None)),
            }
        }
        // An inner variable may shadow an outer one of the same name.
        if next.depth == 0 && rows.iter().any(|known| known.key == next.key) {
            next.key += &rows.len().to_string();
        }
        rows.push(next);
    }
    Ok(())
}

fn row(parent: &str, depth: usize, value: &Value) -> ValueRow {
    ValueRow {
        key: format!("{parent}/{}", value.name),
        depth,
        name: value.key.clone().unwrap_or_else(|| value.name.clone()),
        is_entry: value.key.is_some(),
        value: value.last_known.as_ref().map_or(&value.value, |last| &last.value).clone(),
        as_of: value.last_known.as_ref().map(|last| last.tick),
        dynamic_type: value.dynamic_type.clone(),
        type_name: value.type_name.clone(),
        is_available: value.availability == Availability::Available,
        unfolds: value.children.is_some(),
        expression: value.expression.clone(),
        points_to: value.points_to,
        ..ValueRow::default()
    }
}

async fn target(session: &mut Session, query: &DetailsQuery, address: GuestAddr) -> Result<Option<Pointee>> {
    if address.0 == 0 || !query.targets {
        return Ok(None);
    }
    let Ok(class) = unless_cancelled(session.classify_address(address).await)? else { return Ok(None) };
    let (words, is_alarming) = match (class.chunk, class.kind) {
        (Some(found), _) => {
            (format!("{} chunk, {}", found.state, text::bytes(found.chunk.size)), found.state == "freed")
        }
        (None, AddressKind::Unmapped) => ("nothing mapped".into(), true),
        (None, AddressKind::Stack) => ("stack".into(), false),
        (None, AddressKind::Heap) => ("heap, in no chunk".into(), false),
        // gdb has put the symbol beside the address already.
        (None, _) if class.symbol.is_some() => return Ok(None),
        (None, _) => (class.module.unwrap_or_else(|| "mapped memory".into()), false),
    };
    Ok(Some(Pointee { words, is_alarming }))
}

async fn registers(session: &mut Session, query: &DetailsQuery) -> Result<Vec<ValueRow>> {
    let found = session.registers(None).await?;
    let mut rows = Vec::new();
    for (name, &value) in found.registers.iter() {
        let target = if value.0 < LOWEST_ADDRESS { None } else { target(session, query, value).await? };
        let flags = if name == FLAGS_NAME { format!(" {}", found.flags.join(" ")) } else { String::new() };
        rows.push(ValueRow {
            key: format!("${name}"),
            name: name.into(),
            value: format!("{value}{flags}"),
            is_available: true,
            expression: Some(format!("${name}")),
            points_to: Some(value),
            // Most numbers were never meant as pointers.
            target: target.filter(|target| target.words != "nothing mapped"),
            ..ValueRow::default()
        });
    }
    Ok(rows)
}

/// None, if the code around `address` cannot be read.
async fn instructions(session: &mut Session, address: GuestAddr) -> Result<Vec<InstructionRow>> {
    let listing = session.disassemble(address, INSTRUCTIONS_AROUND, INSTRUCTIONS_AROUND).await;
    let Ok(listing) = unless_cancelled(listing)? else { return Ok(Vec::new()) };
    let mut heading = None;
    let row = |instruction: Instruction| {
        let Instruction { address, text, symbol, target, .. } = instruction;
        let function = symbol.map(|symbol| symbol.rsplit_once("+0x").map_or(&*symbol, |it| it.0).to_owned());
        let is_first = std::mem::replace(&mut heading, function.clone()) != function;
        let target = target.map(|target| format!(" <{target}>")).unwrap_or_default();
        InstructionRow { address, text: text + &target, function: function.filter(|_| is_first) }
    };
    Ok(listing.instructions.into_iter().map(row).collect())
}

/// The user's functions and files, for the prompt.
pub fn names(symbols: &Symbols) -> Vec<SourceName> {
    let file = |path: Arc<Path>| {
        let name = path.file_name()?.to_string_lossy().into_owned();
        Some(SourceName { name, is_file: true, line: Some((PathBuf::from(&*path), 1)) })
    };
    let is_written = |name: &str| !STATIC_INITIALISER.has(name);
    let functions = symbols.user_functions().into_iter().filter(|function| is_written(&function.name));
    let functions = functions.map(|function| SourceName {
        name: function.name,
        is_file: false,
        line: function.source.map(|(path, line)| (PathBuf::from(&*path), line)),
    });
    functions.chain(symbols.user_source_files().into_iter().filter_map(file)).collect()
}
