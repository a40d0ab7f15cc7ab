//! Keeping breakpoints with the trace. It is asked for, so that a script finds the same session each time it runs.

use raconteur_core::prose::counted;

use super::state::KeptFile;
use super::{Breakpoints, Result, Session};

impl Session {
    /// Sets the breakpoints, watchpoints and skips that were kept with the trace, and from now on keeps every change
    /// to them. The UI does this as it opens.
    pub async fn keep_breakpoints(&mut self) -> Result<Breakpoints> {
        let file = self.kept_file()?;
        if self.breakpoints.file.is_some() {
            return Ok(self.breakpoints());
        }
        let (kept, mut bound) = (file.read()?, Vec::new());
        for spec in kept.breakpoints {
            if !self.breakpoints.specs().contains(&spec) {
                bound.push((self.bind_if_possible(&spec).await?, spec));
            }
        }
        if !bound.is_empty() {
            let sentence = format!("Set the {} kept with the trace.", counted(bound.len(), "breakpoint"));
            self.narrate(self.position.tick, sentence);
        }
        let list = &mut self.breakpoints;
        let is_changed = !list.entries.is_empty() || !list.skips.is_empty();
        bound.into_iter().for_each(|(binding, spec)| _ = list.add(spec, binding));
        let new_skips: Vec<_> = kept.skips.into_iter().filter(|skip| !list.skips.contains(skip)).collect();
        list.skips.extend(new_skips);
        list.file = Some(file);
        if is_changed {
            self.save_breakpoints();
        }
        Ok(self.breakpoints())
    }

    /// The expressions that the UI shows at every stop. A target with no trace keeps none.
    #[doc(hidden)]
    pub fn watch_expressions(&self) -> Result<Vec<String>> {
        self.kept_file().map_or(Ok(Vec::new()), |file| Ok(file.read()?.watch_expressions))
    }

    #[doc(hidden)]
    pub fn set_watch_expressions(&mut self, expressions: Vec<String>) -> Result<()> {
        self.kept_file().map_or(Ok(()), |file| file.change(|kept| kept.watch_expressions = expressions))
    }

    /// A failure is told, and does not undo the change.
    pub(super) fn save_breakpoints(&mut self) {
        let list = &self.breakpoints;
        let Some(file) = &list.file else { return };
        if let Err(error) =
            file.change(|kept| (kept.breakpoints, kept.skips) = (list.specs(), list.skips.clone()))
        {
            self.narrate(self.position.tick, format!("The breakpoints last for this session only: {error}."));
        }
    }

    fn kept_file(&self) -> Result<KeptFile> {
        Ok(KeptFile::of(self.replay("keeping breakpoints")?.trace()))
    }
}
