//! The table `sessions`.

use rollbook_trace::event::{CallKind, Gap, Verdict};
use rollbook_trace::{Checked, Session, Severity, Standing};

use super::column::{Cells, Kind};
use super::work::Work;

/// Gives one row's cells. Without a row, it gives only the columns.
pub(super) fn cells(out: &mut Cells<'_>, row: Option<(&Work<'_>, &Checked)>) {
    let (work, checked) = row.unzip();
    let whole = work.map(|work| work.trace.session());
    let own = work.map(|work| &*work.own);
    let settings = whole.and_then(Session::root).map(|root| &root.settings);
    let task = work.and_then(|work| work.trace.task());
    let sums = work.map(|work| &work.sums);
    let shortfalls = work.map(|work| work.trace.shortfalls());
    let count = |count: fn(&Session) -> usize| own.map(|own| count(own) as u64);

    out.id("session_id", work.map(|work| work.id.clone()));
    out.word("session", whole.map(|it| it.id.as_str()));
    out.word("forked_from", whole.and_then(|it| it.forked_from.as_deref()));
    out.label("file", work.map(|work| work.trace.path().to_string_lossy()).as_deref());
    out.label("agent", whole.map(|it| it.agent.as_str()));
    out.label("agent_version", whole.map(|it| it.version.as_str()));
    out.label("model", settings.and_then(|it| it.model.as_deref()));
    out.label("provider", settings.and_then(|it| it.provider.as_deref()));
    out.label("cwd", settings.and_then(|it| it.cwd.as_deref()));
    out.label("task", task.and_then(|task| task.key.as_deref()));
    out.count("trial", task.and_then(|task| task.trial));
    out.float("score", task.and_then(|task| task.score));
    out.verdict("passed", task);
    out.word("outcome", whole.map(|it| it.outcome().as_str()));
    out.times(own.map(|own| own.life));
    out.count("duration_ms", own.and_then(|own| own.life.duration_ms()));
    out.count("threads", count(|own| own.main_threads().count()));
    out.count("turns", count(|own| own.root_turns().count()));
    out.count("inferences", sums.map(|sums| sums.inferences));
    out.count("tool_calls", sums.map(|sums| sums.tool_calls));
    out.count("code_cells", count(|own| own.calls.values().filter(|it| it.kind == CallKind::CodeCell).count()));
    out.count("compactions", count(|own| own.compactions.values().filter(|it| it.succeeded()).count()));
    out.count("handoffs", count(|own| own.handoffs.len()));
    out.count("approvals_approved", own.and_then(|own| approvals(own, Verdict::Approved)));
    out.count("approvals_denied", own.and_then(|own| approvals(own, Verdict::Denied)));
    out.count("approvals_aborted", own.and_then(|own| approvals(own, Verdict::Aborted)));
    out.tokens(sums.and_then(|sums| sums.tokens), work.and_then(|work| work.sums.tokens));
    out.float("cost_usd", sums.and_then(|sums| sums.usd()));
    out.list("unpriced_models", Kind::Labels, sums.map(|sums| sums.cost.unpriced().iter().cloned().collect()));
    out.boolean("lower_bound", shortfalls.as_ref().map(|it| !it.is_empty()));
    out.list("not_recorded", Kind::Words, shortfalls.map(|all| all.iter().map(|it| it.to_string()).collect()));
    out.count("errors", checked.map(|checked| findings(checked, Severity::Error)));
    out.count("warnings", checked.map(|checked| findings(checked, Severity::Warning)));
    out.list("unjudged_rules", Kind::Words, checked.map(unjudged_rules));
}

/// `None` if the source does not record approvals, and has none.
fn approvals(session: &Session, verdict: Verdict) -> Option<u64> {
    let is_recorded = !session.not_recorded.contains(&Gap::Approvals) || !session.approvals.is_empty();
    let answers = session.approvals.values().filter_map(|approval| approval.answer);
    is_recorded.then(|| answers.filter(|(given, ..)| *given == verdict).count() as u64)
}

fn findings(checked: &Checked, severity: Severity) -> u64 {
    checked.report.findings.iter().filter(|finding| finding.severity == severity).count() as u64
}

fn unjudged_rules(checked: &Checked) -> Vec<String> {
    let unjudged = checked.report.rules.iter().filter(|(_, standing)| **standing == Standing::NotRecorded);
    unjudged.map(|(rule, _)| rule.clone()).collect()
}
