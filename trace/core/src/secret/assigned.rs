//! Judging whether the value that is assigned to a credential's name is a secret.
//!
//! Source code is full of lines such as `token = next()`, so the value and its syntax must look like a secret too.
//! Placeholders, paths, types and expressions never count.

use base64::prelude::{BASE64_STANDARD, Engine};

use super::name::{self, Credential, is_among};
use super::value;

/// With one of these words in its name, a token is a credential and not a lexer's token.
const TOKEN_PURPOSES: &str = "access api auth bearer bot oauth private refresh secret session";

const TYPE_ENDINGS: &str = "bytes data field hash input kind schema str string text type value";

/// How a value is written. The weaker the evidence of the syntax, the more the value itself must look like a secret.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Style {
    /// `NAME=value`, `?name=value`, `;Name=value` or `--name=value`, where a value is never a variable.
    Literal,
    /// `name: "value"`, `("NAME", "value")` or `<name>value</name>`.
    Quoted,
    /// `name: value` or `name = value`, as a whole line of a settings file.
    Setting,
    /// `--name value`, or `name=value` among the words of a command.
    Argument,
    /// `name value`, as a whole line.
    Directive,
    /// Without quotes, in what may be code.
    Inline,
    /// `name value` or `name is value`, in what may be prose.
    Prose,
}

pub(super) struct Assigned<'a> {
    pub(super) name: &'a [u8],
    pub(super) value: &'a [u8],
    pub(super) style: Style,
}

impl Assigned<'_> {
    pub(super) fn is_secret(&self, credential: Credential) -> bool {
        let Self { value, style, .. } = *self;
        let is_password = credential == Credential::Password;
        let min_len = if is_password && style != Style::Prose { 4 } else { 8 };
        let is_reference = || value::is_placeholder(value) || value::is_path(value) || value::is_url(value);
        if value.len() < min_len || is_reference() || value::is_keyword(value) || value::names_a_variable(value) {
            return false;
        }
        if style != Style::Quoted && value::is_expression(value) {
            return false;
        }
        match (credential, style) {
            (Credential::Ambiguous, _) => self.is_ambiguous_secret(),
            (_, Style::Literal) => is_password || value.len() > 9 || !value.iter().all(u8::is_ascii_digit),
            _ if value.contains(&b' ') => value::is_passphrase(value) && !self.may_be_lexer_token(),
            (Credential::Password, Style::Quoted) => !value::repeats_a_name(value),
            (Credential::Token, Style::Prose | Style::Directive) => {
                value.len() >= 16 && value::looks_generated(value) && self.looks_invented()
            }
            _ if self.looks_invented() => true,
            (_, Style::Quoted) => self.is_word(8),
            (_, Style::Setting) => self.is_word(6) || self.is_snake_case() || (is_password && self.is_joined_words()),
            (_, Style::Argument) => self.is_word(if is_password { 8 } else { 16 }),
            // A line of prose may have two words too.
            (_, Style::Directive) => {
                self.is_word(8)
                    && (self.name != b"password" || !value.iter().all(u8::is_ascii_lowercase))
                    && self.name[0].is_ascii_lowercase()
            }
            (_, Style::Inline) => self.is_word(16),
            (_, Style::Prose) => false,
        }
    }

    /// Whether the value is neither a word nor an identifier.
    fn looks_invented(&self) -> bool {
        let value = self.value;
        (value::mixes_letters_and_digits(value) || value::looks_generated(value)) && !value::is_identifier(value)
    }

    /// Whether the value is a single word of at least `min_len` bytes, under a name that is clearly a credential's.
    fn is_word(&self, min_len: usize) -> bool {
        let is_pattern = self.value.iter().any(|byte| b"([\\".contains(byte));
        self.value.len() >= min_len && !is_pattern && !value::is_identifier(self.value) && !self.may_be_lexer_token()
    }

    fn is_snake_case(&self) -> bool {
        self.value.len() >= 6
            && value::is_made_of_words(self.value)
            && !self.value.contains(&b'.')
            && !self.may_be_lexer_token()
    }

    /// Whether the value is words such as `OpenSesame`, and neither a type nor a variable for a password.
    fn is_joined_words(&self) -> bool {
        let words = name::words(self.value);
        let is_variable = self.value[0].is_ascii_lowercase()
            && name::credential(self.value).is_some()
            && !self.value.starts_with(b"my");
        let is_type = words.last().is_some_and(|word| is_among(word, TYPE_ENDINGS));
        words.len() > 1 && self.value.iter().all(u8::is_ascii_alphabetic) && !is_variable && !is_type
    }

    /// Whether this may be a lexer's `token`, which can hold any short word.
    fn may_be_lexer_token(&self) -> bool {
        let words = name::words(self.name);
        let has_purpose = self.is_variable() || words.iter().any(|word| is_among(word, TOKEN_PURPOSES));
        self.value.len() < 16 && !has_purpose && words.iter().any(|word| is_among(word, "token"))
    }

    fn is_variable(&self) -> bool {
        !self.name.iter().any(u8::is_ascii_lowercase)
    }

    fn is_ambiguous_secret(&self) -> bool {
        let Self { name, value, style } = *self;
        // Docker and npm keep `user:password` in base64.
        let is_login = |plain: Vec<u8>| plain.contains(&b':') && plain.iter().all(u8::is_ascii_graphic);
        if is_among(name, "auth _auth") && BASE64_STANDARD.decode(value).is_ok_and(is_login) {
            return true;
        }
        if matches!(style, Style::Prose | Style::Directive) {
            return false;
        }
        if value.contains(&b' ') {
            return self.is_variable()
                && value.len() >= 32
                && value.split(|byte| *byte == b' ').any(value::looks_generated);
        }
        if is_among(name, "pass pwd") {
            return (name != b"PASS" && self.looks_invented())
                || (style == Style::Setting && name == b"pass" && self.is_word(8));
        }
        let is_encoded = value.iter().all(|byte| byte.is_ascii_alphanumeric() || b"+/=_-%.".contains(byte));
        // Programs call many ids and hashes a key, but those are in one case only.
        let is_mixed_case = value.iter().any(u8::is_ascii_lowercase) && value.iter().any(u8::is_ascii_uppercase);
        let may_be_id = style != Style::Literal && is_among(name, "key keys seed sessionid");
        match self.looks_invented() {
            false => false,
            true if may_be_id => is_encoded && is_mixed_case && value.len() >= 16 && value::looks_generated(value),
            true if self.is_variable() && style != Style::Inline => value.len() >= 10,
            true => is_encoded && value.len() >= 16 && (style != Style::Inline || value::looks_generated(value)),
        }
    }
}
