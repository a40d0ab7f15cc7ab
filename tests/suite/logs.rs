//! `parse-log`, on logs that the sanitizers really wrote.

mod systems;
mod valgrind;

use std::fs;
use std::io::Read;
use std::path::Path;

use raconteur::{Confidence, LogFinding};

use crate::support::{Run, Sandbox, has_or_skip, repository};

const ASAN: &str = "-fsanitize=address";

fn findings(log: impl AsRef<[u8]>) -> Vec<LogFinding> {
    raconteur::parse_log(log.as_ref()).map(Result::unwrap).collect()
}

/// `bug key=site key=site`.
fn verdict(finding: &LogFinding) -> String {
    finding.sites.iter().fold(finding.bug.to_string(), |text, (key, site)| format!("{text} {key}={site}"))
}

fn verdicts(log: impl AsRef<[u8]>) -> Vec<String> {
    findings(log).iter().map(verdict).collect()
}

/// `text`, with each `{mark}` replaced by the site of the line of `source` that ends in `// mark`.
fn marked(source: &str, text: &str) -> String {
    let (code, file) = (fs::read_to_string(repository(source)).unwrap(), source.rsplit('/').next().unwrap());
    let marks = code.lines().zip(1..).filter_map(|(line, number)| Some((line.rsplit_once("// ")?.1, number)));
    marks.fold(text.to_owned(), |text, (mark, line)| {
        text.replace(&format!("{{{mark}}}"), &format!("{file}:{line}"))
    })
}

/// What must not depend on the form that a log is in.
fn essences(log: &[u8]) -> Vec<String> {
    let essence = |finding: &LogFinding| {
        let depths: Vec<_> = finding.stacks.iter().map(|stack| stack.frames.len()).collect();
        let LogFinding { dedup_key, stack_hash, summary, .. } = finding;
        format!("{} {dedup_key} {stack_hash:?} {summary} {depths:?}", verdict(finding))
    };
    findings(log).iter().map(essence).collect()
}

fn log_of(sandbox: &Sandbox, program: &Path, args: &[&str], options: &str) -> String {
    let mut command = sandbox.command(program);
    for sanitizer in ["ASAN", "MSAN", "TSAN", "UBSAN"] {
        command.env(format!("{sanitizer}_OPTIONS"), options);
    }
    command.env("RUST_BACKTRACE", "1").args(args).run().stderr
}

fn acceptance_log(compiler: &str, name: &str, flags: &[&str], options: &str) -> String {
    let sandbox = Sandbox::new();
    let program = sandbox.compile(compiler, &repository(format!("acceptance/{name}")), flags);
    log_of(&sandbox, &program, &[], options)
}

/// The same as `verdict`, from the first finding of the program's golden report.
fn golden_verdict(name: &str, label: &str) -> String {
    let golden =
        fs::read_to_string(repository("acceptance/golden").join(name).with_extension("txt")).unwrap();
    let mut lines = golden.lines().skip_while(|line| !line.starts_with(label));
    let bug = lines.next().unwrap().split(' ').nth(1).unwrap().to_owned();
    let sites = lines.map_while(|line| line.trim().split_once("  | ")?.0.split_once(": "));
    sites.fold(bug, |text, (key, site)| format!("{text} {key}={site}"))
}

#[test]
fn a_log_gives_the_class_and_sites_of_the_recording() {
    let cases: [(&str, &str, &[&str]); 12] = [
        ("clang++", "uaf_vector.cpp", &[ASAN]),
        ("gcc", "double_free.c", &[ASAN]),
        ("gcc", "invalid_free_interior.c", &[ASAN]),
        ("clang", "heap_off_by_one.c", &[ASAN]),
        ("gcc", "stack_asan.c", &[ASAN]),
        ("gcc", "global_overflow.c", &[ASAN]),
        ("gcc", "recursion.c", &[ASAN]),
        ("gcc", "undefined_overflow.c", &["-fsanitize=undefined"]),
        ("clang", "undefined_overflow.c", &["-fsanitize=undefined"]),
        ("gcc", "assertion.c", &[]),
        ("rustc", "panic.rs", &[]),
        ("gcc", "leak.c", &[ASAN]),
    ];
    for (compiler, name, flags) in cases.into_iter().filter(|(compiler, ..)| has_or_skip(compiler)) {
        let log = acceptance_log(compiler, name, flags, "");
        let expected = golden_verdict(name, if name == "leak.c" { "also" } else { "bug" });
        // The Rust program catches a first panic, which is in its log too.
        assert_eq!(verdicts(&log)[usize::from(name == "panic.rs")..], [expected], "{log}");
    }
}

#[test]
fn a_log_of_a_symptom_claims_no_more_than_it_shows() {
    for (compiler, name, flags, expected) in [
        ("gcc", "null_returned.c", &[ASAN][..], "null-dereference used_at=null_returned.c:22"),
        ("gcc", "divide_by_zero.c", &[ASAN], "divide-by-zero used_at=divide_by_zero.c:15"),
        ("gcc", "double_free.c", &[], "double-free"),
        ("gcc", "double_fclose.c", &[ASAN], "double-free second_free_at=double_fclose.c:14"),
        ("gcc", "stack_canary.c", &["-fstack-protector-all"], "stack-buffer-overflow"),
        ("g++", "exception.cpp", &[], "uncaught-exception"),
    ] {
        let log = acceptance_log(compiler, name, flags, "");
        assert_eq!(verdicts(&log), [expected], "{log}");
    }
}

#[test]
fn races_unset_values_and_libfuzzers_own_reports_are_read() {
    let source = repository("tests/fixtures/logged.c");
    let site = |mark: &str| marked("tests/fixtures/logged.c", &format!("{{{mark}}}"));
    let race = format!("data-race used_at={} raced_at={}", site("race"), site("raced_at"));
    let fuzzed: &[&str] = &["-DFUZZED", "-fsanitize=fuzzer,address"];
    let cases: [(&str, &[&str], &str, String); 5] = [
        ("gcc", &["-fsanitize=thread"], "r", race.clone()),
        ("clang", &["-fsanitize=thread"], "r", race),
        ("clang", &["-fsanitize=memory"], "u", format!("uninitialized-read used_at={}", site("unset"))),
        ("clang", fuzzed, "a", format!("abort raised_at={}", site("abort"))),
        ("clang", fuzzed, "m", format!("out-of-memory allocated_at={}", site("greedy"))),
    ];
    for (compiler, flags, mistake, expected) in cases.into_iter().filter(|case| has_or_skip(case.0)) {
        let sandbox = Sandbox::new();
        sandbox.write(mistake, mistake);
        let log = log_of(&sandbox, &sandbox.compile(compiler, &source, flags), &[mistake], "");
        assert_eq!(verdicts(&log), [expected], "{log}");
    }
}

fn each_line(log: &str, wrap: impl Fn(&str) -> String) -> String {
    log.lines().map(|line| wrap(line) + "\n").collect()
}

/// The log as terminals, Windows, CI systems and test runners leave it.
fn messy_forms(log: &str) -> Vec<(&'static str, Vec<u8>)> {
    let prefixed = |prefix: &str| each_line(log, |line| format!("{prefix}{line}")).into_bytes();
    let utf16 = |text: &str, bytes: fn(u16) -> [u8; 2]| text.encode_utf16().flat_map(bytes).collect();
    let (windows, marked) = (log.replace('\n', "\r\n"), format!("\u{feff}{log}"));
    let docker = |line: &str| serde_json::json!({"log": format!("{line}\n"), "stream": "stderr"}).to_string();
    vec![
        ("CRLF", windows.clone().into()),
        ("CR", log.replace('\n', "\r").into()),
        ("two terminals", log.replace('\n', "\r\r\n").into()),
        ("a web page", log.replace(' ', "\u{a0}").into()),
        ("logcat", prefixed("03-04 10:20:30.100  4321  4321 I         : ")),
        ("brief logcat", prefixed("I/wrap.sh ( 4321): ")),
        ("a BOM", marked.clone().into()),
        ("UTF-16", utf16(&marked.replace('\n', "\r\n"), u16::to_le_bytes)),
        ("big-endian UTF-16", utf16(&marked, u16::to_be_bytes)),
        ("UTF-16 with no BOM", utf16(&windows, u16::to_le_bytes)),
        ("GitHub", prefixed("2026-03-01T09:15:02.1234567Z ")),
        ("gh run view", prefixed("test (ubuntu)\tRun ctest\t2026-03-01T09:15:02.1234567Z 12: ")),
        ("Jenkins", prefixed("[2026-03-01T09:15:02.123Z] ")),
        ("ctest", prefixed("12: ")),
        ("docker compose", prefixed("\x1b[36mapi-1  |\x1b[0m ")),
        ("docker build", prefixed("#14 3.207 ")),
        ("docker's own file", each_line(log, docker).into()),
        ("syslog", prefixed("Mar  1 09:15:02 build7 server[812]: ")),
        ("an indent", prefixed("        ")),
        ("a quotation", prefixed("> ")),
        (
            "another's lines between",
            each_line(log, |line| format!("3: {line}\n4: #0 0x1 in f /b.c:1")).into(),
        ),
        (
            "other output around",
            [b"caf\xe9 \0\xff\n", log.as_bytes(), b"make: *** [test] Error 1\n"].concat(),
        ),
        ("no last line break", log.trim_end().into()),
    ]
}

#[test]
fn every_messy_form_gives_the_same_finding() {
    let sandbox = Sandbox::new();
    let program = sandbox.build("acceptance/uaf_asan.c", &[ASAN]);
    let logs = [
        log_of(&sandbox, &program, &[], ""),
        acceptance_log("gcc", "undefined_overflow.c", &["-fsanitize=undefined"], "print_stacktrace=1"),
        acceptance_log("gcc", "leak.c", &[ASAN], ""),
        acceptance_log("gcc", "double_free.c", &[], ""),
        acceptance_log("gcc", "assertion.c", &[], ""),
        acceptance_log("rustc", "panic.rs", &[], ""),
    ];
    let all = logs.join("[ RUN      ] Next.Test\n");
    let expected: Vec<_> = logs.iter().flat_map(|log| essences(log.as_bytes())).collect();
    assert_eq!(expected.len(), logs.len() + 1, "the last program panics twice");
    assert_eq!(essences(all.as_bytes()), expected);
    for (form, log) in messy_forms(&all) {
        assert_eq!(essences(&log), expected, "{form}");
    }
    let logcat = |tag: &str, line: &str| format!("03-04 10:20:30.100  4321  4321 I {tag}: {line}");
    for other_tag in ["wrap.sh", "app"] {
        let doubled = each_line(&all, |line| [logcat("wrap.sh", line), logcat(other_tag, line)].join("\n"));
        assert_eq!(essences(doubled.as_bytes()), expected, "{other_tag}");
    }
    let coloured = log_of(&sandbox, &program, &[], "color=always");
    assert!(coloured.contains('\x1b'));
    assert_eq!(essences(coloured.as_bytes()), expected[..1]);

    let bare = [(); 2].map(|()| findings(log_of(&sandbox, &program, &[], "symbolize=0")).remove(0));
    assert_eq!((bare[0].bug.as_str(), bare[0].sites.iter().count()), ("use-after-free", 3));
    assert!(bare[0].sites.iter().all(|(_, site)| site.as_str().starts_with("uaf_asan+0x")));
    assert_eq!(bare[0].dedup_key, bare[1].dedup_key);
}

#[test]
fn a_log_that_is_cut_anywhere_never_gives_a_wrong_site_as_proven() {
    let log = acceptance_log("gcc", "uaf_asan.c", &[ASAN], "");
    let (whole, start) = (findings(&log).remove(0), log.find(" on address").unwrap());
    for end in start..log.find("Shadow bytes").unwrap() {
        let [cut] = &findings(&log[..end])[..] else { panic!("not one finding in {}", &log[..end]) };
        let is_right = cut.sites.iter().all(|(key, site)| whole.sites.get(key) == Some(site));
        assert!(
            cut.bug == whole.bug && (is_right || cut.confidence == Confidence::Likely),
            "{}",
            &log[..end]
        );
    }
    let tail = &log[log.find("SUMMARY").unwrap()..];
    assert_eq!(verdicts(tail), ["use-after-free used_at=uaf_asan.c:11"]);
}

#[test]
fn lines_are_numbered_as_an_editor_numbers_them() {
    for log in ["a\r\rfree(): invalid pointer\r", "1%\r2%\r\n\r\n3%\rfree(): invalid pointer\n"] {
        assert_eq!(findings(log)[0].log_line, 3, "{log:?}");
    }
}

#[test]
fn findings_come_before_the_log_ends() {
    let endless = b"free(): invalid pointer\n".chain(std::io::repeat(b'\n'));
    assert_eq!(raconteur::parse_log(endless).next().unwrap().unwrap().bug.as_str(), "invalid-free");
}

#[test]
fn the_command_prints_findings_or_says_that_there_are_none() {
    let sandbox = Sandbox::new();
    sandbox.write("bad.log", "ok\nthread 'main' panicked at src/a.rs:3:5:\nno \x07bell\n");
    let json = sandbox.raconteur(&["parse-log", "bad.log", "--format", "json"]).succeeds().json();
    assert_eq!((&json[0]["sanitizer"], &json[0]["sites"]["raised_at"]), (&"Rust".into(), &"a.rs:3".into()));
    let text = sandbox.raconteur(&["parse-log", "bad.log"]).succeeds().stdout;
    assert!(text.starts_with("line 2: rust-panic") && !text.contains('\x07'), "{text}");

    sandbox.write("good.log", "Checking for double free or corruption support... ok\nfree(): done\n");
    let none = sandbox.raconteur(&["parse-log", "good.log", "--format", "json"]).succeeds();
    assert!(none.stdout == "[]\n" && none.stderr.contains("no report"), "{none:?}");
    sandbox.raconteur(&["parse-log", "absent.log"]).run().refuses(2, &["absent.log"]);
}
