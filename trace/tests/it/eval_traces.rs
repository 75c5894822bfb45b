//! Traces that evals, tracers and test libraries wrote, held to what their provider saw. `fixtures/traces/make.py` makes
//! them.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use rollbook_trace::event::{FailureKind, Gap, ItemKind};
use rollbook_trace::{Imported, Rule, Source, Standing, Stats, Trace};
use serde_json::{Value, json};

use crate::bounded::agreed;
use crate::rollout::Folder;
use crate::support::{Home, bundle_of};

pub(crate) fn fixture(name: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).with_file_name("fixtures").join("traces").join(name)
}

pub(crate) fn text_of(name: &str) -> String {
    std::fs::read_to_string(fixture(name)).unwrap()
}

/// The sessions at `path`, and what could not be read there.
pub(crate) fn found(path: &Path) -> (Vec<Trace>, Vec<String>) {
    let (sources, errors) = Source::find(&[path]).unwrap();
    (sources.iter().map(|source| source.read().unwrap()).collect(), errors.iter().map(ToString::to_string).collect())
}

#[track_caller]
pub(crate) fn sessions(path: &Path) -> Vec<Trace> {
    let (traces, errors) = found(path);
    assert_eq!(errors, [""; 0]);
    traces
}

/// The one session in a file with this `content`.
#[track_caller]
pub(crate) fn session_in(content: impl AsRef<[u8]>) -> (Trace, Folder) {
    let folder = Folder::of(&[]);
    let mut traces = sessions(&folder.write("trace.json", content));
    assert_eq!(traces.len(), 1);
    (traces.remove(0), folder)
}

pub(crate) fn calls(trace: &Trace) -> Vec<String> {
    trace.session().calls.values().map(|call| format!("{} {}", call.name, call.status)).collect()
}

pub(crate) fn outcomes(trace: &Trace) -> Vec<&'static str> {
    trace.session().root_turns().map(|turn| turn.outcome.as_str()).collect()
}

/// What the request with this number carried, with the first words of each message.
pub(crate) fn context(trace: &Trace, number: u32) -> Vec<String> {
    let word = |entry: &rollbook_trace::Entry| match &entry.item.kind {
        ItemKind::Call(_) => "call".into(),
        ItemKind::Result(_) => "result".into(),
        _ => trace.content(&entry.item.json).text.split_whitespace().take(2).collect::<Vec<_>>().join(" "),
    };
    trace.session().seen_by(trace.session().request(number).unwrap()).map(word).collect()
}

/// A session's task as `key trial score passed`, with `-` for what it lacks.
pub(crate) fn task(trace: &Trace) -> String {
    let task = trace.task().cloned().unwrap_or_default();
    let parts = [
        task.key,
        task.trial.map(|it| it.to_string()),
        task.score.map(|it| it.to_string()),
        task.passed.map(|it| it.to_string()),
    ];
    parts.map(|part| part.unwrap_or("-".into())).join(" ")
}

fn counted() -> BTreeMap<String, BTreeMap<String, BTreeMap<String, u64>>> {
    serde_json::from_str(&text_of("counts.json")).unwrap()
}

/// The totals in the shape of `counts.json`.
fn totals(traces: &[Trace]) -> BTreeMap<(String, String), u64> {
    let mut totals = BTreeMap::new();
    for stats in traces.iter().map(|trace| Stats::of(trace.session())) {
        let tokens = [
            ("input", stats.tokens.input),
            ("cached_input", stats.tokens.cached_input),
            ("output", stats.tokens.output),
        ];
        let counts = (stats.inferences.iter().map(|(status, count)| ("inferences", status.as_str(), *count)))
            .chain(stats.side_requests.values().map(|count| ("inferences", "completed", *count)))
            .chain(stats.tools.iter().map(|(name, count)| ("tools", name.as_str(), *count)))
            .chain(tokens.map(|(name, count)| ("tokens", name, count)));
        for (group, name, count) in counts.filter(|(.., count)| *count > 0) {
            *totals.entry((group.into(), name.into())).or_default() += count;
        }
    }
    totals
}

#[test]
fn every_trace_counts_what_the_provider_counted_and_has_no_error() {
    let counted = counted();
    assert!(counted.len() >= 22);
    for (name, groups) in counted {
        let counts = groups
            .into_iter()
            .flat_map(|(group, counts)| counts.into_iter().map(move |(name, count)| ((group.clone(), name), count)));
        assert_eq!(totals(&sessions(&fixture(&name))), counts.filter(|(_, count)| *count > 0).collect(), "{name}");
        for source in Source::find(&[fixture(&name)]).unwrap().0 {
            let findings = agreed(&source).findings;
            assert!(findings.iter().all(|finding| finding.rule == Rule::TurnSucceeds), "{name}: {findings:?}");
        }
    }
}

#[test]
fn an_import_and_a_bundle_keep_a_session_with_its_task() {
    for name in counted().keys() {
        let home = Home::new();
        for source in Source::find(&[fixture(name)]).unwrap().0 {
            let trace = source.read().unwrap();
            let import = || home.store.importer().unwrap().import(&source).unwrap();
            let (id, imported) = import();
            assert_eq!((imported, import().1), (Imported::Added, Imported::Unchanged), "{name}");
            for copy in [Trace::open(home.log(&id)).unwrap(), Trace::from_bytes("bundle", bundle_of(&trace)).unwrap()] {
                assert_eq!((copy.records(), copy.task()), (trace.records(), trace.task()), "{name}");
            }
            assert_eq!(source.read_totals().unwrap().task(), trace.task());
            if fixture(name).is_file() {
                assert_eq!(Trace::open(source.path()).unwrap().session().id, id, "{name}");
            }
        }
    }
}

#[test]
fn a_task_has_the_key_the_trial_and_the_score_that_its_file_gives() {
    let tasks = |name| sessions(&fixture(name)).iter().map(task).collect::<Vec<_>>();
    let rows = ["near 0 1 true", "near 1 1 true", "far 0 0 false", "far 1 1 true"];
    for name in ["messages/rows.jsonl", "messages/nested.parquet", "messages/strings.parquet"] {
        assert_eq!(tasks(name), rows, "{name}");
    }
    let epochs = ["parcels/far 1 0 false", "parcels/far 2 - -", "parcels/near 1 1 true", "parcels/near 2 1 true"];
    assert_eq!(tasks("inspect/epochs.eval"), epochs);
    assert_eq!(tasks("otlp/openinference.jsonl"), ["near 0 1 true", "near 1 0 false"]);
    assert_eq!(tasks("mini-swe-agent/text.traj.json"), ["near - - -"]);
    assert_eq!(Trace::open(fixture("messages/chat.json")).unwrap().task(), None);
}

#[test]
fn each_dialect_gives_the_same_conversation() {
    let names = ["messages/chat.json", "messages/responses.json", "messages/anthropic.json"];
    let traced = ["otlp/openinference.jsonl", "otlp/openllmetry.jsonl", "otlp/events"];
    for name in names.iter().chain(&traced) {
        for trace in sessions(&fixture(name)) {
            assert_eq!(context(&trace, 2), ["Where are", "call", "call", "result", "result"], "{name}");
            assert_eq!(calls(&trace), ["locate succeeded", "locate failed"], "{name}");
            assert_eq!(outcomes(&trace), [if traced.contains(name) { "completed" } else { "unknown" }], "{name}");
        }
    }
}

#[test]
fn a_model_that_a_tool_ran_is_a_sub_agent_of_that_call() {
    let children = |trace: &Trace| {
        let session = trace.session();
        let child = |thread: &rollbook_trace::Thread| {
            Some(format!("{} by {}", thread.name.as_ref()?, session.calls.get(&thread.spawned_by?)?.name))
        };
        session.threads.values().filter_map(child).collect::<Vec<_>>()
    };
    for name in ["otlp/genai.jsonl", "otlp/genai-no-content.jsonl"] {
        let trace = Trace::open(fixture(name)).unwrap();
        assert_eq!(children(&trace), ["finder by ask"], "{name}");
        assert_eq!(calls(&trace), ["ask succeeded", "locate succeeded", "locate failed"], "{name}");
        assert_eq!(outcomes(&trace), ["completed"; 2], "{name}");
    }
    // The folder has the log in both forms, and its sample counts once.
    let folder = Folder::of(&[]);
    for name in ["team.eval", "team.json"] {
        folder.write(name, std::fs::read(fixture("inspect").join(name)).unwrap());
    }
    let [team] = &sessions(folder.path())[..] else { panic!("the sample counts twice") };
    assert_eq!(children(team), ["finder by finder", "courier by transfer_to_courier"]);
    assert_eq!(outcomes(team), ["completed"]);
}

#[test]
fn inspects_attachments_graders_and_errors_are_read_as_what_they_were() {
    let traces = sessions(&fixture("inspect/epochs.eval"));
    let near = &traces[2];
    let session = near.session();
    assert!(near.text(session.request(1).unwrap().settings.instructions.as_ref().unwrap()).starts_with("You track"));
    let outputs = session.calls.values().map(|call| near.text(&call.result.as_ref().unwrap().output));
    assert_eq!(Vec::from_iter(outputs.map(|output| output[..9].to_owned())), ["Leeds, wh", "no parcel"]);
    assert_eq!(calls(near), ["locate succeeded", "locate failed"]);
    assert_eq!(Vec::from_iter(session.inferences.values().map(|it| it.owner.purpose())), ["turn", "turn", "side"]);
    assert_eq!(outcomes(near), ["completed"]);
    let failed = traces[1].session().root_turns().next().unwrap();
    assert_eq!(failed.error.as_ref().map(|it| (it.kind, it.http_status)), Some((FailureKind::BadRequest, Some(400))));
}

#[test]
fn a_damaged_sample_costs_only_itself_and_a_log_that_was_scored_again_is_named() {
    let mut log: Value = serde_json::from_str(&text_of("inspect/team.json")).unwrap();
    let sample = |id: &str| json!({"id": id, "epoch": 1, "messages": [], "scores": {"includes": {"value": "P"}}});
    log["samples"] = json!([sample("a"), sample("b"), sample("c")]);
    let folder = Folder::of(&[]);
    let (traces, errors) = found(&folder.write("a.json", format!("{log:#}").replace(r#""id": "b","#, r#""id": "b,"#)));
    assert_eq!(Vec::from_iter(traces.iter().map(task)), ["team/a 1 0.5 false", "team/c 1 0.5 false"]);
    assert!(matches!(&errors[..], [error] if error.contains("the sample that starts here is not valid")), "{errors:?}");
    folder.write("a.json", log.to_string());
    log["samples"][0]["scores"]["includes"]["value"] = "C".into();
    folder.write("b.json", log.to_string());
    let (traces, errors) = found(folder.path());
    assert!(traces.len() == 3 && matches!(&errors[..], [error] if error.contains("is a copy of")), "{errors:?}");
}

#[test]
fn a_log_on_one_line_is_read_past_damage_and_its_scale_holds_for_each_sample() {
    let mut log: Value = serde_json::from_str(&text_of("inspect/team.json")).unwrap();
    let sample =
        |id: &str, value| json!({"id": id, "epoch": 1, "messages": [], "scores": {"includes": {"value": value}}});
    log["samples"] = json!([sample("a", 1), sample("b", 2), sample("c", 5)]);
    let folder = Folder::of(&[]);
    let (traces, errors) = found(&folder.write("a.json", log.to_string().replace(r#""id":"b""#, r#""id":"b"#)));
    assert_eq!(Vec::from_iter(traces.iter().map(task)), ["team/a 1 1 -", "team/c 1 5 -"]);
    assert_eq!(errors.len(), 1, "{errors:?}");
}

/// The events are in the order and the nesting that Inspect 0.3.50 gives them.
#[test]
fn an_older_log_has_its_sub_agents_inside_calls_and_its_graders_inside_steps() {
    let model = |input: Value, said: &Value| json!({"event": "model", "model": "mock/m", "input": input, "output": {"choices": [{"message": said}]}});
    let user = |text: &str| json!({"role": "user", "content": text});
    let answer = |text: &str| json!({"role": "assistant", "content": text});
    let step = |action: &str| json!({"event": "step", "action": action, "type": "scorer", "name": "grade"});
    let call = json!({"role": "assistant", "tool_calls": [{"id": "c", "function": "ask", "arguments": {}}]});
    let result = json!({"role": "tool", "tool_call_id": "c", "function": "ask", "content": "Leeds."});
    let inner = model(json!([user("Where?")]), &answer("Leeds."));
    let mut log: Value = serde_json::from_str(&text_of("inspect/team.json")).unwrap();
    log["samples"] = json!([{"id": 1, "epoch": 1, "events": [
        model(json!([user("Go.")]), &call),
        {"event": "tool", "id": "c", "function": "ask", "arguments": {}, "result": "Leeds.", "events": [inner]},
        model(json!([user("Go."), call, result]), &answer("Done.")),
        step("begin"),
        model(json!([user("Grade it.")]), &answer("GRADE: C")),
        step("end"),
    ]}]);
    let (trace, _folder) = session_in(log.to_string());
    let purposes = Vec::from_iter(trace.session().inferences.values().map(|it| it.owner.purpose()));
    assert_eq!((purposes.len(), purposes[3], trace.session().threads.len()), (4, "side", 3));
    assert_eq!((calls(&trace), outcomes(&trace)), (vec!["ask succeeded".into()], vec!["completed"]));
}

#[test]
fn a_cassettes_answer_is_read_in_each_form_that_it_was_stored_in() {
    const ANSWER: &str = concat!(
        r#"{"choices":[{"message":{"role":"assistant","content":"Done. Done. Done. Done."},"#,
        r#""finish_reason":"stop"}]}"#
    );
    const IN_BROTLI: &str = "G2gAQIzTFfMhhXWvRfa+trYOS1dft7Gxr3yX4BEiiG7nBC05DLAF3XqQdy7uWIwhJRv8SjLBd4N/rWdvPJyAHhzt";
    let responses = [
        format!("body: {{string: !!binary {IN_BROTLI}}}, headers: {{Content-Encoding: [br]}}, status: {{code: 200}}"),
        // For httpx, older versions stored the text, and left the header as it was.
        format!("content: '{ANSWER}', headers: {{Content-Encoding: [br]}}, status_code: 200"),
        format!("body: {{string: !!python/unicode '{ANSWER}'}}, headers: {{}}, status: {{code: '200'}}"),
    ];
    let folder = Folder::of(&[]);
    for response in responses {
        let lines = [
            "interactions:",
            "- request:",
            r#"    body: '{"model":"m","messages":[{"role":"user","content":"Go."}]}'"#,
            "    method: POST",
            "    uri: https://api.openai.com/v1/chat/completions",
            &format!("  response: {{{response}}}"),
        ];
        let trace = Trace::open(folder.write("a.yaml", lines.join("  \r\n"))).unwrap();
        assert!(trace.flaws().is_empty(), "{response}: {:?}", trace.flaws());
        assert_eq!(outcomes(&trace), ["completed"], "{response}");
    }
}

#[test]
fn a_damaged_span_costs_only_itself_in_a_document_on_one_line() {
    let request = || json!({"gen_ai.operation.name": "chat", "gen_ai.request.model": "m"});
    let text = spans(&[("01", "", 1, request()), ("0bad", "", 2, request()), ("03", "", 3, request())]);
    let folder = Folder::of(&[]);
    for damaged in ["\"0bad", "[\"0bad\""] {
        let (traces, errors) = found(&folder.write("a.json", text.replace("\"0bad\"", damaged)));
        let requests = traces.iter().map(|trace| trace.session().inferences.len()).sum::<usize>();
        assert_eq!((requests, errors.len()), (2, 1), "{damaged}: {errors:?}");
    }
}

#[test]
fn a_log_whose_samples_come_first_is_still_inspects() {
    let log: Value = serde_json::from_str(&text_of("inspect/team.json")).unwrap();
    let scored = r#""reductions":[{"scorer":"includes"}]"#;
    let (trace, _folder) = session_in(format!(r#"{{{scored},"samples":{},"eval":{}}}"#, log["samples"], log["eval"]));
    assert_eq!((task(&trace).as_str(), trace.session().threads.len()), ("team/near 1 1 true", 3));
}

#[test]
fn mini_swe_agents_commands_are_calls_in_every_version() {
    for (name, ending) in [("tools", "completed"), ("text", "completed"), ("limit", "failed")] {
        let trace = Trace::open(fixture(&format!("mini-swe-agent/{name}.traj.json"))).unwrap();
        let codes = trace.session().calls.values().map(|call| call.result.as_ref().unwrap().exit_code);
        assert_eq!(
            (codes.take(2).collect::<Vec<_>>(), outcomes(&trace)),
            (vec![Some(1), Some(0)], vec![ending]),
            "{name}"
        );
    }
    let says = |role: &str, text: &str| json!({"role": role, "content": text});
    let messages = json!([
        says("system", "Answer with one command in a fence."),
        says("user", "Count. End with `echo MINI_SWE_AGENT_FINAL_OUTPUT`."),
        says("assistant", "Hm."),
        says("user", "Please always provide EXACTLY ONE action."),
        says("assistant", "```bash\nwc a\n```"),
        says("user", "<returncode>1</returncode>\n<output>\nno a\n</output>"),
        says("assistant", "```bash\necho MINI_SWE_AGENT_FINAL_OUTPUT\n```"),
        says("user", "a patch"),
    ]);
    let info = json!({"exit_status": "Submitted", "mini_version": "1.17.3"});
    let (first_version, _folder) = session_in(json!({"info": info, "messages": messages}).to_string());
    assert_eq!(
        (calls(&first_version), outcomes(&first_version)),
        (vec!["bash failed".into(), "bash succeeded".into()], vec!["completed"])
    );
    assert_eq!(
        context(&first_version, 3),
        ["Count. End", "Hm.", "Please always", "```bash wc", "<returncode>1</returncode> <output>"]
    );
    let (in_dataset, _folder) = session_in(json!({"instance_id": "a", "messages": messages}).to_string());
    assert_eq!((calls(&in_dataset).len(), outcomes(&in_dataset)), (2, vec!["unknown"]));
}

#[test]
fn what_a_trace_lacks_is_said_and_holds_no_rule() {
    let list = Trace::open(fixture("messages/chat.json")).unwrap();
    assert!([Gap::Usage, Gap::TurnEnds, Gap::Approvals].iter().all(|gap| list.session().not_recorded.contains(gap)));
    assert_eq!(rollbook_trace::check(&list).rules[&Rule::TurnSucceeds], Standing::NotRecorded);
    // Without their log records, these spans have no content.
    let spans = Trace::open(fixture("otlp/events/spans.jsonl")).unwrap();
    assert!([Gap::Prompts, Gap::SilentSteps].iter().all(|gap| spans.session().not_recorded.contains(gap)));
    let shapes = Trace::open(fixture("otlp/genai-no-content.jsonl")).unwrap();
    assert!(shapes.session().not_recorded.contains(&Gap::Prompts));
    assert!(!spans.shortfalls().is_empty() && spans.session().inferences.len() == 2);
}

#[test]
fn spans_may_come_in_any_order_twice_and_in_several_files() {
    let text = text_of("otlp/genai.jsonl") + &text_of("otlp/openinference.jsonl");
    let mut lines: Vec<_> = text.split_inclusive('\n').collect();
    let folder = Folder::of(&[]);
    let read = |path: &Path| {
        let told =
            |trace: &Trace| (trace.session().id.clone(), calls(trace), context(trace, 2), outcomes(trace), task(trace));
        let traces = sessions(path);
        (traces.iter().map(told).collect::<Vec<_>>(), totals(&traces))
    };
    let in_order = read(&folder.write("a.jsonl", &text));
    assert_eq!(in_order.0.len(), 3);
    lines.sort_by_key(|line| rollbook_trace::Digest::of(line.as_bytes()).to_string());
    assert_eq!(read(&folder.write("a.jsonl", lines.concat() + lines[0])), in_order);
    // The traces of the conversation stay in one file.
    let (moved, kept): (Vec<&str>, Vec<&str>) = lines.iter().partition(|line| line.contains("llm.input_messages"));
    folder.write("a.jsonl", kept.concat());
    folder.write("b.jsonl", moved.concat());
    assert_eq!(read(folder.path()), in_order);
}

#[test]
fn a_damaged_span_or_interaction_costs_only_itself() {
    let folder = Folder::of(&[]);
    let text = text_of("otlp/openinference.jsonl");
    let lines: Vec<_> = text.split_inclusive('\n').collect();
    for len in [1, 19, 30, 700, lines[1].len() - 4] {
        let torn = [lines[0], &lines[1][..len], "\n"].concat() + &lines[2..].concat();
        let (traces, errors) = found(&folder.write("a.jsonl", torn));
        let requests = traces.iter().map(|trace| trace.session().inferences.len()).sum::<usize>();
        assert!(requests >= 3 && matches!(&errors[..], [error] if error.contains("a.jsonl:2: ")), "{len}: {errors:?}");
    }
    let cassette = text_of("vcr/chat.yaml");
    for damaged in
        [cassette.replacen("method: POST", "method: [POST", 1), cassette.replacen("code: 429", "code: none", 1)]
    {
        let trace = Trace::open(folder.write("a.yaml", damaged)).unwrap();
        assert!(matches!(trace.flaws(), [flaw] if flaw.message.contains("interaction")), "{:?}", trace.flaws());
        assert_eq!((trace.session().inferences.len(), outcomes(&trace)), (2, vec!["completed"]));
    }
}

#[test]
fn an_interaction_that_is_not_read_is_named_though_the_cassette_still_parses() {
    let yaml = text_of("vcr/chat.yaml");
    let (before, last) = yaml.rsplit_once("- request:").unwrap();
    let json = text_of("vcr/streamed.json");
    let second = json.rfind("\"request\"").unwrap();
    let first_end = json[..second].rfind('}').unwrap();
    let damaged = [
        yaml.replacen("method: POST", "method: POST.", 1),
        yaml.replacen("method: POST", "method: ＰＯＳＴ", 1),
        format!("{before}  request:{last}"),
        format!("{before}request:{}", last.replace("\n  response:", "\nresponse:")),
        json[..=first_end].to_owned(),
        format!("{},{}", &json[..first_end], &json[second..]),
        format!("{}],{}", &json[..=first_end], &json[first_end + 2..]),
    ];
    let folder = Folder::of(&[]);
    for (number, text) in damaged.iter().enumerate() {
        let trace = Trace::open(folder.write("cassette", text)).unwrap();
        assert!(trace.flaws().iter().any(|flaw| flaw.message.contains("is lost")), "{number}: {:?}", trace.flaws());
    }
}

#[test]
fn a_cassettes_request_to_a_model_in_another_api_makes_its_totals_lower_bounds() {
    let with = |body: &str| {
        let other = format!(
            "interactions:\n- request: {{method: POST, uri: 'http://other/api/chat', body: '{body}'}}\n  response: {{status: {{code: 200}}}}"
        );
        session_in(text_of("vcr/chat.yaml").replacen("interactions:", &other, 1)).0
    };
    let is_partial = |body| with(body).session().not_recorded.contains(&Gap::UndecodedRequests);
    assert_eq!([r#"{"model":"m","messages":[]}"#, r#"{"parcel":7}"#].map(is_partial), [true, false]);
}

#[test]
fn damage_outside_the_spans_of_a_document_on_one_line_costs_none_that_is_whole() {
    let request = || json!({"gen_ai.operation.name": "chat", "gen_ai.request.model": "m"});
    let resource = |id| {
        let document: Value = serde_json::from_str(&spans(&[(id, "", 1, request())])).unwrap();
        let spans = &document["resourceSpans"][0]["scopeSpans"][0]["spans"];
        format!(r#"{{"resource":{{"attributes":[]}},"scopeSpans":[{{"scope":{{"name":"s"}},"spans":{spans}}}]}}"#)
    };
    let [first, second] = ["01", "02"].map(resource);
    let text = format!("{{\"resourceSpans\":[{first},{second}]}}\n");
    let folder = Folder::of(&[]);
    for start in [text.find(&first), text.find(&second)].map(Option::unwrap) {
        for lost in start + 1..=start + first.find("\"spans\":[").unwrap() + "\"spans\":".len() {
            let damaged = [&text[..lost], &text[lost + 1..]].concat();
            let (traces, errors) = found(&folder.write("a.json", &damaged));
            // Without this quote, the start of the span is part of the list's name.
            let is_touched = text[..=lost].ends_with("\"spans\"");
            assert_eq!(traces[0].session().inferences.len(), 2 - usize::from(is_touched), "{damaged}");
            assert!(!is_touched || !errors.is_empty(), "{damaged}");
        }
    }
    let (_, errors) = found(&folder.write("a.json", text.replacen("scopeSpans", "scopeSpan", 1)));
    assert!(matches!(&errors[..], [error] if error.contains("only whole spans were read")), "{errors:?}");
}

#[test]
fn a_score_of_one_is_no_pass_in_a_file_of_traces_whose_scores_go_above_it() {
    let folder = Folder::of(&[]);
    let verdicts = |name: &str, scores: [u8; 2]| {
        let trace = |(id, score): (&str, u8)| {
            let attributes = json!({"gen_ai.operation.name": "chat", "metadata.task_id": id, name: score});
            spans(&[("01", "", score.into(), attributes)])
                .replace("\"traceId\":\"t\"", &format!("\"traceId\":\"{id}\""))
                + "\n"
        };
        let text: String = ["a", "b"].into_iter().zip(scores).map(trace).collect();
        Vec::from_iter(sessions(&folder.write("a.jsonl", text)).iter().map(task))
    };
    for name in ["gen_ai.evaluation.score.value", "metadata.reward"] {
        assert_eq!(verdicts(name, [1, 5]), ["a - 1 -", "b - 5 -"]);
        assert_eq!(verdicts(name, [0, 1]), ["a - 0 false", "b - 1 true"]);
    }
}

/// One document of spans, each given as its id, its parent's, its start and its attributes.
fn spans(spans: &[(&str, &str, u64, Value)]) -> String {
    let span = |(id, parent, start, attributes): &(&str, &str, u64, Value)| {
        let text = |value: &Value| value.as_str().map_or(value.to_string(), Into::into);
        let attribute = |(key, value)| json!({"key": key, "value": {"stringValue": text(value)}});
        let attributes = Vec::from_iter(attributes.as_object().unwrap().iter().map(attribute));
        let [start, end] = [*start, start + 1].map(|second| format!("{second}000000000"));
        json!({"traceId": "t", "spanId": id, "parentSpanId": parent, "startTimeUnixNano": start, "endTimeUnixNano": end, "attributes": attributes})
    };
    json!({"resourceSpans": [{"scopeSpans": [{"spans": Vec::from_iter(spans.iter().map(span))}]}]}).to_string()
}

#[test]
fn a_request_that_two_tracers_saw_counts_once_and_an_edited_history_is_followed() {
    let says = |role: &str, text: &str| json!({"role": role, "parts": [{"type": "text", "content": text}]});
    let chat = |input: Value, answer: &str| json!({"gen_ai.operation.name": "chat", "gen_ai.input.messages": input, "gen_ai.output.messages": [says("assistant", answer)]});
    let counted =
        json!({"gen_ai.request.model": "m", "gen_ai.usage.prompt_tokens": 7, "gen_ai.usage.completion_tokens": 1});
    let (trace, _folder) = session_in(spans(&[
        ("a", "", 1, chat(json!([says("user", "One")]), "1")),
        ("b", "a", 1, counted),
        ("c", "", 3, chat(json!([says("user", "One"), says("assistant", "1"), says("user", "Two")]), "2")),
        ("d", "", 5, chat(json!([says("user", "Summary"), says("assistant", "2"), says("user", "Three")]), "3")),
    ]));
    assert_eq!((trace.stats().tokens.input, outcomes(&trace)), (7, vec!["completed"; 3]));
    assert_eq!([1, 2, 3].map(|number| context(&trace, number).join(" ")), ["One", "One 1 Two", "Summary 2 Three"]);
}

#[test]
fn requests_that_are_each_a_trace_join_the_conversation_that_they_go_on_from() {
    let text = text_of("otlp/openllmetry.jsonl");
    let alone = |(number, line): (usize, &str)| {
        let mut document: Value = serde_json::from_str(line).unwrap();
        let span = &mut document["resourceSpans"][0]["scopeSpans"][0]["spans"][0];
        span["traceId"] = format!("{number}").into();
        span["parentSpanId"] = "".into();
        format!("{document}\n")
    };
    // Two runs with the same messages stay two.
    let requests = || text.lines().take(2);
    let folder = Folder::of(&[]);
    let traces =
        sessions(&folder.write("a.jsonl", requests().chain(requests()).enumerate().map(alone).collect::<String>()));
    let told = |trace: &Trace| (trace.session().inferences.len(), calls(trace).len(), outcomes(trace));
    assert_eq!(Vec::from_iter(traces.iter().map(told)), [(2, 2, vec!["completed"]), (2, 2, vec!["completed"])]);
}

#[test]
fn calls_are_paired_with_their_results_however_a_tracer_spells_them() {
    let call = |id: &str| json!({"type": "tool_call", "id": id, "name": "look", "arguments": {}});
    let result = |id: &str| json!({"type": "tool_call_response", "id": id, "response": "[]"});
    let used = |id: &str| json!({"toolUse": {"toolUseId": id, "name": "look", "input": {}}});
    let returned = |id: &str| json!({"toolResult": {"toolUseId": id, "content": [{"text": "[]"}]}});
    let results = json!({"role": "tool", "parts": [result("a"), result("b")]});
    let cases = [
        // OpenInference lists each twice, OpenLLMetry gives each its item's id, and Strands has Bedrock's blocks in strings.
        (
            json!({"role": "assistant", "contents": [call("a"), call("b")], "tool_calls": [call("a"), call("b")]}),
            results.clone(),
        ),
        (json!({"role": "assistant", "parts": [call("fc_1"), call("fc_2")]}), results),
        (
            json!({"role": "assistant", "content": json!([used("a"), used("b")]).to_string()}),
            json!({"role": "tool", "content": json!([returned("a"), returned("b")]).to_string()}),
        ),
    ];
    for (reply, results) in cases {
        let prompt = json!({"role": "user", "content": "Go."});
        let chat = |input: Value, output: &Value| json!({"gen_ai.operation.name": "chat", "gen_ai.input.messages": input, "gen_ai.output.messages": [output]});
        let first = ("a", "", 1, chat(json!([prompt]), &reply));
        let second =
            ("b", "", 3, chat(json!([prompt, reply, results]), &json!({"role": "assistant", "content": "Done."})));
        let (trace, _folder) = session_in(spans(&[first, second.clone()]));
        assert_eq!(calls(&trace), ["look succeeded"; 2], "{reply}");
        let (carried, _folder) = session_in(spans(&[second]));
        assert!([trace, carried].iter().all(|it| rollbook_trace::check(it).findings.is_empty()), "{reply}");
    }
}

#[test]
fn a_request_that_lacks_a_result_breaks_the_rule_though_the_tool_ran() {
    let prompt = json!({"role": "user", "content": "Go."});
    let call = json!({"role": "assistant", "content": [{"type": "tool-call", "toolCallId": "c", "toolName": "look", "input": {}}]});
    let result = json!({"role": "tool", "content": [{"type": "tool-result", "toolCallId": "c", "output": {"type": "text", "value": "x"}}]});
    for (second, is_whole) in [(json!([prompt, call, result]), true), (json!([prompt, call]), false)] {
        let asked = json!([{"toolCallId": "c", "toolName": "look", "input": "{}"}]);
        let (trace, _folder) = session_in(spans(&[
            (
                "a",
                "",
                1,
                json!({"gen_ai.request.model": "m", "ai.prompt.messages": [prompt], "ai.response.toolCalls": asked}),
            ),
            ("b", "", 2, json!({"ai.toolCall.name": "look", "ai.toolCall.id": "c"})),
            (
                "c",
                "",
                4,
                json!({"gen_ai.request.model": "m", "ai.prompt.messages": second, "ai.response.text": "Done."}),
            ),
        ]));
        let standing = if is_whole { Standing::Held } else { Standing::Violated };
        assert_eq!(rollbook_trace::check(&trace).rules[&Rule::CallHasResult], standing);
    }
}

#[test]
fn files_of_the_same_libraries_that_hold_no_session_are_passed_over() {
    let folder = Folder::of(&[]);
    folder.write("run.json", text_of("messages/chat.json"));
    folder.write("web.json", spans(&[("a", "", 1, json!({"http.route": "/"}))]));
    folder.write("weather.yaml", text_of("vcr/chat.yaml").replace("/v1/chat/completions", "/forecast"));
    folder.write("counts.json", text_of("counts.json"));
    folder.write("staff.json", json!([{"name": "Ada", "role": "assistant"}]).to_string());
    folder.write(
        "request.json",
        format!(
            r#"{{"model":"m","messages":{}}}"#,
            json!([{"role": "assistant", "content": "a"}, {"role": "user", "content": "b"}])
        ),
    );
    assert_eq!(sessions(folder.path()).len(), 1);
}
