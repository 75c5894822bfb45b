//! The agent beside Codex, on a real disk. The benchmark is `racing.py`. It needs root, and Codex's binary in `CODEX`.

use std::path::Path;
use std::process::{Command, ExitCode};

use crate::support::ROLLBOOK;

pub(crate) fn run() -> ExitCode {
    let codex = std::env::var_os("CODEX").expect("CODEX names the native binary of Codex");
    let script = Path::new(env!("CARGO_MANIFEST_DIR")).join("benches/figures/racing.py");
    let mut race = Command::new("unshare");
    // The system's temporary folder is often in memory, where a sync costs nothing.
    race.args(["--net", "python3"]).arg(script).arg(ROLLBOOK).arg(codex).arg(env!("CARGO_TARGET_TMPDIR"));
    if race.status().expect("unshare runs").success() { ExitCode::SUCCESS } else { ExitCode::FAILURE }
}
