//! The session's messages speak to a person at the prompt, of operations and `--flags`. An agent has tools and
//! arguments, so they are put in those terms.

use raconteur_core::pattern;
use raconteur_session::Operation;
use regex::Captures;

/// A result holds the program's text too, so only whole phrases of ours are replaced there.
const PHRASES: [(&str, &str); 9] = [
    ("--offset and --limit choose the page", "`offset` and `limit` choose the page"),
    ("and more; give an --offset", "and more; give an `offset`"),
    ("and more; give a greater --limit", "and more; give a greater `limit`"),
    (", from --offset ", ", from `offset` "),
    ("--all lists every write", "`all` lists every write"),
    ("--allocator names one", "the argument `allocators` names one"),
    ("try: --allocator '", "try in `allocators`: '"),
    ("--check-whole-run lifts", "the argument `check_whole_run` lifts"),
    ("has it with --debug-dir", "has it in the argument `debug_dirs`"),
];

/// Options of the command line that an operation's error may name, as the arguments that open a session.
const OPENING_OPTIONS: [(&str, &str); 3] = [
    ("--source-map FROM=TO", "rcr_open a `source_map`"),
    ("--attach or --remote", "rcr_open's `attach`"),
    ("--exe", "the argument `executable`"),
];

pub fn of_result(text: &str) -> String {
    let other_process = pattern!("--pid ([0-9]+) investigates it");
    replace_all(&other_process.replace_all(text, "the argument `pid` $1 investigates it"), &PHRASES)
}

/// For an error or a line of help, of a tool that `has_argument`. Words that the caller `sent` stay as they are,
/// since `next` may be its variable.
pub fn of_message(text: &str, has_argument: impl Fn(&str) -> bool, sent: &str) -> String {
    let term = pattern!(r"the usage is `([a-z_]+)[^`]*`|`?--([a-z][a-z-]*)|`([A-Za-z_]+)([ `])");
    let is_sent =
        |word: &str| sent.split(|c: char| !c.is_alphanumeric() && !"_-".contains(c)).any(|it| it == word);
    let is_operation = |name: &str| Operation::find(name).is_some_and(|operation| operation.name() == name);
    let in_terms = |found: &Captures<'_>| {
        let (whole, part) = (&found[0], |index| found.get(index).map(|part| part.as_str()));
        match (part(1), part(2).map(|flag| flag.replace('-', "_")), part(3)) {
            (Some(name), ..) => format!("rcr_tools gives the arguments of rcr_{name}"),
            (_, Some(name), _) if has_argument(&name) && !is_sent(whole.trim_start_matches('`')) => {
                if whole.starts_with('`') { format!("`{name}") } else { format!("`{name}`") }
            }
            (.., Some(word)) if is_sent(word) => whole.to_owned(),
            (.., Some("help")) => format!("`rcr_tools{}", &found[4]),
            (.., Some(word)) if has_argument(&word.to_lowercase()) && word.to_uppercase() == word => {
                whole.to_lowercase()
            }
            (.., Some(word)) if is_operation(word) && !has_argument(word) => {
                format!("`rcr_{word}{}", &found[4])
            }
            _ => whole.to_owned(),
        }
    };
    term.replace_all(&replace_all(text, &OPENING_OPTIONS), in_terms).into_owned()
}

fn replace_all(text: &str, phrases: &[(&str, &str)]) -> String {
    phrases.iter().fold(text.to_owned(), |text, (ours, theirs)| text.replace(ours, theirs))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn operations_become_tools_and_flags_become_arguments() {
        let told = |text, sent| of_message(text, |name| ["limit", "expr"].contains(&name), sent);
        assert_eq!(
            told("give a smaller --limit; `where` lists them", ""),
            "give a smaller `limit`; `rcr_where` lists them"
        );
        assert_eq!(told("with no `EXPR`, try `seek end`", ""), "with no `expr`, try `rcr_seek end`");
        assert_eq!(
            told("no x; the usage is `eval EXPR`", ""),
            "no x; rcr_tools gives the arguments of rcr_eval"
        );
        assert_eq!(told("`next` and --limit", "next + --limit"), "`next` and --limit");
        assert_eq!(
            of_result("ls --limit\n… and more; give an --offset"),
            "ls --limit\n… and more; give an `offset`"
        );
    }
}
