//! Keeps results short enough for a model's context, and keeps what was cut for `rcr_more`.

use std::collections::VecDeque;
use std::sync::Mutex;

use schemars::JsonSchema;
use serde::Serialize;
use serde_json::{Value as Json, json};

use super::reply::{Result, ToolError, ToolReply};
use crate::sync::lock;

const MAX_TEXT_CHARS: usize = 8_000;
const MAX_JSON_BYTES: usize = 24_000;
const MAX_ERROR_CHARS: usize = 2_000;
/// No string is cut shorter than this, so names and paths stay whole.
const MIN_STRING_CHARS: usize = 1_024;
const RESULTS_KEPT: usize = 16;
const PARTS_LISTED: usize = 8;
/// The part of a long result that is its English text. The others are JSON pointers.
pub const TEXT: &str = "text";

/// Present only if lists or strings of this result were cut.
#[derive(Debug, Serialize, JsonSchema)]
pub struct Truncation {
    result_id: u64,
    /// The first of those that were cut.
    parts: Vec<Cut>,
    /// How to get the rest.
    next: String,
}

#[derive(Debug, Serialize, JsonSchema)]
struct Cut {
    /// A JSON pointer into the result.
    part: String,
    /// How many items or characters are here.
    kept: usize,
    total: usize,
}

/// A page of one part of a long result.
#[derive(Debug, Serialize, JsonSchema)]
pub struct ResultPage {
    /// Items of a list, or a piece of a text.
    pub page: Json,
    /// Where the next page starts, if there is one.
    pub next_offset: Option<usize>,
}

/// The last few results that were cut, in full.
#[derive(Default)]
pub struct LongResults(Mutex<VecDeque<FullResult>>);

struct FullResult {
    id: u64,
    text: Json,
    value: Json,
}

impl LongResults {
    pub fn fit(&self, reply: ToolReply<Json>) -> ToolReply<Json> {
        let ToolReply { value, mut advice, data } = reply;
        let (shown, shrunk) = (first_page(&data), shrink(&value));
        if shown.len() == data.len() && shrunk.is_none() {
            return ToolReply { value, advice, data };
        }
        let (shown, total) = (shown.to_owned(), data.chars().count());
        let (mut short, mut parts) = shrunk.unwrap_or_else(|| (value.clone(), Vec::new()));
        let result_id = self.keep(data, value);
        let how = |part: &str, offset: usize| {
            let arguments = json!({"result_id": result_id, "part": part, "offset": offset});
            format!("call rcr_more with {arguments} for the rest")
        };
        let kept = shown.chars().count();
        if kept < total {
            advice = format!("[Cut after {kept} of {total} characters: {}.]\n{advice}", how(TEXT, kept));
        }
        parts.truncate(PARTS_LISTED);
        if let Some(first) = parts.first() {
            short["truncated"] = json!(Truncation { result_id, next: how(&first.part, first.kept), parts });
        }
        ToolReply { value: short, advice, data: shown }
    }

    pub fn page(&self, id: u64, part: &str, offset: usize) -> Result<ResultPage> {
        let kept = lock(&self.0);
        let whole = kept.iter().find(|whole| whole.id == id).ok_or_else(|| {
            ToolError(format!("result {id} is not among the last {RESULTS_KEPT} long ones; repeat its call"))
        })?;
        let found = if part == TEXT { Some(&whole.text) } else { whole.value.pointer(part) };
        let (page, len, total) = match found {
            Some(Json::String(text)) => {
                let page = first_page(&text[prefix(text, offset).len()..]);
                (page.into(), page.chars().count(), text.chars().count())
            }
            Some(Json::Array(items)) => {
                let page = first_items(items.get(offset..).unwrap_or_default());
                (page.into(), page.len(), items.len())
            }
            _ => {
                return Err(ToolError(format!(
                    "result {id} has no list or string at {part:?}; give a part that its `truncated` names"
                )));
            }
        };
        Ok(ResultPage { page, next_offset: Some(offset.saturating_add(len)).filter(|&next| next < total) })
    }

    fn keep(&self, text: String, value: Json) -> u64 {
        let mut kept = lock(&self.0);
        let id = kept.front().map_or(1, |newest| newest.id + 1);
        kept.push_front(FullResult { id, text: text.into(), value });
        kept.truncate(RESULTS_KEPT);
        id
    }
}

/// An error may quote an argument of any length. Its advice is at the end, so the middle goes.
pub fn brief(error: &str) -> String {
    let surplus = error.chars().count().saturating_sub(MAX_ERROR_CHARS);
    if surplus == 0 {
        return error.to_owned();
    }
    let tail = &error[prefix(error, MAX_ERROR_CHARS / 2 + surplus).len()..];
    format!("{}[… {surplus} characters …]{tail}", prefix(error, MAX_ERROR_CHARS / 2))
}

fn prefix(text: &str, chars: usize) -> &str {
    text.char_indices().nth(chars).map_or(text, |(end, _)| &text[..end])
}

/// Whole lines, unless the first is longer than a page.
fn first_page(text: &str) -> &str {
    let most = prefix(text, MAX_TEXT_CHARS);
    most.rfind('\n').filter(|_| most.len() < text.len()).map_or(most, |end| &most[..=end])
}

/// As many as fit a page of text, and at least one.
fn first_items(items: &[Json]) -> &[Json] {
    let mut size = 0;
    let fitting = items.iter().take_while(|item| {
        size += item.to_string().len() + 1;
        size < MAX_TEXT_CHARS
    });
    &items[..fitting.count().max(1).min(items.len())]
}

/// If `value` is too long, gives a copy of the same shape whose longest lists and strings are cut.
fn shrink(value: &Json) -> Option<(Json, Vec<Cut>)> {
    let fits = |value: &Json| value.to_string().len() <= MAX_JSON_BYTES;
    if fits(value) {
        return None;
    }
    let mut items = 512;
    loop {
        let mut cuts = Vec::new();
        let short = clip(value, items, "", &mut cuts);
        if items == 1 || fits(&short) {
            return Some((short, cuts));
        }
        items /= 2;
    }
}

fn clip(value: &Json, most: usize, pointer: &str, cuts: &mut Vec<Cut>) -> Json {
    let mut note = |kept: usize, total: usize| {
        cuts.extend((kept < total).then(|| Cut { part: pointer.to_owned(), kept, total }));
    };
    match value {
        Json::String(text) => {
            let chars = MIN_STRING_CHARS.max(most * 64);
            note(chars, text.chars().count());
            prefix(text, chars).into()
        }
        Json::Array(items) => {
            note(most, items.len());
            let kept = items.iter().take(most).enumerate();
            kept.map(|(index, item)| clip(item, most, &format!("{pointer}/{index}"), cuts)).collect()
        }
        Json::Object(fields) => (fields.iter())
            .map(|(key, field)| {
                let step = key.replace('~', "~0").replace('/', "~1");
                (key.clone(), clip(field, most, &format!("{pointer}/{step}"), cuts))
            })
            .collect(),
        other => other.clone(),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn rest(results: &LongResults, part: &str, offset: usize) -> Vec<Json> {
        let page = |offset| results.page(1, part, offset).unwrap();
        let pages = std::iter::successors(Some(page(offset)), |last| last.next_offset.map(page));
        pages.map(|page| page.page).collect()
    }

    #[test]
    fn the_pages_add_up_to_the_whole() {
        let lines: Vec<String> = (0..5000).map(|n| format!("línea {n}\n")).collect();
        let results = LongResults::default();
        let whole = ToolReply { value: json!({"a/b": lines}), advice: String::new(), data: lines.concat() };
        let ToolReply { value, advice, mut data } = results.fit(whole);
        assert!(value.to_string().len() < MAX_JSON_BYTES && advice.contains("rcr_more"), "{advice}");

        let more_text = rest(&results, TEXT, data.chars().count());
        data.extend(more_text.iter().map(|page| page.as_str().unwrap()));
        assert_eq!(data, lines.concat());

        let mut items = value["a/b"].as_array().unwrap().clone();
        let cut = &value["truncated"]["parts"][0];
        assert_eq!(*cut, json!({"part": "/a~1b", "kept": items.len(), "total": 5000}));
        let more_items = rest(&results, "/a~1b", items.len());
        items.extend(more_items.iter().flat_map(|page| page.as_array().unwrap().clone()));
        assert_eq!(json!(items), json!(lines));
    }

    #[test]
    fn a_long_error_keeps_its_advice() {
        let error = brief(&format!("no {}; try again", "é".repeat(1 << 20)));
        assert!(error.len() < 5000 && error.starts_with("no é") && error.ends_with("é; try again"));
    }
}
