//! Deriving the events of a log's one sample, and its task.

use std::sync::Arc;

use rollbook_core::Timestamp;
use rollbook_core::builder::SessionStart;
use rollbook_core::error::{Error, Result};
use rollbook_core::event::{Failure, FailureKind, Gap};
use rollbook_core::json::{self, Object, Raw};

use super::NAME;
use super::events::{Attachments, Walk};
use crate::conversation::{self, Ending, Steps};
use crate::dataset::Document;
use crate::derived::{At, Derived};
use crate::file::SourceFile;
use crate::task::{Task, key_in};
use crate::transcript::{self, Body, Thread};

pub(super) fn read(id: &str, files: &[Arc<SourceFile>], out: &mut Derived) -> Result<()> {
    let Some(file) = files.first() else { return Ok(()) };
    let document = Document::load(file)?;
    let log = document.root().unwrap_or_default();
    let Some((text, sample)) = log.get("samples").and_then(|samples| json::objects(samples).next()) else {
        return Err(Error::NotASession {
            path: file.path.clone(),
            reason: "the sample is no longer in the log".into(),
        });
    };
    let eval = log.object("eval");
    let at = |key| At { time: sample.str(key).and_then(|time| Timestamp::parse(&time)), ..document.at(text) };
    let ending = Ending { at: at("completed_at"), error: failure(&sample) };
    let attachments = Attachments::of(&sample);
    let (mut requests, runs) = Walk::through(&document, &attachments, &sample);
    let threads = if requests.is_empty() {
        vec![from_messages(&document, &attachments, &sample, &eval, ending)]
    } else {
        if let Some(last) = requests.iter_mut().rfind(|request| request.side.is_none() && request.within.is_none()) {
            last.ending = Some(ending);
        }
        conversation::threads(at("started_at"), requests, runs)
    };
    let mut gaps = conversation::gaps(&threads);
    gaps.retain(|gap| *gap != Gap::Approvals);
    out.task = Some(task(&log, &sample));
    let version = eval.object("packages").string("inspect_ai").unwrap_or_default();
    transcript::write_events(SessionStart { version, ..SessionStart::new(id, NAME, gaps) }, threads, out);
    Ok(())
}

/// The conversation of a sample that logged no request, as when another program ran the model.
fn from_messages(
    document: &Document<'_>,
    attachments: &Attachments<'_>,
    sample: &Object<'_>,
    eval: &Object<'_>,
    ending: Ending,
) -> Thread {
    let mut steps = Steps::default();
    steps.settings.model = eval.string("model");
    for (text, _) in sample.get("messages").into_iter().flat_map(json::objects) {
        let resolved = attachments.resolve(text);
        Object::parse(resolved.as_bytes()).into_iter().for_each(|it| steps.add(document.at(text), &resolved, &it));
    }
    steps.push(ending.at, Body::TurnEnd(ending.error));
    steps.finish(ending.at)
}

fn failure(sample: &Object<'_>) -> Option<Failure> {
    let limit = || {
        let limit = sample.object("limit");
        let kind = limit.str("type")?;
        let message = limit.string("reason").unwrap_or_else(|| format!("the sample reached its {kind} limit"));
        Some(Failure::new(FailureKind::Limit, message))
    };
    sample.object("error").string("message").map(|message| conversation::failure(&message)).or_else(limit)
}

/// Samples are numbered from 1 in each of Inspect's tasks, so the key has the task's name too.
fn task(log: &Object<'_>, sample: &Object<'_>) -> Task {
    let name = log.object("eval").string("task").map(|name| name + "/").unwrap_or_default();
    let key = key_in(sample, &["id"]).map(|id| name + &id);
    let mut task = Task::scored(score(&log.object("results"), sample));
    task.key = key;
    task.trial = sample.number("epoch");
    task
}

/// The score that the log's headline is of, or else the first.
pub(super) fn score<'a>(results: &Object<'_>, sample: &Object<'a>) -> Option<Raw<'a>> {
    let headline = results.object("headline");
    let scores = sample.object("scores");
    let chosen = match headline.str("scorer") {
        Some(scorer) => scores.get(&scorer),
        None => scores.members().next().map(|(_, score)| score).or(sample.get("score")),
    };
    let value = Object::of(chosen?)?.get("value")?;
    // One scorer may give several scores, by their names.
    let Some(named) = Object::of(value) else { return Some(value) };
    headline.str("score").and_then(|name| named.get(&name)).or(named.members().next().map(|(_, it)| it))
}
