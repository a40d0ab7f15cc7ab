//! Turns the bytes of what users save into text: logs, scripts, settings, lessons and claims.

use std::fs::File;
use std::io::{self, Read};
use std::path::Path;

use encoding_rs_io::{DecodeReaderBytes, DecodeReaderBytesBuilder};

pub type Decoded<R> = DecodeReaderBytes<R, Vec<u8>>;

/// Transcodes UTF-16 and drops a byte order mark. Bytes that are no text pass as they are.
pub fn decode<R: Read>(bytes: R) -> Decoded<R> {
    DecodeReaderBytesBuilder::new().utf8_passthru(true).strip_bom(true).build(bytes)
}

pub fn read_file(path: &Path) -> io::Result<String> {
    let mut text = Vec::new();
    decode(File::open(path)?).read_to_end(&mut text)?;
    Ok(String::from_utf8_lossy(&text).into_owned())
}
