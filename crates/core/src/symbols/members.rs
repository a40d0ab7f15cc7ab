//! The parts of a type, as its debug info lays them out: members, and the variants of a Rust enum
//! (DWARF 5, 5.7.6 and 5.7.10).

use gimli::{DwTag, Reader as _, constants as dw};

use super::entries::{Die, MAX_REFERENCES};

impl<'a> Die<'a> {
    pub fn children_of_kind(&self, tag: DwTag) -> impl Iterator<Item = Die<'a>> + use<'a> {
        self.children().filter(move |child| child.raw.tag() == tag)
    }

    /// Its name or its original's, or else nothing.
    pub fn text(&self) -> String {
        let name = self.inherited(Die::name);
        name.and_then(|name| Some(name.to_string_lossy().ok()?.into_owned())).unwrap_or_default()
    }

    /// The type of a variable or a member, or what a pointer points to, past any typedefs and qualifiers.
    pub fn type_(&self) -> Option<Die<'a>> {
        let next = |it: &Die<'a>| it.follow(dw::DW_AT_signature).or_else(|| it.follow(dw::DW_AT_type));
        let is_alias = |it: &Die<'a>| {
            matches!(it.raw.tag(), dw::DW_TAG_typedef | dw::DW_TAG_const_type)
                || it.raw.has_attr(dw::DW_AT_signature)
        };
        std::iter::successors(self.inherited(next), next).take(MAX_REFERENCES).find(|it| !is_alias(it))
    }

    pub fn size(&self) -> Option<u64> {
        self.number(dw::DW_AT_byte_size)
    }

    pub fn member(&self, name: &str) -> Option<Die<'a>> {
        self.children_of_kind(dw::DW_TAG_member).find(|member| member.is_named(name))
    }

    /// Where a member lies in its type.
    pub fn offset(&self) -> u64 {
        self.number(dw::DW_AT_data_member_location).unwrap_or(0)
    }

    /// The member of an enum that says which variant it holds.
    pub fn discriminant(&self) -> Option<Die<'a>> {
        self.children_of_kind(dw::DW_TAG_variant_part).next()?.follow(dw::DW_AT_discr)
    }

    /// The member that an enum holds when its discriminant is `value`. A variant with no value is the default.
    pub fn variant(&self, value: u64) -> Option<Die<'a>> {
        let variants: Vec<_> = self
            .children_of_kind(dw::DW_TAG_variant_part)
            .next()?
            .children_of_kind(dw::DW_TAG_variant)
            .collect();
        let stated = variants.iter().find(|it| it.number(dw::DW_AT_discr_value) == Some(value));
        let default = || variants.iter().find(|it| !it.raw.has_attr(dw::DW_AT_discr_value));
        stated.or_else(default)?.children_of_kind(dw::DW_TAG_member).next()
    }

    /// Its name, after those of the namespaces around it. It reads the unit up to there.
    pub fn qualified_name(&self) -> String {
        let (mut entries, mut path) = (self.unit.entries(), Vec::new());
        while let Ok(Some(entry)) = entries.next_dfs() {
            path.truncate(entry.depth().saturating_sub(1).max(0).unsigned_abs());
            path.extend(entry.attr_value(dw::DW_AT_name).filter(|_| entry.depth() > 0));
            if entry.offset() == self.raw.offset() {
                break;
            }
        }
        let text = |name| Some(self.unit.attr_string(name).ok()?.to_string_lossy().ok()?.into_owned());
        path.into_iter().filter_map(text).collect::<Vec<_>>().join("::")
    }
}
