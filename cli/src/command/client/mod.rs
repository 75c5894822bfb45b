//! Running a user's command as the client of a server or a proxy.

pub(super) mod agents;
pub(super) mod codex;
pub(super) mod keys;
#[cfg(target_os = "linux")]
mod namespace;
pub(super) mod network;
pub(super) mod vendors;

use std::collections::BTreeMap;
use std::ffi::{OsStr, OsString};
use std::path::Path;
use std::process::ExitStatus;

use rollbook_report::text::{Line, WARN};
use rustix::process::{Pid, Signal};
use tokio::process::Command;

use self::codex::CodexProvider;
use self::vendors::{VendorSetup, variable};
use crate::App;
use crate::failure::{Failure, Result};
use crate::signals::Signals;

/// The name of the program that `words` run.
pub(super) fn program(words: &[OsString]) -> Option<&str> {
    Path::new(words.first()?).file_stem()?.to_str()
}

/// A user's command, with the variables that are set for it.
pub(super) struct Client {
    words: Vec<OsString>,
    variables: BTreeMap<String, OsString>,
}

impl Client {
    /// `words` as a command whose clients of `vendors` call `origin`.
    pub(super) fn new(words: &[OsString], origin: &str, vendors: &[&VendorSetup], codex: &CodexProvider) -> Self {
        let mut client = Self { words: words.to_vec(), variables: BTreeMap::new() };
        if program(words) == Some("codex") {
            codex.add_to(&mut client.words, origin);
        }
        client.set("ROLLBOOK_BASE_URL", format!("{origin}/v1"));
        for setup in vendors {
            setup.url_variables.iter().for_each(|name| client.set(name, setup.base_url(origin)));
        }
        // An HTTP proxy elsewhere cannot reach this machine's loopback.
        client.add_to_no_proxy("127.0.0.1");
        client
    }

    fn set(&mut self, name: &str, value: impl Into<OsString>) {
        self.variables.insert(name.to_owned(), value.into());
    }

    fn add_to_no_proxy(&mut self, hosts: &str) {
        let earlier = self.variables.get("no_proxy").map(|value| value.to_string_lossy().into_owned());
        let direct = match earlier.or_else(|| variable("no_proxy")).or_else(|| variable("NO_PROXY")) {
            Some(all) if all == "*" => all,
            Some(some) => format!("{some},{hosts}"),
            None => hosts.into(),
        };
        self.set("no_proxy", &direct);
        self.set("NO_PROXY", direct);
    }

    pub(super) fn command(&self) -> Command {
        let mut command = Command::new(self.words.first().map_or(OsStr::new(""), OsString::as_os_str));
        command.args(self.words.iter().skip(1)).envs(&self.variables);
        command
    }
}

/// Runs `command` to its end, passing signals on, and says whether it succeeded.
pub(super) async fn run(app: &mut App, mut command: Command) -> Result<bool> {
    let name = command.as_std().get_program().to_string_lossy().into_owned();
    let failed = |cause| Failure::new(format!("cannot run {name}: {cause}"));
    let mut signals = Signals::listen()?;
    let mut child =
        command.spawn().map_err(|cause| failed(cause).hint("put the command and its arguments after `--`"))?;
    let status: ExitStatus = loop {
        tokio::select! {
            status = child.wait() => break status.map_err(failed)?,
            signal = signals.next() => {
                let pid = child.id().and_then(|id| Pid::from_raw(id.try_into().ok()?));
                if let Some(pid) = pid.filter(|_| !came_from_the_keyboard(signal)) {
                    let _ = rustix::process::kill_process(pid, signal);
                }
            }
        }
    };
    if !status.success() {
        app.err.line(Line::styled(WARN, "The command failed").text(format!(": {name} ended with {status}")));
    }
    Ok(status.success())
}

/// A terminal signals its whole foreground group, so the command has it already. A second one would often kill it.
fn came_from_the_keyboard(signal: Signal) -> bool {
    let foreground = || rustix::termios::tcgetpgrp(std::fs::File::open("/dev/tty").ok()?).ok();
    [Signal::INT, Signal::QUIT].contains(&signal) && foreground() == Some(rustix::process::getpgrp())
}
