//! `rollbook check` over a folder, with a user's rules, as text, JSON and JUnit XML.

use rollbook_replay::testing::Scenario;
use serde_json::json;

use crate::support::Place;

const RULES: &str = "[rules.no-echo]\neach = 'call'\nforbid = \"call.command.startsWith('echo')\"\n\
    [rules.no-changes]\neach = 'file'\nat_most = 0\n";

fn save(place: &Place, name: &str, script: &str) {
    place.write(name, "");
    // Without snapshots, a rule about files is not recorded where a command ran.
    let scenario = Scenario::new(script).settings(|settings| settings.snapshots.enabled = false);
    scenario.run().trace().export_bundle(place.project().join(name)).unwrap();
}

/// A clean session, a failed one, and one with five commands that break a rule.
fn sessions() -> Place {
    let place = Place::new();
    place.write("rules.toml", RULES);
    save(&place, "s/clean.rollbook", "say Hi.");
    save(&place, "s/failed.rollbook", "http 400 invalid_request No.");
    save(&place, "s/a&<b>.rollbook", &("run echo '<a b=\"&\">]]>\u{1b}[2J\u{ffff}'\n".repeat(5) + "---\nsay Done."));
    place
}

fn add_unreadable(place: &Place) {
    place.write("s/cut.rollbook", &std::fs::read(place.project().join("s/clean.rollbook")).unwrap()[..20]);
}

#[test]
fn a_folder_is_summarised_by_rule_with_the_worst_first() {
    let place = sessions();
    let ran = place.run(&["check", "s", "--rules", "rules.toml"]).exits(1).neither_stream_contains("\u{1b}");
    let ran =
        ran.stdout_contains("`--all` shows 2 more such findings").stdout_contains("6 errors, 1 warning in 3 sessions");
    let ran = ran.stdout_contains("not recorded[no-changes] in 1 session: a shell command ran");
    let rows = ran.stdout.lines().skip_while(|line| !line.starts_with("rule ")).skip(1);
    let rows: Vec<_> = rows.map(|row| row.split_whitespace().collect::<Vec<_>>().join(" ")).collect();
    assert_eq!(rows[..3], ["no-echo 5 - 1 - 2 -", "no-changes 1 - - 2 - 1", "turn-succeeds - 1 1 2 - -"]);
    assert_eq!(ran.stdout.matches("error[no-echo]").count(), 3);
    let all = place.run(&["check", "s", "--rules", "rules.toml", "--all"]);
    assert_eq!(all.stdout.matches("error[no-echo]").count(), 5);

    let report = place.run(&["check", "s", "--rules", "rules.toml", "--json"]).exits(1).json();
    assert_eq!(report["rules"]["no-changes"], "not-recorded");
    assert_eq!(report["tally"]["no-changes"], json!({"held": 2, "not-recorded": 1}));
    assert_eq!(report["findings"].as_array().unwrap().len(), 7);
}

#[test]
fn flags_set_levels_over_the_file() {
    let place = sessions();
    let by_default = place.run(&["check", "s", "--rules", "rules.toml", "--allow", "no-echo"]);
    by_default.exits(1).stdout_contains("error[no-changes]: it cannot be judged").stdout_contains("--no-strict");
    let check = |flags: &[&str]| place.run(&[&["check", "s", "--rules", "rules.toml", "--no-strict"], flags].concat());
    check(&["--allow", "no-echo"]).exits(0).stdout_contains("allowed        no-echo");
    check(&["--warn", "no-echo"]).exits(0).stdout_contains("0 errors, 6 warnings");
    check(&["--warn", "no-echo", "--deny", "warnings"]).exits(1).stdout_contains("error[turn-succeeds]");
    check(&["--allow", "no-echo", "--strict"]).exits(1).stdout_contains("error[no-changes]: it cannot be judged");
    check(&["--deny", "no-ecko"]).exits(2).stderr_contains("did you mean `no-echo`?");
    check(&["--deny", "no-echo", "--allow", "no-echo"]).exits(2).stderr_contains("both");
    place.write("rules.toml", RULES.replace("command", "comand"));
    check(&[]).exits(2).stderr_contains("rules.toml:3: `comand`");
}

#[test]
fn an_unread_file_is_named_and_fails_the_check() {
    let place = sessions();
    place.run(&["check", "s"]).exits(0);
    add_unreadable(&place);
    place
        .run(&["check", "s"])
        .exits(1)
        .stdout_contains("not checked: s/cut.rollbook")
        .stdout_contains("3 sessions; 1 file could not be read");
    let report = place.run(&["check", "s", "--json"]).exits(1).json();
    assert_eq!((&report["ok"], &report["unreadable"][0]["file"]), (&json!(false), &json!("s/cut.rollbook")));
}

#[test]
fn records_that_were_not_understood_are_counted() {
    let place = Place::new();
    let header =
        json!({"type": "session", "version": 3, "id": "p", "timestamp": "2026-03-02T09:00:00Z", "cwd": "/shop"});
    let unknown = json!({"type": "hologram", "id": "a", "parentId": null, "timestamp": "2026-03-02T09:00:01Z"});
    place.write("p.jsonl", format!("{header}\n{unknown}\n"));
    let said = "not understood: 1 record of an unknown type (1 hologram)";
    place.run(&["check", "p.jsonl"]).exits(0).stdout_contains(said);
    place.run(&["check", "p.jsonl", "--junit", "-"]).stdout_contains(said);
    assert_eq!(place.run(&["check", "p.jsonl", "--json"]).json()["unknown_records"], json!({"hologram": 1}));
}

#[test]
fn junit_is_escaped_and_replaces_no_session() {
    let place = sessions();
    let ran = place.run(&["check", "s", "--rules", "rules.toml", "--junit", "-"]).exits(1);
    ran.stdout_contains(r"&lt;a b=&quot;&amp;&quot;&gt;]]&gt;\x1b[2J\u{ffff}")
        .stdout_contains(r#"<failure type="no-changes" message="it cannot be judged: a shell"#);
    let lenient = place.run(&["check", "s", "--rules", "rules.toml", "--no-strict", "--junit", "-"]);
    lenient.stdout_contains(r#"<skipped message="not-recorded: a shell"#);
    place
        .run(&["check", "--junit", "s/clean.rollbook", "s/failed.rollbook"])
        .exits(2)
        .stderr_contains("holds a session");
    place.run(&["check", "s/clean.rollbook"]).exits(0);
}

#[test]
#[ignore = "needs python3"]
fn junit_is_read_by_an_xml_parser() {
    let place = sessions();
    add_unreadable(&place);
    place.run(&["check", "s", "--rules", "rules.toml", "--junit", "out.xml"]).exits(1);
    let script = "import xml.etree.ElementTree as x\nroot = x.parse('out.xml').getroot()\n\
        assert int(root.get('tests')) == len(root.findall('*/testcase'))\n\
        print(root.get('failures'), root.get('errors'), [s.get('name') for s in root if s.findall('*/failure')])";
    place.write("read.py", script);
    place.shell("python3 read.py").exits(0).stdout_contains("2 1 ['s/a&<b>.rollbook']");
}

#[test]
#[ignore = "needs pytest"]
fn the_pytest_example_passes_a_clean_session_and_fails_another() {
    let place = sessions();
    let example = include_str!("../../../trace/examples/test_sessions.py");
    assert!(include_str!("../../../docs/guide/testing.md").contains(example));
    place.write("test_sessions.py", example);
    place
        .shell("mv s sessions && python3 -m pytest")
        .exits(1)
        .stdout_contains("1 failed, 2 passed")
        .stdout_contains("error[no-echo]");
}
