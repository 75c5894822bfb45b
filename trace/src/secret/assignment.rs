//! Secrets that are given to a name such as `password`, in any language's syntax.
//!
//! Source code is full of `token = next()`, so the value, and the way that it is written, must look the part too.
//!
//! | Written as | Is a secret if |
//! | --- | --- |
//! | `NAME=value`, `?name=value`, `;Name=value`, `--name value` | It is no placeholder, path or call |
//! | `name: "value"`, `("NAME", "value")`, `<name>value</name>` | It is also no sentence and no identifier |
//! | `name: value`, `name = value` | It also ends its line, or has both letters and digits |
//! | `name value`, `name is value` | It has both letters and digits |

use std::ops::Range;

use base64::prelude::{BASE64_STANDARD, Engine};

use super::name::{self, Credential, is_among};
use super::{Found, value};

/// Every name that can hold a credential has one of these in it, in some case.
pub(super) const CUES: &str = "pass pw psw psk token secret cred key auth bearer _pat -pat jwt cookie salt pepper \
    session webhook hmac seed sig";

/// In a URL's query, these sign it or stand for its user.
const QUERY_NAMES: &str = "sig signature x-amz-signature x-goog-signature key";
const COOKIE_ATTRIBUTES: &str = "domain expires max-age path priority samesite";
const MAX_NAME_BYTES: usize = 128;
const MAX_VALUE_BYTES: usize = 16 << 10;

/// How a value is written.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Style {
    /// In an environment variable, an option or a query, where a value is never an expression.
    Literal,
    Quoted,
    /// Without quotes, up to the end of its line.
    Line,
    /// Without quotes, among other things.
    Inline,
    /// After nothing but a space, as in prose.
    Spoken,
}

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

    /// Whether it stands as a setting does in YAML, a header or an INI file. An assignment in code is indented.
    fn is_a_setting(&self) -> bool {
        let is_assigned = skip_spaces(&self.text[self.range.end..]).starts_with(b"=");
        let starts_line = matches!(
            self.text[..self.range.start],
            [] | [.., b'\n' | b'\t' | b'+' | b':' | b'"' | b'\''] | [.., 0x80..=0xFF]
        );
        let is_member = self.bytes().starts_with(b"self.") || self.bytes().starts_with(b"this.");
        !is_assigned || (starts_line && !is_member)
    }

    fn position(&self, rest: &[u8]) -> usize {
        self.text.len() - rest.len()
    }

    /// Adds the secrets that are given to this name.
    pub(super) fn find(&self, found: &mut Vec<Found>) {
        let Some((rest, style)) = self.after_separator() else { return };
        if is_among(self.bytes(), "cookie set-cookie --cookie http_cookie") && style != Style::Spoken {
            let before = found.len();
            self.cookies(rest, found);
            if found.len() > before {
                return;
            }
        }
        let Some(credential) = self.credential(style) else { return };
        let Some((range, style)) = self.value(rest, style) else { return };
        if self.is_secret(credential, &self.text[range.clone()], style) {
            found.push(Found { kind: "assigned secret", range });
        }
    }

    fn credential(&self, style: Style) -> Option<Credential> {
        let name = self.bytes();
        match name::credential(name) {
            _ if self.follows(b"?&;") && style == Style::Literal && is_among(name, QUERY_NAMES) => {
                Some(Credential::Ambiguous)
            }
            Some(Credential::Ambiguous) if is_among(name, "pwd pass pw") && self.follows(b";&?") => {
                Some(Credential::Password)
            }
            Some(Credential::Ambiguous) if is_among(name, "--pass -pass --pwd -pw") => Some(Credential::Password),
            Some(Credential::Ambiguous)
                if style == Style::Literal && (name.ends_with(b"_KEY") || name.ends_with(b"_PAT")) =>
            {
                Some(Credential::Token)
            }
            credential => credential,
        }
    }

    /// The text from where its value starts, and how that is written unless it has quotes.
    fn after_separator(&self) -> Option<(&'a [u8], Style)> {
        let name = self.bytes();
        let rest = &self.text[self.range.end..];
        if let Some(value) = paired_value(rest) {
            return Some((value, if rest.starts_with(b"<") { Style::Quoted } else { Style::Line }));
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
            (_, [b':', rest @ ..]) => Some((after_type_or_block(skip_spaces(rest)), Style::Line)),
            (_, [b'=', rest @ ..]) => Some((skip_spaces(rest), Style::Line)),
            ([b'>', rest @ ..], _) if self.follows(b"<:") => Some((rest, Style::Quoted)),
            (_, [b',', rest @ ..]) if is_quoted && (is_argument || name.starts_with(b"--")) => {
                Some((rest.trim_ascii_start(), Style::Quoted)).filter(|(rest, _)| starts_with_quote(rest))
            }
            ([b'(', rest @ ..], _) if starts_with_quote(rest) && is_setter(name) => Some((rest, Style::Quoted)),
            ([b' ' | b'\t', ..], rest) if name.starts_with(b"-") && name.len() > 2 => Some((rest, Style::Inline)),
            ([b' ' | b'\t', ..], rest) => Some((rest.strip_prefix(b"is ").unwrap_or(rest), Style::Spoken)),
            _ => None,
        }
    }

    /// Where the value at the start of `rest` is, and how it is written.
    fn value(&self, rest: &'a [u8], style: Style) -> Option<(Range<usize>, Style)> {
        let start = self.position(rest);
        let until = |from: usize, ends: &[u8]| {
            let len = rest[from..].iter().take(MAX_VALUE_BYTES).take_while(|it| **it >= b' ' && !ends.contains(it));
            from + len.count()
        };
        let opening = match rest {
            [b'"' | b'\'' | b'`', ..] => 1,
            [b'b' | b'r' | b'u' | b'@', b'"' | b'\'', ..] => 2,
            _ => 0,
        };
        if opening > 0 {
            let end = until(opening, &rest[opening - 1..opening]);
            // In `"Password: " + input`, the quote ends a string and starts none.
            let is_value = end > opening && rest[opening] != b' ' && !b",;)".contains(&rest[opening]);
            let style = match style {
                Style::Literal => Style::Literal,
                Style::Spoken if !self.is_variable() || rest[opening - 1] == b'`' => Style::Spoken,
                _ => Style::Quoted,
            };
            return is_value.then_some((start + opening..start + end, style));
        }
        let (end, style) = match style {
            Style::Quoted => (Some(until(0, b"<")).filter(|end| rest[*end..].starts_with(b"</"))?, style),
            Style::Literal if self.follows(b"?&") => (until(0, b" \"'`\\&#<>)"), style),
            Style::Literal if self.follows(b";") => (until(0, b" \"'`\\;&"), style),
            Style::Line => {
                let line = &rest[..until(0, b"")];
                let line = memchr::memmem::find(line, b" #").map_or(line, |at| &line[..at]).trim_ascii_end();
                let is_all_value = !line.iter().any(|byte| b" \"'`\\".contains(byte)) || value::is_passphrase(line);
                if is_all_value && !matches!(line.last(), Some(b',' | b';' | b':' | b')' | b'}')) {
                    (line.len(), Style::Line)
                } else {
                    (until(0, b" \"'`\\,;"), Style::Inline)
                }
            }
            _ => (until(0, b" \"'`\\"), style),
        };
        let is_closing = |byte: &&u8| match style {
            Style::Quoted => false,
            Style::Spoken => b",;)}]:.".contains(byte),
            Style::Inline => b",;)}]:".contains(byte),
            Style::Literal | Style::Line => b",;)}]".contains(byte),
        };
        let closing = rest[..end].iter().rev().take_while(is_closing).count();
        Some((start..start + end - closing, style))
    }

    fn is_secret(&self, credential: Credential, value: &[u8], style: Style) -> bool {
        let is_password = credential == Credential::Password;
        let is_reference = value::is_placeholder(value) || value::is_path(value) || value::is_url(value);
        let min_len = if is_password && style != Style::Spoken { 4 } else { 8 };
        if value.len() < min_len || is_reference || value::is_keyword(value) || value::names_a_variable(value) {
            return false;
        }
        if style != Style::Quoted && value::is_expression(value) {
            return false;
        }
        let is_one_word = !value.contains(&b' ');
        let is_mixed = is_one_word && value::mixes_letters_and_digits(value) && !value::is_identifier(value);
        let is_generated = value::looks_generated(value) && !value::is_identifier(value);
        // A lexer's `token` holds any word, so that needs more than a secret's or a key's name does.
        let is_plain_token = self.bytes().to_ascii_lowercase().ends_with(b"token") && value.len() < 16;
        let is_pattern = value.iter().any(|byte| b"([\\".contains(byte));
        let is_word = is_one_word && !value::is_identifier(value) && !is_plain_token && !is_pattern;
        match (credential, style) {
            (Credential::Ambiguous, _) => self.is_ambiguous_secret(value, style),
            (Credential::Password, Style::Literal) => true,
            (Credential::Token, Style::Literal) => value.len() > 9 || !value.iter().all(u8::is_ascii_digit),
            (Credential::Password, Style::Quoted) if is_one_word => !value::repeats_a_name(value),
            (Credential::Password, Style::Quoted | Style::Line) if !is_one_word => value::is_passphrase(value),
            (_, Style::Quoted) => is_mixed || is_generated || is_word,
            (_, Style::Line) => {
                let is_snake_case = value::is_made_of_words(value) && !value.contains(&b'.') && !is_plain_token;
                is_mixed || is_generated || ((is_word || is_snake_case) && value.len() >= 6 && self.is_a_setting())
            }
            (Credential::Password, Style::Inline) if self.bytes().starts_with(b"-") => {
                is_mixed || (is_word && value.len() >= 8)
            }
            (_, Style::Inline) | (Credential::Password, Style::Spoken) => is_mixed || is_generated,
            (Credential::Token, Style::Spoken) => is_generated && value.len() >= 16,
        }
    }

    fn is_ambiguous_secret(&self, value: &[u8], style: Style) -> bool {
        // Docker and npm keep `user:password` in base64.
        let is_login = |plain: Vec<u8>| plain.contains(&b':') && plain.iter().all(u8::is_ascii_graphic);
        if is_among(self.bytes(), "auth _auth") && BASE64_STANDARD.decode(value).is_ok_and(is_login) {
            return true;
        }
        if is_among(self.bytes(), "pass pwd") && style != Style::Spoken {
            return value::mixes_letters_and_digits(value) && !value.contains(&b' ') && !value::is_identifier(value);
        }
        // Programs call many ids and hashes a key, and those have one case.
        let is_mixed_case = value.iter().any(u8::is_ascii_lowercase) && value.iter().any(u8::is_ascii_uppercase);
        let is_id = !is_mixed_case && style != Style::Literal && is_among(self.bytes(), "key keys seed sessionid");
        let is_encoded = value.iter().all(|byte| byte.is_ascii_alphanumeric() || b"+/=_-%.".contains(byte));
        let looks_generated = value.len() >= 16 && value::looks_generated(value) && !value::is_identifier(value);
        style != Style::Spoken && is_encoded && looks_generated && !is_id
    }

    /// Any cookie may be the one that logs its user in.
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

/// What follows a colon, less a type before `= "…"` or the mark of a YAML block.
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
