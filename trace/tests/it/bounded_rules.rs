//! A user's rules come out the same on a session whose old objects were evicted as on the whole of it.

use std::path::Path;
use std::sync::LazyLock;

use proptest::prelude::*;
use rollbook_trace::{Checked, RuleSet, Source, Standing};
use serde_json::json;

use crate::bounded::grow;
use crate::rollout::{Folder, Rollout};
use crate::support::seeded;

/// Each kind of object, with its fields that hold a value, and those that hold a list.
const FIELDS: [(&str, &str, &str); 7] = [
    (
        "call",
        "name call_id kind requester status ran command exit_code input arguments output result edited access duration_ms \
         approval.seq cell.name inference.text turn.number thread.name",
        "files",
    ),
    ("file", "path change call.name", ""),
    ("approval", "verdict by scope reason duration_ms call.name", ""),
    (
        "inference",
        "number attempt purpose status error model text tokens input_tokens cost_usd duration_ms turn.number thread.seq",
        "calls",
    ),
    (
        "turn",
        "number prompt answer result outcome error steps tokens cached_tokens cost_usd duration_ms",
        "calls handoffs",
    ),
    ("thread", "name is_root parent.seq spawned_by.name", ""),
    ("session", "id tokens cost_usd compactions duration_ms", "threads turns inferences calls approvals files"),
];

/// Rules that look across objects. Their keys are separated by `;`.
const ACROSS: [&str; 14] = [
    "each = 'call'; where = 'call.exit_code != 0'; followed_by = 'call.exit_code == 0'; per = 'turn'",
    "each = 'call'; where = 'call.ran'; preceded_by = 'inference.number > 2'; per = 'thread'",
    "each = 'file'; followed_by = 'turn.number > 1'",
    "each = 'inference'; preceded_by = 'file.change == \"update\"'",
    "each = 'call'; where = 'call.status == \"failed\"'; at_most = 1; per = 'turn'",
    "each = 'inference'; at_least = 3; per = 'turn'",
    "each = 'call'; exactly = ['exec_command', 'write_stdin']; per = 'turn'",
    "each = 'call'; in_order = ['write_stdin', 'call.exit_code == 1']; per = 'thread'",
    "each = 'call'; any_order = ['exec_command', 'exec_command', 'Bash']",
    "each = 'turn'; answer_schema.type = 'object'",
    "each = 'turn'; require = 'turn.calls.map(c, size(c.input)).sum() < 20'",
    "each = 'session'; require = 'session.calls.filter(c, c.ran).map(c, c.seq).sum() == 0'",
    "each = 'call'; forbid = 'call.turn.calls.exists(c, c.seq < call.seq && c.input == call.input)'",
    "each = 'call'; forbid = 'call.name == \"exec_comand\" || has(call.arguments.cmdd)'",
];

/// A finding quotes the values that its rule read, so a rule that always fails shows a field of every object.
static RULES: LazyLock<RuleSet> = LazyLock::new(|| {
    let mut rules = Vec::from(ACROSS.map(|keys| keys.replace("; ", "\n")));
    for (kind, values, lists) in FIELDS {
        let values = values.split_whitespace().map(|field| format!("{kind}.{field} == {kind}.{field}"));
        let lists = lists.split_whitespace().map(|field| format!("size({kind}.{field}) >= 0"));
        rules.extend(values.chain(lists).map(|condition| format!("each = '{kind}'\nforbid = '{condition}'")));
    }
    let text: String = rules.iter().enumerate().map(|(at, keys)| format!("[rules.r{at}]\n{keys}\n")).collect();
    RuleSet::built_in().with_text("rules.toml", &text).unwrap()
});

/// How each session at `path` comes out, which must be the same for each of `windows`.
#[track_caller]
fn agreed(path: &Path, windows: &[u64]) -> Vec<Checked> {
    let agreed = |source: &Source| {
        let whole = RULES.check(&source.read().unwrap());
        for window in windows {
            let swept = RULES.check_source_within(source, *window).unwrap();
            let differing = swept.report.findings.iter().zip(&whole.report.findings).find(|(a, b)| a != b);
            assert!(swept == whole, "{}, window {window}: {differing:#?}", source.path().display());
        }
        whole
    };
    Source::find(&[path]).unwrap().0.iter().map(agreed).collect()
}

#[test]
fn a_users_rules_judge_every_agents_sessions_alike_when_swept() {
    let agents = Path::new(env!("CARGO_MANIFEST_DIR")).with_file_name("fixtures").join("agents");
    let all = agreed(&agents, &[2]);
    // The comparison says little about a rule that finds nothing. A few are about what no agent's files record.
    let is_violated = |rule: &String| all.iter().any(|checked| checked.report.rules[rule] == Standing::Violated);
    let own = all[0].report.rules.keys().filter(|rule| rule[1..].parse::<u32>().is_ok());
    let (violated, others): (Vec<_>, Vec<_>) = own.partition(|rule| is_violated(rule));
    assert!(violated.len() >= 10 * others.len(), "{others:?}");
}

#[test]
fn a_users_rules_reach_a_cells_calls_and_the_calls_of_many_blocks() {
    let cell =
        json!({"type": "custom_tool_call", "call_id": "c", "name": "exec", "input": "tools.apply_patch(); tools.x()"});
    let applied = json!({"call_id": "exec-1", "success": true, "changes": {"/shop/a": {"type": "update"}}});
    let output = json!({"type": "custom_tool_call_output", "call_id": "c", "output": "Done."});
    let mut rollout =
        Rollout::legacy("a").prompt("go").item(cell).event("patch_apply_end", applied).item(output).count(100);
    for step in 0..150 {
        rollout = if step % 10 == 9 { rollout.answer("ok").prompt("more") } else { rollout };
        rollout = rollout.step(&format!("s{step}"), &format!("echo {}", "long ".repeat(step % 40)), (step % 3) as i32);
    }
    assert_eq!(agreed(Folder::of(&[&rollout.answer("ok")]).path(), &[1, 500]).len(), 1);
}

proptest! {
    #![proptest_config(seeded(4))]

    #[test]
    fn a_users_rules_judge_any_rollout_alike_when_swept(
        lines in prop::array::uniform2(prop::collection::vec((0..21_u8, 0..4_u8), 0..40)),
    ) {
        let [root, child] = lines.map(|lines| move |start| lines.into_iter().fold(start, grow));
        let root = root(Rollout::legacy("a"));
        let child = child(root.branch("b").child_of("a").copying(&root));
        prop_assert_eq!(agreed(Folder::of(&[&root, &child]).path(), &[1, 7, Source::WINDOW]).len(), 1);
    }
}
