//! Running all the built-in detectors, with a single search for their cues.

use std::sync::LazyLock;

use aho_corasick::{AhoCorasick, AhoCorasickKind};

use super::assignment::{self, Name};
use super::pattern::{self, PATTERNS};
use super::token::SHAPES;
use super::{Found, url};

/// A short text that shows where a detector should run.
enum Cue {
    /// The prefix of the shape at this position.
    Token(usize, &'static str),
    /// The pattern at this position.
    Pattern(usize),
    Url,
    Name,
}

static CUES: LazyLock<(AhoCorasick, Vec<Cue>)> = LazyLock::new(|| {
    let mut cues = vec![("://", Cue::Url)];
    for (at, shape) in SHAPES.iter().enumerate() {
        cues.extend(shape.prefixes.split(' ').map(|prefix| (prefix, Cue::Token(at, prefix))));
    }
    for (at, pattern) in PATTERNS.iter().enumerate() {
        cues.extend(pattern.cues.iter().map(|cue| (*cue, Cue::Pattern(at))));
    }
    cues.extend(assignment::CUES.split(' ').map(|cue| (cue, Cue::Name)));
    let (texts, cues): (Vec<_>, Vec<_>) = cues.into_iter().unzip();
    // Every session builds this when it starts, and a DFA would take several times as long to build.
    let kind = Some(AhoCorasickKind::ContiguousNFA);
    let search = AhoCorasick::builder().ascii_case_insensitive(true).kind(kind).prefilter(false).build(texts);
    (search.expect("the built-in cues are few and short"), cues)
});

/// Whether all of `text` is a key or token of a well-known shape.
pub(super) fn is_token(text: &[u8]) -> bool {
    let (search, cues) = &*CUES;
    search.find_overlapping_iter(text).any(|cue| match cues[cue.pattern()] {
        Cue::Token(at, prefix) if text.starts_with(prefix.as_bytes()) => {
            let token = SHAPES[at].word(text, 0..prefix.len()).and_then(|it| SHAPES[at].token(text, it, prefix.len()));
            token.is_some_and(|found| found.range.end == text.len())
        }
        _ => false,
    })
}

/// Every match of a built-in detector. Of two matches of the same bytes, the more specific comes first.
pub(super) fn all(text: &[u8]) -> Vec<Found> {
    let (search, cues) = &*CUES;
    let mut tokens = Vec::<(usize, Found)>::new();
    let mut is_cued = [false; PATTERNS.len()];
    let mut in_urls = Vec::new();
    let mut assigned = Vec::new();
    // Nothing is read twice for one purpose, which keeps the search linear.
    let mut words = [const { 0..0 }; SHAPES.len()];
    let mut end_of_name = 0;
    for cue in search.find_overlapping_iter(text) {
        match cues[cue.pattern()] {
            Cue::Token(at, prefix) if text[cue.range()] == *prefix.as_bytes() => {
                let is_new = cue.start() >= words[at].end || cue.start() == words[at].start;
                if let Some(word) = is_new.then(|| SHAPES[at].word(text, cue.range())).flatten() {
                    words[at] = word.clone();
                    tokens.extend(SHAPES[at].token(text, word, prefix.len()).map(|found| (at, found)));
                }
            }
            Cue::Pattern(at) => is_cued[at] = true,
            Cue::Url => in_urls.extend(url::credential(text, cue.start())),
            Cue::Name if cue.start() >= end_of_name => {
                let name = Name::around(text, cue.start());
                name.find(&mut assigned);
                end_of_name = name.range.end.max(assigned.last().map_or(0, |found: &Found| found.range.end));
            }
            Cue::Token(..) | Cue::Name => {}
        }
    }
    tokens.sort_by_key(|(shape, found)| (found.range.start, *shape));
    tokens.dedup_by_key(|(_, found)| found.range.start);
    let mut found: Vec<_> = tokens.iter().map(|(_, found)| found.clone()).collect();
    for (shape, token) in &tokens {
        let lines = std::iter::successors(Some(token.clone()), |line| SHAPES[*shape].wrapped_rest(text, line));
        let is_no_token = |line: &Found| tokens.binary_search_by_key(&line.range.start, |it| it.1.range.start).is_err();
        found.extend(lines.skip(1).take_while(is_no_token));
    }
    found.append(&mut in_urls);
    for (pattern, _) in PATTERNS.iter().zip(is_cued).filter(|(_, is_cued)| *is_cued) {
        pattern.find(text, &mut found);
    }
    pattern::pgpass_passwords(text, &mut found);
    found.append(&mut assigned);
    found
}
