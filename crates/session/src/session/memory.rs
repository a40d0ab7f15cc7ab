//! Raw memory.

use std::fmt::{self, Display};

use raconteur_core::model::{AddrRange, GuestAddr};
use raconteur_core::prose::{counted, hex};
use schemars::JsonSchema;
use serde::Serialize;

use super::{Answer, Result, Session, Viewpoint};
use crate::gdb::UserText;

const MAX_READ: u64 = 1 << 20;
const SEARCH_BLOCK: u64 = 1 << 20;
/// Sanitizers reserve terabytes.
const MAX_SEARCHED_REGION: u64 = 1 << 30;

/// Bytes of the program's memory.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, JsonSchema)]
#[non_exhaustive]
pub struct Memory {
    /// The first byte's address.
    pub address: GuestAddr,
    /// Two hex digits for each byte. There are fewer than were asked for if readable memory ends.
    #[serde(serialize_with = "as_hex")]
    #[schemars(with = "String")]
    pub bytes: Vec<u8>,
}

/// Where some bytes were found.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, JsonSchema)]
#[non_exhaustive]
pub struct Matches {
    /// Lowest first.
    pub addresses: Vec<GuestAddr>,
    /// Whether the search stopped at its limit.
    pub more: bool,
    /// Mappings of over 1 GiB, which are searched only when a range is given.
    pub skipped: Vec<AddrRange>,
}

impl Session {
    /// The address that a number, `MODULE+0xOFFSET` or an expression stands for.
    pub async fn address_of(&mut self, expression: &str, from: Viewpoint) -> Result<GuestAddr> {
        let expression = UserText::new(expression)?;
        if let Some(address) = self.literal_address(expression.as_str()) {
            return Ok(address);
        }
        let scope = self.scope(from).await?;
        self.inspector(scope).await?.address(scope, &expression).await
    }

    /// Up to 1 MiB of memory, as far as it can be read.
    pub async fn read_memory(&mut self, address: GuestAddr, len: u64) -> Result<Memory> {
        if len > MAX_READ {
            bail!("at most 1048576 bytes are read at once; ask for fewer");
        }
        let range = AddrRange::new(address, len);
        let bytes = self.backend.read_memory(self.position.tick, range, &self.progress).await?;
        if bytes.is_empty() && len > 0 {
            bail!("{address} cannot be read; `classify_addr {address}` says what is there");
        }
        Ok(Memory { address, bytes })
    }

    /// The first `limit` places that hold `needle`, in `within` or in all readable memory.
    pub async fn search_memory(
        &mut self,
        needle: &[u8],
        within: Option<AddrRange>,
        limit: usize,
    ) -> Result<Matches> {
        if needle.is_empty() {
            bail!("the pattern is empty; give some text or a number");
        }
        let tick = self.position.tick;
        let regions = self.backend.regions(tick, &self.progress).await?;
        let readable = regions.iter().filter(|region| region.protection.readable());
        let ranges = readable.filter_map(|region| region.range.intersect(within.unwrap_or(region.range)));
        let (skipped, ranges): (Vec<_>, Vec<_>) =
            ranges.partition(|range| within.is_none() && range.len() > MAX_SEARCHED_REGION);
        let mut addresses = Vec::new();
        for piece in ranges.iter().flat_map(|range| range.pieces(SEARCH_BLOCK)) {
            self.progress.check()?;
            // Blocks overlap, so that a match may cross into the next block or the next mapping.
            let block = AddrRange::new(piece.start, piece.len() + needle.len() as u64 - 1);
            let Some(block) = block.intersect(within.unwrap_or(block)) else { continue };
            let bytes = self.backend.read_memory(tick, block, &self.progress).await?;
            addresses
                .extend(memchr::memmem::find_iter(&bytes, needle).map(|offset| block.start + offset as u64));
            if addresses.len() > limit {
                break;
            }
        }
        let more = addresses.len() > limit;
        addresses.truncate(limit);
        Ok(Matches { addresses, more, skipped })
    }
}

/// The bytes that a search pattern stands for.
pub(super) fn needle(pattern: &str, is_hex: bool) -> Result<Vec<u8>> {
    if is_hex {
        return from_hex(pattern);
    }
    if let Some(digits) = pattern.strip_prefix("0x") {
        let width = digits.len().next_multiple_of(2);
        return Ok(from_hex(&format!("{digits:0>width$}"))?.into_iter().rev().collect());
    }
    Ok(pattern.strip_prefix('"').and_then(|text| text.strip_suffix('"')).unwrap_or(pattern).into())
}

pub(super) fn from_hex(text: &str) -> Result<Vec<u8>> {
    let digits: Option<Vec<u32>> = text.chars().filter(|c| *c != ' ').map(|c| c.to_digit(16)).collect();
    let Some(digits) = digits.filter(|digits| digits.len().is_multiple_of(2)) else {
        bail!("`{text}` is not bytes in hex; write two digits for each");
    };
    Ok(digits.chunks(2).map(|pair| (pair[0] << 4 | pair[1]) as u8).collect())
}

fn as_hex<S: serde::Serializer>(bytes: &[u8], serializer: S) -> Result<S::Ok, S::Error> {
    serializer.serialize_str(&hex(bytes))
}

impl Answer for Memory {
    fn sentence(&self) -> String {
        format!("Read {} at {}.", counted(self.bytes.len(), "byte"), self.address)
    }
}

impl Display for Memory {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        for (row, bytes) in self.bytes.chunks(16).enumerate() {
            let hex: String = bytes.iter().map(|byte| format!("{byte:02x} ")).collect();
            let letter = |&byte: &u8| if (b' '..=b'~').contains(&byte) { char::from(byte) } else { '.' };
            let text: String = bytes.iter().map(letter).collect();
            writeln!(f, "{}  {hex:<48} {text}", self.address + row as u64 * 16)?;
        }
        Ok(())
    }
}

impl Answer for Matches {
    fn sentence(&self) -> String {
        let over = if self.more { "over " } else { "" };
        format!("Searched memory and found {over}{}.", counted(self.addresses.len(), "match"))
    }
}

impl Display for Matches {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        writeln!(f, "{}", self.sentence())?;
        self.addresses.iter().try_for_each(|address| writeln!(f, "{address}"))?;
        self.skipped
            .iter()
            .try_for_each(|range| writeln!(f, "(not searched: {} to {})", range.start, range.end))?;
        if self.more { writeln!(f, "… and more; give a greater --limit") } else { Ok(()) }
    }
}
