//! The builder from which threads are started and resumed.

mod for_memory;
mod open;

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::path::PathBuf;
use std::sync::Arc;

use rollbook_trace::{CallId, Store};

use super::takeover::Imposed;
use crate::process::Environment;
use crate::{Approver, Hook, McpServer, Provider, Result, Role, Rules, Settings, Thread, Tool};

/// Variables that hold a model provider's key by convention. Commands never get them.
const KEY_VARIABLES: [&str; 4] = ["OPENAI_API_KEY", "ANTHROPIC_API_KEY", "ANTHROPIC_AUTH_TOKEN", "CODEX_API_KEY"];

/// A model, settings and tools, from which threads are started and resumed.
///
/// A resumed thread takes all of these from the agent, and none from its log: a recording carries no authority.
#[derive(Clone)]
#[must_use]
pub struct Agent {
    store: Store,
    home: PathBuf,
    provider: Arc<dyn Provider>,
    settings: Settings,
    cwd: PathBuf,
    env: Environment,
    key_variables: Vec<String>,
    rules: Rules,
    hooks: Vec<Hook>,
    roles: BTreeMap<String, Role>,
    tools: Vec<Tool>,
    mcp_servers: BTreeMap<String, McpServer>,
    approver: Option<Arc<dyn Approver>>,
    warnings: Vec<String>,
    /// If set, only these tools are offered. The phases of the memory use this.
    only_tools: Option<&'static [&'static str]>,
}

enum SandboxSetup {
    Start,
    Resume(String),
    TakeOver(String, Option<(CallId, Imposed)>),
}

impl Agent {
    /// An agent that works in the process's own folder and environment, and keeps its sessions in `store`.
    pub fn new(store: Store, provider: impl Provider + 'static, settings: Settings) -> Self {
        Self::with_provider(store, Arc::new(provider), settings)
    }

    fn with_provider(store: Store, provider: Arc<dyn Provider>, settings: Settings) -> Self {
        Self {
            home: store.home().to_owned(),
            store,
            provider,
            settings,
            cwd: ".".into(),
            env: std::env::vars_os().collect(),
            key_variables: KEY_VARIABLES.map(String::from).into(),
            rules: Rules::default(),
            hooks: Vec::new(),
            roles: BTreeMap::new(),
            tools: Vec::new(),
            mcp_servers: BTreeMap::new(),
            approver: None,
            warnings: Vec::new(),
            only_tools: None,
        }
    }

    /// Works in this folder.
    pub fn cwd(self, folder: impl Into<PathBuf>) -> Self {
        Self { cwd: folder.into(), ..self }
    }

    /// Looks for the user's own AGENTS.md, `skills/` and saved `rules/` in this folder, and not in the store's.
    pub fn home(self, folder: impl Into<PathBuf>) -> Self {
        Self { home: folder.into(), ..self }
    }

    /// Uses this environment in place of the process's. Commands get it without its [credentials](crate::Credentials).
    pub fn env(self, variables: impl IntoIterator<Item = (impl Into<OsString>, impl Into<OsString>)>) -> Self {
        Self { env: variables.into_iter().map(|(name, value)| (name.into(), value.into())).collect(), ..self }
    }

    /// Treats this variable as a key: commands do not get it, and its value is masked in the log.
    pub fn key_variable(mut self, name: impl Into<String>) -> Self {
        self.key_variables.push(name.into());
        self
    }

    /// Judges commands by these rules.
    pub fn rules(self, rules: Rules) -> Self {
        Self { rules, ..self }
    }

    /// Runs this hook, after those that were added before it.
    pub fn hook(mut self, hook: Hook) -> Self {
        self.hooks.push(hook);
        self
    }

    /// Lets the model spawn sub-agents in this role. A role named `default` applies when the model names no role.
    pub fn role(mut self, name: impl Into<String>, role: Role) -> Self {
        self.roles.insert(name.into(), role);
        self
    }

    /// Offers a tool of one's own.
    pub fn tool(mut self, tool: Tool) -> Self {
        self.tools.push(tool);
        self
    }

    /// Offers the tools of an MCP server, as `mcp__<id>__<tool>`. Each start and resume starts it anew, and records a
    /// warning if that fails. A second server with the same `id` replaces the first.
    pub fn mcp_server(mut self, id: impl Into<String>, server: McpServer) -> Self {
        self.key_variables.extend(server.bearer_token_env_var.clone());
        self.mcp_servers.insert(id.into(), server);
        self
    }

    /// Puts approval requests and questions to `approver`.
    pub fn approver(self, approver: impl Approver + 'static) -> Self {
        Self { approver: Some(Arc::new(approver)), ..self }
    }

    /// Records a warning at each start and resume, such as one about the program's configuration.
    pub fn warning(mut self, message: impl Into<String>) -> Self {
        self.warnings.push(message.into());
        self
    }

    /// Starts a new session.
    ///
    /// # Errors
    /// If the settings, a tool or the folder cannot be used, or the store cannot be written.
    pub async fn start_thread(&self) -> Result<Thread> {
        self.open(SandboxSetup::Start).await
    }

    /// Goes on with the session that has this id. Calls that a killed process left running are closed, not repeated.
    ///
    /// # Errors
    /// As for a start, and if the session is missing, damaged, another agent's, or being written by another process.
    pub async fn resume_thread(&self, id: &str) -> Result<Thread> {
        self.open(SandboxSetup::Resume(id.to_owned())).await
    }

    /// Opens a new fork that was cut inside a turn. [`Thread::proceed`] goes on with that turn, and so does
    /// [`Thread::run`], which adds a message to it. `imposed` settles one of the calls that are waiting there.
    ///
    /// # Errors
    /// As for a resume, and if the session is no such fork.
    pub async fn take_over(&self, id: &str, imposed: Option<(CallId, Imposed)>) -> Result<Thread> {
        self.open(SandboxSetup::TakeOver(id.to_owned(), imposed)).await
    }
}
