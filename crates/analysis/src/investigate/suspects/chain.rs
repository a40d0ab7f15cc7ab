//! The way from a step of the slice to the failure, by the user's lines.

use raconteur_core::model::ChainLink;

use super::clues::Clues;
use super::places::Place;
use super::seeds::failing_site;
use crate::slice::dynamic::{Dependence, NodeId, NodeKind};

/// Of a longer chain, only the lines at which it enters another function are told, and at most this many.
const MOST_LINKS: usize = 10;

/// The lines after `from` on the path of `node`, which itself counts if it ran later than `from`.
pub fn onward(clues: &mut Clues<'_, '_>, from: Place, node: Option<NodeId>) -> Vec<ChainLink> {
    let slice = clues.slice;
    let path =
        node.into_iter().flat_map(|node| [(node, Dependence::Copy)].into_iter().chain(slice.onward(node)));
    let mut links: Vec<(Place, &str)> = Vec::new();
    for (id, dependence) in path {
        let Some((place, _)) = clues.owner(&slice[id].step).filter(|(place, _)| place.tick > from.tick)
        else {
            continue;
        };
        let is_same = |other: &Place| (other.function, other.line) == (place.function, place.line);
        let what = match (slice[id].kind, dependence) {
            (NodeKind::Seed, _) if slice[id].path.seed > 0 && clues.finding.bug.is_overflow() => {
                "allocates the chunk"
            }
            (NodeKind::Seed, _) if slice[id].path.seed > 0 => "frees the chunk",
            (NodeKind::Branch, Dependence::Operand) if place.tick == slice[id].step.tick => "branches on it",
            (_, Dependence::Control) => "runs because of it",
            (_, Dependence::Address) => "uses it as an address",
            (_, Dependence::Operand) => "computes with it",
            _ if slice[id].store.is_some() && clues.trail.stores_outside_frame(&slice[id].step) => {
                "stores it"
            }
            _ => PASSES,
        };
        match links.last_mut() {
            Some((last, known)) if is_same(last) => {
                *known = if *known == PASSES || what == "branches on it" { what } else { known }
            }
            None if is_same(&from) => {}
            Some((last, _)) if last.tick >= place.tick => {}
            _ => links.push((place, what)),
        }
    }
    if links.len() > MOST_LINKS {
        links.retain(|(_, what)| *what != PASSES);
        links.dedup_by_key(|(place, _)| place.function);
        links.drain(
            links.len().min(MOST_LINKS / 2)
                ..links.len().saturating_sub(MOST_LINKS / 2).max(links.len().min(MOST_LINKS / 2)),
        );
    }
    let mut chain: Vec<_> = links
        .iter()
        .map(|&(place, what)| ChainLink::new(&clues.places.frame(place), place.tick, what.into()))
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

const PASSES: &str = "passes it on";
