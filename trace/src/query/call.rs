//! Questions about a call: who asked for it, whether it ran, and what it changed.

use std::fmt::{self, Display, Formatter};

use rollbook_sources::ToolKind;
use rollbook_sources::frameworks::structured_value;
use rollbook_sources::patch::PatchCommand;

use super::{Located, View, excerpt};
use crate::event::{CallKind, CallStatus, Change, Event, Gap, Requester};
use crate::not_recorded::Known;
use crate::{Approval, Call, Inference, NotRecorded, Payload, Seq, Thread, Trace, Turn};

impl<'a> View<'a, Call> {
    /// Its thread.
    pub fn thread(self) -> Option<View<'a, Thread>> {
        self.query.thread(self.object.thread)
    }

    /// The turn that it was asked for in.
    pub fn turn(self) -> Option<View<'a, Turn>> {
        self.query.turn(self.object.turn)
    }

    /// The code cell that asked for it; `None` if the model did.
    pub fn cell(self) -> Option<Self> {
        match self.requester {
            // Only what exists already can own something, so a forged log cannot make a cycle.
            Requester::CodeCell(cell) if cell < self.id => self.query.call(cell),
            _ => None,
        }
    }

    /// The request whose response asked for it, or for its code cell.
    pub fn inference(self) -> Option<View<'a, Inference>> {
        let outermost = std::iter::successors(Some(self), |call| call.cell()).last()?;
        let Requester::Model(id) = outermost.requester else { return None };
        self.query.inference(id)
    }

    /// For a code cell, the recorded calls that its program made.
    pub fn nested(self) -> impl DoubleEndedIterator<Item = Self> {
        self.query.index.nested.get(&self.id).into_iter().flatten().filter_map(move |call| self.query.call(*call))
    }

    /// The sub-agent that it started.
    pub fn spawned(self) -> Option<View<'a, Thread>> {
        self.query.thread(*self.query.index.spawned.get(&self.id)?)
    }

    /// The latest approval that it asked for.
    ///
    /// # Errors
    /// If the source has no approvals.
    pub fn approval(self) -> Result<Option<View<'a, Approval>>, NotRecorded> {
        self.query.require_recorded(Gap::Approvals)?;
        let approval = self.object.approval.and_then(|id| self.query.session().approvals.get(&id));
        Ok(approval.map(|approval| self.query.view(approval)))
    }

    /// Its shell command, whatever the vendor calls it.
    pub fn command(self) -> Option<String> {
        self.object.command.as_ref().map(|command| self.query.trace.text(command))
    }

    /// Its arguments as written: JSON, or raw text such as a patch.
    ///
    /// # Errors
    /// If the source tells only that the call was made.
    pub fn input(self) -> Result<String, NotRecorded> {
        if self.inferred && self.object.input.is_empty() {
            return Err(NotRecorded("the source lacks the arguments of a code cell's calls"));
        }
        self.read(&self.object.input)
    }

    /// What it gave back, or why it did not run.
    ///
    /// # Errors
    /// If it has no recorded end, or a proxy saw no result of it.
    pub fn output(self) -> Result<String, NotRecorded> {
        if self.is_closed_by_proxy() {
            return Err(NotRecorded("no request carried a call's result"));
        }
        self.read(&self.result.as_ref().ok_or(NotRecorded("a call has no result"))?.output)
    }

    /// The value that its output spells, in JSON or as Python prints one. Any other output is that text.
    ///
    /// # Errors
    /// As for [`Self::output`].
    pub fn parsed_output(self) -> Result<serde_json::Value, NotRecorded> {
        self.output().map(|output| structured_value(&output).unwrap_or(output.into()))
    }

    fn is_closed_by_proxy(self) -> bool {
        let end = || self.query.trace.record(self.life.end?);
        self.query.trace.is_proxied() && end().is_some_and(|end| matches!(end.event, Event::CallClosed { .. }))
    }

    /// How it ended.
    ///
    /// # Errors
    /// If the source does not show whether its result is an error.
    pub fn known_status(self) -> Result<CallStatus, NotRecorded> {
        match self.status {
            CallStatus::NotRecorded => {
                Err(NotRecorded("a call's result does not show whether its tool raised an error"))
            }
            status => Ok(status),
        }
    }

    pub(crate) fn read(self, payload: &Payload) -> Known<String> {
        let bytes = self.query.trace.read(payload).map_err(|_| NotRecorded("a call's content cannot be read"))?;
        Ok(String::from_utf8_lossy(&bytes).into_owned())
    }

    /// Whether its tool was started.
    ///
    /// # Errors
    /// If it was cut short, in a source that does not record starts.
    pub fn ran(self) -> Result<bool, NotRecorded> {
        match self.status {
            _ if self.start.is_some() => Ok(true),
            CallStatus::Succeeded | CallStatus::Failed | CallStatus::OutcomeUnknown => Ok(true),
            CallStatus::NotRecorded if !self.is_closed_by_proxy() => Ok(true),
            CallStatus::Invalid | CallStatus::Denied => Ok(false),
            _ if self.query.session().behaviour.is_some() => Ok(false),
            _ => Err(NotRecorded("the source does not say whether a call that was cut short had started")),
        }
    }

    /// Its command's exit status; `None` if it has no command, or that did not run to its end.
    ///
    /// # Errors
    /// If its command ran and the source has no status for it.
    pub fn exit_code(self) -> Result<Option<i32>, NotRecorded> {
        let code = self.result.as_ref().and_then(|result| result.exit_code);
        let stopped = matches!(self.status, CallStatus::Invalid | CallStatus::Denied | CallStatus::Interrupted);
        if code.is_some() || self.object.command.is_none() || stopped || self.ran() == Ok(false) {
            return Ok(code);
        }
        Err(NotRecorded("a command has no exit status"))
    }

    /// Whether it is a patch or an edit that was applied, under any vendor's name for the tool.
    pub fn edited(self) -> bool {
        let named_files = self.result.as_ref().is_some_and(|result| !result.files.is_empty());
        named_files || (self.status == CallStatus::Succeeded && self.asks_for_edit())
    }

    pub(crate) fn asks_for_edit(self) -> bool {
        let is_patch = || self.command().is_some_and(|command| PatchCommand::parse(&command).is_some());
        ToolKind::of(&self.name).edits() || is_patch()
    }

    /// Every file that it changed. Those of a code cell or a sub-agent belong to the calls in it.
    ///
    /// # Errors
    /// If it may have changed files that the source does not name, as any shell command may where there are no
    /// snapshots; or if a file changed while it ran beside another call.
    pub fn files(self) -> Result<Vec<ChangedFile<'a>>, NotRecorded> {
        self.hides_no_change()?;
        if self.query.index.seen.get(&self.id).into_iter().flatten().any(|changed| changed.call().is_none()) {
            return Err(NOT_PINNED);
        }
        Ok(self.known_files().collect())
    }

    /// Whether the source has every change that it made.
    pub(crate) fn hides_no_change(self) -> Known<()> {
        let named: Vec<_> = self.named_files().collect();
        if self.kind == CallKind::CodeCell || self.spawned().is_some() || self.ran() == Ok(false) {
            return Ok(());
        }
        let kind = ToolKind::of(&self.name);
        let needs_no_snapshot = (kind == ToolKind::Patch && self.status == CallStatus::Succeeded)
            || (kind.only_reads() && self.object.command.is_none());
        if self.query.index.coverage.was_on(self.object) && !needs_no_snapshot {
            return self.query.index.coverage.saw_all_of(self.object, self.query.trace);
        }
        match kind {
            _ if self.object.command.is_some() => {
                Err(NotRecorded("a shell command ran, and there are no snapshots of the files"))
            }
            ToolKind::Patch | ToolKind::Editor if named.is_empty() && self.status != CallStatus::Failed => {
                Err(NotRecorded("the source does not name the files of an edit"))
            }
            ToolKind::Shell | ToolKind::ShellInput | ToolKind::Spawner | ToolKind::Other if named.is_empty() => {
                Err(NotRecorded("a tool ran that does not say which files it changes"))
            }
            _ => Ok(()),
        }
    }

    /// The changes that it reported or a snapshot saw. One that several calls may have made is under the first.
    pub(crate) fn known_files(self) -> impl Iterator<Item = ChangedFile<'a>> {
        let seen = self.query.index.seen.get(&self.id).into_iter().flatten().filter(move |it| it.calls[0] == self.id);
        self.named_files().chain(seen.map(move |it| ChangedFile {
            path: normalised(&it.path),
            change: it.change,
            call: self,
            pinned: it.call().is_some(),
        }))
    }

    /// The changes that its result names, which may not be all.
    pub(crate) fn named_files(self) -> impl Iterator<Item = ChangedFile<'a>> {
        let files = self.object.result.iter().flat_map(|result| &result.files);
        files.map(move |file| ChangedFile {
            path: normalised(&file.path),
            change: file.change,
            call: self,
            pinned: true,
        })
    }
}

/// `path` without `.` and `..`, so that `src/../x` is not taken for a file under `src/`.
fn normalised(path: &str) -> String {
    let mut parts = Vec::new();
    for part in path.split('/').filter(|part| !matches!(*part, "" | ".")) {
        if part != ".." || parts.pop_if(|last| *last != "..").is_none() {
            parts.push(part);
        }
    }
    format!("{}{}", if path.starts_with('/') { "/" } else { "" }, parts.join("/"))
}

/// One change to one file.
#[derive(Debug, Clone)]
#[non_exhaustive]
pub struct ChangedFile<'a> {
    /// The file, relative to the working folder if it is inside it.
    pub path: String,
    /// What happened to it.
    pub change: Change,
    /// The call that did it, or the first of those that may have.
    pub call: View<'a, Call>,
    /// Whether no other call may have done it.
    pub(crate) pinned: bool,
}

const NOT_PINNED: NotRecorded = NotRecorded("a file changed while several calls ran, and any of them may have done it");

impl<'a> ChangedFile<'a> {
    /// The call that is known to have done it.
    pub(crate) fn author(&self) -> Known<View<'a, Call>> {
        if self.pinned { Ok(self.call) } else { Err(NOT_PINNED) }
    }
}

impl Located for ChangedFile<'_> {
    fn location(&self) -> (&Trace, Seq) {
        self.call.location()
    }
}

impl Display for ChangedFile<'_> {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        let others = if self.pinned { "" } else { " or a call that ran beside it" };
        write!(f, "{} of {} by {}{others}", self.change, excerpt(&self.path), self.call.name)
    }
}

impl Display for View<'_, Call> {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        let files = || {
            let paths: Vec<_> = self.named_files().map(|file| file.path).collect();
            (!paths.is_empty()).then(|| paths.join(", "))
        };
        let subject = self.command().or_else(files).unwrap_or_else(|| self.input().unwrap_or_default());
        f.write_str(&excerpt(&self.name))?;
        if !subject.trim().is_empty() {
            write!(f, " `{}`", excerpt(&subject))?;
        }
        match self.exit_code() {
            Ok(Some(code)) => write!(f, " (exit {code})"),
            _ if self.status == CallStatus::NotRecorded => Ok(()),
            _ => write!(f, " ({})", self.status),
        }
    }
}
