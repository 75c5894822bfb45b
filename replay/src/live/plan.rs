//! What each recorded call comes to when it is run again, under any agent's names for the tools.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::time::Duration;

use rollbook_runtime::workspace::{Shell, Writes};
use rollbook_sources::patch::{self, PatchCommand};
use rollbook_sources::{FileEdit, ToolKind};
use rollbook_trace::event::{Access, CallKind, CallResult, CallStatus, Event};
use rollbook_trace::workspace::SnapshotGap;
use rollbook_trace::{Call, CallId, Seq, Trace, View};
use serde_json::Value;

use super::Error;
use super::edit::repeatable_edits;

/// A command that once ended by itself gets this long, or ten times as long as it took then.
const MIN_TIMEOUT: Duration = Duration::from_secs(30);
const MAX_TIMEOUT: Duration = Duration::from_secs(3600);
/// One that went on running is watched for as long as it was then, within these bounds.
const WATCHED_MS: (u64, u64) = (250, 300_000);

#[derive(Clone)]
pub(super) enum Work {
    /// Its `cwd` may be relative to the working folder.
    Run(Shell),
    Type {
        process: u64,
        chars: String,
    },
    Patch {
        patch: String,
        cwd: PathBuf,
    },
    Edit(Vec<FileEdit>),
}

pub(super) struct Step<'a> {
    pub(super) call: &'a Call,
    pub(super) work: Work,
    /// The result as it was logged, before a later call saw its process exit.
    pub(super) result: &'a CallResult,
    pub(super) wait: Duration,
    /// Whether the recording has every change that it made.
    pub(super) watched: bool,
}

pub(super) struct Plan<'a> {
    pub(super) steps: BTreeMap<CallId, Step<'a>>,
    pub(super) skipped: BTreeMap<CallId, &'static str>,
    pub(super) until: Seq,
}

impl<'a> Plan<'a> {
    pub(super) fn of(trace: &'a Trace, until: Seq) -> Result<Self, Error> {
        let query = trace.query();
        let mut plan = Self { steps: BTreeMap::new(), skipped: BTreeMap::new(), until };
        let seen: std::collections::BTreeSet<_> = trace.snapshots().flat_map(|(_, it)| &it.calls).collect();
        let in_reach = |call: &View<'_, Call>| call.life.end.unwrap_or(call.id.0) <= until && call.ran() != Ok(false);
        for view in query.calls().filter(|call| call.kind == CallKind::Tool).filter(in_reach) {
            let call = &trace.session().calls[&view.id];
            let result = call.life.end.and_then(|end| match &trace.record(end)?.event {
                Event::CallFinished { result, .. } if result.status != CallStatus::Interrupted => Some(&**result),
                _ => None,
            });
            let reason = match (work(view, trace), result) {
                (Some(work), Some(result)) => {
                    let never_began =
                        result.status == CallStatus::Failed && result.exit_code.is_none() && result.process.is_none();
                    if !never_began || matches!(work, Work::Patch { .. }) {
                        let is_known = view.files().err().is_none_or(SnapshotGap::is_about_ignored_files);
                        let watched = is_known || seen.contains(&call.id);
                        plan.steps.insert(call.id, Step { call, work, result, wait: wait(call, result), watched });
                        continue;
                    }
                    "it has no exit status"
                }
                (Some(_), None) => "it was cut short",
                (None, _) if view.edited() => {
                    return Err(Error::Edit {
                        call_id: call.call_id.clone(),
                        name: call.name.clone(),
                        event: call.id.0,
                    });
                }
                (None, _) if ToolKind::of(&call.name) == ToolKind::Editor && call.status == CallStatus::Failed => {
                    continue;
                }
                // The calls of a sub-agent are steps of their own.
                (None, _) if view.files().is_ok_and(|files| files.is_empty()) => continue,
                (None, _) => "it is no command or patch",
            };
            plan.skipped.insert(call.id, reason);
        }
        if plan.steps.is_empty() { Err(Error::NothingToRun) } else { Ok(plan) }
    }
}

fn wait(call: &Call, result: &CallResult) -> Duration {
    let took_ms = result.duration_ms.or(call.life.duration_ms()).unwrap_or(0);
    if result.process.is_some() && result.exit_code.is_none() {
        return Duration::from_millis(took_ms.clamp(WATCHED_MS.0, WATCHED_MS.1));
    }
    Duration::from_millis(took_ms.saturating_mul(10)).clamp(MIN_TIMEOUT, MAX_TIMEOUT)
}

fn work(call: View<'_, Call>, trace: &Trace) -> Option<Work> {
    let input = call.input().unwrap_or_default();
    let arguments: Value = serde_json::from_str(&input).unwrap_or_default();
    let text = |key: &str| arguments[key].as_str();
    let cwd = PathBuf::from(text("workdir").unwrap_or_default());
    match ToolKind::of(&call.name) {
        ToolKind::ShellInput => {
            let chars = text("chars").unwrap_or_default().into();
            return Some(Work::Type { process: arguments["session_id"].as_u64()?, chars });
        }
        ToolKind::Editor if call.status == CallStatus::Succeeded => return repeatable_edits(&input).map(Work::Edit),
        ToolKind::Patch if !input.is_empty() && call.command().is_none() => {
            return Some(Work::Patch { patch: text("input").or(text("patch")).unwrap_or(&input).into(), cwd });
        }
        ToolKind::Patch if call.inferred => return Some(Work::Patch { patch: patch_in_cell(call)?, cwd }),
        _ => {}
    }
    let script = call.command()?;
    let is_ours = trace.session().behaviour.is_some();
    if let Some(command) = PatchCommand::parse(&script).filter(|_| !is_ours) {
        return Some(Work::Patch { patch: command.patch(&input)?, cwd: cwd.join(command.folder) });
    }
    let options = call.inference().and_then(|inference| inference.settings.options.clone());
    let options: Value = options.and_then(|it| serde_json::from_slice(&trace.read(&it).ok()?).ok()).unwrap_or_default();
    let named = text("shell").map(|name| Path::new("/bin").join(name));
    let shells = named
        .into_iter()
        .chain(options["surroundings"]["shell"].as_str().into_iter().chain(["/bin/bash"]).map(Into::into));
    let shell = shells.filter(|shell| shell.is_file()).find_map(|shell| shell.to_str().map(String::from));
    let flag = if arguments["login"] == true { "-lc" } else { "-c" };
    let argv = vec![shell.unwrap_or_else(|| "/bin/sh".into()), flag.into(), script];
    Some(Work::Run(Shell { argv, cwd, tty: arguments["tty"] == true, writes: writes(&call, &arguments, &options) }))
}

/// A rollout lacks the arguments of a code cell's calls. A patch is mostly a literal in the program, so it is taken from
/// there, if the program has one for each of its patches and this one names the call's files.
fn patch_in_cell(call: View<'_, Call>) -> Option<String> {
    let cell = call.cell()?;
    let result = call.result.as_ref()?;
    let program = cell.input().ok()?;
    let mut literals = patch::in_program(&program)?;
    let patches: Vec<_> =
        cell.nested().filter(|it| ToolKind::of(&it.name) == ToolKind::Patch).map(|it| it.id).collect();
    let position = patches.iter().position(|id| *id == call.id).filter(|_| patches.len() == literals.len())?;
    Some(literals.swap_remove(position)).filter(|patch| result.files.iter().all(|file| patch.contains(&file.path)))
}

/// Where the call could write. What the recording's sandbox refused must be refused again, or the output would differ.
fn writes(call: &Call, arguments: &Value, options: &Value) -> Writes {
    let escalated = arguments["sandbox_permissions"].as_str().is_some_and(|asked| asked != "use_default")
        || arguments["with_escalated_permissions"] == true;
    let policy = &options["sandbox_policy"];
    let mode =
        [&options["settings"]["sandbox_mode"], &policy["type"], &policy["mode"]].into_iter().find_map(Value::as_str);
    match mode {
        _ if escalated || call.access == Some(Access::Full) => Writes::Anywhere,
        Some("read-only") => Writes::Nothing,
        Some("workspace-write") => Writes::Workspace,
        _ => Writes::Anywhere,
    }
}
