//! Reducing a session to a [`Run`], on any thread.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::sync::{Arc, Mutex, PoisonError};

use rollbook_core::secret::Finder;
use rollbook_core::wire::diff::Part;
use rollbook_trace::event::{CallStatus, Failure, FailureKind, Outcome, Settings};
use rollbook_trace::{Call, Digest, Finding, Seq, Session, Trace, Turn};
use serde_json::Value;

use super::run::{GroupBy, Inputs, Run, Sign, SuspectKind, Symptom};
use super::wording::{error_line, stated_error, wording};
use crate::Cause;
use crate::diff::align::key;
use crate::diff::change::parse;
use crate::diff::normalise::built_in::TEMP_PATHS;
use crate::diff::normalise::{Masked, SessionFacts};
use crate::diff::settings::{members_of, named_settings, recorded_request};
use crate::diff::side::Side;
use crate::diff::{Normalisers, steps};

/// How much of the end of an output is searched for an error.
const TAIL_BYTES: usize = 4 << 10;
/// A shorter text is normalised sooner than it is looked up.
const MIN_CACHED_BYTES: usize = 256;

/// Makes small [`Run`]s of sessions. Most runs have the same instructions and tools, which it keeps once.
pub struct Summariser<'a> {
    normalisers: &'a Normalisers,
    secrets: Finder,
    /// Each value of an input, by its hash.
    values: Mutex<HashMap<u64, Arc<Value>>>,
    /// What the texts that are normalised alike in every session become, as text and as JSON.
    normalised: Mutex<HashMap<(Digest, Form), Arc<Value>>>,
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Form {
    Text,
    Json,
}

impl<'a> Summariser<'a> {
    /// What `secrets` finds is left out of the errors' wordings, in which it could not be recognised later.
    pub fn new(normalisers: &'a Normalisers, secrets: Finder) -> Self {
        Self { normalisers, secrets, values: Mutex::default(), normalised: Mutex::default() }
    }

    /// Reads what matters from a session in which the rules found `findings`. Its key is its first prompt, normalised.
    pub fn run(&self, trace: &Trace, findings: &[Finding<String>]) -> Run {
        let side = Side::new(trace, &Session::default(), self.normalisers);
        side.fresh.read_only_the_start();
        let prompt = side.session.root_turns().find_map(|turn| turn.prompt.as_ref());
        let key = prompt.and_then(|prompt| Some(side.normalised(side.content(prompt).as_str()?.trim()).into()));
        let mut run = Run { key, inputs: self.inputs(&side), ..Run::default() };
        run.place.path = trace.path().display().to_string();
        self.note_failures(&side, &mut run);
        let mut rules = BTreeSet::new();
        for finding in findings.iter().filter(|finding| rules.insert(&finding.rule)) {
            run.symptoms.push(Symptom { kind: SuspectKind::Finding, name: finding.rule.clone() });
            run.signs.push(Sign { by: GroupBy::Rule, name: finding.rule.clone(), event: finding.event });
        }
        run.symptoms.sort_unstable();
        run.symptoms.dedup();
        run.symptoms.shrink_to_fit();
        run
    }

    fn note_failures(&self, side: &Side<'_>, run: &mut Run) {
        let session = side.session;
        let mut errors: Vec<(Seq, String)> = Vec::new();
        let mut endings = Vec::new();
        let has_failed = |call: &&Call| !matches!(call.status, CallStatus::Succeeded | CallStatus::NotRecorded);
        let failed_calls = || session.calls.values().filter(has_failed).filter(|call| call.result.is_some());
        for (call, result) in failed_calls().filter_map(|call| Some((call, call.result.as_ref()?))) {
            // The status is kept beside the line, since the line may differ from task to task.
            let code = result.exit_code.filter(|code| *code != 0);
            let status = code.map_or(call.status.to_string(), |code| format!("exit {code}"));
            endings.push(format!("{}: {status}", call.name));
            let wording = self.wording_of(side, &side.trace.text(&result.output));
            errors.extend(wording.map(|wording| (call.id.0, format!("{}: {wording}", call.name))));
        }
        for call in session.calls.values().filter(|call| call.status == CallStatus::NotRecorded) {
            let line = call.result.as_ref().and_then(|result| stated_error(&side.trace.text(&result.output)));
            let wording = line.and_then(|line| self.wording_of(side, &line));
            errors.extend(wording.map(|wording| (call.id.0, format!("{}: {wording}", call.name))));
        }
        for inference in session.inferences.values() {
            errors
                .extend(inference.error.iter().map(|it| (inference.id.0, format!("request: {}", self.why(side, it)))));
        }
        let has_stopped = |turn: &&Turn| !matches!(turn.outcome, Outcome::Completed | Outcome::Unknown);
        let end = |turn: &Turn| turn.life.end.unwrap_or(turn.id.0);
        for turn in session.turns.values().filter(has_stopped) {
            endings.push(ending(turn));
            let mut requests = session.inferences.values().rev().filter(|it| it.turn == Some(turn.id));
            let own_error = turn.error.iter().filter(|_| requests.next().is_none_or(|last| last.error.is_none()));
            errors.extend(own_error.map(|error| (end(turn), format!("turn: {}", self.why(side, error)))));
        }

        let last_error = errors.iter().max().map(|(event, name)| (GroupBy::Error, name.clone(), *event));
        let last_tool = failed_calls().next_back().map(|call| (GroupBy::Tool, call.name.clone(), call.id.0));
        let last_turn = session.final_turn().filter(has_stopped).map(|turn| (GroupBy::Ending, ending(turn), end(turn)));
        let signs = [last_error, last_tool, last_turn].into_iter().flatten();
        run.signs.extend(signs.map(|(by, name, event)| Sign { by, name, event: Some(event) }));
        run.symptoms.extend(errors.into_iter().map(|(_, name)| Symptom { kind: SuspectKind::Error, name }));
        run.symptoms.extend(endings.into_iter().map(|name| Symptom { kind: SuspectKind::Ending, name }));
    }

    /// The kind of a failure or, where that says little, its message.
    fn why(&self, side: &Side<'_>, failure: &Failure) -> String {
        let is_vague = matches!(failure.kind, FailureKind::Other | FailureKind::BadRequest);
        let message = is_vague.then(|| self.wording_of(side, &failure.message)).flatten();
        message.unwrap_or_else(|| failure.kind.describe().into())
    }

    fn wording_of(&self, side: &Side<'_>, output: &str) -> Option<String> {
        let start = output.ceil_char_boundary(output.len().saturating_sub(TAIL_BYTES));
        // A line is read from its start, which says what the error is, and what in it is a secret.
        let start = output[..start].rfind('\n').map_or(0, |at| at + 1);
        let line = error_line(&output[start..])?;
        let mut line = line[..line.floor_char_boundary(TAIL_BYTES)].to_owned();
        for secret in self.secrets.find_strings(&line) {
            line = line.replace(&secret, "…");
        }
        Some(wording(&self.normalisers.text_in(&side.facts, &line, &mut Masked::default())))
    }

    fn inputs(&self, side: &Side<'_>) -> Inputs {
        let mut inputs = Inputs::new();
        let Some(root) = side.session.root() else { return inputs };
        let first = side.session.inferences.values().find(|inference| inference.thread == root.id);
        let settings: &Settings = first.map_or(&root.settings, |inference| &inference.settings);

        let mut all = named_settings(side, settings);
        if let Some(request) = first.and_then(|first| recorded_request(side, first)) {
            let sent = side.normalised_value(members_of(side, request, Part::Settings).into(), true);
            all.extend(sent.as_object().cloned().unwrap_or_default());
        }
        all.insert("agent".into(), format!("{} {}", side.session.agent, side.session.version).trim_end().into());
        for (name, value) in all {
            inputs.insert((Cause::Settings, name), self.shared(side.normalised_value(value, false)));
        }
        if let Some(cwd) = settings.cwd.as_deref() {
            let is_temporary = SessionFacts::is_temporary(cwd) && self.normalisers.is_on(TEMP_PATHS);
            let cwd = if is_temporary { "<tmp>" } else { cwd };
            inputs.insert((Cause::Settings, "cwd".into()), self.shared(cwd.into()));
        }
        for (cause, name, payload, form) in [
            (Cause::Instructions, "system prompt", &settings.instructions, Form::Text),
            (Cause::Tools, "tools", &settings.tools, Form::Json),
        ] {
            let value = payload.as_ref().map(|payload| self.normalise(side, &side.trace.text(payload), form));
            inputs.extend(value.map(|value| ((cause, name.into()), value)));
        }

        let mut items: BTreeMap<_, Vec<_>> = BTreeMap::new();
        let before_first = root.items.iter().take_while(|entry| first.is_none_or(|first| entry.seq < first.id.0));
        for input in before_first.flat_map(|entry| steps::inputs(side, entry.seq, &entry.item)) {
            items.entry((input.cause, input.subject)).or_default().push(input.content);
        }
        for (name, mut parts) in items {
            parts.splice(0..0, inputs.get(&name).map(|earlier| Value::clone(earlier)));
            inputs.insert(name, self.joined(side, parts));
        }
        inputs
    }

    /// The items on one subject as one value.
    fn joined(&self, side: &Side<'_>, mut parts: Vec<Value>) -> Arc<Value> {
        if let Some(texts) = parts.iter().map(Value::as_str).collect::<Option<Vec<_>>>() {
            return self.normalise(side, &texts.join("\n"), Form::Text);
        }
        let value = if parts.len() == 1 { parts.remove(0) } else { parts.into() };
        self.shared(side.normalised_value(value, true))
    }

    fn normalise(&self, side: &Side<'_>, text: &str, form: Form) -> Arc<Value> {
        let cache = || self.normalised.lock().unwrap_or_else(PoisonError::into_inner);
        let may_be_common = text.len() >= MIN_CACHED_BYTES && !side.facts.is_mentioned_in(text);
        let name = may_be_common.then(|| (Digest::of(text.as_bytes()), form));
        if let Some(known) = name.and_then(|name| cache().get(&name).cloned()) {
            return known;
        }
        let value = self.shared(match form {
            Form::Text => side.normalised(text).into(),
            Form::Json => side.normalised_value(parse(text.as_bytes()), true),
        });
        // Only its own session can say whether an id or a date is fresh.
        if let Some(name) = name.filter(|_| self.normalisers.tokens(text).is_empty()) {
            cache().insert(name, value.clone());
        }
        value
    }

    fn shared(&self, value: Value) -> Arc<Value> {
        let hash = key(&value);
        let mut values = self.values.lock().unwrap_or_else(PoisonError::into_inner);
        values.entry(hash).or_insert_with(|| value.into()).clone()
    }
}

fn ending(turn: &Turn) -> String {
    let why = turn.error.as_ref().map(|error| format!(": {}", error.kind.describe())).unwrap_or_default();
    format!("turn {}{why}", turn.outcome)
}
