//! `rollbook chat`: the agent in the terminal UI.

use std::io::IsTerminal;

use super::welcome;
use crate::failure::{Failure, Result};
use crate::view::invocation;
use crate::{App, Status, agent, tui};

#[derive(Default, clap::Args)]
pub(crate) struct Arguments {
    /// Go on with this session, or choose one from a list
    #[arg(short, long, value_name = "SESSION")]
    #[allow(clippy::option_option, reason = "it is clap's way to say that an option's value is optional")]
    resume: Option<Option<String>>,
    #[command(flatten)]
    options: agent::Options,
    /// The first message
    prompt: Option<String>,
}

pub(crate) fn run(app: &mut App, Arguments { resume, options, prompt }: Arguments) -> Result<Status> {
    if !std::io::stdin().is_terminal() || !app.out.is_terminal() || std::env::var("TERM").is_ok_and(|it| it == "dumb") {
        return Err(Failure::new("the terminal UI needs a terminal")
            .hint(format!("`{0} run PROMPT` needs none, and `{0} --help` lists the commands", invocation())));
    }
    let config = options.config(app.store.home(), Vec::new())?;
    let agent = match options.agent(app.store.home(), app.store.clone(), &config) {
        Err(failure) if options.script.is_none() && config.settings.model_provider.is_empty() => {
            return welcome::run(app, &failure);
        }
        agent => agent?,
    };
    tui::run(app, agent, &config, resume, prompt)
}
