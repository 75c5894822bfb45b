//! Calls that a session may have had, and that its source does not show.

use std::collections::HashSet;

use rollbook_sources::ToolKind;
use rollbook_sources::frameworks::{is_text_program, unseen_tools};

use super::{Query, View};
use crate::event::{CallKind, CallStatus, Gap, ItemKind, Requester, Role};
use crate::not_recorded::Known;
use crate::{Call, FlawKind, Inference, NotRecorded, Trace};

/// Any number of calls, none included, that may have been made on behalf of `owner`.
#[derive(Debug, Clone)]
pub(crate) struct Unseen<'a> {
    pub(crate) owner: View<'a, Call>,
    /// Their tool, if `owner` is a code cell. Nothing is known of a missing sub-agent's calls.
    pub(crate) tool: Option<String>,
    pub(crate) why: NotRecorded,
}

impl<'a> View<'a, Call> {
    pub(crate) fn unseen(self) -> Vec<Unseen<'a>> {
        if self.ran() == Ok(false) {
            return Vec::new();
        }
        if ToolKind::of(&self.name) == ToolKind::Spawner && self.spawned().is_none() {
            let why = NotRecorded("a sub-agent's own record is missing");
            let refused = self.status == CallStatus::Failed;
            return if refused { Vec::new() } else { vec![Unseen { owner: self, tool: None, why }] };
        }
        if let Some(tools) = self.query.trace.unseen_in_text_program(self.object) {
            let why =
                NotRecorded("a program in the model's text may have called tools, and only its output is recorded");
            return tools.into_iter().map(|tool| Unseen { owner: self, tool, why }).collect();
        }
        // A source without request bodies is a transcript, which has only some of a cell's calls. The cell's program
        // shows which other tools it may have called.
        if self.kind != CallKind::CodeCell || self.query.require_recorded(Gap::RequestBodies).is_ok() {
            return Vec::new();
        }
        let program = self.input().unwrap_or_default();
        let mut tools = tools_named(&program);
        tools.retain(|tool| self.nested().all(|call| Some(call.name.as_str()) != *tool));
        let why = NotRecorded("the source lacks some of a code cell's calls");
        tools.into_iter().map(|tool| Unseen { owner: self, tool: tool.map(str::to_owned), why }).collect()
    }
}

/// The name in each `tools.NAME` of a program. `None` stands for a use of `tools` that could reach any tool.
fn tools_named(program: &str) -> Vec<Option<&str>> {
    let in_name = |character: char| character.is_alphanumeric() || character == '_';
    let mut names = Vec::new();
    for (at, word) in program.match_indices("tools") {
        let before = &program[..at];
        let after = &program[at + word.len()..];
        match after.strip_prefix('.') {
            _ if before.ends_with(in_name) => {}
            Some(rest) if rest.starts_with(in_name) => names.push(rest.split(|it| !in_name(it)).next()),
            _ if after.starts_with('[') || before.trim_end().ends_with('=') => names.push(None),
            _ => {}
        }
    }
    names.sort_unstable();
    names.dedup();
    names
}

impl Query<'_> {
    /// Checks that its lists of threads, turns, inferences and calls are whole.
    ///
    /// # Errors
    /// If a record is lost, a sub-agent's record is missing, or a POST was not decoded.
    pub fn require_complete(&self) -> Result<(), NotRecorded> {
        self.trace.require_complete()
    }

    pub(crate) fn require_intact(&self) -> Known<()> {
        self.trace.require_intact()
    }
}

impl Trace {
    pub(super) fn require_complete(&self) -> Known<()> {
        self.require_recorded(Gap::UndecodedRequests)?;
        self.require_recorded(Gap::SubAgents)?;
        self.require_intact()
    }

    /// Fails if a record is known to be lost, since a lost record may have held anything.
    pub(crate) fn require_intact(&self) -> Known<()> {
        self.require_recorded(Gap::LostRecords)?;
        let lost = self.flaws().iter().any(|flaw| matches!(flaw.kind, FlawKind::Damage | FlawKind::MissingParent));
        if lost { Err(NotRecorded("part of the session is damaged or missing")) } else { Ok(()) }
    }

    pub(crate) fn is_proxied(&self) -> bool {
        self.session().not_recorded.contains(&Gap::ToolRuns)
    }

    /// The system prompt that `inference` was made under, wherever its API keeps that.
    pub(crate) fn system_prompt(&self, inference: &Inference) -> String {
        let first =
            self.session().seen_by(inference).next().filter(|it| it.item.kind == ItemKind::Message(Role::Developer));
        let instructions = inference.settings.instructions.as_ref().map(|instructions| self.text(instructions));
        instructions.or_else(|| Some(self.content(&first?.item.json).text)).unwrap_or_default()
    }

    /// If `cell` is a program in the model's text: the tools that it may have called unseen. `None` stands for any.
    fn unseen_in_text_program(&self, cell: &Call) -> Option<Vec<Option<String>>> {
        let session = self.session();
        let is_program =
            cell.kind == CallKind::CodeCell && is_text_program(&cell.name) && cell.status != CallStatus::Invalid;
        let (Requester::Model(inference), true) = (cell.requester, is_program) else { return None };
        let system = session.inferences.get(&inference).map(|it| self.system_prompt(it)).unwrap_or_default();
        let later = session.calls.range(cell.id..).map(|(_, call)| call);
        let nested = later
            .take_while(|call| Some(call.id.0) <= cell.life.end)
            .filter(|it| it.requester == Requester::CodeCell(cell.id));
        Some(unseen_tools(&self.text(&cell.input), &system, &Vec::from_iter(nested.map(|call| call.name.as_str()))))
    }

    /// Whether a code cell has calls that are [`Unseen`]. It builds no [`Query`], which totals cannot afford.
    pub(crate) fn lacks_cell_calls(&self) -> bool {
        if self.session().calls.values().filter_map(|call| self.unseen_in_text_program(call)).any(|it| !it.is_empty()) {
            return true;
        }
        if self.require_recorded(Gap::RequestBodies).is_ok() {
            return false;
        }
        let calls = || self.session().calls.values();
        let nested = calls().filter_map(|call| match call.requester {
            Requester::CodeCell(cell) => Some((cell, Some(call.name.as_str()))),
            _ => None,
        });
        let nested: HashSet<_> = nested.collect();
        let ran = |cell: &Call| !matches!(cell.status, CallStatus::Invalid | CallStatus::Denied);
        calls()
            .filter(|call| call.kind == CallKind::CodeCell && ran(call))
            .any(|cell| tools_named(&self.text(&cell.input)).into_iter().any(|tool| !nested.contains(&(cell.id, tool))))
    }
}
