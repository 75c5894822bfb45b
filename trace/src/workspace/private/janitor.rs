//! A shell that outlives a killed process, and deletes its private copies of files that did not change.

use std::io;
use std::path::Path;
use std::process::{Child, Command, Stdio};

use rollbook_core::os;

/// The script's input ends when the process that started it dies. The pause lets that process's commands die too. A
/// copy that the script cannot compare stays for the next sweep.
const SCRIPT: &str = r#"
read -r _
sleep 0.05
rm -f draft
while read -r copy _ _ _ kind path; do
    [ "$kind" = file ] && [ -f "$copy" ] && [ -f "$1/$path" ] && [ ! -L "$1/$path" ] &&
        cmp -s "$copy" "$1/$path" && rm -f "$copy"
done < index
"#;

/// Dropping it kills the shell before the shell has deleted anything.
pub(super) struct Janitor(Child);

impl Janitor {
    /// `folder` has the copies, and `root` is the working folder.
    pub(super) fn start(folder: &Path, root: &Path) -> io::Result<Self> {
        let mut shell = Command::new(os::shell());
        shell.args(["-c", SCRIPT, "private-copies"]).arg(root).current_dir(folder);
        shell.env_clear().env("PATH", "/usr/bin:/bin:/run/current-system/sw/bin");
        // In a group of its own, it does not get the signals that a terminal or `timeout` sends to this process.
        os::detach_from_terminal(&mut shell).stdin(Stdio::piped()).stdout(Stdio::null()).stderr(Stdio::null());
        shell.spawn().map(Self)
    }
}

impl Drop for Janitor {
    fn drop(&mut self) {
        let _ = self.0.kill().and_then(|()| self.0.wait());
    }
}
