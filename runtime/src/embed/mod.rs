//! The embedding API, and the tokio world behind it.

mod agent;
mod commands;
mod effects;
mod narrator;
mod progress;
mod session;
mod takeover;
mod thread;

pub use self::agent::Agent;
pub use self::narrator::narrate;
pub use self::progress::{CallInfo, Progress, TurnResult};
pub use self::takeover::Imposed;
pub use self::thread::{Control, Thread, Turn};
