//! Builds source files with clang and its sanitizers.

use std::ffi::OsString;
use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::LazyLock;

use raconteur_core::model::Progress;
use raconteur_core::tools;
use regex::bytes::Regex;

use super::error::{Result, TriageError};
use super::inputs::{self, CXX_EXTENSIONS, has_extension, is_source_file};
use super::options::Fuzzer;
use super::process::run_tool;

const LINKED_EXTENSIONS: [&str; 2] = ["o", "a"];

const FLAGS: [&str; 6] = [
    "-g",
    // The optimiser removes mistakes that have no effect yet, and merges those that look alike.
    "-O0",
    "-fno-omit-frame-pointer",
    "-fsanitize=address,undefined",
    // These would stop an overflow or a fault just before it happens, when less can be told of it.
    "-fno-sanitize=array-bounds,object-size,null,nonnull-attribute,pointer-overflow,integer-divide-by-zero",
    "-fno-sanitize-recover=all",
];

/// The files to build that a command begins with, and the rest of it.
pub fn split_sources(command: &[OsString]) -> (&[OsString], &[OsString]) {
    let is_built =
        |word: &&OsString| is_source_file(word.as_ref()) || has_extension(word.as_ref(), &LINKED_EXTENSIONS);
    command.split_at(command.iter().take_while(is_built).count())
}

pub fn build(
    sources: &[OsString],
    cflags: &[String],
    fuzzer: Fuzzer,
    folder: &Path,
    stop: &Progress,
) -> Result<PathBuf> {
    // An absolute path cannot be taken for an option.
    let sources = sources.iter().map(|source| inputs::check(source.as_ref())).collect::<Result<Vec<_>>>()?;
    let compiler = match (fuzzer, sources.iter().any(|source| has_extension(source, &CXX_EXTENSIONS))) {
        (Fuzzer::LibFuzzer, false) => tools::CLANG,
        (Fuzzer::LibFuzzer, true) => tools::CLANG_CXX,
        (Fuzzer::Afl, false) => tools::AFL_CC,
        (Fuzzer::Afl, true) => tools::AFL_CXX,
    };
    let bin = folder.join("bin");
    fs::create_dir_all(&bin).map_err(TriageError::io("create", &bin))?;
    let program = bin.join(sources[0].file_stem().unwrap_or_default());

    let link = |with_fuzzer_main: bool| {
        let mut command = Command::new(compiler.find()?);
        command.env("AFL_QUIET", "1").env("AFL_DONT_OPTIMIZE", "1").env("TMPDIR", folder);
        command.args(FLAGS).args(with_fuzzer_main.then_some("-fsanitize=fuzzer"));
        for source in &sources {
            // clang++ would take a .c file for C++.
            command.args(["-x", if has_extension(source, &["c"]) { "c" } else { "none" }]).arg(source);
        }
        command.args(["-x", "none"]).args(cflags).arg("-o").arg(&program);
        run_tool(command, stop)
    };
    // The text only says which way to try first: a `main` may be under an `#ifdef`, or come from a macro.
    let has_main = sources.iter().any(|source| seems_to_define_main(source));
    let (mut status, mut said) = link(!has_main)?;
    if !status.success() && is_about_main(&said, has_main) {
        let (second_status, second_said) = link(has_main)?;
        if second_status.success() || has_main {
            (status, said) = (second_status, second_said);
        }
    }
    if status.success() { Ok(program) } else { Err(TriageError::Build(first_errors(&said, &compiler))) }
}

fn seems_to_define_main(source: &Path) -> bool {
    static MAIN: LazyLock<Option<Regex>> = LazyLock::new(|| Regex::new(r"(?-u)\bmain\s*\(").ok());
    is_source_file(source)
        && MAIN.as_ref().zip(fs::read(source).ok()).is_some_and(|(main, text)| main.is_match(&text))
}

/// Whether the linker found no `main` where we expected one, or no harness where we expected that.
fn is_about_main(said: &str, expected_main: bool) -> bool {
    let symbol = if expected_main { "main" } else { "LLVMFuzzerTestOneInput" };
    said.contains(&format!("undefined reference to `{symbol}'"))
        || said.contains(&format!("undefined symbol: {symbol}"))
}

fn first_errors(said: &str, compiler: &tools::Tool) -> String {
    if said.contains("libclang_rt.") && said.contains("No such file") {
        let install = compiler.install_command();
        return format!("clang lacks its sanitizers' libraries; get them with: {install}");
    }
    if is_about_main(said, false) {
        return "they define neither main nor LLVMFuzzerTestOneInput (which in C++ must be extern \"C\")"
            .into();
    }
    let is_error = |line: &&str| line.contains("error") || line.contains("undefined reference");
    let errors: Vec<_> = said.lines().filter(is_error).take(3).map(str::trim).collect();
    let last_line = said.lines().last().unwrap_or("the compiler said nothing");
    if errors.is_empty() { last_line.into() } else { errors.join(" | ") }
}
