//! Asking the table of list prices less often, since one question takes as long as reading several kilobytes.
//!
//! A price is a sum of tokens times rates, and the rates change only with the date, the time of day and the prompt's
//! size. So they are worked out once for a *cell*: one hour, and one band of sizes. They are used only if they give
//! the table's own answer at both ends of the cell. In any other cell, the table is asked about each request.

use std::cell::RefCell;
use std::collections::VecDeque;

use rollbook_core::build;

use super::listed;
use crate::Timestamp;
use crate::event::Usage;

const HOUR_MS: i64 = 3_600_000;
const BAND_TOKENS: u64 = 50_000;
/// Enough for the models and sub-agents that are at work in one session.
const REMEMBERED: usize = 16;

thread_local! {
    /// The latest first.
    static TARIFFS: RefCell<VecDeque<Tariff>> = const { RefCell::new(VecDeque::new()) };
}

/// Picodollars for one token of each kind in [`parts`]. They are whole, so that a price does not depend on which cell
/// they were first worked out in.
type Rates = [f64; 6];

struct Tariff {
    provider: Option<String>,
    model: String,
    cell: Cell,
    rates: Option<Rates>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
struct Cell {
    hour: i64,
    band: u64,
}

/// The same as [`listed::usd`].
pub(super) fn usd(provider: Option<&str>, model: &str, time: Option<Timestamp>, usage: Usage) -> Option<f64> {
    let cell =
        time.map(|time| Cell { hour: time.0.div_euclid(HOUR_MS), band: usage.input.saturating_sub(1) / BAND_TOKENS });
    let rates = cell.and_then(|cell| TARIFFS.with_borrow_mut(|tariffs| rates(tariffs, provider, model, cell)));
    rates.map(|rates| by_rates(rates, usage)).or_else(|| listed::usd(provider, model, time, usage))
}

fn rates(tariffs: &mut VecDeque<Tariff>, provider: Option<&str>, model: &str, cell: Cell) -> Option<Rates> {
    let mut of_model = tariffs.iter().filter(|it| it.model == model && it.provider.as_deref() == provider);
    if let Some(known) = of_model.clone().find(|it| it.cell == cell) {
        return known.rates;
    }
    let table = |time, usage| listed::usd(provider, model, Some(time), usage);
    let corners = cell.corners();
    let holds = |rates: &Rates| {
        let agrees =
            |(time, usage)| table(time, usage).is_some_and(|usd| (usd - by_rates(*rates, usage)).abs() <= usd * 1e-12);
        corners.into_iter().all(agrees)
    };
    let [_, (time, largest)] = corners;
    let latest = of_model.find_map(|it| it.rates).filter(holds);
    let rates = latest.or_else(|| measure(largest.input, |usage| table(time, usage)).filter(holds));
    tariffs.truncate(REMEMBERED - 1);
    tariffs.push_front(Tariff { provider: provider.map(String::from), model: model.to_owned(), cell, rates });
    rates
}

impl Cell {
    /// Its first moment with its smallest prompt, and its last with its largest. Each has tokens of every kind.
    fn corners(self) -> [(Timestamp, Usage); 2] {
        let mixed = |input: u64| {
            build!(Usage {
                cached_input: input / 3,
                cache_write_input: input / 5,
                cache_write_1h_input: input / 17,
                reasoning_output: 313,
                ..Usage::new(input, 1009)
            })
        };
        let start = self.hour.saturating_mul(HOUR_MS);
        let below = self.band * BAND_TOKENS;
        [
            (Timestamp(start), mixed((below + 1).max(100))),
            (Timestamp(start.saturating_add(HOUR_MS - 1)), mixed(below.saturating_add(BAND_TOKENS))),
        ]
    }
}

/// The rates of `table` for a prompt of this many `tokens`.
fn measure(tokens: u64, table: impl Fn(Usage) -> Option<f64>) -> Option<Rates> {
    let fresh = Usage::new(tokens, 0);
    let written = build!(Usage { cache_write_input: tokens, ..fresh });
    let answered = Usage::new(tokens, tokens);
    let prompt = table(fresh)?;
    let amounts = [
        prompt,
        table(build!(Usage { cached_input: tokens, ..fresh }))?,
        table(written)?,
        table(build!(Usage { cache_write_1h_input: tokens, ..written }))?,
        table(answered)? - prompt,
        table(build!(Usage { reasoning_output: tokens, ..answered }))? - prompt,
    ];
    Some(amounts.map(|usd| (usd / tokens as f64 * 1e12).round()))
}

/// The tokens of each kind, none of which includes another.
fn parts(usage: Usage) -> [u64; 6] {
    [
        usage.input - usage.cached_input - usage.cache_write_input,
        usage.cached_input,
        usage.cache_write_input - usage.cache_write_1h_input,
        usage.cache_write_1h_input,
        usage.output - usage.reasoning_output,
        usage.reasoning_output,
    ]
}

fn by_rates(rates: Rates, usage: Usage) -> f64 {
    parts(usage).into_iter().zip(rates).map(|(tokens, rate)| tokens as f64 * rate).sum::<f64>() / 1e12
}

#[cfg(test)]
mod tests {
    use super::*;

    /// These change their rates above 200,000 and 272,000 tokens, on 13 March 2026, and with the time of day.
    #[test]
    fn a_remembered_rate_gives_the_tables_own_answer() {
        let midnight = Timestamp::parse("2026-03-13T00:00:00Z").unwrap().0;
        for model in ["claude-opus-4-6", "gpt-5.5", "deepseek-chat", "no-such-model"] {
            for minute in [-61, -1, 0, 29, 31, 16 * 60 + 29, 16 * 60 + 31] {
                for input in [0, 900, 200_000, 200_001, 272_000, 272_001, u64::MAX] {
                    let time = Some(Timestamp(midnight + minute * 60_000));
                    let usage = build!(Usage {
                        cached_input: input / 2,
                        cache_write_input: input / 9,
                        ..Usage::new(input, 70)
                    });
                    let [ours, theirs] = [usd, listed::usd].map(|it| it(None, model, time, usage).unwrap_or(-1.0));
                    assert!((ours - theirs).abs() <= theirs.abs() * 1e-9, "{model} {minute} {input}: {ours} {theirs}");
                }
            }
        }
        usd(None, "claude-opus-4-6", Some(Timestamp(midnight)), Usage::new(1, 1));
        assert!(TARIFFS.with_borrow(|tariffs| tariffs[0].rates.is_some()));
    }
}
