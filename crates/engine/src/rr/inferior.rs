//! The process that rr is replaying, with its code and mappings.

use std::collections::BTreeSet;
use std::rc::Rc;

use raconteur_core::arch::Decoded;
use raconteur_core::model::{GuestAddr, Progress};
use raconteur_core::timeline::Frame;
use raconteur_core::trace::{AddressMap, Trace};
use rustc_hash::FxHashMap;

use super::client::{Connect, RemoteClient, Trap};
use super::spans::Spans;
use crate::error::{EngineError, Result};
use crate::functions::FunctionMap;
use crate::unwind::{Code, Encoded};

/// After this many seeks rr is started afresh, to be rid of their checkpoints.
const MOST_SEEKS: u32 = 400;

pub struct Inferior {
    pub progress: Progress,
    pub spans: Rc<Spans>,
    pub code: Code,
    /// The slot that the replay is in and how many steps it has made there, if that is known.
    pub place: Option<(u64, usize)>,
    /// The index of the span whose mappings `code` has.
    mapped: Option<usize>,
    /// Outermost calls from code with no unwind table, as the loader's of its constructors, by their
    /// return slot and address.
    pub roots: FxHashMap<(GuestAddr, GuestAddr), Frame>,
    connect: Box<Connect>,
    client: Option<RemoteClient>,
}

impl Inferior {
    pub fn new(connect: Box<Connect>, spans: Rc<Spans>, trace: Trace) -> Inferior {
        let (progress, place, mapped, roots, client) = Default::default();
        let code = Code::new(FunctionMap::new(trace), AddressMap::default());
        Inferior { progress, spans, code, place, mapped, roots, connect, client }
    }

    pub fn client(&mut self) -> Result<&mut RemoteClient> {
        working(&mut self.client, &self.progress)
    }

    pub fn client_and_code(&mut self) -> Result<(&mut RemoteClient, &mut Code)> {
        Ok((working(&mut self.client, &self.progress)?, &mut self.code))
    }

    /// The client, for a move after which the place is not known.
    pub fn leave(&mut self) -> Result<&mut RemoteClient> {
        self.place = None;
        self.client()
    }

    pub fn place(&self) -> Option<(u64, usize)> {
        self.place.filter(|_| self.client.as_ref().is_some_and(|client| !client.is_broken))
    }

    pub fn auxv(&mut self) -> Result<Vec<u8>> {
        // A forked child's own replay is the one that will be needed.
        let last = self.spans.all.last().map(|span| span.rr.pid);
        let first = self.spans.all.iter().position(|span| Some(span.rr.pid) == last).unwrap_or(0);
        self.connect_for(first)?;
        self.client()?.auxv()
    }

    /// rr serves one process, so the past that a child inherits needs a replay of its own.
    pub fn connect_for(&mut self, index: usize) -> Result<()> {
        let rr = &self.spans.all[index].rr;
        let is_unfit =
            |client: &RemoteClient| client.is_broken || client.pid != rr.pid || client.seeks > MOST_SEEKS;
        if self.client.as_ref().is_none_or(is_unfit) {
            (self.client, self.place) = (None, None);
            let wire = (self.connect)(rr.pid, rr.first_event - 1, &self.progress)?;
            self.client = Some(RemoteClient::open(wire, rr.pid, self.progress.clone())?);
        }
        Ok(())
    }

    pub fn map_at(&mut self, slot: u64) -> &AddressMap {
        let index = self.spans.index_of(slot);
        let from = self.mapped.filter(|&mapped| mapped <= index).unwrap_or_else(|| {
            self.code.map = AddressMap::default();
            self.spans.start.iter().for_each(|effect| self.code.map.apply(effect));
            0
        });
        let effects = self.spans.all[from..index].iter().flat_map(|span| &span.event.effects);
        effects.for_each(|effect| self.code.map.apply(effect));
        self.mapped = Some(index);
        &self.code.map
    }

    /// The instruction at `pc` during `slot`. Code with no file is taken as the replay has it now.
    pub fn instruction(&mut self, pc: GuestAddr, slot: u64) -> Rc<Decoded> {
        self.map_at(slot);
        self.code.instruction(pc, |bytes| {
            working(&mut self.client, &self.progress).and_then(|client| client.read(pc, bytes)).unwrap_or(0)
        })
    }

    /// One instruction. The processor steps a `rep` one round at a time, so that is run to its end.
    pub fn step(&mut self, slot: u64) -> Result<()> {
        let (spans, before) = (self.spans.clone(), self.client()?.stop);
        self.client()?.step(spans.of(slot).rr.tid)?;
        let after = self.client()?.stop;
        if (after.registers.pc, after.event) == (before.registers.pc, before.event) {
            let instruction = self.instruction(after.registers.pc, slot).encoding();
            if instruction.is_string_instruction() {
                self.client()?.run(&BTreeSet::from([Trap::Code(GuestAddr(instruction.next_ip()))]))?;
            }
        }
        Ok(())
    }
}

fn working<'a>(client: &'a mut Option<RemoteClient>, progress: &Progress) -> Result<&'a mut RemoteClient> {
    let client = client.as_mut().filter(|client| !client.is_broken);
    let client = client.ok_or_else(|| EngineError::Rr("rr's replay was lost; try again".into()))?;
    client.progress = progress.clone();
    Ok(client)
}
