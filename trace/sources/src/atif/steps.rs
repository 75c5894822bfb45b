//! The steps of one trajectory. An agent's step is a whole reply, with the results of its calls.

use std::collections::HashSet;
use std::mem::take;

use rollbook_core::event::{InferenceStatus, ItemKind, Origin, Place, Response, Role, Trigger, Usage};
use rollbook_core::json::{self, Object, Raw};
use rollbook_core::payload::View;
use rollbook_core::{FlawKind, Timestamp, build};

use super::tools::{inspect, with_status};
use crate::derived::{At, Derived};
use crate::lines::RawLine;
use crate::transcript::{Body, Part, Reply, Step, Thread, blocks};

/// A file, with an index that gives the line number of any value in it.
pub(super) struct IndexedFile<'a> {
    pub(super) bytes: &'a [u8],
    raw: RawLine<'a>,
    line_ends: Vec<usize>,
}

/// A step's mention of a sub-agent's trajectory.
pub(super) struct Reference {
    pub(super) at: At,
    pub(super) step: usize,
    pub(super) call_id: Option<String>,
    pub(super) id: Option<String>,
    pub(super) path: Option<String>,
}

/// One result of an observation, and its text.
type Observed<'a> = (&'a str, Object<'a>);

impl<'a> IndexedFile<'a> {
    pub(super) fn new(file: u32, bytes: &'a [u8]) -> Self {
        Self { bytes, raw: RawLine::whole(file, bytes), line_ends: memchr::memchr_iter(b'\n', bytes).collect() }
    }

    fn at(&self, text: &str, time: Option<Timestamp>) -> At {
        let offset = self.raw.offset_of(text) as usize;
        let line = self.line_ends.partition_point(|end| *end < offset) as u64 + 1;
        At { place: Place::new(self.raw.file, line), time }
    }

    pub(super) fn start_of(&self, trajectory: &Object<'a>) -> At {
        let first = trajectory.get("steps").and_then(|steps| json::objects(steps).next());
        first.map_or(At::start(self.raw.file, None), |(text, step)| self.at(text, time(&step)))
    }

    /// Adds the trajectory's steps to `thread`.
    pub(super) fn read(&self, trajectory: &Object<'a>, thread: &mut Thread, out: &mut Derived) -> Vec<Reference> {
        let agent = trajectory.object("agent");
        let settings = &mut thread.settings;
        settings.model = settings.model.take().or_else(|| agent.string("model_name"));
        settings.cwd = settings.cwd.take().or_else(|| agent.object("extra").string("cwd"));
        settings.tools =
            settings.tools.take().or(agent.get("tool_definitions").map(|it| self.raw.span(it, View::Json)));
        let mut references = Vec::new();
        let mut order = StepOrder::default();
        for (index, (text, step)) in trajectory.get("steps").into_iter().flat_map(json::objects).enumerate() {
            let at = self.at(text, time(&step));
            if let Some(message) = order.fault(&step) {
                out.flaw(FlawKind::Disorder, at.place, message);
            }
            let is_own = step.flag("is_copied_context") != Some(true);
            let results: Vec<_> =
                step.object("observation").get("results").into_iter().flat_map(json::objects).collect();
            if index == 0 && Speaker::named_by(&step) == Some(Speaker::System) && results.is_empty() {
                thread.settings.instructions = step.get("message").map(|it| self.raw.span(it, View::Text));
                continue;
            }
            for (_, result) in results.iter().filter(|_| is_own) {
                let named = result.array("subagent_trajectory_ref").into_iter().filter_map(Object::of);
                references.extend(named.map(|reference| Reference {
                    at,
                    step: thread.steps.len(),
                    call_id: result.string("source_call_id"),
                    id: reference.string("trajectory_id"),
                    path: reference.string("trajectory_path"),
                }));
            }
            thread.steps.extend(self.bodies(at, &step, results).into_iter().map(|(at, body)| Step {
                at,
                is_own,
                body,
            }));
        }
        references
    }

    fn bodies(&self, at: At, step: &Object<'a>, mut results: Vec<Observed<'a>>) -> Vec<(At, Body)> {
        let message = step.get("message");
        let input = |role, origin| message.map(|it| (at, Body::Input(blocks::input(self.raw, it, role, origin))));
        let mut bodies = Vec::new();
        let named = Speaker::named_by(step);
        if named.is_none() {
            let source = step.str("source").unwrap_or("(no source)".into());
            bodies.push((at, Body::Unknown(format!("step/{source}"))));
        }
        match named.unwrap_or_else(|| Speaker::shown_by(step)) {
            Speaker::Agent => {
                bodies.push((at, Body::Reply(self.reply(at, step).into())));
                bodies.extend(self.pair_results(at, step, &mut results));
            }
            Speaker::User => bodies.extend(input(Role::User, Origin::User)),
            Speaker::System if replaces_context(step) => {
                let summary = results.drain(..).find_map(|(_, result)| result.get("content")).or(message);
                let summary = summary.map(|it| self.raw.span(it, View::Message(Role::User)));
                bodies.push((at, Body::compaction(Trigger::Unknown, summary, None)));
            }
            Speaker::System => bodies.extend(input(Role::Developer, Origin::Environment)),
            Speaker::Other => bodies.extend(input(Role::User, Origin::Notice)),
        }
        // The results that answer no call are shown to the model as they are.
        for (text, result) in results {
            let item = result.get("content").map(|it| blocks::input(self.raw, it, Role::User, Origin::Notice));
            bodies.extend(item.map(|item| (self.at(text, at.time), Body::Input(item))));
        }
        bodies
    }

    fn reply(&self, at: At, step: &Object<'a>) -> Reply {
        let part = |key, kind, view| {
            let value = step.get(key).filter(|value| !matches!(value.get(), "\"\"" | "[]"))?;
            Some(Part { at, kind, json: self.raw.span(value, view), call: None })
        };
        let reasoning = part("reasoning_content", ItemKind::Reasoning, View::Reasoning);
        let message = part("message", ItemKind::Message(Role::Assistant), View::Message(Role::Assistant));
        let calls = step.get("tool_calls").into_iter().flat_map(json::objects);
        let calls = calls.map(|(text, call)| blocks::call(self.raw, self.at(text, at.time), text, &call, inspect));
        let response =
            build!(Response { usage: usage(&step.object("metrics")), ..Response::empty(InferenceStatus::Completed) });
        let parts = reasoning.into_iter().chain(message).chain(calls).collect();
        Reply { parts, model: step.string("model_name"), ..Reply::new(at, response) }
    }

    /// Takes the results that answer calls out of `results`.
    ///
    /// Results that name no call go to the calls that no result names, in order. Where they are fewer, the last is the
    /// outcome of all that remain, as when several commands were typed into one terminal.
    fn pair_results(&self, at: At, step: &Object<'a>, results: &mut Vec<Observed<'a>>) -> Vec<(At, Body)> {
        if results.is_empty() {
            // An observation is optional.
            return vec![(at, Body::Abandon)];
        }
        let mut pairs = Vec::new();
        let mut answered = HashSet::new();
        let mut unnamed = Vec::new();
        for result in take(results) {
            match result.1.get("source_call_id") {
                Some(id) if answered.insert(json::string(id)) => pairs.push((id, Some(result))),
                // A call may have several results.
                Some(_) => results.push(result),
                None => unnamed.push(result),
            }
        }
        let calls = step.get("tool_calls").into_iter().flat_map(json::objects);
        let ids = calls.filter_map(|(_, call)| call.get("tool_call_id"));
        let open: Vec<_> = ids.filter(|id| !answered.contains(&json::string(*id))).collect();
        results.extend(unnamed.split_off(open.len().min(unnamed.len())));
        if let Some(last) = unnamed.pop() {
            let shared = (unnamed.len() + 1..open.len()).map(|_| None);
            pairs.extend(open.into_iter().zip(unnamed.into_iter().map(Some).chain(shared).chain([Some(last)])));
        }
        let answer = |(id, result): (Raw<'_>, Option<Observed<'_>>)| match result {
            Some((text, result)) => {
                let answer = with_status(blocks::result(self.raw, id, result.get("content")), &result);
                (self.at(text, at.time), Body::Result(answer.into()))
            }
            None => (at, Body::Result(blocks::result(self.raw, id, None).into())),
        };
        pairs.into_iter().map(answer).collect()
    }
}

/// Whose step it is.
#[derive(Clone, Copy, PartialEq)]
enum Speaker {
    Agent,
    User,
    System,
    Other,
}

impl Speaker {
    /// By the step's `source`, as ATIF or the vendors' APIs spell it, in any letter case.
    fn named_by(step: &Object<'_>) -> Option<Self> {
        let source = step.str("source")?;
        match source.trim_matches(|it: char| !it.is_alphanumeric()).to_lowercase().as_str() {
            "agent" | "assistant" | "model" | "ai" => Some(Self::Agent),
            "user" | "human" => Some(Self::User),
            "system" | "developer" => Some(Self::System),
            _ => None,
        }
    }

    /// By the members that ATIF allows only in an agent's step.
    fn shown_by(step: &Object<'_>) -> Self {
        let keys = ["tool_calls", "metrics", "reasoning_content", "model_name"];
        if keys.iter().any(|key| step.get(key).is_some()) { Self::Agent } else { Self::Other }
    }
}

/// The ids of one trajectory's steps so far.
#[derive(Default)]
struct StepOrder {
    seen: HashSet<String>,
    last: Option<f64>,
}

impl StepOrder {
    /// What is wrong with the id of the next step.
    fn fault(&mut self, step: &Object<'_>) -> Option<String> {
        let id = step.get("step_id")?.get().trim_matches('"');
        let number = id.parse::<f64>().ok();
        let last = std::mem::replace(&mut self.last, number);
        if !self.seen.insert(id.to_owned()) {
            return Some(format!("step_id {id} is repeated"));
        }
        last.filter(|last| number.is_some_and(|number| number <= *last))
            .map(|last| format!("step_id {id} comes after step_id {last}"))
    }
}

/// A time without an offset is read as UTC.
pub(super) fn time(step: &Object<'_>) -> Option<Timestamp> {
    let time = step.str("timestamp")?;
    Timestamp::parse(&time).or_else(|| Timestamp::parse(&format!("{time}Z")))
}

fn replaces_context(step: &Object<'_>) -> bool {
    step.object("extra").object("context_management").str("boundary").is_some_and(|boundary| boundary == "replace")
}

fn usage(metrics: &Object<'_>) -> Option<Usage> {
    let input = metrics.number("prompt_tokens");
    let output = metrics.number("completion_tokens");
    let extra = metrics.object("extra");
    input.or(output).map(|_| {
        build!(Usage {
            input: input.unwrap_or(0),
            cached_input: metrics.number("cached_tokens").unwrap_or(0),
            cache_write_input: extra
                .number("cache_write_tokens")
                .or(extra.number("cache_creation_input_tokens"))
                .unwrap_or(0),
            cache_write_1h_input: extra.number("cache_write_1h_tokens").unwrap_or(0),
            output: output.unwrap_or(0),
            reasoning_output: extra.number("reasoning_tokens").unwrap_or(0),
            ..Usage::default()
        })
    })
}
