//! The share of a step's weight that each kind of dependence passes on.
//!
//! A wrong value is more often made from a wrong value than read from a wrong place, or let through by a wrong
//! test. A library is taken to be right, so it passes on nearly all: what counts is what it was given.

use raconteur_core::timeline::COUNTED_BRANCHES;

use super::graph::NodeKind;

/// Below 1, so that of two copies the nearer is the heavier.
pub const COPY: f32 = 0.999;
/// The size that a chunk was asked for with, or the arguments of a syscall.
pub const REQUEST: f32 = 0.3;
/// The bytes that a vector instruction compared, of which few may have mattered.
pub const BLURRED: f32 = 0.8;
/// A want that is lighter is dropped.
pub const LEAST_WEIGHT: f32 = 0.02;

/// Each of `count` operands.
pub fn operand(count: usize, is_user: bool) -> f32 {
    match count {
        0 | 1 => COPY,
        _ if is_user => 0.9,
        _ => 0.96,
    }
}

pub fn address(is_user: bool) -> f32 {
    if is_user { 0.5 } else { 0.7 }
}

/// The branch that let a step of this kind run. A constant is explained by nothing else.
pub fn control(kind: NodeKind, is_user: bool) -> f32 {
    match kind {
        NodeKind::Constant => 0.9,
        NodeKind::Call if is_user => 0.85,
        NodeKind::Call => COPY,
        NodeKind::Branch if is_user => 0.7,
        NodeKind::Branch => 0.85,
        _ => 0.5,
    }
}

/// Whether a branch that has gone this way and the other so often has done something out of the ordinary.
pub fn is_unusual(this_way: usize, other_way: usize) -> bool {
    this_way <= 2 || this_way * 3 <= other_way
}

/// What a branch keeps of the weight that reaches it, by how often it has gone this way and the other.
/// One that always goes this way, such as a test for errors, decided little.
pub fn branch(this_way: usize, other_way: usize) -> f32 {
    match (this_way, other_way) {
        (0..=1, _) => 1.0,
        (_, 0) => 0.5,
        _ if this_way >= COUNTED_BRANCHES.into() => 0.8,
        _ => 0.9,
    }
}
