//! Telemetry: `[otel]`.

use reqwest::Url;

use super::Result;
use super::layers::{Key, Layers, parts};
use crate::http::web_url;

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
    let mut url = web_url(text)?;
    if url.path() == "/" {
        url.set_path("/v1/traces");
    }
    Some(url)
}

pub(super) fn settings(layers: &Layers) -> Result<OtelSettings> {
    let mut settings = OtelSettings::default();
    for (key, entry) in layers.table(TABLE) {
        let value = &entry.value;
        let wrong = |wanted| entry.must_be(key, wanted);
        let text = || value.as_str().map(str::to_owned).ok_or_else(|| wrong("a string"));
        match parts(key)[1..] {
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

/// If `key` is not a known key of this table, the keys that could have been meant.
pub(super) fn suggestions(key: &Key) -> Option<Vec<String>> {
    match parts(key)[1..] {
        [] | ["headers" | "env_headers", _] => None,
        [name] if KEYS.contains(&name) => None,
        _ => Some(KEYS.iter().map(|name| format!("{TABLE}.{name}")).collect()),
    }
}

/// The variables that hold a header's value.
pub(super) fn key_variables(layers: &Layers) -> Vec<String> {
    layers.below(&[TABLE, "env_headers"]).filter_map(|(_, entry)| Some(entry.value.as_str()?.to_owned())).collect()
}
