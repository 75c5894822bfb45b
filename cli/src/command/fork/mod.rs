//! `rollbook fork`

mod client;

use std::ffi::OsString;
use std::path::PathBuf;

use rollbook_runtime::Imposed;
use rollbook_trace::Payload;
use rollbook_trace::event::{CallResult, CallStatus};

use super::run;
use super::run::fork::{Folder, Request};
use super::step_copy::CopyOptions;
use crate::agent::OWN_AGENT_OPTIONS;
use crate::failure::{Failure, Result};
use crate::{App, Status, sessions};

#[derive(clap::Args)]
pub(crate) struct Arguments {
    #[command(flatten)]
    session: sessions::SessionArgument,
    /// What to say there. At one of the session's prompts, it takes that one's place
    prompt: Option<String>,
    /// Where to take over: an event's number or id, a call id, request:N or line:N; by default, at the end
    #[arg(long, value_name = "EVENT")]
    at: Option<String>,
    /// Put that step's files in this new or empty folder, and work there; by default, in a scratch copy of the project
    #[arg(long, value_name = "DIR")]
    into: Option<PathBuf>,
    /// Approve the call at EVENT, if it needs that
    #[arg(long, group = "imposed", requires = "at")]
    approve: bool,
    /// Refuse the call at EVENT
    #[arg(long, group = "imposed", requires = "at", value_name = "REASON", num_args = 0..=1, require_equals = true)]
    deny: Option<Option<String>>,
    /// Do not run the call at EVENT, and give it this output
    #[arg(long, group = "imposed", group = "output", requires = "at", value_name = "TEXT")]
    result: Option<String>,
    /// The same, with the output in this file
    #[arg(long, group = "imposed", group = "output", requires = "at", value_name = "FILE")]
    result_file: Option<PathBuf>,
    /// With --result or --result-file: the exit status; by default 0
    #[arg(long, requires = "output", value_name = "N", allow_negative_numbers = true)]
    exit_code: Option<i32>,
    /// With a command: the provider's base URL, as for `record`. By default, the one that the command would use
    #[arg(long, value_name = "URL", requires = "command")]
    upstream: Vec<String>,
    #[command(flatten)]
    copying: CopyOptions,
    #[command(flatten)]
    options: run::Options,
    /// A client to fork in place of Rollbook's agent. It is served the session up to EVENT, and goes on with its own
    /// provider. -o then names a file for the fork's recording
    #[arg(last = true, value_name = "COMMAND", conflicts_with_all = OWN_AGENT_OPTIONS)]
    #[arg(conflicts_with_all = ["prompt", "approve", "deny", "images", "output_schema", "ephemeral"])]
    command: Vec<OsString>,
}

pub(super) fn run(app: &mut App, arguments: &Arguments) -> Result<Status> {
    let imposed = arguments.imposed()?;
    if !arguments.command.is_empty() {
        return client::run(app, arguments, imposed.and_then(|imposed| imposed.result()));
    }
    let Arguments { session, prompt, at, into, result_file, options, .. } = arguments;
    let folder = match into {
        Some(folder) => Folder::Into(folder.clone()),
        None if options.agent.config.folder.is_some() => Folder::Current,
        None => Folder::Copy(arguments.copying.resolve(app, None)?.into()),
    };
    let request =
        Request { parent: session.read(app)?, at: at.clone(), imposed, result_file: result_file.clone(), folder };
    run::fork(app, options, prompt.clone(), request)
}

impl Arguments {
    fn imposed(&self) -> Result<Option<Imposed>> {
        let read = |path: &PathBuf| std::fs::read(path).map_err(|cause| Failure::io("read", path, &cause));
        let output = self.result_file.as_ref().map(read).transpose()?;
        let Some(output) = output.or(self.result.clone().map(String::into_bytes)).map(Payload::new) else {
            return Ok(self.deny.clone().map(Imposed::Refusal).or(self.approve.then_some(Imposed::Approval)));
        };
        let result = match self.exit_code {
            Some(code) => CallResult::exited(code, output),
            None => CallResult::new(CallStatus::Succeeded, output),
        };
        Ok(Some(Imposed::Result(result.into())))
    }
}
