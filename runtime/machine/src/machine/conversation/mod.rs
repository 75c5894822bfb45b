//! A thread's context, and its projection into requests.
//!
//! Each item is encoded once. A request is the last one's pieces, less any at the end that new items can change,
//! plus new pieces, so a step costs time for what it adds and the provider's cached prefix stays whole.

mod entry;
mod images;
mod projection;
mod token_floor;

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;
use std::sync::Arc;

use bytes::Bytes;
use rollbook_core::event::{Item, ItemKind, Origin, Usage};
use rollbook_core::wire::{Request, Run, Wire, with_reasoning_content, with_thought_signature};
use rollbook_core::{InferenceId, Payload, estimate_tokens};

use self::entry::{Entry, ItemFacts};
use self::projection::Target;
use self::token_floor::TokenFloor;
use super::preamble;
use crate::{Behaviour, Outgoing, Setup};

#[derive(Debug, Clone, Default, PartialEq)]
pub(super) struct Conversation {
    entries: Vec<Entry>,
    added: u32,
    /// The index of the first entry that the model has not seen.
    unseen: usize,
    call_ids: BTreeSet<String>,
    /// For each topic of the preamble, the latest item on it and that item's position.
    preamble_topics: BTreeMap<String, (u32, Payload)>,
    /// The provider's last count of the context, if the context has only grown since.
    counted: Option<u64>,
    /// The estimated size of the items that the count does not cover.
    uncounted: u64,
    /// `None` until the thread has its first settings.
    target: Option<Target>,
    /// What the target is sent of the entries.
    projected: Vec<Item>,
    /// How many images have been left out that the user has not been told of.
    pub(super) unreported_images: usize,
    /// It is kept only for a provider that may cut requests.
    floor: Option<TokenFloor>,
    last: Option<SentRequest>,
}

#[derive(Debug, Clone, PartialEq)]
struct SentRequest {
    inference: InferenceId,
    pieces: Vec<Payload>,
    /// The same pieces as a provider gets them. It is copied only if the provider still holds it at the next request.
    bytes: Arc<Vec<Bytes>>,
    /// How many projected items the request carried, or `None` if the context or the settings have since been replaced.
    items: Option<usize>,
}

impl Conversation {
    /// How many items were ever added, which is the position of the next.
    pub(super) fn added(&self) -> u32 {
        self.added
    }

    pub(super) fn entries(&self) -> impl DoubleEndedIterator<Item = (&Item, ItemFacts)> + Clone {
        self.entries.iter().map(|entry| (&entry.item, entry.facts))
    }

    pub(super) fn push(&mut self, item: Item) {
        self.push_entry(Entry::new(item, self.added));
    }

    /// Adds the result of a call that failed.
    pub(super) fn push_failure(&mut self, result: Item) {
        self.push_entry(Entry { has_failed: true, ..Entry::new(result, self.added) });
    }

    /// Adds the output of a completed response, with the provider's count of the context that includes it.
    pub(super) fn push_response(&mut self, output: &[Item], usage: Option<Usage>) {
        let last_other = output.iter().rposition(|item| item.kind != ItemKind::Reasoning);
        for (at, item) in output.iter().enumerate() {
            self.push_entry(Entry { leads_nowhere: Some(at) > last_other, ..Entry::new(item.clone(), self.added) });
        }
        self.unseen = self.entries.len();
        if let Some(usage) = usage.filter(|usage| usage.input > 0) {
            self.counted = Some(usage.total());
            self.uncounted = 0;
            self.floor.iter_mut().for_each(|floor| floor.set_count(usage.input));
        }
    }

    fn push_entry(&mut self, mut entry: Entry) {
        if let Some(topic) = preamble::topic(&entry.item) {
            self.preamble_topics.insert(topic, (self.added, entry.item.json.clone()));
        }
        self.note_author(&mut entry);
        self.added += 1;
        self.uncounted += entry.facts.tokens;
        self.projected.extend(self.target.as_ref().and_then(|target| target.project(&entry, false)));
        let has_images = !entry.images.is_empty();
        self.entries.push(entry);
        if has_images {
            self.leave_out_images(images::fit);
        }
    }

    /// A result goes by its call, since the provider may have changed between the two.
    fn note_author(&mut self, entry: &mut Entry) {
        if let (Origin::Model(_), _) | (Origin::Summary, ItemKind::Other(_)) = (entry.item.origin, &entry.item.kind) {
            entry.author = self.target.as_ref().map(|target| target.author.clone());
        }
        match &entry.item.kind {
            ItemKind::Call(id) => entry.repeated_at = (!self.call_ids.insert(id.clone())).then_some(self.added),
            ItemKind::Result(id) => {
                let is_its_call = |other: &&Entry| matches!(&other.item.kind, ItemKind::Call(own) if own == id);
                if let Some(call) = self.entries.iter().rfind(is_its_call) {
                    entry.author.clone_from(&call.author);
                    entry.repeated_at = call.repeated_at;
                }
            }
            _ => {}
        }
    }

    /// The context becomes the items at the positions in `keep`, then `summary`. No call is among those that are kept.
    pub(super) fn replace(&mut self, keep: &[Range<u32>], summary: &[Item]) {
        let mut old: BTreeMap<_, _> = self.entries.drain(..).map(|entry| (entry.facts.position, entry)).collect();
        for range in keep.iter().filter(|range| range.start < range.end) {
            self.entries.extend(old.extract_if(range.clone(), |_, _| true).map(|(_, entry)| entry));
        }
        self.preamble_topics.retain(|_, (position, _)| !old.contains_key(position));
        self.unseen = self.entries.len();
        self.call_ids.clear();
        self.counted = None;
        self.uncounted = self.entries.iter().map(|entry| entry.facts.tokens).sum();
        self.project_again();
        summary.iter().for_each(|item| self.push(item.clone()));
    }

    /// Takes new settings. The next request is encoded from scratch, since it may not extend the last one.
    pub(super) fn configure(&mut self, setup: &Setup) {
        let settings = &setup.settings;
        // On Chat Completions, Ollama is known by its answers too.
        let may_cut = settings.cuts_long_requests || settings.wire_api == Wire::Chat;
        self.floor = (may_cut && setup.behaviour >= Behaviour::V2).then(|| TokenFloor::new(setup));
        self.target = Some(Target::of(setup));
        if !self.leave_out_images(images::fit) {
            self.project_again();
        }
    }

    fn project_again(&mut self) {
        self.projected = self.project_where(|_, _| true);
        self.last.iter_mut().for_each(|last| last.items = None);
    }

    /// What the provider is sent of the entries for which `stays` holds, given each one's item and position.
    pub(super) fn project_where(&self, stays: impl Fn(&Item, u32) -> bool) -> Vec<Item> {
        let Some(target) = &self.target else { return Vec::new() };
        let mut is_trimmed = false;
        let project = |entry: &Entry| {
            let stays = stays(&entry.item, entry.facts.position);
            is_trimmed |= !stays;
            stays.then(|| target.project(entry, is_trimmed))?
        };
        self.entries.iter().filter_map(project).collect()
    }

    /// Leaves out the older half of the images. False if there was none.
    pub(super) fn halve_images(&mut self) -> bool {
        self.leave_out_images(|entries, _| images::halve(entries))
    }

    /// Leaves out the images that a provider may have refused.
    pub(super) fn withdraw_images(&mut self) {
        self.leave_out_images(images::withdraw);
    }

    fn leave_out_images(&mut self, choose: fn(&mut [Entry], usize) -> usize) -> bool {
        let applies = self.target.as_ref().is_some_and(|it| it.behaviour >= Behaviour::V2 && it.takes_images);
        let count = if applies { choose(&mut self.entries, self.unseen) } else { 0 };
        if count > 0 {
            self.unreported_images += count;
            self.project_again();
        }
        count > 0
    }

    /// Stops sending the provider's output back as its own, since it has refused some. A remote compaction is the only
    /// record of what it replaced, so it goes last. False if nothing was left to give up.
    pub(super) fn disown_output(&mut self) -> bool {
        let Some(target) = self.target.clone() else { return false };
        let sent = self.projected.clone();
        for is_summary in [false, true] {
            let is_due =
                |entry: &&mut Entry| target.wrote(entry) && (entry.item.origin == Origin::Summary) == is_summary;
            self.entries.iter_mut().filter(is_due).for_each(|entry| entry.author = None);
            self.project_again();
            if self.projected != sent {
                return true;
            }
        }
        false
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
        self.entries().any(|(item, _)| matches!(item.origin, Origin::Model(_) | Origin::Summary | Origin::Carried))
    }

    /// A count of tokens that the last request is sure to reach, or 0.
    pub(super) fn least_tokens(&self) -> u64 {
        self.floor.as_ref().map_or(0, TokenFloor::least_tokens)
    }

    /// About how many tokens the next request would have, if it started with `head`.
    pub(super) fn tokens(&self, head: &Payload) -> u64 {
        self.counted.unwrap_or_else(|| estimate_tokens(head.len())).saturating_add(self.uncounted)
    }

    /// The request that carries the whole context.
    pub(super) fn request(&self, setup: &Setup, envelope: &(Payload, Payload)) -> Request {
        let items = &self.projected;
        let Some(SentRequest { pieces, items: Some(sent), .. }) = &self.last else {
            return self.request_for(items, setup, envelope);
        };
        let wire = setup.settings.wire_api;
        let restart = wire.restart_as(setup.behaviour.revision(), &items[..*sent]);
        let kept = pieces.len().saturating_sub(encode(&items[restart..*sent], setup).len());
        self.assemble(kept, encode(&items[restart..], setup), wire, envelope)
    }

    /// A request that carries just these items, which need no projection, encoded from scratch.
    pub(super) fn request_for(&self, items: &[Item], setup: &Setup, envelope: &(Payload, Payload)) -> Request {
        self.assemble(0, encode(items, setup), setup.settings.wire_api, envelope)
    }

    fn assemble(&self, kept: usize, rest: Vec<Payload>, wire: Wire, (head, tail): &(Payload, Payload)) -> Request {
        let pieces = Run::between(self.last.as_ref().map_or(&[], |last| &last.pieces), kept, rest);
        let base = self.last.as_ref().map(|last| last.inference);
        Request::new(wire, (head.clone(), tail.clone()), base, pieces)
    }

    /// Records that `request` was sent. If it did not carry the `whole` context, the next one is encoded from scratch.
    pub(super) fn sent(&mut self, inference: InferenceId, request: &Request, whole: bool) -> Result<(), String> {
        let base = self.last.take().filter(|last| Some(last.inference) == request.base);
        let (mut pieces, mut bytes) = base.map(|base| (base.pieces, base.bytes)).unwrap_or_default();
        let kept = request.apply(&mut pieces).ok_or("its request copies pieces that the last one does not have")?;
        if let Some((floor, wire)) = self.floor.as_mut().zip(request.wire) {
            floor.sent(wire, &pieces, kept);
        }
        Arc::make_mut(&mut bytes).splice(kept.., pieces[kept..].iter().map(loaded));
        self.last = Some(SentRequest { inference, pieces, bytes, items: whole.then_some(self.projected.len()) });
        Ok(())
    }

    /// The bytes of `request`, which is the one that was sent last.
    pub(super) fn outgoing(&self, wire: Wire, request: &Request, agent: Option<&str>) -> Outgoing {
        let pieces = self.last.as_ref().map(|last| Arc::clone(&last.bytes)).unwrap_or_default();
        let agent = agent.map(str::to_owned);
        Outgoing { wire, agent, head: loaded(&request.head), pieces, kept: request.kept(), tail: loaded(&request.tail) }
    }
}

fn loaded(payload: &Payload) -> Bytes {
    payload.bytes().cloned().unwrap_or_default()
}

fn encode(items: &[Item], setup: &Setup) -> Vec<Payload> {
    let settings = &setup.settings;
    let mut pieces = settings.wire_api.encode_as(setup.behaviour.revision(), items);
    let takes_placeholders = settings.wire_api == Wire::Chat && setup.behaviour >= Behaviour::V2;
    if takes_placeholders && settings.needs_thought_signatures {
        pieces = pieces.into_iter().map(with_thought_signature).collect();
    }
    if takes_placeholders && settings.needs_reasoning_content {
        pieces = pieces.into_iter().map(with_reasoning_content).collect();
    }
    pieces
}
