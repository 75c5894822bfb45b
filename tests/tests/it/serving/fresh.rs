//! Only what is fresh in a run may differ from the recording: ids that it was handed, its own id, and its clock.

use jiff::{SignedDuration, Timestamp};
use rollbook_core::wire::Wire;
use serde_json::{Value, json};

use super::rig::{Running, calls, chat, record, result, said, says};
use crate::support::Place;

fn id(digit: u8) -> String {
    format!("01a2ad00-4a5e-7281-8713-4b79d756874{digit}")
}

/// The time `hours` from now in UTC, which is also the time now in a zone that is so far ahead.
fn clock(hours: i64, format: &str) -> String {
    (Timestamp::now() + SignedDuration::from_hours(hours)).strftime(format).to_string()
}

/// The cause and the field of the divergence when `client` runs against `session`, or null.
fn divergence(place: &Place, session: &str, client: impl FnOnce(&Running)) -> Value {
    let server = Running::start(place, &["serve", session, "--report", "report.json"]);
    client(&server);
    let found = &server.report(place)["divergence"];
    if found.is_null() { Value::Null } else { json!([found["cause"], found["field"]]) }
}

/// Whether the prompt `live` is served by a recording of the prompt `recorded`.
fn is_served(recorded: &str, live: &str) -> bool {
    let place = Place::new();
    record(&place, "say Done.", |proxy| drop(proxy.chat(&[says("user", recorded)])));
    divergence(&place, "last", |server| drop(server.chat(&[says("user", live)]))).is_null()
}

#[test]
fn a_prompt_may_differ_only_in_the_runs_own_clock() {
    for format in ["Today is %A, %B %-d, %Y.", "Date: %d/%m/%Y", "It is %Y-%m-%d %H:%M:%S."] {
        assert!(is_served(&clock(-12, format), &clock(14, format)), "{format}");
        assert!(!is_served(&clock(0, format), &clock(72, format)), "{format}");
    }
    assert!(!is_served(&clock(0, "Until %FT%TZ"), &clock(3, "Until %FT%TZ")));
    assert!(!is_served(&clock(-1, "Purge before %F %T"), &clock(-5, "Purge before %F %T")));
    assert!(is_served(&clock(3, "Started %F %T"), &clock(3, "Started %F %T.5")));
    assert!(!is_served(&format!("Close {}", id(1)), &format!("Close {}", id(2))));
    assert!(!is_served(r#"{"session_id": 1}"#, r#"{"session_id": 2}"#));
}

#[test]
fn a_recording_does_not_expire_and_a_fixed_date_stays_itself() {
    const DAYS_AGO: i64 = 40;
    let [then, today] = [-24 * DAYS_AGO, 0].map(|hours| clock(hours, "%F"));
    let prompt = |date: &str| [says("user", &format!("Today is {date}. The sale runs from {then} to {today}."))];
    let place = Place::new();
    record(&place, "say Done.", |proxy| drop(proxy.chat(&prompt(&then))));
    let export = place.run(&["export", "last", "--format", "jsonl", "-o", "-"]).exits(0).stdout;
    let aged = export.lines().map(|line| {
        let mut row: Value = serde_json::from_str(line).unwrap();
        row["time_ms"] = json!(row["time_ms"].as_i64().unwrap() - DAYS_AGO * 86_400_000);
        format!("{row}\n")
    });
    place.write("old.jsonl", aged.collect::<String>());
    assert_eq!(divergence(&place, "old.jsonl", |server| drop(server.chat(&prompt(&today)))), Value::Null);
    let found = divergence(&place, "old.jsonl", |server| drop(server.chat(&prompt(&clock(72, "%F")))));
    assert_eq!(found[0], "user_input");
}

#[test]
fn the_agents_own_session_id_may_differ_in_its_system_prompt() {
    let send = |provider: &Running, own: u8, named: u8| {
        let mut request = chat(&[says("system", &format!("Use /scratch/{}/", id(named))), says("user", "Go.")]);
        request["metadata"] = json!({"session_id": id(own)});
        provider.post(Wire::Chat, &request);
    };
    let place = Place::new();
    record(&place, "say Done.", |proxy| send(proxy, 1, 1));
    assert_eq!(divergence(&place, "last", |server| send(server, 2, 2)), Value::Null);
    assert_eq!(divergence(&place, "last", |server| send(server, 2, 3))[0], "instructions");
    place.run(&["export", "last", "--format", "jsonl", "-o", "copy.jsonl"]).exits(0);
    assert_eq!(divergence(&place, "copy.jsonl", |server| send(server, 2, 2)), Value::Null);
}

#[test]
fn once_the_prompt_has_said_the_day_another_zones_day_is_another_date() {
    // UTC's date is always taken for today, so the other is that of whichever far zone differs from it.
    let today = clock(0, "%F");
    let other = [14, -12].map(|hours| clock(hours, "%F")).into_iter().find(|date| *date != today).unwrap();
    let send = |provider: &Running, date: &str| {
        provider.chat(&[says("system", &format!("Today is {today}.")), says("user", &format!("Purge before {date}"))]);
    };
    let place = Place::new();
    record(&place, "say Done.", |proxy| send(proxy, &today));
    assert_eq!(divergence(&place, "last", |server| send(server, &other))[0], "user_input");
}

#[test]
fn an_id_that_the_user_wrote_is_content_though_it_is_the_key_for_the_cache() {
    let send = |provider: &Running, account: u8| {
        let mut request = chat(&[says("user", &format!("Close {}", id(account)))]);
        request["prompt_cache_key"] = json!(id(account));
        provider.post(Wire::Chat, &request);
    };
    let place = Place::new();
    record(&place, "say Done.", |proxy| send(proxy, 1));
    assert_eq!(divergence(&place, "last", |server| send(server, 1)), Value::Null);
    assert_eq!(divergence(&place, "last", |server| send(server, 2))[0], "user_input");
}

#[test]
fn an_id_in_a_result_is_paired_once_and_only_if_it_is_new() {
    let run = |provider: &Running, created: u8, closed: u8| {
        let mut messages = vec![says("user", &format!("Keep {}.", id(0)))];
        provider.chat(&messages);
        for (call, name, digit) in [("call_1", "create", created), ("call_2", "close", closed)] {
            messages.extend([calls(call, name, &json!({})), result(call, &id(digit))]);
            provider.chat(&messages);
        }
    };
    let place = Place::new();
    record(&place, "call create\n---\ncall close\n---\nsay Done.", |proxy| run(proxy, 1, 1));
    assert_eq!(divergence(&place, "last", |server| run(server, 2, 2)), Value::Null);
    assert_eq!(divergence(&place, "last", |server| run(server, 2, 3)), json!(["tool_output", "messages[4].content"]));
    assert_eq!(divergence(&place, "last", |server| run(server, 0, 0)), json!(["tool_output", "messages[2].content"]));
}

#[test]
fn a_recording_and_its_export_name_the_same_causes_also_for_an_inserted_item() {
    let system = says("system", "You fix bugs.");
    let [context, prompt] = ["<environment_context>x</environment_context>", "Fix it."].map(|it| says("user", it));
    let recorded = chat(&[system.clone(), context.clone(), prompt.clone()]);
    let place = Place::new();
    record(&place, "say Done.", |proxy| drop(proxy.post(Wire::Chat, &recorded)));
    place.run(&["export", "last", "--format", "jsonl", "-o", "export.jsonl"]).exits(0);
    let agents = says("user", "# AGENTS.md instructions\nNever push.");
    let changes = [
        ("messages", json!([system, agents, context, prompt]), "instructions", "messages[1]"),
        ("messages", json!([system, says("user", "Hello."), context, prompt]), "user_input", "messages[1]"),
        ("messages", json!([context, prompt]), "instructions", "messages[0]"),
        ("messages", json!([says("system", "Be kind."), system, context, prompt]), "instructions", "messages[0]"),
        ("messages", json!([says("system", "You make bugs."), context, prompt]), "instructions", "messages[0].content"),
        ("temperature", json!(0.5), "settings", "temperature"),
        ("tools", json!([{"type": "function", "function": {"name": "f"}}]), "tools", "tools"),
    ];
    for session in ["last", "export.jsonl"] {
        let same = |server: &Running| assert_eq!(said(Wire::Chat, &server.post(Wire::Chat, &recorded)), "Done.");
        assert_eq!(divergence(&place, session, same), Value::Null);
        for (member, value, cause, field) in &changes {
            let mut request = recorded.clone();
            request[member] = value.clone();
            let found = divergence(&place, session, |server| drop(server.post(Wire::Chat, &request)));
            assert_eq!(found, json!([cause, field]), "{session}: {value}");
        }
    }
}

#[test]
fn a_temporary_name_is_paired_if_a_result_hands_it_out_and_masked_if_the_prompt_has_it() {
    let run = |provider: &Running, [own, made, listed]: [char; 3]| {
        let name = |letter: char| format!("/tmp/tmp.{}", letter.to_string().repeat(10));
        let mut messages = vec![says("user", &format!("Work in {}.", name(own)))];
        provider.chat(&messages);
        for (call, tool, letter) in [("call_1", "create", made), ("call_2", "list", listed)] {
            messages.extend([calls(call, tool, &json!({})), result(call, &name(letter))]);
            provider.chat(&messages);
        }
    };
    let place = Place::new();
    record(&place, "call create\n---\ncall list\n---\nsay Done.", |proxy| run(proxy, ['a', 'b', 'b']));
    assert_eq!(divergence(&place, "last", |server| run(server, ['x', 'y', 'y'])), Value::Null);
    assert_eq!(divergence(&place, "last", |server| run(server, ['x', 'y', 'z']))[0], "tool_output");
}
