//! Shadow memory against a model, on programs that are made from a fixed seed.
//!
//! Each line of a program allocates, frees, moves a pointer or some bytes, reads a byte or branches on one. The
//! model knows which reads are out of bounds or too late, and which branches are on bytes that were never set.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex};

use proptest::prelude::*;
use proptest::strategy::ValueTree;
use proptest::test_runner::TestRunner;
use raconteur::analysis::{CheckedMemory, ViolationKind};
use raconteur::{Case, Dispatcher, Finding, Investigator, SessionError};

use crate::support::Sandbox;

const POINTERS: usize = 6;
const LINES: usize = 600;
const OPENING: &str = "#include <stdlib.h>
#include <string.h>
unsigned char *p[6]; volatile int sink; struct pair { unsigned char *a, *b; } pairs[2];
static void by_bytes(void *to, void *from) { for (int i = 0; i < 8; i++) ((volatile char *)to)[i] = ((char *)from)[i]; }
int main(void) {";

/// The lines that branch on unset bytes, and by its first line how often each chunk is misread in each way.
#[derive(Debug, Default, PartialEq)]
struct Mistakes {
    unset: Vec<u32>,
    misread: BTreeMap<u32, (ViolationKind, u64)>,
}

struct Chunk {
    is_set: Vec<bool>,
    is_freed: bool,
}

#[derive(Default)]
struct Model {
    chunks: Vec<Chunk>,
    /// Each pointer's chunk.
    pointers: [usize; POINTERS],
    first_misread: BTreeMap<(usize, bool), u32>,
    mistakes: Mistakes,
}

impl Model {
    /// The statement that does `action` on `line`, if that would not harm the program.
    fn statement(
        &mut self,
        line: u32,
        (action, a, b, [x, y, z]): (u8, usize, usize, [usize; 3]),
    ) -> Option<String> {
        let (ours, theirs) = (self.pointers[a], self.pointers[b]);
        if action == 0 {
            self.pointers[a] = self.chunks.len();
            self.chunks.push(Chunk { is_set: vec![false; 1 + x], is_freed: false });
            return Some(format!("p[{a}] = malloc({});", 1 + x));
        }
        let (len, is_freed) = (self.chunks[ours].is_set.len(), self.chunks[ours].is_freed);
        let at = x % len;
        match action {
            1 => {
                self.pointers[a] = theirs;
                let ways = [
                    format!("memcpy(&p[{a}], &p[{b}], 8);"),
                    format!("by_bytes(&p[{a}], &p[{b}]);"),
                    format!("pairs[0].b = p[{b}] + 40; pairs[1] = pairs[0]; p[{a}] = pairs[1].b - 40;"),
                    format!("{{ volatile long moved = p[{b}] - p[{a}]; p[{a}] += moved; }}"),
                ];
                ways.into_iter().nth(x % 4)
            }
            2 | 3 => {
                let at = if is_freed || action == 2 { at } else { len + x % 8 };
                if is_freed || at >= len {
                    let kind =
                        if is_freed { ViolationKind::UseAfterFree } else { ViolationKind::OutOfBounds };
                    let first = *self.first_misread.entry((ours, is_freed)).or_insert(line);
                    self.mistakes.misread.entry(first).or_insert((kind, 0)).1 += 1;
                }
                Some(format!("sink = p[{a}][{at}]; sink = 0;"))
            }
            _ if is_freed => None,
            4 => {
                self.chunks[ours].is_freed = true;
                Some(format!("free(p[{a}]);"))
            }
            5 | 6 => {
                let count = y % (len - at + 1);
                self.chunks[ours].is_set[at..][..count].fill(true);
                Some(format!("memset(p[{a}] + {at}, 1, {count});"))
            }
            7 | 8 if !self.chunks[theirs].is_freed => {
                let source = self.chunks[theirs].is_set.clone();
                let from = y % source.len();
                let count = z % ((len - at).min(source.len() - from) + 1);
                self.chunks[ours].is_set[at..][..count].copy_from_slice(&source[from..][..count]);
                Some(format!("memmove(p[{a}] + {at}, p[{b}] + {from}, {count});"))
            }
            _ => {
                self.mistakes.unset.extend((!self.chunks[ours].is_set[at]).then_some(line));
                Some(format!("if (p[{a}][{at}]) sink = 1;"))
            }
        }
    }
}

struct Witness(Arc<Mutex<Mistakes>>);

impl Investigator for Witness {
    fn name(&self) -> &str {
        "witness"
    }

    fn matches(&self, _: &Case<'_>) -> bool {
        true
    }

    fn investigate(&self, case: &mut Case<'_>) -> Result<Vec<Finding>, SessionError> {
        let (memory, mut seen) = (case.analysis::<CheckedMemory>()?, self.0.lock().unwrap());
        let check = memory.check.as_ref().unwrap();
        let mut line_at = |tick| case.scene(tick).unwrap().frame().line.unwrap();
        seen.unset = check.unset_uses.iter().map(|used| line_at(used.tick)).collect();
        seen.misread =
            check.violations.iter().map(|it| (line_at(it.first.tick), (it.kind, it.count))).collect();
        Ok(Vec::new())
    }
}

#[tokio::test]
async fn the_check_sees_just_what_the_model_does() {
    let (sandbox, mut runner) = (Sandbox::new(), TestRunner::deterministic());
    let action = (0..11u8, 0..POINTERS, 0..POINTERS, [0..300usize, 0..300usize, 0..300usize]);
    for level in ["-O0", "-O2"] {
        let actions = prop::collection::vec(action.clone(), LINES).new_tree(&mut runner).unwrap().current();
        let (mut model, mut lines) = (Model::default(), Vec::from_iter(OPENING.lines().map(String::from)));
        for action in (0..POINTERS).map(|pointer| (0, pointer, 0, [20; 3])).chain(actions) {
            // The barrier keeps an optimiser from merging one line with the next.
            let statement = model.statement(lines.len() as u32 + 1, action);
            lines.extend(statement.map(|statement| statement + " __asm__ volatile(\"\" ::: \"memory\");"));
        }
        let program = sandbox.build_c("made", &(lines.join("\n") + "\n}"), &[level, "-fno-builtin", "-w"]);
        let mut session = raconteur::load(&sandbox.record(program, &[])).await.unwrap();
        let seen = Arc::default();
        Dispatcher::default()
            .register_investigator(Witness(Arc::clone(&seen)))
            .analyze(&mut session)
            .await
            .unwrap();
        assert!(model.mistakes.unset.len() > 10 && model.mistakes.misread.len() > 10);
        assert_eq!(*seen.lock().unwrap(), model.mistakes, "{level}");
    }
}
