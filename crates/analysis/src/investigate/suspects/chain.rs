//! The way from a step of the slice to the failure, by the user's lines.

use raconteur_core::model::ChainLink;

use super::clues::Clues;
use super::places::Place;
use super::seeds::failing_site;
use crate::slice::dynamic::{Dependence, NodeId, NodeKind};

/// Of a longer chain, only the lines at which it enters another function are told, and at most this many.
const MOST_LINKS: usize = 10;

/// What a line does with what came before it.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Role {
    Passes,
    Stores,
    Computes,
    Addresses,
    Branches,
    Runs,
    Allocates,
    Frees,
}

impl Role {
    fn words(self) -> &'static str {
        match self {
            Role::Passes => "passes it on",
            Role::Stores => "stores it",
            Role::Computes => "computes with it",
            Role::Addresses => "uses it as an address",
            Role::Branches => "branches on it",
            Role::Runs => "runs because of it",
            Role::Allocates => "allocates the chunk",
            Role::Frees => "frees the chunk",
        }
    }
}

/// The lines after `from` on the path of `node`, which itself counts if it ran later than `from`.
pub fn onward(clues: &mut Clues<'_, '_>, from: Place, node: Option<NodeId>) -> Vec<ChainLink> {
    let slice = clues.slice;
    let path =
        node.into_iter().flat_map(|node| [(node, Dependence::Copy)].into_iter().chain(slice.onward(node)));
    let mut links: Vec<(Place, Role)> = Vec::new();
    for (id, dependence) in path {
        let Some((place, _)) = clues.owner(&slice[id].step).filter(|(place, _)| place.tick > from.tick)
        else {
            continue;
        };
        let is_same = |other: &Place| (other.function, other.line) == (place.function, place.line);
        let what = match (slice[id].kind, dependence) {
            (NodeKind::Seed, _) if slice[id].path.seed > 0 && clues.finding.bug.is_overflow() => {
                Role::Allocates
            }
            (NodeKind::Seed, _) if slice[id].path.seed > 0 => Role::Frees,
            (NodeKind::Branch, Dependence::Operand) if place.tick == slice[id].step.tick => Role::Branches,
            (_, Dependence::Control) => Role::Runs,
            (_, Dependence::Address) => Role::Addresses,
            (_, Dependence::Operand) => Role::Computes,
            _ if slice[id].store.is_some() && clues.trail.stores_outside_frame(&slice[id].step) => {
                Role::Stores
            }
            _ => Role::Passes,
        };
        match links.last_mut() {
            Some((last, known)) if is_same(last) => {
                *known = if *known == Role::Passes || what == Role::Branches { what } else { *known }
            }
            None if is_same(&from) => {}
            Some((last, _)) if last.tick >= place.tick => {}
            _ => links.push((place, what)),
        }
    }
    if links.len() > MOST_LINKS {
        links.retain(|(_, what)| *what != Role::Passes);
        links.dedup_by_key(|(place, _)| place.function);
        links.drain(
            links.len().min(MOST_LINKS / 2)
                ..links.len().saturating_sub(MOST_LINKS / 2).max(links.len().min(MOST_LINKS / 2)),
        );
    }
    let mut chain: Vec<_> = links
        .iter()
        .map(|&(place, what)| ChainLink::new(&clues.places.frame(place), place.tick, what.words().into()))
        .collect();
    if let Some((_, failing)) = failing_site(clues.finding) {
        chain.retain(|link| link.tick < failing.user_tick);
        chain.pop_if(|link| link.site == *failing.site());
        if !chain.is_empty() || clues.places.frame(from).site != *failing.site() {
            chain.push(ChainLink::new(failing.frame(), failing.tick, "fails".into()));
        }
    }
    chain
}
