//! The search by itself, on seeded verdicts.

use rollbook_tests::bisection::Planted;

#[test]
fn the_planted_step_of_64_is_named_in_90_of_100_noisy_searches() {
    let score = Planted { steps: 64, culprit: None, rates: [0.7, 0.05] }.search(100);
    assert!(score.right >= 90 && score.wrong <= 3, "{score:?}");
}

#[test]
fn the_first_and_the_last_step_and_other_rates_are_found_too() {
    for (culprit, rates, at_least) in [(Some(0), [0.7, 0.05], 17), (Some(15), [0.7, 0.05], 17), (None, [0.5, 0.0], 16)]
    {
        let score = Planted { steps: 16, culprit, rates }.search(20);
        assert!(score.right >= at_least && score.wrong <= 1, "{culprit:?} {rates:?}: {score:?}");
    }
}

#[test]
fn no_step_is_named_where_the_rate_never_drops() {
    for rate in [0.0, 0.1, 0.5, 0.9, 1.0] {
        assert_eq!(Planted { steps: 16, culprit: None, rates: [rate; 2] }.search(20).wrong, 0, "{rate}");
    }
}
