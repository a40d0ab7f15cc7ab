//! Vector state in the one layout that traces use. Processors place its components differently.

use std::arch::x86_64::__cpuid_count;
use std::ops::Range;
use std::sync::LazyLock;

/// The leaf of `cpuid` that describes the components.
pub const XSAVE_LEAF: u32 = 0xd;
/// x87, SSE and AVX, as bits of XCR0.
pub const V3_COMPONENTS: u64 = 0b111;
/// Those and the three of AVX-512.
pub const KNOWN_COMPONENTS: u64 = 0b1110_0111;

/// Where the header says which components hold anything but their initial value.
pub const IN_USE_OFFSET: usize = 512;
/// The x87 and SSE registers. The rest of the first 512 bytes belongs to software.
const LEGACY: Range<usize> = 0..416;
/// The last x87 instruction and operand, which would give away code cache addresses.
pub const X87_POINTERS: Range<usize> = 8..24;
const HEADER_END: usize = 576;

const XMM: usize = 160;
const YMM_HIGH: usize = 576;
const OPMASKS: usize = 1088;
const ZMM_HIGH: usize = 1152;
const ZMM_16_UP: usize = 1664;
/// The number, portable offset and size of each component after the header (Intel SDM 1, 13.5).
const EXTENDED: [(u32, usize, usize); 4] =
    [(2, YMM_HIGH, 256), (5, OPMASKS, 64), (6, ZMM_HIGH, 512), (7, ZMM_16_UP, 1024)];

/// `cpuid` leaves a virtual machine, so ask once.
static HOST_OFFSETS: LazyLock<[usize; 4]> =
    LazyLock::new(|| EXTENDED.map(|(number, ..)| __cpuid_count(XSAVE_LEAF, number).ebx as usize));
pub fn host_components() -> u64 {
    match (is_x86_feature_detected!("avx512f"), is_x86_feature_detected!("avx")) {
        (true, _) => KNOWN_COMPONENTS,
        (_, true) => V3_COMPONENTS,
        _ => 0b11,
    }
}

/// The host offset, portable offset and size of each extended component among `components`.
fn placed(components: u64) -> impl Iterator<Item = (usize, usize, usize)> {
    let present = components & host_components();
    let numbered = EXTENDED.into_iter().zip(*HOST_OFFSETS);
    numbered
        .filter(move |((number, ..), _)| present >> number & 1 != 0)
        .map(|((_, portable, size), host)| (host, portable, size))
}

/// The bytes that `xsave` of these components needs on this processor.
pub fn size(components: u64) -> u32 {
    placed(components).map(|(host, _, size)| host + size).fold(HEADER_END, usize::max) as u32
}

/// Converts what ptrace gives. Unused components are zeros.
pub fn to_portable(area: &[u8]) -> Vec<u8> {
    let in_use = u64::from(area[IN_USE_OFFSET]) & KNOWN_COMPONENTS;
    let len =
        placed(KNOWN_COMPONENTS).map(|(_, portable, size)| portable + size).fold(HEADER_END, usize::max);
    let mut state = vec![0; len];
    state[LEGACY].copy_from_slice(&area[LEGACY]);
    state[X87_POINTERS].fill(0);
    state[IN_USE_OFFSET] = in_use as u8;
    for (host, portable, size) in placed(in_use) {
        state[portable..][..size].copy_from_slice(&area[host..][..size]);
    }
    state
}

/// Replaces the known components of `area`, which ptrace gave. `None` if `state` is malformed.
pub fn load_portable(area: &mut [u8], state: &[u8]) -> Option<()> {
    let in_use = u64::from(*state.get(IN_USE_OFFSET)?) & host_components();
    area[LEGACY].copy_from_slice(&state[LEGACY]);
    // The kernel takes MXCSR only along with the SSE registers, so always give those.
    area[IN_USE_OFFSET] = in_use as u8 | 0b11;
    for (host, portable, size) in placed(in_use) {
        area[host..][..size].copy_from_slice(state.get(portable..portable + size)?);
    }
    Some(())
}

/// Register zmm`number` of a portable state; xmm and ymm are its first bytes.
pub fn vector_register(state: &[u8], number: usize) -> [u8; 64] {
    let parts: &[(usize, usize)] =
        if number < 16 { &[(XMM, 16), (YMM_HIGH, 16), (ZMM_HIGH, 32)] } else { &[(ZMM_16_UP, 64)] };
    let bytes =
        parts.iter().flat_map(|&(base, size)| state.iter().skip(base + number % 16 * size).take(size));
    let mut register = [0; 64];
    register.iter_mut().zip(bytes).for_each(|(to, from)| *to = *from);
    register
}

/// Register k`number` of a portable state.
pub fn mask_register(state: &[u8], number: usize) -> u64 {
    let bytes = state.get(OPMASKS + number * 8..).and_then(|rest| rest.first_chunk());
    bytes.map_or(0, |bytes| u64::from_le_bytes(*bytes))
}
