//! Files of many scored runs: their scores, their comparison, their failures, and the page of those.

use serde_json::{Value, json};

use crate::support::Place;

const WORDINGS: [&str; 3] =
    ["Error: connection refused (req_81f2)", "Error: could not connect to db-7", "Error: ECONNREFUSED 10.0.0.9:5432"];

/// One run as a row of a dataset. Its one call gets `result`.
fn row(task: &str, trial: usize, model: &str, result: &str, passed: bool) -> String {
    let call = json!({"id": "c1", "type": "function", "function": {"name": "lookup", "arguments": "{}"}});
    let messages = json!([
        {"role": "user", "content": format!("Help with {task}, attempt {trial}.")},
        {"role": "assistant", "tool_calls": [call]},
        {"role": "tool", "tool_call_id": "c1", "content": result},
        {"role": "assistant", "content": "Done."},
    ]);
    format!(
        "{}\n",
        json!({"task_id": task, "trial": trial, "reward": u8::from(passed), "model": model, "messages": messages})
    )
}

/// Four trials of each task, of which as many pass as `passes` says.
fn trials(passes: &[usize]) -> String {
    let runs = passes.iter().enumerate().flat_map(|(task, passes)| (0..4).map(move |trial| (task, trial, *passes)));
    runs.map(|(task, trial, passes)| row(&format!("t{task}"), trial, "m", "ok", (trial + task) % 4 < passes)).collect()
}

/// Forty tasks, of which the last four always fail. B has a new model, and a tool that is broken for eight tasks.
fn broken_tool() -> Place {
    let place = Place::new();
    for (name, model) in [("a.jsonl", "old"), ("b.jsonl", "new")] {
        let run = |task: usize, trial: usize| {
            let result = match task {
                ..8 if model == "new" => WORDINGS[(task + trial) % 3],
                34..38 => "Error: no seats on flight HAT290",
                _ => "ok",
            };
            row(&format!("t{task:02}"), trial, model, result, task < 36 && !WORDINGS.contains(&result))
        };
        place.write(name, String::from_iter((0..80).map(|at| run(at / 2, at % 2))));
    }
    place
}

/// Runs each command that `text` suggests.
fn run_suggested(place: &Place, text: &str, status: i32) -> Vec<String> {
    let commands = text.lines().filter_map(|line| line.trim().strip_prefix("rollbook "));
    commands.take(2).map(|command| place.shell(&format!("\"$ROLLBOOK\" {command}")).exits(status).stdout).collect()
}

#[test]
fn stats_gives_pass_at_k_and_pass_hat_k_of_scored_runs() {
    let place = Place::new();
    place.write("runs.jsonl", trials(&[2, 4, 0, 4]));
    let scores = &place.run(&["stats", "runs.jsonl", "--json"]).exits(0).json()["scores"];
    assert_eq!((&scores["tasks"], &scores["runs"]), (&json!(4), &json!(16)));
    assert_eq!((&scores["pass_hat_k"][0], &scores["pass_hat_k"][3]), (&json!(0.625), &json!(0.5)));
    assert_eq!(scores["pass_at_k"][3], 0.75);
    place.run(&["stats", "runs.jsonl"]).stdout_contains("k=1 62.5%, k=2 54.2%, k=3 50.0%, k=4 50.0%");
}

#[test]
fn a_score_of_one_is_no_pass_where_another_file_has_a_five() {
    let place = Place::new();
    let run = row("t", 0, "m", "ok", true);
    place.write("a.jsonl", &run);
    place.write("b.jsonl", run.replace(r#""reward":1"#, r#""reward":5"#));
    place.write("c.jsonl", row("t", 0, "m", "ok", false));
    assert!(place.run(&["stats", "a.jsonl", "b.jsonl", "--json"]).exits(0).json()["scores"].is_null());
    place.shell("mkdir after; mv b.jsonl c.jsonl after").exits(0);
    place.run(&["diff", "--batch", "a.jsonl", "after"]).exits(2).stderr_contains("only if none is above 1");
}

#[test]
fn trials_of_one_system_are_explained_by_chance_and_fail_ci_only_by_default() {
    let place = Place::new();
    place.write("runs.jsonl", trials(&[2, 4, 0, 3, 1, 2, 2, 3, 4, 4, 1, 3]));
    let diff = |more: &[&str]| place.run(&[&["diff", "--batch", "runs.jsonl", "--trials", "0,1"], more].concat());
    let text = diff(&["--trials", "2-3"]).exits(1).stdout_contains("Flaky:").stdout_contains("B pass^k").stdout;
    assert!(text.starts_with("Chance can explain") && text.contains("could have shown a change of about"), "{text}");
    assert!(!text.to_lowercase().contains("suspect") && !text.contains("Inputs that differ"), "{text}");
    let found = diff(&["--trials", "2,3", "--fail-on", "significant", "--json"]).exits(0).json();
    assert_eq!(
        (&found["verdict"], &found["suspects"], &found["a"]["runs"]),
        (&json!("chance"), &json!([]), &json!(24))
    );

    assert_eq!(diff(&["--trials", "2,3", "--key", r"t(\d)", "--json"]).json()["tasks"], 10);
    diff(&[]).exits(2).stderr_contains("`--trials` twice");
    diff(&["--trials", "3,4"]).exits(2).stderr_contains("is of trial 4").stderr_contains("from 0 to 3");
    diff(&["--trials", "3-1"]).exits(2).stderr_contains("as in 0,1 or 1-5");
}

#[test]
fn a_broken_tool_in_three_wordings_is_one_suspect_and_ranks_above_a_new_model() {
    let place = broken_tool();
    let diff = |more: &[&str]| place.run(&[&["diff", "--batch"], more, &["--fail-on", "significant"]].concat());
    let ran = diff(&["a.jsonl", "b.jsonl", "--json"]).exits(1);
    assert_eq!(ran.stdout, diff(&["a.jsonl", "b.jsonl", "--json"]).stdout);
    let found = ran.json();
    let each = |field: &str| Value::from_iter(found["suspects"].as_array().unwrap().iter().map(|it| it[field].clone()));
    assert_eq!((each("kind"), each("accounts_for")), (json!(["error", "input"]), json!([8.0, 0.0])), "{found}");
    assert_eq!((&found["lost"], &found["suspects"][0]["wording_count"]), (&json!(8.0), &json!(3)));

    let text = diff(&["a.jsonl", "b.jsonl"]).stdout_contains("fell by 20.0 points").stdout;
    assert!(run_suggested(&place, &text, 1)[0].contains("Error: "));
    diff(&["b.jsonl", "a.jsonl"]).exits(0).stdout_contains("rose by 20.0 points");
}

#[test]
fn a_broken_tool_whose_calls_have_no_status_ranks_above_a_new_model_and_groups_its_failures() {
    let place = broken_tool();
    let crash = "Traceback (most recent call last):\n  File \"db.py\"\nKeyError: 'host'";
    let run = |task: usize| {
        row(&format!("t{task:02}"), 0, "new", if task < 12 { crash } else { "ok" }, (12..36).contains(&task))
    };
    place.write("c.jsonl", String::from_iter((0..40).map(run)));
    let found = place.run(&["diff", "--batch", "a.jsonl", "c.jsonl", "--json"]).exits(1).json();
    assert_eq!(found["suspects"][0]["name"], "lookup: KeyError: 'host'", "{found}");
    place.run(&["failures", "c.jsonl"]).exits(0).stdout_contains("12  lookup: KeyError: 'host'");
}

#[test]
fn a_bad_row_costs_only_itself_and_sides_with_no_task_in_common_show_a_key_each() {
    let place = Place::new();
    place.write("a.jsonl", trials(&[4, 4]));
    place.write("b.jsonl", trials(&[4, 4]).replacen("\n", "\n{\"task_id\": \"t0\", \"messages\": [{\"ro\n", 1));
    let found = place.run(&["diff", "--batch", "a.jsonl", "b.jsonl", "--json"]).exits(0).json();
    assert_eq!((&found["b"]["runs"], &found["unreadable"][0]["file"]), (&json!(8), &json!("b.jsonl")));
    place.run(&["failures", "b.jsonl"]).exits(0).stdout_contains("0 of 8 runs").stdout_contains("Could not be read:");

    place.write("c.jsonl", row("other", 0, "m", "ok", true) + &row("other", 1, "m", "ok", true));
    let ran = place.run(&["diff", "--batch", "a.jsonl", "c.jsonl"]).exits(2);
    ran.stderr_contains("a key in A: t0").stderr_contains("a key in B: other");
}

#[test]
fn failures_are_grouped_with_their_counts_and_a_command_that_opens_one() {
    let place = broken_tool();
    let found = place.run(&["failures", "b.jsonl", "--json"]).exits(0).json();
    let counts = |it: &Value| json!([it["by"], it["failed"], it["passed"]]);
    let groups = Value::from_iter(found["groups"].as_array().unwrap().iter().map(counts));
    assert_eq!(groups, json!([["error", 16, 0], ["error", 4, 4], ["tool", 20, 4]]));
    assert_eq!((&found["failed"], &found["ungrouped"]["failed"]), (&json!(24), &json!(4)));
    let text = place.run(&["failures", "b.jsonl"]).stdout_contains("not why they failed").stdout;
    assert!(run_suggested(&place, &text, 0)[1].contains("no seats on flight HAT290"));
}

#[test]
fn the_page_holds_its_views_keeps_text_as_text_and_has_no_secret() {
    const PASSWORD: &str = "vXk-qLm2wZp-Trq";
    let place = broken_tool();
    let markup = "<img src=x onerror=alert(1)></script>@@SCRIPT@@";
    for (name, result) in
        [("a.jsonl", "ok".to_owned()), ("b.jsonl", format!("Error: <b>x</b> pg://bob:{PASSWORD}@db/x"))]
    {
        let task = format!("{markup} pg://bob:{PASSWORD}@db");
        place.write(name, place.read(name).unwrap() + &row(&task, 0, "m", &result, result == "ok"));
    }
    for command in [&["diff", "--batch", "a.jsonl", "b.jsonl"][..], &["failures", "b.jsonl"]] {
        place.run(&[command, &["-o", "report.html"]].concat()).stderr_contains("Wrote report.html");
        let page = place.read("report.html").unwrap();
        assert!(page.contains("<svg") && page.contains("By last error") && page.contains("&lt;b&gt;x"));
        assert!(!page.contains("<img src=x") && !page.contains("<b>x") && !page.contains(&PASSWORD[4..11]));
        let links: Vec<_> =
            page.split("href=\"?session=").skip(1).map(|rest| rest.split(['"', '#']).next().unwrap()).collect();
        assert!(links.len() > 3 && links.iter().all(|number| page.contains(&format!("id=\"data-{number}\""))));
    }
    place.run(&["failures", "b.jsonl", "-o", "b.jsonl"]).exits(2);
}

#[test]
fn the_page_does_not_grow_with_the_number_of_runs() {
    let place = Place::new();
    let size = |tasks: usize| {
        for (name, passes) in [("a.jsonl", true), ("b.jsonl", false)] {
            place.write(
                name,
                String::from_iter((0..tasks).map(|task| row(&format!("t{task:04}"), 0, "m", "ok", passes))),
            );
        }
        place.run(&["diff", "--batch", "a.jsonl", "b.jsonl", "-o", "-"]).exits(1).stdout.len()
    };
    assert!(size(300) < size(30) + 1000);
}
