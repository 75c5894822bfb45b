//! Two sessions' differences for people: the first one, then what matters of the others, then what followed.

use rollbook_replay::diff::{Diff, Difference, FileDiff, Location, Nature, Totals};
use rollbook_report::text::objects::{call_ending, call_title, outcome_style, place};
use rollbook_report::text::summary::{dollars, left_out, unpriced};
use rollbook_report::text::{BAD, BOLD, DIM, GOOD, Line, WARN, count, duration, number, one_line};
use rollbook_trace::event::{Event, Gap, Item, Origin};
use rollbook_trace::{Call, CallId, Cost, Trace};

use super::change::{MAX_LINES, print_lines};
use super::steps;
use crate::command::why::partial_snapshots;
use crate::view::Out;

/// How many inputs, fields of one difference, and files are printed unless all are asked for.
const MAX_INPUTS: usize = 5;
const MAX_FIELDS: usize = 4;
const MAX_FILES: usize = 8;
/// How many lines a change gets in a list.
const LISTED_LINES: usize = 6;

pub(super) fn print(out: &mut Out, diff: &Diff, traces: [&Trace; 2], all: bool) {
    let Some(first) = &diff.first else {
        let requests = count(diff.a.requests, "request");
        let calls = count(diff.a.calls, "call");
        out.line(Line::styled(GOOD, diff.headline()).text(format!(" in {requests} and {calls}")));
        files(out, diff, traces, all);
        return footer(out, diff);
    };
    out.line(Line::styled(BOLD, diff.headline()));
    if diff.unrelated && !all {
        return unrelated(out, diff, traces);
    }
    let mut page = Page { out, traces, all };
    page.difference(first, 2, MAX_LINES);
    page.others(diff);
    out.blank();
    steps::print(out, diff, traces, all);
    files(out, diff, traces, all);
    totals(out, &diff.a, &diff.b);
    footer(out, diff);
}

fn unrelated(out: &mut Out, diff: &Diff, traces: [&Trace; 2]) {
    let rows = ["A", "B"].into_iter().zip([&diff.a, &diff.b]).zip(traces).map(|((name, totals), trace)| {
        let prompt = trace.session().root_turns().find_map(|turn| turn.prompt.as_ref());
        let prompt = prompt.map(|prompt| one_line(&trace.content(prompt).text)).unwrap_or_default();
        let cells = [format!("  {name}"), totals.agent.clone(), count(totals.requests, "request"), prompt];
        cells.map(Line::from).to_vec()
    });
    out.table(rows.collect(), &[]);
    out.line(Line::styled(DIM, "--all compares them anyway"));
}

struct Page<'a> {
    out: &'a mut Out,
    traces: [&'a Trace; 2],
    all: bool,
}

impl Page<'_> {
    /// Prints the later differences that matter among the rewordings: the inputs that differ, and the first action that
    /// differs.
    fn others(&mut self, diff: &Diff) {
        let rest = || diff.differences.iter().skip(1);
        if self.all {
            for difference in rest() {
                self.out.blank();
                self.out.line(Line::styled(BOLD, difference.summary()));
                self.difference(difference, 2, MAX_LINES);
            }
            return;
        }
        let inputs: Vec<_> = rest().filter(|it| it.nature == Nature::Input).collect();
        if !inputs.is_empty() {
            let other = if diff.differences[0].nature == Nature::Input { "Other inputs" } else { "Inputs" };
            self.out.blank();
            self.out.line(Line::styled(BOLD, format!("{other} that differ:")));
        }
        for difference in inputs.iter().take(MAX_INPUTS) {
            self.out.line(format!("  {}", difference.summary()));
            self.difference(difference, 4, LISTED_LINES);
        }
        let action = diff.first_action().filter(|action| !std::ptr::eq(*action, &diff.differences[0]));
        if let Some(action) = action {
            self.out.blank();
            self.out.line(Line::styled(BOLD, "First action that differs: ").text(action.summary()));
            self.difference(action, 2, MAX_LINES);
        }
        let of = |nature| rest().filter(|it| it.nature == nature).count();
        let unseen = [
            (inputs.len().saturating_sub(MAX_INPUTS), "input"),
            (of(Nature::Action) - usize::from(action.is_some()), "action"),
            (of(Nature::Outcome), "ending"),
            (of(Nature::Wording), "rewording"),
        ];
        let unseen: Vec<_> =
            unseen.into_iter().filter(|it| it.0 > 0).map(|(amount, noun)| count(amount, noun)).collect();
        if diff.differences.iter().all(|it| it.nature == Nature::Wording) {
            self.out.blank();
            self.out.line("Only wording differs: the inputs and the actions are the same.");
        }
        if !unseen.is_empty() {
            self.out.blank();
            self.out.line(Line::styled(DIM, format!("Also {}; --all prints them", unseen.join(", "))));
        }
    }

    fn heading(&self, difference: &Difference) -> Line {
        let calls =
            [(0, difference.a), (1, difference.b)].map(|(side, location)| call_at(self.traces[side], location?));
        let call = calls.into_iter().zip(self.traces).find_map(|(call, trace)| Some((call?, trace)));
        let call = call.filter(|_| difference.call_id.is_some());
        let mut notes = Vec::new();
        let title = match call {
            Some((call, trace)) => {
                let [a, b] = calls.map(|call| call.map(|call| call_ending(call).render(false)));
                if difference.nature != Nature::Input {
                    notes.push(difference.subject.clone());
                } else if a == b {
                    notes.extend(a);
                }
                Line::from(format!("{}  {}", call.call_id, call_title(trace, call))).fitted(70)
            }
            None => Line::from(&difference.subject).fitted(70),
        };
        notes.extend(difference.order_only.then(|| "only the order changed".into()));
        notes.extend(self.places([difference.a, difference.b]));
        let notes = if notes.is_empty() { String::new() } else { format!("  ({})", notes.join(", ")) };
        title.with(DIM, notes)
    }

    fn difference(&mut self, difference: &Difference, indent: usize, max_lines: usize) {
        let margin = " ".repeat(indent);
        self.out.line(Line::from(&margin).then(self.heading(difference)));
        let shown = if self.all { usize::MAX } else { MAX_FIELDS };
        for change in difference.changes.iter().take(shown) {
            let is_plain =
                difference.changes.len() == 1 && (change.field == "output" || change.field == difference.subject);
            let mut label = Vec::from_iter((!change.field.is_empty() && !is_plain).then(|| change.field.clone()));
            label.extend((change.line > 1).then(|| format!("from line {}", change.line)));
            if !label.is_empty() {
                self.out.fitted(Line::styled(DIM, format!("{margin}  {}:", label.join(", "))));
            }
            print_lines(self.out, change, indent + 2, (!self.all).then_some(max_lines));
        }
        if let Some(more) = difference.changes.len().checked_sub(shown).filter(|more| *more > 0) {
            self.out.line(Line::styled(DIM, format!("{margin}  … {}", count(more, "more field"))));
        }
    }

    /// `line 20 in both`, or `event 7 in A, line 9 in B`.
    fn places(&self, locations: [Option<Location>; 2]) -> Vec<String> {
        match [0, 1].map(|side| locations[side].map(|location| place(self.traces[side], location.event))) {
            [Some(a), Some(b)] if a == b => vec![format!("{a} in both")],
            places => {
                places.into_iter().zip(["A", "B"]).filter_map(|(at, side)| Some(format!("{} in {side}", at?))).collect()
            }
        }
    }
}

/// The call that the event at `location` is about.
fn call_at(trace: &Trace, location: Location) -> Option<&Call> {
    let id = match &trace.record(location.event)?.event {
        Event::CallRequested { .. } => CallId(location.event),
        Event::CallFinished { call, .. } | Event::CallClosed { call, .. } | Event::ApprovalRequested { call, .. } => {
            *call
        }
        Event::ItemAdded { item: Item { origin: Origin::Tool(call), .. }, .. } => *call,
        _ => return None,
    };
    trace.session().calls.get(&id)
}

fn files(out: &mut Out, diff: &Diff, traces: [&Trace; 2], all: bool) {
    for (name, totals) in [("A", &diff.a), ("B", &diff.b)] {
        for gap in &totals.snapshot_gaps {
            out.line(Line::styled(WARN, format!("In {name}, {}", partial_snapshots(*gap))));
        }
    }
    // Without snapshots no file's content is recorded, which needs no saying.
    let has_snapshots = traces.iter().all(|trace| trace.snapshots().next().is_some());
    let unseen: Vec<_> = diff.files.iter().filter(|file| has_snapshots && file.same && file.by_edits).collect();
    if let Some(first) = unseen.first() {
        let files = count(unseen.len(), "file");
        out.line(Line::styled(
            WARN,
            format!("Not compared: the content of {files} that snapshots leave out, such as {}", first.path),
        ));
    }
    let differing: Vec<_> = diff.files.iter().filter(|file| !file.same).collect();
    if differing.is_empty() {
        return;
    }
    out.line(Line::styled(BOLD, "Files:"));
    let row = |file: &&FileDiff| {
        let how = match (file.a, file.b) {
            (Some(a), Some(b)) if a == b => "changed otherwise in B".to_owned(),
            (Some(a), Some(b)) => format!("{a} in A, {b} in B"),
            (Some(a), None) => format!("{a} only in A"),
            (None, b) => format!("{} only in B", b.map_or("", |b| b.as_str())),
        };
        vec![Line::from(format!("  {}", file.path)).fitted(80), Line::styled(WARN, how)]
    };
    let shown = if all { differing.len() } else { differing.len().min(MAX_FILES) };
    out.table(differing[..shown].iter().map(row).collect(), &[]);
    let rest = [(differing.len() - shown, "that differ"), (diff.files.len() - differing.len(), "changed alike")];
    for (amount, how) in rest.into_iter().filter(|(amount, _)| *amount > 0) {
        out.line(Line::styled(DIM, format!("  and {} {how}", number(amount as u64))));
    }
}

fn totals(out: &mut Out, a: &Totals, b: &Totals) {
    let mut rows = vec![vec![Line::default(), Line::styled(DIM, "A"), Line::styled(DIM, "B")]];
    let mut add = |name: &str, [a, b]: [Line; 2]| rows.push(vec![Line::from(format!("  {name}")), a, b]);
    let agents = [a, b].map(|it| format!("{} {}", it.agent, it.version).trim_end().to_owned());
    if agents[0] != agents[1] {
        add("agent", agents.map(Line::from));
    }
    add("outcome", [a, b].map(|it| Line::styled(outcome_style(it.outcome), it.outcome.as_str())));
    let figures = [
        ("requests", [a, b].map(|it| Some(it.requests))),
        ("calls", [a, b].map(|it| Some(it.calls))),
        ("input tokens", [a, b].map(|it| it.tokens.map(|tokens| tokens.input))),
        ("cached tokens", [a, b].map(|it| it.tokens.map(|tokens| tokens.cached_input))),
        ("output tokens", [a, b].map(|it| it.tokens.map(|tokens| tokens.output))),
    ];
    for (name, both) in figures.into_iter().filter(|(name, [a, b])| a != b || (*name == "input tokens" && a.is_some()))
    {
        add(name, compared(both, number));
    }
    let costs = [a, b].map(|it| it.cost.clone().unwrap_or_default());
    if costs.iter().any(|cost| cost.usd() > 0.0) {
        add("cost", compared_costs([a, b]));
    }
    if a.time_ms.or(b.time_ms).is_some() {
        add("time", compared([a.time_ms, b.time_ms], duration));
    }
    out.table(rows, &[]);
    unpriced(&costs.into_iter().sum()).into_iter().for_each(|note| out.note(format!("  {note}")));
    for (name, totals) in [("A", a), ("B", b)].into_iter().filter(|(_, totals)| !totals.shortfalls.is_empty()) {
        out.note(format!("  {name}'s totals are lower bounds. They leave out: {}.", left_out(&totals.shortfalls)));
    }
}

/// Like [`compared`]. A model with no price leaves the distance unknown.
fn compared_costs(both: [&Totals; 2]) -> [Line; 2] {
    let shown = |it: &Totals| it.cost.as_ref().map(|cost| Line::from(dollars(cost, &it.shortfalls)));
    let [first, second] = both.map(|it| shown(it).unwrap_or_else(|| Line::styled(DIM, "not recorded")));
    match both.map(|it| it.cost.as_ref().and_then(Cost::whole_usd)) {
        [Some(a), Some(b)] if Cost::format_usd(a) != Cost::format_usd(b) => {
            let (style, sign) = if b > a { (BAD, '+') } else { (GOOD, '-') };
            [first, second.with(style, format!(" ({sign}{})", Cost::format_usd((b - a).abs())))]
        }
        _ => [first, second],
    }
}

/// Two figures, the second with its distance from the first.
fn compared(both: [Option<u64>; 2], show: fn(u64) -> String) -> [Line; 2] {
    let [first, second] = both.map(|it| it.map_or_else(|| Line::styled(DIM, "not recorded"), |it| show(it).into()));
    match both {
        [Some(a), Some(b)] if show(a) != show(b) => {
            let (style, sign) = if b > a { (BAD, '+') } else { (GOOD, '-') };
            [first, second.with(style, format!(" ({sign}{})", show(a.abs_diff(b))))]
        }
        _ => [first, second],
    }
}

fn footer(out: &mut Out, diff: &Diff) {
    let gaps: Vec<_> = diff.not_compared.iter().copied().map(Gap::describe).collect();
    for (heading, list) in [("Ignored", diff.ignored.join(", ")), ("Not recorded, so not compared", gaps.join(", "))] {
        if !list.is_empty() {
            out.line(Line::styled(DIM, format!("{heading}: {list}")));
        }
    }
}
