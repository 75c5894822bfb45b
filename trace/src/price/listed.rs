//! Vendors' list prices, from the table that the `genai-prices` crate carries. Nothing is fetched.

use std::time::{Duration, SystemTime};

use genai_prices::{Calculator, PriceRequest, UsageKey};

use crate::Timestamp;
use crate::event::Usage;

/// These run a model on the user's own machine, so what its vendor charges says nothing.
const LOCAL_PROVIDERS: [&str; 5] = ["ollama", "lmstudio", "llama.cpp", "llamacpp", "vllm"];

/// Decodes the table, which takes tens of milliseconds and otherwise happens when the first request is priced.
pub(super) fn load() {
    let _ = Calculator::bundled();
}

/// What `usage` cost at `time`: at `provider` if that lists the model, and otherwise at the model's own vendor.
///
/// A provider's name is whatever the user called it, so most are not in the table.
pub(super) fn usd(provider: Option<&str>, model: &str, time: Option<Timestamp>, usage: Usage) -> Option<f64> {
    if provider.is_some_and(|name| LOCAL_PROVIDERS.iter().any(|local| name.eq_ignore_ascii_case(local))) {
        return None;
    }
    // Claude Code marks a long context as in `claude-opus-4-6[1m]`.
    let model = model.split_once('[').map_or(model, |(model, _)| model);
    // Gateways write `vendor/model`.
    let (prefix, bare) = model.rsplit_once('/').map_or((None, model), |(prefix, bare)| (Some(prefix), bare));
    let candidates = [
        provider.map(|provider| (Some(provider), model)),
        // Only Bedrock's names have the vendor before a dot.
        model.contains("anthropic.").then_some((Some("aws"), model)),
        prefix.map(|prefix| (Some(prefix), bare)),
        Some((None, model)),
        prefix.map(|_| (None, bare)),
    ];
    let counts = counts(usage);
    candidates.into_iter().flatten().find_map(|(provider, model)| {
        let mut request = PriceRequest::new(model, &counts);
        request.provider_id = provider;
        request.timestamp = time.and_then(system_time);
        let usd = Calculator::bundled().calculate(&request).ok()?.total_price;
        // The table also has models whose price it does not know, and gives 0 for them.
        (usd > 0.0 || model.ends_with(":free")).then_some(usd)
    })
}

fn system_time(time: Timestamp) -> Option<SystemTime> {
    SystemTime::UNIX_EPOCH.checked_add(Duration::from_millis(time.0.try_into().ok()?))
}

/// As in [`Usage`], each count includes its parts.
fn counts(usage: Usage) -> genai_prices::Usage {
    let counts = [
        (UsageKey::INPUT_TOKENS, usage.input),
        (UsageKey::CACHE_READ_TOKENS, usage.cached_input),
        (UsageKey::CACHE_WRITE_TOKENS, usage.cache_write_input),
        (UsageKey::CACHE_WRITE_5M_TOKENS, usage.cache_write_input - usage.cache_write_1h_input),
        (UsageKey::CACHE_WRITE_1H_TOKENS, usage.cache_write_1h_input),
        (UsageKey::OUTPUT_TOKENS, usage.output),
        (UsageKey::OUTPUT_REASONING_TOKENS, usage.reasoning_output),
    ];
    counts.map(|(key, tokens)| (key, tokens as f64)).into()
}
