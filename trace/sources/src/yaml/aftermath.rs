//! What a session knows to have followed an answer, and no request shows: the calls inside its code cells, the end of its
//! turn, and a compaction.

use rollbook_core::ToolCall;
use rollbook_core::event::{CallStatus, Outcome};

use super::node::{Checked, Node, map};

pub(super) const KEYS: [&str; 3] = ["cell_calls", "outcome", "compacted"];
const CELL_CALL_KEYS: [&str; 8] = ["call", "id", "cell", "arguments", "command", "result", "status", "exit_code"];

#[derive(Debug, Clone, Default)]
pub struct Aftermath {
    pub cell_calls: Vec<CellCall>,
    /// Whether the turn was completed by the answer's calls, or was left unfinished in them.
    pub outcome: Option<Outcome>,
    /// Whether the conversation was compacted next, with no recorded request for a summary.
    pub is_compacted: bool,
}

/// A call that the program in a code cell made.
#[derive(Debug, Clone)]
pub struct CellCall {
    /// The id of the cell's own call.
    pub cell: String,
    /// Its input is empty if that was not recorded.
    pub call: ToolCall,
    pub command: Option<String>,
    pub status: CallStatus,
    pub output: String,
    pub exit_code: Option<i32>,
}

impl Aftermath {
    pub(super) fn write(&self, step: &mut Node) {
        step.set_unless_empty("cell_calls", self.cell_calls.iter().map(CellCall::to_node).collect::<Vec<_>>());
        if let Some(outcome) = self.outcome {
            step.set("outcome", outcome.as_str());
        }
        if self.is_compacted {
            step.set("compacted", true);
        }
    }

    pub(super) fn load(step: &Node) -> Checked<Self> {
        let cell_calls = step["cell_calls"].require_list("`cell_calls`")?.iter().map(CellCall::load);
        let outcomes = [Outcome::Completed, Outcome::Unfinished];
        Ok(Self {
            cell_calls: cell_calls.collect::<Checked<_>>()?,
            outcome: step
                .optional("outcome", |outcome, what| outcome.require_word(what, &outcomes, Outcome::as_str))?,
            is_compacted: step.optional("compacted", Node::require_flag)?.unwrap_or(false),
        })
    }
}

impl CellCall {
    fn to_node(&self) -> Node {
        let ToolCall { name, call_id, input, .. } = &self.call;
        let mut node = map! { "call" => name.as_str(), "id" => call_id.as_str(), "cell" => self.cell.as_str() };
        let command = self.command.as_ref().filter(|_| self.command != self.call.command());
        for (key, text) in [("arguments", Some(input)), ("command", command), ("result", Some(&self.output))] {
            if let Some(text) = text.filter(|text| !text.is_empty()) {
                node.set(key, text.as_str());
            }
        }
        node.set("status", self.status.as_str());
        if let Some(code) = self.exit_code.and_then(|code| Node::from_json(code.to_string().as_bytes())) {
            node.set("exit_code", code);
        }
        node
    }

    fn load(node: &Node) -> Checked<Self> {
        node.require_keys("a cell's call", &CELL_CALL_KEYS)?;
        let text = |key| Ok(node.optional(key, Node::require_text)?.map(String::from));
        let required = |key| text(key)?.map_or_else(|| node.mistake(format!("a cell's call needs `{key}`")), Ok);
        let arguments = if node["arguments"].is_map() { Some(node["arguments"].to_json()) } else { text("arguments")? };
        let call = ToolCall::new(required("id")?, required("call")?, arguments.unwrap_or_default());
        let status = node.optional("status", |it, what| it.require_word(what, CallStatus::ALL, CallStatus::as_str))?;
        let exit_code = node.optional("exit_code", |code, what| {
            code.require_text(what)?.parse().or_else(|_| code.mistake(format!("{what} must be a whole number")))
        })?;
        Ok(Self {
            cell: required("cell")?,
            command: text("command")?.or_else(|| call.command()),
            call,
            status: status.unwrap_or(CallStatus::NotRecorded),
            output: text("result")?.unwrap_or_default(),
            exit_code,
        })
    }
}
