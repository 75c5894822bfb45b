//! `rollbook completions`

use clap::CommandFactory;
use clap_complete::Shell;

use crate::failure::Result;
use crate::{App, Status};

#[derive(clap::Args)]
pub(crate) struct Arguments {
    /// The shell
    shell: Shell,
}

pub(super) fn run(app: &mut App, arguments: &Arguments) -> Result<Status> {
    // The generator panics on a failed write, as to a closed pipe.
    let mut script = Vec::new();
    clap_complete::generate(arguments.shell, &mut crate::Arguments::command(), "rollbook", &mut script);
    app.out.text(&String::from_utf8_lossy(&script));
    Ok(Status::Holds)
}
