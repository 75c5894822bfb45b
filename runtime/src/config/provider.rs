//! Providers: the built-in ones, `[model_providers.ID]`, and what a provider's entry implies for the settings.

use std::collections::BTreeSet;

use rollbook_core::wire::Wire;
use rollbook_machine::spelling::nearest;
use toml::Value;

use super::layers::{Entry, Key, Layers, dotted, parts};
use super::{Config, ConfigError, Result};
use crate::http::web_url;
use crate::{HttpProvider, Settings};

pub(super) const TABLE: &str = "model_providers";
const BUILT_IN: &str = r#"
[model_providers]
openai = { base_url = "https://api.openai.com/v1", env_key = "OPENAI_API_KEY", wire_api = "responses" }
anthropic = { base_url = "https://api.anthropic.com/v1", env_key = "ANTHROPIC_API_KEY", wire_api = "messages" }
ollama = { base_url = "http://localhost:11434/v1", wire_api = "chat" }
"#;
/// Keys of a provider that are also settings. The top-level key wins where both are set.
const INHERITED: [&str; 11] = [
    "wire_api",
    "request_max_retries",
    "stream_max_retries",
    "overload_max_retries",
    "stream_idle_timeout_ms",
    "remote_compaction",
    "custom_tools",
    "use_max_completion_tokens",
    "cuts_long_requests",
    "needs_thought_signatures",
    "needs_reasoning_content",
];
/// The domains on which OpenAI's own API is served.
const OPENAI_DOMAINS: [&str; 2] = [".openai.com", ".openai.azure.com"];
const OLLAMA_PORT: u16 = 11434;
const STRING_KEYS: [&str; 5] = ["name", "base_url", "env_key", "env_key_instructions", "auth"];
const TABLE_KEYS: [&str; 3] = ["http_headers", "env_http_headers", "query_params"];
const MODEL_KEYS: [&str; 2] = ["context_window", "modalities"];
const ANTHROPIC_VERSION: (&str, &str) = ("anthropic-version", "2023-06-01");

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
        layers.set([TABLE, id, "base_url"], format!("{url}{version}").into(), name);
    }
}

/// Chooses a provider if the environment leaves no doubt, and copies what its entry says to the top level.
pub(super) fn add_implied(layers: &mut Layers) {
    if let Some(Entry { value, origin }) = layers.get(&["openai_base_url"]) {
        layers.set([TABLE, "openai", "base_url"], value.clone(), &origin.clone());
    }
    if let Some((id, reason)) = guess(layers).filter(|_| layers.get(&["model_provider"]).is_none()) {
        layers.set(["model_provider"], id.into(), &reason);
    }
    let guessed = guess(layers).map(|(id, _)| id);
    let id = layers.text(&["model_provider"]).or(guessed).unwrap_or_default();
    let implied = |key, value: Value, entry: &Entry| (key, value, format!("provider {id}, {}", entry.origin));
    let copied = |key, entry: &Entry| implied(key, entry.value.clone(), entry);
    let of_model = |key| layers.get(&[TABLE, id, "models", layers.text(&["model"])?, key]);
    let mut all = Vec::from_iter(INHERITED.iter().filter_map(|key| Some(copied(*key, layers.get(&[TABLE, id, key])?))));
    all.extend(of_model("context_window").map(|entry| copied("model_context_window", entry)));
    all.extend(of_model("modalities").map(|entry| implied("model_takes_images", takes_images(entry).into(), entry)));
    all.extend(known_traits(layers, id).map(|key| (key, true.into(), format!("provider {id}, built in"))));
    for (key, value, origin) in all {
        if layers.get(&[key]).is_none() {
            layers.set([key], value, &origin);
        }
    }
}

/// The switches that are on for the provider `id`, as far as its name and its address tell.
fn known_traits(layers: &Layers, id: &str) -> impl Iterator<Item = &'static str> + use<> {
    let url = layers.text(&[TABLE, id, "base_url"]).and_then(web_url);
    let host = url.as_ref().and_then(|url| url.host_str()).unwrap_or_default();
    let is_openai = OPENAI_DOMAINS.iter().any(|domain| host.ends_with(domain));
    let traits = [
        // The name `openai` is not enough here, since OPENAI_BASE_URL may point at a server that drops such a tool.
        ("custom_tools", is_openai),
        ("use_max_completion_tokens", is_openai || id == "openai"),
        ("cuts_long_requests", id == "ollama" || url.as_ref().and_then(|url| url.port()) == Some(OLLAMA_PORT)),
        ("needs_thought_signatures", host == "generativelanguage.googleapis.com"),
        ("needs_reasoning_content", host == "api.deepseek.com"),
    ];
    traits.into_iter().filter_map(|(key, is_on)| is_on.then_some(key))
}

/// The provider that `openai_base_url` or the only key in the environment points to, and which of them it was.
fn guess(layers: &Layers) -> Option<(&'static str, String)> {
    let (id, source) = match (key_in("OPENAI_API_KEY"), key_in("ANTHROPIC_API_KEY")) {
        _ if layers.get(&["openai_base_url"]).is_some() => ("openai", "openai_base_url"),
        (Some(_), None) => ("openai", "OPENAI_API_KEY"),
        (None, Some(_)) => ("anthropic", "ANTHROPIC_API_KEY"),
        _ => return None,
    };
    Some((id, format!("{source} is set")))
}

/// Whether a model's `modalities` include images.
pub(super) fn takes_images(modalities: &Entry) -> bool {
    modalities.value.as_array().is_some_and(|modalities| modalities.contains(&"image".into()))
}

/// If `key` is a provider's and not known, the keys that it might have been meant as.
pub(super) fn suggestions(key: &Key) -> Option<Vec<String>> {
    let siblings =
        |depth: usize, known: &[&str]| known.iter().map(|name| format!("{}.{name}", dotted(&key[..depth]))).collect();
    match parts(key).as_slice() {
        [TABLE, _, name] if STRING_KEYS.contains(name) || INHERITED.contains(name) => None,
        [TABLE, _, map, _] if TABLE_KEYS.contains(map) => None,
        [TABLE, _, "models", _] => None,
        [TABLE, _, "models", _, name] if MODEL_KEYS.contains(name) => None,
        [TABLE, _, "models", _, ..] => Some(siblings(4, &MODEL_KEYS)),
        [TABLE, _, _, ..] => Some(siblings(2, &[&STRING_KEYS[..], &INHERITED, &TABLE_KEYS, &["models"]].concat())),
        _ => None,
    }
}

/// Checks that the chosen provider exists, and has the models of the session, its roles and its reviewer.
fn check_choice(config: &Config) -> Result<()> {
    let Config { layers, settings, program, .. } = config;
    let Settings { model, model_provider: id, .. } = settings;
    let file = config.home.join("config.toml");
    let file = file.display();
    let known: BTreeSet<_> = layers.below(&[TABLE]).map(|(rest, _)| rest[0].as_str()).collect();
    if !known.contains(id.as_str()) {
        let listed = known.into_iter().collect::<Vec<_>>().join(", ");
        return Err(match id.as_str() {
            "" if key_in("OPENAI_API_KEY").is_some() => {
                ConfigError::new("both OPENAI_API_KEY and ANTHROPIC_API_KEY are set, and no provider is chosen")
                    .hint(format!("pass --provider with one of {listed}, or set model_provider in {file}"))
            }
            "" => ConfigError::new("no model provider is set up").hint(format!(
                "set OPENAI_API_KEY or ANTHROPIC_API_KEY, pass `--provider ollama`, or add one to {file}. \
                 `{program} demo` needs none"
            )),
            _ => ConfigError::new(format!("there is no provider `{id}`; there are {listed}"))
                .hint(format!("add [{TABLE}.{id}] with a base_url to {file}")),
        });
    }
    let prefix = [TABLE, id, "models"];
    let models: BTreeSet<_> = layers.below(&prefix).map(|(rest, _)| rest[0].as_str()).collect();
    if model.trim().is_empty() {
        let failure =
            ConfigError::new("no model is chosen").details(models.iter().map(|model| format!("{id} has {model}")));
        return Err(failure.hint(format!("pass --model NAME, or set model in {file}")));
    }
    let others = config.roles.values().flat_map(|role| &role.model).chain(&settings.auto_review.model);
    if let Some(model) = [model].into_iter().chain(others).find(|model| !models.contains(model.as_str()))
        && let Some(nearest) = nearest(model, &models)
    {
        return Err(ConfigError::new(format!("the provider `{id}` declares no model `{model}`"))
            .hint(format!("the nearest that it declares is `{nearest}`")));
    }
    Ok(())
}

impl Config {
    /// A client for the chosen provider, with the key from the environment. It sends nothing yet.
    pub fn provider(&self) -> Result<HttpProvider> {
        check_choice(self)?;
        let id = &self.settings.model_provider;
        let mut additions = Vec::new();
        for (key, Entry { value, origin }) in self.layers.below(&[TABLE, id]) {
            let wrong = || ConfigError::new(format!("`{TABLE}.{id}.{}` must be a string", dotted(key))).within(origin);
            match parts(key)[..] {
                [name] if STRING_KEYS.contains(&name) && !value.is_str() => return Err(wrong()),
                [map, name] if TABLE_KEYS.contains(&map) => {
                    additions.push((map, name, value.as_str().ok_or_else(wrong)?))
                }
                _ => {}
            }
        }
        let mut provider = self.provider_with_key()?;
        for (map, name, value) in additions {
            let added = match (map, variable(value)) {
                ("query_params", _) => Ok(provider.query(name, value)),
                ("env_http_headers", Some(value)) => provider.secret_header(name, &value),
                ("env_http_headers", None) => Ok(provider),
                _ => provider.header(name, value),
            };
            provider = added.map_err(|error| self.provider_error(error))?;
        }
        Ok(provider)
    }

    fn provider_text(&self, name: &str) -> Option<&str> {
        self.layers.text(&[TABLE, &self.settings.model_provider, name])
    }

    fn provider_error(&self, message: impl ToString) -> ConfigError {
        ConfigError::new(message).within(&format!("{TABLE}.{}", self.settings.model_provider))
    }

    /// The API key in the variable `name`.
    fn api_key(&self, name: &str) -> Result<String> {
        let id = &self.settings.model_provider;
        // `CODEX_API_KEY` is OpenAI's, so another provider's own variable comes first.
        if let Some(key) = variable(name).filter(|_| id != "openai").or_else(|| key_in(name)) {
            return Ok(key);
        }
        // A key that was pasted where its variable's name belongs must not be printed.
        if !name.chars().all(|c| c.is_ascii_uppercase() || c.is_ascii_digit() || c == '_') {
            let error = self.provider_error("env_key names no environment variable that is set");
            return Err(error.hint("it takes the variable's name, not the key"));
        }
        let usual_hint = format!("export {name}=..., with the key");
        let error = ConfigError::new(format!("the provider `{id}` needs a key, and {name} is not set"));
        Err(error.hint(self.provider_text("env_key_instructions").unwrap_or(&usual_hint)))
    }

    /// A client for the provider's URL that sends its key, if it has one.
    fn provider_with_key(&self) -> Result<HttpProvider> {
        let refused = |error: crate::Error| self.provider_error(error);
        let is_anthropic = self.settings.wire_api == Wire::Messages;
        let url = self.provider_text("base_url").ok_or_else(|| {
            let hint = "set it to the URL that the API's routes are below, such as http://localhost:8080/v1";
            self.provider_error("there is no base_url").hint(hint)
        })?;
        let mut provider = HttpProvider::new(url).map_err(refused)?;
        if is_anthropic {
            provider = provider.header(ANTHROPIC_VERSION.0, ANTHROPIC_VERSION.1).map_err(refused)?;
        }
        let Some(name) = self.provider_text("env_key") else { return Ok(provider) };
        let key = self.api_key(name)?;
        match self.provider_text("auth").unwrap_or(if is_anthropic { "x-api-key" } else { "bearer" }) {
            "bearer" => provider.bearer(&key).map_err(refused),
            header @ ("x-api-key" | "api-key") => provider.secret_header(header, &key).map_err(refused),
            other => {
                Err(self.provider_error(format!("auth cannot be `{other}`")).hint("use bearer, x-api-key or api-key"))
            }
        }
    }
}
