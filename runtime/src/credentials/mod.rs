//! The user's credentials, which sandboxed calls do not get: the files that hold them, and the variables.

mod advice;
mod files;
mod places;
#[cfg(test)]
mod tests;
mod variables;

use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

pub(crate) use self::advice::advice;
pub(crate) use self::files::CredentialFiles;
pub(crate) use self::variables::Variables;

/// Exceptions and additions to what sandboxed calls are kept from. A path may start with `~`.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
#[non_exhaustive]
pub struct Credentials {
    /// Files and folders that they may read all the same, and Unix sockets that they may connect to.
    pub readable_paths: Vec<PathBuf>,
    /// More that they may not read.
    pub unreadable_paths: Vec<PathBuf>,
    /// The names of variables that they get all the same.
    pub pass_variables: Vec<String>,
}

/// Whether `path` would be among the credentials if it were relative to the user's home.
pub(crate) fn is_usual_place(path: &Path) -> bool {
    let settings = places::SETTINGS.iter().map(|(place, _)| place);
    let mut places = places::UNREADABLE.iter().chain(settings).filter_map(|place| place.strip_prefix("~/"));
    places.any(|place| path.starts_with(place))
}
