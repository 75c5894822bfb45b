//! Telling when two error messages are one error.
//!
//! A *wording* is a message without its paths, numbers and ids. A *family* is the wordings that name the same well-known
//! condition, or that share most of their words outside quotes. Families are formed without a look at sides or verdicts,
//! so they do not bias a test.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::sync::LazyLock;

use regex::{Regex, RegexSet};

const MASK: &str = "…";
const MAX_WORDING_BYTES: usize = 120;
const MAX_STATED_BYTES: usize = 400;
/// The share of their words that two wordings must have in common.
const MIN_SHARED: f64 = 0.6;
/// Only this many families are found by one word, which keeps the time linear.
const MAX_FAMILIES_OF_WORD: usize = 32;
const FILLERS: [&str; 20] = [
    "a",
    "an",
    "the",
    "to",
    "of",
    "in",
    "on",
    "at",
    "for",
    "with",
    "is",
    "was",
    "be",
    "been",
    "has",
    "please",
    "error",
    "err",
    "fatal",
    "exception",
];
/// Words that unrelated errors have in common.
const COMMON_WORDS: &str = "after and are bash but can cannot code command could detail did does exit expected fail failed \
    failure false file found from got have http invalid line message missing not response result returned status stderr \
    such that this true type unable unexpected unknown value when while you your";
/// Words that begin with this many of the same letters are forms of one word.
const STEM_CHARS: usize = 5;
/// Conditions that programs report in words that have nothing in common.
const CONDITIONS: [&str; 9] = [
    r"timed?[ _-]?out(error|expired|exception)?\b|deadline[ _]?exceeded",
    r"conn(ection)?[ _]?refused|refused (the )?connection|(could ?n.?t|could not|can.?not|can.t|unable to|failed to) connect",
    r"conn(ection)?[ _]?(reset|aborted)|broken ?pipe|socket hang up",
    r"rate[ _-]?limit|too many requests|throttl|\b429\b",
    r"(service|server|backend|upstream|temporarily)[ _]?(is )?unavailable|bad gateway|overloaded|\b50[23]\b",
    r"(permission|access)[ _]?denied|permissionerror|eacces|operation not permitted",
    r"no such file|filenotfound|enoent|file (not found|does not exist)",
    r"out ?of ?memory|memoryerror|enomem|cannot allocate memory",
    r"no space left|enospc|disk (is )?full",
];

/// The line of an output that names its error: the last that sounds like one, or else the last.
pub(super) fn error_line(output: &str) -> Option<&str> {
    static ERROR_WORDS: LazyLock<Regex> = LazyLock::new(|| {
        let words = "error|fatal|panic|exception|denied|refused|not found|no such|cannot|could not|timed out|fail";
        Regex::new(&format!("(?i-u){words}")).expect("the pattern is valid")
    });
    let mut lines = output.lines().map(str::trim).filter(|line| !line.is_empty());
    lines.clone().rfind(|line| ERROR_WORDS.is_match(line)).or(lines.next_back())
}

/// The error that an output plainly states, for a call whose source does not say whether it failed. In a long output,
/// which may be a file or a page that only speaks of errors, it must be the last line or the first.
pub(super) fn stated_error(output: &str) -> Option<String> {
    static STATES_AN_ERROR: LazyLock<Regex> = LazyLock::new(|| {
        let forms = [
            r"^[a-z_.]*(error|exception)[:(]|^\[?(error|fatal)[:\]]",
            r"^(failed to|unable to|could not) |^http(/[0-9.]+)? [45][0-9][0-9]",
            r"timed out|command not found|no such file or|permission denied|connection (refused|reset)|econnrefused",
            r"internal server error|service unavailable|bad gateway|too many requests|rate limit exceeded",
            r#"^\{.*(["']status["']: ?["']error["']|["'](success|ok)["']: ?false)"#,
        ];
        Regex::new(&format!("(?i){}", forms.join("|"))).expect("the pattern is valid")
    });
    let output = output.trim();
    let is_short = |text: &str| text.len() <= MAX_STATED_BYTES;
    let is_error = |line: &&str| is_short(line) && STATES_AN_ERROR.is_match(line);
    let mut lines = output.lines().map(str::trim);
    if !is_short(output) {
        return [lines.next_back(), lines.next()].into_iter().flatten().find(is_error).map(String::from);
    }
    if output.starts_with('{') {
        return Some(lines.collect::<String>()).filter(|line| is_error(&line.as_str()));
    }
    lines.rfind(is_error).map(String::from)
}

/// `line` without what differs from task to task. A word is kept or dropped whole, and never cut.
pub(super) fn wording(line: &str) -> String {
    let is_delimiter = |it: char| it.is_whitespace() || "'\"`()[]{}<>,;:=".contains(it) || it.len_utf8() > 2;
    let mut wording = String::new();
    for piece in line.split_inclusive(is_delimiter) {
        let word = piece.trim_end_matches(is_delimiter).trim_end_matches('.');
        let kept = if varies(word) && !is_http_status(&wording, word) { MASK } else { word };
        if wording.len() + kept.len() > MAX_WORDING_BYTES {
            return wording + MASK;
        }
        wording.extend([kept, &piece[word.len()..]]);
    }
    wording.replace("…:…", MASK)
}

/// Whether `word` is a number that says what the error is.
fn is_http_status(before: &str, word: &str) -> bool {
    let label = before.trim_end_matches([' ', ':', '=', '"', '(']).as_bytes();
    let ends_with = |end: &str| label[label.len().saturating_sub(end.len())..].eq_ignore_ascii_case(end.as_bytes());
    matches!(word.parse::<u16>(), Ok(400..600)) && ["http", "status", "code", "error"].into_iter().any(ends_with)
}

/// Whether `word` is a path, a number or an id, as opposed to a name such as `python3`.
fn varies(word: &str) -> bool {
    let name = word.strip_suffix(|it: char| it.is_ascii_digit()).filter(|name| !name.is_empty()).unwrap_or(word);
    name.contains(|it: char| it.is_ascii_digit() || it == '/')
}

/// The number of the family of each error, given how many runs have it. The commonest wordings found the families.
pub(super) fn families<'a>(errors: &BTreeMap<&'a str, usize>) -> HashMap<&'a str, usize> {
    let mut errors: Vec<_> = errors.iter().collect();
    errors.sort_by_key(|(_, runs)| Reverse(**runs));
    let mut founders = Founders::default();
    let mut family_of = |name: &str| {
        let message = name.split_once(": ").map_or(name, |(_, message)| message);
        condition(message).unwrap_or_else(|| CONDITIONS.len() + founders.family(words(name, message)))
    };
    errors.into_iter().map(|(name, _)| (*name, family_of(name))).collect()
}

/// The number of the well-known condition that `message` names.
fn condition(message: &str) -> Option<usize> {
    static KNOWN: LazyLock<RegexSet> = LazyLock::new(|| {
        RegexSet::new(CONDITIONS.map(|pattern| format!("(?i){pattern}").replace(r"\b", r"(?-u:\b)")))
            .expect("the patterns are valid")
    });
    KNOWN.matches(message).iter().next()
}

/// The tool that gave the error with this `name`.
pub(super) fn tool_of(name: &str) -> &str {
    name.split_once(": ").map_or(name, |(tool, _)| tool)
}

/// Whether two errors of one tool speak of the same thing: a third of the shorter one's rarer words are in the other.
/// That is too little for a family, and counts only beside what the runs show.
pub(super) fn have_one_subject(names: [&str; 2]) -> bool {
    if matches!(names.map(condition), [Some(one), Some(other)] if one != other) {
        return false;
    }
    let [one, other] = names.map(|name| &stems(name) - &stems(tool_of(name)));
    let shared = one.intersection(&other).count();
    shared > 0 && 3 * shared >= one.len().min(other.len())
}

fn stems(text: &str) -> BTreeSet<String> {
    static WORD: LazyLock<Regex> =
        LazyLock::new(|| Regex::new("[A-Z]?[a-z]{2,}|[A-Z]{3,}").expect("the pattern is valid"));
    let is_rare = |word: &String| {
        word.len() > 2 && !FILLERS.contains(&word.as_str()) && !COMMON_WORDS.split(' ').any(|common| common == word)
    };
    let words = WORD.find_iter(text).map(|word| word.as_str().to_ascii_lowercase()).filter(is_rare);
    words.map(|word| word.chars().take(STEM_CHARS).collect()).collect()
}

/// The words that tell one error from another, sorted. A message that has none is known by its whole `name`.
fn words(name: &str, message: &str) -> Vec<String> {
    static QUOTED: LazyLock<Regex> = LazyLock::new(|| {
        // A string that a colon or a brace follows is JSON's, and is the message itself.
        Regex::new(r#"(^|[ (\[=])('[^' ]*'|"[^" ]*"|`[^` ]*`)($|[^:}])"#).expect("the pattern is valid")
    });
    let text = QUOTED.replace_all(message, "$1$3").to_lowercase();
    let all = text.split(|it: char| !it.is_alphanumeric() && it != '_');
    let mut words: Vec<_> = all.filter(|word| !word.is_empty() && !FILLERS.contains(word)).map(String::from).collect();
    words.sort_unstable();
    words.dedup();
    if words.is_empty() { vec![name.to_owned()] } else { words }
}

/// The words of the first wording of each family.
#[derive(Default)]
struct Founders {
    words: Vec<Vec<String>>,
    by_word: HashMap<String, Vec<usize>>,
    known: HashMap<Vec<String>, usize>,
}

impl Founders {
    fn family(&mut self, words: Vec<String>) -> usize {
        if let Some(family) = self.known.get(&words) {
            return *family;
        }
        let family = self.nearest(&words).unwrap_or_else(|| self.found(&words));
        self.known.insert(words, family);
        family
    }

    fn nearest(&self, words: &[String]) -> Option<usize> {
        let mut met: Vec<_> = words.iter().filter_map(|word| self.by_word.get(word)).flatten().copied().collect();
        met.sort_unstable_by_key(|family| Reverse(*family));
        met.dedup();
        let likeness = |family: usize| {
            let theirs = &self.words[family];
            let shared = words.iter().filter(|word| theirs.binary_search(word).is_ok()).count();
            (family, shared as f64 / (words.len() + theirs.len() - shared) as f64)
        };
        let alike = met.into_iter().map(likeness).filter(|(_, shared)| *shared >= MIN_SHARED);
        alike.max_by(|a, b| a.1.total_cmp(&b.1)).map(|(family, _)| family)
    }

    fn found(&mut self, words: &[String]) -> usize {
        let family = self.words.len();
        for word in words {
            let families = self.by_word.entry(word.clone()).or_default();
            families.extend((families.len() < MAX_FAMILIES_OF_WORD).then_some(family));
        }
        self.words.push(words.to_vec());
        family
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn paths_numbers_and_ids_are_no_part_of_a_wording() {
        let line = "python3: flight HAT030 (req_9f2c) is not in /srv/a.db after 2.5s, try 2024-05-13.";
        assert_eq!(wording(line), "python3: flight … (…) is not in … after …, try ….");
        assert_eq!(wording("HTTP 404 from 10.0.0.9:80 for order 404"), "HTTP 404 from … for order …");
        assert!(wording(&"é ".repeat(500)).len() < 130);
    }

    #[test]
    fn an_output_states_an_error_only_in_plain_words() {
        let traceback = format!("Traceback:\n{}KeyError: 'a'\n", "  File a.py\n".repeat(50));
        assert_eq!(stated_error(&traceback).unwrap(), "KeyError: 'a'");
        assert_eq!(stated_error("{\n  \"success\": false\n}").unwrap(), r#"{"success": false}"#);
        for error in ["Connection timed out", "HTTP 500", "ToolException: no", "sh: x: command not found"] {
            assert_eq!(stated_error(error).as_deref(), Some(error));
        }
        let page = format!("Title\n{}End", "Connection refused\n".repeat(50));
        for output in ["", "502", "3 passed, 0 failed", "No errors found", r#"{"error": null, "timeout": 3}"#, &page] {
            assert_eq!(stated_error(output), None);
        }
    }

    #[test]
    fn one_error_in_several_wordings_is_one_family_and_other_errors_are_not() {
        let expected: [&[&str]; 8] = [
            &["sh: ModuleNotFoundError: No module named 'yaml'", "sh: ImportError: No module named 'numpy'"],
            &["db: connect ECONNREFUSED …", "db: Could not connect to server", "sql: [Errno …] Connection refused"],
            &["web: Request timed out after …", "web: TimeoutError", "web: context deadline exceeded"],
            &["crm: user alice not found", "crm: Error: user bob was not found", "crm: User not found"],
            &["crm: flight not found"],
            &["sh: KeyError: 'a'", "sh: KeyError: 'b'"],
            &[r#"api: {"error": "locked"}"#],
            &[r#"api: {"error": "expired"}"#],
        ];
        let found = families(&expected.iter().copied().flatten().map(|name| (*name, 1)).collect());
        for (at, names) in expected.iter().enumerate() {
            assert!(names.iter().all(|name| found[name] == found[names[0]]), "{names:?}");
            assert!(expected[..at].iter().all(|other| found[other[0]] != found[names[0]]), "{names:?}");
        }
    }
}
