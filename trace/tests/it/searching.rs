//! A search finds decoded text, and passing over a file by its bytes never hides a match.

use std::collections::BTreeSet;
use std::io::{Read, Write};
use std::path::Path;

use proptest::prelude::*;
use proptest::sample::{Index, select};
use rollbook_trace::{Field, Match, MatchOrder, Search, SearchOptions, Source};

use crate::real_agents::fixture;

fn search(pattern: &str, ignore_case: bool) -> Search {
    let mut options = SearchOptions::default();
    options.ignore_case = ignore_case;
    Search::new(pattern, options).unwrap()
}

/// The matches, found without the prefilter.
fn matches(search: &Search, source: &Source) -> Vec<Match> {
    let mut order = MatchOrder::default();
    let own = order.add(&(), search.hits(&source.read().unwrap()));
    own.into_iter().chain(order.finish().into_iter().map(|(_, copy)| copy)).collect()
}

/// `text` as a JSON string. A character is written as `\uXXXX` wherever the next bit of `escapes` is set.
fn quoted(text: &str, escapes: u64) -> String {
    let write = |(at, character): (usize, char)| match escapes.rotate_right(at as u32) & 3 {
        1 => character.encode_utf16(&mut [0; 2]).iter().map(|unit| format!("\\u{unit:04x}")).collect(),
        3 => character.encode_utf16(&mut [0; 2]).iter().map(|unit| format!("\\u{unit:04X}")).collect(),
        _ => {
            let json = serde_json::to_string(&character).unwrap();
            json[1..json.len() - 1].to_owned()
        }
    };
    format!("\"{}\"", text.chars().enumerate().map(write).collect::<String>())
}

/// A rollout that has `text` in one `field`. In a command and an output it is JSON inside JSON.
fn rollout(text: &str, field: Field, [inner, outer]: [u64; 2]) -> String {
    let nested = |key: &str| quoted(&format!("{{\"{key}\":{}}}", quoted(text, inner)), outer);
    let or_empty = |wanted, json: String| if field == wanted { json } else { "\"{}\"".into() };
    let items = [
        format!(r#""message","role":"user","content":{}"#, or_empty(Field::Prompt, quoted(text, outer))),
        format!(
            r#""function_call","name":"shell","call_id":"1","arguments":{}"#,
            or_empty(Field::Command, nested("cmd"))
        ),
        format!(r#""function_call_output","call_id":"1","output":{}"#, or_empty(Field::Output, nested("t"))),
    ];
    let line = |kind: &str, payload: &str| {
        format!("{{\"timestamp\":\"2026-01-01T00:00:00Z\",\"type\":\"{kind}\",\"payload\":{{{payload}}}}}\n")
    };
    line("session_meta", r#""id":"1""#) + &items.map(|item| line("response_item", &format!("\"type\":{item}"))).concat()
}

fn saved(text: &str, form: &str) -> Vec<u8> {
    match form {
        "zstd" => zstd::encode_all(text.as_bytes(), 1).unwrap(),
        "gzip" => {
            let mut encoder = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::fast());
            encoder.write_all(text.as_bytes()).unwrap();
            encoder.finish().unwrap()
        }
        "UTF-16" => text.encode_utf16().flat_map(u16::to_le_bytes).collect(),
        _ => text.into(),
    }
}

fn source_of(bytes: &[u8]) -> Source {
    Source::find_in_stream("rollout.jsonl", bytes).unwrap().0.remove(0)
}

/// A pattern for `part`, in which each character is written in one of several ways.
fn pattern(part: &[char], shapes: &[u8]) -> String {
    let write = |(character, shape): (&char, &u8)| {
        let literal = regex::escape(&character.to_string());
        match shape {
            0 => format!("(?:{literal}|qq)"),
            1 => format!("{literal}+"),
            2 => format!("[{literal}j]"),
            3 => format!("{literal}w?"),
            4 => format!("(?:{literal}|)"),
            5 => format!("({literal}){{1,2}}"),
            6 => "(?s:.)".into(),
            _ => literal,
        }
    };
    part.iter().zip(shapes.iter().cycle()).map(write).collect()
}

/// Letters with unusual other cases, characters that JSON escapes, and letters that the rollout's own keys lack.
fn characters() -> impl Strategy<Value = Vec<char>> {
    prop::collection::vec(select(Vec::from_iter("kKKsſzZxv7_éÉßẞσςΣ中😀 \n\t\"\\/-".chars())), 1..12)
}

proptest! {
    #![proptest_config(ProptestConfig::with_cases(400))]

    #[test]
    fn the_prefilter_never_hides_a_match(
        text in characters(),
        [from, to] in any::<[Index; 2]>(),
        shapes in prop::collection::vec(0..20_u8, 1..6),
        escapes in prop::array::uniform2(prop_oneof![Just(0), any::<u64>().prop_map(|it| it & it >> 7), any::<u64>()]),
        field in select(vec![Field::Prompt, Field::Command, Field::Output]),
        form in select(vec!["plain", "plain", "zstd", "gzip", "UTF-16"]),
        ignore_case: bool,
    ) {
        let rest = &text[from.index(text.len())..];
        let mut part = rest[..=to.index(rest.len())].to_vec();
        if ignore_case {
            part.iter_mut().filter(|it| it.to_uppercase().len() == 1).for_each(|it| *it = it.to_uppercase().next().unwrap());
        }
        let search = search(&pattern(&part, &shapes), ignore_case);
        let source = source_of(&saved(&rollout(&String::from_iter(&text), field, escapes), form));
        prop_assert!(matches(&search, &source).iter().any(|found| found.field == field));
        prop_assert!(search.may_match(&source));
    }
}

#[test]
fn the_prefilter_rules_out_a_session_that_lacks_a_word() {
    let source = source_of(rollout("a zebra\nin the café", Field::Command, [0, 0]).as_bytes());
    let passes = |pattern| search(pattern, true).may_match(&source);
    assert_eq!(["giraffe", "zebra.*giraffe", "giraffe|okapi", "thé"].map(passes), [false; 4]);
    assert_eq!([r"ZEBRA\s+in", "giraffe|CAFÉ", "(giraffe)?", r"\d+"].map(passes), [true; 4]);
}

#[test]
fn colour_codes_between_words_hide_no_match() {
    let source = source_of(rollout("\x1b[1;31merror\x1b[0m: no linker", Field::Output, [0, 0]).as_bytes());
    let search = search(r"^error: no\b", false);
    assert!(search.may_match(&source));
    assert_eq!(Vec::from_iter(matches(&search, &source).into_iter().map(|it| it.text)), ["error: no linker"]);
}

/// Fails if a reader makes up a word, or puts one together, that a search finds and the prefilter does not.
#[track_caller]
fn check_every_word(folder: &Path) {
    let anything = search("(?s).+", false);
    let mut hidden = BTreeSet::new();
    for source in Source::find(&[folder]).unwrap().0 {
        let mut written = String::new();
        source.read().unwrap().original_contents().for_each(|it| drop(it.unwrap().read_to_string(&mut written)));
        let is_gap = |character: char| !character.is_alphanumeric();
        let written_words: BTreeSet<_> = written.split(is_gap).collect();
        let mut found = matches(&anything, &source);
        // Copilot CLI and OpenCode send these words with a summary and do not store them, so their readers supply them.
        let supplied = ["Some of the conversation history has been summarized", "What did we do so far?"];
        found.retain(|found| !supplied.iter().any(|words| found.text.starts_with(words)));
        assert!(!found.is_empty(), "{}", source.path().display());
        let words: BTreeSet<_> = found.iter().flat_map(|found| found.text.split(is_gap)).collect();
        let others = words.difference(&written_words).filter(|word| !written.contains(**word));
        let missed = others.filter(|word| !search(word, false).may_match(&source));
        hidden.extend(missed.map(|word| format!("{word} in {}", source.path().display())));
    }
    assert_eq!(hidden, BTreeSet::new());
}

#[test]
fn every_word_that_a_real_agent_wrote_passes_the_prefilter() {
    check_every_word(&fixture(""));
}
