//! Normalisers: named ways to ignore what differs between any two runs, such as ids and times.

pub(crate) mod built_in;
mod clock;
mod fresh;
mod pairing;
mod session;
pub(crate) mod token;

use std::borrow::Cow;
use std::hash::Hash;
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::sync::{Arc, LazyLock};

use regex::{Regex, RegexSet};
use serde::{Deserialize, Serialize};
use serde_json::Value;

use self::built_in::{CALL_IDS, Guard, IDS, TIMES};
#[cfg(feature = "agent")]
pub(crate) use self::fresh::Author;
pub(crate) use self::fresh::{Fresh, SessionReader};
pub(crate) use self::pairing::Pairing;
pub(super) use self::session::SessionFacts;
use self::token::{Token, TokenKind};

/// The members whose elements are still the protocol's own objects, and not a tool's data.
const CONTAINERS: [&str; 8] = ["input", "messages", "content", "output", "summary", "system", "tools", "tool_calls"];

/// One thing to ignore.
#[derive(Debug, Clone, Serialize)]
#[non_exhaustive]
pub struct Normaliser {
    /// Its name, by which it can be switched off.
    pub name: String,
    /// What it ignores.
    pub about: String,
    /// Whether it applies.
    pub on: bool,
    /// Whether it comes with Rollbook.
    pub built_in: bool,
    #[serde(skip)]
    mask: String,
    #[serde(skip)]
    fields: Vec<String>,
}

#[derive(Debug, Clone)]
struct Pattern {
    owner: usize,
    guard: Guard,
    /// It is shared, since a clone would start with an empty cache.
    regex: Arc<Regex>,
}

/// A set of normalisers. The default has every built-in one, switched on.
///
/// ```
/// let normalisers = rollbook_replay::diff::Normalisers::default().with_pattern("ports", r"localhost:(\d+)")?;
/// assert_eq!(normalisers.text("Wall time: 0.5 seconds, localhost:4312"), "Wall time: <time> seconds, localhost:<ports>");
/// # Ok::<(), rollbook_replay::diff::NormaliserError>(())
/// ```
#[derive(Debug, Clone)]
pub struct Normalisers {
    all: Vec<Normaliser>,
    patterns: Vec<Pattern>,
    /// All of `patterns`, so that one pass over a text says which of them to run.
    pattern_set: Arc<RegexSet>,
}

/// Why a normaliser could not be added or switched off.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
#[allow(missing_docs, reason = "each message says what its variant and fields mean")]
pub enum NormaliserError {
    #[error("there is no normaliser `{name}`; there are {known}")]
    #[non_exhaustive]
    Unknown { name: String, known: String },
    #[error("`{name}` is a built-in normaliser; give yours another name")]
    #[non_exhaustive]
    Taken { name: String },
    #[error("the pattern of `{name}` cannot be used: {reason}")]
    #[non_exhaustive]
    Pattern { name: String, reason: String },
    #[error("{}: {reason}", path.display())]
    #[non_exhaustive]
    File { path: PathBuf, reason: String },
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct NormaliserFile {
    #[serde(default)]
    off: Vec<String>,
    #[serde(default)]
    normaliser: Vec<UserNormaliser>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct UserNormaliser {
    name: String,
    pattern: Option<String>,
    field: Option<String>,
}

impl Default for Normalisers {
    fn default() -> Self {
        static BUILT_IN: LazyLock<Normalisers> = LazyLock::new(|| {
            let mut all = Vec::new();
            let mut patterns = Vec::new();
            for (owner, it) in built_in::ALL.iter().enumerate() {
                let name = it.name.into();
                let about = it.about.into();
                let mask = it.mask.into();
                let fields = it.fields().iter().map(|field| (*field).into()).collect();
                all.push(Normaliser { name, about, on: true, built_in: true, mask, fields });
                for (guard, pattern) in it.patterns() {
                    let regex = Regex::new(pattern).expect("a built-in pattern is valid").into();
                    patterns.push(Pattern { owner, guard, regex });
                }
            }
            let pattern_set = set_of(&patterns).expect("the built-in patterns fit in one set");
            Normalisers { all, patterns, pattern_set }
        });
        BUILT_IN.clone()
    }
}

fn set_of(patterns: &[Pattern]) -> Result<Arc<RegexSet>, regex::Error> {
    RegexSet::new(patterns.iter().map(|pattern| pattern.regex.as_str())).map(Arc::new)
}

impl Normalisers {
    /// Every normaliser, including those that are off.
    pub fn list(&self) -> &[Normaliser] {
        &self.all
    }

    /// Whether a normaliser of this name exists and is on.
    pub(crate) fn is_on(&self, name: &str) -> bool {
        self.index_if_on(name).is_some()
    }

    pub(super) fn index_if_on(&self, name: &str) -> Option<usize> {
        self.all.iter().position(|it| it.on && it.name == name)
    }

    /// Switches a normaliser off. `all` stands for every built-in one.
    ///
    /// # Errors
    /// If none has this name.
    pub fn without(mut self, name: &str) -> Result<Self, NormaliserError> {
        let is_named = |it: &Normaliser| it.name == name || (name == "all" && it.built_in);
        if !self.all.iter().any(is_named) {
            let known = self.all.iter().map(|it| it.name.as_str()).collect::<Vec<_>>().join(", ");
            return Err(NormaliserError::Unknown { name: name.into(), known });
        }
        self.all.iter_mut().filter(|it| is_named(it)).for_each(|it| it.on = false);
        Ok(self)
    }

    /// Also ignores what `pattern` matches in any text or, if it has groups, what they match.
    ///
    /// # Errors
    /// If `pattern` is no regular expression, or `name` is a built-in one's.
    pub fn with_pattern(mut self, name: &str, pattern: &str) -> Result<Self, NormaliserError> {
        let unusable = |error: regex::Error| {
            // The library's message draws the pattern over several lines, and ends with the cause.
            let reason = error.to_string().lines().last().unwrap_or_default().trim_start_matches("error: ").into();
            NormaliserError::Pattern { name: name.into(), reason }
        };
        let regex = Regex::new(pattern).map_err(unusable)?.into();
        let owner = self.user_normaliser(name, pattern)?;
        self.patterns.push(Pattern { owner, guard: Guard::None, regex });
        self.pattern_set = set_of(&self.patterns).map_err(unusable)?;
        Ok(self)
    }

    /// Also ignores every JSON member called `field`, at any depth.
    ///
    /// # Errors
    /// If `name` is a built-in one's.
    pub fn with_field(mut self, name: &str, field: &str) -> Result<Self, NormaliserError> {
        let owner = self.user_normaliser(name, &format!("the field `{field}`"))?;
        self.all[owner].fields.push(field.into());
        Ok(self)
    }

    /// Applies a TOML file: `off = [NAME]`, and `[[normaliser]]` tables with a `name` and a `pattern` or a `field`.
    ///
    /// # Errors
    /// If the file cannot be read, or something in it cannot be used.
    pub fn with_file(mut self, path: impl AsRef<Path>) -> Result<Self, NormaliserError> {
        let failed = |reason: String| NormaliserError::File { path: path.as_ref().into(), reason };
        let within = |error: NormaliserError| failed(error.to_string());
        let text = rollbook_core::text::read_text(path.as_ref()).map_err(|cause| failed(cause.to_string()))?;
        let file: NormaliserFile = toml::from_str(&text).map_err(|error| {
            let before = error.span().and_then(|span| text.get(..span.start)).unwrap_or_default();
            failed(format!("line {}: {}", before.matches('\n').count() + 1, error.message()))
        })?;
        for UserNormaliser { name, pattern, field } in file.normaliser {
            let values = [
                ("name", Some(name.trim())),
                ("pattern", pattern.as_deref()),
                ("field", field.as_deref().map(str::trim)),
            ];
            if let Some((key, _)) = values.iter().find(|(_, value)| *value == Some("")) {
                return Err(failed(format!(
                    "a `[[normaliser]]` has an empty `{key}`; fill it in, or remove the table"
                )));
            }
            self = match (pattern, field) {
                (Some(pattern), None) => self.with_pattern(&name, &pattern).map_err(within)?,
                (None, Some(field)) => self.with_field(&name, &field).map_err(within)?,
                _ => return Err(failed(format!("give `{name}` either a `pattern` or a `field`"))),
            };
        }
        file.off.iter().try_fold(self, |all, name| all.without(name)).map_err(within)
    }

    /// Finds or adds the user's normaliser `name`, which now also covers `about`.
    fn user_normaliser(&mut self, name: &str, about: &str) -> Result<usize, NormaliserError> {
        if name == "all" || self.all.iter().any(|it| it.built_in && it.name == name) {
            return Err(NormaliserError::Taken { name: name.into() });
        }
        if let Some(at) = self.all.iter().position(|it| it.name == name) {
            self.all[at].about += &format!(", {about}");
            return Ok(at);
        }
        let mask = format!("<{name}>");
        let fields = Vec::new();
        self.all.push(Normaliser { name: name.into(), about: about.into(), on: true, built_in: false, mask, fields });
        Ok(self.all.len() - 1)
    }

    /// `text`, with a mask such as `<time>` in place of each thing to ignore.
    ///
    /// UUIDs, random names and dates stay, since only the session that they are in can tell whether they are fresh.
    pub fn text<'a>(&self, text: &'a str) -> Cow<'a, str> {
        self.text_in(&SessionFacts::default(), text, &mut Masked::default())
    }

    /// The UUIDs, random names and dates in `text` whose normalisers are on.
    pub(crate) fn tokens(&self, text: &str) -> Vec<Token> {
        let is_on = |token: &Token| match token.kind {
            TokenKind::Id(_) => self.is_on(IDS),
            TokenKind::Name(name) => self.is_on(name.kind.normaliser),
            TokenKind::Moment(_) => self.is_on(TIMES),
        };
        token::find(text).filter(is_on).collect()
    }

    /// Normalises a request of any wire, an item or a list of items: it drops the members to ignore and those that
    /// are null, masks each string, and sorts the keys. Equal values then also print alike.
    #[cfg(feature = "http")]
    pub(crate) fn json(&self, value: &mut Value, is_protocol: bool) {
        self.json_in(&SessionFacts::default(), value, is_protocol, &mut Masked::default());
    }

    /// Parses and normalises JSON. Anything else becomes one string.
    #[cfg(feature = "http")]
    pub(crate) fn parse(&self, json: &[u8]) -> Value {
        let mut value = super::change::parse(json);
        self.json(&mut value, true);
        value
    }

    pub(super) fn text_in<'a>(&self, facts: &SessionFacts, text: &'a str, masked: &mut Masked) -> Cow<'a, str> {
        let mut text = Cow::Borrowed(text);
        for (name, literal) in facts.literals() {
            if let Some(owner) = self.index_if_on(name) {
                let mask = &self.all[owner].mask;
                let found =
                    session::mentions(&text, literal).filter(|at| name != CALL_IDS || session::is_word(&text, at));
                let found = found.map(|range| (range, Cow::Borrowed(&**mask))).collect();
                masked.replace(&mut text, owner, found);
            }
        }
        if !self.pattern_set.is_match(&text) {
            return text;
        }
        for Pattern { owner, guard, regex } in self.pattern_set.matches(&text).into_iter().map(|at| &self.patterns[at])
        {
            let Normaliser { on: true, mask, .. } = &self.all[*owner] else { continue };
            let mut found = Vec::new();
            for captures in regex.captures_iter(&text) {
                let groups = captures.iter().skip(usize::from(captures.len() > 1)).flatten();
                let ranges = groups.map(|group| group.range()).filter(|range| !range.is_empty());
                found.extend(ranges.filter_map(|range| Some((range.clone(), facts.mask(*guard, &text[range], mask)?))));
            }
            masked.replace(&mut text, *owner, found);
        }
        text
    }

    /// Normalises `value`. `is_protocol` says that it is part of a request or an item, where a member such as `id`
    /// means nothing to the model, as opposed to a tool's data.
    pub(super) fn json_in(&self, facts: &SessionFacts, value: &mut Value, is_protocol: bool, masked: &mut Masked) {
        match value {
            Value::String(text) => {
                if let Cow::Owned(changed) = self.text_in(facts, text, masked) {
                    *text = changed;
                }
            }
            Value::Array(elements) => elements.iter_mut().for_each(|it| self.json_in(facts, it, is_protocol, masked)),
            Value::Object(members) => {
                members.sort_keys();
                members.retain(|key, member| {
                    let drops = |it: &Normaliser| it.on && (is_protocol || !it.built_in) && it.fields.contains(key);
                    if let Some(owner) = self.all.iter().position(drops) {
                        masked.note(owner, &*member);
                        return false;
                    }
                    let inner = is_protocol && member.is_array() && CONTAINERS.contains(&key.as_str());
                    self.json_in(facts, member, inner, masked);
                    !(is_protocol && member.is_null())
                });
            }
            Value::Null | Value::Bool(_) | Value::Number(_) => {}
        }
    }
}

/// Splits a result's text into what it says and the notes that an agent has appended, if any has.
pub(crate) fn split_notes(text: &str) -> Option<(&str, &str)> {
    built_in::variations().find_map(|variation| variation.split_notes(text))
}

/// What was masked in one text: for each mask, the index of its normaliser and a hash of the hidden text.
#[derive(Default)]
pub(super) struct Masked(Vec<(usize, u64)>);

impl Masked {
    fn note(&mut self, owner: usize, hidden: &(impl Hash + ?Sized)) {
        self.0.push((owner, super::align::key(hidden)));
    }

    fn replace(&mut self, text: &mut Cow<'_, str>, owner: usize, found: Vec<(Range<usize>, Cow<'_, str>)>) {
        if found.is_empty() {
            return;
        }
        let mut changed = String::with_capacity(text.len());
        let mut done = 0;
        for (range, mask) in found {
            // A group nested inside another group has been masked already.
            if range.start >= done {
                self.note(owner, &text[range.clone()]);
                changed.push_str(&text[done..range.start]);
                changed.push_str(&mask);
                done = range.end;
            }
        }
        changed.push_str(&text[done..]);
        *text = Cow::Owned(changed);
    }

    /// The normalisers that hid one thing here and another in `other`.
    pub(super) fn differing<'a>(&'a self, other: &'a Self) -> impl Iterator<Item = usize> + 'a {
        self.0.iter().zip(&other.0).filter(|(a, b)| a.0 == b.0 && a.1 != b.1).map(|(a, _)| a.0)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn what_always_differs_is_masked() {
        let pairs = [
            ("Chunk ID: 44a54a\nWall time: 0.5767 seconds", "Chunk ID: 28d16c\nWall time: 12.0 seconds"),
            (
                r#"{\"chunk_id\":\"44a54a\",\"wall_time_seconds\":1e-6}"#,
                r#"{\"chunk_id\":\"000000\",\"wall_time_seconds\":2}"#,
            ),
            ("wrote /tmp/go-build123/out", "wrote /tmp/go-build98765/out"),
            ("== 3 passed in 0.12s ==", "== 3 passed in 9.00s =="),
        ];
        let normalisers = Normalisers::default();
        for (a, b) in pairs {
            assert_eq!(normalisers.text(a), normalisers.text(b));
            let none = normalisers.clone().without("all").unwrap();
            assert_eq!(none.text(a), a);
        }
    }

    #[test]
    fn a_number_or_a_path_is_never_masked() {
        let texts = [
            "timeout after 30 seconds, in 0.5s",
            "/tmp/report.txt /tmp/build/a.o /tmp/tmpfile",
            "/data/01a2ad00-4a5e-7281-8713-4b79d7568741/rows.csv",
            "01a2ad00-4a5e-7281-8713-4b79d7568741.json",
            r#"close 01a2ad00-4a5e-7281-8713-4b79d7568741 at 2020-01-01 09:00:00, {"session_id": 7}"#,
            "commit 44a54a1, 1700000000, due 2020-01-01",
        ];
        texts.into_iter().for_each(|text| assert_eq!(Normalisers::default().text(text), text));
    }

    #[test]
    fn an_id_is_dropped_from_an_item_and_kept_in_arguments_and_schemas() {
        let request = br#"{"messages":[{"content":[{"id":"a","input":{"id":7},"cache_control":{}}]}],
            "tools":[{"input_schema":{"properties":{"id":{}}}}],"metadata":{"user_id":"u"}}"#;
        let kept =
            r#"{"messages":[{"content":[{"input":{"id":7}}]}],"tools":[{"input_schema":{"properties":{"id":{}}}}]}"#;
        assert_eq!(Normalisers::default().parse(request).to_string(), kept);
    }
}
