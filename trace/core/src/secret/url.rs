//! The credentials in a URL.

use std::ops::Range;

use super::{Found, name, value};

/// The parts of a URL in some text.
pub(super) struct Parts {
    /// With its `://`.
    pub(super) scheme: Range<usize>,
    /// The user and password, without the `@`.
    user: Range<usize>,
    pub(super) host: Range<usize>,
    pub(super) rest: Range<usize>,
}

/// No URL's user, password and host are longer together.
const MAX_AUTHORITY_BYTES: usize = 4096;

impl Parts {
    /// The URL whose `://` is at `at`.
    pub(super) fn around(text: &[u8], at: usize) -> Self {
        let start = at - text[..at].iter().rev().take_while(|byte| byte.is_ascii_alphabetic()).count();
        let from = at + "://".len();
        let in_url = |byte: &&u8| **byte > b' ' && !b"\"'`".contains(byte);
        let url = &text[from..from + text[from..].iter().take(MAX_AUTHORITY_BYTES).take_while(in_url).count()];
        let slash_after = |at: usize| url[at..].iter().position(|byte| *byte == b'/').map_or(url.len(), |len| at + len);
        let mut end = slash_after(0);
        // People paste base64 with slashes as a password. What follows the colon is then not a port.
        let after_colon = url[..end].splitn(2, |byte| *byte == b':').nth(1).unwrap_or_default();
        if !url[..end].contains(&b'@') && after_colon.len() > 1 && after_colon.iter().all(u8::is_ascii_alphanumeric) {
            let is_port = after_colon.iter().all(u8::is_ascii_digit) || after_colon.eq_ignore_ascii_case(b"port");
            end = memchr::memchr(b'@', url).filter(|_| !is_port).map_or(end, slash_after);
        }
        let user = memchr::memrchr(b'@', &url[..end]).unwrap_or(0);
        Self {
            scheme: start..from,
            user: from..from + user,
            host: from + user..from + end,
            rest: from + end..from + url.len(),
        }
    }
}

/// The password of the URL whose `://` is at `at`, or a token that stands in the place of its user.
pub(super) fn credential(text: &[u8], at: usize) -> Option<Found> {
    let Parts { user, host, .. } = Parts::around(text, at);
    let colon = text[user.clone()].iter().position(|byte| *byte == b':').map_or(user.end, |len| user.start + len);
    let name = user.start..colon;
    let password = user.end.min(colon + 1)..user.end;
    // An example such as `host:port?user=me@example.org` has an `@` too.
    if host.len() < 2 || text[name.clone()].iter().any(|byte| b"?#,".contains(byte)) {
        return None;
    }
    let is_token = name.len() >= 16 && value::looks_generated(&text[name.clone()]);
    let (kind, range) = match &text[password.clone()] {
        b"" | b"x" | b"x-oauth-basic" if is_token => ("token in a URL", name),
        _ => ("password in a URL", password),
    };
    (!value::is_placeholder(&text[range.clone()])).then_some(Found { kind, range })
}

/// Where the token is in `value`, if `name` says that it is the address of a webhook.
pub(super) fn webhook_token(name: &[u8], value: &[u8]) -> Option<Range<usize>> {
    let start = memchr::memrchr(b'/', value).filter(|_| name::is_webhook(name) && value::is_url(value))? + 1;
    let token = &value[start..];
    let is_token = token.len() >= 16 && value::mixes_letters_and_digits(token) && !value::is_identifier(token);
    (is_token && !value::is_placeholder(token)).then_some(start..value.len())
}
