//! Registers and memory, for backends that have no way to them but gdb.

use raconteur_core::Result;
use raconteur_core::arch::PC_NAME;
use raconteur_core::model::{AddrRange, GuestAddr, Registers, ThreadId, Tick};
use raconteur_core::prose::hex;

use super::{Inspector, Scope};
use crate::gdb::{Command, GdbError, MiValue, UserText};

impl Inspector {
    pub(in crate::backend) async fn registers(&mut self, thread: ThreadId) -> Result<Registers> {
        let names = self.ask(Command::new("-data-list-register-names")).await?.fields;
        let names: Vec<_> = names.list("register-names").iter().filter_map(MiValue::as_text).collect();
        let innermost = Scope { tick: Tick::ZERO, thread, level: 0 };
        let command = self.in_scope("-data-list-register-values", innermost).word("--skip-unavailable x");
        let values = self.ask(command).await?.fields;
        let value = |name: &str| {
            let number = names.iter().position(|&known| known == name)?;
            let mut entries = values.tuples("register-values");
            entries.find(|entry| entry.number("number") == Some(number))?.address("value")
        };
        Ok(Registers::from_names(|name| Some(value(name)?.0)).ok_or(GdbError::Unexpected(PC_NAME))?)
    }

    /// The bytes of `range`, up to the first that cannot be read.
    pub(in crate::backend) async fn read_memory(&mut self, range: AddrRange) -> Result<Vec<u8>> {
        let command = Command::new("-data-read-memory-bytes").number(range.start.0).number(range.len());
        let reply = self.try_ask(command).await?.unwrap_or_default();
        let mut bytes = Vec::new();
        for block in reply.tuples("memory") {
            if block.address("begin") != Some(range.start + bytes.len() as u64) {
                break;
            }
            let pairs = block.require("contents")?.as_bytes().chunks(2);
            bytes.extend(pairs.map_while(|pair| u8::from_str_radix(str::from_utf8(pair).ok()?, 16).ok()));
        }
        Ok(bytes)
    }

    pub async fn write_memory(&mut self, address: GuestAddr, bytes: &[u8]) -> Result<()> {
        let digits = UserText::new(&hex(bytes))?;
        self.gdb.run(Command::new("-data-write-memory-bytes").number(address.0).text(&digits)).await?;
        Ok(())
    }
}
