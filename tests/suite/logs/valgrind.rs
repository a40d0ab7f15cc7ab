//! Logs that Valgrind really wrote.

use super::{essences, findings, marked, messy_forms, verdicts};
use crate::support::{Run, Sandbox, has_or_skip};

const SOURCE: &str = "tests/fixtures/memcheck.cc";

fn memcheck_logs<const N: usize>(runs: [(&str, &[&str]); N]) -> [String; N] {
    let sandbox = Sandbox::new();
    let program = sandbox.build(SOURCE, &["-w"]);
    runs.map(|(mistakes, options)| {
        sandbox.command("valgrind").args(options).arg(&program).arg(mistakes).run().stderr
    })
}

#[test]
fn each_of_memchecks_errors_is_one_finding_in_the_users_code() {
    if !has_or_skip("valgrind") {
        return;
    }
    let options: &[&str] = &["--leak-check=full", "--track-origins=yes", "--time-stamp=yes", "-s"];
    let [log] = memcheck_logs([("udmlwicn", options)]);
    let expected = [
        "use-after-free freed_at={cleared} allocated_at={born} used_at={stale}",
        "double-free first_free_at={once} allocated_at={once born} second_free_at={twice}",
        "invalid-free freed_at={mismatched} allocated_at={array}",
        "heap-buffer-overflow overflow_at={past} allocated_at={text}",
        "invalid-free freed_at={interior} allocated_at={text}",
        "uninitialized-read used_at={unset} created_at={text}",
        "null-dereference used_at={null}",
        "memory-leak allocated_at={leaked}",
    ];
    assert_eq!(verdicts(&log), expected.map(|verdict| marked(SOURCE, verdict)), "{log}");
    assert_eq!(findings(&log)[3].evidence["offset"], 24);
    for (form, messy) in messy_forms(&log) {
        assert_eq!(essences(&messy), essences(log.as_bytes()), "{form}");
    }
}

#[test]
fn a_fatal_signal_is_told_once_and_a_total_of_leaks_is_a_finding() {
    if !has_or_skip("valgrind") {
        return;
    }
    let [aborted, exhausted] = memcheck_logs([("la", &[]), ("r", &["-q", "--main-stacksize=1048576"])]);
    assert_eq!(
        verdicts(&aborted),
        [&marked(SOURCE, "assertion-failure raised_at={assertion}"), "memory-leak"],
        "{aborted}"
    );
    assert_eq!(
        verdicts(&exhausted),
        [marked(SOURCE, "stack-exhaustion recursion_at={recursion}")],
        "{exhausted}"
    );
}

#[test]
fn interleaved_processes_are_kept_apart_and_a_clean_one_has_no_finding() {
    let log = "\
==7== Thread 3:
==7== Invalid write of size 1
==8== Invalid read of size 8
==8==    at 0x4A01010: __strlen_avx2 (strlen-avx2.S:76)
==7==    at 0x109100: write (io.c:4)
==8==    by 0x49A0000: outstring_func (vfprintf-internal.c:239)
==8==    by 0x4990000: printf (printf.c:33)
the program's own output
==8==    by 0x109200: main (my app.c:9)
==7==  Address 0xdead0000 is not stack'd, malloc'd or (recently) free'd
==8==  Address 0x0 is not stack'd, malloc'd or (recently) free'd
==9== 72,704 bytes in 1 blocks are still reachable in loss record 1 of 1
==9==    at 0x109300: main (app.c:2)
==9==    definitely lost: 0 bytes in 0 blocks
==9== Process terminating with default action of signal 15 (SIGTERM)
";
    assert_eq!(verdicts(log), ["wild-pointer used_at=io.c:4", "null-dereference used_at=my app.c:9"]);
    assert_eq!(findings(log)[0].stacks[0].thread.0, 3);
}

#[test]
fn the_standard_library_is_known_where_it_was_inlined() {
    let log = "\
==7== 8 bytes in 1 blocks are definitely lost in loss record 1 of 1
==7==    at 0x4841F2F: operator new(unsigned long) (vg_replace_malloc.c:472)
==7==    by 0x10A481: allocate (allocator.h:137)
==7==    by 0x10A481: _M_emplace (hashtable.h:2329)
==7==    by 0x10A481: emplace (hashtable.h:973)
==7==    by 0x10A481: emplace (unordered_map.h:763)
==7==    by 0x10A481: remember (hashtable.h:4)
==7==    by 0x10A481: main (a.cc:20)
";
    assert_eq!(verdicts(log), ["memory-leak allocated_at=hashtable.h:4"]);
}
