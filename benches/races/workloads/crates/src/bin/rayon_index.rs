//! Makes, sorts and groups keys with rayon's parallel iterators.

use std::collections::BTreeMap;

use rayon::prelude::*;

const KEYS: u64 = 4_000_000;

fn main() {
    rayon::ThreadPoolBuilder::new().num_threads(4).build_global().unwrap();
    let mut keys: Vec<u64> = (0..KEYS).into_par_iter().map(|n| n.wrapping_mul(0x9e37_79b9_7f4a_7c15)).collect();
    keys.par_sort();
    let names: Vec<String> = keys.par_chunks(200).map(|chunk| format!("{:016x}", chunk[0])).collect();
    let groups = names
        .into_par_iter()
        .fold(BTreeMap::new, |mut groups, name| {
            *groups.entry(name[..2].to_owned()).or_insert(0) += 1;
            groups
        })
        .reduce(BTreeMap::new, |mut all, part| {
            part.into_iter().for_each(|(prefix, count)| *all.entry(prefix).or_insert(0) += count);
            all
        });
    assert_eq!(groups.values().sum::<u64>(), KEYS / 200);
}
