//! The tools that run a turn. A session is open only while its turn runs, as with `rollbook run`.

use rmcp::RoleServer;
use rmcp::model::{CallToolResult, JsonObject, ProgressNotificationParam};
use rmcp::service::RequestContext;
use rollbook_report::text::one_line;
use rollbook_runtime::config::Config;
use rollbook_runtime::{Agent, Progress, Thread, TurnResult};
use rollbook_trace::Store;
use rollbook_trace::event::Outcome;
use serde_json::{Value, json};

use super::tool::Kind::Required;
use super::tool::{PAGE_BYTES, Parameter, Tool};
use crate::agent::Options;
use crate::failure::{Failure, Result};
use crate::telemetry::Telemetry;

const PROMPT: Parameter = Parameter("prompt", Required, "What the agent is to do");

pub(super) static TOOLS: [Tool; 2] = [
    Tool {
        name: "run",
        about: "Starts a coding agent in the server's folder, and waits for its answer. It may run commands and edit files.",
        only_reads: false,
        parameters: &[PROMPT],
    },
    Tool {
        name: "continue",
        about: "Gives an earlier thread another prompt, and waits for its answer.",
        only_reads: false,
        parameters: &[Parameter("thread_id", Required, "The id that `run` returned"), PROMPT],
    },
];

pub(super) struct Threads {
    /// Or why there is none. Sessions can be read without a provider, so that does not stop the server.
    agent: Result<Agent, String>,
    store: Store,
    telemetry: Telemetry,
}

fn text(failure: impl Into<Failure>) -> String {
    failure.into().to_string()
}

impl Threads {
    pub(super) fn new(store: &Store, options: &Options, config: &Config) -> Self {
        let agent = options.agent(store.home(), store.clone(), config).map_err(text);
        Self { agent, store: store.clone(), telemetry: Telemetry::start(&config.otel, store) }
    }

    pub(super) async fn turn(
        &self,
        arguments: &JsonObject,
        context: &RequestContext<RoleServer>,
    ) -> Result<CallToolResult, String> {
        let agent = self.agent.as_ref()?;
        let argument = |name| arguments.get(name).and_then(Value::as_str);
        let thread = match argument("thread_id") {
            Some(id) => agent.resume_thread(&self.store.find(id).map_err(text)?.id()).await,
            None => agent.start_thread().await,
        };
        let mut thread = thread.map_err(text)?;
        let id = thread.id().to_owned();
        let prompt = argument("prompt").unwrap_or_default();
        let result = drive(&mut thread, prompt, context).await;
        let closed = tokio::task::spawn_blocking(move || thread.close()).await;
        self.telemetry.turn_ended(&id);
        closed.map_err(|error| error.to_string())?.map_err(text)?;
        Ok(report(&id, result.map_err(text)?))
    }
}

/// Runs the turn, tells a client that asked what it is doing, and interrupts it if the call is cancelled.
async fn drive(
    thread: &mut Thread,
    prompt: &str,
    context: &RequestContext<RoleServer>,
) -> Result<(TurnResult, Vec<String>)> {
    let control = thread.control();
    let token = context.meta.get_progress_token();
    let mut turn = thread.run_streamed(prompt);
    let mut warnings = Vec::new();
    let mut steps = 0.0;
    let mut is_cancelled = false;
    loop {
        let progress = tokio::select! {
            progress = turn.next() => progress,
            () = context.ct.cancelled(), if !is_cancelled => {
                is_cancelled = true;
                control.interrupt();
                continue;
            }
        };
        let message = match progress {
            None => return Ok((turn.finish().await?, warnings)),
            Some(Progress::CallStarted(call)) => call.command.unwrap_or(call.tool),
            Some(Progress::Message(text)) => text,
            Some(Progress::Retrying { error, .. }) => format!("retrying: {}", error.kind.describe()),
            Some(Progress::Warning { message: warning, .. }) => {
                warnings.push(one_line(&warning));
                warning
            }
            Some(_) => continue,
        };
        if let Some(token) = token.clone().filter(|_| !is_cancelled) {
            steps += 1.0;
            let mut notice = ProgressNotificationParam::new(token, steps);
            notice.message = Some(one_line(&message));
            // A client that has gone ends the server.
            let _ = context.peer.notify_progress(notice).await;
        }
    }
}

fn report(id: &str, (result, mut warnings): (TurnResult, Vec<String>)) -> CallToolResult {
    const MAX_WARNINGS: usize = 5;
    warnings.truncate(MAX_WARNINGS);
    let answer = result.answer.map(|answer| match answer.floor_char_boundary(PAGE_BYTES) {
        end if end < answer.len() => {
            format!("{}\n[The answer goes on. `show` with `full` has all of it.]", &answer[..end])
        }
        _ => answer,
    });
    let error = result.error.map(|error| format!("{}: {}", error.kind.describe(), one_line(&error.message)));
    let report = json!({
        "thread_id": id, "outcome": result.outcome, "answer": answer, "error": error,
        "usage": result.usage, "warnings": warnings,
    });
    if result.outcome == Outcome::Completed {
        CallToolResult::structured(report)
    } else {
        CallToolResult::structured_error(report)
    }
}
