//! Asks `why`, for a new tree or for one of its nodes.

use raconteur_core::Result;
use raconteur_session::{Direction, SeekTarget, SessionError, Viewpoint};

use super::{OUTPUT_PAGE, SessionWorker};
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
                let own = self.own_number(line)?;
                WhyTree::new(self.session.why_printed(own, byte).await?, None)
            }
        };
        // Going to another process clears the tree, so that comes first.
        self.send_position().await?;
        self.send(Update::Performed("why".into()));
        self.send(Update::Why(tree));
        Ok(())
    }

    /// The number in this process's output of a line of the whole run's.
    fn own_number(&self, line: usize) -> Result<usize> {
        let program = self.session.place().program;
        let mut own = 0;
        for first in (0..line).step_by(OUTPUT_PAGE) {
            let earlier = self.session.run_output(first..line.min(first + OUTPUT_PAGE))?.items;
            own += earlier.iter().filter(|other| other.program == program).count();
        }
        Ok(own)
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
