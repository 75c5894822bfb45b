//! What requests cost, in US dollars. A model with no price is named, and never counts as free.

mod cost;
mod listed;
mod rates;
mod tariff;

use std::collections::BTreeMap;
use std::sync::Arc;

use rollbook_core::build;

pub use self::cost::Cost;
pub use self::rates::PriceError;
use self::rates::Rates;
use crate::event::{Settings, Usage};
use crate::{Digest, Embedding, Inference, Session, Timestamp};

/// Stands for a model that the source does not name.
const UNKNOWN_MODEL: &str = "unknown";

/// The vendors' list prices, which are the default, and a user's own. It is cheap to clone.
///
/// ```
/// let prices = rollbook_trace::Prices::from_settings("[prices.my-model]\ninput = 3\noutput = 15")?;
/// # Ok::<(), rollbook_trace::PriceError>(())
/// ```
#[derive(Debug, Clone, Default)]
pub struct Prices {
    own: Arc<BTreeMap<String, Rates>>,
}

impl Prices {
    /// The list prices, overridden by the table `[prices]` in the TOML `text`. Its other keys are ignored.
    ///
    /// # Errors
    /// If `text` is not TOML, or a price in it is incomplete or not a number.
    pub fn from_settings(text: &str) -> Result<Self, PriceError> {
        Ok(Self { own: Rates::in_settings(text)?.into() })
    }

    /// Starts to decode the list prices on another thread, so that the first request need not wait for them.
    pub fn prepare() {
        std::thread::spawn(listed::load);
    }

    /// What one request cost, at the prices of its day. One that reported no tokens cost nothing that is known.
    pub fn of_request(&self, request: &Inference) -> Cost {
        self.of_usage(&request.settings, request.time(), request.usage.unwrap_or_default())
    }

    /// What a session cost, with its sub-agents. What a fork inherited counts for its parent alone.
    pub fn of_session(&self, session: &Session) -> Cost {
        self.of_history(&session.own_work())
    }

    /// What all the requests in a session cost, also those that a fork has copied from its parent's log.
    pub fn of_history(&self, session: &Session) -> Cost {
        let embeddings = session.embeddings.iter().map(|embedding| self.of_embedding(session, embedding));
        session.inferences.values().map(|request| self.of_request(request)).chain(embeddings).sum()
    }

    /// What it costs more when `request` cannot read `tokens` from the prompt cache, and has to write them again.
    ///
    /// `earlier` is the usage of the request that had cached them. It tells the size of the prompt, which may decide the
    /// rates, and for how long the agent caches.
    pub fn of_lost_cache(&self, request: &Inference, earlier: Usage, tokens: u64) -> Cost {
        let prompt = Usage::new(earlier.input.max(tokens), 0);
        let cache_write_1h_input = if earlier.cache_write_1h_input > 0 { tokens } else { 0 };
        let written = build!(Usage { cache_write_input: tokens, cache_write_1h_input, ..prompt });
        let read = build!(Usage { cached_input: tokens, ..prompt });
        let [written, read] = [written, read].map(|it| self.of_usage(&request.settings, request.life.started, it));
        written.beyond(&read)
    }

    /// What one of a session's requests for embeddings cost.
    pub fn of_embedding(&self, session: &Session, embedding: &Embedding) -> Cost {
        let settings = build!(Settings { model: embedding.model.clone(), ..Settings::default() });
        self.of_usage(&settings, session.life.started, embedding.usage.unwrap_or_default())
    }

    /// It changes whenever a price does, but for the list prices, which change only with a release.
    pub(crate) fn fingerprint(&self) -> Digest {
        Digest::of(format!("{:?}", self.own).as_bytes())
    }

    fn of_usage(&self, settings: &Settings, time: Option<Timestamp>, usage: Usage) -> Cost {
        if usage.total() == 0 {
            return Cost::default();
        }
        let usage = usage.clamped();
        let provider = settings.provider.as_deref();
        let model = settings.model.as_deref().filter(|model| !model.is_empty()).unwrap_or(UNKNOWN_MODEL);
        let own = self.own_rates(model).map(|rates| rates.usd(usage));
        own.or_else(|| tariff::usd(provider, model, time, usage))
            .map_or_else(|| Cost::without_price(model), Cost::of_usd)
    }

    /// The user's rates for exactly `model`, or else those of the longest name that ends in `*` and fits it.
    fn own_rates(&self, model: &str) -> Option<&Rates> {
        if self.own.is_empty() {
            return None;
        }
        let model = model.to_lowercase();
        let fits = |name: &str| name.strip_suffix('*').is_some_and(|start| model.starts_with(start));
        let by_start = || self.own.iter().filter(|(name, _)| fits(name)).max_by_key(|(name, _)| name.len());
        self.own.get(&model).or_else(|| Some(by_start()?.1))
    }
}
