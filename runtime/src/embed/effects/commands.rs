//! Runs the calls that the sandbox applies to: commands, patches and images.
//!
//! The machine's [`Confinement`] says what the settings and the approval allow. This adds what only the live machine
//! knows: where its credentials are, and which repositories the working folder holds.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::pin::pin;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use bytes::Bytes;
use rollbook_core::{build, os};
use rollbook_machine::payload::bytes;
use rollbook_machine::tool::{Action, Exec, WriteStdin};
use rollbook_machine::{Confinement, Job, Unreadable};
use rollbook_trace::event::{CallResult, CallStatus};
use rollbook_trace::{CallId, Payload, ThreadId};
use tokio::sync::RwLock;

use super::{Effects, unless};
use crate::call_result::{failed, interrupted};
use crate::credentials::{CredentialFiles, Variables, advice};
use crate::driver::Report;
use crate::process::{Cancel, Command, OnOutput, add_note};
use crate::sandbox::Clones;
use crate::sync::{Cache, lock};
use crate::{Backend, Secrets, image, patch};

/// What a session's commands run under.
pub(in crate::embed) struct Commands {
    pub(in crate::embed) variables: Variables,
    credentials: CredentialFiles,
    /// What is masked in the output of a command outside the sandbox. The first such call of a turn looks it up.
    unconfined_masks: Cache<Secrets>,
    clones: Clones,
    /// Under Landlock, a call outside the sandbox runs alone, since its changes to `.git` must not be undone.
    landlock_gate: Option<RwLock<()>>,
    /// Who started each process that is still running.
    owners: Mutex<BTreeMap<u64, Owner>>,
}

#[derive(Clone, Copy)]
struct Owner {
    /// No other thread may type into the process, since its owner may have more access.
    thread: ThreadId,
    is_sandboxed: bool,
}

impl Commands {
    pub(in crate::embed) fn new(
        variables: Variables,
        credentials: CredentialFiles,
        cwd: &Path,
        backend: Option<Backend>,
    ) -> Self {
        Self {
            variables,
            credentials,
            unconfined_masks: Cache::new(),
            clones: Clones::below(cwd),
            landlock_gate: (backend == Some(Backend::Landlock)).then(RwLock::default),
            owners: Mutex::default(),
        }
    }

    pub(in crate::embed) fn begin_turn(&self) {
        self.unconfined_masks.clear();
        self.clones.begin_turn();
    }

    pub(in crate::embed) fn end_turn(&self) {
        self.clones.end_turn();
    }

    /// Forgets the processes that `thread` has left running, and gives their numbers.
    pub(in crate::embed) fn remove_processes_of(&self, thread: ThreadId) -> Vec<u64> {
        lock(&self.owners).extract_if(.., |_, owner| owner.thread == thread).map(|(number, _)| number).collect()
    }

    /// Adds the unreadable credentials and the protected repositories to `confinement`. It blocks.
    fn complete(&self, mut confinement: Confinement) -> Result<Confinement, String> {
        confinement.unreadable = self.credentials.now();
        if !confinement.writable.is_empty() {
            confinement.protected.extend(self.clones.protected()?);
        }
        Ok(confinement)
    }

    /// The secrets to mask in the output of a process. It blocks.
    fn masks(&self, is_sandboxed: bool) -> Secrets {
        if is_sandboxed {
            return self.variables.sandboxed.masks.clone();
        }
        let find_masks = || self.variables.unconfined.masks.and(self.credentials.secrets());
        self.unconfined_masks.cell().get_or_init(find_masks).clone()
    }
}

impl Effects {
    /// Runs a command, a patch, input to a process or `view_image`.
    pub(in crate::embed) async fn run_confined(
        self: Arc<Self>,
        call: CallId,
        job: Job,
        cancel: impl Cancel,
    ) -> CallResult {
        let Job { thread, action, cwd, shell, confinement, .. } = job;
        let is_sandboxed = match &action {
            Action::Exec(_) => confinement.is_some(),
            Action::WriteStdin(input) => match lock(&self.commands.owners).get(&input.session_id) {
                Some(owner) if owner.thread != thread => {
                    return failed(format!("Process {} belongs to another agent.", input.session_id));
                }
                owner => owner.is_some_and(|owner| owner.is_sandboxed),
            },
            // These run no process, so the secrets of an unconfined one need not be looked up.
            _ => true,
        };
        let mut cancel = pin!(cancel);
        let effects = Arc::clone(&self);
        let prepare = async {
            let guards = match &self.commands.landlock_gate {
                Some(gate) if confinement.is_some() => (Some(gate.read().await), None),
                Some(gate) => (None, Some(gate.write().await)),
                None => (None, None),
            };
            let read_files = move || {
                let confinement = confinement.map(|confinement| effects.commands.complete(confinement)).transpose()?;
                Ok((confinement, effects.commands.masks(is_sandboxed)))
            };
            (guards, blocking(read_files).await.flatten())
        };
        let (_guards, (confinement, masks)) = match unless(&mut cancel, prepare).await {
            Some((guards, Ok(prepared))) => (guards, prepared),
            Some((_, Err(reason))) => return failed(reason),
            None => return interrupted(),
        };
        let effects = Arc::clone(&self);
        let unreadable = confinement.as_ref().filter(|_| is_sandboxed).map(|it| it.unreadable.clone());
        match action {
            Action::Exec(exec) => {
                let script = exec.cmd.clone();
                let command = self.command(call, exec, &cwd, shell, confinement);
                lock(&self.commands.owners).insert(call.0.0, Owner { thread, is_sandboxed });
                let result = self.processes.exec(command, self.progress(call, &masks), cancel).await;
                if result.process.is_none() {
                    lock(&self.commands.owners).remove(&call.0.0);
                }
                self.finish(result, &script, &masks, unreadable)
            }
            Action::WriteStdin(WriteStdin { session_id, chars, yield_time_ms, .. }) => {
                let (default_ms, max_ms) = if chars.is_empty() { (5_000, 300_000) } else { (250, 30_000) };
                let wait = yield_time(yield_time_ms, default_ms, max_ms);
                let progress = self.progress(call, &masks);
                let result = self.processes.write_stdin(session_id, &chars, wait, progress, cancel).await;
                self.finish(result, &chars, &masks, unreadable)
            }
            // A patch is never abandoned halfway.
            Action::Patch { patch } => {
                let apply = move || effects.apply_patch(&patch, &cwd, confinement.as_ref());
                blocking(apply).await.unwrap_or_else(failed)
            }
            Action::ViewImage { path } => {
                blocking(move || view_image(&cwd.join(path), confinement.as_ref())).await.unwrap_or_else(failed)
            }
            _ => failed("The sandbox does not run this tool."),
        }
    }

    fn apply_patch(&self, patch: &str, cwd: &Path, confinement: Option<&Confinement>) -> CallResult {
        if confinement.is_none() {
            self.processes.release_protected_paths();
        }
        patch::apply(patch, cwd, confinement)
    }

    fn command(&self, call: CallId, exec: Exec, cwd: &Path, shell: String, limits: Option<Confinement>) -> Command {
        let variables = &self.commands.variables;
        let flag = if exec.login == Some(true) { "-lc" } else { "-c" };
        Command {
            number: call.0.0,
            argv: vec![exec.shell.map_or(shell, system_shell), flag.into(), exec.cmd],
            cwd: exec.workdir.map_or_else(|| PathBuf::from(cwd), |folder| cwd.join(folder)),
            tty: exec.tty == Some(true),
            yield_time: yield_time(exec.yield_time_ms, 10_000, 30_000),
            env: if limits.is_some() { &variables.sandboxed } else { &variables.unconfined }.env.clone(),
            confinement: limits,
            sandbox: None,
        }
    }

    /// Reports a call's output as it arrives.
    fn progress(&self, call: CallId, masks: &Secrets) -> impl OnOutput {
        let held = Mutex::new(Vec::new());
        move |more: &[u8]| {
            let bytes = Bytes::from(masks.stream(&mut lock(&held), more));
            (self.report)(Report::Output { call, bytes });
        }
    }

    /// Masks the secrets that `script` was given, and says how to ask for those that it seems to have missed.
    fn finish(&self, result: CallResult, script: &str, masks: &Secrets, hidden: Option<Unreadable>) -> CallResult {
        let Commands { credentials, variables, .. } = &self.commands;
        let mut output = bytes(&result.output).to_vec();
        masks.mask(&mut output);
        let failed = result.exit_code.is_some_and(|code| code != 0);
        let note = hidden.filter(|_| result.status != CallStatus::Interrupted).and_then(|unreadable| {
            advice(credentials, &unreadable, &variables.withheld, script, &String::from_utf8_lossy(&output), failed)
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

fn yield_time(requested_ms: Option<u64>, default_ms: u64, max_ms: u64) -> Duration {
    Duration::from_millis(requested_ms.unwrap_or(default_ms).clamp(250, max_ms))
}

/// The path of the shell `name`. A bare name is not looked up in PATH, which may lead into the project.
fn system_shell(name: String) -> String {
    match name.contains('/') {
        _ if cfg!(windows) => os::shell().to_string_lossy().into_owned(),
        true => name,
        false => format!("/bin/{name}"),
    }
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
