//! Asks `why`, for a new tree or for one of its nodes.

use raconteur_core::Result;
use raconteur_session::{Direction, SeekTarget, SessionError, Viewpoint};

use super::SessionWorker;
use crate::tui::jobs::{Update, WhySubject};
use crate::tui::why_tree::WhyTree;

impl SessionWorker {
    /// For a character of the output, it also goes to where that was printed.
    pub(super) async fn why(&mut self, subject: WhySubject) -> Result<()> {
        let (session, here) = (&mut self.session, Viewpoint::default());
        let tree = match subject {
            WhySubject::Line => WhyTree::new(session.why(None, here).await?, None),
            WhySubject::OtherLine(path, line) => {
                let earlier = session.line_run(&path.to_string_lossy(), line, Direction::Backward).await?;
                let tick = match earlier {
                    Some(tick) => Some(tick),
                    None => session.line_run(&path.to_string_lossy(), line, Direction::Forward).await?,
                };
                let tick = tick.ok_or_else(|| SessionError::Invalid(format!("line {line} never ran")))?;
                session.seek(&SeekTarget::Tick(tick)).await?;
                WhyTree::new(session.why(None, here).await?, None)
            }
            WhySubject::Value(expression) => {
                let why = session.why(Some(&expression), here).await?;
                WhyTree::new(why, Some((expression, session.position().tick)))
            }
            WhySubject::Printed { line, byte } => {
                self.seek_printed(line).await?;
                WhyTree::new(self.session.why_printed(line, byte).await?, None)
            }
        };
        // Going to another process clears the tree, so that comes first.
        self.send_position().await?;
        self.send(Update::Performed("why".into()));
        self.send(Update::Why(tree));
        Ok(())
    }

    pub(super) async fn unfold(&mut self, index: usize, id: String, goes_there: bool) -> Result<()> {
        let why = self.session.why(Some(&id), Viewpoint::default()).await?;
        if goes_there {
            self.session.seek(&SeekTarget::Tick(why.tick)).await?;
        }
        self.send(Update::Unfolded(index, id, why.into()));
        Ok(())
    }
}
