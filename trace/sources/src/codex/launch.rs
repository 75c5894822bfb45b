//! Codex reads no base URL from the environment, so it is given a provider through `-c` options.

use std::ffi::OsString;

use rollbook_core::Thread;
use rollbook_core::event::ItemKind;
use rollbook_core::text::read_text;

use crate::launch::{Launch, Launcher, OwnProvider, Recording, Replay};

const OPENAI_KEY: &str = "OPENAI_API_KEY";
const OPENAI_HOSTS: [&str; 2] = ["api.openai.com", "chatgpt.com"];
/// These settings stop what else would take Codex to the network, and change none of its requests.
const OFFLINE: [&str; 2] = ["check_for_update_on_startup=false", "analytics.enabled=false"];

pub(super) const LAUNCHER: Launcher =
    Launcher { vendor: Some("openai"), own_provider, record, ..Launcher::new("codex", replay) };

fn record(launch: &mut Launch, recording: &Recording<'_>) {
    let is_openai = OPENAI_HOSTS.contains(&recording.upstream_host);
    let key_variable = match recording.own_provider {
        OwnProvider::Named { key_variable, .. } if recording.is_own_upstream => key_variable.as_deref(),
        // That variable then holds the key of the provider in the settings, which this upstream is not.
        OwnProvider::Named { key_variable: Some(name), .. } if is_openai && name == OPENAI_KEY => None,
        _ => Some(OPENAI_KEY),
    };
    let takes_key = recording.upstream_host != "chatgpt.com";
    let authentication = match key_variable.filter(|name| takes_key && launch.variable(name).is_some()) {
        Some(name) => format!(",env_key={}", toml::Value::from(name)),
        None if is_openai => ",requires_openai_auth=true".into(),
        None => String::new(),
    };
    add_provider(launch, is_openai, &authentication, &[]);
}

fn replay(launch: &mut Launch, replay: &Replay<'_>) -> std::io::Result<()> {
    add_provider(launch, replay.session.threads.values().any(talked_to_openai), "", &OFFLINE);
    Ok(())
}

/// Whether Codex took the thread's provider for OpenAI.
fn talked_to_openai(thread: &Thread) -> bool {
    let provider = thread.settings.provider.as_deref().unwrap_or_default().to_lowercase();
    let is_remote_summary = |kind: &ItemKind| matches!(kind, ItemKind::Other(kind) if kind == "compaction");
    provider == "openai"
        || OPENAI_HOSTS.contains(&provider.as_str())
        || thread.items.iter().any(|entry| is_remote_summary(&entry.item.kind))
}

/// Adds the options that make Rollbook the provider, with `more_keys` in its table, and then `settings`.
///
/// Codex asks a provider to compact only if that is named OpenAI.
fn add_provider(launch: &mut Launch, is_openai: bool, more_keys: &str, settings: &[&str]) {
    let name = if is_openai { "OpenAI" } else { "rollbook" };
    let table = format!(r#"{{name="{name}",base_url="{}/v1",wire_api="responses"{more_keys}}}"#, launch.origin);
    let table = format!("model_providers.rollbook={table}");
    let settings = [r#"model_provider="rollbook""#, &table].into_iter().chain(settings.iter().copied());
    let at = after_last_setting(launch);
    launch.words.splice(at..at, settings.flat_map(|setting| ["-c", setting]).map(OsString::from));
}

/// Where settings go among Codex's arguments. Those after a subcommand replace all those before it.
fn after_last_setting(launch: &Launch) -> usize {
    let ends = launch.options().enumerate().filter_map(|(at, word)| match word {
        "-c" | "--config" => Some(at + 2),
        _ => (word.starts_with("--config=") || (word.starts_with("-c") && word.contains('='))).then_some(at + 1),
    });
    ends.last().unwrap_or(1).min(launch.words.len())
}

fn own_provider(launch: &Launch) -> OwnProvider {
    provider_in(&read_text(&launch.folder("CODEX_HOME", ".codex").join("config.toml")).unwrap_or_default(), launch)
}

/// The provider that the settings in `text` name, unless the command's options choose another.
fn provider_in(text: &str, launch: &Launch) -> OwnProvider {
    let chooses = |word: &str| {
        let setting = word.trim_start_matches("--config=").trim_start_matches("-c");
        ["-p", "--oss"].contains(&word)
            || word.starts_with("--profile")
            || ["model_provider", "openai_base_url", "profile="].iter().any(|key| setting.starts_with(key))
    };
    let Some(settings) = text.parse::<toml::Table>().ok().filter(|_| !launch.options().any(chooses)) else {
        return OwnProvider::Unknown;
    };
    let profile = settings.get("profile").and_then(|name| settings.get("profiles")?.get(name.as_str()?));
    let setting = |key: &str| profile.and_then(|profile| profile.get(key)).or(settings.get(key))?.as_str();
    let id = setting("model_provider").unwrap_or("openai");
    let entry = |key: &str| settings.get("model_providers")?.get(id)?.get(key)?.as_str();
    match (entry("base_url"), id, setting("openai_base_url")) {
        (Some(url), ..) => OwnProvider::Named { base_url: url.into(), key_variable: entry("env_key").map(Into::into) },
        (None, "openai", Some(url)) => {
            OwnProvider::Named { base_url: url.into(), key_variable: Some(OPENAI_KEY.into()) }
        }
        (None, "openai", None) => OwnProvider::Default,
        (None, ..) => OwnProvider::Unknown,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_provider_is_the_one_that_the_settings_name_or_else_is_not_guessed() {
        let provider = |text, words: &[&str]| {
            let words = words.iter().map(OsString::from).collect();
            let (variables, origin, home, cwd) = Default::default();
            provider_in(text, &Launch { words, variables, origin, inherited: |_| None, home, cwd })
        };
        let table = "model_providers.work = { base_url = 'http://127.0.0.1:1/v1', env_key = 'WORK_KEY' }\n";
        let work =
            OwnProvider::Named { base_url: "http://127.0.0.1:1/v1".into(), key_variable: Some("WORK_KEY".into()) };
        let chosen = format!("{table}model_provider = 'work'");
        let by_profile = format!("{table}profile = 'a'\nprofiles.a.model_provider = 'work'");
        assert_eq!(provider(table, &["codex", "exec", "Go."]), OwnProvider::Default);
        assert_eq!(provider(&chosen, &["codex"]), work);
        assert_eq!(provider(&by_profile, &["codex"]), work);
        assert_eq!(provider(table, &["codex", "-c", "model_provider=work"]), OwnProvider::Unknown);
        assert_eq!(provider("model_provider = 'ollama'", &["codex"]), OwnProvider::Unknown);
    }
}
