//! A running `serve` or `record`, and requests to send it.

use std::io::{BufRead, BufReader};
use std::os::unix::process::CommandExt;
use std::process::Child;

use rollbook_core::wire::{Decoder, Wire};
use rollbook_tests::http::{self, Connection, Message};
use rollbook_trace::event::{Ending, Response};
use rollbook_trace::{Content, InferenceId};
use rustix::process::{Pid, Signal};
use serde_json::{Value, json};

use crate::support::{Place, Ran};

pub(crate) struct Running {
    child: Option<Child>,
    pub(crate) port: u16,
}

impl Running {
    /// Starts a command that prints its base URL once it is ready.
    pub(crate) fn start(place: &Place, arguments: &[&str]) -> Self {
        // In a terminal's foreground group, a SIGINT would be taken for the keyboard's.
        let mut child = place.command(arguments).process_group(0).spawn().unwrap();
        let mut url = String::new();
        BufReader::new(child.stdout.as_mut().unwrap()).read_line(&mut url).unwrap();
        match url.strip_prefix("http://127.0.0.1:").and_then(|rest| rest.strip_suffix("/v1\n")?.parse().ok()) {
            Some(port) => Self { child: Some(child), port },
            None => panic!("{url:?}, {:?}", Ran::from(child.wait_with_output().unwrap())),
        }
    }

    pub(crate) fn script(place: &Place, script: &str) -> Self {
        place.write("réponses.script", format!("\u{feff}{}", script.replace('\n', "\r\n")));
        Self::start(place, &["serve", "--script", "réponses.script"])
    }

    pub(crate) fn recorder(place: &Place, upstream: u16) -> Self {
        Self::start(place, &["record", "--upstream", &format!("http://127.0.0.1:{upstream}/v1")])
    }

    /// Serves the session that was written last.
    pub(crate) fn server(place: &Place, more: &[&str]) -> Self {
        Self::start(place, &[&["serve", "last", "--report", "report.json"], more].concat())
    }

    pub(crate) fn begin(&self, method: &str, target: &str, headers: &[&str], body: &[u8]) -> Connection {
        let mut connection = Connection::open(self.port);
        connection.write(&http::request(method, target, headers, body));
        connection
    }

    pub(crate) fn send(&self, method: &str, target: &str, headers: &[&str], body: &[u8]) -> Message {
        self.begin(method, target, headers, body).receive().unwrap()
    }

    pub(crate) fn post(&self, wire: Wire, body: &Value) -> Message {
        let mut body = body.clone();
        let mut route = route(wire);
        if let Some(members) = body.as_object_mut().filter(|_| wire == Wire::Gemini) {
            let is_streamed = members.remove("stream").is_some_and(|stream| stream == true);
            let method = if is_streamed { "streamGenerateContent?alt=sse" } else { "generateContent" };
            route = format!("/v1beta/models/{}:{method}", members.remove("model").unwrap().as_str().unwrap());
        }
        self.send("POST", &route, &[], body.to_string().as_bytes())
    }

    /// What the model says to a chat of these messages.
    pub(crate) fn chat(&self, messages: &[Value]) -> String {
        said(Wire::Chat, &self.post(Wire::Chat, &chat(messages)))
    }

    pub(crate) fn signal(mut self, signal: Signal) -> Ran {
        let child = self.child.take().unwrap();
        rustix::process::kill_process(Pid::from_child(&child), signal).unwrap();
        child.wait_with_output().unwrap().into()
    }

    pub(crate) fn stop(self) -> Ran {
        self.signal(Signal::TERM)
    }

    /// Stops a [`Running::server`], whose exit status must agree with its report.
    #[track_caller]
    pub(crate) fn report(self, place: &Place) -> Value {
        let ran = self.stop();
        let report: Value = serde_json::from_str(&place.read("report.json").unwrap()).unwrap();
        ran.exits(if report["ok"] == true { 0 } else { 1 });
        report
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        if let Some(mut child) = self.child.take() {
            let _ = child.kill().and_then(|()| child.wait());
        }
    }
}

/// Records what `client` sends to a provider that follows `script`.
pub(crate) fn record(place: &Place, script: &str, client: impl FnOnce(&Running)) {
    let upstream = Running::script(place, script);
    let recorder = Running::recorder(place, upstream.port);
    client(&recorder);
    recorder.stop().exits(0);
    upstream.stop().exits(0);
}

pub(crate) fn route(wire: Wire) -> String {
    format!("/v1{}", wire.path())
}

pub(crate) fn chat(messages: &[Value]) -> Value {
    json!({"model": "m", "stream": true, "messages": messages})
}

pub(crate) fn says(role: &str, text: &str) -> Value {
    json!({"role": role, "content": text})
}

pub(crate) fn calls(id: &str, name: &str, arguments: &Value) -> Value {
    let call = json!({"id": id, "type": "function", "function": {"name": name, "arguments": arguments.to_string()}});
    json!({"role": "assistant", "tool_calls": [call]})
}

pub(crate) fn result(id: &str, text: &str) -> Value {
    json!({"role": "tool", "tool_call_id": id, "content": text})
}

pub(crate) fn decode(wire: Wire, answer: &Message) -> Response {
    let mut decoder = Decoder::new(wire, InferenceId::default(), answer.subject().parse().ok());
    decoder.push(&wire.events_of(&answer.body).map_or_else(|| answer.body.clone(), String::into_bytes), &mut |_| {});
    decoder.finish(&Ending::Closed)
}

/// An answer in a few words: its texts and calls, or its status and error.
pub(crate) fn said(wire: Wire, answer: &Message) -> String {
    let response = decode(wire, answer);
    let items = response.output.iter().map(|item| Content::parse(item.json.bytes().unwrap()));
    let parts = items.map(|it| it.call.map_or(it.text, |call| format!("{} {}", call.name, call.input)));
    let error = response.error.map(|error| format!("{} {}", answer.subject(), error.kind));
    parts.chain(error).collect::<Vec<_>>().join(" | ")
}
