//! Performs the machine's effects on tokio.

pub(super) mod commands;

use std::collections::BTreeMap;
use std::io::Write;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use rollbook_core::{build, os, patch};
use rollbook_machine::cell::{CellStepInput, Pause};
use rollbook_machine::tool::Action;
use rollbook_machine::{Effect, Job, policy};
use rollbook_trace::event::{CallResult, CallStatus, Decider, Ending, Event, Scope};
use rollbook_trace::{CallId, InferenceId, Payload};
use tokio::sync::oneshot;
use tokio::time::{sleep, timeout};

use self::commands::Commands;
use crate::call_result::{failed, interrupted};
use crate::cell::Engine;
use crate::driver::Report;
use crate::mcp::Servers;
use crate::process::{Cancel, Processes};
use crate::sync::lock;
use crate::{ApprovalRequest, Approver, Consent, Incoming, Outgoing, Provider, Question, Tool, files, hook};

/// How long a response that is no longer wanted may take to end, which lets its connection be used again.
const LINGER: Duration = Duration::from_millis(100);
/// A response that goes on past this is taken to be broken.
const MAX_RESPONSE_BYTES: usize = 256 << 20;

/// Sends a report to the driver's thread.
pub(super) type ReportSink = Box<dyn Fn(Report) + Send + Sync>;

/// Everything that effects need.
pub(super) struct Effects {
    pub(super) provider: Arc<dyn Provider>,
    pub(super) approver: Option<Arc<dyn Approver>>,
    pub(super) tools: Vec<Tool>,
    pub(super) processes: Processes,
    pub(super) commands: Commands,
    pub(super) servers: Servers,
    /// The program of each cell that is between two steps.
    pub(super) cells: Mutex<BTreeMap<CallId, Engine>>,
    /// Where lasting approvals are saved.
    pub(super) rules_file: PathBuf,
    pub(super) report: ReportSink,
}

impl Effects {
    /// Carries `effect` out, until the other end of `cancel` is dropped.
    pub(super) async fn perform(self: Arc<Self>, effect: Effect, cancel: oneshot::Receiver<()>) {
        if let Some(report) = self.clone().outcome(effect, async { drop(cancel.await) }).await {
            (self.report)(report);
        }
    }

    /// The final report of `effect`, or `None` if it was cancelled and needs none.
    async fn outcome(self: Arc<Self>, effect: Effect, cancel: impl Cancel + 'static) -> Option<Report> {
        Some(match effect {
            Effect::Infer { inference, request, idle_timeout_ms } => {
                let lingered = async {
                    cancel.await;
                    sleep(LINGER).await;
                };
                let response = self.infer(inference, request, Duration::from_millis(idle_timeout_ms));
                Report::End { inference, ending: unless(lingered, response).await? }
            }
            Effect::Pause { inference, delay_ms } => {
                unless(cancel, sleep(Duration::from_millis(delay_ms))).await?;
                Report::Due { inference }
            }
            Effect::Timer { timer, delay_ms } => {
                unless(cancel, sleep(Duration::from_millis(delay_ms))).await?;
                Report::Fired { timer }
            }
            Effect::Step { step, cell, wake } => {
                Report::Paused { step, pause: self.step(cell, *wake, cancel).await.into() }
            }
            Effect::Hook { hook, job } => {
                let given = &self.commands.variables.unconfined;
                Report::Hooked { hook, result: unless(cancel, hook::run(&job, &given.env, &given.masks)).await?.into() }
            }
            Effect::Ask { approval, request } => {
                // The approver runs in a task of its own, so that a panic denies the call and does not hang the turn.
                let mut asking = tokio::spawn(self.ask(*request));
                let answer = unless(cancel, &mut asking).await;
                asking.abort();
                let crashed = |_| (Consent::Deny(Some("the approver failed".into())), Decider::Program);
                let (consent, by) = answer?.unwrap_or_else(crashed);
                Report::Answered { approval, consent, by }
            }
            Effect::Run { call, job } => {
                let started = Instant::now();
                let running = tokio::spawn(self.run(call, *job, cancel)).await;
                let mut result = running.unwrap_or_else(|_| failed("The tool crashed."));
                result.duration_ms.get_or_insert(started.elapsed().as_millis() as u64);
                Report::Finished { call, result: result.into() }
            }
        })
    }

    /// Updates the state of commands for an event that has become durable.
    pub(super) fn follow(&self, event: &Event) {
        match event {
            Event::TurnStarted { .. } => self.commands.begin_turn(),
            Event::ThreadClosed { thread, .. } => {
                self.commands.remove_processes_of(*thread).into_iter().for_each(|number| self.processes.end(number));
            }
            _ => {}
        }
    }

    /// Releases what lasts only as long as the user's turn.
    pub(super) fn end_turn(&self) {
        lock(&self.cells).clear();
        self.commands.end_turn();
        self.processes.end_turn().map(Report::Warning).into_iter().for_each(&self.report);
    }

    async fn step(&self, cell: CallId, wake: CellStepInput, cancel: impl Future<Output = ()>) -> Pause {
        let mut engine = lock(&self.cells).remove(&cell).unwrap_or_default();
        let stop = engine.stopper();
        let running = tokio::task::spawn_blocking(move || (engine.step(&wake), engine));
        let Some(Ok((pause, engine))) = unless(cancel, running).await else {
            stop();
            return Pause::stopped();
        };
        if pause.end.is_none() {
            lock(&self.cells).insert(cell, engine);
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
        // Bytes are counted here, since a provider may send faster than the driver logs, and reports queue in memory.
        let mut received = 0;
        while received <= MAX_RESPONSE_BYTES {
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
        Ending::Broken(format!("the response went on past {} MiB", MAX_RESPONSE_BYTES >> 20))
    }

    async fn ask(self: Arc<Self>, request: ApprovalRequest) -> (Consent, Decider) {
        let Some(approver) = &self.approver else {
            let subject = request.subject.lines().find(|line| *line != patch::BEGIN).unwrap_or_default();
            let whose = request.agent.as_ref().map(|agent| format!(" to {agent}")).unwrap_or_default();
            (self.report)(Report::Warning(format!(
                "denied `{subject}`{whose}: it needs approval, because {}, and there is nobody to ask",
                request.reason
            )));
            return (Consent::Deny(Some("there is nobody to ask in this run.".into())), Decider::Program);
        };
        let rule = request.rule.as_ref().map(|prefix| policy::allow_rule_text(prefix, request.rule_keeps_sandbox));
        let consent = match (approver.approve(request).await, rule) {
            (Consent::Approve(Scope::Rule), Some(rule)) if self.save_rule(&rule) => Consent::Approve(Scope::Rule),
            (Consent::Approve(Scope::Rule), _) => Consent::Approve(Scope::Session),
            (consent, _) => consent,
        };
        (consent, approver.decider())
    }

    /// Saves an allow rule, and says whether that worked. A failure is reported as a warning.
    fn save_rule(&self, rule: &str) -> bool {
        let Err(error) = append_rule(&self.rules_file, rule) else { return true };
        (self.report)(Report::Warning(format!("cannot save the rule to {}: {error}", self.rules_file.display())));
        false
    }

    async fn run(self: Arc<Self>, call: CallId, job: Job, cancel: impl Cancel) -> CallResult {
        let answered = match job.action {
            Action::Exec(_) | Action::WriteStdin(_) | Action::Patch { .. } | Action::ViewImage { .. } => {
                return self.run_confined(call, job, cancel).await;
            }
            Action::Mcp { tool, arguments } => {
                let Some(result) = unless(cancel, self.servers.call(&tool, &arguments)).await else {
                    return interrupted();
                };
                let mut output = rollbook_machine::payload::bytes(&result.output).to_vec();
                self.commands.variables.unconfined.masks.mask(&mut output);
                return build!(CallResult { output: Payload::new(output), ..result });
            }
            Action::Code(_) | Action::Wait(_) | Action::Delegate(_) => {
                Some(Err("The machine answers this call itself.".into()))
            }
            Action::Plan(_) => Some(Ok("Plan updated".to_owned())),
            Action::Questions(questions) => unless(cancel, self.answers(questions)).await,
            Action::Custom { name, arguments } => match self.tools.iter().find(|tool| tool.entry.spec.name == name) {
                Some(tool) => {
                    unless(cancel, (tool.handler)(serde_json::from_str(&arguments).unwrap_or_default())).await
                }
                None => Some(Err(format!("The tool {name} is no longer there."))),
            },
        };
        match answered {
            Some(Ok(output)) => CallResult::new(CallStatus::Succeeded, Payload::new(output)),
            Some(Err(output)) => failed(output),
            None => interrupted(),
        }
    }

    async fn answers(&self, questions: Vec<Question>) -> Result<String, String> {
        let approver = self.approver.as_ref().filter(|approver| approver.takes_questions());
        let approver = approver
            .ok_or("Nobody is there to answer. Go by the user's messages, or choose and say what you chose.")?;
        let mut answers = BTreeMap::new();
        for question in questions {
            let id = question.id.clone();
            answers.insert(id, serde_json::json!({"answers": Vec::from_iter(approver.answer(question).await)}));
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

fn append_rule(path: &Path, rule: &str) -> std::io::Result<()> {
    files::create_private_folder(path.parent().unwrap_or(path))?;
    let mut file = os::private_file().create(true).append(true).open(path)?;
    file.write_all(format!("\n{rule}").as_bytes())?;
    file.sync_data()
}
