//! The `env` of Claude Code's settings beats the environment, and `--settings` beats the user's and the project's.

use std::io;
use std::path::{Path, PathBuf};

use crate::launch::{
    Api, DUMMY_KEY, JsonObject, Launch, Launcher, Redirect, Standing, merge, section, section_mut, text_at,
    write_settings,
};

const BASE_URL: &str = "ANTHROPIC_BASE_URL";
/// Each of these sends the requests to a cloud's own API, whatever the base URL.
const CLOUDS: [&str; 6] = [
    "CLAUDE_CODE_USE_BEDROCK",
    "CLAUDE_CODE_USE_VERTEX",
    "CLAUDE_CODE_USE_FOUNDRY",
    "CLAUDE_CODE_USE_MANTLE",
    "CLAUDE_CODE_USE_ANTHROPIC_AWS",
    "CLAUDE_CODE_USE_ANTHROPIC_GOOGLE_CLOUD",
];
const SOCKET: &str = "ANTHROPIC_UNIX_SOCKET";
const MANAGED: [&str; 2] =
    ["/etc/claude-code/managed-settings.json", "/Library/Application Support/ClaudeCode/managed-settings.json"];

pub(super) const LAUNCHER: Launcher = Launcher { vendor: Some("anthropic"), ..Launcher::new("claude", redirect) };

fn redirect(launch: &mut Launch, redirect: &mut Redirect<'_>) -> io::Result<()> {
    refuse_managed_provider(redirect)?;
    // Claude Code takes only one `--settings`, so the user's own is merged into ours.
    let mut given = match launch.take_option(&["--settings"]) {
        Some(json) if json.trim_start().starts_with('{') => redirect.parse(Path::new("--settings"), Ok(json))?,
        Some(path) => redirect.read(&launch.cwd.join(path))?,
        None => JsonObject::new(),
    };
    let mut own = JsonObject::new();
    for file in settings_files(launch) {
        own = merge(own, section(&redirect.read(&file)?, "env"));
    }
    let own = merge(own, section(&given, "env"));
    let variable = |name: &str| match own.get(name) {
        Some(value) if !value.is_string() => Some(value.to_string()),
        Some(_) => text_at(&own, &[name]),
        None => launch.variable(name),
    };
    let is_on = |name: &&str| variable(name).is_some_and(|value| !["0", "false"].contains(&value.as_str()));
    let detours: Vec<_> = CLOUDS.into_iter().chain([SOCKET]).filter(is_on).collect();
    let base_url = match detours.first() {
        Some(name) => Err(format!("{name} is set, and only the Messages API at a URL can be recorded")),
        None => Ok(variable(BASE_URL).unwrap_or_else(|| "https://api.anthropic.com".into())),
    };
    let url = redirect.url_for(base_url, Api::ANTHROPIC, Standing::Selected);

    let mut ours = vec![(BASE_URL, url.clone())];
    ours.extend(detours.iter().map(|name| (*name, String::new())));
    // With this it says what each request is for.
    ours.push(("CLAUDE_CODE_GATEWAY_HINT_HEADERS", "1".into()));
    if redirect.is_replay() {
        ours.push(("ANTHROPIC_API_KEY", DUMMY_KEY.into()));
    }
    // An HTTP proxy in the settings would otherwise get the requests for Rollbook.
    if own.keys().any(|name| name.to_ascii_lowercase().ends_with("_proxy")) {
        let direct = variable("no_proxy").or_else(|| variable("NO_PROXY")).map(|hosts| hosts + ",").unwrap_or_default();
        ours.extend(["no_proxy", "NO_PROXY"].map(|name| (name, format!("{direct}127.0.0.1"))));
    }
    section_mut(&mut given, &["env"]).extend(ours.into_iter().map(|(name, value)| (name.into(), value.into())));
    let path = redirect.folder.join("settings.json");
    write_settings(&path, given)?;
    launch.set(BASE_URL, url);
    launch.words.splice(1..1, ["--settings".into(), path.into()]);
    Ok(())
}

/// The files whose `env` applies, from the weakest to the strongest.
fn settings_files(launch: &Launch) -> Vec<PathBuf> {
    let sources = launch.option(&["--setting-sources"]);
    let files = [
        ("user", launch.folder("CLAUDE_CONFIG_DIR", ".claude").join("settings.json")),
        ("project", launch.cwd.join(".claude/settings.json")),
        ("local", launch.cwd.join(".claude/settings.local.json")),
    ];
    let is_read = |source: &str| sources.as_ref().is_none_or(|list| list.split(',').any(|it| it.trim() == source));
    files.into_iter().filter(|(source, _)| is_read(source)).map(|(_, file)| file).collect()
}

/// An administrator's settings beat every argument.
fn refuse_managed_provider(redirect: &Redirect<'_>) -> io::Result<()> {
    for file in MANAGED {
        if text_at(&redirect.read(Path::new(file))?, &["env", BASE_URL]).is_some() {
            return Err(io::Error::other(format!("{file} sets {BASE_URL}, and nothing overrides that file")));
        }
    }
    Ok(())
}
