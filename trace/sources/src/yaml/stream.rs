//! Joining the events of a streamed response into the document that the same API would have sent whole, and back.
//!
//! The codecs of `rollbook_core::wire` keep only what a conversation needs. A client under test may read any member of
//! a response, such as a refusal, a citation or a reason to stop, so here every member is kept.

use rollbook_core::event::{Item, Origin};
use rollbook_core::wire::{Reply, ReplyEnd, Wire, event_data, fragments};

use super::node::{Node, map};

/// The members of a chat delta whose values come in fragments.
const FRAGMENTED: [&str; 7] =
    ["content", "refusal", "reasoning_content", "reasoning", "arguments", "input", "transcript"];

/// A response as one document.
#[derive(Clone, Default)]
pub(super) struct Document {
    pub(super) node: Node,
    /// For Gemini, how many parts each chunk had. A client may send each chunk back as a message.
    pub(super) chunks: Vec<usize>,
}

/// The document that the events in `body` make, or that the elements of Gemini's array do.
pub(super) fn join(wire: Wire, body: &[u8], is_array: bool) -> Option<Document> {
    let events = match is_array {
        true => Node::from_json(body)?.elements().to_vec(),
        false => {
            let data = event_data(body);
            let data = data.iter().filter(|data| data.trim() != "[DONE]");
            data.map(|data| Node::from_json(data.as_bytes())).collect::<Option<_>>()?
        }
    };
    let node = match wire {
        Wire::Chat => join_chat(events),
        Wire::Messages => join_messages(&events)?,
        Wire::Gemini => return Some(join_gemini(events)),
        _ => join_responses(&events)?,
    };
    Some(Document { node, chunks: Vec::new() })
}

fn append_text(whole: &mut Node, more: &Node) {
    let mut text = match std::mem::take(&mut whole.value) {
        super::node::Value::Text(text) => text,
        _ => String::new(),
    };
    text.push_str(more.text().unwrap_or_default());
    *whole = text.into();
}

/// The element of `list` with the `index` of `delta`. It is added if there is none.
fn indexed<'a>(list: &'a mut Node, delta: &Node) -> &'a mut Node {
    let index = delta["index"].count().unwrap_or(0);
    let at = list.elements().iter().position(|known| known["index"].count().unwrap_or(0) == index);
    let at = at.unwrap_or_else(|| {
        list.push(Node::empty_map());
        list.elements().len() - 1
    });
    &mut list.elements_mut()[at]
}

fn merge_delta(whole: &mut Node, delta: &Node) {
    for (key, value) in delta.members() {
        let own = whole.entry(if key == "delta" { "message" } else { key });
        match key.as_str() {
            "choices" | "tool_calls" => value.elements().iter().for_each(|it| merge_delta(indexed(own, it), it)),
            _ if value.is_map() && key != "usage" => merge_delta(own, value),
            _ if value.is_list() && own.is_list() => value.elements().iter().for_each(|it| own.push(it.clone())),
            key if FRAGMENTED.contains(&key) && value.text().is_some() => append_text(own, value),
            _ if own.is_null() || !(value.is_null() || value.is("")) => *own = value.clone(),
            _ => {}
        }
    }
}

fn join_chat(chunks: Vec<Node>) -> Node {
    let mut whole = Node::empty_map();
    chunks.iter().for_each(|chunk| merge_delta(&mut whole, chunk));
    for choice in whole.entry("choices").elements_mut() {
        let calls = choice.entry("message").get_mut("tool_calls");
        calls.into_iter().flat_map(Node::elements_mut).for_each(|call| drop(call.take("index")));
    }
    whole
}

fn join_messages(events: &[Node]) -> Option<Node> {
    let mut whole = Node::default();
    let mut blocks = Vec::<(Node, Node)>::new();
    for event in events {
        let delta = &event["delta"];
        match event["type"].text()? {
            "message_start" => whole = event["message"].clone(),
            "content_block_start" => blocks.push((event["content_block"].clone(), "".into())),
            "content_block_delta" => {
                let (block, input) = blocks.get_mut(event["index"].count()?)?;
                match delta["type"].text()? {
                    "text_delta" => append_text(block.entry("text"), &delta["text"]),
                    "thinking_delta" => append_text(block.entry("thinking"), &delta["thinking"]),
                    "signature_delta" => block.set("signature", &delta["signature"]),
                    "citations_delta" => block.entry("citations").push(delta["citation"].clone()),
                    "input_json_delta" => append_text(input, &delta["partial_json"]),
                    _ => return None,
                }
            }
            "message_delta" => {
                merge_delta(&mut whole, delta);
                merge_delta(whole.entry("usage"), &event["usage"]);
                whole.set_unless_empty("context_management", &event["context_management"]);
            }
            _ => {}
        }
    }
    whole.set("content", Node::empty_list());
    for (mut block, input) in blocks {
        if let Some(json) = input.text().filter(|json| !json.trim().is_empty()) {
            block.set("input", Node::from_json(json.as_bytes())?);
        }
        whole.entry("content").push(block);
    }
    Some(whole)
}

fn join_responses(events: &[Node]) -> Option<Node> {
    let mut whole = events.iter().rev().find_map(|event| event.get("response"))?.clone();
    let done = events.iter().filter(|event| event["type"].is("response.output_item.done"));
    whole.set_unless_empty("output", done.map(|event| event["item"].clone()).collect::<Vec<_>>());
    Some(whole)
}

fn join_gemini(chunks: Vec<Node>) -> Document {
    let mut whole = Document::default();
    for mut chunk in chunks {
        let candidates = chunk.take("candidates");
        whole.node = std::mem::take(&mut whole.node).changed_by(&chunk);
        whole.chunks.extend(Some(candidates.first()["content"]["parts"].elements().len()).filter(|count| *count > 0));
        for mut candidate in candidates.elements().iter().cloned() {
            let own = indexed(whole.node.entry("candidates"), &candidate);
            merge_delta(own.entry("content"), &candidate.take("content"));
            *own = std::mem::take(own).changed_by(&candidate);
        }
    }
    whole
}

impl Document {
    /// The document with each run of Gemini's texts as one part, and with no record of its chunks.
    pub(super) fn with_joined_texts(&self) -> Self {
        let mut node = self.node.clone();
        if self.chunks.len() > 1 {
            let parts = node.entry("candidates").first_entry().entry("content").entry("parts");
            let mut joined = Vec::<Node>::new();
            for part in std::mem::take(parts).elements() {
                let is_open = |last: &Node| last.members().iter().all(|(key, _)| key == "text" || key == "thought");
                let goes_on = |last: &&mut Node| {
                    is_open(last)
                        && part.get("text").is_some()
                        && last.get("text").is_some()
                        && last["thought"] == part["thought"]
                };
                match joined.last_mut().filter(goes_on) {
                    Some(last) => {
                        let mut text = last.take("text");
                        append_text(&mut text, &part["text"]);
                        *last = part.clone().changed_by(&map! { "text" => text });
                    }
                    None => joined.push(part.clone()),
                }
            }
            *parts = joined.into();
        }
        Self { node, chunks: Vec::new() }
    }

    /// Gemini's parts, chunk by chunk. What the sizes of the chunks leave over goes into a last one.
    pub(super) fn parts_by_chunk(&self) -> Vec<&[Node]> {
        let mut rest = self.node["candidates"].first()["content"]["parts"].elements();
        let mut all = Vec::new();
        for size in self.chunks.iter().copied().chain([usize::MAX]) {
            let chunk;
            (chunk, rest) = rest.split_at(size.min(rest.len()));
            all.extend((!chunk.is_empty()).then_some(chunk));
        }
        all
    }

    /// The documents that Gemini streams.
    pub(super) fn gemini_chunks(&self) -> Vec<Node> {
        let chunks = self.parts_by_chunk();
        let Some((last, earlier)) = chunks.split_last() else { return vec![self.node.clone()] };
        let content = |parts: &[Node]| map! { "role" => "model", "parts" => parts.to_vec() };
        let mut closing = self.node.clone();
        closing.entry("candidates").first_entry().set("content", content(last));
        let earlier = earlier.iter().map(|parts| {
            let chunk = map! { "candidates" => vec![map! { "content" => content(parts), "index" => 0 }] };
            chunk.changed_by(
                &map! { "modelVersion" => &self.node["modelVersion"], "responseId" => &self.node["responseId"] },
            )
        });
        earlier.chain([closing]).collect()
    }

    /// The body that streams it. `has_usage_chunk` says whether a chat client asked for the chunk with no choice.
    pub(super) fn events(&self, wire: Wire, has_usage_chunk: bool) -> String {
        let unnamed =
            |chunks: Vec<Node>| chunks.iter().map(|chunk| format!("data: {}\n\n", chunk.to_json())).collect::<String>();
        match wire {
            Wire::Chat => unnamed(chat_chunks(&self.node, has_usage_chunk)) + "data: [DONE]\n\n",
            Wire::Gemini => unnamed(self.gemini_chunks()),
            Wire::Messages => messages_events(&self.node).iter().map(named_event).collect(),
            _ => responses_events(&self.node),
        }
    }
}

fn named_event(event: &Node) -> String {
    format!("event: {}\ndata: {}\n\n", event["type"].text().unwrap_or_default(), event.to_json())
}

fn chat_chunks(whole: &Node, has_usage_chunk: bool) -> Vec<Node> {
    let mut frame = whole.clone();
    frame.set("object", "chat.completion.chunk");
    let usage = frame.take("usage");
    let choices = frame.take("choices");
    let chunk = |choices: Vec<Node>| frame.clone().changed_by(&map! { "choices" => choices });
    let mut chunks = Vec::new();
    for mut choice in choices.elements().iter().cloned() {
        let deltas = chat_deltas(choice.take("message"));
        let open = |delta| map! { "index" => &choice["index"], "delta" => delta, "finish_reason" => Node::default() };
        chunks.extend(deltas.into_iter().map(|delta| chunk(vec![open(delta)])));
        choice.set("delta", Node::empty_map());
        chunks.push(chunk(vec![choice]));
    }
    if !usage.is_null() {
        chunks.extend(has_usage_chunk.then(|| chunk(Vec::new())));
        chunks.last_mut().into_iter().for_each(|last| last.set("usage", &usage));
    }
    chunks
}

fn chat_deltas(mut message: Node) -> Vec<Node> {
    let mut deltas = Vec::new();
    for key in ["reasoning_content", "reasoning", "content", "refusal"] {
        let Some(text) = message[key].text() else { continue };
        deltas.extend(fragments(text).into_iter().map(|words| map! { key => words }));
        message.set(key, "");
    }
    for (index, call) in message.take("tool_calls").elements().iter().enumerate() {
        let mut first = map! { "index" => index }.changed_by(call);
        let arguments = call["function"]["arguments"].text().inspect(|_| first.entry("function").set("arguments", ""));
        let rest = fragments(arguments.unwrap_or_default()).into_iter();
        let rest = rest.map(|words| map! { "index" => index, "function" => map! { "arguments" => words } });
        deltas.extend([first].into_iter().chain(rest).map(|call| map! { "tool_calls" => vec![call] }));
    }
    deltas.insert(0, message);
    deltas
}

fn messages_events(whole: &Node) -> Vec<Node> {
    let mut start = whole.clone();
    let mut ending = Node::empty_map();
    for key in ["stop_reason", "stop_sequence", "stop_details"].into_iter().filter(|key| whole.get(key).is_some()) {
        ending.set(key, std::mem::take(start.entry(key)));
    }
    start.set("content", Node::empty_list());
    let mut events = vec![map! { "type" => "message_start", "message" => start }];
    for (index, block) in whole["content"].elements().iter().enumerate() {
        let (start, deltas) = block_deltas(block.clone());
        events.push(map! { "type" => "content_block_start", "index" => index, "content_block" => start });
        events.extend(
            deltas
                .into_iter()
                .map(|delta| map! { "type" => "content_block_delta", "index" => index, "delta" => delta }),
        );
        events.push(map! { "type" => "content_block_stop", "index" => index });
    }
    events.push(map! { "type" => "message_delta", "delta" => ending }.changed_by(&map! { "usage" => &whole["usage"] }));
    events.push(map! { "type" => "message_stop" });
    events
}

/// A block as it starts, and the deltas that fill it.
fn block_deltas(mut block: Node) -> (Node, Vec<Node>) {
    let mut deltas = Vec::new();
    if !block["citations"].is_empty() {
        let citations = std::mem::replace(block.entry("citations"), Node::empty_list());
        deltas.extend(citations.elements().iter().map(|it| map! { "type" => "citations_delta", "citation" => it }));
    }
    for key in ["text", "thinking", "signature"] {
        let Some(text) = block[key].text() else { continue };
        let pieces = if key == "signature" { vec![text.to_owned()] } else { fragments(text) };
        deltas.extend(pieces.into_iter().map(|words| map! { "type" => format!("{key}_delta"), key => words }));
        block.set(key, "");
    }
    if block["input"].is_map() {
        let input = std::mem::replace(block.entry("input"), Node::empty_map()).to_json();
        deltas.extend(
            fragments(&input).into_iter().map(|json| map! { "type" => "input_json_delta", "partial_json" => json }),
        );
    }
    (block, deltas)
}

/// The codec passes this API's items on as they are, so only the last event is written here.
fn responses_events(whole: &Node) -> String {
    let items = whole["output"].elements().iter().filter_map(|item| Item::from_json(Origin::Carried, item.to_json()));
    let items: Vec<_> = items.collect();
    let reply = Reply { id: whole["id"].text().unwrap_or_default(), items: &items, end: ReplyEnd::Cut };
    let start = Wire::Responses.stream_from(whole["model"].text().unwrap_or_default(), &reply);
    let status = whole["status"].text().filter(|status| ["incomplete", "failed"].contains(status));
    let kind = format!("response.{}", status.unwrap_or("completed"));
    let last = map! { "type" => kind, "sequence_number" => start.matches("\n\n").count(), "response" => whole };
    start + &named_event(&last)
}
