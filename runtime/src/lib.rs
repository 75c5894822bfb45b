//! Rollbook's coding agent, whose only state is its log.
//!
//! An [`Agent`] starts and resumes [`Thread`]s. A thread runs one turn at a time, which can be watched, steered and
//! interrupted. The `rollbook` command uses this same API.
//!
//! ```no_run
//! use rollbook_runtime::{Agent, HttpProvider, Settings, Tool};
//! use rollbook_trace::Store;
//!
//! # async fn example() -> Result<(), Box<dyn std::error::Error>> {
//! let provider = HttpProvider::new("http://localhost:8080/v1")?;
//! let clock = Tool::new("clock", "Tells the time.", r#"{"type": "object"}"#, async |_| Ok("noon".to_owned()));
//! let agent = Agent::new(Store::new("sessions"), provider, Settings::for_model("my-model")).tool(clock);
//!
//! let mut thread = agent.start_thread().await?;
//! let turn = thread.run("What time is it?").await?;
//! println!("{}", turn.answer.unwrap_or_default());
//! # Ok(()) }
//! ```
//!
//! What is documented here is promised. Types that are marked non-exhaustive may gain fields and variants, and the
//! traits may gain methods that have a default. Whatever is hidden from this documentation is for Rollbook's own
//! crates, and may change in any release.
#![allow(clippy::disallowed_types, clippy::disallowed_methods, reason = "only the machine must avoid them")]

#[doc(hidden)]
pub mod cell;
mod credentials;
#[doc(hidden)]
pub mod driver;
mod embed;
mod error;
mod hook;
#[doc(hidden)]
pub mod http;
mod instructions;
#[deny(clippy::disallowed_types, clippy::disallowed_methods)]
#[doc(hidden)]
pub mod machine;
mod mcp;
mod memory;
mod patch;
mod policy;
mod process;
mod provider;
mod role;
mod sandbox;
mod settings;
mod tool;
#[doc(hidden)]
pub mod workspace;

#[doc(no_inline)]
pub use bytes::Bytes;

pub use self::credentials::Credentials;
pub use self::embed::{
    Agent, ApprovalRequest, Approver, CallInfo, Consent, Control, Imposed, Input, Progress, Question, Thread, Turn,
    TurnResult, narrate,
};
pub use self::error::{Error, Result};
pub use self::hook::Hook;
#[doc(hidden)]
pub use self::instructions::{Candidate, CandidateKind, Fate};
pub use self::mcp::{McpApproval, McpServer};
pub use self::memory::{Memory, Note, Notes, Setback};
pub use self::patch::FileEdit;
pub use self::policy::{Rules, RulesError};
pub use self::provider::{Body, BoxFuture, HttpProvider, Incoming, Outgoing, Provider};
pub use self::role::Role;
pub use self::sandbox::Backend;
pub use self::settings::{
    AgentLimits, ApprovalPolicy, AutoReview, Features, Reviewer, SandboxMode, Settings, Switch, ToolSettings,
    WorkspaceWrite,
};
pub use self::tool::{PlanStep, StepStatus, Tool};
#[doc(inline)]
pub use self::workspace::Snapshots;
