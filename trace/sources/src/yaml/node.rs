//! A value of JSON or YAML that keeps its keys' order, its numbers' spelling and its line.

use std::fmt::Write;

use rollbook_core::json::{self, Object, Raw, quote};

/// How deeply a recording may nest.
pub(super) const MAX_DEPTH: usize = 100;
/// How deeply JSON may nest to be written as YAML. It goes inside a step.
const MAX_JSON_DEPTH: usize = 60;
/// YAML has no short form for a key of more than 1,024 characters, and an escape takes several.
const MAX_KEY_BYTES: usize = 160;

#[derive(Debug, Clone, Default)]
pub(super) struct Node {
    pub(super) value: Value,
    /// The line of its key, or its own if it has none. It is 0 unless the node was read from YAML.
    pub(super) line: u64,
}

#[derive(Debug, Clone, Default)]
pub(super) enum Value {
    #[default]
    Null,
    Flag(bool),
    Number(String),
    Text(String),
    List(Vec<Node>),
    Map(Vec<(String, Node)>),
}

static NULL: Node = Node { value: Value::Null, line: 0 };

/// What is wrong with a recording, and where.
#[derive(Debug)]
pub(super) struct Mistake {
    pub(super) line: u64,
    pub(super) message: String,
}

pub(super) type Checked<T> = Result<T, Mistake>;

/// A map with these keys, and values that convert to nodes.
macro_rules! map {
    ($($key:expr => $value:expr),* $(,)?) => {
        Node::from(vec![$((String::from($key), Node::from($value))),*])
    };
}
pub(super) use map;

impl From<Value> for Node {
    fn from(value: Value) -> Self {
        Self { value, line: 0 }
    }
}

impl From<&str> for Node {
    fn from(text: &str) -> Self {
        Value::Text(text.into()).into()
    }
}

impl From<String> for Node {
    fn from(text: String) -> Self {
        Value::Text(text).into()
    }
}

impl From<bool> for Node {
    fn from(flag: bool) -> Self {
        Value::Flag(flag).into()
    }
}

impl From<usize> for Node {
    fn from(number: usize) -> Self {
        Value::Number(number.to_string()).into()
    }
}

impl From<Vec<Node>> for Node {
    fn from(list: Vec<Self>) -> Self {
        Value::List(list).into()
    }
}

impl From<Vec<(String, Node)>> for Node {
    fn from(members: Vec<(String, Self)>) -> Self {
        Value::Map(members).into()
    }
}

impl From<&Node> for Node {
    fn from(node: &Self) -> Self {
        node.clone()
    }
}

/// Lines and the order of keys do not count.
impl PartialEq for Node {
    fn eq(&self, other: &Self) -> bool {
        match (&self.value, &other.value) {
            (Value::Null, Value::Null) => true,
            (Value::Flag(a), Value::Flag(b)) => a == b,
            (Value::Number(a), Value::Number(b)) | (Value::Text(a), Value::Text(b)) => a == b,
            (Value::List(a), Value::List(b)) => a == b,
            (Value::Map(a), Value::Map(b)) => {
                let has_match = |(own, theirs): (&(String, Self), &(String, Self))| {
                    if own.0 == theirs.0 { own.1 == theirs.1 } else { other.get(&own.0) == Some(&own.1) }
                };
                a.len() == b.len() && a.iter().zip(b).all(has_match)
            }
            _ => false,
        }
    }
}

/// A member, or null if there is none.
impl std::ops::Index<&str> for Node {
    type Output = Self;

    fn index(&self, key: &str) -> &Self {
        self.get(key).unwrap_or(&NULL)
    }
}

impl Node {
    pub(super) fn empty_map() -> Self {
        Value::Map(Vec::new()).into()
    }

    pub(super) fn empty_list() -> Self {
        Value::List(Vec::new()).into()
    }

    /// `None` unless `json` is valid, and a node can hold all that it says.
    pub(super) fn from_json(json: &[u8]) -> Option<Self> {
        Self::from_raw(Raw::parse(json).filter(|_| json::lone_surrogates(json).is_empty())?, 0)
    }

    fn from_raw(raw: Raw<'_>, depth: usize) -> Option<Self> {
        let inner = |raw| Self::from_raw(raw, depth + 1);
        let value = match raw.get().as_bytes().first().filter(|_| depth < MAX_JSON_DEPTH)? {
            b'{' => {
                let object = Object::of(raw)?;
                let mut keys = std::collections::HashSet::new();
                object.members().all(|(key, _)| key.len() <= MAX_KEY_BYTES && keys.insert(key)).then_some(())?;
                let members = object.members().map(|(key, raw)| Some((key.to_owned(), inner(raw)?)));
                Value::Map(members.collect::<Option<_>>()?)
            }
            b'[' => Value::List(json::array(raw).into_iter().map(inner).collect::<Option<_>>()?),
            b'"' => Value::Text(json::string(raw)?.into_owned()),
            b't' | b'f' => Value::Flag(raw.get() == "true"),
            b'n' => Value::Null,
            _ => Value::Number(raw.get().into()),
        };
        Some(value.into())
    }

    pub(super) fn to_json(&self) -> String {
        let mut json = String::new();
        self.write_json(&mut json, false);
        json
    }

    /// The JSON that Python's `json.dumps` writes by default, but for characters outside ASCII.
    pub(super) fn to_spaced_json(&self) -> String {
        let mut json = String::new();
        self.write_json(&mut json, true);
        json
    }

    fn write_json(&self, json: &mut String, is_spaced: bool) {
        let (comma, colon) = if is_spaced { (", ", ": ") } else { (",", ":") };
        match &self.value {
            Value::Null => json.push_str("null"),
            Value::Flag(flag) => json.push_str(if *flag { "true" } else { "false" }),
            Value::Number(number) => json.push_str(number),
            Value::Text(text) => json.push_str(&quote(text)),
            Value::List(list) => {
                json.push('[');
                for (at, element) in list.iter().enumerate() {
                    json.push_str(if at > 0 { comma } else { "" });
                    element.write_json(json, is_spaced);
                }
                json.push(']');
            }
            Value::Map(members) => {
                json.push('{');
                for (at, (key, value)) in members.iter().enumerate() {
                    let _ = write!(json, "{}{}{colon}", if at > 0 { comma } else { "" }, quote(key));
                    value.write_json(json, is_spaced);
                }
                json.push('}');
            }
        }
    }

    pub(super) fn is_null(&self) -> bool {
        matches!(self.value, Value::Null)
    }

    pub(super) fn is_map(&self) -> bool {
        matches!(self.value, Value::Map(_))
    }

    pub(super) fn is_list(&self) -> bool {
        matches!(self.value, Value::List(_))
    }

    /// Whether it is null, or a list or a map with nothing in it.
    pub(super) fn is_empty(&self) -> bool {
        self.is_null() || (self.is_list() && self.elements().is_empty()) || (self.is_map() && self.members().is_empty())
    }

    pub(super) fn is(&self, text: &str) -> bool {
        self.text() == Some(text)
    }

    pub(super) fn is_true(&self) -> bool {
        matches!(self.value, Value::Flag(true))
    }

    pub(super) fn text(&self) -> Option<&str> {
        if let Value::Text(text) = &self.value { Some(text) } else { None }
    }

    pub(super) fn count(&self) -> Option<usize> {
        if let Value::Number(number) = &self.value { number.parse().ok() } else { None }
    }

    pub(super) fn elements(&self) -> &[Self] {
        if let Value::List(list) = &self.value { list } else { &[] }
    }

    pub(super) fn elements_mut(&mut self) -> &mut [Self] {
        if let Value::List(list) = &mut self.value { list } else { &mut [] }
    }

    pub(super) fn first(&self) -> &Self {
        self.elements().first().unwrap_or(&NULL)
    }

    pub(super) fn members(&self) -> &[(String, Self)] {
        if let Value::Map(members) = &self.value { members } else { &[] }
    }

    pub(super) fn members_mut(&mut self) -> &mut [(String, Self)] {
        if let Value::Map(members) = &mut self.value { members } else { &mut [] }
    }

    pub(super) fn get(&self, key: &str) -> Option<&Self> {
        self.members().iter().find(|(own, _)| own == key).map(|(_, value)| value)
    }

    pub(super) fn get_mut(&mut self, key: &str) -> Option<&mut Self> {
        self.members_mut().iter_mut().find(|(own, _)| own == key).map(|(_, value)| value)
    }

    /// The member `key`, which is added as null if it is missing. A node that is no map becomes one.
    pub(super) fn entry(&mut self, key: &str) -> &mut Self {
        if !self.is_map() {
            *self = Self::empty_map();
        }
        let at = self.members().iter().position(|(own, _)| own == key).unwrap_or(self.members().len());
        if let Value::Map(members) = &mut self.value
            && at == members.len()
        {
            members.push((key.into(), Self::default()));
        }
        &mut self.members_mut()[at].1
    }

    /// The first element, which is added as null if it is missing. A node that is no list becomes one.
    pub(super) fn first_entry(&mut self) -> &mut Self {
        if self.elements().is_empty() {
            *self = vec![Self::default()].into();
        }
        &mut self.elements_mut()[0]
    }

    /// Adds an element. A node that is no list becomes one.
    pub(super) fn push(&mut self, element: Self) {
        match &mut self.value {
            Value::List(list) => list.push(element),
            _ => *self = vec![element].into(),
        }
    }

    pub(super) fn set(&mut self, key: &str, value: impl Into<Self>) {
        *self.entry(key) = value.into();
    }

    pub(super) fn set_unless_empty(&mut self, key: &str, value: impl Into<Self>) {
        let value = value.into();
        if !value.is_empty() {
            self.set(key, value);
        }
    }

    /// Removes a member, and returns it or null.
    pub(super) fn take(&mut self, key: &str) -> Self {
        let Value::Map(members) = &mut self.value else { return Self::default() };
        members.iter().position(|(own, _)| own == key).map(|at| members.remove(at).1).unwrap_or_default()
    }

    pub(super) fn retain_members(&mut self, keep: impl Fn(&str, &Self) -> bool) {
        if let Value::Map(members) = &mut self.value {
            members.retain(|(key, value)| keep(key, value));
        }
    }

    pub(super) fn retain_elements(&mut self, keep: impl Fn(&Self) -> bool) {
        if let Value::List(list) = &mut self.value {
            list.retain(keep);
        }
    }

    /// The node with each member of `changes`. A null there removes the member.
    pub(super) fn changed_by(mut self, changes: &Self) -> Self {
        for (key, value) in changes.members() {
            if value.is_null() { drop(self.take(key)) } else { self.set(key, value) }
        }
        self
    }

    /// What [`Node::changed_by`] needs to make `target` of this map, if neither has nulls.
    pub(super) fn changes_to(&self, target: &Self) -> Self {
        let changed = target.members().iter().filter(|(key, value)| self[key] != *value).cloned();
        let removed = self.members().iter().filter(|(key, _)| target.get(key).is_none());
        changed.chain(removed.map(|(key, _)| (key.clone(), Self::default()))).collect::<Vec<_>>().into()
    }

    /// Visits it and all that is in it, each with the key that it is under.
    pub(super) fn visit_mut(&mut self, key: &str, visit: &mut impl FnMut(&str, &mut Self)) {
        visit(key, self);
        self.elements_mut().iter_mut().for_each(|element| element.visit_mut(key, visit));
        self.members_mut().iter_mut().for_each(|(key, value)| value.visit_mut(key, visit));
    }
}

/// Reading what a person may have written. `what` names the node in the message.
impl Node {
    pub(super) fn mistake<T>(&self, message: impl Into<String>) -> Checked<T> {
        Err(Mistake { line: self.line, message: message.into() })
    }

    /// A text. An unquoted number or flag is taken as it is spelt, since an editor may drop the quotes.
    pub(super) fn require_text(&self, what: &str) -> Checked<&str> {
        match &self.value {
            Value::Text(text) | Value::Number(text) => Ok(text),
            Value::Flag(flag) => Ok(if *flag { "true" } else { "false" }),
            Value::Null => self.mistake(format!("{what} has no value; write '' for an empty text")),
            _ => self.mistake(format!("{what} must be a text; put it in quotes if it starts with [ or {{")),
        }
    }

    pub(super) fn require_count(&self, what: &str) -> Checked<usize> {
        self.count().map_or_else(|| self.mistake(format!("{what} must be a whole number, 0 or more")), Ok)
    }

    pub(super) fn require_flag(&self, what: &str) -> Checked<bool> {
        if let Value::Flag(flag) = self.value {
            Ok(flag)
        } else {
            self.mistake(format!("{what} must be true or false"))
        }
    }

    /// A list. Null counts as an empty one.
    pub(super) fn require_list(&self, what: &str) -> Checked<&[Self]> {
        if self.is_list() || self.is_null() {
            Ok(self.elements())
        } else {
            self.mistake(format!("{what} must be a list"))
        }
    }

    /// A map. Null counts as an empty one.
    pub(super) fn require_map(&self, what: &str) -> Checked<&Self> {
        if self.is_map() || self.is_null() { Ok(self) } else { self.mistake(format!("{what} must be a map of keys")) }
    }

    /// A map with no other keys than these.
    pub(super) fn require_keys(&self, what: &str, keys: &[&str]) -> Checked<&Self> {
        match self.require_map(what)?.members().iter().find(|(key, _)| !keys.contains(&key.as_str())) {
            Some((key, value)) => value.mistake(format!("`{key}` is no key of {what}; {}", suggestion(key, keys))),
            None => Ok(self),
        }
    }

    /// The one of `choices` whose `word` it is.
    pub(super) fn require_word<T: Copy>(&self, what: &str, choices: &[T], word: fn(T) -> &'static str) -> Checked<T> {
        let given = self.require_text(what)?;
        choices.iter().copied().find(|choice| word(*choice) == given).map(Ok).unwrap_or_else(|| {
            let words: Vec<_> = choices.iter().copied().map(word).collect();
            self.mistake(format!("{what} cannot be `{given}`; {}", suggestion(given, &words)))
        })
    }

    /// The member `key` as `read` takes it, unless it is missing or null.
    pub(super) fn optional<'a, T>(
        &'a self,
        key: &str,
        read: impl FnOnce(&'a Self, &str) -> Checked<T>,
    ) -> Checked<Option<T>> {
        self.get(key).filter(|value| !value.is_null()).map(|value| read(value, &format!("`{key}`"))).transpose()
    }
}

pub(super) fn suggestion(given: &str, known: &[&str]) -> String {
    let distance = |word: &str| strsim::damerau_levenshtein(&given.to_lowercase(), word);
    let is_near = |word: &&&str| given.len() <= MAX_KEY_BYTES && distance(word) <= word.len().div_ceil(3);
    match known.iter().filter(is_near).min_by_key(|word| distance(word)) {
        Some(word) => format!("did you mean `{word}`?"),
        None => format!("use one of {}", known.join(", ")),
    }
}
