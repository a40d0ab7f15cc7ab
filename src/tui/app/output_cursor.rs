//! The cursor in the program's output: by word, by character and by search.

use std::ops::Range;

use raconteur_core::model::Tick;
use raconteur_session::{Direction, OutputLine};

use super::App;
use crate::tui::appearance::colours;
use crate::tui::jobs::{UiRequest, WhySubject};
use crate::tui::panes::{Pane, output, source};

impl App {
    fn selected_output(&self) -> usize {
        self.selected_index(Pane::Output).min(self.state.run.output.len().saturating_sub(1))
    }

    pub(super) fn selected_character(&self) -> Option<WhySubject> {
        let glyphs = output::glyphs(&self.state, self.selected_output());
        let byte = glyphs.get(output::cursor(&self.state, &glyphs))?.offset;
        Some(WhySubject::Printed { line: self.state.run.output_before + self.selected_output(), byte })
    }

    pub(super) fn move_by_word(&mut self, direction: Direction) {
        let glyphs = output::glyphs(&self.state, self.selected_output());
        let at = output::cursor(&self.state, &glyphs);
        let mut starts = output::words(&glyphs).into_iter().map(|word| word.start);
        let next = match direction {
            Direction::Forward => starts.find(|&start| start > at),
            Direction::Backward => starts.rfind(|&start| start < at),
        };
        self.state.output_column = next.or(self.state.output_column);
    }

    pub(super) fn move_by_character(&mut self, characters: isize) {
        self.raise(Pane::Output);
        let at = output::cursor(&self.state, &output::glyphs(&self.state, self.selected_output()));
        self.state.output_column = Some(at.saturating_add_signed(characters));
    }

    /// Goes to the next match after the cursor, and round to the first. With nothing, it repeats the last search.
    pub(super) fn search_output(&mut self, wanted: String) {
        let is_repeated = wanted.is_empty();
        if !is_repeated {
            self.state.search = wanted;
        }
        let (state, from) = (&self.state, self.selected_output());
        let (lines, at) = (&state.run.output, output::cursor(state, &output::glyphs(state, from)));
        let in_line = |passed: usize| {
            let index = (from + passed).checked_rem(lines.len())?;
            let shown = colours::plain(&lines[index].text);
            let starts = source::find_all(&shown, &state.search).into_iter();
            let mut columns = starts.map(|start| shown[..start].chars().count());
            Some((index, columns.find(|&column| passed > 0 || !is_repeated || column > at)?))
        };
        match (0..=lines.len()).find_map(in_line) {
            Some((index, column)) => {
                self.state.output_column = Some(column);
                self.list(Pane::Output).center(index);
            }
            None => {
                let part = if state.run.output_before > 0 { "lines that are listed" } else { "output" };
                self.message = format!("“{}” is not in the {part}.", state.search);
            }
        }
    }

    /// Selects the last line that is printed by now, unless the user is reading the output. The run opens at
    /// its last line of the user's, and what a buffer holds then is written later, so there it is the very last.
    pub(super) fn let_output_follow(&mut self) {
        if self.focus() != Pane::Output || !self.lists.contains_key(&Pane::Output) {
            let (state, has_moved) = (&self.state, self.schedule.has_settled);
            let printed = state.run.output.partition_point(|line| !has_moved || state.has_printed(line));
            self.list(Pane::Output).select(printed.saturating_sub(1));
        }
    }

    /// The numbers of the lines around the selection, if the output shows.
    pub(super) fn output_in_view(&self) -> Option<Range<usize>> {
        /// More than a screen holds.
        const PAGE: usize = 200;
        let run = &self.state.run;
        let first = run.output_before + (self.selected_output() / PAGE).saturating_sub(1) * PAGE;
        let is_wanted =
            run.replays_quickly && !run.output.is_empty() && !self.area_of(Pane::Output).is_empty();
        is_wanted.then_some(first..first + 3 * PAGE)
    }

    pub(super) fn take_printed_ticks(&mut self, first: usize, ticks: Vec<Tick>) {
        let lines = self.state.run.output.iter_mut().skip(first.saturating_sub(self.state.run.output_before));
        lines.zip(ticks).for_each(|(line, tick)| line.tick = tick);
    }

    pub(super) fn wants_earlier_output(&self) -> bool {
        self.focus() == Pane::Output && self.selected_output() == 0 && self.state.run.output_before > 0
    }

    pub(super) fn ask_for_earlier_output(&mut self) {
        self.request(UiRequest::OutputBefore(self.state.run.output_before));
    }

    pub(super) fn add_output_before(&mut self, number: usize, lines: Vec<OutputLine>) {
        let (selected, count, run) = (self.selected_output(), lines.len(), &mut self.state.run);
        // A held key asks for the same lines twice.
        if number == run.output_before {
            run.output.splice(..0, lines);
            run.output_before -= count;
            self.list(Pane::Output).center(selected + count);
        }
    }
}
