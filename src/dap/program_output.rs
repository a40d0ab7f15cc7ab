//! The program's stdout and stderr, as `output` events.

use std::fs::File;
use std::io;
use std::time::Duration;

use raconteur_session::Session;
use raconteur_session::recording::Stdio;
use serde_json::json;
use tokio::io::AsyncReadExt;
use tokio::net::unix::pipe;

use super::editor::Editor;

/// Of each stream. A console that is sent more grows slow, and the trace has it all.
const MAX_SHOWN_BYTES: usize = 1 << 20;
const MAX_SHOWN_LINES: usize = 200;
/// A process that outlives the recording may keep a pipe open.
const LAST_BYTES_TIME: Duration = Duration::from_secs(2);

/// The streams of a program that reads nothing, and a wait for the last of what it writes.
pub fn show_live(editor: &Editor) -> io::Result<(Stdio, impl Future<Output = ()> + use<>)> {
    let open = |stream| -> io::Result<_> {
        let (reader, writer) = io::pipe()?;
        let reader = pipe::Receiver::from_owned_fd(reader.into())?;
        Ok((writer, tokio::spawn(forward(reader, stream, editor.clone()))))
    };
    let ((stdout, first), (stderr, second)) = (open("stdout")?, open("stderr")?);
    let stdio = [Some(File::open("/dev/null")?.into()), Some(stdout.into()), Some(stderr.into())];
    Ok((stdio, async {
        drop(tokio::time::timeout(LAST_BYTES_TIME, async { (first.await, second.await) }).await)
    }))
}

async fn forward(mut pipe: pipe::Receiver, stream: &'static str, editor: Editor) {
    let (mut unsent, mut sent) = (Vec::with_capacity(64 << 10), 0);
    while sent < MAX_SHOWN_BYTES {
        let has_ended = !pipe.read_buf(&mut unsent).await.is_ok_and(|bytes| bytes > 0);
        // A read may end inside a character.
        let broken = unsent.utf8_chunks().last().map_or(0, |chunk| chunk.invalid().len());
        let whole = unsent.len() - if has_ended { 0 } else { broken };
        if whole > 0 {
            let output = String::from_utf8_lossy(&unsent[..whole]);
            editor.event("output", json!({"category": stream, "output": output}));
        }
        if has_ended {
            return;
        }
        sent += unsent.drain(..whole).len();
    }
    editor.say(format_args!("\nThe rest of {stream} is not shown. `output` pages through it."));
    let _ = tokio::io::copy(&mut pipe, &mut tokio::io::sink()).await;
}

/// The end of what a trace's run wrote.
pub fn show_recorded(session: &Session, editor: &Editor) {
    let first = session.run_output(0..0).map_or(0, |lines| lines.total.saturating_sub(MAX_SHOWN_LINES));
    if first > 0 {
        editor.say("This is the end of the run's output. `output` pages through all of it.");
    }
    for line in session.run_output(first..usize::MAX).into_iter().flat_map(|lines| lines.items) {
        editor.event("output", json!({"category": line.stream, "output": line.text + "\n"}));
    }
}
