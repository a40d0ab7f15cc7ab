//! Whether a line of the user's may make an atomic access.
//!
//! In C an atomic access leaves no mark in the code: `atomic_load(&x)` is a macro, `__atomic_load_n` is
//! built in, and a variable that was declared `_Atomic` is read by its bare name. So the words of the line are read,
//! with those of the macros that it uses. A word that is called and is no known function may be a macro from a header
//! that the trace does not carry, and so counts too.
//!
//! The debug info says whether a name on the line is atomic, as for `count` in `queue->count`. Where it does not, as in
//! a macro's body, a name is atomic if any file declares an atomic of that name.

use std::path::{Path, PathBuf};

use raconteur_core::symbols::{LibraryCode, Scope, Symbols};
use raconteur_core::trace::History;
use raconteur_core::{pattern, text};
use rustc_hash::{FxHashMap, FxHashSet};

pub struct SourceText<'a> {
    symbols: &'a Symbols,
    history: &'a History,
    /// With no comments and no strings.
    files: FxHashMap<String, Option<String>>,
    /// The user's, and those of each dependency by its folder. Together they would take too many names for atomics.
    definitions: FxHashMap<Option<PathBuf>, Definitions>,
}

/// What some files define.
#[derive(Default)]
struct Definitions {
    /// The bodies, by name.
    macros: FxHashMap<String, String>,
    /// Variables, members and types.
    atomics: FxHashSet<String>,
}

impl<'a> SourceText<'a> {
    pub fn new(symbols: &'a Symbols, history: &'a History) -> SourceText<'a> {
        SourceText { symbols, history, files: FxHashMap::default(), definitions: FxHashMap::default() }
    }

    /// `None` if the file is not to be had. `scope` is that of an instruction of the line.
    pub fn may_be_atomic(
        &mut self,
        path: &str,
        line: u32,
        is_user: bool,
        scope: Option<&Scope<'_>>,
    ) -> Option<bool> {
        let SourceText { symbols, history, .. } = *self;
        let code = self.files.entry(path.to_owned()).or_insert_with(|| code_of(history, Path::new(path)));
        let mut lines = code.as_deref()?.lines().skip((line as usize).saturating_sub(2));
        let before = if line > 1 { lines.next()? } else { "" };
        let own = lines.next()?;
        if path.ends_with(".rs") {
            return Some(
                pattern!(r"Ordering|\b(?:Relaxed|Acquire|Release|SeqCst)\b|_volatile|asm!").is_match(own),
            );
        }
        if [before, own].iter().any(|line| pattern!(r"#\s*pragma\s+omp\b.*\batomic\b").is_match(line)) {
            return Some(true);
        }
        let folder = Path::new(path).parent().filter(|_| !is_user);
        let definitions = self.definitions.entry(folder.map(Path::to_owned)).or_insert_with(|| {
            let files = symbols.built_sources().filter(|(_, source)| match folder {
                Some(folder) => source.path.starts_with(folder),
                None => source.is_user,
            });
            let paths = FxHashSet::from_iter(files.map(|(_, source)| source.path.as_path()));
            Definitions::of(&Vec::from_iter(paths.into_iter().filter_map(|path| code_of(history, path))))
        });
        let is_function =
            |name: &str| !symbols.lookup(name).is_empty() || !symbols.inlined_copies(name).is_empty();
        Some(definitions.may_be_atomic(own, scope, &is_function, &mut FxHashSet::default()))
    }
}

fn code_of(history: &History, path: &Path) -> Option<String> {
    // The trace carries only the user's files. A dependency's lies in a folder that is named for its version.
    let of_dependency =
        || Some(path.to_owned()).filter(|path| LibraryCode::default().has_source(path) && path.is_file());
    Some(without_comments(&text::read_file(&history.source_file(path).or_else(of_dependency)?).ok()?))
}

/// Strings go too. The lines keep their numbers.
fn without_comments(source: &str) -> String {
    let skipped = pattern!(r#"(?s)/\*.*?\*/|//[^\n]*|"(?:[^"\\\n]|\\.)*"|'(?:[^'\\\n]|\\.)'"#);
    skipped.replace_all(source, |found: &regex::Captures| found[0].replace(|it| it != '\n', " ")).into_owned()
}

/// The words of a list of declarators, but for those of types, sizes and initial values.
fn declared_names(declarators: &str) -> Vec<String> {
    let mut text = declarators.to_owned();
    let bracketed = pattern!(r"\([^()]*\)|\[[^\[\]]*\]");
    while bracketed.is_match(&text) {
        text = bracketed.replace_all(&text, " ").into_owned();
    }
    // A bracket that is left ends a list of parameters.
    let no_name = pattern!(
        r"(?s)\).*|=[^,)]*|\b(?:(?:struct|union|enum)\s+\w+|const|volatile|(?:un)?signed|char|short|int|long|_?[bB]ool|float|double|void)\b"
    );
    let text = no_name.replace_all(&text, " ");
    // A last word such as `counter_t` is the name that a typedef gives.
    let leading_type = pattern!(r"[^,]*\*|\b(?:\w+_t|[ius](?:8|16|32|64))\s+\b");
    let text = leading_type.replace_all(&text, " ");
    pattern!(r"\w+").find_iter(&text).map(|word| word.as_str().to_owned()).collect()
}

/// The names in the `a->b[i].c` that `code` ends with. `None` if it starts from no variable, as `f(x)->c` does.
fn path_at_end(code: &str) -> Option<Vec<&str>> {
    let path = pattern!(r"(\.|->|::)?\s*\b\w+(?:(?:\s*\[[^\[\]]*\])*\s*(?:\.|->)\s*\w+)*$").captures(code)?;
    let parts = pattern!(r"\[[^\]]*\]|(\w+)").captures_iter(path.get(0)?.as_str());
    path.get(1).is_none().then(|| parts.filter_map(|part| Some(part.get(1)?.as_str())).collect())
}

impl Definitions {
    fn of(files: &[String]) -> Definitions {
        let mut definitions = Definitions::default();
        let define = pattern!(r"(?m)^[ \t]*#[ \t]*define[ \t]+(\w+)((?:\\\r?\n|[^\n])*)");
        for found in files.iter().flat_map(|code| define.captures_iter(code)) {
            // Which of several definitions was compiled is not known.
            *definitions.macros.entry(found[1].to_owned()).or_default() += &format!(" {}", &found[2]);
        }
        // The second pass finds what was declared with a typedef from the first.
        for code in [files, files].concat() {
            let code = pattern!(r"=\s*\{(?:[^{};]|\{[^{};]*\})*\}").replace_all(&code, "");
            for declaration in code.split([';', '{', '}']) {
                let names = definitions.declared_atomic(declaration);
                definitions.atomics.extend(names);
            }
        }
        definitions
    }

    /// The words that follow an atomic type, and may be names. One too many only hides a race, so attributes count.
    fn declared_atomic(&self, declaration: &str) -> Vec<String> {
        let is_type = |word: &regex::Match| {
            let is_known = word.as_str().starts_with("atomic_") || self.atomics.contains(word.as_str());
            word.as_str() == "_Atomic"
                || (is_known && pattern!(r"^[\s*]+\w").is_match(&declaration[word.end()..]))
        };
        let types = pattern!(r"\w+").find_iter(declaration).filter(is_type);
        types.flat_map(|word| declared_names(&declaration[word.end()..])).collect()
    }

    fn may_be_atomic<'d>(
        &'d self,
        code: &'d str,
        scope: Option<&Scope<'_>>,
        is_function: &dyn Fn(&str) -> bool,
        expanded: &mut FxHashSet<&'d str>,
    ) -> bool {
        let atomic = pattern!(
            r"^(?:_Atomic|__atomic_|__ATOMIC_|__c11_atomic_|__sync_|memory_order|(?:__)?(?:volatile|asm)(?:__)?$)"
        );
        let harmless = pattern!(
            r"^(?:if|for|while|switch|return|sizeof|assert|(?:unsigned|char|short|int|long|float|double|bool|\w+_t))$"
        );
        pattern!(r"(\.|->|::)?\s*\b([A-Za-z_]\w*)(\s*\()?").captures_iter(code).any(|found| {
            let Some((word, end)) = found.get(2).map(|word| (word.as_str(), word.end())) else {
                return false;
            };
            let declared = || {
                let names = path_at_end(&code[..end])?;
                scope?.is_atomic(names[0], &names[1..])
            };
            let is_called = found.get(3).is_some() && found.get(1).is_none();
            match self.macros.get(word) {
                _ if atomic.is_match(word) || declared().unwrap_or_else(|| self.atomics.contains(word)) => {
                    true
                }
                Some(body) => expanded.insert(word) && self.may_be_atomic(body, None, is_function, expanded),
                None => is_called && !harmless.is_match(word) && !is_function(word),
            }
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_member_is_followed_back_to_its_variable() {
        assert_eq!(path_at_end("x = rings[at.next] -> ends.head"), Some(vec!["rings", "ends", "head"]));
        assert_eq!(path_at_end("rings[at.next"), Some(vec!["at", "next"]));
        assert_eq!(path_at_end("a > b"), Some(vec!["b"]));
        for unknown in ["ring(1)->ends.head", "(*ring).head", "rings[at[0]].head"] {
            assert_eq!(path_at_end(unknown), None, "{unknown}");
        }
    }

    #[test]
    fn a_line_is_read_through_its_macros_and_declarations() {
        let source = r#"
            #define LOAD(x) \
                __atomic_load_n(&(x), __ATOMIC_ACQUIRE)
            #define IS_READY LOAD(ready)
            #define TWICE(x) ((x) + (x))
            #define READ_ONCE(x) (*(volatile typeof(x) *)&(x))
            typedef _Atomic unsigned long counter_t;
            struct ring { _Atomic(struct node *) head; atomic_size_t from, to[2]; int len; counter_t total; };
            static _Atomic int done = 0; int plain; /* atomic_int commented; */
            struct node *_Atomic top;
            atomic_int aligned __attribute__((aligned(64))); atomic_int padded CACHE_ALIGNED;
            atomic_int first = ATOMIC_VAR_INIT(0), second = MAX(plain, 1), rows[2] = {0, 1}, last;
            _Alignas(64) _Atomic size_t tail; size_t size; _Atomic u64 wide; u64 narrow;
            void work(atomic_int *flag) { int local = atomic_load(flag); }
        "#;
        let definitions = Definitions::of(&[without_comments(source)]);
        let may_be_atomic = |line: &str| {
            definitions.may_be_atomic(
                &without_comments(line),
                None,
                &|name| name == "work",
                &mut FxHashSet::default(),
            )
        };
        for line in [
            "x = LOAD(y);",
            "while (!IS_READY)",
            "READ_ONCE(y)",
            "atomic_load(&y)",
            "smp_load_acquire(&y)",
            "if (done)",
            "r->head",
            "r->from",
            "r->to[1]",
            "r.total",
            "n = top;",
            "*flag",
            "aligned",
            "padded",
            "first",
            "second",
            "rows[0]",
            "last",
            "tail",
            "wide",
        ] {
            assert!(may_be_atomic(line), "{line}");
        }
        for line in [
            "hits++; // not atomic_add(x)",
            "y = TWICE(plain);",
            "work(r->len);",
            "assert(local == commented);",
            r#"v.push_back("atomic_load(x)");"#,
            "non_atomic_count += sizeof(long);",
            "node = NULL;",
            "size = narrow;",
        ] {
            assert!(!may_be_atomic(line), "{line}");
        }
    }
}
