//! Telling which parts of a file may give away a secret that is in a short quotation from it.
//!
//! Looking for secrets in all of a session takes several times as long as checking it. A secret that is replaced
//! everywhere is long enough not to occur by chance, so only a part that shares such a stretch with the quotation matters.

use std::collections::BTreeSet;

/// With more stretches than this, most of the session is likely to have one.
const MAX_STRETCHES: usize = 4096;
const MIN_BYTES: usize = 7;
const MAX_BYTES: usize = 10;
/// A shorter stretch with a space in it is in any prose.
const PHRASE_BYTES: usize = 12;
const FILTER_BITS: u32 = 15;

/// Every stretch of some quotations that a secret may begin with. An automaton would take longer to build than most
/// sessions take to read.
pub(super) struct Stretches<'a> {
    sorted: Vec<&'a [u8]>,
    /// Whether some stretch has a start with this hash.
    filter: Vec<bool>,
}

impl<'a> Stretches<'a> {
    /// Those of the quotations that have these [`spellings`]. `None` if there are too many.
    pub(super) fn of(spellings: &'a BTreeSet<String>) -> Option<Self> {
        let mut sorted = Vec::new();
        for text in spellings.iter().map(String::as_bytes) {
            for rest in (0..text.len()).map(|at| &text[at..]) {
                let Some(stretch) = shortest_stretch(rest) else { continue };
                sorted.push(stretch);
                sorted.extend(rest.get(..PHRASE_BYTES).filter(|_| stretch.contains(&b' ')));
            }
        }
        sorted.sort_unstable();
        sorted.dedup();
        let mut filter = vec![false; 1 << FILTER_BITS];
        sorted.iter().for_each(|stretch| filter[slot(stretch[..MIN_BYTES].iter().fold(0, shift_in))] = true);
        (sorted.len() <= MAX_STRETCHES).then_some(Self { sorted, filter })
    }

    pub(super) fn is_empty(&self) -> bool {
        self.sorted.is_empty()
    }

    pub(super) fn are_in(&self, text: &[u8]) -> bool {
        let mut window = 0;
        text.iter().enumerate().any(|(at, byte)| {
            window = shift_in(window, byte);
            self.filter[slot(window)] && self.has_one_at(text, (at + 1).saturating_sub(MIN_BYTES))
        })
    }

    /// Whether one of them starts at `at`. A short phrase is known for a secret only by a quote or a sign before it.
    fn has_one_at(&self, text: &[u8], at: usize) -> bool {
        let (before, rest) = text.split_at(at);
        let stretch = match shortest_stretch(rest) {
            Some(stretch) if stretch.contains(&b' ') && ends_in_prose(before) => rest.get(..PHRASE_BYTES),
            stretch => stretch,
        };
        stretch.is_some_and(|stretch| self.sorted.binary_search(&stretch).is_ok())
    }
}

/// Each quotation as it is, and as JSON writers escape it, also for a string of JSON inside another.
pub(super) fn spellings(quotes: &[&str]) -> BTreeSet<String> {
    let by_number: [fn(char) -> bool; 3] = [|_| false, |it| !it.is_ascii(), |it| "<>&".contains(it)];
    let mut all = BTreeSet::new();
    for quote in quotes {
        all.insert((*quote).to_owned());
        for is_by_number in by_number {
            let once = escaped(quote, is_by_number);
            all.extend([escaped(&once, is_by_number), once]);
        }
    }
    all
}

fn escaped(text: &str, is_by_number: fn(char) -> bool) -> String {
    let json = serde_json::Value::from(text).to_string();
    let mut escaped = String::with_capacity(json.len());
    for character in json[1..json.len() - 1].chars() {
        if is_by_number(character) {
            escaped.extend(character.encode_utf16(&mut [0; 2]).iter().map(|unit| format!("\\u{unit:04x}")));
        } else {
            escaped.push(character);
        }
    }
    escaped
}

/// Whether `text` ends in a word, or in one space after a word. The letter of an escape is no word.
fn ends_in_prose(text: &[u8]) -> bool {
    matches!(text.strip_suffix(b" ").unwrap_or(text), [.., before, last] if last.is_ascii_alphabetic() && *before != b'\\')
}

fn shift_in(window: u64, byte: &u8) -> u64 {
    window << 8 | u64::from(*byte)
}

/// The hash of the latest [`MIN_BYTES`] in `window`.
fn slot(window: u64) -> usize {
    ((window << (64 - 8 * MIN_BYTES)).wrapping_mul(0x9E37_79B9_7F4A_7C15) >> (64 - FILTER_BITS)) as usize
}

/// The shortest start of `text` that may be all of a secret. The lengths are the masker's.
fn shortest_stretch(text: &[u8]) -> Option<&[u8]> {
    let min_len = |start: &[u8]| match start {
        _ if start.iter().any(u8::is_ascii_digit) => MIN_BYTES,
        _ if start.iter().all(u8::is_ascii_lowercase) => MAX_BYTES,
        _ => 8,
    };
    (MIN_BYTES..=MAX_BYTES).map_while(|len| text.get(..len)).find(|start| start.len() >= min_len(start))
}
