//! Starting and resuming threads. This is where the machine that Rollbook runs on is looked at, once for each.

mod for_memory;

use std::collections::BTreeMap;
use std::ffi::{OsStr, OsString};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use rollbook_core::build;
use rollbook_core::log::Log;
use rollbook_machine::{Setup, Surroundings, router};
use rollbook_trace::event::Event;
use rollbook_trace::{CallId, Store, Trace};
use serde_json::json;

use super::commands::Commands;
use super::effects::Effects;
use super::narrator::Narrator;
use super::session::{self, Live, Message};
use super::takeover::{Imposed, Takeover};
use crate::credentials::{CredentialFiles, Variables};
use crate::driver::{Driver, Report};
use crate::instructions::{self, Search};
use crate::mcp::{Host, Servers};
use crate::process::Processes;
use crate::workspace::Watcher;
use crate::{
    Approver, Error, Hook, McpServer, Provider, Result, Role, Rules, SandboxMode, Secrets, Settings, Thread, Tool,
    detect_backend,
};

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
    env: Vec<(OsString, OsString)>,
    key_variables: Vec<String>,
    rules: Rules,
    hooks: Vec<Hook>,
    roles: BTreeMap<String, Role>,
    tools: Vec<Tool>,
    mcp_servers: BTreeMap<String, McpServer>,
    approver: Option<Arc<dyn Approver>>,
    warnings: Vec<String>,
    /// For the phases of the memory: the only tools that there are.
    only_tools: Option<&'static [&'static str]>,
}

enum Opening {
    Start,
    Resume(String),
    TakeOver(String, Option<(CallId, Imposed)>),
}

impl Agent {
    /// An agent that works in the process's own folder and environment, and keeps its sessions in `store`.
    pub fn new(store: Store, provider: impl Provider + 'static, settings: Settings) -> Self {
        Self {
            home: store.home().to_owned(),
            store,
            provider: Arc::new(provider),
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

    /// Keeps the user's own AGENTS.md, `skills/` and saved `rules/` in this folder, in place of the store's.
    pub fn home(self, folder: impl Into<PathBuf>) -> Self {
        Self { home: folder.into(), ..self }
    }

    /// Takes this environment in place of the process's. Commands get it, less the [credentials](crate::Credentials) in it.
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

    /// Lets the model spawn sub-agents in this role. One that is named `default` is for those that are given none.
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
        self.open(Opening::Start).await
    }

    /// Goes on with the session that has this id. Calls that a killed process left running are closed, not repeated.
    ///
    /// # Errors
    /// As for a start, and if the session is missing, damaged, another agent's, or being written by another process.
    pub async fn resume_thread(&self, id: &str) -> Result<Thread> {
        self.open(Opening::Resume(id.to_owned())).await
    }

    /// Opens a new fork that was cut inside a turn. [`Thread::proceed`] goes on with that turn, and so does
    /// [`Thread::run`], which adds a message to it. `imposed` settles one of the calls that are waiting there.
    ///
    /// # Errors
    /// As for a resume, and if the session is no such fork.
    pub async fn take_over(&self, id: &str, imposed: Option<(CallId, Imposed)>) -> Result<Thread> {
        self.open(Opening::TakeOver(id.to_owned(), imposed)).await
    }

    async fn open(&self, opening: Opening) -> Result<Thread> {
        let agent = self.clone();
        let runtime = tokio::runtime::Handle::current();
        let (sender, messages) = std::sync::mpsc::channel();
        let (opened, outcome) = tokio::sync::oneshot::channel();
        let control = super::thread::Control(sender.clone());
        let driver = std::thread::Builder::new().name("rollbook-session".into()).spawn(move || {
            let report = Box::new(move |report| drop(sender.send(Message::Report(report))));
            match agent.driver(opening, runtime, report) {
                Ok((id, driver)) => opened.send(Ok(id)).map_or(Ok(()), |()| session::serve(driver, &messages)),
                Err(error) => opened.send(Err(error)).or(Ok(())),
            }
        });
        let driver = driver.map_err(|_| Error::Stopped)?;
        let mut thread = Thread { id: String::new(), control, driver: Some(driver) };
        thread.id = outcome.await.map_err(|_| Error::Stopped)??;
        Ok(thread)
    }

    fn driver(
        self,
        opening: Opening,
        runtime: tokio::runtime::Handle,
        report: Box<dyn Fn(Report) + Send + Sync>,
    ) -> Result<(String, Driver<Live>)> {
        let (mut setup, mut warnings) = self.setup()?;
        let is_key = |name: &OsStr| self.key_variables.iter().any(|key| name == key.as_str());
        let keys: BTreeMap<_, _> = self
            .env
            .iter()
            .filter(|(name, _)| is_key(name))
            .filter_map(|(name, value)| Some((name.to_str()?.to_owned(), value.to_str()?.trim().to_owned())))
            .collect();
        let credentials = self.mcp_servers.values().flat_map(McpServer::credentials);
        let key_values: Vec<_> = keys.values().cloned().chain(self.provider.secrets()).chain(credentials).collect();
        let key_secrets = Secrets::new(key_values.clone());
        let holds_key = |name: &OsStr, value: &OsStr| is_key(name) || key_secrets.appear_in(value);
        let variables = Variables::new(&self.settings.credentials, &self.env, &setup.surroundings.cwd, holds_key);
        let secrets = Secrets::new(key_values.into_iter().chain(variables.secrets.iter().cloned()));
        // Servers can be slow to start: none does for a session that cannot be resumed, and no new log waits empty.
        let resumed = match &opening {
            Opening::Resume(query) | Opening::TakeOver(query, _) => {
                let id = self.store.find(query)?.id();
                let (log, trace) = self.reopen(&id)?;
                warnings.extend(changes(&trace, &setup));
                setup.surroundings.imported_until = self.store.imported_until(&id)?;
                Some((id, log, Some(trace)))
            }
            Opening::Start => None,
        };
        let host = Host { cwd: setup.surroundings.cwd.clone(), env: variables.unconfined.env.clone(), keys };
        let servers = Servers::start(&self.mcp_servers, host, &mut setup.tools, &mut warnings);
        let (id, log, past) = match resumed {
            Some(resumed) => resumed,
            None => {
                let id = uuid::Uuid::new_v4().to_string();
                (id.clone(), self.store.create(&id)?, None)
            }
        };
        // Only now is the store sure to exist.
        setup.surroundings.protected = [self.store.home(), &self.home]
            .iter()
            .filter_map(|it| it.canonicalize().or_else(|_| std::path::absolute(it)).ok())
            .collect();
        setup.surroundings.protected.dedup();
        self.narrow_for_memory(&mut setup);
        let Surroundings { cwd, protected, backend, .. } = &setup.surroundings;
        let files = CredentialFiles::new(&self.settings.credentials, &self.env, cwd, protected);
        let unreadable = files.places_in(cwd);
        let commands = Commands::new(variables, files, cwd, *backend);
        setup.surroundings.unreadable = unreadable;
        let rules_file = self.home.join("rules").join("approved.toml");
        let effects = Effects {
            provider: self.provider,
            approver: self.approver,
            tools: self.tools,
            cells: Default::default(),
            processes: Processes::new(self.store.home().join("undo")),
            commands,
            servers,
            rules_file,
            report,
        };
        let watcher = Watcher::new(&setup, &secrets, &self.store, &id, past.as_ref());
        let live = |narrator| Live::new(effects, runtime, narrator, watcher);
        let mut driver = match &past {
            Some(trace) if matches!(opening, Opening::TakeOver(..)) => {
                Driver::take_over(log, live(Narrator::after(trace)?), secrets, trace, &setup)?
            }
            Some(trace) => Driver::resume(log, live(Narrator::after(trace)?), secrets, trace, &setup)?,
            None => Driver::start(log, live(Narrator::default()), secrets, &id, &setup)?,
        };
        warnings.into_iter().try_for_each(|warning| driver.report(Report::Warning(warning)))?;
        if let (Some(trace), Opening::TakeOver(_, imposed)) = (&past, opening) {
            let under_way = driver.machine().is_busy();
            driver.world().take_over(Takeover::new(trace, &setup.surroundings.cwd, imposed), under_way);
        }
        Ok((id, driver))
    }

    fn reopen(&self, id: &str) -> Result<(Log, Trace)> {
        match self.store.resume(id) {
            Err(rollbook_trace::Error::Unrecordable(_)) => {
                Err(Error::Foreign { agent: self.store.find(id)?.read()?.session().agent.clone() })
            }
            reopened => Ok(reopened?),
        }
    }

    fn variable(&self, name: &str) -> Option<&Path> {
        self.env
            .iter()
            .find(|(key, _)| key == name)
            .map(|(_, value)| Path::new(value))
            .filter(|path| path.is_absolute())
    }

    fn setup(&self) -> Result<(Setup, Vec<String>)> {
        self.settings.validate()?;
        self.mcp_servers.iter().try_for_each(|(id, server)| server.validate(id))?;
        let cwd = folder(&self.cwd)?;
        let mut settings = self.settings.clone();
        for root in &mut settings.sandbox_workspace_write.writable_roots {
            *root = folder(&cwd.join(&root))?;
        }
        let mut warnings = self.warnings.clone();
        let sandboxed = settings.sandbox_mode != SandboxMode::DangerFullAccess;
        let backend = sandboxed.then(|| detect_backend(&cwd, settings.sandbox_fallback)).flatten();
        match backend {
            Some(backend) => warnings.extend(backend.caveat().map(str::to_owned)),
            None if sandboxed => warnings.push(
                "no sandbox backend works here, so commands are refused; \
                install bubblewrap, or pass `--sandbox danger-full-access`"
                    .into(),
            ),
            None => {}
        }
        let mut found = instructions::discover(&Search {
            cwd: &cwd,
            home: Some(&self.home),
            user_home: self.variable("HOME"),
            root_markers: &settings.project_root_markers,
            fallback_names: &settings.project_doc_fallback_filenames,
            max_bytes: settings.project_doc_max_bytes,
            skills_bytes: settings.skills_max_bytes,
            outline_bytes: settings.outline_max_bytes,
        });
        warnings.extend(found.warnings.iter().cloned());
        if settings.features.memories {
            found.memory = crate::memory_file::recall(&self.home).map_err(|warning| warnings.push(warning)).ok();
        }
        let shells =
            self.variable("SHELL").filter(|shell| router::is_shell(shell)).into_iter().chain([Path::new("/bin/bash")]);
        let surroundings = build!(Surroundings {
            cwd,
            shell: shells.filter(|shell| shell.is_file()).find_map(Path::to_str).unwrap_or("/bin/sh").to_owned(),
            date: jiff::ZonedDateTime::now().date().to_string(),
            os: std::env::consts::OS.into(),
            tmpdir: self.variable("TMPDIR").and_then(|path| folder(path).ok()),
            backend,
            attended: self.approver.as_ref().is_some_and(|approver| approver.takes_questions()),
            ..Surroundings::default()
        });
        let mut setup = build!(Setup {
            rules: self.rules.clone(),
            hooks: self.hooks.clone(),
            roles: self.roles.clone(),
            found,
            ..Setup::new(settings, surroundings)
        });
        for tool in &self.tools {
            setup.tools.push(tool.register(&setup.tools)?);
        }
        for (name, role) in &self.roles {
            warnings.extend(role.check(name, &setup)?);
        }
        Ok((setup, warnings))
    }
}

/// `path` with its links resolved, if it is a folder whose name can be told to a model.
fn folder(path: &Path) -> Result<PathBuf> {
    let unusable = |reason: String| Error::Path { path: path.to_owned(), reason };
    match path.canonicalize().map_err(|error| unusable(error.to_string()))? {
        real if !real.is_dir() => Err(unusable("it is not a folder".into())),
        real if real.to_str().is_none() => Err(unusable("its name is not UTF-8".into())),
        real => Ok(real),
    }
}

/// A warning if a resume does not run where, or with the access that, the session last did.
fn changes(trace: &Trace, now: &Setup) -> Option<String> {
    let root = trace.session().root()?.id;
    let last =
        trace.records().iter().rfind(|it| matches!(it.event, Event::Configured { thread, .. } if thread == root))?;
    let Event::Configured { settings, .. } = trace.load(last).ok()?.event else { return None };
    let facts = |Setup { settings, surroundings, .. }: &Setup| {
        [
            ("folder", json!(surroundings.cwd)),
            ("sandbox_mode", json!(settings.sandbox_mode)),
            ("approval_policy", json!(settings.approval_policy)),
        ]
    };
    let pairs = facts(&Setup::from_event(&settings).ok()?).into_iter().zip(facts(now));
    // A fork is expected to work in a folder of its own.
    let is_fork = matches!(trace.records().last()?.event, Event::Forked { .. });
    let changed: Vec<_> = pairs
        .skip(usize::from(is_fork))
        .filter(|(old, new)| old != new)
        .map(|((name, old), (_, new))| format!("{name} was {old} and is now {new}"))
        .collect();
    let opening = if is_fork { "fork" } else { "resume" };
    (!changed.is_empty()).then(|| format!("a {opening} runs under today's settings: {}", changed.join("; ")))
}
