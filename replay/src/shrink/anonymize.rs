//! Replacing the words of a session, in its strings and numbers, in its members' names and in the names of its files.
//!
//! A word stays only if it is one of the formats' own, or if the failure goes away without it. Those are reported.

use std::collections::HashSet;
use std::sync::LazyLock;

use regex::bytes::Regex;
use rollbook_core::json::{self, Node};
use rollbook_core::os;
use rollbook_sources::AGENTS;
use rollbook_sources::layout::Vocabulary;

use super::aliases::{self, Aliases};
use super::case::{Case, CaseFile, FileKind, links, log};
use super::oracle::MessageMatch;
use super::search::minimise;
use super::strings::{self, Span};
use super::text::distinct;
use super::{Result, Shrinker};

/// What Rollbook's own log and the providers' APIs add to each agent's vocabulary.
const COMMON: Vocabulary = Vocabulary {
    words: include_str!("words.txt"),
    structural_numbers: &["as_of", "attempt", "base", "behaviour", "copy", "end", "format", "keep", "seq", "start"],
    tool_data: &["$json", "arguments", "details", "extra", "input", "metadata", "output", "result"],
    members: &[],
    file_names: &[],
};

/// A session of one agent can quote another's records, so every vocabulary applies to all.
fn vocabularies() -> impl Iterator<Item = &'static Vocabulary> {
    AGENTS.iter().map(|agent| &agent.layout.vocabulary).chain([&COMMON])
}

fn any_of(prefix: &str, patterns: fn(&Vocabulary) -> &'static [&'static str]) -> Regex {
    let patterns: Vec<_> = vocabularies().flat_map(patterns).copied().collect();
    Regex::new(&format!("(?-u){prefix}({})$", patterns.join("|"))).expect("each pattern is valid")
}

static FORMAT_WORDS: LazyLock<HashSet<&[u8]>> =
    LazyLock::new(|| vocabularies().flat_map(|it| it.words.split_whitespace()).map(str::as_bytes).collect());
static FORMAT_MEMBER: LazyLock<Regex> = LazyLock::new(|| any_of("^", |it| it.members));
static FORMAT_FILE_NAME: LazyLock<Regex> = LazyLock::new(|| any_of("", |it| it.file_names));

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
        let needed = minimise(words.iter().map(Vec::as_slice).collect(), 1, |kept| {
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
        os::name_from(replace(name, in_name(name))).into()
    };
    let rename = |part: &CaseFile| {
        let mut part = CaseFile { name: path(&part.name), ..part.clone() };
        if let FileKind::Payloads { bundle, is_shard } = &mut part.kind {
            *bundle = path(bundle);
            // A shard holds the id of each payload, which must change as it does in the log.
            for link in part.records.iter_mut().filter_map(|record| record.link.as_mut()) {
                let words = match part.layout.payload_files.filter(|_| *is_shard) {
                    Some(files) => in_string(files.id_member().as_bytes(), &link.id),
                    None => in_name(&link.id),
                };
                *link = links::of_payload(replace(&link.id, words));
            }
        }
        part
    };
    Case { parts: case.parts.iter().map(rename).collect() }.edited(|_, _, text| Some(replace(text, in_record(text))))
}

/// The words of a string that are not the formats' own.
fn in_string(key: &[u8], text: &[u8]) -> Vec<Span> {
    if text.len() < 64 && FORMAT_MEMBER.is_match(&[key, b"=", text].concat()) {
        return Vec::new();
    }
    if aliases::is_one_word(key, text) {
        return vec![Span { start: 0, end: text.len() }];
    }
    let words = strings::atoms(text, false).into_iter().filter(|(_, is_word)| *is_word).map(|(span, _)| span);
    words.filter(|span| !FORMAT_WORDS.contains(&text[span.clone()])).collect()
}

fn in_name(name: &[u8]) -> Vec<Span> {
    in_string(b"", &name[..FORMAT_FILE_NAME.find(name).map_or(name.len(), |found| found.start())])
}

fn in_record(text: &[u8]) -> Vec<Span> {
    let nodes = json::nodes(text, usize::MAX);
    let mut strings = strings::in_record(text, nodes.as_deref());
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
    let is_among = |name: &[u8], list: &[&str]| list.iter().any(|listed| listed.as_bytes() == name);
    let outwards = std::iter::successors(Some(node), |node| nodes.get(node.parent?));
    let mut names = outwards.map(|node| node.name(text)).filter(|name| !name.is_empty());
    let name = names.next().unwrap_or_default();
    let is_structure = vocabularies().any(|it| is_among(name, it.structural_numbers))
        || is_among(name, &log::OWNERS)
        || (name == b"version" && node.value.len() == 1);
    !is_structure || names.any(|name| vocabularies().any(|it| is_among(name, it.tool_data)))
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
