//! A throwaway home and project for the real binary, and a provider on loopback.

mod place;
mod server;

use std::path::{Path, PathBuf};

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

/// A script with one call in each reply.
pub(crate) fn steps(calls: &[&str]) -> String {
    calls.iter().map(|call| format!("{call}\n---\n")).collect::<String>() + "say Done."
}

/// All bytes of a bundle, with each blob decompressed. It goes by docs/reference/format.md, not by the code that wrote it.
pub(crate) fn unpacked(bundle: &Path) -> Vec<u8> {
    let file = std::fs::read(bundle).unwrap();
    let mut all = Vec::new();
    let mut rest = &file[16..];
    while let Some((header, after)) = rest.split_first_chunk::<16>() {
        let (body, later) = after.split_at(u32::from_le_bytes(header[4..8].try_into().unwrap()) as usize);
        all.extend(if header[2] == 2 { zstd::decode_all(&body[40..]).unwrap() } else { body.to_vec() });
        rest = later;
    }
    all
}

/// The folder of real agents' files, for the tests that are ignored without it.
pub(crate) fn corpus() -> PathBuf {
    std::env::var_os("ROLLBOOK_CORPUS").expect("ROLLBOOK_CORPUS names the corpus").into()
}
