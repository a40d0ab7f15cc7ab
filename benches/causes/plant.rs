//! Chooses mistakes, and keeps those that crash.
//!
//! Each rule has a queue of the mistakes that it allows in code that runs, shuffled by the seed. The rule
//! that has kept the fewest tries its next one. Asking for more mistakes only adds to those already kept.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::path::{Path, PathBuf};

use color_eyre::Result;
use color_eyre::eyre::{OptionExt, ensure};

use super::Options;
use super::case::{Case, Crash, load, record, run_natively, save};
use super::codebase::{Codebase, Language};
use super::process::Limit;
use super::rules::{Mistake, Rule, mistakes};
use super::source::{Function, functions, mask};
use super::tree::{Level, Tree};

/// So many tries weigh as much as a kept mistake, or a rule that seldom crashes would take all the time.
const TRIES_PER_MISTAKE: usize = 12;
const MOST_PER_FUNCTION: usize = 2;
/// A driver takes about 0.01 s, so a program that reaches this is taken to hang.
const SHORT_RUN: Limit = Limit { cpu: 0.15, wall: 5.0 };
const SHORT_RECORDING: Limit = Limit { cpu: 10.0, wall: 60.0 };
const LONG_RUN: Limit = Limit { cpu: 300.0, wall: 900.0 };

type Candidate = (Mistake, Function);

#[derive(Default)]
struct Queue {
    waiting: Vec<Candidate>,
    weight: usize,
}

struct Planter<'a> {
    tree: Tree<'a>,
    options: &'a Options,
    cache: &'a Path,
}

pub fn cases(codebase: &Codebase, options: &Options, cache: &Path) -> Result<Vec<Case>> {
    // Two runs on one cache would delete each other's half-built cases.
    let lock = fs::File::create(cache.join(format!("{}.lock", codebase.name)))?;
    lock.lock()?;
    let planter = Planter { tree: Tree::new(codebase, cache)?, options, cache };
    fs::create_dir_all(cache.join(&codebase.set))?;
    match &codebase.mistake {
        Some(mistake) => Ok(vec![planter.by_hand(mistake)?]),
        None => planter.by_rule(options.mistakes.unwrap_or(codebase.mistakes)),
    }
}

impl Planter<'_> {
    fn by_hand(&self, mistake: &Mistake) -> Result<Case> {
        let path = self.tree.root.join(&mistake.file);
        let functions = functions(&path, &mask(&fs::read_to_string(&path)?))?;
        let function = functions.into_iter().find(|it| it.holds(mistake.line)).ok_or_eyre("no function")?;
        let case = self.case(1, Level::O2, &(mistake.clone(), function), true)?;
        case.ok_or_eyre(format!("{} does not crash", self.tree.codebase.name))
    }

    fn by_rule(&self, wanted: usize) -> Result<Vec<Case>> {
        let name = &self.tree.codebase.name;
        for level in [Level::O0, Level::O2] {
            let run = run_natively(&self.tree.command_line(self.tree.original(level)?), LONG_RUN)?;
            let passed = run.status.is_some_and(|status| status.success());
            ensure!(passed, "{name} fails at -{level:?} with no mistake in it:\n{}", run.stderr);
        }
        let ledger = self.tree.folder.join(format!("rejected-{}.json", self.options.seed));
        let mut rejected: BTreeSet<(usize, String)> = load(&ledger).unwrap_or_default();
        let (mut queues, mut cases) = (self.queues()?, Vec::<Case>::new());
        let (mut kept, mut tries) = (0, 0);
        while kept < wanted {
            let open = queues.values_mut().filter(|queue| !queue.waiting.is_empty());
            let Some(queue) = open.min_by_key(|queue| queue.weight) else { break };
            let Some(candidate) = queue.waiting.pop() else { break };
            let (mistake, function) = &candidate;
            let earlier = || cases.iter().filter(|case| case.level == Level::O0);
            let neighbours =
                || earlier().filter(|it| it.mistake.file == mistake.file && it.function == *function);
            if neighbours().count() == MOST_PER_FUNCTION
                || neighbours().any(|it| it.mistake.line == mistake.line)
            {
                continue;
            }
            tries += 1;
            queue.weight += 1;
            // Most crashes of C and C++ are inside the library. A driver's checks would outnumber them.
            let by_driver = earlier().filter(|case| case.crash.raised_by_driver).count();
            let driver_may_raise =
                self.tree.codebase.language == Language::Rust || (by_driver + 1) * 4 <= kept + 1;
            for level in [Level::O0, Level::O2] {
                let key = (tries, format!("{level:?}"));
                if rejected.contains(&key) {
                    break;
                }
                let Some(case) =
                    self.case(tries, level, &candidate, driver_may_raise || level == Level::O2)?
                else {
                    rejected.insert(key);
                    save(&ledger, &rejected)?;
                    break;
                };
                if level == Level::O0 {
                    kept += 1;
                    queue.weight += TRIES_PER_MISTAKE;
                }
                cases.push(case);
            }
        }
        eprintln!("{name}: kept {kept} of {tries} mistakes, which make {} cases", cases.len());
        Ok(cases)
    }

    fn queues(&self) -> Result<BTreeMap<Rule, Queue>> {
        let (coverage, codebase) = (self.tree.coverage()?, self.tree.codebase);
        let mut queues = BTreeMap::<_, Queue>::new();
        for file in self.tree.files.iter().filter(|file| !codebase.generated.contains(file)) {
            let path = self.tree.root.join(file);
            let (Some(ran), Ok(text)) = (coverage.get(&path), fs::read_to_string(&path)) else { continue };
            let mut functions = functions(&path, &mask(&text))?;
            functions.retain(|it| ran.range(it.first_line..=it.last_line).next().is_some());
            for mistake in mistakes(codebase.language, file, &text, |line| ran.contains(&line)) {
                if let Some(function) = functions.iter().find(|it| it.holds(mistake.line)) {
                    queues.entry(mistake.rule).or_default().waiting.push((mistake, function.clone()));
                }
            }
        }
        for queue in queues.values_mut() {
            queue.waiting.sort_by_cached_key(|(it, _)| {
                let key = format!("{} {} {} {}", self.options.seed, it.file, it.line, it.after);
                *blake3::hash(key.as_bytes()).as_bytes()
            });
        }
        Ok(queues)
    }

    /// The case from the cache, or newly built. There is none unless it crashes alone and when recorded.
    fn case(
        &self,
        n: usize,
        level: Level,
        candidate: &Candidate,
        driver_may_raise: bool,
    ) -> Result<Option<Case>> {
        let (codebase, (mistake, function)) = (self.tree.codebase, candidate.clone());
        let folder = self.folder(n, level);
        if let Some(case) = load::<Case>(&folder.join("case.json")) {
            let is_same = (case.mistake.line, &case.mistake.after) == (mistake.line, &mistake.after);
            ensure!(is_same, "the rules have changed: delete {}", self.cache.display());
            return Ok(Some(case));
        }
        if folder.exists() {
            fs::remove_dir_all(&folder)?;
        }
        let command = self.tree.command_line(folder.join("program"));
        let (native, recorded) =
            if codebase.mistake.is_some() { (LONG_RUN, LONG_RUN) } else { (SHORT_RUN, SHORT_RECORDING) };
        let is_wanted = |crash: &Crash| driver_may_raise || !crash.raised_by_driver;
        if let Some(path) = self.tree.mutant(level, &mistake, &folder)?
            && Crash::of(&run_natively(&command, native)?).is_some_and(|crash| is_wanted(&crash))
            && let recording = record(&self.options.raconteur, &command, &folder.join("trace"), recorded)?
            && let Some(crash) = Crash::of(&recording).filter(is_wanted)
        {
            let (codebase, language) = (codebase.name.clone(), codebase.language);
            let case = Case { codebase, language, level, path, mistake, function, crash, folder, command };
            save(&case.folder.join("case.json"), &case)?;
            return Ok(Some(case));
        }
        fs::remove_dir_all(folder)?;
        Ok(None)
    }

    fn folder(&self, n: usize, level: Level) -> PathBuf {
        let Codebase { name, set, .. } = self.tree.codebase;
        let seed = if self.options.seed == 0 { String::new() } else { format!("-seed{}", self.options.seed) };
        self.cache.join(set).join(format!("{name}{seed}-{n}-{level:?}"))
    }
}
