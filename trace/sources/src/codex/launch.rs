//! Codex reads no base URL from the environment, so it is given a provider through `-c` options.

use std::ffi::OsString;
use std::io;

use rollbook_core::Thread;
use rollbook_core::event::ItemKind;
use rollbook_core::text::read_text;
use toml::{Table, Value};

use super::detect::own_folder;
use crate::launch::{Api, GivenUpstream, Launch, Launcher, Mode, Redirect, Standing, read_settings, text_at};

const OPENAI_KEY: &str = "OPENAI_API_KEY";
const OPENAI_URL: &str = "https://api.openai.com/v1";
const CHATGPT_HOST: &str = "chatgpt.com";
const OPENAI_HOSTS: [&str; 2] = ["api.openai.com", CHATGPT_HOST];
/// These settings stop what else would take Codex to the network, and change none of its requests.
const OFFLINE: [&str; 2] = ["check_for_update_on_startup=false", "analytics.enabled=false"];

pub(super) const LAUNCHER: Launcher = Launcher { vendor: Some("openai"), ..Launcher::new("codex", redirect) };

/// The provider that Codex would call if it were left alone.
#[derive(Debug, PartialEq, Eq)]
struct OwnProvider {
    base_url: Result<String, String>,
    /// Its name in `model_providers`, unless it is built in.
    table: Option<String>,
    key_variable: Option<String>,
}

fn redirect(launch: &mut Launch, redirect: &mut Redirect<'_>) -> io::Result<()> {
    match redirect.mode {
        Mode::Record(given) => record(launch, redirect, given),
        Mode::Replay(session) => {
            let url = redirect.url_for(Ok(OPENAI_URL.into()), Api::OPENAI, Standing::Selected);
            add_provider(launch, session.threads.values().any(talked_to_openai), &url, "", &OFFLINE);
        }
    }
    Ok(())
}

fn record(launch: &mut Launch, redirect: &mut Redirect<'_>, given: Option<&GivenUpstream<'_>>) {
    let own = match read_layers(launch) {
        Ok(layers) => provider_in(&layers, launch),
        Err(reason) => OwnProvider { base_url: Err(reason), table: None, key_variable: None },
    };
    let other = given.filter(|given| !own.base_url.as_deref().is_ok_and(given.is_at));
    let own_host = own.base_url.as_deref().ok().and_then(|url| url.split('/').nth(2));
    let host = other.map(|given| given.host).or(own_host).unwrap_or_default();
    let is_openai = OPENAI_HOSTS.contains(&host);
    let url = redirect.url_for(own.base_url.clone(), Api::OPENAI, Standing::Selected);
    // The user's table has the provider's headers, parameters and way to log in, so only its URL is replaced.
    if let Some(id) = own.table.as_ref().filter(|id| other.is_none() && !id.contains('.')) {
        let settings = [("base_url", url.as_str()), ("name", provider_name(is_openai))];
        return add_settings(
            launch,
            settings.map(|(key, value)| format!("model_providers.{id}.{key}={}", Value::from(value))),
        );
    }
    let key_variable = match own.key_variable.as_deref() {
        name if other.is_none() => name,
        // That variable then holds the key of the provider in the settings, which this upstream is not.
        Some(OPENAI_KEY) if is_openai && !own_host.is_some_and(|host| OPENAI_HOSTS.contains(&host)) => None,
        _ => Some(OPENAI_KEY),
    };
    let authentication = match key_variable.filter(|name| host != CHATGPT_HOST && launch.variable(name).is_some()) {
        Some(name) => format!(",env_key={}", Value::from(name)),
        None if is_openai || (other.is_none() && own.table.is_none()) => ",requires_openai_auth=true".into(),
        None => String::new(),
    };
    add_provider(launch, is_openai, &url, &authentication, &[]);
}

/// Whether Codex took the thread's provider for OpenAI.
fn talked_to_openai(thread: &Thread) -> bool {
    let provider = thread.settings.provider.as_deref().unwrap_or_default().to_lowercase();
    let is_remote_summary = |kind: &ItemKind| matches!(kind, ItemKind::Other(kind) if kind == "compaction");
    provider == "openai"
        || OPENAI_HOSTS.contains(&provider.as_str())
        || thread.items.iter().any(|entry| is_remote_summary(&entry.item.kind))
}

/// Codex asks a provider to compact only if that is named OpenAI.
fn provider_name(is_openai: bool) -> &'static str {
    if is_openai { "OpenAI" } else { "rollbook" }
}

/// Adds the options that make Rollbook the provider, with `more_keys` in its table, and then `settings`.
fn add_provider(launch: &mut Launch, is_openai: bool, url: &str, more_keys: &str, settings: &[&str]) {
    let table = format!(r#"{{name="{}",base_url="{url}",wire_api="responses"{more_keys}}}"#, provider_name(is_openai));
    let table = format!("model_providers.rollbook={table}");
    // This option would beat the provider that is named here.
    launch.take_option(&["--local-provider"]);
    let options = launch.options().count();
    let oss = launch.words[..options].iter().position(|word| word == "--oss");
    oss.map(|at| launch.words.remove(at));
    add_settings(launch, [r#"model_provider="rollbook""#, &table].iter().chain(settings).map(ToString::to_string));
}

fn add_settings(launch: &mut Launch, settings: impl IntoIterator<Item = String>) {
    let at = after_last_setting(launch);
    launch.words.splice(at..at, settings.into_iter().flat_map(|setting| ["-c".into(), OsString::from(setting)]));
}

/// Where settings go among Codex's arguments. Those after a subcommand replace all those before it.
fn after_last_setting(launch: &Launch) -> usize {
    let ends = launch.options().enumerate().filter_map(|(at, word)| match word {
        "-c" | "--config" => Some(at + 2),
        _ => (word.starts_with("--config=") || (word.starts_with("-c") && word.contains('='))).then_some(at + 1),
    });
    ends.last().unwrap_or(1).min(launch.words.len())
}

/// The settings that may name a provider, from the weakest to the strongest. Codex lets no project's do so.
fn read_layers(launch: &Launch) -> Result<Vec<Table>, String> {
    let home = own_folder(&launch.homes());
    let user = (!launch.options().any(|word| word == "--ignore-user-config")).then(|| home.join("config.toml"));
    let profile = launch.option(&["-p", "--profile"]).map(|name| home.join(format!("{name}.config.toml")));
    let mut layers = Vec::new();
    for file in ["/etc/codex/config.toml".into()].into_iter().chain(user).chain(profile) {
        let parsed = read_text(&file).unwrap_or_default().parse::<Table>();
        layers.push(parsed.map_err(|error| format!("{} cannot be read: {}", file.display(), error.message()))?);
    }
    layers.extend(overrides(launch));
    Ok(layers)
}

/// What each `-c KEY=VALUE` sets. A value that is not TOML is a string.
fn overrides(launch: &Launch) -> Vec<Table> {
    let words: Vec<_> = launch.options().collect();
    let settings = words.iter().enumerate().filter_map(|(at, word)| match *word {
        "-c" | "--config" => words.get(at + 1).copied(),
        _ => word.strip_prefix("--config=").or_else(|| word.strip_prefix("-c")),
    });
    let parse = |(key, value): (&str, &str)| {
        format!("{key}={value}").parse().or_else(|_| format!("{key}={}", Value::from(value.trim())).parse()).ok()
    };
    settings.filter_map(|setting| parse(setting.split_once('=')?)).collect()
}

fn provider_in(layers: &[Table], launch: &Launch) -> OwnProvider {
    let text = |path: &[&str]| {
        let in_layer = |layer: &Table| {
            let value = path[1..].iter().try_fold(layer.get(path[0])?, |parent, key| parent.get(key))?;
            value.as_str().map(String::from)
        };
        layers.iter().rev().find_map(in_layer)
    };
    // Older releases keep their profiles in the one file.
    let profile = launch.option(&["-p", "--profile"]).or_else(|| text(&["profile"]));
    let setting = |key: &str| profile.as_ref().and_then(|name| text(&["profiles", name, key])).or_else(|| text(&[key]));
    let is_local = launch.options().any(|word| word == "--oss");
    let id = if is_local { "oss".into() } else { setting("model_provider").unwrap_or("openai".into()) };
    if let Some(url) = text(&["model_providers", &id, "base_url"]) {
        return OwnProvider {
            base_url: Ok(url),
            key_variable: text(&["model_providers", &id, "env_key"]),
            table: Some(id),
        };
    }
    // Codex itself does not read this variable. It is for the key beside it, and must not get Codex's own login.
    let by_variable = || launch.variable(OPENAI_KEY).and(launch.variable("OPENAI_BASE_URL"));
    let base_url = match id.as_str() {
        "openai" => setting("openai_base_url").or_else(by_variable).map_or_else(|| default_url(launch), Ok),
        _ => Err(format!("its arguments or settings choose `{id}`, whose URL is not known")),
    };
    OwnProvider { base_url, table: None, key_variable: Some(OPENAI_KEY.into()) }
}

/// OpenAI's API takes a key, and ChatGPT's a login.
fn default_url(launch: &Launch) -> Result<String, String> {
    let login = read_settings(own_folder(&launch.homes()).join("auth.json"));
    let has_key = [OPENAI_KEY, "CODEX_API_KEY"].iter().any(|name| launch.variable(name).is_some());
    match login.get("tokens").filter(|tokens| tokens.is_object()) {
        _ if has_key || text_at(&login, &[OPENAI_KEY]).is_some() => Ok(OPENAI_URL.into()),
        Some(_) => Ok(format!("https://{CHATGPT_HOST}/backend-api/codex")),
        None => Err("it has no key, no login and no provider in its settings".into()),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_provider_is_the_one_that_the_settings_name_or_else_is_not_guessed() {
        let provider = |text: &str, words: &[&str]| {
            let words = words.iter().map(OsString::from).collect();
            let (variables, origin, cwd) = Default::default();
            let launch = Launch { words, variables, origin, inherited: |_| None, home: "/nonexistent".into(), cwd };
            provider_in(&[vec![text.parse().unwrap()], overrides(&launch)].concat(), &launch).base_url.ok()
        };
        let table = "model_providers.work = { base_url = 'http://work/v1', env_key = 'WORK_KEY' }\n";
        let work = Some("http://work/v1".to_owned());
        let chosen = format!("{table}model_provider = 'work'");
        assert_eq!(provider(table, &["codex", "exec", "Go."]), None);
        assert_eq!(provider(&chosen, &["codex"]), work);
        assert_eq!(provider(&format!("{table}profile = 'a'\nprofiles.a.model_provider = 'work'"), &["codex"]), work);
        assert_eq!(provider(table, &["codex", "-c", "model_provider=work"]), work);
        let moved = provider(&chosen, &["codex", "--config=model_providers.work.base_url=http://other/v1"]);
        assert_eq!(moved.as_deref(), Some("http://other/v1"));
        assert_eq!(provider("model_provider = 'ollama'", &["codex"]), None);
    }
}
