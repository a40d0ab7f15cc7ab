//! Questions compiled into the replay. Probes never change the ticks or what the program sees.

mod functions;
mod scan;
mod selective;
mod shadow;
mod watches;

pub use functions::FunctionMap;
pub use scan::{Scan, Subject};
pub use shadow::ShadowStacks;
pub use watches::WIDEST_FILTERED_ACCESS;
