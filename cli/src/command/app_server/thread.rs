//! The task that serves one loaded thread: it passes requests to the conversation, and updates to the client.

use std::collections::{BTreeMap, BTreeSet};
use std::path::PathBuf;
use std::sync::Arc;

use rollbook_runtime::conversation::{Answer, Conversation, Notification, Turn, Update, UserRequest};
use rollbook_runtime::{Agent, Consent, Error, Input, Settings};
use rollbook_trace::event::{Failure, FailureKind, Outcome};
use rollbook_trace::{Store, Summary};
use serde_json::{Value, json};
use tempfile::TempDir;
use tokio::sync::mpsc::UnboundedReceiver;

use super::params::{self, Choices, CreateParams, InputParams, InterruptParams, SteerParams, ThreadParams};
use super::rpc::{Message, Request, RpcError};
use super::{Server, catalog, wire};
use crate::agent::{ephemeral_home, off_thread};
use crate::telemetry::Telemetry;

/// How a thread comes to be loaded.
pub(super) enum Opening {
    Start,
    Fork,
    Resume(String),
}

/// An agent, and the configuration that it was built from.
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
    /// For each request that the client has yet to answer, the number of its prompt.
    asked: BTreeMap<u64, u64>,
    /// The folder of an ephemeral thread's store.
    ephemeral_home: Option<TempDir>,
    telemetry: Telemetry,
}

/// Opens a thread in answer to `request`, and serves it until it stops or the client leaves. `queued` is given if the
/// thread is registered already.
pub(super) async fn serve(
    server: Arc<Server>,
    request: Request,
    opening: Opening,
    queued: Option<UnboundedReceiver<Message>>,
) {
    let (mut thread, past) = match Thread::open(&server, &request, &opening).await {
        Ok(opened) => opened,
        Err(error) => {
            server.client.reply(&request.id, Err(error));
            if let (Opening::Resume(id), Some(messages)) = (opening, queued) {
                server.unregister(&id, messages);
            }
            return;
        }
    };
    let is_new = queued.is_none();
    let ephemeral_store = thread.ephemeral_home.as_ref().map(|_| thread.store.clone());
    let mut messages = queued.unwrap_or_else(|| server.register(&thread.id, ephemeral_store));
    let described = thread.describe().await;
    let started = described.as_ref().ok().filter(|_| is_new).map(|result| json!({"thread": result["thread"]}));
    server.client.reply(&request.id, described);
    started.into_iter().for_each(|params| server.client.notify("thread/started", params));
    thread.publish_opening_warnings(past);

    let mut disconnected = server.disconnected.subscribe();
    while let Some(conversation) = &mut thread.conversation {
        // What the client sent before it left is still answered.
        tokio::select! {
            biased;
            Some(message) = messages.recv() => thread.receive(message).await,
            () = async { drop(disconnected.wait_for(|gone| *gone).await) } => thread.close().await,
            notification = conversation.next() => thread.publish(notification).await,
        }
    }
    server.unregister(&thread.id, messages);
    // This may wait for the collector, and must not block the other threads meanwhile.
    let telemetry = std::mem::take(&mut thread.telemetry);
    let _ = tokio::task::spawn_blocking(|| telemetry.finish()).await;
}

impl Configured {
    fn new(server: &Server, store: &Store, choices: Choices) -> Result<Self, RpcError> {
        let mut options = server.options.clone();
        let home = server.store.home();
        options.config.folder = choices.cwd.clone().or(options.config.folder);
        options.config.overrides.extend(choices.config_overrides());
        let keys = choices.keys.iter().map(|(key, value)| ("the request", *key, value.clone()));
        let config = options.config(home, keys.collect())?;
        let agent = options.agent(home, store.clone(), &config)?;
        Ok(Self { choices, agent, settings: config.settings, cwd: config.cwd, otel: config.otel })
    }
}

/// The folder that a session last ran in, unless it is gone, or the session was imported and so cannot be trusted.
async fn last_cwd(store: Store, id: String) -> Result<Option<PathBuf>, RpcError> {
    let found = off_thread(move || {
        let source = store.find(&id)?;
        let is_own = store.imported_until(&source.id())?.is_none();
        Ok(Summary::read(&source).cwd.map(PathBuf::from).filter(|cwd| is_own && cwd.is_dir()))
    });
    Ok(found.await?)
}

impl Thread {
    async fn open(server: &Arc<Server>, request: &Request, opening: &Opening) -> Result<(Self, Vec<Update>), RpcError> {
        let create: CreateParams = request.params()?;
        let kept = create.kept()?;
        let (parent, mut resumed) = match opening {
            Opening::Start => (None, None),
            Opening::Fork => (Some(request.params::<ThreadParams>()?.thread_id), None),
            Opening::Resume(id) => (None, Some(id.clone())),
        };
        let mut choices = Choices::default().with(request.params()?)?;
        if let Some(id) = parent.as_ref().or(resumed.as_ref()).filter(|_| choices.cwd.is_none()) {
            choices.cwd = last_cwd(server.store_of(id), id.clone()).await?;
        }
        let ephemeral_home = (create.ephemeral == Some(true) && resumed.is_none()).then(ephemeral_home).transpose()?;
        let store = ephemeral_home.as_ref().map_or_else(|| server.store.clone(), |home| Store::new(home.path()));
        let configured = Configured::new(server, &store, choices)?;
        if let Some(parent) = parent {
            resumed = Some(super::fork::copy(server.store_of(&parent), parent, kept, store.clone()).await?);
        }
        let mut thread = Self {
            server: server.clone(),
            id: String::new(),
            telemetry: Telemetry::start(&configured.otel, &store),
            store,
            configured,
            conversation: None,
            asked: BTreeMap::new(),
            ephemeral_home,
        };
        let past = thread.open_conversation(thread.configured.agent.clone(), resumed).await?;
        Ok((thread, past))
    }

    /// Starts a session, or resumes one. Returns all that its log holds so far.
    async fn open_conversation(&mut self, agent: Agent, resumed: Option<String>) -> Result<Vec<Update>, RpcError> {
        let takes_questions = self.server.client.takes_questions();
        let (conversation, past) =
            Conversation::open(agent, self.store.clone(), resumed, takes_questions, self.telemetry.listener()).await?;
        self.id = conversation.id().to_owned();
        self.conversation = Some(conversation);
        Ok(past)
    }

    fn conversation(&mut self) -> Result<&mut Conversation, RpcError> {
        self.conversation.as_mut().ok_or_else(|| RpcError::not_loaded(&self.id))
    }

    fn turn(&self) -> Option<&Turn> {
        self.conversation.as_ref()?.projection().turn()
    }

    async fn describe(&mut self) -> Result<Value, RpcError> {
        let settings = self.conversation()?.projection().setup().map(wire::settings).unwrap_or_default();
        Ok(wire::merged(json!({"thread": catalog::thread(&self.server, &self.id, true).await?}), settings))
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
                if let Err(error) = self.handle(&request).await {
                    self.server.client.reply(&request.id, Err(error));
                }
            }
            Message::Response { id, result } => self.answer(id, result),
            Message::Invalid { .. } => {}
        }
    }

    async fn handle(&mut self, request: &Request) -> Result<(), RpcError> {
        let result = match request.method.as_str() {
            "turn/start" => {
                self.require_idle()?;
                let wanted = self.configure(request)?;
                let input = request.params::<InputParams>()?.input(&wanted.cwd)?;
                self.switch_to(wanted).await?;
                return self.start(request, Some(input)).await;
            }
            "thread/compact/start" => {
                self.require_idle()?;
                return self.start(request, None).await;
            }
            "turn/steer" => {
                let SteerParams { expected_turn_id: turn } = request.params()?;
                let input = request.params::<InputParams>()?.input(&self.configured.cwd)?;
                self.require_running(&turn)?;
                if !self.conversation()?.control().steer(input).await {
                    let reason = format!("the turn {turn} cannot be steered: it is ending, or a compaction");
                    return Err(RpcError::invalid(reason));
                }
                json!({"turnId": turn})
            }
            "turn/interrupt" => {
                self.require_running(&request.params::<InterruptParams>()?.turn_id)?;
                self.conversation()?.control().interrupt();
                json!({})
            }
            "thread/unsubscribe" => {
                self.close().await;
                self.withdraw(|_| true);
                self.notify("thread/closed", json!({}));
                json!({"status": "unsubscribed"})
            }
            // Only `thread/resume` is left, of a thread that is loaded already. A running turn keeps its settings.
            _ => {
                let wanted = self.configure(request)?;
                if wanted.choices != self.configured.choices {
                    self.require_idle()?;
                    self.switch_to(wanted).await?;
                }
                self.describe().await?
            }
        };
        self.server.client.reply(&request.id, Ok(result));
        Ok(())
    }

    fn require_idle(&mut self) -> Result<(), RpcError> {
        if !self.conversation()?.is_busy() {
            return Ok(());
        }
        Err(RpcError::invalid("a turn is running; steer it, interrupt it, or wait for turn/completed"))
    }

    fn require_running(&self, expected: &str) -> Result<(), RpcError> {
        match self.turn().map(|turn| turn.id.to_string()) {
            Some(running) if running == expected => Ok(()),
            Some(running) => Err(RpcError::invalid(format!("the running turn is {running}, not {expected}"))),
            None => Err(RpcError::invalid("no turn is running")),
        }
    }

    /// The thread's configuration with the overrides in `request` applied.
    fn configure(&self, request: &Request) -> Result<Configured, RpcError> {
        match self.configured.choices.with(request.params()?)? {
            choices if choices == self.configured.choices => Ok(self.configured.clone()),
            choices => Configured::new(&self.server, &self.store, choices),
        }
    }

    /// Switches to `wanted`. Settings change only at a resume, so if they differ the session is closed and resumed.
    async fn switch_to(&mut self, wanted: Configured) -> Result<(), RpcError> {
        let now = &self.configured;
        if (&wanted.settings, &wanted.cwd, &wanted.choices.config) != (&now.settings, &now.cwd, &now.choices.config) {
            self.close().await;
            if let Err(error) = self.reopen(wanted.agent.clone()).await {
                self.reopen(self.configured.agent.clone()).await?;
                return Err(error);
            }
        }
        self.configured = wanted;
        Ok(())
    }

    async fn reopen(&mut self, agent: Agent) -> Result<(), RpcError> {
        let past = self.open_conversation(agent, Some(self.id.clone())).await?;
        self.publish_opening_warnings(past);
        Ok(())
    }

    /// Starts a turn or a compaction, and replies once it has an id.
    async fn start(&mut self, request: &Request, input: Option<Input>) -> Result<(), RpcError> {
        let compacts = input.is_none();
        self.conversation()?.start(input);
        loop {
            let notification = self.conversation()?.next().await;
            let reply = match &notification {
                Notification::Update(Update::TurnStarted(_)) if compacts => Some(Ok(json!({}))),
                Notification::Update(Update::TurnStarted(turn)) => Some(Ok(json!({"turn": wire::turn(turn)}))),
                Notification::Failed(error) => Some(Err(RpcError::invalid(error.to_string()))),
                _ => None,
            };
            let replied = reply.map(|reply| self.server.client.reply(&request.id, reply));
            self.publish(notification).await;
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

    /// Tells the client that its requests for these prompts need no answer any more.
    fn withdraw(&mut self, is_over: impl Fn(u64) -> bool) {
        let over: Vec<_> = self.asked.extract_if(.., |_, prompt| is_over(*prompt)).collect();
        for (request, _) in over {
            self.notify("serverRequest/resolved", json!({"requestId": request}));
        }
    }

    fn notify(&self, method: &str, params: Value) {
        self.server.client.notify(method, wire::merged(params, json!({"threadId": self.id})));
    }

    /// Sends the warnings that a start or resume has just recorded.
    fn publish_opening_warnings(&self, past: Vec<Update>) {
        let latest = past.rsplit(|update| matches!(update, Update::Opened)).next().unwrap_or_default();
        latest.iter().filter(|update| matches!(update, Update::Warning(_))).for_each(|it| self.publish_update(it));
    }

    async fn publish(&mut self, notification: Notification) {
        match notification {
            Notification::Update(update @ (Update::TurnStarted(_) | Update::TurnEnded(_))) => {
                self.publish_status();
                self.publish_update(&update);
            }
            Notification::Update(update) => self.publish_update(&update),
            Notification::PromptOpened(number) => {
                if let Some(prompt) = self.conversation.as_ref().and_then(|it| it.prompt(number)) {
                    let (method, params) = wire::prompt_request(prompt);
                    self.publish_status();
                    let request =
                        self.server.client.request(method, wire::merged(params, json!({"threadId": self.id})));
                    self.asked.insert(request, number);
                }
            }
            Notification::PromptWithdrawn(number) => {
                self.withdraw(|prompt| prompt == number);
                self.publish_status();
            }
            Notification::Failed(Error::CallsPending) => {}
            // The log cannot be written, so the client is told of a turn's end that the log does not have.
            Notification::Failed(error) => {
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
        let Some((method, params)) = wire::notification(update, &self.configured.cwd) else { return };
        if let Update::TurnEnded(Turn { id, error: Some(error), .. }) = update {
            self.notify("error", json!({"turnId": id.to_string(), "error": wire::error(error), "willRetry": false}));
        }
        let running = self.turn().map_or_else(|| json!({}), |turn| json!({"turnId": turn.id.to_string()}));
        self.notify(method, wire::merged(running, params));
    }

    fn publish_status(&self) {
        let flag = |asked: &UserRequest| match asked {
            UserRequest::Approval(..) => "waitingOnApproval",
            UserRequest::Question(..) => "waitingOnUserInput",
        };
        let status = match &self.conversation {
            Some(conversation) if conversation.is_busy() => {
                let flags: BTreeSet<_> = conversation.prompts().iter().map(|it| flag(&it.asked)).collect();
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
