//! `rollbook trust`

use std::path::PathBuf;

use crate::config::Project;
use crate::failure::{Failure, Result};
use crate::{App, Status};

#[derive(clap::Args)]
pub(crate) struct Arguments {
    /// The project, or a folder in it
    #[arg(value_name = "DIR", default_value = ".")]
    folder: PathBuf,
    /// Take the trust back
    #[arg(long)]
    revoke: bool,
}

pub(super) fn run(app: &mut App, arguments: &Arguments) -> Result<Status> {
    let folder = arguments.folder.canonicalize().map_err(|cause| Failure::io("read", &arguments.folder, &cause))?;
    let root = Project::around(&folder, app.store.home())?.map_or(folder, |project| project.root);
    Project::set_trust(app.store.home(), &root, !arguments.revoke)?;
    app.out.line(if arguments.revoke {
        format!("{} is not trusted.", root.display())
    } else {
        format!(
            "{} is trusted: its .rollbook/ may now choose providers, widen the sandbox and allow commands.",
            root.display()
        )
    });
    Ok(Status::Holds)
}
