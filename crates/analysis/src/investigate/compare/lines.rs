//! Pairs the source lines of two builds of one program.
//!
//! Line numbers shift with every edit, so lines are paired within the function of the same name, by a diff of
//! the texts of those that have code. Comments, blank lines and the order of functions then count for nothing:
//!
//! ```text
//! good                      bad
//! 4  n = atoi(word);        7  n = atoi(word);     the same line
//!                           8  trace(n);           only in one build, so it is passed over
//! 5  total += n;            9  total += n;         the same line
//! 6  if (n > 9)            10  if (n >= 9)         the same line, edited
//! ```
//!
//! Without its source, a function's lines are paired in order if both builds have as many.

use std::collections::BTreeMap;
use std::ops::Range;
use std::path::Path;
use std::sync::Arc;

use raconteur_core::model::{GuestAddr, Site};
use raconteur_core::symbols::{Symbols, without_template_arguments};
use rustc_hash::FxHashMap;

/// A diff takes time and memory for each pair of lines. Beyond this many, a function's middle counts as rewritten.
const MOST_PAIRS: usize = 1 << 24;

/// A line on which some statement begins.
pub struct BuildLine {
    pub site: Site,
    /// A number that it shares with its counterpart in the other build, if it has one.
    pub pair: Option<usize>,
    /// It has no counterpart, or one with another text.
    pub is_changed: bool,
    text: Option<String>,
}

/// The user's lines in one build.
#[derive(Default)]
pub struct BuildLines {
    pub lines: Vec<BuildLine>,
    /// The lines whose statements begin at each address, in order. Optimised code has several at one.
    pub starting_at: FxHashMap<GuestAddr, Vec<usize>>,
    functions: BTreeMap<String, Vec<usize>>,
}

/// What the line table says of one line.
#[derive(Default)]
struct LineCode {
    /// Addresses with their rows' places in the table.
    statements: Vec<(GuestAddr, usize)>,
    function: Option<String>,
}

impl BuildLines {
    pub fn read(symbols: &Symbols, source: impl Fn(&Path) -> Option<Vec<u8>>) -> BuildLines {
        let (mut build, mut starts) = (BuildLines::default(), Vec::new());
        // Static functions of several files may share a name, and the builds may lie in different folders.
        let mut files = Vec::from_iter(code_by_file(symbols));
        files.sort_by(|(one, _), (other, _)| one.file_name().cmp(&other.file_name()));
        for (path, lines) in files {
            let text = source(&path).map(|bytes| String::from_utf8_lossy(&bytes).into_owned());
            let texts: Vec<&str> = text.iter().flat_map(|text| text.lines()).collect();
            // A statement with no instructions of its own is in the function of the line above.
            let mut function = String::new();
            for (number, code) in lines {
                function = code.function.unwrap_or(function);
                if code.statements.is_empty() {
                    continue;
                }
                let index = build.lines.len();
                let text = texts.get(number as usize - 1).map(|text| text.split_whitespace().collect());
                build.lines.push(BuildLine {
                    site: Site::at_line(&path, number),
                    pair: None,
                    is_changed: true,
                    text,
                });
                build.functions.entry(function.clone()).or_default().push(index);
                starts.extend(code.statements.into_iter().map(|start| (start, index)));
            }
        }
        starts.sort_unstable();
        for ((address, _), line) in starts {
            build.starting_at.entry(address).or_default().push(line);
        }
        build
    }

    /// Pairs its lines with those of `other`, and says whether the two look like builds of one program.
    pub fn pair_with(&mut self, other: &mut BuildLines) -> bool {
        let mut unchanged = 0;
        for (name, ours) in &self.functions {
            let Some(theirs) = other.functions.get(name) else { continue };
            let pairs = match texts(&self.lines, ours).zip(texts(&other.lines, theirs)) {
                Some((ours, theirs)) => pair_texts(&ours, &theirs),
                None if ours.len() == theirs.len() => (0..ours.len()).map(|index| (index, index)).collect(),
                None => Vec::new(),
            };
            for (our, their) in pairs {
                let (pair, our, their) =
                    (ours[our], &mut self.lines[ours[our]], &mut other.lines[theirs[their]]);
                let is_changed =
                    our.text.as_ref().zip(their.text.as_ref()).is_some_and(|(one, other)| one != other);
                (our.pair, their.pair) = (Some(pair), Some(pair));
                (our.is_changed, their.is_changed) = (is_changed, is_changed);
                unchanged += usize::from(!is_changed);
            }
        }
        // Unrelated programs still share `main` and a brace or two.
        unchanged > 0 && 2 * unchanged >= self.lines.len().min(other.lines.len())
    }
}

fn code_by_file(symbols: &Symbols) -> BTreeMap<Arc<Path>, BTreeMap<u32, LineCode>> {
    let mut files: BTreeMap<_, BTreeMap<_, LineCode>> = BTreeMap::new();
    for module in symbols.user_modules() {
        let rows = symbols.lines_in(module.range, module.alive.start).into_iter().enumerate();
        for (order, row) in rows.filter(|(_, row)| row.is_user && row.line != 0) {
            let code = files.entry(row.path).or_default().entry(row.line).or_default();
            code.statements.extend(row.is_statement.then_some((row.range.start, order)));
            if code.function.is_none() && !row.range.is_empty() {
                let innermost = symbols.frames(row.range.start, module.alive.start).swap_remove(0);
                code.function = innermost.function.map(|name| without_template_arguments(&name).to_string());
            }
        }
    }
    files
}

fn texts<'a>(lines: &'a [BuildLine], indices: &[usize]) -> Option<Vec<&'a str>> {
    indices.iter().map(|&index| lines[index].text.as_deref()).collect()
}

/// The indices of equal texts, and of those between them where both sides have as many.
fn pair_texts(ours: &[&str], theirs: &[&str]) -> Vec<(usize, usize)> {
    let is_same = |(one, other): &(&&str, &&str)| one == other;
    let head = ours.iter().zip(theirs).take_while(is_same).count();
    let tail = ours[head..].iter().rev().zip(theirs[head..].iter().rev()).take_while(is_same).count();
    let (our_end, their_end) = (ours.len() - tail, theirs.len() - tail);
    let middle = common_subsequence(&ours[head..our_end], &theirs[head..their_end]);
    let middle = middle.into_iter().map(|(our, their)| (head + our, head + their));
    let tail = (our_end..ours.len()).zip(their_end..);
    let (mut pairs, mut next) = (Vec::new(), (0, 0));
    let fill = |ours: Range<usize>, theirs: Range<usize>| {
        let is_edit = ours.len() == theirs.len();
        ours.zip(theirs).filter(move |_| is_edit)
    };
    for (our, their) in (0..head).zip(0..).chain(middle).chain(tail) {
        pairs.extend(fill(next.0..our, next.1..their).chain([(our, their)]));
        next = (our + 1, their + 1);
    }
    pairs.extend(fill(next.0..ours.len(), next.1..theirs.len()));
    pairs
}

/// The longest one.
fn common_subsequence(ours: &[&str], theirs: &[&str]) -> Vec<(usize, usize)> {
    if ours.len() * theirs.len() > MOST_PAIRS {
        return Vec::new();
    }
    // How long it is for what follows each pair of indices.
    let mut longest = vec![vec![0u16; theirs.len() + 1]; ours.len() + 1];
    for our in (0..ours.len()).rev() {
        for their in (0..theirs.len()).rev() {
            longest[our][their] = match ours[our] == theirs[their] {
                true => longest[our + 1][their + 1] + 1,
                false => longest[our + 1][their].max(longest[our][their + 1]),
            };
        }
    }
    let (mut pairs, mut our, mut their) = (Vec::new(), 0, 0);
    while our < ours.len() && their < theirs.len() {
        if ours[our] == theirs[their] {
            pairs.push((our, their));
            (our, their) = (our + 1, their + 1);
        } else if longest[our + 1][their] >= longest[our][their + 1] {
            our += 1;
        } else {
            their += 1;
        }
    }
    pairs
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_edited_line_is_paired_and_an_added_one_is_not() {
        let pairs = pair_texts(&["{", "a", "b", "c", "}"], &["{", "new", "a", "edited", "c", "new", "}"]);
        assert_eq!(pairs, [(0, 0), (1, 2), (2, 3), (3, 4), (4, 6)]);
    }
}
