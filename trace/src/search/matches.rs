//! What a search finds in one session.

use std::ops::Range;
use std::path::PathBuf;

use serde::Serialize;

use super::texts::Field;
use crate::{Seq, Timestamp};

/// How much of a line is kept on each side of a match.
const MARGIN_BYTES: usize = 100;
/// How much of a match is kept.
const MAX_MATCH_BYTES: usize = 1000;

/// The first place where a pattern matches in one message, one call's arguments or one result.
#[derive(Debug, Clone, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct Match {
    /// The session's id.
    pub session: String,
    /// The program that ran it.
    pub agent: String,
    /// The event.
    pub event: Seq,
    /// The file that has the event.
    #[serde(serialize_with = "rollbook_core::os::serialize_path")]
    pub file: PathBuf,
    /// The line, from 1, in another agent's file.
    pub line: Option<u64>,
    /// When it happened.
    #[serde(rename = "time_ms")]
    pub time: Option<Timestamp>,
    /// The kind of text.
    #[serde(rename = "in")]
    pub field: Field,
    /// The tool, in a call or a result.
    pub tool: Option<String>,
    /// The decoded line that matches; of a long one, the part around the match, with `…` where it is cut.
    pub text: String,
    /// The bytes of `text` that match.
    #[serde(skip)]
    pub matched: Range<usize>,
    /// Whether the session only has a copy of it, from a session that was not searched.
    pub inherited: bool,
}

/// All that a search found in one session. [`MatchOrder`](crate::MatchOrder) takes it.
#[derive(Debug, Default, PartialEq, Eq)]
pub struct Hits {
    /// The latest first.
    pub(super) own: Vec<Match>,
    /// The matches in copied history, each with the hash of its text.
    pub(super) copies: Vec<(u64, Match)>,
    /// The hash of each text that matches and is no copy, whether or not it was asked for.
    pub(super) originals: Vec<u64>,
}

/// The lines of `text` that `found` lies in, cut to a readable length, and where `found` is in them.
pub(super) fn excerpt(text: &str, found: Range<usize>) -> (String, Range<usize>) {
    let end = text.floor_char_boundary(found.end.min(found.start + MAX_MATCH_BYTES));
    let start = text.ceil_char_boundary(found.start.saturating_sub(MARGIN_BYTES));
    let stop = text.floor_char_boundary(end + MARGIN_BYTES);
    let before = match text[start..found.start].rsplit_once(['\n', '\r']) {
        Some((_, line)) => line.trim_start().to_owned(),
        None => format!("{}{}", if start > 0 { "…" } else { "" }, text[start..found.start].trim_start()),
    };
    let after = match text[end..stop].split_once(['\n', '\r']) {
        Some((line, _)) => line.trim_end().to_owned(),
        None => format!("{}{}", text[end..stop].trim_end(), if stop < text.len() { "…" } else { "" }),
    };
    let matched = &text[found.start..end];
    ([&before, matched, &after].concat(), before.len()..before.len() + matched.len())
}
