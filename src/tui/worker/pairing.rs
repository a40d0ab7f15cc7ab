//! Shows what an agent does, follows it or not, and takes its moves back.

use raconteur_core::Result;
use raconteur_session::{Place, Session, SessionError};
use tokio::sync::mpsc::UnboundedSender;

use crate::pairing::{AgentNews, Host};
use crate::tui::jobs::Update;
use crate::tui::view_model::Agent;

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

    /// Gives what the agent said, for the status line.
    pub async fn hear_agent(&mut self, session: &mut Session, news: AgentNews) -> Result<Option<String>> {
        let AgentNews { place, moved, sentence } = news;
        self.agent = Some(place.clone());
        if moved && self.host()?.is_following() {
            self.go_to_agent(session, &place).await?;
        }
        // The ticks of another process lead nowhere in this one.
        let here = session.place();
        let tick = if here.program == place.program { place.tick } else { here.tick };
        let Some(sentence) = sentence.map(|sentence| format!("Agent: {sentence}")) else { return Ok(None) };
        session.narrate(tick, &sentence);
        Ok(Some(sentence))
    }

    pub async fn toggle_following(&mut self, session: &mut Session) -> Result<&'static str> {
        let host = self.host()?;
        let follows = !host.is_following();
        host.set_following(follows);
        match (follows, self.agent.clone()) {
            (true, Some(place)) => self.go_to_agent(session, &place).await.map(|()| "You follow the agent."),
            (true, None) => Ok("You will follow an agent that joins with `raconteur mcp --join`."),
            (false, _) => Ok("You and the agent now move apart."),
        }
    }

    pub async fn undo_agents_move(&mut self, session: &mut Session) -> Result<String> {
        let Some(place) = self.before_moves.last().cloned() else {
            return Ok("No agent has moved the cursor.".into());
        };
        session.go_to(&place).await?;
        self.before_moves.pop();
        let sentence = format!("Undid the agent's move, back to {} (tick {}).", place.site, place.tick);
        session.narrate(place.tick, &sentence);
        Ok(sentence)
    }

    async fn go_to_agent(&mut self, session: &mut Session, place: &Place) -> Result<()> {
        let left = session.place();
        if left != *place {
            if let Err(error) = session.go_to(place).await {
                self.host()?.call_agent_back();
                return Err(error);
            }
            self.before_moves.push(left);
            self.host()?.show_agents_move(session.place());
        }
        Ok(())
    }
}
