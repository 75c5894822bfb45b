//! How a call ended, from what its result tells the model. The first row that fits decides:
//!
//! | The result | Status |
//! | --- | --- |
//! | States a command's exit code | By that code |
//! | Is a text that a framework writes in place of the tool's | As `WRITTEN_RESULTS` says |
//! | Has the API's mark of an error, or is an object with only an `error` | Failed |
//! | Has the API's mark of a value, or comes from a framework that marks every error | Succeeded |
//! | Reads like an error | Not recorded |
//! | Lacks the mark of an error where the client would have set it | Succeeded |
//! | Is a number, a truth value, a list or an object, since an exception is passed on as text | Succeeded |
//! | Is any other text, which may be an exception's message | Not recorded |

use std::sync::LazyLock;

use regex::{Regex, RegexSet};
use rollbook_core::ToolCall;
use rollbook_core::event::CallStatus;
use serde_json::Value;

use super::framework::{Framework, MarksErrors};
use super::python;
use super::table::{NEUTRAL_WRAPPER, VALUE_WRAPPERS, WRITTEN_RESULTS};

/// What the API's own form of a result says of an error.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum ErrorMark {
    Set,
    /// The API is Anthropic's, and the result has no `is_error` that is true.
    Unset,
    /// The API is Gemini's, whose results are objects, and this one has no `error`.
    Wrapped,
    /// The API has no mark.
    Impossible,
}

/// How a call ended.
pub(crate) struct Reading {
    pub(crate) status: CallStatus,
    /// What the tool gave, without the framework's wrapping. `None` if no request has it.
    pub(crate) output: Option<String>,
    pub(crate) exit_code: Option<i32>,
}

impl Reading {
    pub(crate) fn without_output(status: CallStatus) -> Self {
        Self { status, output: None, exit_code: None }
    }

    pub(super) fn new(status: CallStatus, output: &str) -> Self {
        Self { status, output: Some(output.to_owned()), exit_code: None }
    }
}

/// The value that `text` spells, in JSON or as Python prints one. Several frameworks send `str(result)`.
pub fn structured_value(text: &str) -> Option<Value> {
    serde_json::from_str(text).ok().or_else(|| python::literal(text))
}

impl Framework {
    pub(crate) fn read_result(&self, call: &ToolCall, text: &str, mark: ErrorMark) -> Reading {
        let (unwrapped, is_value) = if mark == ErrorMark::Wrapped { unwrap(text) } else { (None, false) };
        let text = unwrapped.as_deref().unwrap_or(text);
        if let Some((code, output)) = call.command().and_then(|_| exit_code_and_output(text)) {
            let status = if code == 0 && mark != ErrorMark::Set { CallStatus::Succeeded } else { CallStatus::Failed };
            return Reading { status, output: Some(output), exit_code: Some(code) };
        }
        let value = structured_value(text);
        let is_only_error =
            |value: &Value| value.as_object().is_some_and(|it| it.len() == 1) && is_said(&value["error"]);
        let would_be_marked = mark == ErrorMark::Unset && self.marks_errors == MarksErrors::OnMessages;
        let status = match written_status(text) {
            _ if is_value => CallStatus::Succeeded,
            Some(status) => status,
            None if mark == ErrorMark::Set || value.as_ref().is_some_and(is_only_error) => CallStatus::Failed,
            None if self.marks_errors == MarksErrors::Always => CallStatus::Succeeded,
            None if value.as_ref().map_or_else(|| opens_as_error(text), complains) => CallStatus::NotRecorded,
            None if would_be_marked || value.is_some_and(|it| !it.is_string() && !it.is_null()) => {
                CallStatus::Succeeded
            }
            None => CallStatus::NotRecorded,
        };
        Reading::new(status, text)
    }
}

pub(super) fn written_status(text: &str) -> Option<CallStatus> {
    static PATTERNS: LazyLock<RegexSet> = LazyLock::new(|| {
        RegexSet::new(WRITTEN_RESULTS.iter().map(|(start, _)| format!("(?s)^(?:{start})"))).expect("they are valid")
    });
    PATTERNS.matches(text.trim()).iter().next().map(|at| WRITTEN_RESULTS[at].1)
}

/// What is inside one of the wrappers of Gemini's clients, and whether that wrapper is only for values.
fn unwrap(text: &str) -> (Option<String>, bool) {
    let Ok(Value::Object(members)) = serde_json::from_str(text) else { return (None, false) };
    let value = VALUE_WRAPPERS.iter().find_map(|key| members.get(*key)).filter(|_| members.len() == 1);
    let is_neutral = members.keys().all(|key| key == NEUTRAL_WRAPPER || key == "name");
    let inner = value.or(members.get(NEUTRAL_WRAPPER).filter(|_| is_neutral));
    let inner = inner.map(|inner| inner.as_str().map_or_else(|| inner.to_string(), Into::into));
    // A program that does its own calls may put an exception's text in the same wrapper.
    let is_value = value.is_some_and(|value| !complains(value));
    (inner, is_value)
}

/// The exit code that the result of a command states, and the command's own output.
pub(super) fn exit_code_and_output(text: &str) -> Option<(i32, String)> {
    static TAGGED: LazyLock<Regex> = LazyLock::new(|| {
        let output = r"(?:<output>\n?(?<output>.*)</output>\s*$)?";
        let pattern =
            format!(r"(?s)^(?:<exception>.*?</exception>\s*)?<returncode>(?<code>-?[0-9]+)</returncode>\s*{output}");
        Regex::new(&pattern).expect("the pattern is valid")
    });
    static WORDED: LazyLock<Regex> = LazyLock::new(|| {
        let pattern =
            r"(?i-u)^(?:observation:|output)?[\s(\[<]*(?:exit|return)[ _]?(?:code|status)?[ :=>]+(?<code>-?[0-9]+)\b";
        Regex::new(pattern).expect("the pattern is valid")
    });
    if let Some(found) = TAGGED.captures(text).or_else(|| WORDED.captures(text)) {
        return Some((found["code"].parse().ok()?, found.name("output").map_or(text, |it| it.as_str()).to_owned()));
    }
    let object = structured_value(text)?;
    let code = ["returncode", "exit_code", "exitCode"].iter().find_map(|key| object[key].as_i64())?;
    let is_plain = object.as_object()?.len() == 2;
    Some((code.try_into().ok()?, object["output"].as_str().filter(|_| is_plain).unwrap_or(text).to_owned()))
}

/// Whether a member says anything.
fn is_said(value: &Value) -> bool {
    match value {
        Value::Null | Value::Bool(false) => false,
        Value::Number(number) => number.as_i64() != Some(0),
        Value::String(text) => !text.is_empty(),
        Value::Array(elements) => !elements.is_empty(),
        Value::Bool(true) | Value::Object(_) => true,
    }
}

pub(crate) fn opens_as_error(text: &str) -> bool {
    static START: LazyLock<Regex> = LazyLock::new(|| {
        Regex::new(r"(?i-u)^\s*(?:[a-z_.]+ ){0,2}[a-z_.]*(?:error|exception|fail|traceback)")
            .expect("the pattern is valid")
    });
    START.is_match(text)
}

/// Whether a value may be a program's account of an exception.
fn complains(value: &Value) -> bool {
    let member_complains = |(key, value): (&String, &Value)| match key.to_lowercase().as_str() {
        "ok" | "success" | "succeeded" => !is_said(value),
        "message" | "msg" | "reason" | "detail" | "problem" | "traceback" => is_said(value),
        key => (opens_as_error(key) && is_said(value)) || value.as_str().is_some_and(opens_as_error),
    };
    match value {
        Value::String(text) => opens_as_error(text),
        Value::Object(members) if ["ok", "success"].iter().any(|key| members.get(*key) == Some(&Value::Bool(true))) => {
            false
        }
        Value::Object(members) => members.iter().any(member_complains),
        // A validator lists its complaints.
        Value::Array(elements) => elements.first().is_some_and(|first| first.is_object() && complains(first)),
        _ => false,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_result_that_may_be_an_exception_never_succeeded() {
        use CallStatus::{Failed, NotRecorded, Succeeded};
        use ErrorMark::{Impossible, Set, Unset, Wrapped};
        for (text, mark, status) in [
            ("no such order", Impossible, NotRecorded),
            ("'A1'", Impossible, NotRecorded),
            ("", Impossible, NotRecorded),
            ("Error: disk full, says the log", Impossible, NotRecorded),
            (r#"{"ok": false}"#, Impossible, NotRecorded),
            (r#"{"status": "failed", "id": 1}"#, Impossible, NotRecorded),
            (r#"[{"code": "too_big", "message": "Too big"}]"#, Impossible, NotRecorded),
            (r#"{"error": "no such order"}"#, Impossible, Failed),
            (r#"{"error": null, "errors": 0, "total": 3}"#, Impossible, Succeeded),
            ("12", Impossible, Succeeded),
            ("no such order", Set, Failed),
            ("no such order", Unset, Succeeded),
            ("ValueError: no such order", Unset, NotRecorded),
            (r#"{"result": "shipped"}"#, Wrapped, Succeeded),
            (r#"{"result": "Error: no such order"}"#, Wrapped, NotRecorded),
            (r#"{"content": "no such order"}"#, Wrapped, NotRecorded),
        ] {
            assert_eq!(
                Framework::NONE.read_result(&ToolCall::new("c", "t", "{}"), text, mark).status,
                status,
                "{text}"
            );
        }
    }
}
