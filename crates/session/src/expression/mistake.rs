//! Says what is wrong with an expression, where, and what may have been meant.

use std::collections::BTreeSet;
use std::ops::Range;

use raconteur_core::prose::shorten;

const MOST_SUGGESTED: usize = 3;
/// How much of an expression is quoted from a mistake on.
const QUOTED_CHARS: usize = 24;

/// Something wrong in a part of an expression.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Mistake {
    pub message: String,
    pub span: Range<usize>,
}

impl Mistake {
    /// The message with its place in `source`, on one line. That of a whole expression needs no place.
    pub fn located_in(&self, source: &str) -> String {
        let message = self.message.trim_end_matches('.');
        match source.split_at_checked(self.span.start) {
            Some((_, "")) => format!("{message}, at the end of `{source}`"),
            Some((before, rest)) if self.span != (0..source.len()) => {
                let column = before.chars().count() + 1;
                format!("{message}, at column {column}: `{}`", shorten(rest, QUOTED_CHARS))
            }
            _ => message.to_owned(),
        }
    }
}

/// Asks whether one of `known` was meant by `name`, if any is near it. Of a path, its last part may be.
pub fn near_names<'a>(name: &str, known: impl IntoIterator<Item = &'a str>) -> Option<String> {
    let plain = |name: &str| name.trim_matches('_').to_lowercase();
    let wanted = plain(name);
    // One slip in three letters, as rustc allows.
    let allowed = (wanted.chars().count() / 3).max(1);
    let distance = |known: &str| {
        let spellings = [plain(known), plain(known.rsplit("::").next().unwrap_or(known))];
        let slips = spellings.iter().map(|it| strsim::osa_distance(&wanted, it)).min()?;
        let is_begun = wanted.len() >= 3 && spellings.iter().any(|it| it.starts_with(&wanted));
        (slips <= allowed && slips < wanted.len() || is_begun).then_some(slips)
    };
    let known = known.into_iter().filter(|&known| known != name);
    let near: BTreeSet<_> = known.filter_map(|known| Some((distance(known)?, known))).collect();
    let nearest = near.iter().filter(|(slips, _)| near.first().is_some_and(|(least, _)| least == slips));
    let nearest: Vec<_> = nearest.take(MOST_SUGGESTED).map(|(_, known)| format!("`{known}`")).collect();
    (!nearest.is_empty()).then(|| format!("did you mean {}?", nearest.join(" or ")))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn slips_and_forgotten_endings_are_near() {
        let known = ["total", "by_user_", "Book::position", "n", "overtime"];
        for (name, meant) in
            [("totla", "total"), ("by_user", "by_user_"), ("positon", "Book::position"), ("over", "overtime")]
        {
            assert_eq!(near_names(name, known), Some(format!("did you mean `{meant}`?")));
        }
        assert_eq!([near_names("m", known), near_names("salary", known)], [None, None]);
    }

    #[test]
    fn a_mistake_in_a_part_has_a_column() {
        let at = |span| Mistake { message: "No.".into(), span }.located_in("é + bb");
        assert_eq!(
            [at(0..7), at(5..7), at(7..7)],
            ["No", "No, at column 5: `bb`", "No, at the end of `é + bb`"]
        );
    }
}
