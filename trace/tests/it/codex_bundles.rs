//! Reading Codex trace bundles.

use rollbook_core::wire::Run;
use rollbook_trace::event::{Event, FailureKind, Requester, Trigger};
use rollbook_trace::{Rule, Standing, Stats, Store, Trace, check};
use serde_json::{Value, json};

use crate::rollout::{Folder, Read, exited, message};
use crate::traced::{Traced, cell_call, command};

/// Bundles of both schemas whose turn has begun. The next event is on line 4.
fn asked() -> [Traced; 2] {
    Traced::both().map(|bundle| bundle.prompt("t1", "fix"))
}

fn body(trace: &Trace, number: u32) -> Option<String> {
    let body = trace.request_body(trace.session().request(number).unwrap().id).unwrap();
    body.map(|body| String::from_utf8(body).unwrap())
}

fn standing(read: &Read, rule: Rule) -> Standing {
    check(&read.trace).rules[&rule]
}

#[test]
fn each_request_comes_back_as_it_was_sent_and_each_item_is_stored_once() {
    for bundle in asked() {
        let ready = (0..12).fold(bundle, |bundle, step| bundle.step(&format!("c{step}"), "echo \"a  b\" \\", 0));
        let read = ready.clone().answer("ok").read();
        assert_eq!(body(&read.trace, 13), Some(ready.body().to_string()));
        assert!(read.trace.sent(read.trace.session().request(13).unwrap()).unwrap().exact);
        let new = |event: &Event| match event {
            Event::InferenceStarted { request: Some(it), .. } => {
                it.pieces.iter().filter(|run| matches!(run, Run::New(_))).count()
            }
            _ => 0,
        };
        assert_eq!(read.trace.records().iter().map(|record| new(&record.event)).sum::<usize>(), 25);
        assert_eq!((read.trace.session().root().unwrap().items.len(), read.stats().tokens.input), (26, 1300));
        assert_eq!(standing(&read, Rule::PrefixIsStable), Standing::Held);
        read.assert_clean();
    }
}

#[test]
fn a_request_that_edits_the_last_is_found_and_a_rollback_is_not() {
    for bundle in asked() {
        let first = bundle.step("c1", "ls", 0).answer("ok");
        let changed = |change: fn(&mut Traced)| {
            let mut bundle = first.clone();
            change(&mut bundle);
            bundle.prompt("t2", "more").answer("done").read()
        };
        let line = first.events.len() + 2;
        for read in [changed(|it| it.tools = json!([])), changed(|it| it.history[0] = message("user", "other"))] {
            assert_eq!(read.findings(), [format!("warning prefix-is-stable:{line}")]);
        }
        let folder = Folder::of(&[]);
        let mut upgraded = first.resumed();
        _ = first.write(&folder);
        upgraded.tools = json!([]);
        upgraded.prompt("t2", "more").answer("done").beside(folder).assert_clean();
        let rolled_back = changed(|it| it.history.clear());
        assert_eq!(rolled_back.requests()[2], "completed: more");
        rolled_back.assert_clean();
    }
}

#[test]
fn a_request_that_goes_on_from_a_response_is_rebuilt() {
    for bundle in asked() {
        let ran = bundle.step("c1", "ls", 0);
        let after = |id: &str| json!({"previous_response_id": id, "input": [ran.history.last()]});
        let finish = |bundle: Traced| bundle.respond(message("assistant", "ok")).end("completed").read();
        let retried = finish(ran.clone().sending(after("after-2")).refuse("lost").sending(after("after-2")));
        assert_eq!(retried.requests()[1..], ["failed: fix, call c1, result c1", "completed: fix, call c1, result c1"]);
        assert_eq!((body(&retried.trace, 3), standing(&retried, Rule::PrefixIsStable)), (None, Standing::NotRecorded));
        retried.assert_clean();

        let mut unknown = ran.clone().sending(after("warm-up"));
        assert_eq!(finish(unknown.clone()).findings(), ["error parent-exists:8"]);
        *unknown.reference("warmup_context_payload") = unknown.store(json!({"input": [message("user", "whole")]}));
        assert_eq!(finish(unknown).requests()[1], "completed: whole");
    }
}

#[test]
fn a_payload_is_put_together_from_its_parts() {
    let mut bundle = Traced::new(3).prompt("t1", "see @ and @");
    let whole = bundle.body().to_string();
    let mut outer = bundle.store(json!(["<", ">"]));
    let inner = bundle.store(json!(7));
    outer["parts"] = json!([inner]);
    let mut bundle = bundle.sending(whole.split('@').collect());
    let mut too_few = bundle.clone();
    bundle.reference("request_payload")["parts"] = json!([outer, inner]);
    assert_eq!(body(&bundle.read().trace, 1), Some(whole.replacen('@', "<7>", 1).replace('@', "7")));
    too_few.reference("request_payload")["parts"] = json!([inner]);
    assert_eq!(too_few.end("cancelled").read().findings(), ["error record-is-intact:4"]);
}

#[test]
fn payloads_that_codex_left_out_are_no_damage() {
    let mut bundle = Traced::new(3).prompt("t1", "fix").request().respond(command("c1", "ls"));
    *bundle.reference("response_payload") = json!({"capture": {"status": "omitted", "original_bytes": 9}});
    let mut bundle = bundle.start("c1", None, "ls").output("c1", &exited(1, "no")).step("c2", "pwd", 0).request();
    bundle.reference("request_payload")["capture"] = json!({"status": "truncated", "retained_bytes": 1});
    let read = bundle.respond(message("assistant", "ok")).end("completed").read();
    assert_eq!(read.calls(), ["exec_command failed", "exec_command succeeded"]);
    assert_eq!(read.requests()[2], "completed: fix, call c1, result c1, call c2, result c2");
    assert!(read.trace.session().warnings[0].message.contains("2 of the bundle's payloads"));
    assert_eq!((body(&read.trace, 3), standing(&read, Rule::PrefixIsStable)), (None, Standing::NotRecorded));
    read.assert_clean();
}

#[test]
fn a_killed_process_and_the_one_that_resumes_it_are_one_session() {
    for bundle in asked() {
        let killed = bundle.request().respond(command("c1", "make")).start("c1", None, "make");
        let mut resumed = killed.resumed();
        resumed.history.push(json!({"type": "function_call_output", "call_id": "c1", "output": "aborted"}));
        let folder = Folder::of(&[]);
        killed.write(&folder);
        let read = resumed.prompt("t2", "again").answer("ok").beside(folder);
        assert_eq!(
            (read.outcomes(), read.calls()),
            (vec!["unfinished", "completed"], vec!["exec_command outcome_unknown".into()])
        );
        assert_eq!(read.requests()[1], "completed: fix, call c1, result c1, again");
        assert_eq!(read.findings(), ["warning turn-ends:3"]);
    }
}

#[test]
fn a_shard_that_stops_early_is_damage_only_in_a_bundle_that_was_closed() {
    let open = Traced::new(3).prompt("t1", "fix").answer("ok");
    for (bundle, severity) in [(open.clone(), "warning"), (open.event("recording_completed", json!({})), "error")] {
        let folder = Folder::of(&[]);
        let shard = bundle.write(&folder).join("payloads/000001.zst");
        let bytes = std::fs::read(&shard).unwrap();
        std::fs::write(&shard, &bytes[..bytes.len() - 5]).unwrap();
        let read = folder.only();
        assert_eq!(read.findings(), [format!("{severity} record-is-intact:5")]);
        assert!(body(&read.trace, 1).is_some());
    }
}

#[test]
#[cfg(unix)]
fn no_path_or_link_leads_out_of_the_bundle() {
    let outside = Folder::of(&[]);
    let secret = outside.write("1.json", json!({"input": [message("user", "secret")]}).to_string());
    let refused = |read: Read| {
        assert!(read.findings().contains(&"error record-is-intact:4".into()), "{:?}", read.findings());
        assert_eq!(read.requests(), ["cancelled: "]);
    };
    let bundle = Traced::new(1).prompt("t1", "fix").request();
    let upward = format!("payloads/../../../{}/1.json", outside.path().file_name().unwrap().display());
    for path in [secret.to_str().unwrap(), &upward] {
        let mut bundle = bundle.clone();
        bundle.reference("request_payload")["path"] = path.into();
        refused(bundle.end("cancelled").read());
    }
    for (link, target) in [("payloads/1.json", secret.as_path()), ("payloads", outside.path())] {
        let folder = Folder::of(&[]);
        let link = bundle.clone().end("cancelled").write(&folder).join(link);
        std::fs::remove_file(&link).or_else(|_| std::fs::remove_dir_all(&link)).unwrap();
        std::os::unix::fs::symlink(target, link).unwrap();
        refused(folder.only());
    }
}

#[test]
fn a_shard_that_unpacks_past_the_limit_is_refused() {
    let folder = Folder::of(&[]);
    let shard = Traced::new(3).prompt("t1", "fix").answer("ok").write(&folder).join("payloads/000001.zst");
    let header = [&1_u16.to_le_bytes()[..], &u64::MAX.to_le_bytes(), b"x"].concat();
    let mebibyte = zstd::encode_all(&vec![0; 1 << 20][..], 1).unwrap();
    std::fs::write(shard, [zstd::encode_all(&header[..], 1).unwrap(), mebibyte.repeat(8 << 10)].concat()).unwrap();
    let read = folder.only();
    assert!(read.trace.flaws()[0].message.contains("more than the 256 MiB"), "{:?}", read.trace.flaws());
    assert_eq!(read.outcomes(), ["completed"]);
}

#[test]
fn a_call_belongs_to_the_response_or_cell_that_made_it() {
    for bundle in asked() {
        let mut early = bundle.request().start("c1", None, "ls").output("c1", "x").respond(command("c1", "ls"));
        early.history.swap(1, 2);
        let read = early.cell("c2", "make").answer("ok").read();
        let session = read.trace.session();
        let calls: Vec<_> = session.calls.values().collect();
        assert_eq!(read.calls(), ["exec_command succeeded", "exec succeeded", "exec_command failed"]);
        assert_eq!(calls[0].requester, Requester::Model(session.request(1).unwrap().id));
        assert_eq!((calls[2].requester, calls[2].inferred), (Requester::CodeCell(calls[1].id), false));
        assert_eq!(calls[2].result.as_ref().unwrap().exit_code, Some(4));
        read.assert_clean();
    }
}

#[test]
fn a_cell_that_yields_ends_when_its_program_does() {
    let cell = |status| json!({"runtime_cell_id": "1", "model_visible_call_id": "c1", "status": status});
    let started =
        Traced::new(3).prompt("t1", "fix").request().respond(cell_call("c1")).event("code_cell_started", cell(""));
    let yielded = started.event("code_cell_initial_response", cell("yielded")).output("c1", "running").request();
    assert_eq!(yielded.read().calls(), ["exec unfinished"]);
    assert_eq!(yielded.event("code_cell_ended", cell("failed")).read().calls(), ["exec failed"]);
}

#[test]
fn events_that_do_not_fit_are_findings_and_unknown_ones_are_counted() {
    let ran = || Traced::new(1).prompt("t1", "fix").step("c1", "ls", 0);
    let findings = |bundle: Traced| bundle.answer("ok").read().findings();
    assert_eq!(findings(ran().start("exec-1", Some("7"), "ls")), ["error parent-exists:8"]);
    assert_eq!(findings(ran().finish("c9", json!({}))), ["error parent-exists:8"]);
    assert_eq!(findings(ran().start("c1", None, "ls")), ["error call-runs-once:8"]);
    let mut repeated = ran();
    repeated.events[4]["seq"] = 4.into();
    assert_eq!(findings(repeated), ["error order-is-kept:5"]);
    let novel = ran().event("teleported", json!({})).answer("ok").read();
    assert_eq!((novel.stats().unknown_records["teleported"], novel.findings().len()), (1, 0));
}

#[test]
fn a_turn_that_fails_does_so_whatever_its_status_says() {
    let error = "exceeded retry limit, last status: 429 Too Many Requests";
    let refused = Traced::new(1).prompt("t1", "fix").request().refuse(error).end("completed");
    let report = json!({"turn_id": "t1", "error": {"message": "full", "codex_error_info": "context_window_exceeded"}});
    let reported = refused.clone().carrying(
        "protocol_event_observed",
        json!({"event_type": "turn_complete"}),
        "event_payload",
        report,
    );
    let kind = |bundle: Traced| bundle.read().trace.session().root_turns().next().unwrap().error.as_ref().unwrap().kind;
    assert_eq!([kind(refused), kind(reported)], [FailureKind::RateLimit, FailureKind::ContextOverflow]);
}

#[test]
fn compactions_are_read_from_their_events_or_from_the_next_request() {
    let triggers =
        |read: &Read| Vec::from_iter(read.trace.session().compactions.values().map(|it| (it.trigger, it.succeeded())));
    let mut local = Traced::new(3).prompt("t1", "fix").step("c1", "ls", 0);
    local.history =
        vec![message("user", "fix"), message("user", "Another language model started to solve this problem")];
    let read = local.request().end("cancelled").read();
    assert_eq!(triggers(&read), [(Trigger::Unknown, true)]);
    read.assert_clean();

    let done = Traced::new(3).prompt("t1", "fix").answer("ok").begin("t2");
    let ids = json!({"compaction_request_id": "r1"});
    let summary = json!({"type": "compaction", "encrypted_content": "x"});
    let asking = done.clone().carrying("compaction_request_started", ids.clone(), "request_payload", done.body());
    let failed = asking.clone().event("compaction_request_failed", ids.clone()).end("failed").read();
    assert_eq!((triggers(&failed), failed.outcomes()), (vec![(Trigger::Manual, false)], vec!["completed"]));
    let mut remote = asking
        .carrying("compaction_request_completed", ids, "response_payload", json!({"output_items": [summary]}))
        .carrying("compaction_installed", json!({}), "checkpoint_payload", json!({"replacement_history": [summary]}));
    remote.history = vec![summary];
    let read = remote.end("completed").prompt("t3", "on").answer("ok").read();
    assert_eq!((triggers(&read), read.outcomes().len()), (vec![(Trigger::Manual, true)], 2));
    assert_eq!(read.requests()[2], "completed: compaction, on");
    read.assert_clean();
}

#[test]
fn bundles_read_the_same_from_an_import_and_from_an_export() {
    let told = |trace: &Trace| -> (Stats, Option<String>, Value) {
        (Stats::of(trace.session()), body(trace, 3), json!(check(trace).rules))
    };
    for bundle in asked() {
        let folder = Folder::of(&[]);
        let elsewhere = Folder::of(&[]);
        let first = bundle.step("c1", "ls", 0).answer("ok");
        // Given one by one, both event logs have the same name.
        let paths = [first.write(&folder), first.resumed().prompt("t2", "more").answer("done").write(&folder)];
        let trace = rollbook_trace::Source::find(&paths).unwrap().0[0].read().unwrap();
        let expected = told(&trace);
        let exported = elsewhere.path().join("s.rollbook");
        trace.export_bundle(&exported).unwrap();
        let store = Store::new(elsewhere.path().join("store"));
        store.import(&trace).unwrap();
        drop(folder);
        assert_eq!(told(&Trace::open(&exported).unwrap()), expected);
        assert_eq!(told(&store.find("a").unwrap().read().unwrap()), expected);
    }
}
