//! `rollbook trust`

use std::path::{Path, PathBuf};

use rollbook_core::os::RealPath;
use rollbook_runtime::config::Project;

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
    let folder = match arguments.folder.real_path() {
        // A deleted folder stays trusted, and its trust would pass to whatever is put there next.
        Err(_) if arguments.revoke => former_path(&arguments.folder),
        found => found,
    };
    let folder = folder.map_err(|cause| Failure::io("read", &arguments.folder, &cause))?;
    let project = if folder.exists() { Project::around(&folder, app.store.home())? } else { None };
    let root = project.map_or(folder, |project| project.root);
    Project::set_trust(app.store.home(), &root, !arguments.revoke)?;
    let standing = match arguments.revoke {
        true => "is not trusted",
        false => "is trusted: its .rollbook/ may now choose providers, widen the sandbox and allow commands",
    };
    app.out.line(format!("{} {standing}.", root.display()));
    Ok(Status::Holds)
}

/// The canonical path that a deleted folder had.
fn former_path(folder: &Path) -> std::io::Result<PathBuf> {
    let whole = std::path::absolute(folder)?;
    let below = |above: &Path| Some(above.real_path().ok()?.join(whole.strip_prefix(above).ok()?));
    whole.ancestors().find_map(below).ok_or_else(|| std::io::ErrorKind::NotFound.into())
}
