//! What each word of a session is replaced by when it is anonymized.
//!
//! | Word | Alias |
//! | --- | --- |
//! | A time | A second of the first days of 2000, in the same order |
//! | A version | `0.0.N` |
//! | A number | Another with at least as many digits, in the same order |
//! | Part of an id or a hash | A number of the same length, so that it stays well formed |
//! | Any other | `xN` |

use std::collections::{HashMap, HashSet};
use std::sync::LazyLock;

use regex::bytes::Regex;

const START_OF_2000: i64 = 946_684_800;

static TIME: LazyLock<Regex> =
    LazyLock::new(|| Regex::new(r"(?-u)^\d{4}-\d\d-\d\dT[0-9:.]+(Z|[+-]\d\d:\d\d)?$").expect("a valid pattern"));
static VERSION: LazyLock<Regex> = LazyLock::new(|| Regex::new(r"(?-u)^\d+(\.\d+){1,2}$").expect("a valid pattern"));

pub(super) type Aliases<'a> = HashMap<&'a [u8], Vec<u8>>;

/// Whether all of a string is one word, since its parts would make no sense with aliases of their own.
pub(super) fn is_one_word(key: &[u8], text: &[u8]) -> bool {
    TIME.is_match(text) || (key.ends_with(b"version") && VERSION.is_match(text))
}

/// A different alias for each of `words`, none of which is one of them.
pub(super) fn of(words: &[Vec<u8>]) -> Aliases<'_> {
    let mut taken: HashSet<_> = words.iter().cloned().collect();
    let mut aliases = Aliases::new();
    let mut assign = |word, from: u64, spell: &dyn Fn(u64) -> String| {
        let number = (from..).find(|number| taken.insert(spell(*number).into_bytes())).unwrap_or(from);
        aliases.insert(word, spell(number).into_bytes());
        number + 1
    };
    let mut sorted: Vec<_> = words.iter().map(Vec::as_slice).collect();
    let mut next = 1;
    let is_number = |word: &[u8]| word.iter().all(u8::is_ascii_digit);
    for word in sorted.extract_if(.., |word| !is_number(word) && !TIME.is_match(word)) {
        let width = word.len();
        next = match word {
            _ if VERSION.is_match(word) => assign(word, next, &|number| format!("0.0.{number}")),
            [_, _, _, _, ..] if word.iter().all(u8::is_ascii_hexdigit) => {
                assign(word, next, &|it| format!("{it:0width$}"))
            }
            _ => assign(word, next, &|number| format!("x{number}")),
        };
    }
    let (mut numbers, mut times): (Vec<_>, Vec<_>) = sorted.into_iter().partition(|word| is_number(word));
    times.sort();
    let mut next = 0;
    for word in times {
        let time = |second: u64| jiff::Timestamp::from_second(START_OF_2000 + second as i64).unwrap_or_default();
        next = assign(word, next, &|second| format!("{:.3}", time(second)));
    }
    numbers.sort_by_key(|word| (word.len(), *word));
    let mut next = 2;
    for word in numbers {
        // The digits of a longer number than 64 bits hold are filled up with zeros.
        let digits = word.len().min(19);
        let zeros = "0".repeat(word.len() - digits);
        next = assign(word, next.max(10_u64.pow(digits as u32 - 1)), &|number| format!("{number}{zeros}"));
    }
    aliases
}
