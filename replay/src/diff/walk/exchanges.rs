//! Comparing the POSTs to routes that a proxy did not decode. Lists of models, token counts and probes are left out.

use rollbook_core::wire::Undecoded;
use rollbook_trace::event::{Event, Gap};
use rollbook_trace::{Payload, Seq};
use serde_json::Value;

use super::notes::Note;
use super::{Both, Walk, either, only, pick};
use crate::Cause;
use crate::diff::align::{key, pair_in_any_order};
use crate::diff::normalise::built_in::{IDS, TIMES};
use crate::diff::side::Side;
use crate::diff::{Change, Nature, body};

/// The members by which providers name and date each response, with the normaliser that ignores each.
const RESPONSE_STAMPS: [(&str, &str); 8] = [
    ("id", IDS),
    ("responseId", IDS),
    ("system_fingerprint", IDS),
    ("created", TIMES),
    ("created_at", TIMES),
    ("createTime", TIMES),
    ("total_duration", TIMES),
    ("load_duration", TIMES),
];

struct Post<'a> {
    seq: Seq,
    path: &'a str,
    request: &'a Payload,
    response: &'a Payload,
    status: Option<u16>,
}

fn posts<'a>(side: &Side<'a>) -> Vec<Post<'a>> {
    let posts = side.trace.records().iter().filter_map(|record| match &record.event {
        Event::HttpExchanged { method, path, request, response, exchange, .. }
            if Undecoded::of(method, path, &[]) != Undecoded::Harmless =>
        {
            Some(Post { seq: record.seq, path, request, response, status: exchange.status })
        }
        _ => None,
    });
    posts.collect()
}

fn read(side: &Side<'_>, payload: &Payload) -> Value {
    side.trace.read(payload).map_or_else(|_| side.trace.text(payload).into(), |bytes| body::read(&bytes))
}

/// The keys of a POST, from the strongest to the weakest.
fn keys(side: &Side<'_>, post: &Post<'_>) -> [u64; 3] {
    let request = read(side, post.request);
    let is_protocol = body::is_for_model(&request);
    let request = key((post.path, side.normalised_value(request, is_protocol)));
    [key((request, post.response)), request, key(post.path)]
}

impl<'a> Walk<'a> {
    pub(super) fn exchanges(&mut self) {
        let [a, b] = self.comparer.sides.each_ref().map(posts);
        // Only a proxy sees these routes, and only a bundle keeps their bytes.
        let keeps_them = |side: &Side<'_>| side.lacks(Gap::ToolRuns) && !side.lacks(Gap::RequestBodies);
        if !self.comparer.sides.iter().all(keeps_them) {
            self.unchecked.extend(Some(Gap::RequestBodies).filter(|_| !a.is_empty() || !b.is_empty()));
            return;
        }
        let keys = self.comparer.each([&a, &b], |side, posts| Vec::from_iter(posts.iter().map(|it| keys(side, it))));
        for places in pair_in_any_order([&keys[0], &keys[1]], |_| Vec::new()) {
            let both = pick([&a, &b], places);
            if let Some((post, note)) = either(both).zip(self.compare_posts(both)) {
                self.note_on_route(format!("POST {}", post.path), note);
            }
        }
    }

    /// How two POSTs differ. If the requests do, the responses are a consequence and are not compared.
    fn compare_posts(&self, both: Both<&Post<'a>>) -> Option<Note> {
        let comparer = self.comparer;
        let events = both.map(|post| post.map(|post| post.seq));
        let [Some(a), Some(b)] = both else {
            let shown = comparer.each(both, |side, post| post.map(|post| read(side, post.request).to_string()));
            let note = Note::new(Cause::UserInput, Nature::Input, format!("a request {}", only(&both)), events);
            return Some(note.with_texts("body", shown));
        };
        let requests = comparer.each([a.request, b.request], read);
        let is_protocol = requests.iter().all(body::is_for_model);
        let changes = comparer.values("body", requests, is_protocol);
        if !changes.is_empty() {
            let is_model = changes.iter().any(|change| change.field == "body.model");
            let cause = if is_model { Cause::Settings } else { Cause::UserInput };
            return Some(Note::new(cause, Nature::Input, "the request", events).with(changes));
        }
        let statuses = [a, b].map(|post| post.status.map(|status| status.to_string()));
        let changes = match Change::of_strings("status", statuses) {
            Some(change) => vec![change],
            None => {
                let responses = comparer.each([a.response, b.response], |side, response| {
                    let mut value = read(side, response);
                    // The elements of an array are data, unless they are the events of a stream.
                    if !side.trace.text(response).trim_start().starts_with('[') {
                        self.remove_stamps(&mut value);
                    }
                    value
                });
                comparer.values("response", responses, false)
            }
        };
        let note = Note::new(Cause::ModelOutput, Nature::Action, "the response", events);
        (!changes.is_empty()).then(|| note.with(changes))
    }

    fn remove_stamps(&self, response: &mut Value) {
        let is_stamp = |member: &str| {
            RESPONSE_STAMPS.iter().any(|(stamp, name)| *stamp == member && self.comparer.normalisers.is_on(name))
        };
        match response {
            Value::Array(events) => events.iter_mut().for_each(|event| self.remove_stamps(event)),
            Value::Object(members) => members.retain(|member, _| !is_stamp(member)),
            _ => {}
        }
    }
}
