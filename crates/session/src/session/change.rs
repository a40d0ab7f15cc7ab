//! Changing a live process.

use raconteur_core::model::GuestAddr;
use raconteur_core::prose::counted;

use super::{Memory, RegisterValues, Result, Session, SessionError, Viewpoint};

impl Session {
    /// Writes to a live process's memory, and reads it back.
    pub async fn write_memory(&mut self, address: GuestAddr, bytes: &[u8]) -> Result<Memory> {
        self.check_writable()?;
        let inspector = self.backend.inspector(self.position.tick, &self.progress).await?;
        inspector.write_memory(address, bytes).await?;
        self.narrate(self.position.tick, format!("Wrote {} at {address}.", counted(bytes.len(), "byte")));
        self.read_memory(address, bytes.len() as u64).await
    }

    /// Sets a register of a live process's selected thread to the value of an expression.
    pub async fn write_register(&mut self, name: &str, value: &str) -> Result<RegisterValues> {
        self.check_writable()?;
        let name = name.strip_prefix('$').unwrap_or(name);
        if self.registers(None).await?.registers.get(name).is_none() {
            bail!("there is no register `{name}`; `registers` lists them");
        }
        let value = self.address_of(value, Viewpoint::default()).await?;
        self.evaluate(&format!("${name} = {value}"), Viewpoint::new(Some(0), None)).await?;
        self.position = self.locate(self.position.moment(), None).await?;
        self.narrate(self.position.tick, format!("Set {name} to {value}."));
        self.registers(None).await
    }

    fn check_writable(&self) -> Result<()> {
        if self.capabilities().write {
            return Ok(());
        }
        Err(SessionError::Unsupported(
            "only a live process can be changed; reach one with --attach or --remote".into(),
        ))
    }
}
