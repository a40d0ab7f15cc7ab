//! What a function returned.

use raconteur_core::model::{GuestAddr, Moment};

use super::{Position, Result, Session, SessionError};

impl Session {
    /// What the function at `left` returned, seen at `after`. It is an extra: with no gdb, or for an
    /// inlined function, the answer is `None`.
    pub(super) async fn returned_by(&mut self, left: &Position, after: Moment) -> Result<Option<String>> {
        let frames = self.symbols().frames(left.address, left.tick);
        let is_called = frames
            .last()
            .is_some_and(|outermost| outermost.function == left.function && outermost.path.is_some());
        let Some(function) = self.symbols().symbol_at(left.address, left.tick).filter(|_| is_called) else {
            return Ok(None);
        };
        if let Some(replay) = self.backend.replay() {
            // An exception or a longjmp leaves a function with no value.
            let before = replay.moment(after.tick.back(1));
            let last = self.backend.registers(before, &self.progress).await?.pc;
            let opcode =
                self.symbols().file_bytes(raconteur_core::model::AddrRange::new(last, 2), after.tick);
            if !matches!(opcode, Some([0xc3, ..] | [0xf3, 0xc3])) {
                return Ok(None);
            }
        }
        match self.return_value(function.range.start, after).await {
            Err(SessionError::Gdb(_) | SessionError::Invalid(_)) => Ok(None),
            other => other,
        }
    }

    /// The value that the function at `entry` has in the return registers at `at`, if its type is
    /// known and is a scalar.
    pub(super) async fn return_value(&mut self, entry: GuestAddr, at: Moment) -> Result<Option<String>> {
        let Some(name) = self.symbols().frames(entry, at.tick).pop().and_then(|frame| frame.function) else {
            return Ok(None);
        };
        let scope = self.backend.scope(at, 0, &self.progress).await?;
        self.inspector(scope).await?.return_value(scope, &name, entry).await
    }
}
