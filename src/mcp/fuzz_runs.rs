//! The fuzzing that agents have started. It goes on between their calls, and ends with the server.

use std::hash::{BuildHasher, RandomState};
use std::sync::{Arc, Mutex};

use super::reply::{Result, ToolError};
use crate::sync::lock;
use crate::triage::{FuzzOptions, FuzzRun, fuzz};

const MAX_RUNNING: usize = 4;
/// Those that have ended can still be polled, up to this many in all.
const MAX_REMEMBERED: usize = 64;

/// Each with its id, oldest first.
#[derive(Default)]
pub struct FuzzRuns(Mutex<Vec<(String, Arc<FuzzRun>)>>);

impl FuzzRuns {
    /// Gives the id. It is random, so that one from before a restart names no other run.
    pub fn start(&self, options: FuzzOptions) -> Result<String> {
        let mut runs = lock(&self.0);
        let running: Vec<_> =
            runs.iter().filter(|(_, run)| !run.has_ended()).map(|(id, _)| id.as_str()).collect();
        if running.len() >= MAX_RUNNING {
            let advice = format!("end one with fuzz_stop: {}", running.join(", "));
            return Err(ToolError(format!("the limit of {MAX_RUNNING} runs is reached; {advice}")));
        }
        if runs.len() >= MAX_REMEMBERED
            && let Some(oldest) = runs.iter().position(|(_, run)| run.has_ended())
        {
            runs.remove(oldest);
        }
        let id = format!("f{:08x}", RandomState::new().hash_one(&options.db) as u32);
        runs.push((id.clone(), fuzz(options)?.into()));
        Ok(id)
    }

    pub fn get(&self, id: &str) -> Result<Arc<FuzzRun>> {
        let run = lock(&self.0).iter().find(|(own, _)| own == id).map(|(_, run)| run.clone());
        let advice = "fuzz_start gives an id, and findings lists what was found";
        run.ok_or_else(|| ToolError(format!("there is no fuzzing {id:?}; {advice}")))
    }

    pub async fn stop_all(&self) {
        let runs = std::mem::take(&mut *lock(&self.0));
        runs.iter().for_each(|(_, run)| run.stop());
        for (_, run) in runs {
            run.ended().await;
        }
    }
}
