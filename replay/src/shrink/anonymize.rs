//! Replacing the words of a session, in its strings, in its members' names and in the names of its files.
//!
//! A word stays only if it is one of the formats' own, or if the failure goes away without it. Those are reported.

use std::collections::{HashMap, HashSet};
use std::ffi::OsString;
use std::os::unix::ffi::OsStringExt;
use std::sync::LazyLock;

use regex::bytes::Regex;

use super::case::{Case, Layout, Part};
use super::json::{self, Span};
use super::links::Link;
use super::oracle::Likeness;
use super::search::least;
use super::text::distinct;
use super::{Result, Shrinker, log};

static FORMAT_WORDS: LazyLock<HashSet<&[u8]>> =
    LazyLock::new(|| include_str!("words.txt").split_whitespace().map(str::as_bytes).collect());

/// A member, with its name, that holds a time, a version or the number of a payload.
static PLAIN_MEMBER: LazyLock<Regex> = LazyLock::new(|| {
    let members = [
        r"(timestamp|time)=\d{4}-\d\d-\d\dT[0-9:.]+(Z|[+-]\d\d:\d\d)?",
        r"(cli_|schema_)?version=(ATIF-v)?\d+(\.\d+){1,2}",
        r"raw_payload_id=raw_payload:\d+",
        r"path=payloads/\d+\.json",
    ];
    Regex::new(&format!("(?-u)^({})$", members.join("|"))).expect("a valid pattern")
});

static PAYLOAD_NAME: LazyLock<Regex> =
    LazyLock::new(|| Regex::new(r"(?-u)payloads/\d+\.(json|zst)$").expect("a valid pattern"));

type Aliases<'a> = HashMap<&'a [u8], Vec<u8>>;

impl Shrinker<'_> {
    /// Replaces every word that can be replaced, and returns the others.
    pub(super) fn anonymize(&mut self) -> Result<Vec<String>> {
        let (case, mut words) = (self.case.clone(), Vec::new());
        case.visit(|_, text, _| words.extend(in_record(text).into_iter().map(|span| text[span].to_vec())))?;
        for name in case.parts.iter().filter(|_| !case.is_log()).map(|part| part.name.as_os_str().as_encoded_bytes()) {
            words.extend(in_name(name).into_iter().map(|span| name[span].to_vec()));
        }
        let words = distinct(words);
        let aliases = aliases(&words);
        // This must run to its end even when time is up, or the result could not be shared.
        (self.is_stopped, self.may_stop) = (false, false);
        let needed = least(words.iter().map(Vec::as_slice).collect(), 1, |kept| {
            let mut aliases = aliases.clone();
            kept.iter().for_each(|word| drop(aliases.remove(word)));
            self.attempt(renamed(&case, &aliases)?, Likeness::Reason)
        })?;
        Ok(needed.into_iter().map(|word| String::from_utf8_lossy(word).into_owned()).collect())
    }
}

/// A different alias for each word. Part of an id or a hash gets one of the same length, so that it stays well formed.
fn aliases(words: &[Vec<u8>]) -> Aliases<'_> {
    let (taken, mut numbers): (HashSet<_>, _) = (words.iter().collect(), 1..);
    let mut alias = |word: &[u8]| {
        let width = word.len();
        let is_hex = width >= 4 && word.iter().all(u8::is_ascii_hexdigit);
        let spelt = |number: u64| if is_hex { format!("{number:0width$}") } else { format!("x{number}") }.into_bytes();
        numbers.by_ref().map(spelt).find(|alias| !taken.contains(alias)).unwrap_or_default()
    };
    words.iter().map(|word| (word.as_slice(), alias(word))).collect()
}

fn renamed(case: &Case, aliases: &Aliases<'_>) -> Result<Case> {
    let replace = |text: &[u8], words: Vec<Span>| {
        json::splice(text, words.into_iter().filter_map(|span| Some((span.clone(), aliases.get(&text[span])?))))
    };
    let path = |path: &std::path::Path| {
        let name = path.as_os_str().as_encoded_bytes();
        OsString::from_vec(replace(name, in_name(name))).into()
    };
    let rename = |part: &Part| {
        let mut part = Part { name: path(&part.name), ..part.clone() };
        if let Layout::Payloads { bundle, is_shard } = &mut part.layout {
            *bundle = path(bundle);
            // A shard holds the id of each payload, which must change as it does in the steps.
            for link in part.records.iter_mut().filter_map(|record| record.link.as_mut()) {
                let words = if *is_shard { in_string(b"raw_payload_id", &link.id) } else { in_name(&link.id) };
                *link = Link::new(replace(&link.id, words), Vec::new());
            }
        }
        part
    };
    Case { parts: case.parts.iter().map(rename).collect() }.edited(|_, _, text| Some(replace(text, in_record(text))))
}

/// The words of a string that are not the formats' own.
fn in_string(key: &[u8], text: &[u8]) -> Vec<Span> {
    if text.len() < 64 && PLAIN_MEMBER.is_match(&[key, b"=", text].concat()) {
        return Vec::new();
    }
    let words = json::atoms(text, false).into_iter().filter(|(_, is_word)| *is_word).map(|(span, _)| span);
    words.filter(|span| !FORMAT_WORDS.contains(&text[span.clone()])).collect()
}

fn in_name(name: &[u8]) -> Vec<Span> {
    in_string(b"", &name[..PAYLOAD_NAME.find(name).map_or(name.len(), |found| found.start())])
}

fn in_record(text: &[u8]) -> Vec<Span> {
    let nodes = json::nodes(text, usize::MAX);
    let mut strings = json::strings(text, nodes.as_deref());
    let keys = nodes.iter().flatten().filter(|node| node.name(text) != log::EMBEDDED);
    strings.extend(keys.filter_map(|node| Some((&[][..], node.key.clone()?))));
    strings.sort_by_key(|(_, span)| span.start);
    let words = |(key, span): (&[u8], Span)| {
        let start = span.start;
        in_string(key, &text[span]).into_iter().map(move |word| start + word.start..start + word.end)
    };
    strings.into_iter().flat_map(words).collect()
}
