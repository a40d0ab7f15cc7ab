//! What is particular to x86-64.

mod data_flow;
mod decoded;
mod operands;

pub use data_flow::{DataFlow, LANES, Word};
pub use decoded::{Decoded, LONGEST_INSTRUCTION, Touch, gpr_of};
pub use operands::{MemoryOperand, RegisterSet};
