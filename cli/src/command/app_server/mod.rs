//! `rollbook app-server`: the core of Codex's JSON-RPC protocol, on standard input and output.
//!
//! This file reads messages and routes them. Each loaded thread has a task of its own, so none waits for another.

mod catalog;
mod fork;
mod params;
mod rpc;
mod thread;
mod wire;

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use rollbook_trace::Store;
use serde_json::{Value, json};
use tokio::sync::mpsc::{UnboundedReceiver, UnboundedSender, unbounded_channel};
use tokio::sync::watch;
use tokio::task::JoinSet;

use self::params::{Initialize, OfThread};
use self::rpc::{Client, Message, Refusal, Request};
use self::thread::Opening;
use crate::failure::{Failure, Result};
use crate::signals::Signals;
use crate::view::Out;
use crate::{App, Status, agent};

#[derive(clap::Args)]
pub(crate) struct Arguments {
    #[command(flatten)]
    options: agent::Options,
    /// Accepted for clients written for Codex: there is no other transport
    #[arg(long, hide = true, value_parser = ["stdio://"])]
    listen: Option<String>,
}

/// What the tasks share.
struct Server {
    store: Store,
    options: agent::Options,
    client: Client,
    loaded: Mutex<BTreeMap<String, Loaded>>,
    /// Becomes true when the client has gone.
    left: watch::Sender<bool>,
}

/// A thread that a task is serving.
struct Loaded {
    messages: UnboundedSender<Message>,
    /// Its status on the wire.
    status: Value,
    /// The store of its own that an ephemeral thread has.
    scratch: Option<Store>,
}

pub(super) fn run(app: &mut App, arguments: &Arguments) -> Result<Status> {
    agent::hide_keys();
    let (outgoing, to_write) = std::sync::mpsc::channel();
    let server = Arc::new(Server {
        store: app.store.clone(),
        options: arguments.options.clone(),
        client: Client::new(outgoing),
        loaded: Mutex::default(),
        left: watch::Sender::new(false),
    });
    // Both ends block, and a client that is slow to read must not hold up the turns.
    let (incoming, messages) = unbounded_channel();
    std::thread::spawn(move || rpc::read(std::io::stdin().lock(), |message| incoming.send(message).is_ok()));
    let left = server.left.clone();
    let writer = std::thread::spawn(move || {
        let mut out = Out::stdout(clap::ColorChoice::Never);
        for message in to_write {
            out.json(&message);
            out.flush();
            if out.is_closed() {
                left.send_replace(true);
                break;
            }
        }
        out.finish().map_err(Failure::unprinted)
    });
    let signalled = agent::block_on(serve(server, messages))?;
    if !signalled {
        writer.join().unwrap_or(Ok(()))?;
    }
    Ok(Status::Holds)
}

/// Serves until the client leaves, and closes every thread. Returns whether a signal ended it.
async fn serve(server: Arc<Server>, mut messages: UnboundedReceiver<Message>) -> Result<bool> {
    let mut signals = Signals::listen()?;
    let mut left = server.left.subscribe();
    let mut tasks = JoinSet::new();
    let signalled = loop {
        tokio::select! {
            message = messages.recv() => match message {
                Some(message) => server.receive(message, &mut tasks),
                None => break false,
            },
            Some(_) = tasks.join_next() => {}
            _ = left.changed() => break false,
            _ = signals.next() => break true,
        }
    };
    server.left.send_replace(true);
    while tasks.join_next().await.is_some() {}
    Ok(signalled)
}

impl Server {
    fn loaded(&self) -> MutexGuard<'_, BTreeMap<String, Loaded>> {
        self.loaded.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn receive(self: &Arc<Self>, message: Message, tasks: &mut JoinSet<()>) {
        match message {
            Message::Invalid { id, refusal } => self.client.reply(&id, Err(refusal)),
            Message::Request(request) => {
                let id = request.id.clone();
                if let Err(refusal) = self.route(request, tasks) {
                    self.client.reply(&id, Err(refusal));
                }
            }
            // Only the thread that asked knows the number. An answer that comes too late is nobody's.
            Message::Response { id, result } => {
                for thread in self.loaded().values() {
                    let _ = thread.messages.send(Message::Response { id, result: result.clone() });
                }
            }
        }
    }

    fn route(self: &Arc<Self>, request: Request, tasks: &mut JoinSet<()>) -> Result<(), Refusal> {
        match request.method.as_str() {
            "initialize" => return self.initialize(&request),
            _ if !self.client.is_initialized() => return Err(Refusal::invalid("Not initialized")),
            "thread/start" => drop(tasks.spawn(thread::serve(self.clone(), request, Opening::Start))),
            "thread/fork" => drop(tasks.spawn(thread::serve(self.clone(), request, Opening::Fork))),
            "thread/list" | "thread/read" => drop(tasks.spawn(catalog::serve(self.clone(), request))),
            "thread/resume" => {
                let OfThread { thread_id } = request.params()?;
                let is_loaded = self.loaded().contains_key(&thread_id);
                let id = if is_loaded { thread_id } else { self.store.find(&thread_id)?.id() };
                if let Some(request) = self.forward(&id, request) {
                    // It is listed at once, so that the requests behind this one wait for it.
                    let messages = self.list(&id, None);
                    tasks.spawn(thread::serve(self.clone(), request, Opening::Resume(id, messages)));
                }
            }
            "turn/start" | "turn/steer" | "turn/interrupt" | "thread/compact/start" | "thread/unsubscribe" => {
                let OfThread { thread_id } = request.params()?;
                if self.forward(&thread_id, request).is_some() {
                    return Err(Refusal::not_loaded(&thread_id));
                }
            }
            method => return Err(Refusal::no_method(method)),
        }
        Ok(())
    }

    fn initialize(&self, request: &Request) -> Result<(), Refusal> {
        let Initialize { client_info, capabilities } = request.params()?;
        self.client.initialize(capabilities.unwrap_or_default(), request.is_versioned)?;
        let agent = format!("rollbook/{} ({}; {})", env!("CARGO_PKG_VERSION"), client_info.name, client_info.version);
        let home = std::path::absolute(self.store.home()).unwrap_or_else(|_| self.store.home().to_owned());
        let result = json!({
            "userAgent": agent, "codexHome": home.to_string_lossy(),
            "platformFamily": std::env::consts::FAMILY, "platformOs": std::env::consts::OS,
        });
        self.client.reply(&request.id, Ok(result));
        Ok(())
    }

    /// Hands `request` to the task of a thread, or gives it back if there is none.
    fn forward(&self, thread: &str, request: Request) -> Option<Request> {
        match self.loaded().get(thread) {
            Some(thread) => drop(thread.messages.send(Message::Request(request))),
            None => return Some(request),
        }
        None
    }

    /// Lists a thread as loaded, and returns the messages for it.
    fn list(&self, id: &str, scratch: Option<Store>) -> UnboundedReceiver<Message> {
        let (sender, messages) = unbounded_channel();
        self.loaded().insert(id.to_owned(), Loaded { messages: sender, status: json!({"type": "idle"}), scratch });
        messages
    }

    /// Undoes that, and refuses the requests that were still waiting.
    fn unlist(&self, id: &str, mut messages: UnboundedReceiver<Message>) {
        self.loaded().remove(id);
        while let Ok(message) = messages.try_recv() {
            if let Message::Request(request) = message {
                self.client.reply(&request.id, Err(Refusal::not_loaded(id)));
            }
        }
    }

    /// The store that holds a thread.
    fn store_of(&self, id: &str) -> Store {
        self.loaded().get(id).and_then(|thread| thread.scratch.clone()).unwrap_or_else(|| self.store.clone())
    }
}
