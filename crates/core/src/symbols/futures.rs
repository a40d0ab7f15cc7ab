//! The logical stack of a Rust future, read from its memory by its type.
//!
//! A suspended `async` body is an enum. Its variant says at which `.await` it is, and holds the future that it
//! waits for as `__awaitee`. That may be another body, or hold some, as `timeout(..)` and a `Box` do. So the
//! stack goes on for as long as an awaited future holds exactly one body, and ends at a leaf such as `Sleep`.

use std::path::PathBuf;

use gimli::constants as dw;
use rustc_hash::FxHashMap;

use super::Symbols;
use super::coroutines::{FIRST_SUSPENDED, UNRESUMED, extent, is_async_body, polled_type};
use super::entries::Die;
use super::names::without_template_arguments;
use super::paths::file_in;
use super::variables::declared_line;
use crate::model::{AddrRange, GuestAddr, Tick};

/// Combinators nest a few types each. The limits also end a walk through damaged memory.
const DEEPEST_TYPE: usize = 24;
const MOST_FRAMES: usize = 256;
/// A trait object's table has `drop`, the size and the alignment, and then `Future::poll`.
const POLL_SLOT: u64 = 24;

/// One `async` body.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct AsyncFrame {
    pub function: String,
    /// The `.await` at which it is suspended, or else its first line.
    pub source: Option<(PathBuf, u32)>,
    pub is_user: bool,
    pub has_started: bool,
    /// Its state, which it writes as it suspends.
    pub state: AddrRange,
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct AsyncStack {
    /// Outermost first.
    pub frames: Vec<AsyncFrame>,
    /// What the innermost waits for: one type, or the bodies of a `join!` or a `select!`.
    pub awaits: Vec<String>,
}

/// Where a future lies, with a function whose debug info has its type.
#[derive(Clone, Copy, Debug)]
pub enum FutureRoot {
    /// `poll` is the future's own.
    Polled { poll: GuestAddr, future: GuestAddr },
    /// `poll` is the first of the task's table of functions.
    TokioTask { poll: GuestAddr, cell: GuestAddr },
}

impl FutureRoot {
    pub fn poll(self) -> GuestAddr {
        let (FutureRoot::Polled { poll, .. } | FutureRoot::TokioTask { poll, .. }) = self;
        poll
    }

    pub fn address(self) -> GuestAddr {
        let (FutureRoot::Polled { future: address, .. } | FutureRoot::TokioTask { cell: address, .. }) = self;
        address
    }
}

/// Reads futures at one moment. `read` gives the little-endian number in a range.
pub struct FutureReader<'a> {
    symbols: &'a Symbols,
    tick: Tick,
    read: &'a dyn Fn(AddrRange) -> Option<u64>,
    /// By a type's unit and offset. Finding a name takes a walk through the unit.
    names: FxHashMap<(usize, gimli::UnitOffset), String>,
}

/// What a future holds that can be followed.
enum Inner<'d> {
    Body(Die<'d>, GuestAddr),
    /// A `dyn Future`.
    Erased(FutureRoot),
}

impl<'a> FutureReader<'a> {
    pub fn new(symbols: &'a Symbols, tick: Tick, read: &'a dyn Fn(AddrRange) -> Option<u64>) -> Self {
        FutureReader { symbols, tick, read, names: FxHashMap::default() }
    }

    /// It is empty where the debug info has no types.
    pub fn stack(&mut self, root: FutureRoot) -> AsyncStack {
        let (mut stack, mut next) = (AsyncStack::default(), Some(root));
        for _ in 0..MOST_FRAMES {
            let Some(root) = next else { break };
            next = self.follow(root, &mut stack);
        }
        stack
    }

    /// Adds what the root's type tells, up to a `dyn Future`, which is given back.
    fn follow(&mut self, root: FutureRoot, stack: &mut AsyncStack) -> Option<FutureRoot> {
        let poll = root.poll();
        let module = self.symbols.find(poll, self.tick)?;
        module.image.debug_info()?.with_functions(module.to_file(poll), |functions| {
            let (mut type_, mut address) = match root {
                FutureRoot::Polled { future, .. } => (polled_type(functions.last()?)?, future),
                FutureRoot::TokioTask { cell, .. } => self.future_of_task(functions.last()?, cell)?,
            };
            while stack.frames.len() < MOST_FRAMES {
                let mut inner = Vec::new();
                self.collect(&type_, address, 0, &mut inner);
                let (body, at) = match &inner[..] {
                    [Inner::Body(body, at)] => (body, *at),
                    [Inner::Erased(root)] => return Some(*root),
                    _ => {
                        stack.awaits = self.names_of(&type_, &inner);
                        break;
                    }
                };
                let (state, variant) = self.variant_at(body, at)?;
                let path = variant.file_number().and_then(|number| file_in(variant.unit, number));
                stack.frames.push(AsyncFrame {
                    function: self.name_of(body),
                    is_user: path.as_deref().is_some_and(|path| module.image.is_user_source(path)),
                    source: path.zip(declared_line(&variant).and_then(|line| line.try_into().ok())),
                    has_started: (self.read)(state)? != UNRESUMED,
                    state,
                });
                let awaited = variant.type_()?.member("__awaitee")?;
                (type_, address) = (awaited.type_()?, at + variant.offset() + awaited.offset());
            }
            None
        })
    }

    /// tokio's `poll` makes a `Harness`, which points to the `Cell`. Its `core.stage` is the enum that holds the future.
    fn future_of_task<'d>(&self, poll: &Die<'d>, cell: GuestAddr) -> Option<(Die<'d>, GuestAddr)> {
        let mut types = poll.descendants().filter_map(|(_, variable)| variable.type_());
        let harness = types.find(|type_| type_.text().starts_with("Harness<"))?;
        let mut place = (harness.member("cell")?.type_()?.member("pointer")?.type_()?.type_()?, cell);
        let enter = |(type_, at): &(Die<'d>, GuestAddr), name: Option<&str>| {
            let member = name.map_or_else(
                || type_.children_of_kind(dw::DW_TAG_member).next(),
                |name| type_.member(name),
            )?;
            Some((member.type_()?, *at + member.offset()))
        };
        place = enter(&enter(&place, Some("core"))?, Some("stage"))?;
        let mut wrappers = std::iter::successors(Some(place), |place| enter(place, None)).take(DEEPEST_TYPE);
        let (stage, at) = wrappers.find(|(type_, _)| type_.text().starts_with("Stage<"))?;
        let running = self.variant_at(&stage, at)?.1.type_().filter(|variant| variant.text() == "Running")?;
        enter(&(running, at), None)
    }

    /// The unfinished bodies in a value: the value itself, or those that it holds, owns in a `Box` or has pinned.
    fn collect<'d>(
        &self,
        type_: &Die<'d>,
        at: GuestAddr,
        depth: usize,
        found: &mut Vec<Inner<'d>>,
    ) -> Option<()> {
        let (name, word) = (type_.text(), |at| (self.read)(AddrRange::new(at, 8)).map(GuestAddr));
        let is_owner = name.starts_with("&mut ") || name.contains("Box<");
        match type_.raw.tag() {
            _ if depth == DEEPEST_TYPE => {}
            dw::DW_TAG_pointer_type if is_owner => {
                self.collect(&type_.type_()?, word(at)?, depth + 1, found)?
            }
            dw::DW_TAG_structure_type if is_async_body(type_) => {
                let state = (self.read)(self.variant_at(type_, at)?.0)?;
                found.extend(
                    (state == UNRESUMED || state >= FIRST_SUSPENDED).then(|| Inner::Body(type_.clone(), at)),
                );
            }
            dw::DW_TAG_structure_type if type_.member("vtable").is_some() && is_owner => {
                name.contains("dyn core::future::future::Future<").then_some(())?;
                let table = word(at + type_.member("vtable")?.offset())?;
                let future = word(at + type_.member("pointer")?.offset())?;
                found.push(Inner::Erased(FutureRoot::Polled { poll: word(table + POLL_SLOT)?, future }));
            }
            dw::DW_TAG_structure_type => {
                let variant = self.variant_at(type_, at).map(|(_, variant)| variant);
                for member in type_.children_of_kind(dw::DW_TAG_member).chain(variant) {
                    member
                        .type_()
                        .and_then(|inner| self.collect(&inner, at + member.offset(), depth + 1, found));
                }
            }
            _ => {}
        }
        Some(())
    }

    /// The memory of an enum's discriminant, and the variant that it holds.
    fn variant_at<'d>(&self, type_: &Die<'d>, at: GuestAddr) -> Option<(AddrRange, Die<'d>)> {
        let place = extent(&type_.discriminant()?)?;
        let memory = AddrRange::new(at + place.start, (place.end - place.start).min(8));
        Some((memory, type_.variant((self.read)(memory)?)?))
    }

    fn names_of(&mut self, holder: &Die<'_>, inner: &[Inner<'_>]) -> Vec<String> {
        let name = |inner: &Inner<'_>| match inner {
            Inner::Body(body, _) => self.name_of(body),
            Inner::Erased(_) => "dyn Future".to_owned(),
        };
        let names: Vec<_> = inner.iter().map(name).collect();
        if names.is_empty() { vec![self.name_of(holder)] } else { names }
    }

    /// `app::fetch` for the body of that `async fn`, `app::main::{async_block#0}` for a block in it.
    fn name_of(&mut self, type_: &Die<'_>) -> String {
        let name = || {
            let name = without_template_arguments(&type_.qualified_name()).replace("_env#", "#");
            name.replace("::{async_fn#0}", "")
        };
        let unit = type_.unit.header.debug_info_offset().map_or(0, |offset| offset.0);
        self.names.entry((unit, type_.raw.offset())).or_insert_with(name).clone()
    }
}
