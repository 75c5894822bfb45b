//! `rollbook stats`

use std::cmp::Reverse;
use std::collections::{BTreeMap, HashMap};
use std::fmt::Display;
use std::path::PathBuf;

use clap::builder::{PossibleValuesParser, TypedValueParser};
use rollbook_report::text::{DIM, Line, number, summary};
use rollbook_trace::event::Gap;
use rollbook_trace::{Breakdown, By, Shortfall, Source, Stats, Timing, Total};

use crate::failure::{Failure, Result};
use crate::view::{Out, breakdown};
use crate::{App, Status, sessions};

#[derive(clap::Args)]
pub(crate) struct Arguments {
    /// Ids, bundles, or other agents' files and folders
    #[arg(value_name = "SESSION", required = true)]
    sessions: Vec<PathBuf>,
    #[command(flatten)]
    choices: sessions::Choices,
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

pub(super) fn run(app: &mut App, arguments: &Arguments) -> Result<Status> {
    match arguments.by.or(arguments.csv.then_some(By::Session)) {
        Some(by) => print_breakdown(app, arguments, by),
        None => print_totals(app, arguments),
    }
}

fn print_breakdown(app: &mut App, arguments: &Arguments, by: By) -> Result<Status> {
    let mut counts = Breakdown::new(by);
    let sources = arguments.choices.find(app, &arguments.sessions)?;
    sessions::each(app, &sources, Source::read_totals, |app, trace| {
        sessions::warn_of_flaws(app, &trace);
        counts.add_lacking(trace.session(), &trace.shortfalls());
        Ok(())
    })?;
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

fn print_totals(app: &mut App, arguments: &Arguments) -> Result<Status> {
    let mut stats = Stats::default();
    let mut has_approvals = false;
    let mut has_usage = false;
    let mut abridged = HashMap::new();
    let count = |source: &Source| {
        let trace = source.read_totals()?;
        let source = trace.is_abridged().then(|| (trace.session().id.clone(), source.clone()));
        Ok((trace.stats(), trace.session().not_recorded.clone(), sessions::flaw_warnings(&trace), source))
    };
    let sources = arguments.choices.find(app, &arguments.sessions)?;
    sessions::map_sources(app, &sources, count, |app, (counted, not_recorded, warnings, source)| {
        abridged.extend(source);
        warnings.iter().for_each(|warning| sessions::warn(app, warning));
        stats.merge(counted);
        has_approvals |= !not_recorded.contains(&Gap::Approvals);
        has_usage |= !not_recorded.contains(&Gap::Usage);
        Ok(())
    })?;
    renumber(&mut stats.time, &abridged)?;
    stats.shortfalls.extend((!app.unread.is_empty()).then_some(Shortfall::UnreadableFiles));
    if arguments.json {
        app.out.json(&stats);
    } else {
        print_text(&mut app.out, &stats, has_approvals, has_usage);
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

/// `has_approvals` and `has_usage` say whether any of the sessions' sources records these.
fn print_text(out: &mut Out, stats: &Stats, has_approvals: bool, has_usage: bool) {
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
        ("Approvals", if_recorded(has_approvals, bounded(Total::Requests, tally(&stats.approvals)))),
        ("Tokens", if_recorded(has_usage, tokens)),
        ("Unknown", if stats.unknown_records.is_empty() { String::new() } else { unknown }),
        ("Time", split),
        ("Longest", longest),
    ];
    let rows: Vec<_> = rows.into_iter().filter(|(_, value)| !value.is_empty()).collect();
    let width = rows.iter().map(|(name, _)| name.len() + 2).max().unwrap_or(0);
    for (name, value) in rows {
        out.line(Line::styled(DIM, name).padded(width).text(value));
    }
    summary::lower_bounds(&stats.shortfalls).into_iter().for_each(|bounds| out.note(bounds));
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
