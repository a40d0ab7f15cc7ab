//! Takes off what terminals, CI systems and test runners put around a program's own line.

use raconteur_core::pattern;

/// A line as the program wrote it.
#[derive(Debug, PartialEq, Eq)]
pub struct Unwrapped {
    /// The job, test or container that the margin names. Their lines may be interleaved.
    pub speaker: String,
    pub text: String,
    /// Android logs a line once for each way that it was written.
    pub is_logcat: bool,
}

pub fn unwrap(line: &[u8]) -> Unwrapped {
    let line = String::from_utf8_lossy(line);
    let line = docker_record(&line).map_or(line, Into::into);
    // Some CI systems keep the escape character as text.
    let escapes = pattern!(r"(?:\x1b|\^\[|\\033|\\x1b|\\u001b|␛)\[[0-9;?]*[A-Za-z]|\x1b\][^\x07\x1b]*\x07?");
    let plain = escapes.replace_all(&line, "");
    // A web page keeps a log's spacing with spaces that do not break.
    let plain = pattern!(r"[\u{a0}\u{2007}\u{202f}]").replace_all(&plain, " ");
    // What a carriage return follows was overwritten, as a progress bar is.
    let mut text = plain.trim_end().rsplit('\r').next().unwrap_or_default().trim_start_matches('\u{feff}');
    let (mut speaker, mut is_logcat) = (String::new(), false);
    loop {
        if let Some(header) = logcat_header(text) {
            speaker.extend(header.iter().skip(1).flatten().map(|part| part.as_str().trim()));
            (text, is_logcat) = (&text[header[0].len()..], true);
        } else if let Some(stamp) = time_stamp(text) {
            text = &text[stamp..];
        } else if let Some(quoted) = text.strip_prefix("> ") {
            text = quoted;
        } else if let Some((name, length)) = speaker_name(text) {
            speaker.push_str(name);
            text = &text[length..];
        } else {
            return Unwrapped { speaker, text: text.to_owned(), is_logcat };
        }
    }
}

/// Docker's `json-file` driver wraps each line in an object.
fn docker_record(line: &str) -> Option<String> {
    let record: serde_json::Value =
        serde_json::from_str(line.starts_with("{\"log\":").then_some(line)?).ok()?;
    record["log"].as_str().map(str::to_owned)
}

/// Its groups hold the process and the tag.
fn logcat_header(text: &str) -> Option<regex::Captures<'_>> {
    let header = pattern!(
        r"(?x)^(?: (?:[0-9]{4}-)? [0-9]{2}-[0-9]{2}\x20 [0-9]{2}:[0-9]{2}:[0-9]{2}\.[0-9]+ (?:\x20[+-][0-9]{4})? \x20+ )?
        (?: (?:\w+\x20+)?? ([0-9]+)\x20+[0-9]+\x20[VDIWEFA]\x20([^:]*):     # threadtime
          | [VDIWEFA]/([^:(]*)\(\x20*([0-9]+)\):                            # brief and time
          | ([0-9]+)-[0-9]+/\S+\x20[VDIWEFA]/([^:]*):                       # Android Studio, old and new
          | ([0-9]+)-[0-9]+\x20+(\S+)\x20+\S+\x20+[VDIWEFA]\x20?
        )(?:\x20|$)"
    );
    header.captures(text)
}

fn time_stamp(text: &str) -> Option<usize> {
    let stamp = pattern!(
        r"(?x)^(?:
            \[? (?: [0-9]{4}[-/][0-9]{2}[-/][0-9]{2}[T\x20] | [A-Z][a-z]{2}\x20+[0-9]{1,2}\x20 )?
                [0-9]{2}:[0-9]{2}:[0-9]{2} (?:[.,][0-9]+)? (?:Z|[+-][0-9]{2}:?[0-9]{2})? \]?
            (?:\x20[0-9]{2}[OE]\+? | \x20std(?:out|err)\x20[FP])?  # GitLab's and containerd's streams
          | \[\x20*[0-9]+\.[0-9]+s?\]
        )(?:[\x20\t]|$)"
    );
    stamp.find(text).map(|found| found.end())
}

fn speaker_name(text: &str) -> Option<(&str, usize)> {
    let margin = pattern!(
        r"(?x)^(?:
            ([0-9]+):                                          # ctest -V
          | ([A-Za-z0-9_.-]+)\x20+\|                           # docker compose
          | (\#[0-9]+)\x20[0-9]+\.[0-9]+                       # docker build
          | \[([A-Za-z0-9_./:-]+)\]                            # kubectl, Jenkins
          | [A-Za-z0-9_.-]+\x20([A-Za-z0-9_.-]+\[[0-9]+\]):    # syslog
        )(?:\x20|$)
        | ^([^\t\x20][^\t]*)\t[^\t]+\t\u{feff}?                # gh run view --log
        "
    );
    let found = margin.captures(text)?;
    Some((found.iter().skip(1).flatten().next()?.as_str(), found.get(0)?.end()))
}
