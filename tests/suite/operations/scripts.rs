//! Scripts, as editors and shells really save them.

use crate::support::{Run, Sandbox};

fn utf16(text: &str) -> Vec<u8> {
    format!("\u{feff}{text}").encode_utf16().flat_map(u16::to_le_bytes).collect()
}

#[test]
fn a_script_runs_however_it_was_saved_and_one_that_runs_nothing_fails() {
    let sandbox = Sandbox::new();
    let trace = sandbox.record("/bin/true", &[]);
    let from_file = |script: &[u8]| {
        sandbox
            .raconteur(&["exec", "--format", "json", "--script"])
            .arg(sandbox.write("script", script))
            .arg(&trace)
            .run()
    };
    let from_stdin = |script: &[u8]| {
        let stdin = std::fs::File::open(sandbox.write("script", script)).unwrap();
        sandbox.raconteur(&["exec", "--format", "json"]).arg(&trace).stdin(stdin).run()
    };
    for script in [utf16("# Two.\r\nwhere\r\nthreads\r\n"), b"# caf\xe9\rwhere\rthreads".into()] {
        for ran in [from_file(&script), from_stdin(&script)] {
            let answers = ran.exits(0).json_lines();
            assert_eq!(Vec::from_iter(answers.iter().map(|answer| &answer["op"])), ["where", "threads"]);
        }
    }
    from_file(b"# Nothing yet.\n\n").refuses(2, &["nothing was run"]);
    from_stdin(b"").refuses(2, &["nothing was run"]);
    assert!(from_file(b"wher\n").exits(2).stderr.contains("nothing was run"));
}
