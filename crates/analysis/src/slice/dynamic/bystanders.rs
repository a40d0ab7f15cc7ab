//! Finds who handled an object while one of its fields held the value that later mattered.
//!
//! A slice holds only what ran, and the mistake may be a store that did not. In `free(q->head); q->count = 0;`
//! nothing writes the stale `head`, so this function is on no path from it. But it read that field and wrote
//! its neighbour, between the field's last write and the read that mattered.
//!
//! Two accesses are to one object if their addresses are the same but for their displacements.

use raconteur_core::model::GuestAddr;
use rustc_hash::FxHashMap;

use super::graph::NodeId;
use super::trail::{Outline, Step};
use super::wants::MemoryWants;

/// Lighter reads get no bystanders.
const LEAST_WEIGHT: f32 = 0.2;
/// Of an object's wanted fields, only the heaviest are kept.
const MOST_FIELDS: usize = 4;
const FILTER_LEN: usize = 1 << 12;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Contact {
    ReadField,
    WroteNeighbour,
    /// It held the object's address.
    Held,
}

#[derive(Clone, Copy, Debug)]
pub struct Bystander {
    /// The latest run of its instruction that had this contact.
    pub step: Step,
    pub contact: Contact,
    /// The read that mattered.
    pub reader: NodeId,
}

#[derive(Clone, Copy)]
struct Field {
    address: GuestAddr,
    reader: NodeId,
    instruction: u32,
    weight: f32,
}

pub struct Bystanders {
    objects: FxHashMap<GuestAddr, Vec<Field>>,
    filter: Vec<bool>,
    /// By their instruction and that of the reader, with the reader's weight.
    found: FxHashMap<(u32, Contact, u32), (Bystander, f32)>,
}

impl Default for Bystanders {
    fn default() -> Bystanders {
        Bystanders { objects: FxHashMap::default(), filter: vec![false; FILTER_LEN], found: FxHashMap::default() }
    }
}

fn hash(object: GuestAddr) -> usize {
    (object.0 / 8) as usize % FILTER_LEN
}

fn object_of(step: &Step, outline: &Outline) -> Option<GuestAddr> {
    outline.field.map(|offset| GuestAddr(step.address.0.wrapping_add_signed(-i64::from(offset))))
}

impl Bystanders {
    /// Notes that `step`, which is the node `reader`, read something that is wanted.
    pub fn watch(&mut self, step: &Step, outline: &Outline, reader: NodeId, weight: f32) {
        let Some(object) = object_of(step, outline).filter(|_| weight >= LEAST_WEIGHT) else { return };
        let fields = self.objects.entry(object).or_default();
        if fields.iter().all(|field| field.address != step.address || field.weight < weight) {
            fields.retain(|field| field.address != step.address);
            let place = fields.partition_point(|field| field.weight >= weight);
            fields.insert(place, Field { address: step.address, reader, instruction: step.instruction, weight });
            fields.truncate(MOST_FIELDS);
            self.filter[hash(object)] = true;
        }
    }

    /// To be shown every step, before it takes any want.
    #[inline]
    pub fn see(&mut self, step: &Step, outline: &Outline, wants: &MemoryWants) {
        if let Some(object) = object_of(step, outline).filter(|&object| self.filter[hash(object)]) {
            self.meet(object, step, wants, |field| match (outline.store_size > 0, field == step.address) {
                (true, false) => Some(Contact::WroteNeighbour),
                (false, true) => Some(Contact::ReadField),
                _ => None,
            });
        } else if outline.input_size == Some(8) && self.filter[hash(GuestAddr(step.value))] {
            self.meet(GuestAddr(step.value), step, wants, |_| Some(Contact::Held));
        }
    }

    /// Drops the field at `address`, whose writer has been found.
    pub fn resolve(&mut self, step: &Step, outline: &Outline) {
        if let Some(fields) = object_of(step, outline).and_then(|object| self.objects.get_mut(&object)) {
            fields.retain(|field| field.address != step.address);
        }
    }

    fn meet(
        &mut self,
        object: GuestAddr,
        step: &Step,
        wants: &MemoryWants,
        contact: impl Fn(GuestAddr) -> Option<Contact>,
    ) {
        let Some(fields) = self.objects.get_mut(&object) else { return };
        fields.retain(|&Field { address, reader, instruction, weight }| {
            let Some(contact) = contact(address) else { return true };
            let key = (step.instruction, contact, instruction);
            if self.found.get(&key).is_some_and(|&(_, known)| known >= weight) {
                return true;
            }
            let is_wanted = wants.is_wanted(address);
            if is_wanted {
                self.found.insert(key, (Bystander { step: *step, contact, reader }, weight));
            }
            is_wanted
        });
    }

    /// Newest first.
    pub fn finish(self) -> Vec<Bystander> {
        let mut found: Vec<_> = self.found.into_values().map(|(bystander, _)| bystander).collect();
        found.sort_by_key(|it| (std::cmp::Reverse(it.step.tick), it.reader.0, it.contact as u8));
        found
    }
}
