//! Running the agent that wrote a session again, on the session's own prompts and answers.
//!
//! The agent is the one on PATH. It gets a throwaway home, a scratch copy of a folder at the recorded path, and a
//! network that holds only the server of the answers. Its tools really run there, and what they return is compared.

mod error;
mod installation;
mod run;
mod setup;

use std::collections::BTreeMap;
use std::sync::Arc;

use rollbook_sources::Agent;
use rollbook_sources::purpose::Client;
use rollbook_sources::redrive::Redriver;
use rollbook_trace::event::{Gap, Outcome};
use rollbook_trace::{Session, Trace};
use serde::Serialize;

pub use self::error::Error;
use self::installation::Installation;
use self::run::Runner;
pub use self::setup::Options;
use crate::http::serve::turns::TurnPlayback;
use crate::http::{Listener, Server};
use crate::{Divergence, Mode};

/// The result of running the agent again.
#[derive(Debug, Clone, PartialEq, Serialize)]
#[non_exhaustive]
pub struct Report {
    /// Whether the agent sent every recorded request, with the recorded results, and no other.
    pub ok: bool,
    /// How many recorded requests were answered.
    pub requests: u32,
    /// How the session's last turn ended.
    pub outcome: Outcome,
    /// The first departure.
    pub divergence: Option<Divergence>,
    /// Always [`Mode::Redriven`].
    pub mode: Mode,
    /// The session's id.
    pub session: String,
    /// How many requests the session's turns have.
    pub recorded: u32,
    /// How many prompts the agent was given.
    pub turns: u32,
    /// The agent that ran.
    pub agent: AgentReport,
    /// How many requests of each kind got a harmless answer, since no session records them.
    pub side_requests: BTreeMap<&'static str, u32>,
    /// The routes that got a 404.
    pub unknown_routes: Vec<String>,
    /// A phrase for each thing that `ok` says nothing about.
    pub not_compared: Vec<String>,
    /// The end of what the agent printed, if it hung or exited at the wrong time.
    pub last_output: Option<String>,
}

/// Which agent ran.
#[derive(Debug, Clone, PartialEq, Serialize)]
#[non_exhaustive]
pub struct AgentReport {
    /// Its name, as `--agent` takes it.
    pub name: &'static str,
    /// Its name for a person to read.
    pub title: &'static str,
    /// Where it was found.
    pub program: String,
    /// The version that wrote the session, if the session says.
    pub recorded_version: Option<String>,
    /// The version that ran, if it told.
    pub version: Option<String>,
}

/// Runs the agent of `trace` again, up to its first departure. It needs a tokio runtime.
///
/// # Errors
/// If the session is not of an agent that can be run, that agent is not installed, or it cannot be confined here.
pub async fn replay(trace: Trace, options: &Options) -> Result<Report, Error> {
    let (agent, redriver) = agent_of(trace.session())?;
    let limits = (redriver.limits)(trace.session(), &|payload| trace.text(payload));
    let client = agent.client.as_ref().unwrap_or(&Client::UNKNOWN);
    let normalisers = options.normalisers.clone();
    let playback =
        Arc::new(TurnPlayback::new(trace, normalisers, (redriver, client), &limits, options.is_whole_project())?);
    if playback.prompts.is_empty() {
        return Err(Error::NoPrompt);
    }
    let session = playback.trace().session();
    let recorded_version = Some(session.version.clone()).filter(|version| !version.is_empty());
    let installation = Installation::find(redriver.program, options.variable("PATH"), options.home.as_deref());
    let installation = installation.ok_or_else(|| Error::NotInstalled {
        title: agent.title,
        program: redriver.program,
        package: redriver.package,
        version: recorded_version.clone().filter(|it| run::version_in(it).as_ref() == Some(it)),
    })?;

    let guest = setup::guest(session, options, redriver, &installation, &limits)?;
    let listener = Listener::from_std(guest.listen()?)?;
    let headless = setup::configure(playback.trace(), options, redriver, &limits, &guest, &listener.origin())?;
    let server = Server::turns(playback.clone());
    let serving = server.run(listener);
    let runner = Runner { guest, installation: &installation, headless, playback: &playback, server: &server, options };
    let ran = tokio::select! {
        ran = runner.run() => ran,
        () = serving => unreachable!("the server takes requests for ever"),
    };

    let served = server.report();
    Ok(Report {
        ok: ran.divergence.is_none(),
        requests: served.requests,
        outcome: session.outcome(),
        divergence: ran.divergence,
        mode: Mode::Redriven,
        session: session.id.clone(),
        recorded: served.recorded,
        turns: ran.turns,
        agent: AgentReport {
            name: agent.name,
            title: agent.title,
            program: installation.found_at.display().to_string(),
            recorded_version,
            version: ran.version,
        },
        side_requests: playback.side_requests(),
        unknown_routes: served.unknown_routes,
        not_compared: playback.not_compared(),
        last_output: ran.last_output,
    })
}

fn agent_of(session: &Session) -> Result<(&'static Agent, &'static Redriver), Error> {
    let known = Agent::by_name(&session.agent).and_then(|agent| Some((agent, agent.redriver.as_ref()?)));
    match known {
        _ if session.behaviour.is_some() => Err(Error::OwnSession),
        _ if session.not_recorded.contains(&Gap::ToolRuns) => Err(Error::ProxyRecording),
        None => Err(Error::UnknownAgent { agent: session.agent.clone() }),
        Some(_) if session.not_recorded.contains(&Gap::SubAgents) => Err(Error::MissingSubAgents),
        Some(known) => Ok(known),
    }
}
