//! The functions that compilers make of a Rust `async` body or a C++ coroutine.
//!
//! Both become a *frame*, which holds the variables and says where the body is suspended, and a function that
//! is given the frame and runs the body on to its next suspension.

use std::ops::Range;

use gimli::constants as dw;

use super::Symbols;
use super::entries::Die;
use super::runtime_names::COROUTINE_RESUME;
use super::variables::declared_line;
use crate::model::{AddrRange, GuestAddr, Tick};

/// The values of an `async` body's state: it has not run yet, it has returned, or from here up it is suspended.
pub const UNRESUMED: u64 = 0;
const RETURNED: u64 = 1;
pub const FIRST_SUSPENDED: u64 = 3;

/// The function that resumes a coroutine.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct CoroutineCode {
    pub entry: GuestAddr,
    /// The lines of the body's two braces, to which the compiler ascribes its own code.
    pub first_line: u32,
    pub last_line: u32,
    pub layout: CoroutineLayout,
}

/// Offsets in a coroutine's frame.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum CoroutineLayout {
    Rust {
        state: Range<u64>,
    },
    /// The frame opens with the function's address, for as long as it can be resumed.
    Cxx {
        promise: Option<Range<u64>>,
        /// It numbers the `co_await` at which the body is suspended.
        suspend_index: Option<Range<u64>>,
    },
}

impl Symbols {
    /// What that one of [`Symbols::frames`] at `pc` resumes, if anything.
    pub fn coroutine_at(&self, pc: GuestAddr, frame: usize, tick: Tick) -> Option<CoroutineCode> {
        let module = self.find(pc, tick)?;
        let (address, debug_info) = (module.to_file(pc), module.image.debug_info()?);
        let is_cxx = self.resumes_cxx_coroutine(pc, tick);
        let (ranges, layout, lines) = debug_info.with_functions(address, |functions| {
            let function = functions.get(frame)?;
            if is_cxx && frame + 1 == functions.len() {
                return Some((function.ranges(), cxx_layout(function), None));
            }
            let frame_type = polled_type(function).filter(is_async_body)?;
            let line = |state| u32::try_from(declared_line(&frame_type.variant(state)?)?).ok();
            let layout = CoroutineLayout::Rust { state: extent(&frame_type.discriminant()?)? };
            Some((function.ranges(), layout, Some(line(UNRESUMED).zip(line(RETURNED))?)))
        })?;
        let code = ranges
            .first()
            .map(|code| AddrRange::new(module.to_process(code.start), code.end - code.start))?;
        let (first_line, last_line) = lines.or_else(|| self.outermost_lines(code, tick))?;
        Some(CoroutineCode { entry: code.start, first_line, last_line, layout })
    }

    /// Whether `pc` is in the function that resumes a C++ coroutine. It reads no debug info.
    pub fn resumes_cxx_coroutine(&self, pc: GuestAddr, tick: Tick) -> bool {
        let symbol = self.find(pc, tick).and_then(|module| module.image.symbols().at(module.to_file(pc)));
        symbol.is_some_and(|symbol| symbol.name.starts_with("_Z") && COROUTINE_RESUME.has(&symbol.name))
    }

    /// The line at which a function's `code` begins, and the last of its own that it has.
    fn outermost_lines(&self, code: AddrRange, tick: Tick) -> Option<(u32, u32)> {
        let first = self.frames(code.start, tick).pop()?;
        let rows = self.lines_in(code, tick).into_iter().filter(|row| row.is_user == first.is_user);
        let own = rows.filter_map(|row| self.frames(row.range.start, tick).pop());
        Some((
            first.line?,
            own.filter(|frame| frame.path == first.path).filter_map(|frame| frame.line).max()?,
        ))
    }
}

/// The `T` of a function whose first parameter is a `Pin<&mut T>`.
pub(super) fn polled_type<'a>(function: &Die<'a>) -> Option<Die<'a>> {
    let first = function.inherited(|it| it.children_of_kind(dw::DW_TAG_formal_parameter).next())?;
    let pin = first.type_().filter(|it| it.text().starts_with("Pin<"))?;
    pin.children_of_kind(dw::DW_TAG_member).next()?.type_()?.type_()
}

/// rustc names the frame of one `{async_fn_env#0}`, `{async_block_env#0}` or `{async_closure_env#0}`.
pub(super) fn is_async_body(type_: &Die<'_>) -> bool {
    type_.text().starts_with("{async_")
}

pub(super) fn extent(member: &Die<'_>) -> Option<Range<u64>> {
    Some(member.offset()..member.offset().checked_add(member.type_()?.size()?)?)
}

/// Each pair of names is gcc's, and then clang's.
fn cxx_layout(function: &Die<'_>) -> CoroutineLayout {
    let mut variables = function.descendants().map(|(_, variable)| variable);
    let frame = variables.find_map(|variable| match &*variable.text() {
        "frame_ptr" => variable.type_()?.type_(),
        "__coro_frame" => variable.type_(),
        _ => None,
    });
    let place = |names: [&str; 2]| extent(&names.into_iter().find_map(|name| frame.as_ref()?.member(name))?);
    CoroutineLayout::Cxx {
        promise: place(["_Coro_promise", "__promise"]),
        suspend_index: place(["_Coro_resume_index", "__coro_index"]),
    }
}
