//! The names of libc's and other runtimes' functions and libraries, by the role that they play.
//!
//! Analyses decide from what code does wherever they can. What can only be known by its name is here,
//! so that another libc, allocator or sanitizer is taught in one place. The allocators whose calls are
//! logged are apart, in the public `presets`.
//!
//! A list is patterns with white space between them. A `*` at either end of a pattern stands for any
//! text, so `pthread_*` is every name that begins so. Functions are demangled, with no parameters.

use std::path::Path;

use crate::pattern;

/// The names that have one role.
#[derive(Clone, Copy)]
pub struct Names(&'static str);

/// Names that have one role, each with a detail such as the position (from 0) of an argument.
pub struct NameMap<T: 'static>(&'static [(T, &'static str)]);

impl Names {
    pub fn has(self, name: &str) -> bool {
        self.iter().any(|pattern| match (pattern.strip_prefix('*'), pattern.strip_suffix('*')) {
            (Some(_), Some(_)) => name.contains(pattern.trim_matches('*')),
            (Some(end), None) => name.ends_with(end),
            (None, Some(start)) => name.starts_with(start),
            (None, None) => name == pattern,
        })
    }

    /// Whether it has the last part of `path`.
    pub fn has_file(self, path: &Path) -> bool {
        path.file_name().is_some_and(|name| self.has(&name.to_string_lossy()))
    }

    /// The patterns. Those with no `*` can be looked up as symbols.
    pub fn iter(self) -> impl Iterator<Item = &'static str> {
        self.0.split_ascii_whitespace()
    }
}

impl<T: Copy> NameMap<T> {
    /// The detail of the first row that has `name`.
    pub fn get(&self, name: &str) -> Option<T> {
        self.rows().find(|(_, names)| names.has(name)).map(|(detail, _)| detail)
    }

    pub fn rows(&self) -> impl Iterator<Item = (T, Names)> {
        self.0.iter().map(|&(detail, names)| (detail, Names(names)))
    }

    /// Each pattern with its detail, in order.
    pub fn iter(&self) -> impl Iterator<Item = (&'static str, T)> {
        self.rows().flat_map(|(detail, names)| names.iter().map(move |name| (name, detail)))
    }
}

// Functions that C itself names.

pub const MAIN: &str = "main";
pub const MALLOC: &str = "malloc";

// glibc's sources. Its debug info names them from its own root, as in `nptl/./nptl/pthread_kill.c`.

pub const GLIBC_FOLDER: Names = Names("assert csu libio malloc nptl stdio-common stdlib");
/// Those that a program might have too.
pub const AMBIGUOUS_GLIBC_FOLDER: Names = Names("debug elf io misc posix signal string time wcsmbs");

/// The variables that hold the loader's locks. The first has them all, unless the program is static.
pub const LOADER_LOCKS: Names = Names("_rtld_global _dl_load_lock _dl_load_write_lock _dl_load_tls_lock");

// Shared libraries, by file name.

pub const LOADER: Names = Names("ld-*");
pub const LIBC: Names = Names("libc.* libc-* libpthread* ld-musl*");
/// The files that define glibc's `malloc`.
pub const GLIBC_MALLOC: Names = Names("libc.so* ld-*");
/// The functions there that never call another allocator. `reallocarray` calls whichever `realloc` the program has.
pub const GLIBC_OWN_CHUNKS: Names =
    Names("malloc calloc realloc free cfree memalign aligned_alloc posix_memalign valloc pvalloc __libc_*");
pub const SANITIZER_LIBRARY: Names = Names("libasan.* liblsan.* libtsan.* libubsan.* libclang_rt.*");
/// Those that may bring an allocator of their own, which gcc's `libubsan` does not.
pub const ALLOCATING_SANITIZER_LIBRARY: Names = Names("libasan* liblsan* libtsan* libclang_rt.*");
pub const ALLOCATOR_LIBRARY: Names = Names("libjemalloc* libtcmalloc* libmimalloc*");
const OTHER_RUNTIME_LIBRARY: Names = Names(
    "ld-linux* ld-musl* libc.* libc-2* libm.* libpthread* libdl.* librt.* libgcc_s* libstdc++* libc++* libunwind*
     libstd-* libgtest* libgmock* libCatch2* librrpreload* librrpage* librraudit* linux-vdso* [vdso]*
     libasan* liblsan* libtsan* libubsan* libclang_rt*",
);

/// Whether a shared library is a runtime, wherever it is installed.
pub fn is_runtime_library(path: &Path) -> bool {
    ALLOCATOR_LIBRARY.has_file(path) || OTHER_RUNTIME_LIBRARY.has_file(path)
}

// Text by which a runtime is known when it is linked into a stripped program.

pub const SANITIZER_MARK: &str = "SanitizerTool";
pub const ASAN_MARK: &str = "ASAN_OPTIONS=alloc_dealloc_mismatch";
pub const GO_MARK: &str = " Go buildinf:";
pub const LIBFUZZER_MARK: &str = "ERROR: libFuzzer: deadly signal";
pub const AFL_MARK: &str = "__AFL_SHM_ID";
/// AFL++'s driver for a libFuzzer harness.
pub const AFL_DRIVER_MARKS: [&str; 2] = ["This binary is built for afl", "This binary is built for AFL"];

// Code that is not the user's.

/// C reserves names that begin with an underscore for the implementation (C17 7.1.3). The plain names
/// are what the C runtime links into every program, and what a sanitizer or a static libc puts before
/// the user's code.
const RUNTIME_FUNCTION: Names = Names(
    "_* std::* core::* alloc::* test::* hashbrown::* panic_unwind::* rust_* runtime.* pthread_* fuzzer::*
     je_* mi_* tc_* tcmalloc::* asan.module_* msan.module_* tsan.module_* sancov.module_*
     testing::* Catch::* doctest::* frame_dummy register_tm_clones deregister_tm_clones
     abort raise exit malloc calloc realloc free memcpy memmove memset strlen strcpy strcat printf",
);
const OPERATOR_NEW: &str = "operator new";
pub const OPERATOR_DELETE: &str = "operator delete";

/// Judges a function with no debug info by its name.
pub fn is_runtime_function(name: &str) -> bool {
    let name = name.trim_start_matches(['<', '&']);
    RUNTIME_FUNCTION.has(name) || name.starts_with(OPERATOR_NEW) || name.starts_with(OPERATOR_DELETE)
}

/// What `_start` calls.
pub(crate) const LIBC_START: Names = Names("__libc_start_call_main __libc_start_main");
pub const WINDOWS_START: Names =
    Names("invoke_main mainCRTStartup wmainCRTStartup WinMainCRTStartup wWinMainCRTStartup");
/// What a C++ compiler writes to construct globals.
pub const STATIC_INITIALISER: Names = Names("_GLOBAL__* __static_init* __cxx_*");
/// The C++ library and the sanitizers, where a log prints a frame's file with no folder to tell by.
pub const CXX_RUNTIME: Names = Names(
    "std::* __gnu_cxx::* __gnu_debug::* __cxxabiv1::* __asan::* __sanitizer::* __cxa_* __libcpp_* __interceptor_*",
);
/// They are open while a test of GoogleTest's runs.
pub const GTEST_FRAME: Names = Names("testing::* *::TestBody");
/// Allocators at their own business, such as keeping their free lists.
pub const ALLOCATOR_INTERNAL: Names = Names("mi_* _mi_* je_* _rjem_* tc_* tcmalloc::*");

/// A library function's name as a program would write it: `strlen` for `__strlen_avx2` or
/// `strlen@plt`, and `memcpy` for `__memcpy_chk` or `__interceptor_memcpy`.
pub fn public_name(name: &str) -> &str {
    let name = name.strip_suffix("@plt").unwrap_or(name);
    let variant = ["_avx", "_sse", "_ssse", "_evex", "_erms"].iter().filter_map(|mark| name.find(mark)).min();
    if let (Some(end), true) = (variant, name.starts_with("__")) {
        return name[..end].trim_start_matches('_');
    }
    let fortified = name.strip_prefix("__").and_then(|rest| rest.strip_suffix("_chk"));
    let aliases = ["__interceptor_", "__isoc99_", "__isoc23_", "__GI___libc_", "__GI_", "__libc_"];
    fortified.or_else(|| aliases.iter().find_map(|prefix| name.strip_prefix(prefix))).unwrap_or(name)
}

// What a log prints, perhaps on another system. These are too many, or too irregular, for a list.

pub fn is_foreign_runtime_library(file: &str) -> bool {
    pattern!(r"(?xi) ^(?: clang_rt\. | ucrtbase | vcruntime[0-9] | msvc[pr][0-9t] | (?:kernel32|kernelbase|ntdll)\.dll
          | (?:lib)?dyld\b | libsystem[_.] | libobjc\b | libdispatch\b | libswift | (?:Core)?Foundation: | lib_*rustc.*_rt\.
          | vgpreload_ )").is_match(file)
}

pub fn is_rust_library_function(name: &str) -> bool {
    pattern!(r"^<?(?:&|mut )*(?:std|core|alloc|hashbrown|__rustc)::|^__r(?:ust|dl)_|^rust_|^<(?:[A-Z]|\[T\]|usize|str|&[A-Z]) as (?:std|core|alloc)::").is_match(name)
}

pub fn is_glibc_function(name: &str) -> bool {
    pattern!(r"(?x) ^(?: __\w+ | _(?:IO|dl|nl|nss|int|itoa|exit|Exit|start)(?:_\w+)? | pthread_\w+ | sem_\w+ | dl(?:open|sym|close)\w*
          | v?(?:as|d|f|s|sn|sw|w|fw)?printf | v?[fs]?scanf | f?(?:put|get)(?:s|c|char) | getline | getdelim | perror | v?syslog
          | f(?:open|dopen|reopen|memopen|close|read|write|flush|seeko?|tello?|eof|error|ileno)(?:64)? | p(?:open|close) | setvbuf
          | (?:p?read|p?write|open|openat|close|[fl]?stat|fstatat|lseek|mmap|munmap|readdir|scandir)(?:v|64)? | opendir | closedir
          | send(?:to|m?msg)? | recv(?:from|m?msg)? | bind | connect | accept4? | [gs]etsockopt | getaddrinfo | freeaddrinfo
          | ioctl | fcntl(?:64)? | p?poll | p?select | epoll_\w+ | syscall | sigaction | kill | raise | abort | exit | clone3?
          | access | unlink | mkdir | rename | chdir | readlink | realpath | getcwd | exec[lv]p?e? | system | fork | wait(?:pid)?
          | (?:str|wcs)(?:n?dup|to[a-z]+|tok_r|n?(?:len|cmp|cpy|cat|casecmp)|r?chr|str|sep|ftime|coll|error) | ato[ifl]l?
          | mem(?:cpy|move|set|cmp|r?chr|mem) | (?:get|set|put)env | (?:local|gm|mk|c)time(?:_r)? | tzset | setlocale | nanosleep
          | reg(?:comp|exec|free) | iconv(?:_open)? | getpw(?:nam|uid)(?:_r)? | glob | qsort(?:_r)? | bsearch | msort_with_tmp
          | malloc | calloc | realloc(?:array)? | free | start_thread | call_init | allocate_(?:dtv|stack) )$").is_match(name)
}

/// The functions of glibc's that may call the user's code.
pub const CALLS_BACK: Names = Names(
    "*start* *sort* *search* *once* *exit* *init* *fini* *finalize* *dtors*
     *cookie* *nftw* *clone* *context* *restore_rt*",
);

// Sanitizers.

/// Every sanitizer's runtime defines this.
pub const SANITIZER_SYMBOL: &str = "__sanitizer_set_report_path";
pub const ASAN_INIT: &str = "__asan_init";
/// AddressSanitizer calls this hook before it prints a report.
pub const ASAN_ON_ERROR: &str = "__asan_on_error";
/// The sanitizers that replace the allocator and watch the heap themselves.
pub const HEAP_SANITIZER_INIT: Names = Names("__asan_init __msan_init __tsan_init");
pub const LEAK_CHECK: Names = Names("__lsan::DoLeakCheck*");
pub const SANITIZER_INTERNAL: Names = Names("__sanitizer::* __asan::* __lsan::* __msan::* __tsan::*");
/// Those of them that work for the program: the `memcpy` and `memset` behind the interceptors.
pub const SANITIZER_COPY: Names = Names("*::internal_mem*");
/// It allocates without calling `malloc`.
pub const SANITIZER_STRDUP: Names = Names("__interceptor_strdup __interceptor___strdup");
/// `__sanitizer::WriteToFile`, mangled. It takes the arguments of `write`, and makes the syscall itself.
pub const SANITIZER_WRITE: &str = "_ZN11__sanitizer11WriteToFileEiPKvmPmPi";

// How a program ends.

pub const EXIT: Names = Names("exit _exit _Exit quick_exit");
pub const ABORT: Names = Names("abort raise");
pub const SEND_SIGNAL: Names = Names("raise kill");
pub const CANARY_FAILURE: Names = Names("__stack_chk_fail __stack_chk_fail_local");
pub const FORTIFY_FAILURE: Names = Names("__chk_fail");
/// What `assert` and its relatives call, with the argument that is the condition's text.
pub const ASSERTION_FAILURE: NameMap<Option<usize>> = NameMap(&[
    (Some(0), "__assert_fail __assert"),
    (None, "__assert_perror_fail"),
    (Some(3), "std::__glibcxx_assert_fail"),
    (Some(4), "g_assertion_message_expr"),
    (None, "g_assertion_message"),
]);
/// libc++'s hardened modes print a failed assertion from here. Each vendor names the namespace.
pub const VERBOSE_ABORT: Names = Names("*::__libcpp_verbose_abort");
pub const THROW: Names = Names("__cxa_throw __cxa_rethrow std::rethrow_exception");
pub const LONG_JUMP: Names = Names("longjmp _longjmp siglongjmp __longjmp_chk");
/// What a failed check calls, whether the compiler wrote it or the user did. None of them returns.
pub const FAILED_CHECK: Names = Names(
    "abort __assert_fail __stack_chk_fail* std::__throw_* std::__glibcxx_assert_fail __asan_report_* 
     core::panicking::* *::unwrap_failed *::expect_failed core::slice::index::slice_* core::str::slice_error_fail
     core::cell::panic_* alloc::alloc::handle_alloc_error alloc::raw_vec::handle_error runtime.panic* runtime.goPanic*"
);
/// The one of [`THROW`] that throws a new exception.
pub const FIRST_THROW: &str = "__cxa_throw";
pub const BEGIN_CATCH: &str = "__cxa_begin_catch";
pub const END_CATCH: &str = "__cxa_end_catch";
/// They are open when no handler was found for an exception.
pub const TERMINATE: Names = Names("std::terminate __cxa_call_terminate __gxx_personality_v0");
pub const START_UNWINDING: &str = "_Unwind_RaiseException";
/// Every Rust panic enters it. The pattern fits its mangled name too.
pub const PANIC_HOOK: Names = Names("*panic_with_hook*");
/// Every Rust panic that is caught ends in it. The patterns are for its mangled name.
pub const PANIC_CAUGHT: Names = Names("*9panicking12catch_unwind7cleanup* *9panicking3try7cleanup*");
/// They are open while a Rust panic aborts.
pub const PANIC_HANDLER: Names = Names("*core::panicking::* *rust_panic* *panic_with_hook*");

/// Why a program aborted, as far as its last stack alone tells.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum AbortCause {
    Canary,
    Assertion,
    Exception,
    Panic,
    /// The C library found its heap damaged, or was given a bad pointer or size.
    LibcCheck,
}

/// The most telling first. A debugger gives glibc's internal names, such as `__GI___libc_free`.
pub const ABORT_CAUSE: NameMap<AbortCause> = NameMap(&[
    (AbortCause::Canary, "*__stack_chk_fail"),
    (AbortCause::Assertion, "*__assert_fail"),
    (AbortCause::Exception, "*__cxa_throw *__cxa_rethrow"),
    (AbortCause::Panic, "*rust_panic *panic_fmt"),
    (AbortCause::LibcCheck, "*free *malloc *realloc *calloc *__chk_fail"),
]);

// Tasks.

/// What gcc and clang add to the mangled name of a coroutine, for the function that resumes it.
pub const COROUTINE_RESUME: Names = Names("*.actor *.actor.cold *.resume");
/// The first function of each task's table. Rust's newer mangling keeps its type arguments.
pub const TOKIO_POLL: Names = Names("tokio::runtime::task::raw::poll tokio::runtime::task::raw::poll<*");
/// They poll one future on their own thread until it is done. The names have no type arguments.
pub const BLOCK_ON: Names = Names("*::block_on");
/// A goroutine calls it when its function has returned.
pub const GOROUTINE_EXIT: &str = "runtime.goexit1";

// Members of types.

/// Those of libstdc++'s, libc++'s and glibc's types.
pub(crate) const LIBRARY_MEMBER: Names = Names("_M_* __*");
/// Where a `std::vector` points to its first element.
pub const VECTOR_START: Names = Names("_M_start __begin_");
/// The types of Rust's library that a program names in place of what is inside them.
pub(crate) const RUST_WRAPPER: Names = Names(
    "Mutex Mutex<* RwLock RwLock<* Condvar Atomic<* AtomicBool AtomicI* AtomicU* AtomicPtr<* UnsafeCell<* Cell<* RefCell<*
     Arc<* ArcInner<* NonNull<* OnceLock<* LazyLock<* MaybeUninit<* ManuallyDrop<* MaybeDangling<*",
);

// Locks.

/// What a function of pthreads does to the lock or the condition variable that is its first argument.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum LockFunction {
    /// One that `blocks` waits for as long as it takes. The others try, or have a time limit.
    Lock {
        is_shared: bool,
        blocks: bool,
    },
    Unlock,
    /// It begins or ends a lock's life.
    Renew,
    /// It waits on a condition variable, and meanwhile gives up the mutex that is its second argument.
    Wait,
    Signal,
}

/// glibc's C11 functions call these. `pthread_spin_init` is another name for `pthread_spin_unlock`.
pub const LOCK_FUNCTION: NameMap<LockFunction> = NameMap(&[
    (
        LockFunction::Lock { is_shared: false, blocks: true },
        "pthread_mutex_lock pthread_rwlock_wrlock pthread_spin_lock",
    ),
    (
        LockFunction::Lock { is_shared: false, blocks: false },
        "pthread_mutex_trylock pthread_mutex_timedlock pthread_mutex_clocklock pthread_spin_trylock
         pthread_rwlock_trywrlock pthread_rwlock_timedwrlock pthread_rwlock_clockwrlock",
    ),
    (LockFunction::Lock { is_shared: true, blocks: true }, "pthread_rwlock_rdlock"),
    (
        LockFunction::Lock { is_shared: true, blocks: false },
        "pthread_rwlock_tryrdlock pthread_rwlock_timedrdlock pthread_rwlock_clockrdlock",
    ),
    (LockFunction::Unlock, "pthread_mutex_unlock pthread_rwlock_unlock pthread_spin_unlock"),
    (LockFunction::Renew, "pthread_mutex_init pthread_mutex_destroy pthread_rwlock_init"),
    (LockFunction::Wait, "pthread_cond_wait pthread_cond_timedwait pthread_cond_clockwait"),
    (LockFunction::Signal, "pthread_cond_signal pthread_cond_broadcast"),
]);

/// What Rust's locks call when they are not free at once, mangled, with whether the lock is wanted for reading.
pub const RUST_LOCK_CONTENDED: NameMap<bool> = NameMap(&[
    (false, "*5Mutex14lock_contended* *6RwLock15write_contended*"),
    (true, "*6RwLock14read_contended*"),
]);

/// The types of Rust's `std::sys::sync`, whose functions are mostly inlined.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum RustLock {
    Mutex,
    RwLock,
    Condvar,
}

/// By their source files, since line tables alone give a function no more of a name than `lock`.
pub const RUST_LOCK_SOURCE: NameMap<RustLock> = NameMap(&[
    (RustLock::Mutex, "*/sys/sync/mutex/futex.rs"),
    (RustLock::RwLock, "*/sys/sync/rwlock/futex.rs"),
    (RustLock::Condvar, "*/sys/sync/condvar/futex.rs"),
]);
pub const RUST_ATOMIC_SOURCE: Names = Names("*/core/src/sync/atomic.rs");
pub const RUST_TRY_LOCK: Names = Names("*try_lock *try_read *try_write");
pub const CONDITION_WAIT: Names = Names("pthread_cond_wait pthread_cond_timedwait pthread_cond_clockwait");

/// The functions of glibc's by which a thread waits for what another has done, as it does not for a lock.
pub const AWAITS_THREAD: Names = Names(
    "sem_wait sem_trywait sem_timedwait sem_clockwait sem_getvalue pthread_barrier_wait pthread_once
     pthread_join pthread_tryjoin_np pthread_timedjoin_np pthread_clockjoin_np
     pthread_cond_wait pthread_cond_timedwait pthread_cond_clockwait",
);
/// Code of libraries that is compiled into a program, and shares memory among threads only for its own ends:
/// locks, reference counts, the buffers of output, and the making of threads.
pub const BOOKKEEPING: Names = Names(
    "*::mutex::futex::* *::rwlock::futex::* *core::clone::Clone>::clone
     std::io::stdio::* *::thread::lifecycle::spawn_unchecked *::ThreadInit>::init *::stack_overflow::*
     *::_M_add_ref_copy std::ctype<* std::endl<*",
);

// Threads and output.

pub const MUTEX_LOCK: Names = Names("*pthread_mutex_lock* *mtx_lock*");
/// A wait for another kind of lock, which does not record its holder: glibc's, or Rust's.
pub const LOCK_WAIT: Names = Names("*rwlock* *lock_contended* *write_contended* *read_contended*");
pub const THREAD_JOIN: Names = Names("*pthread_join*");
/// It parks its thread until those that were spawned in it have ended.
pub const SCOPED_JOIN: Names = Names("std::thread::scoped::scope*");
pub const SPIN_LOCK: Names = Names("pthread_spin_lock");
pub const WRITE: Names = Names("write writev");

// Races.

pub const THREAD_SANITIZER_INIT: &str = "__tsan_init";
/// The libraries that guard their own variables, and by those order nothing of the program's.
pub const SELF_CONTAINED_LIBRARY: Names =
    Names("ld-* libc.* libc-* libpthread* libstdc++* libc++* libgcc_s*");
/// But these of libc's functions do order it: `true` if one hands data over, and `false` if it takes it.
pub const LIBC_HANDOVER: NameMap<bool> =
    NameMap(&[(true, "__cxa_atexit on_exit funlockfile"), (false, "exit flockfile ftrylockfile")]);
/// What each of Rust's threads calls as it starts and ends, mangled. They take one lock, for a list of their own.
pub const THREAD_BOOKKEEPING: Names =
    Names("*14stack_overflow3imp12make_handler* *14stack_overflow3imp12drop_handler*");

/// Whether it adds to a count of references, which Rust's library does with no ordering.
pub fn counts_reference(function: &str) -> bool {
    pattern!(r"^<alloc::sync::Arc<.*Clone>::clone|ScopeData>?::increment_num_running_threads")
        .is_match(function)
}

/// `std::cout` and its seven kin of both libraries, mangled.
pub const STANDARD_STREAM: Names = Names(
    "_ZSt3cin _ZSt4cout _ZSt4cerr _ZSt4clog _ZSt4wcin _ZSt5wcout _ZSt5wcerr _ZSt5wclog
     _ZNSt3__13cinE _ZNSt3__14coutE _ZNSt3__14cerrE _ZNSt3__14clogE
     _ZNSt3__14wcinE _ZNSt3__15wcoutE _ZNSt3__15wcerrE _ZNSt3__15wclogE",
);
/// Globals that are not the program's own, though its lines touch them, such as the counters of `--coverage`.
pub const RUNTIME_VARIABLE: Names = Names("__* std::* .gomp_*");
/// They share their own state in every way that the processor allows.
pub const THREADING_LIBRARY: Names = Names("libatomic.* libgomp.* libomp.* libiomp* libtbb*");
/// A library's functions and files whose accesses are atomic, in lower case. A locale fills its caches as if they were.
pub const ATOMIC_ACCESS: Names = Names(
    "*atomic* *volatile* *_relaxed_* *_acquire_load* *::_m_get_use_count __cxa_guard_*
     std::locale::* std::ctype::* std::__1::locale::* std::__1::__shared_weak_count::*",
);
/// The streams, strings and containers of `libstdc++.so`, with no template arguments. None has an atomic of its own.
pub const PLAIN_ACCESS: Names = Names(
    "std::ostream::* std::istream::* std::basic_ostream::* std::basic_istream::* std::basic_ios::*
     *std::__ostream_insert std::basic_streambuf::* std::basic_filebuf::* std::num_put::*
     std::__cxx11::basic_string* std::_Rb_tree_* std::__detail::_List_node_base::*",
);

// Strings and buffers.

/// They write exactly the bytes that they are told to, and no others that a program knows of.
pub const FILLING: Names = Names(
    "memset bzero explicit_bzero wmemset strcpy stpcpy strncpy stpncpy strcat strncat sprintf snprintf vsprintf
     vsnprintf strftime read pread pread64 recv recvfrom",
);
/// They touch exactly the bytes that they are told to. This list and the next two are for names with
/// no leading underscores, which may have the suffix of one of glibc's variants, such as `_avx2`.
pub const COPYING: Names = Names("memcpy* memmove* mempcpy* bcopy*");
/// They may read whole words or vectors, past both ends of a string.
pub const SCANNING: Names = Names("str* stp* wcs* mem* wmem* rawmem*");

/// How far a string routine means to read through each of its `pointers`: to the first of the ends that
/// it has. The numbers are positions of arguments.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct StringRead {
    pub pointers: &'static [usize],
    pub ends_at_nul: bool,
    /// It stops at the first byte in which its two strings differ.
    pub ends_at_difference: bool,
    /// The byte that it looks for.
    pub sought: Option<usize>,
    /// The most bytes that it reads.
    pub limit: Option<usize>,
}

const TO_NUL: StringRead =
    StringRead { pointers: &[0], ends_at_nul: true, ends_at_difference: false, sought: None, limit: None };
const TO_DIFFERENCE: StringRead = StringRead { pointers: &[0, 1], ends_at_difference: true, ..TO_NUL };
const TO_LIMIT: StringRead = StringRead { ends_at_nul: false, limit: Some(2), ..TO_NUL };

/// By what comes before any suffix.
pub const STRING_READ: NameMap<StringRead> = NameMap(&[
    (TO_NUL, "strlen strrchr"),
    (StringRead { limit: Some(1), ..TO_NUL }, "strnlen"),
    (StringRead { sought: Some(1), ..TO_NUL }, "strchr strchrnul"),
    (StringRead { pointers: &[1], ..TO_NUL }, "strcpy stpcpy strcat"),
    (StringRead { pointers: &[1], limit: Some(2), ..TO_NUL }, "strncpy stpncpy strncat"),
    (TO_DIFFERENCE, "strcmp"),
    (StringRead { limit: Some(2), ..TO_DIFFERENCE }, "strncmp"),
    (StringRead { sought: Some(1), ..TO_LIMIT }, "memchr"),
    (StringRead { pointers: &[0, 1], ..TO_LIMIT }, "memcmp memcmpeq bcmp"),
]);

/// A buffer that a function works through.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct BufferArgument {
    pub position: usize,
    pub is_written: bool,
}

/// A function that copies is in two rows.
pub const BUFFER_ARGUMENT: NameMap<BufferArgument> = NameMap(&[
    (
        BufferArgument { position: 0, is_written: true },
        "memcpy memmove mempcpy memset bzero strcpy stpcpy strncpy strcat strncat wcscpy wcsncpy wcscat
         sprintf snprintf vsprintf strftime gets fgets fread getcwd getrandom getentropy",
    ),
    (BufferArgument { position: 1, is_written: true }, "read pread pread64 recv recvfrom readlink"),
    (BufferArgument { position: 1, is_written: false }, "memcpy memmove write pwrite pwrite64 send sendto"),
    (BufferArgument { position: 0, is_written: false }, "fwrite"),
]);
/// The families that fill one buffer, for where a guess will do.
pub const FILLS_BUFFER: Names = Names("*cpy *cat *memmove *memset *sprintf *gets *read *recv");
/// For the `FUNCTION` of `__FUNCTION_chk`, the argument that is its buffer, if it has one.
pub const FORTIFIED_BUFFER: NameMap<Option<usize>> = NameMap(&[
    (
        None,
        "fdelt longjmp syslog vsyslog printf vprintf fprintf vfprintf dprintf vdprintf asprintf vasprintf
         wprintf vwprintf fwprintf vfwprintf obstack_*",
    ),
    (Some(1), "read pread pread64 recv recvfrom readlink realpath confstr getgroups ttyname_r ptsname_r"),
    (Some(2), "readlinkat inet_ntop inet_pton"),
    (Some(0), "*"),
]);
/// The `printf` family, with the argument that is the format. Those with a `v` take a `va_list` after it.
pub const FORMAT_ARGUMENT: NameMap<usize> = NameMap(&[
    (0, "printf vprintf warn warnx vwarn vwarnx"),
    (
        1,
        "fprintf vfprintf sprintf vsprintf dprintf vdprintf asprintf vasprintf syslog vsyslog err errx verr verrx
         __printf_chk __vprintf_chk",
    ),
    (
        2,
        "snprintf vsnprintf error __fprintf_chk __vfprintf_chk __dprintf_chk __vdprintf_chk __asprintf_chk
         __vasprintf_chk __syslog_chk __vsyslog_chk",
    ),
    (3, "__sprintf_chk __vsprintf_chk"),
    (4, "__snprintf_chk __vsnprintf_chk"),
]);
pub const TAKES_FORMAT: Names = Names("*printf *scanf");

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_star_stands_for_any_text_at_its_own_end_only() {
        let names = Names("exact start* *end *part*");
        for name in ["exact", "start", "started", "the_end", "a_part_of"] {
            assert!(names.has(name), "{name}");
        }
        for name in ["", "exactly", "restart", "ended"] {
            assert!(!names.has(name), "{name}");
        }
        assert_eq!(FORTIFIED_BUFFER.get("printf"), Some(None));
        assert_eq!(FORTIFIED_BUFFER.get("sprintf"), Some(Some(0)));
    }
}
