//! Pass rates and their intervals, pass@k and pass^k. Each task has the same weight, however many runs it has.

use serde::Serialize;
use statrs::distribution::{ContinuousCDF, Normal, StudentsT};

use super::exact::{Strata, Table};

/// The level of the paired test, and what the intervals leave out.
pub(super) const LEVEL: f64 = 0.05;
/// How often a change of the detectable size is found.
const POWER: f64 = 0.8;
/// Beyond this, Student's distribution is as good as normal.
const MAX_FREEDOM: f64 = 1000.0;

/// How often one task passed.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct Passes {
    /// The runs that passed.
    pub passed: usize,
    /// All its runs that have a verdict.
    pub runs: usize,
}

/// How a set of runs did.
#[derive(Debug, Clone, Default, PartialEq, Serialize)]
#[non_exhaustive]
pub struct Scores {
    /// How many tasks there are.
    pub tasks: usize,
    /// How many runs they have.
    pub runs: usize,
    /// How many of those passed.
    pub passed: usize,
    /// The mean of the tasks' pass rates.
    pub pass_rate: f64,
    /// Its 95% interval, for tasks such as these.
    pub interval: [f64; 2],
    /// From k = 1, the chance that at least one of k runs of a task passes. It ends where most tasks have no more runs.
    pub pass_at_k: Vec<f64>,
    /// The chance that all k pass.
    pub pass_hat_k: Vec<f64>,
    /// How many tasks have k runs or more, and so count for that k.
    pub tasks_at_k: Vec<usize>,
    /// How many tasks both passed and failed.
    pub flaky_tasks: usize,
}

impl Scores {
    /// The scores of these tasks. One without runs is left out.
    pub fn of(tasks: impl IntoIterator<Item = Passes>) -> Self {
        let tasks: Vec<_> = tasks.into_iter().filter(|task| task.runs > 0).collect();
        let mut runs: Vec<_> = tasks.iter().map(|task| task.runs).collect();
        runs.sort_unstable();
        let Some(&max_k) = runs.get(runs.len() / 2) else { return Self::default() };
        let tasks_at_k: Vec<_> = (1..=max_k).map(|k| runs.len() - runs.partition_point(|runs| *runs < k)).collect();
        let pass_hat_k = chances_of_only(&tasks, &tasks_at_k, |task| task.passed);
        let all_fail = chances_of_only(&tasks, &tasks_at_k, |task| task.runs - task.passed);
        let mut pass_at_k: Vec<_> = all_fail.iter().map(|chance| 1.0 - chance).collect();
        pass_at_k[0] = pass_hat_k[0];
        Self {
            tasks: tasks.len(),
            runs: runs.iter().sum(),
            passed: tasks.iter().map(|task| task.passed).sum(),
            pass_rate: pass_hat_k[0],
            interval: rate_interval(&tasks, pass_hat_k[0]),
            pass_at_k,
            pass_hat_k,
            tasks_at_k,
            flaky_tasks: tasks.iter().filter(|task| task.passed > 0 && task.passed < task.runs).count(),
        }
    }
}

/// For each k, the chance that k runs that are drawn from a task without replacement are all among its `wanted` ones.
fn chances_of_only(tasks: &[Passes], tasks_at_k: &[usize], wanted: fn(&Passes) -> usize) -> Vec<f64> {
    let mut sums = vec![0.0; tasks_at_k.len()];
    for task in tasks {
        let mut chance = 1.0;
        for (drawn, sum) in sums.iter_mut().enumerate().take(wanted(task)) {
            chance *= (wanted(task) - drawn) as f64 / (task.runs - drawn) as f64;
            *sum += chance;
        }
    }
    sums.iter().zip(tasks_at_k).map(|(sum, tasks)| sum / *tasks as f64).collect()
}

fn normal_quantile(probability: f64) -> f64 {
    Normal::standard().inverse_cdf(probability)
}

/// Wilson's interval, on the number of independent runs that would be as precise as these.
fn rate_interval(tasks: &[Passes], rate: f64) -> [f64; 2] {
    let z = normal_quantile(1.0 - LEVEL / 2.0);
    let size = effective_runs(tasks, rate, z);
    let centre = rate + z * z / (2.0 * size);
    let reach = z * (rate * (1.0 - rate) / size + z * z / (4.0 * size * size)).sqrt();
    let [low, high] = [centre - reach, centre + reach].map(|end| end / (1.0 + z * z / size));
    [low.clamp(0.0, rate), high.clamp(rate, 1.0)]
}

/// Runs of one task tend to agree, so they are worth something between one run and all of them.
fn effective_runs(tasks: &[Passes], rate: f64, z: f64) -> f64 {
    let count = tasks.len() as f64;
    let student = StudentsT::new(0.0, 1.0, (count - 1.0).min(MAX_FREEDOM)).ok();
    let Some(student) = student.filter(|_| rate > 0.0 && rate < 1.0) else { return count };
    let squares: f64 = tasks.iter().map(|task| (task.passed as f64 / task.runs as f64 - rate).powi(2)).sum();
    let variance = squares / (count * (count - 1.0));
    let if_independent = count * count / tasks.iter().map(|task| 1.0 / task.runs as f64).sum::<f64>();
    let size = rate * (1.0 - rate) / variance * (z / student.inverse_cdf(1.0 - LEVEL / 2.0)).powi(2);
    size.min(if_independent).max(count)
}

/// How the pass rate of the same tasks changed from A to B.
#[derive(Debug, Clone, Copy, Default, PartialEq, Serialize)]
#[non_exhaustive]
pub struct RateChange {
    /// B's pass rate less A's, from -1 to 1.
    pub estimate: f64,
    /// Its 95% interval, for these very tasks.
    pub interval: [f64; 2],
    /// The two-sided p-value of the paired test.
    pub p_value: f64,
    /// Whether that is at most 0.05.
    pub significant: bool,
    /// The size of a change that this many runs show four times in five. `None` if they are too few for any.
    pub detectable: Option<f64>,
}

impl RateChange {
    /// The change over `tasks`, whose hits are failures.
    pub(super) fn of(tasks: &[Table]) -> Self {
        if tasks.is_empty() {
            return Self { p_value: 1.0, ..Self::default() };
        }
        let mean = |each: fn(Table) -> f64| tasks.iter().map(|task| each(*task)).sum::<f64>() / tasks.len() as f64;
        let count = tasks.len() as f64;
        let estimate = Some(-mean(Table::rise)).filter(|it| it.abs() > 1e-12).unwrap_or(0.0);
        let p_value = Strata::of(tasks.iter().copied()).p_of_change();
        let significant = p_value <= LEVEL;

        // Two imagined flips of one run keep the interval open when every task came out the same each time.
        let one_run = mean(|task| 1.0 / task.runs[0].min(task.runs[1]) as f64);
        let z = normal_quantile(1.0 - LEVEL / 2.0);
        let reach = z * (count * mean(variance_of_rise) + 2.0 * one_run * one_run).sqrt() / count;
        let [low, high] = [(estimate - reach).max(-1.0), (estimate + reach).min(1.0)];
        // The test is exact and the interval is not, so the test decides on which side of zero it ends.
        let interval = match significant {
            true if estimate < 0.0 => [low, high.min(0.0)],
            true => [low.max(0.0), high],
            false => [low.min(0.0), high.max(0.0)],
        };

        // A loss of D passes adds noise of its own, so D solves D² = K (V + D / runs).
        let k = (z + normal_quantile(POWER)).powi(2);
        let added = k * mean(Table::weight) / 2.0;
        let loss = (added + (added * added + 4.0 * k * count * mean(Table::null_variance)).sqrt()) / 2.0;
        Self { estimate, interval, p_value, significant, detectable: Some(loss / count).filter(|it| *it <= 1.0) }
    }
}

/// An unbiased estimate where both sides have several runs. Otherwise the square, which is on average no smaller.
fn variance_of_rise(task: Table) -> f64 {
    let of_side = |side: usize| task.rate(side) * (1.0 - task.rate(side)) / (task.runs[side] - 1) as f64;
    if task.runs.contains(&1) { task.rise().powi(2) } else { of_side(0) + of_side(1) }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn scores(tasks: &[(usize, usize)]) -> Scores {
        Scores::of(tasks.iter().map(|&(passed, runs)| Passes { passed, runs }))
    }

    #[track_caller]
    fn assert_near(found: &[f64], expected: &[f64]) {
        let is_near = found.len() == expected.len() && found.iter().zip(expected).all(|(a, b)| (a - b).abs() < 1e-4);
        assert!(is_near, "{found:?}");
    }

    #[test]
    fn pass_at_k_and_pass_hat_k_are_the_chances_of_drawing_k_runs() {
        let found = scores(&[(2, 4), (4, 4), (0, 4)]);
        assert_near(&found.pass_hat_k, &[0.5, (1.0 / 6.0 + 1.0) / 3.0, 1.0 / 3.0, 1.0 / 3.0]);
        assert_near(&found.pass_at_k, &[0.5, (5.0 / 6.0 + 1.0) / 3.0, 2.0 / 3.0, 2.0 / 3.0]);
        assert_eq!(found.flaky_tasks, 1);
    }

    #[test]
    fn a_task_that_lacks_runs_is_left_out_of_the_larger_k_only() {
        let found = scores(&[(1, 2), (2, 2), (0, 1)]);
        assert_eq!(found.tasks_at_k, [3, 2]);
        assert_near(&found.pass_hat_k, &[0.5, 0.5]);
    }

    #[test]
    fn with_one_run_a_task_the_interval_is_wilsons_and_copies_of_runs_do_not_narrow_it() {
        for runs in [1, 5] {
            assert_near(&scores(&[vec![(runs, runs); 8], vec![(0, runs); 2]].concat()).interval, &[0.4902, 0.9433]);
        }
        assert_near(&scores(&[(0, 1); 10]).interval, &[0.0, 0.2775]);
        assert_near(&scores(&[(1, 1)]).interval, &[0.2065, 1.0]);
    }
}
