//! Running a user's command as the client of a server or a proxy.

pub(super) mod keys;
#[cfg(target_os = "linux")]
mod namespace;
pub(super) mod network;
pub(super) mod vendors;

use std::collections::BTreeMap;
use std::ffi::{OsStr, OsString};
use std::process::ExitStatus;

use rollbook_core::os;
use rollbook_report::text::{Line, WARN};
use rollbook_sources::launch::{Launch, Mode, Redirect};
use rollbook_trace::{Session, TemporaryFolder};
use tokio::process::{Child, Command};

use self::vendors::VendorSetup;
pub(super) use self::vendors::variable;
use crate::App;
use crate::failure::{Failure, Result};
use crate::signals::{self, Signals};

/// The command `words`, to be pointed at Rollbook at `origin`.
pub(super) fn launch(words: &[OsString], origin: &str) -> Launch {
    let mut launch = Launch {
        words: words.to_vec(),
        variables: BTreeMap::new(),
        origin: origin.into(),
        inherited: variable,
        home: std::env::home_dir().unwrap_or("/".into()),
        cwd: std::env::current_dir().unwrap_or_default(),
    };
    launch.set("ROLLBOOK_BASE_URL", format!("{origin}/v1"));
    // An HTTP proxy elsewhere cannot reach this machine's loopback.
    add_to_no_proxy(&mut launch, "127.0.0.1");
    launch
}

/// Sets the variables that make the SDKs of `vendors` call Rollbook.
pub(super) fn redirect_sdks(launch: &mut Launch, vendors: &[&VendorSetup]) {
    for setup in vendors {
        setup.url_variables.iter().for_each(|name| launch.set(name, setup.base_url(&launch.origin)));
    }
}

/// Makes an agent whose own settings name a provider call the replay of `session`. The folder that this returns must
/// last as long as the command runs.
pub(super) fn redirect_agent(launch: &mut Launch, session: &Session) -> Result<Option<TemporaryFolder>> {
    if launch.launchers().is_empty() {
        return Ok(None);
    }
    let folder = settings_folder()?;
    run_launchers(launch, &mut Redirect::new(Mode::Replay(session), &launch.origin.clone(), folder.path()))?;
    Ok(Some(folder))
}

/// A folder for an agent's settings. Its path may reach the model, so it is named alike in a recording and a replay.
pub(super) fn settings_folder() -> Result<TemporaryFolder> {
    Ok(TemporaryFolder::new("replay")?)
}

pub(super) fn run_launchers(launch: &mut Launch, redirect: &mut Redirect<'_>) -> Result<()> {
    for (agent, launcher) in launch.launchers() {
        let failure = |cause| Failure::new(format!("cannot point {} at Rollbook: {cause}", agent.title));
        (launcher.redirect)(launch, redirect).map_err(failure)?;
    }
    Ok(())
}

fn add_to_no_proxy(launch: &mut Launch, hosts: &str) {
    let earlier = launch.variables.get("no_proxy").map(|value| value.to_string_lossy().into_owned());
    let direct = match earlier.or_else(|| variable("no_proxy")).or_else(|| variable("NO_PROXY")) {
        Some(all) if all == "*" => all,
        Some(some) => format!("{some},{hosts}"),
        None => hosts.into(),
    };
    launch.set("no_proxy", &direct);
    launch.set("NO_PROXY", direct);
}

pub(super) fn command(launch: &Launch) -> Command {
    let mut command = Command::new(os::program(launch.words.first().map_or(OsStr::new(""), OsString::as_os_str)));
    command.args(launch.words.iter().skip(1)).envs(&launch.variables);
    command
}

/// Runs `command` to its end, passing signals on, and says whether it succeeded.
pub(super) async fn run(app: &mut App, command: &mut Command) -> Result<bool> {
    run_by(app, command, |command| Ok(command.spawn())).await
}

/// The same, for a command that `spawn` starts.
pub(super) async fn run_by(
    app: &mut App,
    command: &mut Command,
    spawn: impl FnOnce(&mut Command) -> Result<std::io::Result<Child>>,
) -> Result<bool> {
    let name = command.as_std().get_program().to_string_lossy().into_owned();
    let failed = |cause| Failure::new(format!("cannot run {name}: {cause}"));
    let mut signals = Signals::listen()?;
    let mut child =
        spawn(command)?.map_err(|cause| failed(cause).hint("put the command and its arguments after `--`"))?;
    let status: ExitStatus = loop {
        tokio::select! {
            status = child.wait() => break status.map_err(failed)?,
            signal = signals.next() => signals::pass_on(signal, &child),
        }
    };
    if !status.success() {
        app.err.line(Line::styled(WARN, "The command failed").text(format!(": {name} ended with {status}")));
    }
    Ok(status.success())
}
