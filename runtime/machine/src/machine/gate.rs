//! Whether a call may run, must be asked about, or is refused, and with what access.
//!
//! | The call | `untrusted` | `on-request` | `never` |
//! | --- | --- | --- | --- |
//! | A command that a rule forbids, or any command when the sandbox has no backend | refuse | refuse | refuse |
//! | A command that a rule allows outside the sandbox, in the working folder itself | run | run | run |
//! | A command that asks for more than the sandbox gives | ask | ask | refuse |
//! | A command that a rule asks about, or a destructive one | ask | ask | refuse |
//! | A command that a rule allows, or one that only reads | run | run | run |
//! | Any other command, a patch inside the writable roots, input to a sandboxed process | ask | run | run |
//! | A patch outside the writable roots, input to a process that has more than the sandbox gives | ask | ask | refuse |
//! | A patch that is sent again after it failed on a file that has no copy | ask | ask | refuse |
//! | An MCP tool set to `approve`, or one on `auto` that says it only reads | run | run | run |
//! | Any other MCP tool on `auto` | ask | run | run |
//! | An MCP tool set to `prompt` | ask | ask | refuse |

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};

use rollbook_core::Digest;
use rollbook_core::event::{Access, CallResult};

use crate::path::{is_windows, is_within, names_itself, resolve};
use crate::payload::text;
use crate::policy::Judgement;
use crate::router::is_cmd;
use crate::tool::{Action, Escalation, Exec, WriteStdin};
use crate::{ApprovalPolicy, Behaviour, Confinement, McpApproval, PROTECTED_NAMES, Setup, patch};

/// The last sentence of the result of a patch that failed on a file which is read-only until approved. Recorded results
/// hold these words and replay matches them, so they must not change.
pub const SEND_PATCH_AGAIN: &str = "To ask the user for approval, send exactly the same patch again.";

pub(super) enum Gate {
    Run(Permit),
    Ask(Permit, String),
    Refuse(String),
}

impl Gate {
    /// Turns a question into a refusal if the approval policy is `never`.
    pub(super) fn apply_policy(self, setup: &Setup) -> Self {
        match self {
            Self::Ask(_, reason) if setup.settings.approval_policy == ApprovalPolicy::Never => Self::Refuse(format!(
                "Not run: it needs approval, because {reason}, and the approval policy is `never`."
            )),
            gate => gate,
        }
    }
}

/// What the gate remembers of a thread's earlier calls.
#[derive(Debug, Clone, Default, PartialEq)]
pub(super) struct History {
    /// The processes that are still running, by number.
    pub(super) processes: BTreeMap<u64, Process>,
    /// The hashes of the patches that failed on a file which is read-only until approved. Only the driver knows which
    /// files those are, so the machine learns it from the result.
    blocked_patches: BTreeSet<Digest>,
}

#[derive(Debug, Clone, PartialEq)]
pub(super) struct Process {
    permit: Permit,
    /// What has been typed into the process since the last end of a line.
    typed: String,
}

impl History {
    /// Takes the result of a call that ran under `permit`.
    pub(super) fn update(&mut self, action: &Action, permit: &Permit, result: &CallResult, setup: &Setup) {
        let is_blocked = || text(&result.output).trim_end().ends_with(SEND_PATCH_AGAIN);
        match (action, result.process) {
            (Action::Exec(_), Some(process)) => {
                self.processes.insert(process, Process { permit: permit.clone(), typed: String::new() });
            }
            (Action::WriteStdin(input), _) if result.exit_code.is_some() => {
                _ = self.processes.remove(&input.session_id)
            }
            (Action::WriteStdin(input), _) if let Some(process) = self.processes.get_mut(&input.session_id) => {
                process.typed.push_str(&input.chars);
                process.typed.drain(..process.typed.rfind(['\n', '\r', '\u{3}']).map_or(0, |end| end + 1));
            }
            (Action::Patch { patch }, _) if setup.behaviour >= Behaviour::V2 && is_blocked() => {
                self.blocked_patches.insert(Digest::of(patch.as_bytes()));
            }
            _ => {}
        }
    }
}

/// What a call may have beyond the thread's sandbox.
#[derive(Debug, Clone, Default, PartialEq, Eq, serde::Serialize)]
pub(super) struct Permit {
    pub(super) unconfined: bool,
    pub(super) writable: Vec<PathBuf>,
    network: bool,
}

impl Permit {
    fn unconfined() -> Self {
        Self { unconfined: true, ..Self::default() }
    }

    pub(super) fn is_plain(&self) -> bool {
        *self == Self::default()
    }

    pub(super) fn confinement(&self, setup: &Setup) -> Option<Confinement> {
        let mut confinement = setup.confinement().filter(|_| !self.unconfined)?;
        confinement.writable.extend(self.writable.iter().cloned());
        confinement.network |= self.network;
        Some(confinement)
    }

    pub(super) fn access(&self, setup: &Setup) -> Access {
        if self.confinement(setup).is_some() { Access::Sandboxed } else { Access::Full }
    }

    /// The hash that binds an approval to a run: the tool, what it would do, the folder and all that it may touch.
    pub(super) fn grant(&self, action: &Action, setup: &Setup) -> Digest {
        let limits = self.confinement(setup).map(|confinement| (confinement.writable, confinement.network));
        Digest::of(&serde_json::to_vec(&(action, &setup.surroundings.cwd, limits)).unwrap_or_default())
    }

    /// What the permit adds to the sandbox, for a person to read.
    pub(super) fn describe(&self) -> Vec<String> {
        let mut parts = Vec::from_iter(self.unconfined.then(|| "run outside the sandbox".to_owned()));
        parts.extend(self.network.then(|| "use the network".to_owned()));
        parts.extend(self.writable.iter().map(|root| format!("write to {}", root.display())));
        parts
    }
}

pub(super) fn judge(action: &Action, setup: &Setup, history: &History) -> Gate {
    let policy = setup.settings.approval_policy;
    let ask_if_untrusted = |reason: &str| match policy {
        ApprovalPolicy::Untrusted => Gate::Ask(Permit::default(), reason.into()),
        ApprovalPolicy::OnRequest | ApprovalPolicy::Never => Gate::Run(Permit::default()),
    };
    let gate = match action {
        Action::Exec(exec) => {
            judge_command(exec, setup).unwrap_or_else(|| ask_if_untrusted("it is not known to only read"))
        }
        Action::WriteStdin(input) if input.chars.is_empty() || input.chars == "\u{3}" => Gate::Run(Permit::default()),
        Action::WriteStdin(input) => {
            let process = history.processes.get(&input.session_id);
            match (judge_input(input, setup, process), process.map(|process| &process.permit)) {
                (Judgement::Forbidden(reason), _) => Gate::Refuse(forbidden_message(&reason)),
                (_, Some(permit)) if !permit.is_plain() => {
                    Gate::Ask(permit.clone(), "the process has more access than the sandbox gives".into())
                }
                (Judgement::Ask(reason) | Judgement::Destructive(reason), _) => Gate::Ask(Permit::default(), reason),
                _ => ask_if_untrusted("it types into a running process"),
            }
        }
        Action::Patch { patch } => match patch_escalation_reason(patch, setup, &history.blocked_patches) {
            Some(reason) => Gate::Ask(Permit::unconfined(), reason),
            None => ask_if_untrusted("it changes files"),
        },
        Action::Mcp { tool, .. } => match tool.approval {
            McpApproval::Prompt => Gate::Ask(Permit::unconfined(), "the settings ask for it for this MCP tool".into()),
            McpApproval::Auto if policy == ApprovalPolicy::Untrusted && !tool.read_only => {
                Gate::Ask(Permit::unconfined(), "the MCP tool does not say that it only reads".into())
            }
            McpApproval::Auto | McpApproval::Approve => Gate::Run(Permit::unconfined()),
        },
        Action::Code(_)
        | Action::Wait(_)
        | Action::Delegate(_)
        | Action::Plan(_)
        | Action::ViewImage { .. }
        | Action::Questions(_)
        | Action::Custom { .. } => Gate::Run(Permit::default()),
    };
    gate.apply_policy(setup)
}

/// Why `patch` cannot be applied inside the sandbox, if it cannot.
fn patch_escalation_reason(patch: &str, setup: &Setup, blocked: &BTreeSet<Digest>) -> Option<String> {
    let confinement = setup.confinement()?;
    let targets = patch::targets(patch).unwrap_or_default();
    let mut paths = targets.iter().map(|(path, _)| resolve(&setup.surroundings.cwd, path.as_ref()));
    match paths.find(|path| !is_writable(&confinement, path)) {
        Some(path) => Some(format!("the sandbox does not allow writing to {}", path.display())),
        None if blocked.is_empty() || !blocked.contains(&Digest::of(patch.as_bytes())) => None,
        None => Some("it changes a file that has no copy to undo that from".into()),
    }
}

/// Judges the current line of a process's input as a command, even if it was typed over several calls.
fn judge_input(input: &WriteStdin, setup: &Setup, process: Option<&Process>) -> Judgement {
    let earlier = process.map_or("", |process| &process.typed);
    setup.rules.judge(&format!("{earlier}{}", input.chars).replace('\r', "\n"), setup.behaviour)
}

/// Returns `None` for a command that no rule or built-in class covers.
fn judge_command(exec: &Exec, setup: &Setup) -> Option<Gate> {
    let confinement = setup.confinement();
    let cwd = &setup.surroundings.cwd;
    let is_in_cwd = exec.workdir.as_ref().is_none_or(|folder| names_itself(cwd, folder));
    let requested = match exec.sandbox_permissions.filter(|_| confinement.is_some()) {
        Some(Escalation::RequireEscalated) => Permit::unconfined(),
        Some(Escalation::WithAdditionalPermissions) => {
            let extra = exec.additional_permissions.clone().unwrap_or_default();
            let writable = extra.file_system.write.iter().map(|root| resolve(&setup.surroundings.cwd, root)).collect();
            Permit { unconfined: false, writable, network: extra.network.enabled }
        }
        Some(Escalation::UseDefault) | None => Permit::default(),
    };
    let lacks_backend = confinement.as_ref().is_some_and(|confinement| confinement.backend.is_none());
    Some(match setup.rules.judge(&exec.cmd, setup.behaviour) {
        Judgement::Forbidden(reason) => Gate::Refuse(forbidden_message(&reason)),
        _ if lacks_backend && is_windows(cwd) => Gate::Refuse(
            "Not run: Windows has no sandbox. The user can work in WSL, or pass `--sandbox danger-full-access`.".into(),
        ),
        _ if lacks_backend => Gate::Refuse(
            "Not run: this machine has no sandbox backend. The user can install bubblewrap, or pass \
                `--sandbox danger-full-access`."
                .into(),
        ),
        // In a folder of the model's choosing, a trusted program may run whatever the model has put there.
        Judgement::Allowed { sandboxed: false } if confinement.is_some() && is_in_cwd => {
            Gate::Run(Permit::unconfined())
        }
        Judgement::Ask(reason) | Judgement::Destructive(reason) => Gate::Ask(requested, reason),
        _ if !requested.is_plain() => {
            let reason = format!("it asks to {}", requested.describe().join(" and "));
            Gate::Ask(requested, reason)
        }
        // Its quotes are not those that the rules know, so what looks like one harmless command may be two.
        Judgement::Allowed { .. } | Judgement::ReadOnly if is_cmd(&setup.surroundings.shell) => return None,
        Judgement::Allowed { .. } | Judgement::ReadOnly => Gate::Run(requested),
        Judgement::Unknown => return None,
    })
}

/// What the model is told of a call whose approval was refused.
pub fn denial_message(reason: Option<&str>) -> String {
    format!("Not run: approval was refused{}", reason.map_or(".".into(), |reason| format!(": {reason}")))
}

fn forbidden_message(reason: &str) -> String {
    format!("Not run: {reason}. Do not try to get the same effect another way.")
}

/// Only the path's text is judged here. The targets of links are checked when the patch is applied.
fn is_writable(confinement: &Confinement, path: &Path) -> bool {
    let is_protected =
        |root: &PathBuf| PROTECTED_NAMES.iter().any(|name| is_within(path, &resolve(root, name.as_ref())));
    let roots = &confinement.writable;
    roots.iter().any(|root| is_within(path, root))
        && !roots.iter().any(is_protected)
        && !confinement.protected.iter().any(|it| is_within(path, it))
}
