//! What a call came to, read from what the model was told of it.

use std::sync::LazyLock;

use regex::Regex;
use rollbook_core::build;
use rollbook_trace::event::{CallResult, CallStatus};
use rollbook_trace::{Content, Payload, ToolCall};

use crate::http::request::member;

/// What Codex puts above a command's output.
static HEADING: LazyLock<Regex> = LazyLock::new(|| {
    let state = r"Process (?:exited with code (?<code>-?[0-9]+)|running with session ID (?<process>[0-9]+))";
    let heading =
        format!(r"\A(?:Chunk ID: .*\n)?Wall time: .*\n(?:{state}\n)?(?:Original token count: .*\n)?Output:\n?");
    Regex::new(&heading).expect("the pattern is valid")
});

/// `is_error` is the client's own word on it.
pub(super) fn of(asked: &ToolCall, told: &[u8], is_error: bool) -> CallResult {
    let Content { text, images, .. } = Content::parse(told);
    let heading = HEADING.captures(&text);
    let group = |name| Some(heading.as_ref()?.name(name)?.as_str());
    let plain = || text.strip_prefix("Exit code").filter(|_| asked.command().is_some())?.lines().next();
    let exit_code: Option<i32> = group("code").or_else(plain).and_then(|it| it.trim_matches([':', ' ']).parse().ok());
    let polled = || member(&asked.input, "session_id").filter(|_| heading.is_some());
    let failed = is_error || exit_code.is_some_and(|code| code != 0);
    let output = &text[heading.as_ref().map_or(0, |heading| heading[0].len())..];
    build!(CallResult {
        exit_code,
        process: group("process").or_else(polled).and_then(|number| number.parse().ok()),
        images: images.into_iter().map(Payload::new).collect(),
        ..CallResult::new(if failed { CallStatus::Failed } else { CallStatus::Succeeded }, output)
    })
}
