//! `rollbook stats`

use std::borrow::Cow;
use std::cmp::Reverse;
use std::collections::{BTreeMap, HashMap};
use std::fmt::Display;
use std::path::PathBuf;

use clap::builder::{PossibleValuesParser, TypedValueParser};
use rollbook_replay::diff::batch::{Passes, Scores};
use rollbook_report::text::evals::{interval, percent, shown_ks};
use rollbook_report::text::{DIM, Line, count, number, summary};
use rollbook_trace::event::Gap;
use rollbook_trace::{
    Breakdown, By, Cost, Prices, Session, SessionFilter, Shortfall, Source, Stats, Summary, Task, Timing, Total, Trace,
};
use serde::Serialize;

use crate::failure::{Failure, Result};
use crate::view::{Out, breakdown};
use crate::{App, Status, prices, sessions};

#[derive(clap::Args)]
pub(crate) struct Arguments {
    /// Ids, bundles, or other agents' files and folders; by default, every agent's sessions on this machine
    #[arg(value_name = "SESSION")]
    sessions: Vec<PathBuf>,
    #[command(flatten)]
    selection: sessions::Selection,
    /// Print a row for each of these, in place of the totals
    #[arg(long, value_name = "WHAT", value_parser = by_parser())]
    by: Option<By>,
    /// Print the rows as CSV, by default one for each session
    #[arg(long, conflicts_with = "json")]
    csv: bool,
    /// Print JSON
    #[arg(long)]
    json: bool,
}

fn by_parser() -> impl TypedValueParser<Value = By> {
    PossibleValuesParser::new(By::ALL.iter().map(|by| by.as_str()))
        .try_map(|word| By::ALL.iter().copied().find(|by| by.as_str() == word).ok_or("there is no such grouping"))
}

/// The totals. `--json` prints them as they are.
#[derive(Default, Serialize)]
struct Totals {
    #[serde(flatten)]
    stats: Stats,
    cost: Cost,
    /// Absent unless some of the sessions carry a verdict.
    #[serde(skip_serializing_if = "Option::is_none")]
    scores: Option<RunScores>,
    /// Whether any of the sessions' sources records approvals.
    #[serde(skip)]
    has_approvals: bool,
    #[serde(skip)]
    has_usage: bool,
}

#[derive(Serialize)]
struct RunScores {
    #[serde(flatten)]
    scores: Scores,
    /// The runs of tasks that have no verdict, and are left out.
    unjudged: usize,
}

/// How often each task passed, by its key. A run that has no key is a task of its own.
#[derive(Default)]
struct TaskCounts {
    by_key: BTreeMap<String, Passes>,
    without_key: Vec<Passes>,
    unjudged: usize,
}

/// The counts on both assumptions, since only the last run may show that the scores go above 1.
#[derive(Default)]
struct CountsByScale {
    up_to_one: TaskCounts,
    other: TaskCounts,
    has_other_scale: bool,
}

impl CountsByScale {
    fn add(&mut self, task: Task) {
        self.has_other_scale |= task.shows_other_scale();
        self.other.add(task.clone().on_other_scale());
        self.up_to_one.add(task);
    }

    fn scores(self) -> Option<RunScores> {
        if self.has_other_scale { self.other.scores() } else { self.up_to_one.scores() }
    }
}

impl TaskCounts {
    fn add(&mut self, task: Task) {
        let Some(passed) = task.passed.map(usize::from) else { return self.unjudged += 1 };
        let Some(key) = task.key else { return self.without_key.push(Passes { passed, runs: 1 }) };
        let passes = self.by_key.entry(key).or_default();
        passes.passed += passed;
        passes.runs += 1;
    }

    fn scores(self) -> Option<RunScores> {
        let scores = Scores::of(self.by_key.into_values().chain(self.without_key));
        (scores.runs > 0).then_some(RunScores { scores, unjudged: self.unjudged })
    }
}

impl Totals {
    /// The totals of `session`, which is all or part of `trace`.
    fn of(trace: &Trace, session: &Session, prices: &Prices) -> Self {
        let records = |gap| !session.not_recorded.contains(&gap);
        let mut stats = Stats::of(session);
        stats.shortfalls = trace.shortfalls();
        let cost = prices.of_session(session);
        Self { stats, cost, scores: None, has_approvals: records(Gap::Approvals), has_usage: records(Gap::Usage) }
    }

    fn merge(&mut self, other: Self) {
        self.stats.merge(other.stats);
        self.cost += other.cost;
        self.has_approvals |= other.has_approvals;
        self.has_usage |= other.has_usage;
    }
}

pub(super) fn run(app: &mut App, arguments: &Arguments) -> Result<Status> {
    let prices = prices::load(app)?;
    // The table of prices alone is 20 MB in small pieces.
    crate::allocator::grow_in_large_steps();
    Prices::prepare();
    match arguments.by.or(arguments.csv.then_some(By::Session)) {
        Some(by) => print_breakdown(app, arguments, by, &prices),
        None => print_totals(app, arguments, &prices),
    }
}

/// Counts the wanted part of each session with `count`, on all cores, and gives the results to `add` in order.
fn count_each<T: Send>(
    app: &mut App,
    arguments: &Arguments,
    count: impl Fn(&Source, &Trace, &Session) -> T + Sync,
    mut add: impl FnMut(T),
) -> Result<()> {
    let filter = arguments.selection.filter()?;
    let sources = arguments.selection.candidates(app, &arguments.sessions)?;
    if sources.is_empty() {
        arguments.selection.none_found(app).warn(&mut app.err);
    }
    let read = |source: &Source| {
        let Some(trace) = filter.may_accept(source).then(|| source.read_totals()).transpose()? else { return Ok(None) };
        Ok(wanted_part(&filter, &trace).map(|part| (count(source, &trace, &part), sessions::flaw_warnings(&trace))))
    };
    sessions::map_sources(app, &sources, read, |app, counted| {
        if let Some((counted, warnings)) = counted {
            warnings.iter().for_each(|warning| sessions::warn(app, warning));
            add(counted);
        }
        Ok(())
    })
}

/// The work in `trace` that `filter` asks for. A session that was only paused in the wanted time has none.
fn wanted_part<'a>(filter: &SessionFilter, trace: &'a Trace) -> Option<Cow<'a, Session>> {
    let part = (filter.is_empty() || filter.accepts(&Summary::of(trace))).then(|| filter.part_of(trace.session()))?;
    let is_idle =
        |session: &Session| session.turns.is_empty() && session.inferences.is_empty() && session.calls.is_empty();
    (!is_idle(&part) || is_idle(trace.session())).then_some(part)
}

fn print_breakdown(app: &mut App, arguments: &Arguments, by: By, prices: &Prices) -> Result<Status> {
    let mut counts = Breakdown::new(by);
    let count = |_: &Source, trace: &Trace, session: &Session| {
        let mut counts = Breakdown::new(by).with_prices(prices.clone());
        counts.add_lacking(session, &trace.shortfalls());
        counts
    };
    count_each(app, arguments, count, |counted| counts.merge(counted))?;
    if !app.unread.is_empty() {
        counts.add_unreadable();
    }
    match (arguments.json, arguments.csv) {
        (true, _) => breakdown::json(&mut app.out, by, &counts),
        (_, true) => breakdown::csv(&mut app.out, by, &counts.rows()).map_err(Failure::new)?,
        _ => breakdown::table(&mut app.out, by, &counts),
    }
    Ok(Status::Holds)
}

fn print_totals(app: &mut App, arguments: &Arguments, prices: &Prices) -> Result<Status> {
    let mut totals = Totals::default();
    let mut abridged = HashMap::new();
    let mut tasks = CountsByScale::default();
    let count = |source: &Source, trace: &Trace, session: &Session| {
        let source = trace.is_abridged().then(|| (session.id.clone(), source.clone()));
        (Totals::of(trace, session, prices), source, trace.task().cloned())
    };
    count_each(app, arguments, count, |(counted, source, task)| {
        task.into_iter().for_each(|task| tasks.add(task));
        abridged.extend(source);
        totals.merge(counted);
    })?;
    totals.scores = tasks.scores();
    renumber(&mut totals.stats.time, &abridged)?;
    totals.stats.shortfalls.extend((!app.unread.is_empty()).then_some(Shortfall::UnreadableFiles));
    if arguments.json {
        app.out.json(&totals);
    } else {
        print_text(&mut app.out, &totals);
    }
    Ok(Status::Holds)
}

/// Gives the longest waits in `abridged` sessions the numbers that their events have in the whole session.
fn renumber(time: &mut Timing, abridged: &HashMap<String, Source>) -> Result<()> {
    for wait in &mut time.longest {
        let Some(source) = abridged.get(&wait.session) else { continue };
        let mut whole = Timing::of(source.read_state()?.session()).longest.into_iter();
        wait.event = whole.find(|it| (it.ms, &it.label) == (wait.ms, &wait.label)).map_or(wait.event, |it| it.event);
    }
    Ok(())
}

fn print_text(out: &mut Out, totals: &Totals) {
    let Totals { ref stats, ref cost, ref scores, has_approvals, has_usage } = *totals;
    let bounded = |total, figure| summary::bounded(&stats.shortfalls, total, figure);
    let if_recorded = |recorded: bool, text: String| if recorded { text } else { "not recorded".into() };
    let tokens = stats.tokens;
    let has_usage = has_usage || tokens.total() > 0;
    let input = bounded(Total::InputTokens, number(tokens.input));
    let output = bounded(Total::OutputTokens, number(tokens.output));
    let tokens = format!("{input} in ({} cached), {output} out", number(tokens.cached_input));
    let [split, longest] = summary::time(&stats.time, stats.sessions > 1);
    let unknown = format!("records by type, {}", tally(&stats.unknown_records));
    let rows = [
        ("Sessions", number(stats.sessions)),
        ("Threads", bounded(Total::Requests, number(stats.threads))),
        ("Turns", bounded(Total::Turns, tally(&stats.turns))),
        ("Requests", bounded(Total::Requests, tally(&stats.inferences))),
        ("Side requests", if stats.side_requests.is_empty() { String::new() } else { tally(&stats.side_requests) }),
        ("Tool calls", bounded(Total::Calls, tally(&stats.tools))),
        ("Code cells", bounded(Total::Requests, number(stats.code_cells))),
        ("Compactions", bounded(Total::Requests, number(stats.compactions))),
        ("Handoffs", if stats.handoffs == 0 { String::new() } else { number(stats.handoffs) }),
        ("Approvals", if_recorded(has_approvals, bounded(Total::Requests, tally(&stats.approvals)))),
        ("Tokens", if_recorded(has_usage, tokens)),
        ("Cost", if_recorded(has_usage, summary::dollars(cost, &stats.shortfalls))),
        ("Unknown", if stats.unknown_records.is_empty() { String::new() } else { unknown }),
        ("Time", if_recorded(stats.time.total_ms > 0, split)),
        ("Longest", longest),
    ];
    let rows = rows.into_iter().chain(scores.iter().flat_map(score_rows));
    let rows: Vec<_> = rows.filter(|(_, value)| !value.is_empty()).collect();
    let width = rows.iter().map(|(name, _)| name.len() + 2).max().unwrap_or(0);
    for (name, value) in rows {
        out.line(Line::styled(DIM, name).padded(width).text(value));
    }
    summary::lower_bounds(&stats.shortfalls).into_iter().for_each(|bounds| out.note(bounds));
    summary::unpriced(cost).into_iter().for_each(|unpriced| out.note(unpriced));
}

fn score_rows(RunScores { scores, unjudged }: &RunScores) -> [(&'static str, String); 4] {
    let by_k = |values: &[f64]| {
        let each = shown_ks(scores).into_iter().map(|k| format!("k={k} {}", percent(values[k - 1])));
        if values.len() > 1 { Vec::from_iter(each).join(", ") } else { String::new() }
    };
    let mut runs = format!("{} of {} passed", number(scores.passed as u64), count(scores.runs, "run"));
    runs.extend((scores.flaky_tasks > 0).then(|| format!(", {}", count(scores.flaky_tasks, "flaky task"))));
    runs.extend((*unjudged > 0).then(|| format!(", {} with no verdict left out", count(*unjudged, "run"))));
    [
        ("Tasks", format!("{}: {runs}", number(scores.tasks as u64))),
        ("Pass rate", format!("{} (95% interval {})", percent(scores.pass_rate), interval(scores.interval, percent))),
        ("pass@k", by_k(&scores.pass_at_k)),
        ("pass^k", by_k(&scores.pass_hat_k)),
    ]
}

/// `5: 3 completed, 2 failed`, the most frequent first.
fn tally(counts: &BTreeMap<impl Display, u64>) -> String {
    let mut parts: Vec<_> = counts.iter().collect();
    parts.sort_by_key(|(_, count)| Reverse(**count));
    let listed = parts.iter().map(|(name, count)| format!("{} {name}", number(**count))).collect::<Vec<_>>().join(", ");
    match parts.len() {
        0 => "0".into(),
        1 => listed,
        _ => format!("{}: {listed}", number(counts.values().sum())),
    }
}
