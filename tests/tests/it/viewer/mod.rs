//! The viewer: the page that is written, and what it does in a browser.

mod edits;
mod listing;
mod reading;

use std::os::unix::fs::PermissionsExt;
use std::path::Path;

use rollbook_trace::event::{CallResult, Outcome, Verdict};
use rollbook_trace::{Answer, Recorder, Source, Trace};
use serde_json::{Value, json};

use crate::support::{Place, Ran, corpus, wait_until};

/// Markup that would run, load something or end the page's data, and a mark that would reverse the text after it.
const MARKUP: &str = "</script><!--<script><img src=x onerror=document.body.remove()>@@DATA@@ \u{202e}é";

const SCRIPT: &str = "\
think Look first.
run cat notes.txt
run exit 3
run rm -rf notes.txt
---
http 500 server_error Try again.
---
patch
  *** Update File: grüße.txt
  @@
  -hello old world
  +hello new world
---
cell
  text((await tools.exec_command({cmd: \"cat grüße.txt\"})).output);
---
http 400 context_length_exceeded Too long.
---
say A summary of the work.
---
http 429 insufficient_quota The quota is used up.
";

/// Records a session that has most kinds of step, and fails.
fn record(place: &Place, notes: &str, options: &[&str]) {
    place.write("notes.txt", format!("\u{feff}{notes}\r\n{MARKUP}\r\n"));
    place.write("grüße.txt", "first\nhello old world\nlast\n");
    let prompt = format!("Fix the greeting. {MARKUP}");
    place.play(SCRIPT, &[&["-c", "features.code_mode=true"], options, &[&prompt]].concat()).exits(1);
}

/// The data in a page.
struct Page(Value);

impl Page {
    fn of(place: &Place, session: &str) -> Self {
        Self::written_by(place, &["export", session, "--format", "html"])
    }

    fn written_by(place: &Place, command: &[&str]) -> Self {
        let html = place.run(&[command, &["-o", "-"]].concat()).exits(0).stdout;
        let json = html.split_once("id=\"data\">").unwrap().1.split_once("</script>").unwrap().0;
        Self(serde_json::from_str(json).unwrap())
    }

    fn all(&self, table: &str) -> &[Value] {
        self.0["runs"][0][table].as_array().unwrap()
    }

    fn text(&self, id: &Value) -> String {
        let part = |part: &Value| part.as_str().map_or_else(|| json!(self.text(part)).to_string(), str::to_owned);
        match &self.0["texts"][index(id)] {
            Value::Array(parts) => parts.iter().map(part).collect(),
            Value::Object(text) => format!("{}{}", text["head"].as_str().unwrap(), self.text(&text["rest"])),
            whole => whole.as_str().unwrap().to_owned(),
        }
    }

    /// Each of its requests has the items that `context` gives.
    #[track_caller]
    fn has_the_requests_of(&self, trace: &Trace) {
        let mut carried = std::collections::HashMap::<Option<u64>, Vec<String>>::new();
        assert_eq!(self.all("requests").len(), trace.session().inferences.len());
        for (request, inference) in self.all("requests").iter().zip(trace.session().inferences.values()) {
            let mut items = carried.remove(&request["previous"].as_u64()).unwrap_or_default();
            items.truncate(index(&request["kept"]));
            let rest = request["rest"].as_array().unwrap().iter().flat_map(|it| index(&it["start"])..index(&it["end"]));
            items.extend(rest.map(|id| self.text(&self.all("items")[id]["raw"])));
            let sent = trace.sent(inference).unwrap();
            assert_eq!(items, sent.input.iter().map(|item| String::from_utf8_lossy(item)).collect::<Vec<_>>());
            assert_eq!(request["exact"], sent.exact);
            carried.insert(request["seq"].as_u64(), items);
        }
    }
}

fn index(value: &Value) -> usize {
    value.as_u64().unwrap() as usize
}

#[test]
fn logged_text_cannot_leave_the_pages_data() {
    let place = Place::new();
    record(&place, "A note.", &[]);
    place.run(&["export", "last", "--format", "html", "-o", "page.html"]).exits(0).stderr_contains("Wrote page.html");
    let html = place.read("page.html").unwrap();
    assert_eq!((html.matches("<script").count(), html.matches("</script").count()), (2, 2));
    assert!(!html.contains("<!--") && !html.contains("<img") && html.contains("default-src 'none'"));
    let page = Page::of(&place, "last");
    let turn = page.all("objects").iter().find(|object| object["kind"] == "turn").unwrap();
    let prompt = turn["parts"].as_array().unwrap().iter().find(|part| part[0] == "Prompt").unwrap();
    assert_eq!(page.text(&prompt[1]), format!("Fix the greeting. {MARKUP}"));
}

#[test]
fn the_page_has_every_record_and_what_each_request_carried_on_every_wire() {
    for wire in ["responses", "chat", "messages"] {
        let place = Place::new();
        record(&place, &"A long note. ".repeat(80), &["-c", &format!("wire_api={wire}")]);
        let page = Page::of(&place, "last");
        let trace = place.trace();
        page.has_the_requests_of(&trace);
        serde_json::from_str::<Value>(&page.text(&page.all("requests")[0]["envelope"])).unwrap();
        let shown: Vec<_> = page.all("events").iter().map(|event| page.text(&event["raw"])).collect();
        let logged = trace.records().iter().map(|it| serde_json::to_string(&trace.load(it).unwrap()).unwrap());
        assert_eq!(shown, logged.collect::<Vec<_>>());
    }
}

#[test]
fn another_agents_lines_edits_and_damage_are_in_the_page() {
    let place = Place::new();
    let line = |kind: &str, at: u32, content: Value| {
        let message = json!({"role": kind, "id": format!("m{at}"), "content": content});
        let parent = (at > 1).then(|| format!("u{}", at - 1));
        json!({"type": kind, "uuid": format!("u{at}"), "parentUuid": parent, "sessionId": "s", "cwd": "/p", "message": message})
    };
    let edit = json!({"file_path": "/p/a.txt", "old_string": "one\ntwo", "new_string": "one\nthree"});
    let lines = [
        line("user", 1, json!("Edit it.")).to_string(),
        line("assistant", 2, json!([{"type": "tool_use", "id": "t", "name": "Edit", "input": edit}])).to_string(),
        "{\"type\": \"us".into(),
        line("user", 3, json!([{"type": "tool_result", "tool_use_id": "t", "content": "Done."}])).to_string(),
    ];
    place.write("séance.jsonl", format!("\u{feff}{}\r\n", lines.join("\r\n")));
    let page = Page::of(&place, "séance.jsonl");
    let call = page.all("events").iter().find(|event| event["kind"] == "call_requested").unwrap();
    assert_eq!((&call["line"], page.text(&call["source"])), (&json!("2"), lines[1].clone()));
    let change = &page.all("changes")[0];
    assert_eq!((&change["path"], page.text(&change["diff"])), (&json!("a.txt"), "@@\n one\n-two\n+three\n".into()));
    let damage = page.all("findings").iter().find(|finding| finding["rule"] == "record-is-intact").unwrap();
    assert!(damage["place"] == "line 3" && damage["event"].is_u64(), "{damage}");
}

#[test]
fn what_a_command_changed_is_a_diff_in_view_and_only_named_in_an_export() {
    let place = Place::new();
    place.write("price.txt", "item\r\ncosts 41\r\n");
    place.write("new.txt", "item\r\ncosts 4242\r\n");
    place.play("run cp new.txt price.txt; printf '\\0' > data.bin\n---\nsay Done.", &["Raise it."]).exits(0);
    let page = Page::written_by(&place, &["view", "last"]);
    let [binary, price] = page.all("changes") else { panic!("{:?}", page.all("changes")) };
    assert_eq!((&binary["note"], &binary["diff"]), (&json!("not text"), &Value::Null));
    assert_eq!(page.text(&price["diff"]), "@@ -1,2 +1,2 @@\n item\r\n-costs 41\r\n+costs 4242\r\n");
    assert_eq!(price["step"], json!(place.trace().session().calls.keys().next()));

    let exported = Page::of(&place, "last");
    assert_eq!(exported.all("changes")[1]["note"], "its content was not exported");
    assert!(!exported.0.to_string().contains("costs 4"));
}

/// A session of this many steps, each with 1 KB of output.
fn long_session(path: &Path, steps: usize) {
    let mut recorder = Recorder::create(path, "agent", "model").unwrap();
    let turn = recorder.start_turn("Read on.").unwrap();
    for step in 0..steps {
        let request = recorder.start_inference(turn).unwrap();
        let answer = Answer::new().call(format!("c{step}"), "shell", format!(r#"{{"cmd": "cat part{step}.txt"}}"#));
        let call = recorder.finish_inference(request, answer).unwrap()[0];
        if step == 1 {
            let approval = recorder.request_approval(call, "it is private").unwrap();
            recorder.resolve_approval(approval, Verdict::Approved).unwrap();
        }
        recorder.finish_call(call, CallResult::exited(0, format!("{step:9}\n").repeat(100).as_str())).unwrap();
    }
    recorder.end_turn(turn, Outcome::Completed).unwrap();
    recorder.finish().unwrap();
}

#[test]
fn a_page_grows_with_the_steps_and_not_with_their_square() {
    let place = Place::new();
    let [short, long] = [40, 400].map(|steps| {
        let name = format!("{steps}.log");
        long_session(&place.project().join(&name), steps);
        Page::of(&place, &name).0.to_string().len()
    });
    assert!(long < 11 * short, "{short} and {long} bytes");
}

#[test]
fn view_starts_the_browser_on_a_private_file_or_says_why_not() {
    let mut place = Place::new();
    place.env.push(("TMPDIR".into(), place.root().display().to_string()));
    place.play("say Done.", &["Hello."]).exits(0);
    place.env.push(("BROWSER".into(), "no-such-browser:false".into()));
    place
        .run(&["view", "last"])
        .exits(0)
        .stderr_contains("`no-such-browser` cannot be started")
        .stderr_contains("`false` failed");

    place.env.push(("BROWSER".into(), "false:sh -c 'cp \"$0\" draft && mv draft opened.html'".into()));
    let ran = place.run(&["view", "last", "--at", "request:1"]).exits(0).neither_stream_contains("warning");
    wait_until("the browser has the page", || place.read("opened.html").is_some());
    let page = Path::new(ran.stdout.trim_end());
    assert_eq!(page.metadata().unwrap().permissions().mode() & 0o777, 0o600);
    let start = format!("\"start\":\"{}\",\"cut\"", place.trace().session().request(1).unwrap().id.0);
    assert!(place.read("opened.html").unwrap().contains(&start));

    place.run(&["view", "last", "--at", "request:2"]).exits(2).stderr_contains("the session has 1");
    place.run(&["view", "last", "-o", "missing/page.html"]).exits(2).stderr_contains("cannot write missing/page.html");
    let log = place.trace().path().display().to_string();
    place.run(&["view", "last", "-o", &log]).exits(2).stderr_contains("will not write");
}

/// The logs of two runs that differ in what one command printed.
fn two_runs(place: &Place) -> [String; 2] {
    ["A note.", "Another note."].map(|notes| {
        record(place, notes, &[]);
        place.trace().path().display().to_string()
    })
}

#[test]
fn two_runs_compare_as_diff_compares_them() {
    let place = Place::new();
    let [a, b] = two_runs(&place);
    let view = |options: &[&str]| place.run(&[&["view", &a, &b, "-o"], options].concat());
    view(&["-"]).exits(0).stdout_contains("tool output, first sent in request 2");
    view(&["-", "--ignore", "A(?:nother)? note"]).exits(0).stdout_contains("\"headline\":\"No difference\"");
    view(&[&b]).exits(2).stderr_contains("will not write");
}

/// Writes the page of `sessions`, and runs one scenario of `viewer.mjs` on it.
#[track_caller]
fn browse(place: &Place, scenario: &str, sessions: &[&str]) {
    place.run(&[&["view", "-o", "page.html"], sessions].concat()).exits(0);
    let mut node = place.program("node");
    node.envs(std::env::vars().filter(|(name, _)| ["ROLLBOOK_PLAYWRIGHT", "ROLLBOOK_CHROMIUM"].contains(&&**name)));
    node.arg(concat!(env!("CARGO_MANIFEST_DIR"), "/tests/browser/viewer.mjs")).args([scenario, "page.html"]);
    Ran::from(node.output().expect("node is installed")).exits(0);
}

#[test]
#[ignore = "needs Chromium, Node and playwright-core"]
fn in_a_browser_our_session_can_be_debugged() {
    let place = Place::new();
    record(&place, "A note.", &[]);
    browse(&place, "own", &["last"]);
}

#[test]
#[ignore = "needs Chromium, Node and playwright-core"]
fn in_a_browser_sub_agents_hooks_and_reviews_have_their_owners() {
    let place = Place::new();
    place.configure(
        "approvals_reviewer = 'auto_review'\n[[hooks.PreToolUse]]\nmatcher = 'Bash'\ncommand = 'echo seen >&2'",
    );
    let script = "call spawn_agent {\"message\": \"Tidy up.\"}\n---\nsay Waiting.\n---\nsay Done.\n---\n\
        for agent_1\nrun echo from the child\nrun rm -rf build\n---\nfor agent_1\nsay I could not.\n---\n\
        for reviewer\nhttp 400 The reviewer's request is wrong.";
    place.play(script, &["Use a sub-agent."]).exits(0);
    browse(&place, "threads", &["last"]);
}

#[test]
#[ignore = "needs Chromium, Node and playwright-core"]
fn in_a_browser_a_long_session_has_only_the_rows_in_view() {
    let place = Place::new();
    long_session(&place.project().join("long.log"), 2_000);
    browse(&place, "long", &["long.log"]);
}

#[test]
#[ignore = "needs Chromium, Node and playwright-core"]
fn in_a_browser_two_runs_open_at_their_first_difference() {
    let place = Place::new();
    let [a, b] = two_runs(&place);
    browse(&place, "pair", &[&a, &b]);
}

#[test]
#[ignore = "needs the corpus, Chromium, Node and playwright-core"]
fn in_a_browser_the_largest_codex_and_claude_code_sessions_show_every_step() {
    for folder in ["public/codex", "public/claude-code"] {
        let (sources, _) = Source::find(&[corpus().join(folder)]).unwrap();
        let largest = sources.iter().max_by_key(|source| source.bytes()).unwrap();
        let place = Place::new();
        let path = largest.path().to_str().unwrap();
        browse(&place, "any", &[path]);
        let page = Page::written_by(&place, &["export", path, "--format", "html", "--keep-secrets"]);
        page.has_the_requests_of(&Trace::open(path).unwrap());
        assert!(page.all("changes").iter().any(|change| change["diff"].is_u64()), "{path}");
    }
}
