//! Rollbook's agent as a state machine, with all that a decision needs: settings, tools, rules for commands, and the
//! projection of a conversation into requests.
//!
//! It has no I/O, no clock and no async runtime, and Clippy keeps hash maps out of it. [`Machine`] is the place to
//! start. This is an inner crate, and promises nothing to programs outside Rollbook. Use `rollbook-runtime`.
#![allow(
    missing_docs,
    reason = "what `rollbook-runtime` re-exports is documented; the rest is for Rollbook's own crates"
)]

mod approval;
mod behaviour;
pub mod cell;
mod confinement;
mod effect;
mod error;
pub mod hook;
pub mod instructions;
pub mod layout;
mod machine;
pub mod mcp;
pub mod patch;
mod path;
pub mod payload;
pub mod policy;
mod request;
mod role;
pub mod router;
mod schema;
mod settings;
mod setup;
pub mod spelling;
pub mod tool;

pub use self::approval::ApprovalRequest;
pub use self::behaviour::{BEHAVIOUR, Behaviour};
pub use self::confinement::{Backend, Confinement, PROTECTED_NAMES, StandIn, Unreadable};
pub use self::effect::{Effect, Job};
pub use self::error::{Error, SettingError};
pub use self::hook::Hook;
pub use self::machine::{Machine, SEND_PATCH_AGAIN, denial_message, is_decision, may_preempt_decision, subject};
pub use self::mcp::McpApproval;
pub use self::patch::FileEdit;
pub use self::policy::{Rules, RulesError};
pub use self::request::Outgoing;
pub use self::role::Role;
pub use self::settings::{
    AgentLimits, ApprovalPolicy, AutoReview, Credentials, Features, Reviewer, SandboxMode, Settings, Snapshots, Switch,
    ToolSettings, WorkspaceWrite,
};
pub use self::setup::{Setup, Surroundings};
pub use self::tool::{PlanStep, Question, StepStatus};
