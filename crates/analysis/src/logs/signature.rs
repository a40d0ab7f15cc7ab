//! Finds where a printed function's name and a path begin and end. Both may have spaces in them.

use raconteur_core::pattern;

/// Splits `app::run(int) const my dir/a.cc` into the signature and the path.
pub fn split_from_path(text: &str) -> (&str, &str) {
    let rooted = pattern!(r"^(|.*? )((?:\.{0,2}[\\/]|[A-Za-z]:[\\/])[^ ].*)$");
    let after_parameters = pattern!(r"^([^/\\]*\S\)(?: const| volatile| &&?| noexcept)*) ([^<>:\[\]]+)$");
    let after_one_word = pattern!(r"^([\w.$:~]+) ([^<>:'`\[\]]+)$");
    let has_wordy_name = || pattern!(r"\boperator\b| for |\w\(").is_match(text);
    let found = (rooted.captures(text))
        .or_else(|| after_parameters.captures(text))
        .or_else(|| after_one_word.captures(text).filter(|_| !has_wordy_name()));
    match found.and_then(|found| found.get(2)) {
        Some(path) => text.split_at(path.start()),
        None => text.rsplit_once(' ').unwrap_or(("", text)),
    }
}

/// The path that `text` ends with, where any other output may come before it on the line. So a word
/// before the last counts only if it begins a path.
pub fn last_path(text: &str) -> &str {
    let spaced = pattern!(r#"(?:^|\s)((?:[A-Za-z]:|[A-Za-z_.][\w.-]*)?[\\/][^:"<>|*?\t]*)$"#);
    let path = spaced.captures(text).and_then(|found| found.get(1)).map(|path| path.as_str());
    let is_one_path = |path: &&str| !pattern!(r"\.\w* | [\\/]|  ").is_match(path);
    path.filter(is_one_path).or(text.rsplit([' ', '\t']).next()).unwrap_or(text)
}

/// `int *app::Cache<int>::find(char const*) const` as `app::Cache<int>::find`.
pub fn function_name(signature: &str) -> String {
    // Objective-C's methods, as `-[Cart add:]`.
    if signature.starts_with("-[") || signature.starts_with("+[") {
        return signature.to_owned();
    }
    let signature = signature.split(" [with ").next().unwrap_or_default();
    // As clang, gcc and MSVC spell it, and a symbol's version.
    let noise =
        pattern!(r"(?:\(anonymous namespace\)|\{anonymous\}|`anonymous[ -]namespace')::|@@?[A-Z]+_[0-9.]+$");
    let signature = noise.replace_all(signature, "");
    let (mut depth, mut quotes, mut start, mut end) = (0usize, 0usize, 0, signature.len());
    for (index, letter) in signature.char_indices() {
        let is_outside = depth == 0 && quotes == 0;
        if is_outside && signature[index..].starts_with("operator") && is_whole_word(&signature, index) {
            let own = index + "operator".len();
            let brackets = if signature[own..].starts_with("()") { own + 2 } else { own };
            end = signature[brackets..].find('(').map_or(end, |length| brackets + length);
            break;
        }
        match letter {
            // The parameters of an enclosing function, as in `run(int)::$_0::operator()()`, do not end the name.
            '(' if is_outside && !signature[index..].contains(")::") => {
                end = index;
                break;
            }
            '<' | '(' | '{' => depth += 1,
            '>' | ')' | '}' => depth = depth.saturating_sub(1),
            // MSVC quotes what it names itself, as in Cart::`scalar deleting destructor'.
            '`' => quotes += 1,
            '\'' => quotes = quotes.saturating_sub(1),
            ' ' | '*' | '&' if is_outside => start = index + 1,
            _ => {}
        }
    }
    signature[start..end].to_owned()
}

fn is_whole_word(text: &str, index: usize) -> bool {
    let is_word = |letter: char| letter.is_alphanumeric() || letter == '_';
    !text[..index].ends_with(is_word) && !text[index + "operator".len()..].starts_with(is_word)
}
