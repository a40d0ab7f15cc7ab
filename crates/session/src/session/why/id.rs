//! The text by which a reason can be asked about in turn, with no need for a name in the source.

use std::fmt::{self, Display};

use raconteur_analysis::slice::ValueLocation;
use raconteur_core::arch::Word;
use raconteur_core::model::{AddrRange, Gpr, GuestAddr, Tick};
use raconteur_core::trace::History;

/// `@TICK` for the line that runs then, and `@TICK:PLACE/SIZE` for a value. A place is an address, or a
/// register with an offset, as in `rax`, `xmm0+8` and `0x4010`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct ReasonId {
    pub tick: Tick,
    pub place: Option<ValueLocation>,
}

impl ReasonId {
    pub fn parse(text: &str, history: &History) -> Option<ReasonId> {
        let text = text.strip_prefix('@')?;
        let (tick, place) = text.split_once(':').map_or((text, None), |(tick, place)| (tick, Some(place)));
        let tick = tick.parse().ok().map(Tick).filter(|tick| (history.start..=history.end).contains(tick))?;
        let Some(place) = place else { return Some(ReasonId { tick, place: None }) };
        let (place, size) = place.split_once('/')?;
        let size: u16 = size.parse().ok().filter(|&size| size > 0)?;
        if let Some(address) = place.starts_with("0x").then(|| GuestAddr::from_hex(place)).flatten() {
            return Some(ReasonId {
                tick,
                place: Some(ValueLocation::Memory(AddrRange::new(address, size.into()))),
            });
        }
        let (name, offset) = place.split_once('+').unwrap_or((place, "0"));
        let offset: u8 = offset.parse().ok()?;
        let word = match register_named(name)? {
            Word::Vector(vector, _) if offset < 32 => Word::Vector(vector, offset / 8),
            gpr => Some(gpr).filter(|_| offset < 8)?,
        };
        let width = u8::try_from(size).ok().filter(|&width| width <= 8 - offset % 8)?;
        let place =
            ValueLocation::Register { thread: history.thread_at(tick), word, byte: offset % 8, width };
        Some(ReasonId { tick, place: Some(place) })
    }
}

/// The low word of `rax` or `xmm3`, with or without gdb's `$`.
pub fn register_named(name: &str) -> Option<Word> {
    let name = name.trim_start_matches('$').to_ascii_lowercase();
    let vector = name.strip_prefix("xmm").or(name.strip_prefix("ymm")).and_then(|number| number.parse().ok());
    let gpr = || Gpr::ALL.into_iter().find(|gpr| gpr.name() == name).map(Word::Gpr);
    vector.filter(|&vector| vector < 32).map(|vector| Word::Vector(vector, 0)).or_else(gpr)
}

impl Display for ReasonId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "@{}", self.tick)?;
        match self.place {
            None => Ok(()),
            Some(ValueLocation::Memory(range)) => {
                write!(f, ":{}/{}", range.start, range.len().min(u16::MAX.into()))
            }
            Some(ValueLocation::Register { word, byte, width, .. }) => {
                let (name, offset) = match word {
                    Word::Vector(vector, lane) => (format!("xmm{vector}"), lane * 8 + byte),
                    Word::Gpr(gpr) => (gpr.name().to_owned(), byte),
                    Word::Memory(_) => return Ok(()),
                };
                let offset = if offset > 0 { format!("+{offset}") } else { String::new() };
                write!(f, ":{name}{offset}/{width}")
            }
        }
    }
}
