//! Server-sent events, from bytes that arrive in pieces of any size.

/// One event as a server sends it.
pub(super) fn event(name: Option<&str>, data: &str) -> String {
    let name = name.map(|name| format!("event: {name}\n")).unwrap_or_default();
    let lines: String = data.split(['\r', '\n']).map(|line| format!("data: {line}\n")).collect();
    format!("{name}{lines}\n")
}

/// The data of each whole event in `body`.
pub fn event_data(body: &[u8]) -> Vec<String> {
    let mut all = Vec::new();
    Parser::default().push(body, &mut |data| all.push(data.to_owned()));
    all
}

/// Gathers lines into events. An event that the stream ends inside is never delivered.
#[derive(Default)]
pub(super) struct Parser {
    line: Vec<u8>,
    data: Vec<u8>,
    /// The last byte was a CR, so an LF now belongs to the same line end.
    after_cr: bool,
    started: bool,
}

impl Parser {
    /// Calls `deliver` with the data of each event that `bytes` completes.
    pub(super) fn push(&mut self, mut bytes: &[u8], deliver: &mut dyn FnMut(&str)) {
        while let Some(first) = bytes.first() {
            if std::mem::take(&mut self.after_cr) && *first == b'\n' {
                bytes = &bytes[1..];
                continue;
            }
            let Some(end) = memchr::memchr2(b'\n', b'\r', bytes) else {
                return self.line.extend_from_slice(bytes);
            };
            self.line.extend_from_slice(&bytes[..end]);
            self.after_cr = bytes[end] == b'\r';
            bytes = &bytes[end + 1..];
            self.end_line(deliver);
        }
    }

    fn end_line(&mut self, deliver: &mut dyn FnMut(&str)) {
        let mut line = self.line.as_slice();
        if !std::mem::replace(&mut self.started, true) {
            line = crate::json::without_bom(line);
        }
        if line.is_empty() {
            if self.data.pop().is_some() {
                deliver(&String::from_utf8_lossy(&self.data));
            }
            self.data.clear();
        } else if let Some(value) = line.strip_prefix(b"data:") {
            self.data.extend_from_slice(value.strip_prefix(b" ").unwrap_or(value));
            self.data.push(b'\n');
        }
        self.line.clear();
    }
}
