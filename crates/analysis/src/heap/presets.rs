//! The allocators that are found without being named.

use super::AllocatorRole::*;
use super::{AllocatorRole, AllocatorSpec};

const SIZE_FIRST: AllocatorRole = Alloc { size: 0 };
const SIZE_SECOND: AllocatorRole = Alloc { size: 1 };
const ARRAY: AllocatorRole = AllocArray { count: 0, size: 1 };
const RESIZE: AllocatorRole = Realloc { pointer: 0, size: 1 };
const RESIZE_ARRAY: AllocatorRole = ReallocArray { pointer: 0, count: 1, size: 2 };
const RELEASE: AllocatorRole = Free { pointer: 0 };
const MEASURE: AllocatorRole = UsableSize { pointer: 0 };

type Table = [(AllocatorRole, &'static str)];

const STANDARD: &Table = &[
    (SIZE_FIRST, "malloc valloc"),
    (SIZE_SECOND, "aligned_alloc memalign"),
    (ARRAY, "calloc"),
    (AllocThrough { out: 0, size: 2 }, "posix_memalign"),
    (RESIZE, "realloc"),
    (RESIZE_ARRAY, "reallocarray"),
    (RELEASE, "free free_sized free_aligned_sized"),
    (MEASURE, "malloc_usable_size"),
];

fn specs(prefix: &str, tables: &[&Table]) -> Vec<AllocatorSpec> {
    let rows = tables.iter().flat_map(|table| table.iter());
    rows.flat_map(|&(role, names)| {
        names.split(' ').map(move |name| AllocatorSpec::new(format!("{prefix}{name}"), role))
    })
    .collect()
}

/// `malloc` and its family. Any allocator that replaces them by name is covered too.
pub fn glibc() -> Vec<AllocatorSpec> {
    let internal = "malloc_trim mallinfo mallinfo2 malloc_info malloc_stats mallopt";
    specs("", &[STANDARD, &[(SIZE_FIRST, "pvalloc"), (Internal, internal)]])
}

/// C++'s `new` and `delete`: plain, array, aligned, sized and `nothrow`.
pub fn cxx() -> Vec<AllocatorSpec> {
    let new: &Table = &[(SIZE_FIRST, "m mRKSt9nothrow_t mSt11align_val_t mSt11align_val_tRKSt9nothrow_t")];
    let delete: &Table = &[(
        RELEASE,
        "Pv Pvm PvRKSt9nothrow_t PvSt11align_val_t PvmSt11align_val_t PvSt11align_val_tRKSt9nothrow_t",
    )];
    [specs("_Znw", &[new]), specs("_Zna", &[new]), specs("_Zdl", &[delete]), specs("_Zda", &[delete])]
        .concat()
}

/// AddressSanitizer's interceptors.
pub fn asan() -> Vec<AllocatorSpec> {
    specs("__interceptor_", &[STANDARD])
}

/// MemorySanitizer's interceptors, which bear the same names.
pub fn msan() -> Vec<AllocatorSpec> {
    asan()
}

/// gperftools' tcmalloc.
pub fn tcmalloc() -> Vec<AllocatorSpec> {
    let own: &Table = &[
        (SIZE_FIRST, "new newarray new_nothrow newarray_nothrow"),
        (RELEASE, "cfree delete deletearray delete_sized deletearray_sized"),
        (MEASURE, "malloc_size"),
    ];
    specs("tc_", &[STANDARD, own])
}

/// jemalloc, with no prefix, with `je_`, and with the `_rjem_` of its Rust crate.
pub fn jemalloc() -> Vec<AllocatorSpec> {
    let own: &Table = &[
        (SIZE_FIRST, "mallocx"),
        (RESIZE, "rallocx"),
        (RELEASE, "dallocx sdallocx"),
        (MEASURE, "sallocx xallocx"),
        (Internal, "mallctl mallctlbymib"),
    ];
    [specs("", &[own]), specs("je_", &[STANDARD, own]), specs("_rjem_", &[STANDARD, own])].concat()
}

/// mimalloc.
pub fn mimalloc() -> Vec<AllocatorSpec> {
    let own: &Table = &[
        (
            SIZE_FIRST,
            "zalloc malloc_small zalloc_small malloc_aligned zalloc_aligned new new_aligned new_nothrow",
        ),
        (ARRAY, "mallocn calloc_aligned new_n"),
        (RESIZE, "rezalloc realloc_aligned"),
        (RESIZE_ARRAY, "reallocn recalloc"),
        (RELEASE, "free_size free_aligned free_size_aligned cfree"),
        (MEASURE, "usable_size"),
        (Internal, "collect"),
    ];
    specs("mi_", &[STANDARD, own])
}

/// Rust's global allocator, whichever one the program chose.
pub fn rust() -> Vec<AllocatorSpec> {
    let resize = Realloc { pointer: 0, size: 3 };
    specs("__rust_", &[&[(SIZE_FIRST, "alloc alloc_zeroed"), (resize, "realloc"), (RELEASE, "dealloc")]])
}

/// gcc's sanitizers spend hundreds of millions of instructions on naming a report's frames, in memory of their own.
fn symbolizer() -> Vec<AllocatorSpec> {
    let entries = "11SymbolizePCEm 13SymbolizeDataEmPNS_8DataInfoE";
    specs("_ZN11__sanitizer10Symbolizer", &[&[(Internal, entries)]])
}

/// Whether one of these hands out memory that holds nothing yet. Some clear it or fill it, or can be asked to.
pub(super) fn leaves_unset(name: &str, role: AllocatorRole) -> bool {
    let fills = ["zalloc", "zeroed", "calloc", "allocx", "strdup"].iter().any(|part| name.contains(part));
    !fills && !matches!(role, AllocArray { .. })
}

/// Every preset.
pub fn all() -> Vec<AllocatorSpec> {
    [glibc(), cxx(), asan(), symbolizer(), tcmalloc(), jemalloc(), mimalloc(), rust()].concat()
}
