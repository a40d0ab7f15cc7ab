//! Disassembly and raw memory.

use base64::prelude::{BASE64_STANDARD, Engine};
use raconteur_core::model::{GuestAddr, PAGE_SIZE, innermost_user_frame};
use raconteur_core::{Error, Result};
use raconteur_session::Instruction;
use serde::Deserialize;
use serde_json::{Value as Json, json};

use super::debuggee::Debuggee;

/// The session's limits.
const MAX_INSTRUCTIONS: usize = 10_000;
const MAX_BYTES: u64 = 1 << 20;
/// Compilers align functions to at most a cache line.
const MAX_PADDING: u64 = 64;

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Disassemble {
    memory_reference: String,
    offset: Option<i64>,
    instruction_offset: Option<i32>,
    instruction_count: u32,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct ReadMemory {
    memory_reference: String,
    offset: Option<i64>,
    count: u64,
}

pub fn address_of(reference: &str, offset: Option<i64>) -> Result<GuestAddr> {
    let base = GuestAddr::from_hex(reference).or_else(|| reference.parse().ok().map(GuestAddr));
    let base =
        base.ok_or_else(|| Error::invalid(format!("`{reference}` is no address; give one like 0x1f40")))?;
    Ok(base + offset.unwrap_or(0).cast_unsigned())
}

impl Debuggee {
    /// The protocol wants just as many as were asked for, so those that cannot be read are made up, a byte each.
    pub async fn disassemble(&mut self, asked: Disassemble) -> Result<Json> {
        let address = address_of(&asked.memory_reference, asked.offset)?;
        let first = i64::from(asked.instruction_offset.unwrap_or(0));
        let wanted = first..first + i64::from(asked.instruction_count);
        let (before, after) = ((-wanted.start).max(0) as usize, wanted.end.max(0) as usize);
        if before + after > MAX_INSTRUCTIONS {
            return Err(Error::invalid("at most 10000 instructions are decoded at once; ask for fewer"));
        }
        let earlier = self.instructions_before(address, before).await?;
        let later = self.session.disassemble(address, 0, after).await?.instructions;
        let start = earlier.first().map_or(address, |it| it.address);
        let end = later.last().map_or(address, |it| it.address + it.bytes.len() as u64 / 2);
        let (lowest, known) = (-(earlier.len() as i64), [earlier, later].concat());
        let row = |number: i64| {
            let index = number - lowest;
            let filler = match usize::try_from(index).map(|index| known.get(index)) {
                Ok(Some(instruction)) => return self.instruction(instruction),
                Ok(None) => end + (index as u64 - known.len() as u64),
                Err(_) => start + index.cast_unsigned(),
            };
            json!({"address": filler, "instruction": "??", "presentationHint": "invalid"})
        };
        Ok(json!({"instructions": wanted.map(row).collect::<Json>()}))
    }

    /// At least `count`, if there are so many. Instructions are decoded forward, so it goes back by whole functions.
    async fn instructions_before(&mut self, address: GuestAddr, count: usize) -> Result<Vec<Instruction>> {
        let mut found = self.session.disassemble(address, count, 0).await?.instructions;
        while found.len() < count {
            let (end, tick) = (found.first().map_or(address, |it| it.address), self.session.position().tick);
            let symbol_at = |gap| self.session.symbols().symbol_at(GuestAddr(end.0.checked_sub(gap)?), tick);
            let Some(start) = (1..=MAX_PADDING).find_map(symbol_at).map(|it| it.range.start) else { break };
            let most = (end.offset_from(start) as usize).min(MAX_INSTRUCTIONS);
            let mut function = self.session.disassemble(start, 0, most).await?.instructions;
            function.retain(|it| it.address < end);
            if function.is_empty() || function.len() == MAX_INSTRUCTIONS {
                break;
            }
            found.splice(..0, function);
        }
        Ok(found)
    }

    fn instruction(&mut self, instruction: &Instruction) -> Json {
        let Instruction { address, bytes, text, target, symbol, .. } = instruction;
        let frames = self.session.symbols().frames(*address, self.session.position().tick);
        let frame = innermost_user_frame(&frames);
        let source = frame.and_then(|frame| self.source_of(frame));
        let line = frame.and_then(|frame| frame.line).filter(|_| source.is_some());
        json!({
            "address": address, "instructionBytes": bytes, "symbol": symbol,
            "instruction": target.as_ref().map_or(text.clone(), |target| format!("{text}  <{target}>")),
            "location": source, "line": line.map(|line| self.editor.line_out(line)),
        })
    }

    pub async fn read_memory(&mut self, asked: ReadMemory) -> Result<Json> {
        let address = address_of(&asked.memory_reference, asked.offset)?;
        let bytes = match self.session.read_memory(address, asked.count).await {
            Err(Error::Invalid(_)) if asked.count <= MAX_BYTES => Vec::new(),
            read => read?.bytes,
        };
        // The next page may be readable again.
        let end = address + bytes.len() as u64;
        let unreadable = (asked.count - bytes.len() as u64).min(PAGE_SIZE - end.0 % PAGE_SIZE);
        Ok(json!({"address": address, "data": BASE64_STANDARD.encode(bytes), "unreadableBytes": unreadable}))
    }
}
