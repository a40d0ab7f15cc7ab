use std::borrow::Cow;
use std::fmt;
use std::ops::Add;

use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde::{Deserialize, Deserializer, Serialize, Serializer};

/// The size of a page on x86-64 Linux.
pub const PAGE_SIZE: u64 = 4096;

/// An address as the debugged program sees it. In JSON it is a hex string.
#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct GuestAddr(pub u64);

impl GuestAddr {
    /// Reads `0x1f40`.
    pub fn from_hex(text: &str) -> Option<GuestAddr> {
        u64::from_str_radix(text.strip_prefix("0x")?, 16).ok().map(GuestAddr)
    }

    /// The number of bytes from `base` up to here, or 0 if `base` is higher.
    pub fn offset_from(self, base: GuestAddr) -> u64 {
        self.0.saturating_sub(base.0)
    }

    pub fn page_floor(self) -> GuestAddr {
        GuestAddr(self.0 & !(PAGE_SIZE - 1))
    }

    pub fn page_ceil(self) -> GuestAddr {
        GuestAddr(self.0.saturating_add(PAGE_SIZE - 1)).page_floor()
    }
}

/// Wraps, as the processor does.
impl Add<u64> for GuestAddr {
    type Output = GuestAddr;

    fn add(self, bytes: u64) -> GuestAddr {
        GuestAddr(self.0.wrapping_add(bytes))
    }
}

impl fmt::Display for GuestAddr {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&format!("{:#x}", self.0))
    }
}

impl fmt::Debug for GuestAddr {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

impl Serialize for GuestAddr {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        if serializer.is_human_readable() {
            serializer.collect_str(self)
        } else {
            serializer.serialize_u64(self.0)
        }
    }
}

impl<'de> Deserialize<'de> for GuestAddr {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        if !deserializer.is_human_readable() {
            return u64::deserialize(deserializer).map(GuestAddr);
        }
        let text = String::deserialize(deserializer)?;
        GuestAddr::from_hex(&text)
            .ok_or_else(|| serde::de::Error::custom(format!("{text:?} is not an address like 0x1f40")))
    }
}

impl JsonSchema for GuestAddr {
    fn schema_name() -> Cow<'static, str> {
        "Address".into()
    }

    fn json_schema(_: &mut SchemaGenerator) -> Schema {
        json_schema!({ "type": "string", "pattern": "^0x[0-9a-f]+$" })
    }
}

/// The addresses from `start` up to, and not including, `end`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema)]
pub struct AddrRange {
    /// The first address.
    pub start: GuestAddr,
    /// The address after the last.
    pub end: GuestAddr,
}

impl AddrRange {
    /// The `len` bytes from `start`.
    pub fn new(start: GuestAddr, len: u64) -> AddrRange {
        AddrRange { start, end: GuestAddr(start.0.saturating_add(len)) }
    }

    /// The number of bytes.
    pub fn len(self) -> u64 {
        self.end.offset_from(self.start)
    }

    /// Whether it has no bytes.
    pub fn is_empty(self) -> bool {
        self.end <= self.start
    }

    /// Whether `addr` lies in it.
    pub fn contains(self, addr: GuestAddr) -> bool {
        self.start <= addr && addr < self.end
    }

    /// The bytes that lie in both, if any do.
    pub fn intersect(self, other: AddrRange) -> Option<AddrRange> {
        let common = AddrRange { start: self.start.max(other.start), end: self.end.min(other.end) };
        (!common.is_empty()).then_some(common)
    }

    /// The smallest range that holds both.
    pub fn hull(self, other: AddrRange) -> AddrRange {
        AddrRange { start: self.start.min(other.start), end: self.end.max(other.end) }
    }

    /// Whether any byte lies in both.
    pub fn overlaps(self, other: AddrRange) -> bool {
        self.intersect(other).is_some()
    }

    /// What is left of it around `parts`, which lie inside it and in order.
    #[doc(hidden)]
    pub fn without(self, parts: &[AddrRange]) -> Vec<AddrRange> {
        let starts = [self.start].into_iter().chain(parts.iter().map(|part| part.end));
        let ends = parts.iter().map(|part| part.start).chain([self.end]);
        starts.zip(ends).map(|(start, end)| AddrRange { start, end }).filter(|gap| !gap.is_empty()).collect()
    }

    /// The range, cut into pieces of at most `len` bytes.
    pub fn pieces(self, len: u64) -> impl Iterator<Item = AddrRange> {
        let starts = (self.start.0..self.end.0).step_by(len as usize);
        starts.filter_map(move |start| AddrRange::new(GuestAddr(start), len).intersect(self))
    }
}
