//! The types of columns, and the values in their cells.

use rollbook_trace::event::Usage;
use rollbook_trace::{Lifetime, Task, Timestamp};
use serde::{Deserialize, Serialize};

/// What a column holds. The first five are text, and differ in how secrets are kept out of them.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Kind {
    /// The id of a row or a thread.
    Id,
    /// An agent's id, a tool's name or one of Rollbook's own words, which no export redacts.
    Word,
    /// A name or a path. It is masked.
    Label,
    /// A sentence that may quote the session, so it is masked of the secrets that are found anywhere there.
    Message,
    /// A prompt, an argument or an output. It is null unless it was asked for, and is then masked as a message is.
    Content,
    Words,
    Labels,
    Integer,
    Float,
    Boolean,
    Time,
}

#[derive(Debug, Serialize, Deserialize)]
pub(super) enum Value {
    Null,
    Text(String),
    List(Vec<String>),
    /// Also a time, in microseconds.
    Integer(i64),
    Float(f64),
    Boolean(bool),
    /// A verdict that follows from a score, and holds only if no score of the export is above 1.
    AssumedVerdict(bool),
}

/// Takes a row's cells, in the order of its table's columns. A table is a function that names each column as it gives
/// its cell, so that the two cannot get out of step.
pub(super) struct Cells<'a> {
    pub(super) has_content: bool,
    pub(super) take: &'a mut dyn FnMut(&'static str, Kind, Value),
}

impl Cells<'_> {
    pub(super) fn word(&mut self, name: &'static str, value: Option<&str>) {
        self.text(name, Kind::Word, value);
    }

    pub(super) fn id(&mut self, name: &'static str, value: Option<String>) {
        (self.take)(name, Kind::Id, value.map_or(Value::Null, Value::Text));
    }

    pub(super) fn label(&mut self, name: &'static str, value: Option<&str>) {
        self.text(name, Kind::Label, value);
    }

    pub(super) fn message(&mut self, name: &'static str, value: Option<&str>) {
        self.text(name, Kind::Message, value);
    }

    pub(super) fn content(&mut self, name: &'static str, read: &dyn Fn() -> Option<String>) {
        let value = self.has_content.then(read).flatten();
        (self.take)(name, Kind::Content, value.map_or(Value::Null, Value::Text));
    }

    pub(super) fn list(&mut self, name: &'static str, kind: Kind, values: Option<Vec<String>>) {
        (self.take)(name, kind, values.map_or(Value::Null, Value::List));
    }

    pub(super) fn count(&mut self, name: &'static str, value: Option<u64>) {
        self.integer(name, value.map(|value| i64::try_from(value).unwrap_or(i64::MAX)));
    }

    pub(super) fn integer(&mut self, name: &'static str, value: Option<i64>) {
        (self.take)(name, Kind::Integer, value.map_or(Value::Null, Value::Integer));
    }

    pub(super) fn float(&mut self, name: &'static str, value: Option<f64>) {
        (self.take)(name, Kind::Float, value.map_or(Value::Null, Value::Float));
    }

    pub(super) fn boolean(&mut self, name: &'static str, value: Option<bool>) {
        (self.take)(name, Kind::Boolean, value.map_or(Value::Null, Value::Boolean));
    }

    pub(super) fn verdict(&mut self, name: &'static str, task: Option<&Task>) {
        let stated = task.and_then(|task| task.clone().on_other_scale().passed).map(Value::Boolean);
        let assumed = task.and_then(|task| task.passed).map(Value::AssumedVerdict);
        (self.take)(name, Kind::Boolean, stated.or(assumed).unwrap_or(Value::Null));
    }

    /// The columns `started_at` and `ended_at`.
    pub(super) fn times(&mut self, life: Option<Lifetime>) {
        self.time("started_at", life.and_then(|life| life.started));
        self.time("ended_at", life.and_then(|life| life.ended));
    }

    /// The columns of token counts. Many providers report no cache writes or no reasoning, and a [`Usage`] has 0 for
    /// that. So those parts count as recorded only if the total of the `session` has some.
    pub(super) fn tokens(&mut self, usage: Option<Usage>, session: Option<Usage>) {
        let if_reported = |part: fn(Usage) -> u64| usage.map(part).filter(|_| session.is_some_and(|it| part(it) > 0));
        self.count("input_tokens", usage.map(|usage| usage.input));
        self.count("cached_input_tokens", usage.map(|usage| usage.cached_input));
        self.count("cache_write_input_tokens", if_reported(|usage| usage.cache_write_input));
        self.count("output_tokens", usage.map(|usage| usage.output));
        self.count("reasoning_output_tokens", if_reported(|usage| usage.reasoning_output));
    }

    fn text(&mut self, name: &'static str, kind: Kind, value: Option<&str>) {
        let value = value.filter(|text| !text.is_empty());
        (self.take)(name, kind, value.map_or(Value::Null, |text| Value::Text(text.into())));
    }

    /// A time outside the years 1 to 9999 is null, since Python could not read the table otherwise.
    fn time(&mut self, name: &'static str, value: Option<Timestamp>) {
        let ms = value.map(|time| time.0).filter(|ms| (-62_135_596_800_000..253_402_300_800_000).contains(ms));
        (self.take)(name, Kind::Time, ms.map_or(Value::Null, |ms| Value::Integer(ms * 1000)));
    }
}
