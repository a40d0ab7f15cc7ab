//! The report names the function that needs the fix. Each program of `tests/causes` has MISTAKE on such a line.
//!
//! The weights were fitted with these programs among the rest, so this guards against regressions and measures nothing.

use std::path::Path;

use serde_json::{Value, json};

use crate::support::{Run, Sandbox, has_or_skip, repository};

fn report(sandbox: &Sandbox, program: &Path, args: &[&str]) -> Value {
    let mut report = sandbox.raconteur(&["report", "--format", "json", "--"]);
    report.env_remove("RUST_BACKTRACE").arg(program).args(args).succeeds().json()
}

fn report_on(name: &str, flags: &[&str]) -> Value {
    let (sandbox, source) = (Sandbox::new(), repository("tests/causes").join(name));
    let program = match source.extension().unwrap().to_str().unwrap() {
        "c" => sandbox.compile("gcc", &source, &[&["-w", "-pthread"], flags].concat()),
        "cpp" => sandbox.compile("g++", &source, flags),
        _ => sandbox.compile("rustc", &source, &[&["--edition=2021"], flags].concat()),
    };
    report(&sandbox, &program, &[])
}

/// The first suspect is in `function`, for a reason that has these words.
#[track_caller]
fn assert_leads(finding: &Value, function: &str, words: &str) {
    let (suspects, first) = (&finding["suspects"], &finding["suspects"][0]);
    assert!(first["function"].as_str().unwrap().ends_with(function), "{suspects:#}");
    assert!(first["why"].as_str().unwrap().contains(words), "{suspects:#}");
}

#[track_caller]
fn assert_names(program: &str, function: &str, words: &str) {
    let report = report_on(program, &[]);
    assert_leads(&report, function, words);
    let suspects = report["suspects"].as_array().unwrap();
    assert_eq!(
        [&report["root_cause"]["site"], &report["root_cause"]["tick"]],
        [&suspects[0]["site"], &suspects[0]["tick"]]
    );
    assert!(suspects.len() <= 5);
    for (index, suspect) in suspects.iter().enumerate() {
        assert!(
            suspects[..index].iter().all(|earlier| earlier["function"] != suspect["function"]),
            "{report:#}"
        );
        let links = suspect["chain"].as_array().unwrap().iter();
        assert!([suspect].into_iter().chain(links).map(|it| it["tick"].as_u64()).is_sorted(), "{suspect:#}");
    }
}

#[test]
fn a_stale_pointer_is_put_down_to_who_kept_it_and_not_to_who_frees() {
    assert_names("stale_across_call.c", "add_alias", "kept a pointer across its call to add");
    assert_names("reference_across_push.cpp", "add_child", "kept a pointer across its call to Tree::add");
    assert_names("dangling_field.c", "fail", "left the pointer");
    assert_names("missing_reference.c", "set_icon", "without taking a reference");
    assert_names("cached_pointer.c", "expel", "");
    assert_names("uaf_through_branch.c", "rename_item", "");
}

#[test]
fn a_pointer_may_outlive_an_object_that_no_allocator_freed() {
    assert_names("pooled_without_reference.c", "remember", "without taking a reference");
    assert_names("reused_slot.c", "submit", "reused_slot.c:17 filled the same memory");
    assert_names("shared_buffer.c", "duration", "filled the same memory");
}

#[test]
fn lifetimes_are_followed_in_optimised_code() {
    let optimised = |name| report_on(name, &["-O1", "-fno-inline"]);
    assert_leads(&optimised("missing_reference.c"), "set_icon", "without taking a reference");
    assert_leads(&optimised("reused_slot.c"), "submit", "filled the same memory");
}

#[test]
fn a_keeper_that_took_its_reference_is_not_said_to_lack_it() {
    let source = std::fs::read_to_string(repository("tests/causes/missing_reference.c")).unwrap();
    let code = source
        .replace("b->icon = i;", "b->icon = retain(i);")
        .replace("set_icon(&b, i);", "set_icon(&b, i), release(i);");
    let sandbox = Sandbox::new();
    let report = report(&sandbox, &sandbox.build_c("released_twice", &code, &[]), &[]);
    assert_eq!(report["bug"], "use-after-free");
    assert!(!report["suspects"].to_string().contains("without taking"), "{report:#}");
}

/// Its one wrong term lies before the stretch that a slice otherwise reads step by step.
#[test]
fn every_term_of_a_total_that_fails_its_test_is_read() {
    let source = std::fs::read_to_string(repository("tests/causes/reused_slot.c")).unwrap();
    let code = source
        .replace("        finish(now);", "        finish(now);\nfor (volatile int i = 0; i < 3000; i++) {}");
    let sandbox = Sandbox::new();
    let report = report(&sandbox, &sandbox.build_c("slow", &code, &[]), &[]);
    assert_leads(&report, "submit", "filled the same memory");
    assert!(
        report["crash"]["tick"].as_u64().unwrap() - report["root_cause"]["tick"].as_u64().unwrap()
            > 5_000_000
    );
}

#[test]
fn a_byte_that_is_taken_from_each_word_on_purpose_is_no_cut() {
    const CODE: &str = "static unsigned code[500];
static int registers[256];
static unsigned char target(unsigned word) { return word; }
int main(void) {
    int total = 0;
    for (int i = 0; i < 500; i++) code[i] = 0x700 + (i < 499 ? i % 8 : 9);
    for (int i = 0; i < 8; i++) registers[i] = 1;
    for (int i = 0; i < 500; i++) total += 100 / registers[target(code[i])];
    return total;
}
";
    let sandbox = Sandbox::new();
    let report = report(&sandbox, &sandbox.build_c("decoder", CODE, &[]), &[]);
    assert_eq!(report["bug"], "divide-by-zero");
    assert!(!report["suspects"].to_string().contains(" bits "), "{report:#}");
}

/// Wherever the time runs out, the loop's own variable is all that the last stretch of the run changes.
#[test]
fn a_hang_is_led_back_past_its_loop() {
    const CODE: &str = "struct reader { long at, end; unsigned char width; };
static void set_width(struct reader *r, int bytes) { r->width = bytes; }
static void advance(struct reader *r) { r->at += r->width; }
int main(void) {
    struct reader r = {0, 4096};
    set_width(&r, 256);
    while (r.at < r.end) advance(&r);
}
";
    let sandbox = Sandbox::new();
    let (program, trace) = (sandbox.build_c("endless", CODE, &[]), sandbox.path("trace"));
    sandbox.raconteur(&["record", "--timeout", "1", "-o"]).arg(&trace).arg(program).run();
    let report = sandbox.raconteur(&["report", "--format", "json"]).arg(trace).succeeds().json();
    assert_eq!(report["bug"], "hang");
    assert!(report["suspects"].to_string().contains("set_width cut 256 down to 8 bits"), "{report:#}");
}

#[test]
fn a_store_that_did_not_run_is_found() {
    let sandbox = Sandbox::new();
    let skipped = report(&sandbox, &sandbox.build("acceptance/unset_freed.c", &["-w"]), &[]);
    assert_leads(&skipped, "request_start", "did not reach its store");
    assert_names("forgotten_field.c", "triangle", "nothing set the part");
    assert_names("stale_capacity.c", "shrink", "");
    assert_names("assert_unbalanced_count.c", "handle", "did not change it back");
}

#[test]
fn a_wrong_number_is_followed_through_branches_and_helpers() {
    assert_names("null_chosen_by_truncated_count.c", "bundle_new", "cut 256 down to 8 bits");
    assert_names("wrapped_length.c", "payload_size", "below zero");
    assert_names("short_allocation.c", "join", "");
    assert_names("negative_index.c", "undo", "");
    assert_names("unchecked_result.c", "show", "");
}

#[test]
fn assertions_exceptions_and_panics_are_sliced() {
    assert_names("relayed_error.c", "check_port", "always gone the other way");
    assert_names("index_left_behind.cpp", "rename", "");
    assert_names("total_left_behind.rs", "spoil", "");
    assert_names("cursor_past_end.rs", "skip_escape", "");
}

#[test]
fn a_value_is_followed_into_another_thread_millions_of_ticks_back() {
    let report = report_on("zero_from_other_thread.c", &[]);
    assert_leads(&report, "rotate", "");
    assert!(
        report["crash"]["tick"].as_u64().unwrap() - report["root_cause"]["tick"].as_u64().unwrap()
            > 10_000_000
    );
    let slice = report["coverage"].as_array().unwrap().last().unwrap();
    assert_eq!([&slice["check"], &slice["complete"]], [&json!("slice"), &json!(true)]);
    assert!(slice["from_tick"].as_u64() > report["root_cause"]["tick"].as_u64(), "{slice:#}");
}

#[test]
fn a_value_is_followed_through_a_pipe_and_a_file() {
    assert_names("through_pipe.c", "submit", "263");
}

#[test]
fn the_chain_goes_from_the_suspect_to_the_failure() {
    let report = report_on("null_chosen_by_truncated_count.c", &[]);
    let chain = report["suspects"][0]["chain"].as_array().unwrap().iter();
    let told: Vec<_> =
        chain.map(|link| (link["line"].as_u64().unwrap(), link["what"].as_str().unwrap())).collect();
    assert_eq!(told, [(14, "branches on it"), (15, "runs because of it"), (21, "fails")]);
}

#[test]
fn each_failed_test_is_led_back_to_the_mistake() {
    if !has_or_skip("rustc") {
        return;
    }
    let sandbox = Sandbox::new();
    let program = sandbox.compile(
        "rustc",
        &repository("tests/causes/order_book/lib.rs"),
        &["--edition=2021", "--test"],
    );
    let report = report(&sandbox, &program, &["--test-threads=1"]);
    assert_leads(&report, "Book::amend", "");
    assert_leads(&report["other_findings"][0], "Book::amend", "the only time that this line ran");
}

#[test]
fn a_value_from_input_is_named_by_its_file_offset_and_length() {
    const CODE: &str = "#include <stdio.h>
int main(int argc, char **argv) {
    struct { char magic[6]; short parts; int total; } header;
    if (fread(&header, sizeof header, 1, fopen(argv[1], \"rb\")) != 1 || header.magic[0] != 'B') return 1;
    return header.total / (header.parts - 1);
}
";
    let sandbox = Sandbox::new();
    let input = sandbox.write("input", b"BUNDLE\x01\x00\x09\x00\x00\x00");
    let report = report(&sandbox, &sandbox.build_c("parts", CODE, &[]), &[input.to_str().unwrap()]);
    assert_eq!(report["evidence"]["input_bytes"], json!([{"path": input, "offset": 6, "length": 2}]));
}

/// The stale read decides only a branch, in a thread that ends long before the crash.
#[test]
fn a_mistake_that_reaches_the_crash_only_by_a_branch_leads() {
    const CODE: &str = "#include <pthread.h>
#include <stdlib.h>
static int fallback, *chosen, *flag;
static void *choose(void *unused) { if (flag[8] == 0) chosen = &fallback; else chosen = NULL; return unused; }
int main(void) {
    pthread_t thread;
    flag = malloc(4000); flag[8] = 1;
    int *fence = malloc(4000);
    pthread_create(&thread, NULL, choose, NULL); pthread_join(thread, NULL);
    free(flag);
    pthread_create(&thread, NULL, choose, NULL); pthread_join(thread, NULL);
    for (volatile int i = 0; i < 200000; i++) {}
    return *chosen;
}
";
    let sandbox = Sandbox::new();
    let report = report(&sandbox, &sandbox.build_c("choice", CODE, &["-pthread"]), &[]);
    assert_eq!([&report["bug"], &report["sites"]["used_at"]], ["use-after-free", "choice.c:4"], "{report:#}");
}

#[test]
fn a_main_that_only_dispatches_comes_after_the_early_free() {
    let sandbox = Sandbox::new();
    let (program, orders) =
        (sandbox.build("tests/fixtures/triage/shop.c", &[]), sandbox.write("orders", "L\nT\n"));
    assert_leads(&report(&sandbox, &program, &[orders.to_str().unwrap()]), "leave", "freed");
}

#[test]
fn a_test_whose_reversal_makes_the_run_pass_leads() {
    let report = report_on("reversed_condition.c", &[]);
    assert_leads(&report, "merge_last", "reversed, the same run goes on to exit with status 0");
    let passed = &report["evidence"]["experiments"]["passed"][0];
    assert_eq!([&passed["site"], &report["root_cause"]["site"]], ["reversed_condition.c:10"; 2]);
}

#[test]
fn so_does_a_bound_that_is_off_by_one_but_not_the_check_that_failed() {
    let sandbox = Sandbox::new();
    let source = std::fs::read_to_string(repository("tests/causes/reversed_condition.c")).unwrap();
    let source =
        source.replace("!(count > 1 && before->to >= last->from)", "count > 1 && before->to >= last->from");
    let source = source.replace("minute < spans[i].to", "minute <= spans[i].to");
    let report = report(&sandbox, &sandbox.build_c("bound", &source, &[]), &[]);
    assert_leads(&report, "is_booked", "has its bound moved by one");
    let passed = report["evidence"]["experiments"]["passed"].as_array().unwrap();
    assert!(passed.iter().all(|it| it["site"] != "bound.c:43"), "{passed:#?}");
}

/// The test that should have grown the array is not on the slice, since nothing ran because of it.
#[test]
fn a_repair_is_found_under_address_sanitizer_too() {
    const CODE: &str = "#include <stdlib.h>
struct list { int *items; int count, room; };
static void make_room(struct list *list) {
    if (list->count > list->room)
        list->items = realloc(list->items, (list->room *= 2) * sizeof(int));
}
static void add(struct list *list, int item) {
    make_room(list);
    list->items[list->count++] = item;
}
const char *__asan_default_options(void) { return \"detect_leaks=0\"; }
int main(void) {
    struct list list = {malloc(4 * sizeof(int)), 0, 4};
    for (int i = 0; i < 20; i++) add(&list, i);
    return list.items[19] != 19;
}
";
    let sandbox = Sandbox::new();
    let report = report(&sandbox, &sandbox.build_c("list", CODE, &["-fsanitize=address"]), &[]);
    let passed = report["evidence"]["experiments"]["passed"].as_array().unwrap();
    assert!(passed.iter().any(|it| it["site"] == "list.c:4" && it["change"] == "bound"), "{report:#}");
}
