//! The variables and enumerators that a unit declares outside its functions, by name.

use std::sync::{Arc, Mutex, PoisonError};

use gimli::{AttributeValue, UnitOffset, constants as dw};
use rustc_hash::FxHashMap;

use super::bytes::Reader;
use super::entries::Die;

type Names = FxHashMap<Box<[u8]>, Vec<Global>>;

/// Each unit is read when it is first asked about.
#[derive(Default)]
pub struct Globals(Mutex<FxHashMap<usize, Arc<Names>>>);

struct Global {
    entry: UnitOffset,
    /// The entry that it is declared in.
    parent: UnitOffset,
    /// The names of those around it, outermost first.
    path: Vec<Reader>,
}

impl Globals {
    /// The entry that `name` means in the unit of `within`, with its parent. The rules of namespaces are not
    /// followed, so there is one only if no other has that name, or ends in that `a::b`.
    pub fn find<'a>(&self, within: &Die<'a>, name: &str) -> Option<(Die<'a>, Die<'a>)> {
        let header = &within.unit.header;
        let (unit, root) = (header.debug_info_offset()?.0, within.beside(header.root_offset())?);
        let mut units = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        let names = units.entry(unit).or_insert_with(|| Arc::new(read(&root))).clone();
        let parts: Vec<_> = name.split("::").map(str::as_bytes).collect();
        let (last, path) = parts.split_last()?;
        let is_meant =
            |global: &&Global| global.path.iter().map(|part| &**part).collect::<Vec<_>>().ends_with(path);
        let [only] = names.get(*last)?.iter().filter(is_meant).collect::<Vec<_>>()[..] else { return None };
        within.beside(only.entry).zip(within.beside(only.parent))
    }
}

fn read(root: &Die<'_>) -> Names {
    let (mut names, mut around) = (Names::default(), vec![root.clone()]);
    for (depth, entry) in root.descendants() {
        around.truncate(depth);
        // It lies in a function.
        if around.len() < depth {
            continue;
        }
        match entry.raw.tag() {
            dw::DW_TAG_subprogram => {}
            dw::DW_TAG_variable | dw::DW_TAG_enumerator => {
                let Some(name) = entry.inherited(Die::name) else { continue };
                let (same, offset) = (names.entry(Box::from(&*name)).or_default(), entry.raw.offset());
                let declaration = entry.raw.attr_value(dw::DW_AT_specification);
                match same.iter_mut().find(|it| declaration == Some(AttributeValue::UnitRef(it.entry))) {
                    Some(declared) => declared.entry = offset,
                    None => {
                        let path = around[1..].iter().filter_map(Die::name).collect();
                        same.push(Global { entry: offset, parent: around[depth - 1].raw.offset(), path });
                    }
                }
            }
            _ if entry.raw.has_children() => around.push(entry),
            _ => {}
        }
    }
    names
}
