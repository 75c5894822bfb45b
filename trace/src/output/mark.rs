//! Recognising an earlier output whose content does not show who wrote it, such as an answer in plain text.
//!
//! A mark holds the output's format and the hash of its content, so it stops counting once anyone changes the file.
//! It is kept in an extended attribute of the file, or in the store where the file system has none.

use std::fs::File;
use std::io::Write;
use std::path::{Path, PathBuf};

use rollbook_core::error::IoContext;
use rollbook_core::files;
use rollbook_core::os;

use super::OutputFormat;
use crate::{Digest, Store};

const ATTRIBUTE: &str = "user.rollbook.output";
const MAX_MARK_BYTES: usize = 128;

pub(super) fn text(format: OutputFormat, hash: Digest) -> String {
    let (name, _) = format.name_and_description();
    format!("{name} {hash}")
}

/// Returns whether the file system stored the mark.
pub(super) fn set(file: &File, mark: &str) -> bool {
    os::set_attribute(file, ATTRIBUTE, mark.as_bytes()).is_ok()
}

/// If this fails, the output is still complete, but a later command can replace it only with force.
pub(super) fn keep_in_store(store: &Store, target: &Path, mark: &str) {
    let path = path_in_store(store, target);
    let kept = files::create_folder(files::folder_of(&path));
    let write = |file: &mut File| file.write_all(mark.as_bytes()).doing("write", &path);
    if let Err(error) = kept.and_then(|()| files::replace(&path, write)) {
        tracing::debug!(%error, "an output was not marked");
    }
}

/// Whether `target` is still as Rollbook wrote it in this format.
pub(super) fn matches(target: &Path, format: OutputFormat, store: Option<&Store>) -> bool {
    let on_file = os::attribute(target, ATTRIBUTE, MAX_MARK_BYTES).ok();
    let in_store = store.and_then(|store| std::fs::read(path_in_store(store, target)).ok());
    let hash = || File::open(target).and_then(Digest::of_reader);
    let is_current = |mark: Vec<u8>| hash().is_ok_and(|hash| mark == text(format, hash).as_bytes());
    on_file.into_iter().chain(in_store).any(is_current)
}

fn path_in_store(store: &Store, target: &Path) -> PathBuf {
    store.output_marks().join(format!("{:.32}", Digest::of(target.as_os_str().as_encoded_bytes())))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_mark_in_the_store_counts_until_the_file_changes() {
        let folder = tempfile::tempdir().unwrap();
        let store = Store::new(folder.path().join("store"));
        let target = folder.path().join("answer.txt");
        std::fs::write(&target, "Done.").unwrap();
        assert!(!matches(&target, OutputFormat::Answer, Some(&store)));

        keep_in_store(&store, &target, &text(OutputFormat::Answer, Digest::of(b"Done.")));
        assert!(matches(&target, OutputFormat::Answer, Some(&store)));
        assert!(!matches(&target, OutputFormat::Original, Some(&store)));

        std::fs::write(&target, "Mine.").unwrap();
        assert!(!matches(&target, OutputFormat::Answer, Some(&store)));
    }
}
