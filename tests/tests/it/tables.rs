//! The Parquet tables, and the shares of files that they are made from.

use std::collections::{BTreeMap, BTreeSet};
use std::fs::File;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use parquet::basic::{ConvertedType, Type};
use parquet::file::reader::{FileReader, SerializedFileReader};
use rollbook_tests::Rollout;
use rollbook_trace::{ListedFile, SharePlanner, ShareSize, Source};
use serde_json::{Value, json};

use crate::support::{Place, Ran, corpus, files_below, steps};

const TABLES: [&str; 5] = ["sessions", "turns", "inferences", "calls", "findings"];
const RULES: &str = "[rules.no-shell]\neach = 'call'\nforbid = \"call.name == 'Bash'\"\n";

fn repository() -> &'static Path {
    Path::new(env!("CARGO_MANIFEST_DIR")).parent().unwrap()
}

fn reader(place: &Place, table: &str) -> SerializedFileReader<File> {
    SerializedFileReader::new(File::open(place.project().join(format!("tables/{table}.parquet"))).unwrap()).unwrap()
}

fn rows(place: &Place, table: &str) -> Vec<Value> {
    reader(place, table).into_iter().map(|row| row.unwrap().to_json_value()).collect()
}

fn export(place: &Place, arguments: &[&str]) -> Ran {
    place.run(&[&["export", "--format", "parquet", "-o", "tables"], arguments].concat())
}

fn flat(lines: &[Value]) -> String {
    let start = json!({"type": "session_started", "agent": "my-agent", "model": "my-model"});
    [&start].into_iter().chain(lines).map(|line| format!("{line}\n")).collect()
}

fn rollout(seed: u64) -> String {
    Rollout::new(seed, "m", "Be brief.", "Count the files.").answer("Counted.")
}

/// Sessions of every agent with their sub-agents; copies, forks and links far from their originals; and a bad file.
fn with_runs() -> Place {
    let mut place = Place::new();
    place.env.push(("FIXTURES".into(), repository().join("fixtures").display().to_string()));
    let script = r#"set -e; mkdir -p runs/a runs/z; cd runs
        for agent in claude-code codex copilot gemini opencode qwen; do cp -r "$FIXTURES/agents/$agent/sub-agent" $agent; done
        cp -r "$FIXTURES/agents/pi/tools" pi; cp -r "$FIXTURES/agents/codex/compact-mid-turn" "$FIXTURES/store" .
        cp "$FIXTURES/tour.rollbook" "$FIXTURES/family.rollbook" "$FIXTURES/yaml/chat.rollbook.yaml" .
        cp "$FIXTURES"/agents/claude-code/two-turns/*.jsonl a; cp a/*.jsonl z/00000000-0000-4000-8000-000000000001.jsonl
        mv "$(ls codex/*.jsonl | tail -1)" z; gzip -c pi/*.jsonl > z/pi.jsonl.gz; ln -s ../tour.rollbook z/link.rollbook
        cp family.rollbook chat.rollbook.yaml z
        head -c 70000 /dev/zero > padding.bin; tar cf z/large.tar padding.bin qwen; rm padding.bin
        tar cf z/backup.tar copilot; echo 'This is not JSON.' > broken.jsonl"#;
    place.shell(script).exits(0);
    let step = |id, more: Value| json!({"step_id": id, "source": "agent", "message": "Done.", "observation": more});
    let trajectory =
        |steps| json!({"schema_version": "ATIF-v1.7", "agent": {"name": "a", "version": "1"}, "steps": steps});
    let reference = json!({"results": [{"subagent_trajectory_ref": [{"trajectory_path": "../z/child.json"}]}]});
    // The start of so large a file does not say what it belongs with.
    place.write("runs/a/parent.json", trajectory([step(1, reference)]).to_string() + &" ".repeat(70_000));
    place.write("runs/z/child.json", trajectory([step(1, Value::Null)]).to_string());
    for (folder, text) in [("a", "One."), ("z", "Two.")] {
        let lines = [json!({"type": "user", "text": "Say it."}), json!({"type": "assistant", "text": text})];
        place.write(format!("runs/{folder}/run.jsonl"), flat(&lines));
    }
    place.write("rules.toml", RULES);
    place
}

fn tally<'a>(rows: impl IntoIterator<Item = &'a Value>, column: &str) -> Value {
    let mut counts = BTreeMap::<_, u64>::new();
    rows.into_iter().for_each(|row| *counts.entry(row[column].as_str().unwrap()).or_default() += 1);
    json!(counts)
}

fn sum(rows: &[Value], column: &str) -> f64 {
    rows.iter().filter_map(|row| row[column].as_f64()).sum()
}

#[track_caller]
fn assert_totals(place: &Place, path: &str) {
    let stats = place.run(&["stats", path, "--json"]).exits(0).json();
    let [sessions, turns, inferences, calls, _] = TABLES.map(|table| rows(place, table));
    assert_eq!(sessions.len(), stats["sessions"]);
    assert_eq!(tally(&turns, "outcome"), stats["turns"]);
    let counted = inferences.iter().filter(|it| it["purpose"] == "turn" || it["purpose"] == "approval");
    assert_eq!(tally(counted, "status"), stats["inferences"]);
    let tools = || calls.iter().filter(|call| call["kind"] == "tool");
    assert_eq!(
        [tally(tools(), "name"), tally(tools(), "requester")],
        ["tools", "tool_calls"].map(|it| stats[it].clone())
    );
    let total = |counts: &Value| {
        counts.as_f64().unwrap_or_else(|| counts.as_object().unwrap().values().flat_map(Value::as_f64).sum())
    };
    for column in ["threads", "turns", "inferences", "tool_calls", "code_cells", "compactions", "handoffs"] {
        assert_eq!(sum(&sessions, column), total(&stats[column]), "{column}");
    }
    assert_eq!(sum(&sessions, "approvals_approved"), stats["approvals"]["approved"].as_f64().unwrap_or(0.0));
    for table in [&sessions, &inferences] {
        for kind in ["input", "cached_input", "cache_write_input", "output", "reasoning_output"] {
            assert_eq!(sum(table, &format!("{kind}_tokens")), total(&stats["tokens"][kind]), "{kind}");
        }
        assert!((sum(table, "cost_usd") - total(&stats["cost"]["usd"])).abs() < 1e-6);
    }
}

/// The rows of `table`, in any order and without the `folder` that their files were in.
fn sorted(mut rows: Vec<Value>, folder: &str) -> Vec<String> {
    // What commands call a recording depends on its folder's name. Its `session_id` does not.
    rows.iter_mut().filter_map(Value::as_object_mut).for_each(|row| drop(row.remove("session")));
    let mut rows: Vec<_> = rows.iter().map(|row| row.to_string().replace(folder, "")).collect();
    rows.sort();
    rows
}

/// The rows of `table` if each of the smallest shares of `path` is exported by itself.
fn rows_by_shares(place: &Place, path: &str, table: &str) -> Vec<Value> {
    let plan = place.run(&["shares", "plan", path, "--max-bytes", "1"]).exits(0).json_lines();
    assert!(plan.len() > 10);
    let of_share = |share: &Value| {
        place.write("job.json", json!({"table": table, "files": share["files"]}).to_string());
        place.shell(r#""$ROLLBOOK" shares export -o tables < job.json"#).exits(0);
        rows(place, table)
    };
    plan[1..].iter().flat_map(of_share).collect()
}

/// The smallest shares that `export` could read hold the sessions that one search finds, each with the same files.
#[track_caller]
fn assert_shares_keep_sessions_whole(folder: &Path) {
    let files =
        |sources: Vec<Source>| sources.into_iter().map(|it| Vec::from_iter(it.paths().into_iter().map(PathBuf::from)));
    let mut planner = SharePlanner::new().unwrap();
    planner.add_path(folder).unwrap();
    let mut size = ShareSize::default();
    size.max_bytes = 1;
    let shares: Vec<Vec<ListedFile>> = planner.into_shares(size).unwrap().map(Result::unwrap).collect();
    assert!(shares.len() > 10);
    let mut by_shares: Vec<_> = shares.iter().flat_map(|share| files(Source::find_in_share(share).0)).collect();
    let mut at_once: Vec<_> = files(Source::find(&[folder]).unwrap().0).collect();
    by_shares.sort();
    at_once.sort();
    assert_eq!(by_shares, at_once);
}

#[test]
fn the_tables_add_up_to_stats_and_have_the_findings_of_check() {
    let place = with_runs();
    export(&place, &["runs", "--rules", "rules.toml"]).exits(0).stderr_contains("1 row with the rule `unreadable`");
    assert_totals(&place, "runs");

    let checked = place.run(&["check", "runs", "--rules", "rules.toml", "--json"]).exits(1).json();
    let (unreadable, findings): (Vec<_>, Vec<_>) =
        rows(&place, "findings").into_iter().partition(|it| it["rule"] == "unreadable");
    let told = |it: &Value| json!([it["rule"], it["severity"], it["file"], it["line"], it["event"], it["message"]]);
    let expected = checked["findings"].as_array().unwrap().iter().map(told).collect();
    assert_eq!(sorted(findings.iter().map(told).collect(), "runs"), sorted(expected, "runs"));
    assert!(findings.iter().any(|it| it["rule"] == "no-shell" && it["call_id"].is_string()));
    assert_eq!(json!([{"file": unreadable[0]["file"], "message": unreadable[0]["message"]}]), checked["unreadable"]);

    let mut ids = BTreeMap::<String, BTreeSet<String>>::new();
    for table in TABLES {
        let key = format!("{}_id", table.trim_end_matches('s'));
        let rows = rows(&place, table);
        ids.insert(key.clone(), rows.iter().map(|row| row[&key].to_string()).collect());
        assert_eq!(ids[&key].len(), rows.len(), "two rows of {table} have one id");
        for (row, (key, known)) in rows.iter().flat_map(|row| ids.iter().map(move |ids| (row, ids))) {
            assert!(row[key].is_null() || known.contains(&row[key].to_string()), "{key} of {row}");
        }
    }
    let in_sub_agents: Vec<_> =
        rows(&place, "inferences").into_iter().filter(|it| it["in_sub_agent"] == true).collect();
    assert!(in_sub_agents.len() > 6 && in_sub_agents.iter().all(|it| it["turn_id"].is_string()), "{in_sub_agents:#?}");
}

#[test]
fn the_rows_are_the_same_in_another_place_and_in_the_smallest_shares() {
    let place = with_runs();
    export(&place, &["runs"]).exits(0);
    let first = TABLES.map(|table| sorted(rows(&place, table), "runs/"));
    place.shell("mkdir far && mv runs far/away").exits(0);
    export(&place, &["far/away"]).exits(0);
    assert_eq!(TABLES.map(|table| sorted(rows(&place, table), "far/away/")), first);
    assert_eq!(sorted(rows_by_shares(&place, "far/away", "sessions"), "far/away/"), first[0]);
    assert_shares_keep_sessions_whole(&place.project().join("far/away"));
}

#[test]
#[ignore = "needs the corpus"]
fn the_corpus_gives_the_same_rows_in_the_smallest_shares() {
    let place = Place::new();
    assert_shares_keep_sessions_whole(&corpus());
    let public = corpus().join("public").display().to_string();
    export(&place, &[&public]).exits(0);
    assert_totals(&place, &public);
    let whole = sorted(rows(&place, "sessions"), &public);
    assert_eq!(sorted(rows_by_shares(&place, &public, "sessions"), &public), whole);
}

#[test]
fn a_session_keeps_its_ids_in_every_release_and_while_it_grows() {
    let place = Place::new();
    export(&place, &[repository().join("fixtures/tour.rollbook").to_str().unwrap()]).exits(0);
    assert_eq!(rows(&place, "turns")[0]["turn_id"], "9872ff42bfc29e93f919aeeb:5");

    let whole = rollout(1);
    let ids = [&whole[..whole.trim_end().rfind('\n').unwrap()], &whole].map(|text| {
        place.write("rollout.jsonl", text);
        export(&place, &["rollout.jsonl"]).exits(0);
        rows(&place, "inferences")[0]["inference_id"].clone()
    });
    assert_eq!(ids[0], ids[1]);
}

#[test]
fn the_reference_lists_every_column_with_its_type() {
    let place = Place::new();
    place.write("rollout.jsonl", rollout(1));
    export(&place, &["rollout.jsonl"]).exits(0);
    let page = std::fs::read_to_string(repository().join("docs/reference/tables.md")).unwrap();
    for table in TABLES {
        let section = page.split(&format!("\n## `{table}`\n")).nth(1).unwrap().split("\n## ").next().unwrap();
        let lines = section
            .lines()
            .filter(|line| line.starts_with("| `"))
            .map(|line| Vec::from_iter(line.split('|').map(str::trim)));
        let listed: Vec<_> = lines
            .flat_map(|cells| Vec::from_iter(cells[1].split('`').skip(1).step_by(2).map(|name| (name, cells[2]))))
            .collect();

        let reader = reader(&place, table);
        let metadata = reader.metadata().file_metadata();
        let columns = metadata.schema_descr().columns().iter().map(|column| {
            let kind = match (column.physical_type(), column.converted_type(), column.max_rep_level()) {
                (Type::BYTE_ARRAY, ConvertedType::UTF8, 0) => "string",
                (Type::BYTE_ARRAY, ConvertedType::UTF8, 1) => "list of string",
                (Type::INT64, ConvertedType::TIMESTAMP_MICROS, 0) => "timestamp",
                (Type::INT64, ConvertedType::NONE, 0) => "int64",
                (Type::DOUBLE, _, 0) => "double",
                (Type::BOOLEAN, _, 0) => "boolean",
                other => panic!("{other:?}"),
            };
            (column.path().parts()[0].as_str(), kind)
        });
        assert_eq!(listed, Vec::from_iter(columns), "{table}");
        let version = metadata.key_value_metadata().unwrap().iter().find(|it| it.key == "rollbook.schema_version");
        assert!(page.contains(&format!("This is schema version {}.", version.unwrap().value.as_ref().unwrap())));
    }
}

#[test]
fn what_was_not_recorded_is_null() {
    let place = Place::new();
    let asked = json!({"type": "user", "text": "Hello."});
    place.write("bare.jsonl", flat(&[asked.clone(), json!({"type": "assistant", "text": "Hi."})]));
    place.write("unpriced.jsonl", flat(&[asked, json!({"type": "assistant", "input_tokens": 7, "output_tokens": 1})]));
    export(&place, &["bare.jsonl", "unpriced.jsonl"]).exits(0);
    for table in ["sessions", "turns", "inferences"] {
        let shown = |row: &Value| {
            json!([row["input_tokens"], row["reasoning_output_tokens"], row["cost_usd"], row["duration_ms"]])
        };
        let expected = [json!([null, null, null, null]), json!([7, null, null, null])];
        assert_eq!(Vec::from_iter(rows(&place, table).iter().map(shown)), expected, "{table}");
    }
    let [bare, unpriced] = &rows(&place, "sessions")[..] else { panic!("not two sessions") };
    assert_eq!(
        json!([bare["approvals_denied"], bare["lower_bound"], bare["not_recorded"]]),
        json!([null, true, ["usage"]])
    );
    assert_eq!(json!([bare["unpriced_models"], unpriced["unpriced_models"]]), json!([[], ["my-model"]]));
}

#[test]
fn a_secret_that_only_an_output_gives_away_is_in_no_message_or_content() {
    let place = Place::new();
    let secrets = ["hunter2xyzzy77", "correcthorsebattery"];
    let settings = format!("DB_PASSWORD={}\nADMIN_PASSWORD={}\n", secrets[0], secrets[1]);
    let lines = [
        json!({"type": "user", "text": "Log in to ACME-17."}),
        json!({"type": "tool_call", "call_id": "c1", "name": "shell", "command": format!("login -x{}", secrets[0])}),
        json!({"type": "tool_result", "call_id": "c1", "output": settings}),
        json!({"type": "turn_ended", "error_message": format!("ACME-17 refused -x{} and {}", secrets[0], secrets[1])}),
    ];
    place.write("run.jsonl", flat(&lines));
    place.write("rules.toml", "[rules.no-login]\neach = 'call'\nforbid = \"call.command.contains('login')\"\n");
    let written = |options: &[&str]| {
        let ran = export(&place, &[&["run.jsonl", "--rules", "rules.toml"], options].concat()).exits(0);
        (json!(TABLES.map(|table| rows(&place, table))).to_string(), ran)
    };
    for options in [&[][..], &["--content"]] {
        let (text, ran) = written(options);
        assert!(text.contains("ACME-17 refused -xREDACTED") && !secrets.iter().any(|it| text.contains(it)), "{text}");
        assert_eq!(text.contains("DB_PASSWORD=REDACTED"), !options.is_empty());
        ran.stderr_contains("Redacted 2 values");
    }
    assert!(!written(&["--content", "--redact-pattern", r"ACME-\d+"]).0.contains("ACME-17"));
    assert!(written(&["--content", "--keep-secrets"]).0.contains(&format!("DB_PASSWORD={}", secrets[0])));
}

#[test]
fn a_short_secret_with_a_space_or_an_escaped_character_is_in_no_message() {
    let place = Place::new();
    let secrets = ["Xk7 pq2Zw9", "Tr4k/9Qz&w2", "Zw3ö8Kq5ü1x"];
    for (number, secret) in secrets.iter().enumerate() {
        let lines = [
            json!({"type": "user", "text": "Log in."}),
            json!({"type": "tool_call", "call_id": "c1", "name": "read"}),
            json!({"type": "tool_result", "call_id": "c1", "output": format!("DB_PASSWORD=\"{secret}\"\n")}),
            json!({"type": "turn_ended", "error_message": format!("refused {secret} again")}),
        ];
        place.write(format!("runs/{number}.jsonl"), flat(&lines).replace('ö', "\\u00f6").replace('ü', "\\u00fc"));
    }
    export(&place, &["runs"]).exits(0);
    let text = json!(TABLES.map(|table| rows(&place, table))).to_string();
    assert!(text.contains("refused ") && !secrets.iter().any(|it| text.contains(it)), "{text}");
}

#[test]
fn a_label_that_is_plain_in_other_sessions_is_masked_in_the_one_that_shows_it_to_be_a_secret() {
    let place = Place::new();
    for (name, text) in [("a", "Hello."), ("b", "DB_PASSWORD=hunter2xyzzy77")] {
        let lines = flat(&[json!({"type": "user", "text": text})]).replace("my-model", "hunter2xyzzy77");
        place.write(format!("runs/{name}.jsonl"), lines);
    }
    export(&place, &["runs", "--content"]).exits(0);
    let sessions = rows(&place, "sessions");
    let is_masked = |file: &str| sessions.iter().any(|it| it["file"] == file && it["model"] != "hunter2xyzzy77");
    assert_eq!(["runs/a.jsonl", "runs/b.jsonl"].map(is_masked), [false, true]);
}

fn run_of(mut row: Value) -> String {
    row["messages"] = json!([{"role": "user", "content": "Go."}, {"role": "assistant", "content": "Done."}]);
    row.to_string()
}

#[test]
fn a_score_of_one_is_no_pass_if_a_later_file_has_a_higher_score() {
    let place = Place::new();
    let verdicts = || {
        export(&place, &["runs"]).exits(0);
        json!(Vec::from_iter(rows(&place, "sessions").iter().map(|row| json!([row["task"], row["passed"]]))))
    };
    place.write("runs/1.json", run_of(json!({"task_id": "a", "score": 1})));
    place.write("runs/2.json", run_of(json!({"task_id": "b", "score": 1, "passed": true})));
    assert_eq!(verdicts(), json!([["a", true], ["b", true]]));
    place.write("runs/3.json", run_of(json!({"task_id": "c", "score": 5})));
    assert_eq!(verdicts(), json!([["a", null], ["b", true], ["c", null]]));
}

#[test]
fn a_secret_in_a_tasks_id_is_in_no_export() {
    let place = Place::new();
    let secret = "tr0ub4dorAnd3x";
    let task = format!("postgres://app:{secret}@db/shop");
    place.write("rows.jsonl", run_of(json!({"task_id": task})));
    let log = std::fs::read(repository().join("fixtures/traces/inspect/team.json")).unwrap();
    let mut log: Value = serde_json::from_slice(&log).unwrap();
    log["samples"] = json!([log["samples"][0]]);
    log["samples"][0]["id"] = json!(task);
    place.write("log.json", log.to_string());
    for file in ["rows.jsonl", "log.json"] {
        export(&place, &[file]).exits(0);
        place.run(&["export", file, "--format", "jsonl", "-o", "events.jsonl"]).exits(0);
        let events = std::fs::read_to_string(place.project().join("events.jsonl")).unwrap();
        let text = json!(TABLES.map(|table| rows(&place, table))).to_string() + &events;
        assert!(text.contains("postgres://app:REDACTED") && !text.contains(secret), "{text}");
    }
}

#[test]
fn stored_sessions_are_named_by_their_ids() {
    let place = Place::new();
    place.play(&steps(&["run echo one"]), &["Say one."]).exits(0);
    export(&place, &["last", "--content"])
        .exits(0)
        .stderr_contains("1 session, 1 turn, 2 inferences, 1 call, 0 findings");
    let call = &rows(&place, "calls")[0];
    assert_eq!(json!([call["command"], call["output"], call["exit_code"]]), json!(["echo one", "one\n", 0]));
}

#[test]
fn rows_fill_several_row_groups() {
    let place = Place::new();
    let step = |number: u32| {
        let call = json!({"type": "tool_call", "call_id": number.to_string(), "name": "read"});
        [call, json!({"type": "tool_result", "call_id": number.to_string(), "output": "x".repeat(1 << 20)})]
    };
    place.write("run.jsonl", flat(&Vec::from_iter((0..3).flat_map(step))));
    export(&place, &["run.jsonl", "--content", "--keep-secrets"]).exits(0);
    assert_eq!(reader(&place, "calls").num_row_groups(), 2);
    assert_eq!(tally(&rows(&place, "calls"), "provider_call_id"), json!({"0": 1, "1": 1, "2": 1}));
}

#[test]
fn the_tables_are_private_and_replace_only_their_own() {
    let place = Place::new();
    place.write("runs/one.jsonl", rollout(1));
    place.write("tables/notes.txt", "Mine.");
    place.write("tables/calls.parquet", "PAR1 of another program");
    export(&place, &["runs"]).exits(2).stderr_contains("calls.parquet: it is not a Parquet table that Rollbook wrote");
    assert_eq!(files_below(&place.project().join("tables")).len(), 2);
    export(&place, &["runs", "--force"]).exits(0);
    // A copy has no mark, and is known by its content.
    place.shell("cp -r tables copy && rm -r tables && mv copy tables").exits(0);
    place.write("runs/two.jsonl", rollout(2));
    // The earlier tables are now among the files that are searched.
    export(&place, &["."]).exits(0).neither_stream_contains("warning");
    assert_eq!(rows(&place, "sessions").len(), 2);
    assert_eq!(place.read("tables/notes.txt").unwrap(), "Mine.");
    assert_eq!(place.project().join("tables/turns.parquet").metadata().unwrap().permissions().mode() & 0o777, 0o600);
}

#[test]
fn a_killed_export_leaves_the_earlier_tables_and_nothing_else() {
    let place = Place::new();
    place.write("runs/one.jsonl", rollout(1));
    export(&place, &["runs"]).exits(0);
    let contents = || Vec::from_iter(files_below(&place.project().join("tables")).into_iter().flat_map(std::fs::read));
    let before = contents();
    // Their warnings are more than a pipe holds, so the export cannot end while they are not read.
    (0..1000).for_each(|number| place.write(format!("runs/{}{number}.jsonl", "long".repeat(40)), "Not JSON.\n"));
    let mut child = place.command(&["export", "runs", "--format", "parquet", "-o", "tables"]).spawn().unwrap();
    std::io::Read::read_exact(child.stderr.as_mut().unwrap(), &mut [0]).unwrap();
    child.kill().unwrap();
    assert_eq!(child.wait().unwrap().code(), None);
    assert!(contents() == before);
}

#[test]
fn bad_usage_writes_nothing_and_a_bad_file_costs_only_itself() {
    let place = Place::new();
    place.write("good.jsonl", rollout(1));
    place.write("bad.txt", "Hello.");
    place.write("rules.toml", "[rules");
    export(&place, &["bad.txt"]).exits(2).stderr_contains("no session could be read in\n  bad.txt");
    export(&place, &["good.jsonl", "no/such.jsonl"]).exits(2).stderr_contains("no/such.jsonl");
    export(&place, &["good.jsonl", "--rules", "rules.toml"]).exits(2).stderr_contains("rules.toml:1");
    assert!(!place.project().join("tables").exists());
    place
        .run(&["export", "good.jsonl", "--format", "parquet", "-o", "bad.txt"])
        .exits(2)
        .stderr_contains("not a folder");
    place.run(&["export", "good.jsonl", "--format", "parquet", "-o", "-"]).exits(2).stderr_contains("standard output");
    place
        .run(&["export", "good.jsonl", "bad.txt", "-o", "x"])
        .exits(2)
        .stderr_contains("this format holds one session");

    export(&place, &["bad.txt", "good.jsonl"]).exits(0).stderr_contains("1 session");
    assert!(rows(&place, "findings")[0]["message"].as_str().unwrap().starts_with("bad.txt holds no session"));
}

#[test]
fn eval_logs_spans_and_datasets_keep_their_tasks_and_their_ids_in_the_smallest_shares() {
    let mut place = Place::new();
    place.env.push(("TRACES".into(), repository().join("fixtures/traces").display().to_string()));
    let script = r#"set -e; mkdir runs; cd runs
        for format in inspect mini-swe-agent otlp vcr; do cp -r "$TRACES/$format" .; done; cp "$TRACES"/messages/*.parquet ."#;
    place.shell(script).exits(0);
    let row = |task: &str, reward: f64| {
        let messages = json!([{"role": "user", "content": "Hi."}, {"role": "assistant", "content": "Hello."}]);
        json!({"task_id": task, "trial": 0, "reward": reward, "messages": messages})
    };
    // One row is the same three times over.
    place.write("runs/before/rows.jsonl", format!("{0}\n{0}\n{{\"messages\": 7}}\n", row("same", 1.0)));
    place.write("runs/after/rows.jsonl", format!("{}\n{}\n", row("same", 1.0), row("broken", 0.0)));
    export(&place, &["runs"]).exits(0);
    assert_totals(&place, "runs");

    let sessions = rows(&place, "sessions");
    assert_eq!(tally(&sessions, "session_id").as_object().unwrap().len(), sessions.len());
    let broken = sessions.iter().find(|it| it["task"] == "broken").unwrap();
    assert_eq!(json!([broken["trial"], broken["score"], broken["passed"]]), json!([0, 0.0, false]));
    let bad_row = rows(&place, "findings").into_iter().find(|it| it["file"] == "runs/before/rows.jsonl").unwrap();
    assert_eq!(json!([bad_row["rule"], bad_row["line"]]), json!(["unreadable", 3]));
    assert_eq!(sorted(rows_by_shares(&place, "runs", "sessions"), "runs/"), sorted(sessions, "runs/"));
    assert_shares_keep_sessions_whole(&place.project().join("runs"));
}
