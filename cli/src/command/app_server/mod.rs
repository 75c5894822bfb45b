//! `rollbook app-server`: the core of Codex's JSON-RPC protocol, on standard input and output.
//!
//! This file reads messages and routes them. Each loaded thread has a task of its own, so none waits for another.

mod accepted;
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

use self::params::{InitializeParams, ThreadParams};
use self::rpc::{Client, Message, Request, RpcError};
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
    disconnected: watch::Sender<bool>,
}

/// A thread that a task is serving.
struct Loaded {
    messages: UnboundedSender<Message>,
    /// The status that was last reported to the client.
    status: Value,
    /// The private store of an ephemeral thread.
    ephemeral_store: Option<Store>,
}

pub(super) fn run(app: &mut App, arguments: &Arguments) -> Result<Status> {
    agent::hide_keys();
    let (outgoing, to_write) = std::sync::mpsc::channel();
    let server = Arc::new(Server {
        store: app.store.clone(),
        options: arguments.options.clone(),
        client: Client::new(outgoing),
        loaded: Mutex::default(),
        disconnected: watch::Sender::new(false),
    });
    // Reading and writing both block, and a client that is slow to read must not hold up the turns.
    let (incoming, messages) = unbounded_channel();
    std::thread::spawn(move || rpc::read(std::io::stdin().lock(), |message| incoming.send(message).is_ok()));
    let disconnected = server.disconnected.clone();
    let writer = std::thread::spawn(move || {
        let mut out = Out::stdout(clap::ColorChoice::Never);
        for message in to_write {
            out.json(&message);
            out.flush();
            if out.is_closed() {
                disconnected.send_replace(true);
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
    let mut disconnected = server.disconnected.subscribe();
    let mut tasks = JoinSet::new();
    let signalled = loop {
        tokio::select! {
            message = messages.recv() => match message {
                Some(message) => server.receive(message, &mut tasks),
                None => break false,
            },
            Some(_) = tasks.join_next() => {}
            _ = disconnected.changed() => break false,
            _ = signals.next() => break true,
        }
    };
    server.disconnected.send_replace(true);
    while tasks.join_next().await.is_some() {}
    Ok(signalled)
}

impl Server {
    fn loaded(&self) -> MutexGuard<'_, BTreeMap<String, Loaded>> {
        self.loaded.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn receive(self: &Arc<Self>, message: Message, tasks: &mut JoinSet<()>) {
        match message {
            Message::Invalid { id, error } => self.client.reply(&id, Err(error)),
            Message::Request(request) => {
                let id = request.id.clone();
                if let Err(error) = self.route(request, tasks) {
                    self.client.reply(&id, Err(error));
                }
            }
            // Only the thread that sent the request knows its id, so all get the response. They ignore a late one.
            Message::Response { id, result } => {
                for thread in self.loaded().values() {
                    let _ = thread.messages.send(Message::Response { id, result: result.clone() });
                }
            }
        }
    }

    fn route(self: &Arc<Self>, request: Request, tasks: &mut JoinSet<()>) -> Result<(), RpcError> {
        accepted::refuse_unhonoured(&request)?;
        match request.method.as_str() {
            "initialize" => return self.initialize(&request),
            _ if !self.client.is_initialized() => return Err(RpcError::invalid("Not initialized")),
            "thread/start" => drop(tasks.spawn(thread::serve(self.clone(), request, Opening::Start, None))),
            "thread/fork" => drop(tasks.spawn(thread::serve(self.clone(), request, Opening::Fork, None))),
            "thread/list" | "thread/read" => drop(tasks.spawn(catalog::serve(self.clone(), request))),
            "thread/resume" => {
                let ThreadParams { thread_id } = request.params()?;
                let is_loaded = self.loaded().contains_key(&thread_id);
                let id = if is_loaded { thread_id } else { self.store.find(&thread_id)?.id() };
                if let Some(request) = self.forward(&id, request) {
                    // Register the thread at once, so that later requests queue up while it opens.
                    let messages = self.register(&id, None);
                    tasks.spawn(thread::serve(self.clone(), request, Opening::Resume(id), Some(messages)));
                }
            }
            "turn/start" | "turn/steer" | "turn/interrupt" | "thread/compact/start" | "thread/unsubscribe" => {
                let ThreadParams { thread_id } = request.params()?;
                if self.forward(&thread_id, request).is_some() {
                    return Err(RpcError::not_loaded(&thread_id));
                }
            }
            method => return Err(RpcError::no_method(method)),
        }
        Ok(())
    }

    fn initialize(&self, request: &Request) -> Result<(), RpcError> {
        let InitializeParams { client_info, capabilities } = request.params()?;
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

    /// Sends `request` to a thread's task, or returns it if the thread is not loaded.
    fn forward(&self, thread: &str, request: Request) -> Option<Request> {
        match self.loaded().get(thread) {
            Some(thread) => drop(thread.messages.send(Message::Request(request))),
            None => return Some(request),
        }
        None
    }

    /// Marks a thread as loaded, and returns the receiver of its messages.
    fn register(&self, id: &str, ephemeral_store: Option<Store>) -> UnboundedReceiver<Message> {
        let (messages, receiver) = unbounded_channel();
        self.loaded().insert(id.to_owned(), Loaded { messages, status: json!({"type": "idle"}), ephemeral_store });
        receiver
    }

    /// Marks a thread as not loaded, and refuses the requests that were still queued for it.
    fn unregister(&self, id: &str, mut messages: UnboundedReceiver<Message>) {
        self.loaded().remove(id);
        while let Ok(message) = messages.try_recv() {
            if let Message::Request(request) = message {
                self.client.reply(&request.id, Err(RpcError::not_loaded(id)));
            }
        }
    }

    /// The store that holds a thread.
    fn store_of(&self, id: &str) -> Store {
        self.loaded().get(id).and_then(|thread| thread.ephemeral_store.clone()).unwrap_or_else(|| self.store.clone())
    }
}
