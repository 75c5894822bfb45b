//! Rules about a run: the order of its calls, their results, sums, letter case and the shape of its answer.

use rollbook_trace::event::{CallResult, CallStatus, Outcome};
use rollbook_trace::{Answer, Recorder, RuleSet, Trace};

/// One turn for each list of calls. A call is its tool, its arguments and its result.
fn run(turns: &[&[(&str, &str, &str)]], answer: &str) -> Trace {
    let mut recorder = Recorder::in_memory("shop", "model").unwrap();
    for calls in turns {
        let turn = recorder.start_turn("Go.").unwrap();
        for (at, (name, arguments, result)) in calls.iter().enumerate() {
            let request = recorder.start_inference(turn).unwrap();
            let calls = recorder.finish_inference(request, Answer::new().call(format!("c{at}"), *name, *arguments));
            recorder.finish_call(calls.unwrap()[0], CallResult::new(CallStatus::Succeeded, *result)).unwrap();
        }
        let request = recorder.start_inference(turn).unwrap();
        recorder.finish_inference(request, Answer::new().text(answer)).unwrap();
        recorder.end_turn(turn, Outcome::Completed).unwrap();
    }
    recorder.finish().unwrap()
}

const CALLS: &[(&str, &str, &str)] = &[
    ("lookup", "{}", r#"{"total": 30, "items": [{"price": 12}, {"price": 18}]}"#),
    ("refund", r#"{"amount": 0.1}"#, "{'paid': True}"),
    ("refund", r#"{"amount": 0.2}"#, "Paid."),
    ("mail", r#"{"copies": "2"}"#, "7"),
];

/// Each case is the keys of a rule, separated by `;`, and a part of its finding or of the error that refuses it. With
/// an empty text the rule must hold.
#[track_caller]
fn check(trace: &Trace, each: &str, cases: &[(&str, &str)]) {
    for (keys, expected) in cases {
        let text = format!("[rules.r]\neach = '{each}'\n{}", keys.replace("; ", "\n"));
        let found = match RuleSet::built_in().with_text("rules.toml", &text) {
            Ok(rules) => {
                let report = rules.check(trace).report;
                let first = report.findings.iter().find(|finding| finding.rule == "r");
                assert!(first.is_some() || report.rules["r"].as_str() == "held", "{keys}: {report:?}");
                first.map(|finding| finding.message.clone()).unwrap_or_default()
            }
            Err(error) => error.to_string(),
        };
        assert!(found.contains(expected) && found.is_empty() == expected.is_empty(), "{keys}: {found}");
    }
}

#[test]
fn calls_are_compared_exactly_in_order_or_in_any_order() {
    let cases = [
        ("exactly = ['lookup', 'refund', 'refund', 'mail']", ""),
        (
            "exactly = ['lookup', 'refund', 'mail']",
            "[lookup, refund, refund, mail], and needs exactly [lookup, refund, mail]",
        ),
        (
            "exactly = ['lookup', 'refund', 'mail']",
            r#"refund `{"amount": 0.2}` (succeeded) stands where `mail` is needed"#,
        ),
        ("exactly = ['lookup', 'refund', 'refund']", "is one call too many"),
        ("exactly = ['lookup', 'refund', 'refund', 'mail', 'mail']", "no call after `mail` fits `mail`"),
        ("exactly = []", "is one call too many"),
        ("exactly = ['lookup', 'mail']; where = \"call.name != 'refund'\"", ""),
        ("in_order = ['lookup', 'mail']", ""),
        ("in_order = ['mail', 'lookup']", "no call after `mail` fits `lookup`"),
        ("in_order = ['refund', 'refund', 'refund']", "no call after `refund` fits `refund`"),
        ("any_order = ['mail', 'refund', 'lookup']", ""),
        ("any_order = ['mail', 'mail']", "no call is left to fit `mail`"),
        ("any_order = ['refund', \"call.name == 'refund' && call.arguments.amount == 0.1\"]", ""),
        ("in_order = ['lookup', 'refnud']", "did you mean `refund`?"),
        ("in_order = ['call.nmae == 1']", "rules.toml:3: `nmae` is no field of call"),
        ("any_order = []", "an empty list always holds"),
    ];
    check(&run(&[CALLS], "Done."), "call", &cases);
    let per_turn = [
        ("in_order = ['mail', 'lookup']", ""),
        ("in_order = ['mail']; per = 'turn'", "turn 2 \"Go.\" has the calls [lookup]"),
    ];
    check(&run(&[CALLS, &CALLS[..1]], "Done."), "call", &per_turn);
    check(&run(&[&[]], "Done."), "call", &[("exactly = []", ""), ("in_order = ['mail']", "has the calls []")]);
    check(&run(&[], ""), "turn", &[("exactly = ['mail']", "write `each = \"call\"`")]);
}

#[test]
fn a_result_is_parsed_and_its_keys_and_types_are_checked() {
    let of = |tool: &str, condition: &str| format!("where = \"call.name == '{tool}'\"; require = \"{condition}\"");
    let cases = [
        (of("lookup", "call.result.total == 30 && call.result.items[1].price == 18"), ""),
        (of("lookup", "call.result.total > 40"), "is false (call.result.total = 30)"),
        (of("lookup", "!has(call.result.totl)"), "`totl` is in no result of `lookup`; did you mean `total`?"),
        (of("lookup", "call.result.total != '30'"), "`result.total` is a number in this session"),
        (of("refund", "call.result == 'Paid.' || call.result.paid"), ""),
        (of("refund", "call.result.paid"), "with `has` first (call.result = \"Paid.\")"),
        (of("mail", "call.result == 7"), ""),
        ("forbid = 'has(call.result.error)'".into(), ""),
    ];
    check(&run(&[CALLS], "Done."), "call", &cases.each_ref().map(|(keys, finding)| (keys.as_str(), *finding)));
}

#[test]
fn numbers_are_summed_over_calls() {
    let refunds = "turn.calls.filter(c, c.name == 'refund').map(c, c.arguments.amount)";
    let cases = [
        (format!("{refunds}.sum() == 0.3"), ""),
        (format!("sum({refunds}) <= 1"), ""),
        (format!("{refunds}.sum() <= 0.25"), "the sum of [0.1, 0.2] = 0.3"),
        (format!("{}.sum() <= 1", refunds.replace("refund", "refnud")), "did you mean `refund`?"),
        ("turn.calls[0].result.items.map(i, i.price).sum() == turn.calls[0].result.total".into(), ""),
        ("turn.calls.filter(c, false).map(c, c.seq).sum() == 0".into(), ""),
        ("[turn.calls[3].arguments.copies].sum() == 2".into(), "\"2\" is no number to add"),
        ("turn.calls.map(c, c.name).sum() == 2".into(), "`sum` cannot add text"),
    ]
    .map(|(condition, finding)| (format!("require = \"{condition}\""), finding));
    check(&run(&[CALLS], "Done."), "turn", &cases.each_ref().map(|(keys, finding)| (keys.as_str(), *finding)));
}

#[test]
fn text_is_compared_in_any_letter_case() {
    let cases = [
        ("require = \"turn.answer.lower().contains('école') && turn.answer.matches('(?i)sorry')\"", ""),
        ("require = \"turn.answer.lowerAscii() == 'sorry, École'\"", ""),
        ("forbid = \"turn.answer.lower().startsWith('sorry')\"", "(turn.answer = \"SORRY, ÉCOLE\")"),
        ("forbid = \"turn.answer.lower().contains('Sorry')\"", "never has `Sorry`; write `sorry`"),
        ("forbid = \"turn.answer.lower() in ['a', 'B']\"", "never has `B`"),
    ];
    check(&run(&[&[]], "SORRY, ÉCOLE"), "turn", &cases);
}

#[test]
fn a_final_answer_is_validated_against_a_schema() {
    let folder = tempfile::tempdir().unwrap();
    std::fs::write(folder.path().join("a.json"), "\u{feff}{\"required\": [\"total\"]}").unwrap();
    let rules = RuleSet::built_in()
        .with_text(folder.path().join("r.toml"), "[rules.r]\neach = 'turn'\nanswer_schema = 'a.json'");
    let trace = run(&[&[]], "```json\n{\"total\": 30, \"day\": \"soon\"}\n```");
    assert_eq!(rules.unwrap().check(&trace).report.rules["r"].as_str(), "held");
    let cases = [
        (r#"answer_schema = '{"type": "object"}'; require = 'turn.result.total == 30'"#, ""),
        ("answer_schema.properties.total.maximum = 10", "at /total, 30 is greater than the maximum of 10"),
        ("answer_schema.properties.day.format = 'date'", r#"at /day, "soon" is not a "date""#),
        ("answer_schema.properties.total.maximun = 10", "did you mean `maximum`?"),
        ("answer_schema.total.type = 'number'", "under `properties`"),
        ("answer_schema.type = 'text'", "rules.toml:3: this is no JSON Schema"),
        ("answer_schema = 'absent.json'", "cannot read the schema absent.json"),
        ("answer_schema = '{'", "the schema is not JSON"),
    ];
    check(&trace, "turn", &cases);
    check(&run(&[&[]], "Thirty."), "turn", &[("answer_schema = {}", "its answer is not JSON: \"Thirty.\"")]);
}
