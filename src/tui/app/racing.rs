//! Chooses a race and goes between its accesses. At an access, the Race pane takes the place of the Source.

use raconteur_session::Direction;

use super::App;
use crate::tui::panes::Pane;
use crate::tui::panes::report::FIRST_MOMENT_ROW;
use crate::tui::race::Race;
use crate::tui::state::ReportStatus;

impl App {
    /// Goes to the first access of the race at `index`.
    pub(super) fn choose_race(&mut self, index: usize) {
        self.state.chosen_race = Some(index);
        if self.state.moments.is_empty() {
            self.list(Pane::Report).select(FIRST_MOMENT_ROW + index);
        }
        self.has_zoomed = false;
        self.go_to_access(0);
    }

    /// After the last comes the first.
    pub(super) fn choose_next_race(&mut self) {
        match self.state.races.len() {
            0 => self.message = self.why_no_race().into(),
            count => self.choose_race(self.state.chosen_race.map_or(0, |chosen| (chosen + 1) % count)),
        }
    }

    /// Goes to the nearest access that way, or else round to the furthest, so that one key goes back and forth too.
    pub(super) fn follow_race(&mut self, direction: Direction) {
        let Some(race) = self.state.race() else { return self.choose_next_race() };
        let (accesses, current) = (&race.accesses, self.state.current_access());
        let from = current.map_or(self.state.cursor, |index| accesses[index].tick);
        self.go_to_access(match direction {
            Direction::Forward => accesses.iter().position(|it| it.tick > from).unwrap_or(0),
            Direction::Backward => {
                accesses.iter().rposition(|it| it.tick < from).unwrap_or(accesses.len() - 1)
            }
        });
    }

    pub(super) fn go_to_access(&mut self, index: usize) {
        let Some((pid, tick)) = self.state.race().map(|race| (race.pid, race.accesses[index].tick)) else {
            return;
        };
        self.seek_in_process(pid, tick);
        self.show_race();
        self.fit_story_unless_zoomed();
    }

    /// Whether the Race pane is in front of the Source.
    pub(super) fn shows_race(&self) -> bool {
        self.recent.iter().find(|pane| matches!(pane, Pane::Source | Pane::Race)) == Some(&Pane::Race)
    }

    /// It takes the focus only from the Source.
    pub(super) fn show_race(&mut self) {
        let focus = self.focus();
        self.raise(Pane::Race);
        if focus != Pane::Source {
            self.raise(focus);
        }
    }

    /// Brings the pane out at an access, unless the user is stepping in the Source. Anywhere else the Source comes
    /// back, as it does for another frame of the same tick.
    pub(super) fn let_race_follow(&mut self, has_moved: bool) {
        self.choose_race_of_row();
        let access =
            self.state.race().zip(self.state.current_access()).map(|(race, index)| &race.accesses[index]);
        let site = self.state.frame().map(|frame| &frame.site);
        let is_there = access.is_some_and(|access| has_moved || site == Some(&access.site));
        match (is_there, self.focus()) {
            (true, Pane::Source) => {}
            (true, _) => self.show_race(),
            (false, Pane::Race) => self.raise(Pane::Source),
            (false, _) => self.recent.retain(|&pane| pane != Pane::Race),
        }
    }

    /// A row of a table or of the other findings may have led to an access of another race.
    fn choose_race_of_row(&mut self) {
        let state = &self.state;
        let is_here =
            |race: &Race| Some(race.pid) == state.run.pid && race.ticks().any(|tick| tick == state.cursor);
        if matches!(self.focus(), Pane::Table | Pane::Report)
            && state.current_access().is_none()
            && state.current_moment().is_none()
            && let Some(index) = state.races.iter().position(is_here)
        {
            self.state.chosen_race = Some(index);
        }
    }

    fn why_no_race(&self) -> &'static str {
        match self.state.report {
            ReportStatus::Ready(_) => "The report has no race.",
            ReportStatus::Pending => "The report is not ready yet.",
            _ => "Races come with the report: type :report.",
        }
    }
}
