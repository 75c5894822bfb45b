//! An amount of dollars, with the models that it leaves out.

use std::collections::BTreeSet;
use std::ops::AddAssign;

use serde::{Deserialize, Serialize};

const NANOS_PER_DOLLAR: f64 = 1e9;

/// What some requests cost. If [`Cost::unpriced`] names a model, the amount is only that of the others.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(from = "Written", into = "Written")]
pub struct Cost {
    /// A whole number, so that a sum is the same in any order.
    nanos: u64,
    unpriced: BTreeSet<String>,
}

#[derive(Serialize, Deserialize)]
struct Written {
    usd: f64,
    unpriced: BTreeSet<String>,
}

impl Cost {
    pub(super) fn of_usd(usd: f64) -> Self {
        Self { nanos: (usd * NANOS_PER_DOLLAR).round() as u64, unpriced: BTreeSet::new() }
    }

    pub(super) fn without_price(model: &str) -> Self {
        Self { nanos: 0, unpriced: [model.to_owned()].into() }
    }

    /// What this costs more than `cheaper`.
    pub(super) fn beyond(self, cheaper: &Self) -> Self {
        Self { nanos: self.nanos.saturating_sub(cheaper.nanos), ..self }
    }

    /// US dollars, for the requests whose models have a price.
    pub fn usd(&self) -> f64 {
        self.nanos as f64 / NANOS_PER_DOLLAR
    }

    /// The models that used tokens and have no price. `unknown` stands for one that the source does not name.
    pub fn unpriced(&self) -> &BTreeSet<String> {
        &self.unpriced
    }

    /// The dollars, unless a model has no price.
    pub fn whole_usd(&self) -> Option<f64> {
        self.unpriced.is_empty().then(|| self.usd())
    }

    /// An amount as people read it: `$1,234.50`, and below ten cents `$0.0042`. Only nothing at all is `$0.00`.
    pub fn format_usd(usd: f64) -> String {
        if usd > 0.0 && usd < 0.099_95 {
            return if usd < 0.000_05 { "<$0.0001".into() } else { format!("${usd:.4}") };
        }
        let mut text = format!("${usd:.2}");
        for at in (2..text.len().saturating_sub(5)).rev().step_by(3) {
            text.insert(at, ',');
        }
        text
    }
}

impl AddAssign for Cost {
    fn add_assign(&mut self, other: Self) {
        self.nanos = self.nanos.saturating_add(other.nanos);
        self.unpriced.extend(other.unpriced);
    }
}

impl std::iter::Sum for Cost {
    fn sum<I: Iterator<Item = Self>>(costs: I) -> Self {
        let mut total = Self::default();
        costs.for_each(|cost| total += cost);
        total
    }
}

impl From<Written> for Cost {
    fn from(Written { usd, unpriced }: Written) -> Self {
        Self { unpriced, ..Self::of_usd(usd) }
    }
}

impl From<Cost> for Written {
    fn from(cost: Cost) -> Self {
        Self { usd: cost.usd(), unpriced: cost.unpriced }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_small_amount_is_never_shown_as_nothing() {
        let shown = [0.0, 0.000_01, 0.004_2, 0.1, 999.994, 1_234.5, 1_234_567.891].map(Cost::format_usd);
        assert_eq!(shown, ["$0.00", "<$0.0001", "$0.0042", "$0.10", "$999.99", "$1,234.50", "$1,234,567.89"]);
    }
}
