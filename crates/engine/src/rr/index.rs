//! Writes what `rr dump` tells of a trace in the built-in format, so that all that reads no state works
//! on either kind.

use std::fs::File;
use std::io::{BufRead, BufReader};
use std::os::unix::fs::FileExt;
use std::path::Path;
use std::process::Stdio;

use object::Object;
use raconteur_core::arch::{Decoded, is_canonical};
use raconteur_core::model::{AddrRange, GuestAddr, Pid, Progress, Registers, ThreadId, Tick};
use raconteur_core::symbols::Bytes;
use raconteur_core::trace::{
    AddressMap, Backing, Cause, CutReason, Effect, Ending, Event, FileId, Invocation, Mapping, SignalInfo,
    SpanEnd, StreamHeader, StreamId, StreamOrigin, TraceWriter,
};

use super::outline::{MappedFile, Outline, ProcessOrigin, ProcessOutline, has_handler};
use super::program::RrProcess;
use super::{dump, outputs, program};
use crate::error::{EngineError, IoContext, Result};

/// Whether `folder` holds a recording by rr.
pub fn holds_trace(folder: &Path) -> bool {
    ["version", "events", "mmaps"].iter().all(|name| folder.join(name).is_file())
}

/// Indexes the rr trace in `trace` into `folder`, and gives how the launched process ended. `cut` is
/// why rr was told to stop, if it was. With no `invocation`, one is made from what rr remembers.
pub fn write_index(
    trace: &Path,
    folder: &Path,
    invocation: Option<Invocation>,
    cut: Option<CutReason>,
    progress: &Progress,
) -> Result<(TraceWriter, Ending)> {
    let mut rr =
        RrProcess::start(program::command("dump")?.args(dump::OPTIONS).arg(trace).stdout(Stdio::piped()))?;
    let text = rr.child.stdout.take().ok_or_else(|| rr.failure("read this trace"))?;
    let mut outline = read_outline(BufReader::new(text), cut, progress)?;
    if !rr.child.wait().doing("wait for rr")?.success() {
        return Err(rr.failure("read this trace"));
    }
    let printed = outputs::of(trace, &outline.writes, progress)?;
    add_outputs(&mut outline, printed);
    let listed = program::command("ps")?.arg(trace).stdin(Stdio::null()).output().doing("run rr")?;
    let recorded = trace.join("version").metadata().and_then(|file| file.modified()).ok();
    let started =
        recorded.and_then(|time| time.duration_since(std::time::UNIX_EPOCH).ok()).unwrap_or_default();
    let invocation =
        invocation.unwrap_or(Invocation { started: started.as_nanos() as u64, ..Invocation::default() });
    write(outline, &String::from_utf8_lossy(&listed.stdout), invocation, folder)
}

pub(super) fn read_outline(
    text: impl BufRead,
    cut: Option<CutReason>,
    progress: &Progress,
) -> Result<Outline> {
    let mut outline = Outline::default();
    outline.cut = cut;
    let take = |record: dump::DumpedEvent| {
        progress.report(record.number, 0);
        outline.take(record);
        progress.check()
    };
    dump::read(text, take).map_err(|error| {
        EngineError::Rr(format!("what `rr dump` prints is not understood ({error}); rr 5.9 is known to work"))
    })??;
    Ok(outline)
}

pub(super) fn add_outputs(outline: &mut Outline, printed: outputs::Outputs) {
    for (write, output) in outline.writes.iter().zip(printed) {
        if let (Some((channel, bytes)), Some((_, event))) =
            (output, outline.processes[write.process].steps.get_mut(write.step))
        {
            event.effects.push(Effect::Output { channel, bytes });
        }
    }
}

/// `listed` is what `rr ps` prints.
pub(super) fn write(
    outline: Outline,
    listed: &str,
    mut invocation: Invocation,
    folder: &Path,
) -> Result<(TraceWriter, Ending)> {
    let Outline { processes, files, cut, .. } = outline;
    let Some((launched, (program, _))) =
        processes.first().and_then(|first| Some((first, executable(first, &files)?)))
    else {
        return Err(EngineError::Rr("this rr trace holds no x86-64 program that ran; record again".into()));
    };
    if invocation.argv.is_empty() {
        invocation.program.clone_from(&files[program.0 as usize].name);
        invocation.argv = command_of(launched.pid, listed);
    }
    invocation.recorder = format!("{} with rr", env!("CARGO_PKG_VERSION"));
    invocation.cpu.xcr0 = crate::cpu::xsave::V3_COMPONENTS;
    let first_argv = invocation.argv.clone();
    let mut index = IndexWriter {
        writer: TraceWriter::create(folder, invocation, None)?,
        files: &files,
        ids: Vec::new(),
    };
    index.carry_files()?;

    // A process that was killed before it ran is left out.
    let mut ran = (0..).map(StreamId);
    let ids: Vec<_> =
        processes.iter().map(|process| process.steps.first().and_then(|_| ran.next())).collect();
    let (mut headers, mut ending) = (Vec::<Option<StreamHeader>>::new(), None);
    let unfinished = Ending::CutShort(cut.unwrap_or(CutReason::Outlived));
    for (number, process) in processes.iter().enumerate() {
        let header = index.header(process, &processes, &ids, &headers).map(|mut header| {
            header.argv = if number == 0 { first_argv.clone() } else { command_of(process.pid, listed) };
            header
        });
        headers.push(header.clone());
        let Some(header) = header.filter(|_| ids[number].is_some()) else { continue };
        let its_ending = match process.ending.clone().unwrap_or(unfinished.clone()) {
            Ending::Exec { next } => {
                ids[next.0 as usize].map_or(unfinished.clone(), |next| Ending::Exec { next })
            }
            Ending::Killed(info) if info.code > 0 => {
                Ending::Killed(explain(info, number, &processes, &files))
            }
            other => other,
        };
        if process.pid == launched.pid {
            ending = Some(its_ending.clone());
        }
        let stream = index.writer.start_stream(header)?;
        index.write_events(stream, number, &processes, its_ending)?;
    }
    Ok((index.writer, ending.unwrap_or(unfinished)))
}

struct IndexWriter<'a> {
    writer: TraceWriter,
    files: &'a [MappedFile],
    /// The index's ids for the outline's files. Only ELF files have one.
    ids: Vec<Option<FileId>>,
}

impl IndexWriter<'_> {
    fn carry_files(&mut self) -> Result<()> {
        for file in self.files {
            let carried = file.open().map(|opened| self.writer.add_file(&opened, &file.name));
            self.ids.push(carried.transpose()?);
        }
        Ok(())
    }

    fn header(
        &self,
        process: &ProcessOutline,
        all: &[ProcessOutline],
        ids: &[Option<StreamId>],
        headers: &[Option<StreamHeader>],
    ) -> Option<StreamHeader> {
        let own = || self.ids[executable(process, self.files)?.0.0 as usize];
        let (origin, executable) = match process.birth {
            ProcessOrigin::Exec { parent: None, .. } => (StreamOrigin::Launch, own()),
            ProcessOrigin::Exec { parent: Some(parent), .. } => {
                (StreamOrigin::Exec { parent: ids[parent]?, tick: all[parent].steps.last()?.1.tick }, own())
            }
            ProcessOrigin::Fork { parent, tick, .. } => (
                StreamOrigin::Fork { parent: ids[parent]?, tick },
                headers[parent].as_ref().map(|it| it.executable),
            ),
        };
        let reserved = AddrRange::new(GuestAddr(0), 0);
        // A program whose file is gone borrows the first, so that its descendants keep their numbers.
        let executable = executable.unwrap_or(FileId(0));
        Some(StreamHeader { pid: process.pid, origin, executable, argv: Vec::new(), reserved })
    }

    fn write_events(
        &mut self,
        stream: StreamId,
        number: usize,
        all: &[ProcessOutline],
        ending: Ending,
    ) -> Result<()> {
        let process = &all[number];
        let Some(((_, first), (last_span, last))) = process.steps.first().zip(process.steps.last()) else {
            return Ok(());
        };
        let bare = |like: &Event, tick, cause| Event { tick, cause, effects: Vec::new(), ..*like };
        match &process.birth {
            ProcessOrigin::Exec { maps, .. } => {
                let entry = executable(process, self.files).map_or(0, |(_, entry)| entry.0);
                let auxv = [libc::AT_ENTRY, entry, 0, 0].map(u64::to_le_bytes).concat();
                let start = bare(first, Tick::ZERO, Cause::Start { auxv });
                self.append(stream, Event { effects: maps.clone(), thread: ThreadId::MAIN, ..start })?;
            }
            &ProcessOrigin::Fork { tick, thread, .. } => {
                for cause in
                    [Cause::Switch { to: thread, blocked: false }, Cause::Forked { tid: process.pid }]
                {
                    self.append(stream, Event { thread, ..bare(first, tick.back(1), cause) })?;
                }
            }
        }
        for (position, (span, event)) in process.steps.iter().enumerate() {
            let (mut event, next) = (event.clone(), process.steps.get(position + 1));
            event.cause = match event.cause {
                Cause::Signal(info) if has_handler(&event) && info.code > 0 => Cause::Signal(fault_of(
                    info,
                    &span.registers,
                    &map_of(number, event.tick, all),
                    self.files,
                )),
                Cause::Signal(_) if !has_handler(&event) => Cause::External,
                cause => cause,
            };
            let switch = next.map(|(_, next)| next.thread).filter(|&to| to != event.thread).map(|to| {
                bare(&event, event.tick, Cause::Switch { to, blocked: span.end == SpanEnd::Blocked })
            });
            event.effects.push(Effect::RrSpan(span.clone().into()));
            [event].into_iter().chain(switch).try_for_each(|event| self.append(stream, event))?;
        }
        let registers = Some(last_span.registers.into());
        self.append(stream, bare(last, last.tick, Cause::End { ending, registers }))
    }

    fn append(&mut self, stream: StreamId, mut event: Event) -> Result<()> {
        for effect in &mut event.effects {
            if let Effect::Map(Mapping { backing, .. }) = effect
                && let Backing::File { file, offset } = *backing
            {
                *backing =
                    self.ids[file.0 as usize].map_or(Backing::Data, |file| Backing::File { file, offset });
            }
        }
        Ok(self.writer.append(stream, &event)?)
    }
}

impl MappedFile {
    fn path(&self) -> &Path {
        self.kept.as_ref().unwrap_or(&self.name)
    }

    /// `None` unless it is an ELF file, and as far as can be told the one that was mapped.
    fn open(&self) -> Option<File> {
        self.path().metadata().ok().filter(|found| found.is_file() && found.len() == self.size)?;
        let (file, mut magic) = (File::open(self.path()).ok()?, [0; 4]);
        (file.read_exact_at(&mut magic, 0).is_ok() && magic == object::elf::ELFMAG).then_some(file)
    }
}

/// The file of an exec'd program, and its entry point. The kernel maps the program itself below its
/// interpreter, and rr's own page is no program.
fn executable(process: &ProcessOutline, files: &[MappedFile]) -> Option<(FileId, GuestAddr)> {
    let ProcessOrigin::Exec { maps, first_state, .. } = &process.birth else { return None };
    let programs = maps.iter().filter_map(|effect| {
        let Effect::Map(Mapping { range, backing: Backing::File { file, offset: 0 }, .. }) = *effect else {
            return None;
        };
        let bytes = Bytes::map(files[file.0 as usize].path())?;
        let elf = object::File::parse(&*bytes).ok().filter(|elf| elf.entry() != 0)?;
        let bias = if elf.kind() == object::ObjectKind::Dynamic { range.start.0 } else { 0 };
        let entry = GuestAddr(bias) + elf.entry();
        (elf.section_by_name(".interp").is_some() || entry == first_state.pc).then_some((file, entry))
    });
    programs.min_by_key(|&(_, entry)| entry == first_state.pc)
}

/// rr joins the arguments with spaces.
fn command_of(pid: Pid, listed: &str) -> Vec<Vec<u8>> {
    let row = listed
        .lines()
        .find(|line| line.split('\t').next().and_then(|id| id.split(' ').next()) == Some(&pid.to_string()));
    let command = row.and_then(|row| row.splitn(4, '\t').nth(3)).unwrap_or_default();
    if command.starts_with('(') { vec![command.into()] } else { command.split(' ').map(Into::into).collect() }
}

/// The mappings of a process just before `tick`.
fn map_of(number: usize, tick: Tick, all: &[ProcessOutline]) -> AddressMap {
    let mut map = AddressMap::default();
    match all[number].birth {
        ProcessOrigin::Exec { ref maps, .. } => maps.iter().for_each(|effect| map.apply(effect)),
        ProcessOrigin::Fork { parent, tick, .. } => map = map_of(parent, tick, all),
    }
    let earlier = all[number].steps.iter().take_while(|(_, event)| event.tick < tick);
    earlier.flat_map(|(_, event)| &event.effects).for_each(|effect| map.apply(effect));
    map
}

fn explain(info: SignalInfo, number: usize, all: &[ProcessOutline], files: &[MappedFile]) -> SignalInfo {
    let last = all[number].steps.last();
    last.map_or(info, |(span, event)| {
        fault_of(info, &span.registers, &map_of(number, event.tick, all), files)
    })
}

/// Works out a fault's address from its instruction, since asking rr for the siginfo disturbs a replay.
fn fault_of(info: SignalInfo, state: &Registers, map: &AddressMap, files: &[MappedFile]) -> SignalInfo {
    let code = map.find(state.pc).filter(|mapping| mapping.protection.executable());
    let refused = |code: &Mapping| {
        let Backing::File { file, offset } = code.backing else { return None };
        let bytes = Bytes::map(files[file.0 as usize].path())?;
        let decoded =
            Decoded::new(bytes.get((offset + state.pc.offset_from(code.range.start)) as usize..)?, state.pc);
        decoded.first_refused_byte(state, |touch| {
            let allows = |mapping: &Mapping| {
                mapping.protection.writable() || (!touch.writes && mapping.protection.readable())
            };
            map.extent(touch.range.start, touch.range.len(), allows)
        })
    };
    let address = match code {
        Some(code) if [libc::SIGSEGV, libc::SIGBUS].contains(&info.signal.0) => refused(code),
        _ => Some(state.pc),
    };
    // The kernel names no address that is not canonical.
    match address.filter(|&address| is_canonical(address)) {
        Some(address) => SignalInfo { address: Some(address), ..info },
        None => SignalInfo { address: Some(GuestAddr(0)), code: libc::SI_KERNEL, ..info },
    }
}
