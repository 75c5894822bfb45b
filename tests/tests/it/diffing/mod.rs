//! `rollbook diff`: two sessions, two requests of one, and two folders of runs.

mod batches;
mod evals;
mod planted;
mod recordings;
mod requests;
mod sessions;

use rollbook_tests::Rollout;

/// A rollout whose steps are these commands, each with its output.
fn rollout(seed: u64, prompt: &str, steps: &[(&str, &str)], answer: &str) -> String {
    let mut rollout = Rollout::new(seed, "some-model", "Be brief.", prompt);
    steps.iter().for_each(|(command, output)| rollout.step("Looking.", command, 0, output));
    rollout.answer(answer)
}
