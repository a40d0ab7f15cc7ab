//! The fingerprint by which a replay knows that it is where the recording was.

use raconteur_core::model::Registers;
use xxhash_rust::xxh3::xxh3_64;

/// Traces store this, so it must never change. The flags are left out, because processors differ
/// in those that an instruction leaves undefined.
pub fn fingerprint(registers: &Registers) -> u32 {
    let mut words = [registers.pc.0.to_le_bytes(); 17];
    for (word, value) in words.iter_mut().zip(registers.gprs) {
        *word = value.to_le_bytes();
    }
    xxh3_64(words.as_flattened()) as u32
}
