//! Names as a programmer wrote them.

mod itanium;
mod rust;
mod templates;

use cpp_demangle::DemangleOptions;

use crate::pattern;
pub use templates::without_template_arguments;

/// A symbol's name without mangling, parameters, or the suffix of an optimiser's copy.
pub fn demangle(name: &str) -> String {
    if let Some(path) = rust::demangle(name) {
        return path;
    }
    if name.contains("::") {
        return rust::respell(name);
    }
    if !name.starts_with("_Z") {
        return unmangled(name);
    }
    let name = name.split('.').next().unwrap_or(name);
    demangle_cpp(name)
        .or_else(|| demangle_cpp(&itanium::without_arguments(name)?))
        .unwrap_or_else(|| name.to_owned())
}

fn demangle_cpp(name: &str) -> Option<String> {
    let options = DemangleOptions::new().no_params().no_return_type();
    cpp_demangle::Symbol::new(name).ok()?.demangle_with_options(&options).ok()
}

/// A name of C or Go. A dot is part of Go's, as in `main.(*T).get`, so only known suffixes come off.
fn unmangled(name: &str) -> String {
    let Some((stem, suffix)) = name.split_once('.') else {
        return name.to_owned();
    };
    // Compilers name their copies `f.isra.0`, `f.cold` and `f.avx2`, and a local static `n.1`.
    let is_copy = pattern!(
        r"(?x) ^(?: (?:(?:isra|part|constprop|lto_priv|llvm|__uniq|__part|_omp_fn|_omp_cpyfn|specialized|clone|simdclone)\.)? [0-9]+
          | cold | localalias | resolver | ifunc | default | cfi | cfi_jt | argprom | argelim | retelim | omp_outlined\w*
          | arch_[\w-]+ | avx(?:[0-9]\w*)? | s?sse[0-9]\w* | popcnt | fma | bmi2? ) (?:\.|$)"
    );
    if !stem.is_empty() && is_copy.is_match(suffix) {
        return stem.to_owned();
    }
    // Go names an instance of a generic function by the shapes of its types, and prints `[...]` for them.
    // Its linker escapes a dot in the last part of a package's path.
    pattern!(r"\[.*\]").replace(name.trim_end_matches(".abi0"), "[...]").replace("%2e", ".")
}

/// Whether a symbol is the part of a function that the optimiser moved away as seldom run.
pub fn is_cold_part(symbol: &str) -> bool {
    symbol.ends_with(".cold") || symbol.contains(".cold.")
}

/// Whether `wanted` names `full` or a tail of it, whatever its template arguments.
pub fn is_known_as(full: &str, wanted: &str) -> bool {
    let ends_in = |name: &str, separators: &[&str]| {
        let head = name.strip_suffix(wanted);
        head.is_some_and(|head| head.is_empty() || separators.iter().any(|mark| head.ends_with(mark)))
    };
    if full.contains('.') && !full.contains("::") {
        // Go's runtime has a `main` and a `free` of its own, which nobody means by those words.
        let separators: &[&str] = if full.starts_with("runtime.") { &[] } else { &[".", "/"] };
        let plain = full.replace("[...]", "");
        return [full, &plain, &plain.replace("(*", "").replace(')', "")]
            .iter()
            .any(|name| ends_in(name, separators));
    }
    let plain = without_template_arguments(full).replace("[abi:cxx11]", "");
    ends_in(full, &["::"])
        || ends_in(&plain, &["::"])
        || rust::as_method_of_type(full).is_some_and(|method| ends_in(&method, &["::"]))
}

#[cfg(test)]
mod tests;
