//! The embedding API, and the tokio world behind it.

mod agent;
mod effects;
mod progress;
mod reporter;
mod session;
mod takeover;
mod thread;

pub use self::agent::Agent;
pub use self::progress::{CallInfo, Progress, TurnResult};
pub use self::reporter::narrate;
pub use self::takeover::Imposed;
pub use self::thread::{Control, Thread, Turn};
