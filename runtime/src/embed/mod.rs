//! The embedding API, and the tokio world behind it.

mod agent;
mod approver;
mod commands;
mod effects;
mod input;
mod narrator;
mod progress;
mod session;
mod takeover;
mod thread;

pub use self::agent::Agent;
pub use self::approver::{ApprovalRequest, Approver, Consent, Question};
pub use self::input::Input;
pub use self::narrator::narrate;
pub use self::progress::{CallInfo, Progress, TurnResult};
pub use self::takeover::Imposed;
pub use self::thread::{Control, Thread, Turn};
