//! Tests of the trace crate through its public API.

mod bundles;
mod catalog;
mod chat;
mod codex_calls;
mod codex_damage;
mod codex_files;
mod codex_history;
mod codex_turns;
mod conversations;
mod crashes;
mod damage;
mod format;
mod messages;
mod owners;
mod real_streams;
mod recording;
mod requests;
mod responses;
mod rollout;
mod rules;
mod storing;
mod support;
mod timing;
mod versions;
mod wires;
