//! The tools that a session is known to have: those that were offered or called, and those of its agent.

use std::collections::{BTreeMap, BTreeSet, HashSet};

use rollbook_core::offered_tool::OfferedTool;
use rollbook_sources::Agent;
use rollbook_sources::frameworks::{functions_in, is_text_program};
use serde_json::Value;

use super::mentions::{ELEMENT, RESULT, Scalar};
use crate::event::CallKind;
use crate::{Call, Payload, Query, View};

/// Arguments that nest deeper than this are not looked at.
const MAX_DEPTH: usize = 8;

/// Which parts of calls the rules look into.
#[derive(Clone, Copy)]
pub(super) struct Contents {
    pub(super) arguments: bool,
    pub(super) results: bool,
}

#[derive(Default)]
pub(super) struct KnownTools(pub(super) BTreeMap<String, KnownTool>);

#[derive(Default)]
pub(super) struct KnownTool {
    /// Whether the session itself offered or called it.
    pub(super) is_in_session: bool,
    /// The path of each argument, with the types that it was declared with or given.
    pub(super) arguments: BTreeMap<Vec<String>, BTreeSet<Scalar>>,
}

impl KnownTools {
    /// The arguments and results of calls are read only as far as they are `needed`.
    pub(super) fn of(query: &Query<'_>, needed: Contents) -> Self {
        let trace = query.trace();
        let session = trace.session();
        let mut known = Self::default();
        for (name, subject) in Agent::tools_of(&session.agent) {
            let tool = known.0.entry(name.to_owned()).or_default();
            tool.arguments.extend(subject.map(|key| (vec![key.to_owned()], BTreeSet::new())));
        }
        let of_requests = query
            .inference_ids()
            .into_iter()
            .filter_map(|id| query.read_inference(id, |it| it.settings.tools.clone())?);
        let offers: HashSet<_> =
            of_requests.chain(session.threads.values().filter_map(|it| it.settings.tools.clone())).collect();
        for offered in
            offers.into_iter().filter_map(|offer| trace.read(&offer).ok()).flat_map(|it| OfferedTool::all(&it))
        {
            let tool = known.in_session(name_in_calls(&session.agent, &offered.name));
            offered.parameters.iter().for_each(|schema| tool.add_schema(&[], schema));
        }
        for id in query.call_ids() {
            query.with_call(id, |call| known.add_call(call, needed));
        }
        known
    }

    fn add_call(&mut self, call: View<'_, Call>, needed: Contents) {
        let trace = call.query.trace();
        let json = |payload: &Payload| serde_json::from_slice(&trace.read(payload).ok()?).ok();
        let tool = self.in_session(&call.name);
        if let Some(arguments) = needed.arguments.then(|| json(&call.object.input)).flatten() {
            tool.add_value(&[], &arguments);
        }
        if let Some(result) = needed.results.then(|| call.parsed_output().ok()).flatten() {
            tool.add_value(&[RESULT.to_owned()], &result);
        }
        if let Some(request) =
            call.inference().filter(|_| call.kind == CallKind::CodeCell && is_text_program(&call.name))
        {
            self.add_functions(&trace.system_prompt(&request));
        }
    }

    /// Adds the tools that a system prompt offers to the model's programs.
    fn add_functions(&mut self, system: &str) {
        for (name, parameters) in functions_in(system) {
            let tool = self.in_session(name);
            for parameter in parameters {
                tool.arguments.entry(vec![parameter.to_owned()]).or_default();
            }
        }
    }

    fn in_session(&mut self, name: &str) -> &mut KnownTool {
        let tool = self.0.entry(name.to_owned()).or_default();
        tool.is_in_session = true;
        tool
    }
}

impl KnownTool {
    fn add_schema(&mut self, path: &[String], schema: &Value) {
        if path.len() > MAX_DEPTH {
            return;
        }
        let declared = schema["type"].as_array().map_or(std::slice::from_ref(&schema["type"]), Vec::as_slice);
        let types = declared.iter().filter_map(|name| match name.as_str()? {
            "boolean" => Some(Scalar::Bool),
            "number" | "integer" => Some(Scalar::Number),
            "string" => Some(Scalar::Text),
            _ => None,
        });
        self.arguments.entry(path.to_vec()).or_default().extend(types);
        for (key, property) in schema["properties"].as_object().into_iter().flatten() {
            self.add_schema(&below(path, key), property);
        }
        if let Some(items) = schema.get("items") {
            self.add_schema(&below(path, ELEMENT), items);
        }
        let choices = ["anyOf", "oneOf", "allOf"].into_iter().filter_map(|key| schema[key].as_array());
        choices.flatten().for_each(|choice| self.add_schema(path, choice));
    }

    fn add_value(&mut self, path: &[String], value: &Value) {
        if path.len() > MAX_DEPTH {
            return;
        }
        let types = self.arguments.entry(path.to_vec()).or_default();
        match value {
            Value::Null => {}
            Value::Bool(_) => types.extend([Scalar::Bool]),
            Value::Number(_) => types.extend([Scalar::Number]),
            Value::String(text) => types.extend([Scalar::of_text(text)]),
            Value::Array(elements) => elements.iter().for_each(|it| self.add_value(&below(path, ELEMENT), it)),
            Value::Object(members) => members.iter().for_each(|(key, it)| self.add_value(&below(path, key), it)),
        }
    }
}

/// The name that calls of an offered tool have. Rollbook offers `mcp__SERVER__TOOL`, and logs calls of `TOOL`.
fn name_in_calls<'a>(agent: &str, offered: &'a str) -> &'a str {
    let qualified = offered.strip_prefix("mcp__").filter(|_| agent == "rollbook");
    qualified.and_then(|rest| rest.split_once("__")).map_or(offered, |(_, tool)| tool)
}

fn below(path: &[String], step: &str) -> Vec<String> {
    [path, &[step.to_owned()]].concat()
}
