//! Which recorded calls run again, and whether a live result is the recorded one.

use regex::Regex;
use rollbook_sources::ToolKind;
use rollbook_sources::redrive::Redriver;
use rollbook_trace::event::{CallStatus, Gap};
use rollbook_trace::{Call, Inference, Session};
use serde_json::{Map, Value};

use super::steps::has_ended;
use crate::http::serve::masks::Masks;
use crate::mismatch::Mismatch;

/// A call is given this name so that nothing runs. The agent answers that it has no such tool, and goes on.
const WITHHELD: &str = "rollbook_withheld_call";

pub(super) struct Calls {
    redriver: &'static Redriver,
    dropped_arguments: &'static [&'static str],
    missing_tool: Regex,
    is_redacted: bool,
}

/// What came of comparing one result, or the instruction files.
pub(super) enum Verdict {
    Same,
    /// It says nothing either way, for this reason.
    NotCompared(&'static str),
    Differs(Mismatch),
}

impl Calls {
    pub(super) fn new(
        session: &Session,
        redriver: &'static Redriver,
        dropped_arguments: &'static [&'static str],
    ) -> Self {
        Self {
            redriver,
            dropped_arguments,
            missing_tool: Regex::new(redriver.missing_tool).expect("an agent's pattern is valid"),
            is_redacted: session.not_recorded.contains(&Gap::Redacted),
        }
    }

    /// Why `call` must not run again, if it must not.
    fn why_withheld(&self, call: &Call) -> Option<&'static str> {
        if call.status == CallStatus::Denied {
            return Some("it was refused in the session, and so was not run");
        }
        let needs_more = self.redriver.unrepeatable_tools.contains(&call.name.as_str());
        needs_more.then_some("it needs a person or the network, and so was not run")
    }

    /// An item of the response to `request` as the agent is to get it, if that is not as it was recorded.
    pub(super) fn edit(&self, session: &Session, request: &Inference, item: &str) -> Option<String> {
        let mut item: Map<String, Value> = serde_json::from_str(item).ok()?;
        let id = item.get("call_id")?.as_str()?;
        let call = request.calls.iter().filter_map(|id| session.calls.get(id)).find(|call| call.call_id == id)?;
        if self.why_withheld(call).is_some() {
            item.retain(|name, _| !["namespace", "wire", "block"].contains(&name.as_str()));
            item.insert("name".into(), WITHHELD.into());
        } else {
            let mut arguments: Map<String, Value> = serde_json::from_str(item.get("arguments")?.as_str()?).ok()?;
            let count = arguments.len();
            arguments.retain(|name, _| !self.dropped_arguments.contains(&name.as_str()));
            (arguments.len() < count).then_some(())?;
            item.insert("arguments".into(), Value::from(arguments).to_string().into());
        }
        Some(Value::from(item).to_string())
    }

    /// Compares the normalised results of `call`.
    pub(super) fn compare(&self, call: &Call, recorded: &Value, live: &Value) -> Verdict {
        let [old, new] = [recorded, live].map(|result| result["output"].as_str().unwrap_or_default());
        if let Some(reason) = self.why_withheld(call) {
            return Verdict::NotCompared(reason);
        }
        if recorded == live || (self.is_redacted && Masks::new(true, &Default::default()).fit(recorded, live)) {
            return Verdict::Same;
        }
        if self.redriver.unordered_tools.contains(&call.name.as_str()) && sorted_lines(old) == sorted_lines(new) {
            return Verdict::Same;
        }
        let kind = ToolKind::of(&call.name);
        let is_basic = matches!(kind, ToolKind::Shell | ToolKind::ShellInput | ToolKind::Editor | ToolKind::Patch);
        let is_shortened = self.redriver.shortens_errors && call.status != CallStatus::Succeeded;
        // The part that is kept may have a label of its own, such as "Unhandled error: ".
        let kept = old.split_once(": ").filter(|(label, _)| label.ends_with("error")).map_or(old, |(_, rest)| rest);
        match [old, new].map(|text| self.missing_tool.is_match(text)) {
            _ if !has_ended(call.status) => Verdict::NotCompared("it was interrupted in the session"),
            // The agent goes on to list the tools that it does have.
            [true, true] if !is_basic => Verdict::Same,
            [false, true] if !is_basic => {
                Verdict::NotCompared("the agent does not have it without the user's settings")
            }
            _ if self.redriver.listing_tools.contains(&call.name.as_str()) => {
                Verdict::NotCompared("it lists tools that the user's settings add to")
            }
            _ if is_shortened && !kept.is_empty() && new.contains(kept) => {
                Verdict::NotCompared("the session has only a part of its error, which is the same")
            }
            _ if old != new => {
                Verdict::Differs(Mismatch::of_texts(format!("the result of {}", call.name), [Some(old), Some(new)]))
            }
            _ => {
                let [old, new] = [recorded, live].map(|result| result["images"].to_string());
                Verdict::Differs(Mismatch::of_texts(format!("the images of {}", call.name), [Some(&old), Some(&new)]))
            }
        }
    }
}

fn sorted_lines(text: &str) -> Vec<&str> {
    let mut lines: Vec<_> = text.lines().collect();
    lines.sort_unstable();
    lines
}
