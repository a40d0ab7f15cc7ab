//! The benchmark of causes: its rules, how it reads the tools, and a small sample from end to end.

#[path = "../../benches/causes/main.rs"]
mod bench;

use std::path::Path;

use bench::codebase::Language::{self, C, Rust};
use bench::rules::Rule::{self, *};
use bench::rules::mistakes;
use bench::source::{end_of_body, mask};
use bench::tools::{Place, read_backtrace, read_memcheck};
use clap::Parser;

use crate::support::{Sandbox, has_or_skip, skip};

/// Of the sample's cases, so many must have the mistaken function among raconteur's first three suspects.
const FLOOR: usize = 1;

/// What `rule` makes of the lines of a function's body, if all of them run.
fn planted(language: Language, rule: Rule, body: &str) -> Vec<String> {
    let mut all = mistakes(language, "file", &format!("{{\n{body}\n}}\n"), |_| true);
    all.retain(|mistake| mistake.rule == rule);
    all.into_iter().map(|mistake| mistake.after).collect()
}

#[test]
fn only_whole_statements_are_dropped() {
    assert_eq!(planted(C, DroppedCall, "if (full)\n  grow(list, \";\"); // more"), ["; // more"]);
    assert_eq!(planted(C, DroppedStore, "list->items[n + 1] = make(n);\nn++;\n*p |= 2;"), [";"; 3]);
    assert_eq!(planted(Rust, DroppedCall, "self.items.push(item)?;"), [""]);
    for kept in
        ["int n = f(x);", "return (x);", "assert(f(x));", "g(a,\n  f(x));", "x =\n  f(x);", "/*\nf(x);\n*/"]
    {
        assert!(
            planted(C, DroppedCall, kept).is_empty() && planted(C, DroppedStore, kept).is_empty(),
            "{kept}"
        );
    }
}

#[test]
fn a_guard_goes_and_the_effects_of_its_test_stay() {
    assert_eq!(planted(C, DroppedGuard, "if (!next(p)) return;"), ["if ((!next(p)) && 0) return;"]);
    assert_eq!(
        planted(C, DroppedGuard, "if (p) use(p);"),
        ["if ((p) && 0) use(p);", "if ((p) || 1) use(p);"]
    );
    assert_eq!(planted(Rust, DroppedGuard, "if at == end {\nbreak;\n}"), ["if false {"]);
    assert!(planted(C, DroppedGuard, "if (p) a();\nelse b();").is_empty());
}

#[test]
fn tests_are_reversed_and_bounds_moved() {
    assert_eq!(planted(C, ReversedTest, "if (c == ')') stop();"), ["if (!(c == ')')) stop();"]);
    assert!(planted(Rust, ReversedTest, "if let Some(x) = y {\n}").is_empty());
    assert_eq!(planted(C, OffByOne, "for (i = 0; i < p->n; i++)"), ["for (i = 0; i <= p->n; i++)"]);
    assert_eq!(planted(C, OffByOne, "p = malloc(n + 1); q = n + 10;"), ["p = malloc(n); q = n + 10;"]);
    assert_eq!(planted(Rust, OffByOne, "for i in 0..n {\n}"), ["for i in 0..=n {"]);
    assert!(planted(C, OffByOne, "if (n << 2 == static_cast<int>(m)) f();").is_empty());
}

#[test]
fn integers_are_narrowed_and_pointers_are_not() {
    assert_eq!(
        planted(C, NarrowedType, "size_t n = f();\nlong i;\nint *p;"),
        ["unsigned char n = f();", "signed char i;"]
    );
    assert_eq!(planted(Rust, NarrowedType, "let n = x as usize;"), ["let n = x as u8 as usize;"]);
}

#[test]
fn a_mistake_changes_one_line_that_ran() {
    let text = "{\n  a(\"é\");\n  b();\n}\n";
    let [mistake] = &mistakes(C, "file", text, |line| line == 3)[..] else { panic!("not one mistake") };
    assert_eq!(mistake.apply(text).unwrap(), "{\n  a(\"é\");\n  ;\n}\n");
    assert_eq!(mistake.apply("{\n\n  c();\n}\n"), None);
}

#[test]
fn a_rust_function_ends_at_its_own_brace() {
    let masked = mask("fn a<'x>(x: &'x [u8; 2]) {\n  f('}', \"}\"); // }\n}\nfn b();\nfn c() {}\n");
    assert_eq!([1, 4, 5].map(|line| end_of_body(&masked, line)), [Some(3), None, Some(5)]);
}

fn names(places: Vec<Place>) -> Vec<String> {
    places.into_iter().flat_map(|place| place.function).collect()
}

#[test]
fn a_backtrace_is_read_as_distinct_functions_of_the_code_base() {
    let text = "#0  0x7f in raise (sig=...) at ../raise.c:26\n#1  walk (n=...) at /own/a.c:3\n\
                #2  0x55 in walk (n=..., m=...) at /own/a.c:5\n#3  0x56 in main () at /own/driver.c:9\n";
    assert_eq!(names(read_backtrace(text, Path::new("/own"))), ["walk", "main"]);
}

#[test]
fn memcheck_is_read_from_its_first_error() {
    let text = "==1== Memcheck\n==1== \n==1== Invalid read\n==1==    at 0x1: a (/own/a.c:1)\n\
                ==1==    by 0x2: b(int) (/own/a.c:2)\n==1==    by 0x3: main (/own/a.c:3)\n==1==  Address 0x9 was free'd\n\
                ==1==    at 0x4: free (vg.c:8)\n==1==    by 0x5: c (/own/a.c:4)\n==1== \n\
                ==1== Invalid write\n==1==    at 0x6: d (/own/a.c:5)\n";
    assert_eq!(names(read_memcheck(text, Path::new("/own"))), ["a", "b(int)", "c", "main"]);
}

#[test]
fn a_sample_of_mistakes_in_zlib_is_planted_and_scored() {
    if !["gcc", "gdb", "valgrind", "ctags"].into_iter().all(has_or_skip) {
        return;
    }
    let zlib = bench::codebase::all().unwrap().into_iter().find(|it| it.name == "zlib").unwrap();
    if let Err(error) = bench::codebase::download(&zlib.crates[0]) {
        return skip(&format!("zlib could not be downloaded: {error}"));
    }
    let sandbox = Sandbox::new();
    let cache = sandbox.path("cache");
    let arguments = ["causes", "zlib", "--mistakes", "3", "--cache", cache.to_str().unwrap()];
    let results = bench::run(&bench::Options::parse_from(arguments)).unwrap();

    assert!(results.len() >= 3);
    for result in &results {
        let (case, mistake) = (&result.case, &result.case.mistake);
        let text = std::fs::read_to_string(&case.path).unwrap();
        assert_eq!(text.lines().nth(mistake.line - 1).unwrap().trim(), mistake.after);
        assert!(text.lines().nth(case.function.first_line - 1).unwrap().contains(&case.function.name));
        assert!(case.function.holds(mistake.line));
        for tool in ["raconteur", "gdb", "Valgrind"] {
            assert_eq!(result.tools[tool].answer.error, None, "{tool} on {mistake:?}");
        }
    }
    let hits = |tool| results.iter().filter(|result| result.is_among(3, tool)).count();
    assert!(hits("gdb") > 0 && hits("Valgrind") > 0);
    assert!(hits("raconteur") >= FLOOR, "{} of {}", hits("raconteur"), results.len());
}
