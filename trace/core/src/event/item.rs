//! The items of a conversation.

use serde::{Deserialize, Serialize};

use super::Role;
use crate::{CallId, HookId, InferenceId, Payload};

/// One entry of the model's context. Whatever the provider, it is kept as an OpenAI Responses item.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Item {
    /// What it is, so that reducers need not read its body.
    pub kind: ItemKind,
    /// Where it came from.
    pub origin: Origin,
    /// The item.
    pub json: Payload,
}

impl Item {
    /// An item whose `json` is known to be of this `kind`.
    pub fn new(kind: ItemKind, origin: Origin, json: Payload) -> Self {
        Self { kind, origin, json }
    }
}

/// What an item is.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum ItemKind {
    /// Text or images from one of the roles.
    Message(Role),
    /// The model's reasoning.
    Reasoning,
    /// A call, with the provider's id for it.
    Call(String),
    /// The result of the call with this id.
    Result(String),
    /// Anything else, with its `type`.
    Other(String),
}

/// Where an item came from.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Origin {
    /// A person.
    User,
    /// The response to this request.
    Model(InferenceId),
    /// This call's result.
    Tool(CallId),
    /// The project's instruction files, such as AGENTS.md.
    Instructions,
    /// The agent's account of its surroundings and permissions.
    Environment,
    /// A note from the agent, such as that a turn was interrupted.
    Notice,
    /// Another agent.
    Agent,
    /// This hook.
    Hook(HookId),
    /// A compaction.
    Summary,
    /// An earlier context: it is a copy, made by a compaction or a fork.
    Carried,
}
