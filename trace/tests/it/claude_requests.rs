//! Recent Claude Code transcripts record each request, and the decision that let each call run.

use rollbook_trace::event::{Decider, Gap, InferenceStatus, Verdict};
use rollbook_trace::{Rule, Source, Standing, Trace, check};
use serde_json::{Value, json};
use sha2::{Digest, Sha256};

use crate::transcript::{Transcript, folder};

const RULES: &str = "<system-reminder>\nCodebase and user instructions are shown below. Never push.";

fn hash(value: &Value) -> String {
    let mut sorted = value.clone();
    sorted.sort_all_objects();
    Sha256::digest(sorted.to_string()).iter().map(|byte| format!("{byte:02x}")).collect()
}

fn message(role: &str, texts: &[&str]) -> Value {
    json!({"role": role, "content": Vec::from_iter(texts.iter().map(|text| json!({"type": "text", "text": text})))})
}

impl Transcript {
    fn record(mut self, record: Value) -> Self {
        self.lines.push(record);
        self
    }

    fn blob(self, message: &Value) -> Self {
        self.record(json!({"type": "api-request-blob", "hash": hash(message), "message": message}))
    }

    /// A request that keeps `keep` messages of the one before it.
    fn request(self, system: &str, keep: usize, tail: &[&Value]) -> Self {
        let shape = json!({"system": [{"type": "text", "text": system}], "tools": [{"name": "Bash"}]});
        let number = self.lines.iter().filter(|line| line["type"] == "api-request").count() + 1;
        self.record(json!({"type": "api-request-shape", "shapeHash": hash(&shape), "shape": shape})).record(json!({
            "type": "api-request", "id": format!("r{number}"), "base": format!("r{}", number - 1), "keep": keep,
            "tail": Vec::from_iter(tail.iter().map(|it| hash(it))), "shapeHash": hash(&shape),
            "params": {"model": "small", "betas": ["x"], "max_tokens": 9},
        }))
    }

    fn answers(self, request: &str, text: &str) -> Self {
        let block = json!({"type": "text", "text": text});
        self.block(request, block).with("message/role", "assistant").with("requestRef", request)
    }
}

/// One turn, whose prompt was sent with the project's instructions and whose reply has two lines.
fn first_turn() -> Transcript {
    let opening = message("user", &[RULES, "go"]);
    let rules = json!({"attachment": {"type": "instructions"}, "rendered": [{"content": RULES}]});
    let snapshot = json!({"attachment": {"type": "prompt_snapshot", "systemPrompt": ["Be brief."]}});
    let asked = Transcript::new("s").user("go").line("attachment", rules).line("attachment", snapshot);
    asked.blob(&opening).request("Be brief.", 0, &[&opening]).answers("r1", "é\"1").answers("r1", "2")
}

fn second_turn(system: &str) -> Transcript {
    let tail = [&message("assistant", &["é\"1", "2"]), &message("user", &["more"])];
    first_turn().user("more").request(system, 1, &tail).answers("r2", "3")
}

pub(crate) fn body(trace: &Trace, number: u32) -> Option<Value> {
    let bytes = trace.request_body(trace.session().request(number).unwrap().id).unwrap()?;
    Some(serde_json::from_slice(&bytes).unwrap())
}

fn standings(transcript: &Transcript) -> [Standing; 2] {
    let files = folder(&[transcript]);
    let [source] = &Source::find(&[files.path()]).unwrap().0[..] else { panic!("not one session") };
    let report = check(&source.read().unwrap());
    assert_eq!(source.check(2).unwrap().rules, report.rules);
    [Rule::PrefixIsStable, Rule::InstructionsSurvive].map(|rule| report.rules[&rule])
}

#[test]
fn a_request_is_rebuilt_from_its_shape_its_blobs_and_the_lines() {
    let read = second_turn("Be brief.").read();
    let expected = json!({
        "system": [{"type": "text", "text": "Be brief."}], "tools": [{"name": "Bash"}], "model": "small", "max_tokens": 9,
        "messages": [message("user", &[RULES, "go"]), message("assistant", &["é\"1", "2"]), message("user", &["more"])],
    });
    assert_eq!(body(&read.trace, 2), Some(expected));
    let session = read.trace.session();
    assert_eq!(read.trace.text(session.request(2).unwrap().settings.instructions.as_ref().unwrap()), "Be brief.");
    assert_eq!(session.not_recorded, [Gap::RequestMetadata]);
    assert_eq!(read.requests()[0], format!("completed: go, {RULES}"));
    assert_eq!(standings(&second_turn("Be brief.")), [Standing::Held; 2]);
    read.assert_clean();
}

#[test]
fn a_request_is_rebuilt_from_the_lines_that_an_older_version_wrote() {
    let old = Transcript::new("s").user("go").block("m1", json!({"type": "text", "text": "1"}));
    let sent = [message("user", &["go"]), message("assistant", &["1"]), message("user", &["more"])];
    let resumed = old.with("message/role", "assistant").user("more").request("Be brief.", 0, &sent.each_ref());
    assert_eq!(body(&resumed.answers("r1", "2").read().trace, 2).unwrap()["messages"], json!(sent));
}

#[test]
fn a_changed_system_prompt_and_lost_instructions_are_found() {
    assert_eq!(standings(&second_turn("Be bold.")), [Standing::Violated, Standing::Held]);
    let bare = [&message("user", &["go"]), &message("assistant", &["é\"1", "2"]), &message("user", &["more"])];
    let lost = first_turn().user("more").request("Be brief.", 0, &bare).answers("r2", "3");
    assert_eq!(standings(&lost), [Standing::Violated; 2]);
}

#[test]
fn a_request_whose_line_was_edited_is_not_shown_as_sent() {
    let mut edited = second_turn("Be brief.");
    let prompt = edited.lines.iter_mut().find(|line| line["message"]["content"] == "more").unwrap();
    prompt["message"]["content"] = json!("less");
    let read = edited.read();
    assert!(body(&read.trace, 1).is_some() && body(&read.trace, 2).is_none());
    assert_eq!(standings(&edited)[0], Standing::NotRecorded);
}

#[test]
fn a_copy_counts_only_its_own_requests_and_has_them_whole() {
    let original = first_turn();
    let copy = second_turn("Be brief.").fork("t", 1);
    let files = folder(&[&original, &copy]);
    let sources = Source::find(&[files.path()]).unwrap().0;
    let traces = Vec::from_iter(sources.iter().map(|source| source.read().unwrap()));
    let copy = traces.iter().find(|trace| trace.session().forked_from.is_some()).unwrap();
    assert_eq!(copy.session().inferences.len(), 1);
    assert_eq!(body(copy, 1), body(&second_turn("Be brief.").read().trace, 2));
}

#[test]
fn a_request_that_nothing_answers_is_an_attempt() {
    let asked = Transcript::new("s").user("go").request("", 0, &[&message("user", &["go"])]);
    let overloaded = json!({"subtype": "api_error", "retryInMs": 5, "error": {"status": 529}});
    let retried = asked.request("", 1, &[]).line("system", overloaded).request("", 1, &[]);
    let stopped = retried.user("[Request interrupted by user]").user("again").request("", 1, &[]);
    let read = stopped.read();
    let statuses = Vec::from_iter(read.trace.session().inferences.values().map(|it| it.status));
    let [failed, cancelled, unfinished] =
        [InferenceStatus::Failed, InferenceStatus::Cancelled, InferenceStatus::Unfinished];
    assert_eq!(statuses, [failed, failed, cancelled, unfinished]);
    assert_eq!(read.outcomes(), ["interrupted", "unfinished"]);
    assert!((1..=4).all(|number| body(&read.trace, number).is_some()));
}

#[test]
fn a_permission_decision_is_an_approval() {
    let decided = |decision, source| json!({"decision": decision, "source": source});
    let allowed = Transcript::new("s")
        .user("go")
        .bash("a")
        .result("a", "")
        .with("permissionDecision", decided("accept", "config"));
    let refused = allowed.bash("b").error("b", "Blocked").with("permissionDecision", decided("reject", "hook"));
    let read = refused.clone().says("done").read();
    let answers = read.trace.session().approvals.values().map(|it| it.answer.map(|(verdict, by, _)| (verdict, by)));
    assert_eq!(
        Vec::from_iter(answers),
        [Some((Verdict::Approved, Decider::Program)), Some((Verdict::Denied, Decider::Hook))]
    );
    assert_eq!(read.calls(), ["Bash succeeded", "Bash denied"]);
    assert_eq!(check(&read.trace).rules[&Rule::ApprovalPrecedesRun], Standing::Held);

    let ran = refused.clone().bash("c").result("c", "").with("permissionDecision", decided("reject", "user_reject"));
    assert_eq!(ran.says("done").read().findings(), ["error approval-precedes-run:7"]);
    let undecided = refused.bash("c").result("c", "").says("done").read();
    assert_eq!(check(&undecided.trace).rules[&Rule::ApprovalPrecedesRun], Standing::NotRecorded);
}
