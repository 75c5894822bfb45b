//! The owner graph, for the page: each object with its owner, its span on the timeline, and what a click shows.

use rollbook_sources::call_subject;
use rollbook_trace::event::{Event, Failure, ItemKind, Origin, Settings};
use rollbook_trace::{
    Call, Compaction, Hook, Inference, InferenceId, Lifetime, Node, OwnerGraph, Prices, Relation, Seq, Shortfalls,
    ThreadId, Timestamp, Trace,
};
use serde::Serialize;
use serde_json::json;

use super::texts::{TextId, Texts};
use crate::text::objects::{belonging, call_ending, failure, label, permissions, setup, title};
use crate::text::summary::dollars;
use crate::text::{bytes, count, number, one_line};

#[derive(Serialize)]
pub(super) struct Object {
    /// The event that created it; 0 for the session.
    seq: Seq,
    kind: &'static str,
    title: String,
    status: Option<&'static str>,
    /// How it ended, in a few words.
    ending: String,
    owner: Option<Seq>,
    thread: Option<ThreadId>,
    /// The request that first carried a call's result.
    seen_by: Option<Seq>,
    #[serde(flatten)]
    details: Details,
}

#[derive(Default, Serialize)]
struct Details {
    /// What a request's response began with.
    preview: Option<String>,
    call_id: Option<String>,
    /// The events and the times at which it began to run and ended.
    from: Option<Seq>,
    to: Option<Seq>,
    started: Option<Timestamp>,
    ended: Option<Timestamp>,
    facts: Vec<(&'static str, String)>,
    /// Its long texts, each under a heading.
    parts: Vec<(&'static str, TextId)>,
    images: Vec<TextId>,
}

pub(super) fn of(trace: &Trace, texts: &mut Texts, prices: &Prices) -> Vec<Object> {
    let graph = OwnerGraph::of(trace.session());
    let object = |node: &Node| {
        let label = label(trace, node);
        let call = if let Node::Call(id) = node { trace.session().calls.get(id) } else { None };
        let mut describer = Describer { trace, texts, prices, details: Details::default() };
        describer.describe(node);
        Object {
            seq: node.seq().unwrap_or_default(),
            kind: label.kind,
            title: super::shortened(label.title),
            status: label.status,
            ending: call.map_or(label.detail, call_ending).render(false),
            owner: graph.owner(node).map(|owner| owner.seq().unwrap_or_default()),
            thread: node.seq().and_then(|seq| belonging(trace.record(seq)?, trace.session()).0),
            seen_by: graph.targets(node, Relation::SeenBy).first().and_then(|request| request.seq()),
            details: describer.details,
        }
    };
    graph.nodes().filter(|node| node.seq().is_some() || **node == Node::Session).map(object).collect()
}

struct Describer<'a> {
    trace: &'a Trace,
    texts: &'a mut Texts,
    prices: &'a Prices,
    details: Details,
}

impl Describer<'_> {
    fn describe(&mut self, node: &Node) -> Option<()> {
        let trace = self.trace;
        let session = self.trace.session();
        self.details.from = node.seq();
        match node {
            Node::Thread(id) => self.settings(&session.threads.get(id)?.settings),
            Node::Turn(id) => {
                let turn = session.turns.get(id)?;
                self.life(turn.life);
                self.failure(turn.error.as_ref());
                self.part("Prompt", &trace.content(turn.prompt.as_ref()?).text);
            }
            Node::Inference(id) => self.inference(session.inferences.get(id)?),
            Node::Call(id) => self.call(session.calls.get(id)?),
            Node::Approval(id) => {
                let approval = session.approvals.get(id)?;
                self.life(approval.life);
                self.part("Needed because", &approval.reason);
                let call = session.calls.get(&approval.call)?;
                self.part("Asked for", &trace.text(call.command.as_ref().unwrap_or(&call.input)));
                if let Event::ApprovalResolved { reason, .. } = &trace.record(approval.life.end?)?.event {
                    self.part("Reason given", reason.as_ref()?);
                }
            }
            Node::Hook(id) => self.hook(session.hooks.get(id)?),
            Node::Compaction(id) => self.compaction(session.compactions.get(id)?),
            _ => {}
        }
        Some(())
    }

    fn life(&mut self, life: Lifetime) {
        self.details.started = life.started;
        self.details.ended = life.ended;
        self.details.to = life.end;
    }

    fn fact(&mut self, name: &'static str, value: Option<impl ToString>) {
        self.details.facts.extend(value.map(|value| (name, value.to_string())));
    }

    fn part(&mut self, heading: &'static str, text: &str) {
        if !text.is_empty() {
            self.details.parts.push((heading, self.texts.add(text)));
        }
    }

    fn failure(&mut self, error: Option<&Failure>) {
        self.fact("Failure", error.map(failure));
        self.part("Error", error.map_or("", |error| &error.message));
    }

    fn settings(&mut self, settings: &Settings) {
        self.fact("Model", settings.model.as_ref());
        self.fact("Provider", settings.provider.as_ref());
        self.fact("Folder", settings.cwd.as_ref());
        self.fact("Context window", settings.context_window.map(|tokens| format!("{} tokens", number(tokens))));
        self.fact("Runs as", setup(self.trace, settings).as_ref().map(permissions));
        let texts =
            [("System prompt", &settings.instructions), ("Tools", &settings.tools), ("Options", &settings.options)];
        for (heading, text) in texts {
            self.part(heading, &text.as_ref().map(|text| self.trace.text(text)).unwrap_or_default());
        }
    }

    fn inference(&mut self, inference: &Inference) {
        self.life(inference.life);
        self.fact("Model", inference.settings.model.as_ref());
        self.fact("Attempt", Some(inference.attempt).filter(|attempt| *attempt > 1));
        self.failure(inference.error.as_ref());
        if let Some(usage) = inference.usage {
            let [input, cached, output] = [usage.input, usage.cached_input, usage.output].map(number);
            self.fact("Tokens", Some(format!("{input} in, {cached} of them cached; {output} out")));
            self.fact("Cost", Some(dollars(&self.prices.of_request(inference), &Shortfalls::default())));
        }
        let first = |wanted: fn(&ItemKind) -> bool| {
            let contents = inference.output.iter().filter(|it| wanted(&it.kind)).map(|it| self.trace.content(&it.json));
            let preview = contents.map(|it| it.call.map_or(it.text, |call| title(&call.name, &call_subject(&call))));
            preview.map(|text| one_line(&text)).find(|text| !text.is_empty())
        };
        // Calls that ran have rows of their own.
        let preview = first(|kind| matches!(kind, ItemKind::Message(_)))
            .or_else(|| first(|kind| *kind == ItemKind::Reasoning))
            .or_else(|| inference.calls.is_empty().then(|| first(|_| true))?);
        self.details.preview = preview.map(super::shortened);
    }

    fn call(&mut self, call: &Call) {
        let trace = self.trace;
        self.life(call.life);
        self.details.from = Some(call.start.map_or(call.id.0, |(seq, _)| seq));
        self.details.call_id = Some(call.call_id.clone());
        self.fact("Call id", Some(&call.call_id));
        self.fact("Owner", call.inferred.then_some("inferred, since the source does not name it"));
        self.fact("Access", call.access.and_then(|access| json!(access).as_str().map(str::to_owned)));
        self.part("Arguments", &trace.text(&call.input));
        if call.input.is_empty() {
            self.part("Command", &call.command.as_ref().map(|command| trace.text(command)).unwrap_or_default());
        }
        let Some(result) = &call.result else { return self.partial_output(call) };
        self.fact("Not kept", (result.dropped_bytes > 0).then(|| format!("{} of output", bytes(result.dropped_bytes))));
        self.part("Output", &trace.text(&result.output));
        self.details.images = result.images.iter().map(|url| self.texts.add(&trace.text(url))).collect();
    }

    fn compaction(&mut self, compaction: &Compaction) {
        self.life(compaction.life);
        self.failure(compaction.error.as_ref());
        self.fact("Context before", Some(count(compaction.before.len(), "item")));
        let Some(end) = compaction.life.end.filter(|_| compaction.succeeded()) else { return };
        let session = self.trace.session();
        let mut later = session.inferences.range(InferenceId(end)..).map(|(_, request)| request);
        let next = later.find(|request| request.thread == compaction.thread);
        self.fact("Context at the next request", next.map(|request| count(request.context.len(), "item")));
        // Depending on the agent, the summary is added before the compaction's end, with it, or among the next items.
        let items = session.threads.get(&compaction.thread).map_or(&[][..], |thread| &thread.items);
        let since = items[items.partition_point(|entry| entry.seq < compaction.id.0)..].iter();
        let before_answer = since.take_while(|entry| next.is_none_or(|next| entry.seq < next.id.0));
        let summaries: Vec<_> = before_answer.filter(|entry| entry.item.origin == Origin::Summary).collect();
        let first = summaries.first().map(|entry| entry.seq);
        let texts =
            summaries.iter().filter(|it| Some(it.seq) == first).map(|it| self.trace.content(&it.item.json).text);
        let text = texts.collect::<Vec<_>>().join("\n\n");
        let absence = if first.is_some() { "encrypted by the provider" } else { "not recorded" };
        self.fact("Summary", text.trim().is_empty().then_some(absence));
        self.part("Summary", text.trim());
    }

    fn hook(&mut self, hook: &Hook) {
        let trace = self.trace;
        self.life(hook.life);
        self.part("Command", &hook.handler);
        if let Some(Event::HookStarted { input, .. }) = trace.record(hook.id.0).map(|record| &record.event) {
            self.part("Arguments", &trace.text(input));
        }
        let Some(result) = &hook.result else { return };
        self.fact("Exit code", result.exit_code);
        self.part("Reason given", result.reason.as_deref().unwrap_or_default());
        self.part("Output", &trace.text(&result.stdout));
        self.part("Standard error", &trace.text(&result.stderr));
    }

    /// Adds what a call that has no result printed while it ran.
    fn partial_output(&mut self, call: &Call) {
        let Some((start, _)) = call.start else { return };
        let records = self.trace.records();
        let later = &records[records.partition_point(|record| record.seq < start)..];
        let printed = later.iter().filter_map(|record| match &record.event {
            Event::OutputReceived { call: id, bytes, .. } if *id == call.id => self.trace.read(bytes).ok(),
            _ => None,
        });
        let printed: Vec<u8> = printed.flatten().collect();
        self.part("Output so far", &String::from_utf8_lossy(&printed));
    }
}
