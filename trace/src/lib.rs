//! Rollbook's event log, and everything that reads one.
//!
//! - [`Trace`] reads a session: a log, a bundle, or the files that another agent left.
//! - [`Session`] is its reduced state, [`OwnerGraph`] says who caused what, and [`check`] judges it by the built-in rules.
//! - [`Query`] asks it typed questions, [`RuleSet`] adds rules of one's own, and [`testing`] asserts both in tests.
//! - [`Discovery`] finds the sessions on this machine, [`Search`] finds text in them, and [`Prices`] says what they cost.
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

mod breakdown;
mod continue_log;
mod discovery;
mod event_lookup;
mod export;
mod filter;
mod invariant;
mod not_recorded;
mod output;
mod owner;
mod price;
mod query;
mod raw_payload;
mod recorder;
pub mod resume;
mod rules;
mod search;
mod sent;
mod source;
mod source_files;
mod store;
pub mod testing;
mod totals;
mod trace;
pub mod workspace;

/// Finding what looks like a credential, and replacing it.
pub mod secret {
    pub use rollbook_core::secret::{BadPattern, Finder, Found, Masker, OWN_PATTERN, in_variable};
}

/// The providers' APIs, and a request as it is stored.
pub mod wire {
    pub use rollbook_core::wire::{Request, Run, Wire};
}

pub use bytes::Bytes;
pub use rollbook_core::fault::OnResume;
pub use rollbook_core::reduce::Node;
pub use rollbook_core::{
    Activity, Approval, ApprovalId, Call, CallId, Compaction, CompactionId, Content, Context, Digest, Embedding, Entry,
    Error, FORMAT_VERSION, Flaw, FlawKind, Handoff, Hook, HookId, IMAGE_TOKENS, Inference, InferenceId, Interval,
    Lifetime, Payload, Position, Result, Seq, Session, Severity, Shortfall, Shortfalls, Stats, Thread, ThreadId,
    Timestamp, Timing, ToolCall, Total, Turn, TurnId, Warning, estimate_tokens, event,
};
pub use rollbook_sources::Task;

pub use self::breakdown::{Breakdown, By, Tally};
pub use self::discovery::{Discovery, Latest, newest_first};
pub use self::filter::{SessionFilter, project_of};
pub use self::invariant::{Finding, Report, Rule, Standing, check};
pub use self::not_recorded::NotRecorded;
pub use self::output::{Output, OutputFormat, OutputGuard};
pub use self::owner::{OwnerGraph, Relation};
pub use self::price::{Cost, PriceError, Prices};
pub use self::query::{ChangedFile, Located, Query, View};
pub use self::raw_payload::RawPayloadReader;
pub use self::recorder::{Answer, Recorder};
pub use self::rules::{Checked, Level, RuleFileError, RuleSet, UnknownRule};
pub use self::search::{Field, Hits, Match, MatchOrder, PatternError, Search, SearchOptions};
pub use self::sent::Sent;
pub use self::source::{ListedFile, SharePlanner, ShareSize, Source, file_fingerprint};
pub use self::store::{Freed, Imported, Importer, RemovedFolder, Store, Summary, TemporaryFolder};
pub use self::trace::Trace;
