//! Whether the value that a credential's name is given is a secret.
//!
//! Source code is full of `token = next()`, so the value, and the way that it is written, must look the part too.
//! Placeholders, paths, types and expressions never do.

use base64::prelude::{BASE64_STANDARD, Engine};

use super::name::{self, Credential, is_among};
use super::value;

/// With one of these in its name, a token is no lexer's.
const TOKEN_PURPOSES: &str = "access api auth bearer bot oauth private refresh secret session";

const TYPE_ENDINGS: &str = "bytes data field hash input kind schema str string text type value";

/// How a value is written. The less that says, the more the value itself must.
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
    Spoken,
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
        let min_len = if is_password && style != Style::Spoken { 4 } else { 8 };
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
            _ if value.contains(&b' ') => value::is_passphrase(value) && !self.may_be_lexed(),
            (Credential::Password, Style::Quoted) => !value::repeats_a_name(value),
            (Credential::Token, Style::Spoken | Style::Directive) => {
                value.len() >= 16 && value::looks_generated(value) && self.is_made_up()
            }
            _ if self.is_made_up() => true,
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
            (_, Style::Spoken) => false,
        }
    }

    /// Whether the value is neither a word nor an identifier.
    fn is_made_up(&self) -> bool {
        let value = self.value;
        (value::mixes_letters_and_digits(value) || value::looks_generated(value)) && !value::is_identifier(value)
    }

    /// Whether the value is a single word of this length, which the name leaves no doubt about.
    fn is_word(&self, min_len: usize) -> bool {
        let is_pattern = self.value.iter().any(|byte| b"([\\".contains(byte));
        self.value.len() >= min_len && !is_pattern && !value::is_identifier(self.value) && !self.may_be_lexed()
    }

    fn is_snake_case(&self) -> bool {
        self.value.len() >= 6
            && value::is_made_of_words(self.value)
            && !self.value.contains(&b'.')
            && !self.may_be_lexed()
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

    /// A lexer's `token` holds any short word.
    fn may_be_lexed(&self) -> bool {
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
        if matches!(style, Style::Spoken | Style::Directive) {
            return false;
        }
        if value.contains(&b' ') {
            return self.is_variable()
                && value.len() >= 32
                && value.split(|byte| *byte == b' ').any(value::looks_generated);
        }
        if is_among(name, "pass pwd") {
            return (name != b"PASS" && self.is_made_up())
                || (style == Style::Setting && name == b"pass" && self.is_word(8));
        }
        let is_encoded = value.iter().all(|byte| byte.is_ascii_alphanumeric() || b"+/=_-%.".contains(byte));
        // Programs call many ids and hashes a key, and those have one case.
        let is_mixed_case = value.iter().any(u8::is_ascii_lowercase) && value.iter().any(u8::is_ascii_uppercase);
        let may_be_id = style != Style::Literal && is_among(name, "key keys seed sessionid");
        match self.is_made_up() {
            false => false,
            true if may_be_id => is_encoded && is_mixed_case && value.len() >= 16 && value::looks_generated(value),
            true if self.is_variable() && style != Style::Inline => value.len() >= 10,
            true => is_encoded && value.len() >= 16 && (style != Style::Inline || value::looks_generated(value)),
        }
    }
}
