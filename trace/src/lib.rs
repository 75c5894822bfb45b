//! Rollbook's event log, and everything that reads one.
//!
//! - [`Trace`] reads a session: a log, a bundle, or the files that another agent left.
//! - [`Session`] is its reduced state, [`OwnerGraph`] says who caused what, and [`check`] judges it by the built-in rules.
//! - [`Query`] asks it typed questions, [`RuleSet`] adds rules of one's own, and [`testing`] asserts both in tests.
//! - [`Recorder`] lets a program with its own agent loop write a session.
//! - [`Store`] is a folder of sessions, and [`OutputGuard`] writes files without replacing what should be kept.
//!
//! ```
//! use rollbook_trace::event::{CallResult, Outcome};
//! use rollbook_trace::{Answer, Recorder, check};
//!
//! let mut recorder = Recorder::in_memory("my-agent", "my-model")?;
//! let turn = recorder.start_turn("List the files.")?;
//! let request = recorder.start_inference(turn)?;
//! let calls = recorder.finish_inference(request, Answer::new().call("c1", "shell", r#"{"cmd": "ls"}"#))?;
//! recorder.finish_call(calls[0], CallResult::exited(0, "README.md\n"))?;
//! recorder.end_turn(turn, Outcome::Completed)?;
//!
//! let trace = recorder.finish()?;
//! assert!(check(&trace).ok);
//! assert_eq!(trace.session().calls.len(), 1);
//! # Ok::<(), rollbook_trace::Error>(())
//! ```
//!
//! This crate uses no async runtime, network or terminal.
//!
//! What these pages show is stable. What they hide serves Rollbook's other crates, and may change in any release.

mod data;
mod error;
pub mod event;
mod export;
mod files;
mod flat;
mod flaw;
mod id;
mod import;
#[doc(hidden)]
pub mod internal;
mod invariant;
mod items;
mod json;
mod locate;
mod log;
mod names;
mod output;
mod owner;
mod payload;
mod query;
mod recorder;
mod reduce;
mod rules;
pub mod secret;
mod sent;
mod source;
mod source_lines;
mod store;
mod stored;
pub mod testing;
mod text;
mod trace;
pub mod wire;
pub mod workspace;

pub use bytes::Bytes;

pub use self::error::{Error, Result};
pub use self::flaw::{Flaw, FlawKind, Position};
pub use self::id::{ApprovalId, CallId, CompactionId, Digest, HookId, InferenceId, Seq, ThreadId, Timestamp, TurnId};
pub use self::invariant::{Finding, Report, Rule, Severity, Standing, check};
pub use self::items::{Content, IMAGE_TOKENS, ToolCall, estimate_tokens};
pub use self::log::FORMAT_VERSION;
#[doc(hidden)]
pub use self::log::{Log, Medium, MemoryMedium};
pub use self::output::{Output, OutputFormat, OutputGuard};
pub use self::owner::{Node, OwnerGraph, Relation};
pub use self::payload::Payload;
pub use self::query::{ChangedFile, Located, NotRecorded, Query, View};
pub use self::recorder::{Answer, Recorder};
pub use self::reduce::{
    Activity, Approval, Breakdown, By, Call, Compaction, Context, Entry, Hook, Inference, Interval, Lifetime, Session,
    Stats, Tally, Thread, Timing, Turn, Warning,
};
pub use self::rules::{Checked, Level, RuleFileError, RuleSet, UnknownRule};
pub use self::sent::Sent;
pub use self::source::Source;
pub use self::store::{Freed, Imported, Importer, RemovedFolder, Store, Summary, TemporaryFolder};
#[doc(hidden)]
pub use self::stored::Stored;
#[doc(hidden)]
pub use self::text::read_text;
pub use self::trace::Trace;
