//! The page's table of texts, which holds each text once and keeps the page small enough for a browser.
//!
//! A tool's output is in its result, in the item that the model got, in a request and in a source line, each time as a
//! string inside other JSON. So JSON is stored around its long strings, which become texts of their own.

use std::collections::HashMap;

use rollbook_trace::Digest;
use serde::Serialize;

use crate::text::bytes;

/// A JSON string that is shorter than this is not taken out.
const MIN_SHARED_BYTES: usize = 80;
/// A text refers to another that it ends in, if the other has at least this size and the heading at most this size.
const ENDING_BYTES: usize = 512;
/// The limit on one text. It is halved whenever all texts together exceed [`BUDGET_BYTES`].
const MAX_BYTES: usize = 2 << 20;
pub(super) const MIN_CUT_BYTES: usize = 512;
const BUDGET_BYTES: usize = 96 << 20;

/// A position in the table.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, Serialize)]
pub(super) struct TextId(usize);

#[derive(Serialize)]
#[serde(untagged)]
enum Text {
    Whole(String),
    Json(Vec<Part>),
    /// A heading above another text, which is how a model is given a tool's output.
    Headed {
        head: String,
        rest: TextId,
    },
    Cut {
        head: String,
        gap: String,
        tail: String,
        size: usize,
    },
}

#[derive(Serialize)]
#[serde(untagged)]
enum Part {
    Literal(String),
    /// That text as a JSON string.
    Quoted(TextId),
}

#[derive(Default)]
pub(super) struct Texts {
    table: Vec<Text>,
    by_hash: HashMap<Digest, TextId>,
    /// The texts by the hash of their JSON string, so that a repeated string is not decoded again.
    by_quoted_hash: HashMap<Digest, TextId>,
    /// The latest whole text with each ending.
    by_ending: HashMap<Digest, TextId>,
    max_text_bytes: usize,
    budget_bytes: usize,
    used_bytes: usize,
}

impl Serialize for Texts {
    fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        self.table.serialize(serializer)
    }
}

impl Texts {
    pub(super) fn new() -> Self {
        Self { max_text_bytes: MAX_BYTES, budget_bytes: BUDGET_BYTES, ..Self::default() }
    }

    pub(super) fn add(&mut self, text: &str) -> TextId {
        let digest = Digest::of(text.as_bytes());
        if let Some(id) = self.by_hash.get(&digest) {
            return *id;
        }
        let mut entry = self.around_strings(text).map_or_else(|| self.plain(text), Text::Json);
        self.used_bytes += entry.fit(self.max_text_bytes);
        let id = TextId(self.table.len());
        self.table.push(entry);
        self.by_hash.insert(digest, id);
        while self.used_bytes > self.budget_bytes && self.max_text_bytes > MIN_CUT_BYTES {
            self.max_text_bytes /= 2;
            self.used_bytes = self.table.iter_mut().map(|text| text.fit(self.max_text_bytes)).sum();
        }
        id
    }

    /// The entry for `text`, which will be the next in the table.
    fn plain(&mut self, text: &str) -> Text {
        let Some(start) = text.len().checked_sub(ENDING_BYTES) else { return Text::Whole(text.to_owned()) };
        let ending = Digest::of(&text.as_bytes()[start..]);
        if let Some(&rest) = self.by_ending.get(&ending)
            && let Text::Whole(other) = &self.table[rest.0]
            && let Some(head) = text.strip_suffix(other).filter(|head| head.len() <= ENDING_BYTES)
        {
            return Text::Headed { head: head.to_owned(), rest };
        }
        self.by_ending.insert(ending, TextId(self.table.len()));
        Text::Whole(text.to_owned())
    }

    /// A text as the page reads it.
    pub(super) fn read(&self, id: TextId) -> String {
        let part = |part: &Part| match part {
            Part::Literal(text) => text.clone(),
            Part::Quoted(id) => serde_json::Value::from(self.read(*id)).to_string(),
        };
        match &self.table[id.0] {
            Text::Whole(text) => text.clone(),
            Text::Json(parts) => parts.iter().map(part).collect(),
            Text::Headed { head, rest } => format!("{head}{}", self.read(*rest)),
            Text::Cut { head, gap, tail, .. } => format!("{head}{gap}{tail}"),
        }
    }

    /// How many texts lack their middle.
    pub(super) fn cut(&self) -> usize {
        self.table.iter().filter(|text| matches!(text, Text::Cut { .. })).count()
    }

    /// `json` with its long strings taken out.
    fn around_strings(&mut self, json: &str) -> Option<Vec<Part>> {
        if !json.starts_with(['{', '[']) {
            return None;
        }
        let long: Vec<_> = strings(json).filter(|range| range.len() >= MIN_SHARED_BYTES).collect();
        // The rest of the JSON cannot be cut, so it must fit as it is.
        if json.len() - long.iter().map(ExactSizeIterator::len).sum::<usize>() > self.max_text_bytes {
            return None;
        }
        let mut parts = Vec::new();
        let mut done = 0;
        for range in long {
            let Some(id) = self.add_quoted(&json[range.clone()]) else { continue };
            parts.extend([Part::Literal(json[done..range.start].to_owned()), Part::Quoted(id)]);
            done = range.end;
        }
        parts.push(Part::Literal(json[done..].to_owned()));
        let left: usize = parts.iter().map(|part| if let Part::Literal(text) = part { text.len() } else { 0 }).sum();
        (done > 0 && left <= self.max_text_bytes).then_some(parts)
    }

    /// Adds the text of a JSON string, if that is written the usual way and so reads back exactly.
    fn add_quoted(&mut self, string: &str) -> Option<TextId> {
        let digest = Digest::of(string.as_bytes());
        if let Some(id) = self.by_quoted_hash.get(&digest) {
            return Some(*id);
        }
        let text: String = serde_json::from_str(string).ok()?;
        // No other escape has a second spelling.
        if (string.contains("\\u") || string.contains("\\/")) && serde_json::to_string(&text).ok()? != string {
            return None;
        }
        let id = self.add(&text);
        self.by_quoted_hash.insert(digest, id);
        Some(id)
    }
}

impl Text {
    /// Leaves out the middle of a text that is longer than `max_bytes`. Returns its size in the budget.
    fn fit(&mut self, max_bytes: usize) -> usize {
        let (head, tail, size) = match &*self {
            Self::Json(_) | Self::Headed { .. } => return 0,
            Self::Whole(text) if text.len() <= max_bytes => return text.len(),
            Self::Whole(text) => (text, text, text.len()),
            Self::Cut { head, tail, size, .. } => (head, tail, *size),
        };
        let head = head[..head.floor_char_boundary(max_bytes / 2)].to_owned();
        let tail = tail[tail.ceil_char_boundary(tail.len().saturating_sub(max_bytes / 2))..].to_owned();
        let kept = head.len() + tail.len();
        let gap = format!("\n[… {} left out of this page …]\n", bytes((size - kept) as u64));
        *self = Self::Cut { head, gap, tail, size };
        kept
    }
}

/// Where the strings of `json` are, quotes included.
fn strings(json: &str) -> impl Iterator<Item = std::ops::Range<usize>> {
    let mut from = 0;
    std::iter::from_fn(move || {
        let start = from + json[from..].find('"')?;
        let mut end = start;
        loop {
            end += 1 + json[end + 1..].find('"')?;
            let backslashes = json[..end].bytes().rev().take_while(|byte| *byte == b'\\').count();
            if backslashes % 2 == 0 {
                from = end + 1;
                return Some(start..from);
            }
        }
    })
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_text_inside_json_is_held_once_and_everything_reads_back_exactly() {
        let output = "a \"line\" with é and \\\n".repeat(500);
        let item = json!({"output": format!("Exit code: 0\n{output}")}).to_string();
        let odd = format!(r#"{{"a": "\ud800{0}", "b": "\/{0}", "c": "{0}\\", "torn": "{0}"#, "x".repeat(100));
        let mut texts = Texts::new();
        for text in [output.clone(), json!({"item": item}).to_string(), item, odd, "[\"".into(), String::new()] {
            let id = texts.add(&text);
            assert_eq!(texts.read(id), text);
        }
        assert!(json!(texts).to_string().len() < json!(output).to_string().len() + 1000);
    }

    #[test]
    fn over_the_budget_the_longest_texts_lose_their_middle_and_say_so() {
        let mut texts = Texts { max_text_bytes: 8_000, budget_bytes: 10_000, ..Texts::default() };
        let short = texts.add(&"s".repeat(400));
        let long: Vec<_> = (0..8).map(|n| texts.add(&format!("start{n}{}end{n}", "é".repeat(3_000)))).collect();
        assert!(texts.used_bytes <= 10_000);
        assert_eq!((texts.cut(), texts.read(short).len()), (8, 400));
        let first = texts.read(long[0]);
        assert!(first.starts_with("start0") && first.ends_with("end0") && first.contains("5.0 kB left out"), "{first}");
    }
}
