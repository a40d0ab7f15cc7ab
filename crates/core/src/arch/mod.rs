//! All that the layers above the engine know of x86-64: what an instruction does ([`Decoded`]), and the
//! roles of the registers, which are constants and methods of `Gpr` and `Registers`. Those layers name no
//! register and no mnemonic, and do not depend on the decoder's crate.

mod abi;
mod accesses;
mod data_flow;
mod decoded;
mod operands;
mod word_updates;

pub use abi::{
    FLAGS_NAME, PC_NAME, RED_ZONE, RETURNED_DOUBLE, RETURNED_FLOAT, RETURNED_INTEGER, SP_NAME, is_canonical,
    is_user_space, may_be_fixed_address, sets_frame_pointer, xsave_offset,
};
pub use accesses::OperandAccess;
pub use data_flow::{BLOCK_POINTERS, DataFlow};
pub use decoded::{Decoded, LONGEST_INSTRUCTION};
pub use operands::{
    LANES, MemoryOperand, Operand, RegisterSet, VECTOR_REGISTERS, Word, gpr_of, main_input_of,
};
pub use word_updates::{WordOperation, WordUpdate};
