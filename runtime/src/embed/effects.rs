//! Carrying effects out on tokio.

use std::collections::BTreeMap;
use std::io::Write;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use rollbook_core::build;
use rollbook_machine::cell::{Pause, Wake};
use rollbook_machine::tool::Action;
use rollbook_machine::{Effect, Job, policy};
use rollbook_trace::event::{CallResult, CallStatus, Decider, Ending, Event, Scope};
use rollbook_trace::{ApprovalId, CallId, InferenceId, Payload};
use tokio::sync::oneshot;
use tokio::time::{sleep, timeout};

use super::commands::Commands;
use crate::cell::Engine;
use crate::driver::Report;
use crate::mcp::Servers;
use crate::process::Processes;
use crate::{ApprovalRequest, Approver, Consent, Incoming, Outgoing, Provider, Question, Tool, hook};

/// How long a response that is no longer wanted may take to end, which lets its connection be used again.
const LINGER: Duration = Duration::from_millis(100);
/// A response that goes on past this is taken to be broken.
const RESPONSE_BYTES: usize = 256 << 20;

/// Everything that effects need.
pub(super) struct Effects {
    pub(super) provider: Arc<dyn Provider>,
    pub(super) approver: Option<Arc<dyn Approver>>,
    pub(super) tools: Vec<Tool>,
    pub(super) processes: Processes,
    pub(super) commands: Commands,
    pub(super) servers: Servers,
    pub(super) cells: Mutex<BTreeMap<CallId, Engine>>,
    /// Where lasting approvals are saved.
    pub(super) rules_file: PathBuf,
    pub(super) report: Box<dyn Fn(Report) + Send + Sync>,
}

impl Effects {
    /// Carries `effect` out, until the other end of `cancel` is dropped.
    pub(super) async fn perform(self: Arc<Self>, effect: Effect, cancel: oneshot::Receiver<()>) {
        let cancel = async { drop(cancel.await) };
        match effect {
            Effect::Infer { inference, request, idle_timeout_ms } => {
                let lingered = async {
                    cancel.await;
                    sleep(LINGER).await;
                };
                if let Some(ending) =
                    unless(lingered, self.infer(inference, request, Duration::from_millis(idle_timeout_ms))).await
                {
                    (self.report)(Report::End { inference, ending });
                }
            }
            Effect::Pause { inference, delay_ms } => {
                if unless(cancel, sleep(Duration::from_millis(delay_ms))).await.is_some() {
                    (self.report)(Report::Due { inference });
                }
            }
            Effect::Timer { timer, delay_ms } => {
                if unless(cancel, sleep(Duration::from_millis(delay_ms))).await.is_some() {
                    (self.report)(Report::Fired { timer });
                }
            }
            Effect::Step { step, cell, wake } => {
                let pause = self.step(cell, *wake, cancel).await.into();
                (self.report)(Report::Paused { step, pause });
            }
            Effect::Hook { hook, job } => {
                let given = &self.commands.variables.unconfined;
                if let Some(result) = unless(cancel, hook::run(&job, &given.env, &given.masks)).await {
                    (self.report)(Report::Hooked { hook, result: result.into() });
                }
            }
            Effect::Ask { approval, request } => {
                // In a task of its own, so that an approver that panics refuses the call and does not hang the turn.
                let asking = tokio::spawn(self.clone().ask(approval, *request));
                let abort = asking.abort_handle();
                match unless(cancel, asking).await {
                    Some(Err(_)) => {
                        (self.report)(Report::Answered {
                            approval,
                            consent: Consent::Deny(Some("the approver failed".into())),
                            by: Decider::Program,
                        });
                    }
                    _ => abort.abort(),
                }
            }
            Effect::Run { call, job } => {
                let started = Instant::now();
                let running = tokio::spawn(self.clone().run(call, *job, cancel)).await;
                let mut result = running.unwrap_or_else(|_| CallResult::new(CallStatus::Failed, "The tool crashed."));
                result.duration_ms.get_or_insert(started.elapsed().as_millis() as u64);
                (self.report)(Report::Finished { call, result: result.into() });
            }
        }
    }

    /// The program of each cell that is between two steps.
    fn cells(&self) -> MutexGuard<'_, BTreeMap<CallId, Engine>> {
        self.cells.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Takes note of an event that is durable.
    pub(super) fn follow(&self, event: &Event) {
        match event {
            Event::TurnStarted { .. } => self.commands.begin_turn(),
            Event::ThreadClosed { thread, .. } => {
                self.commands.disown(*thread).into_iter().for_each(|number| self.processes.end(number));
            }
            _ => {}
        }
    }

    /// Lets go of what lasts only as long as the user's turn.
    pub(super) fn end_turn(&self) {
        self.cells().clear();
        self.commands.end_turn();
        self.processes.end_turn().map(Report::Warning).into_iter().for_each(&self.report);
    }

    async fn step(&self, cell: CallId, wake: Wake, cancel: impl Future<Output = ()>) -> Pause {
        let mut engine = self.cells().remove(&cell).unwrap_or_default();
        let stopper = engine.stopper();
        let running = tokio::task::spawn_blocking(move || (engine.step(&wake), engine));
        let Some(Ok((pause, engine))) = unless(cancel, running).await else {
            stopper.stop();
            return Pause::stopped();
        };
        if pause.end.is_none() {
            self.cells().insert(cell, engine);
        }
        pause
    }

    async fn infer(&self, inference: InferenceId, request: Outgoing, idle: Duration) -> Ending {
        let Incoming { status, headers, mut body } = match timeout(idle, self.provider.send(request)).await {
            Ok(Ok(incoming)) => incoming,
            Ok(Err(reason)) => return Ending::Broken(reason),
            Err(_) => return Ending::TimedOut,
        };
        (self.report)(Report::Head { inference, status, headers });
        // Counted here, since a provider may send faster than the driver logs, and reports wait in memory.
        let mut received = 0;
        while received <= RESPONSE_BYTES {
            match timeout(idle, body.chunk()).await {
                Ok(Ok(Some(bytes))) => {
                    received += bytes.len();
                    (self.report)(Report::Body { inference, bytes });
                }
                Ok(Ok(None)) => return Ending::Closed,
                Ok(Err(reason)) => return Ending::Broken(reason),
                Err(_) => return Ending::TimedOut,
            }
        }
        Ending::Broken(format!("the response went on past {} MiB", RESPONSE_BYTES >> 20))
    }

    async fn ask(self: Arc<Self>, approval: ApprovalId, request: ApprovalRequest) {
        let Some(approver) = &self.approver else {
            let subject = request.subject.lines().find(|line| *line != "*** Begin Patch").unwrap_or_default();
            let whose = request.agent.as_ref().map(|agent| format!(" to {agent}")).unwrap_or_default();
            (self.report)(Report::Warning(format!(
                "denied `{subject}`{whose}: it needs approval, because {}, and there is nobody to ask",
                request.reason
            )));
            let consent = Consent::Deny(Some("there is nobody to ask in this run.".into()));
            return (self.report)(Report::Answered { approval, consent, by: Decider::Program });
        };
        let rule = request.rule.as_ref().map(|prefix| policy::allow_rule_text(prefix, request.rule_keeps_sandbox));
        let consent = match (approver.approve(request).await, rule) {
            (Consent::Approve(Scope::Rule), Some(rule)) => {
                Consent::Approve(save_rule(&self.rules_file, &rule).map_or_else(
                    |error| {
                        (self.report)(Report::Warning(format!(
                            "cannot save the rule to {}: {error}",
                            self.rules_file.display()
                        )));
                        Scope::Session
                    },
                    |()| Scope::Rule,
                ))
            }
            (Consent::Approve(Scope::Rule), None) => Consent::Approve(Scope::Session),
            (consent, _) => consent,
        };
        (self.report)(Report::Answered { approval, consent, by: approver.decider() });
    }

    async fn run(self: Arc<Self>, call: CallId, job: Job, cancel: impl Future<Output = ()> + Send) -> CallResult {
        let answered = match job.action {
            Action::Exec(_) | Action::WriteStdin(_) | Action::Patch { .. } | Action::ViewImage { .. } => {
                return self.run_confined(call, job, cancel).await;
            }
            Action::Mcp { tool, arguments } => match unless(cancel, self.servers.call(&tool, &arguments)).await {
                Some(result) => {
                    let mut output = rollbook_machine::payload::bytes(&result.output).to_vec();
                    self.commands.variables.unconfined.masks.mask(&mut output);
                    return build!(CallResult { output: Payload::new(output), ..result });
                }
                None => None,
            },
            Action::Code(_) | Action::Wait(_) | Action::Delegate(_) => {
                Some(Err("The machine answers this call itself.".into()))
            }
            Action::Plan(_) => Some(Ok("Plan updated".to_owned())),
            Action::Questions(questions) => unless(cancel, self.answers(questions)).await,
            Action::Custom { name, arguments } => match self.tools.iter().find(|tool| tool.offer.spec.name == name) {
                Some(tool) => {
                    unless(cancel, (tool.handler)(serde_json::from_str(&arguments).unwrap_or_default())).await
                }
                None => Some(Err(format!("The tool {name} is no longer there."))),
            },
        };
        match answered {
            Some(Ok(output)) => CallResult::new(CallStatus::Succeeded, Payload::new(output)),
            Some(Err(output)) => CallResult::new(CallStatus::Failed, Payload::new(output)),
            None => CallResult::new(CallStatus::Interrupted, ""),
        }
    }

    async fn answers(&self, questions: Vec<Question>) -> Result<String, String> {
        let approver = self.approver.as_ref().filter(|approver| approver.takes_questions());
        let approver = approver
            .ok_or("Nobody is there to answer. Go by the user's messages, or choose and say what you chose.")?;
        let mut answers = BTreeMap::new();
        for question in questions {
            answers.insert(
                question.id.clone(),
                serde_json::json!({"answers": Vec::from_iter(approver.answer(question).await)}),
            );
        }
        Ok(serde_json::json!({"answers": answers}).to_string())
    }
}

/// What `work` gives, unless `cancel` comes first.
pub(super) async fn unless<T>(cancel: impl Future<Output = ()>, work: impl Future<Output = T>) -> Option<T> {
    tokio::select! {
        value = work => Some(value),
        () = cancel => None,
    }
}

fn save_rule(path: &Path, rule: &str) -> std::io::Result<()> {
    use std::os::unix::fs::{DirBuilderExt, OpenOptionsExt};
    std::fs::DirBuilder::new().recursive(true).mode(0o700).create(path.parent().unwrap_or(path))?;
    let mut file = std::fs::OpenOptions::new().create(true).append(true).mode(0o600).open(path)?;
    file.write_all(format!("\n{rule}").as_bytes())?;
    file.sync_data()
}
