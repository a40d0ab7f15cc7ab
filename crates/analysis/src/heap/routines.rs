//! What kind of code an access was made by, which decides how strictly it is judged.

use raconteur_core::arch::Decoded;
use raconteur_core::model::{Gpr, GuestAddr, Registers, Tick};
use raconteur_core::symbols::Symbols;
use raconteur_core::timeline::{Context, Frame};
use rustc_hash::FxHashMap;

use super::stack_search::UserCode;

/// A string routine reads through its arguments within this many instructions of its entry.
const OPENING_TICKS: u64 = 24;

const ALLOCATOR_LIBRARIES: [&str; 3] = ["libjemalloc", "libtcmalloc", "libmimalloc"];
const ALLOCATOR_PREFIXES: [&str; 6] = ["mi_", "_mi_", "je_", "_rjem_", "tc_", "tcmalloc::"];
const SANITIZER_LIBRARIES: [&str; 4] = ["libasan", "liblsan", "libtsan", "libclang_rt."];
const SANITIZER_PREFIXES: [&str; 5] = ["__sanitizer::", "__asan::", "__lsan::", "__msan::", "__tsan::"];
const COPYING_ROUTINES: [&str; 4] = ["memcpy", "memmove", "mempcpy", "bcopy"];
const SCANNING_ROUTINES: [&str; 6] = ["str", "stp", "wcs", "mem", "wmem", "rawmem"];

/// How far a string routine reads through each of its `pointers`: to the first of the ends that it has.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Reading {
    pub pointers: &'static [Gpr],
    pub ends_at_nul: bool,
    /// The register with the byte that it looks for.
    pub sought: Option<Gpr>,
    /// The register with the most bytes that it reads.
    pub limit: Option<Gpr>,
}

impl Reading {
    /// `name` may have the suffix of one of glibc's variants, such as `_avx2`.
    fn of(name: &str) -> Option<Reading> {
        use Gpr::{Rdi, Rdx, Rsi};
        let (pointers, ends_at_nul, sought, limit): (&[Gpr], _, _, _) = match name.split('_').next()? {
            "strlen" | "strrchr" => (&[Rdi], true, None, None),
            "strnlen" => (&[Rdi], true, None, Some(Rsi)),
            "strchr" | "strchrnul" => (&[Rdi], true, Some(Rsi), None),
            "strcpy" | "stpcpy" | "strcat" => (&[Rsi], true, None, None),
            "strncpy" | "stpncpy" | "strncat" => (&[Rsi], true, None, Some(Rdx)),
            "memchr" => (&[Rdi], false, Some(Rsi), Some(Rdx)),
            "memcmp" | "memcmpeq" | "bcmp" => (&[Rdi, Rsi], false, None, Some(Rdx)),
            _ => return None,
        };
        Some(Reading { pointers, ends_at_nul, sought, limit })
    }

    /// Whether a call with these `registers` reads on past `bytes`.
    pub fn runs_past(&self, bytes: &[u8], registers: &Registers) -> bool {
        self.limit.is_none_or(|limit| registers[limit] > bytes.len() as u64)
            && !(self.ends_at_nul && bytes.contains(&0))
            && self.sought.is_none_or(|sought| !bytes.contains(&(registers[sought] as u8)))
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Routine {
    /// It touches only what it means to.
    Exact,
    /// `memcpy` and its like, which are exact even when they read a whole word.
    Copying,
    /// It reads whole words or vectors, past both ends of a string, as libc's `strlen` does.
    Scanning,
    /// The same, and its arguments say how far it means to read.
    Measuring(Reading),
    /// An allocator at its own business.
    Allocator,
}

pub struct Routines<'a> {
    symbols: &'a Symbols,
    user_code: UserCode<'a>,
    known: FxHashMap<GuestAddr, Routine>,
}

impl<'a> Routines<'a> {
    pub fn new(symbols: &'a Symbols) -> Routines<'a> {
        Routines { symbols, user_code: UserCode::new(symbols), known: FxHashMap::default() }
    }

    pub fn at(&mut self, pc: GuestAddr, decoded: &Decoded, frames: &[Frame], tick: Tick) -> Routine {
        *self.known.entry(pc).or_insert_with(|| classify(self.symbols, pc, decoded, frames, tick))
    }

    /// A thread that is exiting empties its allocator's caches with none of the user's code on its stack.
    pub fn runs_for_user(&mut self, pc: GuestAddr, context: &Context<'_>) -> bool {
        self.user_code.has(pc, context.tick) || self.user_code.innermost_call(context).is_some()
    }
}

fn classify(symbols: &Symbols, pc: GuestAddr, decoded: &Decoded, frames: &[Frame], tick: Tick) -> Routine {
    if symbols.is_user(pc, tick) {
        return Routine::Exact;
    }
    // A stripped libc does not name its vector routines, but the call that led there has a name.
    let innermost = frames.iter().rposition(|frame| !frame.tail_jump).unwrap_or(0);
    let called =
        || frames[innermost..].iter().rev().find_map(|frame| symbols.callee(frame.site, frame.target, tick));
    let name = symbols.symbol_at(pc, tick).map(|symbol| symbol.name).or_else(called).unwrap_or_default();
    let module =
        symbols.module_at(pc, tick).and_then(|module| module.original.file_name()?.to_str()).unwrap_or("");
    let bare = name.trim_start_matches('_');
    let starts_with_any =
        |text: &str, prefixes: &[&str]| prefixes.iter().any(|prefix| text.starts_with(prefix));
    // A sanitizer reads the headers of its chunks, but its `memcpy` works for the program.
    let is_sanitizers = match symbols.symbol_at(pc, tick) {
        Some(_) => starts_with_any(&name, &SANITIZER_PREFIXES) && !name.contains("::internal_mem"),
        None => starts_with_any(module, &SANITIZER_LIBRARIES),
    };
    if is_sanitizers
        || starts_with_any(module, &ALLOCATOR_LIBRARIES)
        || starts_with_any(&name, &ALLOCATOR_PREFIXES)
    {
        Routine::Allocator
    } else if starts_with_any(bare, &COPYING_ROUTINES) {
        Routine::Copying
    } else if let Some(reading) = Reading::of(bare) {
        Routine::Measuring(reading)
    } else if name.contains("::") {
        Routine::Exact
    } else if decoded.uses_vectors() || starts_with_any(bare, &SCANNING_ROUTINES) {
        Routine::Scanning
    } else {
        Routine::Exact
    }
}

/// Whether a scanning routine is reading the very byte that it was pointed at.
pub fn reads_its_argument(decoded: &Decoded, frames: &[Frame], tick: Tick) -> bool {
    let is_argument = decoded.load.is_some_and(|load| {
        matches!(load.base, Some(Gpr::Rdi | Gpr::Rsi)) && load.index.is_none() && load.displacement == 0
    });
    is_argument && frames.last().is_some_and(|frame| tick.since(frame.tick) <= OPENING_TICKS)
}
