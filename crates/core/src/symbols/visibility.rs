//! The instructions at which a name means one and the same local variable.

use std::ops::Range;

use gimli::constants as dw;

use super::Symbols;
use super::entries::Die;
use crate::arch::Decoded;
use crate::model::{AddrRange, GuestAddr, Tick};

/// Where a local variable can be named.
pub struct Visibility {
    /// The instructions of its block, less those at which another variable hides it.
    pub instructions: Vec<Decoded>,
    /// If its function is inlined, the instruction at which a call of that copy begins.
    pub inlined_entry: Option<GuestAddr>,
}

/// A block that declares the name.
struct Declaration {
    depth: usize,
    code: Vec<Range<u64>>,
}

impl Symbols {
    /// That of the variable which `name` means in one of the [`Symbols::frames`] at `pc`.
    pub fn visibility(&self, pc: GuestAddr, tick: Tick, frame: usize, name: &str) -> Option<Visibility> {
        let module = self.find(pc, tick)?;
        let address = module.to_file(pc);
        let (declarations, entry) = module.image.debug_info()?.with_functions(address, |functions| {
            let function = functions.get(frame)?;
            Some((declarations(function, name), function.entry().filter(|_| function.is_inlined_copy())))
        })?;
        let holds = |block: &Declaration, address| block.code.iter().any(|code| code.contains(&address));
        let own =
            declarations.iter().filter(|block| holds(block, address)).max_by_key(|block| block.depth)?;
        let is_hidden = |it: &Decoded| {
            declarations.iter().any(|block| block.depth > own.depth && holds(block, module.to_file(it.pc())))
        };
        let instructions = own.code.iter().flat_map(|code| {
            let code = AddrRange::new(module.to_process(code.start), code.end - code.start);
            Decoded::all(self.file_bytes(code, tick).unwrap_or_default(), code.start)
        });
        Some(Visibility {
            instructions: instructions.filter(|it| !is_hidden(it)).collect(),
            inlined_entry: entry.map(|entry| module.to_process(entry)),
        })
    }
}

fn declarations(function: &Die<'_>, name: &str) -> Vec<Declaration> {
    let mut found = Vec::new();
    // The code of each entry around the current one. Only blocks have any: not what is inlined, nor a type.
    let mut around = vec![function.ranges()];
    for (depth, entry) in function.descendants() {
        around.truncate(depth);
        let outer = around.last().cloned().unwrap_or_default();
        around.push(match entry.raw.tag() {
            dw::DW_TAG_lexical_block if !outer.is_empty() => {
                Some(entry.ranges()).filter(|own| !own.is_empty()).unwrap_or(outer)
            }
            dw::DW_TAG_variable | dw::DW_TAG_formal_parameter => {
                if entry.inherited(Die::name).is_some_and(|own| *own == *name.as_bytes()) {
                    found.push(Declaration { depth, code: outer });
                }
                Vec::new()
            }
            _ => Vec::new(),
        });
    }
    found
}
