//! Judging a rerun: by rules, by a command in its files, or by both.
//!
//! | The command | The rerun |
//! | --- | --- |
//! | Exits with 0 | Passed |
//! | Exits with 125, is not found or not executable (126, 127), is killed, or takes too long | Has no verdict |
//! | Exits otherwise | Failed |

use std::path::{Path, PathBuf};

use rollbook_core::os::{self, RealPath};
use rollbook_replay::bisect::{Verdict, said};
use rollbook_replay::fork::files::StepCopy;
use rollbook_trace::event::Owner;
use rollbook_trace::{Digest, Finding, RuleSet, Seq, Severity, Trace};

use super::supervisor::{Exit, Stop, Supervisor};
use crate::agent::block_on;
use crate::failure::{Failure, Result};

/// The statuses that say that there was no judgement. The last are a shell's for a program that a signal killed.
const NO_VERDICT: [std::ops::RangeInclusive<i32>; 2] = [125..=127, 129..=192];
const SCRIPT_EXTENSIONS: [&str; 8] = ["sh", "bash", "py", "js", "mjs", "cjs", "ts", "rb"];
/// Linux takes no variable of more than 128 KiB.
const MAX_ANSWER_BYTES: usize = 100_000;

pub(super) struct Judge {
    command: Option<String>,
    rules: Option<RuleSet>,
    /// The command's own script, with its content, if the session had nothing to do with that file.
    script: Option<(PathBuf, Vec<u8>)>,
    /// What the user's own rules find in the parent, if its forks hold its conversation and not its events.
    inherited: Vec<Finding<String>>,
}

/// A verdict, with its cause in words unless it is a pass.
#[derive(Clone)]
pub(super) struct Judgement {
    pub(super) verdict: Verdict,
    pub(super) reason: String,
    /// The last lines that a command printed.
    pub(super) output: Vec<String>,
}

impl Judgement {
    pub(super) fn new(verdict: Verdict, reason: impl Into<String>) -> Self {
        Self { verdict, reason: reason.into(), output: Vec::new() }
    }
}

/// The script that `command` runs, with its content: its program, or that program's first argument.
fn script_of(command: &str, folder: &Path) -> Option<(PathBuf, Vec<u8>)> {
    let is_script = |path: &PathBuf| {
        let is_named_so = path.extension().is_some_and(|own| SCRIPT_EXTENSIONS.iter().any(|known| own == *known));
        path.metadata().is_ok_and(|file| file.is_file() && (is_named_so || os::is_executable(&file)))
    };
    let path = shlex::split(command)?.into_iter().take(2).map(|word| folder.join(word)).find(is_script)?;
    Some((path.real_path().ok()?, std::fs::read(&path).ok()?))
}

impl Judge {
    /// `folder` is the user's project.
    pub(super) fn new(command: Option<&str>, rule_files: &[PathBuf], folder: &Path) -> Result<Self> {
        if command.is_some_and(|command| command.trim().is_empty()) {
            return Err(Failure::new("the judge is empty").hint("give a command that exits with 0 for a good run"));
        }
        let rules = rule_files.iter().try_fold(RuleSet::built_in(), RuleSet::with_file).map_err(Failure::new)?;
        Ok(Self {
            command: command.map(String::from),
            rules: (!rule_files.is_empty()).then_some(rules),
            script: command.and_then(|command| script_of(command, folder)),
            inherited: Vec::new(),
        })
    }

    /// A text that changes whenever the command's verdicts may.
    pub(super) fn identity(&self) -> String {
        format!("{:?} {:?}", self.command, self.script.as_ref().map(|(_, content)| Digest::of(content).to_string()))
    }

    /// Takes note of the session. A fork by Rollbook's agent of another agent's session `is_carried`.
    pub(super) fn learn(&mut self, parent: &Trace, is_carried: bool) {
        self.script.take_if(|(path, _)| parent.file_changes().iter().any(|changed| path.ends_with(&changed.path)));
        if let Some(rules) = self.rules.as_ref().filter(|_| is_carried) {
            let built_in = RuleSet::built_in().check(parent).report.rules;
            let is_about_a_step = |event: Seq| {
                let session = parent.session();
                session.calls.keys().any(|id| id.0 == event) || session.inferences.keys().any(|id| id.0 == event)
            };
            self.inherited = errors(rules, parent);
            self.inherited.retain(|it| !built_in.contains_key(&it.rule) && it.event.is_some_and(is_about_a_step));
        }
    }

    /// Judges `rerun`, which took over at the event `at`. `None` if the user stops the search meanwhile.
    pub(super) fn judge(
        &self,
        supervisor: &Supervisor,
        rerun: &Trace,
        at: Seq,
        copy: &StepCopy,
    ) -> Result<Option<Judgement>> {
        let inherited = self.inherited.iter().find(|finding| finding.event < Some(at)).cloned();
        let broken = inherited.or_else(|| errors(self.rules.as_ref()?, rerun).into_iter().next());
        if let Some(Finding { rule, message, .. }) = broken {
            return Ok(Some(Judgement::new(Verdict::Failed, format!("it breaks the rule {rule}: {message}"))));
        }
        let Some(line) = &self.command else { return Ok(Some(Judgement::new(Verdict::Passed, ""))) };
        self.add_script(copy);
        let mut command = tokio::process::Command::new(os::shell());
        let session = std::path::absolute(rerun.path()).unwrap_or_default();
        command.arg("-c").arg(line).env("ROLLBOOK_SESSION", session).env("ROLLBOOK_ANSWER", last_answer(rerun));
        let Exit { status, output } = block_on(supervisor.run(copy, &mut command))?;
        let (verdict, reason) = match status.map(|status| (status.code(), status)) {
            Err(Stop::Interrupted) => return Ok(None),
            Err(Stop::TimedOut) => (Verdict::Unfinished, "the judge took longer than --timeout".into()),
            Ok((Some(0), _)) => (Verdict::Passed, String::new()),
            Ok((code, status)) => {
                let has_judged = code.is_some_and(|code| !NO_VERDICT.iter().any(|codes| codes.contains(&code)));
                (
                    if has_judged { Verdict::Failed } else { Verdict::Unfinished },
                    format!("the judge ended with {status}"),
                )
            }
        };
        Ok(Some(Judgement { verdict, reason, output }))
    }

    /// A script that was written for the search is in no snapshot.
    fn add_script(&self, copy: &StepCopy) {
        let Some((path, content)) = &self.script else { return };
        if let Ok(inside) = path.strip_prefix(copy.source())
            && let Err(error) = copy.add_script(inside, content)
        {
            tracing::debug!(%error, "the judge's script was not put in the copy");
        }
    }
}

fn errors(rules: &RuleSet, trace: &Trace) -> Vec<Finding<String>> {
    let mut findings = rules.check(trace).report.findings;
    findings.retain(|finding| finding.severity == Severity::Error);
    findings
}

/// What the model said last in the root's conversation, as a variable can hold it.
fn last_answer(trace: &Trace) -> String {
    let root = trace.session().root().map(|root| root.id);
    let mut requests = trace.session().inferences.values();
    let last = requests.rfind(|request| Some(request.thread) == root && matches!(request.owner, Owner::Turn(_)));
    let text = last.map(|request| said(trace, request)).unwrap_or_default().replace('\0', "");
    text[..text.floor_char_boundary(MAX_ANSWER_BYTES)].into()
}
