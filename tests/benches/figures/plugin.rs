//! The pytest plugin beside pytest-recording. The benchmark is `plugin.py`, which needs the Python that `.ci/tools` sets
//! up, or in `ROLLBOOK_PYTHON` another that has openai, pytest and pytest-recording.

use std::path::{Path, PathBuf};
use std::process::{Command, ExitCode};

use crate::support::ROLLBOOK;

pub(crate) fn run() -> ExitCode {
    let here = Path::new(env!("CARGO_MANIFEST_DIR"));
    let usual = || here.join("../target/ci-tools/python/bin/python");
    let python = std::env::var_os("ROLLBOOK_PYTHON").map_or_else(usual, PathBuf::from);
    match Command::new(&python).arg(here.join("benches/figures/plugin.py")).arg(ROLLBOOK).status() {
        Ok(status) if status.success() => ExitCode::SUCCESS,
        Ok(_) => ExitCode::FAILURE,
        Err(error) => {
            eprintln!("Cannot run {}: {error}. Run .ci/tools, or set ROLLBOOK_PYTHON.", python.display());
            ExitCode::FAILURE
        }
    }
}
