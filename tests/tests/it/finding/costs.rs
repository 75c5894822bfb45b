//! Dollars in `stats`, `list`, `diff` and `check`.

use serde_json::json;

use super::{HAIKU, Transcript, column, id, json_of};
use crate::support::Place;

#[test]
fn each_request_counts_once_on_its_local_day() {
    let mut place = Place::new();
    place.env.push(("TZ".into(), "JST-9".into()));
    // 31 May 2026 is a Sunday, and ends there at 15:00 UTC.
    let parent = Transcript::new(1).turn("2026-05-31T14:00", HAIKU, "One.").turn("2026-05-31T16:00", HAIKU, "Two.");
    parent.save(&place).fork(2).turn("2026-06-02T10:00", HAIKU, "Three.").save(&place);
    let cases = [
        ("day", json!([["2026-05-31", 0.15], ["2026-06-01", 0.15], ["2026-06-02", 0.15]])),
        ("week", json!([["2026-05-25", 0.15], ["2026-06-01", 0.3]])),
        ("month", json!([["2026-05", 0.15], ["2026-06", 0.3]])),
        ("project", json!([["/elsewhere", 0.45]])),
    ];
    for (by, expected) in cases {
        let table = json_of(&place, &format!("stats --by {by}"));
        let rows: Vec<_> =
            table["rows"].as_array().unwrap().iter().map(|row| [&row[by], &row["cost"]["usd"]]).collect();
        assert_eq!((json!(rows), &table["cost"]["usd"]), (expected, &json!(0.45)));
    }
    // Only the part of a session that lies in the time is counted.
    let day = json_of(&place, "stats --since 2026-06-01 --until 2026-06-01");
    assert_eq!(
        [&day["sessions"], &day["turns"]["completed"], &day["cost"]["usd"]],
        [&json!(1), &json!(1), &json!(0.15)]
    );
}

#[test]
fn a_model_with_no_price_is_named_until_the_settings_give_it_one() {
    let place = Place::new();
    let mixed = Transcript::new(1).turn("2026-06-01T10:00", HAIKU, "One.").turn("2026-06-01T11:00", "ours", "Two.");
    place.run(&["import", &mixed.save(&place).path()]).exits(0);
    for command in ["stats", "list"] {
        place.run(&[command]).exits(0).stdout_contains("at least $0.15").stdout_contains("No price is known for ours");
    }
    assert_eq!(json_of(&place, "stats")["cost"], json!({"usd": 0.15, "unpriced": ["ours"]}));
    place.write("rules.toml", "[rules.cheap]\neach = 'session'\nrequire = 'session.cost_usd <= 0.5'");
    place.run(&["check", "--rules", "rules.toml"]).exits(1).stdout_contains("no price for `ours`");

    place.configure("[prices.ours]\ninput = 1\noutput = 10");
    // The store's catalog has the cost by the old prices.
    assert_eq!(json_of(&place, "list")["sessions"][0]["cost"], json!({"usd": 0.35, "unpriced": []}));
    place.run(&["check", "--rules", "rules.toml"]).exits(0);
    place.run(&["config"]).exits(0).neither_stream_contains("unknown key");
    place.configure("[prices.ours]\ninput = 'one'\noutput = 10");
    place.run(&["stats"]).exits(2).stderr_contains("config.toml: line 3: a price is a number");
}

#[test]
fn a_broken_prompt_cache_is_reported_in_dollars() {
    let place = Place::new();
    let file = "../fixtures/agents/claude-code/parallel/ac07fc62-2c66-42c4-884f-03e513701ce0.jsonl";
    let text = std::fs::read_to_string(std::path::Path::new(env!("CARGO_MANIFEST_DIR")).join(file)).unwrap();
    let (before, last_request) = text.rsplit_once(r#""params":{"model":""#).unwrap();
    place.write("s.jsonl", format!(r#"{before}"params":{{"model":"another-{last_request}"#));
    // Each token that is lost costs a tenth of a cent more.
    place.configure("[prices.'*']\ninput = 1\ncached_input = 100\ncache_write_input = 1100\noutput = 1");
    place.run(&["check", "s.jsonl"]).exits(0).stdout_contains("about 521 cached tokens ($0.52)");
    let found = place.run(&["diff", "s.jsonl", "--requests", "2", "--json"]).exits(1).json();
    assert_eq!(found["lost_cost"]["usd"].as_f64(), found["lost_tokens"].as_f64().map(|tokens| tokens / 1000.0));
}

#[test]
fn a_diff_compares_costs() {
    let place = Place::new();
    Transcript::new(1).turn("2026-06-01T10:00", HAIKU, "Go.").save(&place);
    Transcript::new(2).turn("2026-06-02T10:00", "claude-opus-4-6", "Go.").save(&place);
    place.run(&["diff", &id(1), "last", "--agent", "claude-code"]).exits(1).stdout_contains("$0.75 (+$0.60)");
    assert_eq!(column(&json_of(&place, "stats --by model --model haiku")["rows"], "model"), [HAIKU]);
}
