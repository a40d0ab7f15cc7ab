use crate::support::{Run, Sandbox};

#[test]
fn recording_starts_at_the_first_call_of_a_function() {
    let sandbox = Sandbox::new();
    sandbox.build("tests/fixtures/attach/late.cpp", &["-pthread"]);
    sandbox.build_c("plugin", "int plugin_entry(void) { return 42; }", &["-shared", "-fPIC"]);
    let record = |function| {
        let ran =
            sandbox.raconteur(&["record", "--start-at", function, "--", "env", "./late"]).run().exits(3);
        assert_eq!(ran.stdout, "early\n42\nevicted\nlate\n");
        ran.stderr
    };
    for (function, recorded) in [("Cache::evict", "evicted\nlate\n"), ("plugin_entry", "42\nevicted\nlate\n")]
    {
        record(function);
        assert_eq!(sandbox.raconteur(&["replay", "-a"]).succeeds().stdout, recorded);
    }
    assert!(record("only_in_a_child").contains("never called only_in_a_child"));
    assert!(record("nonesuch").contains("have a function named nonesuch"));
}

#[test]
fn a_static_program_is_caught_too_and_its_crash_recorded() {
    let sandbox = Sandbox::new();
    let program = sandbox.build_c(
        "crash",
        "void fail(int *it) { *it = 0; }\nint main(void) { fail(0); }",
        &["-static"],
    );
    sandbox.raconteur(&["record", "--start-at", "fail"]).arg(program).run().exits(139);
    let info = sandbox.raconteur(&["info", "--format", "json"]).succeeds().json();
    assert!(info["processes"][0]["ticks"].as_u64().unwrap() < 10, "{info:#}");
    sandbox.raconteur(&["replay", "-a"]).succeeds();
}
