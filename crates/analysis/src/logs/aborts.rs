//! The last words of the C and C++ libraries.

use raconteur_core::pattern;

use super::frame::PrintedFrame;
use super::headline::{Headline, Reporter};
use super::signature::last_path;

/// How a failed assertion inside `malloc` is worded here, whichever release of glibc printed it.
pub const MALLOC_ASSERTION: &str = "malloc assertion failure in";

pub fn read(text: &str) -> Option<Headline> {
    [malloc_assertion, fatal_error, assertion, hardening, terminate, heap_check, fortify]
        .iter()
        .find_map(|read| read(text))
}

/// It is about the heap, which the program damaged, and not about glibc's line.
fn malloc_assertion(text: &str) -> Option<Headline> {
    let wordings = pattern!(
        r"(?x) Fatal\x20glibc\x20error:\x20(?: malloc\x20assertion\x20failure\x20in\x20(\w+):   # 2.36 and 2.37
                                         | (?:malloc|arena)\.c:[0-9]+\x20\((\w+)\): )           # since 2.38
          | \x20(?:malloc|arena)\.c:[0-9]+:\x20(sysmalloc|sYSMALLOc|_int_\w+|__libc_\w+|m\w+map_chunk):\x20Assertion"
    );
    let function = wordings.captures(text)?.iter().skip(1).flatten().next()?.as_str();
    Some(Headline::new(Reporter::Glibc, &format!("{MALLOC_ASSERTION} {function}")))
}

/// The line that such an assertion names is glibc's own, and so no site.
fn fatal_error(text: &str) -> Option<Headline> {
    let words =
        pattern!(r"Fatal glibc error: (?:\S+:[0-9]+ \((.+?)\): assertion failed: (.+)|.+)").captures(text)?;
    let message = match words.get(1) {
        Some(function) => format!("Assertion `{}' failed in {}", &words[2], function.as_str()),
        None => words[0].to_owned(),
    };
    Some(Headline::new(Reporter::Glibc, &message))
}

/// glibc's `assert`, and libstdc++'s own.
fn assertion(text: &str) -> Option<Headline> {
    let found = pattern!(r"^(.*?[^\s:]):([0-9]+):? (?:\((.+)\)|(.+)): Assertion ([`'])(.*)' failed")
        .captures(text)?;
    let reporter = if &found[5] == "`" { Reporter::Glibc } else { Reporter::CxxRuntime };
    // glibc puts the program's name first, so what follows that is all path.
    let path = match found[1].rsplit_once(": ") {
        Some((_, path)) if reporter == Reporter::Glibc => path,
        _ => last_path(&found[1]),
    };
    let place = PrintedFrame::at(path, &found[2], None).in_function(found.get(3).or(found.get(4))?.as_str());
    Some(Headline::new(reporter, &format!("Assertion `{}' failed", &found[6])).at(place))
}

/// The assertions of libc++, which has named itself in them since release 20.
fn hardening(text: &str) -> Option<Headline> {
    let found =
        pattern!(r"^(.*?):([0-9]+): (?:libc\+\+ Hardening )?assertion (.+?) failed: (.+)").captures(text)?;
    let message = format!("Assertion `{}' failed: {}", &found[3], &found[4]);
    let place = PrintedFrame::at(last_path(&found[1]), &found[2], None);
    Some(Headline::new(Reporter::CxxRuntime, &message).at(place))
}

fn terminate(text: &str) -> Option<Headline> {
    let words = pattern!(
        r"(?x) terminate\x20called\x20(?:after\x20throwing\x20an\x20instance\x20of\x20'.*'|without\x20an\x20active\x20exception)
          | terminating\x20(?:with|due\x20to)\x20uncaught\x20(?:foreign\x20)?exception.*
          | \w+\x20was\x20thrown\x20in\x20-fno-exceptions\x20mode.*
          | libc\+\+abi(?:\.dylib)?:\x20(?:terminating$|(?:Pure|Deleted)\x20virtual\x20function\x20called)"
    );
    Some(Headline::new(Reporter::CxxRuntime, words.find(text)?.as_str()))
}

/// The words of `malloc_printerr`, which end their line.
fn heap_check(text: &str) -> Option<Headline> {
    let words = pattern!(
        r"(?x)(?:^|[^A-Za-z_])(
            (?: (?:free|malloc|realloc|munmap_chunk|mremap_chunk|malloc_consolidate|_int_memalign|tcache_thread_shutdown
                  |int_mallinfo|__malloc_info)\(\):\x20
                (?:invalid|double\x20free|corrupted|unaligned|memory\x20corruption|too\x20many|unsorted|smallbin|largebin
                  |mismatching|chunks\x20in)
              | double\x20free\x20or\x20corruption | corrupted\x20size\x20vs | corrupted\x20double-linked\x20list
              | invalid\x20fastbin\x20entry | malloc:\x20top\x20chunk\x20is\x20corrupt
            )(?:[A-Za-z0-9\x20_>-]|\.\x20prev_size)*(?:\([a-z!\x20]+\))?
        )(?::\x200x[0-9a-f]+\x20\*\*\*)?$"
    );
    Some(Headline::new(Reporter::Glibc, &words.captures(text)?[1]))
}

/// `__fortify_fail` ends whatever it says with `terminated`. The checks of formats do not go through it.
fn fortify(text: &str) -> Option<Headline> {
    let words = pattern!(
        r"(?x) (\*\*\*\x20[^*]+\x20\*\*\*):\x20(?:.*\x20)?terminated$
          | (\*\*\*\x20(?:stack\x20smashing|buffer\x20overflow|%n\x20in\x20writable\x20segments?|invalid\x20%N\$\x20use)\x20detected\x20\*\*\*)$"
    );
    Some(Headline::new(Reporter::Glibc, words.captures(text)?.iter().skip(1).flatten().next()?.as_str()))
}
