//! The files in which a person writes rules, labels, normalisers and prices.

use std::sync::LazyLock;

use rollbook_core::text::decode_text;
use rollbook_replay::diff::Normalisers;
use rollbook_replay::diff::batch::Labels;
use rollbook_trace::event::{CallResult, Outcome};
use rollbook_trace::{Answer, Prices, Recorder, RuleSet, Trace};

/// A session of one call, which printed `output`.
pub(super) fn session_with(output: &str) -> Trace {
    let mut recorder = Recorder::in_memory("my-agent", "my-model").unwrap();
    let turn = recorder.start_turn("Run the tests.").unwrap();
    let request = recorder.start_inference(turn).unwrap();
    let answer = Answer::new().call("c1", "shell", r#"{"cmd": "cargo test"}"#);
    let calls = recorder.finish_inference(request, answer).unwrap();
    recorder.finish_call(calls[0], CallResult::exited(1, output)).unwrap();
    recorder.end_turn(turn, Outcome::Completed).unwrap();
    recorder.finish().unwrap()
}

static SESSION: LazyLock<Trace> = LazyLock::new(|| session_with("1 failed\n"));

/// The input is a rules file for `check`.
pub(super) fn rules(input: &[u8]) -> bool {
    let Ok(text) = decode_text(input) else { return false };
    match RuleSet::built_in().with_text("rules.toml", &text) {
        Ok(rules) => drop(rules.check(&SESSION)),
        Err(error) => {
            assert!(error.line.is_none_or(|line| (1..=text.split('\n').count()).contains(&line)), "{error}");
            return false;
        }
    }
    true
}

/// The input is a file of labels.
pub(super) fn labels(input: &[u8]) -> bool {
    let file = file_of(input);
    let Ok(labels) = Labels::read(file.path()) else { return false };
    let names = ["a", "b"].map(|name| [name.to_owned()]);
    let Ok(verdicts) = labels.judge(&[&names[0], &names[1]]) else { return false };
    for (name, verdict) in names.iter().zip(verdicts.passed) {
        assert!(labels.get(name).is_none_or(|exact| verdict == Some(exact)), "{name:?}");
    }
    true
}

/// The input is a file of normalisers, or settings with prices.
pub(super) fn tables(input: &[u8]) -> bool {
    let normalisers = Normalisers::default().with_file(file_of(input).path()).ok();
    let text = decode_text(input).unwrap_or_default();
    let prices = Prices::from_settings(&text).ok().filter(|_| text.contains("prices"));
    let normalised = normalisers.map(|normalisers| normalisers.text(&text).len());
    let cost = prices.map(|prices| prices.of_session(SESSION.session()));
    normalised.is_some() || cost.is_some()
}

fn file_of(content: &[u8]) -> tempfile::NamedTempFile {
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, content).unwrap();
    file
}
