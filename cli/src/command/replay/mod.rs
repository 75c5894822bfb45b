//! `rollbook replay`

mod live;
mod redrive;
mod text;

use rollbook_replay::{Options, Report};
use rollbook_runtime::config::parse_override;
use rollbook_trace::{Stats, Trace};
use serde_json::json;

use super::diff::IgnoreOptions;
use crate::failure::Result;
use crate::{App, Status, sessions};

const INTERRUPTED: &str = "the replay was interrupted, so there is no verdict";

#[derive(clap::Args)]
#[command(group(clap::ArgGroup::new("really").args(["live_tools", "redrive", "command"])))]
#[command(group(clap::ArgGroup::new("in_a_copy").args(["live_tools", "redrive"])))]
#[command(mut_group("IgnoreOptions", |group| group.requires("really")))]
pub(crate) struct Arguments {
    #[command(flatten)]
    session: sessions::SessionArgument,
    /// Stop after this event, and print the state there
    #[arg(long, value_name = "EVENT")]
    until: Option<String>,
    /// Replay with one setting changed, and show where that first matters
    #[arg(short = 'c', long = "config", value_name = "KEY=VALUE")]
    overrides: Vec<String>,
    /// Replay with this build's prompts and tool schemas in place of the recorded ones
    #[arg(long)]
    latest: bool,
    /// Run the recorded commands and patches again, sandboxed, in a scratch copy of the starting files
    #[arg(long, conflicts_with_all = ["latest", "overrides"])]
    live_tools: bool,
    /// Run the session's own agent again on the recorded prompts and answers, sandboxed, in a copy of the current folder
    #[arg(long, conflicts_with_all = ["latest", "overrides"])]
    redrive: bool,
    /// With --live-tools or --redrive, start from a copy of this folder
    #[arg(long, value_name = "DIR", requires = "in_a_copy")]
    workspace: Option<std::path::PathBuf>,
    /// Print JSON
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    ignoring: IgnoreOptions,
    #[command(flatten)]
    agent: redrive::AgentOptions,
    #[command(flatten)]
    client: super::serve::drive::ClientOptions,
}

impl Arguments {
    fn changes_setup(&self) -> bool {
        self.latest || !self.overrides.is_empty()
    }
}

#[derive(serde::Serialize)]
struct Document<'a> {
    #[serde(flatten)]
    report: &'a Report,
    #[serde(skip_serializing_if = "Option::is_none")]
    state: Option<serde_json::Value>,
}

pub(super) fn run(app: &mut App, arguments: &Arguments) -> Result<Status> {
    let whole = arguments.session.read(app)?;
    sessions::warn_of_flaws(app, &whole);
    if arguments.client.has_command() {
        let normalisers = arguments.ignoring.normalisers(app)?;
        return arguments.client.run(app, &arguments.session, whole, normalisers, arguments.json);
    }
    let mut options = Options::default();
    options.latest = arguments.latest;
    options.until = arguments.until.as_ref().map(|event| whole.locate(event).map(|record| record.seq)).transpose()?;
    if arguments.redrive {
        return redrive::run(app, options.until.map(|until| whole.until(until)).unwrap_or(whole), arguments);
    }
    if arguments.live_tools {
        return live::run(app, &whole, arguments, options.until);
    }
    for text in &arguments.overrides {
        options.overrides.extend(parse_override(text)?.into_iter().map(|(key, value)| (key.join("."), json!(value))));
    }
    let report = rollbook_replay::replay(&whole, &options)?;
    let stopped = options.until.map(|until| whole.until(until));
    let trace = stopped.as_ref().unwrap_or(&whole);
    if arguments.json {
        app.out.json(&Document { report: &report, state: stopped.as_ref().map(state) });
    } else {
        text::print(&mut app.out, arguments, &report, trace);
    }
    Ok(report.ok.into())
}

/// The state of a session that was cut short, for JSON.
fn state(trace: &Trace) -> serde_json::Value {
    let session = trace.session();
    let open_calls: Vec<_> =
        session.calls.values().filter(|call| call.life.end.is_none()).map(|call| &call.call_id).collect();
    let open_requests: Vec<_> =
        session.inferences.values().filter(|it| it.life.end.is_none()).map(|it| it.number).collect();
    let Stats { tokens, shortfalls, .. } = trace.stats();
    json!({
        "event": session.life.end, "turn": session.final_turn().map(|turn| turn.number),
        "context_items": session.root().map(|root| root.context.len()),
        "open_requests": open_requests, "open_calls": open_calls, "tokens": tokens,
        "lower_bound": !shortfalls.is_empty(), "not_recorded": Vec::from_iter(shortfalls.iter()),
    })
}
