//! Finding the messages among the columns of a dataset's row.

use std::borrow::Cow;

use rollbook_core::json::{self, Object, Raw};

use crate::conversation::{is_message, speaker};
use crate::dataset::checked;
use crate::task::{Task, column};

/// How many of a file's records are searched for a conversation.
pub(super) const SEARCHED_RECORDS: usize = 100;

/// What public datasets call the column. Of several, the first that holds messages counts.
pub(super) const COLUMNS: [&str; 14] = [
    "messages",
    "traj",
    "trajectory",
    "conversations",
    "conversation",
    "history",
    "chat_history",
    "message_history",
    "all_messages",
    "messages_json",
    "transcript",
    "dialogue",
    "dialog",
    "chat",
];
/// Training libraries cut a conversation into these two columns.
pub(super) const HALVES: [&str; 2] = ["prompt", "completion"];

/// A row's messages, as the JSON of one list or of two that follow each other.
pub(super) struct Lists<'a>(Vec<Cow<'a, str>>);

impl<'a> Lists<'a> {
    /// The messages of `row`, which may be a list by itself. The error says why there are none.
    pub(super) fn of(row: &'a str, columns: Option<&Object<'a>>) -> Result<Self, String> {
        let Some(columns) = columns else {
            let is_list = row.starts_with('[') && has_messages(row);
            return is_list
                .then(|| Self(vec![row.into()]))
                .ok_or_else(|| "is no object, and no list of messages".into());
        };
        let mut fault = None;
        let mut empty = None;
        for (name, value) in COLUMNS.iter().filter_map(|name| Some((name, column(columns, name)?))) {
            match list_in(value) {
                Ok(list) if has_messages(&list) => return Ok(Self(vec![list])),
                // A run that failed at once has no messages, and still has a score.
                Ok(list) if json::compact(list.as_bytes()) == b"[]" => empty = Some(Self(Vec::new())),
                Ok(_) => fault = fault.or(Some(format!("has no message with a `role` in `{name}`"))),
                Err(reason) => fault = fault.or(Some(format!("has a `{name}` that {reason}"))),
            }
        }
        let half = |name: &&str| list_in(column(columns, name)?).ok().filter(|list| has_messages(list));
        let halves = HALVES.iter().map(half).collect::<Option<_>>().map(Self);
        halves.or(empty).ok_or_else(|| fault.unwrap_or_else(|| "has no list of `messages`".into()))
    }

    /// Each element, which may be a string that holds a message.
    pub(super) fn elements(&self) -> impl Iterator<Item = Raw<'_>> {
        self.0.iter().filter_map(|list| Raw::parse(list.as_bytes())).flat_map(json::array)
    }

    /// For each message, whether the model wrote it.
    pub(super) fn are_replies(&self) -> impl Iterator<Item = bool> {
        let is_reply = |text: Cow<'_, str>| {
            Object::parse(text.as_bytes()).and_then(|it| speaker(&it)).is_some_and(|it| it.is_model())
        };
        self.elements().map(unquoted).map(is_reply)
    }
}

/// The JSON that `value` is, or that it holds if it is a string.
pub(super) fn unquoted(value: Raw<'_>) -> Cow<'_, str> {
    json::string(value).unwrap_or(value.get().into())
}

/// The list that `value` is, spells, or has as its own `messages`.
fn list_in(value: Raw<'_>) -> Result<Cow<'_, str>, String> {
    let text = match json::string(value) {
        Some(spelt) => checked(spelt.trim().as_bytes())?.into_owned().into(),
        None => Cow::Borrowed(value.get()),
    };
    if text.starts_with('[') {
        return Ok(text);
    }
    let inner = Object::parse(text.as_bytes()).and_then(|it| it.get("messages")).map(|list| list.get().to_owned());
    inner.filter(|list| list.starts_with('[')).map(Cow::Owned).ok_or_else(|| "is no list".into())
}

/// Whether one of the first elements of the valid JSON `list` is a message. It reads no further.
fn has_messages(list: &str) -> bool {
    const TRIED: usize = 4;
    let mut cursor = json::Cursor::new(list.as_bytes());
    let mut marks = std::iter::once(b'[').chain([b','; TRIED]);
    let mut elements = std::iter::from_fn(|| cursor.take(marks.next()?).and_then(|()| cursor.value()));
    elements.any(|element| Object::parse(unquoted(element).as_bytes()).is_some_and(|it| is_message(&it)))
}

/// Whether `object` is a row that has a list of messages.
pub(super) fn is_row(object: &Object<'_>) -> bool {
    Lists::of("", Some(object)).is_ok()
}

/// Whether `row` has messages, and either an answer among them or the score of a run.
pub(super) fn is_conversation(row: &str) -> bool {
    let columns = Object::parse(row.as_bytes());
    let is_run = || columns.as_ref().map(Task::of_row).is_some_and(|task| task.key.is_some() && task.score.is_some());
    Lists::of(row, columns.as_ref()).is_ok_and(|lists| lists.are_replies().any(|is_reply| is_reply) || is_run())
}
