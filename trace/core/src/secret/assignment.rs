//! Secrets that are given to a name such as `password`, in any language's syntax.
//!
//! This module finds the value that follows a name. [`Assigned`] judges that value.

use std::ops::Range;

use super::assigned::{Assigned, Style};
use super::name::{self, Credential, is_among};
use super::{Found, url, value};

/// Every name that can hold a credential has one of these in it, in some case.
pub(super) const CUES: &str = "pass pw psw psk token secret cred key auth bearer _pat -pat jwt cookie salt pepper \
    session webhook hmac seed sig";

/// In a URL's query, these parameters sign the URL or identify its user.
const QUERY_NAMES: &str = "sig signature x-amz-signature x-goog-signature key";
const COOKIE_ATTRIBUTES: &str = "domain expires max-age path priority samesite";
const MAX_NAME_BYTES: usize = 128;
const MAX_VALUE_BYTES: usize = 16 << 10;

/// A name in a text.
pub(super) struct Name<'a> {
    text: &'a [u8],
    pub(super) range: Range<usize>,
}

impl<'a> Name<'a> {
    /// The name that the byte at `at` is in.
    pub(super) fn around(text: &'a [u8], at: usize) -> Self {
        let in_name = |byte: &&u8| byte.is_ascii_alphanumeric() || b"_-.".contains(byte);
        let start = at - text[..at].iter().rev().take(MAX_NAME_BYTES).take_while(in_name).count();
        let end = at + text[at..].iter().take(MAX_NAME_BYTES).take_while(in_name).count();
        Self { text, range: start..end }
    }

    fn bytes(&self) -> &'a [u8] {
        &self.text[self.range.clone()]
    }

    fn follows(&self, marks: &[u8]) -> bool {
        self.text[..self.range.start].last().is_some_and(|byte| marks.contains(byte))
    }

    fn is_variable(&self) -> bool {
        !self.bytes().iter().any(u8::is_ascii_lowercase)
    }

    /// Whether the name is placed as in an INI file. In code, an assignment is indented or follows a keyword.
    fn is_a_setting(&self) -> bool {
        // A listing or a patch may put a number or a mark before the name, and a string may put a quote there.
        let before = self.text[..self.range.start].last();
        let starts_line = before.is_none_or(|byte| b"\n\t+:\"'".contains(byte) || !byte.is_ascii());
        starts_line && !self.bytes().starts_with(b"self.") && !self.bytes().starts_with(b"this.")
    }

    /// Whether the name is the first of two words on its line. `rest` starts with the second.
    fn is_a_directive(&self, rest: &[u8]) -> bool {
        let before = self.text[..self.range.start].iter().rfind(|byte| !matches!(byte, b' ' | b'\t'));
        let after = rest.iter().take(MAX_NAME_BYTES).find(|byte| **byte <= b' ');
        before.is_none_or(|byte| *byte == b'\n') && after.is_none_or(|byte| matches!(byte, b'\r' | b'\n'))
    }

    /// Whether nothing but `=` stands between it and its value at `start`.
    fn has_tight_sign(&self, start: usize) -> bool {
        self.text[self.range.end..start] == *b"="
    }

    fn position(&self, rest: &[u8]) -> usize {
        self.text.len() - rest.len()
    }

    /// Adds the secrets that are given to this name.
    pub(super) fn find(&self, found: &mut Vec<Found>) {
        let Some((rest, style)) = self.after_separator() else { return };
        if is_among(self.bytes(), "cookie set-cookie --cookie http_cookie") && style != Style::Prose {
            let before = found.len();
            self.cookies(rest, found);
            if found.len() > before {
                return;
            }
        }
        let credential = self.credential(rest, style);
        if credential.is_none() && !name::is_webhook(self.bytes()) {
            return;
        }
        let Some((range, style)) = self.value(rest, style) else { return };
        let value = &self.text[range.clone()];
        if let Some(token) = url::webhook_token(self.bytes(), value) {
            found.push(Found { kind: "webhook", range: range.start + token.start..range.start + token.end });
        } else if credential.is_some_and(|it| Assigned { name: self.bytes(), value, style }.is_secret(it)) {
            found.push(Found { kind: "assigned secret", range });
        }
    }

    /// The kind of credential that the name stands for in this position. `rest` starts with the value.
    fn credential(&self, rest: &[u8], style: Style) -> Option<Credential> {
        let name = self.bytes();
        let is_literal = style == Style::Literal;
        let is_listed =
            || self.follows(b";&?") || rest.iter().take(64).take_while(|it| **it > b' ').any(|it| *it == b';');
        match name::credential(name) {
            _ if is_literal && self.follows(b"?&;") && is_among(name, QUERY_NAMES) => Some(Credential::Ambiguous),
            Some(Credential::Ambiguous) => Some(match name {
                b"PASS" if is_literal => Credential::Password,
                b"psk" | b"--pass" | b"-pass" | b"--pwd" | b"-pw" => Credential::Password,
                _ if is_among(name, "pwd pass pw") && style != Style::Prose && is_listed() => Credential::Password,
                _ if is_literal && (name.ends_with(b"_KEY") || name.ends_with(b"_PAT")) => Credential::Token,
                _ => Credential::Ambiguous,
            }),
            credential => credential,
        }
    }

    /// The text from the start of the value on, and the style that the value has if it is not quoted.
    fn after_separator(&self) -> Option<(&'a [u8], Style)> {
        let name = self.bytes();
        let rest = &self.text[self.range.end..];
        if let Some(value) = paired_value(rest) {
            return Some((value, if rest.starts_with(b"<") { Style::Quoted } else { Style::Setting }));
        }
        let is_quoted = self.follows(b"\"'");
        let closed = if let (true, [b'"' | b'\'', rest @ ..]) = (is_quoted, rest) { rest } else { rest };
        let closed = closed.strip_prefix(b"]").unwrap_or(closed);
        let is_argument = is_quoted && self.text[..self.range.start - 1].trim_ascii_end().ends_with(b"(");
        match (closed, skip_spaces(closed)) {
            (_, [b'=', b'=', ..] | [b':', b':' | b'/', ..]) => None,
            (_, [b'=', b'>', rest @ ..] | [b':' | b'?', b'=', rest @ ..]) => Some((skip_spaces(rest), Style::Inline)),
            ([b'=', rest @ ..], _) if self.is_variable() || self.follows(b"?&;") || name.starts_with(b"-") => {
                Some((rest, Style::Literal))
            }
            (_, [b':', rest @ ..]) => Some((after_type_or_block(skip_spaces(rest)), Style::Setting)),
            (_, [b'=', rest @ ..]) if self.is_a_setting() && !is_quoted => Some((skip_spaces(rest), Style::Setting)),
            ([b'=', rest @ ..], _) if !rest.starts_with(b" ") && self.follows(b" =") => Some((rest, Style::Argument)),
            (_, [b'=', rest @ ..]) => Some((skip_spaces(rest), Style::Inline)),
            ([b' ', attributes @ ..], _) if self.follows(b"<") => {
                let end = attributes.iter().take(MAX_NAME_BYTES).position(|byte| *byte == b'>')?;
                Some((&attributes[end + 1..], Style::Quoted))
            }
            ([b'>', rest @ ..], _) if self.follows(b"<:") => Some((rest, Style::Quoted)),
            (_, [b',', rest @ ..]) if is_quoted && (is_argument || name.starts_with(b"--")) => {
                Some((rest.trim_ascii_start(), Style::Quoted)).filter(|(rest, _)| starts_with_quote(rest))
            }
            ([b'(', rest @ ..], _) if starts_with_quote(rest) && is_setter(name) => Some((rest, Style::Quoted)),
            ([b' ' | b'\t', ..], rest) if name.starts_with(b"-") && name.len() > 2 => Some((rest, Style::Argument)),
            ([b' ' | b'\t', ..], rest) if self.is_a_directive(rest) => Some((rest, Style::Directive)),
            ([b' ' | b'\t', ..], rest) => Some((rest.strip_prefix(b"is ").unwrap_or(rest), Style::Prose)),
            _ => None,
        }
    }

    /// Where the value at the start of `rest` is, and how it is written.
    fn value(&self, rest: &'a [u8], style: Style) -> Option<(Range<usize>, Style)> {
        let start = self.position(rest);
        let until = |from: usize, ends: &[u8]| {
            // A quote in the middle of a word was escaped, and ends nothing.
            let is_inner =
                |at: usize| starts_with_quote(&rest[at..]) && rest.get(at + 1).is_some_and(u8::is_ascii_alphanumeric);
            let last = rest.len().min(MAX_VALUE_BYTES).max(from);
            (from..last).find(|at| rest[*at] < b' ' || (ends.contains(&rest[*at]) && !is_inner(*at))).unwrap_or(last)
        };
        let opening = match rest {
            [b'"' | b'\'' | b'`', ..] => 1,
            [b'b' | b'r' | b'u' | b'@', b'"' | b'\'', ..] => 2,
            _ => 0,
        };
        if opening > 0 {
            let end = until(opening, &rest[opening - 1..opening]);
            // In `"Password: " + input`, the quote ends a string and starts none.
            let is_value = end > opening && rest[opening] != b' ' && !b",;)]}".contains(&rest[opening]);
            let style = match style {
                Style::Literal => Style::Literal,
                Style::Prose if !self.is_variable() || rest[opening - 1] == b'`' => Style::Prose,
                _ => Style::Quoted,
            };
            return is_value.then_some((start + opening..start + end, style));
        }
        let (end, style) = match style {
            Style::Quoted => (Some(until(0, b"<")).filter(|end| rest[*end..].starts_with(b"</"))?, style),
            Style::Literal if self.follows(b"?&") => (until(0, b" \"'`\\&#<>)"), style),
            Style::Literal if self.follows(b";") => (until(0, b" \"'`\\;&"), style),
            // The first pair of a connection string, or of several settings in one line.
            Style::Setting if self.has_tight_sign(start) && rest.get(until(0, b" ;")) == Some(&b';') => {
                (until(0, b";"), Style::Argument)
            }
            Style::Setting if self.has_tight_sign(start) && rest.get(until(0, b" ,")) == Some(&b' ') => {
                (until(0, b" \"'`\\"), Style::Argument)
            }
            Style::Setting => {
                let line = &rest[..until(0, b" ")];
                let more = rest[line.len()..].iter().take(MAX_NAME_BYTES).take_while(|byte| **byte >= b' ').count();
                let line = &rest[..line.len() + more];
                let line = memchr::memmem::find(line, b" #").map_or(line, |at| &line[..at]).trim_ascii_end();
                let is_all_value = !line.iter().any(|byte| b" \"'`\\".contains(byte))
                    || (value::is_passphrase(line)
                        && line.iter().all(|byte| byte.is_ascii_lowercase() || *byte == b' '));
                if is_all_value && !matches!(line.last(), Some(b',' | b';' | b':' | b')' | b'}')) {
                    (line.len(), style)
                } else {
                    (until(0, b" \"'`\\,;"), Style::Inline)
                }
            }
            Style::Argument => {
                // In a call, the value is an expression.
                let end = until(0, b" \"'`\\");
                let is_in_call = rest[..end].iter().any(|byte| b",)".contains(byte));
                (end, if is_in_call { Style::Inline } else { style })
            }
            _ => (until(0, b" \"'`\\"), style),
        };
        let is_closing = |byte: &&u8| match style {
            Style::Quoted => false,
            Style::Prose => b",;)}]:.".contains(byte),
            Style::Inline => b",;)}]:".contains(byte),
            Style::Literal | Style::Setting | Style::Argument | Style::Directive => b",;)}]".contains(byte),
        };
        let closing = rest[..end].iter().rev().take_while(is_closing).count();
        Some((start..start + end - closing, style))
    }

    /// Adds the value of every cookie in a header, since any cookie may be the one that logs its user in.
    fn cookies(&self, rest: &'a [u8], found: &mut Vec<Found>) {
        let rest = if starts_with_quote(rest) { &rest[1..] } else { rest };
        let mut start = self.position(rest);
        let len = rest.iter().take(MAX_VALUE_BYTES).take_while(|it| **it >= b' ' && !b"\"'`\\".contains(it)).count();
        for pair in rest[..len].split(|byte| *byte == b';') {
            let Some(sign) = memchr::memchr(b'=', pair) else { break };
            let name = pair[..sign].trim_ascii();
            let value = pair[sign + 1..].split(|byte| *byte == b' ').next().unwrap_or_default();
            let is_cookie = !name.iter().any(|byte| b" (".contains(byte)) && !is_among(name, COOKIE_ATTRIBUTES);
            if is_cookie && value.len() >= 8 && !value::is_placeholder(value) {
                found.push(Found { kind: "cookie", range: start + sign + 1..start + sign + 1 + value.len() });
            }
            start += pair.len() + 1;
        }
    }
}

fn skip_spaces(text: &[u8]) -> &[u8] {
    &text[text.iter().take_while(|byte| matches!(byte, b' ' | b'\t')).count()..]
}

fn starts_with_quote(text: &[u8]) -> bool {
    matches!(text, [b'"' | b'\'', ..])
}

/// Whether a function of this name takes the credential itself, as `setPassword` and `.bearer_auth` do.
fn is_setter(name: &[u8]) -> bool {
    let last = name.rsplit(|byte| *byte == b'.').next().unwrap_or(name);
    last.starts_with(b"set") || last.starts_with(b"with") || is_among(last, "password api_key apikey bearer_auth")
}

/// The value after a name that is itself a value, as in `name: DB_PASSWORD`, `value: …` or `key="…" value="…"`.
fn paired_value(after_name: &[u8]) -> Option<&[u8]> {
    if let Some(rest) = after_name.strip_prefix(b"</key>").or(after_name.strip_prefix(b"</name>")) {
        let rest = rest.trim_ascii_start();
        return rest.strip_prefix(b"<string>").or(rest.strip_prefix(b"<value>"));
    }
    let between = after_name.iter().take(MAX_NAME_BYTES).take_while(|byte| b"\"', \t\r\n".contains(byte)).count();
    let rest = &after_name[between..];
    let rest = rest.strip_prefix(b"value").or(rest.strip_prefix(b"Value")).filter(|_| between > 1)?;
    let rest = skip_spaces(rest.strip_prefix(b"\"").unwrap_or(rest));
    rest.strip_prefix(b":").or(rest.strip_prefix(b"=")).map(skip_spaces)
}

/// What follows a colon, skipping a type before `= "…"` or the indicator of a YAML block.
fn after_type_or_block(rest: &[u8]) -> &[u8] {
    if let [b'|' | b'>', b'-', block @ ..] | [b'|' | b'>', block @ ..] = rest
        && matches!(block, [b'\r' | b'\n', ..])
    {
        return block.trim_ascii_start();
    }
    let in_type = |byte: &&u8| byte.is_ascii_alphanumeric() || b"&'[]<>|? ".contains(byte);
    let after = &rest[rest.iter().take(32).take_while(in_type).count()..];
    after.strip_prefix(b"= ").filter(|value| starts_with_quote(value)).unwrap_or(rest)
}
