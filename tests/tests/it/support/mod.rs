//! A throwaway home and project for the real binary, and a provider on loopback.

mod place;
mod server;

pub(crate) use self::place::{Place, Ran, wait_until};
pub(crate) use self::server::{Seen, Server};

/// The text of a request's body.
pub(crate) fn body(request: &rollbook_runtime::Outgoing) -> String {
    String::from_utf8(request.body()).unwrap()
}

/// Every file below `folder`, in order.
pub(crate) fn files_below(folder: &std::path::Path) -> Vec<std::path::PathBuf> {
    let mut paths: Vec<_> = folder.read_dir().unwrap().map(|entry| entry.unwrap().path()).collect();
    paths.sort();
    paths.into_iter().flat_map(|path| if path.is_dir() { files_below(&path) } else { vec![path] }).collect()
}
