//! How often `bisect` names a planted step within its 60 reruns, beside a binary search with as many.
//!
//! It fails unless at least 90 in 100 are right at 64 steps, with rates of 70% and 5%. The verdicts are seeded, so the
//! figures are the same on every machine.

use std::process::ExitCode;

use rollbook_replay::bisect::Probe;
use rollbook_tests::bisection::{MAX_RERUNS, Planted};

const SESSIONS: u64 = 1000;
const STEPS: usize = 64;
const MIN_RIGHT_PERCENT: f64 = 90.0;

pub(crate) fn run() -> ExitCode {
    let cases = [
        ("any step", None, [0.7, 0.05]),
        ("the first", Some(0), [0.7, 0.05]),
        ("the last", Some(STEPS - 1), [0.7, 0.05]),
        ("any step", None, [1.0, 0.0]),
        ("any step", None, [0.9, 0.3]),
        ("any step", None, [0.4, 0.0]),
        ("any step", None, [0.5, 0.1]),
        ("none", None, [0.5, 0.5]),
        ("none", None, [0.1, 0.1]),
    ];
    println!(
        "{:10}{:>12}{:>8}{:>8}{:>8}{:>24}",
        "culprit", "rates", "right", "wrong", "reruns", "binary search is right"
    );
    let percent = |count: u32| 100.0 * f64::from(count) / SESSIONS as f64;
    let mut right = Vec::new();
    for (name, culprit, rates) in cases {
        let planted = Planted { steps: STEPS, culprit, rates };
        let score = planted.search(SESSIONS);
        let by_halving = (0..SESSIONS).filter(|seed| binary_search_is_right(planted, *seed)).count() as u32;
        println!(
            "{name:10}{:>12}{:7.1}%{:7.1}%{:8.1}{:23.1}%",
            format!("{:.0}% / {:.0}%", 100.0 * rates[0], 100.0 * rates[1]),
            percent(score.right),
            percent(score.wrong),
            f64::from(score.reruns) / SESSIONS as f64,
            percent(by_halving),
        );
        right.push(percent(score.right));
    }
    if right[0] >= MIN_RIGHT_PERCENT { ExitCode::SUCCESS } else { ExitCode::FAILURE }
}

/// `git bisect` for a flaky test: each halving gets an equal share of the reruns, and a majority decides it.
fn binary_search_is_right(planted: Planted, seed: u64) -> bool {
    let (culprit, mut passes) = planted.draw(seed);
    let tries = MAX_RERUNS / STEPS.ilog2();
    let mut suspects = 0..STEPS;
    while suspects.len() > 1 {
        let middle = suspects.start.midpoint(suspects.end);
        let passed = (0..tries).filter(|_| passes(Probe::Step(middle))).count() as u32;
        suspects = if 2 * passed >= tries { middle..suspects.end } else { suspects.start..middle };
    }
    suspects.start == culprit && planted.rates[0] > planted.rates[1]
}
