//! Logs in the forms of other systems and of other releases of the libraries.

use std::fs;

use super::{findings, verdicts};
use crate::support::repository;

fn fixture(name: &str) -> String {
    fs::read_to_string(repository(format!("tests/fixtures/logs/{name}.log"))).unwrap()
}

#[test]
fn one_bug_has_the_same_sites_and_key_on_every_system() {
    let key = |name: &str| findings(fixture(name)).remove(0).dedup_key;
    for name in ["msvc", "mac", "logcat-twice"] {
        assert_eq!(
            verdicts(fixture(name)),
            ["use-after-free freed_at=cart.cc:9 allocated_at=cart.cc:12 used_at=cart.cc:20"],
            "{name}"
        );
        assert_eq!(key(name), key("logcat-twice"));
    }
    for name in ["msvc-other-bug", "mac-other-bug"] {
        assert_eq!(
            verdicts(fixture(name)),
            ["use-after-free freed_at=cart.cc:5 allocated_at=cart.cc:8 used_at=cart.cc:12"],
            "{name}"
        );
        assert_ne!(key(name), key("msvc"));
    }
}

#[test]
fn a_global_that_is_defined_twice_is_named_with_both_places() {
    let log = fixture("odr");
    assert_eq!(verdicts(&log), ["undefined-behavior defined_at=odr_main.c:1 also_defined_at=odr_lib.c:1"]);
    let [finding, other] =
        [&log, &log.replace("shared_limit", "shared_size")].map(|log| findings(log).remove(0));
    assert!(finding.summary.contains("shared_limit"), "{}", finding.summary);
    assert_ne!(finding.dedup_key, other.dedup_key);
    let with_no_lines = findings(log.replace(".c:1:5", ".c in ./app")).remove(0);
    assert_eq!(
        with_no_lines.evidence["message"],
        "odr-violation of 'shared_limit' in odr_main.c and in odr_lib.c"
    );
}

#[test]
fn a_frame_is_split_into_its_function_and_its_path() {
    for (printed, function, path) in [
        (r"main C:\My Work (old)\a b.c(7,3)", "main", r"C:\My Work (old)\a b.c"),
        (
            r"Cart::`scalar deleting destructor' D:/src/a.cc(7)",
            "Cart::`scalar deleting destructor'",
            "D:/src/a.cc",
        ),
        (r"`anonymous namespace'::add(struct Item *) \\host\my share\a.cc:7", "add", r"\\host\my share\a.cc"),
        ("main my dir/my file.c:7:3", "main", "my dir/my file.c"),
        ("Cart::total(int) const my file.cc:7", "Cart::total", "my file.cc"),
        ("Cart::operator bool cart.cc:7", "Cart::operator bool", "cart.cc"),
        ("push<unsigned int> cart.cc:7", "push<unsigned int>", "cart.cc"),
        ("-[Cart add:to:] Cart.m:7", "-[Cart add:to:]", "Cart.m"),
        ("grow allocator.h:7", "grow", "allocator.h"),
        ("app::Pool$LT$T$GT$::get::h0123456789abcdef /src/a.rs:7:3", "app::Pool<T>::get", "/src/a.rs"),
    ] {
        let log = format!(
            "==1==ERROR: AddressSanitizer: access-violation on unknown address 0x000000000008 (pc 0x7 bp 0x0 sp 0x0 T0)
    #0 0x6 in strlen+0x31 (C:\\Program Files (x86)\\App\\ucrtbased.dll+0x180001000)
    #1 0x7 in {printed}\n"
        );
        let finding = findings(log).remove(0);
        let place = finding.locations.get("used_at").unwrap();
        assert_eq!(finding.bug.as_str(), "null-dereference");
        assert_eq!(
            (place.function.as_deref(), place.path.as_deref(), place.line),
            (Some(function), Some(path), Some(7))
        );
    }
}

#[test]
fn the_last_words_of_every_release_are_read() {
    let top = "(old_top == initial_top (av) && old_size == 0)";
    for (line, expected) in [
        (format!("a: malloc.c:2379: sysmalloc: Assertion `{top}' failed."), "heap-buffer-overflow"),
        (format!("Fatal glibc error: malloc assertion failure in sysmalloc: {top}"), "heap-buffer-overflow"),
        (
            format!("Fatal glibc error: malloc.c:2601 (sysmalloc): assertion failed: {top}"),
            "heap-buffer-overflow",
        ),
    ] {
        assert_eq!(verdicts(&line), [expected], "{line}");
    }
    for (line, expected) in [
        (
            "Fatal glibc error: tpp.c:83 (__pthread_tpp_change_priority): assertion failed: prio == -1",
            "assertion-failure",
        ),
        ("Fatal glibc error: glibc detected an invalid stdio handle", "abort"),
        ("free(): chunks in smallbin corrupted", "abort"),
        ("*** bit out of range 0 - FD_SETSIZE on fd_set ***: terminated", "abort"),
        ("*** longjmp causes uninitialized stack frame ***: ./a terminated", "abort"),
        ("*** stack smashing detected ***: terminated", "stack-buffer-overflow"),
        (
            "my app: my dir/my file.c:3: main: Assertion `n' failed.",
            "assertion-failure raised_at=my file.c:3",
        ),
        (
            "/usr/include/c++/v1/vector:1436: assertion __n < size() failed: vector[] index out of bounds",
            "assertion-failure raised_at=vector:1436",
        ),
        (
            "/usr/include/c++/v1/optional:801: libc++ Hardening assertion has_value() failed: disengaged",
            "assertion-failure raised_at=optional:801",
        ),
        (
            "libc++abi: terminating due to uncaught exception of type std::out_of_range: vector",
            "uncaught-exception",
        ),
        ("length_error was thrown in -fno-exceptions mode with message \"vector\"", "uncaught-exception"),
        ("libc++abi: Pure virtual function called!", "abort"),
        (r"C:\My Work\my file.c(3,5): runtime error: division by zero", "divide-by-zero used_at=my file.c:3"),
        ("testing /bin/a... a.c:3:5: runtime error: division by zero", "divide-by-zero used_at=a.c:3"),
    ] {
        assert_eq!(verdicts(line), [expected], "{line}");
    }
}
