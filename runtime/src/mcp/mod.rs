//! The client side of the Model Context Protocol.
//!
//! Servers are started at each start and resume, from local configuration alone. Their tools join the recorded
//! registry, so the machine routes, gates and replays calls to them without a server.
//!
//! The connections live on a thread of their own. Closing a session blocks its caller, so the caller's runtime could
//! not shut the connections down.

mod catalog;
mod connection;
mod http;
mod result;
mod server;
mod stdio;

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::sync::{Arc, Mutex, mpsc};
use std::thread::JoinHandle;

use rollbook_machine::mcp::McpTool;
use rollbook_machine::tool::ToolEntry;
use rollbook_trace::event::CallResult;
use tokio::sync::oneshot;
use tokio::task::JoinSet;

use self::connection::Connection;
pub use self::server::McpServer;
use crate::process::Environment;
use crate::sync::lock;

/// What servers get from the agent.
pub(crate) struct Host {
    pub(crate) cwd: PathBuf,
    /// The environment, without keys.
    pub(crate) env: Environment,
    /// The keys, by their variables. A server is sent only the one that its settings name.
    pub(crate) keys: BTreeMap<String, String>,
}

type Opened = Result<(Arc<Connection>, Vec<rmcp::model::Tool>), String>;

/// The servers of one session. None outlives this.
#[derive(Default)]
pub(crate) struct Servers {
    connections: BTreeMap<String, Arc<Connection>>,
    /// Dropping the sender stops the thread.
    thread: Mutex<Option<(oneshot::Sender<()>, JoinHandle<()>)>>,
}

impl Servers {
    /// Starts all of `servers` at once, and blocks until each has added its tools to `registry` or has left a warning.
    pub(crate) fn start(
        servers: &BTreeMap<String, McpServer>,
        host: Host,
        registry: &mut Vec<ToolEntry>,
        warnings: &mut Vec<String>,
    ) -> Self {
        let mut started = Self::default();
        if servers.is_empty() {
            return started;
        }
        let mut outcomes = started.spawn(servers.clone(), host);
        for (id, server) in servers {
            match outcomes.remove(id).unwrap_or_else(|| Err("the MCP client could not run".into())) {
                Ok((connection, listed)) => {
                    let (entries, remarks) = catalog::entries(id, server, listed);
                    registry.extend(entries);
                    warnings.extend(remarks);
                    started.connections.insert(id.clone(), connection);
                }
                Err(problem) => warnings.push(format!("the MCP server `{id}` is left out: {problem}")),
            }
        }
        catalog::make_names_unique(registry);
        started
    }

    fn spawn(&mut self, servers: BTreeMap<String, McpServer>, host: Host) -> BTreeMap<String, Opened> {
        let (opened, outcomes) = mpsc::channel();
        let (stop, stopped) = oneshot::channel();
        let thread = std::thread::Builder::new().name("rollbook-mcp".into()).spawn(move || {
            if let Ok(runtime) = tokio::runtime::Builder::new_current_thread().enable_all().build() {
                runtime.block_on(serve(servers, host.into(), opened, stopped));
                // A name lookup that hangs must not hold up the end of the session.
                runtime.shutdown_background();
            }
        });
        self.thread = Mutex::new(thread.ok().map(|thread| (stop, thread)));
        outcomes.recv().unwrap_or_default()
    }

    /// Calls a tool. Whatever goes wrong is its result. Dropping the future cancels the call.
    pub(crate) async fn call(&self, tool: &McpTool, arguments: &str) -> CallResult {
        match self.connections.get(&tool.server) {
            Some(connection) => connection.call(&tool.name, arguments).await,
            None => rollbook_machine::mcp::result::failed(&format!("the MCP server `{}` is not running", tool.server)),
        }
    }

    /// Blocks until every connection is closed and every server's processes are gone. It needs no async runtime.
    pub(crate) fn stop(&self) {
        if let Some((stop, thread)) = lock(&self.thread).take() {
            drop(stop);
            _ = thread.join();
        }
    }
}

impl Drop for Servers {
    fn drop(&mut self) {
        self.stop();
    }
}

async fn serve(
    servers: BTreeMap<String, McpServer>,
    host: Arc<Host>,
    opened: mpsc::Sender<BTreeMap<String, Opened>>,
    stopped: oneshot::Receiver<()>,
) {
    let open = |(id, server)| {
        let host = host.clone();
        async move { (id, Connection::open(server, &host).await.map(|(it, tools)| (Arc::new(it), tools))) }
    };
    let outcomes: BTreeMap<_, Opened> =
        servers.into_iter().map(open).collect::<JoinSet<_>>().join_all().await.into_iter().collect();
    let connections: Vec<_> = outcomes.values().flatten().map(|(connection, _)| connection.clone()).collect();
    _ = opened.send(outcomes);
    _ = stopped.await;
    let closing = connections.into_iter().map(|connection| async move { connection.close().await });
    closing.collect::<JoinSet<_>>().join_all().await;
}
