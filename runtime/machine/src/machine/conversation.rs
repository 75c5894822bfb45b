//! A thread's context, and its projection into requests.
//!
//! Each item is encoded once. A request is the last one's pieces, less any at the end that new items can change,
//! plus new pieces, so a step costs time for what it adds and the provider's cached prefix stays whole.

use std::borrow::Cow;
use std::collections::BTreeMap;
use std::ops::Range;

use rollbook_core::event::{Item, ItemKind, Origin, Usage};
use rollbook_core::wire::{Request, Run, Wire};
use rollbook_core::{CallId, IMAGE_TOKENS, InferenceId, Payload, ToolCall, build, estimate_tokens};

use super::preamble;
use crate::payload::{bytes, content};
use crate::{Outgoing, Settings};

#[derive(Debug, Clone, Default, PartialEq)]
pub(super) struct Conversation {
    items: Vec<Item>,
    /// For each item, its position among all that the thread ever had, and its estimated size.
    facts: Vec<ItemFacts>,
    added: u32,
    /// For each topic of the preamble, the latest item on it and that item's position.
    preamble_topics: BTreeMap<String, (u32, Payload)>,
    /// The provider's last count of the context, if the context has only grown since.
    counted: Option<u64>,
    /// The estimated size of the items that the count does not cover.
    uncounted: u64,
    last: Option<SentRequest>,
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub(super) struct ItemFacts {
    pub(super) position: u32,
    pub(super) tokens: u64,
}

#[derive(Debug, Clone, PartialEq)]
struct SentRequest {
    inference: InferenceId,
    pieces: Vec<Payload>,
    /// How many items the request carried, or `None` if the context or the settings have since been replaced.
    items: Option<usize>,
}

impl Conversation {
    /// How many items were ever added, which is the position of the next.
    pub(super) fn added(&self) -> u32 {
        self.added
    }

    pub(super) fn entries(&self) -> impl DoubleEndedIterator<Item = (&Item, ItemFacts)> + Clone {
        self.items.iter().zip(self.facts.iter().copied())
    }

    pub(super) fn push(&mut self, item: Item) {
        let facts = ItemFacts { position: self.added, tokens: tokens_of(&item) };
        if let Some(topic) = preamble::topic(&item) {
            self.preamble_topics.insert(topic, (facts.position, item.json.clone()));
        }
        self.added += 1;
        self.uncounted += facts.tokens;
        self.items.push(item);
        self.facts.push(facts);
    }

    /// The context becomes the items at the positions in `keep`, then `summary`.
    pub(super) fn replace(&mut self, keep: &[Range<u32>], summary: &[Item]) {
        let mut old: BTreeMap<_, _> =
            self.entries().map(|(item, facts)| (facts.position, (item.clone(), facts))).collect();
        let mut kept = Vec::new();
        for range in keep.iter().filter(|range| range.start < range.end) {
            kept.extend(old.extract_if(range.clone(), |_, _| true).map(|(_, entry)| entry));
        }
        (self.items, self.facts) = kept.into_iter().unzip();
        self.preamble_topics.retain(|_, (position, _)| !old.contains_key(position));
        self.counted = None;
        self.uncounted = self.facts.iter().map(|facts| facts.tokens).sum();
        self.reconfigured();
        summary.iter().for_each(|item| self.push(item.clone()));
    }

    /// Makes the next request be encoded from scratch, since it may not extend the last one.
    pub(super) fn reconfigured(&mut self) {
        self.last.iter_mut().for_each(|last| last.items = None);
    }

    /// Whether `item` is already the latest preamble item on its topic.
    pub(super) fn has_preamble_item(&self, item: &Item) -> bool {
        self.preamble_topics.values().any(|(_, json)| *json == item.json)
    }

    /// The positions of the preamble's latest items, by topic.
    pub(super) fn preamble_topics(&self) -> impl Iterator<Item = (&str, u32)> {
        self.preamble_topics.iter().map(|(topic, (position, _))| (topic.as_str(), *position))
    }

    /// Whether there is any earlier work that a compaction could replace, or has.
    pub(super) fn has_history(&self) -> bool {
        self.items.iter().any(|item| matches!(item.origin, Origin::Model(_) | Origin::Summary | Origin::Carried))
    }

    /// Takes the provider's token count of the context, which includes the response that has just been added.
    pub(super) fn set_token_count(&mut self, usage: Option<Usage>) {
        if let Some(usage) = usage.filter(|usage| usage.input > 0) {
            self.counted = Some(usage.total());
            self.uncounted = 0;
        }
    }

    /// About how many tokens the next request would have, if it started with `head`.
    pub(super) fn tokens(&self, head: &Payload) -> u64 {
        self.counted.unwrap_or_else(|| estimate_tokens(head.len())).saturating_add(self.uncounted)
    }

    /// The request that carries the whole context.
    pub(super) fn request(&self, settings: &Settings, envelope: &(Payload, Payload)) -> Request {
        let Some(SentRequest { pieces, items: Some(sent), .. }) = &self.last else {
            return self.request_for(&self.items, settings, envelope);
        };
        let restart = settings.wire_api.restart(&self.items[..*sent]);
        let kept = pieces.len().saturating_sub(encode(&self.items[restart..*sent], settings).len());
        self.assemble(kept, encode(&self.items[restart..], settings), settings.wire_api, envelope)
    }

    /// A request that carries just these items, encoded from scratch.
    pub(super) fn request_for(&self, items: &[Item], settings: &Settings, envelope: &(Payload, Payload)) -> Request {
        self.assemble(0, encode(items, settings), settings.wire_api, envelope)
    }

    fn assemble(&self, kept: usize, rest: Vec<Payload>, wire: Wire, (head, tail): &(Payload, Payload)) -> Request {
        let pieces = Run::between(self.last.as_ref().map_or(&[], |last| &last.pieces), kept, rest);
        let base = self.last.as_ref().map(|last| last.inference);
        Request::new(wire, (head.clone(), tail.clone()), base, pieces)
    }

    /// Records that `request` was sent. If it did not carry the `whole` context, the next one is encoded from scratch.
    pub(super) fn sent(&mut self, inference: InferenceId, request: &Request, whole: bool) -> Result<(), String> {
        let base = self.last.take().filter(|last| Some(last.inference) == request.base);
        let mut pieces = base.map(|base| base.pieces).unwrap_or_default();
        request.apply(&mut pieces).ok_or("its request copies pieces that the last one does not have")?;
        self.last = Some(SentRequest { inference, pieces, items: whole.then_some(self.items.len()) });
        Ok(())
    }

    /// The bytes of `request`, which is the one that was sent last.
    pub(super) fn outgoing(&self, wire: Wire, request: &Request, agent: Option<&str>) -> Outgoing {
        let loaded = |payload: &Payload| payload.bytes().cloned().unwrap_or_default();
        let pieces = self.last.iter().flat_map(|last| &last.pieces).map(loaded).collect();
        let agent = agent.map(str::to_owned);
        Outgoing { wire, agent, head: loaded(&request.head), pieces, kept: request.kept(), tail: loaded(&request.tail) }
    }
}

fn has_image(item: &Item) -> bool {
    matches!(item.kind, ItemKind::Message(_) | ItemKind::Result(_))
        && memchr::memmem::find(bytes(&item.json), br#""type":"input_image""#).is_some()
}

fn tokens_of(item: &Item) -> u64 {
    if !has_image(item) {
        return estimate_tokens(item.json.len());
    }
    let content = content(item);
    estimate_tokens(content.text.len() as u64) + IMAGE_TOKENS * content.images.len() as u64
}

fn encode(items: &[Item], settings: &Settings) -> Vec<Payload> {
    let mut items = Cow::Borrowed(items);
    if !settings.model_takes_images && items.iter().any(has_image) {
        items.to_mut().iter_mut().filter(|item| has_image(item)).for_each(|item| *item = without_images(item));
    }
    settings.wire_api.encode(&items)
}

fn without_images(item: &Item) -> Item {
    let content = content(item);
    let text = format!("{}\n[{} image(s) left out: this model takes no images]", content.text, content.images.len());
    match &item.kind {
        ItemKind::Result(call_id) => {
            let result = Item::result(CallId::default(), &ToolCall::new(call_id, "", ""), &text, &[]);
            build!(Item { origin: item.origin, ..result })
        }
        ItemKind::Message(role) => Item::message(*role, item.origin, &text, &[]),
        _ => item.clone(),
    }
}
