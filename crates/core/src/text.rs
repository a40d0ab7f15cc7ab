//! Turns the bytes of what users save into text: logs, scripts, settings, lessons and claims.

use std::fs::File;
use std::io::{self, Read};
use std::path::Path;

use encoding_rs_io::{DecodeReaderBytes, DecodeReaderBytesBuilder};

pub type Decoded<R> = DecodeReaderBytes<R, Vec<u8>>;

/// Gives valid UTF-8. A byte order mark names the encoding and is dropped, and bytes that are no text
/// become U+FFFD.
pub fn decode<R: Read>(bytes: R) -> Decoded<R> {
    DecodeReaderBytesBuilder::new().encoding(Some(encoding_rs::UTF_8)).bom_override(true).build(bytes)
}

pub fn read_file(path: &Path) -> io::Result<String> {
    io::read_to_string(decode(File::open(path)?))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn any_bytes_become_text() {
        let text = |bytes: &[u8]| io::read_to_string(decode(bytes)).unwrap();
        for marked in [&b"\xef\xbb\xbf\xc3\xa9"[..], b"\xff\xfe\xe9\0", b"\xfe\xff\0\xe9"] {
            assert_eq!(text(marked), "é");
        }
        assert_eq!([text(b""), text(b"n"), text(b"caf\xe9")], ["", "n", "caf\u{fffd}"]);
    }
}
