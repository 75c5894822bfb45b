//! What a test may ask about its run: its calls, turns and tokens, and whether it keeps rules.

use rollbook_trace::{Level, RuleSet, Trace};
use serde_json::{Value, json};

use super::protocol::{Problem, Reply, Rules};
use crate::command::check;
use crate::failure::Failure;

/// The calls of every thread, and the turns of those that are no sub-agents. What is not recorded is null.
pub(super) fn of(trace: &Trace) -> Value {
    let query = trace.query();
    let calls = query.calls().map(|call| {
        let input = call.input().unwrap_or_default();
        json!({
            "name": call.name,
            "call_id": call.call_id,
            "arguments": serde_json::from_str::<Value>(&input).ok().filter(Value::is_object),
            "input": input,
            "output": call.output().ok(),
            "status": call.status,
            "request": call.inference().map(|inference| inference.number),
        })
    });
    let own_turns = query.turns().filter(|turn| turn.thread().is_some_and(|thread| thread.parent().is_none()));
    let turns = own_turns.map(|turn| {
        json!({
            "prompt": turn.prompt(),
            "answer": turn.answer(),
            "outcome": turn.outcome,
            "requests": turn.inferences().count(),
            "tokens": turn.usage().ok(),
        })
    });
    json!({
        "calls": calls.collect::<Vec<_>>(),
        "turns": turns.collect::<Vec<_>>(),
        "requests": query.inferences().count(),
        "tokens": query.usage().ok(),
    })
}

pub(super) fn check(trace: &Trace, given: &Rules) -> Reply {
    let mut rules = given.files.iter().try_fold(RuleSet::built_in(), RuleSet::with_file).map_err(Failure::new)?;
    if let Some(text) = &given.text {
        rules = rules.with_text("rules", text).map_err(Failure::new)?;
    }
    for (names, level) in [(&given.allow, Level::Allow), (&given.deny, Level::Error)] {
        rules = names.iter().try_fold(rules, |rules, name| rules.with_level(name, level)).map_err(Failure::new)?;
    }
    check::errors_as_text(rules.check(trace)).map_or(Ok(json!({})), |text| Err(Problem::new(text, None)))
}
