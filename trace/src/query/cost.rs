//! Questions about what was spent. As with tokens, an amount that may be too low is not given.

use super::{Query, View, turn_served_at};
use crate::{Cost, Inference, InferenceId, NotRecorded, Prices, Turn};

impl Query<'_> {
    /// Answers by `prices`, and not by the list prices alone.
    #[must_use]
    pub fn with_prices(self, prices: Prices) -> Self {
        Self { prices, ..self }
    }

    /// What the session cost, without what a fork inherited. See [`Cost::unpriced`] for models with no price.
    ///
    /// # Errors
    /// As for [`Query::usage`].
    pub fn cost(&self) -> Result<Cost, NotRecorded> {
        self.usage()?;
        let session = self.session();
        let evicted = self.inference_ids().into_iter().filter(|id| !session.inferences.contains_key(id));
        Ok(evicted.filter_map(|id| self.cost_of(id)).chain([self.prices.of_session(session)]).sum())
    }

    fn cost_of(&self, request: InferenceId) -> Option<Cost> {
        self.read_inference(request, |request| self.prices.of_request(request))
    }
}

impl View<'_, Turn> {
    /// What the tokens in its `usage` cost.
    ///
    /// # Errors
    /// If they are not all recorded.
    pub fn cost(self) -> Result<Cost, NotRecorded> {
        self.usage()?;
        let prices = &self.query.prices;
        let session = self.query.session();
        let embeddings = session.embeddings.iter().filter(|it| turn_served_at(session, it.seq) == Some(self.id));
        let embeddings = embeddings.map(|embedding| prices.of_embedding(session, embedding));
        Ok(self.inference_ids().iter().filter_map(|id| self.query.cost_of(*id)).chain(embeddings).sum())
    }
}

impl View<'_, Inference> {
    /// What it cost.
    ///
    /// # Errors
    /// If its tokens are not all recorded.
    pub fn cost(self) -> Result<Cost, NotRecorded> {
        self.usage().map(|_| self.query.prices.of_request(self.object))
    }
}
