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
use super::outline::Outline;
use super::step::Step;
use super::wants::MemoryWants;

/// Lighter reads get no bystanders.
const LEAST_WEIGHT: f32 = 0.2;
/// Of an object's wanted fields, only the heaviest are kept.
const MOST_FIELDS: usize = 4;
/// How near a write is to be beside a field.
const BESIDE: u64 = 24;
/// Fields are also filed under the stretches of this size that lie beside them, apart from the objects.
const STRETCH: u64 = 64;
const FILTER_LEN: usize = 1 << 12;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Contact {
    ReadField,
    WroteNeighbour,
    /// It wrote within a few words of the field, by whatever pointer.
    WroteBeside,
    /// It held the object's address.
    Held,
}

impl Contact {
    pub fn writes(self) -> bool {
        matches!(self, Contact::WroteNeighbour | Contact::WroteBeside)
    }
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
        Bystanders {
            objects: FxHashMap::default(),
            filter: vec![false; FILTER_LEN],
            found: FxHashMap::default(),
        }
    }
}

fn hash(object: GuestAddr) -> usize {
    (object.0 / 8) as usize % FILTER_LEN
}

/// The address under which the fields near `address` are filed. No object has it.
fn stretch_of(address: GuestAddr) -> GuestAddr {
    GuestAddr(address.0 / STRETCH * 8 + (1 << 63))
}

fn object_of(step: &Step, outline: &Outline) -> Option<GuestAddr> {
    outline.field.map(|offset| GuestAddr(step.address.0.wrapping_add_signed(-i64::from(offset))))
}

impl Bystanders {
    /// Notes that `step`, which is the node `reader`, read something that is wanted.
    pub fn watch(&mut self, step: &Step, outline: &Outline, reader: NodeId, weight: f32) {
        if weight < LEAST_WEIGHT || !outline.uses_pointer {
            return;
        }
        let stretches =
            [GuestAddr(step.address.0.saturating_sub(BESIDE)), step.address + BESIDE].map(stretch_of);
        for object in stretches.into_iter().chain(object_of(step, outline)) {
            self.file(object, step, reader, weight);
        }
    }

    fn file(&mut self, object: GuestAddr, step: &Step, reader: NodeId, weight: f32) {
        let fields = self.objects.entry(object).or_default();
        if fields.iter().all(|field| field.address != step.address || field.weight < weight) {
            fields.retain(|field| field.address != step.address);
            let place = fields.partition_point(|field| field.weight >= weight);
            fields.insert(
                place,
                Field { address: step.address, reader, instruction: step.instruction, weight },
            );
            fields.truncate(MOST_FIELDS);
            self.filter[hash(object)] = true;
        }
    }

    /// To be shown every step, before it takes any want.
    #[inline]
    pub fn see(&mut self, step: &Step, outline: &Outline, wants: &MemoryWants) {
        if outline.uses_pointer && outline.store_size > 0 && self.filter[hash(stretch_of(step.address))] {
            let is_beside = |field: GuestAddr| (1..=BESIDE).contains(&field.0.abs_diff(step.address.0));
            self.meet(stretch_of(step.address), step, wants, |field| {
                is_beside(field).then_some(Contact::WroteBeside)
            });
        }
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

    /// Drops the fields that `step` wrote, since a later read of them may be wanted anew.
    pub fn resolve(&mut self, step: &Step, outline: &Outline) {
        let stretches =
            [GuestAddr(step.address.0.saturating_sub(BESIDE)), step.address + BESIDE].map(stretch_of);
        for object in
            stretches.into_iter().chain(object_of(step, outline)).filter(|&it| self.filter[hash(it)])
        {
            self.objects
                .entry(object)
                .and_modify(|fields| fields.retain(|field| field.address != step.address));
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
