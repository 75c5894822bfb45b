//! What a value looks like, apart from its name: generated, a placeholder, a path, a piece of code.

use super::name::{self, is_among};
use super::replacement::is_mask;

/// Types, and the words that schemas, forms and reports put after a credential's name.
const KEYWORDS: &str = "absent array async await boolean bytes char default empty encrypted error expired \
    failed false filtered hidden include incorrect inherit integer invalid masked missing none nothing null number \
    object omit optional present prompt read redacted required same-origin self string text true undefined unknown \
    unset valid varchar write wrong";
/// A phrase with one of these words is a sentence, and not a passphrase.
const SENTENCE_WORDS: &str = "a an and are as at be by cannot does enter for from has if in is it must no not of on or \
    password should that the this to was will with you your";
/// Passwords that are common words. Masking one everywhere would damage ordinary text and hide nothing.
const DEFAULT_PASSWORDS: &str = "changeit changeme database development localhost minioadmin password placeholder \
    postgres postgresql production rabbitmq";

const SWITCHES: &str = "0 1 true false yes no on off none null nil undefined auto always never enabled disabled";

/// Whether it only turns something on or off.
pub(super) fn is_switch(value: &[u8]) -> bool {
    is_among(value, SWITCHES)
}

/// Whether it names a file.
pub(super) fn is_path(value: &[u8]) -> bool {
    let starts_as_one = ["/", "./", "../", "~/"].iter().any(|start| value.starts_with(start.as_bytes()));
    // Base64 starts with a slash once in 64 times, and has no dot.
    let is_base64 = value.len() >= 24 && value.iter().all(|byte| byte.is_ascii_alphanumeric() || b"+/=".contains(byte));
    starts_as_one && !(is_base64 && value.split(|byte| *byte == b'/').any(looks_generated))
}

/// Whether it looks drawn at random, and not made of words: it is long, and often changes between digits, capitals and
/// small letters.
pub(super) fn looks_generated(value: &[u8]) -> bool {
    let is_change = |[one, next]: &&[u8; 2]| {
        let are_alphanumeric = one.is_ascii_alphanumeric() && next.is_ascii_alphanumeric();
        (are_alphanumeric && one.is_ascii_digit() != next.is_ascii_digit())
            || (one.is_ascii_lowercase() && next.is_ascii_uppercase())
    };
    let changes = value.array_windows().filter(is_change).count();
    let has_digit = value.iter().any(u8::is_ascii_digit);
    let is_one_word = value.iter().all(u8::is_ascii_graphic);
    is_one_word && value.len() >= 12 && if has_digit { changes >= 3 } else { changes * 5 >= value.len() }
}

pub(super) fn is_keyword(value: &[u8]) -> bool {
    is_switch(value) || is_among(value, KEYWORDS) || (value.starts_with(b"0x") && value.len() <= 10)
}

pub(super) fn is_default_password(value: &[u8]) -> bool {
    is_among(value, DEFAULT_PASSWORDS)
}

pub(super) fn is_url(value: &[u8]) -> bool {
    let scheme = value.iter().take_while(|byte| byte.is_ascii_lowercase()).count();
    value[scheme..].starts_with(b"://") || value.starts_with(b"arn:")
}

/// Whether it only stands for a secret: a variable, a blank to fill in, or what has been masked already.
pub(super) fn is_placeholder(value: &[u8]) -> bool {
    let is_variable = |name: &[u8]| {
        let is_plain = name.iter().all(|byte| byte.is_ascii_alphabetic() || b"_:".contains(byte));
        is_plain || name.iter().all(|byte| byte.is_ascii_uppercase() || byte.is_ascii_digit() || *byte == b'_')
    };
    match value {
        [b'$' | b'#' | b'%', b'{' | b'(', ..] | [b'{', b'{', ..] | [b'%', b's'] => true,
        [b'{', .., b'}'] | [b'<', .., b'>'] | [b'[', .., b']'] | [b'%', .., b'%'] => true,
        [b'$' | b'{' | b'<', name @ ..] if is_variable(name) => true,
        _ if is_made_of_words(value) && name::words(value).iter().any(|word| is_among(word, "your")) => true,
        _ => {
            let is_shortened = value.len() < 16 && (value.ends_with(b"...") || value.ends_with("…".as_bytes()));
            let is_starred = value.iter().filter(|byte| **byte == b'*').count() * 2 > value.len();
            is_shortened || is_starred || value.iter().all(|byte| b"*.xX".contains(byte)) || is_mask(value)
        }
    }
}

pub(super) fn mixes_letters_and_digits(value: &[u8]) -> bool {
    value.iter().any(u8::is_ascii_digit) && value.iter().any(u8::is_ascii_alphabetic)
}

/// Whether it is several words of one case each, with separators and perhaps a short number between them.
pub(super) fn is_made_of_words(value: &[u8]) -> bool {
    let is_word = |part: &[u8]| {
        let digits = part.iter().rev().take_while(|byte| byte.is_ascii_digit()).count();
        let letters = &part[..part.len() - digits];
        let is_one_case = letters.iter().all(u8::is_ascii_lowercase) || letters.iter().all(u8::is_ascii_uppercase);
        digits <= 2 && letters.len() <= 16 && is_one_case
    };
    let is_separator = |byte: &u8| b"_-./".contains(byte);
    value.iter().any(is_separator) && value.split(is_separator).all(is_word)
}

/// Whether it is the name of something in a program: `user.password`, `new_token2`, `hashedPassword`.
pub(super) fn is_identifier(value: &[u8]) -> bool {
    if !value.iter().all(|byte| byte.is_ascii_alphanumeric() || b"_.".contains(byte)) {
        return false;
    }
    let words = name::words(value);
    let is_readable = |word: &&[u8]| word[1..].iter().all(u8::is_ascii_lowercase) && (2..=16).contains(&word.len());
    let digits = value.iter().filter(|byte| byte.is_ascii_digit()).count();
    let is_camel_case = words.len() > 1 && words.iter().all(is_readable) && value.len() >= words.len() * 4;
    let is_member = value.starts_with(b"self.") || value.starts_with(b"this.");
    is_member
        || is_made_of_words(value)
        || (is_camel_case && (digits == 0 || value.contains(&b'.')))
        || repeats_a_name(value)
}

/// Whether it is only a credential's name again, as in `"password": "Password"`.
pub(super) fn repeats_a_name(value: &[u8]) -> bool {
    is_among(value, "apikey credential credentials passphrase passwd password secret token")
}

/// Whether it is the name of an environment variable, such as `OPENAI_API_KEY`.
pub(super) fn names_a_variable(value: &[u8]) -> bool {
    let is_upper_case = value.iter().all(|byte| byte.is_ascii_uppercase() || *byte == b'_');
    is_upper_case && (value.contains(&b'_') || name::credential(value).is_some())
}

/// Whether it is a call, an index, a generic type or an operator, and so no literal.
pub(super) fn is_expression(value: &[u8]) -> bool {
    let in_path = |byte: &&u8| byte.is_ascii_alphanumeric() || b"_.:&*!?$@".contains(byte);
    let (path, rest) = value.split_at(value.iter().take_while(in_path).count());
    // A generated password may have a bracket too, but no name before it.
    let is_closed_early = rest.windows(2).any(|pair| pair[0] == b')' && pair[1].is_ascii_alphanumeric());
    let is_name = !mixes_letters_and_digits(path) || path.iter().any(|byte| b"_.".contains(byte));
    let is_reference =
        matches!(value, [b'&' | b'*' | b'!' | b':' | b'@' | b'-', name @ ..] if !mixes_letters_and_digits(name));
    let has_operator = [b"::", b"->", b"?."].iter().any(|operator| value.windows(2).any(|pair| pair == *operator));
    let is_open = matches!(rest, [b'(' | b'[' | b'<' | b'{']);
    (is_name && !is_closed_early && matches!(rest, [b'(' | b'[' | b'<' | b'{', ..]))
        || is_open
        || is_reference
        || has_operator
}

fn has_odd_case(word: &[u8]) -> bool {
    word[1..].iter().any(u8::is_ascii_uppercase) && word.iter().any(u8::is_ascii_lowercase)
}

/// Whether some words are a passphrase and not a sentence: three or more in lower case, or one that no dictionary has.
pub(super) fn is_passphrase(value: &[u8]) -> bool {
    let words: Vec<_> = value.split(|byte| *byte == b' ').collect();
    let is_plain = |word: &&[u8]| word.len() > 2 && word.iter().all(u8::is_ascii_lowercase);
    let is_odd = |word: &&[u8]| {
        word.len() >= 6
            && (mixes_letters_and_digits(word) || has_odd_case(word))
            && !is_expression(word)
            && !is_identifier(word)
    };
    let is_sentence = words.iter().any(|word| is_among(word, SENTENCE_WORDS) || is_among(word, KEYWORDS));
    !is_sentence && ((words.len() >= 3 && words.iter().all(is_plain)) || words.iter().any(is_odd))
}
