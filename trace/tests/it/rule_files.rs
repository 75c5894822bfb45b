//! A mistake in a rules file is an error with its line, before any session is read.

use proptest::prelude::*;
use rollbook_trace::RuleSet;

use crate::rollout::Rollout;
use crate::support::seeded;

#[track_caller]
fn refused(text: &str, line: usize, says: &str) {
    for text in [text.to_owned(), format!("\u{feff}{}", text.replace('\n', "\r\n"))] {
        let error = RuleSet::built_in().with_text("rules.toml", &text).unwrap_err().to_string();
        assert!(error.starts_with(&format!("rules.toml:{line}: ")) && error.contains(says), "{error}");
    }
}

fn requiring(expression: &str) -> String {
    format!("[rules.r]\neach = 'call'\nrequire = '''{expression}'''\n")
}

#[test]
fn a_mistake_in_an_expression_is_found_without_evaluating_it() {
    let deep = format!("{}true{}", "(".repeat(3000), ")".repeat(3000));
    for (expression, says) in [
        ("true || call.nmae == 'x'", "did you mean `name`?"),
        ("call.turn.calls.filter(c, c.ran).all(c, c.aproval == null)", "did you mean `approval`?"),
        ("call.files.map(f, f.call).exists(c, c.path == '')", "`path` is no field of call"),
        ("call.command.startswith('x')", "did you mean `startsWith`?"),
        ("cal.ran", "did you mean `call`?"),
        ("turn.tokens > 1", "write `call.turn`"),
        ("call.status in ['failed', 'deneid']", "did you mean `denied`?"),
        ("call.exit_code == '0'", "a number is never equal to text"),
        ("call.exit_code in [0, '1']", "a number is never equal to text"),
        ("call.command.contains('git\u{a0}push')", "invisible character U+00A0"),
        ("call.name", "where true or false is needed"),
        ("has(call.cell)", "!= null"),
        ("call.turn == call.turn", "compare a field"),
        ("call.command.matches('(')", "unclosed group"),
        (r"call.command.matches('\brm')", "backspace"),
        ("call.ran &&", "not CEL"),
        (&deep, "levels deep"),
    ] {
        refused(&requiring(&format!("{expression} ")), 3, says);
    }
    refused(&requiring("\n  call.name != 'ééééééééé' &&\n  call.rn\n  && true\n"), 5, "did you mean `ran`?");
}

#[test]
fn the_deepest_expression_that_loads_can_be_evaluated_on_a_tests_stack() {
    let read = Rollout::legacy("a").prompt("fix").step("c1", "ls", 0).answer("ok").read();
    for (open, close) in [("[1].all(x, ", ")"), ("(", " == true == true == true)"), ("(true && ", " && true || false)")]
    {
        let nested = |depth| requiring(&format!("{}true{}", open.repeat(depth), close.repeat(depth)));
        let rules = (1..30).rev().find_map(|depth| RuleSet::built_in().with_text("rules.toml", &nested(depth)).ok());
        assert_eq!(rules.unwrap().check(&read.trace).report.rules["r"].as_str(), "held");
    }
}

#[test]
fn a_mistake_in_a_key_or_a_name_is_found() {
    refused("[rules.r]\neach = 'call'\nrequires = 'true'", 3, "unknown field `requires`");
    refused("[rules.r]\neach = 'calls'\nrequire = 'true'", 2, "unknown variant `calls`");
    refused("\n[rules.r]\neach = 'call'\nwhere = 'true'", 2, "nothing is claimed");
    refused("[rules.r]\neach = 'thread'\nat_most = 1\nper = 'turn'", 4, "a turn holds no thread");
    refused("[rules.turn-ends]\neach = 'call'\nat_most = 1", 1, "is built in");
    refused("[levels]\nturn-ends = 'error'\nturn-suceeds = 'error'", 3, "did you mean `turn-succeeds`?");
    refused("[levels]\nturn-ends = 'eror'", 2, "unknown variant `eror`");
    refused("[rule.r]\neach = 'call'", 1, "unknown field `rule`");
    refused("[rules.r]\neach = “call”", 2, "curly quotes");
    refused("[rules.r]\neach =\u{a0}'call'", 2, "no-break space");
    refused("# nothing\n", 1, "no rule");
}

#[test]
fn the_manual_has_the_examples_and_every_field() {
    let page = include_str!("../../../docs/guide/testing.md");
    assert!(page.contains(include_str!("../../examples/rules.toml")));
    for rules in page.split("```toml\n").skip(1).map(|rest| rest.split("```").next().unwrap()) {
        let parsed = RuleSet::built_in().with_text("testing.md", rules);
        assert!(parsed.is_ok() || rules.contains("dependencies"), "{parsed:?}");
    }
    for kind in ["call", "file", "approval", "inference", "turn", "thread", "session"] {
        let text = format!("[rules.r]\neach = '{kind}'\nrequire = '{kind}.zzzzzzzzzz'");
        let error = RuleSet::built_in().with_text("rules.toml", &text).unwrap_err().problem;
        let row = page.lines().find(|line| line.starts_with(&format!("| `{kind}` |"))).unwrap();
        for field in error.split_once("there are ").unwrap().1.split(", ") {
            assert!(row.contains(&format!("`{field}`")), "{kind}.{field}");
        }
    }
}

proptest! {
    #![proptest_config(seeded(300))]

    #[test]
    fn no_expression_panics(
        source in r#"(call|call\.ran|call\.files|\.all\(f, |\.map\(f, |has\(|f|size\(|null|-1|0x|1e999|'é'|[-!()\[\]{}.,:?<'"\\]| && | in | \+ |==){1,9}"#,
    ) {
        if let Ok(rules) = RuleSet::built_in().with_text("rules.toml", &requiring(&format!("{source} "))) {
            let read = Rollout::legacy("a").prompt("fix").step("c1", "ls", 0).answer("ok").read();
            prop_assert!(rules.check(&read.trace).report.rules.contains_key("r"));
        }
    }
}
