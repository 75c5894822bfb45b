//! The four short forms, which are all that a simple agent loop has to write. Each stands for several events.

use rollbook_core::builder::{CallRequest, ThreadBuilder};
use rollbook_core::event::{Event, InferenceStatus, Item, Origin, Owner, Requester, Response, Role, Settings};
use rollbook_core::json::Object;
use rollbook_core::{InferenceId, Seq, ThreadId, ToolCall, build};
use serde_json::{Value, json};

use super::{Mistake, RowReader};
use crate::flat::row::Row;
use crate::lines::RawLine;

/// The columns of a short form, beside the common ones.
pub(super) fn columns(kind: &str) -> Option<&'static [&'static str]> {
    Some(match kind {
        "user" => &["text"],
        "assistant" => &[
            "text",
            "input_tokens",
            "cached_input_tokens",
            "cache_write_input_tokens",
            "cache_write_1h_input_tokens",
            "output_tokens",
            "reasoning_output_tokens",
            "error_kind",
            "error_message",
            "http_status",
        ],
        "tool_call" => &["input", "command"],
        "tool_result" => &["output", "output_base64", "status", "exit_code", "files", "duration_ms"],
        _ => return None,
    })
}

fn text<'a>(row: &'a Row, column: &str) -> Result<Option<&'a str>, Mistake> {
    row.get(column).map(|value| value.as_str().ok_or_else(|| format!("`{column}` is not a string").into())).transpose()
}

fn needed<'a>(row: &'a Row, column: &str) -> Result<&'a str, Mistake> {
    text(row, column)?.ok_or_else(|| format!("it lacks `{column}`").into())
}

impl RowReader<'_, '_> {
    /// Reads a short form, and gives the event that its `seq` names: its turn, request or call.
    pub(super) fn short(
        &mut self,
        kind: &str,
        row: Row,
        line: RawLine<'_>,
        record: &Object<'_>,
    ) -> Result<Seq, Mistake> {
        let thread = self.thread(&row);
        match kind {
            "user" => self.user(thread, &row),
            "assistant" => self.assistant(thread, row),
            "tool_call" => self.tool_call(thread, &row),
            _ => self.tool_result(thread, row, line, record),
        }
    }

    /// A builder for `thread` as it stands. Rows of whole events may have changed it since the last short form.
    fn builder(&self, thread: ThreadId) -> ThreadBuilder {
        ThreadBuilder::continuing(&self.session, thread, self.session.running_turn(thread))
    }

    fn user(&mut self, thread: ThreadId, row: &Row) -> Result<Seq, Mistake> {
        let item = Item::message(Role::User, Origin::User, needed(row, "text")?, &[]);
        let mut builder = self.builder(thread);
        // Messages that the model gets together are one request of the user's.
        let latest = self.session.inferences.values().rev().find(|inference| inference.thread == thread);
        let unanswered = builder.turn().filter(|turn| latest.is_none_or(|latest| latest.turn != Some(*turn)));
        let turn = unanswered.unwrap_or_else(|| builder.start_turn(self));
        builder.add_item(self, item);
        self.responding.remove(&thread);
        Ok(turn.0)
    }

    fn assistant(&mut self, thread: ThreadId, mut row: Row) -> Result<Seq, Mistake> {
        let message = text(&row, "text")?.map(String::from);
        let model = text(&row, "model")?.map(String::from);
        // The request starts only once the row is known to be good, so the response names none yet.
        row.insert("inference".into(), json!(0));
        let Event::InferenceFinished { response, .. } = self.decode("inference_finished", row)? else {
            return Err("it is not a response".into());
        };
        let settings = self.session.threads.get(&thread).map(|it| Settings::clone(&it.settings)).unwrap_or_default();
        if model.is_some() && model != settings.model {
            let mut builder = self.builder(thread);
            builder.settings = build!(Settings { model, ..settings });
            builder.write_settings(self);
        }
        Ok(self.respond(thread, *response, &message.unwrap_or_default()).0)
    }

    fn respond(&mut self, thread: ThreadId, mut response: Response, message: &str) -> InferenceId {
        let mut builder = self.builder(thread);
        let turn = builder.turn_or_start(self);
        let inference = builder.start_request(self, Owner::Turn(turn), None);
        if !message.is_empty() {
            response.output.push(Item::message(Role::Assistant, Origin::Model(inference), message, &[]));
        }
        match response.status {
            InferenceStatus::Completed => self.responding.insert(thread, inference),
            _ => self.responding.remove(&thread),
        };
        builder.finish_request(self, inference, response, None);
        inference
    }

    fn tool_call(&mut self, thread: ThreadId, row: &Row) -> Result<Seq, Mistake> {
        let call = ToolCall::new(needed(row, "call_id")?, needed(row, "name")?, text(row, "input")?.unwrap_or("{}"));
        let mut request = CallRequest::from(&call);
        request.command = text(row, "command")?.map(Into::into).or(request.command);
        let mut builder = self.builder(thread);
        let known = self.responding.get(&thread).copied().filter(|_| builder.turn().is_some());
        request.inferred = known.is_none();
        let inference = known.unwrap_or_else(|| self.respond(thread, Response::empty(InferenceStatus::Completed), ""));
        builder.add_item(self, Item::call(Origin::Model(inference), &call));
        Ok(builder.request_call(self, Requester::Model(inference), request).0)
    }

    fn tool_result(
        &mut self,
        thread: ThreadId,
        mut row: Row,
        line: RawLine<'_>,
        record: &Object<'_>,
    ) -> Result<Seq, Mistake> {
        let asked = ToolCall::new(needed(&row, "call_id")?, "", "");
        let call = self.calls.get(&asked.call_id).copied();
        // A tool may well give back an object.
        if let Some(output) = record.get("output").filter(|output| !output.get().starts_with('"')) {
            row.insert("output".into(), output.get().into());
        }
        let output = row.get("output").and_then(Value::as_str).unwrap_or_default();
        let mut item = Item::result(call.unwrap_or_default(), &asked, output, &[]);
        row.insert("call".into(), json!(call.unwrap_or_default()));
        let finished = self.decode("call_finished", row)?;
        let thread = call.and_then(|call| self.session.calls.get(&call)).map_or(thread, |call| call.thread);
        match call {
            Some(_) => drop(self.push_from(finished, line, record)),
            // The model was still shown it, which is for the rules to judge.
            None => item.origin = Origin::Notice,
        }
        self.responding.remove(&thread);
        Ok(self.builder(thread).add_item(self, item))
    }
}
