//! From a location, as a person writes it, to its instructions, and from those to the lines that they really lie at.

use std::collections::BTreeSet;
use std::path::Path;

use raconteur_core::model::{GuestAddr, Site, StackFrame, Tick};
use raconteur_core::symbols::is_known_as;

use super::{Result, Session, Viewpoint};
use crate::backend::CodePoint;
use crate::backend::stepping::{line_begun_at, statements_at};
use crate::gdb::UserText;

impl Session {
    /// The instructions of a location.
    pub(super) async fn resolve(
        &mut self,
        location: &str,
        condition: Option<&UserText>,
    ) -> Result<Vec<CodePoint>> {
        let location = UserText::new(location)?;
        let location = location.as_str();
        let chosen = self.chosen_implementations(location).await?.pop();
        let spelled = match self.module_offset(location).or(chosen) {
            Some(address) if condition.is_none() => return Ok(vec![CodePoint::always(address)]),
            Some(address) => format!("*{address}"),
            None => self.spell_for_gdb(location),
        };
        let scope = self.scope(Viewpoint::default()).await?;
        let mut found = Vec::new();
        let full_names = self.full_names(location);
        for spelling in if full_names.is_empty() { [spelled].into() } else { full_names } {
            let spelling = UserText::new(&spelling)?;
            let points = self.backend.resolve(scope, &spelling, condition, &self.progress).await;
            found.extend(points.map_err(|error| self.with_near_locations(location, error))?);
        }
        if found.is_empty() {
            bail!("`{location}` has no code; try a line near it, or a function");
        }
        Ok(found)
    }

    /// The user's Rust functions that `name` may mean, since gdb knows those only by their paths.
    fn full_names(&self, name: &str) -> BTreeSet<String> {
        let symbols = self.symbols();
        let found = symbols.lookup(name).into_iter();
        let frames = found.filter_map(|symbol| symbols.frames(symbol.range.start, symbol.alive.start).pop());
        let is_rust = |frame: &StackFrame| frame.path.as_ref().is_some_and(|path| path.ends_with(".rs"));
        frames.filter(|frame| frame.is_user && is_rust(frame)).filter_map(|frame| frame.function).collect()
    }

    /// gdb needs a file's name quoted, a star before an address, and the file of a bare line.
    fn spell_for_gdb(&self, location: &str) -> String {
        let is_line = |text: &str| text.parse::<u32>().is_ok();
        let in_file = match location.rsplit_once(':') {
            Some((file, line)) if is_line(line) && !file.starts_with(['\'', '"']) => Some((file, line)),
            _ => self.position.path.as_deref().filter(|_| is_line(location)).map(|file| (file, location)),
        };
        match in_file {
            Some((file, line)) if file.contains('"') => format!("'{file}':{line}"),
            Some((file, line)) => format!("\"{file}\":{line}"),
            None if location.starts_with("0x") => format!("*{location}"),
            None => location.to_owned(),
        }
    }

    /// A bare line with its file, so that it means the same at any position.
    pub(super) fn absolute_location(&self, location: &str) -> String {
        let file = self.position.path.as_deref().filter(|_| location.parse::<u32>().is_ok());
        file.map_or_else(|| location.to_owned(), |file| format!("{file}:{location}"))
    }

    /// The frames at one instruction of `location`, from the one that it means outward.
    pub(super) fn frames_of_point(&self, location: &str, point: &CodePoint) -> Vec<StackFrame> {
        let modules = self.symbols().modules().filter(|module| module.range.contains(point.address));
        let tick = modules.map(|module| module.alive.start).find(|tick| point.during.contains(tick));
        let tick = tick.unwrap_or(self.position.tick);
        let mut frames = self.symbols().frames(point.address, tick);
        let Some((index, line)) = self.meant_at(location, point.address, tick) else {
            return frames.split_off(frames.iter().position(|frame| frame.is_user).unwrap_or(0));
        };
        let mut frames = frames.split_off(index);
        let meant = &mut frames[0];
        (meant.site, meant.line) =
            (Site::at_line(Path::new(meant.path.as_deref().unwrap_or_default()), line), Some(line));
        frames
    }

    /// Which of the user's frames at `pc` a location means, and the line there. Optimised, one instruction may begin
    /// several statements, of a function and of those that it inlines, and itself belong to none of them.
    /// As in gdb, the line is the one at which a step would stop there.
    pub(super) fn meant_at(&self, location: &str, pc: GuestAddr, tick: Tick) -> Option<(usize, u32)> {
        let (frame, line) = self.named_at(location, pc, tick)?;
        Some((frame, line_begun_at(self.symbols(), (pc, frame), tick).unwrap_or(line)))
    }

    fn named_at(&self, location: &str, pc: GuestAddr, tick: Tick) -> Option<(usize, u32)> {
        let frames = self.symbols().frames(pc, tick);
        let own = frames.iter().enumerate().filter(|(_, frame)| frame.is_user);
        let own = own.filter_map(|(index, frame)| Some((index, frame.line?)));
        let statements = statements_at(self.symbols(), &frames, tick);
        let in_file =
            location.rsplit_once(':').and_then(|(file, line)| Some((file, line.parse::<u32>().ok()?)));
        let Some((file, asked)) = in_file else {
            let is_named = |&(index, _): &(usize, u32)| {
                frames[index].function.as_deref().is_some_and(|function| is_known_as(function, location))
            };
            return statements.into_iter().rev().chain(own).find(is_named);
        };
        let name = Path::new(file.trim_matches(['"', '\''])).file_name();
        let is_at_or_after = |&(index, line): &(usize, u32)| {
            line >= asked
                && frames[index].path.as_deref().is_some_and(|path| Path::new(path).file_name() == name)
        };
        statements.into_iter().chain(own).filter(is_at_or_after).min_by_key(|&(_, line)| line)
    }
}
