//! Reading JSON without re-encoding it, so that bytes, key order and even lone surrogates stay as they were.

use std::borrow::Cow;
use std::fmt;

use serde::de::{DeserializeSeed, MapAccess, Visitor};
use serde::{Deserialize, Deserializer};
use serde_json::value::RawValue;

/// A JSON object's members, in order, with their values unparsed.
#[derive(Default)]
pub(crate) struct Object<'a> {
    members: Vec<(Cow<'a, str>, &'a RawValue)>,
    /// The members that [`Object::parse_opening`] parsed instead.
    opened: Vec<(&'static str, Object<'a>)>,
}

#[derive(Deserialize)]
struct Key<'a>(#[serde(borrow)] Cow<'a, str>);

/// Reads an object, and in the same pass the objects under these keys, at any depth.
#[derive(Clone, Copy)]
struct Opening(&'static [&'static str]);

impl<'de> DeserializeSeed<'de> for Opening {
    type Value = Object<'de>;

    fn deserialize<D: Deserializer<'de>>(self, deserializer: D) -> Result<Self::Value, D::Error> {
        deserializer.deserialize_map(self)
    }
}

impl<'de> Visitor<'de> for Opening {
    type Value = Object<'de>;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a JSON object")
    }

    fn visit_map<A: MapAccess<'de>>(self, mut map: A) -> Result<Self::Value, A::Error> {
        let mut object = Object { members: Vec::with_capacity(16), opened: Vec::new() };
        while let Some(Key(key)) = map.next_key()? {
            match self.0.iter().find(|opened| **opened == key) {
                Some(key) => object.opened.push((key, map.next_value_seed(self)?)),
                None => object.members.push((key, map.next_value()?)),
            }
        }
        Ok(object)
    }
}

impl<'de: 'a, 'a> Deserialize<'de> for Object<'a> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        Opening(&[]).deserialize(deserializer)
    }
}

impl<'a> Object<'a> {
    pub(crate) fn parse(json: &'a [u8]) -> Option<Self> {
        // One check of the whole is faster than one for each member.
        serde_json::from_str(std::str::from_utf8(json).ok()?).ok()
    }

    /// Parses `json`, and with it the objects under `keys`, which only [`Object::take`] then finds.
    ///
    /// `None` also if one of those members is not an object.
    pub(crate) fn parse_opening(json: &'a str, keys: &'static [&'static str]) -> Option<Self> {
        let mut deserializer = serde_json::Deserializer::from_str(json);
        Opening(keys).deserialize(&mut deserializer).ok().filter(|_| deserializer.end().is_ok())
    }

    /// The object at `key`, opened or not, or an empty one. An opened one is given only once.
    pub(crate) fn take(&mut self, key: &str) -> Self {
        match self.opened.iter().position(|(name, _)| *name == key) {
            Some(at) => self.opened.swap_remove(at).1,
            None => self.object(key),
        }
    }

    /// The same with its text, which is in `json`, the text of this object. `None` if there is no object at `key`.
    pub(crate) fn take_with_text(&mut self, key: &str, json: &'a str) -> Option<(Self, &'a str)> {
        let Some(at) = self.opened.iter().position(|(name, _)| *name == key) else {
            let value = self.get(key)?;
            return Some((Self::of(value)?, value.get()));
        };
        let object = self.opened.swap_remove(at).1;
        match object.text_in(json) {
            Some(text) => Some((object, text)),
            None => serde_json::from_str::<Self>(json).ok()?.take_with_text(key, json),
        }
    }

    /// Finds its braces in `json` from its first key and its last value, if those are both borrowed from there.
    fn text_in(&self, json: &'a str) -> Option<&'a str> {
        let (Cow::Borrowed(first), _) = self.members.first().filter(|_| self.opened.is_empty())? else { return None };
        let (_, last) = self.members.last()?;
        let start = json[..first.as_ptr().addr() - json.as_ptr().addr()].rfind('{')?;
        let after = offset_in(json.as_bytes(), last) + last.get().len();
        Some(&json[start..=after + json[after..].find('}')?])
    }

    pub(crate) fn of(value: &'a RawValue) -> Option<Self> {
        serde_json::from_str(value.get()).ok()
    }

    /// The member `key`. Null counts as absent.
    pub(crate) fn get(&self, key: &str) -> Option<&'a RawValue> {
        self.members.iter().find(|(name, _)| name == key).map(|(_, value)| *value).filter(|value| value.get() != "null")
    }

    pub(crate) fn members(&self) -> impl Iterator<Item = (&str, &'a RawValue)> {
        self.members.iter().map(|(key, value)| (key.as_ref(), *value))
    }

    pub(crate) fn str(&self, key: &str) -> Option<Cow<'a, str>> {
        string(self.get(key)?)
    }

    pub(crate) fn string(&self, key: &str) -> Option<String> {
        self.str(key).map(Cow::into_owned)
    }

    /// The number at `key`. A file that has been through another tool may spell 12 as `12.0`, `1.2e1` or `"12"`.
    pub(crate) fn number<N: std::str::FromStr>(&self, key: &str) -> Option<N> {
        let text = self.get(key)?.get().trim_matches('"');
        text.parse().ok().or_else(|| text.parse::<f64>().ok()?.to_string().parse().ok())
    }

    pub(crate) fn flag(&self, key: &str) -> Option<bool> {
        self.get(key)?.get().parse().ok()
    }

    /// The object at `key`, or an empty one.
    pub(crate) fn object(&self, key: &str) -> Self {
        self.get(key).and_then(Self::of).unwrap_or_default()
    }

    /// The array at `key`, or an empty one.
    pub(crate) fn array(&self, key: &str) -> Vec<&'a RawValue> {
        self.get(key).map(array).unwrap_or_default()
    }

    /// The object again, with `key` given this JSON value in its place, or left out.
    pub(crate) fn with(&self, key: &str, json: Option<&str>) -> String {
        let members = self.members().filter_map(|(name, value)| {
            let value = if name == key { json? } else { value.get() };
            Some(format!("{}:{value}", quote(name)))
        });
        format!("{{{}}}", members.collect::<Vec<_>>().join(","))
    }
}

/// The elements of an array; none if `value` is something else.
pub(crate) fn array(value: &RawValue) -> Vec<&RawValue> {
    serde_json::from_str(value.get()).unwrap_or_default()
}

/// The text of a JSON string. A lone surrogate becomes U+FFFD.
pub(crate) fn string(value: &RawValue) -> Option<Cow<'_, str>> {
    let inner = value.get().strip_prefix('"')?.strip_suffix('"')?;
    if memchr::memchr(b'\\', inner.as_bytes()).is_none() {
        return Some(Cow::Borrowed(inner));
    }
    let parsed = serde_json::from_str(value.get()).or_else(|_| serde_json::from_str(&mend_surrogates(value.get())));
    parsed.ok().map(Cow::Owned)
}

/// `text` as a JSON string.
pub(crate) fn quote(text: &str) -> String {
    serde_json::Value::from(text).to_string()
}

/// The offsets in JSON text of each `\uXXXX` escape that is half of a surrogate pair with no other half.
pub(crate) fn lone_surrogates(json: &[u8]) -> Vec<usize> {
    let unit = |at: usize| {
        let digits = json.get(at..at + 6)?.strip_prefix(b"\\u")?;
        u16::from_str_radix(std::str::from_utf8(digits).ok()?, 16).ok()
    };
    let (mut found, mut resume) = (Vec::new(), 0);
    for at in memchr::memchr_iter(b'\\', json) {
        if at < resume {
            continue;
        }
        resume = at + 2;
        match unit(at) {
            Some(0xD800..=0xDBFF) if matches!(unit(at + 6), Some(0xDC00..=0xDFFF)) => resume = at + 12,
            Some(0xD800..=0xDFFF) => found.push(at),
            _ => {}
        }
    }
    found
}

/// JSON text with each lone surrogate replaced by U+FFFD.
pub(crate) fn mend_surrogates(json: &str) -> Cow<'_, str> {
    let mut mended = Cow::Borrowed(json);
    for at in lone_surrogates(json.as_bytes()) {
        mended.to_mut().replace_range(at..at + 6, "\\ufffd");
    }
    mended
}

/// Where `part`, which was borrowed from `whole`, starts in it.
pub(crate) fn offset_in(whole: &[u8], part: &RawValue) -> usize {
    part.get().as_ptr().addr() - whole.as_ptr().addr()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_opened_object_has_the_text_and_members_that_it_has_unopened() {
        let inner = [r#"{"a":1}"#, r#"{ "{" : "}" , "b" : {} }"#, "{}", r#"{"\u0061":1}"#, r#"{"a":1,"in":{"b":2}}"#];
        for inner in inner {
            let json = format!(r#"{{"before":{{}}, "in": {inner} ,"after":{{}}}}"#);
            let mut outer = Object::parse_opening(&json, &["in"]).unwrap();
            let (object, text) = outer.take_with_text("in", &json).unwrap();
            assert_eq!(text, inner);
            assert_eq!(object.with("", None), Object::parse(inner.as_bytes()).unwrap().with("", None));
        }
    }
}
