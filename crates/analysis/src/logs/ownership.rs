//! Whose code a printed frame is.
//!
//! A path usually says. But macOS and Valgrind print a file's name without its folder, and there the
//! standard library is told by the names of its files and functions. A name that a program may use too,
//! such as `allocator.h`, is the library's only if the library called it.

use std::path::Path;

use raconteur_core::pattern;
use raconteur_core::symbols::{LibraryCode, runtime_names as names};

use super::frame::{PrintedFrame, base_name};

/// Valgrind loads a program below this address, and its shared libraries above.
const FIRST_LIBRARY: u64 = 0x480_0000;
/// About the size of glibc's code.
const GLIBC_SIZE: u64 = 2 << 20;

/// For each frame of a stack, innermost first, whether it has a source line of the user's.
pub fn user_sources(frames: &[PrintedFrame], library_code: &LibraryCode) -> Vec<bool> {
    let mut verdicts = vec![false; frames.len()];
    // The caller, if it is a library's, and if that library is glibc.
    let (mut library, mut glibc): (Option<&PrintedFrame>, Option<&PrintedFrame>) = (None, None);
    for (frame, is_user) in frames.iter().zip(&mut verdicts).rev() {
        let is_near = |caller: &PrintedFrame| caller.address.0.abs_diff(frame.address.0) < GLIBC_SIZE;
        let is_glibc = frame.is_glibc_by_name() || glibc.is_some_and(is_near);
        let is_inner = library.is_some() && frame.may_be_standard_library();
        *is_user = frame.has_user_source(library_code) && !is_glibc && !is_inner;
        library = Some(frame).filter(|_| !*is_user && !is_glibc && frame.source.is_some());
        glibc = Some(frame).filter(|frame| is_glibc && !names::CALLS_BACK.has(frame.name()));
    }
    verdicts
}

impl PrintedFrame {
    /// As far as the frame alone tells.
    pub fn has_user_source(&self, library_code: &LibraryCode) -> bool {
        let is_users = |(path, _): &(String, u32)| {
            let path = path.replace('\\', "/");
            !library_code.has_source(Path::new(&path)) && !is_other_systems(&path) && !self.is_in_glibc(&path)
        };
        self.source.as_ref().is_some_and(is_users)
            && !self.is_in_library(library_code)
            && !self.is_standard_library_by_name()
    }

    /// For a program that was built with no debug info.
    pub fn may_be_users(&self, library_code: &LibraryCode) -> bool {
        self.source.is_none()
            && (self.module.is_some() || self.function.is_some())
            && !self.is_in_library(library_code)
            && !self.function.as_deref().is_some_and(names::is_runtime_function)
            && !names::WINDOWS_START.has(self.name())
    }

    fn is_in_library(&self, library_code: &LibraryCode) -> bool {
        self.module.as_ref().is_some_and(|(module, _)| {
            let path = module.replace('\\', "/");
            library_code.has_module(Path::new(&path))
                || is_other_systems(&path)
                || names::is_foreign_runtime_library(base_name(&path))
        })
    }

    fn is_in_glibc(&self, path: &str) -> bool {
        let folder = path.trim_start_matches(['.', '/']).split_once('/').map_or("", |(folder, _)| folder);
        let is_internal =
            path.contains("/./") || self.function.as_deref().is_some_and(names::is_runtime_function);
        match path.starts_with('/') {
            true => path.contains("/glibc-"),
            false => {
                names::GLIBC_FOLDER.has(folder) || (is_internal && names::AMBIGUOUS_GLIBC_FOLDER.has(folder))
            }
        }
    }

    fn name(&self) -> &str {
        self.function.as_deref().unwrap_or_default()
    }

    /// The source file, if it was printed with no folder.
    fn bare_file(&self) -> Option<&str> {
        self.source.as_ref().map(|(path, _)| path.as_str()).filter(|path| base_name(path) == *path)
    }

    fn is_standard_library_by_name(&self) -> bool {
        let Some(file) = self.bare_file() else { return false };
        let files = pattern!(
            r"(?x) ^(?: (?:stl|std|shared_ptr|alloc|allocator|hashtable|predefined)_(?:[a-z_]*(?:base|traits|policy|ops)
                      | algo|bvector|construct|deque|function|heap|iterator|list|map|multimap|multiset|mutex|numeric|pair
                      | queue|set|stack|thread|tree|uninitialized|vector)\.h
              | (?:unique_ptr|shared_ptr|new_allocator|basic_string|char_traits|construct_at|\w+_fortified|stdio2)\.h
              | \w+\.tcc | __\w+ | vg_replace_\w+\.c | (?:hg|drd|mc)_\w*(?:intercepts|replace_strmem)\.c
              | [ahlmt]san_\w+\.(?:cpp|cc) | sanitizer_\w+\.(?:inc|cpp|cc) | Fuzzer(?:Loop|Driver|Main|Util\w*)\.cpp
              | any|array|deque|functional|future|list|map|memory|mutex|new|optional|set|span|string|string_view|thread
              | tuple|type_traits|unordered_map|unordered_set|utility|variant|vector|[io]?[fs]?stream|streambuf )$"
        );
        let name = self.name();
        let is_librarys = match file.ends_with(".rs") {
            true => names::is_rust_library_function(name),
            false => names::CXX_RUNTIME.has(name),
        };
        // A program specialises these for its own types.
        let is_specialised = pattern!(r"^std::(?:__\w+::)?(?:hash|formatter)<").is_match(name);
        files.is_match(file) || (is_librarys && !is_specialised) || self.is_inlined_from_libstdcxx()
    }

    /// Valgrind prints an inlined function without its namespace.
    fn has_short_name(&self) -> bool {
        self.name().split('<').next().is_some_and(|path| !path.is_empty() && !path.contains("::"))
    }

    fn is_inlined_from_libstdcxx(&self) -> bool {
        let Some(file) = self.bare_file().filter(|file| self.is_valgrinds && file.ends_with(".h")) else {
            return false;
        };
        let files = pattern!(
            r"(?x) ^(?: unordered_(?:map|set) | forward_list | unique_lock | allocated_ptr | aligned_buffer | node_handle
              | refwrap | atomic_(?:base|futex|wait) | ranges_\w+ | range_access | fs_(?:path|ops|dir) | ostream_insert | ios_base
              | basic_ios | locale_\w+ | functional_hash | uses_allocator\w* | move_only_function | mofunc_impl | cow_string
              | exception_ptr | shared_ptr_atomic | gthr-\w+ | string_conversions | stream(?:buf)?_iterator )\.h$"
        );
        self.has_short_name() && (files.is_match(file) || pattern!(r"^_[MS]_").is_match(self.name()))
    }

    fn may_be_standard_library(&self) -> bool {
        let files = pattern!(
            r"(?x) ^(?: allocator|allocate|hashtable|invoke|move|function|vector|atomicity|utility|align|exception)\.h$
              | ^(?: alloc|boxed|function|mod|macros|raw_vec|rc|sync|unix|non_null|mut_ptr|const_ptr|intrinsics|option|result
                   | panic|panicking|rt|iterator|backtrace )\.rs$"
        );
        self.bare_file().is_some_and(|file| files.is_match(file)) && self.has_short_name()
    }

    /// Valgrind needs glibc's debug info, so glibc's frames have source lines.
    fn is_glibc_by_name(&self) -> bool {
        let Some(file) = self.bare_file().filter(|_| self.is_valgrinds) else { return false };

        let is_loader =
            pattern!(r"^(?:dl-[\w-]+\.[ch]|rtld[\w-]*\.[ch]|libc[-_]start\w*\.[ch])$").is_match(file);
        is_loader || (self.address.0 >= FIRST_LIBRARY && names::is_glibc_function(self.name()))
    }
}

/// The SDKs and the libraries of Windows, macOS and Android, and libc++ wherever it is.
fn is_other_systems(path: &str) -> bool {
    let folders = pattern!(
        r"(?xi) (?:^|/) (?: vctools | vc/tools/msvc | microsoft\x20visual\x20studio[^/]*/vc | windows\x20kits | minkernel/crts
              | mingw-w64-crt | [^/]+\.sdk/usr | [^/]+\.xctoolchain | library/developer/commandlinetools | opt/homebrew
              | libcxx(?:abi)?/(?:include|src) | libc\+\+(?:abi)?/src | bionic/(?:libc|linker) )/
          | ^(?: [a-z]:/windows | /system/(?:lib|lib64|bin|library) | /apex )/"
    );
    folders.is_match(path)
}
