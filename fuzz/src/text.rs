//! The scanners of free text: what a model wrote as a command or a program, and what a command printed.

use rollbook_core::secret::{Finder, Masker};
use rollbook_machine::policy::Judgement;
use rollbook_machine::{Behaviour, Rules};
use rollbook_replay::diff::{Normalisers, diff};
use rollbook_sources::frameworks;
use rollbook_sources::patch::{PatchCommand, in_program};

use super::halves;
use super::settings::session_with;

/// The input is a file of rules for commands, a line `=====`, and a shell script.
pub(super) fn shell(input: &[u8]) -> bool {
    const FORBID: &str = "[[rule]]\nprefix = ['zap']\ndecision = 'forbid'";
    let (file, script) = halves(input);
    let parsed = Rules::parse("rules.toml", &file);
    if let Err(error) = &parsed {
        assert!((1..=file.split('\n').count()).contains(&error.line), "{error}");
    }
    let mut rules = parsed.clone().unwrap_or_default();
    rules.extend(Rules::parse("forbid.toml", FORBID).unwrap());
    for behaviour in [Behaviour::V1, Behaviour::V2] {
        let _ = rules.judge(&script, behaviour);
        let joined = rules.judge(&format!("zap;\n{script}"), behaviour);
        assert!(!matches!(joined, Judgement::Allowed { .. } | Judgement::ReadOnly), "a forbidden command is hidden");
    }
    parsed.is_ok()
}

/// The input is a system prompt, a line `=====`, and a program, a command or a value.
pub(super) fn program(input: &[u8]) -> bool {
    let (system, program) = halves(input);
    let offered = frameworks::functions_in(&system);
    let unseen = frameworks::unseen_tools(&program, &system, &[]);
    assert!(unseen.iter().flatten().all(|tool| offered.iter().any(|(name, _)| name == tool)));
    let _ = frameworks::answer_in(frameworks::FINAL_ANSWER, &program);
    let value = frameworks::structured_value(&program);
    let patch = PatchCommand::parse(&program).and_then(|command| command.patch("{}"));
    let patches = Vec::from_iter(in_program(&program).into_iter().flatten().chain(patch));
    let headers = patches.iter().flat_map(|patch| rollbook_core::patch::headers(patch)).count();
    unseen.iter().any(Option::is_some) || value.is_some() || headers > 0
}

/// The input is any bytes that may hold a secret.
pub(super) fn secret(input: &[u8]) -> bool {
    assert!(Finder::default().find(input).iter().all(|found| input.get(found.range.clone()).is_some()));
    let mut masker = Masker::new(Finder::default());
    let mut masked = input.to_vec();
    let has_secret = masker.mask(&mut masked);
    assert!(has_secret || masked == input, "a text without a secret was changed");
    assert!(str::from_utf8(input).is_err() || str::from_utf8(&masked).is_ok(), "it is no longer UTF-8");
    let _ = masker.remnant(&masked);
    has_secret
}

/// The input is what a command printed in one run, a line `=====`, and what it printed in another.
pub(super) fn output(input: &[u8]) -> bool {
    let (one, other) = halves(input);
    let normalisers = Normalisers::default();
    let first = session_with(&one);
    assert!(diff(&first, &session_with(&one), &normalisers).same, "a run differs from its twin");
    let _ = diff(&first, &session_with(&other), &normalisers).headline();
    normalisers.text(&one) != one
}
