use std::process::Command;

use tempfile::TempDir;

use super::*;

const SOURCE: &str = r#"#include <string.h>
char banner[24];
static inline __attribute__((always_inline)) void fill(const char *text) {
    strcpy(banner, text);
}
int main(int argc, char **argv) {
    fill(argv[argc - 1]);
    return banner[0];
}
"#;
const LOAD: GuestAddr = GuestAddr(0x5555_0000_0000);
const NOW: Tick = Tick(5);

fn build(script: &str) -> (TempDir, Symbols) {
    let folder = TempDir::new().unwrap();
    std::fs::write(folder.path().join("banner.c"), SOURCE).unwrap();
    assert!(Command::new("sh").args(["-ec", script]).current_dir(&folder).status().unwrap().success());
    let file = folder.path().join("banner");
    let range = AddrRange::new(LOAD, 0x1000);
    let module =
        ModuleSpec { original: file.clone(), file, range, alive: Tick(1)..Tick(9), is_executable: true };
    (folder, Symbols::new(vec![module], None, &LibraryCode::default(), &[]))
}

fn sites_of_main(symbols: &Symbols) -> Vec<Vec<StackFrame>> {
    let main = symbols.lookup("main")[0].range;
    (0..main.len()).map(|offset| symbols.frames(main.start + offset, NOW)).collect()
}

#[test]
fn an_inlined_system_header_is_not_the_site() {
    let (_folder, symbols) = build("gcc -g -O2 -D_FORTIFY_SOURCE=2 banner.c -o banner");
    let frames = sites_of_main(&symbols).into_iter().find(|frames| frames.len() == 3).unwrap();
    let described: Vec<_> =
        frames.iter().map(|frame| (frame.function.as_deref().unwrap(), frame.is_user)).collect();
    assert_eq!(described, [("strcpy", false), ("fill", true), ("main", true)]);
    assert_eq!(symbols.site([frames[0].address], NOW).unwrap().as_str(), "banner.c:4");
    assert_eq!(symbols.module_at(frames[0].address, Tick(10)), None);
}

#[test]
fn a_separate_debug_file_gives_lines_and_sources() {
    let (folder, symbols) = build(
        "gcc -g banner.c -o banner; objcopy --only-keep-debug banner banner.debug
         objcopy --strip-all --add-gnu-debuglink=banner.debug banner",
    );
    let lines = symbols.lines_in(symbols.lookup("main")[0].range, NOW);
    let statement = lines.iter().find(|span| span.line == 8).unwrap();
    assert_eq!(symbols.line_at(statement.range.start, NOW).as_ref(), Some(statement));
    assert_eq!(symbols.site([statement.range.start], NOW).unwrap().as_str(), "banner.c:8");
    let source = folder.path().canonicalize().unwrap().join("banner.c");
    assert_eq!(symbols.user_source_files(), [Arc::from(source)]);
    let banner = &symbols.lookup("banner")[0];
    assert_eq!(symbols.symbol_at(banner.range.start + 23, NOW).as_ref(), Some(banner));
}

#[test]
fn a_program_without_debug_info_is_the_users_but_its_static_libc_is_not() {
    let (_folder, symbols) = build("gcc -static-pie banner.c -o banner");
    let main = symbols.lookup("main")[0].range.start;
    let in_libc = symbols.lookup("qsort")[0].range.start;
    let expected = format!("banner+{:#x}", main.offset_from(LOAD));
    assert_eq!(symbols.site([in_libc, main], NOW).unwrap().as_str(), expected);
}

#[test]
fn a_plt_stub_bears_its_targets_name() {
    let (_folder, symbols) = build("gcc -s banner.c -o banner");
    let stub =
        (0..0x2000).filter_map(|offset| symbols.symbol_at(LOAD + offset, NOW)).find(|s| s.name == "strcpy");
    assert!(!symbols.is_user(stub.unwrap().range.start, NOW));
}

#[test]
fn it_is_told_why_variables_are_unknown() {
    const SPLIT: &str = "gcc -g -gsplit-dwarf -c banner.c; gcc banner.o -o banner";
    const OTHER_SPLIT: &str = "gcc -g -gsplit-dwarf -O1 -Dbanner=other -c banner.c";
    const SHARED: &str = "gcc -g banner.c -o banner; cp banner twin; dwz -m common banner twin";
    const STRIPPED: &str = "gcc -g banner.c -o banner -Wl,--build-id=none
        objcopy --only-keep-debug banner banner.debug; objcopy -g --add-gnu-debuglink=banner.debug banner";
    let missing = |name: &str| Some(DebugInfoGap::MissingFile(name.into()));
    let cases = [
        ("gcc -g -flto banner.c -o banner".into(), None),
        ("gcc banner.c -o banner".into(), Some(DebugInfoGap::Absent)),
        ("gcc -g1 banner.c -o banner".into(), Some(DebugInfoGap::LinesOnly)),
        (SPLIT.into(), None),
        (format!("{SPLIT}; rm banner.dwo"), missing("banner.dwo")),
        (format!("{SPLIT}; {OTHER_SPLIT}"), missing("banner.dwo")),
        (format!("{SPLIT}; {OTHER_SPLIT}; llvm-dwp banner.dwo -o banner.dwp"), missing("banner.dwo")),
        (SHARED.into(), None),
        (format!("{SHARED}; cp twin common"), missing("common")),
        (STRIPPED.into(), None),
        (format!("{STRIPPED}; echo >> banner.debug"), missing("banner.debug")),
    ];
    for (script, expected) in cases {
        let (_folder, symbols) = build(&script);
        let cause = symbols.unknown_variables().pop().map(|unknown| match unknown.cause {
            DebugInfoGap::MissingFile(path) => DebugInfoGap::MissingFile(path.file_name().unwrap().into()),
            other => other,
        });
        assert_eq!(cause, expected, "{script}");
    }
}

#[test]
fn an_inlined_function_is_found_by_name_with_its_entry_and_its_exit() {
    for flags in ["-O0", "-O2", "-O2 -gsplit-dwarf", "-O2 -flto"] {
        let (_folder, symbols) = build(&format!("gcc -g {flags} -D_FORTIFY_SOURCE=2 -w banner.c -o banner"));
        let names: Vec<_> = symbols.user_functions().into_iter().map(|function| function.name).collect();
        assert_eq!(names, ["main", "fill"], "{flags}");
        let [copy] = &symbols.inlined_copies("fill")[..] else { panic!("{flags}") };
        assert_eq!((copy.depth, copy.source.1), (1, 3), "{flags}");
        let [exit] = symbols.inlined_flow(copy).exits[..] else { panic!("{flags}") };
        assert!(copy.entry < exit && copy.ranges.iter().all(|range| range.end <= exit), "{flags}");
        assert_eq!(symbols.site([exit], NOW).unwrap().as_str(), "banner.c:8", "{flags}");
    }
}
