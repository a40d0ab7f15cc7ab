//! The environment and the auxiliary vector of a stream, whether it begins with an exec or with a snapshot.

use serde::{Deserialize, Serialize};

use super::error::Result;
use super::{Cause, Effect, Event, StreamId, Trace};

/// What the kernel gave the program at its exec. It may have overwritten its own copy since. It is a part of the stored
/// format.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct ProgramStart {
    pub auxv: Vec<u8>,
    /// Each is `NAME=value`. It tells `pack` what the secrets are.
    pub environment: Vec<Vec<u8>>,
}

/// What the program of a stream was given at its exec.
pub(super) fn program_start(trace: &Trace, stream: StreamId) -> Result<ProgramStart> {
    if let Some(first) = trace.first_snapshot(stream) {
        return Ok(trace.snapshot(&first)?.program);
    }
    let start = trace.lineage(stream)?.next_event()?;
    let program = start.as_ref().and_then(|start| match &start.cause {
        Cause::Start { auxv } => {
            let environment = environment(start)?.into_iter().map(<[u8]>::to_vec).collect();
            Some(ProgramStart { auxv: auxv.clone(), environment })
        }
        _ => None,
    });
    program.ok_or_else(|| trace.journal().damaged(format!("stream {} has no initial stack", stream.0)))
}

/// Each `NAME=value` on the initial stack: argc, then two lists of pointers that end in null
/// (System V ABI, 3.4.1).
fn environment(start: &Event) -> Option<Vec<&[u8]>> {
    let sp = start.effects.iter().find_map(|effect| match effect {
        Effect::Registers(registers) => Some(registers.sp()),
        _ => None,
    })?;
    let stack = start.effects.iter().find_map(|effect| match effect {
        Effect::Write { addr, bytes } => {
            bytes.get(sp.0.checked_sub(addr.0)? as usize..).filter(|rest| !rest.is_empty())
        }
        _ => None,
    })?;
    let words = stack.as_chunks().0.iter().map(|word| u64::from_le_bytes(*word));
    let pointers = words.skip(1).skip_while(|&word| word != 0).skip(1).take_while(|&word| word != 0);
    pointers.map(|at| stack.get(at.checked_sub(sp.0)? as usize..)?.split(|&byte| byte == 0).next()).collect()
}
