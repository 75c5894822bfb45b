//! Each cause is judged by the session's own provider, and each has its cure.

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use rollbook_trace::{OnResume, Severity, Source, Trace, check};
use serde_json::{Value, json};

use super::{attempt, repaired, said};
use crate::rollout::{Folder, Rollout};
use crate::transcript::{Transcript, folder};

type Verdict = (&'static str, u64, Severity, Option<OnResume>);

impl Transcript {
    fn of(mut self, version: &str, model: &str) -> Self {
        for line in &mut self.lines {
            line["version"] = version.into();
            line.pointer_mut("/message/model").into_iter().for_each(|own| *own = model.into());
        }
        self
    }

    fn today(self) -> Self {
        self.of("2.1.328", "claude-test")
    }

    fn then_refused(self, words: &str) -> Self {
        let message =
            json!({"role": "assistant", "content": [{"type": "text", "text": format!("API Error: 400 {words}")}]});
        self.user("again").line("assistant", json!({"message": message, "isApiErrorMessage": true}))
    }

    fn asks(self, id: &str) -> Self {
        let reply = format!("reply {}", self.lines.len());
        self.block(&reply, json!({"type": "tool_use", "id": id, "name": "Bash", "input": {"command": "ls"}}))
    }
}

fn verdicts(files: &Folder) -> Vec<Verdict> {
    let source = Source::one(files.path()).unwrap();
    let report = check(&source.read().unwrap());
    let findings = report.findings.iter().filter(|it| !it.rule.as_str().starts_with("turn-"));
    assert_eq!(source.check(8).unwrap().findings, report.findings);
    findings.map(|it| (it.rule.as_str(), it.line.unwrap(), it.severity, it.on_resume)).collect()
}

fn actions(files: &Folder) -> Vec<String> {
    let home = tempfile::tempdir().unwrap();
    let (actions, copy) = repaired(files.path(), home.path());
    assert_eq!(said(&copy), said(&Trace::open(files.path()).unwrap()));
    actions
}

/// An image block whose bytes are the start of a PNG of this width.
fn png(width: u32, label: &str) -> Value {
    let bytes =
        [b"\x89PNG\r\n\x1a\n\0\0\0\rIHDR".as_slice(), &width.to_be_bytes(), &[0, 0, 0, 1, 8, 0, 0, 0, 0]].concat();
    json!({"type": "image", "source": {"type": "base64", "media_type": label, "data": STANDARD.encode(bytes)}})
}

const SENDABLE: &str = "item-is-sendable";

#[test]
fn a_fault_is_judged_by_the_provider_the_version_and_the_refusals_in_the_file() {
    let unsigned = json!({"type": "thinking", "thinking": "hm", "signature": ""});
    let session = || Transcript::new("s").user("go").block("m", unsigned.clone()).says("1");
    let verdict = |transcript: Transcript| verdicts(&folder(&[&transcript]));
    let found = |severity, on_resume| [(SENDABLE, 2, severity, on_resume)];
    assert_eq!(verdict(session().today()), found(Severity::Warning, Some(OnResume::Heals)));
    assert_eq!(verdict(session().of("2.1.328", "kimi")), []);
    assert_eq!(verdict(session().of("2.1.39", "claude-test")), found(Severity::Warning, None));
    let refused = session().then_refused("messages.1.content.0: Invalid `signature` in `thinking` block");
    assert_eq!(verdict(refused.clone().today()), found(Severity::Error, Some(OnResume::Refused)));
    assert_eq!(verdict(refused.clone().turn("more", "2").today()), found(Severity::Warning, Some(OnResume::Heals)));
    assert_eq!(verdict(refused.compacted("In short.").today()), []);
}

#[test]
fn a_refusal_counts_against_the_item_that_it_names() {
    let signed = |reply: &str| json!({"type": "thinking", "thinking": reply, "signature": "whose?"});
    let first = Transcript::new("s").user("go").block("says 1", signed("1")).says("1");
    let second =
        first.user("more").block("says 2", signed("2")).says("2").block("says 2", json!({"type": "text", "text": ""}));
    let files =
        folder(&[&second.then_refused("messages.3.content.0: Invalid `signature` in `thinking` block").today()]);
    let healed = (SENDABLE, 7, Severity::Warning, Some(OnResume::Heals));
    assert_eq!(verdicts(&files), [healed, (SENDABLE, 5, Severity::Error, Some(OnResume::Refused))]);
    assert_eq!(
        actions(&files),
        ["dropped the reasoning", "dropped the reasoning", "dropped the block of text that says nothing"]
    );
}

#[test]
fn a_broken_chain_heals_only_without_a_pause_and_says_what_is_lost() {
    let broken = |pause| {
        let session = Transcript::new("s").turn("one", "1").wait(pause).user("two").with("parentUuid", "lost");
        folder(&[&session.says("2").today()])
    };
    assert_eq!(verdicts(&broken(1)), [("parent-exists", 3, Severity::Warning, Some(OnResume::Heals))]);
    let files = broken(60);
    assert_eq!(verdicts(&files), [("parent-exists", 3, Severity::Error, Some(OnResume::LosesHistory))]);
    let advice = &check(&Trace::open(files.path()).unwrap()).findings[0].advice;
    assert!(advice.ends_with("2 of the conversation's 4 items, with 1 of your prompts."), "{advice}");
    assert_eq!(actions(&files), ["linked it to the record before it"]);
}

#[test]
fn each_of_anthropics_refusals_is_found_beside_a_healthy_twin_and_is_mended() {
    let asked = || Transcript::new("s").user("go");
    let shown = |blocks: Vec<Value>| asked().asks("a").result("a", blocks);
    let server = |id: &str| asked().block("m", json!({"type": "server_tool_use", "id": id, "name": "web_search"}));
    let found = |session: Transcript, id: &str| {
        session.block("m", json!({"type": "web_search_tool_result", "tool_use_id": id}))
    };
    let hook = |session: Transcript| session.user("A hook speaks.").with("isMeta", true);
    let pdf = |text: &str| json!({"type": "document", "source": {"media_type": "application/pdf", "data": STANDARD.encode(text)}});
    let among = |count: usize| shown([vec![png(2001, "image/png")], vec![png(1, "image/png"); count - 1]].concat());
    let cases = [
        (shown(vec![png(1, "image/jpeg")]), shown(vec![png(1, "image/png")]), "labelled the image"),
        (shown(vec![png(8001, "image/png")]), shown(vec![png(8000, "image/png")]), "put a note in place of the image"),
        (among(21), among(20), "put a note in place of the image"),
        (
            shown(vec![png(1, "image/png"); 101]),
            shown(vec![png(1, "image/png"); 100]),
            "put a note in place of the image",
        ),
        (
            shown(vec![pdf("<html>")]),
            shown(vec![pdf("%PDF-1.4 startxref %%EOF")]),
            "put a note in place of the document",
        ),
        (asked().asks("a").error("a", ""), asked().asks("a").result("a", ""), "put a note in the empty result"),
        (asked().asks("a:1").result("a:1", "ok"), asked().asks("a").result("a", "ok"), "gave the call and its result"),
        (
            shown(Vec::new()).asks("a").result("a", "2"),
            shown(Vec::new()).asks("b").result("b", "2"),
            "gave the call and its",
        ),
        (
            found(server("call_1"), "call_1"),
            found(server("srvtoolu_1"), "srvtoolu_1"),
            "gave the call and its result the id srvtoolu_",
        ),
        (
            found(hook(server("srvtoolu_1")), "srvtoolu_1"),
            hook(found(server("srvtoolu_1"), "srvtoolu_1")),
            "moved the result up",
        ),
    ];
    for (faulty, twin, action) in cases {
        let [faulty, twin] = [faulty, twin].map(|it| folder(&[&it.then_refused("Invalid request.").today()]));
        assert_eq!(verdicts(&twin), [], "{action}");
        assert!(matches!(verdicts(&faulty)[..], [(_, _, Severity::Error, Some(OnResume::Refused))]), "{action}");
        let done = actions(&faulty);
        assert!(done.len() == 1 && done[0].starts_with(action), "{done:?}");
    }
}

#[test]
fn each_of_openais_refusals_is_found_only_for_its_models_and_is_mended() {
    let call = |id: &str, arguments: Value| json!({"type": "function_call", "id": id, "call_id": "c", "name": "f", "arguments": arguments});
    let thought = json!({"type": "reasoning", "summary": [], "content": [{"type": "reasoning_text", "text": "hm"}]});
    let cases = [
        (vec![call("item_1", "{}".into())], "gave the item an id of its own type"),
        (vec![call("fc_1", "x".repeat((1 << 20) + 1).into())], "put a note in place of the arguments"),
        (vec![call("fc_1", json!({"k".repeat(257): 1}))], "shortened the key"),
        (vec![thought, call("fc_1", "{}".into())], "dropped the reasoning"),
    ];
    for (items, action) in cases {
        let files = |model: &str| {
            let asked = Rollout::paginated("thread-1").begin().line("turn_context", json!({"model": model})).user("go");
            let answered = items.iter().cloned().fold(asked, Rollout::item).spend(10).output("c", "ok");
            Folder::of(&[&answered.fail("other".into(), "It failed.")])
        };
        assert_eq!(verdicts(&files("qwen3")), []);
        assert_eq!(actions(&files("gpt-test")), [action]);
    }
}

#[test]
fn an_items_id_that_repeats_is_found_and_is_in_the_copy_once() {
    let call = |id: &str, call_id: &str| json!({"type": "function_call", "id": id, "call_id": call_id, "name": "f", "arguments": "{}"});
    let output =
        |id: &str, call_id: &str| json!({"type": "function_call_output", "id": id, "call_id": call_id, "output": "ok"});
    let thought = json!({"type": "reasoning", "id": "rs_1", "summary": [], "encrypted_content": "x"});
    let files = |model: &str, later: &[Value]| {
        let asked = Rollout::paginated("thread-1").begin().line("turn_context", json!({"model": model})).user("go");
        let first = asked.item(thought.clone()).item(call("fc_1", "a")).spend(10).item(output("fco_1", "a"));
        let refusal = json!({"error": {"type": "invalid_request_error", "message": "Duplicate item found with id."}});
        let all = later.iter().cloned().fold(first, Rollout::item);
        Folder::of(&[&all.fail("other".into(), &refusal.to_string())])
    };
    assert_eq!(verdicts(&files("gpt-test", &[call("fc_2", "b"), output("fco_2", "b")])), []);
    let cases = [
        vec![call("fc_1", "b"), output("fco_2", "b")],
        vec![thought.clone(), call("fc_2", "b"), output("fco_2", "b")],
        vec![call("fc_1", "a"), output("fco_1", "a")],
    ];
    for later in cases {
        let files = files("gpt-test", &later);
        assert!(verdicts(&files).iter().any(|it| it.3 == Some(OnResume::Refused)), "{later:?}");
        let home = tempfile::tempdir().unwrap();
        let copy = std::fs::read_to_string(repaired(files.path(), home.path()).1.path()).unwrap();
        assert_eq!(["rs_1", "fc_1", "fco_1"].map(|id| copy.matches(id).count()), [1; 3], "{copy}");
        assert_eq!(copy.matches("function_call_output").count(), 2);
    }
}

#[test]
fn a_rollout_whose_history_is_in_a_missing_file_is_not_written() {
    let base = Rollout::paginated("thread-1").prompt("one").answer("1");
    let files = Folder::of(&[&base.continued("thread-2", "thread-1").prompt("two").answer("2")]);
    let attempt = attempt(files.path(), files.path());
    assert!(attempt.session.is_none());
    assert_eq!(Vec::from_iter(attempt.unmended.iter().map(|it| (&*it.rule, it.line))), [("parent-exists", Some(1))]);
}
