//! What secrets look like: by their own shape, or by the words around them.

use std::sync::LazyLock;

use regex::bytes::{Captures, Regex};

use super::Found;
use super::mask::is_mask;

/// Keys and tokens that say what they are. No pattern here may have a group that captures.
const TOKENS: [(&str, &str); 15] = [
    ("Anthropic key", r"sk-ant-[\w-]{16,}"),
    ("API key", r"sk-[\w-]{16,}|gsk_[[:alnum:]]{32,}|xai-[[:alnum:]]{32,}|pplx-[[:alnum:]]{32,}"),
    ("GitHub token", r"gh[pousr]_[[:alnum:]]{20,}|github_pat_\w{22,}"),
    ("GitLab token", r"gl(?:pat|rt|dt|ptt)-[\w-]{20,}"),
    ("AWS access key", r"(?:AKIA|ASIA)[A-Z0-9]{16}\b"),
    ("Google key", r"AIza[\w-]{30,}|ya29\.[\w-]{20,}|GOCSPX-[\w-]{20,}"),
    ("Slack token", r"(?:xox[abeprs]|xapp)-[[:alnum:]-]{10,}"),
    ("Slack webhook", r"T[A-Z0-9]{8,}/B[A-Z0-9]{8,}/[[:alnum:]]{20,}"),
    ("Stripe key", r"[sr]k_(?:live|test)_[[:alnum:]]{16,}|whsec_[[:alnum:]]{24,}"),
    ("package registry token", r"npm_[[:alnum:]]{36,}|pypi-AgE[\w-]{32,}|dckr_pat_[\w-]{20,}"),
    ("Hugging Face token", r"hf_[[:alnum:]]{30,}"),
    ("SendGrid key", r"SG\.[\w-]{20,}\.[\w-]{20,}"),
    ("Vault token", r"hv[sb]\.[\w-]{24,}"),
    ("JSON web token", r"eyJ[\w-]{8,}\.eyJ[\w-]{8,}\.[\w-]*"),
    ("private key", r"AGE-SECRET-KEY-1[A-Z0-9]{50,}"),
];

/// A token starts a word, or follows a terminal's colour code or a URL's escape.
const BEFORE_TOKEN: &str = r"(?:\b|_|\[[0-9;]*m|%[[:xdigit:]]{2})";

/// Lines of base64, between which a listing may have put line numbers or the marks of a patch.
const KEY_LINES: &str = r"[[:alnum:]+/=]{16,}(?:(?s:.){1,24}?[[:alnum:]+/=]{40,})*";

const NAME: &str = r"(?i:pass(?:word|wd|phrase)|secret|token|credentials?|(?:api|access|account|private|secret)[_-]?key)|_KEY|_PASS|_PWD";
const VALUE: &str = r#""(?<double>[^"\r\n]+)"|'(?<single>[^'\r\n]+)'|(?<bare>[^\s"'`\\,;&<>(){}\[\]]+)(?<call>[(\[])?"#;

/// A shorter value of an assignment is more often a word than a secret.
const LEAST_VALUE_BYTES: usize = 8;

struct Patterns {
    token: Regex,
    /// In each of these, the first group that takes part is the secret.
    framed: [(&'static str, Regex); 4],
    assignment: Regex,
}

static PATTERNS: LazyLock<Patterns> = LazyLock::new(|| {
    let ascii = |pattern: &str| Regex::new(&format!("(?-u){pattern}")).expect("the built-in patterns are valid");
    let tokens = TOKENS.map(|(_, pattern)| format!("({pattern})")).join("|");
    // A key that was cut off has no end.
    let private_key = format!(
        r"-----BEGIN [A-Z0-9 ]*PRIVATE KEY(?: BLOCK)?-----(?s:.){{0,160}}?(?:({KEY_LINES}(?s:.){{0,120}}?)\s*-----END|({KEY_LINES}))"
    );
    Patterns {
        token: ascii(&format!("{BEFORE_TOKEN}(?:{tokens})")),
        framed: [
            ("private key", ascii(&private_key)),
            ("password in a URL", ascii(r#"://[^\s/:@"']*:([^\s/"']+)@[\w\[]"#)),
            ("password in a command", ascii(r#"\bcurl [^\r\n|;]*?(?:-u|--user) ["']?[^\s:"']+:([^\s"']+)"#)),
            (
                "authorization header",
                ascii(
                    r#"(?i:authorization["']?\s*[:=]\s*["']?(?:basic|bearer|token)) +([\w.~+/=-]{8,})|\bBearer ([\w.~+/=-]{24,})"#,
                ),
            ),
        ],
        assignment: ascii(&format!(
            r#"(?:(?<name>{NAME})["']?(?<sign>[ \t]*(?:=>|:=|[=:])[ \t]*)|--(?:{NAME}) )(?:{VALUE})"#
        )),
    }
});

pub(super) fn tokens(text: &[u8]) -> impl Iterator<Item = Found> {
    PATTERNS.token.captures_iter(text).filter_map(|captures| {
        let mut groups = captures.iter().skip(1).zip(TOKENS);
        groups.find_map(|(group, (kind, _))| Some(Found { kind, range: group?.range() }))
    })
}

/// Of two matches of the same bytes, the one that says more comes first.
pub(super) fn all(text: &[u8]) -> impl Iterator<Item = Found> {
    let framed = PATTERNS.framed.iter().flat_map(move |(kind, pattern)| {
        let values = pattern.captures_iter(text).filter_map(|captures| captures.iter().skip(1).flatten().next());
        values.filter(|value| !is_placeholder(value.as_bytes())).map(|value| Found { kind, range: value.range() })
    });
    let assigned = PATTERNS.assignment.captures_iter(text).filter_map(|captures| assigned(&captures));
    tokens(text).chain(framed).chain(assigned)
}

/// Source code is full of `token = next()`, so the value, and the way that it is written, must look the part too.
fn assigned(captures: &Captures<'_>) -> Option<Found> {
    let part = |name| captures.name(name).map_or(&[][..], |group| group.as_bytes());
    let found = ["double", "single", "bare"].into_iter().find_map(|name| captures.name(name))?;
    let (value, name, sign, quoted) = (found.as_bytes(), part("name"), part("sign"), part("bare").is_empty());
    let is_place = [&b"/"[..], b"./", b"~/", b"http:", b"https:"].iter().any(|start| value.starts_with(start));
    let is_variable = value.iter().all(|byte| byte.is_ascii_uppercase() || *byte == b'_');
    let is_code = !quoted && (!part("call").is_empty() || value.starts_with(b":") || value.starts_with(b"="));
    // Base64 starts with a slash once in 64 times, and has no dot.
    let is_place = is_place && (value.len() < 32 || value.contains(&b'.') || !value.iter().any(u8::is_ascii_uppercase));
    if value.len() < LEAST_VALUE_BYTES || is_placeholder(value) || is_place || is_variable || is_code {
        return None;
    }
    let in_environment = sign == b"=" && !name.iter().any(u8::is_ascii_lowercase);
    let one_word = !value.iter().any(u8::is_ascii_whitespace);
    let is_password = name.to_ascii_lowercase().starts_with(b"pass");
    let looks_made_up = value.iter().any(u8::is_ascii_digit) && value.iter().any(u8::is_ascii_alphabetic);
    let likely = in_environment || (one_word && (looks_made_up || (quoted && is_password)));
    likely.then(|| Found { kind: "assigned secret", range: found.range() })
}

/// Whether it only stands for a secret: a variable, a blank to fill in, or what has been masked already.
fn is_placeholder(value: &[u8]) -> bool {
    let is_variable = |name: &[u8]| name.iter().all(|byte| byte.is_ascii_alphabetic() || *byte == b'_');
    match value {
        [b'$', b'{' | b'(', ..] | [b'{', .., b'}'] | [b'<', .., b'>'] | [b'%', b's'] => true,
        [b'$', name @ ..] if is_variable(name) => true,
        _ => value.iter().all(|byte| b"*.".contains(byte)) || is_mask(value),
    }
}
