//! Which pane has the focus.

use super::App;
use crate::tui::panes::{PANE_KEYS, Pane};
use crate::tui::settings::keymap::Action;

impl App {
    /// Goes to the pane that has this letter in the menu, or this action.
    pub(super) fn go_to_pane(&mut self, is_chosen: impl Fn(char, Option<Action>) -> bool) {
        let chosen = PANE_KEYS.into_iter().find(|&(_, letter, action)| is_chosen(letter, action));
        let Some((pane, ..)) = chosen else { return };
        if !pane.exists(&self.state) {
            return self.message = format!("There is nothing in {} yet.", pane.name());
        }
        self.disassembly_beside |= pane == Pane::Disassembly;
        self.passing = None;
        self.raise(pane);
    }

    /// Visits every pane that shows, and those of the first rank that are behind a tab. One that
    /// is only passed through goes back behind its tab.
    pub(super) fn cycle_focus(&mut self, forward: bool) {
        const FIRST_RANK: [Pane; 5] =
            [Pane::Report, Pane::Locals, Pane::Narration, Pane::Timeline, Pane::Heap];
        let (left, slots, mut panes) = (self.focus(), self.slots(), Vec::new());
        for slot in &slots {
            panes.extend(slot.tabs.iter().filter(|&&tab| tab == slot.shown || FIRST_RANK.contains(&tab)));
        }
        self.cycle(&panes, forward);
        if let Some((_, covered)) = self.passing.take().filter(|&(passing, _)| passing == left) {
            self.recent.retain(|&pane| pane != left);
            if covered != self.focus() {
                self.recent.retain(|&pane| pane != covered);
                self.recent.insert(1, covered);
            }
        }
        let focus = self.focus();
        let covered = slots.iter().find(|slot| slot.tabs.contains(&focus)).map(|slot| slot.shown);
        let leads = matches!(focus, Pane::Report | Pane::Timeline);
        self.passing = covered.filter(|&covered| covered != focus && !leads).map(|covered| (focus, covered));
    }

    pub(super) fn cycle_tab(&mut self, forward: bool) {
        let slot = self.slots().into_iter().find(|slot| slot.shown == self.focus());
        self.cycle(&slot.map(|slot| slot.tabs).unwrap_or_default(), forward);
    }

    fn cycle(&mut self, panes: &[Pane], forward: bool) {
        if let Some(index) = panes.iter().position(|&pane| pane == self.focus()) {
            self.raise(panes[(index + if forward { 1 } else { panes.len() - 1 }) % panes.len()]);
        }
    }
}
