//! Opening a session: inspecting the host once, assembling the driver's parts, and starting the driver's thread.

use std::collections::BTreeMap;
use std::ffi::{OsStr, OsString};
use std::path::{Path, PathBuf};

use rollbook_core::log::Log;
use rollbook_core::os::{self, RealPath};
use rollbook_core::{Digest, build};
use rollbook_machine::{Setup, Surroundings, router};
use rollbook_trace::Trace;
use rollbook_trace::event::Event;
use serde_json::json;
use tokio::runtime::Handle;

use super::{Agent, SandboxSetup};
use crate::credentials::{CredentialFiles, Variables};
use crate::driver::{Driver, Report};
use crate::embed::effects::commands::Commands;
use crate::embed::effects::{Effects, ReportSink};
use crate::embed::reporter::Reporter;
use crate::embed::session::{self, Message, TokioWorld};
use crate::embed::takeover::Takeover;
use crate::embed::thread::Control;
use crate::error::unusable;
use crate::instructions::{self, Search};
use crate::mcp::{Host, Servers};
use crate::process::Processes;
use crate::workspace::Watcher;
use crate::{Error, McpServer, Result, SandboxMode, Secrets, Thread, detect_backend};

impl Agent {
    pub(super) async fn open(&self, opening: SandboxSetup) -> Result<Thread> {
        let agent = self.clone();
        let runtime = Handle::current();
        let (sender, messages) = std::sync::mpsc::channel();
        let (opened, outcome) = tokio::sync::oneshot::channel();
        let control = Control(sender.clone());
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

    /// The keys by the names of their variables, the variables that commands get, and all that is masked in the log.
    fn keys_and_variables(&self, cwd: &Path) -> (BTreeMap<String, String>, Variables, Secrets) {
        let is_key = |name: &OsStr| self.key_variables.iter().any(|key| name == key.as_str());
        let as_text =
            |(name, value): &(OsString, OsString)| Some((name.to_str()?.into(), value.to_str()?.trim().into()));
        let keys: BTreeMap<_, String> = self.env.iter().filter(|(name, _)| is_key(name)).filter_map(as_text).collect();
        let credentials = self.mcp_servers.values().flat_map(McpServer::credentials);
        let key_values: Vec<_> = keys.values().cloned().chain(self.provider.secrets()).chain(credentials).collect();
        let key_secrets = Secrets::new(key_values.clone());
        let holds_key = |name: &OsStr, value: &OsStr| is_key(name) || key_secrets.appear_in(value.as_encoded_bytes());
        let variables = Variables::new(&self.settings.credentials, &self.env, cwd, holds_key);
        let secrets = Secrets::new(key_values.into_iter().chain(variables.secrets.iter().cloned()));
        (keys, variables, secrets)
    }

    fn driver(
        self,
        opening: SandboxSetup,
        runtime: Handle,
        report: ReportSink,
    ) -> Result<(String, Driver<TokioWorld>)> {
        let (mut setup, mut warnings) = self.setup()?;
        let (keys, variables, secrets) = self.keys_and_variables(&setup.surroundings.cwd);
        // MCP servers can be slow to start. So they start after an old log is known to open, and before a new one is made.
        let resumed = match &opening {
            SandboxSetup::Resume(query) | SandboxSetup::TakeOver(query, _) => {
                let id = self.store.find(query)?.id();
                let (log, trace) = self.reopen(&id)?;
                warnings.extend(settings_change_warning(&trace, &setup));
                setup.surroundings.imported_until = self.store.imported_until(&id)?;
                Some((id, log, Some(trace)))
            }
            SandboxSetup::Start => None,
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
        let absolute = |path: &Path| path.real_path().or_else(|_| std::path::absolute(path)).ok();
        setup.surroundings.protected = [self.store.home(), &self.home].into_iter().filter_map(absolute).collect();
        setup.surroundings.protected.dedup();
        self.narrow_for_memory(&mut setup);
        let Surroundings { cwd, protected, backend, .. } = &setup.surroundings;
        let files = CredentialFiles::new(&self.settings.credentials, &self.env, cwd, protected);
        let unreadable = files.places_in(cwd);
        let commands = Commands::new(variables, files, cwd, *backend);
        setup.surroundings.unreadable = unreadable;
        let effects = Effects {
            provider: self.provider,
            approver: self.approver,
            tools: self.tools,
            cells: Default::default(),
            processes: Processes::new(self.store.home().join("undo")),
            commands,
            servers,
            rules_file: self.home.join("rules").join("approved.toml"),
            report,
        };
        let watcher = Watcher::new(&setup, &secrets, &self.store, &id, log.shared().cloned(), past.as_ref());
        let live = |reporter| TokioWorld::new(effects, runtime, reporter, watcher);
        let mut driver = match &past {
            Some(trace) if matches!(opening, SandboxSetup::TakeOver(..)) => {
                Driver::take_over(log, live(Reporter::after(trace)?), secrets, trace, &setup)?
            }
            Some(trace) => Driver::resume(log, live(Reporter::after(trace)?), secrets, trace, &setup)?,
            None => Driver::start(log, live(Reporter::default()), secrets, &id, &setup)?,
        };
        warnings.into_iter().try_for_each(|warning| driver.report(Report::Warning(warning)))?;
        if let (Some(trace), SandboxSetup::TakeOver(_, imposed)) = (&past, opening) {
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

    /// The value of the variable `name`, if it is an absolute path.
    fn path_in_variable(&self, name: &str) -> Option<&Path> {
        let (_, value) = self.env.iter().find(|(key, _)| key == name)?;
        Some(Path::new(value)).filter(|path| path.is_absolute())
    }

    /// The user's shell if the command rules understand it, or else bash or sh. Windows may have neither.
    fn shell(&self) -> String {
        let own = self.path_in_variable("SHELL").filter(|shell| router::is_shell(shell));
        let usual = os::shell();
        let mut shells = own.into_iter().chain([Path::new("/bin/bash"), &usual]).filter(|shell| shell.is_absolute());
        let found = shells.find_map(|shell| shell.to_str().filter(|_| shell.is_file()));
        found.unwrap_or(if cfg!(windows) { router::CMD } else { "/bin/sh" }).to_owned()
    }

    fn setup(&self) -> Result<(Setup, Vec<String>)> {
        self.settings.validate()?;
        self.mcp_servers.iter().try_for_each(|(id, server)| server.validate(id))?;
        let cwd = resolve_folder(&self.cwd)?;
        let mut settings = self.settings.clone();
        for root in &mut settings.sandbox_workspace_write.writable_roots {
            *root = resolve_folder(&cwd.join(&root))?;
        }
        let mut warnings = self.warnings.clone();
        let sandboxed = settings.sandbox_mode != SandboxMode::DangerFullAccess;
        let backend = sandboxed.then(|| detect_backend(&cwd, settings.sandbox_fallback)).flatten();
        match backend {
            Some(backend) => warnings.extend(backend.caveat().map(str::to_owned)),
            None if sandboxed && cfg!(windows) => warnings.push(
                "Windows has no sandbox, so commands are refused; use WSL, or pass `--sandbox danger-full-access`"
                    .into(),
            ),
            None if sandboxed => warnings.push(
                "no sandbox backend works here, so commands are refused; \
                install bubblewrap, or pass `--sandbox danger-full-access`"
                    .into(),
            ),
            None => {}
        }
        let shell = self.shell();
        if router::is_cmd(&shell) && !sandboxed {
            warnings.push(
                "commands run in cmd.exe, in whose language rules and the check for destructive commands can be \
                mistaken; install Git for Windows, whose bash is then used"
                    .into(),
            );
        }
        let user_home = self.path_in_variable(if cfg!(windows) { "USERPROFILE" } else { "HOME" });
        let mut found = instructions::discover(&Search { cwd: &cwd, home: &self.home, user_home, settings: &settings });
        warnings.extend(found.warnings.iter().cloned());
        if settings.features.memories {
            found.memory = crate::memory_file::recall(&self.home).map_err(|warning| warnings.push(warning)).ok();
        }
        let surroundings = build!(Surroundings {
            cwd,
            shell,
            date: jiff::ZonedDateTime::now().date().to_string(),
            os: std::env::consts::OS.into(),
            tmpdir: self.path_in_variable("TMPDIR").and_then(|path| resolve_folder(path).ok()),
            backend,
            attended: self.approver.as_ref().is_some_and(|approver| approver.takes_questions()),
            provider_host: self.provider.host().map(|host| format!("{:.12}", Digest::of(host.as_bytes()))),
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
fn resolve_folder(path: &Path) -> Result<PathBuf> {
    match path.real_path().map_err(unusable(path))? {
        real if !real.is_dir() => Err(unusable(path)("it is not a folder")),
        real if real.to_str().is_none() => Err(unusable(path)("its name is not UTF-8")),
        real => Ok(real),
    }
}

/// A warning if the folder, the sandbox mode or the approval policy differs from the session's last run.
fn settings_change_warning(trace: &Trace, now: &Setup) -> Option<String> {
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
    let changed = pairs.skip(usize::from(is_fork)).filter(|(old, new)| old != new);
    let changed: Vec<_> = changed.map(|((name, old), (_, new))| format!("{name} was {old} and is now {new}")).collect();
    let opening = if is_fork { "fork" } else { "resume" };
    (!changed.is_empty()).then(|| format!("a {opening} runs under today's settings: {}", changed.join("; ")))
}
