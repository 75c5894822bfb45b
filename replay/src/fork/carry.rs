//! What a fork takes from another agent's session: its root's conversation, in items that any provider accepts.

use std::collections::{BTreeSet, HashMap, HashSet, VecDeque};

use rollbook_core::build;
use rollbook_core::items::mark_failed;
use rollbook_runtime::image::fitted_url;
use rollbook_sources::resume::NO_RESULT;
use rollbook_trace::event::{CallStatus, Item, ItemKind, Origin, Role};
use rollbook_trace::{CallId, Content, Result, ToolCall, Trace};

/// Other agents' tools that do, under the same name, what Rollbook's do.
pub(super) const SHARED_TOOLS: [&str; 5] = ["exec_command", "write_stdin", "apply_patch", "update_plan", "view_image"];

#[derive(Default)]
pub(super) struct ImportedConversation {
    pub(super) items: Vec<Item>,
    /// The user's last message, if no answer follows it. It is the last of `items`.
    pub(super) unanswered: Option<String>,
    /// What could not be carried over.
    pub(super) notes: Vec<String>,
}

#[derive(Default)]
struct Losses {
    reasoning: usize,
    images: usize,
    stray_results: usize,
    missing_results: usize,
    encrypted_summary: bool,
    other_items: BTreeSet<String>,
    tools: BTreeSet<String>,
}

/// The conversation at the end of `trace`. With `replaced`, that call gets this text for its result.
///
/// `has_tool` says whether the agent that goes on has a tool of this name.
pub(super) fn carry(
    trace: &Trace,
    replaced: Option<(CallId, &str)>,
    has_tool: &dyn Fn(&str) -> bool,
) -> Result<ImportedConversation> {
    let mut entries = Vec::new();
    if let Some(root) = trace.session().root() {
        for entry in root.context.positions().filter_map(|at| root.items.get(at)) {
            entries.push((&entry.item, Content::parse(&trace.read(&entry.item.json)?)));
        }
    }
    let mut results = HashMap::<_, VecDeque<_>>::new();
    for (at, (item, _)) in entries.iter().enumerate() {
        if let ItemKind::Result(id) = &item.kind {
            results.entry(id).or_default().push_back(at);
        }
    }
    let replaced = replaced.and_then(|(call, text)| Some((&trace.session().calls.get(&call)?.call_id, text)));
    let mut carried = ImportedConversation::default();
    let mut losses = Losses::default();
    let mut pending_results = Vec::new();
    let mut taken_ids = HashSet::new();
    let mut paired = HashSet::new();
    for (at, (item, content)) in entries.iter().enumerate() {
        // Some APIs want the results straight after their calls.
        if !matches!(item.kind, ItemKind::Call(_)) {
            carried.items.append(&mut pending_results);
        }
        match (&item.kind, &content.call) {
            _ if matches!(item.origin, Origin::Instructions | Origin::Environment | Origin::Hook(_)) => {}
            (ItemKind::Message(Role::Developer), _) => {}
            (ItemKind::Message(_), _) if content.text.trim().is_empty() && content.images.is_empty() => {}
            (ItemKind::Message(role), _) => {
                let images = losses.fitted(&content.images);
                carried.items.push(Item::message(*role, Origin::Carried, &content.text, &images));
                let is_prompt = item.origin == Origin::User && content.images.is_empty();
                carried.unanswered = is_prompt.then(|| content.text.clone());
            }
            (ItemKind::Call(id), Some(call)) => {
                let queue = results.get_mut(id);
                let result = queue.and_then(|queue| std::iter::from_fn(|| queue.pop_front()).find(|later| *later > at));
                paired.extend(result);
                let (text, images, is_failure) = match (replaced, result.map(|at| &entries[at])) {
                    (Some((replaced, text)), _) if replaced == id => (text, &[][..], false),
                    (_, Some((item, result))) => (result.text.as_str(), &result.images[..], has_failed(trace, item)),
                    (_, None) => {
                        losses.missing_results += 1;
                        (NO_RESULT, &[][..], true)
                    }
                };
                let is_new = !id.is_empty() && taken_ids.insert(id);
                let call_id = if is_new { id.clone() } else { format!("{id}_carried_{at}") };
                let call = build!(ToolCall { call_id, ..call.clone() });
                losses.tools.extend((!has_tool(&call.name)).then(|| call.name.clone()));
                let result = Item::result(CallId::default(), &call, text, &losses.fitted(images));
                let result = build!(Item { origin: Origin::Carried, ..result });
                pending_results.push(if is_failure { mark_failed(result) } else { result });
                carried.items.push(Item::call(Origin::Carried, &call));
                carried.unanswered = None;
            }
            (ItemKind::Result(_), _) => losses.stray_results += usize::from(!paired.contains(&at)),
            (ItemKind::Reasoning, _) => losses.reasoning += 1,
            (ItemKind::Other(kind), _) if kind.contains("compaction") => losses.encrypted_summary = true,
            (ItemKind::Other(kind) | ItemKind::Call(kind), _) => drop(losses.other_items.insert(kind.clone())),
            _ => drop(losses.other_items.insert("unknown".into())),
        }
    }
    carried.items.append(&mut pending_results);
    carried.notes = losses.notes(trace);
    Ok(carried)
}

/// Whether the source says that the call of this result did not succeed.
fn has_failed(trace: &Trace, result: &Item) -> bool {
    let Origin::Tool(call) = result.origin else { return false };
    let status = trace.session().calls.get(&call).and_then(|call| Some(call.result.as_ref()?.status));
    matches!(status, Some(CallStatus::Failed | CallStatus::Invalid | CallStatus::Denied | CallStatus::Interrupted))
}

impl Losses {
    /// The images at a size that any provider takes, without those that cannot be read. A link stays as it is.
    fn fitted(&mut self, images: &[String]) -> Vec<String> {
        let fit = |url: &String| if url.starts_with("data:") { fitted_url(url).ok() } else { Some(url.clone()) };
        let fitted: Vec<_> = images.iter().filter_map(fit).collect();
        self.images += images.len() - fitted.len();
        fitted
    }

    fn notes(self, trace: &Trace) -> Vec<String> {
        let session = trace.session();
        let list = |names: BTreeSet<String>| Vec::from_iter(names).join(", ");
        let counted = |count: usize, what: &str| (count > 0).then(|| format!("{what} ({count})"));
        let notes = [
            Some(format!("the system prompt, settings and approvals of {}", session.agent)),
            (!self.tools.is_empty())
                .then(|| format!("the tools {}: their calls and results stay in the history", list(self.tools))),
            counted(self.reasoning, "reasoning, which only its own provider can take back"),
            self.encrypted_summary.then(|| "the summary of a compaction, which its provider encrypted".into()),
            (!self.other_items.is_empty()).then(|| format!("items of type {}", list(self.other_items))),
            counted(session.threads.len().saturating_sub(1), "sub-agents, but for what they reported"),
            counted(self.images, "images that a provider would refuse"),
            counted(self.stray_results, "results that answer no call"),
            counted(self.missing_results, "results that were never recorded, for which a notice stands in"),
        ];
        notes.into_iter().flatten().collect()
    }
}
