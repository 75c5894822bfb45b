//! Replacing the words of a session, in its strings and numbers, in its members' names and in the names of its files.
//!
//! A word stays only if it is one of the formats' own, or if the failure goes away without it. Those are reported.

use std::collections::HashSet;
use std::sync::LazyLock;

use regex::bytes::Regex;
use rollbook_core::os;

use super::aliases::{self, Aliases};
use super::case::{Case, Layout, Part};
use super::json::{self, Node, Span};
use super::links::Link;
use super::oracle::MessageMatch;
use super::search::least;
use super::text::distinct;
use super::{Result, Shrinker, log};

static FORMAT_WORDS: LazyLock<HashSet<&[u8]>> =
    LazyLock::new(|| include_str!("words.txt").split_whitespace().map(str::as_bytes).collect());

/// Numbers that tie a session's records together, or name the version of its format.
const STRUCTURE: &str = "as_of attempt base behaviour copy end end_ordinal_exclusive firstKeptEntryIndex format keep \
    ordinal schema_version seq start step_id subagent_history_start_ordinal";
/// Below one of these, a model or a tool chose the names of the members, so they say nothing about their values.
const DATA: &str = "$json arguments details extra input metadata output result toolUseResult";

/// A member, with its name, that holds the version of a format or the number of a payload.
static PLAIN_MEMBER: LazyLock<Regex> = LazyLock::new(|| {
    let members = [r"schema_version=ATIF-v\d\.\d", r"raw_payload_id=raw_payload:\d+", r"path=payloads/\d+\.json"];
    Regex::new(&format!("(?-u)^({})$", members.join("|"))).expect("a valid pattern")
});

static PAYLOAD_NAME: LazyLock<Regex> =
    LazyLock::new(|| Regex::new(r"(?-u)payloads/\d+\.(json|zst)$").expect("a valid pattern"));

impl Shrinker<'_> {
    /// Replaces every word that can be replaced, and returns the others.
    pub(super) fn anonymize(&mut self) -> Result<Vec<String>> {
        let case = self.case.clone();
        let mut words = Vec::new();
        case.visit(|_, text, _| words.extend(in_record(text).into_iter().map(|span| text[span].to_vec())))?;
        for name in case.parts.iter().filter(|_| !case.is_log()).map(|part| part.name.as_os_str().as_encoded_bytes()) {
            words.extend(in_name(name).into_iter().map(|span| name[span].to_vec()));
        }
        let words = distinct(words);
        let aliases = aliases::of(&words);
        // This must run to its end even when time is up, or the result could not be shared.
        self.is_stopped = false;
        self.may_stop = false;
        let needed = least(words.iter().map(Vec::as_slice).collect(), 1, |kept| {
            let mut aliases = aliases.clone();
            kept.iter().for_each(|word| drop(aliases.remove(word)));
            self.attempt(renamed(&case, &aliases)?, MessageMatch::Reason)
        })?;
        Ok(needed.into_iter().map(|word| String::from_utf8_lossy(word).into_owned()).collect())
    }
}

fn renamed(case: &Case, aliases: &Aliases<'_>) -> Result<Case> {
    let replace = |text: &[u8], words: Vec<Span>| {
        json::splice(text, words.into_iter().filter_map(|span| Some((span.clone(), aliases.get(&text[span])?))))
    };
    let path = |path: &std::path::Path| {
        let name = path.as_os_str().as_encoded_bytes();
        os::owned_name_from(replace(name, in_name(name))).into()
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
    if aliases::is_one_word(key, text) {
        return vec![Span { start: 0, end: text.len() }];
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
    let words = |(key, span): (&[u8], Span)| {
        let start = span.start;
        in_string(key, &text[span]).into_iter().map(move |word| start + word.start..start + word.end)
    };
    let mut words: Vec<_> = strings.into_iter().flat_map(words).collect();
    let nodes = nodes.unwrap_or_default();
    words.extend(nodes.iter().filter(|node| is_free_number(text, &nodes, node)).flat_map(|node| digits(text, node)));
    words.sort_by_key(|span| span.start);
    words
}

/// Whether `node` is a number that says something of its own. Only 0, 1 and the numbers of the structure do not.
fn is_free_number(text: &[u8], nodes: &[Node], node: &Node) -> bool {
    if matches!(&text[node.value.clone()], b"0" | b"1") || !matches!(text[node.value.start], b'-' | b'0'..=b'9') {
        return false;
    }
    let is_among = |name: &[u8], list: &str| list.split(' ').any(|listed| listed.as_bytes() == name);
    let outwards = std::iter::successors(Some(node), |node| nodes.get(node.parent?));
    let mut names = outwards.map(|node| node.name(text)).filter(|name| !name.is_empty());
    let name = names.next().unwrap_or_default();
    let is_structure = is_among(name, STRUCTURE)
        || log::OWNERS.iter().any(|owner| owner.as_bytes() == name)
        || (name == b"version" && node.value.len() == 1);
    !is_structure || names.any(|name| is_among(name, DATA))
}

/// The digits of a number before and after its point. An exponent stays.
fn digits(text: &[u8], node: &Node) -> Vec<Span> {
    let start = node.value.start + usize::from(text[node.value.start] == b'-');
    let run =
        |start: usize| start..start + text[start..node.value.end].iter().take_while(|it| it.is_ascii_digit()).count();
    let whole = run(start);
    let fraction = (text.get(whole.end) == Some(&b'.')).then(|| run(whole.end + 1));
    [whole].into_iter().chain(fraction).collect()
}
