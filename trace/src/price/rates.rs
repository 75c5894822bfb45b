//! A user's own prices: the table `[prices]` of the settings.

use std::collections::BTreeMap;

use serde::Deserialize;

use crate::event::Usage;

/// Why the prices in a file of settings cannot be used.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[error("line {line}: {problem}")]
#[non_exhaustive]
pub struct PriceError {
    /// The line, from 1.
    pub line: usize,
    /// What is wrong there.
    pub problem: String,
}

#[derive(Deserialize)]
struct SettingsFile {
    #[serde(default)]
    prices: BTreeMap<String, Rates>,
}

/// What one model's tokens cost. A kind of input that has no rate costs what the kind that it is part of does.
#[derive(Debug, Clone, Copy, Deserialize)]
#[serde(deny_unknown_fields, expecting = "a table with `input` and `output`, in dollars for a million tokens")]
pub(super) struct Rates {
    input: Rate,
    output: Rate,
    cached_input: Option<Rate>,
    cache_write_input: Option<Rate>,
    cache_write_1h_input: Option<Rate>,
}

/// Dollars for a million tokens.
#[derive(Debug, Clone, Copy, Deserialize)]
#[serde(try_from = "toml::Value")]
struct Rate(f64);

impl TryFrom<toml::Value> for Rate {
    type Error = &'static str;

    fn try_from(value: toml::Value) -> Result<Self, Self::Error> {
        let usd = value.as_float().or(value.as_integer().map(|whole| whole as f64));
        let usd = usd.filter(|usd| usd.is_finite() && *usd >= 0.0);
        usd.map(Self).ok_or("a price is a number, 0 or more, without quotes: the dollars for a million tokens")
    }
}

impl Rates {
    /// The rates in the TOML `text`, by the model's name in lower case.
    pub(super) fn in_settings(text: &str) -> Result<BTreeMap<String, Self>, PriceError> {
        let file: SettingsFile = toml::from_str(text).map_err(|error| {
            let before = &text.as_bytes()[..error.span().map_or(0, |span| span.start.min(text.len()))];
            let line = 1 + memchr::memchr_iter(b'\n', before).count();
            PriceError { line, problem: error.message().trim().to_owned() }
        })?;
        Ok(file.prices.into_iter().map(|(model, rates)| (model.to_lowercase(), rates)).collect())
    }

    /// No part of `usage` may exceed its total.
    pub(super) fn usd(&self, usage: Usage) -> f64 {
        let cache_write = self.cache_write_input.unwrap_or(self.input);
        let parts = [
            (usage.input - usage.cached_input - usage.cache_write_input, self.input),
            (usage.cached_input, self.cached_input.unwrap_or(self.input)),
            (usage.cache_write_input - usage.cache_write_1h_input, cache_write),
            (usage.cache_write_1h_input, self.cache_write_1h_input.unwrap_or(cache_write)),
            (usage.output, self.output),
        ];
        parts.into_iter().map(|(tokens, Rate(usd))| tokens as f64 * usd).sum::<f64>() / 1e6
    }
}
