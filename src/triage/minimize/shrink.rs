//! Delta debugging: removes ever smaller parts of some bytes while a test holds.

use std::ops::Range;

use crate::triage::error::Result;

/// In an input this short, every run of up to [`LONGEST_RUN`] bytes is tried, wherever it begins.
const SHORT: usize = 64;
const LONGEST_RUN: usize = 8;

/// Says whether a candidate still has what is wanted.
pub trait Oracle {
    fn accepts(&mut self, candidate: &[u8]) -> Result<bool>;

    /// Called after each pass that removed something. It may put back earlier bytes, and say so.
    fn takes_back(&mut self, bytes: &mut Vec<u8>) -> Result<bool>;
}

#[derive(Clone, Copy)]
enum Removal {
    Lines(usize),
    Blocks(usize),
    /// Unlike blocks, these overlap: a field of two bytes may have to go whole.
    Runs(usize),
}

/// Goes on until no line and no byte can be removed.
pub fn shrink(bytes: &mut Vec<u8>, oracle: &mut impl Oracle) -> Result<()> {
    loop {
        let before = bytes.len();
        let halvings = |count: usize| (0..count.max(1).ilog2() + 1).rev().map(|power| 1 << power);
        let lines = halvings(line_starts(bytes).len()).map(Removal::Lines).filter(|_| is_text(bytes));
        let (blocks, runs) = (halvings(before).map(Removal::Blocks), (2..=LONGEST_RUN).map(Removal::Runs));
        let passes: Vec<_> = lines.chain(blocks).chain(runs).collect();
        for pass in passes {
            while remove_parts(bytes, pass, oracle)? && oracle.takes_back(bytes)? {}
        }
        if bytes.len() == before {
            return Ok(());
        }
    }
}

/// From the end backward, so that a removal moves none of the parts that are still to be tried.
fn remove_parts(bytes: &mut Vec<u8>, pass: Removal, oracle: &mut impl Oracle) -> Result<bool> {
    let before = bytes.len();
    for part in parts(bytes, pass).into_iter().rev() {
        if part.end <= bytes.len() {
            let candidate = [&bytes[..part.start], &bytes[part.end..]].concat();
            if oracle.accepts(&candidate)? {
                *bytes = candidate;
            }
        }
    }
    Ok(bytes.len() < before)
}

fn parts(bytes: &[u8], pass: Removal) -> Vec<Range<usize>> {
    let between = |starts: Vec<usize>| {
        let ends = starts.iter().skip(1).copied().chain([bytes.len()]);
        starts.iter().zip(ends).map(|(&start, end)| start..end).collect()
    };
    match pass {
        Removal::Lines(count) => between(line_starts(bytes).into_iter().step_by(count).collect()),
        Removal::Blocks(len) => between((0..bytes.len()).step_by(len).collect()),
        Removal::Runs(_) if bytes.len() > SHORT => Vec::new(),
        Removal::Runs(len) => (len..=bytes.len()).map(|end| end - len..end).collect(),
    }
}

fn line_starts(bytes: &[u8]) -> Vec<usize> {
    let after_newlines = memchr::memchr_iter(b'\n', bytes).map(|at| at + 1);
    [0].into_iter().chain(after_newlines).filter(|&start| start < bytes.len()).collect()
}

fn is_text(bytes: &[u8]) -> bool {
    !bytes.contains(&0) && bytes.contains(&b'\n')
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    impl<F: FnMut(&[u8]) -> bool> Oracle for F {
        fn accepts(&mut self, candidate: &[u8]) -> Result<bool> {
            Ok(self(candidate))
        }

        fn takes_back(&mut self, _: &mut Vec<u8>) -> Result<bool> {
            Ok(false)
        }
    }

    #[test]
    fn a_needle_in_a_megabyte_takes_few_tries() {
        let (mut bytes, mut tries) = (vec![0; 1 << 20], 0);
        bytes[654_321..][..6].copy_from_slice(b"needle");
        let mut has_needle = |bytes: &[u8]| {
            tries += 1;
            memchr::memmem::find(bytes, b"needle").is_some()
        };
        shrink(&mut bytes, &mut has_needle).unwrap();
        assert_eq!(bytes, b"needle");
        assert!(tries < 150, "{tries}");
    }

    #[test]
    fn fields_that_must_go_whole_do() {
        let mut bytes = b"#abcdefXYZghi".to_vec();
        let mut holds = |bytes: &[u8]| {
            bytes
                .strip_prefix(b"#")
                .is_some_and(|rest| rest.len() % 3 == 0 && rest.chunks(3).any(|field| field == b"XYZ"))
        };
        shrink(&mut bytes, &mut holds).unwrap();
        assert_eq!(bytes, b"#XYZ");
    }

    proptest! {
        #[test]
        fn no_byte_of_the_result_can_be_removed(text in "[ab\n]{0,40}x[ab\n]{0,40}y[ab\n]{0,40}") {
            let mut bytes = text.into_bytes();
            shrink(&mut bytes, &mut |bytes: &[u8]| bytes.contains(&b'x') && bytes.contains(&b'y')).unwrap();
            prop_assert_eq!(bytes, b"xy");
        }
    }
}
