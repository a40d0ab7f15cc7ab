//! The operations that remember and tell.

use super::from;
use crate::session::{Narration, Operation};

pub fn memories() -> Vec<Operation> {
    vec![
        operation! {
            /// Names the position, and saves that with the trace.
            "mark", "NAME [NOTE]",
            |session, name: String, note: Option<String>| session.mark(&name, note.as_deref())
        },
        operation! {
            /// Marks the position with a claim that an expression has a `--value`, by default its own, and checks it.
            "claim", "NAME EXPR",
            |session, name: String, expr: String, value: Option<String>, note: Option<String>,
                frame: Option<usize>, thread: Option<u32>|
                session.claim(&name, &expr, value.as_deref(), note.as_deref(), from(frame, thread)).await
        },
        operation! {
            /// Replays the claims of the marks, and after `report` those of the report, and says which hold.
            "verify", "",
            |session| session.verify_known().await
        },
        operation! {
            /// Lists the marks.
            "marks", "",
            |session| session.marks()
        },
        operation! {
            /// Deletes a mark.
            "unmark", "NAME",
            |session, name: String| session.unmark(&name)
        },
        operation! {
            /// Gives a mark another name.
            "rename_mark", "NAME NEW_NAME",
            |session, name: String, new_name: String| session.rename_mark(&name, &new_name)
        },
        operation! {
            /// Gives the story so far: a sentence for each operation.
            "narration", "",
            |session| Ok(Narration { lines: session.narration.clone() })
        },
        operation! {
            /// Investigates the run, and gives its root cause with the evidence.
            "report", "",
            |session| session.report().await
        },
    ]
}
