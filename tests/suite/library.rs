//! The library's short ways in.

use crate::support::{Run, Sandbox};

const INNER: &str = "RACONTEUR_TEST_PROGRAM";

/// The store is named by the environment, so the test runs itself again inside a sandbox.
#[tokio::test]
async fn a_program_is_recorded_and_narrated() {
    let Some(program) = std::env::var_os(INNER) else {
        let sandbox = Sandbox::new();
        let mut again = sandbox.command(std::env::current_exe().unwrap());
        again.args(["--exact", "library::a_program_is_recorded_and_narrated"]);
        let ran = again.env(INNER, sandbox.build("acceptance/uaf.c", &[])).succeeds();
        return assert!(ran.stdout.contains("1 passed"), "{ran:#?}");
    };
    let report = raconteur::record_and_narrate(program, [""; 0]).await.unwrap();
    assert_eq!(report.bug, raconteur::BugClass::USE_AFTER_FREE);
    let text = raconteur::narrate(&report.trace).await.unwrap();
    assert!(
        text.contains(&format!(
            "Conclusion: use-after-free. Look first at {} {}",
            report.suspects[0], report.summary
        )),
        "{text}"
    );
    let missing = raconteur::record_and_narrate("no-such-program", [""; 0]).await.unwrap_err();
    assert!(missing.to_string().contains("no-such-program"), "{missing}");
}
