//! Builds an [`Agent`] from options and configuration, for every command that runs one.

use std::path::{Path, PathBuf};

use rollbook_replay::{FakeProvider, Script};
use rollbook_runtime::Agent;
use rollbook_runtime::config::Config;
use rollbook_trace::Store;

use crate::config::{self, Flag, read_text};
use crate::failure::{Failure, Result};
use crate::signals::Signals;

/// The ids of the options that only Rollbook's own agent takes, and so not a user's command.
pub(crate) const OWN_AGENT_OPTIONS: [&str; 11] = [
    "provider",
    "oss",
    "script",
    "sandbox",
    "add_dir",
    "ask_for_approval",
    "dangerously_bypass_approvals_and_sandbox",
    "ignore_rules",
    "overrides",
    "profile",
    "ignore_user_config",
];

/// The options that choose a model, and what it may do.
#[derive(Clone, Default, clap::Args)]
#[group(skip)]
pub(crate) struct Options {
    /// The model's name
    #[arg(short, long, value_name = "NAME")]
    pub(crate) model: Option<String>,
    /// The provider: openai, anthropic, ollama, or one from config.toml
    #[arg(long, value_name = "ID")]
    provider: Option<String>,
    /// The same as --provider ollama
    #[arg(long, conflicts_with = "provider")]
    oss: bool,
    /// Take the model's replies from this script, and call no provider
    #[arg(long, value_name = "FILE")]
    pub(crate) script: Option<PathBuf>,
    /// What commands and patches may touch
    #[arg(short, long, value_name = "MODE", value_parser = ["read-only", "workspace-write", "danger-full-access"])]
    sandbox: Option<String>,
    /// Let commands and patches also write in this folder
    #[arg(long, value_name = "DIR")]
    add_dir: Vec<PathBuf>,
    /// When to ask before a call runs
    #[arg(short, long, value_name = "POLICY", value_parser = ["untrusted", "on-request", "never"])]
    ask_for_approval: Option<String>,
    /// The same as --sandbox danger-full-access --ask-for-approval never
    #[arg(long, conflicts_with_all = ["sandbox", "ask_for_approval"])]
    dangerously_bypass_approvals_and_sandbox: bool,
    /// Do not read the rules that allow or forbid commands
    #[arg(long)]
    ignore_rules: bool,
    #[command(flatten)]
    pub(crate) config: config::Options,
}

impl Options {
    /// Merges two sets of options. Where both give a value, `later` wins.
    pub(crate) fn then(self, later: Self) -> Self {
        Self {
            model: later.model.or(self.model),
            provider: later.provider.or(self.provider),
            oss: self.oss || later.oss,
            script: later.script.or(self.script),
            sandbox: later.sandbox.or(self.sandbox),
            add_dir: [self.add_dir, later.add_dir].concat(),
            ask_for_approval: later.ask_for_approval.or(self.ask_for_approval),
            dangerously_bypass_approvals_and_sandbox: self.dangerously_bypass_approvals_and_sandbox
                || later.dangerously_bypass_approvals_and_sandbox,
            ignore_rules: self.ignore_rules || later.ignore_rules,
            config: self.config.then(later.config),
        }
    }

    /// Loads the configuration in `home` and applies these options to it. `later` overrides both.
    pub(crate) fn config(&self, home: &Path, later: Vec<Flag<'_>>) -> Result<Config> {
        const BYPASS: &str = "--dangerously-bypass-approvals-and-sandbox";
        let bypass = |value: &str| self.dangerously_bypass_approvals_and_sandbox.then(|| value.to_owned());
        let flags = [
            (BYPASS, "sandbox_mode", bypass("danger-full-access")),
            (BYPASS, "approval_policy", bypass("never")),
            ("--oss", "model_provider", self.oss.then(|| "ollama".into())),
            ("--model", "model", self.model.clone()),
            ("--provider", "model_provider", self.provider.clone()),
            ("--sandbox", "sandbox_mode", self.sandbox.clone()),
            ("--ask-for-approval", "approval_policy", self.ask_for_approval.clone()),
        ];
        let flags = flags.into_iter().filter_map(|(flag, key, value)| Some((flag, key, value?.into())));
        self.config.load(home, flags.chain(later).collect())
    }

    /// An agent that keeps its sessions in `store`, and finds the user's own instructions and rules in `home`.
    pub(crate) fn agent(&self, home: &Path, store: Store, config: &Config) -> Result<Agent> {
        let mut settings = config.settings.clone();
        for folder in &self.add_dir {
            let root = std::path::absolute(folder).map_err(|cause| Failure::io("use", folder, &cause))?;
            settings.sandbox_workspace_write.writable_roots.push(root);
        }
        let agent = match &self.script {
            Some(path) => {
                settings.model_provider = "script".into();
                settings.custom_tools |= !config.is_set("custom_tools");
                if settings.model.is_empty() {
                    settings.model = "scripted".into();
                }
                Agent::new(store, FakeProvider::new(read_script(path)?), settings)
            }
            None => Agent::new(store, config.provider()?, settings),
        };
        let rules = if self.ignore_rules { Default::default() } else { config.rules()? };
        let agent = agent.cwd(&config.cwd).home(home).rules(rules);
        let agent = config.key_variables().into_iter().fold(agent, Agent::key_variable);
        let agent = config.mcp_servers.iter().fold(agent, |agent, (id, server)| agent.mcp_server(id, server.clone()));
        let agent = config.roles.iter().fold(agent, |agent, (name, role)| agent.role(name, role.clone()));
        let agent = config.hooks.iter().cloned().fold(agent, Agent::hook);
        Ok(config.warnings.iter().fold(agent, Agent::warning))
    }
}

/// A private folder for the store of an ephemeral session. Dropping it deletes the session.
pub(crate) fn ephemeral_home() -> Result<tempfile::TempDir> {
    let made = rollbook_core::os::private_temporary().tempdir();
    made.map_err(|cause| Failure::io("create a folder in", &std::env::temp_dir(), &cause))
}

/// Keeps a command that runs as the same user from reading the keys in this process's environment.
pub(crate) fn hide_keys() {
    #[cfg(target_os = "linux")]
    let _ = rustix::process::set_dumpable_behavior(rustix::process::DumpableBehavior::NotDumpable);
}

pub(crate) fn read_script(path: &Path) -> Result<Script> {
    read_text(path)?.parse().map_err(|error| Failure::new(format!("{}, {error}", path.display())))
}

pub(crate) fn runtime() -> Result<tokio::runtime::Runtime> {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build();
    runtime.map_err(|cause| Failure::new(format!("cannot start the runtime: {cause}")))
}

pub(crate) fn block_on<T>(work: impl Future<Output = Result<T>>) -> Result<T> {
    runtime()?.block_on(work)
}

/// As [`block_on`], but a signal drops `work`, and the failure then says `interrupted`.
pub(crate) fn block_on_until_signal<T>(work: impl Future<Output = T>, interrupted: &str) -> Result<T> {
    block_on(async {
        let mut signals = Signals::listen()?;
        tokio::select! {
            done = work => Ok(done),
            _ = signals.next() => Err(Failure::new(interrupted)),
        }
    })
}

/// Runs blocking work on another thread, so that running turns are not held up.
pub(crate) async fn off_thread<T: Send + 'static>(work: impl FnOnce() -> Result<T> + Send + 'static) -> Result<T> {
    tokio::task::spawn_blocking(work).await.map_err(Failure::new)?
}
