//! The questions whose answer is a table: `log`, `history`, `calls`, `call_tree`, `syscalls` and `line_counts`.

use raconteur::{Direction, Progress, Session, SessionOptions, Tick};
use raconteur_session::{RowOrder, TickRange};
use serde_json::{Value, json};

use super::{Conversation, Fixture, column};
use crate::support::{Run, Sandbox, rr};

const LEDGER: Fixture = Fixture("ledger.c");
const LEDGER_CPP: Fixture = Fixture("ledger.cpp");
const LEDGER_RS: Fixture = Fixture("ledger.rs");

fn with_no_gdb(sandbox: &Sandbox) -> Conversation {
    let trace = sandbox.raconteur(&["info", "--format", "json"]).succeeds().json()["trace"].take();
    Conversation::start(sandbox.raconteur(&["exec", trace.as_str().unwrap()]).env("RACONTEUR_GDB", "/no/gdb"))
}

/// Each logged value must be what `eval` prints at its tick, and each condition must pick the rows at which
/// `eval` finds it true. The conditions must be compiled, as must the `compiled` expressions.
fn agrees_with_eval(
    sandbox: &Sandbox,
    mut exec: Conversation,
    site: &str,
    [compiled, others, conditions]: [&[&str]; 3],
) {
    let all = [compiled, others, conditions].concat();
    let logs: Vec<_> =
        all.iter().map(|it| exec.result(&format!("log {site} {it}"))["items"].take()).collect();
    let ticks = column(&logs[0], "tick");
    assert!(ticks.len() >= 3, "{}", logs[0]);
    let mut differences = Vec::new();
    for (row, tick) in ticks.iter().enumerate() {
        exec.run(&format!("seek {tick}"));
        for (expression, log) in all.iter().zip(&logs) {
            let (logged, shown) = (&log[row]["values"][0], exec.value(expression));
            differences.extend((*logged != *shown).then(|| format!("{expression}: {logged}, not {shown}")));
        }
    }
    let mut alone = with_no_gdb(sandbox);
    for (expression, log) in compiled.iter().zip(&logs) {
        let outcome = alone.try_run(&format!("log {site} {expression}"));
        differences
            .extend((outcome["result"]["items"] != *log).then(|| format!("{expression} is not compiled")));
    }
    for (condition, log) in conditions.iter().zip(&logs[all.len() - conditions.len()..]) {
        let holds = |item: &&Value| item["values"][0] == "1" || item["values"][0] == "true";
        let expected =
            json!(log.as_array().unwrap().iter().filter(holds).map(|it| &it["tick"]).collect::<Vec<_>>());
        let found = alone.try_run(&format!("log {site} if {condition}"))["result"]["items"].take();
        let found =
            found.as_array().map(|items| json!(items.iter().map(|it| &it["tick"]).collect::<Vec<_>>()));
        differences.extend(
            (found.as_ref() != Some(&expected)).then(|| format!("if {condition}: {found:?}, not {expected}")),
        );
    }
    assert!(differences.is_empty(), "{differences:#?}");
}

#[test]
fn compiled_values_of_c_are_those_of_eval() {
    let compiled = [
        "e->id",
        "e->late",
        "e->delta",
        "e->flags",
        "e->rate",
        "e->amount",
        "e->days[1][2]",
        "e->code",
        "fee",
        "round",
        "big",
        "big / 3 + total",
        "-e->id % 2",
        "e->id * 1u",
        "e->grade << 3",
        "e->rate * 3",
        "fee / 3 - e->rate",
        "(unsigned short)e->id",
        "e - book",
        "*e->days[1]",
        "!round",
    ];
    let others =
        ["e->grade", "e->kind", "e->note", "e->next", "&e->amount", "*e", "e->next->id", "e->amount * 1e10"];
    let conditions = [
        "e->amount > 4.9",
        "e->rate <= 0.2f",
        "fee == 0.5 || e->kind == REFUND",
        "e->note == \"ops\"",
        "e->code != \"bbb\"",
        "e->next && e->next->id < 0",
        "e->id < 1u",
        "e->grade == 'A'",
    ];
    for (compiler, level) in [("gcc", "-O0"), ("gcc", "-O2"), ("clang", "-O1")] {
        let sandbox = Sandbox::new();
        let mut exec = LEDGER.open(&sandbox, compiler, &[level, "-w"]);
        let inlined = exec.result("calls doubled");
        assert_eq!(column(&inlined["items"], "site"), vec![LEDGER.at("post"); 6], "{compiler} {level}");
        assert_eq!(inlined["items"][5]["arguments"][0]["name"], "n", "{compiler} {level}");
        agrees_with_eval(&sandbox, exec, &LEDGER.at("post"), [&compiled, &others, &conditions]);
    }
}

#[test]
fn compiled_values_of_cxx_are_those_of_eval() {
    let sandbox = Sandbox::new();
    let compiled = ["room", "price", "price + 1", "lots[1]", "lots.size()", "*limit", "this->lots.empty()"];
    let conditions = ["room == \"ops\"", "side == shop::Side::Sell", "name.size() > 5 && price < 12"];
    let exec = LEDGER_CPP.open(&sandbox, "g++", &[]);
    agrees_with_eval(
        &sandbox,
        exec,
        &LEDGER_CPP.at("worth"),
        [&compiled, &["name", "side", "lots", "this"], &conditions],
    );
}

#[test]
fn compiled_values_of_rust_are_those_of_eval() {
    let sandbox = Sandbox::new();
    let compiled = [
        "room",
        "order.name",
        "count - 1",
        "open",
        "order.pair.0",
        "order.pair.1",
        "order.pair.1 * 3.1",
        "order.pair.1 * order.pair.1 * 7",
        "order.lots[0]",
        "order.lots.len()",
        "order",
    ];
    let conditions = ["room == \"ops\"", "order.name != \"ab\" && open", "count & 1 == 0"];
    let exec = LEDGER_RS.open(&sandbox, "rustc", &[]);
    agrees_with_eval(&sandbox, exec, &LEDGER_RS.at("worth"), [&compiled, &["order.lots"], &conditions]);
}

#[test]
pub fn logs_calls_and_breakpoints_take_conditions() {
    let sandbox = Sandbox::new();
    let mut exec = LEDGER.open(&sandbox, "gcc", &["-w"]);
    let post = LEDGER.at("post");
    let log = exec.result(&format!("log {post} e->id, fee if e->next->id >= 0 --offset 1"));
    assert_eq!(
        json!([log["total"], column(&log["items"], "values")]),
        json!([3, [r#"["2","1"]"#, r#"["3","1.25"]"#]])
    );
    assert!(log["caveat"].as_str().unwrap().contains("left out 1 moment"), "{log}");
    assert_eq!(exec.result("log post round if round > 1 && sizeof(*e) > round")["total"], 4);
    exec.fails(&format!("log {post} e->idd"), "idd");
    exec.fails(&format!("log {post} fee if feee > 1"), "feee");

    let calls = exec.result("calls post if $result > fee + 6 && round < 5");
    assert_eq!(column(&calls["items"], "result"), ["9.6500000000000004", "12.9"]);
    assert_eq!(column(&calls["items"][0]["arguments"], "name"), ["e", "fee", "round"]);
    assert_eq!(exec.result("calls note_of if $result == \"ops\"")["total"], 1);
    assert_eq!(exec.result("calls sum_to if $result > sizeof(last)")["total"], 1);
    assert_eq!(exec.result("calls open if (int)$result < 0")["items"][0]["site"], LEDGER.at("open"));
    let inlined = exec.result("calls doubled if n > 0");
    assert_eq!(
        json!([inlined["total"], inlined["items"][0]["inlined"], inlined["items"][0]["site"]]),
        json!([3, true, post])
    );

    exec.run(&format!("break {post} if fee > 0.6 && e->code == \"ddddddddd\""));
    exec.lands("rcont", &post);
    assert_eq!(exec.value("round"), "3");
    exec.run("delete");
    exec.run("watch book[4].amount if book[4].amount > 9.5");
    assert_eq!(exec.result("cont")["new_value"], "9.9000000000000004");
}

#[test]
pub fn a_history_keeps_to_its_own_object() {
    let sandbox = Sandbox::new();
    let mut exec = LEDGER.open(&sandbox, "gcc", &["-w"]);
    let history = exec.result("history total");
    assert_eq!(column(&history["items"], "old_value"), ["0", "-4", "-6", "-6", "-4", "0"]);
    assert_eq!(column(&history["items"], "new_value"), ["-4", "-6", "-6", "-4", "0", "6"]);
    assert_eq!(exec.result("history total if $new < $old")["total"], 2);
    assert_eq!(exec.result("history total if total < 0 && round >= 2")["total"], 2);
    let code = exec.result("history book[1].code");
    let last = code["items"].as_array().unwrap().last().unwrap();
    assert!(last["via"].is_string() && last["function"] == "main", "{last}");
    assert_eq!(last["new_value"], exec.value("book[1].code"));

    exec.reach(LEDGER.at("summed"));
    let local = exec.result("history sum");
    assert_eq!(
        json!([local["lifetime"], column(&local["items"], "new_value")]),
        json!(["call", ["0", "1", "3", "6"]])
    );
    assert!(exec.result("history sum --all")["total"].as_u64() > Some(6));

    exec.reach(LEDGER.at("filled"));
    let field = exec.result("history *cell");
    assert_eq!(
        json!([field["lifetime"], column(&field["items"], "new_value")]),
        json!(["chunk", ["1", "7"]])
    );
    let read = &field["items"][1];
    assert_eq!(
        json!([read["site"], read["by_kernel"], read["old_value"]]),
        json!([LEDGER.at("read"), true, "1"])
    );
}

#[test]
pub fn syscalls_lines_calls_and_chunks_are_listed() {
    let sandbox = Sandbox::new();
    let mut exec = LEDGER.open(&sandbox, "gcc", &["-w"]);
    let failed =
        exec.result("syscalls openat, open --failed")["items"].as_array().unwrap().last().unwrap().clone();
    assert_eq!(
        json!([failed["site"], failed["arguments"], failed["result"], failed["errno"]]),
        json!([LEDGER.at("open"), "AT_FDCWD, \"/no/such/file\", O_WRONLY|O_CREAT, 0640", -2, "ENOENT"])
    );
    assert!(exec.result("syscalls open")["caveat"].as_str().unwrap().contains("`openat` in place of `open`"));
    exec.fails("syscalls opne", "no syscall `opne`");

    let counts = exec.result("line_counts ledger.c");
    let count = |name| {
        counts["items"]
            .as_array()
            .unwrap()
            .iter()
            .find(|it| it["site"] == LEDGER.at(name))
            .map(|it| it["count"].clone())
    };
    assert_eq!(json!(["loop", "add", "call", "never"].map(count)), json!([7, 5, 6, null]));
    assert_eq!(format!("ledger.c:{}", counts["never_ran"][0]), LEDGER.at("never"));
    if rr::is_recorder() {
        return exec.fails("call_tree", "built-in recorder");
    }

    assert_eq!(exec.result("syscalls write")["items"][0]["arguments"], r#"4, "\x07\x00\x00\x00", 4"#);
    assert_eq!(exec.result("syscalls exit_group")["items"][0]["result"], json!(null));
    let tree = exec.result("call_tree --limit 4");
    assert_eq!(column(&tree["items"], "function"), ["main", "note_of", "memset", "post"]);
    assert_eq!(column(&tree["items"], "depth"), ["0", "1", "1", "1"]);
    assert_eq!(exec.result("call_tree --depth 0")["total"], 1);

    exec.reach(LEDGER.at("filled"));
    let near = exec.result("heap_history --limit 2");
    assert_eq!(column(&near["items"], "kind"), ["alloc", "free"]);
    exec.run("seek end");
    let last = exec.result("heap_history --limit 1");
    assert_eq!(json!([last["offset"], last["items"][0]["callers"][0]["function"]]), json!([3, "main"]));
}

const LONG_RUN: &str = "long total;
    long walk(int depth) {
        for (int i = 0; i < 200000; i++)
            total += i & depth;
        return depth ? 1 + walk(depth - 1) : 0;
    }
    int main(void) { return walk(29) != 29; }";

/// The run has several pieces, calls that span them, and more rows than are kept.
#[tokio::test]
async fn rows_come_nearest_first_and_add_up_to_the_whole() {
    let sandbox = Sandbox::new();
    let trace = sandbox.record(sandbox.build_c("long", LONG_RUN, &[]), &[]);
    let mut session = Session::open(&trace, SessionOptions::default()).await.unwrap();
    let (end, by_time) = (session.position().tick, RowOrder::default());
    let query = session.parse_query("calls walk if $result == depth").await.unwrap().unwrap();
    let first = session.advance_query(&query).await.unwrap();
    let page = session.query_page(&query, &by_time, 0..30).await.unwrap();
    assert!(
        !first.is_complete && page.total < 30 && page.rows.last().unwrap().cells == ["0", "0"],
        "{page:?}"
    );

    let cancelled = Progress::default();
    cancelled.cancel();
    session.set_progress(cancelled);
    assert!(session.advance_query(&query).await.is_err());
    session.set_progress(Progress::default());
    while !session.advance_query(&query).await.unwrap().is_complete {}
    let whole = TickRange { first: raconteur::Tick::ZERO, last: end };
    assert_eq!(session.query_hits(&query, whole, 7).buckets.iter().sum::<u32>(), 30);
    assert_eq!(session.query_plot(&query, 1, whole, 1).buckets, [Some((0.0, 29.0))]);
    let order = RowOrder { sort: Some(1), descending: false, filter: "depth>26".into() };
    let sorted = session.query_page(&query, &order, 0..9).await.unwrap();
    assert_eq!(sorted.rows.iter().map(|row| &*row.cells[0]).collect::<Vec<_>>(), ["27", "28", "29"]);

    let tree = session.call_tree(None, None, None, 0..50).await.unwrap();
    assert!(
        tree.total == 31
            && tree
                .items
                .iter()
                .zip(0..)
                .all(|(call, depth)| call.depth == depth && call.returned_tick.is_some())
    );
    let middle = TickRange { first: Tick(end.0 / 2), last: Tick(end.0 / 2 + 100) };
    let flame = session.flame_chart(middle, 80).await.unwrap();
    assert!(flame.len() > 10 && flame.iter().all(|span| span.range == middle), "{flame:?}");

    let last =
        session.log("long.c:4", &["depth", "i", "i + 1", "-i"], None, 5_999_999..6_000_009).await.unwrap();
    assert_eq!(
        (last.total, &last.items[0].values[..2]),
        (6_000_000, &["0".to_owned(), "199999".to_owned()][..])
    );
    assert_eq!(session.line_run("long.c", 4, Direction::Backward).await.unwrap(), Some(last.items[0].tick));

    session.keep_query(&query).unwrap();
    let mut other = Session::open(&trace, SessionOptions::default()).await.unwrap();
    assert_eq!(other.kept_queries().unwrap(), std::slice::from_ref(&query));
    other.forget_query(&query).unwrap();
    assert_eq!(session.kept_queries().unwrap(), []);
}
