//! What holds on every wire.

use bytes::Bytes;
use proptest::prelude::*;
use proptest::sample::{Index, select};
use rollbook_core::build;
use rollbook_core::wire::refusal::unsendable;
use rollbook_core::wire::{Decoder, Prompt, Reply, ReplyEnd, Request, Revision, Run, Wire};
use rollbook_trace::event::{Ending, FailureKind, InferenceStatus, Item, ItemKind, Origin, Owner, Role, Usage};
use rollbook_trace::{CallId, Content, InferenceId, Rule, Seq, ThreadId, ToolCall, TurnId, check};
use serde_json::{Value, json};

use crate::conversations::*;
use crate::support::*;

const WIRES: [Wire; 3] = [Wire::Responses, Wire::Chat, Wire::Messages];

/// Reasoning as `wire` decodes it.
fn reasoning(wire: Wire, text: &str) -> Item {
    let summary = json!([{"type": "summary_text", "text": text}]);
    let json = json!({"type": "reasoning", "summary": summary, "encrypted_content": "sealed"});
    let items = [Item::from_json(MODEL, json.to_string()).unwrap(), call("c", "f", "{}")];
    let stream = wire.stream(&Reply { id: "r", items: &items, end: ReplyEnd::Completed(Usage::default()) });
    decode(wire, &stream).output.remove(0)
}

fn carried(wire: Wire, items: &[Item]) -> Vec<Bytes> {
    bytes_of(&wire.encode(items)).iter().flat_map(|piece| wire.items(piece)).collect()
}

fn texts() -> impl Strategy<Value = String> {
    prop_oneof![select(vec!["", " \n", "a \"b\" \\ é 😀\r\n\u{2028}data: x"]).prop_map(String::from), "[a-z ]{1,60}"]
}

fn images() -> impl Strategy<Value = Vec<String>> {
    prop::collection::vec(select(vec![PNG.to_owned(), "https://example.invalid/a.png".into()]), 0..2)
}

fn message() -> impl Strategy<Value = Item> {
    (select(vec![Role::User, Role::Developer]), texts(), images())
        .prop_map(|(role, text, images)| Item::message(role, Origin::User, &text, &images))
}

/// What a model may say besides calls, on any wire.
fn remark() -> impl Strategy<Value = Item> {
    let others = vec![
        r#"{"type":"web_search_call","id":"ws_1"}"#,
        r#"{"type":"server_tool_use","wire":"messages","block":{"type":"server_tool_use","id":"s","input":{}}}"#,
    ];
    prop_oneof![
        3 => texts().prop_map(|text| assistant(&text)),
        2 => select(&WIRES).prop_map(|wire| reasoning(wire, "hm")),
        1 => select(others).prop_map(|json| Item::from_json(MODEL, json).unwrap()),
    ]
}

/// The steps of a conversation in which every call has its result, with whatever a provider dislikes.
fn steps() -> impl Strategy<Value = Vec<Vec<Item>>> {
    let arguments = select(vec!["", "{}", "{\"a\":\n1.10}", "{\"a\":", "[1]", r#"{"a":"\ud800"}"#]);
    let asked = (select(vec!["run", "a.b c", ""]), arguments, any::<bool>(), texts(), images());
    let remarks = prop::collection::vec(remark(), 0..4);
    let messages = prop::collection::vec(message(), 0..3);
    let step = (remarks, prop::collection::vec(asked, 0..3), messages, 0..3, any::<[Index; 2]>());
    prop::collection::vec(step, 1..6).prop_map(|steps| {
        let step =
            |(number, (mut said, asked, mut told, style, turns)): (usize, (Vec<_>, Vec<_>, Vec<_>, _, [Index; 2]))| {
                for (nth, (name, arguments, freeform, text, images)) in asked.into_iter().enumerate() {
                    let id = match style {
                        0 => nth.to_string(),
                        1 => format!("functions.run:{nth}"),
                        _ => format!("call_{number}_{nth}"),
                    };
                    let call = build!(ToolCall { freeform, ..ToolCall::new(id, name, arguments) });
                    let (text, images): (String, Vec<_>) = (text, images);
                    let origin = Origin::Model(InferenceId(Seq(number as u64 + 1)));
                    said.insert(turns[0].index(said.len() + 1), Item::call(origin, &call));
                    told.insert(turns[1].index(told.len() + 1), Item::result(CallId::default(), &call, &text, &images));
                }
                [said, told].concat()
            };
        [vec![user("Go.")]].into_iter().chain(steps.into_iter().enumerate().map(step)).collect()
    })
}

fn usages() -> impl Strategy<Value = Usage> {
    any::<[u16; 5]>().prop_map(|counts| {
        let [fresh, cached_input, cache_write_input, spoken, reasoning_output] = counts.map(u64::from);
        let input = fresh + cached_input + cache_write_input;
        let output = spoken + reasoning_output;
        build!(Usage { input, cached_input, cache_write_input, output, reasoning_output, ..Usage::default() })
    })
}

/// Reasoning, a message and calls, each of which may be missing.
fn answers() -> impl Strategy<Value = Vec<Item>> {
    let words = || prop::option::of(texts().prop_filter("not empty", |text| !text.is_empty()));
    (words(), words(), prop::collection::vec(texts(), 0..3), select(&WIRES)).prop_map(|(thought, text, calls, wire)| {
        let calls =
            calls.iter().enumerate().map(|(nth, it)| call(&format!("c{nth}"), "run", &json!({"a": it}).to_string()));
        thought.map(|it| reasoning(wire, &it)).into_iter().chain(text.map(|it| assistant(&it))).chain(calls).collect()
    })
}

proptest! {
    #![proptest_config(seeded(200))]

    #[test]
    fn an_incremental_request_equals_one_from_scratch(
        steps in steps(),
        strides in prop::collection::vec(1..5_usize, 60),
        shuffle: Index,
    ) {
        let mut items = steps.concat();
        // The law has no conditions, so it must hold for items in a senseless order too.
        let by = shuffle.index(items.len());
        items.rotate_left(by);
        for wire in WIRES {
            let mut pieces = Vec::new();
            let mut len = 0;
            for stride in strides.iter().take(items.len()) {
                let restart = wire.restart(&items[..len]);
                let longer = items.len().min(len + stride);
                pieces.truncate(pieces.len() - wire.encode(&items[restart..len]).len());
                pieces.extend(wire.encode(&items[restart..longer]));
                prop_assert_eq!(&pieces, &wire.encode(&items[..longer]));
                len = longer;
            }
            let answered = [&items[..], &[user("More."), assistant("Yes."), user("More."), assistant("Yes.")]].concat();
            prop_assert!(wire.restart(&answered) > items.len(), "only the last two steps are encoded again");
        }
    }

    #[test]
    fn every_request_is_acceptable_and_extends_the_last(steps in steps(), wire in select(&WIRES)) {
        let mut items = Vec::new();
        let mut earlier = Vec::new();
        for step in steps {
            items.extend(step);
            let body = body(wire, &Prompt { instructions: "Be brief.", ..Prompt::default() }, &items);
            serde_json::from_slice::<Value>(&body).unwrap();
            let mut pieces = Vec::new();
            Request::split(Some(wire), &body.into(), None).apply(&mut pieces).unwrap();
            prop_assert_eq!(wire.refusal(&bytes_of(&pieces)), None);

            let now = carried(wire, &items);
            // A chat's last user message grows when another is joined to it.
            let text = |item: &Bytes| Content::parse(item).text;
            let grown = earlier.pop_if(|_| wire == Wire::Chat).map(|last| text(&last));
            prop_assert!(now.starts_with(&earlier), "{:?} then {:?}", earlier, now);
            prop_assert!(grown.is_none_or(|start| text(&now[earlier.len()]).starts_with(&start)));
            prop_assert_eq!(now.iter().find_map(|item| unsendable(item)), None);
            let read: Vec<_> = now.iter().map(|item| Item::from_json(MODEL, item.clone()).unwrap()).collect();
            let counts = |items: &[Item]| {
                let kinds = |wanted: fn(&ItemKind) -> bool| items.iter().filter(|item| wanted(&item.kind)).count();
                let images = items.iter().flat_map(|item| Content::parse(item.json.bytes().unwrap()).images);
                (
                    kinds(|kind| matches!(kind, ItemKind::Call(_))),
                    kinds(|kind| matches!(kind, ItemKind::Result(_))),
                    images.count(),
                )
            };
            prop_assert_eq!(counts(&read), counts(&items));
            earlier = now;
        }
    }

    #[test]
    fn a_fake_stream_decodes_alike_under_any_chunking_and_line_end(
        items in answers(),
        usage in usages(),
        wire in select(&WIRES),
        sizes in prop::collection::vec(1..40_usize, 1..6),
        line_end in select(vec!["\n", "\r\n", "\r"]),
    ) {
        let stream = wire.stream(&Reply { id: "r1", items: &items, end: ReplyEnd::Completed(usage) });
        let whole = decode_in(wire, 200, stream.as_bytes(), &[usize::MAX]);
        let Decoded { response, text, reasoning } = &whole;
        prop_assert_eq!(
            (response.status, response.id.as_deref(), response.usage),
            (InferenceStatus::Completed, Some("r1"), Some(usage)),
        );
        prop_assert_eq!(outline(&response.output), outline(&items));
        let said = |kind| {
            let of_kind = items.iter().filter(|item| item.kind == kind);
            of_kind.map(|item| Content::parse(item.json.bytes().unwrap()).text).collect::<String>()
        };
        prop_assert_eq!((text, reasoning), (&said(ItemKind::Message(Role::Assistant)), &said(ItemKind::Reasoning)));

        let dressed = format!(
            "\u{feff}{}",
            stream.replace("\n\n", "\n\n: keep-alive\n\n").replace("\ndata: ", "\ndata:"),
        );
        prop_assert_eq!(&decode_in(wire, 200, dressed.replace('\n', line_end).as_bytes(), &sizes), &whole);
    }

    #[test]
    fn a_stream_that_ends_early_is_never_an_answer(items in answers(), wire in select(&WIRES), cut: Index) {
        let stream = |end| wire.stream(&Reply { id: "r1", items: &items, end });
        let whole = stream(ReplyEnd::Completed(Usage::default()));
        let unended = stream(ReplyEnd::Cut);
        // A chat completion is over once it has a finish reason.
        let last = if wire == Wire::Chat { unended.len() } else { whole.len() };
        for body in [&whole.as_bytes()[..cut.index(last)], unended.as_bytes()] {
            let response = decode_in(wire, 200, body, &[64]).response;
            prop_assert_eq!(response.error.map(|error| error.kind), Some(FailureKind::StreamCut));
        }
    }

    #[test]
    fn a_mangled_stream_decodes_alike_to_items_that_can_be_sent(
        items in answers(),
        wire in select(&WIRES),
        changes in prop::collection::vec((any::<Index>(), select(&b"\"\\{}[]:,0n \n\xff"[..])), 1..5),
        size in 1..50_usize,
    ) {
        let reply = Reply { id: "r1", items: &items, end: ReplyEnd::Completed(Usage::default()) };
        let mut stream = wire.stream(&reply).into_bytes();
        changes.iter().for_each(|(at, byte)| *at.get_mut(&mut stream) = *byte);
        let whole = decode_in(wire, 200, &stream, &[usize::MAX]);
        prop_assert_eq!(&decode_in(wire, 200, &stream, &[size]), &whole);
        for wire in WIRES {
            prop_assert_eq!(carried(wire, &whole.response.output).iter().find_map(|item| unsendable(item)), None);
        }
    }
}

#[test]
fn reasoning_goes_back_to_its_own_wire_and_to_no_other() {
    for (from, to) in WIRES.into_iter().flat_map(|from| WIRES.map(|to| (from, to))) {
        let items = [user("Go."), reasoning(from, "private"), call("c", "run", "{}"), result("c", "ok", &[])];
        assert_eq!(encoded(to, &items).to_string().contains("private"), from == to, "{from} to {to}");
        let expected = items.iter().filter(|item| from == to || item.kind != ItemKind::Reasoning);
        assert_eq!(carried(to, &items), expected.map(|item| item.json.bytes().unwrap()).collect::<Vec<_>>());
    }
}

#[test]
fn a_raw_text_call_comes_back_as_a_function_call_where_there_are_only_functions() {
    let items = [Item::call(MODEL, &build!(ToolCall { freeform: true, ..ToolCall::new("c", "patch", "a \"b\"\n") }))];
    for wire in [Wire::Chat, Wire::Messages] {
        let stream = wire.stream(&Reply { id: "r", items: &items, end: ReplyEnd::Completed(Usage::default()) });
        let output = decode(wire, &stream).output;
        assert_eq!(output, [call("c", "patch", r#"{"input":"a \"b\"\n"}"#)]);
        assert_eq!(wire.encode(&output), wire.encode(&items));
    }
}

#[test]
fn calls_without_an_id_of_their_own_get_one_that_replay_finds_again() {
    let items = [call("", "a", "{}"), call("same", "b", "{}"), call("same", "c", "{\n}")];
    for wire in WIRES {
        let stream = wire.stream(&Reply { id: "r", items: &items, end: ReplyEnd::Completed(Usage::default()) });
        let expected = ["call_unnamed_9_0 a {}", "same b {}", "call_unnamed_9_2 c {\n}"];
        assert_eq!(outline(&decode(wire, &stream).output), expected, "{wire}");
    }
}

#[test]
fn a_call_of_a_rarer_type_shares_its_id_with_no_other() {
    let rare = Item::from_json(MODEL, r#"{"type":"local_shell_call","call_id":"same"}"#).unwrap();
    let items = [call("same", "a", "{}"), rare];
    let stream = Wire::Responses.stream(&Reply { id: "r", items: &items, end: ReplyEnd::Completed(Usage::default()) });
    let kinds = Vec::from_iter(decode(Wire::Responses, &stream).output.into_iter().map(|item| item.kind));
    assert_eq!(kinds, ["same", "call_unnamed_9_1"].map(|id| ItemKind::Call(id.into())));
}

#[test]
fn a_fakes_errors_keep_their_class_and_words() {
    for (status, code, kind) in [
        (400, "context_length_exceeded", FailureKind::ContextOverflow),
        (400, "invalid_prompt", FailureKind::BadRequest),
        (401, "invalid_api_key", FailureKind::Auth),
        (404, "model_not_found", FailureKind::BadRequest),
        (429, "rate_limit_exceeded", FailureKind::RateLimit),
        (429, "insufficient_quota", FailureKind::Quota),
        (500, "server_error", FailureKind::Server),
        (529, "server_is_overloaded", FailureKind::Server),
    ] {
        for wire in WIRES {
            let message = "no \"way\"\n";
            let stream =
                wire.stream(&Reply { id: "r", items: &[assistant("So")], end: ReplyEnd::Failed { code, message } });
            for (status, body) in [(status, wire.error_body(status, code, message)), (200, stream)] {
                let error = decode_in(wire, status, body.as_bytes(), &[7]).response.error.unwrap();
                assert_eq!(
                    (error.kind, error.http_status),
                    (kind, Some(status).filter(|it| *it != 200)),
                    "{wire} {code}"
                );
                assert!(error.message.ends_with(message), "{error:?}");
            }
        }
    }
}

#[test]
fn what_is_no_stream_is_explained() {
    for (status, body, kind, words) in [
        (
            400,
            r#"{"object":"error","message":"This model's maximum context length is 8."}"#,
            FailureKind::ContextOverflow,
            "is 8",
        ),
        (
            400,
            r#"{"error":{"type":"invalid_request_error","message":"Your credit balance is low"}}"#,
            FailureKind::Quota,
            "low",
        ),
        (402, "", FailureKind::Quota, "no reason"),
        (404, r#"{"error":"no such model"}"#, FailureKind::BadRequest, "no such model"),
        (503, "<html>Loading</html>", FailureKind::Server, "Loading"),
        (200, r#"{"error":{"code":429,"message":"slow"}}"#, FailureKind::RateLimit, "slow"),
        (200, "<html>Sign in</html>", FailureKind::Other, "base_url"),
        (200, "", FailureKind::StreamCut, "closed"),
    ] {
        for wire in WIRES {
            let error = decode_in(wire, status, body.as_bytes(), &[3]).response.error.unwrap();
            assert!(error.kind == kind && error.message.contains(words), "{body}: {error:?}");
        }
    }
}

#[test]
fn how_a_body_ends_matters_only_before_its_last_event() {
    let broken = Ending::Broken("reset".into());
    for wire in WIRES {
        let finish = |end, ending: &Ending| {
            let mut decoder = Decoder::new(wire, INFERENCE, Some(200));
            decoder.push(wire.stream(&Reply { id: "r", items: &[], end }).as_bytes(), &mut |_| {});
            let done = decoder.is_done();
            let response = decoder.finish(ending);
            (done, response.status, response.error.map(|error| error.kind))
        };
        assert_eq!(finish(ReplyEnd::Completed(Usage::default()), &broken), (true, InferenceStatus::Completed, None));
        assert_eq!(finish(ReplyEnd::Cut, &Ending::Cancelled), (false, InferenceStatus::Cancelled, None));
        assert_eq!(finish(ReplyEnd::Cut, &Ending::TimedOut).2, Some(FailureKind::Timeout));
        assert_eq!(finish(ReplyEnd::Cut, &broken).2, Some(FailureKind::StreamCut));
        assert_eq!(Decoder::new(wire, INFERENCE, None).finish(&broken).error.unwrap().kind, FailureKind::Network);
    }
}

#[test]
fn a_moving_cache_mark_is_no_change_of_prefix_and_a_new_system_prompt_is() {
    for (wire, second) in WIRES.into_iter().flat_map(|wire| [(wire, "Be brief."), (wire, "Be long.")]) {
        let items = [user("Go."), assistant("Yes."), user("Now.")];
        let requests = [("Be brief.", 1), (second, 3)].map(|(instructions, len)| {
            let (head, tail) = wire.envelope(&Prompt { instructions, ..Prompt::default() });
            let pieces = Run::between(&[], 0, wire.encode(&items[..len]));
            let request = Request::new(wire, (head, tail), None, pieces);
            build!(Event::InferenceStarted {
                owner: Owner::Turn(TurnId(Seq(3))),
                attempt: 1,
                request: Some(request.into())
            })
        });
        let thread = build!(Event::ThreadStarted { name: None, parent: None, spawned_by: None, side: None });
        let start = [started("s"), thread, build!(Event::TurnStarted { thread: ThreadId(Seq(2)) })];
        let trace = Written::new(start.into_iter().chain(requests)).trace();
        let found = check(&trace).findings.iter().any(|it| it.rule == Rule::PrefixIsStable);
        assert_eq!(found, second != "Be brief.", "{wire}");
    }
}

#[test]
fn request_bytes_are_pinned() {
    let tools = tools();
    let prompt = Prompt {
        model: "m",
        instructions: "i",
        tools: &tools,
        reasoning_effort: Some("high"),
        reasoning_summary: Some("auto"),
        max_output_tokens: Some(5000),
        output_schema: Some("{}"),
        cache_key: "k",
        revision: Revision::V1,
        ..Prompt::default()
    };
    let hashes = WIRES.map(|wire| {
        let said = [reasoning(wire, "hm"), assistant("So."), call("c", "run", r#"{"z":1.0, "a":2}"#)];
        let items = [&[user("Go.")], &said[..], &[result("c", "ok", &[PNG.into()])]].concat();
        format!("{:.16}", rollbook_trace::Digest::of(&body(wire, &prompt, &items)))
    });
    assert_eq!(
        hashes,
        ["22139ceb68761767", "cd66e478a74f130a", "90c7543ccb51fc8a"],
        "recorded sessions replay only while these stay the same"
    );
}
