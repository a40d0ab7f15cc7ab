//! Times raconteur against its peers in one run, and prints the tables of docs/performance.md.
//!
//! `cargo bench --bench speed [-- [SCALE] [TABLE...]]`, where SCALE multiplies the size of every
//! workload.

mod bench;
mod debugging;
mod exec;
mod first_move;
mod first_screen;
mod long_run;
mod memory;
mod proc;
mod recording;
mod servers;
mod workloads;

use bench::Bench;
use color_eyre::Result;

type Table = fn(&Bench, u64) -> Result<()>;

const TABLES: [(&str, Table); 9] = [
    ("recording", recording::table),
    ("reports", debugging::reports),
    ("questions", debugging::questions),
    ("moves", debugging::moves),
    ("first-screen", first_screen::table),
    ("first-move", first_move::table),
    ("memory", memory::table),
    ("attaching", servers::attaching),
    ("flight-recorder", servers::flight_recorder),
];

fn main() -> Result<()> {
    let arguments: Vec<String> = std::env::args().skip(1).collect();
    let scale = arguments.iter().find_map(|argument| argument.parse().ok()).unwrap_or(1);
    let is_named = |name: &str| arguments.iter().any(|argument| argument == name);
    let wants_all = !TABLES.iter().any(|(name, _)| is_named(name));
    // Long runs vary less.
    let bench = Bench::new(if scale < 10 { 3 } else { 1 })?;
    for (_, table) in TABLES.iter().filter(|(name, _)| wants_all || is_named(name)) {
        table(&bench, scale)?;
        println!();
    }
    Ok(())
}
