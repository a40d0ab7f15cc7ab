//! The processor that a recorded program is shown.
//!
//! Only listed features are shown. That hides the ones whose behaviour cannot be replayed (RTM,
//! protection keys, shadow stacks, user-level waits, AMX) and any that is newer than this list.

pub(crate) mod xsave;

use std::arch::x86_64::__cpuid_count;

use raconteur_core::trace::RecordedCpu;

use super::EngineError;
use xsave::XSAVE_LEAF;

/// A register of a `cpuid` leaf: leaf, subleaf, and the index in eax, ebx, ecx, edx.
type Word = (u32, u32, usize);

const BASIC_ECX: Word = (1, 0, 2);
const EXTENDED_EBX: Word = (7, 0, 1);
const EXTENDED_ECX: Word = (7, 0, 2);
const EXTENDED_EDX: Word = (7, 0, 3);
const EXTENDED_1_EAX: Word = (7, 1, 0);
const AMD_ECX: Word = (0x8000_0001, 0, 2);

/// The x86-64-v3 level of the psABI.
#[rustfmt::skip]
const V3: &[(&str, Word, u32)] = &[
    ("pni", BASIC_ECX, 0), ("ssse3", BASIC_ECX, 9), ("fma", BASIC_ECX, 12), ("cx16", BASIC_ECX, 13),
    ("sse4_1", BASIC_ECX, 19), ("sse4_2", BASIC_ECX, 20), ("movbe", BASIC_ECX, 22), ("popcnt", BASIC_ECX, 23),
    ("xsave", BASIC_ECX, 26), ("avx", BASIC_ECX, 28), ("f16c", BASIC_ECX, 29), ("bmi1", EXTENDED_EBX, 3),
    ("avx2", EXTENDED_EBX, 5), ("bmi2", EXTENDED_EBX, 8), ("lahf_lm", AMD_ECX, 0), ("abm", AMD_ECX, 5),
];

#[rustfmt::skip]
const BEYOND_V3: &[(&str, Word, u32)] = &[
    ("pclmulqdq", BASIC_ECX, 1), ("aes", BASIC_ECX, 25), ("rdrand", BASIC_ECX, 30),
    ("avx512f", EXTENDED_EBX, 16), ("avx512dq", EXTENDED_EBX, 17), ("rdseed", EXTENDED_EBX, 18),
    ("adx", EXTENDED_EBX, 19), ("avx512ifma", EXTENDED_EBX, 21), ("clflushopt", EXTENDED_EBX, 23),
    ("clwb", EXTENDED_EBX, 24), ("avx512cd", EXTENDED_EBX, 28), ("sha_ni", EXTENDED_EBX, 29),
    ("avx512bw", EXTENDED_EBX, 30), ("avx512vl", EXTENDED_EBX, 31), ("avx512vbmi", EXTENDED_ECX, 1),
    ("avx512_vbmi2", EXTENDED_ECX, 6), ("gfni", EXTENDED_ECX, 8), ("vaes", EXTENDED_ECX, 9),
    ("vpclmulqdq", EXTENDED_ECX, 10), ("avx512_vnni", EXTENDED_ECX, 11), ("avx512_bitalg", EXTENDED_ECX, 12),
    ("avx512_vpopcntdq", EXTENDED_ECX, 14), ("rdpid", EXTENDED_ECX, 22),
    ("avx512_vp2intersect", EXTENDED_EDX, 8), ("avx512_fp16", EXTENDED_EDX, 23),
    ("avx_vnni", EXTENDED_1_EAX, 4), ("avx512_bf16", EXTENDED_1_EAX, 5), ("sse4a", AMD_ECX, 6),
];

/// Bits that add no instruction: OSXSAVE, hypervisor, fast string moves and AMD's topology.
const HINTS: &[(Word, u32)] = &[
    (BASIC_ECX, 1 << 27 | 1 << 31),
    (EXTENDED_EBX, 1 << 9),
    (EXTENDED_EDX, 1 << 4),
    (AMD_ECX, 1 << 1 | 1 << 22),
];

/// This machine's processor as a program will see it: whole if `native`, else x86-64-v3 at most.
pub fn recorded_cpu(native: bool) -> RecordedCpu {
    let listed = V3.iter().chain(if native { BEYOND_V3 } else { &[] });
    let features =
        listed.filter(|&&(_, word, bit)| host_has(word, bit)).map(|&(name, ..)| name.into()).collect();
    let components = if native { xsave::KNOWN_COMPONENTS } else { xsave::V3_COMPONENTS };
    RecordedCpu { features, xcr0: xsave::host_components() & components }
}

/// Fails unless this machine can run whatever a program that was shown `cpu` may have run.
pub(crate) fn require(cpu: &RecordedCpu) -> Result<(), EngineError> {
    let host = recorded_cpu(true);
    match cpu.features.iter().find(|&feature| !host.features.contains(feature)) {
        Some(missing) => Err(EngineError::MissingCpuFeature(missing.clone())),
        None => Ok(()),
    }
}

/// What `cpuid` answers on `cpu`: eax, ebx, ecx and edx.
pub(crate) fn cpuid(cpu: &RecordedCpu, leaf: u32, subleaf: u32) -> [u32; 4] {
    let mut answer = host_cpuid(leaf, subleaf);
    let shown = |word: Word| {
        let features = V3
            .iter()
            .chain(BEYOND_V3)
            .filter(|&&(name, of, _)| of == word && cpu.features.iter().any(|had| had == name));
        let hints = HINTS.iter().filter(|&&(of, _)| of == word).map(|&(_, bits)| bits);
        features.map(|&(.., bit)| 1 << bit).chain(hints).fold(0, |all, bits| all | bits)
    };
    match (leaf, subleaf) {
        (0, _) => answer[0] = answer[0].min(XSAVE_LEAF),
        (1, _) => answer[2] &= shown(BASIC_ECX),
        (7, _) => {
            let last_subleaf = answer[0].min(1);
            (0..4).for_each(|index| answer[index] &= shown((7, subleaf, index)));
            if subleaf == 0 {
                answer[0] = last_subleaf;
            }
        }
        (XSAVE_LEAF, 0) => answer = [cpu.xcr0 as u32, xsave::size(cpu.xcr0), xsave::size(cpu.xcr0), 0],
        // XSAVEOPT and XSAVEC skip state that is unused, which differs between recording and replay.
        (XSAVE_LEAF, 1) => answer = [0; 4],
        (XSAVE_LEAF, 2..64) if cpu.xcr0 >> subleaf & 1 != 0 => {}
        (XSAVE_LEAF..0x4000_0000, _) => answer = [0; 4],
        (0x8000_0001, _) => {
            const MMX_EXTENSIONS_AND_3DNOW: u32 = 1 << 22 | 3 << 30;
            answer[2] &= shown(AMD_ECX);
            answer[3] &= !MMX_EXTENSIONS_AND_3DNOW;
        }
        (0x8000_0008, _) => answer[1] = 0,
        _ => {}
    }
    answer
}

fn host_has((leaf, subleaf, index): Word, bit: u32) -> bool {
    let last_leaf = host_cpuid(leaf & 0x8000_0000, 0)[0];
    leaf <= last_leaf && host_cpuid(leaf, subleaf)[index] >> bit & 1 != 0
}

fn host_cpuid(leaf: u32, subleaf: u32) -> [u32; 4] {
    let answer = __cpuid_count(leaf, subleaf);
    [answer.eax, answer.ebx, answer.ecx, answer.edx]
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_default_processor_shows_nothing_past_v3() {
        let cpu = recorded_cpu(false);
        for &(name, (leaf, subleaf, index), bit) in BEYOND_V3 {
            assert_eq!(cpuid(&cpu, leaf, subleaf)[index] >> bit & 1, 0, "{name} is shown");
        }
        assert_eq!(cpuid(&cpu, XSAVE_LEAF, 0)[0] & !7, 0);
    }

    #[test]
    fn a_missing_feature_is_named() {
        let cpu = RecordedCpu { features: vec!["pni".into(), "avx1024".into()], xcr0: 7 };
        assert!(require(&cpu).unwrap_err().to_string().starts_with("this processor lacks avx1024,"));
    }
}
