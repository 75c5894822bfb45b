//! Reading JSON without re-encoding it, so that bytes, key order and even lone surrogates stay as they were.
//!
//! | To | Use |
//! | --- | --- |
//! | Read the members of a valid record, quickly | [`Object`], [`Raw`] |
//! | Read a large document up to its first damage | [`Cursor`] |
//! | Find the strings and numbers in text that may be a fragment | [`tokens`] |
//! | Replace or delete values, and keep all other bytes | [`nodes`], [`splice`] |

mod block;
mod cursor;
mod edit;
mod repeats;
mod scan;
mod tokens;

use std::borrow::Cow;
use std::fmt;

use serde::de::{MapAccess, Visitor};
use serde::{Deserialize, Deserializer};
use serde_json::value::RawValue;

pub use self::cursor::Cursor;
pub use self::edit::{Node, member_span, nodes, splice, without_nodes};
use self::scan::Scanner;
pub use self::tokens::{TokenKind, compact, nests_deeper_than, tokens};

const SPACE: [char; 4] = [' ', '\t', '\r', '\n'];

/// The text of one valid JSON value, with no space around it.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Raw<'a>(&'a str);

impl<'a> Raw<'a> {
    pub fn parse(json: &'a [u8]) -> Option<Self> {
        whole(utf8(json)?, Scanner::raw)
    }

    pub fn get(self) -> &'a str {
        self.0
    }
}

impl fmt::Display for Raw<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.0)
    }
}

impl<'de: 'a, 'a> Deserialize<'de> for Raw<'a> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        <&RawValue>::deserialize(deserializer).map(|value| Self(value.get()))
    }
}

/// A JSON object's members, in order, with their values unparsed.
#[derive(Default)]
pub struct Object<'a> {
    members: Vec<(Cow<'a, str>, Raw<'a>)>,
    /// The nested objects that [`Object::parse_opening`] has parsed too, each with the index of its member and its text.
    /// A member that is an array has one for each of its objects.
    opened: Vec<(usize, &'a str, Object<'a>)>,
}

#[derive(Deserialize)]
struct Key<'a>(#[serde(borrow)] Cow<'a, str>);

impl<'de: 'a, 'a> Deserialize<'de> for Object<'a> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        struct Members;
        impl<'de> Visitor<'de> for Members {
            type Value = Object<'de>;

            fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                f.write_str("a JSON object")
            }

            fn visit_map<A: MapAccess<'de>>(self, mut map: A) -> Result<Self::Value, A::Error> {
                let mut object = Object::default();
                while let Some((Key(key), value)) = map.next_entry()? {
                    object.members.push((key, value));
                }
                Ok(object)
            }
        }
        deserializer.deserialize_map(Members)
    }
}

/// `text` without the byte order mark that some editors put first.
pub fn without_bom(text: &[u8]) -> &[u8] {
    text.strip_prefix("\u{feff}".as_bytes()).unwrap_or(text)
}

/// `bytes` as text, if they are UTF-8.
pub fn utf8(bytes: &[u8]) -> Option<&str> {
    simdutf8::basic::from_utf8(bytes).ok()
}

/// The value that `text` starts with, and its length. `serde_json` reads what `scan` declines.
fn leading<'a, T: Deserialize<'a>>(text: &'a str, scan: impl Fn(&mut Scanner<'a>) -> Option<T>) -> Option<(T, usize)> {
    let mut scanner = Scanner::new(text);
    scan(&mut scanner).map(|value| (value, scanner.at)).or_else(|| {
        let mut values = serde_json::Deserializer::from_str(text).into_iter();
        Some((values.next()?.ok()?, values.byte_offset()))
    })
}

/// The value that `text` holds, if only space follows it.
fn whole<'a, T: Deserialize<'a>>(text: &'a str, scan: impl Fn(&mut Scanner<'a>) -> Option<T>) -> Option<T> {
    leading(text, scan).filter(|(_, len)| is_space(&text[*len..])).map(|(value, _)| value)
}

fn is_space(text: &str) -> bool {
    text.trim_start_matches(SPACE).is_empty()
}

impl<'a> Object<'a> {
    pub fn parse(json: &'a [u8]) -> Option<Self> {
        // Callers often try text that is not an object, and building an error for that is slow.
        json.trim_ascii_start().starts_with(b"{").then_some(())?;
        whole(utf8(json)?, |scanner| scanner.object(&[], 0))
    }

    /// Parses `json`, and in the same pass the objects under `keys`, for [`Object::take`].
    ///
    /// `None` also for an unusual object, such as one that nests deeply, which [`Object::parse`] does read.
    pub fn parse_opening(json: &'a str, keys: &[&str]) -> Option<Self> {
        let mut scanner = Scanner::new(json);
        scanner.object(keys, 0).filter(|_| is_space(&json[scanner.at..]))
    }

    /// The object that `text` starts with, and its length. The objects under `keys` are opened.
    pub fn leading(text: &'a str, keys: &[&str]) -> Option<(Self, usize)> {
        text.starts_with('{').then(|| leading(text, |scanner| scanner.object(keys, 0)))?
    }

    pub fn of(value: Raw<'a>) -> Option<Self> {
        value.0.starts_with('{').then(|| whole(value.0, |scanner| scanner.object(&[], 0)))?
    }

    /// The object at `key`, or an empty one. It costs nothing the first time, if it was opened.
    pub fn take(&mut self, key: &str) -> Self {
        self.take_with_text(key).map(|(object, _)| object).unwrap_or_default()
    }

    /// Like [`Object::take`], with the object's text. `None` if there is no object at `key`.
    pub fn take_with_text(&mut self, key: &str) -> Option<(Self, &'a str)> {
        let place = self.members.iter().position(|(name, _)| name == key)?;
        let value = Some(self.members[place].1).filter(|value| value.0.starts_with('{'))?;
        let opened = self.opened.iter().position(|(at, ..)| *at == place).map(|at| self.opened.remove(at).2);
        Some((opened.or_else(|| Self::of(value))?, value.0))
    }

    /// The objects in the array at `key`, each with its text. It costs nothing the first time, if they were opened.
    pub fn take_objects(&mut self, key: &str) -> Vec<(&'a str, Self)> {
        let place = self.members.iter().position(|(name, _)| name == key);
        let Some(place) = place.filter(|place| self.members[*place].1.0.starts_with('[')) else { return Vec::new() };
        let opened = self.opened.extract_if(.., |(at, ..)| *at == place).map(|(_, text, object)| (text, object));
        let opened: Vec<_> = opened.collect();
        if opened.is_empty() { objects(self.members[place].1).collect() } else { opened }
    }

    /// The member `key`. Null counts as absent.
    pub fn get(&self, key: &str) -> Option<Raw<'a>> {
        self.members.iter().find(|(name, _)| name == key).map(|(_, value)| *value).filter(|value| value.get() != "null")
    }

    pub fn members(&self) -> impl Iterator<Item = (&str, Raw<'a>)> {
        self.members.iter().map(|(key, value)| (key.as_ref(), *value))
    }

    pub fn str(&self, key: &str) -> Option<Cow<'a, str>> {
        string(self.get(key)?)
    }

    pub fn string(&self, key: &str) -> Option<String> {
        self.str(key).map(Cow::into_owned)
    }

    /// The number at `key`. A file that has been through another tool may spell 12 as `12.0`, `1.2e1` or `"12"`.
    pub fn number<N: std::str::FromStr>(&self, key: &str) -> Option<N> {
        let text = self.get(key)?.get().trim_matches('"');
        text.parse().ok().or_else(|| text.parse::<f64>().ok()?.to_string().parse().ok())
    }

    pub fn flag(&self, key: &str) -> Option<bool> {
        self.get(key)?.get().parse().ok()
    }

    /// The object at `key`, or an empty one.
    pub fn object(&self, key: &str) -> Self {
        self.get(key).and_then(Self::of).unwrap_or_default()
    }

    /// The array at `key`, or an empty one.
    pub fn array(&self, key: &str) -> Vec<Raw<'a>> {
        self.get(key).map(array).unwrap_or_default()
    }

    /// An object of only those of `keys` that this one has.
    pub fn only(&self, keys: &[&str]) -> String {
        let member = |key: &&str| Some(format!("{}:{}", quote(key), self.get(key)?));
        format!("{{{}}}", keys.iter().filter_map(member).collect::<Vec<_>>().join(","))
    }

    /// The object again, with `key` given this JSON value in its place, or left out.
    pub fn with(&self, key: &str, json: Option<&str>) -> String {
        // An item may be very large, so it is copied only once.
        let size: usize = self.members().map(|(name, value)| name.len() + value.0.len() + r#""":,"#.len()).sum();
        let mut object = String::with_capacity(size + json.map_or(0, str::len) + "{}".len());
        object.push('{');
        for (name, value) in &self.members {
            let Some(value) = (if name == key { json } else { Some(value.0) }) else { continue };
            let comma = if object.len() > 1 { "," } else { "" };
            match name {
                // A name is borrowed only if it has no escape.
                Cow::Borrowed(name) => object.extend([comma, "\"", name, "\":", value]),
                Cow::Owned(name) => object.extend([comma, &quote(name), ":", value]),
            }
        }
        object + "}"
    }
}

/// The elements of an array; none if `value` is something else.
pub fn array(value: Raw<'_>) -> Vec<Raw<'_>> {
    value.0.starts_with('[').then(|| whole(value.0, Scanner::array)).flatten().unwrap_or_default()
}

/// The objects in an array, each with its own text. It reads the array once, however large they are.
pub fn objects(array: Raw<'_>) -> impl Iterator<Item = (&str, Object<'_>)> {
    objects_opening(array, &[])
}

/// Like [`objects`], with the objects under `keys` opened.
pub fn objects_opening<'a>(
    array: Raw<'a>,
    keys: &'static [&'static str],
) -> impl Iterator<Item = (&'a str, Object<'a>)> {
    let mut rest = array.0.strip_prefix('[').unwrap_or_default();
    std::iter::from_fn(move || {
        loop {
            rest = rest.trim_start_matches(|character| character == ',' || SPACE.contains(&character));
            if rest.is_empty() || rest.starts_with(']') {
                return None;
            }
            if let Some((object, len)) = Object::leading(rest, keys) {
                let text;
                (text, rest) = rest.split_at(len);
                return Some((text, object));
            }
            rest = &rest[leading(rest, Scanner::raw)?.1..];
        }
    })
}

/// The text of a JSON string. A lone surrogate becomes U+FFFD.
pub fn string(value: Raw<'_>) -> Option<Cow<'_, str>> {
    let inner = value.get().strip_prefix('"')?.strip_suffix('"')?;
    let Some(first) = memchr::memchr(b'\\', inner.as_bytes()) else { return Some(Cow::Borrowed(inner)) };
    let mut text = String::with_capacity(inner.len());
    let mut from = 0;
    let mut next = Some(first);
    while let Some(at) = next {
        let (character, len) = unescape(&inner.as_bytes()[at..])?;
        text.push_str(&inner[from..at]);
        text.push(character);
        from = at + len;
        next = memchr::memchr(b'\\', &inner.as_bytes()[from..]).map(|after| from + after);
    }
    Some(Cow::Owned(text + &inner[from..]))
}

/// What the escape at the start of `json` stands for, and its length.
fn unescape(json: &[u8]) -> Option<(char, usize)> {
    let character = match json.get(1)? {
        b'n' => '\n',
        b'r' => '\r',
        b't' => '\t',
        b'b' => '\u{8}',
        b'f' => '\u{c}',
        b'u' => {
            let units = [Some(unit(json, 0)?), unit(json, 6)];
            let character = char::decode_utf16(units.into_iter().flatten()).next()?;
            let character = character.unwrap_or(char::REPLACEMENT_CHARACTER);
            return Some((character, 6 * character.len_utf16()));
        }
        itself => char::from(*itself),
    };
    Some((character, 2))
}

/// The code unit of the `\uXXXX` escape at `at`, if there is one.
fn unit(json: &[u8], at: usize) -> Option<u16> {
    let digits = json.get(at..at + 6)?.strip_prefix(b"\\u")?;
    u16::from_str_radix(std::str::from_utf8(digits).ok()?, 16).ok()
}

/// `text` as a JSON string.
pub fn quote(text: &str) -> String {
    serde_json::to_string(text).unwrap_or_default()
}

/// The offsets in JSON text of each `\uXXXX` escape that is half of a surrogate pair with no other half.
pub fn lone_surrogates(json: &[u8]) -> Vec<usize> {
    let mut found = Vec::new();
    let mut resume = 0;
    for at in memchr::memchr_iter(b'\\', json) {
        if at < resume {
            continue;
        }
        resume = at + 2;
        match unit(json, at) {
            Some(0xD800..=0xDBFF) if matches!(unit(json, at + 6), Some(0xDC00..=0xDFFF)) => resume = at + 12,
            Some(0xD800..=0xDFFF) => found.push(at),
            _ => {}
        }
    }
    found
}

/// JSON text with each lone surrogate replaced by U+FFFD.
pub fn mend_surrogates(json: &str) -> Cow<'_, str> {
    let mut mended = Cow::Borrowed(json);
    for at in lone_surrogates(json.as_bytes()) {
        mended.to_mut().replace_range(at..at + 6, "\\ufffd");
    }
    mended
}

/// Where `part`, which was borrowed from `whole`, starts in it.
pub fn offset_in(whole: &[u8], part: Raw<'_>) -> usize {
    part.get().as_ptr().addr() - whole.as_ptr().addr()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_objects_of_an_array_are_the_same_opened_or_not() {
        let json = r#"{"a": {"b": 0}, "list": [ {"b": 1}, 2, [{}], {"a": {"b": 3}} ], "none": []}"#;
        for keys in [&["a", "list", "none"][..], &[]] {
            let mut object = Object::parse_opening(json, keys).unwrap();
            assert!(object.take_with_text("list").is_none() && object.take_objects("a").is_empty());
            assert_eq!((object.take("a").number("b"), object.take_objects("none").len()), (Some(0), 0));
            let mut listed = object.take_objects("list");
            assert_eq!(Vec::from_iter(listed.iter().map(|(text, _)| *text)), [r#"{"b": 1}"#, r#"{"a": {"b": 3}}"#]);
            assert_eq!(listed[1].1.take("a").number("b"), Some(3));
        }
    }

    #[test]
    fn an_opened_object_has_the_text_and_members_that_it_has_unopened() {
        let inner = [r#"{"a":1}"#, r#"{ "{" : "}" , "b" : {} }"#, "{}", r#"{"\u0061":1}"#, r#"{"a":1,"in":{"b":2}}"#];
        for inner in inner {
            let json = format!(r#"{{"before":{{}}, "in": {inner} ,"after":{{}}}}"#);
            let mut outer = Object::parse_opening(&json, &["in"]).or_else(|| Object::parse(json.as_bytes())).unwrap();
            let (object, text) = outer.take_with_text("in").unwrap();
            assert_eq!(text, inner);
            assert_eq!(object.with("", None), Object::parse(inner.as_bytes()).unwrap().with("", None));
        }
    }

    #[test]
    fn what_the_scanner_declines_is_still_read() {
        let deep = format!("{}{}", "[".repeat(500), "]".repeat(500));
        let json = format!(r#"{{"\u0061":[1,{{"deep":{deep}}},{deep},{{"b":2}}]}}"#);
        let list = Object::parse(json.as_bytes()).unwrap().get("a").unwrap();
        assert_eq!(array(list).len(), 4);
        let keys: Vec<_> = objects(list).map(|(_, object)| object.members[0].0.clone()).collect();
        assert_eq!(keys, ["deep", "b"]);
    }

    #[test]
    fn a_string_is_decoded_as_serde_json_decodes_it() {
        let parts = [r"\n\r\t\b\f\/", r#"\""#, r"\\", "u", "é", r"\u00e9", r"\ud83d", r"\uDE00", r"\u0000"];
        for (a, b, c) in parts.iter().flat_map(|a| parts.iter().flat_map(move |b| parts.map(|c| (a, b, c)))) {
            let json = format!("\"{a}{b}{c}\"");
            let expected: String = serde_json::from_str(&mend_surrogates(&json)).unwrap();
            assert_eq!(string(Raw::parse(json.as_bytes()).unwrap()).unwrap(), expected, "{json}");
        }
    }
}
