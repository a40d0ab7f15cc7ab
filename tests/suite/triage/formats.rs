//! What `findings` prints, and its browser.

use super::*;
use crate::support::terminal::{DOWN, Terminal};

const WORDS: &str = "'); DROP TABLE findings; -- <img src=x> [a](b) | {0}";

#[test]
fn a_programs_text_stays_text() {
    let sandbox = Sandbox::new();
    let name = "'; DELETE FROM inputs; `<b>\x1b[2J.log";
    sandbox.write(name, format!("shop: a|b.c:7: main: Assertion `{WORDS}' failed.\n"));
    let triaged = sandbox.raconteur(&["triage", "--inputs", name]).succeeds();
    let note = format!("{WORDS}\n# no heading \x1b[2J");
    let shown = sandbox.raconteur(&["findings", "1", "--status", "ignored", "--note", &note]).succeeds();
    assert!(shown.stdout.contains(WORDS) && !(shown.stdout + &triaged.stdout).contains('\x1b'));

    let bug = &json_of(&sandbox, "findings --fail-on-bug")[0];
    assert!(
        bug["summary"].as_str().unwrap().contains(WORDS) && bug["example"].as_str().unwrap().ends_with(name)
    );
    assert_eq!(bug["note"], note);

    let markdown = sandbox.raconteur(&["findings", "--format", "markdown"]).succeeds().stdout;
    assert_eq!(markdown.matches(r"\<img src=x\> \[a\](b)").count(), 2, "{markdown}");
    assert!(
        markdown.contains(r"| a\|b.c:7") && !markdown.contains("\n# no") && !markdown.contains('\x1b'),
        "{markdown}"
    );

    let results = || {
        sandbox.raconteur(&["findings", "--format", "sarif"]).succeeds().json()["runs"][0]["results"].take()
    };
    assert_eq!(results(), serde_json::json!([]), "code scanning would show an ignored bug as open");
    sandbox.raconteur(&["findings", "1", "--status", "confirmed"]).succeeds();
    let result = &results()[0];
    assert!(result["message"]["text"].as_str().unwrap().contains(r"\[a\](b) | {{0}}"), "{result:#}");
    assert_eq!(result["locations"][0]["physicalLocation"]["artifactLocation"]["uri"], "a%7Cb.c");
    assert_eq!(result["partialFingerprints"]["raconteurDedupKey/v1"], bug["dedup_key"]);
    assert_eq!(result["properties"]["note"], note);
}

#[test]
fn enter_in_the_browser_opens_the_recording_and_q_comes_back() {
    let sandbox =
        shop_with(&[("total", "L\nT\n"), ("ci.log", "shop: a.c:7: main: Assertion `ready' failed.\n")]);
    json_of(&sandbox, "triage --inputs in -- ./shop");
    let mut terminal = Terminal::start(&sandbox, (100, 30), &[&"findings"], &[]);
    terminal.shows("2 bugs in findings.db").shows("use-after-free").press("\r").is_at("shop.c:20", |_| true);
    terminal.press("q").shows("2 bugs in findings.db");
    terminal.press(DOWN).shows("ready").press("\r").shows("has no recording");
    terminal.press("m").shows("confirmed").quits();
    assert_eq!(json_of(&sandbox, "findings 2")[0]["status"], "confirmed");
}
