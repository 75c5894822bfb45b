//! Telemetry: `[otel]`.

use reqwest::Url;

use super::layers::{Entry, Key, Layers, dotted};
use super::{ConfigError, Result};

pub(super) const TABLE: &str = "otel";
const KEYS: [&str; 5] = ["endpoint", "headers", "env_headers", "content", "service_name"];

/// The table `[otel]`.
#[derive(Clone, Default)]
pub struct OtelSettings {
    pub endpoint: Option<Url>,
    pub headers: Vec<(String, String)>,
    /// Whether spans carry prompts, arguments and outputs.
    pub content: bool,
    pub service_name: Option<String>,
}

/// Where spans go, if `text` is an HTTP URL. One without a path gets the standard one.
pub fn otlp_endpoint(text: &str) -> Option<Url> {
    let mut url = Url::parse(text).ok().filter(|url| matches!(url.scheme(), "http" | "https"))?;
    if url.path() == "/" {
        url.set_path("/v1/traces");
    }
    Some(url)
}

pub(super) fn settings(layers: &Layers) -> Result<OtelSettings> {
    let mut settings = OtelSettings::default();
    for (key, Entry { value, origin }) in layers.iter().filter(|(key, _)| key[0] == TABLE) {
        // The value is not quoted, since it may be a credential.
        let wrong = |wanted| ConfigError::new(format!("the setting `{}` must be {wanted}", dotted(key))).within(origin);
        let text = || value.as_str().map(str::to_owned).ok_or_else(|| wrong("a string"));
        match key.iter().map(String::as_str).collect::<Vec<_>>()[1..] {
            ["endpoint"] if text()?.is_empty() => settings.endpoint = None,
            ["endpoint"] => {
                settings.endpoint = Some(otlp_endpoint(&text()?).ok_or_else(|| wrong("an http or https URL"))?)
            }
            ["headers", name] => settings.headers.push((name.into(), text()?)),
            ["env_headers", name] => settings.headers.extend(std::env::var(text()?).ok().map(|it| (name.into(), it))),
            ["content"] => settings.content = value.as_bool().ok_or_else(|| wrong("true or false"))?,
            ["service_name"] => settings.service_name = Some(text()?),
            [] | ["headers" | "env_headers"] if !value.is_table() => return Err(wrong("a table")),
            _ => {}
        }
    }
    Ok(settings)
}

/// For a key below this table that means nothing, the keys that could have been meant.
pub(super) fn unknown(key: &Key) -> Option<Vec<String>> {
    match key.iter().map(String::as_str).collect::<Vec<_>>()[1..] {
        [] | ["headers" | "env_headers", _] => None,
        [name] if KEYS.contains(&name) => None,
        _ => Some(KEYS.iter().map(|name| format!("{TABLE}.{name}")).collect()),
    }
}

/// The variables that hold a header's value.
pub(super) fn key_variables(layers: &Layers) -> Vec<String> {
    layers.below(&[TABLE, "env_headers"]).filter_map(|(_, entry)| Some(entry.value.as_str()?.to_owned())).collect()
}
