//! Lists of messages as the rows of a dataset, in the layouts and under the names that people use.

use rollbook_trace::{Source, Trace};
use serde_json::{Value, json};

use crate::eval_traces::{calls, context, fixture, found, session_in, sessions, task};
use crate::rollout::Folder;

fn talk(answer: &str) -> Value {
    json!([{"role": "user", "content": "Go."}, {"role": "assistant", "content": answer}])
}

fn row(number: u32) -> Value {
    json!({"task_id": number, "reward": 1.0, "messages": talk("Done.")})
}

fn ids(traces: &[Trace]) -> Vec<String> {
    traces.iter().map(|trace| trace.session().id.clone()).collect()
}

#[test]
fn rows_are_the_same_sessions_in_every_layout() {
    let rows = [row(1), row(2), row(2)];
    let lines = rows.iter().map(|row| format!("{row}\r\n\r\n")).collect::<String>();
    let folder = Folder::of(&[]);
    let expected = ids(&sessions(&folder.write("rows", &lines)));
    assert!(expected.len() == 3 && expected[1] != expected[2], "{expected:?}");
    let layouts = [
        format!("\u{feff}{}", json!(rows)).into_bytes(),
        format!("{:#}", json!(rows)).into_bytes(),
        format!("{:#}", json!({"info": {"runs": 3}, "simulations": rows, "tasks": []})).into_bytes(),
        rows.iter().flat_map(|row| format!("{row:#}\n").into_bytes()).collect(),
        zstd::encode_all(json!(rows).to_string().as_bytes(), 1).unwrap(),
        format!("\u{feff}{lines}").encode_utf16().flat_map(u16::to_le_bytes).collect(),
    ];
    for (number, layout) in layouts.iter().enumerate() {
        assert_eq!(ids(&sessions(&folder.write("rows", layout))), expected, "layout {number}");
    }
    for lists in [format!("{}\n{}\n", talk("a"), talk("b")), json!([talk("a"), talk("b")]).to_string()] {
        assert_eq!(sessions(&folder.write("rows", lists)).len(), 2);
    }
}

#[test]
fn the_columns_of_public_datasets_give_the_messages_and_the_task() {
    let said = talk("Done.");
    let shared = json!([{"from": "human", "value": "Go."}, {"from": "gpt", "value": "Done."}]);
    let cases = [
        (json!({"task_id": 7, "trial": 2, "reward": 0.0, "traj": said}), "7 2 0 false"),
        (json!({"instance_id": "a-1", "target": true, "trajectory": said.to_string()}), "a-1 - 1 true"),
        (json!({"id": 7.0, "score": 0.5, "resolved": 1, "conversations": shared}), "7 - 0.5 true"),
        (json!({"example_id": 3, "reward": 0.9, "prompt": [said[0]], "completion": [said[1]]}), "3 - 0.9 false"),
        (json!({"id": "r", "task_id": "t", "reward_info": {"reward": 1}, "messages": said}), "t - 1 true"),
        (json!({"task": "Say done.", "target": "Done.", "score": 8, "history": said}), "- - 8 -"),
        (json!({"metadata": {"task_name": "t"}, "messages": [said[0].to_string(), said[1].to_string()]}), "t - - -"),
    ];
    for (row, expected) in cases {
        let (trace, _folder) = session_in(row.to_string());
        assert_eq!((task(&trace).as_str(), context(&trace, 1)), (expected, vec!["Go.".into()]), "{row}");
    }
    let (unscored, _folder) = session_in(format!(r#"{{"task_id": 1, "reward": NaN, "messages": {said}}}"#));
    assert_eq!(task(&unscored), "1 - - -");
}

#[test]
fn a_bad_row_costs_only_itself_and_is_named_with_its_line() {
    let whole = row(2).to_string();
    let cases = [
        (&whole[..40], "stops before its end"),
        (r#"{"task_id": 2, "messages": ["#, "stops before its end"),
        ("a line of a log", "is not valid JSON"),
        ("7", "is no object"),
        (r#"{"task_id": 2}"#, "has no list of `messages`"),
        (r#"{"messages": "[{\"role\": "}"#, "has a `messages` that stops before its end"),
        (r#"{"messages": [1, 2]}"#, "has no message with a `role`"),
    ];
    let folder = Folder::of(&[]);
    for (bad, reason) in cases {
        let layouts = [
            (format!("{}\n{bad}\n{}\n", row(1), row(3)), 2),
            (format!("{bad}\n{}\n{}", row(1), row(3)), 1),
            (format!("[\n  {},\n  {bad},\n  {}\n]", row(1), row(3)), 3),
        ];
        for (text, line) in layouts {
            let (traces, errors) = found(&folder.write("rows.jsonl", &text));
            assert_eq!(Vec::from_iter(traces.iter().map(task)), ["1 - 1 true", "3 - 1 true"], "{text}");
            let is_named = |error: &String| {
                error.contains(&format!("rows.jsonl:{line}: row ")) && (line == 3 || error.contains(reason))
            };
            assert!(matches!(&errors[..], [error] if is_named(error)), "{text}: {errors:?}");
        }
    }
}

#[test]
fn a_bad_row_costs_only_itself_in_a_list_on_one_line() {
    let whole = row(2).to_string();
    let folder = Folder::of(&[]);
    for bad in ["{", "[", "]", "\""].map(|lost| whole.replacen(lost, "", 1)) {
        for text in [format!("[{},{bad},{}]", row(1), row(3)), format!("[{bad},{},{}]", row(1), row(3))] {
            let (traces, errors) = found(&folder.write("rows.json", &text));
            assert_eq!(Vec::from_iter(traces.iter().map(task)), ["1 - 1 true", "3 - 1 true"], "{text}");
            assert!(matches!(&errors[..], [error] if error.contains("rows.json:1: row ")), "{text}: {errors:?}");
        }
    }
}

#[test]
fn among_scores_above_one_only_a_stated_verdict_counts() {
    let said = talk("Done.");
    let rows = json!([
        {"id": 1, "score": 1, "messages": said},
        {"id": 2, "score": 0, "messages": said},
        {"id": 3, "score": 5, "messages": said},
        {"id": 4, "score": 4, "passed": 1, "messages": said},
        {"id": 5, "score": "fail", "messages": said},
    ]);
    let folder = Folder::of(&[]);
    let traces = sessions(&folder.write("rows.json", rows.to_string()));
    let expected = ["1 - 1 -", "2 - 0 -", "3 - 5 -", "4 - 4 true", "5 - 0 false"];
    assert_eq!(Vec::from_iter(traces.iter().map(task)), expected);
}

#[test]
fn a_table_may_spell_its_columns_in_its_own_way_and_have_durations() {
    let trace = Trace::open(fixture("messages/duckdb.parquet")).unwrap();
    assert_eq!((task(&trace).as_str(), context(&trace, 1)), ("far - 1 true", vec!["Go.".into()]));
}

#[test]
fn a_run_that_failed_before_any_message_still_counts() {
    let folder = Folder::of(&[]);
    let rows = json!([{"task_id": 1, "reward": 0.0, "traj": []}, row(2)]);
    let traces = sessions(&folder.write("rows.json", rows.to_string()));
    assert_eq!(Vec::from_iter(traces.iter().map(task)), ["1 - 0 false", "2 - 1 true"]);
}

#[test]
fn a_damaged_group_of_parquet_rows_costs_only_itself() {
    let mut bytes = std::fs::read(fixture("messages/nested.parquet")).unwrap();
    let folder = Folder::of(&[]);
    let cut = Source::find(&[folder.write("rows.parquet", &bytes[..bytes.len() / 2])]).err().unwrap();
    assert!(cut.to_string().contains("a Parquet file that cannot be decoded"), "{cut}");
    bytes[4..40].fill(0xFF);
    let (traces, errors) = found(&folder.write("rows.parquet", bytes));
    assert_eq!(Vec::from_iter(traces.iter().map(task)), ["far 0 0 false", "far 1 1 true"]);
    assert!(traces[0].path().ends_with("rows.parquet/row-3.json"));
    assert!(matches!(&errors[..], [error] if error.contains("rows 1 to 2 cannot be decoded")), "{errors:?}");
}

#[test]
fn the_rules_judge_a_list_and_point_at_its_lines() {
    let call = |id: &str| json!({"role": "assistant", "tool_calls": [{"id": id, "function": {"name": "look", "arguments": "{}"}}]});
    let result = |id: &str| json!({"role": "tool", "tool_call_id": id, "content": "[]"});
    let said = talk("Done.");
    let findings = |messages: &[&Value], last: &str| {
        let (trace, _folder) =
            session_in(messages.iter().map(|message| format!("{message}\n")).collect::<String>() + last);
        let report = rollbook_trace::check(&trace);
        Vec::from_iter(report.findings.iter().map(|finding| format!("{}:{}", finding.rule, finding.line.unwrap())))
    };
    // Some providers use an id again.
    assert_eq!(findings(&[&said[0], &call("a"), &result("a"), &call("a"), &result("a"), &said[1]], ""), [""; 0]);
    assert_eq!(
        findings(&[&said[0], &call("a"), &result("b"), &said[1]], ""),
        ["call-has-result:2", "result-has-call:3"]
    );
    assert_eq!(findings(&[&said[0], &said[1]], "{\"role\": \"us\n"), ["record-is-intact:3"]);
    assert_eq!(findings(&[&said[0], &said[1]], r#"{"role": "user", "content": "\ud800"}"#), ["item-is-sendable:3"]);
}

#[test]
fn a_call_without_an_id_gets_the_result_that_names_its_tool() {
    let (trace, _folder) = session_in(
        json!([
            {"role": "user", "content": "Go."},
            {"role": "assistant", "function_call": {"name": "look", "arguments": "{}"}},
            {"role": "function", "name": "look", "content": "[1]"},
            {"role": "model", "parts": [{"functionCall": {"name": "a", "args": {}}}, {"functionCall": {"name": "b", "args": {}}}]},
            {"role": "user", "parts": [
                {"functionResponse": {"name": "b", "response": {"error": "No."}}},
                {"functionResponse": {"name": "a", "response": {"count": 1}}},
            ]},
            {"role": "assistant", "content": "Done."},
        ])
        .to_string(),
    );
    assert_eq!(calls(&trace), ["look succeeded", "a succeeded", "b failed"]);
    assert!(rollbook_trace::check(&trace).findings.is_empty());
}
