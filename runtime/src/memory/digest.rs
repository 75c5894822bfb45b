//! A session, cut down to what a model can read at once, with the number of each event and without secrets.

use std::collections::BTreeMap;

use rollbook_machine::layout;
use rollbook_trace::event::{Event, ItemKind, Origin, Owner, Record, Verdict};
use rollbook_trace::{Seq, Trace, estimate_tokens};
use serde_json::json;

/// How many tokens of a message, and of a call or its result, are kept.
const MESSAGE_TOKENS: u64 = 500;
const CALL_TOKENS: u64 = 120;

/// One line for each event that is shown. If they pass `tokens`, the middle of the session is left out.
pub(super) fn of(trace: &Trace, tokens: u64) -> BTreeMap<Seq, String> {
    let mut entries: Vec<_> = trace.records().iter().filter_map(|it| Some((it.seq, entry(trace, it)?))).collect();
    // Secrets are masked before anything is cut, because half of a secret would not be recognised.
    crate::memory_file::mask(&mut entries.iter_mut().map(|(_, (_, text, _))| text).collect::<Vec<_>>());
    let line = |(seq, (kind, text, max_tokens)): (Seq, (&str, String, u64))| {
        (seq, format!(r#"{{"event":{seq},"{kind}":{}}}"#, json!(layout::truncate(text.trim(), 0, max_tokens))))
    };
    let mut rest = entries.into_iter().map(line);
    let mut kept = BTreeMap::new();
    let mut size = 0;
    while let Some((seq, line)) = if kept.len() % 2 == 0 { rest.next() } else { rest.next_back() } {
        size += estimate_tokens(line.len() as u64);
        if size > tokens {
            break;
        }
        kept.insert(seq, line);
    }
    kept
}

/// The kind, text and token limit of one event. Instructions and the memory are left out, so no note comes from a note.
fn entry(trace: &Trace, record: &Record) -> Option<(&'static str, String, u64)> {
    let session = trace.session();
    let (kind, text, max_tokens) = match &record.event {
        Event::ItemAdded { item, .. } if item.origin == Origin::User => {
            ("user", trace.content(&item.json).text, MESSAGE_TOKENS)
        }
        Event::InferenceFinished { inference, response, .. } => {
            session.inferences.get(inference).filter(|inference| matches!(inference.owner, Owner::Turn(_)))?;
            let messages = response.output.iter().filter(|item| matches!(item.kind, ItemKind::Message(_)));
            let texts: Vec<_> = messages.map(|item| trace.content(&item.json).text).collect();
            ("agent", texts.join("\n"), MESSAGE_TOKENS)
        }
        Event::CallRequested { name, input, command, .. } => {
            ("call", format!("{name} {}", trace.text(command.as_ref().unwrap_or(input))), CALL_TOKENS)
        }
        Event::CallFinished { call, result, .. } => {
            ("result", format!("of event {}, {}: {}", call.0, result.status, trace.text(&result.output)), CALL_TOKENS)
        }
        Event::CallClosed { call, message, .. } => ("result", format!("of event {}: {message}", call.0), CALL_TOKENS),
        Event::ApprovalResolved { verdict: Verdict::Denied, by, reason, .. } => {
            ("refusal", format!("by the {by}: {}", reason.as_deref().unwrap_or_default()), CALL_TOKENS)
        }
        Event::TurnEnded { error: Some(error), .. } => ("failure", error.message.clone(), CALL_TOKENS),
        _ => return None,
    };
    (!text.trim().is_empty()).then_some((kind, text, max_tokens))
}
