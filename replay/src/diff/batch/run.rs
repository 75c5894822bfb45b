//! One session, cut down to what it was given and what went wrong in it.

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
use crate::diff::normalise::Local;
use crate::diff::normalise::built_in::TEMP_PATHS;
use crate::diff::settings::{members_of, named, recorded};
use crate::diff::side::Side;
use crate::diff::{Normalisers, steps};

/// An error is looked for in this much of the end of an output, and named by this much of its line.
const TAIL_BYTES: usize = 4 << 10;
const LINE_BYTES: usize = 120;

/// What a batch keeps of one session.
#[derive(Debug, Clone)]
pub struct Run {
    pub(super) path: PathBuf,
    pub(super) passed: bool,
    prompt: Option<String>,
    /// What its first request was made under, normalised.
    pub(super) inputs: BTreeMap<(Cause, String), Arc<Value>>,
    pub(super) symptoms: BTreeSet<(SuspectKind, String)>,
}

impl Run {
    /// Reads what matters from a session in which the rules found `findings`.
    pub fn of(trace: &Trace, findings: &[Finding<String>], normalisers: &Normalisers) -> Self {
        let side = Side::new(trace, &Session::default(), normalisers);
        let session = side.session;
        let prompt = session.root_turns().find_map(|turn| turn.prompt.as_ref());
        let prompt = prompt.and_then(|prompt| Some(side.normal(side.said(prompt).as_str()?.trim()).into_owned()));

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

        let is_temporary = |cwd: &str| Local::is_temporary(cwd) && normalisers.is_on(TEMP_PATHS);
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

    let mut all = named(side, settings);
    if let Some(request) = first.and_then(|first| recorded(side, first)) {
        let sent = side.normal_value(members_of(side, request, Part::Settings).into(), true);
        all.extend(sent.as_object().cloned().unwrap_or_default());
    }
    all.insert("agent".into(), format!("{} {}", session.agent, session.version).trim_end().into());
    inputs.extend(all.into_iter().map(|(key, value)| ((Cause::Settings, key), side.normal_value(value, false))));
    let cwd = settings.cwd.as_deref().map(|cwd| if is_temporary(cwd) { "<tmp>" } else { cwd });
    inputs.extend(cwd.map(|cwd| ((Cause::Settings, "cwd".into()), cwd.into())));
    let prompt = settings.instructions.as_ref().map(|text| side.normal(&side.trace.text(text)).into());
    inputs.extend(prompt.map(|text| ((Cause::Instructions, "system prompt".into()), text)));
    let tools = settings.tools.as_ref().map(|tools| side.normal_value(parse(side.trace.text(tools).as_bytes()), true));
    inputs.extend(tools.map(|tools| ((Cause::Tools, "tools".into()), tools)));

    let told = root.items.iter().take_while(|entry| first.is_none_or(|first| entry.seq < first.id.0));
    for input in told.flat_map(|entry| steps::inputs(side, entry.seq, &entry.item)) {
        let said = side.normal_value(input.said, true);
        match (inputs.entry((input.cause, input.subject)).or_insert(Value::Null), said) {
            (Value::String(earlier), Value::String(more)) => *earlier += &format!("\n{more}"),
            (earlier, said) if earlier.is_null() => *earlier = said,
            (earlier, said) => *earlier = Value::from(vec![earlier.take(), said]),
        }
    }
    inputs
}

/// How a call went wrong: by its line of error and, since that line may differ with the task, by its status.
fn errors(side: &Side<'_>, call: &Call) -> Vec<(SuspectKind, String)> {
    static ALARM: LazyLock<Regex> = LazyLock::new(|| {
        let words = "error|fatal|panic|exception|denied|refused|not found|no such|cannot|could not|timed out|fail";
        Regex::new(&format!("(?i-u){words}")).expect("the pattern is valid")
    });
    // Here, unlike in a comparison, numbers and paths go: they keep one error from being counted as one.
    static PARTICULAR: LazyLock<Regex> =
        LazyLock::new(|| Regex::new(r"[^ '`:(]*/[^ '`:)]+|(?-u:\b)[0-9][0-9.]*").expect("the pattern is valid"));
    let Some(result) = call.result.as_ref().filter(|_| call.status != CallStatus::Succeeded) else { return Vec::new() };
    let how = result.exit_code.filter(|code| *code != 0).map_or(call.status.to_string(), |code| format!("exit {code}"));
    let output = side.trace.text(&result.output);
    let tail = side.normal(&output[output.ceil_char_boundary(output.len().saturating_sub(TAIL_BYTES))..]);
    let mut lines = tail.lines().map(str::trim).filter(|line| !line.is_empty());
    let line = lines.clone().rfind(|line| ALARM.is_match(line)).or(lines.next_back());
    let line = line.map(|line| {
        let line = PARTICULAR.replace_all(line, "…");
        (SuspectKind::Error, format!("{}: {}", call.name, &line[..line.floor_char_boundary(LINE_BYTES)]))
    });
    line.into_iter().chain([(SuspectKind::Ending, format!("{}: {how}", call.name))]).collect()
}
