//! Which variable lay at an address.

use raconteur_core::Result;
use raconteur_core::model::{AddrRange, Gpr, GuestAddr, Tick};
use raconteur_core::symbols::SymbolKind;

use crate::Run;

/// How many of a thread's innermost frames are searched for a variable.
const MAX_FRAMES: usize = 256;

/// A global, or a variable on the stack.
#[derive(Clone, Debug)]
pub struct Variable {
    pub name: String,
    pub range: AddrRange,
    /// The function that it belongs to, if it is on the stack.
    pub function: Option<String>,
}

impl Variable {
    /// Variables of different blocks may share a place, and then the largest is taken.
    pub(crate) fn at(run: &mut Run<'_>, address: GuestAddr, tick: Tick) -> Result<Option<Variable>> {
        let symbols = run.symbols;
        let global = symbols.symbol_at(address, tick).filter(|symbol| symbol.kind == SymbolKind::Variable);
        if let Some(symbol) = global {
            return Ok(Some(Variable { name: symbol.name, range: symbol.range, function: None }));
        }
        let calls = run.calls(tick)?;
        let mut innermost = calls.iter().enumerate().rev().take(MAX_FRAMES);
        let Some((depth, owner)) = innermost.find(|(_, call)| call.return_slot > address) else {
            return Ok(None);
        };
        let inner = calls.get(depth + 1);
        let last_ran = inner.map_or(tick, |inner| inner.tick);
        let mut registers = run.registers(last_ran)?;
        // The registers of a call from before the trace are gone, but its frame still shows those that matter here.
        if let Some(inner) = inner.filter(|inner| !inner.is_dated) {
            registers.pc = inner.site;
            registers[Gpr::STACK_POINTER] = inner.return_slot.0 + 8;
            registers[Gpr::FRAME_POINTER] = owner.return_slot.0 - 8;
        }
        let function = symbols.frames(registers.pc, last_ran).pop().and_then(|frame| frame.function);
        let function = function.or(Some("its function".into()));
        let variables = symbols.stack_variables(registers.pc, last_ran).into_iter().map(|variable| {
            let base = variable.base.map_or(owner.return_slot + 8, |gpr| GuestAddr(registers[gpr]));
            let range = AddrRange::new(base + variable.offset as u64, variable.size);
            Variable { name: variable.name, range, function: function.clone() }
        });
        let holders = variables.filter(|variable| variable.range.contains(address));
        Ok(holders.max_by_key(|variable| variable.range.len()))
    }
}

/// A symbol's name as the source has it. gcc numbers a function's static variables, as in `count.0`.
pub(super) fn as_written(name: &str) -> String {
    let numbered = name.rsplit_once('.').filter(|(_, number)| number.parse::<u32>().is_ok());
    numbered.map_or(name, |(name, _)| name).replace("[abi:cxx11]", "")
}
