//! The values that options take: times, sizes, ticks, and files that may be `-`.

use std::fs::File;
use std::io::{self, Read};
use std::path::Path;
use std::time::Duration;

use raconteur_core::model::Tick;

pub fn parse_seconds(text: &str) -> Result<Duration, &'static str> {
    const A_YEAR: f64 = 365.0 * 86400.0;
    let seconds = text.strip_suffix('s').unwrap_or(text).parse::<f64>().ok();
    let time = seconds.filter(|seconds| *seconds > 0.0 && *seconds <= A_YEAR).map(Duration::from_secs_f64);
    time.ok_or("give a number of seconds above 0 and up to a year, such as 2.5")
}

/// Suffixes are powers of 1024, with or without `B` or `iB`.
pub fn parse_size(text: &str) -> Result<u64, &'static str> {
    let bytes = parse_size::Config::new().with_binary().parse_size(text).ok();
    // `1e9` and `1E`, for exbibytes, are too easily taken for each other.
    let bytes = bytes.filter(|&bytes| bytes > 0 && !text.contains(['e', 'E']));
    bytes.ok_or("give a size such as 4096, 500M or 2G")
}

/// It may have its digits grouped, as reports and the UI show it.
pub fn parse_tick(text: &str) -> Result<Tick, &'static str> {
    text.replace([',', '_'], "").parse().map(Tick).map_err(|_| "give a tick, such as 91204")
}

pub fn open_or_stdin(file: &Path) -> io::Result<Box<dyn Read>> {
    Ok(if file == Path::new("-") { Box::new(io::stdin()) } else { Box::new(File::open(file)?) })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn sizes_take_the_usual_suffixes() {
        for (text, bytes) in [("4096", 4096), ("1k", 1024), ("1.5MB", 3 << 19), ("2 GiB", 2 << 30), ("9B", 9)]
        {
            assert_eq!(parse_size(text), Ok(bytes), "{text}");
        }
        for text in ["", "0", "-1M", "M", "1X", "1e9", "inf", "1MM"] {
            assert!(parse_size(text).is_err(), "{text}");
        }
    }

    #[test]
    fn time_limits_are_positive_and_finite() {
        assert_eq!(parse_seconds("0.25"), Ok(Duration::from_millis(250)));
        assert_eq!(parse_seconds("3s"), Ok(Duration::from_secs(3)));
        for text in ["0", "-1", "nan", "inf", "1e300", "soon"] {
            assert!(parse_seconds(text).is_err(), "{text}");
        }
    }
}
