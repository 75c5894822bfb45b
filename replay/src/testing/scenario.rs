//! The real agent and its real tools in a temporary project, with a script in place of a model.

use std::error::Error;
use std::ffi::OsString;
use std::path::{Component, Path, PathBuf};

use rollbook_runtime::{
    Agent, ApprovalPolicy, ApprovalRequest, Approver, BoxFuture, Consent, SandboxMode, Settings, Tool,
};
use rollbook_trace::testing::Failure;
use rollbook_trace::{Store, Trace};
use tempfile::TempDir;

use crate::{FakeProvider, Script};

type Result<T> = std::result::Result<T, Box<dyn Error + Send + Sync>>;

/// A session to be run. It reads no configuration and calls no provider.
///
/// The script's commands are the test's own. So that a scenario behaves the same on every machine, they run **without a
/// sandbox** or approvals, unless [`Scenario::settings`] asks for those. They get `PATH` and a temporary `HOME`.
#[must_use]
pub struct Scenario {
    script: Script,
    files: Vec<(PathBuf, Vec<u8>)>,
    prompts: Vec<String>,
    settings: Settings,
    env: Vec<(OsString, OsString)>,
    tools: Vec<Tool>,
    approver: Option<FnApprover>,
}

struct FnApprover(Box<dyn Fn(&ApprovalRequest) -> Consent + Send + Sync>);

impl Approver for FnApprover {
    fn approve(&self, request: ApprovalRequest) -> BoxFuture<'_, Consent> {
        Box::pin(std::future::ready(self.0(&request)))
    }
}

impl Scenario {
    /// A scenario in which the model follows `script`, in the words of [`Script`].
    ///
    /// # Panics
    /// If the script has a mistake.
    #[track_caller]
    pub fn new(script: &str) -> Self {
        let script = match script.parse() {
            Ok(script) => script,
            Err(error) => Failure::new(format!("the script has a mistake at {error}")).raise(),
        };
        let mut settings = Settings::for_model("scripted");
        settings.model_provider = "script".into();
        settings.custom_tools = true;
        settings.approval_policy = ApprovalPolicy::Never;
        settings.sandbox_mode = SandboxMode::DangerFullAccess;
        let env = std::env::vars_os().filter(|(name, _)| name == "PATH").collect();
        Self { script, files: Vec::new(), prompts: Vec::new(), settings, env, tools: Vec::new(), approver: None }
    }

    /// Puts a file into the project.
    pub fn file(mut self, path: impl Into<PathBuf>, content: impl Into<Vec<u8>>) -> Self {
        self.files.push((path.into(), content.into()));
        self
    }

    /// Adds a turn with this request. Without any, there is one turn.
    pub fn prompt(mut self, prompt: impl Into<String>) -> Self {
        self.prompts.push(prompt.into());
        self
    }

    /// Changes the agent's settings.
    pub fn settings(mut self, change: impl FnOnce(&mut Settings)) -> Self {
        change(&mut self.settings);
        self
    }

    /// Gives commands this variable.
    pub fn env(mut self, name: impl Into<OsString>, value: impl Into<OsString>) -> Self {
        let name = name.into();
        self.env.retain(|(known, _)| *known != name);
        self.env.push((name, value.into()));
        self
    }

    /// Offers a tool of one's own.
    pub fn tool(mut self, tool: Tool) -> Self {
        self.tools.push(tool);
        self
    }

    /// Asks `answer` about every call that is not known to be harmless: it sets the policy to `untrusted`.
    pub fn approve(mut self, answer: impl Fn(&ApprovalRequest) -> Consent + Send + Sync + 'static) -> Self {
        self.settings.approval_policy = ApprovalPolicy::Untrusted;
        Self { approver: Some(FnApprover(Box::new(answer))), ..self }
    }

    /// Runs each turn to its end. A turn that fails is part of the result.
    ///
    /// # Panics
    /// If the project cannot be made, or the settings cannot be used.
    #[track_caller]
    pub fn run(self) -> Run {
        // The scenario gets its own thread, so that an async test can call this too.
        match std::thread::spawn(move || self.try_run()).join() {
            Ok(Ok(run)) => run,
            Ok(Err(error)) => Failure::new(format!("the scenario cannot be run: {error}")).raise(),
            Err(panic) => std::panic::resume_unwind(panic),
        }
    }

    fn try_run(mut self) -> Result<Run> {
        let folder = tempfile::Builder::new().prefix("rollbook-scenario-").tempdir()?;
        let project = folder.path().join("project");
        let home = folder.path().join("home");
        [&project, &home].into_iter().try_for_each(std::fs::create_dir)?;
        self.files.iter().try_for_each(|(path, content)| write(&project, path, content))?;
        if self.env.iter().all(|(name, _)| name != "HOME") {
            self.env.push(("HOME".into(), home.into()));
        }
        if self.prompts.is_empty() {
            self.prompts.push("Do the task.".into());
        }
        let store = Store::new(folder.path().join("store"));
        let agent =
            Agent::new(store.clone(), FakeProvider::new(self.script), self.settings).cwd(&project).env(self.env);
        let agent = self.approver.into_iter().fold(self.tools.into_iter().fold(agent, Agent::tool), Agent::approver);
        let id = tokio::runtime::Builder::new_current_thread().enable_all().build()?.block_on(async {
            let mut thread = agent.start_thread().await?;
            for prompt in self.prompts {
                thread.run(prompt).await?;
            }
            let id = thread.id().to_owned();
            thread.close().map(|()| id)
        })?;
        Ok(Run { trace: store.find(&id)?.read()?, project, folder })
    }
}

fn write(project: &Path, path: &Path, content: &[u8]) -> Result<()> {
    if !path.components().all(|part| matches!(part, Component::Normal(_) | Component::CurDir)) {
        return Err(format!("{} is not inside the project; give a relative path", path.display()).into());
    }
    let target = project.join(path);
    let written =
        target.parent().map_or(Ok(()), std::fs::create_dir_all).and_then(|()| std::fs::write(target, content));
    Ok(written.map_err(|cause| format!("cannot write {}: {cause}", path.display()))?)
}

/// A scenario that has run. Its folder is removed when it is dropped, unless the test is failing.
#[derive(Debug)]
pub struct Run {
    trace: Trace,
    project: PathBuf,
    folder: TempDir,
}

impl Run {
    /// The session.
    pub fn trace(&self) -> &Trace {
        &self.trace
    }

    /// The project's folder.
    pub fn project(&self) -> &Path {
        &self.project
    }

    /// The text of a file in the project.
    ///
    /// # Panics
    /// If it cannot be read.
    #[track_caller]
    pub fn read(&self, path: impl AsRef<Path>) -> String {
        let path = self.project.join(path);
        match std::fs::read_to_string(&path) {
            Ok(text) => text,
            Err(cause) => Failure::new(format!("cannot read {}: {cause}", path.display()))
                .command(&self.trace, "show", "")
                .raise(),
        }
    }
}

impl Drop for Run {
    fn drop(&mut self) {
        self.folder.disable_cleanup(std::thread::panicking());
    }
}
