//! Reads the start of a text file that a stranger's repository may have supplied.

use std::io::{self, Read};
use std::path::{Path, PathBuf};

use rollbook_core::os::{self, RealPath};

use crate::credentials;

pub(super) struct Text {
    pub text: String,
    /// The size of the file.
    pub bytes: u64,
    /// Whether `text` reaches the end of the file.
    pub whole: bool,
}

/// Follows the links in `path`. They must not leave `project`, or a clone could send the user's files to the provider.
pub(super) fn resolve(path: &Path, project: Option<&Path>) -> io::Result<PathBuf> {
    let real = path.real_path()?;
    match project.map(|root| real.strip_prefix(root)) {
        Some(Err(_)) => Err(io::Error::other("it links to a place outside the project")),
        // `.git` and `.env` files are inside the project's folder, but they hold credentials.
        Some(Ok(inside)) if real != path && inside.iter().any(|name| is_private(&name.to_string_lossy())) => {
            Err(io::Error::other("it links to .git or to a .env file"))
        }
        // The project may be the user's home.
        Some(Ok(inside)) if real != path && credentials::is_usual_place(inside) => {
            Err(io::Error::other("it links to a file that may hold credentials"))
        }
        _ => Ok(real),
    }
}

fn is_private(name: &str) -> bool {
    name == ".git" || name == ".env" || name.starts_with(".env.")
}

/// Reads a little more than `limit` bytes, so that a character which straddles the limit is still whole.
pub(super) fn start(path: &Path, project: Option<&Path>, limit: u64) -> io::Result<Text> {
    let file = os::open_without_following(&resolve(path, project)?)?;
    let metadata = file.metadata()?;
    if !metadata.is_file() {
        return Err(io::Error::other("it is not a regular file"));
    }
    let mut content = Vec::new();
    file.take(limit.saturating_add(16)).read_to_end(&mut content)?;
    if content.contains(&0) {
        return Err(io::Error::other("it is not UTF-8 text"));
    }
    let text = String::from_utf8_lossy(content.strip_prefix(b"\xef\xbb\xbf").unwrap_or(&content)).into_owned();
    Ok(Text { text, bytes: metadata.len(), whole: content.len() as u64 >= metadata.len() })
}
