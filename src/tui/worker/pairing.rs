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
    outbox: UnboundedSender<Update>,
    /// Where the agent was last heard of.
    agent: Option<Place>,
    /// Where the cursor was before each of the agent's moves.
    before_moves: Vec<Place>,
}

impl Pairing {
    pub fn open(session: &Session, outbox: UnboundedSender<Update>) -> Pairing {
        let inbound = outbox.clone();
        let host = Host::open(session, move |news| drop(inbound.send(Update::Agent(news))));
        Pairing { host, outbox, agent: None, before_moves: Vec::new() }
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

    fn say(&self, sentence: String) {
        let _ = self.outbox.send(Update::Said(sentence));
    }

    pub async fn hear_agent(&mut self, session: &mut Session, news: AgentNews) -> Result<()> {
        let AgentNews { place, moved, sentence } = news;
        self.agent = Some(place.clone());
        if moved && self.host()?.is_following() {
            self.go_to_agent(session, &place).await?;
        }
        if let Some(sentence) = sentence {
            // The ticks of another process lead nowhere in this one.
            let here = session.place();
            let tick = if here.program == place.program { place.tick } else { here.tick };
            session.narrate(tick, format!("Agent: {sentence}"));
            self.say(format!("Agent: {sentence}"));
        }
        Ok(())
    }

    pub async fn toggle_following(&mut self, session: &mut Session) -> Result<()> {
        let host = self.host()?;
        let follows = !host.is_following();
        host.set_following(follows);
        let said = match (follows, self.agent.clone()) {
            (true, Some(place)) => {
                self.go_to_agent(session, &place).await.map(|()| "You follow the agent.")?
            }
            (true, None) => "You will follow an agent that joins with `raconteur mcp --join`.",
            (false, _) => "You and the agent now move apart.",
        };
        self.say(said.into());
        Ok(())
    }

    pub async fn undo_agents_move(&mut self, session: &mut Session) -> Result<()> {
        let Some(place) = self.before_moves.last().cloned() else {
            self.say("No agent has moved the cursor.".into());
            return Ok(());
        };
        session.go_to(&place).await?;
        self.before_moves.pop();
        let sentence = format!("Undid the agent's move, back to {} (tick {}).", place.site, place.tick);
        session.narrate(place.tick, &sentence);
        self.say(sentence);
        Ok(())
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
