//! The crashes that wait for triage.
//!
//! libFuzzer finds a shallow bug again within moments of each start, and triaging every such crash would
//! leave no time to fuzz. So crashes are bucketed by a signature, a hash of their stacks. The first of each
//! bucket comes first. The others are likely duplicates, and are triaged when there is time.

use std::collections::{HashMap, VecDeque};

use crate::triage::inputs::{ContentHash, InputFile};

#[derive(Default)]
pub struct Backlog(HashMap<ContentHash, Bucket>);

#[derive(Default)]
struct Bucket {
    taken: u64,
    waiting: VecDeque<InputFile>,
}

impl Backlog {
    pub fn add(&mut self, signature: ContentHash, crash: InputFile) {
        self.0.entry(signature).or_default().waiting.push_back(crash);
    }

    /// A crash of the bucket that has had the fewest turns, and whether it has had any.
    pub fn take(&mut self, duplicates_too: bool) -> Option<(InputFile, bool)> {
        let waiting = self.0.values_mut().filter(|bucket| !bucket.waiting.is_empty());
        let due = waiting.filter(|bucket| duplicates_too || bucket.taken == 0);
        let bucket = due.min_by_key(|bucket| (bucket.taken, bucket.waiting[0].size))?;
        bucket.taken += 1;
        Some((bucket.waiting.pop_front()?, bucket.taken > 1))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_new_look_comes_before_any_number_of_lookalikes() {
        let ([common, rare], mut backlog) =
            ([b"a", b"b"].map(|signature| ContentHash::of_bytes(signature)), Backlog::default());
        let crash = |size| InputFile { size, path: "crash".into() };
        backlog.add(common, crash(1));
        assert_eq!(backlog.take(false), Some((crash(1), false)));
        for _ in 0..300 {
            backlog.add(common, crash(2));
        }
        assert_eq!(backlog.take(false), None);
        backlog.add(rare, crash(3));
        assert_eq!(backlog.take(true), Some((crash(3), false)));
        assert_eq!(backlog.take(true), Some((crash(2), true)));
        assert_eq!(std::iter::from_fn(|| backlog.take(true)).count(), 299);
    }
}
