//! Tests of the trace crate through its public API.

mod bundles;
mod catalog;
mod codex_damage;
mod codex_history;
mod codex_turns;
mod crashes;
mod damage;
mod owners;
mod recording;
mod requests;
mod responses;
mod rollout;
mod rules;
mod storing;
mod support;
mod timing;
mod versions;
