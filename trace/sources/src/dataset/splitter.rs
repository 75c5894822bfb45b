//! Cutting a stream of JSON into values, without holding more than one of them.
//!
//! Values are found by their brackets and are not checked. A damaged value ends where the layout shows that the next
//! one starts, or in a list that is all on one line, where the next whole record does. So it costs only itself.

use std::io::{self, Read};

use rollbook_core::json::{self, Object, Raw};

use super::document::checked;
use crate::lines::MAX_LINE_BYTES;

const BLOCK_BYTES: usize = 64 << 10;
/// How many times the length of a text may be gone through again in search of whole records.
const MAX_SEARCHES: u64 = 256;

/// Where a value is in its text.
#[derive(Clone, Copy)]
pub(crate) struct Piece {
    pub(crate) offset: u64,
    pub(crate) len: u64,
    pub(crate) line: u64,
}

pub(crate) struct Splitter<'a> {
    input: Box<dyn Read + 'a>,
    buffer: Vec<u8>,
    /// The offset of the buffer in the text, and the position in the buffer.
    base: u64,
    at: usize,
    line: u64,
    /// How far the current line is indented, and whether nothing but that has been read of it.
    indent: usize,
    is_line_start: bool,
    /// The indent of the line that the latest value started, if it started one.
    value_indent: Option<usize>,
    /// Where that value starts in the buffer.
    value_start: usize,
    /// Up to this offset, a line that is not indented starts a value. Taking it for a part of one has failed.
    lines_apart_until: u64,
    searched_bytes: u64,
    /// Why the text stopped early.
    pub(crate) error: Option<io::Error>,
}

/// How the lines of a value after its first are laid out.
#[derive(Clone, Copy, PartialEq)]
enum Layout {
    OneLine,
    Indented,
    Flat,
}

/// A position to go back to. It holds until the next [`Splitter::peek`].
#[derive(Clone, Copy)]
struct Mark {
    at: usize,
    line: u64,
    indent: usize,
    is_line_start: bool,
}

impl<'a> Splitter<'a> {
    pub(crate) fn new(input: impl Read + 'a) -> Self {
        let mut splitter = Self {
            input: Box::new(input),
            buffer: Vec::new(),
            base: 0,
            at: 0,
            line: 1,
            indent: 0,
            is_line_start: true,
            value_indent: None,
            value_start: 0,
            lines_apart_until: 0,
            searched_bytes: 0,
            error: None,
        };
        splitter.fill();
        splitter.at = splitter.buffer.len() - json::without_bom(&splitter.buffer).len();
        splitter
    }

    fn fill(&mut self) -> bool {
        if (self.buffer.len() - self.value_start) as u64 > MAX_LINE_BYTES && self.error.is_none() {
            let reason = format!("a record has more than the {MAX_LINE_BYTES} bytes that are read");
            self.error = Some(io::Error::new(io::ErrorKind::FileTooLarge, reason));
        }
        let before = self.buffer.len();
        if self.error.is_none() {
            self.error = self.input.by_ref().take(BLOCK_BYTES as u64).read_to_end(&mut self.buffer).err();
        }
        self.buffer.len() > before
    }

    fn byte(&mut self) -> Option<u8> {
        (self.at < self.buffer.len() || self.fill()).then(|| self.buffer[self.at])
    }

    fn skip_space(&mut self) -> Option<u8> {
        loop {
            match self.byte()? {
                b'\n' => {
                    self.line += 1;
                    self.indent = 0;
                    self.is_line_start = true;
                }
                b' ' | b'\t' | b'\r' => self.indent += usize::from(self.is_line_start),
                byte => return Some(byte),
            }
            self.at += 1;
        }
    }

    /// The next byte that is neither a space nor a comma.
    pub(crate) fn peek(&mut self) -> Option<u8> {
        // After damage, much may have been read ahead, which must not be moved again for each block.
        if self.at >= BLOCK_BYTES.max(self.buffer.len() / 2) {
            self.buffer.drain(..self.at);
            self.base += self.at as u64;
            self.at = 0;
            self.value_start = 0;
        }
        while self.skip_space()? == b',' {
            self.step();
        }
        self.byte()
    }

    fn mark(&self) -> Mark {
        Mark { at: self.at, line: self.line, indent: self.indent, is_line_start: self.is_line_start }
    }

    fn go_to(&mut self, mark: Mark) {
        Mark { at: self.at, line: self.line, indent: self.indent, is_line_start: self.is_line_start } = mark;
        // What is too long from one position may not be from another.
        self.error.take_if(|error| error.kind() == io::ErrorKind::FileTooLarge);
    }

    fn step(&mut self) {
        self.at += 1;
        self.is_line_start = false;
    }

    /// Steps over the punctuation `mark`, if that is next.
    pub(crate) fn take(&mut self, mark: u8) -> bool {
        (self.peek() == Some(mark)).then(|| self.step()).is_some()
    }

    pub(crate) fn line(&self) -> u64 {
        self.line
    }

    /// The next few bytes, if they start a line that is not indented.
    pub(crate) fn at_margin(&mut self) -> Option<&[u8]> {
        const SHOWN_BYTES: usize = 64;
        self.peek().filter(|_| self.is_line_start && self.indent == 0)?;
        if self.buffer.len() < self.at + SHOWN_BYTES {
            self.fill();
        }
        Some(&self.buffer[self.at..self.buffer.len().min(self.at + SHOWN_BYTES)])
    }

    /// The name of the next member of an object, whose value is then next.
    pub(crate) fn key(&mut self) -> Option<String> {
        self.peek().filter(|byte| *byte == b'"')?;
        let key = json::string(Raw::parse(self.value()?.1)?)?.into_owned();
        self.take(b':').then_some(key)
    }

    /// The next value, or whatever stands in its place.
    pub(crate) fn value(&mut self) -> Option<(Piece, &[u8])> {
        let first = self.peek()?;
        let start = self.at;
        self.value_start = start;
        let line = self.line;
        self.value_indent = self.is_line_start.then_some(self.indent);
        self.step();
        match first {
            b'{' | b'[' => self.pass_container(first),
            b'"' => drop(self.pass_string()),
            _ => {
                while self.byte().is_some_and(|byte| !b",]}\n".contains(&byte)) {
                    self.at += 1;
                }
            }
        }
        let bytes = self.buffer[start..self.at].trim_ascii_end();
        Some((Piece { offset: self.base + start as u64, len: bytes.len() as u64, line }, bytes))
    }

    pub(crate) fn skip_value(&mut self) {
        self.value();
    }

    /// Passes the rest of a string, and says whether that was closed. No valid string holds a line end.
    fn pass_string(&mut self) -> bool {
        while self.byte().is_some() {
            let Some(ahead) = memchr::memchr3(b'"', b'\\', b'\n', &self.buffer[self.at..]) else {
                self.at = self.buffer.len();
                continue;
            };
            self.at += ahead;
            let found = self.buffer[self.at];
            self.at += usize::from(found != b'\n');
            if found != b'\\' {
                return found == b'"';
            }
            self.at += usize::from(self.byte().is_some_and(|escaped| escaped != b'\n'));
        }
        false
    }

    fn pass_container(&mut self, mut previous: u8) {
        let own_indent = self.indent;
        let mut layout = Layout::OneLine;
        let mut depth = 1_u64;
        // A first line that ends in `[` may have been cut there, which shows only when the value is never closed.
        let mut second_line = None;
        while let Some(byte) = self.skip_space() {
            if self.is_line_start {
                let is_inside = self.indent > own_indent || matches!(byte, b'}' | b']' | b',');
                layout = match (layout, previous) {
                    (Layout::OneLine, _) if is_inside => Layout::Indented,
                    _ if is_inside => layout,
                    (Layout::OneLine, b'[') if self.base + self.at as u64 >= self.lines_apart_until => {
                        second_line = Some(self.mark());
                        Layout::Flat
                    }
                    (Layout::Flat, b'[' | b'{' | b',' | b':') => Layout::Flat,
                    (Layout::OneLine, b'{' | b',') if byte == b'"' => Layout::Flat,
                    _ => break,
                };
            }
            self.step();
            previous = byte;
            match byte {
                b'"' => drop(self.pass_string()),
                b'{' | b'[' => depth += 1,
                b'}' | b']' if depth == 1 => return,
                b'}' | b']' => depth -= 1,
                _ => {}
            }
        }
        if let Some(mark) = second_line {
            self.lines_apart_until = self.base + self.at as u64;
            self.go_to(mark);
        }
    }

    /// Passes what is left of the value that was just read and is damaged. Where no layout shows its end, that is up to
    /// the next object on its line that `is_record`, and the result is all the text from the value's start to there.
    pub(crate) fn skip_damage(&mut self, is_record: &dyn Fn(&Object<'_>) -> bool) -> &[u8] {
        if let Some(indent) = self.value_indent {
            self.skip_lines_of_value(indent);
            return &[];
        }
        let start = self.value_start;
        let end = self.mark();
        let value = self.buffer[start..end.at].trim_ascii_end();
        let line = end.line - memchr::memchr_iter(b'\n', &self.buffer[start..end.at]).count() as u64;
        // A record that has lost its opening brace starts with a valid string.
        if value.contains(&b'\n') || (!value.starts_with(b"\"") && checked(value).is_ok()) {
            return &[];
        }
        let within = |at| Mark { at, line, is_line_start: false, ..end };
        let found = self.find_record(within(start + 1), is_record);
        self.go_to(found.map_or(end, within));
        &self.buffer[start..found.unwrap_or(start)]
    }

    /// Goes back to the start of the value that was just read.
    pub(crate) fn unread_value(&mut self) {
        let line = self.line - memchr::memchr_iter(b'\n', &self.buffer[self.value_start..self.at]).count() as u64;
        self.go_to(Mark { at: self.value_start, line, indent: self.indent, is_line_start: false });
    }

    /// Moves to the next object on this line that `is_record`, and says whether there is one.
    pub(crate) fn skip_to_record(&mut self, is_record: &dyn Fn(&Object<'_>) -> bool) -> bool {
        let from = self.mark();
        let found = self.find_record(from, is_record);
        self.go_to(found.map_or(from, |at| Mark { at, is_line_start: false, ..from }));
        found.is_some()
    }

    /// Where the first whole record starts on the line of `from`.
    fn find_record(&mut self, from: Mark, is_record: &dyn Fn(&Object<'_>) -> bool) -> Option<usize> {
        self.go_to(from);
        let mut previous = b' ';
        while self.searched_bytes <= MAX_SEARCHES * (self.base + self.buffer.len() as u64) {
            let byte = self.byte().filter(|byte| *byte != b'\n')?;
            let start = self.at;
            self.step();
            self.searched_bytes += 1;
            if byte == b'{' && previous != b':' && self.byte().is_some_and(|next| b"\" ".contains(&next)) {
                let inside = self.mark();
                self.value_start = start;
                self.pass_container(byte);
                self.searched_bytes += (self.at - start) as u64;
                let text = checked(&self.buffer[start..self.at]).unwrap_or_default();
                if Object::parse(text.as_bytes()).is_some_and(|object| is_record(&object)) {
                    return Some(start);
                }
                self.go_to(inside);
            }
            previous = if byte == b' ' { previous } else { byte };
        }
        None
    }

    fn skip_lines_of_value(&mut self, indent: usize) {
        while let Some(byte) = self.peek() {
            if self.is_line_start && (self.indent < indent || (self.indent == indent && !b"}]".contains(&byte))) {
                return;
            }
            self.skip_line();
        }
    }

    pub(crate) fn skip_line(&mut self) {
        while self.byte().is_some_and(|byte| byte != b'\n') {
            self.step();
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The line of each element of `text`, and its `n` if it is valid.
    fn records(text: &str) -> Vec<(u64, Option<u32>)> {
        let mut splitter = Splitter::new(text.as_bytes());
        splitter.take(b'[');
        let mut found = Vec::new();
        while !splitter.take(b']') {
            let Some((piece, bytes)) = splitter.value() else { break };
            assert_eq!(bytes, &text.as_bytes()[piece.offset as usize..][..piece.len as usize]);
            let number = json::Object::parse(bytes).and_then(|record| record.number("n"));
            found.push((piece.line, number));
            if number.is_none() {
                splitter.skip_damage(&|next| next.get("n").is_some());
            }
        }
        found
    }

    #[test]
    fn a_line_that_is_cut_anywhere_costs_only_itself() {
        let record = r#"{"n":2,"list":[{"text":"a \" } \\"},{"b":[1]}]}"#;
        for len in 1..record.len() {
            let text = format!("{{\"n\":1}}\n{}\n{{\"n\":3}}\n{{\"n\":4}}", &record[..len]);
            assert_eq!(records(&text), [(1, Some(1)), (2, None), (3, Some(3)), (4, Some(4))], "{text}");
        }
    }

    #[test]
    fn a_record_that_lacks_any_byte_costs_only_itself_in_a_list_on_one_line() {
        let record = r#"{"n":2,"list":[{"text":"a \" } \\"},{"b":[1]}]}"#;
        for lost in 0..record.len() {
            for damaged in [[&record[..lost], &record[lost + 1..]].concat(), record[..lost.max(1)].to_owned()] {
                let text = format!("[{{\"n\":1}},{damaged}, {{\"n\":3}},{damaged},{{\"n\":4}}]\n");
                let whole = records(&text).into_iter().filter(|(_, number)| !matches!(number, None | Some(2)));
                assert_eq!(Vec::from_iter(whole), [(1, Some(1)), (1, Some(3)), (1, Some(4))], "{text}");
            }
        }
    }

    #[test]
    fn a_pretty_printed_record_that_lacks_a_line_costs_only_itself() {
        let record = |n| serde_json::json!({"list": [{"a": "b"}], "n": n});
        let text = format!("{:#}", serde_json::json!([record(1), record(2), record(3)]));
        for lost in [10, 11, 13, 14, 16] {
            let mut lines: Vec<_> = text.lines().collect();
            lines.remove(lost);
            let numbers: Vec<_> = records(&lines.join("\n")).into_iter().map(|(_, number)| number).collect();
            assert_eq!(numbers, [Some(1), None, Some(3)], "without line {lost}");
        }
    }

    #[test]
    fn records_are_found_in_any_layout_and_across_blocks() {
        let long = format!(r#"{{"n":1,"text":"{}"}}"#, r"\\".repeat(BLOCK_BYTES));
        assert_eq!(
            records(&format!("\u{feff}[{long}, {long},\r\n{long}]")),
            [(1, Some(1)), (1, Some(1)), (2, Some(1))]
        );
        assert_eq!(records("{\"n\":1,\"a\":[\n{},\n{}\n]}\n{\n\"n\":2\n}"), [(1, Some(1)), (5, Some(2))]);
    }
}
