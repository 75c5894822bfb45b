//! Leading an agent to a replay when its own settings name a provider, and so would beat the environment.
//!
//! The user's settings are only read. What replaces them is in a temporary folder.
//!
//! | Program | Gets |
//! | --- | --- |
//! | `claude` | `--settings`, with the base URL and a dummy key in `env` |
//! | `copilot` | `COPILOT_PROVIDER_BASE_URL` and `COPILOT_OFFLINE` |
//! | `gemini` | A dummy `GEMINI_API_KEY` |
//! | `opencode` | `OPENCODE_CONFIG_CONTENT`, with a base URL for each provider |
//! | `pi` | A `PI_CODING_AGENT_DIR` of links to the user's own, with another `models.json` |
//! | `qwen` | A `QWEN_CODE_SYSTEM_SETTINGS_PATH` with another `modelProviders` |

use std::ffi::OsString;
use std::path::{Path, PathBuf};

use rollbook_trace::TemporaryFolder;
use serde_json::{Map, Value, json};

use super::keys::DUMMY_KEY;
use super::vendors::variable;
use super::{Client, program};
use crate::failure::{Failure, Result};

/// Makes `client` call `origin`. The folder that this returns must last as long as the command runs.
pub(in crate::command) fn redirect(client: &mut Client, origin: &str) -> Result<Option<TemporaryFolder>> {
    let name = program(&client.words).unwrap_or_default().to_owned();
    if name == "copilot" || variable("COPILOT_PROVIDER_BASE_URL").is_some() {
        let api = variable("COPILOT_PROVIDER_TYPE").unwrap_or_default();
        client.set("COPILOT_PROVIDER_BASE_URL", base_url(origin, &api));
        client.set("COPILOT_PROVIDER_API_KEY", DUMMY_KEY);
        client.set("COPILOT_OFFLINE", "true");
    }
    let with_files = match name.as_str() {
        "claude" => claude,
        "pi" => pi,
        "qwen" => qwen,
        "gemini" => {
            client.set("GEMINI_API_KEY", DUMMY_KEY);
            return Ok(None);
        }
        "opencode" => {
            opencode(client, origin);
            return Ok(None);
        }
        _ => return Ok(None),
    };
    let folder = TemporaryFolder::new("replay")?;
    with_files(client, origin, folder.path()).map_err(|cause| Failure::io("write in", folder.path(), &cause))?;
    Ok(Some(folder))
}

/// The base URL for a client of the API that has this name. Anthropic's SDKs add the version themselves.
fn base_url(origin: &str, api: &str) -> String {
    if api.contains("anthropic") { origin.into() } else { format!("{origin}/v1") }
}

fn in_home(path: &str) -> PathBuf {
    dirs::home_dir().unwrap_or_default().join(path)
}

/// A settings file that is absent or cannot be parsed names no provider that could be replaced.
fn read_object(path: impl AsRef<Path>) -> Map<String, Value> {
    let text = std::fs::read_to_string(path).unwrap_or_default();
    let code: Vec<_> =
        text.trim_start_matches('\u{feff}').lines().filter(|line| !line.trim_start().starts_with("//")).collect();
    serde_json::from_str(&code.join("\n")).unwrap_or_default()
}

fn member(object: &Map<String, Value>, name: &str) -> Map<String, Value> {
    object.get(name).and_then(Value::as_object).cloned().unwrap_or_default()
}

fn write_object(path: &Path, object: Map<String, Value>) -> std::io::Result<()> {
    std::fs::write(path, Value::Object(object).to_string())
}

/// Claude Code takes one `--settings`, so the user's own is merged into ours.
fn claude(client: &mut Client, origin: &str, folder: &Path) -> std::io::Result<()> {
    let mut settings = take_option(&mut client.words, "--settings")
        .map(|given| serde_json::from_str(&given).unwrap_or_else(|_| read_object(&given)))
        .unwrap_or_default();
    let mut variables = member(&settings, "env");
    variables.insert("ANTHROPIC_BASE_URL".into(), origin.into());
    variables.insert("ANTHROPIC_API_KEY".into(), DUMMY_KEY.into());
    settings.insert("env".into(), variables.into());
    let path = folder.join("settings.json");
    write_object(&path, settings)?;
    client.words.splice(1..1, ["--settings".into(), path.into()]);
    Ok(())
}

/// Takes an option and its value out of `words`.
fn take_option(words: &mut Vec<OsString>, name: &str) -> Option<String> {
    let joined = format!("{name}=");
    let options = words.iter().map(|word| word.to_str().unwrap_or_default()).take_while(|word| *word != "--");
    let at = options.into_iter().position(|word| word == name || word.starts_with(&joined))?;
    let end = if words[at] == name { at + 2 } else { at + 1 };
    let value = words.get(end - 1)?.to_str()?.trim_start_matches(&joined).to_owned();
    words.drain(at..end);
    Some(value)
}

fn pi(client: &mut Client, origin: &str, folder: &Path) -> std::io::Result<()> {
    const MODELS: &str = "models.json";
    let own = std::path::absolute(variable("PI_CODING_AGENT_DIR").map_or_else(|| in_home(".pi/agent"), PathBuf::from))?;
    for entry in own.read_dir().into_iter().flatten().flatten().filter(|entry| entry.file_name() != MODELS) {
        std::os::unix::fs::symlink(entry.path(), folder.join(entry.file_name()))?;
    }
    let mut models = read_object(own.join(MODELS));
    let mut providers = member(&models, "providers");
    for built_in in ["anthropic", "openai"] {
        providers.entry(built_in).or_insert_with(|| json!({}));
    }
    for (id, provider) in providers.iter_mut().filter(|(_, provider)| provider.is_object()) {
        let api = provider["api"].as_str().unwrap_or(id).to_owned();
        provider["baseUrl"] = base_url(origin, &api).into();
        if let Some(key) = provider.get_mut("apiKey") {
            *key = DUMMY_KEY.into();
        }
        let listed = provider.get_mut("models").and_then(Value::as_array_mut).into_iter().flatten();
        for model in listed.filter(|model| model.get("baseUrl").is_some()) {
            model["baseUrl"] = base_url(origin, model["api"].as_str().unwrap_or(&api)).into();
        }
    }
    models.insert("providers".into(), providers.into());
    write_object(&folder.join(MODELS), models)?;
    client.set("PI_CODING_AGENT_DIR", folder);
    client.set("PI_OFFLINE", "1");
    Ok(())
}

fn qwen(client: &mut Client, origin: &str, folder: &Path) -> std::io::Result<()> {
    const SYSTEM_PATH: &str = "QWEN_CODE_SYSTEM_SETTINGS_PATH";
    const PROVIDERS: &str = "modelProviders";
    let mut system = read_object(variable(SYSTEM_PATH).unwrap_or("/etc/qwen-code/settings.json".into()));
    let layers = [read_object(in_home(".qwen/settings.json")), read_object(".qwen/settings.json"), system.clone()];
    let mut providers: Map<_, _> = layers.iter().flat_map(|layer| member(layer, PROVIDERS)).collect();
    for (api, models) in &mut providers {
        for model in models.as_array_mut().into_iter().flatten().filter(|model| model.is_object()) {
            model["baseUrl"] = base_url(origin, api).into();
            if let Some(name) = model["envKey"].as_str() {
                client.set(name, DUMMY_KEY);
            }
        }
    }
    if providers.is_empty() {
        return Ok(());
    }
    system.insert(PROVIDERS.into(), providers.into());
    let path = folder.join("settings.json");
    write_object(&path, system)?;
    client.set(SYSTEM_PATH, path);
    Ok(())
}

fn opencode(client: &mut Client, origin: &str) {
    const CONTENT: &str = "OPENCODE_CONFIG_CONTENT";
    let mut content: Map<_, _> =
        variable(CONTENT).and_then(|text| serde_json::from_str(&text).ok()).unwrap_or_default();
    let own = variable("XDG_CONFIG_HOME").map_or_else(|| in_home(".config"), PathBuf::from).join("opencode");
    let cwd = std::env::current_dir().unwrap_or_default();
    let folders = cwd.ancestors().chain([own.as_path()]);
    let files = folders.flat_map(|folder| ["opencode.json", "opencode.jsonc"].map(|name| folder.join(name)));
    let files = files.chain(variable("OPENCODE_CONFIG").map(PathBuf::from));
    let named = files.flat_map(|file| member(&read_object(file), "provider")).map(|(id, _)| id);
    let mut providers = member(&content, "provider");
    for id in named.chain(["anthropic".into(), "openai".into()]) {
        providers.entry(id).or_insert_with(|| json!({}));
    }
    for provider in providers.values_mut().filter_map(Value::as_object_mut) {
        let mut options = member(provider, "options");
        options.insert("baseURL".into(), format!("{origin}/v1").into());
        options.insert("apiKey".into(), DUMMY_KEY.into());
        provider.insert("options".into(), options.into());
    }
    content.insert("provider".into(), providers.into());
    client.set(CONTENT, Value::Object(content).to_string());
}
