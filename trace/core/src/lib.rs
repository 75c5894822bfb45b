//! The event model that all of Rollbook shares: events, the log that stores them, the fold into a session, and the
//! codecs of the providers' APIs.
//!
//! This is an inner crate, and promises nothing to programs outside Rollbook. Use `rollbook-trace`, which re-exports
//! what they need. It knows no async runtime and reads no agent's files.
#![allow(
    missing_docs,
    reason = "what `rollbook-trace` re-exports is documented; the rest is for Rollbook's own crates"
)]

pub mod builder;
pub mod data;
mod declare;
pub mod error;
pub mod event;
pub mod fault;
pub mod files;
pub mod flaw;
mod id;
pub mod image;
pub mod items;
pub mod json;
pub mod log;
pub mod names;
pub mod offered_tool;
pub mod os;
pub mod parallel;
pub mod patch;
pub mod payload;
pub mod reduce;
mod role;
pub mod secret;
pub mod text;
mod version;
pub mod wire;

pub use self::error::{Error, Result};
pub use self::flaw::{Flaw, FlawKind, Position, Severity};
pub use self::id::{
    ApprovalId, CallId, CompactionId, Digest, HookId, InferenceId, Seq, ThreadId, Timestamp, TurnId, short_hash,
};
pub use self::items::{Content, IMAGE_TOKENS, ToolCall, estimate_tokens};
pub use self::payload::Payload;
pub use self::reduce::{
    Activity, Approval, Call, Compaction, Context, Embedding, Entry, Handoff, Hook, Inference, Interval, Lifetime,
    Session, Shortfall, Shortfalls, Stats, Thread, Timing, Total, Turn, Warning,
};
pub use self::version::FORMAT_VERSION;
