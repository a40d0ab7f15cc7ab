//! From starting `exec` on a long trace until its first move has been made, and the stack and the locals are known.

use color_eyre::Result;

use crate::bench::{Bench, RACONTEUR};
use crate::long_run::LongRun;

const MOVES: [&[&str]; 4] = [&["rnext"], &["rstep"], &["seek 50%"], &["watch values[0]", "rcont"]];
const LOOKS: [&str; 2] = ["bt", "locals"];

pub fn table(bench: &Bench, scale: u64) -> Result<()> {
    let LongRun { trace, replay, .. } = LongRun::of_sorting(bench, scale)?;
    println!("| first move, in a replay of {replay:.1} s | time | that, over a whole replay |");
    println!("|---|---|---|");
    for moves in MOVES {
        let operations =
            [&LOOKS[..], moves, &LOOKS[..]].concat().into_iter().flat_map(|operation| ["-c", operation]);
        let command =
            Vec::from_iter([RACONTEUR, "exec", &trace, "--fail-fast"].into_iter().chain(operations));
        let time = bench.best_of(&command, &[])?;
        println!("| `{}` | {time:.2} s | {:.1}% |", moves.join("`, `"), time / replay * 100.0);
    }
    Ok(())
}
