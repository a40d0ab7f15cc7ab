//! What opens on top of the panes.

pub mod help;
pub mod history;
pub mod pane_menu;
pub mod popup;
pub mod prompt;
