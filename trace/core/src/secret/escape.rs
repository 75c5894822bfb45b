//! Undoing JSON escapes, with a map back to the escaped bytes.

use std::ops::Range;

/// The text that some escaped bytes stand for.
#[derive(Debug, Default)]
pub struct Unescaped {
    text: Vec<u8>,
    escapes: Vec<Escape>,
}

#[derive(Debug)]
struct Escape {
    text: Range<usize>,
    source: Range<usize>,
}

impl Unescaped {
    /// Decodes the bytes between the quotes of a JSON string. A backslash that starts no escape stays as it is.
    pub fn new(source: &[u8]) -> Self {
        Self::decode(source, false)
    }

    /// Decodes text that was escaped any number of times. Returns `None` if it has no backslash.
    pub(super) fn at_any_depth(source: &[u8]) -> Option<Self> {
        memchr::memchr(b'\\', source).map(|_| Self::decode(source, true))
    }

    fn decode(source: &[u8], any_depth: bool) -> Self {
        let mut this = Self::default();
        let mut at = 0;
        while let Some(plain) = memchr::memchr(b'\\', &source[at..]) {
            this.text.extend_from_slice(&source[at..at + plain]);
            at += plain;
            let (character, len) = escape(&source[at..], any_depth);
            let start = this.text.len();
            this.text.extend_from_slice(character.encode_utf8(&mut [0; 4]).as_bytes());
            this.escapes.push(Escape { text: start..this.text.len(), source: at..at + len });
            at += len;
        }
        this.text.extend_from_slice(&source[at..]);
        this
    }

    /// The text.
    pub fn text(&self) -> &[u8] {
        &self.text
    }

    pub(super) fn source_of(&self, range: Range<usize>) -> Range<usize> {
        let position = |at: usize| {
            let before = self.escapes.partition_point(|escape| escape.text.end <= at);
            self.escapes[..before].last().map_or(at, |escape| escape.source.end + (at - escape.text.end))
        };
        position(range.start)..position(range.end)
    }

    /// Writes `masked` back into `source`. `source` is what this was decoded from, and `masked` is the text after a
    /// [`Masker`](super::Masker) has run. An escaped character stays escaped, so the length does not change.
    pub fn write_back(&self, masked: &[u8], source: &mut [u8]) {
        let mut from = 0;
        let mut to = 0;
        for escape in &self.escapes {
            source[to..escape.source.start].copy_from_slice(&masked[from..escape.text.start]);
            if masked[escape.text.clone()] != self.text[escape.text.clone()] {
                let character = String::from_utf8_lossy(&masked[escape.text.clone()]);
                // A mask keeps each character that has a short escape, so this one is written in hexadecimal.
                let units = source[escape.source.clone()].split_mut(|byte| matches!(byte, b'\\' | b'u'));
                for (digits, unit) in units.filter(|digits| digits.len() == 4).zip(character.encode_utf16()) {
                    digits.copy_from_slice(format!("{unit:04x}").as_bytes());
                }
            }
            from = escape.text.end;
            to = escape.source.end;
        }
        source[to..].copy_from_slice(&masked[from..]);
    }
}

/// Decodes the escape at the start of `source`, and returns its character and its length in bytes.
fn escape(source: &[u8], any_depth: bool) -> (char, usize) {
    let backslashes = |source: &[u8]| {
        source.iter().take(if any_depth { usize::MAX } else { 1 }).take_while(|byte| **byte == b'\\').count()
    };
    let unit = |source: &[u8]| {
        let lead = backslashes(source);
        let digits = source[lead..].strip_prefix(b"u")?.get(..4).filter(|_| lead > 0)?;
        let value =
            digits.iter().try_fold(0, |value, digit| Some(value * 16 + char::from(*digit).to_digit(16)? as u16));
        Some((value?, lead + 5))
    };
    if let Some((first, len)) = unit(source) {
        let second = unit(&source[len..]);
        return match char::decode_utf16([first, second.map_or(0, |(unit, _)| unit)]).next() {
            Some(Ok(pair)) if pair.len_utf16() == 2 => (pair, len + second.map_or(0, |(_, len)| len)),
            Some(Ok(character)) => (character, len),
            _ => (char::REPLACEMENT_CHARACTER, len),
        };
    }
    let lead = backslashes(source);
    let character = match source.get(lead) {
        Some(b'n') => '\n',
        Some(b'r') => '\r',
        Some(b't') => '\t',
        Some(b'b') => '\u{8}',
        Some(b'f') => '\u{c}',
        Some(byte @ (b'"' | b'/' | b'\\')) => char::from(*byte),
        _ => return ('\\', lead),
    };
    (character, lead + 1)
}
