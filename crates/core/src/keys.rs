//! The two names that a bug is filed under. Users store them, so what goes into them never changes.

use crate::model::{BugClass, StackFrame};
use crate::symbols::without_template_arguments;

/// How many frames the stack hash covers.
const HASHED_FRAMES: usize = 3;

const RELEASING_WORDS: [&str; 9] =
    ["free", "release", "destroy", "delete", "dealloc", "dispose", "drop", "unref", "discard"];

/// `class:function:hash`, where `place` is whatever tells this mistake from others in the function.
pub fn dedup_key(bug: &BugClass, frame: Option<&StackFrame>, place: &[String]) -> String {
    let function = frame.and_then(function_name).unwrap_or_else(|| "?".into());
    let file = frame.and_then(file_name).unwrap_or_default();
    format!("{bug}:{function}:{}", hash([file].into_iter().chain(place.iter().map(String::as_str))))
}

/// The classic grouping: the innermost functions of the user's at the crash.
pub fn stack_hash(stack: &[StackFrame]) -> Option<String> {
    let has_user = stack.iter().any(|frame| frame.is_user);
    let frames = stack.iter().filter(|frame| frame.is_user || !has_user).take(HASHED_FRAMES);
    let names: Vec<_> = frames.map(frame_name).collect();
    (!names.is_empty()).then(|| hash(names.iter().map(String::as_str)))
}

/// The frame's function, the same from every compiler and for every instance of a template.
pub fn function_name(frame: &StackFrame) -> Option<String> {
    frame.function.as_deref().map(plain_function)
}

pub fn plain_function(name: &str) -> String {
    let plain = without_template_arguments(name).replace("[abi:cxx11]", "");
    plain.replace("(anonymous namespace)::", "").trim_end_matches("::").to_owned()
}

/// The frame's function, or with no symbols its site.
pub fn frame_name(frame: &StackFrame) -> String {
    function_name(frame).unwrap_or_else(|| frame.site.to_string())
}

/// Whether the frame's function is named like a wrapper around `free`. Such a function is the same
/// place for every bug, and the mistake is its caller's.
pub fn is_named_for_releasing(frame: &StackFrame) -> bool {
    is_named_with(frame, &RELEASING_WORDS)
}

/// The same for a wrapper around `malloc`, such as `xmalloc` or `xstrdup`.
pub fn is_named_for_allocating(frame: &StackFrame) -> bool {
    is_named_with(frame, &["alloc", "strdup", "strndup", "memdup"])
}

fn is_named_with(frame: &StackFrame, words: &[&str]) -> bool {
    let name = function_name(frame).unwrap_or_default().to_lowercase();
    let own = name.rsplit("::").next().unwrap_or_default();
    words.iter().any(|word| own.contains(word))
}

fn file_name(frame: &StackFrame) -> Option<&str> {
    frame.path.as_deref()?.rsplit(['/', '\\']).next()
}

fn hash<'a>(parts: impl Iterator<Item = &'a str>) -> String {
    let mut hasher = blake3::Hasher::new();
    for part in parts {
        hasher.update(part.as_bytes()).update(b"\0");
    }
    hasher.finalize().to_hex()[..12].to_owned()
}
