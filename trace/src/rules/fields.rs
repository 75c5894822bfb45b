//! The fields that expressions can name. One table for each kind gives both their types and their values.

use rollbook_sources::ToolKind;

use super::kind::Kind;
use super::mentions::{Argument, RESULT};
use super::missing::Absence;
use super::object::{Id, Object, Objects, Viewed};
use super::schema::parsed_answer;
use super::types::Type;
use crate::event::{
    Access, CallKind, CallStatus, Change, Decider, FailureKind, Gap, InferenceStatus, Outcome, Scope, Verdict,
};
use crate::not_recorded::Known;
use crate::{Call, Cost, Lifetime, NotRecorded, Turn, View};

pub(super) enum Value {
    Null,
    Bool(bool),
    Int(i64),
    /// Dollars. If a model has no price, a rule that asks for them cannot be judged.
    Cost(Cost),
    Text(String),
    Json(serde_json::Value),
    Object(Id),
    List(Vec<Id>),
}

impl Value {
    /// The member of a JSON object that has this name.
    pub(super) fn member(&self, name: &str) -> Option<Self> {
        if let Self::Json(json) = self { json.get(name).cloned().map(Self::Json) } else { None }
    }
}

/// Declares `fields`, for checking expressions, and `recorded`, for evaluating them.
macro_rules! fields {
    ($($kind:ident($it:ident) { $($name:literal: $type:expr => $value:expr,)* })*) => {
        /// The names and types of the fields of `kind`.
        pub(super) fn fields(kind: Kind) -> Vec<(&'static str, Type)> {
            use Type::{Bool, Number, Text};
            match kind { $(Kind::$kind => vec![$(($name, $type),)*],)* }
        }

        fn recorded(object: &Viewed<'_>, name: &str) -> Known<Value> {
            match (object, name) {
                $($((Viewed::$kind($it), $name) => Ok($value),)*)*
                _ => Ok(Value::Null),
            }
        }
    };
}

/// The type of a field that holds one of an enum's words, or one of the extra words that are given.
macro_rules! word {
    ($words:ty $(, $more:literal)*) => {
        Type::Word(<$words>::ALL.iter().map(|word| word.as_str())$(.chain([$more]))*.collect())
    };
}

fields! {
    Call(call) {
        "name": Type::Tool => text(&call.name),
        "call_id": Text => text(&call.call_id),
        "kind": word!(CallKind) => text(call.kind),
        "requester": Type::Word(vec!["model", "code_cell"]) => text(call.requester.kind()),
        "status": Type::Word(CallStatus::ALL.iter().filter(|it| **it != CallStatus::NotRecorded).map(|it| it.as_str()).collect()) => text(call.known_status()?),
        "ran": Bool => Value::Bool(call.ran()?),
        "command": Text => match &call.command {
            Some(command) => Value::Text(call.read(command)?),
            // Any tool of a program's own may take a command.
            None if call.inferred && call.query.trace().is_proxied() => call.input().map(|_| text(""))?,
            None => text(""),
        },
        "exit_code": Number => call.exit_code()?.map_or(Value::Null, int),
        "input": Text => Value::Text(call.input()?),
        "arguments": Type::Argument(Argument::default()) => Value::Json(serde_json::Value::Object(serde_json::from_str(&call.input()?).unwrap_or_default())),
        "output": Text => Value::Text(call.output()?),
        "result": Type::Argument(Argument::default().child(RESULT)) => Value::Json(call.parsed_output()?),
        "edited": Bool => match call.known_status() {
            Err(why) if call.asks_for_edit() => return Err(why),
            _ => Value::Bool(call.edited()),
        },
        "files": Type::list(Kind::File) => Value::List(call.files()?.into_iter().map(Id::from).collect()),
        "access": word!(Access) => match call.access {
            None if call.ran()? && call.query.session().behaviour.is_none() => {
                return Err(NotRecorded("the source does not say whether a call was sandboxed"));
            }
            access => access.map_or(Value::Null, text),
        },
        "duration_ms": Number => duration(&call.life)?,
        "seq": Number => int(call.id.0.0),
        "approval": Type::Object(Kind::Approval) => object(call.approval()?.map(|it| Id::Approval(it.id))),
        "cell": Type::Object(Kind::Call) => object(call.cell().map(|it| Id::Call(it.id))),
        "inference": Type::Object(Kind::Inference) => object(call.inference().map(|it| Id::Inference(it.id))),
        "turn": Type::Object(Kind::Turn) => object(call.turn().map(|it| Id::Turn(it.id))),
        "thread": Type::Object(Kind::Thread) => object(call.thread().map(|it| Id::Thread(it.id))),
    }
    File(file) {
        "path": Text => text(&file.path),
        "change": word!(Change) => text(file.change),
        "call": Type::Object(Kind::Call) => Value::Object(Id::Call(file.author()?.id)),
    }
    Approval(approval) {
        "verdict": word!(Verdict, "unanswered") => text(approval.answer.map_or("unanswered", |it| it.0.as_str())),
        "by": word!(Decider) => approval.answer.map_or(Value::Null, |(_, by, _)| text(by)),
        "scope": word!(Scope) => approval.answer.map_or(Value::Null, |(.., scope)| text(scope)),
        "reason": Text => text(&approval.reason),
        "duration_ms": Number => duration(&approval.life)?,
        "seq": Number => int(approval.id.0.0),
        "call": Type::Object(Kind::Call) => object(approval.call().map(|it| Id::Call(it.id))),
    }
    Inference(inference) {
        "number": Number => int(inference.number),
        "attempt": Number => inference.query.require_recorded(Gap::Retries).map(|()| int(inference.attempt))?,
        "purpose": Type::Word(vec!["turn", "compaction", "approval", "side"]) => text(inference.owner.purpose()),
        "status": word!(InferenceStatus) => text(inference.status),
        "error": word!(FailureKind) => inference.error.as_ref().map_or(Value::Null, |error| text(error.kind)),
        "model": Text => text(inference.settings.model.as_ref().ok_or(NotRecorded("the source names no model"))?),
        "text": Text => Value::Text(inference.text()),
        "tokens": Number => int(inference.usage()?.total()),
        "input_tokens": Number => int(inference.usage_so_far()?.input),
        "cached_tokens": Number => int(inference.usage_so_far()?.cached_input),
        "output_tokens": Number => int(inference.usage()?.output),
        "cost_usd": Number => Value::Cost(inference.cost()?),
        "duration_ms": Number => duration(&inference.life)?,
        "seq": Number => int(inference.id.0.0),
        "calls": Type::list(Kind::Call) => Value::List(inference.calls().map(|it| Id::Call(it.id)).collect()),
        "turn": Type::Object(Kind::Turn) => object(inference.turn().map(|it| Id::Turn(it.id))),
        "thread": Type::Object(Kind::Thread) => object(inference.thread().map(|it| Id::Thread(it.id))),
    }
    Turn(turn) {
        "number": Number => int(turn.number),
        "prompt": Text => turn.query.require_recorded(Gap::Prompts).map(|()| Value::Text(turn.prompt()))?,
        "answer": Text => Value::Text(turn.known_answer()?.unwrap_or_default()),
        "result": Type::Any => Value::Json(turn.known_answer()?.as_deref().map(parsed_answer).unwrap_or_default()),
        "handoffs": Type::List(Text.into()) => Value::Json(turn.handoffs().map(|it| it.to.clone().unwrap_or_default()).collect()),
        "outcome": Type::Word(vec!["completed", "failed", "interrupted", "unfinished"]) => match turn.outcome {
            Outcome::Unknown => return Err(NotRecorded("the source has no turn ends")),
            outcome => text(outcome),
        },
        "error": word!(FailureKind) => match &turn.error {
            Some(error) => text(error.kind),
            None => turn.query.require_recorded(Gap::TurnEnds).map(|()| Value::Null)?,
        },
        "steps": Number => int(turn.steps()),
        "tokens": Number => int(turn.usage()?.total()),
        "input_tokens": Number => int(turn.usage_so_far()?.input),
        "cached_tokens": Number => int(turn.usage_so_far()?.cached_input),
        "output_tokens": Number => int(turn.usage()?.output),
        "cost_usd": Number => Value::Cost(turn.cost()?),
        "duration_ms": Number => duration(&turn.life)?,
        "seq": Number => int(turn.id.0.0),
        "calls": Type::list(Kind::Call) => {
            turn.query.require_recorded(Gap::UndecodedRequests)?;
            turn.call_ids().iter().filter_map(|id| turn.query.with_call(*id, all_seen)).collect::<Known<()>>()?;
            Value::List(turn.call_ids().iter().copied().map(Id::Call).collect())
        },
        "thread": Type::Object(Kind::Thread) => object(turn.thread().map(|it| Id::Thread(it.id))),
    }
    Thread(thread) {
        "name": Text => text(thread.name.as_deref().unwrap_or_default()),
        "is_root": Bool => Value::Bool(thread.parent.is_none() && thread.side.is_none()),
        "seq": Number => int(thread.id.0.0),
        "parent": Type::Object(Kind::Thread) => object(thread.parent().map(|it| Id::Thread(it.id))),
        "spawned_by": Type::Object(Kind::Call) => match thread.spawned_by() {
            None if thread.parent.is_some() => return Err(NotRecorded("the call that started a sub-agent is missing")),
            call => object(call.map(|it| Id::Call(it.id))),
        },
    }
    Session(all) {
        "id": Text => text(&all.query.session().id),
        "agent": Text => text(&all.query.session().agent),
        "version": Text => text(&all.query.session().version),
        "tokens": Number => {
            all.require_all(Kind::Thread)?;
            int(all.query.usage()?.total())
        },
        "cost_usd": Number => {
            all.require_all(Kind::Thread)?;
            Value::Cost(all.query.cost()?)
        },
        "compactions": Number => {
            all.require_all(Kind::Thread)?;
            int(all.query.session().compactions.values().filter(|it| it.succeeded()).count())
        },
        "duration_ms": Number => duration(&all.query.session().life)?,
        "threads": Type::list(Kind::Thread) => every(all, Kind::Thread)?,
        "turns": Type::list(Kind::Turn) => every(all, Kind::Turn)?,
        "inferences": Type::list(Kind::Inference) => every(all, Kind::Inference)?,
        "calls": Type::list(Kind::Call) => every(all, Kind::Call)?,
        "approvals": Type::list(Kind::Approval) => every(all, Kind::Approval)?,
        "files": Type::list(Kind::File) => every(all, Kind::File)?,
    }
}

impl Object<'_> {
    /// The value of one of its kind's [`fields`].
    pub(super) fn field(&self, name: &str) -> Known<Value> {
        let Id::Missing(missing) = &self.id else {
            return self.view(|viewed| recorded(&viewed, name)).unwrap_or(Err(NotRecorded("an object cannot be read")));
        };
        let query = self.all.query;
        // Some fields are known even for a missing object. They let a rule that excludes such objects hold.
        let known = match &missing.what {
            Absence::Nested(cell, tool) => nested_field(&self.all.get(Id::Call(*cell)), tool.as_deref(), name),
            Absence::Changes(call) if name == "call" && !self.all.get(Id::Call(*call)).is_code_cell() => {
                Some(Value::Object(Id::Call(*call)))
            }
            Absence::Retries(turn) => query.turn(Some(*turn)).and_then(|turn| retry_field(turn, name)),
            Absence::Changes(_) | Absence::Anything(_) => None,
        };
        known.ok_or(missing.why)
    }
}

fn nested_field(cell: &Object<'_>, tool: Option<&str>, name: &str) -> Option<Value> {
    let kind = tool.map(ToolKind::of);
    let is_shell = kind == Some(ToolKind::Shell);
    match name {
        "name" => tool.map(text),
        "kind" => Some(text(CallKind::Tool)),
        "requester" => Some(text("code_cell")),
        "cell" => Some(Value::Object(cell.id.clone())),
        "inference" | "turn" | "thread" => cell.field(name).ok(),
        "command" if tool.is_some() && !is_shell && !cell.all.query.trace().is_proxied() => Some(text("")),
        "edited" if kind.is_some_and(|kind| !kind.edits()) => Some(Value::Bool(false)),
        _ => None,
    }
}

fn retry_field(turn: View<'_, Turn>, name: &str) -> Option<Value> {
    match name {
        "status" => Some(text(InferenceStatus::Failed)),
        "tokens" | "input_tokens" | "cached_tokens" | "output_tokens" => Some(int(0)),
        "cost_usd" => Some(Value::Cost(Cost::default())),
        "text" => Some(text("")),
        "calls" => Some(Value::List(Vec::new())),
        "model" => {
            turn.query.read_inference(*turn.inference_ids().first()?, |it| it.settings.model.as_ref().map(text))?
        }
        "turn" => Some(Value::Object(Id::Turn(turn.id))),
        "thread" => Some(object(turn.thread().map(|it| Id::Thread(it.id)))),
        _ => None,
    }
}

fn text(text: impl ToString) -> Value {
    Value::Text(text.to_string())
}

fn int(number: impl TryInto<i64>) -> Value {
    Value::Int(number.try_into().unwrap_or(i64::MAX))
}

fn object(object: Option<Id>) -> Value {
    object.map_or(Value::Null, Value::Object)
}

fn duration(life: &Lifetime) -> Known<Value> {
    life.duration_ms().map(int).ok_or(NotRecorded("a start or an end has no time"))
}

/// Fails if `call` is a code cell that may have made calls unseen. A missing sub-agent's calls would be in its own turns.
fn all_seen(call: View<'_, Call>) -> Known<()> {
    let unseen = if call.kind == CallKind::CodeCell { call.unseen() } else { Vec::new() };
    unseen.first().map_or(Ok(()), |unseen| Err(unseen.why))
}

/// All objects of `kind`. This fails unless the list is complete, since its `size` and `all` would be wrong.
fn every(all: &Objects<'_>, kind: Kind) -> Known<Value> {
    all.require_all(kind).map(|()| Value::List(all.recorded(kind)))
}
