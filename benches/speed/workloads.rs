//! What is timed. At scale 1, each real program runs for about a second.

use std::fmt::Write;
use std::fs;

use color_eyre::Result;

use crate::bench::Bench;

type Workloads = Vec<(&'static str, Vec<String>)>;

fn words(words: &[&str]) -> Vec<String> {
    words.iter().map(|&word| word.to_owned()).collect()
}

pub fn real_programs(bench: &Bench, scale: u64) -> Result<Workloads> {
    let mut text = String::new();
    for line in 0..150_000 * scale {
        writeln!(
            text,
            "request {} took {} ms from host-{}",
            line * 7919 % 100_003,
            line * 31 % 977,
            line % 53
        )?;
    }
    for folder in 0..1000 {
        let path = bench.path(&format!("tree/{}/{folder}", folder % 30));
        fs::create_dir_all(&path)?;
        (0..30).try_for_each(|file| fs::write(format!("{path}/{file}"), ""))?;
    }
    let lua = format!(
        "local function f(n) return n < 2 and n or f(n - 1) + f(n - 2) end for i = 1, {} do f(32) end",
        4 * scale
    );
    let python = format!("total = 0\nfor i in range({}):\n    total += i * i % 7", 8_000_000 * scale);
    let trees = vec!["tree"; 20 * scale as usize];
    Ok(vec![
        ("gzip -9", words(&["gzip", "-9", "-c", &bench.write("requests.txt", text)?])),
        ("sqlite3", query(scale)),
        ("lua", words(&["lua5.4", "-e", &lua])),
        ("python3", words(&["/usr/bin/python3", "-c", &python])),
        ("find", words(&[&["find"], &trees[..], &["-size", "+1"]].concat())),
    ])
}

pub fn query(scale: u64) -> Vec<String> {
    let query = format!(
        "with recursive n(x) as (select 1 union all select x + 1 from n where x < {}) \
         select x % 1000, count(*), sum(x) from n group by 1",
        1_500_000 * scale
    );
    words(&["sqlite3", ":memory:", &query])
}

pub fn buggy_programs(bench: &Bench, scale: u64) -> Result<Workloads> {
    let small = compile(bench, "uaf", include_str!("../../acceptance/uaf.c"))?;
    Ok(vec![("acceptance/uaf", vec![small]), ("a use after a loop of allocations", busy(bench, scale)?)])
}

pub fn busy(bench: &Bench, scale: u64) -> Result<Vec<String>> {
    Ok(vec![compile(bench, "busy", include_str!("busy_uaf.c"))?, (1_000_000 * scale).to_string()])
}

pub fn postings(bench: &Bench, scale: u64) -> Result<Vec<String>> {
    Ok(vec![compile(bench, "postings", include_str!("postings.c"))?, (1_000_000 * scale).to_string()])
}

pub fn large(bench: &Bench) -> Result<Vec<String>> {
    Ok(vec![compile(bench, "large", include_str!("large.c"))?])
}

pub fn sorting(bench: &Bench, rounds: u64) -> Result<Vec<String>> {
    Ok(vec![compile(bench, "sorting", include_str!("sorting.c"))?, rounds.to_string()])
}

fn compile(bench: &Bench, name: &str, source: &str) -> Result<String> {
    let source = bench.write(&format!("{name}.c"), source)?;
    bench.output(&["cc", "-g", "-o", name, &source])?;
    Ok(bench.path(name))
}
