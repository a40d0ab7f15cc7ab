//! The last write to a byte of a regular file.

use super::{CallIndex, SentByte};
use crate::trace::{IoCall, IoPosition};

/// The write that `read` saw at `offset`, of the file's `writes`.
pub(super) fn last_write(
    calls: &[IoCall],
    writes: &[CallIndex],
    read: &IoCall,
    offset: u64,
) -> Option<SentByte> {
    let mut found: Option<SentByte> = None;
    // The file's size, which is where an append goes, and when the write before ended.
    let (mut end, mut busy_until) = (None, 0);
    for &index in writes.iter().filter(|&&index| calls[index].began < read.ended) {
        let write = &calls[index];
        let (start, len) = match (write.position, write.len) {
            (IoPosition::At { offset, size }, Some(len)) => {
                end = size.or(end);
                (offset, len)
            }
            (IoPosition::Append, Some(len)) => (end?, len),
            _ => return None,
        };
        // The file was cut short of the byte. And two writes at once may each have had the other's offset.
        let is_raced = write.began < busy_until;
        found.take_if(|sent| {
            end.is_some_and(|end| end <= offset) || (is_raced && write.began < calls[sent.write].ended)
        });
        let written = start..start.saturating_add(len);
        if written.contains(&offset) {
            let is_in_doubt = is_raced || (found.is_some() && write.ended > read.began);
            let sent = SentByte { write: index, offset: offset - start, len: written.end - offset };
            found = (!is_in_doubt).then_some(sent);
        } else if let Some(sent) = found.as_mut().filter(|_| start > offset && len > 0) {
            sent.len = sent.len.min(start - offset);
        }
        end = end.map(|end| end.max(written.end));
        busy_until = write.ended;
    }
    found
}
