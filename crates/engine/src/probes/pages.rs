//! What the [probes of a scan for sharing](crate::translate) are given to filter accesses by.

use raconteur_core::model::{PAGE_SIZE, Tick};
use raconteur_core::timeline::Sharing;

use crate::layout::{Area, Slot};
use crate::translate::PageFilter;

/// Odd, and with no pattern in its bits, so that no two ticks' salts differ by as little as two pages' numbers.
const SALT_FACTOR: u64 = 0x9e37_79b9_7f4a_7c15;

pub fn filter(sharing: &Sharing) -> PageFilter {
    match sharing {
        Sharing::FirstTouches => PageFilter::FirstTouches,
        Sharing::Pages(_) => PageFilter::Chosen,
    }
}

/// The contents of [`Area::page_table`] when a scan begins.
pub fn table(sharing: &Sharing) -> Vec<u8> {
    let mut table = vec![0; Area::PAGE_TABLE_LEN as usize];
    if let Sharing::Pages(pages) = sharing {
        pages.iter().for_each(|page| table[(page.0 / PAGE_SIZE % Area::PAGE_TABLE_LEN) as usize] = 1);
    }
    table
}

pub fn slots(area: Area, began: Tick) -> [(Slot, u64); 2] {
    [(Slot::PAGE_TABLE, area.page_table().0), (Slot::PAGE_SALT, began.0.wrapping_mul(SALT_FACTOR))]
}
