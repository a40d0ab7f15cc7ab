//! Whether a C variable, or a member of one, was declared `_Atomic` (DWARF 5, 5.3).

use gimli::constants as dw;

use super::Scope;
use super::entries::{Die, MAX_REFERENCES};

/// Compilers leave the qualifier out of older versions.
const FIRST_VERSION_WITH_ATOMICS: u16 = 5;

impl Scope<'_> {
    /// Whether `variable.a.b` is atomic, for the `members` `a` and `b`. Pointers and arrays are seen through at each
    /// step, the last too. `None` if the debug info does not tell.
    pub fn is_atomic(&self, variable: &str, members: &[&str]) -> Option<bool> {
        let mut entry = self.entry_of(variable)?;
        for name in members {
            entry = member_of(&entry, name, MAX_REFERENCES)?;
        }
        (entry.unit.header.version() >= FIRST_VERSION_WITH_ATOMICS)
            .then(|| types_of(&entry).any(|type_| type_.raw.tag() == dw::DW_TAG_atomic_type))
    }
}

/// Its type, then the one that that names, qualifies, points to or is an array of, and so on.
fn types_of<'a>(entry: &Die<'a>) -> impl Iterator<Item = Die<'a>> + use<'a> {
    let next = |it: &Die<'a>| it.follow(dw::DW_AT_signature).or_else(|| it.follow(dw::DW_AT_type));
    std::iter::successors(entry.inherited(next), next).take(MAX_REFERENCES)
}

fn member_of<'a>(whole: &Die<'a>, name: &str, references: usize) -> Option<Die<'a>> {
    let record = types_of(whole).last()?;
    record.member(name).or_else(|| {
        let mut unnamed = record.children_of_kind(dw::DW_TAG_member).filter(|it| it.name().is_none());
        unnamed.find_map(|inner| member_of(&inner, name, references.checked_sub(1)?))
    })
}
