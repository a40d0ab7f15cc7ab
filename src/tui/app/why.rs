//! Folds and unfolds the tree of `why`.

use raconteur_session::Why;

use super::App;
use crate::tui::jobs::UiRequest;
use crate::tui::panes::Pane;
use crate::tui::why_tree::{NodeKind, WhyNode, WhyTree};

impl App {
    pub(super) fn show_why(&mut self, tree: WhyTree) {
        self.lists.remove(&Pane::Why);
        self.list(Pane::Why).select(tree.likeliest());
        self.state.why = Some(tree);
        self.raise(Pane::Why);
    }

    pub(super) fn take_reasons(&mut self, index: usize, id: &str, why: Why) {
        // The tree may have changed while the answer was on its way.
        let is_same = self.node(index).is_some_and(|node| node.id.as_deref() == Some(id));
        if let Some(tree) = self.state.why.as_mut().filter(|_| is_same) {
            tree.unfold(index, why);
            self.list(Pane::Why).reveal();
        }
    }

    /// Goes to where the value was made. Finding that unfolds it.
    pub(super) fn open_reason(&mut self, index: usize) {
        match self.node(index).cloned() {
            Some(WhyNode { id: Some(id), is_open: false, kind: NodeKind::Value, .. }) => {
                self.request(UiRequest::Unfold { index, id, goes_there: true })
            }
            Some(node) => {
                self.seek(node.tick);
                self.unfold(index);
            }
            None => {}
        }
    }

    /// Unfolds the selected node, or if it is open selects its first reason.
    pub(super) fn unfold_selected(&mut self) {
        let index = self.selected_index(Pane::Why);
        match self.node(index) {
            Some(WhyNode { is_open: true, .. }) => self.move_selection(Pane::Why, 1),
            Some(WhyNode { id: None, .. }) => self.message = "The trail ends here.".into(),
            _ => self.unfold(index),
        }
    }

    /// Folds the selected node, or if it is folded selects its parent.
    pub(super) fn fold_selected(&mut self) {
        let index = self.selected_index(Pane::Why);
        let Some(tree) = self.state.why.as_mut().filter(|tree| (1..tree.0.len()).contains(&index)) else {
            return;
        };
        match tree.parent(index).filter(|_| !tree.0[index].is_open) {
            Some(parent) => self.list(Pane::Why).select(parent),
            None => tree.fold(index),
        }
    }

    fn unfold(&mut self, index: usize) {
        if let Some(id) = self.node(index).filter(|node| !node.is_open).and_then(|node| node.id.clone()) {
            self.request(UiRequest::Unfold { index, id, goes_there: false });
        }
    }

    fn node(&self, index: usize) -> Option<&WhyNode> {
        self.state.why.as_ref()?.0.get(index)
    }
}
