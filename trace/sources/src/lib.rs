//! All that Rollbook knows about other agents: their files, their tools, and how to point them at another provider.
//!
//! Each agent is one folder, and one line in [`AGENTS`]. Its files are read in place and turned into the same events
//! that Rollbook writes. Payloads stay in the files, as spans. Importing a session stores only its files' bytes, and
//! its events are derived again on each read, so a better importer improves old imports.
//!
//! This is an inner crate, and promises nothing to programs outside Rollbook. Use `rollbook-trace`.
#![allow(missing_docs, reason = "it is for Rollbook's own crates")]

// What an agent's folder is made of.
mod activity;
mod agent;
mod conversation;
mod copies;
mod dataset;
mod derived;
mod detect;
mod document;
mod event_stream;
pub mod exchanges;
mod family;
mod file;
mod form;
pub mod frameworks;
mod home;
mod items;
pub mod launch;
pub mod layout;
mod lines;
pub mod purpose;
pub mod redrive;
pub mod resume;
mod task;
mod tie;
mod tool;
mod transcript;
pub mod varies;

// The agents and formats.
mod atif;
mod claude;
mod codex;
mod copilot;
pub mod flat;
mod gemini;
mod inspect;
mod messages;
mod mini_swe;
mod opencode;
mod otlp;
mod pi;
mod qwen;
mod vcr;
pub mod yaml;

// What works on all of them.
mod agents;
pub mod archive;
mod chunker;
mod file_ties;
mod packed;
mod reported;
mod session;
mod spans;
mod unsupported;

pub use self::agent::Agent;
pub use self::agents::{AGENTS, call_subject, file_edits, runs_in_background};
pub use self::codex::{patch, traffic};
pub use self::derived::EventSink;
pub use self::detect::SessionFiles;
pub use self::file::SourceFile;
pub use self::file_ties::{ties_of_file, ties_of_prefix};
pub use self::home::{Homes, SessionFolder};
pub use self::packed::{Packed, pack_files};
pub use self::reported::ReportedEdits;
pub use self::session::{Events, Finder, Opened};
pub use self::task::Task;
pub use self::tie::Tie;
pub use self::tool::{EditContent, FileEdit, ToolKind};
pub use self::unsupported::may_hold_sessions;
