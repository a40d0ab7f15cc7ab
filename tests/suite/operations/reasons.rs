//! `why` and `why_printed`.

use serde_json::Value;

use super::{Conversation, Fixture};
use crate::support::Sandbox;

const C: Fixture = Fixture("reasons.c");
const CXX: Fixture = Fixture("reasons.cpp");
const RUST: Fixture = Fixture("reasons.rs");

/// Each reason as `KIND WHAT = VALUE`, sorted: the order in which a line reads its operands is the compiler's.
fn told(reasons: &Value) -> Vec<String> {
    let text = |reason: &Value, key: &str| reason[key].as_str().unwrap().to_owned();
    let tell = |it: &Value| format!("{} {} = {}", text(it, "kind"), text(it, "what"), text(it, "value"));
    let mut all: Vec<_> = reasons.as_array().unwrap().iter().map(tell).collect();
    all.sort();
    all
}

fn reason<'a>(why: &'a Value, what: &str) -> &'a Value {
    let found = why["reasons"].as_array().unwrap().iter().rfind(|reason| reason["what"] == what);
    found.unwrap_or_else(|| panic!("no `{what}` in {why}"))
}

fn unfold(talk: &mut Conversation, reason: &Value) -> Value {
    talk.result(&format!("why {}", reason["id"].as_str().unwrap()))
}

#[test]
fn a_printed_total_leads_to_its_terms_and_to_the_one_that_was_cut() {
    for level in ["-O0", "-O2"] {
        let sandbox = Sandbox::new();
        let mut talk = C.open(&sandbox, "gcc", &[level]);
        let start = talk.run("current_tick")["tick"].clone();
        // A `double`, and the first call of `printf`, which the loader binds on the way.
        let share = talk.result("why_printed share=4");
        assert_eq!((&share["site"], &share["value"]), (&C.at("share").into(), &"44077.5".into()), "{level}");
        assert_eq!(
            told(&share["reasons"]),
            ["operand order.rate = 0.25", "operand total = 176310"],
            "{level}"
        );
        let total = unfold(&mut talk, reason(&share, "total"));
        assert_eq!(total["site"], C.at("total"), "{level}");
        assert_eq!(reason(&total, "total")["value"], "173918", "{level}");
        let cut = &share["cuts"][0];
        assert_eq!((&cut["made_at"], &cut["value"]), (&C.at("cut").into(), &"-29536".into()), "{level}");
        assert_eq!(told(&unfold(&mut talk, cut)["reasons"]), ["operand count = 4", "operand price = 9000"]);
        assert_eq!(talk.result("why_printed bolts")["what"], format!("order.name[4] at {}", C.at("print")));
        assert_eq!(talk.run("current_tick")["tick"], start);
        talk.fails("why_printed nuts", "did not print `nuts`");
        talk.fails("why @1:nowhere/8", "no reason's id");
    }
}

#[test]
fn operands_are_named_through_macros_and_told_by_their_kind() {
    let sandbox = Sandbox::new();
    let mut talk = C.open(&sandbox, "gcc", &[]);
    talk.reach(C.at("classify"));
    let weight = talk.result("why weight");
    assert_eq!(told(&weight["reasons"]), ["operand count = 7", "operand order->parts[2] = 30"]);
    let made = talk.result("origin weight")["steps"].as_array().unwrap().last().unwrap()["what"].clone();
    assert_eq!(made, "computed from order->parts[2] (30) and count (7)");
    // Each reason's expression has its value at its tick.
    let parts = reason(&weight, "order->parts[2]");
    let mixed = talk.result("why mixed");
    let magic = unfold(&mut talk, reason(&mixed, "magic"));
    assert_eq!(magic["reasons"][0]["kind"], "input");
    assert!(magic["reasons"][0]["what"].as_str().unwrap().ends_with("at offset 0"), "{magic}");
    assert_eq!(unfold(&mut talk, reason(&mixed, "*unset"))["reasons"][0]["kind"], "uninitialized");
    talk.lands(&format!("seek {}", parts["tick"]), C.at("macro"));
    assert_eq!(talk.value(parts["expression"].as_str().unwrap()), "30");
}

#[test]
pub fn a_line_ran_because_of_a_branch_a_switch_or_a_jump() {
    for (level, outcome) in [("-O0", "true".to_owned()), ("-O2", format!("led to {}", C.at("surcharge")))] {
        let sandbox = Sandbox::new();
        let mut talk = C.open(&sandbox, "gcc", &[level]);
        talk.reach(C.at("returned"));
        let why = talk.result("why");
        let branch = &why["reasons"][0];
        assert_eq!(
            (&branch["site"], &branch["what"]),
            (&C.at("test").into(), &"count > 2".into()),
            "{level}"
        );
        assert_eq!((&branch["value"], &reason(&why, "count")["value"]), (&outcome.into(), &"3".into()));
        talk.lands(&format!("run_until {}", C.at("case")), C.at("case"));
        let why = talk.result("why");
        assert_eq!(
            (&why["reasons"][0]["site"], &reason(&why, "kind")["value"]),
            (&C.at("switch").into(), &"3".into())
        );
        talk.lands(&format!("run_until {}", C.at("landed")), C.at("landed"));
        assert_eq!(talk.result("why")["reasons"][0]["site"], C.at("jump"), "{level}");
    }
}

#[test]
fn no_more_is_claimed_than_is_known() {
    let sandbox = Sandbox::new();
    let mut talk = C.open(&sandbox, "gcc", &[]);
    talk.reach(C.at("numbers"));
    assert_eq!(talk.result("why parsed")["how"], "computed from constants by strtol");
    assert_eq!(talk.result("why fixed")["how"], "given as a constant");
    // A `long double` is not followed.
    let widened = talk.result("origin widened");
    let made = widened["steps"].as_array().unwrap().last().unwrap()["what"].as_str().unwrap();
    assert!(widened["more"] == true && made.ends_with("and perhaps others"), "{widened}");

    // With neither symbols nor unwind tables, nothing says where a function's code ends.
    let sandbox = Sandbox::new();
    let mut talk = C.open(&sandbox, "gcc", &["-s", "-fno-asynchronous-unwind-tables", "-fno-unwind-tables"]);
    let printed = talk.result("output three")["items"][0]["tick"].clone();
    talk.result(&format!("seek {printed}"));
    let why = talk.result("why");
    assert!(why["more"] == true && why["how"].as_str().unwrap().contains("could not be read"), "{why}");
}

#[test]
fn streams_strings_and_handlers_of_cxx_are_seen_through() {
    let sandbox = Sandbox::new();
    let mut talk = CXX.open(&sandbox, "g++", &[]);
    let operands = ["operand counts[i] = 3", "operand fees.at(\"post\") = 40", "operand total = 83"];
    assert_eq!(told(&talk.result("why_printed row1")["reasons"]), operands);
    assert_eq!(told(&talk.result("why_printed twice=2")["reasons"]), ["operand total = 126"]);
    talk.reach(CXX.at("caught"));
    assert_eq!(talk.result("why")["reasons"][0]["site"], CXX.at("throw"));
}

#[test]
fn formats_of_rust_are_seen_through_and_its_checks_decide_nothing() {
    let sandbox = Sandbox::new();
    let mut talk = RUST.open(&sandbox, "rustc", &[]);
    let mean = talk.result("why_printed mean 8");
    assert_eq!(
        (&mean["site"], told(&mean["reasons"])),
        (&RUST.at("mean").into(), vec!["operand total = 20384".to_owned()])
    );
    assert_eq!(talk.result("why_printed total 2")["cuts"][0]["made_at"], RUST.at("cut"));
    talk.reach(RUST.at("fee"));
    assert_eq!(talk.result("why")["reasons"][0]["what"], "price % 2 == 0");
}

#[test]
fn a_bit_field_has_a_history_of_its_own_and_is_not_blamed_on_its_neighbours() {
    let sandbox = Sandbox::new();
    let mut talk = C.open(&sandbox, "gcc", &[]);
    talk.reach(C.at("end"));
    let changes = talk.result("history bits.middle if $new != $old");
    assert_eq!((&changes["total"], &changes["items"][0]["new_value"]), (&1.into(), &"-1".into()));
    assert_eq!(talk.result("history bits.low")["items"][1]["new_value"], "3 '\\003'");
    talk.fails("why bits.low", "is a bit-field");
}
