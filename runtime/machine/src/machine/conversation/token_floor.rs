//! A count of tokens that a request is sure to reach. A server that reports fewer has cut the request.
//!
//! No tokenizer puts two words into one token, so the words of a request are such a count. Once the server has counted
//! a request, that count plus the words that were added is a much closer one.

use rollbook_core::event::ItemKind;
use rollbook_core::wire::Wire;
use rollbook_core::{Content, Payload};

use crate::Setup;

/// A template may write the same conversation a little shorter from one request to the next.
const MARGIN_TOKENS: u64 = 128;

#[derive(Debug, Clone, Default, PartialEq)]
pub(super) struct TokenFloor {
    /// The words of the system prompt, and of the tools' descriptions.
    prompt_words: u64,
    /// For each piece of the last request, what it and those before it add up to.
    sums: Vec<Sum>,
    /// What the server counted of an earlier request, for as long as later ones extend it.
    counted: Option<Counted>,
}

#[derive(Debug, Clone, Copy, Default, PartialEq)]
struct Sum {
    words: u64,
    /// Templates drop old reasoning, so its words do not count, and a count that included it may shrink.
    reasoning_bytes: u64,
}

#[derive(Debug, Clone, Copy, PartialEq)]
struct Counted {
    pieces: usize,
    sum: Sum,
    tokens: u64,
}

impl TokenFloor {
    pub(super) fn new(setup: &Setup) -> Self {
        let descriptions: u64 = setup.offered().map(|entry| words(&entry.spec.description)).sum();
        Self { prompt_words: words(setup.instructions()) + descriptions, ..Self::default() }
    }

    /// Takes a request, whose first `kept` pieces are those of the one before.
    pub(super) fn sent(&mut self, wire: Wire, pieces: &[Payload], kept: usize) {
        self.counted.take_if(|counted| kept < counted.pieces);
        self.sums.truncate(kept);
        let mut sum = self.sum();
        for piece in &pieces[self.sums.len()..] {
            for item in piece.bytes().map(|piece| wire.items(piece)).unwrap_or_default() {
                match Content::parse(&item) {
                    Content { kind: ItemKind::Reasoning, text, .. } => sum.reasoning_bytes += text.len() as u64,
                    // Arguments are JSON, in which an escape such as `\n` would pass for a word.
                    Content { call: Some(call), .. } => sum.words += call.input.split_whitespace().count() as u64,
                    Content { text, .. } => sum.words += words(&text),
                }
            }
            self.sums.push(sum);
        }
    }

    /// Takes the server's count of the last request. Cuts that each stay within the margin still add up.
    pub(super) fn set_count(&mut self, tokens: u64) {
        self.counted = Some(Counted { pieces: self.sums.len(), sum: self.sum(), tokens: tokens.max(self.expected()) });
    }

    /// The count that the last request is sure to reach.
    pub(super) fn least_tokens(&self) -> u64 {
        self.expected().saturating_sub(MARGIN_TOKENS)
    }

    fn expected(&self) -> u64 {
        let words = self.sum().words;
        let grown =
            |Counted { sum, tokens, .. }| tokens.saturating_sub(sum.reasoning_bytes).saturating_add(words - sum.words);
        self.counted.map_or(0, grown).max(self.prompt_words + words)
    }

    fn sum(&self) -> Sum {
        self.sums.last().copied().unwrap_or_default()
    }
}

/// The runs of letters and digits. An apostrophe may be inside a token, so it does not end a word.
fn words(text: &str) -> u64 {
    let runs =
        text.split(|character: char| character.is_ascii() && !character.is_ascii_alphanumeric() && character != '\'');
    runs.filter(|run| !run.is_empty()).count() as u64
}
