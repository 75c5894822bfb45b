//! The terminal UI. This file has its event loop: keys and the conversation change a [`Chat`], which is then drawn.

mod cells;
mod chat;
mod editor;
mod keys;
mod layout;
mod markdown;
mod picker;
mod screen;
mod transcript;
mod wrap;

use std::time::Duration;

use rollbook_report::text::{DIM, Line};
use rollbook_runtime::Agent;
use rollbook_runtime::config::Config;
use tokio::time::{Instant, sleep_until};

use self::chat::Chat;
use self::keys::Effect;
use self::screen::Screen;
use crate::failure::{Failure, Result};
use crate::signals::Signals;
use crate::view::invocation;
use crate::view::progress::tokens_spent;
use crate::{App, Status, agent};

/// Changes that come faster than this are drawn together.
const FRAME: Duration = Duration::from_millis(25);
/// How often the spinner and the clock move.
const TICK: Duration = Duration::from_millis(120);

/// Holds a conversation with `agent`. `resume` names a session to go on with, or asks for a list of them.
#[allow(clippy::option_option, reason = "it is the option as clap gives it")]
pub(crate) fn run(
    app: &mut App,
    agent: Agent,
    config: &Config,
    resume: Option<Option<String>>,
    prompt: Option<String>,
) -> Result<Status> {
    agent::hide_keys();
    let mut chat = Chat::new(agent, app.store.clone(), config);
    match resume {
        Some(Some(id)) => chat.open(Some(app.store.find(&id)?.id())),
        Some(None) => chat.list_sessions(),
        None => {}
    }
    chat.queued.extend(prompt);
    let color = app.out.has_color();
    let closed = agent::block_on(async {
        let signals = Signals::listen()?;
        let result = event_loop(&mut chat, signals, color).await;
        // The session is closed properly even if the terminal has failed.
        let closed = chat.close().await;
        result.map_err(|cause| Failure::io("use", "the terminal".as_ref(), &cause))?;
        closed
    })?;
    if let Some((id, usage)) = closed {
        let id = app.short_id(&id)?;
        app.out.line(format!("Session {id}: {}", tokens_spent(usage)));
        for (command, purpose) in [(format!("chat --resume {id}"), "go on"), (format!("show {id}"), "its timeline")] {
            app.out.line(Line::from(format!("  {} {command:24}", invocation())).with(DIM, format!("# {purpose}")));
        }
    }
    Ok(Status::Holds)
}

/// Runs the UI until the user quits, the terminal closes or a signal comes.
async fn event_loop(chat: &mut Chat, mut signals: Signals, color: bool) -> std::io::Result<()> {
    let mut screen = Screen::enter()?;
    let mut events = screen::events();
    let mut drawn = Instant::now();
    let mut due = Some(drawn);
    loop {
        chat.deliver().await;
        tokio::select! {
            biased;
            _ = signals.next() => return Ok(()),
            () = sleep_until(due.unwrap_or(drawn)), if due.is_some() => {
                screen.draw(|frame| layout::draw(frame, chat, color))?;
                drawn = Instant::now();
                due = chat.working_since().map(|_| drawn + TICK);
                continue;
            }
            event = events.recv() => match event.map_or(Effect::Quit, |event| keys::handle(chat, event)) {
                Effect::None => {}
                Effect::Redraw => screen.clear()?,
                Effect::Suspend => screen.suspend()?,
                Effect::Quit => return Ok(()),
            },
            chat_event = chat.next() => chat.handle(chat_event),
        }
        due = Some(drawn + FRAME);
        // A timer fires only while the runtime has control, which a flood of output would never give it.
        tokio::task::coop::consume_budget().await;
    }
}
