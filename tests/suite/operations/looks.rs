//! Values of each language, and stacks that gdb cannot unwind.

use super::{CONTAINERS, Conversation, FAULTS, VALUES, WALK, column};
use crate::support::{Run, Sandbox};

#[test]
fn cxx_containers_are_shown_by_their_contents() {
    let sandbox = Sandbox::new();
    let mut exec = CONTAINERS.open(&sandbox, "g++", &["-O0"]);
    exec.lands("current_tick", CONTAINERS.at("abort"));
    assert!(exec.value("primes").ends_with("= {2, 3, 5, 7, 11}"));
    assert!(exec.value("ages").ends_with(r#"{["ada"] = 36}"#));
    let page = exec.result("expand primes --offset 1 --limit 2");
    assert_eq!(
        (column(&page["items"], "value"), &page["more"]),
        (vec!["3".into(), "5".into()], &true.into())
    );
    assert_eq!(column(&exec.result("expand account")["items"], "name"), ["id", "balance"]);
    assert_eq!(column(&exec.result("expand ages")["items"], "expression"), [r#"ages["ada"]"#]);
    exec.run("break Account::withdraw");
    exec.lands("rcont", CONTAINERS.at("check"));
}

#[test]
fn rust_values_are_shown_by_their_contents() {
    let sandbox = Sandbox::new();
    let mut exec = VALUES.open(&sandbox, "rustc", &[]);
    exec.lands("current_tick", VALUES.at("abort"));
    assert_eq!(exec.value("name"), "\"ferris\"");
    assert_eq!(column(&exec.result("expand sizes")["items"], "value"), ["1", "2", "12"]);
    assert_eq!(exec.result("find_last_write size")["new_value"], "12");
    let call = &exec.result("calls area")["items"][0];
    assert_eq!(
        (column(&call["arguments"], "value"), &call["result"]),
        (vec!["3".into(), "4".into()], &"12".into())
    );
    exec.reach(VALUES.at("call"));
    exec.lands("step", VALUES.at("area"));
    exec.run("seek start");
    exec.lands("run_until area", VALUES.at("area"));
}

#[test]
fn an_optimised_out_value_is_an_answer() {
    let sandbox = Sandbox::new();
    let mut exec = WALK.open(&sandbox, "gcc", &["-O2"]);
    exec.run("seek start");
    exec.run("run_until fflush");
    let value = exec.result("eval total");
    assert_eq!((&value["availability"], &value["type"]), (&"optimized-out".into(), &"int".into()), "{value}");
}

#[test]
pub fn thread_local_variables_and_errno_can_be_read() {
    let sandbox = Sandbox::new();
    let code = "#include <errno.h>\n__thread int mine = 5;\nint main(void) { errno = 9; return *(volatile int *)0; }";
    let mut exec = Conversation::on(&sandbox, &sandbox.record(sandbox.build_c("locals", code, &[]), &[]));
    assert_eq!([exec.value("mine"), exec.value("(int) errno")], ["5", "9"]);
}

#[test]
pub fn a_smashed_stack_is_shown_as_it_was_built() {
    let sandbox = Sandbox::new();
    let code = "#include <string.h>
        void smash(int n) { char small[8];
            memset(small, 'A', n);
            *(volatile int *)0 = 1; }
        void outer(int size) { smash(size); }
        int main(void) { outer(200); }";
    let program = sandbox.build_c("smash", code, &["-fno-stack-protector", "-w"]);
    let mut exec = Conversation::on(&sandbox, &sandbox.record(program, &[]));
    assert_eq!(column(&exec.result("where")["frames"], "site"), ["smash.c:4", "smash.c:5", "smash.c:6"]);
    let locals = exec.result("locals 1");
    assert_eq!(column(&locals["variables"], "value"), ["200"]);
    assert_eq!(exec.result("eval size + 1 --frame 1")["last_known"]["value"], "201");
    exec.run("frame 0");
    assert_eq!(locals["as_of"], exec.lands("rfinish", "smash.c:5"));
}

#[test]
pub fn a_library_is_known_only_while_it_is_loaded() {
    let sandbox = Sandbox::new();
    for name in ["one", "two"] {
        let code = format!("int entry(void) {{\n int {name} = 5;\n return {name}; }}");
        sandbox.build_c(name, &code, &["-shared", "-fPIC"]);
    }
    let code = r#"#include <dlfcn.h>
        void use(const char *path) { void *it = dlopen(path, RTLD_NOW); ((int (*)(void))dlsym(it, "entry"))(); dlclose(it); }
        int main(void) { use("./one"); use("./two"); }"#;
    let mut exec = Conversation::on(&sandbox, &sandbox.record(sandbox.build_c("host", code, &[]), &[]));
    for name in ["two", "one", "two"] {
        exec.reach(format!("{name}.c:3"));
        assert_eq!(column(&exec.result("locals")["variables"], "name"), [name]);
    }
}

#[test]
fn separate_debug_files_are_carried_or_found_in_a_given_folder() {
    let sandbox = Sandbox::new();
    let program = sandbox.compile("gcc", &FAULTS.path(), &["-Wl,--build-id"]);
    sandbox.command("objcopy").args(["--only-keep-debug", "faults", "faults.debug"]).succeeds();
    sandbox.command("objcopy").args(["-S", "--add-gnu-debuglink=faults.debug", "faults"]).succeeds();
    let carrying = sandbox.record(&program, &[]);
    std::fs::rename(sandbox.path("faults.debug"), sandbox.write("elsewhere/faults.debug", "")).unwrap();
    assert_eq!(Conversation::on(&sandbox, &carrying).value("hops"), "2");

    sandbox
        .command("gdb")
        .args(["-nx", "-batch", "-ex", "run", "-ex", "gcore dump"])
        .arg(&program)
        .succeeds();
    for target in [sandbox.record(&program, &[]), sandbox.path("dump")] {
        let mut exec =
            Conversation::start(sandbox.raconteur(&["exec", "--debug-dir", "elsewhere"]).arg(target));
        exec.lands("current_tick", FAULTS.at("fault"));
        assert_eq!(exec.value("hops"), "2");
    }
}

#[test]
fn source_comes_from_the_trace_and_odd_paths_work() {
    let sandbox = Sandbox::new();
    let source =
        sandbox.write("a folder/ça \"va\".c", "int main(void) {\n int kept = 3;\n return kept / 0; }\n");
    sandbox.command("gcc").args(["-g", "-w", "-o", "a folder/prog `é`"]).arg(&source).succeeds();
    let trace = sandbox.record(sandbox.path("a folder/prog `é`"), &[]);
    std::fs::remove_dir_all(sandbox.path("a folder")).unwrap();
    let mut exec = Conversation::on(&sandbox, &trace);
    assert_eq!(exec.result("read_source")["lines"][1]["text"], " int kept = 3;");
    assert_eq!(exec.value("kept"), "3");
    exec.reach("ça \"va\".c:2".into());
    exec.fails("read_source /etc/passwd", "none of the program's source files");
}

#[test]
fn a_pack_carries_split_dwarf_and_the_debug_files_of_a_given_folder() {
    let sandbox = Sandbox::new();
    sandbox.command("gcc").args(["-g", "-gsplit-dwarf", "-c"]).arg(FAULTS.path()).succeeds();
    sandbox.command("gcc").args(["faults.o", "-o", "split"]).succeeds();
    let split = sandbox.record(sandbox.path("split"), &[]);
    std::fs::remove_file(sandbox.path("faults.dwo")).unwrap();

    let program = sandbox.compile("gcc", &FAULTS.path(), &["-Wl,--build-id"]);
    sandbox
        .command("objcopy")
        .args(["--only-keep-debug", "faults"])
        .arg(sandbox.write("far/faults.debug", "-"))
        .succeeds();
    sandbox.command("objcopy").args(["-S", "faults"]).succeeds();
    let stripped = sandbox.record(program, &[]);
    for (trace, packed) in [(split, "one"), (stripped, "two")] {
        sandbox.raconteur(&["pack", "--debug-dir", "far", "-o", packed]).arg(trace).succeeds();
    }
    std::fs::remove_dir_all(sandbox.path("far")).unwrap();
    for packed in ["one", "two"] {
        let mut exec = Conversation::on(&sandbox, &sandbox.path(packed));
        exec.lands("current_tick", FAULTS.at("fault"));
        assert_eq!(exec.value("hops"), "2", "{packed}");
    }
}

#[test]
fn a_core_from_elsewhere_opens_with_a_sysroot_and_a_source_map() {
    let sandbox = Sandbox::new();
    let source = sandbox.write("built/faults.c", std::fs::read(FAULTS.path()).unwrap());
    let program = sandbox.compile("gcc", &source, &[]);
    sandbox
        .command("gdb")
        .args(["-nx", "-batch", "-ex", "run", "-ex", "gcore dump"])
        .arg(&program)
        .succeeds();
    let rooted = sandbox.write(std::path::Path::new("root").join(program.strip_prefix("/").unwrap()), "");
    std::fs::rename(&program, rooted).unwrap();
    std::fs::rename(sandbox.path("built"), sandbox.path("moved")).unwrap();
    let map = format!("{}=moved", sandbox.path("built").display());
    let mut exec = Conversation::start(&mut sandbox.raconteur(&[
        "exec",
        "dump",
        "--sysroot",
        "root",
        "--source-map",
        &map,
    ]));
    exec.lands("current_tick", FAULTS.at("fault"));
    assert_eq!(exec.value("hops"), "2");
    assert!(column(&exec.result("read_source")["lines"], "text").iter().any(|line| line.ends_with("@fault")));
}
