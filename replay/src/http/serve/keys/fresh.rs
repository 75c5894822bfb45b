//! Masking the clock and the agent's own session id, so that a live text gets the key of the recorded one.
//!
//! A recorded text has a mask wherever its run's clock or id stood. A live text becomes the recorded one that it fits:
//! each of its dates is either written as recorded, or is read from the clock in both runs. So a fixed date stays equal
//! to itself, even on the day of the recording or of the replay.

use std::borrow::Cow;
use std::collections::{HashMap, HashSet};

use axum::http::HeaderMap;
use rollbook_trace::{Timestamp, Trace};

use super::{Key, Side, hash};
use crate::diff::Normalisers;
use crate::diff::normalise::built_in::{ID_FIELDS, ID_MASK};
use crate::diff::normalise::token::{self, Name, Token, TokenKind};
use crate::diff::normalise::{Author, Fresh};
use crate::http::request::Members;

/// A date or a time as it was written, with its mask if it is fresh.
struct Written {
    text: String,
    mask: Option<Cow<'static, str>>,
}

#[derive(Default)]
pub(super) struct FreshMasks {
    pub(super) recorded: Fresh,
    live: Fresh,
    /// When the previous request and the current one arrived.
    arrivals: [Option<Timestamp>; 2],
    /// The hashes of the recorded texts that have dates.
    recorded_texts: HashSet<Key>,
    /// The dates of those texts, by the hash of each text without them.
    recorded_dates: HashMap<Key, Vec<Vec<Written>>>,
}

impl FreshMasks {
    pub(super) fn new(trace: &Trace) -> Self {
        Self { recorded: Fresh::of(trace), ..Self::default() }
    }

    /// Notes that a live request has arrived, and what it calls its session.
    pub(super) fn note_request(&mut self, headers: &HeaderMap, request: Option<&Members<'_>>) {
        let now = Timestamp::now();
        self.arrivals = [self.arrivals[1], Some(now)];
        self.live.advance(now);
        let headers = headers.iter().filter_map(|(name, value)| Some((name.as_str(), value.to_str().ok()?)));
        let members = ID_FIELDS.iter().filter_map(|name| Some((*name, request?.get(name)?)));
        headers.chain(members).for_each(|(name, value)| self.live.note_own_ids(name, value));
        // A text that is as recorded is never masked again, yet it may say what day it is, and so which days it is not.
        if let Some(request) = request.filter(|_| self.arrivals[0].is_none()) {
            let opening =
                ["instructions", "system", "systemInstruction"].into_iter().filter_map(|name| request.get(name));
            for mut value in opening.chain(request.pieces()).filter_map(|json| serde_json::from_str(json).ok()) {
                token::edit_strings(&mut value, &mut |text| {
                    self.live.note(text, Author::Prompt, None);
                    text.into()
                });
            }
        }
    }

    pub(super) fn mask<'t>(&mut self, normalisers: &Normalisers, text: &'t str, side: Side) -> Cow<'t, str> {
        let mut tokens = normalisers.tokens(text);
        tokens.retain(|token| match token.kind {
            TokenKind::Id(id) => self.is_own_id(id),
            TokenKind::Name(name) => self.is_made_for_prompt(name),
            TokenKind::Moment(_) => true,
        });
        if tokens.is_empty() {
            return text.into();
        }
        let ranges = || tokens.iter().map(|token| token.range.clone());
        let skeleton = hash(token::replace(text, ranges().map(|range| (range, "\0"))).as_bytes());
        let whole = hash(text.as_bytes());
        if side == Side::Recorded && self.recorded_texts.insert(whole) {
            self.recorded_dates.entry(skeleton).or_default().push(written(&self.recorded, text, &tokens));
        }
        if self.recorded_texts.contains(&whole) {
            return token::replace(
                text,
                ranges().zip(written(&self.recorded, text, &tokens).iter().map(Written::shown)),
            );
        }
        self.live.note(text, Author::Prompt, self.arrivals[0]);
        let live = written(&self.live, text, &tokens);
        let fits = |recorded: &&Vec<Written>| recorded.iter().zip(&live).all(|(recorded, live)| recorded.fits(live));
        if let Some(recorded) = self.recorded_dates.get(&skeleton).into_iter().flatten().find(fits) {
            return token::replace(text, ranges().zip(recorded.iter().map(Written::shown)));
        }
        // The text differs. Masking it as either run would keeps its dates from being shown as the difference.
        let as_recorded = written(&self.recorded, text, &tokens);
        let shown =
            live.iter().zip(&as_recorded).map(|(live, old)| if old.mask.is_some() { old } else { live }.shown());
        token::replace(text, ranges().zip(shown))
    }

    /// Whether the client made `name` up for its prompt. One that a result hands out is mapped, and so is not masked.
    fn is_made_for_prompt(&self, name: Name) -> bool {
        let is_handed_out = self.recorded.first_author(name.id).is_some_and(|author| author != Author::Prompt);
        name.kind.is_fresh_in_prompts && name.is_labelled && !is_handed_out
    }

    /// Whether `id` is either run's own. A sub-agent's, which a result hands out, is mapped like any other.
    fn is_own_id(&self, id: u128) -> bool {
        match self.recorded.first_author(id) {
            // An agent adds the path of its transcript to the model's summary.
            Some(Author::Prompt | Author::Model) => self.recorded.is_own(id),
            Some(Author::Tool) => self.recorded.is_session(id),
            None => self.live.is_own(id),
        }
    }
}

fn written(fresh: &Fresh, text: &str, tokens: &[Token]) -> Vec<Written> {
    let written = |token: &Token| {
        let mask = match token.kind {
            TokenKind::Id(_) => Some(ID_MASK.into()),
            TokenKind::Name(name) => Some(name.kind.mask.into()),
            TokenKind::Moment(_) => fresh.mask(text, token),
        };
        Written { text: text[token.range.clone()].to_owned(), mask }
    };
    tokens.iter().map(written).collect()
}

impl Written {
    fn shown(&self) -> &str {
        self.mask.as_deref().unwrap_or(&self.text)
    }

    fn fits(&self, live: &Self) -> bool {
        self.text == live.text || (self.mask.is_some() && self.mask == live.mask)
    }
}
