//! What came before the first difference, in a line, and the aligned steps from there on.

use rollbook_replay::Cause;
use rollbook_replay::diff::{Diff, Mark, Nature, Row, RowKind, ThreadPair};
use rollbook_report::text::objects::{call_ending, call_title, outcome_style, request_ending, title};
use rollbook_report::text::{BAD, BOLD, DIM, GOOD, Line, WARN, count};
use rollbook_trace::event::{Event, Gap, InferenceStatus, ItemKind, Origin, Outcome};
use rollbook_trace::{Call, CallId, InferenceId, Seq, Trace, TurnId};

use crate::view::Out;

/// How many aligned steps are printed unless all are asked for, and how many calls are named in a line.
const MAX_ROWS: usize = 14;
const MAX_NAMED: usize = 3;
const COLUMN: usize = 54;

pub(super) fn print(out: &mut Out, diff: &Diff, traces: [&Trace; 2], all: bool) {
    let holds_first = |row: &Row| row.differences.contains(&0);
    let found = diff.threads.iter().find_map(|thread| Some((thread, thread.rows.iter().position(holds_first)?)));
    let Some((thread, at)) = found else { return };
    if let Some(same) = same_before(diff, &thread.rows[..at], traces[0]) {
        out.fitted(Line::styled(BOLD, "Before: ").text(format!("same {same}")));
    }
    let is_quiet = |rows: &[Row]| rows.iter().all(|row| row.mark == Mark::Same);
    let others =
        || diff.threads.iter().filter(|other| !std::ptr::eq(*other, thread) && (all || !is_quiet(&other.rows)));
    let after = &thread.rows[at + 1..];
    if is_quiet(after) && others().next().is_none() && !all {
        if let Some(same) = same_after(after, traces[0]) {
            out.fitted(Line::styled(BOLD, "After:  ").text(same));
        }
        return;
    }
    out.line(Line::styled(BOLD, if all { "Steps:" } else { "From there:" }));
    let table = Table { diff, traces, all };
    let mut lines = table.lines(thread, if all { 0 } else { at });
    for other in others() {
        let name =
            other.name.as_ref().map_or_else(|| conversation_name(diff, other), |name| format!("sub-agent {name}"));
        lines.push(Line::styled(DIM, format!("  in {name}:")));
        lines.extend(table.lines(other, 0));
    }
    let more = if all { 0 } else { lines.len().saturating_sub(MAX_ROWS) };
    lines.truncate(lines.len() - more);
    lines.into_iter().for_each(|line| out.fitted(line));
    if more > 0 {
        out.line(Line::styled(DIM, format!("  … {}", count(more, "more row"))));
    }
}

/// What a pair of threads without a parent is called.
fn conversation_name(diff: &Diff, pair: &ThreadPair) -> String {
    let roots: Vec<_> = diff.threads.iter().filter(|thread| thread.name.is_none()).collect();
    match roots.iter().position(|root| std::ptr::eq(*root, pair)) {
        Some(at) if roots.len() > 1 => format!("conversation {}", at + 1),
        _ => "the root".into(),
    }
}

fn calls<'a>(rows: &[Row], trace: &'a Trace) -> Vec<&'a Call> {
    let calls = rows.iter().filter(|row| row.kind == RowKind::Call);
    calls.filter_map(|row| trace.session().calls.get(&CallId(row.a?))).collect()
}

/// What was the same before the first difference, such as `settings, instructions, prompt and call_1`.
fn same_before(diff: &Diff, rows: &[Row], trace: &Trace) -> Option<String> {
    let first = diff.first.as_ref()?;
    let is_same = |cause| !diff.differences.iter().any(|it| it.cause == cause && it.request <= first.request);
    let inputs = [
        (Cause::Settings, "settings", None),
        (Cause::Instructions, "instructions", Some(Gap::Instructions)),
        (Cause::Tools, "tools", Some(Gap::ToolSchemas)),
        (Cause::UserInput, "prompt", None),
    ];
    let compared = |gap: &Option<Gap>| gap.is_none_or(|gap| !diff.not_compared.contains(&gap));
    let mut same: Vec<String> =
        inputs.iter().filter(|(cause, _, gap)| is_same(*cause) && compared(gap)).map(|it| it.1.into()).collect();
    let alike: Vec<_> = rows.iter().filter(|row| row.mark == Mark::Same).cloned().collect();
    match calls(&alike, trace).as_slice() {
        calls if calls.len() <= MAX_NAMED && calls.iter().all(|call| call.call_id.len() < 12) => {
            same.extend(calls.iter().map(|call| call.call_id.clone()));
        }
        calls => same.push(count(calls.len(), "call")),
    }
    let last = same.pop()?;
    Some(if same.is_empty() { last } else { format!("{} and {last}", same.join(", ")) })
}

/// What was the same after it, such as `same patch to stats.py, same answer`.
fn same_after(rows: &[Row], trace: &Trace) -> Option<String> {
    let mut same: Vec<_> = match calls(rows, trace).as_slice() {
        calls if calls.len() >= MAX_NAMED => vec![count(calls.len(), "call")],
        calls => calls.iter().map(|call| call_title(trace, call).replacen("apply_patch: ", "patch to ", 1)).collect(),
    };
    let requests = rows.iter().filter(|row| row.kind == RowKind::Request);
    let last = requests.filter_map(|row| trace.session().inferences.get(&InferenceId(row.a?))).next_back();
    let answered = last.is_some_and(|last| last.calls.is_empty() && last.status == InferenceStatus::Completed);
    same.extend(answered.then(|| "answer".into()));
    (!same.is_empty()).then(|| format!("same {}", same.join(", same ")))
}

struct Table<'a> {
    diff: &'a Diff,
    traces: [&'a Trace; 2],
    all: bool,
}

impl Table<'_> {
    fn lines(&self, thread: &ThreadPair, from: usize) -> Vec<Line> {
        let is_quiet = |row: &Row| {
            let only_wording = row.differences.iter().all(|at| self.diff.differences[*at].nature == Nature::Wording);
            row.mark == Mark::Same || (row.mark == Mark::Changed && !row.differences.is_empty() && only_wording)
        };
        let steps: Vec<_> = thread.rows[from..].iter().filter(|row| self.is_step(row)).collect();
        let mut lines = Vec::new();
        for run in steps.chunk_by(|a, b| is_quiet(a) && is_quiet(b)) {
            if run.len() > 2 && !self.all {
                lines.push(Line::styled(DIM, format!("  = {} alike", count(run.len(), "step"))));
            } else {
                lines.extend(run.iter().map(|row| self.line(row)));
            }
        }
        lines
    }

    /// Whether a row is shown. A request that made calls is represented by its calls, and a turn by its prompt.
    fn is_step(&self, row: &Row) -> bool {
        let inferences = [row.a, row.b].into_iter().zip(self.traces);
        let mut inferences = inferences.filter_map(|(seq, trace)| trace.session().inferences.get(&InferenceId(seq?)));
        match row.kind {
            RowKind::Request => inferences.any(|it| it.calls.is_empty() || it.status != InferenceStatus::Completed),
            RowKind::Turn => false,
            RowKind::Item if row.differences.is_empty() => {
                let event = [row.a, row.b].into_iter().zip(self.traces).find_map(|(seq, trace)| trace.record(seq?));
                !matches!(event.map(|it| &it.event), Some(Event::ItemAdded { item, .. })
                    if matches!(item.origin, Origin::Environment | Origin::Instructions))
            }
            _ => true,
        }
    }

    fn line(&self, row: &Row) -> Line {
        let [mut a, mut b] =
            [(0, row.a), (1, row.b)].map(|(side, seq)| seq.map(|seq| step(self.traces[side], row.kind, seq)));
        // The start of a long instruction says less than its topic does.
        if row.kind == RowKind::Item && !row.differences.is_empty() {
            let topics = Vec::from_iter(row.differences.iter().map(|at| self.diff.differences[*at].subject.as_str()));
            let instructions = [&mut a, &mut b].into_iter().flatten().filter(|(title, _)| title.starts_with("told"));
            instructions.for_each(|(title, _)| *title = topics.join(", "));
        }
        let same_title = a.as_ref().zip(b.as_ref()).is_some_and(|(a, b)| a.0 == b.0);
        let cell = |(title, ending): (String, Line), width: usize| {
            let gap = if ending.width() > 0 { "  " } else { "" };
            Line::from(title).fitted(width.saturating_sub(ending.width() + 2).max(COLUMN / 3)).text(gap).then(ending)
        };
        let wide = |step: Option<_>| step.map(|step| cell(step, 2 * COLUMN)).unwrap_or_default();
        match (row.mark, a, b) {
            (Mark::OnlyA, a, _) => Line::styled(BAD, "  - ").then(wide(a)),
            (Mark::OnlyB, _, b) => Line::styled(GOOD, "  + ").then(wide(b)),
            (Mark::Changed, Some(a), Some(b)) if !same_title || a.1.render(false) != b.1.render(false) => {
                let b = if same_title { b.1 } else { cell(b, COLUMN) };
                Line::styled(WARN, "  ~ ").then(cell(a, COLUMN)).with(WARN, "  →  ").then(b)
            }
            (Mark::Changed, a, _) => {
                let cause = row.differences.first().map(|at| self.diff.differences[*at].cause.describe());
                Line::styled(WARN, "  ~ ")
                    .then(wide(a))
                    .with(DIM, cause.map(|it| format!("  ({it})")).unwrap_or_default())
            }
            (Mark::Same, a, _) => Line::styled(DIM, "  = ").then(wide(a)),
        }
    }
}

/// A step's title, and how it ended.
fn step(trace: &Trace, kind: RowKind, seq: Seq) -> (String, Line) {
    let session = trace.session();
    let plain = |title: String| (title, Line::default());
    let event = trace.record(seq).map(|record| &record.event);
    let found = match (kind, event) {
        (RowKind::Call, _) => session.calls.get(&CallId(seq)).map(|call| (call_title(trace, call), call_ending(call))),
        (RowKind::Request, _) => session.inferences.get(&InferenceId(seq)).map(|inference| {
            let message = inference.output.iter().rfind(|item| matches!(item.kind, ItemKind::Message(_)));
            match (inference.status, inference.calls.is_empty()) {
                (InferenceStatus::Completed, true) => {
                    plain(title("answer", &message.map(|item| trace.content(&item.json).text).unwrap_or_default()))
                }
                (InferenceStatus::Completed, false) => plain(format!("request {}", inference.number)),
                _ => (format!("request {}", inference.number), request_ending(inference)),
            }
        }),
        (RowKind::End, event) => {
            let turn = if let Some(Event::TurnEnded { turn, .. }) = event { *turn } else { TurnId(seq) };
            let ending = |outcome: Outcome| Line::styled(outcome_style(outcome), outcome.as_str());
            session.turns.get(&turn).map(|turn| (format!("turn {}", turn.number), ending(turn.outcome)))
        }
        (_, Some(Event::ItemAdded { item, .. })) => {
            let name = if item.origin == Origin::User { "prompt" } else { "told" };
            Some(plain(title(name, &trace.content(&item.json).text)))
        }
        (RowKind::Compaction, _) => Some(plain("compaction".into())),
        _ => Some(plain("rollback".into())),
    };
    found.unwrap_or_default()
}
