//! The task that serves one loaded thread: requests go to its conversation, and its news goes to the client.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use rollbook_runtime::conversation::{Answer, Asked, Conversation, News, Turn, Update};
use rollbook_runtime::{Agent, Consent, Error, Input, Settings};
use rollbook_trace::event::{Failure, FailureKind, Outcome};
use rollbook_trace::{Store, Summary};
use serde_json::{Value, json};
use tempfile::TempDir;
use tokio::sync::mpsc::UnboundedReceiver;

use super::params::{self, Choices, Creation, Interrupt, OfThread, Said, Steer};
use super::rpc::{Message, Refusal, Request};
use super::{Server, catalog, wire};
use crate::agent::off_thread;
use crate::telemetry::Telemetry;

pub(super) enum Opening {
    Start,
    Fork,
    /// The thread is listed already, and these are its messages.
    Resume(String, UnboundedReceiver<Message>),
}

/// An agent, and what it was made from.
#[derive(Clone)]
struct Configured {
    choices: Choices,
    settings: Settings,
    cwd: PathBuf,
    agent: Agent,
    otel: rollbook_runtime::config::OtelSettings,
}

struct Thread {
    server: Arc<Server>,
    id: String,
    store: Store,
    configured: Configured,
    /// `None` once it has stopped.
    conversation: Option<Conversation>,
    /// The prompt behind each request that the client has yet to answer.
    asked: BTreeMap<u64, u64>,
    /// Holds an ephemeral thread's store.
    scratch: Option<TempDir>,
    telemetry: Telemetry,
}

/// Opens a thread in answer to `request`, and serves it until it stops or the client leaves.
pub(super) async fn serve(server: Arc<Server>, request: Request, opening: Opening) {
    let (opened, listed) = match opening {
        Opening::Start => (Thread::open(&server, &request, None, false).await, None),
        Opening::Fork => (Thread::open(&server, &request, None, true).await, None),
        Opening::Resume(id, messages) => {
            (Thread::open(&server, &request, Some(id.clone()), false).await, Some((id, messages)))
        }
    };
    let (mut thread, past) = match opened {
        Ok(opened) => opened,
        Err(refusal) => {
            server.client.reply(&request.id, Err(refusal));
            return listed.into_iter().for_each(|(id, messages)| server.unlist(&id, messages));
        }
    };
    let is_new = listed.is_none();
    let scratch = thread.scratch.as_ref().map(|_| thread.store.clone());
    let mut messages = listed.map_or_else(|| server.list(&thread.id, scratch), |(_, messages)| messages);
    let described = thread.describe().await;
    let started = described.as_ref().ok().filter(|_| is_new).map(|result| json!({"thread": result["thread"]}));
    server.client.reply(&request.id, described);
    started.into_iter().for_each(|params| server.client.notify("thread/started", params));
    thread.publish_opening(past);

    let mut left = server.left.subscribe();
    while let Some(conversation) = &mut thread.conversation {
        // What the client sent before it left is still answered.
        tokio::select! {
            biased;
            Some(message) = messages.recv() => thread.receive(message).await,
            () = async { drop(left.wait_for(|left| *left).await) } => thread.close().await,
            news = conversation.next() => thread.publish(news).await,
        }
    }
    server.unlist(&thread.id, messages);
    // This may wait for the collector, which the other threads must not.
    let telemetry = std::mem::take(&mut thread.telemetry);
    let _ = tokio::task::spawn_blocking(|| telemetry.finish()).await;
}

impl Configured {
    fn new(server: &Server, store: &Store, choices: Choices) -> Result<Self, Refusal> {
        let mut options = server.options.clone();
        let home = server.store.home();
        options.config.folder = choices.cwd.clone().or(options.config.folder);
        options.config.overrides.extend(choices.config.iter().map(|(key, value)| format!("{key}={value}")));
        let keys = choices.keys.iter().map(|(key, value)| ("the request", *key, value.clone()));
        let config = options.config(home, keys.collect())?;
        let agent = options.agent(home, store.clone(), &config)?;
        Ok(Self { choices, agent, settings: config.settings, cwd: config.cwd, otel: config.otel })
    }
}

/// The folder that a session last ran in, unless that is gone, or the session came from elsewhere and cannot be trusted.
async fn usual_folder(store: Store, id: String) -> Result<Option<PathBuf>, Refusal> {
    let found = off_thread(move || {
        let source = store.find(&id)?;
        let is_own = store.imported_until(&source.id())?.is_none();
        Ok(Summary::read(&source).cwd.map(PathBuf::from).filter(|cwd| is_own && cwd.is_dir()))
    });
    Ok(found.await?)
}

impl Thread {
    async fn open(
        server: &Arc<Server>,
        request: &Request,
        mut resumed: Option<String>,
        forks: bool,
    ) -> Result<(Self, Vec<Update>), Refusal> {
        let Creation { ephemeral, last_turn_id } = request.params()?;
        let parent = forks.then(|| request.params::<OfThread>()).transpose()?.map(|params| params.thread_id);
        let mut choices = Choices::default().with(request.params()?)?;
        if let Some(id) = parent.as_ref().or(resumed.as_ref()).filter(|_| choices.cwd.is_none()) {
            choices.cwd = usual_folder(server.store_of(id), id.clone()).await?;
        }
        let scratch = (ephemeral == Some(true) && resumed.is_none()).then(crate::agent::scratch).transpose()?;
        let store = scratch.as_ref().map_or_else(|| server.store.clone(), |scratch| Store::new(scratch.path()));
        let configured = Configured::new(server, &store, choices)?;
        if let Some(parent) = parent {
            resumed = Some(super::fork::copy(server.store_of(&parent), parent, last_turn_id, store.clone()).await?);
        }
        let telemetry = Telemetry::start(&configured.otel, &store);
        let (conversation, past) = Conversation::open(
            configured.agent.clone(),
            store.clone(),
            resumed,
            server.client.takes_questions(),
            telemetry.listener(),
        )
        .await?;
        let server = server.clone();
        let id = conversation.id().to_owned();
        let conversation = Some(conversation);
        Ok((Self { server, id, store, configured, conversation, asked: BTreeMap::new(), scratch, telemetry }, past))
    }

    fn conversation(&mut self) -> Result<&mut Conversation, Refusal> {
        self.conversation.as_mut().ok_or_else(|| Refusal::not_loaded(&self.id))
    }

    fn turn(&self) -> Option<&Turn> {
        self.conversation.as_ref()?.projection().turn()
    }

    async fn describe(&mut self) -> Result<Value, Refusal> {
        let settings = self.conversation()?.projection().setup().map(wire::settings).unwrap_or_default();
        Ok(wire::with(json!({"thread": catalog::thread(&self.server, &self.id, true).await?}), settings))
    }

    async fn close(&mut self) {
        if let Some(conversation) = self.conversation.take()
            && let Err(failure) = conversation.close().await
        {
            self.notify("warning", json!({"message": failure.to_string()}));
        }
    }

    async fn receive(&mut self, message: Message) {
        match message {
            Message::Request(request) => {
                if let Err(refusal) = self.handle(&request).await {
                    self.server.client.reply(&request.id, Err(refusal));
                }
            }
            Message::Response { id, result } => self.answer(id, result),
            Message::Invalid { .. } => {}
        }
    }

    async fn handle(&mut self, request: &Request) -> Result<(), Refusal> {
        let result = match request.method.as_str() {
            "turn/start" => {
                self.require_idle()?;
                let wanted = self.configure(request)?;
                let input = request.params::<Said>()?.input(&wanted.cwd)?;
                self.adopt(wanted).await?;
                return self.start(request, Some(input)).await;
            }
            "thread/compact/start" => {
                self.require_idle()?;
                return self.start(request, None).await;
            }
            "turn/steer" => {
                let Steer { expected_turn_id: turn } = request.params()?;
                let input = request.params::<Said>()?.input(&self.configured.cwd)?;
                self.require_running(&turn)?;
                if !self.conversation()?.control().steer(input).await {
                    return Err(Refusal::invalid(format!(
                        "the turn {turn} cannot be steered: it is ending, or a compaction"
                    )));
                }
                json!({"turnId": turn})
            }
            "turn/interrupt" => {
                self.require_running(&request.params::<Interrupt>()?.turn_id)?;
                self.conversation()?.control().interrupt();
                json!({})
            }
            "thread/unsubscribe" => {
                self.close().await;
                self.withdraw(|_| true);
                self.notify("thread/closed", json!({}));
                json!({"status": "unsubscribed"})
            }
            // What is left is a resume of this thread, which is loaded already. A running turn keeps its settings.
            _ => {
                let wanted = self.configure(request)?;
                if wanted.choices != self.configured.choices {
                    self.require_idle()?;
                    self.adopt(wanted).await?;
                }
                self.describe().await?
            }
        };
        self.server.client.reply(&request.id, Ok(result));
        Ok(())
    }

    fn require_idle(&mut self) -> Result<(), Refusal> {
        if !self.conversation()?.is_busy() {
            return Ok(());
        }
        Err(Refusal::invalid("a turn is running; steer it, interrupt it, or wait for turn/completed"))
    }

    fn require_running(&self, expected: &str) -> Result<(), Refusal> {
        match self.turn().map(|turn| turn.id.to_string()) {
            Some(running) if running == expected => Ok(()),
            Some(running) => Err(Refusal::invalid(format!("the running turn is {running}, not {expected}"))),
            None => Err(Refusal::invalid("no turn is running")),
        }
    }

    /// What the thread would run under with the overrides in `request`.
    fn configure(&self, request: &Request) -> Result<Configured, Refusal> {
        match self.configured.choices.with(request.params()?)? {
            choices if choices == self.configured.choices => Ok(self.configured.clone()),
            choices => Configured::new(&self.server, &self.store, choices),
        }
    }

    /// Settings change only at a resume, so other ones than the thread has close it and resume it.
    async fn adopt(&mut self, wanted: Configured) -> Result<(), Refusal> {
        let now = &self.configured;
        if (&wanted.settings, &wanted.cwd, &wanted.choices.config) != (&now.settings, &now.cwd, &now.choices.config) {
            self.close().await;
            if let Err(refusal) = self.reopen(wanted.agent.clone()).await {
                self.reopen(self.configured.agent.clone()).await?;
                return Err(refusal);
            }
        }
        self.configured = wanted;
        Ok(())
    }

    async fn reopen(&mut self, agent: Agent) -> Result<(), Refusal> {
        let takes_questions = self.server.client.takes_questions();
        let (conversation, past) = Conversation::open(
            agent,
            self.store.clone(),
            Some(self.id.clone()),
            takes_questions,
            self.telemetry.listener(),
        )
        .await?;
        self.conversation = Some(conversation);
        self.publish_opening(past);
        Ok(())
    }

    /// Starts a turn or a compaction, and replies once it has an id.
    async fn start(&mut self, request: &Request, input: Option<Input>) -> Result<(), Refusal> {
        let compacts = input.is_none();
        self.conversation()?.start(input);
        loop {
            let news = self.conversation()?.next().await;
            let reply = match &news {
                News::Update(Update::TurnStarted(_)) if compacts => Some(Ok(json!({}))),
                News::Update(Update::TurnStarted(turn)) => Some(Ok(json!({"turn": wire::turn(turn)}))),
                News::Failed(error) => Some(Err(Refusal::invalid(error.to_string()))),
                _ => None,
            };
            let replied = reply.map(|reply| self.server.client.reply(&request.id, reply));
            self.publish(news).await;
            if replied.is_some() {
                return Ok(());
            }
        }
    }

    /// An answer that is an error, or is not understood, grants nothing.
    fn answer(&mut self, request: u64, result: Option<Value>) {
        let (Some(&number), Some(conversation)) = (self.asked.get(&request), &mut self.conversation) else { return };
        let understood =
            conversation.prompt(number).zip(result).and_then(|(it, result)| params::answer(&it.asked, &result));
        let refusal =
            Answer::Consent(Consent::Deny(Some("the client gave no answer that could be understood.".into())));
        conversation.answer(number, understood.unwrap_or(refusal));
        self.withdraw(|prompt| prompt == number);
        self.publish_status();
    }

    fn withdraw(&mut self, is_over: impl Fn(u64) -> bool) {
        let over: Vec<_> = self.asked.extract_if(.., |_, prompt| is_over(*prompt)).collect();
        for (request, _) in over {
            self.notify("serverRequest/resolved", json!({"requestId": request}));
        }
    }

    fn notify(&self, method: &str, params: Value) {
        self.server.client.notify(method, wire::with(params, json!({"threadId": self.id})));
    }

    /// Tells the warnings that a start or resume has just recorded.
    fn publish_opening(&self, past: Vec<Update>) {
        let latest = past.rsplit(|update| matches!(update, Update::Opened)).next().unwrap_or_default();
        latest.iter().filter(|update| matches!(update, Update::Warning(_))).for_each(|it| self.publish_update(it));
    }

    async fn publish(&mut self, news: News) {
        match news {
            News::Update(update @ (Update::TurnStarted(_) | Update::TurnEnded(_))) => {
                self.publish_status();
                self.publish_update(&update);
            }
            News::Update(update) => self.publish_update(&update),
            News::Asked(number) => {
                if let Some(prompt) = self.conversation.as_ref().and_then(|it| it.prompt(number)) {
                    let (method, params) = wire::question(prompt);
                    self.publish_status();
                    let request = self.server.client.ask(method, wire::with(params, json!({"threadId": self.id})));
                    self.asked.insert(request, number);
                }
            }
            News::Withdrawn(number) => {
                self.withdraw(|prompt| prompt == number);
                self.publish_status();
            }
            News::Failed(Error::CallsPending) => {}
            // The log cannot be written, so the client hears of an end that is not in it.
            News::Failed(error) => {
                let error = Some(Failure::new(FailureKind::Other, crate::failure::Failure::from(error).to_string()));
                if let Some(turn) = self.turn().cloned() {
                    self.publish_update(&Update::TurnEnded(Turn { outcome: Some(Outcome::Failed), error, ..turn }));
                }
                self.close().await;
                self.publish_status();
            }
        }
    }

    fn publish_update(&self, update: &Update) {
        let cwd: &Path = &self.configured.cwd;
        let Some((method, params)) = wire::notification(update, cwd) else { return };
        if let Update::TurnEnded(Turn { id, error: Some(error), .. }) = update {
            self.notify("error", json!({"turnId": id.to_string(), "error": wire::error(error), "willRetry": false}));
        }
        let running = self.turn().map_or_else(|| json!({}), |turn| json!({"turnId": turn.id.to_string()}));
        self.notify(method, wire::with(running, params));
    }

    fn publish_status(&self) {
        let flag = |asked: &Asked| match asked {
            Asked::Approval(..) => "waitingOnApproval",
            Asked::Question(..) => "waitingOnUserInput",
        };
        let status = match &self.conversation {
            Some(conversation) if conversation.is_busy() => {
                let flags: std::collections::BTreeSet<_> =
                    conversation.prompts().iter().map(|it| flag(&it.asked)).collect();
                json!({"type": "active", "activeFlags": flags})
            }
            Some(_) => json!({"type": "idle"}),
            None => json!({"type": "systemError"}),
        };
        let before = self.server.loaded().get_mut(&self.id).map(|it| std::mem::replace(&mut it.status, status.clone()));
        if before.as_ref() != Some(&status) {
            self.notify("thread/status/changed", json!({"status": status}));
        }
    }
}
