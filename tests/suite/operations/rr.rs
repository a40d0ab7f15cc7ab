//! The same operations on recordings by rr, and what is rr's own. Those that need an rr that can
//! record are skipped without one.

use serde_json::json;

use super::{
    Conversation, FAULTS, WALK, backends, column, looks, moves, questions, reasons, stops, tables, walks,
};
use crate::support::{Run, Sandbox, rr};

/// Runs these tests again, with rr as the recorder.
macro_rules! on_rr {
    ($($module:ident::$test:ident),* $(,)?) => {$(
        #[test]
        fn $test() {
            if rr::records_from_now_or_skip() {
                $module::$test();
            }
        }
    )*};
}

on_rr![
    backends::a_recording,
    moves::steps_go_by_whole_lines_in_both_directions,
    moves::next_and_finish_keep_to_their_own_call_of_a_recursive_function,
    moves::the_ends_are_ordinary_stops,
    moves::breakpoints_stop_every_move_under_their_conditions,
    moves::watchpoints_see_other_threads_and_the_kernel,
    moves::one_instruction_can_be_a_breakpoint_and_then_a_watchpoint,
    moves::steps_follow_the_selected_thread,
    moves::values_can_be_read_as_threads_come_and_go,
    moves::next_passes_inlined_library_code_and_follows_an_exception,
    moves::a_program_with_no_debug_info_moves_by_instructions,
    looks::thread_local_variables_and_errno_can_be_read,
    looks::a_smashed_stack_is_shown_as_it_was_built,
    looks::a_library_is_known_only_while_it_is_loaded,
    questions::writes_are_found_without_moving,
    questions::calls_are_counted_and_paged,
    questions::a_buffered_line_leads_to_the_moment_that_printed_it,
    questions::a_last_write_says_if_the_memory_has_changed_since,
    questions::a_function_with_a_version_for_each_processor_is_found,
    questions::a_forked_child_can_look_back_past_its_birth,
    questions::a_cancelled_operation_leaves_the_position,
    questions::another_process_can_be_entered,
    reasons::a_line_ran_because_of_a_branch_a_switch_or_a_jump,
    stops::temporary_breakpoints_syscalls_and_skips_work_both_ways,
    tables::logs_calls_and_breakpoints_take_conditions,
    tables::a_history_keeps_to_its_own_object,
    tables::syscalls_lines_calls_and_chunks_are_listed,
    walks::unoptimised,
    walks::optimised,
];

/// By default rr buffers syscalls, through a library that it loads into the program.
#[test]
fn a_trace_that_rr_made_by_itself_opens_and_keeps_its_marks() {
    if !rr::records_from_now_or_skip() {
        return;
    }
    let sandbox = Sandbox::new();
    let program = sandbox.compile("gcc", &WALK.path(), &["-DSPINS=10"]);
    rr::command(&sandbox, "record").args(["-o", "theirs"]).arg(program).succeeds();
    let mut exec = Conversation::on(&sandbox, &sandbox.path("theirs"));
    exec.lands("current_tick", WALK.at("last"));
    assert_eq!(exec.result("find_last_write inbox")["loc"], WALK.at("read"));
    assert_eq!(column(&exec.result("output")["items"], "text"), ["total \u{1b}[1m1"]);
    exec.reach(WALK.at("join"));
    let tick = exec.lands("next 2", WALK.at("read"));
    exec.run("mark reading");
    assert_eq!(
        Conversation::on(&sandbox, &sandbox.path("theirs")).lands("seek reading", WALK.at("read")),
        tick
    );

    assert_eq!(sandbox.raconteur(&["replay", "-a", "theirs"]).succeeds().stdout, "total \u{1b}[1m1\n");
    rr::command(&sandbox, "replay").args(["-a", "theirs"]).succeeds();
    sandbox.raconteur(&["pack", "theirs", "-o", "packed"]).run().refuses(1, &["rr pack"]);
    drop(exec);
    sandbox.raconteur(&["rm", "theirs"]).succeeds();
    assert!(!sandbox.path("theirs").exists());
}

#[test]
fn a_report_names_the_same_sites_as_on_a_built_in_recording() {
    if !rr::records_from_now_or_skip() {
        return;
    }
    let sandbox = Sandbox::new();
    let program = sandbox.build("acceptance/uaf.c", &[]);
    let [ours, theirs] = ["builtin", "rr"].map(|backend| {
        let report = sandbox
            .raconteur(&["report", "--format", "json", "--backend", backend])
            .arg(&program)
            .succeeds()
            .json();
        json!([report["bug"], report["sites"], report["confidence"], report["dedup_key"]])
    });
    assert_eq!(ours, theirs);
}

#[test]
fn two_runs_are_compared() {
    if !rr::records_from_now_or_skip() {
        return;
    }
    let sandbox = Sandbox::new();
    let source = "int main(int count, char **words) {
        int *pointer = &count;
        if (count > 1) pointer = 0;
        return *pointer - 1;
    }";
    let program = sandbox.build_c("parts", source, &[]);
    for (trace, words) in [("good", &[][..]), ("bad", &["more"])] {
        sandbox.raconteur(&["record", "--backend", "rr", "-o", trace, "--"]).arg(&program).args(words).run();
    }
    let comparison = sandbox.raconteur(&["compare", "--format", "json", "good", "bad"]).succeeds().json();
    assert_eq!(comparison["divergence"]["site"], "parts.c:3");
}

#[test]
fn an_rr_that_cannot_run_is_explained_in_one_line() {
    let sandbox = Sandbox::new();
    let program = sandbox.compile("gcc", &FAULTS.path(), &[]);
    let broken = sandbox.script(
        "broken",
        "#!/bin/sh\necho '[FATAL ./src/PerfCounters.cc:255:start_counter() errno: ENOENT] No perf counter' >&2
         echo '=== Start rr backtrace:' >&2; exit 134",
    );
    for (rr, why) in [(broken, "No perf counter"), ("absent".into(), "not found")] {
        let mut record = sandbox.raconteur(&["record", "--backend", "rr", "-o", "trace"]);
        let ran = record.arg(&program).env("RACONTEUR_RR", &rr).run();
        assert_eq!(ran.stderr.lines().count(), 1);
        ran.refuses(125, &[why, "built-in recorder"]);
        assert!(!sandbox.path("trace").exists());

        for name in ["version", "events", "mmaps"] {
            sandbox.write(format!("theirs/{name}"), "");
        }
        sandbox.raconteur(&["report", "theirs"]).env("RACONTEUR_RR", &rr).run().refuses(1, &[why]);
        assert_eq!(std::fs::read_dir(sandbox.path("theirs")).unwrap().count(), 3);
    }
}

#[test]
fn with_too_many_allocations_the_heap_is_narrowed_to_the_address_in_question() {
    if !rr::records_from_now_or_skip() {
        return;
    }
    let sandbox = Sandbox::new();
    let code = "#include <stdlib.h>\nint main(void) { char *kept = malloc(100);\nfree(kept);
        for (int i = 0; i < 3000; i++) free(calloc(1, 2000));\nfree(kept); }";
    let mut exec = Conversation::on(&sandbox, &sandbox.record(sandbox.build_c("many", code, &["-w"]), &[]));
    exec.fails("heap_history", "built-in recorder");
    let report = exec.result("report");
    assert_eq!(
        json!([report["bug"], report["sites"], report["confidence"]]),
        json!(["double-free", {"first_free_at": "many.c:3", "allocated_at": "many.c:2", "second_free_at": "many.c:5"}, "likely"])
    );
}

#[test]
fn finding_nothing_is_only_likely_and_coverage_says_why() {
    if !rr::records_from_now_or_skip() {
        return;
    }
    let sandbox = Sandbox::new();
    for (turns, is_heap_checked) in [(10, true), (5_000, false)] {
        let source = format!(
            "void *malloc(); int main(void) {{ malloc(1ul); for (int i = 0; i < {turns}; i++); return 0; }}"
        );
        let program = sandbox.build_c("fine", &source, &[]);
        let mut report = sandbox.raconteur(&["report", "--backend", "rr", "--format", "json"]);
        let report = report.arg(program).succeeds().json();
        assert_eq!((&report["bug"], &report["confidence"]), (&json!("none"), &json!("likely")));
        assert_eq!(
            [&report["coverage"][0]["complete"], &report["coverage"][2]["complete"]],
            [is_heap_checked, false]
        );
    }
}

/// Software counters count none of the loop's branches.
#[test]
fn a_long_loop_hides_neither_the_bug_before_it_nor_that_it_was_not_seen() {
    if !rr::records_from_now_or_skip() {
        return;
    }
    let sandbox = Sandbox::new();
    let source = "#include <stdlib.h>
        long sum, before;
        int main(void) {
            int *kept = malloc(8);
            free(kept);
            before = 1;
            for (int i = 0; i < 5000; i++) sum += i;
            return *(volatile int *)kept & 0;
        }";
    let program = sandbox.build_c("loops", source, &[]);
    sandbox.raconteur(&["record", "--backend", "rr", "-o", "trace"]).arg(program).succeeds();
    let report = sandbox.raconteur(&["report", "--format", "json", "trace"]).succeeds().json();
    assert_eq!(
        (&report["bug"], &report["sites"]["used_at"]),
        (&json!("use-after-free"), &json!("loops.c:8"))
    );
    let mut exec = Conversation::on(&sandbox, &sandbox.path("trace"));
    assert_eq!(exec.result("find_last_write before")["loc"], "loops.c:6");
    exec.run("seek start");
    exec.reach("loops.c:7".into());
    exec.lands("next", "loops.c:8");
    match rr::counts_in_software() {
        true => exec.fails("find_last_write sum", "counted no branch"),
        false => assert_eq!(exec.result("find_last_write sum")["loc"], "loops.c:7"),
    }
}

#[test]
fn a_write_of_the_same_value_late_in_a_long_loop_is_not_passed_over() {
    if !rr::records_from_now_or_skip() {
        return;
    }
    let sandbox = Sandbox::new();
    let source = "int flags[2], limit;
        int main(void) {
            flags[1] = 1;
            limit = 2000;
            for (int i = 0; i < limit; i++)
                flags[i == 1900] = 1;
            return 0;
        }";
    let mut exec = Conversation::on(&sandbox, &sandbox.record(sandbox.build_c("same", source, &[]), &[]));
    assert_eq!(exec.result("find_last_write limit")["loc"], "same.c:4");
    match rr::counts_in_software() {
        true => exec.fails("find_last_write flags[1]", "counted no branch"),
        false => assert_eq!(exec.result("find_last_write flags[1]")["loc"], "same.c:6"),
    }
}

#[test]
fn an_mprotect_that_rr_buffered_is_known() {
    if !rr::records_from_now_or_skip() {
        return;
    }
    let sandbox = Sandbox::new();
    let source = "#include <sys/mman.h>
        int main(void) {
            char *pages = mmap(0, 16384, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
            for (int i = 0; i < 4; i++) mprotect(pages + i * 4096, 4096, PROT_READ);
            return pages[12288] = 1;
        }";
    let program = sandbox.build_c("guards", source, &[]);
    rr::command(&sandbox, "record").args(["-o", "theirs"]).arg(program).run();
    let mut exec = Conversation::on(&sandbox, &sandbox.path("theirs"));
    let class = exec.result("classify_addr pages + 12288");
    assert_eq!(class["mapping"]["permissions"], "r--");
    assert_eq!(exec.result("crash_context")["address"], class["address"]);
}
