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
//! The modules of this crate serve Rollbook's other crates, and may change in any release.

mod approver;
mod backend;
mod call_result;
pub mod cell;
pub mod config;
pub mod conversation;
mod credentials;
#[cfg(unix)]
pub mod descriptors;
pub mod driver;
mod embed;
mod error;
mod files;
mod folder;
mod git_index;
mod gitignore;
mod hook;
pub mod http;
pub mod image;
mod input;
mod instructions;
mod mcp;
mod memory;
mod memory_file;
#[cfg(target_os = "linux")]
pub mod network_namespace;
mod patch;
mod process;
mod provider;
mod sandbox;
mod secret_file;
mod secrets;
mod sync;
mod tool;
pub mod workspace;

#[doc(no_inline)]
pub use bytes::Bytes;
pub use rollbook_machine::{
    AgentLimits, ApprovalPolicy, ApprovalRequest, AutoReview, Backend, Credentials, Features, FileEdit, Hook,
    McpApproval, Outgoing, PlanStep, Question, Reviewer, Role, Rules, RulesError, SandboxMode, SettingError, Settings,
    Snapshots, StepStatus, Switch, ToolSettings, WorkspaceWrite,
};

pub use self::approver::{Approver, Consent};
pub use self::backend::detect_backend;
pub use self::embed::{Agent, CallInfo, Control, Imposed, Progress, Thread, Turn, TurnResult, narrate};
pub use self::error::{Error, Result};
pub use self::input::Input;
pub use self::mcp::McpServer;
pub use self::memory::{Memory, Note, Notes, PhaseFailure};
#[cfg(unix)]
pub use self::process::simulated;
pub use self::provider::{Body, BoxFuture, HttpProvider, Incoming, Provider};
pub use self::secrets::Secrets;
pub use self::tool::Tool;
