//! What is not the user's code.

use std::path::Path;

use globset::{Glob, GlobSet, GlobSetBuilder};

use super::runtime_names::is_runtime_library;

/// A `--library-code` pattern that is not a glob.
#[derive(Debug, thiserror::Error)]
#[error("{pattern:?} is not a glob ({reason}); write it like 'vendor/**' or 'libfoo*'")]
pub struct BadGlob {
    pattern: String,
    reason: String,
}

/// Tells libraries from the user's code. The default knows the system's and the toolchains'.
#[derive(Clone, Debug, Default)]
pub struct LibraryCode {
    extra: GlobSet,
}

const SYSTEM_LIBRARY_FOLDERS: &[&str] =
    &["/lib", "/lib64", "/usr/lib", "/usr/lib64", "/usr/local/lib", "/usr/local/lib64", "/nix/store"];

const SYSTEM_SOURCE_FOLDERS: &[&str] =
    &["/usr/include", "/usr/local/include", "/usr/local/go", "/rustc", "/rust/deps"];

/// Parts of the paths of toolchains' sources, which may be relative or under any prefix.
const TOOLCHAIN_SOURCES: &[&str] = &[
    "/include/c++/",
    "/sysroot/usr/include/",
    "/lib/gcc/",
    "/lib/clang/",
    "/libstdc++-v3/",
    "/libgcc/",
    "/libsanitizer/",
    "/compiler-rt/",
    "/sysdeps/",
    "/cargo/registry/",
    "/.cargo/registry/",
    "/registry/src/index.crates.io-",
    "/lib/rustlib/",
    "/library/core/src/",
    "/library/alloc/src/",
    "/library/std/src/",
    "/go/pkg/mod/",
    "/go/src/runtime/",
    "/hostedtoolcache/go/",
    "/usr/share/go-1.",
    "/googletest/src/",
    "/googletest/include/",
    "/googlemock/src/",
    "/googlemock/include/",
    "/include/gtest/",
    "/include/gmock/",
    "/src/catch2/",
    "/include/catch2/",
    "/catch.hpp",
    "/catch_amalgamated.",
    "/doctest.h",
    "/doctest/parts/",
];

impl LibraryCode {
    /// Adds the source files and modules that match one of `globs`. A relative glob matches at any depth.
    pub fn with_globs(globs: &[String]) -> Result<LibraryCode, BadGlob> {
        let bad = |pattern: &str, error: globset::Error| BadGlob {
            pattern: pattern.to_owned(),
            reason: error.kind().to_string(),
        };
        let mut extra = GlobSetBuilder::new();
        for pattern in globs {
            let relative = pattern.trim_start_matches("./").trim_end_matches('/');
            let rooted =
                if pattern.starts_with('/') { relative.to_owned() } else { format!("**/{relative}") };
            for glob in [format!("{rooted}/**"), rooted] {
                extra.add(Glob::new(&glob).map_err(|error| bad(pattern, error))?);
            }
        }
        Ok(LibraryCode { extra: extra.build().map_err(|error| bad(&globs.join(" "), error))? })
    }

    /// Whether a shared library is wholly someone else's.
    pub fn has_module(&self, path: &Path) -> bool {
        is_under(path, SYSTEM_LIBRARY_FOLDERS) || is_runtime_library(path) || self.extra.is_match(path)
    }

    pub fn has_source(&self, path: &Path) -> bool {
        let text = format!("/{}", path.to_string_lossy());
        is_under(path, SYSTEM_SOURCE_FOLDERS)
            || is_under(path, SYSTEM_LIBRARY_FOLDERS)
            || TOOLCHAIN_SOURCES.iter().any(|part| text.contains(part))
            || self.extra.is_match(path)
    }
}

fn is_under(path: &Path, folders: &[&str]) -> bool {
    folders.iter().any(|folder| path.starts_with(folder))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn toolchain_sources_are_library_code_and_lookalikes_are_not() {
        let code = LibraryCode::default();
        for path in
            ["/usr/include/c++/12/vector", "sysdeps/x86_64/start.S", "/home/a/.cargo/registry/src/x.rs"]
        {
            assert!(code.has_source(Path::new(path)), "{path}");
        }
        for path in ["/home/a/lib/list.c", "/library/book.c", "src/malloc.c", "/usr/src/app/main.c"] {
            assert!(!code.has_source(Path::new(path)), "{path}");
        }
    }

    #[test]
    fn globs_match_at_any_depth() {
        let code = LibraryCode::with_globs(&["vendor".into(), "libfoo*".into()]).unwrap();
        assert!(code.has_source(Path::new("/app/vendor/zlib/inflate.c")));
        assert!(code.has_module(Path::new("/app/libfoo.so.1")));
        assert!(!code.has_source(Path::new("/app/vendors.c")));
        assert!(LibraryCode::with_globs(&["a[".into()]).is_err());
    }
}
