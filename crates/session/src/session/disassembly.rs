//! Instructions, decoded from the program's memory as it is at the position.

use std::fmt::{self, Display};

use raconteur_core::arch::{Decoded, LONGEST_INSTRUCTION};
use raconteur_core::model::{AddrRange, GuestAddr, Site, Tick, innermost_user_frame};
use raconteur_core::prose::{counted, hex};
use raconteur_core::symbols::SymbolKind;
use schemars::JsonSchema;
use serde::Serialize;

use super::{Answer, Result, Session, Viewpoint};

const MAX_INSTRUCTIONS: usize = 10_000;
/// From how far back a function's start is used to find where instructions begin.
const MAX_RUN_UP: u64 = 64 << 10;

/// A run of instructions.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, JsonSchema)]
#[non_exhaustive]
pub struct Disassembly {
    /// The instruction that was asked about.
    pub address: GuestAddr,
    /// In order of address. Empty if the memory cannot be read.
    pub instructions: Vec<Instruction>,
}

/// One instruction.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, JsonSchema)]
#[non_exhaustive]
pub struct Instruction {
    /// Its first byte.
    pub address: GuestAddr,
    /// Its bytes, in hex.
    pub bytes: String,
    /// In Intel's syntax.
    pub text: String,
    /// The symbol that it calls, jumps to or refers to.
    pub target: Option<String>,
    /// The function that holds it, with the offset.
    pub symbol: Option<String>,
    /// Its line, or its offset in its module.
    pub site: Option<Site>,
}

impl Session {
    /// Up to `before` instructions before `address`, and `count` from it on. It needs no gdb.
    pub async fn disassemble(
        &mut self,
        address: GuestAddr,
        before: usize,
        count: usize,
    ) -> Result<Disassembly> {
        self.disassemble_at(self.position.tick, address, before, count).await
    }

    /// A function's first instruction, prologue and all, or else a location's first.
    pub(super) async fn code_address(&mut self, location: &str) -> Result<GuestAddr> {
        let symbols = self.symbols().lookup(location);
        match symbols.iter().find(|symbol| symbol.kind == SymbolKind::Function) {
            Some(function) => Ok(function.range.start),
            None if location.starts_with(['*', '$']) || location.starts_with("0x") => {
                self.address_of(location.strip_prefix('*').unwrap_or(location), Viewpoint::default()).await
            }
            None => {
                let points = self.resolve(location, None).await?;
                Ok(points.iter().map(|point| point.address).min().unwrap_or_default())
            }
        }
    }

    pub(super) async fn disassemble_at(
        &mut self,
        tick: Tick,
        address: GuestAddr,
        before: usize,
        count: usize,
    ) -> Result<Disassembly> {
        if before.saturating_add(count) > MAX_INSTRUCTIONS {
            bail!("at most 10000 instructions are decoded at once; ask for fewer");
        }
        let function =
            self.symbols().symbol_at(address, tick).map(|symbol| address.offset_from(symbol.range.start));
        let run_up =
            function.filter(|&offset| offset <= MAX_RUN_UP).unwrap_or((before * LONGEST_INSTRUCTION) as u64);
        let lead = AddrRange { start: GuestAddr(address.0.saturating_sub(run_up)), end: address };
        let lead_bytes = self.backend.read_memory(tick, lead, &self.progress).await?;
        let mut decoded = leading_up_to(&lead_bytes, lead);
        decoded.drain(..decoded.len().saturating_sub(before));
        let rest = AddrRange::new(address, (count * LONGEST_INSTRUCTION) as u64);
        let rest_bytes = self.backend.read_memory(tick, rest, &self.progress).await?;
        decoded.extend(decode(&rest_bytes, address).take(count));

        let describe = |(instruction, bytes): (Decoded, &[u8])| {
            let (address, target) =
                (instruction.pc(), instruction.pc_relative_address().unwrap_or(instruction.target()));
            Instruction {
                address,
                bytes: hex(bytes),
                text: instruction.listing(),
                target: self.name_address(target, tick),
                symbol: self.name_address(address, tick),
                site: innermost_user_frame(&self.symbols().frames(address, tick))
                    .map(|frame| frame.site.clone()),
            }
        };
        Ok(Disassembly { address, instructions: decoded.into_iter().map(describe).collect() })
    }
}

fn decode(bytes: &[u8], address: GuestAddr) -> impl Iterator<Item = (Decoded, &[u8])> {
    Decoded::all(bytes, address).map(move |instruction| {
        let offset = |place: GuestAddr| place.0.wrapping_sub(address.0) as usize;
        let own = &bytes[offset(instruction.pc())..offset(instruction.next_pc())];
        (instruction, own)
    })
}

/// Instructions cannot be decoded backward, so this tries each start until one ends exactly.
fn leading_up_to(bytes: &[u8], range: AddrRange) -> Vec<(Decoded, &[u8])> {
    if bytes.len() as u64 != range.len() {
        return Vec::new();
    }
    let from = |skip: usize| decode(&bytes[skip..], range.start + skip as u64).collect::<Vec<_>>();
    let mut runs = (0..bytes.len().min(2 * LONGEST_INSTRUCTION)).map(from);
    runs.find(|run| run.iter().all(|(instruction, _)| instruction.is_known())).unwrap_or_default()
}

impl Answer for Disassembly {
    fn sentence(&self) -> String {
        let (address, decoded) = (self.address, counted(self.instructions.len(), "instruction"));
        match self.instructions.iter().find(|instruction| instruction.address == address) {
            Some(asked) => format!("Decoded {decoded}; the one at {address} is `{}`.", asked.text),
            None => format!("There is no code to read at {address}."),
        }
    }
}

impl Display for Disassembly {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        for Instruction { address, text, target, site, .. } in &self.instructions {
            let arrow = if *address == self.address { "=>" } else { "  " };
            let target = target.as_ref().map_or_else(String::new, |target| format!("  <{target}>"));
            writeln!(f, "{arrow} {address}  {:<20} {text}{target}", site.as_ref().map_or("", Site::as_str))?;
        }
        Ok(())
    }
}
