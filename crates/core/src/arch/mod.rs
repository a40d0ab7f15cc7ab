//! What is particular to x86-64.

mod decoded;

pub use decoded::{Decoded, LONGEST_INSTRUCTION, Touch, gpr_of};
