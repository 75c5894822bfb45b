//! The `rollbook` command: arguments and rendering. The libraries decide everything else.
//!
//! This crate has no Rust API. To use Rollbook from Rust, depend on `rollbook-trace`, `rollbook-runtime` or
//! `rollbook-replay`.

mod agent;
mod allocator;
mod app;
mod command;
mod config;
mod failure;
mod help;
mod prices;
mod sessions;
mod sharing;
mod signals;
mod telemetry;
mod tui;
mod view;

use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use clap::{ColorChoice, CommandFactory, FromArgMatches, Parser};
use rollbook_trace::{OutputFormat, OutputGuard, Store};
use tracing_subscriber::filter::{LevelFilter, Targets};
use tracing_subscriber::fmt::writer::BoxMakeWriter;
use tracing_subscriber::prelude::*;

use self::app::{App, Status};
use self::failure::{Failure, Result};
use self::view::Out;

const ABOUT_SESSIONS: &str = "\
A SESSION is an id, the start of one, `last`, a bundle, or another agent's file or folder.
`--agent all` finds the sessions that other agents keep on this machine; their ids need no option.
An EVENT is a sequence number, the start of an event id, a call id, `request:N` or `line:N`
(`line:F:N` in a session's file number F).
Sessions and config.toml are in $ROLLBOOK_HOME, by default in your data folder.
Exit status: 0 it holds, 1 it does not, 2 bad usage or unreadable input.

Start with: rollbook demo";

/// A coding agent whose only state is its log, and tools to replay and check any agent's sessions.
#[derive(Parser)]
#[command(name = "rollbook", version, after_help = ABOUT_SESSIONS, max_term_width = 110)]
struct Arguments {
    #[command(subcommand)]
    command: Option<command::Command>,
    /// When to use colour
    #[arg(long, global = true, default_value = "auto", value_name = "WHEN", help_heading = "Global options")]
    color: ColorChoice,
    /// Write debug logs at this level: error, warn, info, debug or trace
    #[arg(long, global = true, env = "ROLLBOOK_LOG", value_name = "LEVEL", help_heading = "Global options")]
    log: Option<LevelFilter>,
    /// Append debug logs to this file instead of stderr
    #[arg(long, global = true, env = "ROLLBOOK_LOG_FILE", value_name = "FILE", help_heading = "Global options")]
    log_file: Option<OsString>,
    /// Let an output file replace a file that is not Rollbook's earlier output
    #[arg(long, global = true, help_heading = "Global options")]
    force: bool,
}

/// Runs the command with this process's arguments. It is a library function so that the end-to-end tests can link it.
pub fn main() -> ExitCode {
    if cfg!(unix) {
        return parse_and_run();
    }
    // The limits on how deeply input may nest count on the stack that Unix gives, and Windows gives an eighth of it.
    let thread = std::thread::Builder::new().name("main".into()).stack_size(8 << 20).spawn(parse_and_run);
    thread.expect("a thread can be started").join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))
}

fn parse_and_run() -> ExitCode {
    let matches = help::described(Arguments::command()).get_matches();
    let arguments = Arguments::from_arg_matches(&matches).unwrap_or_else(|error| error.exit());
    let color = arguments.color;
    match run(arguments) {
        Ok(Status::Holds) => ExitCode::SUCCESS,
        Ok(Status::Fails) => ExitCode::from(1),
        Err(failure) => {
            failure.print(&mut Out::stderr(color));
            ExitCode::from(2)
        }
    }
}

fn run(arguments: Arguments) -> Result<Status> {
    let home = std::env::var_os("ROLLBOOK_HOME").filter(|home| !home.is_empty()).map(PathBuf::from);
    let home = home.or_else(|| Some(dirs::data_local_dir()?.join("rollbook")));
    let home = home
        .ok_or_else(|| Failure::new("there is no data folder for the store").hint("set ROLLBOOK_HOME to a folder"))?;
    let store = Store::new(home);
    let guard = OutputGuard::default().force(arguments.force).store(&store).inputs(["/dev/stdin"]);
    // An empty variable counts as not set.
    let log_file = arguments.log_file.filter(|file| !file.is_empty()).map(PathBuf::from);
    start_logging(arguments.log, log_file.as_deref(), &guard)?;
    let out = Out::stdout(arguments.color);
    let err = Out::stderr(arguments.color);
    let mut app = App { store, out, err, unread: Vec::new(), guard: guard.inputs(log_file) };
    let status = arguments.command.unwrap_or_else(|| command::Command::Chat(Box::default())).run(&mut app);
    app.out.finish().map_err(Failure::unprinted)?;
    status
}

fn start_logging(level: Option<LevelFilter>, file: Option<&Path>, guard: &OutputGuard) -> Result<()> {
    let Some(level) = level.or(file.is_some().then_some(LevelFilter::DEBUG)) else { return Ok(()) };
    let writer = match file {
        Some(path) => BoxMakeWriter::new(guard.check(path, OutputFormat::DebugLog)?.append()?),
        None => BoxMakeWriter::new(std::io::stderr),
    };
    // Only Rollbook's own crates: the HTTP client's logs can hold URLs and headers.
    let own = Targets::new().with_target("rollbook", level);
    tracing_subscriber::registry().with(tracing_subscriber::fmt::layer().with_writer(writer)).with(own).init();
    Ok(())
}
