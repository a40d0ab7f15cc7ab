//! Catchpoints: breakpoints at an event, and not at a place.

use raconteur_core::model::Tick;
use raconteur_core::symbols::runtime_names::{BEGIN_CATCH, PANIC_HOOK, THROW};
use raconteur_core::symbols::{Symbol, SymbolKind, Symbols};
use syscalls::Sysno;

use super::state::{BreakpointKind, BreakpointSpec};
use super::{Breakpoint, Result, Session};
use crate::backend::{CodePoint, Trigger};

const SYSCALL: &str = "syscall";

impl Session {
    /// Stops moves at an event: `throw` or `catch` of a C++ exception, a Rust `panic`, or `syscall [NAME]...`.
    pub async fn set_catchpoint(&mut self, event: &str, condition: Option<&str>) -> Result<Breakpoint> {
        let event = event.split_whitespace().collect::<Vec<_>>().join(" ");
        self.add_breakpoint(BreakpointSpec::new(&event, condition, BreakpointKind::Event)).await
    }

    pub(super) fn trigger_of_event(&self, event: &str) -> Result<Trigger> {
        let (symbols, words) = (self.symbols(), event.split(' ').collect::<Vec<_>>());
        let (functions, lack) = match words[..] {
            [SYSCALL, ref names @ ..] => {
                self.replay("`catch syscall`")?;
                return Ok(Trigger::Syscall(
                    names.iter().map(|name| syscall_number(name)).collect::<Result<_>>()?,
                ));
            }
            ["throw"] => (throwers(symbols), "throw a C++ exception; for Rust, use `catch panic`"),
            ["catch"] => (symbols.lookup_linkage_name(BEGIN_CATCH), "catch a C++ exception"),
            ["panic"] => (symbols.lookup_where(|name| PANIC_HOOK.has(name)), "panic as Rust does"),
            _ => bail!("`{event}` is no event; give throw, catch, panic, or syscall with any names"),
        };
        // A hook's closures have its name in theirs.
        let is_entry = |it: &&Symbol| it.kind == SymbolKind::Function && !it.name.contains("{{closure}}");
        let point = |it: &Symbol| CodePoint {
            during: it.alive.start..it.alive.end + 1,
            ..CodePoint::always(it.range.start)
        };
        let points: Vec<_> = functions.iter().filter(is_entry).map(point).collect();
        if points.is_empty() {
            bail!("the program has no code that can {lack}");
        }
        Ok(Trigger::Code(points))
    }

    /// What a catchpoint on `event` stopped for at `tick`: `throw`, or `syscall openat`.
    pub(super) async fn caught_at(&mut self, event: &str, tick: Tick) -> Result<String> {
        if !event.starts_with(SYSCALL) {
            return Ok(event.to_owned());
        }
        let at = self.replay("`catch syscall`")?.moment(tick);
        let number = self.backend.registers(at, &self.progress).await?.syscall_number();
        let name =
            Sysno::new(number as usize).map_or_else(|| number.to_string(), |known| known.name().to_owned());
        Ok(format!("{SYSCALL} {name}"))
    }
}

fn throwers(symbols: &Symbols) -> Vec<Symbol> {
    let mut found = symbols.lookup_where(|name| name.contains("throw") && !name.contains(".cold"));
    found.retain(|symbol| THROW.has(&symbol.name));
    found
}

fn syscall_number(name: &str) -> Result<u32> {
    let known = name.parse::<Sysno>().ok().map(|known| known.id().unsigned_abs());
    known.or_else(|| name.parse().ok()).ok_or_else(|| {
        let near = crate::expression::near_names(name, Sysno::iter().map(|known| known.name()));
        invalid!(
            "there is no syscall `{name}`; {}",
            near.unwrap_or("give its name as in `man 2 syscalls`, or its number".into())
        )
    })
}
