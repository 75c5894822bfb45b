//! What requests cost. The expected amounts are worked out from the vendors' published rates.

use rollbook_trace::{Prices, RuleSet, Standing, Trace};
use serde_json::{Value, json};

/// A Claude Code session with one request to `model` on `day`.
fn session(model: &str, day: &str, usage: &Value) -> Trace {
    let line = |number: u32, kind: &str, message: Value| {
        let parent = (number > 1).then_some("u1");
        let line = json!({"type": kind, "uuid": format!("u{number}"), "parentUuid": parent, "sessionId": "s",
            "timestamp": format!("{day}T10:00:0{number}Z"), "message": message});
        format!("{line}\n")
    };
    let reply = json!({"id": "m", "role": "assistant", "model": model, "stop_reason": "end_turn", "usage": usage,
        "content": [{"type": "text", "text": "Hello."}]});
    let file = tempfile::NamedTempFile::new().unwrap();
    let text = line(1, "user", json!({"role": "user", "content": "Hi."})) + &line(2, "assistant", reply);
    std::fs::write(&file, text).unwrap();
    Trace::open(&file).unwrap()
}

fn plain(input: u64) -> Value {
    json!({"input_tokens": input, "output_tokens": 1000})
}

/// 1,000 fresh tokens, 100,000 read, 10,000 written for five minutes and 20,000 for an hour, and 2,000 out.
fn every_kind() -> Value {
    json!({"input_tokens": 1000, "cache_read_input_tokens": 100_000, "cache_creation_input_tokens": 30_000,
        "cache_creation": {"ephemeral_5m_input_tokens": 10_000, "ephemeral_1h_input_tokens": 20_000},
        "output_tokens": 2000})
}

fn usd(prices: &Prices, model: &str, day: &str, usage: &Value) -> Option<f64> {
    prices.of_session(session(model, day, usage).session()).whole_usd()
}

#[test]
fn a_request_is_priced_by_its_model_its_date_its_size_and_its_kinds_of_token() {
    let cases = [
        // At $1, $0.10, $1.25, $2 and $5 for a million.
        ("claude-haiku-4-5-20251001", "2026-06-01", every_kind(), 0.0735),
        // Above 200,000 tokens it took $10 and $37.50 in place of $5 and $25, until 13 March 2026.
        ("claude-opus-4-6", "2026-03-01", plain(100_000), 0.525),
        ("claude-opus-4-6", "2026-03-01", plain(300_000), 3.0375),
        ("claude-opus-4-6", "2026-04-01", plain(300_000), 1.525),
        ("claude-opus-4-6[1m]", "2026-04-01", plain(300_000), 1.525),
        ("anthropic/claude-opus-4-6", "2026-04-01", plain(300_000), 1.525),
    ];
    for (model, day, usage, expected) in cases {
        assert_eq!(usd(&Prices::default(), model, day, &usage), Some(expected), "{model} on {day}");
    }
}

#[test]
fn a_model_with_no_price_is_named_and_never_free() {
    // The table lists the second, with no rates.
    for model in ["our-own-model", "gemma-3"] {
        let cost = Prices::default().of_session(session(model, "2026-06-01", &plain(10)).session());
        assert_eq!((cost.whole_usd(), json!(cost)), (None, json!({"usd": 0.0, "unpriced": [model]})));
    }
}

#[test]
fn the_settings_override_a_price_and_add_one() {
    let text = "model = 'm'\n[prices.'Claude-*']\ninput = 2\noutput = 10\n\
        [prices.claude-ours]\ninput = 1\noutput = 0\ncached_input = 0.5\ncache_write_input = 2\ncache_write_1h_input = 3\n\
        [prices.local]\ninput = 0\noutput = 0";
    let prices = Prices::from_settings(text).unwrap();
    let costs = ["claude-haiku-4-5", "claude-ours", "local"].map(|it| usd(&prices, it, "2026-06-01", &every_kind()));
    assert_eq!(costs, [Some(0.282), Some(0.131), Some(0.0)]);
}

#[test]
fn a_bad_price_is_refused_with_its_line() {
    let cases = [
        ("input = -1\noutput = 1", "line 2: a price is a number, 0 or more"),
        ("input = 1\noutput = '$3'", "line 3: a price is a number, 0 or more"),
        ("input = 1", "line 1: missing field `output`"),
        ("input = 1\noutput = 1\ncached = 1", "line 4: unknown field `cached`"),
    ];
    for (table, expected) in cases {
        let error = Prices::from_settings(&format!("[prices.m]\n{table}")).unwrap_err().to_string();
        assert!(error.starts_with(expected), "{error}");
    }
}

#[test]
fn a_rule_on_cost_is_not_judged_where_a_model_has_no_price() {
    for each in ["session", "turn", "inference"] {
        let rule = format!("[rules.cheap]\neach = '{each}'\nrequire = '{each}.cost_usd < 1'");
        let rules = RuleSet::built_in().with_text("rules.toml", &rule).unwrap();
        let check = |rules: &RuleSet, model, input| rules.check(&session(model, "2026-04-01", &plain(input)));
        let standings = [1000, 300_000].map(|input| check(&rules, "claude-opus-4-6", input).report.rules["cheap"]);
        assert_eq!(standings, [Standing::Held, Standing::Violated], "{each}");

        let unpriced = check(&rules, "ours", 1000);
        assert_eq!((unpriced.report.ok, unpriced.report.rules["cheap"]), (false, Standing::NotRecorded));
        assert!(unpriced.reasons["cheap"].contains("no price for `ours`"), "{unpriced:?}");
        let rules = rules.with_prices(Prices::from_settings("prices.ours = {input = 1, output = 1}").unwrap());
        assert_eq!(check(&rules, "ours", 1000).report.rules["cheap"], Standing::Held);
    }
}
