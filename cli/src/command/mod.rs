//! The commands, one module each. `call_item`, `client`, `evals`, `listening`, `new_session`, `output`, `step_copy` and
//! `table_export` hold code that several commands share.

mod app_server;
mod bisect;
mod call_item;
mod chat;
mod check;
mod checkout;
mod client;
mod completions;
mod config;
mod context;
mod demo;
mod diff;
mod evals;
mod export;
mod failures;
mod fork;
mod gc;
mod graph;
mod handoff;
mod import;
mod list;
mod listening;
mod mcp_server;
mod memory;
mod new_session;
mod output;
mod record;
mod repair;
mod replay;
mod rm;
mod run;
mod search;
mod serve;
mod shares;
mod show;
mod shrink;
mod stats;
mod step_copy;
mod table_export;
mod test_server;
mod trust;
mod view;
mod welcome;
mod why;

use crate::failure::Result;
use crate::{App, Status};

#[derive(clap::Subcommand)]
#[allow(clippy::large_enum_variant, reason = "one value is made, once")]
pub(crate) enum Command {
    /// Record two short sessions, then replay, diff and assert; needs no key or network
    Demo,
    /// Work with the agent in a terminal UI; `rollbook` alone does the same
    Chat(Box<chat::Arguments>),
    /// Run one turn of the agent
    #[command(alias = "exec")]
    Run(Box<run::Arguments>),
    /// List sessions, the latest first
    List(list::Arguments),
    /// Find text in sessions, the latest first
    Search(search::Arguments),
    /// Show a session as a timeline
    Show(show::Arguments),
    /// Show what the model was sent in one request
    Context(context::Arguments),
    /// Show who owns what in a session
    Graph(graph::Arguments),
    /// Show the chain of owners behind an event or a changed file
    Why(why::Arguments),
    /// Count turns, requests, calls, tokens, dollars and time
    Stats(stats::Arguments),
    /// Check sessions against the built-in rules, and your own
    Check(check::Arguments),
    /// Replay a session offline, and say how it ended or where it diverges
    Replay(replay::Arguments),
    /// Serve Codex's JSON-RPC protocol on standard input and output
    AppServer(app_server::Arguments),
    /// Rebuild the workspace as it was at an event
    Checkout(checkout::Arguments),
    /// Print a shell's completion script
    Completions(completions::Arguments),
    /// Find where two sessions part, and why
    Diff(diff::Arguments),
    /// Group the failed runs of an eval by how they failed
    Failures(failures::Arguments),
    /// Go on from any event of a session, with a change
    Fork(fork::Arguments),
    /// Find the step after which a failed session could no longer succeed
    Bisect(bisect::Arguments),
    /// Write a mended copy of a session that Claude Code, Codex or pi cannot go on with
    Repair(repair::Arguments),
    /// Write any session as one that Claude Code, Codex or pi resumes
    Handoff(handoff::Arguments),
    /// Serve threads and the debugging commands as MCP tools
    McpServer(mcp_server::Arguments),
    /// Record any agent through a proxy
    Record(record::Arguments),
    /// Serve a session, or a script, as a provider
    Serve(serve::Arguments),
    /// Serve the recordings of a test suite; the pytest and vitest plugins run this
    TestServer(test_server::Arguments),
    /// Divide files among tasks, and export their tables; the Spark data source runs this
    Shares(shares::Arguments),
    /// Cut a failing session down to the smallest that still fails
    Shrink(shrink::Arguments),
    /// Open a session in the viewer
    View(view::Arguments),
    /// Write a session as a bundle or for other tools, or many as Parquet tables
    Export(export::Arguments),
    /// Copy bundles and other agents' sessions into the store
    Import(import::Arguments),
    /// Remove sessions from the store
    Rm(rm::Arguments),
    /// Free the shared content that no session names
    Gc(gc::Arguments),
    /// Show what is remembered of earlier sessions, or bring it up to date
    Memory(memory::Arguments),
    /// Print each setting's value, and where it came from
    Config(config::Arguments),
    /// Let a project's own settings and rules apply
    Trust(trust::Arguments),
}

impl Command {
    pub(crate) fn run(self, app: &mut App) -> Result<Status> {
        match self {
            Self::Demo => demo::run(app),
            Self::Chat(arguments) => chat::run(app, *arguments),
            Self::Run(arguments) => run::run(app, *arguments),
            Self::List(arguments) => list::run(app, &arguments),
            Self::Search(arguments) => search::run(app, &arguments),
            Self::Show(arguments) => show::run(app, &arguments),
            Self::Context(arguments) => context::run(app, &arguments),
            Self::Graph(arguments) => graph::run(app, &arguments),
            Self::Why(arguments) => why::run(app, &arguments),
            Self::Stats(arguments) => stats::run(app, &arguments),
            Self::Check(arguments) => check::run(app, &arguments),
            Self::Replay(arguments) => replay::run(app, &arguments),
            Self::AppServer(arguments) => app_server::run(app, &arguments),
            Self::Checkout(arguments) => checkout::run(app, &arguments),
            Self::Completions(arguments) => completions::run(app, &arguments),
            Self::Diff(arguments) => diff::run(app, &arguments),
            Self::Failures(arguments) => failures::run(app, &arguments),
            Self::Fork(arguments) => fork::run(app, &arguments),
            Self::Bisect(arguments) => bisect::run(app, &arguments),
            Self::Repair(arguments) => repair::run(app, &arguments),
            Self::Handoff(arguments) => handoff::run(app, &arguments),
            Self::McpServer(arguments) => mcp_server::run(app, &arguments),
            Self::Record(arguments) => record::run(app, &arguments),
            Self::Serve(arguments) => serve::run(app, &arguments),
            Self::TestServer(arguments) => test_server::run(app, &arguments),
            Self::Shares(arguments) => shares::run(app, &arguments),
            Self::Shrink(arguments) => shrink::run(app, &arguments),
            Self::View(arguments) => view::run(app, &arguments),
            Self::Export(arguments) => export::run(app, &arguments),
            Self::Import(arguments) => import::run(app, &arguments),
            Self::Rm(arguments) => rm::run(app, &arguments),
            Self::Gc(arguments) => gc::run(app, &arguments),
            Self::Memory(arguments) => memory::run(app, &arguments),
            Self::Config(arguments) => config::run(app, &arguments),
            Self::Trust(arguments) => trust::run(app, &arguments),
        }
    }
}
