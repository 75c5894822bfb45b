//! The causes of differences, and which cause each part of a request or a session has.

use rollbook_core::wire::diff::{self, Part};
use rollbook_trace::event::{Item, ItemKind, Origin, Role};
use serde::Serialize;
use serde_json::Value;

/// What kind of thing differs. If one request has several causes, the first in this order is named.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Cause {
    /// The model, or another setting.
    Settings,
    /// The system prompt or the project's instructions.
    Instructions,
    /// The tools on offer.
    Tools,
    /// What the user said.
    UserInput,
    /// What the model said.
    ModelOutput,
    /// A call's result, or how it was put to the model.
    ToolOutput,
    /// Whether a call was allowed.
    Approval,
    /// A compaction.
    Compaction,
    /// What the agent did next, or how its turn ended.
    Outcome,
}

impl Cause {
    /// The cause in words, for use in a sentence.
    pub fn describe(self) -> &'static str {
        match self {
            Self::Settings => "settings",
            Self::Instructions => "instructions",
            Self::Tools => "tools",
            Self::UserInput => "user input",
            Self::ModelOutput => "model output",
            Self::ToolOutput => "tool output",
            Self::Approval => "approval",
            Self::Compaction => "compaction",
            Self::Outcome => "outcome",
        }
    }

    pub(crate) fn of_part(part: Part) -> Self {
        match part {
            Part::Settings => Self::Settings,
            Part::Instructions => Self::Instructions,
            Part::Tools => Self::Tools,
            Part::Conversation | Part::Item(_) => Self::UserInput,
        }
    }

    pub(crate) fn of_item(item: &Item) -> Self {
        match item.origin {
            Origin::User | Origin::Agent => Self::UserInput,
            Origin::Model(_) => Self::ModelOutput,
            Origin::Tool(_) => Self::ToolOutput,
            Origin::Instructions | Origin::Hook(_) => Self::Instructions,
            Origin::Environment => Self::Settings,
            Origin::Summary => Self::Compaction,
            Origin::Notice => Self::Outcome,
            _ => Self::of_kind(&item.kind),
        }
    }

    fn of_kind(kind: &ItemKind) -> Self {
        match kind {
            ItemKind::Message(Role::User) => Self::UserInput,
            ItemKind::Message(Role::Developer) => Self::Instructions,
            ItemKind::Result(_) => Self::ToolOutput,
            _ => Self::ModelOutput,
        }
    }

    /// The cause of a piece of a request, by the kind of its last item.
    #[cfg(feature = "agent")]
    pub(crate) fn of_piece(wire: rollbook_core::wire::Wire, piece: Option<&bytes::Bytes>) -> Self {
        let item = piece.and_then(|piece| wire.items(piece).pop());
        item.map_or(Self::Outcome, |item| Self::of_kind(&rollbook_trace::Content::parse(&item).kind))
    }

    #[cfg(feature = "agent")]
    pub(crate) fn of_event(event: &rollbook_trace::event::Event) -> Self {
        use rollbook_trace::event::Event;
        match event {
            Event::ItemAdded { item, .. } => Self::of_item(item),
            Event::InferenceFinished { .. } | Event::CallRequested { .. } => Self::ModelOutput,
            Event::ApprovalRequested { .. }
            | Event::ApprovalResolved { .. }
            | Event::ReviewStarted { .. }
            | Event::CallStarted { .. }
            | Event::CallClosed { .. } => Self::Approval,
            Event::Configured { .. } | Event::HookStarted { .. } => Self::Settings,
            Event::CellPaused { .. } | Event::CallFinished { .. } => Self::ToolOutput,
            Event::CompactionStarted { .. } | Event::CompactionFinished { .. } => Self::Compaction,
            _ => Self::Outcome,
        }
    }

    /// The cause of a difference between two elements of a conversation, on any wire. An element or a part of its
    /// content that only one side has is judged by itself, and any other by its old side.
    pub(crate) fn of_elements(sides: [Option<&Value>; 2]) -> Self {
        let Some(element) = sides[0].or(sides[1]) else { return Self::Outcome };
        let differing = match sides.map(|side| parts(side?)) {
            [Some(old), Some(new)] => diff::elements("", old, new),
            _ => Vec::new(),
        };
        let changed = differing.iter().filter_map(|(_, part)| part.sides[0].or(part.sides[1]));
        let cause = changed.map(|part| Self::of_content(element, part)).min();
        cause
            .unwrap_or_else(|| Self::of_content(element, parts(element).and_then(<[_]>::first).unwrap_or(&Value::Null)))
    }

    fn of_content(element: &Value, part: &Value) -> Self {
        let text = part["text"].as_str().or(element["content"].as_str()).unwrap_or_default();
        match (element["type"].as_str().unwrap_or("message"), element["role"].as_str()) {
            ("additional_tools", _) => Self::Tools,
            ("agent_message", _) => Self::UserInput,
            (kind, _) if kind.starts_with("compaction") => Self::Compaction,
            (kind, role) if kind.ends_with("_output") || role == Some("tool") => Self::ToolOutput,
            _ if part["type"] == "tool_result" || part.get("functionResponse").is_some() => Self::ToolOutput,
            (_, Some("system" | "developer")) => topic(text).and_then(Self::of_topic).unwrap_or(Self::Instructions),
            (_, None) if element.get("parts").is_some() => Self::UserInput,
            (_, Some("user")) => topic(text).and_then(Self::of_topic).unwrap_or(Self::UserInput),
            _ => Self::ModelOutput,
        }
    }

    pub(crate) fn of_topic(topic: &str) -> Option<Self> {
        Some(match topic {
            "environment_context" | "session_context" | "permissions" | "project_outline" => Self::Settings,
            "AGENTS.md" | "skills" | "memory" | "system-reminder" => Self::Instructions,
            "tools" => Self::Tools,
            "turn_aborted" => Self::Outcome,
            "command_sessions" | "subagent_notification" => Self::ToolOutput,
            topic if topic.ends_with("instructions") => Self::Instructions,
            _ => return None,
        })
    }
}

/// The parts of an element of a conversation, if it has a list of them.
pub(crate) fn parts(element: &Value) -> Option<&[Value]> {
    element["content"].as_array().or(element["parts"].as_array()).map(Vec::as_slice)
}

/// The topic of a text that an agent wrote for its model: the XML tag that it opens with, or `AGENTS.md`.
pub(crate) fn topic(text: &str) -> Option<&str> {
    let tag = || text.trim_start().strip_prefix('<')?.split(['>', ' ', '\n']).next();
    let topic = if text.starts_with("# AGENTS.md") { Some("AGENTS.md") } else { tag() };
    topic.filter(|topic| (1..40).contains(&topic.len()))
}
