//! Claude Code's settings beat the environment, so a replay gives it `--settings` with the base URL and a dummy key.

use crate::launch::{DUMMY_KEY, Launch, Launcher, Replay, read_settings, section, write_settings};

pub(super) const LAUNCHER: Launcher = Launcher { vendor: Some("anthropic"), ..Launcher::new("claude", replay) };

fn replay(launch: &mut Launch, replay: &Replay<'_>) -> std::io::Result<()> {
    // Claude Code takes only one `--settings`, so the user's own is merged into ours.
    let mut settings = take_option(launch, "--settings")
        .map(|given| serde_json::from_str(&given).unwrap_or_else(|_| read_settings(&given)))
        .unwrap_or_default();
    let mut variables = section(&settings, "env");
    variables.insert("ANTHROPIC_BASE_URL".into(), launch.origin.as_str().into());
    variables.insert("ANTHROPIC_API_KEY".into(), DUMMY_KEY.into());
    settings.insert("env".into(), variables.into());
    let path = replay.folder.join("settings.json");
    write_settings(&path, settings)?;
    launch.words.splice(1..1, ["--settings".into(), path.into()]);
    Ok(())
}

/// Takes an option and its value out of the command.
fn take_option(launch: &mut Launch, name: &str) -> Option<String> {
    let joined = format!("{name}=");
    let at = launch.options().position(|word| word == name || word.starts_with(&joined))?;
    let end = if launch.words[at] == name { at + 2 } else { at + 1 };
    let value = launch.words.get(end - 1)?.to_str()?.trim_start_matches(&joined).to_owned();
    launch.words.drain(at..end);
    Some(value)
}
