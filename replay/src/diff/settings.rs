//! Comparing the configuration of two requests: the settings, the system prompt and the tools.

use std::collections::BTreeMap;

use rollbook_core::wire::Request;
use rollbook_core::wire::diff::{self, Part};
use rollbook_trace::event::{Event, Settings};
use rollbook_trace::{Inference, Payload};
use serde_json::value::RawValue;
use serde_json::{Map, Value, json};

use super::Change;
use super::change::parse;
use super::comparer::Comparer;
use super::normalise::SessionFacts;
use super::normalise::built_in::OWN_IDS_OPTION;
use super::normalise::built_in::{FORK_FOLDER, TEMP_PATHS};
use super::side::Side;
use crate::Cause;

/// The options of Rollbook's runtime that are compared elsewhere, or that say where and when it ran.
const SKIPPED_OPTIONS: [&str; 11] = [
    "model",
    "model_provider",
    "model_context_window",
    "base_instructions",
    "developer_instructions",
    "cwd",
    "date",
    "tmpdir",
    "protected",
    "imported_until",
    "provider_host",
];

/// The settings by name, without the working folder, the system prompt and the tools.
pub(super) fn named_settings(side: &Side<'_>, settings: &Settings) -> Map<String, Value> {
    let options = settings.options.as_ref().map(|options| parse(side.trace.text(options).as_bytes()));
    let members = |value: Option<&Value>| value.and_then(Value::as_object).cloned().unwrap_or_default();
    let mut named = match &options {
        // An export of one of Rollbook's sessions has no behaviour version, and still has these options.
        Some(own) if own["settings"].is_object() && own["surroundings"].is_object() => {
            let mut named = members(own.get("settings"));
            named.extend(members(own.get("surroundings")));
            named.retain(|key, _| !SKIPPED_OPTIONS.contains(&key.as_str()));
            named.extend(["rules", "hooks", "roles"].map(|key| (key.into(), own[key].clone())));
            let prompts = members(own.get("prompts")).into_iter().filter(|(name, _)| name != "base");
            named.extend(prompts.map(|(name, text)| (format!("prompts.{name}"), text)));
            named
        }
        _ => members(options.as_ref()),
    };
    let Settings { model, provider, context_window, .. } = settings;
    named.extend(members(Some(&json!({"model": model, "provider": provider, "context_window": context_window}))));
    named.retain(|name, value| !value.is_null() && name != OWN_IDS_OPTION);
    named
}

/// The request as it was sent, if it was recorded and can hold settings that the events do not.
pub(super) fn recorded_request<'a>(side: &Side<'a>, inference: &Inference) -> Option<&'a Request> {
    side.session.behaviour.is_none().then_some(())?;
    let Event::InferenceStarted { request, .. } = &side.trace.record(inference.id.0)?.event else { return None };
    request.as_deref().filter(|request| request.wire.is_some())
}

/// The members of a recorded request that belong to `part`, except the model.
pub(super) fn members_of(side: &Side<'_>, request: &Request, part: Part) -> Map<String, Value> {
    let [head, tail] = [&request.head, &request.tail].map(|payload| side.trace.text(payload));
    let envelope = diff::envelope(head.as_bytes(), tail.as_bytes());
    let members: BTreeMap<String, &RawValue> = serde_json::from_slice(&envelope).unwrap_or_default();
    let wanted = members.into_iter().filter(|(key, _)| key != "model" && Part::of_member(key) == part);
    wanted.map(|(key, value)| (key, parse(value.get().as_bytes()))).collect()
}

impl Comparer<'_> {
    /// How two sets of settings differ. What only one source records, or records in another form, is left out.
    pub(super) fn settings(&self, both: [&Settings; 2]) -> Vec<(Cause, Vec<Change>)> {
        let mut named = self.each(both, named_settings);
        if !self.same_source() {
            let form = |side: usize, key: &str| named[side].get(key).map(std::mem::discriminant);
            let shared: Vec<_> = named[0].keys().filter(|key| form(0, key) == form(1, key)).cloned().collect();
            named.iter_mut().for_each(|named| named.retain(|key, _| shared.contains(key)));
        }
        let mut settings = self.values("", named.map(Value::Object), false);
        if let [Some(a), Some(b)] = both.map(|settings| settings.cwd.as_deref()) {
            settings.extend(self.working_folders(a, b));
        }
        settings.sort_by_key(|change| change.field != "model");

        let read = |payloads: [Option<&Payload>; 2]| match payloads {
            [Some(a), Some(b)] if self.identical([a, b]) => None,
            [None, _] | [_, None] if !self.same_source() => None,
            _ => Some(self.each(payloads, |side, payload| payload.map(|payload| side.trace.text(payload)))),
        };
        let instructions = read(both.map(|settings| settings.instructions.as_ref()))
            .and_then(|[a, b]| self.texts("system prompt", [&a.unwrap_or_default(), &b.unwrap_or_default()]));
        let tools = read(both.map(|settings| settings.tools.as_ref())).map(|texts| {
            self.values("tools", texts.map(|text| text.map_or_else(|| json!([]), |text| parse(text.as_bytes()))), true)
        });
        vec![
            (Cause::Settings, settings),
            (Cause::Instructions, Vec::from_iter(instructions)),
            (Cause::Tools, tools.unwrap_or_default()),
        ]
    }

    fn working_folders(&self, a: &str, b: &str) -> Option<Change> {
        let is_fork_folder = |folder: &str| self.sides[0].facts.fork_folders.iter().any(|it| it == folder);
        if a == b || (is_fork_folder(a) && is_fork_folder(b) && self.apply_if_on(FORK_FOLDER)) {
            None
        } else if SessionFacts::is_temporary(a) && SessionFacts::is_temporary(b) && self.apply_if_on(TEMP_PATHS) {
            self.texts("cwd", [a, b])
        } else {
            Change::of_texts("cwd", Some(a), Some(b))
        }
    }

    /// How two recorded requests differ outside their conversations, in the parts that the `known` settings lack.
    pub(super) fn envelopes(&self, both: [&Request; 2], known: [&Settings; 2]) -> Vec<(Cause, Vec<Change>)> {
        let unknown = [
            (Part::Settings, true),
            (Part::Instructions, known.iter().all(|settings| settings.instructions.is_none())),
            (Part::Tools, known.iter().all(|settings| settings.tools.is_none())),
        ];
        let changes = |part| self.values("", self.each(both, |side, it| members_of(side, it, part).into()), true);
        let comparable = unknown.into_iter().filter(|(_, is_unknown)| *is_unknown && both[0].wire == both[1].wire);
        comparable.map(|(part, _)| (Cause::of_part(part), changes(part))).collect()
    }
}
