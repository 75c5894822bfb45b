//! Running a user's command as the client of a server or a proxy.

use std::ffi::{OsStr, OsString};
use std::path::Path;
use std::process::ExitStatus;

use rustix::process::{Pid, Signal};
use tokio::process::Command;

use crate::App;
use crate::failure::{Failure, Result};
use crate::signals::Signals;
use crate::view::{Line, WARN};

pub(in crate::command) const OPENAI_URL: &str = "OPENAI_BASE_URL";
pub(in crate::command) const ANTHROPIC_URL: &str = "ANTHROPIC_BASE_URL";

/// The variables that the official SDKs take their base URLs from, with the values that lead to `origin`.
pub(in crate::command) fn base_urls(origin: &str) -> [(&'static str, String); 2] {
    [(OPENAI_URL, format!("{origin}/v1")), (ANTHROPIC_URL, origin.into())]
}

pub(in crate::command) fn is_set(variable: &str) -> bool {
    std::env::var_os(variable).is_some_and(|value| !value.is_empty())
}

/// What Codex is told of its provider. It reads no base URL from the environment.
pub(in crate::command) struct CodexProvider {
    /// Whether it is to be taken for OpenAI, which alone is asked to compact.
    pub(in crate::command) is_openai: bool,
    /// More keys of the provider's table, each after a comma.
    pub(in crate::command) more: &'static str,
    /// Other settings.
    pub(in crate::command) settings: &'static [&'static str],
}

/// The name of the program that `words` run.
pub(in crate::command) fn program(words: &[OsString]) -> Option<&str> {
    Path::new(words.first()?).file_stem()?.to_str()
}

/// `words` as a command whose `variables` lead to `origin`.
pub(in crate::command) fn command(
    words: &[OsString],
    origin: &str,
    variables: &[&str],
    codex: &CodexProvider,
) -> Command {
    let mut words = words.to_vec();
    if program(&words) == Some("codex") {
        let name = if codex.is_openai { "OpenAI" } else { "rollbook" };
        let table = format!(r#"{{name="{name}",base_url="{origin}/v1",wire_api="responses"{}}}"#, codex.more);
        let table = format!("model_providers.rollbook={table}");
        let settings = [r#"model_provider="rollbook""#, &table].into_iter().chain(codex.settings.iter().copied());
        let at = after_last_setting(&words);
        words.splice(at..at, settings.flat_map(|setting| ["-c", setting]).map(OsString::from));
    }
    let mut command = Command::new(words.first().map_or(OsStr::new(""), OsString::as_os_str));
    command.args(words.iter().skip(1)).env("ROLLBOOK_BASE_URL", format!("{origin}/v1"));
    command.envs(base_urls(origin).into_iter().filter(|(name, _)| variables.contains(name)));
    if variables.contains(&OPENAI_URL) {
        // The name that older SDKs and some frameworks read.
        command.env("OPENAI_API_BASE", format!("{origin}/v1"));
    }
    // An HTTP proxy elsewhere cannot reach this machine's loopback.
    let direct =
        ["no_proxy", "NO_PROXY"].into_iter().filter_map(|name| std::env::var(name).ok()).find(|it| !it.is_empty());
    let direct = match direct {
        Some(all) if all == "*" => all,
        Some(some) => format!("{some},127.0.0.1"),
        None => "127.0.0.1".into(),
    };
    command.env("no_proxy", &direct).env("NO_PROXY", &direct);
    command
}

/// Where settings go among Codex's arguments. Those after a subcommand replace all those before it.
fn after_last_setting(words: &[OsString]) -> usize {
    let options = words.iter().map(|word| word.to_str().unwrap_or_default()).take_while(|word| *word != "--");
    let ends = options.enumerate().filter_map(|(at, word)| match word {
        "-c" | "--config" => Some(at + 2),
        _ => (word.starts_with("--config=") || (word.starts_with("-c") && word.contains('='))).then_some(at + 1),
    });
    ends.last().unwrap_or(1).min(words.len())
}

/// Runs `command` to its end, passing signals on, and says whether it succeeded.
pub(in crate::command) async fn run(app: &mut App, mut command: Command) -> Result<bool> {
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
