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
        let saved = (kept.breakpoints.clone(), kept.skips.clone());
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
        (list.file, list.saved) = (Some(file), saved);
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
    pub fn keep_watch_expression(&mut self, expression: String, is_watched: bool) -> Result<()> {
        let Ok(file) = self.kept_file() else { return Ok(()) };
        file.change(|kept| {
            kept.watch_expressions.retain(|other| *other != expression);
            kept.watch_expressions.extend(is_watched.then_some(expression));
        })
    }

    /// A failure is told, and does not undo the change.
    pub(super) fn save_breakpoints(&mut self) {
        let list = &mut self.breakpoints;
        let Some(file) = &list.file else { return };
        let now = (list.specs(), list.skips.clone());
        let saving = file.change(|kept| {
            apply_changes(&mut kept.breakpoints, &list.saved.0, &now.0);
            apply_changes(&mut kept.skips, &list.saved.1, &now.1);
        });
        match saving {
            Ok(()) => list.saved = now,
            Err(error) => self
                .narrate(self.position.tick, format!("The breakpoints last for this session only: {error}.")),
        }
    }

    fn kept_file(&self) -> Result<KeptFile> {
        Ok(KeptFile::of(self.replay("keeping breakpoints")?.trace()))
    }
}

/// Does to `kept` what turned `before` into `now`. Another session on the trace may have changed it too.
fn apply_changes<T: Clone + PartialEq>(kept: &mut Vec<T>, before: &[T], now: &[T]) {
    kept.retain(|item| now.contains(item) || !before.contains(item));
    let added: Vec<T> =
        now.iter().filter(|item| !before.contains(item) && !kept.contains(item)).cloned().collect();
    kept.extend(added);
}
