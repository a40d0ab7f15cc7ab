//! A run of several processes as one run.

use raconteur_core::model::Tick;
use raconteur_core::trace::{Cause, StreamOrigin, Trace, sender_of};

use super::{Conversation, Fixture, column};
use crate::support::{Sandbox, repository};

const MESSAGES: Fixture = Fixture("messages.c");

#[test]
fn the_output_of_all_processes_is_merged() {
    let sandbox = Sandbox::new();
    let mut exec = MESSAGES.open(&sandbox, "gcc", &["-pthread"]);
    let lines = exec.result("output")["items"].take();
    assert_eq!(column(&lines, "text"), ["first", "from a child", "last"]);
    assert_eq!(column(&exec.result("output --here")["items"], "text"), ["first", "last"]);
    assert_eq!(column(&exec.result("output child")["items"], "line"), ["1"]);
    assert_eq!(column(&exec.result("output \"a child\"")["items"], "line"), ["1"]);
    let left = exec.result("current_tick");
    exec.lands(
        &format!("seek {} --program {}", lines[1]["tick"], lines[1]["program"]),
        MESSAGES.at("prints"),
    );
    assert_eq!(exec.result("current_tick")["pid"], lines[1]["pid"]);
    exec.fails("seek 999999999999 --program 0", "past the end");
    assert_eq!(exec.result("frame")["pid"], lines[1]["pid"]);
    exec.run("back");
    assert_eq!(exec.result("frame"), left);
    exec.fails("seek 0 --program 99", "no program 99");
}

#[test]
fn origin_follows_a_value_to_the_process_that_sent_it() {
    let sandbox = Sandbox::new();
    let mut exec = MESSAGES.open(&sandbox, "gcc", &["-pthread"]);
    let routes =
        ["piped[0]", "piped[1]", "piped[2]", "paired", "local", "tcp", "udp", "fifo", "filed", "appended"];
    for route in routes.into_iter().chain(["relayed", "threaded"]) {
        let origin = exec.result(&format!("origin got.{route}"));
        let made = origin["steps"].as_array().unwrap().last().unwrap();
        assert_eq!(made["site"], MESSAGES.at(&route.replace(['[', ']'], "")), "{origin}");
        assert!(made["pid"].is_null() == (route == "threaded") && origin["input"].is_null(), "{origin}");
    }
    let note = exec.result("why got.tcp")["reasons"][0]["note"].to_string();
    assert!(note.contains(&MESSAGES.at("put")), "{note}");
    let spliced = exec.result("origin got.spliced");
    assert!(spliced["caveat"].as_str().unwrap().contains("not known") && !spliced["input"].is_null());
    assert_eq!(exec.run("why_printed child")["site"], MESSAGES.at("prints"));
}

#[test]
fn breakpoints_hold_in_every_process() {
    let sandbox = Sandbox::new();
    let program = sandbox.compile("gcc", &MESSAGES.path(), &["-pthread"]);
    let trace = sandbox.record("sh", &["-c", &format!("'{}'; true", program.display())]);
    let mut exec = Conversation::on(&sandbox, &trace);
    exec.run("seek start --program 0");
    exec.fails("break nowhere.c:1", "nowhere.c");
    assert_eq!(exec.result(&format!("break {}", MESSAGES.at("collects")))["pending"], true);
    exec.run(&format!("break {} if number < 3 || number == 10 + 2", MESSAGES.at("put")));
    let stop = |exec: &mut Conversation, line: &str| {
        let stop = exec.result(line);
        let number = if stop["id"] == 2 { exec.value("number") } else { "-".to_owned() };
        (number, stop["pid"].to_string(), stop["tick"].to_string())
    };
    let forward: Vec<_> = (0..5).map(|_| stop(&mut exec, "cont")).collect();
    // The three children run at once, and the parent waits for them.
    let mut numbers: Vec<_> = forward.iter().map(|(number, ..)| number.as_str()).collect();
    numbers[..3].sort_unstable();
    assert_eq!(numbers, ["0", "1", "2", "-", "12"]);
    assert_eq!(stop(&mut exec, "rcont"), forward[3]);
    assert_eq!(stop(&mut exec, "rcont 2"), forward[1]);
    assert_eq!(exec.result("cont --here")["reason"], "end");
    assert_eq!(exec.result("back 2")["tick"].to_string(), forward[3].2);
}

#[test]
fn the_clock_puts_each_cause_before_its_effect() {
    let sandbox = Sandbox::new();
    let pipeline = sandbox.record("sh", &["-c", "seq 60000 | cat | (read first; sort -n) | tail -1"]);
    for (path, least_reads) in [(pipeline, 10), (repository("tests/traces/format-1.rcr"), 0)] {
        let trace = Trace::open(&path).unwrap();
        let time = |stream, tick: Tick| trace.clock().unwrap().time_of(stream, tick);
        let (mut reads, mut waits) = (0, 0);
        for stream in trace.streams() {
            if let StreamOrigin::Fork { parent, tick } | StreamOrigin::Exec { parent, tick } =
                stream.header.origin
            {
                assert!(time(parent, tick) < time(stream.id, stream.first_tick()));
            }
            let history = raconteur_core::trace::History::read(&trace, stream.id).unwrap();
            for input in history.inputs().iter().filter(|input| input.path.starts_with("pipe:")) {
                let Some(sender) = sender_of(&trace, stream.id, input.tick, input.ranges[0]).unwrap() else {
                    assert!(!trace.has_io_calls(), "{input:?} has no sender");
                    continue;
                };
                assert!(
                    time(sender.stream, sender.tick)
                        < time(trace.owner_of(stream.id, input.tick), input.tick)
                );
                reads += 1;
            }
            let mut events = trace.events(stream.id).unwrap();
            while let Some(event) = events.next_event().unwrap() {
                if let Cause::Syscall { number, result: pid @ 1.., .. } = event.cause
                    && i64::from(number) == libc::SYS_wait4
                {
                    let child = trace.streams().iter().rfind(|it| i64::from(it.header.pid.0) == pid).unwrap();
                    assert!(time(child.id, child.end) < time(stream.id, event.tick));
                    waits += 1;
                }
            }
        }
        assert!(reads >= least_reads && waits > 0);
    }
    let mut old = Conversation::on(&sandbox, &repository("tests/traces/format-1.rcr"));
    assert_eq!(column(&old.result("output child")["items"], "program"), ["2"]);
}
