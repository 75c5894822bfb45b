//! Snapshots of the working folder: checking them out, who changed a file, and what becomes of their content.

mod history;
mod ignored;
mod keeping;
mod large;
mod limits;
mod owners;
mod private;
mod read_only;

use std::collections::BTreeMap;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use crate::support::Place;

/// Each path below a folder, with its kind and mode, and its content or target.
type Listing = BTreeMap<PathBuf, (u32, Vec<u8>)>;

fn listing(root: &Path) -> Listing {
    let mut all = Listing::new();
    let mut folders = vec![root.to_owned()];
    while let Some(folder) = folders.pop() {
        for path in folder.read_dir().unwrap().map(|entry| entry.unwrap().path()) {
            let metadata = path.symlink_metadata().unwrap();
            let content = match metadata.file_type() {
                kind if kind.is_symlink() => path.read_link().unwrap().as_os_str().as_bytes().to_vec(),
                kind if kind.is_file() => std::fs::read(&path).unwrap(),
                _ => Vec::new(),
            };
            all.insert(path.strip_prefix(root).unwrap().to_owned(), (metadata.permissions().mode(), content));
            folders.extend(metadata.is_dir().then_some(path));
        }
    }
    all
}

/// The files that `checkout` writes, given these arguments.
#[track_caller]
fn checked_out(place: &Place, arguments: &[&str]) -> Listing {
    let folder = tempfile::tempdir_in(place.root()).unwrap();
    place.run(&[&["checkout"], arguments, &[folder.path().to_str().unwrap()]].concat()).exits(0);
    listing(folder.path())
}

fn names(listing: &Listing) -> Vec<&str> {
    listing.keys().map(|path| path.to_str().unwrap()).collect()
}

/// Each change in the last session, as `update a.txt call_1`.
fn changes(place: &Place) -> Vec<String> {
    let trace = place.verified();
    let described = |changed: rollbook_trace::workspace::Changed| {
        let calls = changed.calls.iter().map(|call| trace.session().calls[call].call_id.as_str());
        let by: Vec<_> = calls.chain(changed.outside.then_some("outside")).collect();
        format!("{} {} {}", changed.change, changed.path, by.join("|"))
    };
    trace.file_changes().into_iter().map(described).collect()
}

/// Text that does not compress.
fn noise(seed: u64, bytes: usize) -> String {
    let mut rng = fastrand::Rng::with_seed(seed);
    (0..bytes).map(|_| rng.alphanumeric()).collect()
}
