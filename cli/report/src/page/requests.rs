//! What each request carried, as a change to the request before it, so that the page's size is not quadratic in steps.

use std::collections::{BTreeMap, HashMap};
use std::ops::Range;

use rollbook_core::wire::Request;
use rollbook_trace::event::{Event, Owner, Usage};
use rollbook_trace::{Context, Inference, InferenceId, Payload, Seq, ThreadId, Trace, estimate_tokens};
use serde::Serialize;

use super::items::{ItemId, Items};
use super::texts::{TextId, Texts};

#[derive(Serialize)]
pub(super) struct Sent {
    seq: Seq,
    number: u32,
    /// Whether the items come from the request's own bytes. Otherwise they were rebuilt.
    exact: bool,
    /// The request before it in the same conversation.
    previous: Option<Seq>,
    /// This request's items are the first `kept` of the previous request's, followed by `rest`.
    kept: usize,
    rest: Vec<Range<u32>>,
    model: Option<String>,
    instructions: Option<TextId>,
    tools: Option<TextId>,
    /// The request's body without its conversation.
    envelope: Option<TextId>,
    usage: Option<Usage>,
    estimate: u64,
    window: Option<u64>,
}

/// The latest request of one conversation.
#[derive(Default)]
struct Latest {
    id: Option<InferenceId>,
    items: Vec<ItemId>,
    /// The tokens of `items`.
    tokens: u64,
    /// The context that it was rebuilt from.
    context: Option<Context>,
}

/// A request's items, as the first `shared` of its conversation's latest request, followed by `rest`. Copying all of
/// them for each request would take time that grows with the square of a session's length.
struct Continuation {
    shared: usize,
    rest: Vec<ItemId>,
}

/// A recorded request: its pieces, their items, and how many items there are up to the end of each piece.
#[derive(Default, Clone)]
struct Pieces {
    pieces: Vec<Payload>,
    items: Vec<ItemId>,
    ends: Vec<usize>,
}

/// Works out the items of each request, and caches what later requests share with it.
struct Reader<'a> {
    trace: &'a Trace,
    texts: &'a mut Texts,
    items: &'a mut Items,
    /// For each request that others build on, the last request that does.
    last_use: HashMap<InferenceId, InferenceId>,
    bases: HashMap<InferenceId, Pieces>,
    piece_items: HashMap<Payload, Vec<ItemId>>,
    joined: HashMap<Vec<Payload>, TextId>,
}

pub(super) fn of(trace: &Trace, texts: &mut Texts, items: &mut Items) -> Vec<Sent> {
    let inferences = &trace.session().inferences;
    let mut reader = Reader {
        trace,
        texts,
        items,
        last_use: inferences.keys().filter_map(|id| Some((recorded(trace, *id)?.base?, *id))).collect(),
        bases: HashMap::new(),
        piece_items: HashMap::new(),
        joined: HashMap::new(),
    };
    let mut conversations: BTreeMap<(ThreadId, bool), Latest> = BTreeMap::new();
    let sent = inferences.values().map(|inference| {
        // A reviewer has a conversation of its own.
        let is_review = matches!(inference.owner, Owner::Approval(_));
        reader.sent(inference, conversations.entry((inference.thread, is_review)).or_default())
    });
    sent.collect()
}

fn recorded(trace: &Trace, id: InferenceId) -> Option<&Request> {
    let Event::InferenceStarted { request, .. } = &trace.record(id.0)?.event else { return None };
    request.as_deref().filter(|request| request.wire.is_some())
}

impl Reader<'_> {
    fn sent(&mut self, inference: &Inference, latest: &mut Latest) -> Sent {
        let request = recorded(self.trace, inference.id);
        let exact = request.and_then(|request| self.exact(inference.id, request, latest));
        let context = exact.is_none().then(|| inference.context.clone());
        let Continuation { shared, rest } = exact.unwrap_or_else(|| self.rebuilt(inference, latest));
        let alike = rest.iter().zip(&latest.items[shared..]).take_while(|(now, before)| now == before).count();
        let kept = shared + alike;
        let added = &rest[alike..];
        latest.tokens = latest.tokens - self.items.tokens(&latest.items[kept..]) + self.items.tokens(added);
        latest.items.truncate(kept);
        latest.items.extend(added);
        let settings = &inference.settings;
        let fixed = [&settings.instructions, &settings.tools].into_iter().flatten().map(Payload::len).sum();
        let sent = Sent {
            seq: inference.id.0,
            number: inference.number,
            exact: context.is_none(),
            previous: latest.id.map(|id| id.0),
            kept,
            rest: Context::ranges(added.iter().map(|id| *id as u32)),
            model: settings.model.clone(),
            instructions: settings.instructions.clone().map(|text| self.joined(vec![text])),
            tools: settings.tools.clone().map(|text| self.joined(vec![text])),
            envelope: request.map(|request| self.joined(vec![request.head.clone(), request.tail.clone()])),
            usage: inference.usage,
            estimate: estimate_tokens(fixed) + latest.tokens,
            window: settings.context_window,
        };
        latest.id = Some(inference.id);
        latest.context = context;
        sent
    }

    fn joined(&mut self, payloads: Vec<Payload>) -> TextId {
        *self.joined.entry(payloads).or_insert_with_key(|payloads| {
            let mut text = String::new();
            for payload in payloads {
                // A head that holds the system message ends in the comma before the first piece.
                text.truncate(text.trim_end_matches(',').len());
                text += &self.trace.text(payload);
            }
            self.texts.add(&text)
        })
    }

    /// The items in a request's own bytes, or `None` if some of those bytes are lost to damage.
    fn exact(&mut self, id: InferenceId, request: &Request, latest: &Latest) -> Option<Continuation> {
        let mut now = match request.base {
            Some(base) if self.last_use.get(&base) == Some(&id) => self.bases.remove(&base)?,
            Some(base) => self.bases.get(&base)?.clone(),
            None => Pieces::default(),
        };
        let kept = request.apply(&mut now.pieces)?;
        now.ends.truncate(kept);
        now.items.truncate(now.ends.last().copied().unwrap_or(0));
        let extends_latest = request.base == latest.id && latest.context.is_none();
        let shared = if extends_latest { now.items.len() } else { 0 };
        for piece in &now.pieces[kept..] {
            if !self.piece_items.contains_key(piece) {
                let items = request.wire?.items(&self.trace.read(piece).ok()?);
                let items = items.iter().map(|json| self.items.add(self.texts, &String::from_utf8_lossy(json)));
                self.piece_items.insert(piece.clone(), items.collect());
            }
            now.items.extend(&self.piece_items[piece]);
            now.ends.push(now.items.len());
        }
        let rest = now.items[shared..].to_vec();
        if self.last_use.contains_key(&id) {
            self.bases.insert(id, now);
        }
        Some(Continuation { shared, rest })
    }

    fn rebuilt(&mut self, inference: &Inference, latest: &Latest) -> Continuation {
        let history = self.trace.session().threads.get(&inference.thread).map_or(&[][..], |thread| &thread.items);
        let (shared, positions): (_, Vec<_>) =
            match latest.context.as_ref().and_then(|earlier| inference.context.added_since(earlier)) {
                Some(added) => (latest.items.len(), added.collect()),
                None => (0, inference.context.positions().collect()),
            };
        let entries = positions.into_iter().filter_map(|at| history.get(at));
        let rest = entries.map(|entry| self.items.add_payload(self.trace, self.texts, &entry.item.json)).collect();
        Continuation { shared, rest }
    }
}
