//! The tools that run a turn. A session is open only while its turn runs, as with `rollbook run`.

use rmcp::RoleServer;
use rmcp::model::{CallToolResult, ProgressNotificationParam};
use rmcp::service::RequestContext;
use rollbook_report::text::one_line;
use rollbook_runtime::config::Config;
use rollbook_runtime::{Agent, Progress, Thread, TurnResult};
use rollbook_trace::Store;
use rollbook_trace::event::Outcome;
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::json;

use super::PAGE_BYTES;
use crate::agent::Options;
use crate::failure::{Failure, Result};
use crate::telemetry::Telemetry;

/// A call of one of these tools. Clients are sent the doc comments of the variants and fields as descriptions.
#[derive(Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase", deny_unknown_fields)]
pub(super) enum TurnCall {
    /// Starts a coding agent in the server's folder, and waits for its answer. It may run commands and edit files.
    Run {
        /// What the agent is to do
        prompt: String,
    },
    /// Gives an earlier thread another prompt, and waits for its answer.
    Continue {
        /// The id that `run` returned
        thread_id: String,
        /// What the agent is to do
        prompt: String,
    },
}

pub(super) struct Threads {
    /// The agent, or why there is none. Sessions can be read without a provider, so the server starts either way.
    agent: Result<Agent, String>,
    store: Store,
    telemetry: Telemetry,
}

fn error_text(failure: impl Into<Failure>) -> String {
    failure.into().to_string()
}

impl Threads {
    pub(super) fn new(store: &Store, options: &Options, config: &Config) -> Self {
        let agent = options.agent(store.home(), store.clone(), config).map_err(error_text);
        Self { agent, store: store.clone(), telemetry: Telemetry::start(&config.otel, store) }
    }

    pub(super) async fn turn(
        &self,
        call: TurnCall,
        context: &RequestContext<RoleServer>,
    ) -> Result<CallToolResult, String> {
        let agent = self.agent.as_ref()?;
        let (thread, prompt) = match call {
            TurnCall::Run { prompt } => (agent.start_thread().await, prompt),
            TurnCall::Continue { thread_id, prompt } => {
                (agent.resume_thread(&self.store.find(&thread_id).map_err(error_text)?.id()).await, prompt)
            }
        };
        let mut thread = thread.map_err(error_text)?;
        let id = thread.id().to_owned();
        let result = drive(&mut thread, &prompt, context).await;
        let closed = tokio::task::spawn_blocking(move || thread.close()).await;
        self.telemetry.turn_ended(&id);
        closed.map_err(|error| error.to_string())?.map_err(error_text)?;
        Ok(report(&id, result.map_err(error_text)?))
    }
}

/// Runs the turn, reports progress if the client asked for that, and interrupts the turn if the call is cancelled.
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
            Some(Progress::Retrying { error, delay_ms, .. }) => {
                format!("retrying: {}; waiting {} s", error.kind.describe(), delay_ms.div_ceil(1000))
            }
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
            // If the client has gone, the server stops anyway.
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
