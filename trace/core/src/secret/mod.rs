//! Finding what looks like a credential, and replacing it.
//!
//! A [`Finder`] judges one text. A [`Masker`] remembers what it has found, so that one value gets one replacement in
//! every text. Both see through JSON escapes. Neither decodes base64 or anything compressed. [`Known`] finds values
//! that are given to it, also where output has wrapped or cut them.
//!
//! ```
//! use rollbook_core::secret::{Finder, Masker};
//!
//! let mut text = b"psql postgres://app:tr0ub4dor-and-3@db/shop".to_vec();
//! assert_eq!(Finder::default().find(&text)[0].kind, "password in a URL");
//! Masker::new(Finder::default()).mask(&mut text);
//! assert_eq!(text, b"psql postgres://app:REDACTED1xxxxxx@db/shop");
//! ```

mod assigned;
mod assignment;
mod copy;
mod escape;
mod known;
mod mask;
mod name;
mod pattern;
mod replacement;
mod search;
mod token;
mod url;
mod value;
mod variable;
mod weight;

use std::cmp::Reverse;
use std::ops::Range;

use regex::bytes::{Captures, Regex, RegexBuilder};

pub use self::escape::Unescaped;
pub use self::known::{Known, Sighting};
pub use self::mask::Masker;
pub use self::variable::in_variable;

/// The kind of whatever a user's own pattern finds. The pattern is not named, since it may spell the secret out.
pub const OWN_PATTERN: &str = "match of your pattern";

/// Finds well-known keys and tokens, private keys, credentials in URLs, headers and assignments, and a user's own
/// patterns.
#[derive(Debug, Clone, Default)]
pub struct Finder {
    own: Vec<Regex>,
}

/// A likely secret.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct Found {
    /// What it looks like, such as `GitHub token`.
    pub kind: &'static str,
    /// Its bytes in the text.
    pub range: Range<usize>,
}

/// A pattern that cannot be used.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct BadPattern(String);

impl Finder {
    /// Also finds the matches of a regular expression or, if it has a group named `secret`, that part of them.
    /// `^` and `$` match at each line.
    ///
    /// # Errors
    /// If `pattern` is not a regular expression.
    pub fn with_pattern(mut self, pattern: &str) -> Result<Self, BadPattern> {
        let built = RegexBuilder::new(pattern).multi_line(true).crlf(true).build();
        // The last line of a syntax error is its reason; those above it repeat the pattern.
        let reason = |error: regex::Error| error.to_string().lines().last().unwrap_or_default().replace("error: ", "");
        if pattern.is_empty() {
            return Err(BadPattern("it is empty".into()));
        }
        self.own.push(built.map_err(|error| BadPattern(reason(error)))?);
        Ok(self)
    }

    /// Whether it has a pattern beside the built-in ones.
    pub fn has_own_patterns(&self) -> bool {
        !self.own.is_empty()
    }

    /// The likely secrets in `text`, in order. One that lies inside another is left out.
    pub fn find(&self, text: &[u8]) -> Vec<Found> {
        let mut found = Vec::new();
        if let Some(plain) = Unescaped::at_any_depth(text) {
            let inner = self.matches(plain.text()).into_iter();
            found.extend(inner.map(|found| Found { range: plain.source_of(found.range), ..found }));
        }
        let taken = RangeSet::new(found.iter().map(|found| found.range.clone()));
        found.extend(self.matches(text).into_iter().filter(|literal| !taken.overlaps(&literal.range)));
        found.sort_by_key(|found| (found.range.start, Reverse(found.range.end)));
        found.dedup_by(|later, earlier| later.range.end <= earlier.range.end);
        found
    }

    /// The text of each likely secret in `text`, in order.
    pub fn find_strings(&self, text: &str) -> Vec<String> {
        self.find(text.as_bytes()).into_iter().filter_map(|found| text.get(found.range)).map(String::from).collect()
    }

    /// Whether all of `text` is a key or token of a well-known shape.
    pub fn is_token(text: &[u8]) -> bool {
        search::is_token(text)
    }

    /// Every match in `text` as it stands. They may overlap.
    fn matches(&self, text: &[u8]) -> Vec<Found> {
        let range = |captures: Captures<'_>| Some(captures.name("secret").or(captures.get(0))?.range());
        let own = self.own.iter().flat_map(|pattern| pattern.captures_iter(text)).filter_map(range);
        let own = own.filter(|range| !range.is_empty()).map(|range| Found { kind: OWN_PATTERN, range });
        search::all(text).into_iter().chain(own).collect()
    }
}

/// Whether the name of a variable, a field or a header suggests that its value may be a credential.
pub fn names_a_credential(name: &[u8]) -> bool {
    name::credential(name).is_some()
}

/// Ranges of a text, in order and joined where they overlap.
struct RangeSet(Vec<Range<usize>>);

impl RangeSet {
    fn new(ranges: impl Iterator<Item = Range<usize>>) -> Self {
        let mut ranges: Vec<_> = ranges.collect();
        ranges.sort_by_key(|range| range.start);
        ranges.dedup_by(|later, earlier| {
            let overlaps = later.start < earlier.end;
            if overlaps {
                earlier.end = earlier.end.max(later.end);
            }
            overlaps
        });
        Self(ranges)
    }

    fn overlaps(&self, range: &Range<usize>) -> bool {
        self.0.get(self.0.partition_point(|taken| taken.end <= range.start)).is_some_and(|it| it.start < range.end)
    }
}
