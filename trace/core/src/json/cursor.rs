//! Taking a large document apart value by value, so that what comes before any damage can still be read.

use super::{Raw, string, without_bom};

/// A position in JSON text.
#[derive(Clone, Copy)]
pub struct Cursor<'a> {
    text: &'a [u8],
    pub at: usize,
}

impl<'a> Cursor<'a> {
    pub fn new(text: &'a [u8]) -> Self {
        Self { text, at: text.len() - without_bom(text).len() }
    }

    /// Steps over the punctuation `mark`, if that is next.
    pub fn take(&mut self, mark: u8) -> Option<()> {
        let next = self.at + self.text.get(self.at..)?.iter().position(|byte| !byte.is_ascii_whitespace())?;
        (self.text[next] == mark).then(|| self.at = next + 1)
    }

    /// Steps over the next value, if it is whole and valid.
    pub fn value(&mut self) -> Option<Raw<'a>> {
        let mut values = serde_json::Deserializer::from_slice(self.text.get(self.at..)?).into_iter();
        let value = values.next()?.ok()?;
        self.at += values.byte_offset();
        Some(value)
    }

    /// From the start of an object, moves to the value of its member `key`.
    pub fn enter(&mut self, key: &str) -> Option<()> {
        self.take(b'{')?;
        loop {
            let name = string(self.value()?)?;
            self.take(b':')?;
            if name == key {
                return Some(());
            }
            self.value()?;
            self.take(b',')?;
        }
    }
}
