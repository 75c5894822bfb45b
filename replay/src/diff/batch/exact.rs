//! The one test that every claim of a comparison rests on: the stratified permutation test of two groups of runs.
//!
//! If the groups do not differ, any way of dealing a stratum's runs out to them is as likely as the one that was seen,
//! so the second group's hits are hypergeometric. The statistic is the sum over the strata of the difference between
//! the groups' rates. With one run in each group of each stratum this is McNemar's exact test, and with one stratum it
//! is Fisher's.

use statrs::distribution::{ContinuousCDF, Normal};
use statrs::function::factorial::ln_binomial;

/// With more informative strata than this, or more multiplications, the normal approximation is used.
const MAX_EXACT_STRATA: usize = 100;
const MAX_EXACT_STEPS: usize = 20_000_000;
/// The lightest stratum's weight. The others are rounded to whole numbers, and the test is exact for any weights.
const WEIGHT_UNIT: f64 = 12.0;

/// Two groups of runs, and how many of each have some property.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub(super) struct Table {
    pub(super) runs: [usize; 2],
    pub(super) hits: [usize; 2],
}

impl Table {
    pub(super) fn has_both_groups(self) -> bool {
        self.runs[0] > 0 && self.runs[1] > 0
    }

    pub(super) fn rate(self, group: usize) -> f64 {
        self.hits[group] as f64 / self.runs[group] as f64
    }

    /// The second group's rate less the first's.
    pub(super) fn rise(self) -> f64 {
        self.rate(1) - self.rate(0)
    }

    /// The variance of [`Self::rise`] if the groups do not differ.
    pub(super) fn null_variance(self) -> f64 {
        let runs = (self.runs[0] + self.runs[1]) as f64;
        let rate = self.all_hits() as f64 / runs;
        rate * (1.0 - rate) * self.weight() * runs / (runs - 1.0)
    }

    /// Whether dealing its runs out again could give another table.
    pub(super) fn is_informative(self) -> bool {
        self.has_both_groups() && self.all_hits() > 0 && self.all_hits() < self.runs[0] + self.runs[1]
    }

    fn all_hits(self) -> usize {
        self.hits[0] + self.hits[1]
    }

    /// How far [`Self::rise`] moves when one hit changes groups.
    pub(super) fn weight(self) -> f64 {
        1.0 / self.runs[0] as f64 + 1.0 / self.runs[1] as f64
    }

    /// The fewest and the most hits that the second group could have.
    fn bounds(self) -> (usize, usize) {
        (self.all_hits().saturating_sub(self.runs[0]), self.all_hits().min(self.runs[1]))
    }

    /// The probability of each number of hits in the second group, from the fewest on.
    fn probabilities(self) -> Vec<f64> {
        let ways = |runs: usize, hits: usize| ln_binomial(runs as u64, hits as u64);
        let all = ways(self.runs[0] + self.runs[1], self.all_hits());
        let (fewest, most) = self.bounds();
        let probability = |hits| (ways(self.runs[1], hits) + ways(self.runs[0], self.all_hits() - hits) - all).exp();
        (fewest..=most).map(probability).collect()
    }
}

/// The strata of one test, without those that say nothing.
pub(super) struct Strata(Vec<Table>);

impl Strata {
    pub(super) fn of(tables: impl IntoIterator<Item = Table>) -> Self {
        Self(tables.into_iter().filter(|table| table.is_informative()).collect())
    }

    pub(super) fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// The two-sided p-value: twice the smaller tail.
    pub(super) fn p_of_change(&self) -> f64 {
        let [lower, upper] = self.tails();
        (2.0 * lower.min(upper)).min(1.0)
    }

    /// The one-sided p-value for a higher rate in the second group. A rise of less than one standard deviation is
    /// nowhere near significant, and gives 1 without the work.
    pub(super) fn p_of_rise(&self) -> f64 {
        let (rise, deviation) = self.rise_and_deviation();
        if rise < deviation { 1.0 } else { self.tails()[1] }
    }

    fn rise_and_deviation(&self) -> (f64, f64) {
        let variance: f64 = self.0.iter().map(|table| table.null_variance()).sum();
        (self.0.iter().map(|table| table.rise()).sum(), variance.sqrt())
    }

    /// The probabilities of a statistic that is at most, and at least, the observed one.
    fn tails(&self) -> [f64; 2] {
        self.exact_tails().unwrap_or_else(|| self.normal_tails()).map(|tail| tail.min(1.0))
    }

    fn exact_tails(&self) -> Option<[f64; 2]> {
        if self.0.len() > MAX_EXACT_STRATA {
            return None;
        }
        let mut distribution = vec![1.0];
        let mut observed = 0;
        let mut steps = 0;
        let weights = self.whole_weights();
        for (table, &weight) in self.0.iter().zip(&weights) {
            let probabilities = table.probabilities();
            let length = distribution.len() + weight * (probabilities.len() - 1);
            steps += length + distribution.len() * probabilities.len();
            if steps > MAX_EXACT_STEPS {
                return None;
            }
            let mut next = vec![0.0; length];
            for (hits, probability) in probabilities.iter().enumerate() {
                for (sum, before) in next[hits * weight..].iter_mut().zip(&distribution) {
                    *sum += before * probability;
                }
            }
            distribution = next;
            observed += weight * (table.hits[1] - table.bounds().0);
        }
        // A sum that is within a quarter of a step counts as a tie, so that the rounding of the weights does not decide.
        let tie = weights.iter().sum::<usize>() / (4 * weights.len().max(1));
        let lower = distribution.iter().take(observed + tie + 1).sum();
        Some([lower, distribution[observed.saturating_sub(tie)..].iter().sum()])
    }

    fn whole_weights(&self) -> Vec<usize> {
        let lightest = self.0.iter().map(|table| table.weight()).fold(f64::INFINITY, f64::min);
        let whole = |table: &Table| (WEIGHT_UNIT * table.weight() / lightest).round() as usize;
        let divisor = self.0.iter().map(whole).fold(0, greatest_common_divisor);
        self.0.iter().map(|table| whole(table) / divisor).collect()
    }

    fn normal_tails(&self) -> [f64; 2] {
        let (rise, deviation) = self.rise_and_deviation();
        let half_step = self.0.iter().map(|table| table.weight()).sum::<f64>() / self.0.len() as f64 / 2.0;
        let normal = Normal::standard();
        [normal.cdf((rise + half_step) / deviation), normal.sf((rise - half_step) / deviation)]
    }
}

fn greatest_common_divisor(a: usize, b: usize) -> usize {
    if b == 0 { a } else { greatest_common_divisor(b, a % b) }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn pairs(down: usize, up: usize) -> Strata {
        let table = |hits| Table { runs: [1, 1], hits };
        Strata::of([vec![table([1, 0]); down], vec![table([0, 1]); up], vec![table([1, 1]); 40]].concat())
    }

    #[test]
    fn with_one_run_a_task_it_is_mcnemars_exact_test() {
        assert_eq!(pairs(0, 0).p_of_change(), 1.0);
        assert!((pairs(6, 0).p_of_change() - 2.0 / 64.0).abs() < 1e-12);
        assert!((pairs(2, 10).p_of_change() - 2.0 * (1.0 + 12.0 + 66.0) / 4096.0).abs() < 1e-12);
    }

    #[test]
    fn with_one_stratum_it_is_fishers_exact_test() {
        let tea = Strata::of([Table { runs: [4, 4], hits: [1, 3] }]);
        assert!((tea.p_of_rise() - 17.0 / 70.0).abs() < 1e-12);
    }

    #[test]
    fn with_unequal_runs_it_counts_the_permutations_that_are_as_extreme() {
        // Of the 3 x 2 x 6 ways to deal these out, only the observed one has every hit in the second group.
        let tables = [([2, 1], [0, 1]), ([1, 1], [0, 1]), ([2, 2], [0, 2])].map(|(runs, hits)| Table { runs, hits });
        assert!((Strata::of(tables).p_of_rise() - 1.0 / 36.0).abs() < 1e-12);
    }

    #[test]
    fn the_approximation_takes_over_where_it_is_close() {
        let strata = pairs(60, 40);
        assert!((strata.exact_tails().unwrap()[0] - strata.normal_tails()[0]).abs() < 0.0005);
    }
}
