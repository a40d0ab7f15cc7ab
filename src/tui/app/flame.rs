//! Chooses a call in the flame chart, and zooms to it.

use raconteur_session::{Direction, TickRange};

use super::App;
use crate::tui::panes::{Pane, flame};
use crate::tui::zoom;

impl App {
    pub(super) fn move_by_call(&mut self, calls: isize) {
        let levels = flame::levels(&self.state);
        let Some(level) = levels.get(self.selected_index(Pane::Flame)) else { return };
        let next =
            flame::chosen(&self.state, level).and_then(|index| level.get(index.checked_add_signed(calls)?));
        let middle = next.map(|span| span.range.first + span.range.ticks() / 2);
        self.state.flame_tick = middle.or(self.state.flame_tick);
    }

    pub(super) fn zoom_to_call(&mut self, call: TickRange) {
        self.has_zoomed = true;
        self.state.window = zoom::around(call.first, call.last, self.state.run.overview.ticks);
        self.state.flame_tick = Some(call.first + call.ticks() / 2);
        self.scrub_to(call.first, Direction::Forward);
    }
}
