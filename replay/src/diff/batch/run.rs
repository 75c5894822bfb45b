//! One session, reduced to its inputs and to what went wrong in it.

use std::collections::{BTreeMap, BTreeSet};
use std::path::PathBuf;
use std::sync::{Arc, LazyLock};

use regex::Regex;
use rollbook_core::wire::diff::Part;
use rollbook_trace::event::{CallStatus, Outcome, Settings};
use rollbook_trace::{Call, Finding, Session, Trace};
use serde_json::Value;

use super::SuspectKind;
use crate::Cause;
use crate::diff::change::parse;
use crate::diff::normalise::SessionFacts;
use crate::diff::normalise::built_in::TEMP_PATHS;
use crate::diff::settings::{members_of, named_settings, recorded_request};
use crate::diff::side::Side;
use crate::diff::{Normalisers, steps};

/// How much of the end of an output is searched for an error, and how much of the error's line names it.
const TAIL_BYTES: usize = 4 << 10;
const LINE_BYTES: usize = 120;

/// What a batch keeps of one session.
#[derive(Debug, Clone)]
pub struct Run {
    pub(super) path: PathBuf,
    pub(super) passed: bool,
    prompt: Option<String>,
    /// The settings, instructions and tools of its first request, normalised.
    pub(super) inputs: BTreeMap<(Cause, String), Arc<Value>>,
    pub(super) symptoms: BTreeSet<(SuspectKind, String)>,
}

impl Run {
    /// Reads what matters from a session in which the rules found `findings`.
    pub fn of(trace: &Trace, findings: &[Finding<String>], normalisers: &Normalisers) -> Self {
        let side = Side::new(trace, &Session::default(), normalisers);
        let session = side.session;
        let prompt = session.root_turns().find_map(|turn| turn.prompt.as_ref());
        let prompt =
            prompt.and_then(|prompt| Some(side.normalised(side.content(prompt).as_str()?.trim()).into_owned()));

        let mut symptoms = BTreeSet::new();
        for call in session.calls.values() {
            symptoms.extend(errors(&side, call));
        }
        for error in session.inferences.values().filter_map(|inference| inference.error.as_ref()) {
            symptoms.insert((SuspectKind::Error, format!("request: {}", error.kind.describe())));
        }
        for turn in session.turns.values().filter(|turn| !matches!(turn.outcome, Outcome::Completed | Outcome::Unknown))
        {
            let why = turn.error.as_ref().map(|error| format!(": {}", error.kind.describe())).unwrap_or_default();
            symptoms.insert((SuspectKind::Ending, format!("turn {}{why}", turn.outcome)));
        }
        symptoms.extend(findings.iter().map(|finding| (SuspectKind::Finding, finding.rule.clone())));

        let is_temporary = |cwd: &str| SessionFacts::is_temporary(cwd) && normalisers.is_on(TEMP_PATHS);
        let inputs = inputs(&side, is_temporary).into_iter().map(|(name, value)| (name, Arc::new(value))).collect();
        Self { path: trace.path().to_owned(), passed: false, prompt, inputs, symptoms }
    }

    /// Its first prompt, normalised.
    pub fn prompt(&self) -> Option<&str> {
        self.prompt.as_deref()
    }
}

fn inputs(side: &Side<'_>, is_temporary: impl Fn(&str) -> bool) -> BTreeMap<(Cause, String), Value> {
    let session = side.session;
    let mut inputs = BTreeMap::new();
    let Some(root) = session.root() else { return inputs };
    let first = session.inferences.values().find(|inference| inference.thread == root.id);
    let settings: &Settings = first.map_or(&root.settings, |inference| &inference.settings);

    let mut all = named_settings(side, settings);
    if let Some(request) = first.and_then(|first| recorded_request(side, first)) {
        let sent = side.normalised_value(members_of(side, request, Part::Settings).into(), true);
        all.extend(sent.as_object().cloned().unwrap_or_default());
    }
    all.insert("agent".into(), format!("{} {}", session.agent, session.version).trim_end().into());
    inputs.extend(all.into_iter().map(|(key, value)| ((Cause::Settings, key), side.normalised_value(value, false))));
    let cwd = settings.cwd.as_deref().map(|cwd| if is_temporary(cwd) { "<tmp>" } else { cwd });
    inputs.extend(cwd.map(|cwd| ((Cause::Settings, "cwd".into()), cwd.into())));
    let prompt = settings.instructions.as_ref().map(|text| side.normalised(&side.trace.text(text)).into());
    inputs.extend(prompt.map(|text| ((Cause::Instructions, "system prompt".into()), text)));
    let tools =
        settings.tools.as_ref().map(|tools| side.normalised_value(parse(side.trace.text(tools).as_bytes()), true));
    inputs.extend(tools.map(|tools| ((Cause::Tools, "tools".into()), tools)));

    let before_first_request = root.items.iter().take_while(|entry| first.is_none_or(|first| entry.seq < first.id.0));
    for input in before_first_request.flat_map(|entry| steps::inputs(side, entry.seq, &entry.item)) {
        let content = side.normalised_value(input.content, true);
        match (inputs.entry((input.cause, input.subject)).or_insert(Value::Null), content) {
            (Value::String(earlier), Value::String(more)) => *earlier += &format!("\n{more}"),
            (earlier, content) if earlier.is_null() => *earlier = content,
            (earlier, content) => *earlier = Value::from(vec![earlier.take(), content]),
        }
    }
    inputs
}

/// How a call failed: its error line, and also its status, since the line may differ from task to task.
fn errors(side: &Side<'_>, call: &Call) -> Vec<(SuspectKind, String)> {
    static ERROR_WORDS: LazyLock<Regex> = LazyLock::new(|| {
        let words = "error|fatal|panic|exception|denied|refused|not found|no such|cannot|could not|timed out|fail";
        Regex::new(&format!("(?i-u){words}")).expect("the pattern is valid")
    });
    // Unlike in a diff, numbers and paths are masked here, so that one error counts as one across tasks.
    static PATHS_AND_NUMBERS: LazyLock<Regex> =
        LazyLock::new(|| Regex::new(r"[^ '`:(]*/[^ '`:)]+|(?-u:\b)[0-9][0-9.]*").expect("the pattern is valid"));
    let is_error = !matches!(call.status, CallStatus::Succeeded | CallStatus::NotRecorded);
    let Some(result) = call.result.as_ref().filter(|_| is_error) else { return Vec::new() };
    let how = result.exit_code.filter(|code| *code != 0).map_or(call.status.to_string(), |code| format!("exit {code}"));
    let output = side.trace.text(&result.output);
    let tail = side.normalised(&output[output.ceil_char_boundary(output.len().saturating_sub(TAIL_BYTES))..]);
    let mut lines = tail.lines().map(str::trim).filter(|line| !line.is_empty());
    let line = lines.clone().rfind(|line| ERROR_WORDS.is_match(line)).or(lines.next_back());
    let line = line.map(|line| {
        let line = PATHS_AND_NUMBERS.replace_all(line, "…");
        (SuspectKind::Error, format!("{}: {}", call.name, &line[..line.floor_char_boundary(LINE_BYTES)]))
    });
    line.into_iter().chain([(SuspectKind::Ending, format!("{}: {how}", call.name))]).collect()
}
