//! Why the machine refuses an event or a setting.

use rollbook_core::Seq;

use crate::behaviour::BEHAVIOUR;

/// Why a log cannot be folded.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("event {seq} cannot happen at that point of a session: {reason}")]
    IllegalEvent { seq: Seq, reason: String },
    #[error("the session was run by {agent}, not by Rollbook's runtime")]
    Foreign { agent: String },
    #[error("the session has behaviour version {found}, and this build knows versions up to {BEHAVIOUR}")]
    NewerBehaviour { found: u32 },
}

/// A setting that does not exist, or that cannot have the value which it was given.
#[derive(Debug, thiserror::Error)]
#[error("the setting `{key}` {problem}")]
pub struct SettingError {
    /// Its dotted key.
    pub key: String,
    /// What is wrong, as the predicate of a sentence about the key, such as `is not set`.
    pub problem: String,
}
