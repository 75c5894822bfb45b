//! The page's table of texts, which holds each text once and keeps the page small enough for a browser.
//!
//! A tool's output is in its result, in the item that the model got, in a request and in a source line, each time as a
//! string inside other JSON. So JSON is stored around its long strings, which become texts of their own.

use std::collections::HashMap;

use rollbook_trace::Digest;
use serde::Serialize;

use crate::text::bytes;

/// A shorter JSON string stays where it is.
const MIN_SHARED_BYTES: usize = 80;
/// A text that ends in another of at least this size shares it, if no more than this comes before.
const ENDING_BYTES: usize = 512;
/// The most of one text that a page holds. It is halved whenever all of them together exceed [`BUDGET_BYTES`].
const MAX_BYTES: usize = 2 << 20;
const MIN_CUT_BYTES: usize = 512;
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

#[derive(Serialize)]
#[serde(transparent)]
pub(super) struct Texts {
    table: Vec<Text>,
    #[serde(skip)]
    known: HashMap<Digest, TextId>,
    /// The same by the hash of a text as a JSON string, so that one that comes again is not decoded again.
    #[serde(skip)]
    quoted: HashMap<Digest, TextId>,
    /// The latest whole text with each ending.
    #[serde(skip)]
    endings: HashMap<Digest, TextId>,
    #[serde(skip)]
    most: usize,
    #[serde(skip)]
    room: usize,
    #[serde(skip)]
    used: usize,
}

impl Texts {
    pub(super) fn new() -> Self {
        Self::within(MAX_BYTES, BUDGET_BYTES)
    }

    fn within(most: usize, room: usize) -> Self {
        Self {
            table: Vec::new(),
            known: Default::default(),
            quoted: Default::default(),
            endings: Default::default(),
            most,
            room,
            used: 0,
        }
    }

    pub(super) fn add(&mut self, text: &str) -> TextId {
        let digest = Digest::of(text.as_bytes());
        if let Some(id) = self.known.get(&digest) {
            return *id;
        }
        let mut entry = self.around_strings(text).map_or_else(|| self.plain(text), Text::Json);
        self.used += entry.fit(self.most);
        let id = TextId(self.table.len());
        self.table.push(entry);
        self.known.insert(digest, id);
        while self.used > self.room && self.most > MIN_CUT_BYTES {
            self.most /= 2;
            self.used = self.table.iter_mut().map(|text| text.fit(self.most)).sum();
        }
        id
    }

    /// The entry for `text`, which will be the next in the table.
    fn plain(&mut self, text: &str) -> Text {
        let Some(start) = text.len().checked_sub(ENDING_BYTES) else { return Text::Whole(text.to_owned()) };
        let ending = Digest::of(&text.as_bytes()[start..]);
        if let Some(&rest) = self.endings.get(&ending)
            && let Text::Whole(other) = &self.table[rest.0]
            && let Some(head) = text.strip_suffix(other).filter(|head| head.len() <= ENDING_BYTES)
        {
            return Text::Headed { head: head.to_owned(), rest };
        }
        self.endings.insert(ending, TextId(self.table.len()));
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
        // What is left cannot be cut.
        if json.len() - long.iter().map(ExactSizeIterator::len).sum::<usize>() > self.most {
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
        (done > 0 && left <= self.most).then_some(parts)
    }

    /// Adds the text of a JSON string, if that is written the usual way and so reads back exactly.
    fn add_quoted(&mut self, string: &str) -> Option<TextId> {
        let digest = Digest::of(string.as_bytes());
        if let Some(id) = self.quoted.get(&digest) {
            return Some(*id);
        }
        let text: String = serde_json::from_str(string).ok()?;
        // No other escape has a second spelling.
        if (string.contains("\\u") || string.contains("\\/")) && serde_json::to_string(&text).ok()? != string {
            return None;
        }
        let id = self.add(&text);
        self.quoted.insert(digest, id);
        Some(id)
    }
}

impl Text {
    /// Leaves out the middle if it is longer than `most`, and says how many bytes of it could still be left out.
    fn fit(&mut self, most: usize) -> usize {
        let (head, tail, size) = match &*self {
            Self::Json(_) | Self::Headed { .. } => return 0,
            Self::Whole(text) if text.len() <= most => return text.len(),
            Self::Whole(text) => (text, text, text.len()),
            Self::Cut { head, tail, size, .. } => (head, tail, *size),
        };
        let head = head[..head.floor_char_boundary(most / 2)].to_owned();
        let tail = tail[tail.ceil_char_boundary(tail.len().saturating_sub(most / 2))..].to_owned();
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
        let mut texts = Texts::within(8_000, 10_000);
        let short = texts.add(&"s".repeat(400));
        let long: Vec<_> = (0..8).map(|n| texts.add(&format!("start{n}{}end{n}", "é".repeat(3_000)))).collect();
        assert!(texts.used <= 10_000);
        assert_eq!((texts.cut(), texts.read(short).len()), (8, 400));
        let first = texts.read(long[0]);
        assert!(first.starts_with("start0") && first.ends_with("end0") && first.contains("5.0 kB left out"), "{first}");
    }
}
