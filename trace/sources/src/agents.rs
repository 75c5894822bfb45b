//! The table of agents, and the questions that are asked of all of them.
//!
//! A proxy's recording or an ATIF trajectory does not say whose tools it has. So a tool is looked up by its name, in
//! any letter case, among the tools of every agent.

use rollbook_core::ToolCall;
use rollbook_core::json::Object;

use crate::agent::Agent;
use crate::launch::{Launch, Launcher};
use crate::purpose::{Client, RequestLabels, RequestOutline};
use crate::tool::{FileEdit, ToolKind, Tools};
use crate::{
    atif, claude, codex, copilot, flat, gemini, inspect, messages, mini_swe, opencode, otlp, pi, qwen, vcr, yaml,
};

/// Every agent and format. The first that recognises a file, or a call's edits, gets it.
pub static AGENTS: &[Agent] = &[
    // A recording may quote any other format.
    yaml::AGENT,
    flat::AGENT,
    // Its files would pass for Claude Code's.
    qwen::AGENT,
    claude::AGENT,
    pi::AGENT,
    // An export would be parsed whole, only to find that it is no trajectory.
    opencode::AGENT,
    otlp::AGENT,
    inspect::AGENT,
    mini_swe::AGENT,
    atif::AGENT,
    codex::AGENT,
    claude::STREAM,
    codex::STREAM,
    copilot::AGENT,
    gemini::AGENT,
    vcr::AGENT,
    // Many of the other formats have lists of messages in them.
    messages::AGENT,
];

impl Agent {
    /// The agent that has this name in a session's first event.
    pub fn by_name(name: &str) -> Option<&'static Self> {
        AGENTS.iter().find(|agent| agent.name == name)
    }

    /// The tools that the agent of this name is known to have, each with the argument that says what it works on.
    pub fn tools_of(name: &str) -> impl Iterator<Item = (&'static str, Option<&'static str>)> {
        // Rollbook's own tools have the names of Codex's.
        let agent = Self::by_name(if name == "rollbook" { codex::AGENT.name } else { name });
        let rows = agent.into_iter().flat_map(|agent| agent.tools);
        rows.flat_map(|row| row.names.iter().map(|name| (*name, row.subject)))
    }

    /// The members of a request in which some agent gives an id of its own.
    pub(crate) fn id_members() -> impl Iterator<Item = &'static str> {
        AGENTS.iter().flat_map(|agent| agent.variation.id_members).copied()
    }

    /// Whether some agent has a tool of exactly this name.
    pub fn any_has_tool(name: &str) -> bool {
        tools_named(name).any(|tools| tools.names.contains(&name))
    }
}

impl RequestOutline<'_> {
    /// The agent that sent it, if that is one that Rollbook knows.
    pub fn sender(&self) -> Option<(&'static Agent, &'static Client)> {
        AGENTS.iter().find_map(|agent| Some((agent, agent.client.as_ref().filter(|client| client.sent(self))?)))
    }

    /// What it says about itself, by the rules of the agent that sent it.
    pub fn labels(&self) -> RequestLabels {
        self.sender().map_or(&Client::UNKNOWN, |(_, client)| client).labels(self)
    }
}

impl Launch {
    /// The agent that this command runs, if it is one that Rollbook knows.
    pub fn agent(&self) -> Option<(&'static Agent, &'static Launcher)> {
        AGENTS.iter().find_map(|agent| Some((agent, agent.launcher.as_ref().filter(|it| it.is_run_by(self))?)))
    }

    /// The agents whose launchers must change this command: the one that it runs, or else any that it may wrap.
    pub fn launchers(&self) -> Vec<(&'static Agent, &'static Launcher)> {
        let launchers = AGENTS.iter().filter_map(|agent| Some((agent, agent.launcher.as_ref()?)));
        self.agent().map_or_else(|| launchers.filter(|(_, it)| it.is_set_up_in(self)).collect(), |agent| vec![agent])
    }
}

fn tools_named(name: &str) -> impl Iterator<Item = &'static Tools> {
    let tools = AGENTS.iter().flat_map(|agent| agent.tools);
    tools.filter(move |tools| tools.names.iter().any(|known| known.eq_ignore_ascii_case(name)))
}

impl ToolKind {
    pub fn of(name: &str) -> Self {
        tools_named(name).next().map_or(Self::Other, |tools| tools.kind)
    }
}

/// Whether a call with the arguments `input` asks to leave its command running.
pub fn runs_in_background(input: &str) -> bool {
    Object::parse(input.as_bytes()).is_some_and(|arguments| arguments.flag(claude::IN_BACKGROUND) == Some(true))
}

/// The edits that a call with the arguments `input` asks for.
pub fn file_edits(input: &str) -> Vec<FileEdit> {
    let mut unnamed = Vec::new();
    for edits in AGENTS.iter().map(|agent| (agent.edits)(input)) {
        // Several agents call a file's content by one name, and each has its own for the path.
        if edits.iter().any(|edit| !edit.path.is_empty()) {
            return edits;
        }
        unnamed = if unnamed.is_empty() { edits } else { unnamed };
    }
    unnamed
}

/// What a call asks for: its command, its file or files, a sub-agent's task, or else all its arguments.
pub fn call_subject(call: &ToolCall) -> String {
    let arguments = Object::parse(call.input.as_bytes()).unwrap_or_default();
    let mut keys = tools_named(&call.name).filter_map(|tools| tools.subject).chain([atif::KEYSTROKES]);
    let patched_files = || {
        let edits = (ToolKind::of(&call.name) == ToolKind::Patch).then(|| file_edits(&call.input))?;
        (!edits.is_empty()).then(|| edits.into_iter().map(|edit| edit.path).collect::<Vec<_>>().join(", "))
    };
    let named = call.command().or_else(|| keys.find_map(|key| arguments.string(key)));
    // A tool that takes raw text gets it in this one argument, where a provider has only functions.
    let raw_text = || arguments.string("input").filter(|_| arguments.members().count() == 1);
    named.or_else(patched_files).or_else(raw_text).unwrap_or_else(|| call.input.clone())
}
