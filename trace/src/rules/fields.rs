//! The fields that expressions can name. One table for each kind gives both their types and their values.

use rollbook_sources::ToolKind;

use super::mentions::{Argument, RESULT};
use super::object::{Kind, Missing, Object};
use super::schema::parsed_answer;
use super::types::Type;
use crate::event::{
    Access, CallKind, CallStatus, Change, Decider, FailureKind, Gap, InferenceStatus, Outcome, Owner, Scope, Verdict,
};
use crate::not_recorded::Known;
use crate::query::Unseen;
use crate::{Call, Cost, Lifetime, NotRecorded, View};

pub(super) enum Value<'a> {
    Null,
    Bool(bool),
    Int(i64),
    /// Dollars. If a model has no price, a rule that asks for them cannot be judged.
    Cost(Cost),
    Text(String),
    Json(serde_json::Value),
    Object(Object<'a>),
    List(Vec<Object<'a>>),
}

impl Value<'_> {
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

        fn recorded<'a>(object: &Object<'a>, name: &str) -> Known<Value<'a>> {
            match (object, name) {
                $($((Object::$kind($it), $name) => Ok($value),)*)*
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
        "files": Type::list(Kind::File) => Value::List(call.files()?.into_iter().map(Object::File).collect()),
        "access": word!(Access) => match call.access {
            None if call.ran()? && call.query.session().behaviour.is_none() => {
                return Err(NotRecorded("the source does not say whether a call was sandboxed"));
            }
            access => access.map_or(Value::Null, text),
        },
        "duration_ms": Number => duration(&call.life)?,
        "seq": Number => int(call.id.0.0),
        "approval": Type::Object(Kind::Approval) => object(call.approval()?.map(Object::Approval)),
        "cell": Type::Object(Kind::Call) => object(call.cell().map(Object::Call)),
        "inference": Type::Object(Kind::Inference) => object(call.inference().map(Object::Inference)),
        "turn": Type::Object(Kind::Turn) => object(call.turn().map(Object::Turn)),
        "thread": Type::Object(Kind::Thread) => object(call.thread().map(Object::Thread)),
    }
    File(file) {
        "path": Text => text(&file.path),
        "change": word!(Change) => text(file.change),
        "call": Type::Object(Kind::Call) => Value::Object(Object::Call(file.author()?)),
    }
    Approval(approval) {
        "verdict": word!(Verdict, "unanswered") => text(approval.answer.map_or("unanswered", |it| it.0.as_str())),
        "by": word!(Decider) => approval.answer.map_or(Value::Null, |(_, by, _)| text(by)),
        "scope": word!(Scope) => approval.answer.map_or(Value::Null, |(.., scope)| text(scope)),
        "reason": Text => text(&approval.reason),
        "duration_ms": Number => duration(&approval.life)?,
        "seq": Number => int(approval.id.0.0),
        "call": Type::Object(Kind::Call) => object(approval.call().map(Object::Call)),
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
        "calls": Type::list(Kind::Call) => Value::List(inference.calls().map(Object::Call).collect()),
        "turn": Type::Object(Kind::Turn) => object(inference.turn().map(Object::Turn)),
        "thread": Type::Object(Kind::Thread) => object(inference.thread().map(Object::Thread)),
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
        "steps": Number => int(turn.inferences().filter(|it| {
            it.status == InferenceStatus::Completed && matches!(it.owner, Owner::Turn(_))
        }).count()),
        "tokens": Number => int(turn.usage()?.total()),
        "input_tokens": Number => int(turn.usage_so_far()?.input),
        "cached_tokens": Number => int(turn.usage_so_far()?.cached_input),
        "output_tokens": Number => int(turn.usage()?.output),
        "cost_usd": Number => Value::Cost(turn.cost()?),
        "duration_ms": Number => duration(&turn.life)?,
        "seq": Number => int(turn.id.0.0),
        "calls": Type::list(Kind::Call) => {
            turn.query.require_recorded(Gap::UndecodedRequests)?;
            // A missing sub-agent's calls would be in turns of its own.
            let mut cells = turn.calls().filter(|call| call.kind == CallKind::CodeCell);
            cells.try_for_each(all_seen)?;
            Value::List(turn.calls().map(Object::Call).collect())
        },
        "thread": Type::Object(Kind::Thread) => object(turn.thread().map(Object::Thread)),
    }
    Thread(thread) {
        "name": Text => text(thread.name.as_deref().unwrap_or_default()),
        "is_root": Bool => Value::Bool(thread.parent.is_none() && thread.side.is_none()),
        "seq": Number => int(thread.id.0.0),
        "parent": Type::Object(Kind::Thread) => object(thread.parent().map(Object::Thread)),
        "spawned_by": Type::Object(Kind::Call) => match thread.spawned_by() {
            None if thread.parent.is_some() => return Err(NotRecorded("the call that started a sub-agent is missing")),
            call => object(call.map(Object::Call)),
        },
    }
    Session(query) {
        "id": Text => text(&query.session().id),
        "agent": Text => text(&query.session().agent),
        "version": Text => text(&query.session().version),
        "tokens": Number => {
            every(query, Kind::Thread)?;
            int(query.usage()?.total())
        },
        "cost_usd": Number => {
            every(query, Kind::Thread)?;
            Value::Cost(query.cost()?)
        },
        "compactions": Number => {
            every(query, Kind::Thread)?;
            int(query.session().compactions.values().filter(|it| it.succeeded()).count())
        },
        "duration_ms": Number => duration(&query.session().life)?,
        "threads": Type::list(Kind::Thread) => every(query, Kind::Thread)?,
        "turns": Type::list(Kind::Turn) => every(query, Kind::Turn)?,
        "inferences": Type::list(Kind::Inference) => every(query, Kind::Inference)?,
        "calls": Type::list(Kind::Call) => every(query, Kind::Call)?,
        "approvals": Type::list(Kind::Approval) => every(query, Kind::Approval)?,
        "files": Type::list(Kind::File) => every(query, Kind::File)?,
    }
}

impl<'a> Object<'a> {
    /// The value of one of its kind's [`fields`].
    pub(super) fn field(&self, name: &str) -> Known<Value<'a>> {
        let Self::Missing(missing) = self else { return recorded(self, name) };
        // Some fields are known even for a missing object. They let a rule that excludes such objects hold.
        let known = match missing {
            Missing::Nested(unseen) => nested_field(unseen, name),
            Missing::Changes(call, _) if call.kind == CallKind::Tool => {
                (name == "call").then_some(Value::Object(Self::Call(*call)))
            }
            Missing::Retries(turn, _) => match name {
                "status" => Some(text(InferenceStatus::Failed)),
                "tokens" | "input_tokens" | "cached_tokens" | "output_tokens" => Some(int(0)),
                "cost_usd" => Some(Value::Cost(Cost::default())),
                "text" => Some(text("")),
                "calls" => Some(Value::List(Vec::new())),
                "model" => turn.inferences().next().and_then(|first| first.settings.model.as_ref().map(text)),
                "turn" => Some(Value::Object(Self::Turn(*turn))),
                "thread" => Some(object(turn.thread().map(Self::Thread))),
                _ => None,
            },
            Missing::Changes(..) | Missing::Anything(..) => None,
        };
        known.ok_or(missing.why())
    }
}

fn nested_field<'a>(Unseen { owner, tool, .. }: &Unseen<'a>, name: &str) -> Option<Value<'a>> {
    let kind = tool.as_deref().map(ToolKind::of);
    let is_shell = kind == Some(ToolKind::Shell);
    match name {
        "name" => tool.as_ref().map(text),
        "kind" => Some(text(CallKind::Tool)),
        "requester" => Some(text("code_cell")),
        "cell" => Some(Value::Object(Object::Call(*owner))),
        "inference" | "turn" | "thread" => recorded(&Object::Call(*owner), name).ok(),
        "command" if tool.is_some() && !is_shell && !owner.query.trace().is_proxied() => Some(text("")),
        "edited" if kind.is_some_and(|kind| !kind.edits()) => Some(Value::Bool(false)),
        _ => None,
    }
}

fn text<'a>(text: impl ToString) -> Value<'a> {
    Value::Text(text.to_string())
}

fn int<'a>(number: impl TryInto<i64>) -> Value<'a> {
    Value::Int(number.try_into().unwrap_or(i64::MAX))
}

fn object(object: Option<Object<'_>>) -> Value<'_> {
    object.map_or(Value::Null, Value::Object)
}

fn duration<'a>(life: &Lifetime) -> Known<Value<'a>> {
    life.duration_ms().map(int).ok_or(NotRecorded("a start or an end has no time"))
}

fn all_seen(call: View<'_, Call>) -> Known<()> {
    call.unseen().first().map_or(Ok(()), |unseen| Err(unseen.why))
}

/// All objects of `kind`. This fails unless the list is complete, since its `size` and `all` would be wrong.
fn every<'a>(query: &'a crate::Query<'a>, kind: Kind) -> Known<Value<'a>> {
    let all = Object::all(query, kind);
    all.last().map(Object::exists).transpose()?;
    Ok(Value::List(all))
}
