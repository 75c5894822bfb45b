//! Mutations that leave JSON valid and lines whole. Nearly all of libFuzzer's own end at a syntax error.

use std::ops::Range;
use std::sync::LazyLock;

use fastrand::Rng;

const EDGES: &[&str] = &[
    "null",
    "true",
    "false",
    "[]",
    "{}",
    "0",
    "1",
    "-1",
    "1.5",
    "1e400",
    "4294967295",
    "9223372036854775807",
    "-9223372036854775808",
    "18446744073709551615",
    r#""""#,
    r#""\ud800""#,
    r#""é\u0000😀\r\n""#,
    r#""0001-01-01T00:00:00Z""#,
    r#""9999-12-30T00:00:00Z""#,
];

/// The entries of the dictionary that libFuzzer was given, each in its quotes.
static WORDS: LazyLock<Vec<String>> = LazyLock::new(|| {
    let path = std::env::args().find_map(|argument| Some(argument.strip_prefix("-dict=")?.to_owned()));
    let text = path.and_then(|path| std::fs::read_to_string(path).ok()).unwrap_or_default();
    text.lines().map(String::from).collect()
});

/// `input` with a few lines, keys or values changed. `None` leaves this turn to libFuzzer.
pub fn mutate(input: &[u8], seed: u32) -> Option<Vec<u8>> {
    let mut rng = Rng::with_seed(seed.into());
    let mut text = std::str::from_utf8(input).ok().filter(|_| rng.u8(..4) > 0)?.to_owned();
    for _ in 0..rng.u8(1..=3) {
        let (range, new) = if rng.u8(..3) == 0 { of_lines(&text, &mut rng) } else { of_members(&text, &mut rng) }?;
        text.replace_range(range, &new);
    }
    Some(text.into_bytes())
}

fn of_lines(text: &str, rng: &mut Rng) -> Option<(Range<usize>, String)> {
    let starts: Vec<_> = [0].into_iter().chain(text.match_indices('\n').map(|(at, _)| at + 1)).collect();
    let mut some = || {
        let first = rng.usize(..starts.len());
        starts[first]..starts.get(first + rng.usize(1..=3)).copied().unwrap_or(text.len())
    };
    let here = some();
    let there = some();
    Some(match rng.u8(..3) {
        0 => (here, String::new()),
        1 => (here.start..here.start, text[there].into()),
        _ => (here, text[there].into()),
    })
}

fn of_members(text: &str, rng: &mut Rng) -> Option<(Range<usize>, String)> {
    let colons: Vec<_> = text.match_indices("\":").map(|(at, _)| at).collect();
    let (key, value) = member(text, *rng.choice(&colons)?)?;
    let word = rng.choice(WORDS.iter()).map_or(r#""type""#, String::as_str);
    let (other_key, other) = member(text, *rng.choice(&colons)?)?;
    Some(match rng.u8(..10) {
        0 | 1 => (value, rng.choice(EDGES)?.to_string()),
        2 => (value, word.into()),
        3 => (key, word.into()),
        4 => (value, text[other].into()),
        5 => (key.start..key.start, format!("{word}:{},", &text[other])),
        6 => (key.start..key.start, format!("{},", &text[other_key.start..other.end])),
        // An id that another record has makes a cycle, a second result or a lost parent.
        _ => {
            let alike = |colon: &&usize| text[..**colon + 1].ends_with(&text[key.clone()]);
            let (_, other) = member(text, *rng.choice(Vec::from_iter(colons.iter().filter(alike)))?)?;
            (value, text[other].into())
        }
    })
}

/// The key that ends with the quote at `quote`, and the value after it.
fn member(text: &str, quote: usize) -> Option<(Range<usize>, Range<usize>)> {
    let start = quote + "\":".len();
    let mut values = serde_json::Deserializer::from_str(&text[start..]).into_iter::<serde::de::IgnoredAny>();
    values.next()?.ok()?;
    Some((text[..quote].rfind('"')?..quote + 1, start..start + values.byte_offset()))
}
