//! One line of a rollout, reduced to what events are derived from. Bodies stay in the file.

use rollbook_core::builder::CallRequest;
use rollbook_core::event::{Failure, FailureKind, ItemKind, Origin, Role, Usage};
use rollbook_core::items::{call_of, input_of, kind_of, text_of};
use rollbook_core::json::{self, Object, Raw};
use rollbook_core::payload::{Conversion, View};
use rollbook_core::wire::classify;
use rollbook_core::{Payload, ToolCall, build};

use super::output::{self, Execution, Output, ResultHints};
use super::patch;
use super::tools::{CLOSE_AGENT, SPAWN_AGENT, WRITE_STDIN, call_kind};
use crate::derived::At;
use crate::lines::{RawLine, ToPayload};

/// A stored item, as it is sent.
pub(super) const ITEM: View = View::Item(&Conversion(as_sent));

/// The members that are parsed in the same pass as their line.
pub(super) const OPENED: &[&str] = &["payload", "info", "total_token_usage", "last_token_usage"];

/// The prefixes of the messages that Codex itself writes in the user's role.
const INJECTED: [(&str, Origin); 10] = [
    ("# AGENTS.md instructions", Origin::Instructions),
    ("<user_instructions>", Origin::Instructions),
    ("<environment_context>", Origin::Environment),
    ("<skill>", Origin::Environment),
    ("<turn_aborted>", Origin::Notice),
    ("<user_shell_command>", Origin::Notice),
    ("<user_action>", Origin::Notice),
    ("<command_sessions>", Origin::Notice),
    ("<subagent_notification>", Origin::Agent),
    ("Another language model started to solve this problem", Origin::Summary),
];

/// Types of record that Codex writes and that add nothing to what its other records say.
const IGNORED: [&str; 7] = [
    "world_state",
    "inter_agent_communication",
    "inter_agent_communication_metadata",
    "security_risk_score",
    "realtime_item",
    "dynamic_tools_updated",
    "retained_context",
];
/// The prefixes of the types of such UI events.
const IGNORED_EVENTS: [&str; 20] = [
    "agent_message",
    "agent_reasoning",
    "collab_",
    "context_compacted",
    "dynamic_tool_call_",
    "entered_review_mode",
    "error",
    "exited_review_mode",
    "guardian_assessment",
    "image_generation_end",
    "item_completed",
    "sub_agent_activity",
    "thread_goal_updated",
    "thread_name_updated",
    "thread_settings_applied",
    "undo_completed",
    "user_message",
    "view_image_tool_call",
    "warning",
    "web_search_end",
];

pub(super) struct Line {
    pub(super) at: At,
    pub(super) ordinal: Option<u64>,
    /// False for a line that is another thread's work, and only history here.
    pub(super) is_own: bool,
    pub(super) body: Body,
}

pub(super) enum Body {
    /// Not a line: one of the thread's files begins, with an empty history.
    FileStarted,
    Meta {
        cwd: Option<String>,
        provider: Option<String>,
        instructions: Option<Payload>,
    },
    TurnContext {
        model: Option<String>,
        cwd: Option<String>,
        options: Payload,
    },
    Item(Box<ItemLine>),
    /// `summary` is present when a model wrote one in plain text.
    Compacted {
        summary: Option<Payload>,
        replacement: Option<Vec<ItemLine>>,
    },
    TurnStarted {
        id: String,
        context_window: Option<u64>,
    },
    TurnComplete(Option<Failure>),
    TurnAborted,
    /// The thread's running total, and its latest response's usage.
    TokenCount(Option<Box<(Usage, Usage)>>),
    UsageRecord {
        usage: Usage,
        response_id: Option<String>,
    },
    RolledBack(usize),
    Executed(Box<Execution>),
    /// The bare format's only sign that a response is over.
    State,
    /// A record of this type, which no release is known to write.
    Unknown(String),
}

pub(super) struct ItemLine {
    pub(super) kind: ItemKind,
    pub(super) json: Payload,
    pub(super) purpose: Purpose,
}

/// What an item does in the conversation.
pub(super) enum Purpose {
    Input(Origin),
    /// A message or reasoning of the model's, or a summary that the provider made.
    FromModel,
    Call(CallLine),
    Output(Output),
}

#[derive(Clone)]
pub(super) struct CallLine {
    /// Without its input, except for the few calls that name another thread.
    pub(super) call: ToolCall,
    pub(super) input: Payload,
    pub(super) command: Option<Payload>,
    pub(super) hints: ResultHints,
}

impl CallLine {
    pub(super) fn new(mut call: ToolCall, input: Payload) -> Self {
        let command = call.command();
        let polls = (call.name == WRITE_STDIN).then(|| Object::parse(call.input.as_bytes())?.number("session_id"));
        let patches = patch::changes(&call, command.as_deref());
        let hints = ResultHints { polls: polls.flatten(), patches, spawns: call.name == SPAWN_AGENT };
        if call.name != CLOSE_AGENT {
            call.input = String::new();
        }
        Self { call, input, command: command.map(Payload::new), hints }
    }

    pub(super) fn request(&self) -> CallRequest {
        let ToolCall { call_id, name, namespace, .. } = &self.call;
        CallRequest {
            kind: call_kind(&self.call),
            namespace: namespace.clone(),
            command: self.command.clone(),
            ..CallRequest::new(call_id.clone(), name.clone(), self.input.clone())
        }
    }
}

pub(super) fn unwrapped(raw: RawLine<'_>, record: &Object<'_>) -> Option<Body> {
    if record.get("record_type").is_some() {
        return Some(Body::State);
    }
    record.get("type")?;
    Some(Body::Item(item(raw, record, Payload::new(record.with("", None)))?.into()))
}

pub(super) fn enveloped(raw: RawLine<'_>, mut record: Object<'_>) -> Option<Body> {
    let (mut payload, text) = record.take_with_text("payload")?;
    let stored_item = |value: Raw<'_>| item(raw, &Object::of(value)?, raw.span(value, ITEM));
    let kind = record.str("type")?;
    if kind == "response_item" {
        return Some(Body::Item(item(raw, &payload, raw.span_of(text, ITEM))?.into()));
    }
    Some(match kind.as_ref() {
        "event_msg" => return event(raw, &mut payload),
        "session_meta" => {
            let instructions = payload.object("base_instructions").get("text").or(payload.get("instructions"));
            let instructions = instructions.map(|text| raw.span(text, View::Text));
            Body::Meta { cwd: payload.string("cwd"), provider: payload.string("model_provider"), instructions }
        }
        "turn_context" => {
            let options = Payload::new(payload.only(&["approval_policy", "sandbox_policy", "effort"]));
            Body::TurnContext { model: payload.string("model"), cwd: payload.string("cwd"), options }
        }
        "compacted" => {
            let replacement = payload
                .get("replacement_history")
                .map(|items| json::array(items).into_iter().filter_map(stored_item).collect());
            Body::Compacted {
                summary: payload.string("message").filter(|text| !text.is_empty()).map(Payload::new),
                replacement,
            }
        }
        "token_usage_record" => {
            Body::UsageRecord { usage: usage(&payload.object("usage")), response_id: payload.string("response_id") }
        }
        kind if IGNORED.contains(&kind) => return None,
        kind => Body::Unknown(kind.into()),
    })
}

fn event(raw: RawLine<'_>, event: &mut Object<'_>) -> Option<Body> {
    Some(match event.str("type")?.as_ref() {
        "task_started" | "turn_started" => Body::TurnStarted {
            id: event.string("turn_id").unwrap_or_default(),
            context_window: event.number("model_context_window"),
        },
        "task_complete" | "turn_complete" => Body::TurnComplete(event.get("error").map(failure)),
        "turn_aborted" => Body::TurnAborted,
        "token_count" => {
            let counts = |(mut info, _): (Object<'_>, _)| {
                Box::new((usage(&info.take("total_token_usage")), usage(&info.take("last_token_usage"))))
            };
            Body::TokenCount(event.take_with_text("info").map(counts))
        }
        "thread_rolled_back" => Body::RolledBack(event.number("num_turns")?),
        kind => match output::execution(raw, kind, event) {
            Some(ran) => Body::Executed(ran.into()),
            None if IGNORED_EVENTS.iter().any(|start| kind.starts_with(start)) => return None,
            None => Body::Unknown(format!("event_msg/{kind}")),
        },
    })
}

pub(super) fn item(raw: impl ToPayload, item: &Object<'_>, json: Payload) -> Option<ItemLine> {
    let kind = kind_of(item);
    let call = || {
        let input = input_of(item).map(|input| raw.payload(input, View::Text));
        Purpose::Call(CallLine::new(call_of(item), input.unwrap_or_default()))
    };
    let purpose = match &kind {
        ItemKind::Message(Role::Assistant) | ItemKind::Reasoning => Purpose::FromModel,
        ItemKind::Message(role) => Purpose::Input(injected(item).unwrap_or(if *role == Role::User {
            Origin::User
        } else {
            Origin::Environment
        })),
        ItemKind::Call(_) => call(),
        ItemKind::Result(_) => Purpose::Output(output::read(raw, item)),
        ItemKind::Other(name) => match name.as_str() {
            // A snapshot for undoing, which the model never sees.
            "ghost_snapshot" => return None,
            "agent_message" => Purpose::Input(Origin::Agent),
            "compaction" | "context_compaction" => Purpose::Input(Origin::Summary),
            name if name.ends_with("_call") => call(),
            _ => Purpose::Input(Origin::Environment),
        },
        _ => Purpose::Input(Origin::Environment),
    };
    Some(ItemLine { kind, json, purpose })
}

/// Where a message came from, if Codex wrote it. Instructions and the environment can share one message.
pub(super) fn injected(message: &Object<'_>) -> Option<Origin> {
    let texts: Vec<_> = message.array("content").into_iter().filter_map(|part| Object::of(part)?.get("text")).collect();
    let starts_one =
        |start: &str| texts.iter().any(|text| text.get().strip_prefix('"').is_some_and(|text| text.starts_with(start)));
    INJECTED.into_iter().find(|(start, _)| starts_one(start)).map(|(_, origin)| origin)
}

pub(super) fn usage(counts: &Object<'_>) -> Usage {
    let count = |key| counts.number(key).unwrap_or(0);
    build!(Usage {
        input: count("input_tokens"),
        cached_input: count("cached_input_tokens"),
        cache_write_input: count("cache_write_input_tokens"),
        output: count("output_tokens"),
        reasoning_output: count("reasoning_output_tokens"),
        ..Usage::default()
    })
}

/// A turn's error: Codex's class for it, and a message that may be the provider's whole error body.
pub(super) fn failure(error: Raw<'_>) -> Failure {
    let fields = Object::of(error).unwrap_or_default();
    let message = fields.string("message").unwrap_or_else(|| text_of(error));
    let (class, status) = match fields.object("codex_error_info").members().next() {
        Some((class, details)) => {
            (class.to_owned(), Object::of(details).and_then(|details| details.number("http_status_code")))
        }
        None => (fields.string("codex_error_info").unwrap_or_default(), None),
    };
    let mut failure = classify(status, &message);
    if !message.starts_with('{') {
        failure.message = message.clone();
    }
    failure.kind = match class.as_str() {
        "context_window_exceeded" => FailureKind::ContextOverflow,
        "usage_limit_exceeded" => FailureKind::Quota,
        "unauthorized" => FailureKind::Auth,
        "bad_request" => FailureKind::BadRequest,
        "server_overloaded" | "internal_server_error" => FailureKind::Server,
        _ if status.is_some() || message.starts_with('{') || failure.kind != FailureKind::Server => failure.kind,
        "response_stream_disconnected" => FailureKind::StreamCut,
        "http_connection_failed" | "response_stream_connection_failed" => FailureKind::Network,
        _ => FailureKind::Other,
    };
    failure
}

/// A stored item, without the bookkeeping that Codex keeps with it.
fn as_sent(item: Raw<'_>) -> String {
    Object::of(item)
        .map_or_else(|| item.get().to_owned(), |item| item.with("internal_chat_message_metadata_passthrough", None))
}
