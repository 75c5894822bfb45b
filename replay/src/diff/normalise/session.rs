//! What normalisers know of the session that a text comes from.

use std::borrow::Cow;
use std::ops::Range;

use rollbook_sources::Agent;
use rollbook_trace::event::{Event, Gap};
use rollbook_trace::{Session, Trace};

use super::built_in::{CALL_IDS, FORK_FOLDER, Guard, IDS, TEMP_PATHS, WORKING_FOLDER};
use super::token::uuid;

const TEMPORARY: [&str; 5] = ["/tmp/", "/var/tmp/", "/private/tmp/", "/var/folders/", "/private/var/folders/"];
/// A shorter id, such as `run-1`, could be any word.
const MIN_ID_BYTES: usize = 16;
const MIN_CALL_ID_BYTES: usize = 6;
/// Each text is searched for each id.
const MAX_QUOTED_CALLS: usize = 500;

/// One session's own id, folders and processes. The default knows none of them.
#[derive(Default)]
pub(crate) struct SessionFacts {
    /// Its id, unless that is a UUID, which is paired like any other.
    id: Option<String>,
    cwd: Option<String>,
    /// The folders that count as equal because a fork moved from one to another, longest first.
    pub(crate) fork_folders: Vec<String>,
    /// The numbers of the session's processes, in the order in which they started.
    processes: Option<Vec<u64>>,
    /// The ids of its calls, if its client may quote them in a text, as some frameworks do.
    call_ids: Vec<String>,
}

fn cwd(session: &Session) -> Option<&str> {
    let first = session.inferences.values().next().map(|inference| &inference.settings);
    first.or(session.root().map(|root| &root.settings))?.cwd.as_deref()
}

/// Whether both are recordings of programs that are no known agents, and have different ids for their calls.
fn may_quote_call_ids(session: &Session, other: &Session) -> bool {
    let is_framework = |it: &Session| {
        it.not_recorded.contains(&Gap::ToolRuns)
            && Agent::by_name(&it.agent).is_none()
            && it.calls.len() <= MAX_QUOTED_CALLS
    };
    is_framework(session) && is_framework(other) && quotable_call_ids(session) != quotable_call_ids(other)
}

fn quotable_call_ids(session: &Session) -> Vec<String> {
    session.calls.values().map(|call| call.call_id.clone()).filter(|id| id.len() >= MIN_CALL_ID_BYTES).collect()
}

impl SessionFacts {
    /// What is particular to `session` when it is compared with `other`.
    pub(crate) fn of(session: &Session, other: &Session) -> Self {
        let starts = session.calls.values().filter(|call| call.command.is_some());
        Self {
            id: Some(session.id.clone()).filter(|id| id.len() >= MIN_ID_BYTES && *id != other.id && uuid(id).is_none()),
            cwd: cwd(session).filter(|own| own.len() > 1 && cwd(other) != Some(own)).map(String::from),
            fork_folders: Vec::new(),
            processes: Some(starts.filter_map(|call| call.result.as_ref()?.process).collect()),
            call_ids: if may_quote_call_ids(session, other) { quotable_call_ids(session) } else { Vec::new() },
        }
    }

    /// The folders that any fork in `traces` left or moved to.
    pub(crate) fn moved_between(traces: [&Trace; 2]) -> Vec<String> {
        let mut folders = Vec::new();
        for trace in traces.into_iter().filter(|trace| trace.session().forked_at.is_some()) {
            let mut current = None;
            let mut left = None;
            for record in trace.records() {
                match &record.event {
                    Event::Forked { .. } => left = current,
                    Event::Configured { settings, .. } => {
                        current = settings.cwd.as_deref().or(current);
                        let moved = left.take().zip(current).filter(|(from, to)| from != to);
                        folders.extend(moved.into_iter().flat_map(|(from, to)| [from, to]));
                    }
                    _ => {}
                }
            }
        }
        folders.sort_by_key(|folder| (std::cmp::Reverse(folder.len()), *folder));
        folders.dedup();
        folders.into_iter().filter(|folder| folder.len() > 1).map(String::from).collect()
    }

    /// Whether `folder` is below one that the system keeps for temporary files.
    pub(crate) fn is_temporary(folder: &str) -> bool {
        TEMPORARY.iter().any(|root| folder.starts_with(root))
    }

    /// Texts to mask wherever they appear, each with the name of its normaliser.
    pub(super) fn literals(&self) -> impl Iterator<Item = (&'static str, &str)> {
        let cwd = self.cwd.as_deref();
        let temporary = cwd.filter(|cwd| Self::is_temporary(cwd));
        let all = [(WORKING_FOLDER, cwd), (TEMP_PATHS, temporary), (IDS, self.id.as_deref())];
        let forks = self.fork_folders.iter().map(|folder| (FORK_FOLDER, folder.as_str()));
        let calls = self.call_ids.iter().map(|id| (CALL_IDS, id.as_str()));
        forks.chain(calls).chain(all.into_iter().filter_map(|(name, literal)| Some((name, literal?))))
    }

    /// Whether `text` has anything that is masked in this session alone.
    pub(crate) fn is_mentioned_in(&self, text: &str) -> bool {
        self.literals().any(|(_, literal)| text.contains(literal))
    }

    /// The replacement for `found`, if `guard` allows it to be masked.
    pub(super) fn mask<'a>(&self, guard: Guard, found: &str, mask: &'a str) -> Option<Cow<'a, str>> {
        match (guard, &self.processes) {
            (Guard::None, _) | (Guard::StartedProcess, None) => Some(mask.into()),
            (Guard::Process, None) => None,
            (Guard::Process | Guard::StartedProcess, Some(processes)) => {
                let place = processes.iter().position(|process| found.parse() == Ok(*process))?;
                Some(format!("<process {}>", place + 1).into())
            }
        }
    }
}

fn is_name(character: char) -> bool {
    character.is_alphanumeric() || matches!(character, '-' | '_')
}

/// Whether what stands between `before` and `after` is part of a file's or a folder's name.
fn is_in_path(before: &str, after: &str) -> bool {
    let in_name = |character| is_name(character) || character == '.';
    let before = before.trim_end_matches(in_name);
    let after = after.trim_start_matches(is_name);
    before.ends_with('/') || after.starts_with('/') || has_extension(after)
}

/// The same, for a path that outlasts the run: not a URL, and not in a temporary folder.
pub(super) fn is_in_lasting_path(before: &str, after: &str) -> bool {
    let start = before.rsplit(|it: char| it.is_whitespace() || "\"'`=(<".contains(it)).next().unwrap_or_default();
    is_in_path(before, after) && !start.contains("://") && !SessionFacts::is_temporary(start)
}

fn has_extension(after: &str) -> bool {
    after.strip_prefix('.').is_some_and(|rest| rest.starts_with(char::is_alphanumeric))
}

/// Where `literal` stands in `text`. A folder must be the whole start of a path: `/app` is not in `/src/apple`.
pub(super) fn mentions<'a>(text: &'a str, literal: &'a str) -> impl Iterator<Item = Range<usize>> + 'a {
    // `contains` is several times faster than `match_indices`, and most texts have no mention.
    let text = if text.contains(literal) { text } else { "" };
    text.match_indices(literal).map(|(at, _)| at..at + literal.len()).filter(|range| {
        let before = &text[..range.start];
        let after = &text[range.end..];
        !literal.starts_with('/') || !(before.ends_with(is_name) || after.starts_with(is_name) || has_extension(after))
    })
}

/// Whether what is at `range` is a whole word of `text`.
pub(super) fn is_word(text: &str, range: &Range<usize>) -> bool {
    !text[..range.start].ends_with(is_name) && !text[range.end..].starts_with(is_name)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_folder_is_found_only_as_the_start_of_a_path() {
        assert_eq!(Vec::from_iter(mentions("/app/a /apple /src/app /app.old in /app.", "/app")), [0..4, 35..39]);
    }
}
