//! The mouse: a click selects or goes, a drag scrubs, and the wheel scrolls or zooms.

use crossterm::event::{MouseButton, MouseEvent, MouseEventKind};
use raconteur_session::Direction;
use ratatui::layout::Position;

use super::{App, Overlay};
use crate::tui::chrome;
use crate::tui::panes::{Pane, flame, output, processes, race, source, table, timeline};
use crate::tui::settings::keymap::Action;

const WHEEL_ROWS: isize = 3;

/// The columns of the source pane in which a click sets a breakpoint.
const GUTTER: u16 = 3;

impl App {
    pub(super) fn point(&mut self, mouse: MouseEvent) {
        let at = Position::new(mouse.column, mouse.row);
        match mouse.kind {
            MouseEventKind::Down(MouseButton::Left) => self.click(at),
            MouseEventKind::Drag(MouseButton::Left) => self.drag(at.x),
            MouseEventKind::Up(_) => self.dragging = None,
            MouseEventKind::ScrollUp => self.scroll(at, -WHEEL_ROWS),
            MouseEventKind::ScrollDown => self.scroll(at, WHEEL_ROWS),
            _ => {}
        }
    }

    fn pane_at(&self, at: Position) -> Option<Pane> {
        self.slots().iter().find(|slot| slot.inner().contains(at)).map(|slot| slot.shown)
    }

    fn click(&mut self, at: Position) {
        (self.failure, self.playing) = (None, None);
        if self.overlay.take().is_some() {
            return;
        }
        if let Some((tab, _)) = self.slots().iter().flat_map(chrome::tabs).find(|(_, area)| area.contains(at))
        {
            return self.raise(tab);
        }
        let Some(pane) = self.pane_at(at) else { return };
        self.raise(pane);
        if pane == Pane::Timeline && self.state.run.has_past {
            match timeline::tick_under(&self.view(pane), at.x, at.y) {
                (tick, true) => self.seek(tick),
                _ => self.dragging = Some((at.y, self.state.cursor)),
            }
            return self.drag(at.x);
        }
        if pane == Pane::Race {
            return race::access_under(&self.view(pane), at).into_iter().for_each(|it| self.go_to_access(it));
        }
        let row = self.list(pane).row_on_line(at.y);
        if pane == Pane::Table
            && let Some(column) = table::column_under(&self.view(pane), at.x)
        {
            self.state.table.iter_mut().for_each(|table| table.column = column);
            if row.is_none()
                && at.y == self.area_of(pane).y + table::header(&self.view(pane)).len() as u16 - 1
            {
                self.sort_table();
            }
        }
        let Some(row) = row else { return };
        let margin = if pane.content(&self.state) == Pane::Source { source::margin(&self.state) } else { 0 };
        self.list(pane).select(row);
        match pane {
            Pane::Source | Pane::Disassembly if at.x < self.area_of(pane).x + margin as u16 + GUTTER => {
                drop(self.act(Action::Breakpoint))
            }
            Pane::Flame => {
                let (column, columns) =
                    (flame::column_under(&self.view(pane), at.x), self.view(pane).time_columns());
                let slice = self.state.window.slice(column, columns);
                self.state.flame_tick = Some(slice.first + slice.ticks() / 2);
                self.open_selection();
            }
            Pane::Processes => match processes::link_under(&self.view(pane), row, at.x) {
                Some(link) => self.follow_link(link, pane),
                None => self.open_selection(),
            },
            Pane::Output => {
                let part = self.list(pane).part_on_line(at.y);
                self.state.output_column = output::glyph_under(&self.view(pane), row, part, at.x);
                self.open_selection();
            }
            _ => self.open_selection(),
        }
    }

    /// It goes the way that the mouse does: the cursor may have come to rest far from it.
    fn drag(&mut self, x: u16) {
        let Some((y, last)) = self.dragging else { return };
        let (tick, _) = timeline::tick_under(&self.view(Pane::Timeline), x, y);
        if tick != last {
            self.dragging = Some((y, tick));
            self.scrub_to(tick, if tick < last { Direction::Backward } else { Direction::Forward });
        }
    }

    fn scroll(&mut self, at: Position, rows: isize) {
        match (self.pane_at(at), &mut self.overlay) {
            (_, Some(Overlay::Help { scroll })) => *scroll = scroll.saturating_add_signed(rows),
            (Some(Pane::Timeline), _) => self.zoom(rows < 0),
            (Some(pane), _) => self.move_selection(pane, rows),
            (None, _) => {}
        }
    }
}
