//! A compaction that a client has asked summaries for, and whose effect no request has shown yet.

use rollbook_core::Content;
use rollbook_core::event::{Failure, InferenceStatus, ItemKind, Response};

use super::parsed_request::ParsedRequest;

/// A shorter text can turn up in another by chance.
pub(super) const MIN_QUOTE_BYTES: usize = 12;

#[derive(Default)]
pub(super) struct PendingCompaction {
    /// The latest summary. It has no text if the provider keeps it encrypted.
    pub(super) summary: Option<String>,
    /// How many attempts in a row have not completed, and the error of the last.
    pub(super) incomplete_attempts: u32,
    pub(super) error: Option<Failure>,
    /// Whether it is known to have happened, though no request for its summary was recorded.
    pub(super) is_stated: bool,
}

impl PendingCompaction {
    pub(super) fn stated() -> Self {
        Self { summary: Some(String::new()), is_stated: true, ..Self::default() }
    }

    pub(super) fn note_response(&mut self, response: &Response) {
        self.error = response.error.clone();
        if response.status != InferenceStatus::Completed {
            self.incomplete_attempts += 1;
            return;
        }
        self.incomplete_attempts = 0;
        let messages = response.output.iter().filter(|item| matches!(item.kind, ItemKind::Message(_)));
        let texts = messages.filter_map(|item| item.json.bytes()).map(|json| Content::parse(json).text);
        self.summary = Some(texts.collect::<Vec<_>>().join("\n"));
    }

    /// The message among `candidates` of `request` that holds the summary.
    ///
    /// Agents take the model's tags and its notes to itself out of a summary, so only the last long line is looked for.
    pub(super) fn quoted_in(
        &self,
        request: &ParsedRequest<'_>,
        candidates: impl Iterator<Item = usize>,
    ) -> Option<usize> {
        let summary = self.summary.as_deref()?;
        let is_prose = |line: &&str| line.len() >= MIN_QUOTE_BYTES && line.contains(' ');
        let line = summary.split(['\n', '<', '>']).map(str::trim).rfind(is_prose).unwrap_or(summary.trim());
        let mut messages = candidates.filter(|at| matches!(request.items[*at].kind, ItemKind::Message(_)));
        messages.find(|at| !line.is_empty() && request.text(*at).contains(line))
    }
}
