//! The places that `back` and `forward` return to.

use super::Position;

/// The positions behind and ahead, as in a browser.
#[derive(Default)]
pub struct Visited {
    pub behind: Vec<Position>,
    pub ahead: Vec<Position>,
}

impl Visited {
    pub fn leave(&mut self, left: Position, reached: &Position) {
        if left.tick != reached.tick {
            self.behind.push(left);
            self.ahead.clear();
        }
    }
}
