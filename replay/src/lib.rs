//! Replaying sessions offline, and providers that follow a script.
//!
//! [`replay`] opens no socket, starts no process and writes no file. A session that Rollbook ran is **verified**: the
//! same machine is driven through it, and must make the same decisions and send the same bytes. Any other is
//! **rebuilt**: each request is put together again and shown to a fake that refuses what a real provider would.
//!
//! ```no_run
//! let trace = rollbook_trace::Trace::open("fixtures/regression.rollbook")?;
//! let report = rollbook_replay::replay(&trace, &Default::default())?;
//! assert!(report.ok, "{:#?}", report.divergence);
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```
//!
//! | Feature | Adds | Builds |
//! | --- | --- | --- |
//! | none | [`diff`] | no async runtime, HTTP client or JavaScript engine |
//! | `agent` (default) | replaying, forking, bisecting, redacting, shrinking and the fake provider | `rollbook-runtime` |
//! | `http` (default) | serving, recording and re-driving a session over HTTP | that, and an HTTP server |

mod cause;
pub mod diff;
mod error;
mod report;

#[cfg(feature = "agent")]
pub mod bisect;
#[cfg(feature = "agent")]
mod cells;
#[cfg(feature = "agent")]
mod explain;
#[cfg(feature = "agent")]
mod fake;
#[cfg(feature = "agent")]
pub mod fork;
#[cfg(feature = "agent")]
pub mod live;
#[cfg(feature = "agent")]
mod mismatch;
#[cfg(feature = "agent")]
mod options;
#[cfg(feature = "agent")]
mod pieces;
#[cfg(feature = "agent")]
mod rebuild;
#[cfg(feature = "agent")]
pub mod redact;
#[cfg(feature = "agent")]
mod replay;
#[cfg(feature = "agent")]
pub mod shrink;
#[cfg(feature = "agent")]
pub mod testing;
#[cfg(feature = "agent")]
mod verify;

#[cfg(feature = "http")]
pub mod http;
#[cfg(feature = "http")]
pub mod redrive;

pub use self::cause::Cause;
pub use self::error::Error;
#[cfg(feature = "agent")]
pub use self::fake::{FakeProvider, Script, ScriptError, Served};
#[cfg(feature = "agent")]
pub use self::options::Options;
#[cfg(feature = "agent")]
pub use self::replay::replay;
pub use self::report::{Divergence, Mode, Report, TurnFailure};
