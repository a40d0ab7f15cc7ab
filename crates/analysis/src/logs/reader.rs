//! Gathers a log's lines into reports.
//!
//! A CI log interleaves several programs, so the lines of one report need not be adjacent. Each line has a
//! *speaker*: the job, test or process that its margin names, such as the `3:` of `ctest -V`. A headline opens
//! a report for its speaker, and that speaker's later lines go to it, until a summary or the next headline.

use std::collections::{HashMap, VecDeque};
use std::io::{self, Read};

use raconteur_core::model::GuestAddr;

use super::frame::PrintedFrame;
use super::headline::{Headline, Reporter, TERMINATING};
use super::lines::{LogLine, LogLines};
use super::margin::{Unwrapped, unwrap};
use super::recognize::{may_matter, read_headline, read_summary};
use super::report::{Report, StackRole};
use super::valgrind;

/// Reports come out in the order in which they began. One whose speaker has fallen silent holds up
/// at most this many others, and for this many lines.
const MAX_WAITING: usize = 256;
const LONGEST_SILENCE: u64 = 20_000;
/// How many of logcat's headlines, and of Valgrind's processes, are kept in mind.
const REMEMBERED: usize = 1024;

pub struct ReportReader<R> {
    lines: Option<LogLines<R>>,
    /// How many lines were read, and the number of the last.
    count: u64,
    line: u64,
    drafts: VecDeque<PendingReport>,
    /// The last line that was looked at, and its count.
    previous: Option<(u64, Unwrapped)>,
    /// Logcat's latest headlines, with those who have said each.
    logged: VecDeque<(String, Vec<String>)>,
    processes: HashMap<String, valgrind::ProcessState>,
}

struct PendingReport {
    report: Report,
    speaker: String,
    last_line: u64,
    is_open: bool,
    /// Where the error before it was. A signal at the same instruction only tells that error again.
    follows: Option<GuestAddr>,
}

impl<R: Read> ReportReader<R> {
    pub fn new(log: R) -> ReportReader<R> {
        ReportReader {
            lines: Some(LogLines::new(log)),
            count: 0,
            line: 0,
            drafts: VecDeque::new(),
            previous: None,
            logged: VecDeque::new(),
            processes: HashMap::new(),
        }
    }

    fn is_ready(&self) -> bool {
        self.drafts.front().is_some_and(|first| {
            !first.is_open
                || self.drafts.len() > MAX_WAITING
                || self.count - first.last_line > LONGEST_SILENCE
        })
    }

    fn read_until_ready(&mut self) -> io::Result<()> {
        while !self.is_ready()
            && let Some(lines) = &mut self.lines
        {
            self.count += 1;
            match lines.read()? {
                Some(LogLine { bytes, .. }) if self.drafts.is_empty() && !may_matter(bytes) => {}
                Some(LogLine { bytes, number, is_whole }) => {
                    let line = unwrap(bytes);
                    self.line = number;
                    self.take(line, is_whole);
                }
                None => self.lines = None,
            }
        }
        Ok(())
    }

    fn open_draft(&mut self, speaker: &str) -> Option<&mut PendingReport> {
        self.drafts.iter_mut().rfind(|draft| draft.is_open && draft.speaker == speaker)
    }

    fn take(&mut self, line: Unwrapped, is_whole: bool) {
        // Two runs may end in the same words, but no sanitizer says a line twice.
        let is_doubled =
            self.previous.as_ref().is_some_and(|(count, last)| count + 1 == self.count && *last == line)
                && (line.is_logcat || line.text.contains("Sanitizer: ") || !may_matter(line.text.as_bytes()));
        if !is_doubled && !self.take_valgrinds(&line) {
            self.take_any(&line, is_whole);
        }
        self.previous = Some((self.count, line));
    }

    fn take_any(&mut self, line: &Unwrapped, is_whole: bool) {
        let (Unwrapped { speaker, text, is_logcat }, count) = (line, self.count);
        let (headline, is_open) = match (read_headline(text), self.open_draft(speaker)) {
            (Some(headline), Some(draft)) => {
                if draft.report.continue_with(&headline) {
                    return;
                }
                draft.is_open = false;
                (headline, true)
            }
            (Some(headline), None) => (headline, true),
            (None, open) => match (may_matter(text.as_bytes()).then(|| read_summary(text)), open) {
                (Some(Some(summary)), Some(draft)) => return draft.end_with(summary),
                (Some(Some(summary)), None) => (summary, false),
                (_, Some(draft)) => return draft.absorb(text, count, is_whole),
                (_, None) => return,
            },
        };
        let is_repeated = *is_logcat && self.is_echo(speaker, &headline);
        let mut report = Report::new(headline, self.line);
        (report.is_partial, report.is_repeated) = (!is_open, is_repeated);
        let speaker = speaker.clone();
        self.drafts.push_back(PendingReport { report, speaker, last_line: count, is_open, follows: None });
    }

    /// On Android a sanitizer writes to the log and to stderr, which `wrap.sh` sends to the log as well.
    fn is_echo(&mut self, speaker: &str, headline: &Headline) -> bool {
        let words = format!("{:?} {}", headline.place, headline.message);
        let is_unsaid = |(known, speakers): &&mut (String, Vec<String>)| {
            *known == words && speakers.iter().all(|other| other != speaker)
        };
        if let Some((_, speakers)) = self.logged.iter_mut().find(is_unsaid) {
            speakers.push(speaker.to_owned());
            return true;
        }
        self.logged.truncate(REMEMBERED);
        self.logged.push_front((words, vec![speaker.to_owned()]));
        false
    }

    /// False if the line is not Valgrind's. Each of its processes is a speaker, apart from the program's output.
    fn take_valgrinds(&mut self, line: &Unwrapped) -> bool {
        let Some((pid, words)) = valgrind::split(&line.text) else { return false };
        // libFuzzer, and gcc's oldest sanitizers, begin their lines the same way.
        if read_headline(words).is_some() {
            return false;
        }
        if self.processes.len() > REMEMBERED {
            self.processes.clear();
        }
        let (speaker, count) = (format!("{}=={pid}", line.speaker), self.count);
        let Some(report) = self.processes.entry(speaker.clone()).or_default().read(words, self.line) else {
            let Some(draft) = self.open_draft(&speaker) else { return false };
            draft.absorb_valgrind(words, count);
            return true;
        };
        let is_signal = report.message.starts_with(TERMINATING);
        let follows = self.open_draft(&speaker).and_then(|last| {
            last.is_open = false;
            last.report.fault.and(last.first_address()).filter(|_| is_signal)
        });
        match self.open_draft(&line.speaker) {
            // The words before an abort say why, and Valgrind says where.
            Some(last_words)
                if report.message.ends_with("(SIGABRT)") && !last_words.report.reporter.is_sanitizer() =>
            {
                last_words.report.expect_stack_of_death(&report.message);
                last_words.speaker = speaker;
            }
            _ => {
                let draft = PendingReport { report, speaker, last_line: count, is_open: true, follows };
                self.drafts.push_back(draft);
            }
        }
        true
    }
}

impl PendingReport {
    fn absorb(&mut self, text: &str, line: u64, is_whole: bool) {
        if let Some((_, frame)) = PrintedFrame::numbered(text).filter(|_| !is_whole) {
            // Its line number may have lost digits, and with no place at all its name may be cut too.
            self.report.is_partial = frame.column.is_none() && frame.module.is_none();
            if frame.source.is_none() && frame.module.is_none() {
                return;
            }
        }
        self.is_open = self.report.absorb(text);
        self.last_line = line;
    }

    fn absorb_valgrind(&mut self, words: &str, line: u64) {
        self.report.absorb_valgrind(words);
        self.report.is_repeated |= self.follows.is_some() && self.follows == self.first_address();
        self.is_open = !words.contains(" SUMMARY:");
        self.last_line = line;
    }

    fn first_address(&self) -> Option<GuestAddr> {
        Some(self.report.stack(StackRole::Event)?.frames.first()?.address)
    }

    fn end_with(&mut self, summary: Headline) {
        // After UndefinedBehaviorSanitizer's summary the program goes on, perhaps to die of the same thing.
        self.is_open = summary.reporter == Reporter::UndefinedBehavior && self.report.place.is_some();
        self.report.has_summary = true;
        // Nothing marks the start of the headline's path, so it may have lost the words before a space.
        let path = |place: &Option<PrintedFrame>| Some(place.as_ref()?.source.as_ref()?.0.clone());
        match (path(&self.report.place), path(&summary.place), &mut self.report.place) {
            (Some(part), Some(whole), Some(PrintedFrame { source: Some((path, _)), .. }))
                if whole.ends_with(&format!(" {part}")) =>
            {
                *path = whole;
            }
            (_, _, place) => *place = place.take().or(summary.place),
        }
    }
}

impl<R: Read> Iterator for ReportReader<R> {
    type Item = io::Result<Report>;

    fn next(&mut self) -> Option<io::Result<Report>> {
        loop {
            if let Err(error) = self.read_until_ready() {
                self.lines = None;
                return Some(Err(error));
            }
            let report = self.drafts.pop_front()?.report;
            if !report.is_repeated {
                return Some(Ok(report));
            }
        }
    }
}
