//! What the provider of an agent that can resume refuses, beyond what every provider does.
//!
//! Which provider a session talks to, and which items it still carries, is known only at its end. So each suspect item
//! is noted as it passes, and judged then.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use rollbook_core::fault::Fault;
use rollbook_core::image::{MANY_IMAGES, MAX_IMAGES};
use rollbook_core::json::Object;
use rollbook_core::wire::refusal::{MAX_BODY_BYTES, Vendor};
use rollbook_sources::resume::Resumer;

use super::items::{Items, Part};
use crate::event::{CallStatus, FailureKind, InferenceStatus, ItemKind, Origin, Role, Settings};
use crate::{Entry, Inference, Seq, Session, Thread};

/// What a request needs beside its conversation, and the room for the next prompt.
const HEADROOM_BYTES: u64 = 1 << 20;

/// A fault of the item at `position`.
#[derive(Clone)]
pub(super) struct Suspect {
    pub(super) fault: Fault,
    pub(super) position: usize,
    /// The event from which on it has been a fault.
    pub(super) since: Seq,
    /// For a server tool: the call's id, and the position of the other half.
    pub(super) server_tool: Option<(String, Option<usize>)>,
    /// The items that must be mended along with it.
    pub(super) others: Vec<usize>,
    /// The settings of the request that it answered.
    writer: Option<Arc<Settings>>,
}

impl Suspect {
    fn new(fault: Fault, position: usize, since: Seq) -> Self {
        Self { fault, position, since, server_tool: None, others: Vec::new(), writer: None }
    }
}

struct Images {
    position: usize,
    count: usize,
    has_large: bool,
}

/// What has been seen of one thread.
#[derive(Default)]
pub(super) struct ProviderNotes {
    suspects: Vec<Suspect>,
    images: Vec<Images>,
    /// For each item that has an id of its own, the hash of that id and the item's position.
    item_ids: Vec<(u64, usize)>,
    server_tools: ServerTools,
    /// The latest request that succeeded, with its number.
    pub(super) success: Option<(Seq, u32)>,
    /// The latest request that the provider judged and refused, with its words.
    refusal: Option<(Seq, String)>,
}

impl ProviderNotes {
    pub(super) fn see_request(&mut self, request: &Inference) {
        let seq = request.id.0;
        if request.status == InferenceStatus::Completed {
            self.success = self.success.max(Some((seq, request.number)));
        }
        let refusal = request.error.as_ref().filter(|error| {
            error.kind == FailureKind::BadRequest
                || [Fault::TooManyImages, Fault::RefusedReasoning].iter().any(|it| it.is_named_in(&error.message))
        });
        if let Some(error) = refusal.filter(|_| self.refusal.as_ref().is_none_or(|(latest, _)| *latest < seq)) {
            self.refusal = Some((seq, error.message.clone()));
        }
    }

    /// The refusal that no later request has got past.
    pub(super) fn refusal(&self) -> Option<(Seq, &str)> {
        let (seq, words) = self.refusal.as_ref()?;
        self.success.is_none_or(|(success, _)| success < *seq).then_some((*seq, words))
    }

    /// Notes an item whose bytes in the file are `stored`.
    pub(super) fn see_item(
        &mut self,
        resumer: &Resumer,
        session: &Session,
        position: usize,
        entry: &Entry,
        stored: &[u8],
    ) {
        let Entry { seq, item, .. } = entry;
        let Some(span) = item.json.span() else { return };
        let (writer, has_failed) = match item.origin {
            Origin::Model(request) => (session.inferences.get(&request).map(|it| &it.settings), false),
            Origin::Tool(call) => (None, session.calls.get(&call).is_some_and(|it| it.status == CallStatus::Failed)),
            _ => (None, false),
        };
        let found = resumer.inspect(&item.kind, span.view, stored, has_failed);
        self.item_ids.extend(found.item_id.as_deref().map(|id| (hash(id), position)));
        if found.images > 0 {
            self.images.push(Images { position, count: found.images, has_large: found.has_large_image });
        }
        let suspect = |fault| Suspect { writer: writer.cloned(), ..Suspect::new(fault, position, *seq) };
        let object = || Object::parse(stored).unwrap_or_default();
        match &item.kind {
            ItemKind::Other(kind) if kind.ends_with("_tool_use") => {
                let id = object().string("id").unwrap_or_default();
                let foreign = found.faults.contains(&Fault::ForeignServerId).then_some(self.suspects.len());
                let server_tool = Some((id.clone(), None));
                self.suspects.extend(foreign.map(|_| Suspect { server_tool, ..suspect(Fault::ForeignServerId) }));
                self.server_tools.open.insert(id, ServerCall { position, offset: span.offset, foreign });
                return;
            }
            ItemKind::Other(kind) if kind.ends_with("_tool_result") => {
                let id = object().string("tool_use_id").unwrap_or_default();
                self.see_server_result(id, span.offset, suspect(Fault::SplitServerTool));
            }
            ItemKind::Message(Role::User) => self.suspects.extend(self.server_tools.see_message(position, span.offset)),
            ItemKind::Result(_) => self.server_tools.last_result = Some(position),
            _ => {}
        }
        self.suspects.extend(found.faults.into_iter().map(suspect));
    }

    /// `split` is the suspect that the result is if a message parts it from its call.
    fn see_server_result(&mut self, id: String, offset: u64, split: Suspect) {
        let tools = &mut self.server_tools;
        let Some(call) = tools.open.remove(&id) else {
            return self.suspects.push(Suspect { fault: Fault::StrayResult, server_tool: Some((id, None)), ..split });
        };
        if let Some(foreign) = call.foreign {
            self.suspects[foreign].server_tool = Some((id.clone(), Some(split.position)));
        }
        let split = Suspect { server_tool: Some((id, Some(call.position))), ..split };
        // Where the model also called the agent's tools, the server's result may wait for the next reply.
        if tools.last_message > Some(call.position) && tools.last_result < Some(call.position) {
            self.suspects.push(split);
        } else {
            tools.answered.push((call.offset..offset, split));
        }
    }

    /// Whether the thread's next request goes to the provider that `resumer` knows.
    pub(super) fn talks_to(&self, resumer: &Resumer, settings: &Settings) -> bool {
        let provider = settings.provider.as_deref().filter(|name| !name.is_empty());
        let names_no_other = provider.is_none_or(|name| name == resumer.vendor.as_str());
        match settings.model.as_deref().filter(|name| !name.is_empty()).map(Vendor::of_model) {
            Some(Some(vendor)) => vendor == resumer.vendor,
            // Only an answer names its model, so after a change of provider a refusal is the only sign.
            Some(None) => names_no_other && self.refusal().is_some(),
            None => names_no_other,
        }
    }

    /// The faults in what the thread would send next.
    pub(super) fn faults(&self, resumer: &Resumer, thread: &Thread, items: &Items) -> Vec<Suspect> {
        let is_vendors = self.talks_to(resumer, &thread.settings);
        let mut found = repeated_ids(thread, items, is_vendors);
        if !is_vendors {
            return found;
        }
        let sent: HashSet<usize> = if self.suspects.is_empty() && self.images.is_empty() {
            HashSet::new()
        } else {
            thread.context.positions().collect()
        };
        let is_sent = |it: &&Suspect| sent.contains(&it.position) && self.is_sent_as_stored(resumer, thread, it);
        found.extend(self.suspects.iter().filter(is_sent).cloned());
        found.extend(self.repeated_item_ids(thread, items));
        let images = Vec::from_iter(self.images.iter().filter(|it| sent.contains(&it.position)));
        found.extend(image_faults(&images, thread, items));
        let has_reasoning =
            found.iter().any(|it| matches!(it.fault, Fault::UnsignedReasoning | Fault::ForeignReasoning));
        found.extend(self.refused_reasoning(thread, items).filter(|_| !has_reasoning));
        found
    }

    /// A call or a result that also has the earlier item's call id is reported for that.
    fn repeated_item_ids(&self, thread: &Thread, items: &Items) -> Vec<Suspect> {
        let mut by_id = self.item_ids.clone();
        by_id.sort_unstable();
        let mut repeated = Vec::new();
        for same in by_id.chunk_by(|one, next| one.0 == next.0).filter(|same| same.len() > 1) {
            let mut sent = same.iter().map(|(_, at)| *at).filter(|at| thread.context.contains(*at));
            let Some(call_id) = sent.next().map(|first| items.call_id(first)) else { continue };
            repeated.extend(sent.filter(|at| call_id.is_empty() || items.call_id(*at) != call_id));
        }
        repeated.sort_unstable();
        repeated.into_iter().map(|at| Suspect::new(Fault::RepeatedItemId, at, items.seq(at))).collect()
    }

    fn is_sent_as_stored(&self, resumer: &Resumer, thread: &Thread, suspect: &Suspect) -> bool {
        match suspect.fault {
            Fault::BlankText => self.refusal().is_some_and(|(_, words)| Fault::BlankText.is_named_in(words)),
            Fault::IllegalCallId | Fault::UnsignedReasoning if resumer.rewrites_foreign_replies => {
                let now = &thread.settings;
                suspect.writer.as_ref().is_some_and(|it| (&it.model, &it.provider) == (&now.model, &now.provider))
            }
            _ => true,
        }
    }

    /// Only a provider can tell its own reasoning from another's. The item that its refusal names gets the finding.
    /// Reasoning is bound to what came before it, so all of it has to go.
    fn refused_reasoning(&self, thread: &Thread, items: &Items) -> Option<Suspect> {
        let (refused, words) = self.refusal().filter(|(_, words)| Fault::RefusedReasoning.is_named_in(words))?;
        let all = Vec::from_iter(thread.context.positions().filter(|at| items.part(*at) == Part::Reasoning));
        let ids = words.split(|it: char| !it.is_ascii_alphanumeric() && it != '_');
        let by_id = ids.map(hash).filter_map(|named| self.item_ids.iter().rfind(|(id, _)| *id == named).map(|it| it.1));
        let by_place = items.named_by_place(&thread.context, words);
        let position = by_id.chain(by_place).find(|at| all.contains(at)).or(all.first().copied())?;
        let others = all.into_iter().filter(|at| *at != position).collect();
        Some(Suspect { others, ..Suspect::new(Fault::RefusedReasoning, position, Seq(refused.0 - 1)) })
    }
}

/// The calls to the provider's own tools. A call and its result must be in one message.
#[derive(Default)]
struct ServerTools {
    open: HashMap<String, ServerCall>,
    /// Where in the file each recent call and its result lie. A reply is read whole, before any message inside it.
    answered: Vec<(std::ops::Range<u64>, Suspect)>,
    last_message: Option<usize>,
    last_result: Option<usize>,
}

struct ServerCall {
    position: usize,
    offset: u64,
    /// If its id is not Anthropic's, the index of that suspect.
    foreign: Option<usize>,
}

impl ServerTools {
    /// The results that a user's message at this `offset` of the file parts from their calls.
    fn see_message(&mut self, position: usize, offset: u64) -> impl Iterator<Item = Suspect> {
        self.last_message = Some(position);
        let passed = self.answered.extract_if(.., move |(span, _)| span.start < offset);
        passed.filter(move |(span, _)| offset < span.end).map(|(_, split)| split)
    }
}

/// No provider can pair two calls of one reply that share an id. Some take an id again in a later reply.
fn repeated_ids(thread: &Thread, items: &Items, must_be_unique: bool) -> Vec<Suspect> {
    let mut last_reply_with = vec![None; items.id_count()];
    let mut reply = 0_u32;
    let mut found = Vec::new();
    for position in thread.context.positions() {
        match items.part(position) {
            Part::Call => {
                let earlier = last_reply_with[items.id_number(position)].replace(reply);
                let has_id = !items.call_id(position).is_empty();
                if has_id && earlier.is_some_and(|earlier| must_be_unique || earlier == reply) {
                    found.push(Suspect::new(Fault::RepeatedCallId, position, items.seq(position)));
                }
            }
            Part::Result | Part::Prompt => reply += 1,
            Part::Answer | Part::Reasoning | Part::Other => {}
        }
    }
    found
}

/// The oldest images must go until the rest fit, and each large one among many must be scaled.
fn image_faults(images: &[&Images], thread: &Thread, items: &Items) -> Vec<Suspect> {
    let Some(latest) = images.last() else { return Vec::new() };
    let since = items.seq(latest.position);
    let mut count: usize = images.iter().map(|it| it.count).sum();
    let mut bytes: u64 = thread.context.positions().map(|at| items.bytes(at..at + 1)).sum();
    let is_too_large = bytes > MAX_BODY_BYTES as u64;
    let mut shed = Vec::new();
    for oldest in images {
        if count <= MAX_IMAGES && !(is_too_large && bytes + HEADROOM_BYTES > MAX_BODY_BYTES as u64) {
            break;
        }
        count -= oldest.count;
        bytes -= items.bytes(oldest.position..oldest.position + 1);
        shed.push(oldest.position);
    }
    let large = images[shed.len()..].iter().filter(|it| it.has_large && count > MANY_IMAGES);
    let mut found = Vec::from_iter(large.map(|it| Suspect::new(Fault::LargeAmongMany, it.position, since)));
    if let Some((first, others)) = shed.split_first() {
        found.push(Suspect { others: others.to_vec(), ..Suspect::new(Fault::TooManyImages, *first, since) });
    }
    found
}

fn hash(id: &str) -> u64 {
    use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};
    BuildHasherDefault::<DefaultHasher>::default().hash_one(id)
}
