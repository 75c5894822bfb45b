//! The name and attributes of each object's span. They follow the GenAI conventions where those apply.
//!
//! Anything that a person, a model or a tool wrote is added by [`content`](super::content) alone.

use opentelemetry_proto::tonic::common::v1::any_value::Value;
use opentelemetry_proto::tonic::trace::v1::span::SpanKind;
use opentelemetry_proto::tonic::trace::v1::status::StatusCode;
use opentelemetry_proto::tonic::trace::v1::{Span, Status};
use rollbook_trace::event::{CallStatus, Event, Failure, HookVerdict, InferenceStatus, Outcome};
use rollbook_trace::{Call, Inference, Lifetime, Node, Seq, Timestamp, Trace, Turn};

use super::attributes::Attributes;
use super::content::{Contents, finish_reason};
use super::provider;
use super::tree::{self, Place};

/// A span without its ids and times.
#[derive(Default)]
struct Draft {
    name: String,
    attributes: Attributes,
    /// Its `error.type`, and a description that quotes nothing from the session.
    error: Option<(&'static str, &'static str)>,
}

/// The spans of the objects that are `wanted`, each after its parent.
pub(super) fn of<'a>(
    trace: &'a Trace,
    options: &super::Options,
    wanted: impl Fn(&Lifetime) -> bool + 'a,
) -> impl Iterator<Item = Span> + 'a {
    let mut contents = options.content.then(|| Contents::new(trace, options.keep_secrets));
    tree::places(trace).into_iter().filter(move |(_, place)| wanted(&place.life)).filter_map(move |(seq, place)| {
        let mut draft = Draft::of(trace, &place.node)?;
        contents.iter_mut().for_each(|contents| contents.add(&place.node, &mut draft.attributes));
        Some(draft.finish(trace, seq, &place))
    })
}

impl Draft {
    fn of(trace: &Trace, node: &Node) -> Option<Self> {
        let session = trace.session();
        let mut draft = Self::default();
        match node {
            Node::Turn(id) => draft.turn(trace, session.turns.get(id)?),
            Node::Inference(id) => draft.inference(trace, session.inferences.get(id)?),
            Node::Call(id) => draft.call(session.calls.get(id)?),
            Node::Approval(id) => {
                draft.name = "approval".into();
                if let Some((verdict, by, scope)) = session.approvals.get(id)?.answer {
                    draft.attributes.text("rollbook.approval.verdict", verdict);
                    draft.attributes.text("rollbook.approval.decided_by", by);
                    draft.attributes.text("rollbook.approval.scope", scope);
                }
            }
            Node::Compaction(id) => {
                let compaction = session.compactions.get(id)?;
                draft.name = "compaction".into();
                draft.attributes.text("rollbook.compaction.trigger", compaction.trigger);
                draft.fails_if(compaction.error.is_some(), compaction.error.as_ref());
            }
            Node::Hook(id) => {
                let hook = session.hooks.get(id)?;
                let verdict = hook.result.as_ref().map(|result| result.verdict);
                draft.name = format!("hook {}", hook.point);
                draft.attributes.text("rollbook.status", verdict.map_or("unfinished", HookVerdict::as_str));
                draft.fails_if(verdict == Some(HookVerdict::Failed), None);
            }
            _ => return None,
        }
        Some(draft)
    }

    fn operation(&mut self, operation: &str, key: &str, subject: &str) {
        self.name = format!("{operation} {subject}").trim_end().into();
        self.attributes.text("gen_ai.operation.name", operation);
        self.attributes.text(key, subject);
    }

    fn fails_if(&mut self, failed: bool, failure: Option<&Failure>) {
        self.error = failed.then(|| failure.map_or(("other", ""), |it| (it.kind.as_str(), it.kind.describe())));
    }

    fn turn(&mut self, trace: &Trace, turn: &Turn) {
        let thread = trace.session().threads.get(&turn.thread);
        let name = thread.and_then(|thread| thread.name.as_ref()).unwrap_or(&trace.session().agent);
        self.operation("invoke_agent", "gen_ai.agent.name", name);
        self.attributes.text("gen_ai.provider.name", thread.map_or("unknown", |it| provider::name(&it.settings)));
        self.attributes.number("rollbook.turn", turn.number);
        self.attributes.text("rollbook.status", turn.outcome);
        self.fails_if(turn.outcome == Outcome::Failed, turn.error.as_ref());
    }

    fn inference(&mut self, trace: &Trace, inference: &Inference) {
        self.operation("chat", "gen_ai.request.model", inference.settings.model.as_deref().unwrap_or_default());
        self.fails_if(inference.status == InferenceStatus::Failed, inference.error.as_ref());
        let attributes = &mut self.attributes;
        attributes.text("gen_ai.provider.name", provider::name(&inference.settings));
        attributes.texts("gen_ai.response.finish_reasons", finish_reason(inference));
        let end = inference.life.end.and_then(|end| trace.record(end));
        if let Some(Event::InferenceFinished { response, .. }) = end.map(|record| &record.event) {
            attributes.text("gen_ai.response.id", response.id.as_deref().unwrap_or_default());
        }
        if let Some(usage) = inference.usage {
            attributes.number("gen_ai.usage.input_tokens", usage.input);
            attributes.number("gen_ai.usage.cache_read.input_tokens", usage.cached_input);
            // The conventions have renamed this count, and backends know one name or the other.
            attributes.number("gen_ai.usage.cache_creation.input_tokens", usage.cache_write_input);
            attributes.number("gen_ai.usage.cache_write.input_tokens", usage.cache_write_input);
            attributes.number("gen_ai.usage.output_tokens", usage.output);
            if usage.reasoning_output > 0 {
                attributes.number("gen_ai.usage.reasoning.output_tokens", usage.reasoning_output);
            }
        }
        if let Some(status) = inference.error.as_ref().and_then(|error| error.http_status) {
            attributes.number("http.response.status_code", status);
        }
        attributes.number("rollbook.request", inference.number);
        attributes.number("rollbook.attempt", inference.attempt);
        attributes.text("rollbook.status", inference.status);
    }

    fn call(&mut self, call: &Call) {
        self.operation("execute_tool", "gen_ai.tool.name", &call.name);
        self.attributes.text("gen_ai.tool.call.id", &call.call_id);
        self.attributes.text("gen_ai.tool.type", "function");
        self.attributes.text("rollbook.call.kind", call.kind);
        self.attributes.text("rollbook.status", call.status);
        if let Some(code) = call.result.as_ref().and_then(|result| result.exit_code) {
            self.attributes.number("process.exit.code", code);
        }
        let failed = matches!(call.status, CallStatus::Failed | CallStatus::Invalid | CallStatus::Denied);
        self.error = failed.then(|| (call.status.as_str(), ""));
    }

    fn finish(self, trace: &Trace, seq: Seq, place: &Place) -> Span {
        let Self { name, mut attributes, error } = self;
        let session = trace.session();
        attributes.text("gen_ai.conversation.id", &session.id);
        attributes.number("rollbook.event", seq.0);
        attributes.text("error.type", error.map_or("", |(kind, _)| kind));
        if place.life.duration_ms().is_none() {
            attributes.add("rollbook.time_estimated", Value::BoolValue(true));
        }
        let nanos = |time: Timestamp| u64::try_from(time.0).unwrap_or(0).saturating_mul(1_000_000);
        let kind = if let Node::Inference(_) = place.node { SpanKind::Client } else { SpanKind::Internal };
        Span {
            trace_id: tree::id(session, place.root, 16),
            span_id: tree::id(session, seq, 8),
            parent_span_id: place.parent.map(|parent| tree::id(session, parent, 8)).unwrap_or_default(),
            name,
            kind: kind.into(),
            start_time_unix_nano: nanos(place.start),
            end_time_unix_nano: nanos(place.end),
            attributes: attributes.0,
            status: error.map(|(_, message)| Status { message: message.into(), code: StatusCode::Error.into() }),
            ..Span::default()
        }
    }
}
