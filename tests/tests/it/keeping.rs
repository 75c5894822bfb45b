//! `import`, `export`, `list PATH`, `stats --by`, `rm` and `gc` through the real binary.

use serde_json::{Value, json};

use crate::support::Place;

/// A session in flat JSON Lines, on day `day`, with one call for each of `tools` and a last one that fails.
fn session(id: &str, day: u32, model: &str, tools: &[&str]) -> String {
    let mut rows = vec![
        json!({"type": "session_started", "session": id, "agent": "mine", "version": "1.2", "model": model}),
        json!({"type": "user", "text": format!("Task {id}")}),
    ];
    for (at, name) in tools.iter().enumerate() {
        let call_id = format!("c{at}");
        let code = u8::from(at + 1 == tools.len());
        rows.push(json!({"type": "assistant", "input_tokens": 100, "cached_input_tokens": 40, "output_tokens": 5}));
        rows.push(json!({"type": "tool_call", "call_id": call_id, "name": name, "input": {"cmd": "make"}}));
        rows.push(json!({"type": "tool_result", "call_id": call_id, "exit_code": code, "output": "naïve"}));
    }
    rows.push(json!({"type": "turn_ended"}));
    let stamp = |(second, mut row): (usize, Value)| {
        row["time"] = format!("2026-01-{day:02}T09:00:{second:02}Z").into();
        format!("{row}\n")
    };
    rows.into_iter().enumerate().map(stamp).collect()
}

fn two_sessions() -> Place {
    let place = Place::new();
    place.write("logs/one.jsonl", session("one", 1, "small", &["shell", "edit"]));
    place.write("logs/deep/twö.jsonl", session("two", 2, "large", &["shell"]));
    place.write("logs/notes.txt", "no session");
    place
}

#[test]
fn a_folder_is_listed_imported_exported_and_removed() {
    let place = two_sessions();
    let listed = place.run(&["list", "logs"]).exits(0).stdout;
    let rows: Vec<_> = listed.lines().map(|line| line.split_whitespace().collect::<Vec<_>>().join(" ")).collect();
    let size = place.read("logs/deep/twö.jsonl").unwrap().len();
    assert_eq!(rows[1], format!("two 2026-01-02 09:00 mine completed 1 no price {size} B Task two"));

    let imported = place.run(&["import", "logs"]).exits(0).stdout_contains("2 sessions: 2 added");
    assert_eq!(imported.stderr, "", "there is no progress bar without a terminal");
    place.write("logs/one.jsonl", session("one", 3, "small", &[]));
    place.run(&["import", "logs"]).exits(0).stdout_contains("1 variant, 1 unchanged");
    place.run(&["export", "one-2", "--format", "original", "-o", "back.jsonl"]).exits(0);
    assert_eq!(place.read("back.jsonl"), place.read("logs/one.jsonl"));
    place
        .run(&["export", "one", "--format", "original", "-o", "logs/one.jsonl"])
        .exits(2)
        .stderr_contains("holds a session");
    place.run(&["export", "two", "--format", "original", "-o", "out/"]).exits(0);
    assert_eq!(place.read("out/deep/twö.jsonl"), place.read("logs/deep/twö.jsonl"));

    place.run(&["rm", "one", "logs/one.jsonl"]).exits(2).stderr_contains("not paths");
    assert_eq!(place.run(&["rm", "one", "tw", "--json"]).exits(0).json()["removed"], json!(["one", "two"]));
    place.run(&["list"]).stdout_contains("one-2").neither_stream_contains("two");
    place.run(&["gc"]).exits(0).stdout_contains("Nothing to free");
}

#[test]
fn many_sessions_are_reported_in_one_order() {
    let place = Place::new();
    for number in 0..60 {
        let tools = vec!["shell"; if number % 7 == 0 { 15 } else { 1 }];
        place.write(format!("logs/{number:02}.jsonl"), session("same", 1, &format!("model-{number}"), &tools));
    }
    let imported = place.run(&["import", "logs", "--json"]).exits(0).json();
    for (number, done) in imported["sessions"].as_array().unwrap().iter().enumerate().skip(1) {
        assert_eq!(
            *done,
            json!({"id": format!("same-{}", number + 1), "result": "variant", "source": format!("logs/{number:02}.jsonl")})
        );
    }
    assert_eq!(place.run(&["stats", "logs", "--json"]).json()["tools"]["shell"], 9 * 15 + 51);
    assert_eq!(place.run(&["stats", "logs", "--csv"]).stdout.lines().count(), 61);
}

#[test]
fn a_running_session_is_not_removed_and_its_content_is_not_collected() {
    let place = Place::new();
    let script = "run echo > started; while [ ! -e go ]; do sleep 0.05; done\n---\nsay Done.";
    let mut child = place.play_until_started(script, &["Wait."]);
    let id = place.trace().session().id.clone();
    let refused = place.run(&["rm", "last"]);
    let collected = place.run(&["gc"]);
    place.write("go", "");
    assert!(child.wait().unwrap().success());
    refused.exits(2).stderr_contains(&format!("session {id} is being written"));
    collected.exits(0);
    place.verified();
    place.run(&["rm", "last"]).exits(0).stdout_contains(&format!("Removed {id}"));
}

#[test]
fn rows_split_the_totals() {
    let place = two_sessions();
    let csv = |by| place.run(&["stats", "logs", "--by", by, "--csv"]).exits(0).stdout;
    assert_eq!(
        csv("tool"),
        "tool,sessions,tool_calls,failed_calls,denied_calls,time_ms,lower_bound,not_recorded\nshell,2,2,1,0,2000,false,\nedit,1,1,1,0,1000,false,\n"
    );
    assert!(csv("model").ends_with(
        "\nsmall,1,2,0,2,1,0,200,80,10,0,false,false,,,small\nlarge,1,1,0,1,1,0,100,40,5,0,false,false,,,large\n"
    ));
    assert!(csv("version").ends_with("\nmine,1.2,2,2,0,3,0,3,2,0,300,120,15,13000,false,false,,,large small\n"));
    let rows = place.run(&["stats", "logs", "--by", "session", "--json"]).json();
    assert_eq!((&rows["rows"][0]["session"], &rows["rows"][1]["input_tokens"]), (&json!("one"), &json!(100)));
    place.run(&["stats", "logs", "--by", "model"]).exits(0).stdout_contains("MODEL").stdout_contains("small");
    place.run(&["stats", "logs", "--by", "colour"]).exits(2).stderr_contains("session, model, version, tool");
}

#[test]
fn a_row_whose_output_is_a_lower_bound_says_so() {
    let place = two_sessions();
    let gap = r#""not_recorded":["output_tokens"],"agent""#;
    place.write("logs/three.jsonl", session("three", 3, "small", &["shell"]).replacen(r#""agent""#, gap, 1));
    let table = place.run(&["stats", "logs", "--by", "model"]).exits(0).stdout;
    let marked: Vec<_> = table.lines().filter(|row| row.contains("at least")).collect();
    assert!(matches!(marked[..], [row] if row.starts_with("small") && row.contains("at least 15")), "{table}");
    let rows = place.run(&["stats", "logs", "--by", "model", "--json"]).json();
    assert_eq!([0, 1].map(|at| rows["rows"][at]["output_is_lower_bound"].as_bool()), [Some(true), Some(false)]);
    place.run(&["stats", "logs", "--by", "model", "--csv"]).stdout_contains(",true,true,output_tokens,,small\nlarge,");
}

#[test]
fn every_view_of_a_session_with_a_lost_record_says_that_its_totals_are_lower_bounds() {
    let place = two_sessions();
    assert_eq!(place.run(&["stats", "logs", "--json"]).json()["lower_bound"], false);
    place.write("logs/three.jsonl", session("three", 3, "third", &["grep"]) + "\n{\"type\n");
    let totals = place.run(&["stats", "logs", "--json"]).json();
    assert_eq!((&totals["lower_bound"], &totals["not_recorded"]), (&json!(true), &json!(["lost_records"])));
    for (by, name) in [("session", "three"), ("model", "third"), ("tool", "grep")] {
        let csv = place.run(&["stats", "logs", "--by", by, "--csv"]).stdout;
        let marked: Vec<_> = csv.lines().filter(|row| row.contains(",true,lost_records")).collect();
        assert!(matches!(marked[..], [row] if row.starts_with(name)), "{csv}");
    }
    place.run(&["stats", "logs"]).stdout_contains("at least 3").stdout_contains("damaged or missing records");
    place.run(&["show", "logs/three.jsonl"]).stdout_contains("The totals are lower bounds");
    assert_eq!(place.run(&["list", "logs"]).stdout.matches("at least 1").count(), 1);
}

#[test]
fn no_csv_cell_can_become_a_formula() {
    let place = Place::new();
    for (name, cell) in [
        ("=1+1", "'=1+1"),
        ("+1", "'+1"),
        ("-1", "'-1"),
        ("@SUM(A1)", "'@SUM(A1)"),
        ("\t=1", "'    =1"),
        ("\r\n=1", "\\r\\n=1"),
        ("a\",=1", "\"a\"\",=1\""),
        ("a;=1", "\"a;'=1\""),
    ] {
        place.write("s.jsonl", session("s", 1, "m", &[name]));
        place
            .run(&["stats", "s.jsonl", "--by", "tool", "--csv"])
            .exits(0)
            .stdout_contains(&format!("not_recorded\n{cell},1,1,"));
    }
}

/// The demo's sessions and one with calls, each exported to `NAME.FORMAT`.
fn exports(format: &str) -> (Place, Vec<String>) {
    let place = two_sessions();
    place.run(&["demo"]).exits(0);
    place.run(&["import", "logs/one.jsonl"]).exits(0);
    let listed = place.run(&["list", "--json"]).json();
    let ids: Vec<String> =
        listed["sessions"].as_array().unwrap().iter().map(|it| it["id"].as_str().unwrap().into()).collect();
    assert_eq!(ids.len(), 3);
    for id in &ids {
        place.run(&["export", id, "--format", format, "-o", &format!("{id}.{format}")]).exits(0);
    }
    (place, ids)
}

#[test]
fn every_reading_command_takes_an_export_back() {
    let (place, ids) = exports("jsonl");
    for id in &ids {
        let file = format!("{id}.jsonl");
        assert_eq!(Some(place.run(&["export", id, "--format", "jsonl", "-o", "-"]).stdout), place.read(&file));
        let [before, after] = [id, &file].map(|name| {
            let mut stats = place.run(&["stats", name, "--json"]).exits(0).json();
            // It names events by number, and an export has no event for provider bytes.
            stats["time"]["longest"].take();
            (stats, place.run(&["context", name, "--request", "1", "--json"]).exits(0).json()["input"].take())
        });
        assert_eq!(before, after);
        for command in ["check", "show", "graph", "replay", "list"] {
            place.run(&[command, &file]).exits(0);
        }
        place.run(&["export", &file, "--format", "jsonl", "-o", &file]).exits(2).stderr_contains("will not write");
    }
}

#[test]
fn atif_pairs_calls_with_their_results() {
    let place = two_sessions();
    let document = place.run(&["export", "logs/one.jsonl", "--format", "atif", "-o", "-"]).exits(0).json();
    let steps = document["steps"].as_array().unwrap();
    assert_eq!(json!(steps.iter().map(|step| &step["source"]).collect::<Vec<_>>()), json!(["user", "agent", "agent"]));
    assert_eq!(
        steps[2]["tool_calls"],
        json!([{"tool_call_id": "c1", "function_name": "edit", "arguments": {"cmd": "make"}}])
    );
    let result = json!({"source_call_id": "c1", "content": "naïve", "extra": {"status": "failed", "exit_code": 1}});
    assert_eq!(steps[2]["observation"]["results"], json!([result]));
    assert_eq!(document["final_metrics"]["total_prompt_tokens"], 200);
}

pub(crate) fn python(place: &Place, program: &str) -> Value {
    let python = std::env::var("ROLLBOOK_PYTHON").expect("ROLLBOOK_PYTHON names a Python with duckdb and harbor");
    crate::support::Ran::from(place.program(&python).args(["-c", program]).output().unwrap()).exits(0).json()
}

/// Prints what Harbor's validator finds in each `*.atif`.
pub(crate) const VALIDATE: &str = "
import glob, json
from harbor.utils.trajectory_validator import TrajectoryValidator
from openai.types.chat import ChatCompletionFunctionToolParam
from pydantic import TypeAdapter
tools = TypeAdapter(list[ChatCompletionFunctionToolParam])
def errors(path):
    validator = TrajectoryValidator()
    validator.validate(path)
    # Harbor's models take any object as a tool, and its specification asks for OpenAI's shape.
    tools.validate_python(json.load(open(path))['agent'].get('tool_definitions', []), strict=True)
    return [f'{path}: {error}' for error in validator.get_errors()]
paths = glob.glob('*.atif')
print(json.dumps({'files': len(paths), 'errors': sum(map(errors, paths), [])}))
";

/// Runs a query on DuckDB, which is told not to fetch anything.
pub(crate) fn duckdb(place: &Place, query: &str) -> Value {
    let connect = "duckdb.connect(config={'autoinstall_known_extensions': False})";
    python(place, &format!("import duckdb, json\nprint(json.dumps({connect}.sql({}).fetchall()))", json!(query)))
}

#[test]
#[ignore = "needs a Python with harbor in ROLLBOOK_PYTHON"]
fn harbor_accepts_the_atif() {
    let (place, _) = exports("atif");
    place.play("say Done.", &["Go."]).exits(0);
    place.run(&["export", "last", "--format", "atif", "-o", "own.atif"]).exits(0);
    let own: Value = serde_json::from_str(&place.read("own.atif").unwrap()).unwrap();
    let tools = own["agent"]["tool_definitions"].as_array().unwrap();
    let patch = tools.iter().find(|tool| tool["function"]["name"] == "apply_patch").unwrap();
    assert_eq!(patch["function"]["parameters"]["required"], json!(["input"]));
    assert_eq!(python(&place, VALIDATE), json!({"files": 4, "errors": []}));
    place.write("one.atif", place.read("one.atif").unwrap().replace("\"step_id\": 2", "\"step_id\": 9"));
    assert_ne!(python(&place, VALIDATE)["errors"], json!([]));
}

#[test]
#[ignore = "needs a Python with duckdb in ROLLBOOK_PYTHON"]
fn duckdb_answers_the_query_on_the_page() {
    let (place, ids) = exports("jsonl");
    let query =
        include_str!("../../../docs/guide/export.md").split("```sql\n").nth(1).unwrap().split("```").next().unwrap();
    let arguments = ["stats", "--by", "tool", "--json"].into_iter().chain(ids.iter().map(String::as_str));
    let ours = place.run(&arguments.collect::<Vec<_>>()).json();
    let mut rows = ours["rows"].as_array().unwrap().clone();
    rows.sort_by_key(|row| row["tool"].to_string());
    let rows: Vec<_> = rows.iter().map(|row| json!([row["tool"], row["tool_calls"], row["failed_calls"]])).collect();
    assert!(rows.len() >= 3);
    assert_eq!(duckdb(&place, query), json!(rows));
    let plain = "SELECT sum(input_tokens), date_diff('second', min(time), max(time)) FROM 'one.jsonl'";
    assert_eq!(duckdb(&place, plain), json!([[200, 8]]));
}
