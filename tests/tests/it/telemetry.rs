//! Spans follow the owner graph, say nothing private unless asked, and never get in a turn's way.

use std::collections::BTreeSet;
use std::io::{BufRead, BufReader, Write};
use std::net::TcpListener;
use std::sync::{Arc, Mutex};

use opentelemetry_proto::tonic::collector::trace::v1::{
    ExportTracePartialSuccess, ExportTraceServiceRequest, ExportTraceServiceResponse,
};
use opentelemetry_proto::tonic::common::v1::any_value::Value as Any;
use opentelemetry_proto::tonic::trace::v1::Span;
use prost::Message;
use rollbook_trace::Source;
use serde_json::{Value, json};

use crate::support::{Place, corpus, wait_until};

const SCRIPT: &str = "http 429 rate_limit_exceeded Private refusal.\nheader retry-after 0\n---\n\
    think Private thought.\nrun echo Private größe; exit 3\nusage 100 7\n---\nsay Private answer.";

/// A request's head and body.
type Request = (String, Vec<u8>);

/// A collector on loopback that gives every request the same answer.
struct Collector {
    url: String,
    seen: Arc<Mutex<Vec<Request>>>,
}

impl Collector {
    fn new(status: u16, answer: Vec<u8>) -> Self {
        let seen = Arc::<Mutex<Vec<Request>>>::default();
        let log = seen.clone();
        let port = rollbook_tests::http::listen(move |request, connection| {
            let headers: String = request.headers.iter().map(|(name, value)| format!("\n{name}: {value}")).collect();
            log.lock().unwrap().push((request.start + &headers, request.body));
            connection.respond(status, &[], &answer);
        });
        Self { url: format!("http://127.0.0.1:{port}"), seen }
    }

    fn take(&self) -> (String, Vec<Span>) {
        wait_until("spans arrive", || !self.seen.lock().unwrap().is_empty());
        let (heads, bodies): (Vec<_>, Vec<_>) = self.seen.lock().unwrap().drain(..).unzip();
        (heads.join("\n"), spans(&bodies.concat()))
    }
}

fn spans(bytes: &[u8]) -> Vec<Span> {
    let resources = ExportTraceServiceRequest::decode(bytes).unwrap().resource_spans;
    resources.into_iter().flat_map(|it| it.scope_spans).flat_map(|it| it.spans).collect()
}

fn exported(place: &Place, session: &str, more: &[&str]) -> Vec<u8> {
    place.run(&[&["export", session, "--format", "otlp", "-o", "spans.pb"], more].concat()).exits(0);
    std::fs::read(place.project().join("spans.pb")).unwrap()
}

fn attribute(span: &Span, key: &str) -> Value {
    match span.attributes.iter().find(|it| it.key == key).and_then(|it| it.value.clone()?.value) {
        Some(Any::StringValue(text)) => json!(text),
        Some(Any::IntValue(number)) => json!(number),
        Some(Any::BoolValue(truth)) => json!(truth),
        _ => Value::Null,
    }
}

/// Each span's name below its parent's. Ids are sound, and times are in order.
#[track_caller]
fn outline(spans: &[Span]) -> Vec<String> {
    assert_eq!(spans.iter().map(|span| &span.span_id).collect::<BTreeSet<_>>().len(), spans.len());
    let line = |span: &Span| {
        assert_eq!((span.trace_id.len(), span.span_id.len()), (16, 8));
        assert!(0 < span.start_time_unix_nano && span.start_time_unix_nano <= span.end_time_unix_nano, "{span:?}");
        if span.parent_span_id.is_empty() {
            return span.name.clone();
        }
        let parent = spans.iter().find(|it| it.span_id == span.parent_span_id).expect("its parent");
        assert_eq!(parent.trace_id, span.trace_id);
        format!("{} > {}", parent.name, span.name)
    };
    spans.iter().map(line).collect()
}

#[test]
fn spans_follow_the_owners_and_hold_no_content() {
    let place = Place::new();
    place.play(SCRIPT, &["Private prompt."]).exits(0);
    let bytes = exported(&place, "last", &[]);
    let text = String::from_utf8_lossy(&bytes);
    assert!(!text.contains("Private") && !text.contains("project"), "{text}");
    let spans = spans(&bytes);
    let turn = "invoke_agent rollbook";
    let request = "invoke_agent rollbook > chat scripted";
    assert_eq!(outline(&spans), [turn, request, request, "chat scripted > execute_tool exec_command", request]);
    let values = |key| json!(spans.iter().map(|span| attribute(span, key)).collect::<Vec<_>>());
    assert_eq!(values("error.type"), json!([null, "rate_limit", null, "failed", null]));
    assert_eq!(values("process.exit.code"), json!([null, null, null, 3, null]));
    assert_eq!(values("gen_ai.usage.input_tokens")[2], 100);
    assert_eq!(values("gen_ai.conversation.id")[0], place.trace().session().id);
    assert_eq!(spans.iter().map(|span| span.status.is_some()).collect::<Vec<_>>(), [false, true, false, true, false]);
    place.run(&["why", "last", &values("rollbook.event")[3].to_string()]).exits(0).stdout_contains("exec_command");
}

#[test]
fn content_is_added_on_request_with_secrets_masked_and_texts_cut() {
    let place = Place::new();
    let key = format!("ghp_{}", "aB3dE6gH9".repeat(4));
    place.play(SCRIPT, &[&format!("Private prompt with {key} {}", "é".repeat(20_000))]).exits(0);
    let bytes = exported(&place, "last", &["--content"]);
    assert!(!String::from_utf8_lossy(&bytes).contains(&key));
    let spans = spans(&bytes);
    let messages =
        |at: usize, key| serde_json::from_str::<Value>(attribute(&spans[at], key).as_str().unwrap()).unwrap();
    let prompt = &messages(0, "gen_ai.input.messages")[0]["parts"][0]["content"];
    assert!(prompt.as_str().is_some_and(|text| text.starts_with("Private prompt") && text.ends_with("more bytes]")));
    assert!(attribute(&spans[1], "rollbook.error.message").as_str().unwrap().contains("Private refusal."));
    assert_eq!(attribute(&spans[3], "gen_ai.tool.call.result"), "Private größe\n");
    let input = messages(4, "gen_ai.input.messages");
    assert_eq!((input.as_array().unwrap().len(), &input[0]["parts"][0]["type"]), (1, &json!("tool_call_response")));
    assert_eq!(
        messages(4, "gen_ai.output.messages")[0]["parts"],
        json!([{"type": "text", "content": "Private answer."}])
    );
}

#[test]
fn a_foreign_session_without_times_gets_estimated_ones() {
    let place = Place::new();
    let lines = [
        json!({"type": "session_started", "agent": "my-agent", "model": "m"}),
        json!({"type": "user", "text": "Go."}),
        json!({"type": "tool_call", "call_id": "c", "name": "größe"}),
    ];
    place.write("öwn.jsonl", format!("\u{feff}{}", lines.map(|line| format!("{line}\r\n")).concat()));
    let spans = spans(&exported(&place, "öwn.jsonl", &[]));
    assert_eq!(
        outline(&spans),
        ["invoke_agent my-agent", "invoke_agent my-agent > chat m", "chat m > execute_tool größe"]
    );
    assert!(spans.iter().all(|span| attribute(span, "rollbook.time_estimated") == true));
}

#[test]
fn each_turn_sends_its_own_spans_once_and_they_are_those_of_an_export() {
    let mut place = Place::new();
    let collector = Collector::new(200, Vec::new());
    place.env.push(("TOKEN".into(), "token-of-the-collector".into()));
    place.configure(&format!("[otel]\nendpoint = '{}'\nenv_headers = {{ x-key = 'TOKEN' }}", collector.url));
    place.play("run echo \"[$TOKEN]\"\n---\nsay One.", &["First."]).exits(0).neither_stream_contains("token-of-the");
    let (head, first) = collector.take();
    for part in ["POST /v1/traces ", "content-type: application/x-protobuf", "x-key: token-of-the-collector"] {
        assert!(head.contains(part), "{head}");
    }
    place.play("say Two.", &["resume", "--last", "Second."]).exits(0);
    let (_, second) = collector.take();
    assert_eq!((first.len(), second.len()), (4, 2));
    assert_ne!(first[0].trace_id, second[0].trace_id);
    let all = [first, second].concat();
    assert_eq!(spans(&exported(&place, "last", &[])), all);

    let other = Collector::new(200, Vec::new());
    for (target, gets_key) in [(&collector, true), (&other, false)] {
        place.run(&["export", "last", "--format", "otlp", "-o", &target.url]).exits(0).stderr_contains("Sent 6 spans");
        let (head, spans) = target.take();
        assert_eq!((head.contains("x-key"), &spans), (gets_key, &all));
    }
}

#[test]
fn a_collector_that_fails_or_never_answers_fails_no_turn() {
    let place = Place::new();
    let partial = ExportTracePartialSuccess { rejected_spans: 2, error_message: "too old".into() };
    let partial = Collector::new(200, ExportTraceServiceResponse { partial_success: Some(partial) }.encode_to_vec());
    let broken = Collector::new(503, Vec::new());
    let silent = TcpListener::bind("127.0.0.1:0").unwrap();
    for url in [broken.url.clone(), format!("http://{}", silent.local_addr().unwrap())] {
        let ran =
            place.play("say Done.", &["-c", &format!("otel.endpoint={url}"), "Go."]).exits(0).stderr_contains("spans");
        assert_eq!(ran.stdout, "Done.\n");
        place.verified();
    }
    let export = |url: &str| place.run(&["export", "last", "--format", "otlp", "-o", url]).exits(2);
    export(&format!("{}/hidden?key=hidden", broken.url)).stderr_contains("HTTP 503").neither_stream_contains("hidden");
    export(&partial.url).stderr_contains("rejected 2 spans: too old");
    place
        .play("say Done.", &["-c", "otel.endpoint=collector:4317", "Go."])
        .exits(2)
        .stderr_contains("must be an http or https URL");
    place
        .play("say Done.", &["-c", "otel.endpiont=x", "Go."])
        .exits(0)
        .stderr_contains("nearest known one is `otel.endpoint`");
    place
        .run(&["config", "-c", "otel.headers.x-key=hush-hush"])
        .exits(0)
        .stdout_contains("otel.headers.x-key")
        .neither_stream_contains("hush-hush");
}

#[test]
fn a_project_that_is_not_trusted_cannot_set_an_endpoint() {
    let place = Place::new();
    let collector = Collector::new(200, Vec::new());
    place.write(".rollbook/config.toml", format!("otel.endpoint = '{}'", collector.url));
    place.play("say Done.", &["Go."]).exits(0).stderr_contains("`otel.endpoint` did not apply");
    assert!(collector.seen.lock().unwrap().is_empty());
}

/// Decodes each file, fails on what OpenTelemetry's own packages do not define, and prints each span's name.
const DECODE: &str = r#"
import json, sys, typing
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest
from opentelemetry.semconv._incubating.attributes import gen_ai_attributes as conventions
from opentelemetry.util.genai import _inference_invocation, types
from pydantic import TypeAdapter

names = {it for module in (conventions, _inference_invocation) for it in vars(module).values() if isinstance(it, str)}
providers = {it.value for it in conventions.GenAiProviderNameValues}
parts = {"text": types.TextPart, "reasoning": types.ReasoningPart, "tool_call": types.ToolCallRequestPart,
         "tool_call_response": types.ToolCallResponsePart}
parts = {kind: TypeAdapter(part) for kind, part in parts.items()}

def check(key, value):
    assert key in names, key
    if key.startswith("gen_ai.usage."):
        assert value.HasField("int_value"), key
    elif key == conventions.GEN_AI_OPERATION_NAME:
        conventions.GenAiOperationNameValues(value.string_value)
    elif key == conventions.GEN_AI_PROVIDER_NAME:
        name = value.string_value
        assert name in providers or not any(known in name.lower() for known in providers), name
    elif key == conventions.GEN_AI_RESPONSE_FINISH_REASONS:
        [reason] = value.array_value.values
        assert reason.string_value in typing.get_args(types.FinishReason), reason
    elif key in (conventions.GEN_AI_INPUT_MESSAGES, conventions.GEN_AI_OUTPUT_MESSAGES):
        for message in json.loads(value.string_value):
            types.Role(message["role"])
            for part in message["parts"]:
                parts[part["type"]].validate_python(part)

for path in sys.argv[1:]:
    request = ExportTraceServiceRequest.FromString(open(path, "rb").read())
    size = request.ByteSize()
    request.DiscardUnknownFields()
    assert request.ByteSize() == size, path
    spans = [span for r in request.resource_spans for s in r.scope_spans for span in s.spans]
    for it in (it for span in spans for it in span.attributes if it.key.startswith("gen_ai.")):
        check(it.key, it.value)
    print(json.dumps([span.name for span in spans]))
"#;

#[test]
#[ignore = "needs Python with OpenTelemetry's packages, and the corpus"]
fn the_official_definitions_decode_our_spans_and_those_of_other_agents() {
    let place = Place::new();
    let corpus = corpus();
    place.play(SCRIPT, &["Go."]).exits(0);
    let mut sessions = vec![place.trace().path().to_owned()];
    for folder in ["public/claude-code", "public/atif", "public/pi", "public/codex"] {
        let entries = corpus.join(folder).read_dir().unwrap().map(|entry| entry.unwrap().path());
        sessions.extend(entries.filter(|path| Source::one(path).is_ok()));
    }
    let mut files = Vec::new();
    let mut names = Vec::new();
    let mut sub_agents = 0;
    for session in &sessions {
        let bytes = exported(&place, session.to_str().unwrap(), &["--content"]);
        let spans = spans(&bytes);
        let trace = Source::one(session).unwrap().read().unwrap();
        sub_agents += outline(&spans).iter().filter(|line| line.contains("> invoke_agent")).count();
        let tokens: u64 = spans.iter().filter_map(|span| attribute(span, "gen_ai.usage.input_tokens").as_u64()).sum();
        assert_eq!(
            tokens,
            trace.session().inferences.values().filter_map(|it| it.usage).map(|it| it.input).sum::<u64>()
        );
        names.push(json!(spans.iter().map(|span| &span.name).collect::<Vec<_>>()));
        files.push(format!("{}.pb", files.len()));
        place.write(files.last().unwrap(), bytes);
    }
    assert!(sessions.len() > 20 && sub_agents > 0, "{} sessions, {sub_agents} sub-agents", sessions.len());
    let python = std::env::var("ROLLBOOK_PYTHON").expect("ROLLBOOK_PYTHON names a Python");
    let ran = crate::support::Ran::from(place.program(&python).args(["-c", DECODE]).args(files).output().unwrap());
    assert_eq!(ran.exits(0).json_lines(), names);
}

#[test]
fn the_app_server_sends_a_turn_while_its_thread_stays_open() {
    let place = Place::new();
    let collector = Collector::new(200, Vec::new());
    place.configure(&format!("otel.endpoint = '{}'", collector.url));
    place.write("server.script", "say One.\n---\nsay Two.");
    let mut command = place.command(&["app-server", "--script", "server.script"]);
    let mut server = command.stdin(std::process::Stdio::piped()).spawn().unwrap();
    let mut input = server.stdin.take().unwrap();
    let mut lines = BufReader::new(server.stdout.take().unwrap()).lines();
    let mut ask = |id: u32, method: &str, params: Value| {
        writeln!(input, "{}", json!({"id": id, "method": method, "params": params})).unwrap();
        let mut messages = lines.by_ref().map(|line| serde_json::from_str::<Value>(&line.unwrap()).unwrap());
        let answer = messages.find(|message| message["id"] == id).unwrap();
        assert!(answer["error"].is_null(), "{answer}");
        answer
    };
    ask(1, "initialize", json!({"clientInfo": {"name": "test", "version": "1"}}));
    let thread = ask(2, "thread/start", json!({}))["result"]["thread"]["id"].take();
    for turn in 1..=2 {
        ask(2 + turn, "turn/start", json!({"threadId": thread, "input": [{"type": "text", "text": "Go."}]}));
        let (_, spans) = collector.take();
        assert_eq!((spans.len(), attribute(&spans[0], "rollbook.turn")), (2, json!(turn)));
    }
    drop(input);
    assert!(server.wait().unwrap().success());
    assert!(collector.seen.lock().unwrap().is_empty());
}
