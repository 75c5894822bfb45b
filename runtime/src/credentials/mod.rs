//! The user's credentials, which sandboxed calls do not get: the files that hold them, and the variables.

mod account;
mod advice;
mod files;
mod name_tree;
mod places;
#[cfg(test)]
mod tests;
mod variables;

use std::path::Path;

pub(crate) use self::advice::advice;
pub(crate) use self::files::CredentialFiles;
pub(crate) use self::variables::Variables;

/// Whether `path` would be among the credentials if it were relative to the user's home.
pub(crate) fn is_usual_place(path: &Path) -> bool {
    let settings = places::SETTINGS.iter().map(|(place, _)| place);
    let mut places = places::UNREADABLE.iter().chain(settings).filter_map(|place| place.strip_prefix("~/"));
    places.any(|place| path.starts_with(place))
}
