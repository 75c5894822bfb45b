//! Masking a response's body in place.
//!
//! A model sends its text a few characters an event, so no event need hold a whole secret. The fragments of each
//! text are joined, masked as one, and put back where they stood. Every other byte stays as the provider sent it.

use std::collections::BTreeMap;
use std::ops::Range;

use rollbook_core::json::{TokenKind, without_bom};
use rollbook_core::secret::Unescaped;

use super::outline::{Outline, Token};
use super::scrub::Scrubber;

/// The keys under which the three APIs send fragments, at or below a `delta` or the start of a block.
const FRAGMENT_KEYS: [&str; 10] = [
    "delta",
    "text",
    "content",
    "refusal",
    "thinking",
    "reasoning",
    "reasoning_content",
    "summary",
    "partial_json",
    "arguments",
];

/// Where the fragments of each text are. A text is known by its key and by the indexes around it.
type Texts = BTreeMap<Vec<u8>, Vec<Range<usize>>>;

pub(super) fn mask(scrubber: &mut Scrubber, body: &mut [u8]) {
    let events = events(body);
    if events.iter().all(|lines| lines.iter().all(|line| data(body, line).is_none())) {
        scrubber.protocol(body);
        return;
    }
    let mut texts = Texts::new();
    for lines in &events {
        let start = lines[0].start;
        let mut json = vec![b' '; lines[lines.len() - 1].end - start];
        let mut parts = Vec::new();
        for line in lines {
            match data(body, line) {
                Some(part) => parts.push(part),
                None if body[line.clone()].starts_with(b"event:") || body[line.clone()].starts_with(b"id:") => {}
                None => drop(scrubber.text(&mut body[line.clone()])),
            }
        }
        let within = |range: &Range<usize>| range.start - start..range.end - start;
        parts.iter().for_each(|part| json[within(part)].copy_from_slice(&body[part.clone()]));
        let fragments = fragments(&json);
        // Fragments are blanked meanwhile: half a key, masked by itself, would hide that the other half is one.
        fragments.iter().for_each(|(_, range)| json[range.clone()].fill(b' '));
        let before = json.clone();
        let changed = if json.trim_ascii_start().starts_with(b"{") {
            scrubber.fragment(&mut json)
        } else {
            scrubber.text(&mut json)
        };
        if changed {
            let changes = json.iter().zip(&before).zip(&mut body[start..]).filter(|((new, old), _)| new != old);
            changes.for_each(|((new, _), byte)| *byte = *new);
        }
        for (text, range) in fragments {
            texts.entry(text).or_default().push(start + range.start..start + range.end);
        }
    }
    texts.values().for_each(|fragments| mask_joined(scrubber, body, fragments));
}

fn mask_joined(scrubber: &mut Scrubber, body: &mut [u8], fragments: &[Range<usize>]) {
    let plain: Vec<_> = fragments.iter().map(|range| Unescaped::new(&body[range.clone()])).collect();
    let mut joined: Vec<_> = plain.iter().flat_map(Unescaped::text).copied().collect();
    if scrubber.data(&mut joined) {
        let mut rest = joined.as_slice();
        for (plain, range) in plain.iter().zip(fragments) {
            let (own, later) = rest.split_at(plain.text().len());
            plain.write_back(own, &mut body[range.clone()]);
            rest = later;
        }
    }
}

/// The lines of each server-sent event, without their ends.
fn events(body: &[u8]) -> Vec<Vec<Range<usize>>> {
    let mut events = vec![Vec::new()];
    let mut at = body.len() - without_bom(body).len();
    while at < body.len() {
        let end = at + body[at..].iter().take_while(|byte| !matches!(byte, b'\r' | b'\n')).count();
        match events.last_mut() {
            Some(lines) if end > at => lines.push(at..end),
            _ => events.push(Vec::new()),
        }
        at = end + if body[end..].starts_with(b"\r\n") { 2 } else { 1 };
    }
    events.retain(|lines| !lines.is_empty());
    events
}

fn data(body: &[u8], line: &Range<usize>) -> Option<Range<usize>> {
    body[line.clone()].starts_with(b"data:").then(|| line.start + "data:".len()..line.end)
}

/// The fragments in one event, each with the name of its text.
fn fragments(json: &[u8]) -> Vec<(Vec<u8>, Range<usize>)> {
    let outline = Outline::of(json);
    let key = |token: &Token| &json[token.place.key.clone()];
    let indexes: Vec<_> =
        outline.tokens.iter().filter(|token| token.kind == TokenKind::Bare && key(token).ends_with(b"index")).collect();
    let is_fragment = |token: &&Token| {
        let outer = outline.around(&token.place).map(|object| &json[outline.objects[object].key.clone()]);
        token.kind == TokenKind::String
            && FRAGMENT_KEYS.iter().any(|name| key(token) == name.as_bytes())
            && outer.chain([key(token)]).any(|key| matches!(key, b"delta" | b"content_block"))
    };
    let named = |token: &Token| {
        let own = indexes.iter().filter(|index| outline.around(&token.place).any(|it| it == index.place.object));
        let mut parts: Vec<_> = own.map(|index| [key(index), &json[index.range.clone()]].concat()).collect();
        parts.sort();
        parts.push(key(token).to_vec());
        (parts.join(&b' '), token.range.clone())
    };
    outline.tokens.iter().filter(is_fragment).map(named).collect()
}
