//! Labels as JSON: one object of names and verdicts, or records in an array or on lines of their own.

use serde::de::{Deserialize, Deserializer, MapAccess, Visitor};
use serde_json::value::RawValue;

use super::{Row, words};

/// Whether `text` starts as such JSON does. A table's first name may start with a bracket too.
pub(super) fn looks_like(text: &str) -> bool {
    let mut start = without_comments(text).flat_map(str::chars).filter(|character| !character.is_whitespace());
    matches!((start.next(), start.next()), (Some('{'), Some('"' | '}')) | (Some('['), Some('{' | ']')))
}

/// The lines of `text`, with an empty one for each comment.
fn without_comments(text: &str) -> impl Iterator<Item = &str> {
    text.lines().map(|line| if ["#", "//"].iter().any(|mark| line.trim_start().starts_with(mark)) { "" } else { line })
}

pub(super) fn rows(text: &str) -> Result<Vec<Row>, String> {
    let text = without_comments(text).collect::<Vec<_>>().join("\n");
    let line_ends: Vec<_> = text.match_indices('\n').map(|(at, _)| at).collect();
    let line_of = |value: &RawValue| {
        let offset = value.get().as_ptr().addr() - text.as_ptr().addr();
        1 + line_ends.partition_point(|end| *end < offset)
    };
    let documents: Result<Vec<&RawValue>, _> = serde_json::Deserializer::from_str(&text).into_iter().collect();
    let documents = documents.map_err(|error| format!("line {}: it is not valid JSON: {error}", error.line()))?;
    let mut rows = Vec::new();
    for document in &documents {
        let elements = serde_json::from_str::<Vec<&RawValue>>(document.get()).ok();
        let is_alone = documents.len() == 1 && elements.is_none();
        for value in elements.unwrap_or_else(|| vec![*document]) {
            let line = line_of(value);
            let members = serde_json::from_str(value.get()).map_or_else(|_| Vec::new(), |Members(all)| all);
            match record(&members, line)? {
                Some(row) => rows.push(row),
                None if is_alone => {
                    rows.extend(members.into_iter().map(|(name, it)| Row { line: line_of(it), name, word: plain(it) }));
                }
                None => {
                    return Err(format!(
                        r#"line {line}: write a name and a verdict, as {{"task": "a", "pass": true}}"#
                    ));
                }
            }
        }
    }
    Ok(rows)
}

/// The label in an object that has a member for a name and one for a verdict.
fn record(members: &[(String, &RawValue)], line: usize) -> Result<Option<Row>, String> {
    let ranked = |rank: fn(&str) -> Option<usize>| {
        let mut found: Vec<_> = members.iter().filter(|(key, _)| rank(key).is_some()).collect();
        found.sort_by_key(|(key, _)| rank(key));
        found
    };
    let verdicts = ranked(words::verdict_rank);
    let (Some((_, name)), Some((key, word))) = (ranked(words::name_rank).first().copied(), verdicts.first()) else {
        return Ok(None);
    };
    let word = plain(word);
    let contradicts =
        |other: &RawValue| words::verdict(&plain(other)).zip(words::verdict(&word)).is_some_and(|(a, b)| a != b);
    if let Some((other, _)) = verdicts.iter().find(|(_, other)| contradicts(other)) {
        return Err(format!("line {line}: `{key}` and `{other}` could each be the verdict, and they differ; keep one"));
    }
    Ok(Some(Row { line, name: plain(name), word }))
}

fn plain(value: &RawValue) -> String {
    serde_json::from_str::<String>(value.get()).map_or_else(|_| value.get().to_owned(), |text| text.trim().to_owned())
}

/// An object's members in order. A map would drop the first of two with the same name.
struct Members<'a>(Vec<(String, &'a RawValue)>);

impl<'de> Deserialize<'de> for Members<'de> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_map(Members(Vec::new()))
    }
}

impl<'de> Visitor<'de> for Members<'de> {
    type Value = Self;

    fn expecting(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        formatter.write_str("an object")
    }

    fn visit_map<A: MapAccess<'de>>(mut self, mut map: A) -> Result<Self, A::Error> {
        while let Some(member) = map.next_entry()? {
            self.0.push(member);
        }
        Ok(self)
    }
}
