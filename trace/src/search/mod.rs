//! Finding a regular expression in the decoded text of sessions. There is no index.

mod matches;
mod order;
mod prefilter;
mod texts;
mod words;

use std::collections::HashSet;
use std::ops::Range;
use std::sync::LazyLock;

use regex::{Regex, RegexBuilder};

use rollbook_core::short_hash;

pub use self::matches::{Hits, Match};
pub use self::order::MatchOrder;
use self::prefilter::Prefilter;
pub use self::texts::Field;
use self::texts::{Passage, Passages};
use crate::event::Record;
use crate::{SessionFilter, Source, Summary, Trace};

/// How many times a text that is JSON is decoded again.
const MAX_JSON_DEPTH: usize = 4;
/// The codes with which a command colours its output. Whoever saw that output did not see them.
static COLOURS: LazyLock<Regex> = LazyLock::new(|| Regex::new(r"\x1b\[[0-9;]*[mK]").expect("the pattern is valid"));

/// How a pattern is read, and where it is looked for.
#[derive(Debug, Clone, Default)]
#[non_exhaustive]
pub struct SearchOptions {
    /// Whether letter case is ignored.
    pub ignore_case: bool,
    /// Whether the pattern is plain text, and no regular expression.
    pub is_literal: bool,
    /// The kinds of text. If there is none, all are searched.
    pub fields: Vec<Field>,
    /// If there are any, only the calls and results of these tools are searched. Letter case is ignored.
    pub tools: Vec<String>,
    /// The sessions, and the time in which a match must lie.
    pub filter: SessionFilter,
}

/// Why a pattern is no regular expression.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[error("{problem}")]
#[non_exhaustive]
pub struct PatternError {
    /// What is wrong.
    pub problem: String,
    /// The bytes of the pattern that are at fault.
    pub place: Range<usize>,
}

/// A pattern, ready to be looked for in any number of sessions. `^` and `$` match at the ends of each line.
pub struct Search {
    pattern: Regex,
    prefilter: Prefilter,
    options: SearchOptions,
}

impl Search {
    /// Compiles `pattern`.
    ///
    /// # Errors
    /// If it is no regular expression, or too large a one.
    pub fn new(pattern: &str, options: SearchOptions) -> Result<Self, PatternError> {
        let whole = |problem: String| PatternError { problem, place: 0..pattern.len() };
        let at = |problem: String, span: &regex_syntax::ast::Span| PatternError {
            problem,
            place: span.start.offset..span.end.offset,
        };
        let source = if options.is_literal { regex::escape(pattern) } else { pattern.to_owned() };
        let mut parser = regex_syntax::ParserBuilder::new();
        parser.case_insensitive(options.ignore_case).multi_line(true).crlf(true);
        let parsed = parser.build().parse(&source).map_err(|error| match error {
            regex_syntax::Error::Parse(error) => at(error.kind().to_string(), error.span()),
            regex_syntax::Error::Translate(error) => at(error.kind().to_string(), error.span()),
            error => whole(error.to_string()),
        })?;
        let mut builder = RegexBuilder::new(&source);
        builder.case_insensitive(options.ignore_case).multi_line(true).crlf(true);
        let pattern = builder.build().map_err(|error| whole(error.to_string()))?;
        Ok(Self { pattern, prefilter: Prefilter::of(&parsed), options })
    }

    /// False only if `source` has no match. This looks at its bytes, and is far faster than reading it.
    pub fn may_match(&self, source: &Source) -> bool {
        let files = source.foreign_files().filter(|_| source.format().is_some_and(|it| it.stores_text_as_json));
        self.options.filter.may_accept(source) && files.is_none_or(|files| self.prefilter.passes(files))
    }

    /// The matches in a session that has been read.
    pub fn hits(&self, trace: &Trace) -> Hits {
        let mut hits = Hits::default();
        let filter = &self.options.filter;
        if !filter.is_empty() && !filter.accepts(&Summary::of(trace)) {
            return hits;
        }
        let mut passages = Passages::new(trace);
        let mut reported = HashSet::new();
        for record in trace.records() {
            let is_inherited = trace.session().forked_at.is_some_and(|(forked, _)| record.seq < forked);
            for passage in passages.of(record) {
                let is_copy = passage.is_copy || is_inherited;
                let found: Vec<_> =
                    passage.texts.iter().filter_map(|(it, text)| Some((*it, self.find(text, 0)?))).collect();
                // A copy may be of another kind than its original, so this goes by all that matches.
                hits.originals.extend(found.iter().filter(|_| !is_copy).map(|(_, (text, _))| short_hash(text)));
                let Some((field, (text, matched))) = found.into_iter().find(|(it, _)| self.wants(*it, &passage)) else {
                    continue;
                };
                if !filter.accepts_time(record.time) || passage.result_of.is_some_and(|call| !reported.insert(call)) {
                    continue;
                }
                let found = Match { text, matched, tool: passage.tool, inherited: is_copy, ..at(trace, record, field) };
                if is_copy { hits.copies.push((short_hash(&found.text), found)) } else { hits.own.push(found) }
            }
        }
        hits.own.reverse();
        hits.copies.reverse();
        hits
    }

    fn wants(&self, field: Field, passage: &Passage) -> bool {
        let SearchOptions { fields, tools, .. } = &self.options;
        let is_of = |tool: &String| passage.tool.as_ref().is_some_and(|name| name.eq_ignore_ascii_case(tool));
        (fields.is_empty() || fields.contains(&field)) && (tools.is_empty() || tools.iter().any(is_of))
    }

    /// The excerpt of the first match in `text` or, if that is JSON with escapes, in one of its strings.
    fn find(&self, text: &str, depth: usize) -> Option<(String, Range<usize>)> {
        let plain = text.contains('\x1b').then(|| COLOURS.replace_all(text, ""));
        for text in plain.as_deref().into_iter().chain([text]).filter(|text| !text.is_empty()) {
            if let Some(found) = self.pattern.find(text) {
                return Some(matches::excerpt(text, found.range()));
            }
        }
        let values = (depth < MAX_JSON_DEPTH && text.contains('\\')).then(|| texts::values_in(text))??;
        values.iter().find_map(|(_, value)| self.find(value, depth + 1))
    }
}

/// A match in `record` that has no text yet.
fn at(trace: &Trace, record: &Record, field: Field) -> Match {
    let file = record.place.and_then(|place| trace.source_files().get(place.file as usize));
    Match {
        session: trace.session().id.clone(),
        agent: trace.session().agent.clone(),
        event: record.seq,
        file: file.map_or(trace.path(), |file| &file.path).to_owned(),
        line: record.place.map(|place| place.line),
        time: record.time,
        field,
        tool: None,
        text: String::new(),
        matched: 0..0,
        inherited: false,
    }
}
