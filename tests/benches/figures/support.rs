//! What the benchmarks share.

use std::ffi::OsStr;
use std::path::Path;
use std::process::{Command, Output, Stdio};
use std::time::{Duration, Instant};

pub(crate) const ROLLBOOK: &str = env!("CARGO_BIN_EXE_rollbook-under-test");

/// A command that runs in `folder`, and has that for its home.
pub(crate) fn command_in(folder: &Path, program: impl AsRef<OsStr>) -> Command {
    let mut command = Command::new(program);
    command.current_dir(folder).env("HOME", folder).env("ROLLBOOK_HOME", folder.join("home")).stdin(Stdio::null());
    command
}

/// Runs `command`, which must end with one of `statuses`.
pub(crate) fn timed(command: &mut Command, statuses: &[i32]) -> (Duration, Output) {
    let started = Instant::now();
    let output = command.output().unwrap_or_else(|error| panic!("cannot run {:?}: {error}", command.get_program()));
    let elapsed = started.elapsed();
    let ended_well = output.status.code().is_some_and(|code| statuses.contains(&code));
    assert!(ended_well, "{command:?}: {}", String::from_utf8_lossy(&output.stderr));
    (elapsed, output)
}

/// The bytes in a file, or in all the files below a folder.
pub(crate) fn size(path: &Path) -> u64 {
    match path.read_dir() {
        Ok(entries) => entries.flatten().map(|entry| size(&entry.path())).sum(),
        Err(_) => path.metadata().map_or(0, |metadata| metadata.len()),
    }
}

pub(crate) fn median(mut values: Vec<f64>) -> f64 {
    values.sort_by(f64::total_cmp);
    values[values.len() / 2]
}
