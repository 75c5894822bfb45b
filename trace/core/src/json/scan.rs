//! A quick pass over JSON text that checks it and finds where its values are, and decodes nothing.
//!
//! The scanner accepts only what `serde_json` accepts. It also declines valid text that nests deeply or has an escape
//! in a key that it returns, so callers fall back to `serde_json`.

use std::borrow::Cow;

use super::block::{self, BLOCK_BYTES};
use super::{Object, Raw, repeats};

/// Deeper values are declined, which bounds the stack.
const MAX_DEPTH: usize = 64;
/// Room for the members of nearly any record, in a size that allocators serve from their fast path.
const USUAL_MEMBERS: usize = 24;

pub(super) struct Scanner<'a> {
    text: &'a str,
    /// How much of the text has been passed.
    pub(super) at: usize,
}

impl<'a> Scanner<'a> {
    pub(super) fn new(text: &'a str) -> Self {
        Self { text, at: 0 }
    }

    /// The next value.
    pub(super) fn raw(&mut self) -> Option<Raw<'a>> {
        self.peek()?;
        let start = self.at;
        self.skip(0)?;
        self.since(start)
    }

    /// The next value's elements, if it is an array.
    pub(super) fn array(&mut self) -> Option<Vec<Raw<'a>>> {
        let mut elements = Vec::new();
        self.sequence(b'[', b']', |scanner| scanner.raw().map(|element| elements.push(element)))?;
        Some(elements)
    }

    /// The next value, if it is an object. In it, at any depth, the objects under `keys` are opened too, also
    /// those in an array there.
    pub(super) fn object(&mut self, keys: &[&str], depth: usize) -> Option<Object<'a>> {
        let mut object = Object { members: Vec::with_capacity(USUAL_MEMBERS), opened: Vec::new() };
        self.sequence(b'{', b'}', |scanner| {
            let key = scanner.plain_key()?;
            let first = scanner.peek()?;
            let start = scanner.at;
            let is_opened = || depth + 1 < MAX_DEPTH && keys.contains(&key);
            match first {
                b'{' if is_opened() => scanner.open_in(&mut object, keys, depth + 1)?,
                b'[' if is_opened() => {
                    scanner.sequence(b'[', b']', |scanner| scanner.open_in(&mut object, keys, depth + 2))?;
                }
                // Only the readers of files open objects.
                b'[' if !keys.is_empty() => scanner.skip_array(depth + 1)?,
                _ => scanner.skip(depth + 1)?,
            }
            object.members.push((Cow::Borrowed(key), scanner.since(start)?));
            Some(())
        })?;
        Some(object)
    }

    /// Passes a value of the next member of `parent`, and opens it if it is an object.
    fn open_in(&mut self, parent: &mut Object<'a>, keys: &[&str], depth: usize) -> Option<()> {
        if self.peek()? != b'{' {
            return self.skip(depth);
        }
        let start = self.at;
        let object = self.object(keys, depth)?;
        parent.opened.push((parent.members.len(), self.since(start)?.0, object));
        Some(())
    }

    #[inline]
    fn since(&self, start: usize) -> Option<Raw<'a>> {
        self.text.get(start..self.at).map(Raw)
    }

    /// Passes any space, and gives the byte after it.
    #[inline]
    fn peek(&mut self) -> Option<u8> {
        loop {
            match *self.text.as_bytes().get(self.at)? {
                b' ' | b'\t' | b'\r' | b'\n' => self.at += 1,
                byte => return Some(byte),
            }
        }
    }

    /// Passes `mark`, which must be next. Agents put no space before it.
    #[inline]
    fn take(&mut self, mark: u8) -> Option<()> {
        (self.text.as_bytes().get(self.at) == Some(&mark) || self.peek()? == mark).then(|| self.at += 1)
    }

    /// Passes an array or an object, of which `each` passes one element or member.
    #[inline]
    fn sequence(&mut self, open: u8, close: u8, mut each: impl FnMut(&mut Self) -> Option<()>) -> Option<()> {
        self.take(open)?;
        if self.take(close).is_some() {
            return Some(());
        }
        loop {
            each(self)?;
            if self.take(b',').is_none() {
                return self.take(close);
            }
        }
    }

    /// Passes a key that has no escape, and its colon.
    #[inline]
    fn plain_key(&mut self) -> Option<&'a str> {
        self.take(b'"')?;
        let bytes = self.text.as_bytes();
        let start = self.at;
        let mut from = start;
        let end = loop {
            match block::stops(bytes, from)? {
                0 => from += BLOCK_BYTES,
                stops => break from + stops.trailing_zeros() as usize,
            }
        };
        (bytes.get(end) == Some(&b'"')).then(|| self.at = end + 1)?;
        self.take(b':')?;
        self.text.get(start..end)
    }

    /// Passes a value. Most are strings, which cost no call.
    #[inline]
    fn skip(&mut self, depth: usize) -> Option<()> {
        match self.take(b'"') {
            Some(()) => self.rest_of_string(),
            None => self.skip_other(depth),
        }
    }

    /// Passes an array, without checking it if it [repeats] an earlier one.
    fn skip_array(&mut self, depth: usize) -> Option<()> {
        let start = self.at;
        if let Some(length) = repeats::length_at_start(self.text.get(start..)?) {
            self.at += length;
            return Some(());
        }
        self.skip_other(depth)?;
        repeats::remember(self.since(start)?.0);
        Some(())
    }

    fn skip_other(&mut self, depth: usize) -> Option<()> {
        match self.peek()? {
            b'{' if depth < MAX_DEPTH => self.sequence(b'{', b'}', |scanner| {
                scanner.take(b'"')?;
                scanner.rest_of_string()?;
                scanner.take(b':')?;
                scanner.skip(depth + 1)
            }),
            b'[' if depth < MAX_DEPTH => self.sequence(b'[', b']', |scanner| scanner.skip(depth + 1)),
            b't' => self.word(b"true"),
            b'f' => self.word(b"false"),
            b'n' => self.word(b"null"),
            _ => self.number(),
        }
    }

    /// Passes what follows a string's first quote.
    #[inline]
    fn rest_of_string(&mut self) -> Option<()> {
        let bytes = self.text.as_bytes();
        let mut from = self.at;
        loop {
            let mut stops = block::stops(bytes, from)?;
            let mut next = from + BLOCK_BYTES;
            while stops != 0 {
                let bit = stops.trailing_zeros();
                let at = from + bit as usize;
                if *bytes.get(at)? == b'"' {
                    self.at = at + 1;
                    return Some(());
                }
                is_escape(&bytes[at..]).then_some(())?;
                // The escaped byte ends nothing, whether it is in this block or starts the next.
                stops &= !(0b11 << bit);
                next = next.max(at + 2);
            }
            from = next;
        }
    }

    #[inline]
    fn word<const N: usize>(&mut self, word: &[u8; N]) -> Option<()> {
        (self.text.as_bytes()[self.at..].first_chunk() == Some(word)).then(|| self.at += N)
    }

    fn number(&mut self) -> Option<()> {
        self.one_of(b"-");
        if !self.one_of(b"0") {
            self.digits()?;
        }
        if self.one_of(b".") {
            self.digits()?;
        }
        if self.one_of(b"eE") {
            self.one_of(b"+-");
            self.digits()?;
        }
        Some(())
    }

    #[inline]
    fn one_of<const N: usize>(&mut self, bytes: &[u8; N]) -> bool {
        let found = self.text.as_bytes().get(self.at).is_some_and(|next| bytes.iter().any(|byte| byte == next));
        self.at += usize::from(found);
        found
    }

    #[inline]
    fn digits(&mut self) -> Option<()> {
        let count = self.text.as_bytes()[self.at..].iter().take_while(|byte| byte.is_ascii_digit()).count();
        (count > 0).then(|| self.at += count)
    }
}

/// Whether `text` starts with an escape. Half of a surrogate pair counts as one.
#[inline]
fn is_escape(text: &[u8]) -> bool {
    // A table, since which letter comes next is too hard to predict for a branch.
    const IS_SHORT: [bool; 256] = {
        let mut table = [false; 256];
        let mut letters = b"\"\\/bfnrt".as_slice();
        while let [letter, rest @ ..] = letters {
            table[*letter as usize] = true;
            letters = rest;
        }
        table
    };
    match text {
        [b'\\', letter, ..] if IS_SHORT[usize::from(*letter)] => true,
        [b'\\', b'u', a, b, c, d, ..] => [a, b, c, d].into_iter().all(u8::is_ascii_hexdigit),
        _ => false,
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::sample::{Index, select};
    use proptest::test_runner::RngSeed;

    use super::*;

    /// Valid JSON, with runs of any length so that escapes fall on both sides of a block's end.
    fn json() -> impl Strategy<Value = String> {
        let escapes = select(&[r#"\""#, r"\\", r"\n", r"\/", r"\u00e9", r"\ud800", "é", "}"]);
        let part = (0..BLOCK_BYTES + 2, escapes).prop_map(|(run, escape)| "x".repeat(run) + escape);
        let string = prop::collection::vec(part, 0..5).prop_map(|parts| format!("\"{}\"", parts.concat()));
        let word = select(&["true", "false", "null", "0", "-0.50", "12e+3", "7E2"]).prop_map(String::from);
        prop_oneof![string, word].prop_recursive(4, 24, 4, |inner| {
            let member = (select(&["a", "in", "é"]), inner.clone()).prop_map(|(key, it)| format!("\"{key}\" :\t{it}"));
            prop_oneof![
                prop::collection::vec(inner, 0..4).prop_map(|all| format!("[{} ]", all.join(", "))),
                prop::collection::vec(member, 0..4).prop_map(|all| format!("{{ {}}}", all.join(","))),
            ]
        })
    }

    fn whole<'a, T>(text: &'a str, read: impl FnOnce(&mut Scanner<'a>) -> Option<T>) -> Option<T> {
        let mut scanner = Scanner::new(text);
        read(&mut scanner).filter(|_| scanner.peek().is_none())
    }

    #[test]
    fn a_long_array_that_was_seen_before_hides_no_damage() {
        let array = format!("[{}1]", r#"{"name":"tool"},"#.repeat(1000));
        let second_member = |array: &str| {
            let text = format!(r#"{{"tools":{array},"next":2}}"#);
            whole(&text, |scanner| scanner.object(&["in"], 0)).map(|it| it.members[1].1.get().to_owned())
        };
        assert_eq!(second_member(&array).as_deref(), Some("2"));
        assert_eq!(repeats::length_at_start(&array), Some(array.len()));
        assert_eq!(second_member(&array).as_deref(), Some("2"));
        assert_eq!(second_member(&array.replace("1]", "1,2]")).as_deref(), Some("2"));
        for damaged in [array.replace("1]", "]"), array.replace("1]", "1"), format!("{array}]")] {
            assert_eq!([second_member(&damaged), second_member(&damaged)], [None, None]);
        }
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(7), failure_persistence: None, ..Default::default() })]

        #[test]
        fn the_scanner_agrees_with_serde_json_on_whole_and_damaged_text(
            valid in json(),
            edits in prop::collection::vec((any::<Index>(), 0..2_usize, "[\"\\\\{}\\[\\],:0-1.eu \n\0-]?"), 40),
        ) {
            let damaged = edits.into_iter().map(|(at, cut, insert)| {
                let at = valid.floor_char_boundary(at.index(valid.len() + 1));
                [&valid[..at], &insert, &valid[valid.ceil_char_boundary(at + cut)..]].concat()
            });
            for text in damaged.chain([valid.clone()]) {
                prop_assert_eq!(whole(&text, Scanner::raw), serde_json::from_str(&text).ok(), "{}", text);
                prop_assert_eq!(whole(&text, Scanner::array), serde_json::from_str(&text).ok(), "{}", text);
                let members = whole(&text, |scanner| scanner.object(&["in"], 0)).map(|it| it.members);
                if members.is_some() || text == valid {
                    let expected = serde_json::from_str::<Object<'_>>(&text).ok().map(|it| it.members);
                    prop_assert_eq!(members, expected, "{}", text);
                }
            }
        }
    }
}
