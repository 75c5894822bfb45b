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
//! The modules [`machine`], [`driver`] and [`cell`] are the layer below, for programs that supply their own
//! storage, clock and effects, as replay and the simulation do. An embedding program needs none of them.
#![allow(clippy::disallowed_types, clippy::disallowed_methods, reason = "only the machine must avoid them")]

pub mod cell;
pub mod driver;
mod embed;
mod error;
mod hook;
mod instructions;
#[deny(clippy::disallowed_types, clippy::disallowed_methods)]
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
pub mod workspace;

pub use self::embed::{
    Agent, ApprovalRequest, Approver, CallInfo, Consent, Control, Imposed, Input, Progress, Question, Thread, Turn,
    TurnResult, narrate,
};
pub use self::error::{Error, Result};
pub use self::hook::Hook;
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
pub use self::workspace::Snapshots;
