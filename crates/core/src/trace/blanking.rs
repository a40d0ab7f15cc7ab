//! Makes a copy of a trace in which secrets are overwritten, byte for byte, with `x`.
//!
//! Replay computes what the program did with a value, so only what is stored has to change: each
//! program's initial stack or first snapshot, what syscalls read or printed, and the saved stacks and vector registers.
//! A secret is seldom there in one piece. A shell reads it a byte at a time, and `strlen` leaves 32
//! bytes of it in a register that is later saved on the stack. So the bytes of a stream are joined
//! into *flows*, such as all that one thread read from one pipe, and each flow is searched for every
//! fragment of every secret. One pass finds the places, and a second writes the copy.

use std::collections::VecDeque;
use std::ops::Range;

use aho_corasick::AhoCorasick;
use base64::prelude::{BASE64_STANDARD_NO_PAD, Engine};
use rustc_hash::FxHashMap;

use super::codec::{compress, events_in};
use super::error::{Result, TraceError};
use super::files::{FILES_FOLDER, private_temporary_folder};
use super::journal::{ChunkKind, HEADER_LEN, JournalChunk, JournalWriter};
use super::pages::PageStore;
use super::secrets::{BLANK, Secret};
use super::{Cause, Effect, Event, Snapshot, SnapshotWriter, StoredSnapshot, StreamId, Trace};
use crate::model::{PAGE_SIZE, Progress, ThreadId};

/// Shorter runs of input match by chance, and blanking those would change the run.
const FRAGMENT_OF_INPUT: usize = 12;
/// A saved stack or register is seldom read again, so a chance match there is harmless.
const FRAGMENT_OF_STATE: usize = 4;
/// In a snapshot's memory, which is far larger, it is what a register leaves when it is pushed.
const FRAGMENT_OF_MEMORY: usize = 8;
/// A value under this length occurs everywhere.
const SHORTEST_VALUE: usize = 4;

/// Finds and overwrites some secrets.
pub struct Blanker {
    in_input: Needles,
    in_state: Needles,
    in_memory: Needles,
}

struct Needles {
    searcher: AhoCorasick,
    /// For each, how many bytes at its start only lead up to the secret.
    leads: Vec<usize>,
}

/// Bytes that follow one another for whoever reads them.
#[derive(Clone, PartialEq, Eq, Hash)]
enum FlowKind {
    Read { thread: ThreadId, syscall: u32, source: Option<String> },
    Printed(u8),
    InitialState,
    SavedState,
}

#[derive(Default)]
struct ByteFlow {
    /// How many bytes of it have gone by.
    offset: usize,
    /// The last of those, with which a fragment may begin.
    tail: Vec<u8>,
    /// Where its secrets lie, in order and apart.
    found: VecDeque<Range<usize>>,
}

type Flows = FxHashMap<(StreamId, FlowKind), ByteFlow>;

impl Secret {
    /// The value as programs pass it on: in hex, percent-encoded, and within base64.
    fn encodings(&self) -> Vec<Vec<u8>> {
        let escaped = |byte: &u8| match byte {
            b'-' | b'.' | b'_' | b'~' | b'0'..=b'9' | b'a'..=b'z' | b'A'..=b'Z' => char::from(*byte).into(),
            _ => format!("%{byte:02X}"),
        };
        let hex: String = self.value.iter().map(|byte| format!("{byte:02x}")).collect();
        let mut texts = vec![hex.to_uppercase(), hex, self.value.iter().map(escaped).collect()];
        for before in 0..3 {
            // The letters at either end depend on the neighbours too.
            let text = BASE64_STANDARD_NO_PAD.encode([&[0; 2][..before], &self.value].concat());
            texts.extend(
                text.get((before * 8).div_ceil(6)..(before + self.value.len()) * 8 / 6).map(String::from),
            );
        }
        texts.into_iter().map(String::into_bytes).filter(|text| text.len() >= 8).collect()
    }
}

impl Blanker {
    /// Those of `secrets` that are also `words` are blanked only where they follow their variable's name.
    pub fn new(secrets: &[Secret], words: &[&Secret]) -> Blanker {
        let needles = |fragment: usize| {
            let mut needles = Vec::new();
            for secret in secrets {
                if secret.value.len() < SHORTEST_VALUE || words.contains(&secret) {
                    needles.push(([&secret.lead[..], &secret.value].concat(), secret.lead.len()));
                    continue;
                }
                let encoded = secret.encodings().into_iter().map(|text| (text, FRAGMENT_OF_INPUT));
                for (text, fragment) in encoded.chain([(secret.value.clone(), fragment)]) {
                    needles.extend(text.windows(fragment.min(text.len())).map(|piece| (piece.to_vec(), 0)));
                }
            }
            let (texts, leads): (Vec<_>, _) = needles.into_iter().unzip();
            Needles { searcher: AhoCorasick::new(texts).expect("an environment is small"), leads }
        };
        let [in_input, in_state, in_memory] =
            [FRAGMENT_OF_INPUT, FRAGMENT_OF_STATE, FRAGMENT_OF_MEMORY].map(needles);
        Blanker { in_input, in_state, in_memory }
    }

    pub(super) fn blank(&self, bytes: &mut [u8]) {
        self.in_input.blank(bytes);
    }

    fn blank_text(&self, text: &mut String) {
        let mut bytes = std::mem::take(text).into_bytes();
        self.blank(&mut bytes);
        *text = String::from_utf8_lossy(&bytes).into();
    }

    /// Blanks every string of a note, such as what a mark's maker wrote.
    pub(super) fn blank_json(&self, value: &mut serde_json::Value) {
        use serde_json::Value;
        match value {
            Value::String(text) => self.blank_text(text),
            Value::Array(items) => items.iter_mut().for_each(|item| self.blank_json(item)),
            Value::Object(fields) => fields.values_mut().for_each(|field| self.blank_json(field)),
            _ => {}
        }
    }
}

impl Needles {
    fn blank(&self, bytes: &mut [u8]) {
        let places: Vec<_> = self.places_in(bytes).collect();
        places.into_iter().for_each(|place| bytes[place].fill(BLANK));
    }

    /// In order of their ends.
    fn places_in(&self, bytes: &[u8]) -> impl Iterator<Item = Range<usize>> {
        let found = self.searcher.find_overlapping_iter(bytes);
        found.map(|found| found.start() + self.leads[found.pattern()]..found.end())
    }
}

impl ByteFlow {
    fn search(&mut self, bytes: &[u8], needles: &Needles) {
        let (base, mut window) = (self.offset - self.tail.len(), std::mem::take(&mut self.tail));
        window.extend(bytes);
        for place in needles.places_in(&window) {
            let mut place = base + place.start..base + place.end;
            if place.end > self.offset {
                while let Some(joined) = self.found.pop_back_if(|last| last.end >= place.start) {
                    place.start = place.start.min(joined.start);
                }
                self.found.push_back(place);
            }
        }
        self.offset += bytes.len();
        self.tail = window[window.len().saturating_sub(needles.searcher.max_pattern_len())..].into();
    }

    fn blank(&mut self, bytes: &mut [u8]) {
        let (start, end) = (self.offset, self.offset + bytes.len());
        for place in self.found.iter().take_while(|place| place.start < end) {
            bytes[place.start.max(start) - start..place.end.min(end) - start].fill(BLANK);
        }
        while self.found.pop_front_if(|place| place.end <= end).is_some() {}
        self.offset = end;
    }
}

/// Shows `visit` each of an event's runs of bytes.
fn visit_bytes(event: &mut Event, mut visit: impl FnMut(FlowKind, &mut [u8])) {
    let source = event.effects.iter().find_map(|effect| match effect {
        Effect::Input { path, .. } => Some(path.clone()),
        _ => None,
    });
    let written = match event.cause {
        Cause::Signal(_) | Cause::End { .. } => FlowKind::SavedState,
        Cause::Syscall { number, .. } => FlowKind::Read { thread: event.thread, syscall: number, source },
        _ => FlowKind::InitialState,
    };
    for effect in &mut event.effects {
        match effect {
            Effect::Write { bytes, .. } => visit(written.clone(), bytes),
            Effect::Output { channel, bytes } => visit(FlowKind::Printed(*channel as u8), bytes),
            Effect::VectorState(bytes) => visit(FlowKind::SavedState, bytes),
            Effect::Registers(registers) | Effect::SpawnThread { registers, .. } => {
                let mut words = registers.gprs.map(u64::to_le_bytes);
                visit(FlowKind::SavedState, words.as_flattened_mut());
                registers.gprs = words.map(u64::from_le_bytes);
            }
            _ => {}
        }
    }
}

impl Blanker {
    /// A temporary copy of `trace` without the secrets. It has no notes, and may not replay.
    /// `amend` has the last word on each event.
    pub fn copy_of(&self, trace: &Trace, amend: &dyn Fn(&mut Event), progress: &Progress) -> Result<Trace> {
        let journal = trace.journal();
        let mut chunks: Vec<JournalChunk> = Vec::new();
        while let Some(chunk) = journal.chunk_at(chunks.last().map_or(HEADER_LEN, JournalChunk::end))? {
            chunks.push(chunk);
        }
        let mut flows = Flows::default();
        for chunk in chunks.iter().filter(|chunk| chunk.kind == ChunkKind::EVENTS) {
            progress.report(chunk.offset, 2 * journal.len);
            for event in &mut events_in(journal, chunk)? {
                visit_bytes(event, |kind, bytes| {
                    let needles = if kind == FlowKind::SavedState { &self.in_state } else { &self.in_input };
                    flows.entry((chunk.stream, kind)).or_default().search(bytes, needles);
                });
            }
        }
        flows.values_mut().for_each(|flow| flow.offset = 0);

        let folder = private_temporary_folder()?;
        let failed = TraceError::io("write", folder.path());
        let (mut copy, mut pages) = (JournalWriter::create(folder.path())?, PageStore::new());
        for chunk in &chunks {
            progress.report(journal.len + chunk.offset, 2 * journal.len);
            let payload = match chunk.kind {
                ChunkKind::EVENTS => {
                    let mut encoded = Vec::new();
                    for mut event in events_in(journal, chunk)? {
                        blank_event(&mut event, chunk.stream, &mut flows, self);
                        amend(&mut event);
                        postcard::to_io(&event, &mut encoded).map_err(|_| TraceError::EventTooLarge)?;
                    }
                    compress(&copy, &encoded)?
                }
                ChunkKind::SNAPSHOT if is_first_snapshot(trace, chunk) => {
                    let mut snapshots = SnapshotWriter { journal: &mut copy, pages: &mut pages };
                    let first = trace.snapshot(&StoredSnapshot::find(journal, *chunk)?)?;
                    let blanked = self.blank_snapshot(trace, first, &mut snapshots)?;
                    snapshots.append(chunk.stream, &blanked)?;
                    continue;
                }
                // They only save time, and hold what the program made of its secrets.
                ChunkKind::SNAPSHOT | ChunkKind::PAGES | ChunkKind::OUTLINE => continue,
                kind => {
                    let mut record = journal.payload(chunk)?;
                    if ![ChunkKind::FILE, ChunkKind::IO_CALLS, ChunkKind::CUT].contains(&kind) {
                        self.blank(&mut record);
                    }
                    record
                }
            };
            copy.append(chunk.kind, chunk.stream, &payload)?;
        }
        if journal.seal.is_some() {
            copy.seal()?;
        }
        drop(copy);
        std::os::unix::fs::symlink(trace.folder().join(FILES_FOLDER), folder.path().join(FILES_FOLDER))
            .map_err(&failed)?;
        drop(failed);
        Trace::open_with_index(trace.path(), folder)
    }

    fn blank_snapshot(
        &self,
        trace: &Trace,
        mut snapshot: Snapshot,
        to: &mut SnapshotWriter<'_>,
    ) -> Result<Snapshot> {
        let (mut flow, original) = (ByteFlow::default(), std::mem::take(&mut snapshot.pages));
        let mut memory = trace.memory(&original);
        while let Some((_, bytes)) = memory.next_piece()? {
            flow.search(bytes, &self.in_memory);
        }
        (flow.offset, memory) = (0, trace.memory(&original));
        while let Some((start, bytes)) = memory.next_piece()? {
            flow.blank(bytes);
            for (index, page) in (0..).zip(bytes.chunks(PAGE_SIZE as usize)) {
                snapshot.pages.push(start + index * PAGE_SIZE, to.store_page(page)?);
            }
        }
        for thread in &mut snapshot.threads {
            let mut words = thread.registers.gprs.map(u64::to_le_bytes);
            self.in_state.blank(words.as_flattened_mut());
            thread.registers.gprs = words.map(u64::from_le_bytes);
            thread.vectors.iter_mut().for_each(|vectors| self.in_state.blank(vectors));
        }
        snapshot.program.environment.iter_mut().for_each(|variable| self.blank(variable));
        Ok(snapshot)
    }
}

fn is_first_snapshot(trace: &Trace, chunk: &JournalChunk) -> bool {
    trace.first_snapshot(chunk.stream).is_some_and(|first| first.chunk.offset == chunk.offset)
}

fn blank_event(event: &mut Event, stream: StreamId, flows: &mut Flows, blanker: &Blanker) {
    visit_bytes(event, |kind, bytes| flows.entry((stream, kind)).or_default().blank(bytes));
    for effect in &mut event.effects {
        if let Effect::Input { path, .. } = effect {
            blanker.blank_text(path);
        }
    }
}
