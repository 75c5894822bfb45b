//! JSON that is held whole while one session is read, as Python writes it.

use std::borrow::Cow;

use rollbook_core::error::Result;
use rollbook_core::event::Place;
use rollbook_core::json::{self, Object, Raw};

use crate::derived::At;
use crate::file::SourceFile;
use crate::lines::mentions;

/// What Python's `json` writes for numbers that JSON lacks.
const CONSTANTS: [&str; 3] = ["NaN", "-Infinity", "Infinity"];

/// A file's content, which knows the line of each value in it.
pub(crate) struct Document<'a> {
    pub(crate) text: Cow<'a, str>,
    line_ends: Vec<usize>,
}

impl<'a> Document<'a> {
    pub(crate) fn load(file: &'a SourceFile) -> Result<Self> {
        let text = crate::document::load(file)?;
        let text = without_constants(&text).map_or(text, Cow::Owned);
        Ok(Self { line_ends: memchr::memchr_iter(b'\n', text.as_bytes()).collect(), text })
    }

    pub(crate) fn root(&self) -> Option<Object<'_>> {
        Object::parse(json::without_bom(self.text.as_bytes()))
    }

    /// Where `part` is, if it was borrowed from the text, and otherwise the first line.
    pub(crate) fn at(&self, part: &str) -> At {
        let offset = part.as_ptr().addr().checked_sub(self.text.as_ptr().addr()).filter(|at| *at < self.text.len());
        let line = self.line_ends.partition_point(|end| *end < offset.unwrap_or(0)) as u64 + 1;
        At { place: Place::new(0, line), time: None }
    }
}

/// `bytes` as valid JSON, or else what is wrong with them, in words that follow the record's name.
pub(crate) fn checked(bytes: &[u8]) -> Result<Cow<'_, str>, String> {
    let text = json::utf8(bytes).ok_or("is not valid UTF-8")?;
    if Raw::parse(bytes).is_some() {
        return Ok(text.into());
    }
    let text = without_constants(text).map_or(text.into(), Cow::Owned);
    match serde_json::from_str::<Raw<'_>>(&text) {
        Ok(_) => Ok(text),
        Err(error) if error.is_eof() => Err("stops before its end".into()),
        Err(error) => Err(format!("is not valid JSON ({error} of it)")),
    }
}

/// `text` with null for each of the [`CONSTANTS`], if it has any.
fn without_constants(text: &str) -> Option<String> {
    (mentions(text.as_bytes(), "NaN") || mentions(text.as_bytes(), "Infinity")).then_some(())?;
    let mut mended = String::new();
    let mut copied = 0;
    let mut is_in_string = false;
    let mut bytes = text.bytes().enumerate();
    while let Some((at, byte)) = bytes.next() {
        match byte {
            b'"' => is_in_string = !is_in_string,
            b'\n' => is_in_string = false,
            b'\\' => drop(bytes.next()),
            b'N' | b'I' | b'-' if !is_in_string && at >= copied => {
                if let Some(constant) = CONSTANTS.iter().find(|constant| text[at..].starts_with(**constant)) {
                    mended.extend([&text[copied..at], "null"]);
                    copied = at + constant.len();
                }
            }
            _ => {}
        }
    }
    (copied > 0).then(|| mended + &text[copied..])
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn pythons_constants_are_null_outside_strings() {
        let mended = checked(br#"[NaN, -Infinity, -1, "a \" NaN", Infinity]"#).unwrap();
        assert_eq!(mended, r#"[null, null, -1, "a \" NaN", null]"#);
        assert_eq!(checked(b"[NaN,").unwrap_err(), "stops before its end");
    }
}
