//! Running the calls that the sandbox applies to: commands, patches and images.
//!
//! The machine's [`Confinement`] says what the settings and the approval allow. This adds what only the live machine
//! knows: where its credentials are, and which repositories the working folder holds.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::pin::pin;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use bytes::Bytes;
use rollbook_core::build;
use rollbook_machine::payload::bytes;
use rollbook_machine::tool::{Action, Exec, WriteStdin};
use rollbook_machine::{Confinement, Job, Unreadable};
use rollbook_trace::event::{CallResult, CallStatus};
use rollbook_trace::{CallId, Payload, ThreadId};
use tokio::sync::RwLock;

use super::effects::{Effects, unless};
use crate::credentials::{CredentialFiles, Variables, advice};
use crate::driver::Report;
use crate::process::{Command, add_note};
use crate::sandbox::Clones;
use crate::{Backend, Secrets, image, patch};

/// What a session's commands run under.
pub(super) struct Commands {
    pub(super) variables: Variables,
    credentials: CredentialFiles,
    /// What is masked in the output of a command outside the sandbox. The first such call of a turn looks it up.
    unconfined_masks: Mutex<Option<Secrets>>,
    clones: Clones,
    /// Under Landlock, a call outside the sandbox runs alone, since its changes to `.git` must not be undone.
    take_turns: Option<RwLock<()>>,
    /// Who started each process that is still running.
    owners: Mutex<BTreeMap<u64, Owner>>,
}

#[derive(Clone, Copy)]
struct Owner {
    /// No other thread may type into the process, since this one may have more access.
    thread: ThreadId,
    is_sandboxed: bool,
}

impl Commands {
    pub(super) fn new(
        variables: Variables,
        credentials: CredentialFiles,
        cwd: &Path,
        backend: Option<Backend>,
    ) -> Self {
        let take_turns = (backend == Some(Backend::Landlock)).then(RwLock::default);
        Self {
            variables,
            credentials,
            unconfined_masks: Mutex::default(),
            clones: Clones::below(cwd),
            take_turns,
            owners: Mutex::default(),
        }
    }

    pub(super) fn begin_turn(&self) {
        *self.unconfined_masks.lock().unwrap_or_else(PoisonError::into_inner) = None;
        self.clones.begin_turn();
    }

    pub(super) fn end_turn(&self) {
        self.clones.end_turn();
    }

    /// Forgets the processes that `thread` has left running, and gives their numbers.
    pub(super) fn disown(&self, thread: ThreadId) -> Vec<u64> {
        self.owners().extract_if(.., |_, owner| owner.thread == thread).map(|(number, _)| number).collect()
    }

    fn owners(&self) -> MutexGuard<'_, BTreeMap<u64, Owner>> {
        self.owners.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// It blocks.
    fn complete(&self, mut confinement: Confinement) -> Result<Confinement, String> {
        confinement.unreadable = self.credentials.now();
        if !confinement.writable.is_empty() {
            confinement.protected.extend(self.clones.protected()?);
        }
        Ok(confinement)
    }

    fn masks(&self, is_sandboxed: bool) -> Secrets {
        if is_sandboxed {
            return self.variables.sandboxed.masks.clone();
        }
        let mut masks = self.unconfined_masks.lock().unwrap_or_else(PoisonError::into_inner);
        masks.get_or_insert_with(|| self.variables.unconfined.masks.and(self.credentials.secrets())).clone()
    }
}

impl Effects {
    /// Runs a command, a patch, input to a process or a look at an image.
    pub(super) async fn run_confined(
        self: Arc<Self>,
        call: CallId,
        job: Job,
        cancel: impl Future<Output = ()> + Send,
    ) -> CallResult {
        let Job { thread, action, cwd, shell, confinement, .. } = job;
        let mut cancel = pin!(cancel);
        let effects = Arc::clone(&self);
        let prepare = async {
            let turn = match &self.commands.take_turns {
                Some(turns) if confinement.is_some() => (Some(turns.read().await), None),
                Some(turns) => (None, Some(turns.write().await)),
                None => (None, None),
            };
            let Some(confinement) = confinement else { return (turn, Ok(None)) };
            (turn, blocking(move || effects.commands.complete(confinement)).await.flatten().map(Some))
        };
        let (_turn, confinement) = match unless(&mut cancel, prepare).await {
            Some((turn, Ok(confinement))) => (turn, confinement),
            Some((_, Err(reason))) => return failed(reason),
            None => return CallResult::new(CallStatus::Interrupted, ""),
        };
        let effects = Arc::clone(&self);
        match action {
            Action::Exec(exec) => {
                let owner = Owner { thread, is_sandboxed: confinement.is_some() };
                self.exec(call, owner, self.command(call, exec, &cwd, shell, confinement), cancel).await
            }
            Action::WriteStdin(input) => self.write_stdin(call, thread, input, confinement, cancel).await,
            // A patch is never abandoned halfway.
            Action::Patch { patch } => blocking(move || {
                if confinement.is_none() {
                    effects.processes.make_way();
                }
                patch::apply(&patch, &cwd, confinement.as_ref())
            })
            .await
            .unwrap_or_else(failed),
            Action::ViewImage { path } => {
                blocking(move || view_image(&cwd.join(path), confinement.as_ref())).await.unwrap_or_else(failed)
            }
            _ => failed("The sandbox does not run this tool.".into()),
        }
    }

    fn command(
        &self,
        call: CallId,
        exec: Exec,
        cwd: &Path,
        shell: String,
        confinement: Option<Confinement>,
    ) -> Command {
        let variables = &self.commands.variables;
        let flag = if exec.login == Some(true) { "-lc" } else { "-c" };
        Command {
            number: call.0.0,
            argv: vec![exec.shell.map_or(shell, system_shell), flag.into(), exec.cmd],
            cwd: exec.workdir.map_or_else(|| PathBuf::from(cwd), |folder| cwd.join(folder)),
            tty: exec.tty == Some(true),
            yield_time: wait(exec.yield_time_ms, 10_000, 30_000),
            env: if confinement.is_some() { &variables.sandboxed } else { &variables.unconfined }.env.clone(),
            confinement,
        }
    }

    async fn exec(
        &self,
        call: CallId,
        owner: Owner,
        command: Command,
        cancel: impl Future<Output = ()> + Send,
    ) -> CallResult {
        let script = command.argv.last().cloned().unwrap_or_default();
        let unreadable = command.confinement.as_ref().map(|confinement| confinement.unreadable.clone());
        self.commands.owners().insert(call.0.0, owner);
        let result = self.processes.exec(command, self.progress(call, owner.is_sandboxed), cancel).await;
        if result.process.is_none() {
            self.commands.owners().remove(&call.0.0);
        }
        self.for_the_model(result, &script, owner.is_sandboxed, unreadable.as_ref())
    }

    async fn write_stdin(
        &self,
        call: CallId,
        thread: ThreadId,
        input: WriteStdin,
        confinement: Option<Confinement>,
        cancel: impl Future<Output = ()> + Send,
    ) -> CallResult {
        let owner = self.commands.owners().get(&input.session_id).copied();
        if owner.is_some_and(|owner| owner.thread != thread) {
            return failed(format!("Process {} belongs to another agent.", input.session_id));
        }
        let is_sandboxed = owner.is_some_and(|owner| owner.is_sandboxed);
        let wait = match input.chars.is_empty() {
            true => wait(input.yield_time_ms, 5_000, 300_000),
            false => wait(input.yield_time_ms, 250, 30_000),
        };
        let progress = self.progress(call, is_sandboxed);
        let result = self.processes.write_stdin(input.session_id, &input.chars, wait, progress, cancel).await;
        let unreadable = confinement.map(|confinement| confinement.unreadable).filter(|_| is_sandboxed);
        self.for_the_model(result, &input.chars, is_sandboxed, unreadable.as_ref())
    }

    /// Reports a call's output as it arrives.
    fn progress(&self, call: CallId, is_sandboxed: bool) -> impl Fn(&[u8]) + Send + Sync {
        let held = Mutex::new(Vec::new());
        let masks = self.commands.masks(is_sandboxed);
        move |more| {
            let mut held = held.lock().unwrap_or_else(PoisonError::into_inner);
            let bytes = Bytes::from(masks.stream(&mut held, more));
            (self.report)(Report::Output { call, bytes });
        }
    }

    /// Masks the secrets that `script` was given, and says how to ask for those that it seems to have missed.
    fn for_the_model(
        &self,
        result: CallResult,
        script: &str,
        is_sandboxed: bool,
        unreadable: Option<&Unreadable>,
    ) -> CallResult {
        let Commands { credentials, variables, .. } = &self.commands;
        let mut output = bytes(&result.output).to_vec();
        self.commands.masks(is_sandboxed).mask(&mut output);
        let failed = result.exit_code.is_some_and(|code| code != 0);
        let note = unreadable.filter(|_| result.status != CallStatus::Interrupted).and_then(|unreadable| {
            advice(credentials, unreadable, &variables.withheld, script, &String::from_utf8_lossy(&output), failed)
        });
        if let Some(note) = note {
            add_note(&mut output, &note);
        }
        build!(CallResult { output: Payload::new(output), ..result })
    }
}

async fn blocking<T: Send + 'static>(work: impl FnOnce() -> T + Send + 'static) -> Result<T, String> {
    tokio::task::spawn_blocking(work).await.map_err(|_| "The tool crashed.".to_owned())
}

fn failed(reason: String) -> CallResult {
    CallResult::new(CallStatus::Failed, Payload::new(reason))
}

fn wait(asked_ms: Option<u64>, usual_ms: u64, max_ms: u64) -> Duration {
    Duration::from_millis(asked_ms.unwrap_or(usual_ms).clamp(250, max_ms))
}

/// A bare name is not looked up in PATH, which may lead into the project.
fn system_shell(name: String) -> String {
    if name.contains('/') { name } else { format!("/bin/{name}") }
}

fn view_image(path: &Path, confinement: Option<&Confinement>) -> CallResult {
    let url = match confinement {
        Some(confinement) => patch::read_confined(path, confinement).and_then(|bytes| image::encode(&bytes)),
        None => image::data_url(path),
    };
    match url {
        Ok(url) => build!(CallResult { images: vec![Payload::new(url)], ..CallResult::new(CallStatus::Succeeded, "") }),
        Err(reason) => failed(format!("Cannot show {}: {reason}", path.display())),
    }
}
