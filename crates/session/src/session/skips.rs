//! The functions and files that `step` passes over.

use super::{Breakpoints, Result, Session};

impl Session {
    /// Makes `step` and `rstep` pass over a function or a source file, by default the selected frame's function,
    /// and over all that it calls.
    pub fn skip(&mut self, name: Option<&str>) -> Result<Breakpoints> {
        self.replay("`skip`")?;
        let Some(name) = name.or(self.position.function.as_deref()).map(str::to_owned) else {
            bail!("this frame's function has no name; give a function or a file");
        };
        let symbols = self.symbols();
        let is_file = symbols.user_source_files().iter().any(|path| path.ends_with(&name));
        if !is_file && symbols.lookup(&name).is_empty() && symbols.inlined_copies(&name).is_empty() {
            bail!(
                "`{name}` is none of the program's functions or source files; `lookup_symbol` finds a function"
            );
        }
        self.narrate(self.position.tick, format!("Steps now pass over {name}."));
        if !self.breakpoints.skips.contains(&name) {
            self.breakpoints.skips.push(name);
        }
        self.save_breakpoints();
        Ok(self.breakpoints())
    }

    /// Undoes one [`Session::skip`], or all.
    pub fn unskip(&mut self, name: Option<&str>) -> Result<Breakpoints> {
        let skips = &mut self.breakpoints.skips;
        let removed: Vec<_> = skips.extract_if(.., |skip| name.is_none_or(|name| name == skip)).collect();
        let sentence = match name {
            Some(name) if removed.is_empty() => bail!("`{name}` is not skipped; `breakpoints` lists what is"),
            Some(name) => format!("Steps enter {name} again."),
            None => "Steps pass over none of the user's code now.".to_owned(),
        };
        self.narrate(self.position.tick, sentence);
        self.save_breakpoints();
        Ok(self.breakpoints())
    }
}
