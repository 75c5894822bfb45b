//! Providers: the built-in ones, `[model_providers.ID]`, and what a provider's entry implies for the settings.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;

use rollbook_core::wire::Wire;
use toml::Value;

use super::layers::{Entry, Key, Layers, dotted};
use super::{ConfigError, Result};
use crate::{HttpProvider, Settings};

pub(super) const TABLE: &str = "model_providers";
const BUILT_IN: &str = r#"
[model_providers]
openai = { base_url = "https://api.openai.com/v1", env_key = "OPENAI_API_KEY", wire_api = "responses" }
anthropic = { base_url = "https://api.anthropic.com/v1", env_key = "ANTHROPIC_API_KEY", wire_api = "messages" }
ollama = { base_url = "http://localhost:11434/v1", wire_api = "chat" }
"#;
/// Keys of a provider that are also settings. The top-level key wins where both are set.
const INHERITED: [&str; 5] =
    ["wire_api", "request_max_retries", "stream_max_retries", "stream_idle_timeout_ms", "remote_compaction"];
const TEXTS: [&str; 5] = ["name", "base_url", "env_key", "env_key_instructions", "auth"];
const MAPS: [&str; 3] = ["http_headers", "env_http_headers", "query_params"];
const OF_MODELS: [&str; 2] = ["context_window", "modalities"];
const ANTHROPIC_VERSION: (&str, &str) = ("anthropic-version", "2023-06-01");

/// How to reach the chosen provider.
pub struct ProviderEntry {
    id: String,
    wire: Wire,
    texts: BTreeMap<String, String>,
    /// Each entry of its tables of headers and parameters: the table, the name and the value.
    maps: Vec<(String, String, String)>,
}

fn variable(name: &str) -> Option<String> {
    std::env::var(name).ok().map(|value| value.trim().to_owned()).filter(|value| !value.is_empty())
}

/// The key in the variable `name`. Codex's SDK passes OpenAI's in a variable of its own.
fn key_in(name: &str) -> Option<String> {
    (name == "OPENAI_API_KEY").then(|| variable("CODEX_API_KEY")).flatten().or_else(|| variable(name))
}

pub(super) fn add_built_in(layers: &mut Layers) {
    layers.add(BUILT_IN.parse().unwrap_or_default(), "built in");
    // A key that was exported beside a gateway's URL is the gateway's, and must not go to the vendor.
    let from_environment =
        [("openai", "OPENAI_API_BASE"), ("openai", "OPENAI_BASE_URL"), ("anthropic", "ANTHROPIC_BASE_URL")];
    for (id, name) in from_environment {
        let Some(url) = variable(name) else { continue };
        let url = url.trim_end_matches('/');
        // Anthropic's SDKs add the version themselves.
        let version = if id == "anthropic" && !url.ends_with("/v1") { "/v1" } else { "" };
        layers.set([TABLE, id, "base_url"].map(String::from).into(), format!("{url}{version}").into(), name);
    }
}

/// Chooses a provider if the environment leaves no doubt, and copies what its entry says to the top level.
pub(super) fn add_implied(layers: &mut Layers) {
    let mut implied: Vec<(Vec<&str>, Value, String)> = Vec::new();
    let own_url = layers.get(&["openai_base_url"]).map(|url| (url.value.clone(), url.origin.clone()));
    let keyed: Vec<_> = [("openai", "OPENAI_API_KEY"), ("anthropic", "ANTHROPIC_API_KEY")]
        .into_iter()
        .filter(|(_, name)| key_in(name).is_some())
        .collect();
    let guess = match keyed.as_slice() {
        _ if own_url.is_some() => Some(("openai", "openai_base_url is set".to_owned())),
        [(id, name)] => Some((*id, format!("{name} is set"))),
        _ => None,
    };
    if let Some((url, origin)) = own_url {
        layers.set([TABLE, "openai", "base_url"].map(String::from).into(), url, &origin);
    }
    let id = layers.text(&["model_provider"]).or(guess.as_ref().map(|(id, _)| *id)).unwrap_or_default();
    implied.extend(guess.as_ref().map(|(id, origin)| (vec!["model_provider"], Value::from(*id), origin.clone())));
    let from = |entry: &Entry| format!("provider {id}, {}", entry.origin);
    implied.extend(
        INHERITED.iter().filter_map(|key| {
            layers.get(&[TABLE, id, key]).map(|entry| (vec![*key], entry.value.clone(), from(entry)))
        }),
    );
    let declared = |key| layers.get(&[TABLE, id, "models", layers.text(&["model"])?, key]);
    implied.extend(
        declared("context_window").map(|entry| (vec!["model_context_window"], entry.value.clone(), from(entry))),
    );
    implied.extend(
        declared("modalities").map(|entry| (vec!["model_takes_images"], takes_images(entry).into(), from(entry))),
    );
    for (key, value, origin) in implied {
        if layers.get(&key).is_none() {
            layers.set(key.into_iter().map(str::to_owned).collect(), value, &origin);
        }
    }
}

/// Whether a model's `modalities` include images.
pub(super) fn takes_images(modalities: &Entry) -> bool {
    modalities.value.as_array().is_some_and(|modalities| modalities.contains(&"image".into()))
}

/// If `key` is a provider's and not known, the keys that it might have been meant as.
pub(super) fn unknown(key: &Key) -> Option<Vec<String>> {
    let names: Vec<_> = key.iter().map(String::as_str).collect();
    let siblings =
        |depth: usize, known: &[&str]| known.iter().map(|name| format!("{}.{name}", dotted(&key[..depth]))).collect();
    match names.as_slice() {
        [TABLE, _, name] if TEXTS.contains(name) || INHERITED.contains(name) => None,
        [TABLE, _, map, _] if MAPS.contains(map) => None,
        [TABLE, _, "models", _] => None,
        [TABLE, _, "models", _, name] if OF_MODELS.contains(name) => None,
        [TABLE, _, "models", _, ..] => Some(siblings(4, &OF_MODELS)),
        [TABLE, _, _, ..] => Some(siblings(2, &[&TEXTS[..], &INHERITED, &MAPS, &["models"]].concat())),
        _ => None,
    }
}

pub(super) fn key_variables(layers: &Layers) -> Vec<String> {
    layers.texts(TABLE, &["env_key", "env_http_headers"])
}

/// `others` are the models of roles and of the reviewer.
pub(super) fn chosen(
    layers: &Layers,
    settings: &Settings,
    others: &[&String],
    file: &Path,
    program: &str,
) -> Result<ProviderEntry> {
    let Settings { model, model_provider: id, .. } = settings;
    let known: BTreeSet<_> = layers.below(&[TABLE]).map(|(rest, _)| rest[0].as_str()).collect();
    if !known.contains(id.as_str()) {
        let listed = known.into_iter().collect::<Vec<_>>().join(", ");
        return Err(match id.as_str() {
            "" if key_in("OPENAI_API_KEY").is_some() => {
                ConfigError::new("both OPENAI_API_KEY and ANTHROPIC_API_KEY are set, and no provider is chosen")
                    .hint(format!("pass --provider with one of {listed}, or set model_provider in {}", file.display()))
            }
            "" => ConfigError::new("no model provider is set up").hint(format!(
                "set OPENAI_API_KEY or ANTHROPIC_API_KEY, pass `--provider ollama`, \
                 or add one to {}. `{} demo` needs none",
                file.display(),
                program
            )),
            _ => ConfigError::new(format!("there is no provider `{id}`; there are {listed}"))
                .hint(format!("add [{TABLE}.{id}] with a base_url to {}", file.display())),
        });
    }
    let prefix = [TABLE, id, "models"];
    let models: BTreeSet<_> = layers.below(&prefix).map(|(rest, _)| rest[0].as_str()).collect();
    if model.trim().is_empty() {
        let failure =
            ConfigError::new("no model is chosen").details(models.iter().map(|model| format!("{id} has {model}")));
        return Err(failure.hint(format!("pass --model NAME, or set model in {}", file.display())));
    }
    if let Some(model) = [&model].into_iter().chain(others).find(|model| !models.contains(model.as_str()))
        && let Some(nearest) = models.iter().min_by_key(|known| strsim::damerau_levenshtein(known, model))
    {
        return Err(ConfigError::new(format!("the provider `{id}` declares no model `{model}`"))
            .hint(format!("the nearest that it declares is `{nearest}`")));
    }
    let mut entry = ProviderEntry { id: id.clone(), wire: settings.wire_api, texts: BTreeMap::new(), maps: Vec::new() };
    for (rest, found) in layers.below(&prefix[..2]) {
        let text = || {
            found.value.as_str().map(str::to_owned).ok_or_else(|| {
                ConfigError::new(format!("`{TABLE}.{id}.{}` must be a string", dotted(rest))).within(&found.origin)
            })
        };
        match rest {
            [name] if TEXTS.contains(&name.as_str()) => drop(entry.texts.insert(name.clone(), text()?)),
            [map, name] if MAPS.contains(&map.as_str()) => entry.maps.push((map.clone(), name.clone(), text()?)),
            _ => {}
        }
    }
    Ok(entry)
}

impl ProviderEntry {
    /// A client with the key from the environment. It sends nothing yet.
    pub fn connect(&self) -> Result<HttpProvider> {
        let text = |name: &str| self.texts.get(name).map(String::as_str);
        let within = format!("{TABLE}.{}", self.id);
        let refused = |error: crate::Error| ConfigError::new(error).within(&within);
        let no_url = || {
            ConfigError::new("there is no base_url")
                .within(&within)
                .hint("set it to the URL that the API's routes are below, such as http://localhost:8080/v1")
        };
        let mut provider = HttpProvider::new(text("base_url").ok_or_else(no_url)?).map_err(refused)?;
        if self.wire == Wire::Messages {
            provider = provider.header(ANTHROPIC_VERSION.0, ANTHROPIC_VERSION.1).map_err(refused)?;
        }
        if let Some(name) = text("env_key") {
            // A key that was pasted where its variable's name belongs must not be printed.
            if !name.chars().all(|c| c.is_ascii_uppercase() || c.is_ascii_digit() || c == '_') && key_in(name).is_none()
            {
                return Err(ConfigError::new("env_key names no environment variable that is set")
                    .within(&within)
                    .hint("it takes the variable's name, not the key"));
            }
            let hint =
                text("env_key_instructions").map_or_else(|| format!("export {name}=..., with the key"), str::to_owned);
            // `CODEX_API_KEY` is OpenAI's, so another provider's own variable comes first.
            let own = variable(name).filter(|_| self.id != "openai");
            let key = own.or_else(|| key_in(name)).ok_or_else(|| {
                ConfigError::new(format!("the provider `{}` needs a key, and {name} is not set", self.id)).hint(hint)
            })?;
            provider = match text("auth").unwrap_or(if self.wire == Wire::Messages { "x-api-key" } else { "bearer" }) {
                "bearer" => provider.bearer(&key),
                header @ ("x-api-key" | "api-key") => provider.secret_header(header, &key),
                other => {
                    return Err(ConfigError::new(format!("auth cannot be `{other}`"))
                        .within(&within)
                        .hint("use bearer, x-api-key or api-key"));
                }
            }
            .map_err(refused)?;
        }
        for (map, name, value) in &self.maps {
            provider = match (map.as_str(), variable(value)) {
                ("query_params", _) => Ok(provider.query(name, value)),
                ("env_http_headers", Some(value)) => provider.secret_header(name, &value),
                ("env_http_headers", None) => Ok(provider),
                _ => provider.header(name, value),
            }
            .map_err(refused)?;
        }
        Ok(provider)
    }
}
