//! Shows what an agent does, follows it or not, and takes its moves back.

use raconteur_core::Result;
use raconteur_session::{Place, Session, SessionError};
use tokio::sync::mpsc::UnboundedSender;

use super::Worker;
use crate::pairing::{Host, News};
use crate::tui::facts::Agent;
use crate::tui::jobs::Update;

pub struct Pairing {
    /// Or why no agent can join.
    host: std::io::Result<Host>,
    /// Where the agent was last heard of.
    agent: Option<Place>,
    /// Where the cursor was before each of the agent's moves.
    before_moves: Vec<Place>,
}

impl Pairing {
    pub fn open(session: &Session, outbox: UnboundedSender<Update>) -> Pairing {
        let host = Host::open(session, move |news| drop(outbox.send(Update::Agent(news))));
        Pairing { host, agent: None, before_moves: Vec::new() }
    }

    pub fn show(&self, session: &Session) {
        self.host.iter().for_each(|host| host.show(session.place()));
    }

    pub fn agent(&self) -> Option<Agent> {
        let (host, place) = (self.host.as_ref().ok()?, self.agent.as_ref()?);
        Some(Agent { is_followed: host.is_following(), site: place.site.to_string() })
    }

    fn host(&self) -> Result<&Host> {
        self.host.as_ref().map_err(|why| SessionError::Invalid(format!("no agent can join: {why}")))
    }
}

impl Worker {
    pub(super) async fn hear_agent(&mut self, News { place, moved, sentence }: News) -> Result<()> {
        self.pairing.agent = Some(place.clone());
        if moved && self.pairing.host()?.is_following() {
            self.go_to_agent(&place).await?;
        }
        if let Some(sentence) = sentence {
            // The ticks of another process lead nowhere in this one.
            let here = self.session.place();
            let tick = if here.program == place.program { place.tick } else { here.tick };
            self.session.narrate(tick, format!("Agent: {sentence}"));
            self.send(Update::Said(format!("Agent: {sentence}")));
        }
        Ok(())
    }

    pub(super) async fn toggle_following(&mut self) -> Result<()> {
        let host = self.pairing.host()?;
        let follows = !host.is_following();
        host.set_following(follows);
        let said = match (follows, self.pairing.agent.clone()) {
            (true, Some(place)) => self.go_to_agent(&place).await.map(|()| "You follow the agent.")?,
            (true, None) => "You will follow an agent that joins with `raconteur mcp --join`.",
            (false, _) => "You and the agent now move apart.",
        };
        self.send(Update::Said(said.into()));
        Ok(())
    }

    pub(super) async fn undo_agents_move(&mut self) -> Result<()> {
        let Some(place) = self.pairing.before_moves.last().cloned() else {
            self.send(Update::Said("No agent has moved the cursor.".into()));
            return Ok(());
        };
        self.session.go_to(&place).await?;
        self.pairing.before_moves.pop();
        let sentence = format!("Undid the agent's move, back to {} (tick {}).", place.site, place.tick);
        self.session.narrate(place.tick, &sentence);
        self.send(Update::Said(sentence));
        Ok(())
    }

    async fn go_to_agent(&mut self, place: &Place) -> Result<()> {
        let left = self.session.place();
        if left != *place {
            if let Err(error) = self.session.go_to(place).await {
                self.pairing.host()?.call_agent_back();
                return Err(error);
            }
            self.pairing.before_moves.push(left);
            self.pairing.host()?.show_agents_move(self.session.place());
        }
        Ok(())
    }
}
