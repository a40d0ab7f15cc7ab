//! Rust's names, spelled one way whichever scheme mangled them.
//!
//! The legacy scheme names a function as its source does, `app::Pool<T>::get::{{closure}}`. The v0 scheme
//! names each instance, `<app::Pool<u8>>::get::<u16>::{closure#0}`. Keys are made from names, and must
//! not change with a compiler's flag, so v0's are respelled as the legacy ones.

use super::templates::without_template_arguments;
use crate::pattern;

/// v0 does not hold the names of generic parameters. These are the standard library's that are not `T`.
const PARAMETERS: [(&str, &str); 12] = [
    ("alloc::vec::Vec", "T,A"),
    ("alloc::vec::into_iter::IntoIter", "T,A"),
    ("alloc::collections::vec_deque::VecDeque", "T,A"),
    ("alloc::collections::btree::map::BTreeMap", "K,V,A"),
    ("alloc::boxed::Box", "T,A"),
    ("alloc::rc::Rc", "T,A"),
    ("alloc::sync::Arc", "T,A"),
    ("core::result::Result", "T,E"),
    ("core::ops::range::Range", "A"),
    ("core::iter::adapters::enumerate::Enumerate", "I"),
    ("core::iter::adapters::map::Map", "I,F"),
    ("std::collections::hash::map::HashMap", "K,V,S,A"),
];

/// The standard library's implementations for every type, by their module.
const BLANKET_IMPLS: [(&str, &str, &str); 4] = [
    ("core::iter::traits::collect", "::IntoIterator", "<I as core::iter::traits::collect::IntoIterator>"),
    ("alloc::string", "::ToString", "<T as alloc::string::ToString>"),
    ("core::convert", "::Into", "<T as core::convert::Into<U>>"),
    ("core::convert", "::TryInto", "<T as core::convert::TryInto<U>>"),
];

/// What the symbol says of the `impl` that a function is in, and its demangled name does not.
enum Impl {
    Unknown,
    InModule(String),
    /// There is none: the function is a trait's provided method.
    Provided,
}

pub fn demangle(symbol: &str) -> Option<String> {
    let is_v0 = symbol.starts_with("_R");
    let demangled =
        (is_v0 || symbol.contains("17h")).then(|| rustc_demangle::try_demangle(symbol).ok())??;
    let name = format!("{demangled:#}");
    Some(if is_v0 { as_legacy(&name, &impl_of(symbol)) } else { name })
}

/// The same for a name that was printed, as in a backtrace. Any other language's is left as it is.
pub fn respell(name: &str) -> String {
    let name = pattern!(r"::h[0-9a-f]{16}$|\[[0-9a-f]{8,16}\]").replace_all(name, "");
    if pattern!(r"\$(?:LT|u7b)\$").is_match(&name) {
        // A C++ demangler has split a legacy symbol into its parts, and left their escapes.
        let parts: String = name.split("::").map(|part| format!("{}{part}", part.len())).collect();
        return format!("{:#}", rustc_demangle::demangle(&format!("_ZN{parts}E")));
    }
    let is_inherent = split_impl(&name).is_some_and(|(_, implemented, _)| implemented.is_none());
    let has_arguments = name.replace("::<impl ", "").contains("::<");
    // gcc and MSVC put what C++ leaves without a name in the same brackets.
    let is_cpp = pattern!(r"(?:^|::)<(?:lambda|unnamed)").is_match(&name);
    match !is_cpp && (is_inherent || has_arguments || name.contains("{closure#")) {
        true => as_legacy(&name, &Impl::Unknown),
        false => name.into_owned(),
    }
}

/// `<app::Pool as Drop>::drop` and `app::io::<impl app::Pool>::drop` as `app::Pool::drop`.
pub fn as_method_of_type(name: &str) -> Option<String> {
    let qualified = match name.split_once("::<impl ") {
        Some((_, rest)) => format!("<{}", rest.split_once(" for ").map_or(rest, |(_, subject)| subject)),
        None => name.to_owned(),
    };
    let (subject, _, method) = split_impl(&qualified)?;
    Some(without_template_arguments(&format!("{subject}{method}")))
}

fn as_legacy(name: &str, origin: &Impl) -> String {
    let Some((subject, implemented, method)) = split_impl(name) else { return plain_path(name) };
    let (owner, method) = (plain_path(subject), plain_path(method));
    let trait_path = implemented.map(plain_path);
    let module = match (origin, &trait_path) {
        (Impl::Provided, Some(path)) => return format!("{path}{method}"),
        (Impl::InModule(module), _) => Some(module.as_str()),
        _ => None,
    };
    let is_blanket = |&(home, end, _): &(&str, &str, &str)| {
        module == Some(home) && trait_path.as_ref().is_some_and(|path| path.ends_with(end))
    };
    if let Some((_, _, spelled)) = BLANKET_IMPLS.into_iter().find(is_blanket) {
        return format!("{spelled}{method}");
    }
    // The legacy scheme names the `impl`'s module only if neither the type nor the trait is defined in it.
    let is_home = |path: &str| path.rsplit_once("::").map(|(parent, _)| parent) == module;
    let named_type = owner.trim_start_matches(['&', '*']).trim_start_matches("mut ");
    let elsewhere = module.filter(|_| !is_home(named_type) && !trait_path.as_deref().is_some_and(is_home));
    match (elsewhere, implemented.map(|implemented| with_parameters(subject, implemented))) {
        (Some(module), Some((subject, implemented))) => {
            format!("{module}::<impl {implemented} for {subject}>{method}")
        }
        (Some(module), None) => format!("{module}::<impl {owner}>{method}"),
        (None, Some((subject, implemented))) => format!("<{subject} as {implemented}>{method}"),
        (None, None) => format!("{owner}{method}"),
    }
}

/// A generic type and its trait, with parameters in the place of one instance's arguments.
fn with_parameters(subject: &str, implemented: &str) -> (String, String) {
    let (owner, trait_path) = (plain_path(subject), plain_path(implemented));
    if owner == subject {
        return (owner, implemented.replace(", ", ","));
    }
    let known = PARAMETERS.iter().find(|(path, _)| owner.ends_with(path)).map(|&(_, names)| names);
    let implemented = match trait_path.starts_with("core::ops::index::") && known.is_some() {
        true if owner.ends_with("Map") => format!("{trait_path}<&Q>"),
        true if owner.ends_with("Vec") => format!("{trait_path}<I>"),
        _ => implemented.replace(", ", ","),
    };
    // Lifetimes are no part of a legacy name.
    match pattern!(r"<'\w+(?:, '\w+)*>$").is_match(subject) {
        true => (owner, implemented),
        false => (format!("{owner}<{}>", known.unwrap_or("T")), implemented),
    }
}

fn plain_path(path: &str) -> String {
    let path = path.replace("->", "");
    let mut depth = 0usize;
    let mut plain = String::new();
    for letter in path.chars() {
        match letter {
            '<' if depth == 0 => {
                plain.truncate(plain.trim_end_matches("::").len());
                depth = 1;
            }
            '<' => depth += 1,
            '>' => depth = depth.saturating_sub(1),
            _ if depth == 0 => plain.push(letter),
            _ => {}
        }
    }
    let plain = pattern!(r"\{closure(?::\w+)?#[0-9]+\}").replace_all(&plain, "{{closure}}");
    plain.replace("::{shim:vtable#0}", "{{vtable.shim}}")
}

/// The type, the trait and the rest of `<Type as Trait>::rest`.
fn split_impl(name: &str) -> Option<(&str, Option<&str>, &str)> {
    let inside = name.strip_prefix('<')?;
    let (mut depth, mut trait_start) = (0usize, None);
    for (index, letter) in inside.char_indices() {
        match letter {
            '<' => depth += 1,
            '>' if inside[..index].ends_with('-') => {}
            '>' if depth > 0 => depth -= 1,
            '>' => {
                let (whole, rest) = (&inside[..index], &inside[index + 1..]);
                return rest.starts_with("::").then(|| match trait_start {
                    Some(start) => (&whole[..start], Some(&whole[start + " as ".len()..]), rest),
                    None => (whole, None, rest),
                });
            }
            ' ' if depth == 0 && inside[index..].starts_with(" as ") => trait_start = Some(index),
            _ => {}
        }
    }
    None
}

/// A v0 path is written from the outside in, so the `impl` comes right after the tags of what is nested in
/// it: `M` and `X` with the path of their module, or `Y` (RFC 2603).
fn impl_of(symbol: &str) -> Impl {
    let start = pattern!(r"^_R(?:I|N[a-zA-Z])*(?:Y|[MX](?:s[0-9a-zA-Z]*_)?((?:N[a-z])*)C)").captures(symbol);
    let Some(start) = start else { return Impl::Unknown };
    let Some(nesting) = start.get(1) else { return Impl::Provided };
    let mut rest = &symbol[start[0].len()..];
    let identifier = |_| {
        let head = pattern!(r"^(?:s[0-9a-zA-Z]*_)?([0-9]+)_?").captures(rest)?;
        let name;
        (name, rest) = rest[head[0].len()..].split_at_checked(head[1].parse().ok()?)?;
        Some(name)
    };
    let parts: Option<Vec<_>> = (0..=nesting.len() / 2).map(identifier).collect();
    parts.map_or(Impl::Unknown, |parts| Impl::InModule(parts.join("::")))
}
