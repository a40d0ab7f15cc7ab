//! All that the layers above the engine know of x86-64: what an instruction does ([`Decoded`]), and the
//! roles of the registers, which are constants and methods of `Gpr` and `Registers`. Those layers name no
//! register and no mnemonic, and do not depend on the decoder's crate.

mod abi;
mod accesses;
mod data_flow;
mod decoded;
mod operands;

pub use abi::*;
pub use accesses::Touch;
pub use data_flow::{BLOCK_POINTERS, DataFlow};
pub use decoded::{Decoded, LONGEST_INSTRUCTION};
pub use operands::{LANES, MemoryOperand, Operand, RegisterSet, VECTOR_REGISTERS, Word, gpr_of};
