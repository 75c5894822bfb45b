//! Writing JSON whose bytes are hashed, and so must not depend on how a library orders keys.

use std::fmt::{self, Display, Write};

use crate::json::{self, Object, Raw, quote};

/// A JSON object that keeps its members in the order in which they are given.
#[derive(Default, Clone)]
#[must_use]
pub(super) struct Json(String);

impl Json {
    pub(super) fn new() -> Self {
        Self::default()
    }

    /// An object that starts with this `type`.
    pub(super) fn typed(kind: &str) -> Self {
        Self::new().text("type", kind)
    }

    /// The members of `object`, less the one named `key`.
    pub(super) fn without(object: &Object<'_>, key: &str) -> Self {
        object.members().filter(|(name, _)| *name != key).fold(Self::new(), |all, (name, value)| all.raw(name, value))
    }

    /// Adds a member whose value is JSON already.
    pub(super) fn raw(mut self, key: &str, json: impl Display) -> Self {
        let comma = if self.0.is_empty() { "" } else { "," };
        let _ = write!(self.0, "{comma}{}:{json}", quote(key));
        self
    }

    pub(super) fn text(self, key: &str, text: &str) -> Self {
        self.raw(key, quote(text))
    }

    pub(super) fn optional(self, key: &str, json: Option<impl Display>) -> Self {
        if let Some(json) = json { self.raw(key, json) } else { self }
    }

    /// Adds the members of `more`.
    pub(super) fn merge(mut self, more: Self) -> Self {
        if !self.0.is_empty() && !more.0.is_empty() {
            self.0.push(',');
        }
        Self(self.0 + &more.0)
    }

    /// The object, unless it has no member.
    pub(super) fn non_empty(self) -> Option<Self> {
        (!self.0.is_empty()).then_some(self)
    }

    /// The object's text up to the `[` of a last member named `key`.
    pub(super) fn open_array(self, key: &str) -> String {
        format!("{{{}", self.raw(key, "[").0)
    }
}

impl Display for Json {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{{{}}}", self.0)
    }
}

/// A JSON array of values that are JSON already.
pub(super) fn list(values: impl IntoIterator<Item = impl Display>) -> String {
    format!("[{}]", values.into_iter().map(|value| value.to_string()).collect::<Vec<_>>().join(","))
}

/// A string that arrives in fragments. They are joined before they are unescaped, since a server may put the two
/// halves of a surrogate pair in different events.
#[derive(Default)]
pub(super) struct Fragments(String);

impl Fragments {
    /// Adds a JSON string. Any other value is added as its own text.
    pub(super) fn push(&mut self, value: Raw<'_>) {
        let quoted = if value.get().starts_with('"') { value.get().into() } else { quote(value.get()) };
        self.0.push_str(&quoted[1..quoted.len() - 1]);
    }

    pub(super) fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub(super) fn text(&self) -> String {
        serde_json::from_str(&json::mend_surrogates(&format!("\"{}\"", self.0))).unwrap_or_default()
    }
}
