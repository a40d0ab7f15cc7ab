//! How things appear: themes, highlighting, and text made safe for a terminal.

pub mod colours;
pub mod filter;
pub mod highlight;
pub mod text;
pub mod theme;
