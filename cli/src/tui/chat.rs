//! The state of the UI: the open conversation, if there is one, and the user's messages that are not yet delivered.

use std::collections::VecDeque;
use std::path::PathBuf;
use std::time::Instant;

use rollbook_report::text::{BOLD, DIM, Line, WARN};
use rollbook_runtime::config::Config;
use rollbook_runtime::conversation::{Body, Conversation, Item, Notification, Prompt, Update};
use rollbook_runtime::{Agent, BoxFuture, Error, Settings};
use rollbook_trace::Store;
use rollbook_trace::event::Usage;

use super::cells::Cell;
use super::editor::Editor;
use super::picker::Picker;
use super::transcript::Transcript;
use crate::failure::{Failure, Result};
use crate::telemetry::Telemetry;

/// A conversation that has been opened, and its history.
type Opened = Result<(Conversation, Vec<Update>)>;

pub(super) struct Chat {
    agent: Agent,
    store: Store,
    telemetry: Telemetry,
    pub(super) cwd: PathBuf,
    pub(super) settings: Settings,
    /// `None` until the first message, so that starting the UI and leaving creates no session.
    pub(super) conversation: Option<Conversation>,
    opening: Option<BoxFuture<'static, Opened>>,
    /// When the current work began.
    since: Instant,
    /// Messages that wait for a session to open, or for a turn that cannot be steered to end.
    pub(super) queued: VecDeque<String>,
    /// The running turn refused to be steered, so no message is offered to it again.
    steering_refused: bool,
    pub(super) transcript: Transcript,
    pub(super) editor: Editor,
    pub(super) picker: Option<Picker>,
    /// A message that the footer shows until the next key.
    pub(super) notice: Option<String>,
}

#[allow(clippy::large_enum_variant, reason = "each is made and used at once")]
pub(super) enum ChatEvent {
    Opened(Opened),
    Notification(Notification),
}

fn new_transcript(session: Option<&str>) -> Transcript {
    let session = session.map(|id| format!(" · session {id}")).unwrap_or_default();
    let mut transcript = Transcript::default();
    transcript.push(Cell::Note(vec![
        Line::styled(BOLD, "Rollbook").with(DIM, concat!(" ", env!("CARGO_PKG_VERSION"))).with(DIM, session),
        Line::styled(DIM, "Every step is recorded, and can be replayed. /help lists the keys and commands."),
    ]));
    transcript
}

impl Chat {
    pub(super) fn new(agent: Agent, store: Store, config: &Config) -> Self {
        Self {
            telemetry: Telemetry::start(&config.otel, &store),
            agent,
            store,
            cwd: config.cwd.clone(),
            settings: config.settings.clone(),
            conversation: None,
            opening: None,
            since: Instant::now(),
            queued: VecDeque::new(),
            steering_refused: false,
            transcript: new_transcript(None),
            editor: Editor::default(),
            picker: None,
            notice: None,
        }
    }

    /// When the work that is under way began.
    pub(super) fn working_since(&self) -> Option<Instant> {
        (self.opening.is_some() || self.conversation.as_ref().is_some_and(Conversation::is_busy)).then_some(self.since)
    }

    /// The question that is on the screen.
    pub(super) fn prompt(&self) -> Option<&Prompt> {
        self.conversation.as_ref()?.prompts().first()
    }

    /// Leaves the session that is open for a new one, or for the one with this id.
    pub(super) fn open(&mut self, resumed: Option<String>) {
        let before = self.conversation.take();
        let agent = self.agent.clone();
        let store = self.store.clone();
        let telemetry = self.telemetry.clone();
        self.since = Instant::now();
        self.opening = Some(Box::pin(async move {
            // The session to resume may be the open one, whose log must be unlocked first.
            if let Some(before) = before {
                before.close().await?;
            }
            Ok(Conversation::open(agent, store, resumed, true, telemetry.listener()).await?)
        }));
    }

    /// Drops the open session, which closes it. The next message starts another.
    pub(super) fn new_session(&mut self) {
        self.conversation = None;
        self.transcript = new_transcript(None);
    }

    pub(super) fn list_sessions(&mut self) {
        match Picker::new(&self.store, &self.cwd) {
            Ok(picker) if picker.chosen().is_some() => self.picker = Some(picker),
            Ok(_) => self.notice = Some("There is no session to resume.".into()),
            Err(failure) => self.report(&failure),
        }
    }

    pub(super) fn compact(&mut self) {
        match &mut self.conversation {
            Some(conversation) => conversation.start(None),
            None => self.notice = Some("There is nothing to compact yet.".into()),
        }
        self.since = Instant::now();
    }

    /// Stops the work that is under way. What was waiting to be sent goes back to the editor.
    pub(super) fn interrupt(&mut self) {
        self.conversation.iter().for_each(|conversation| conversation.control().interrupt());
        self.unqueue();
    }

    fn unqueue(&mut self) {
        if !self.queued.is_empty() {
            let draft = Some(self.editor.text().to_owned()).filter(|draft| !draft.is_empty());
            self.editor.set(self.queued.drain(..).chain(draft).collect::<Vec<_>>().join("\n"));
        }
    }

    /// Answers the open question if `line` is an answer to it, and otherwise queues `line` for the model.
    pub(super) fn submit(&mut self, line: String) {
        let answer = self.prompt().and_then(|prompt| Some((prompt.number, prompt.asked.read(&line)?)));
        match (answer, &mut self.conversation) {
            (Some((number, answer)), Some(conversation)) => conversation.answer(number, answer),
            _ => {
                self.editor.remember(&line);
                self.queued.push_back(line);
            }
        }
    }

    /// Delivers the queued messages: the first starts a turn, and the others steer it.
    pub(super) async fn deliver(&mut self) {
        while let Some(message) = self.queued.front().filter(|_| self.opening.is_none() && self.picker.is_none()) {
            match &mut self.conversation {
                None => return self.open(None),
                Some(conversation) if !conversation.is_busy() => {
                    conversation.start(Some(message.into()));
                    self.since = Instant::now();
                }
                Some(conversation) => {
                    self.steering_refused = self.steering_refused || !conversation.control().steer(message).await;
                    if self.steering_refused {
                        return;
                    }
                }
            }
            self.queued.pop_front();
        }
    }

    /// Waits for the next event. It is safe to cancel.
    pub(super) async fn next(&mut self) -> ChatEvent {
        match (&mut self.opening, &mut self.conversation) {
            (Some(opening), _) => ChatEvent::Opened(opening.await),
            (None, Some(conversation)) => ChatEvent::Notification(conversation.next().await),
            (None, None) => std::future::pending().await,
        }
    }

    pub(super) fn handle(&mut self, chat_event: ChatEvent) {
        match chat_event {
            ChatEvent::Opened(opened) => {
                self.opening = None;
                self.opened(opened);
            }
            ChatEvent::Notification(Notification::Update(update)) => {
                self.steering_refused &= !matches!(update, Update::TurnStarted(_) | Update::TurnEnded(_));
                self.transcript.apply(update);
            }
            ChatEvent::Notification(Notification::PromptOpened(_)) => self.transcript.scroll_to_end(),
            ChatEvent::Notification(Notification::PromptWithdrawn(_)) => {}
            ChatEvent::Notification(Notification::Failed(error @ Error::CallsPending)) => self.report(&error.into()),
            ChatEvent::Notification(Notification::Failed(error)) => {
                self.report(&error.into());
                self.lose_session();
            }
        }
    }

    fn opened(&mut self, opened: Opened) {
        let (conversation, past) = match opened {
            Ok(opened) => opened,
            Err(failure) => {
                self.report(&failure);
                return self.lose_session();
            }
        };
        self.transcript = new_transcript(Some(conversation.id()));
        for update in past {
            if let Update::ItemCompleted(Item { body: Body::User { text, .. }, .. }) = &update {
                self.editor.remember(text);
            }
            self.transcript.apply(update);
        }
        if conversation.projection().has_open_calls() {
            let text = "A call still waits for your answer. Send a message, and you will be asked again.";
            self.transcript.push(Cell::Note(vec![Line::styled(WARN, text)]));
        }
        self.conversation = Some(conversation);
    }

    fn lose_session(&mut self) {
        self.conversation = None;
        self.unqueue();
        let text = "No session is open. A message starts a new one, and /resume lists the others.";
        self.transcript.push(Cell::Note(vec![Line::styled(DIM, text)]));
    }

    fn report(&mut self, failure: &Failure) {
        self.transcript.push(Cell::Note(failure.lines()));
        self.transcript.scroll_to_end();
    }

    /// Closes the open session, and returns its id and the tokens that it has used.
    pub(super) async fn close(&mut self) -> Result<Option<(String, Usage)>> {
        let Some(conversation) = self.conversation.take() else { return Ok(None) };
        let left = (conversation.id().to_owned(), conversation.projection().tokens().total);
        conversation.close().await?;
        Ok(Some(left))
    }
}
