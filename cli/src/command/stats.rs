//! `rollbook stats`

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::fmt::Display;

use clap::builder::{PossibleValuesParser, TypedValueParser};
use rollbook_report::text::{DIM, Line, number, summary};
use rollbook_trace::event::Gap;
use rollbook_trace::{Breakdown, By, Source, Stats};

use crate::failure::{Failure, Result};
use crate::view::breakdown;
use crate::{App, Status, sessions};

#[derive(clap::Args)]
pub(crate) struct Arguments {
    /// Ids, bundles, or other agents' files and folders
    #[arg(value_name = "SESSION", required = true)]
    sessions: Vec<String>,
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
    sessions::each(app, &arguments.sessions, |app, trace| {
        sessions::warn_of_flaws(app, &trace);
        counts.add(trace.session());
        Ok(())
    })?;
    let rows = counts.rows();
    match (arguments.json, arguments.csv) {
        (true, _) => breakdown::json(&mut app.out, by, &rows),
        (_, true) => breakdown::csv(&mut app.out, by, &rows).map_err(Failure::new)?,
        _ => breakdown::table(&mut app.out, by, &rows),
    }
    Ok(Status::Holds)
}

fn print_totals(app: &mut App, arguments: &Arguments) -> Result<Status> {
    let mut stats = Stats::default();
    let mut has_approvals = false;
    let mut has_usage = false;
    let mut lacks_output = false;
    let count = |source: &Source| {
        let trace = source.read_state()?;
        Ok((Stats::of(trace.session()), trace.session().not_recorded.clone(), sessions::flaw_warnings(&trace)))
    };
    sessions::map_sources(app, &arguments.sessions, count, |app, (counted, not_recorded, warnings)| {
        warnings.iter().for_each(|warning| sessions::warn(app, warning));
        stats.merge(counted);
        has_approvals |= !not_recorded.contains(&Gap::Approvals);
        has_usage |= !not_recorded.contains(&Gap::Usage);
        lacks_output |= not_recorded.contains(&Gap::OutputTokens);
        Ok(())
    })?;
    if arguments.json {
        app.out.json(&stats);
        return Ok(Status::Holds);
    }
    let if_recorded = |recorded: bool, text: String| if recorded { text } else { "not recorded".into() };
    let tokens = stats.tokens;
    let output = format!("{}{}", if lacks_output { "at least " } else { "" }, number(tokens.output));
    let tokens = format!("{} in ({} cached), {output} out", number(tokens.input), number(tokens.cached_input));
    let [split, longest] = summary::time(&stats.time, stats.sessions > 1);
    let unknown = format!("records by type, {}", tally(&stats.unknown_records));
    let rows = [
        ("Sessions", number(stats.sessions)),
        ("Threads", number(stats.threads)),
        ("Turns", tally(&stats.turns)),
        ("Requests", tally(&stats.inferences)),
        ("Tool calls", tally(&stats.tools)),
        ("Code cells", number(stats.code_cells)),
        ("Compactions", number(stats.compactions)),
        ("Approvals", if_recorded(has_approvals, tally(&stats.approvals))),
        ("Tokens", if_recorded(has_usage, tokens)),
        ("Unknown", if stats.unknown_records.is_empty() { String::new() } else { unknown }),
        ("Time", split),
        ("Longest", longest),
    ];
    for (name, value) in rows.into_iter().filter(|(_, value)| !value.is_empty()) {
        app.out.line(Line::styled(DIM, name).padded(13).text(value));
    }
    Ok(Status::Holds)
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
