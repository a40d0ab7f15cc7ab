//! The backend against a transcript of a real rr, so that it is tested where no rr can record.
//!
//! A change to what is asked of rr needs a new one: with an rr that records,
//! `CAPTURE_RR=1 cargo test --lib rr::tests` rewrites tests/traces/rr.

#![allow(clippy::unwrap_used)]

use std::cell::RefCell;
use std::collections::VecDeque;
use std::fs;
use std::ops::ControlFlow;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use object::{Object, ObjectSymbol};
use raconteur_core::model::{AddrRange, Gpr, Signal};
use raconteur_core::timeline::{FunctionProbe, Hit, Watch};
use raconteur_core::trace::{Channel, Ending, Invocation};
use serde::{Deserialize, Serialize};

use super::client::{Trap, Wire};
use super::outline::OutputWrite;
use super::*;

/// All that rr said of one recording.
#[derive(Default, Serialize, Deserialize)]
struct Transcript {
    /// With `@` for the folder of each file.
    dump: String,
    ps: String,
    stdout: Vec<u8>,
    /// Each packet with its reply.
    packets: VecDeque<(String, Vec<u8>)>,
}

type Shared = Rc<RefCell<Transcript>>;

/// Notes what a real rr answers, or with none answers from the notes.
struct TranscriptWire(Option<Box<dyn Wire>>, Shared);

impl Wire for TranscriptWire {
    fn ask(&mut self, packet: &str, progress: &Progress) -> Result<Vec<u8>> {
        let noted = &mut self.1.borrow_mut().packets;
        if let Some(real) = &mut self.0 {
            let reply = real.ask(packet, progress)?;
            noted.push_back((packet.into(), reply.clone()));
            return Ok(reply);
        }
        let (expected, reply) = noted.pop_front().unwrap_or_default();
        assert_eq!(packet, expected, "the transcript needs to be captured again");
        Ok(reply)
    }
}

fn kept(name: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("../../tests/traces/rr").join(name)
}

fn capture(trace: &Path) -> Transcript {
    let flags = ["-O0", "-static", "-nostdlib", "-fno-stack-protector", "-fcf-protection=none", "-o", "tiny"];
    assert!(Command::new("gcc").current_dir(kept("")).args(flags).arg("tiny.c").status().unwrap().success());
    let mut record = program::command("record").unwrap();
    let input = fs::File::open(kept("tiny.c")).unwrap();
    record.current_dir(kept("")).arg("-o").arg(trace).arg("./tiny").stdin(input).stdout(Stdio::null());
    record.status().unwrap();
    let ask = |subcommand, options: &[&str]| {
        program::command(subcommand).unwrap().args(options).arg(trace).output().unwrap().stdout
    };
    let dump = String::from_utf8(ask("dump", &dump::OPTIONS)).unwrap();
    let folders = regex::Regex::new(r#""/[^"]*/(mmap_[a-z]+_\d+_)?"#).unwrap();
    Transcript {
        dump: folders.replace_all(&dump, "\"@/").into_owned(),
        ps: String::from_utf8(ask("ps", &[])).unwrap(),
        stdout: ask("replay", &["--mark-stdio", "-a"]),
        packets: VecDeque::new(),
    }
}

fn index(transcript: &Transcript, folder: &Path) -> Trace {
    let dump = transcript.dump.replace('@', kept("").to_str().unwrap());
    let mut outline = index::read_outline(dump.as_bytes(), None, &Progress::default()).unwrap();
    let printed = outputs::sort_out(&outline.writes, [&transcript.stdout, b""]);
    index::add_outputs(&mut outline, printed);
    let (writer, ending) = index::write(outline, &transcript.ps, Invocation::default(), folder).unwrap();
    writer.finish(&ending, &[]).unwrap();
    Trace::open(folder).unwrap()
}

fn symbol(name: &str) -> AddrRange {
    let bytes = fs::read(kept("tiny")).unwrap();
    let elf = object::File::parse(&*bytes).unwrap();
    elf.symbol_by_name(name).map(|found| AddrRange::new(GuestAddr(found.address()), found.size())).unwrap()
}

#[test]
fn a_transcript_of_rr_is_indexed_and_replayed() {
    let scratch = tempfile::tempdir().unwrap();
    let real = std::env::var_os("CAPTURE_RR").map(|_| scratch.path().join("rr"));
    let read = || zstd::decode_all(&fs::read(kept("transcript.zst")).unwrap()[..]).unwrap();
    let transcript = real.as_deref().map_or_else(|| postcard::from_bytes(&read()).unwrap(), capture);
    let trace = index(&transcript, &scratch.path().join("index"));
    check_index(&trace);

    let transcript = Shared::new(transcript.into());
    let (shared, folder) = (transcript.clone(), real.clone());
    let connect = move |pid, event, progress: &Progress| -> Result<Box<dyn Wire>> {
        let wire = folder.as_ref().map(|folder| program::serve(folder, pid, event, progress)).transpose()?;
        Ok(Box::new(TranscriptWire(wire, shared.clone())))
    };
    let open = || RrReplay::over(Box::new(connect.clone()), &trace, StreamId(0)).unwrap();
    // Each starts with nothing remembered, so the ticks that one finds are checked by another.
    let calls = finds_calls(&mut open());
    finds_writes(&mut open(), &calls);
    steps_and_seeks_agree(&mut open(), &calls);
    mends_a_smashed_stack(&mut open());
    if real.is_some() {
        let bytes = postcard::to_stdvec(&*transcript.borrow()).unwrap();
        fs::write(kept("transcript.zst"), zstd::encode_all(&bytes[..], 19).unwrap()).unwrap();
    }
}

fn check_index(trace: &Trace) {
    let history = History::read(trace, StreamId(0)).unwrap();
    let Ending::Killed(info) = history.ending else { panic!("{:?}", history.ending) };
    assert_eq!((info.signal, info.address), (Signal(libc::SIGSEGV), Some(GuestAddr(16))));
    assert!(trace.is_by_rr());
    assert_eq!(trace.invocation().argv, [b"./tiny"]);
    let outputs: Vec<_> = history.outputs.iter().map(|output| (output.channel, &output.bytes[..])).collect();
    assert_eq!(outputs, [(Channel::Stdout, &b"[rr 1 1]hello\n"[..])]);
    assert_eq!(history.inputs()[0].ranges, [symbol("inbox")]);
    assert!(history.modules[0].range.contains(symbol("run").start));
}

/// The tick of each call of `add`.
fn finds_calls(replay: &mut RrReplay) -> Vec<Tick> {
    let functions = vec![FunctionProbe::at(symbol("add").start)];
    let (mut ticks, mut amounts, mut results) = (Vec::new(), Vec::new(), Vec::new());
    let mut note = |hit: Hit<'_>, context: &mut raconteur_core::timeline::Context<'_>| {
        match hit {
            Hit::Entered { arguments, .. } => {
                ticks.push(context.frames()[1].tick);
                amounts.push(arguments[0]);
            }
            Hit::Left { result, .. } => results.extend(result),
            _ => {}
        }
        ControlFlow::Continue(())
    };
    let (all, probes) = (Tick::ZERO..replay.end(), Probes { functions, ..Probes::default() });
    replay.scan(all, &probes, &mut note, &Progress::default()).unwrap();
    assert_eq!((amounts, results), ((0..8).collect(), vec![0, 1, 3, 6, 10, 15, 21, 28]));
    ticks
}

fn finds_writes(replay: &mut RrReplay, calls: &[Tick]) {
    let progress = Progress::default();
    let mut writes = |name| {
        let watches = vec![Watch { range: symbol(name), reads: false, writes: true }];
        let (mut found, all) = (Vec::new(), Tick::ZERO..replay.end());
        let mut note = |hit: Hit<'_>, context: &mut raconteur_core::timeline::Context<'_>| {
            if let Hit::Access { by_kernel, .. } = hit {
                found.push((context.tick, by_kernel));
            }
            ControlFlow::Continue(())
        };
        replay.scan_back(all, &Probes { watches, ..Probes::default() }, &mut note, &progress).unwrap();
        found
    };
    assert!(matches!(writes("inbox")[..], [(_, true)]));
    // The first of them leaves the value as it was.
    let found = writes("total");
    assert_eq!(found.len(), 8);
    for (&(tick, _), &call) in found.iter().rev().zip(calls) {
        assert_eq!(replay.frames_at(tick, &progress).unwrap()[1].tick, call);
    }
    let values = [found[0].0, found[0].0 + 1].map(|tick| {
        let mut value = [0; 4];
        replay.seek(tick, &progress).unwrap();
        replay.read_memory(symbol("total").start, &mut value);
        i32::from_le_bytes(value)
    });
    assert_eq!(values, [21, 28]);
}

fn steps_and_seeks_agree(replay: &mut RrReplay, calls: &[Tick]) {
    let (progress, mut steps) = (Progress::default(), Vec::new());
    let mut note = |hit: Hit<'_>, context: &mut raconteur_core::timeline::Context<'_>| {
        if let Hit::Step { pc } = hit {
            steps.push((context.tick, pc));
        }
        ControlFlow::Continue(())
    };
    replay
        .scan(calls[2]..calls[4], &Probes { steps: true, ..Probes::default() }, &mut note, &progress)
        .unwrap();
    assert_eq!(steps[1].1, symbol("add").start);
    for pair in steps.windows(2) {
        assert_eq!(replay.settle(pair[0].0 + 1, &progress).unwrap(), pair[1].0);
        assert_eq!(replay.settle(pair[1].0.back(1), &progress).unwrap(), pair[0].0);
    }
    let registers = replay.registers_at(calls[6], ThreadId::MAIN, &progress).unwrap().unwrap();
    assert_eq!(registers[Gpr::Rdi], 6);
}

fn mends_a_smashed_stack(replay: &mut RrReplay) {
    let frames = replay.frames_at(replay.end(), &Progress::default()).unwrap();
    let targets: Vec<_> = frames.iter().map(|frame| frame.target).collect();
    assert_eq!(targets, [symbol("run").start, symbol("smash").start]);
}

#[test]
fn the_port_is_found_in_each_versions_banner() {
    let banners = [
        "Launch gdb with\n  gdb '-l' '10000' '-ex' 'set sysroot /' '-ex' 'target extended-remote 127.0.0.1:4242' /a",
        "Launch debugger with\n  'gdb' '-ex' 'target extended-remote 127.0.0.1:4242' '/a' \n",
    ];
    assert_eq!(banners.map(program::announced_port), [Some(4242); 2]);
    assert_eq!(program::announced_port("'target extended-remote 127.0.0.1:42"), None);
}

#[test]
fn the_mark_of_an_empty_write_hides_no_later_output() {
    let write = |event| OutputWrite { pid: Pid(7), event, len: 2, process: 0, step: 0 };
    let found = outputs::sort_out(&[1, 3].map(write), [b"[rr 7 1]aa[rr 7 2][rr 7 3]cc", b""]);
    assert_eq!(found, [b"aa", b"cc"].map(|text| Some((Channel::Stdout, text.to_vec()))));
}

#[test]
fn a_write_that_was_redirected_takes_no_other_writes_text() {
    let write = |event| OutputWrite { pid: Pid(7), event, len: 2, process: 0, step: 0 };
    let found = outputs::sort_out(&[1, 2, 3].map(write), [b"[rr 7 3]cc", b"a warning\n[rr 7 1]aa"]);
    assert_eq!(
        found,
        [Some((Channel::Stderr, b"aa".to_vec())), None, Some((Channel::Stdout, b"cc".to_vec()))]
    );
}

#[test]
fn watched_memory_is_cut_to_what_debug_registers_hold() {
    let traps: Vec<_> = Trap::over(AddrRange::new(GuestAddr(0x1006), 13)).collect();
    let expected =
        [(0x1006, 2), (0x1008, 8), (0x1010, 4)].map(|(start, len)| Trap::Data(GuestAddr(start), len));
    assert_eq!(traps, expected);
}
