//! The Debug Adapter Protocol: an editor's view of one session.
//!
//! One thread reads requests, and answers at once those that must not wait (`jobs`). The `adapter` takes the rest in
//! order. Once its target is open it has a `debuggee`, to which most other files add methods.

mod adapter;
mod breakpoints;
mod console;
mod debuggee;
mod editor;
mod first_stop;
mod jobs;
mod launch;
mod log_points;
mod machine;
mod moves;
mod program_output;
mod shared_cursor;
mod sources;
mod variables;
mod wire;

use std::io::{self, BufRead, BufReader};
use std::time::Duration;

use tokio::sync::mpsc::{UnboundedSender, unbounded_channel};

use crate::interruptions::Interruptions;
use crate::stdio::take_standard_streams;
use adapter::Adapter;
use editor::{Editor, Request};
use jobs::{Job, Jobs};
pub use launch::{Plan, Planner};

/// Once the editor has gone, work that does not heed its cancellation is dropped after this long.
const CLOSING_TIME: Duration = Duration::from_secs(10);

/// Serves the editor on stdin and stdout, until it disconnects or closes stdin.
pub async fn serve_stdio(planner: Planner) -> io::Result<()> {
    let mut interruptions = Interruptions::new()?;
    let (input, output) = take_standard_streams()?;
    let (editor, writer) = Editor::on(output);
    let jobs = Jobs::new(editor.clone());
    let (queue, requests) = unbounded_channel();
    let reader = (editor.clone(), jobs.clone(), queue.clone());
    std::thread::spawn(move || read_requests(BufReader::new(input), reader));
    let give_up = async {
        tokio::select! {
            _ = interruptions.next() => {
                jobs.close();
                let _ = queue.send(None);
            }
            () = jobs.closed() => {}
        }
        tokio::time::sleep(CLOSING_TIME).await;
    };
    tokio::select! {
        () = Adapter::new(editor.clone(), jobs.clone(), planner).serve(requests) => {}
        () = jobs.show_progress() => {}
        () = give_up => {}
    }
    editor.hang_up();
    // An editor that has stopped reading must not hold the exit up for ever.
    let _ = tokio::time::timeout(CLOSING_TIME, writer).await;
    Ok(())
}

/// A request with its job, or `None` when there will be no more.
type Queued = Option<(Request, Job)>;

fn read_requests(mut input: impl BufRead, (editor, jobs, queue): (Editor, Jobs, UnboundedSender<Queued>)) {
    while let Some(content) = wire::read_message(&mut input, |why| editor.warn(why)) {
        match Request::parse(&content) {
            Ok(request) => jobs.admit(request).into_iter().for_each(|queued| drop(queue.send(Some(queued)))),
            Err(why) => editor.warn(why),
        }
    }
    jobs.close();
    let _ = queue.send(None);
}
