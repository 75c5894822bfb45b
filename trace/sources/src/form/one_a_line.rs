//! Turning pretty-printed JSON objects, or an array of them, into JSON Lines while they are read.

use std::collections::VecDeque;
use std::io::{self, BufRead, Read};

/// Gives each outermost object of its input on one line, with no space between tokens. It checks nothing, so damage is
/// passed on for the reader of lines to report.
pub(crate) struct OneALine<R> {
    input: R,
    state: State,
}

#[derive(Default)]
struct State {
    output: VecDeque<u8>,
    keeps_line_numbers: bool,
    /// How many line ends the input has had beyond those of the output.
    lines_behind: i64,
    /// How many objects are open.
    depth: u64,
    is_in_string: bool,
    is_escaped: bool,
}

impl<R: BufRead> OneALine<R> {
    pub(crate) fn new(input: R) -> Self {
        Self { input, state: State::default() }
    }

    /// Adds empty lines, so that each object is on the line where it starts in `input`, if no other is.
    pub(crate) fn keeping_line_numbers(input: R) -> Self {
        Self { input, state: State { keeps_line_numbers: true, ..State::default() } }
    }
}

impl<R: BufRead> Read for OneALine<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        while self.state.output.is_empty() {
            let input = self.input.fill_buf()?;
            let count = input.len();
            if count == 0 {
                break;
            }
            input.iter().for_each(|byte| self.state.take(*byte));
            self.input.consume(count);
        }
        self.state.output.read(buffer)
    }
}

impl State {
    fn take(&mut self, byte: u8) {
        match byte {
            // No valid string holds a line end, so a lost quote costs only its own record.
            b'\n' => {
                self.is_in_string = false;
                self.is_escaped = false;
                self.lines_behind += 1;
                if self.depth == 0 {
                    self.catch_up();
                }
            }
            _ if self.is_in_string => {
                self.is_in_string = self.is_escaped || byte != b'"';
                self.is_escaped = !self.is_escaped && byte == b'\\';
                self.output.push_back(byte);
            }
            b' ' | b'\t' | b'\r' => {}
            b'[' | b',' | b']' if self.depth == 0 => {}
            b'}' if self.depth <= 1 => {
                self.depth = 0;
                self.output.extend(b"}\n");
                self.lines_behind -= 1;
                self.catch_up();
            }
            _ => {
                self.is_in_string = byte == b'"';
                self.depth = self.depth + u64::from(byte == b'{') - u64::from(byte == b'}');
                self.output.push_back(byte);
            }
        }
    }

    fn catch_up(&mut self) {
        while self.keeps_line_numbers && self.lines_behind > 0 {
            self.output.push_back(b'\n');
            self.lines_behind -= 1;
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn lines(text: &str) -> String {
        io::read_to_string(OneALine::keeping_line_numbers(io::BufReader::with_capacity(3, text.as_bytes()))).unwrap()
    }

    #[test]
    fn each_record_is_on_the_line_where_it_started() {
        let text = "[\n  {\n    \"a\": [1, {\"b\": \"} \\\" ,\\\\\"}]\n  },\n  {\"c\": 2}\n]";
        assert_eq!(lines(text), "\n{\"a\":[1,{\"b\":\"} \\\" ,\\\\\"}]}\n\n\n{\"c\":2}\n");
    }

    #[test]
    fn an_array_on_one_line_gives_a_line_for_each_record() {
        assert_eq!(lines(r#"[{"a":1}, {"a":2}]"#), "{\"a\":1}\n{\"a\":2}\n");
    }

    #[test]
    fn a_record_that_was_cut_short_has_no_line_end() {
        assert_eq!(lines("[{\"a\":1},{\"a\":\n\"b"), "{\"a\":1}\n{\"a\":\"b");
    }
}
