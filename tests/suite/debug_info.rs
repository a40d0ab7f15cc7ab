//! Variables are known wherever the toolchain put their debug info, and only from this build's files.

use serde_json::Value;

use crate::support::{Run, Sandbox};

/// Neither overflow crashes, so only the variables' places and sizes show it.
const SOURCE: &str = "typedef char label[8];
static volatile label first, second, third;
int main(int argc, char **argv) {
    int limit = 5;
    label name;
    int after = 6;
    if (argc > 1) for (int i = 0; i < 10; i++) second[i] = 'a';
    else for (int i = 0; i < 10; i++) name[i] = 'a';
    return first[7] + third[7] + (limit + after == 0) + (name[0] == 1);
}
";

/// Runs `script` in `build/`, where it makes `labels` of `labels.c`.
fn built_by(script: &str) -> Sandbox {
    let sandbox = Sandbox::new();
    sandbox.write("build/labels.c", SOURCE);
    sandbox.command("sh").args(["-ec", script]).current_dir(sandbox.path("build")).succeeds();
    sandbox
}

fn report(sandbox: &Sandbox, args: &[&str]) -> Value {
    sandbox.raconteur(&["report", "--format", "json"]).args(args).succeeds().json()
}

/// The build is removed first, so the trace must carry all that is needed.
#[track_caller]
fn variables_are_known_after(script: &str) {
    let sandbox = built_by(script);
    sandbox.record("build/labels", &[]);
    sandbox.record("build/labels", &["global"]);
    std::fs::remove_dir_all(sandbox.path("build")).unwrap();
    for (trace, bug, site, variable) in [
        ("trace-0", "stack-buffer-overflow", "labels.c:8", "`name`"),
        ("trace-1", "global-buffer-overflow", "labels.c:7", "`second`"),
    ] {
        let report = report(&sandbox, &[trace]);
        assert_eq!([&report["bug"], &report["root_cause"]["site"]], [bug, site], "{report:#}");
        assert!(report["summary"].as_str().unwrap().contains(variable), "{report:#}");
    }
    let script = std::fs::File::open(
        sandbox.write("script", "seek start\nbreak labels.c:8\ncontinue\neval limit * 1111\n"),
    )
    .unwrap();
    let asked = sandbox.raconteur(&["exec", "trace-0"]).stdin(script).succeeds();
    assert!(asked.stdout.contains("5555"), "{asked:?}");
}

#[test]
fn link_time_optimisation_by_gcc() {
    variables_are_known_after("gcc -g -flto labels.c -o labels");
}

#[test]
fn link_time_optimisation_by_clang() {
    variables_are_known_after("clang -g -flto labels.c -o labels");
}

#[test]
fn dwz_with_a_common_file() {
    variables_are_known_after("gcc -g labels.c -o labels; cp labels twin; dwz -m common -r labels twin");
}

#[test]
fn split_units_named_by_absolute_paths() {
    variables_are_known_after("gcc -g -gsplit-dwarf -c labels.c -o $PWD/labels.o; gcc labels.o -o labels");
}

#[test]
fn a_package_of_version_4() {
    variables_are_known_after(
        "gcc -gdwarf-4 -gsplit-dwarf -c labels.c; gcc labels.o -o labels; dwp -e labels; rm *.dwo",
    );
}

#[test]
fn a_package_of_version_5() {
    variables_are_known_after(
        "echo 'long spare(long n) { return n; }' > a.c; clang -gdwarf-5 -gsplit-dwarf -c a.c labels.c
         clang a.o labels.o -o labels; llvm-dwp *.dwo -o labels.dwp; rm *.dwo",
    );
}

#[test]
fn a_debug_file_with_the_wrong_crc_gives_no_lines() {
    let sandbox = built_by(
        "echo 'int main(int n) { return 7 / --n; }' > labels.c
         build() { gcc -g -Wl,--build-id=none $1.c -o $1; objcopy --only-keep-debug $1 labels.debug; }
         build labels; objcopy -g --add-gnu-debuglink=labels.debug labels
         cp labels.c other.c; build other",
    );
    let report = report(&sandbox, &["build/labels"]);
    assert_eq!(report["bug"], "divide-by-zero");
    assert!(report["root_cause"]["site"].as_str().unwrap().starts_with("labels+0x"), "{report:#}");
}
