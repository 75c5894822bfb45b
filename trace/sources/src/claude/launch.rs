//! The `env` of Claude Code's settings beats the environment, and `--settings` beats the user's and the project's.

use std::io;
use std::path::{Path, PathBuf};

use rollbook_core::files::entries_or_none;
use rollbook_core::json::Object;
use rollbook_core::os::{self, RealPath};
use rollbook_core::text::read_text;

use super::detect::{FOLDER_VARIABLE, own_folder};
use crate::launch::{
    Api, DUMMY_KEY, JsonObject, Launch, Launcher, Redirect, Standing, merge, section, section_mut, text_at,
    write_settings,
};

const BASE_URL: &str = "ANTHROPIC_BASE_URL";
/// Each of these sends the requests to a cloud's own API, whatever the base URL.
pub(super) const CLOUDS: [&str; 6] = [
    "CLAUDE_CODE_USE_BEDROCK",
    "CLAUDE_CODE_USE_VERTEX",
    "CLAUDE_CODE_USE_FOUNDRY",
    "CLAUDE_CODE_USE_MANTLE",
    "CLAUDE_CODE_USE_ANTHROPIC_AWS",
    "CLAUDE_CODE_USE_ANTHROPIC_GOOGLE_CLOUD",
];
const SOCKET: &str = "ANTHROPIC_UNIX_SOCKET";
const LOCAL_SETTINGS: &str = ".claude/settings.local.json";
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
    let mut own = state_variables(launch, redirect)?;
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
        ("user", Some(own_folder(&launch.homes()).join("settings.json"))),
        ("project", Some(launch.cwd.join(".claude/settings.json"))),
        ("local", Some(launch.cwd.join(LOCAL_SETTINGS))),
        ("local", own_repository(launch).map(|root| root.join(LOCAL_SETTINGS))),
    ];
    let is_read = |source: &str| sources.as_ref().is_none_or(|list| list.split(',').any(|it| it.trim() == source));
    files.into_iter().filter(|(source, _)| is_read(source)).filter_map(|(_, file)| file).collect()
}

/// The `env` of its file of state, which any settings beat. The rest of that file may hold any text, and is not decoded.
fn state_variables(launch: &Launch, redirect: &Redirect<'_>) -> io::Result<JsonObject> {
    let file = launch.homes().folder(FOLDER_VARIABLE, "").join(".claude.json");
    let only_env = |text: &str| Object::parse(text.as_bytes()).map(|state| state.only(&["env"]));
    let text = read_text(&file).map(|text| only_env(&text).unwrap_or(text));
    Ok(section(&redirect.parse(&file, text)?, "env"))
}

/// The main working tree of the repository, whose local settings hold in each of its folders and linked trees.
///
/// Claude Code passes over one that is the home, or that belongs to someone else.
fn own_repository(launch: &Launch) -> Option<PathBuf> {
    let top = launch.cwd.ancestors().find(|folder| folder.join(".git").exists())?;
    let root = main_tree(top).unwrap_or_else(|| top.into());
    let is_own = |name: &&str| root.join(name).symlink_metadata().ok().is_none_or(|it| os::is_owner_of(&it));
    let is_home = launch.home.real_path().is_ok_and(|home| home == root);
    (!is_home && [".", ".git", ".claude"].iter().all(is_own)).then_some(root)
}

/// The working tree that `top` is linked to, if it was made by `git worktree`.
fn main_tree(top: &Path) -> Option<PathBuf> {
    let link = read_text(&top.join(".git")).ok()?;
    let own = top.join(link.strip_prefix("gitdir:")?.trim());
    let common = own.join(read_text(&own.join("commondir")).ok()?.trim()).real_path().ok()?;
    Some(if common.ends_with(".git") { common.parent()?.into() } else { common })
}

/// An administrator's settings beat every argument.
fn refuse_managed_provider(redirect: &Redirect<'_>) -> io::Result<()> {
    let drop_ins = |file: &Path| entries_or_none(&file.with_extension("d"));
    let files = MANAGED.iter().map(PathBuf::from).flat_map(|file| drop_ins(&file).into_iter().chain([file]));
    for file in files.filter(|file| file.extension().is_some_and(|it| it == "json")) {
        if text_at(&redirect.read(&file)?, &["env", BASE_URL]).is_some() {
            let file = file.display();
            return Err(io::Error::other(format!("{file} sets {BASE_URL}, and nothing overrides that file")));
        }
    }
    Ok(())
}
