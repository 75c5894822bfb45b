//! How unlikely each byte of a secret is to turn up in ordinary text, in bits.
//!
//! | Bytes | Bits each |
//! | --- | --- |
//! | What all secrets of a kind share: a vendor's prefix, a URL's host and words, a key's header. Padding | 0 |
//! | Words, separators, and sequences such as `12345` | 1 |
//! | The rest, by their alphabet | 3 for digits, up to 6 for mixed case |

use std::ops::Range;

use super::{token, url};

/// A run of one character, or a sequence, is ordinary from this length.
const MIN_RUN_BYTES: usize = 5;
/// The base64 of a private key starts with about this much that names its algorithm.
const KEY_HEADER_BYTES: usize = 44;

#[derive(Clone)]
pub(super) struct Weighted {
    pub(super) bytes: Vec<u8>,
    bits: Vec<u8>,
}

impl Weighted {
    pub(super) fn new(value: &[u8]) -> Self {
        let mut bits = Vec::with_capacity(value.len());
        for run in value.chunk_by(|one, next| one.is_ascii_alphanumeric() && next.is_ascii_alphanumeric()) {
            let start = bits.len();
            bits.resize(start + run.len(), alphabet_bits(run));
            for word in runs(run, |one, next| is_same_word(*one, *next)) {
                if is_word(&run[word.clone()], word.len() == run.len()) {
                    bits[start..][word].fill(1);
                }
            }
        }
        for sequence in runs(value, |one, next| one.wrapping_add(1) == *next).filter(|it| it.len() >= MIN_RUN_BYTES) {
            bits[sequence].fill(1);
        }
        for padding in runs(value, |one, next| one == next).filter(|it| it.len() >= MIN_RUN_BYTES) {
            bits[padding].fill(0);
        }
        clear_shared_parts(value, &mut bits);
        Self { bytes: value.to_vec(), bits }
    }

    pub(super) fn bits(&self, range: Range<usize>) -> u32 {
        self.bits[range].iter().map(|bits| u32::from(*bits)).sum()
    }

    /// How many of these bytes are specific to this secret, and not shared by all of its kind.
    pub(super) fn private_bytes(&self, range: Range<usize>) -> usize {
        self.bits[range].iter().filter(|bits| **bits > 0).count()
    }
}

fn runs(text: &[u8], goes_on: impl FnMut(&u8, &u8) -> bool) -> impl Iterator<Item = Range<usize>> {
    text.chunk_by(goes_on).scan(0, |end, run| {
        *end += run.len();
        Some(*end - run.len()..*end)
    })
}

fn alphabet_bits(run: &[u8]) -> u8 {
    match run {
        [b'-' | b'_' | b'.' | b'/' | b':' | b',' | b'"' | ..=b' ' | 0x80..] => 1,
        _ if run.iter().all(u8::is_ascii_digit) => 3,
        _ if run.iter().all(u8::is_ascii_hexdigit) => 4,
        _ if run.iter().any(u8::is_ascii_lowercase) && run.iter().any(u8::is_ascii_uppercase) => 6,
        _ => 5,
    }
}

fn is_same_word(one: u8, next: u8) -> bool {
    (one.is_ascii_alphabetic() && next.is_ascii_lowercase()) || (one.is_ascii_uppercase() && next.is_ascii_uppercase())
}

/// Whether some letters can be pronounced. A short run in the middle of a random value often can, by chance.
fn is_word(letters: &[u8], stands_alone: bool) -> bool {
    let is_vowel = |letter: &u8| b"aeiouyAEIOUY".contains(letter);
    let is_one_case = letters.iter().skip(1).all(u8::is_ascii_lowercase) || letters.iter().all(u8::is_ascii_uppercase);
    if !letters[0].is_ascii_alphabetic() || !is_one_case {
        return false;
    }
    if letters.len() < 6 {
        return stands_alone;
    }
    let has_vowels = letters.iter().filter(|letter| is_vowel(letter)).count() * 9 >= letters.len() * 2;
    has_vowels && !letters.iter().all(u8::is_ascii_hexdigit) && letters.split(is_vowel).all(|run| run.len() <= 4)
}

fn clear_shared_parts(value: &[u8], bits: &mut [u8]) {
    bits[..token::shared_prefix_len(value)].fill(0);
    for at in memchr::memmem::find_iter(value, b"://") {
        let parts = url::Parts::around(value, at);
        bits[parts.scheme].fill(0);
        bits[parts.host].fill(0);
        bits[parts.rest].iter_mut().filter(|bits| **bits == 1).for_each(|bits| *bits = 0);
    }
    for line in runs(value, |one, _| *one != b'\n') {
        if value[line.clone()].starts_with(b"-----") {
            bits[line].fill(0);
        } else if value[line.clone()].starts_with(b"MII") || value[line.clone()].starts_with(b"b3BlbnNzaC1r") {
            bits[line].iter_mut().take(KEY_HEADER_BYTES).for_each(|bits| *bits = 0);
        }
    }
}
