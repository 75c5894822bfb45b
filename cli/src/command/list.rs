//! `rollbook list`

use std::cmp::Reverse;
use std::collections::BTreeMap;

use rollbook_report::text::objects::outcome_style;
use rollbook_report::text::summary::bounded;
use rollbook_report::text::{BAD, BOLD, Line, bytes, date, one_line};
use rollbook_trace::{Summary, Total};

use crate::failure::Result;
use crate::parallel::{self, BudgetHold};
use crate::view::{headings, invocation, quoted};
use crate::{App, Status, sessions};

#[derive(clap::Args)]
pub(crate) struct Arguments {
    /// Files or folders to list in place of the store
    #[arg(value_name = "PATH")]
    paths: Vec<std::path::PathBuf>,
    /// How many to list
    #[arg(short = 'n', long, value_name = "N", default_value_t = 30)]
    limit: usize,
    /// List them all
    #[arg(long, conflicts_with = "limit")]
    all: bool,
    /// Print JSON
    #[arg(long)]
    json: bool,
}

pub(super) fn run(app: &mut App, arguments: &Arguments) -> Result<Status> {
    let limit = if arguments.all { usize::MAX } else { arguments.limit };
    let in_store = arguments.paths.is_empty();
    let mut summaries =
        if in_store { app.store.list(limit.saturating_add(1), |_| true)? } else { summarise(app, &arguments.paths)? };
    let mut all_ids: Vec<_> = summaries.iter().map(|summary| summary.id.clone()).collect();
    let more = summaries.len() > limit;
    summaries.truncate(limit);
    if arguments.json {
        app.out.json(&serde_json::json!({"sessions": summaries, "more": more}));
        return Ok(Status::Holds);
    }
    if summaries.is_empty() && !more {
        app.out.line(format!("No sessions in {}. `{} demo` makes two.", app.store.home().display(), invocation()));
        return Ok(Status::Holds);
    }
    let ids: Vec<_> = summaries.iter().map(|summary| summary.id.as_str()).collect();
    let ids =
        if in_store { summaries.iter().map(|it| it.short_id.clone()).collect() } else { short_ids(&ids, &mut all_ids) };
    let mut rows = vec![headings(["ID", "STARTED", "AGENT", "OUTCOME", "TURNS", "SIZE", "TITLE"])];
    rows.extend(summaries.iter().zip(ids).map(|(summary, id)| {
        let (outcome, title) = match &summary.error {
            Some(error) => (Line::styled(BAD, "unreadable"), error),
            None => (outcomes(summary), &summary.title),
        };
        let started = summary.started.map(date).unwrap_or_default();
        let turns = match summary.error {
            Some(_) => "-".into(),
            None => bounded(&summary.not_recorded.iter().copied().collect(), Total::Turns, summary.turns.to_string()),
        };
        let [agent, turns, size] = [summary.agent.clone(), turns, bytes(summary.bytes)].map(Line::from);
        vec![Line::styled(BOLD, id), started.into(), agent.fitted(20), outcome, turns, size, one_line(title).into()]
    }));
    app.out.table(rows, &[4, 5]);
    if more {
        app.out.note("There are more: --all lists them.");
    }
    if let [path] = arguments.paths.as_slice()
        && all_ids.len() > 1
    {
        app.out.note(format!("To see one: {} show {} --session ID", invocation(), quoted(&path.to_string_lossy())));
    }
    Ok(Status::Holds)
}

/// Summarises the sessions at `paths`, the latest first. A session that cannot be read is listed with its error.
fn summarise(app: &mut App, paths: &[std::path::PathBuf]) -> Result<Vec<Summary>> {
    let sources = sessions::find(app, paths)?;
    let mut summaries = Vec::new();
    parallel::in_order(&sources, sessions::weight, BudgetHold::WhileWorked, Summary::read, |_, summary| {
        summaries.push(summary);
        Result::<()>::Ok(())
    })?;
    summaries.sort_by_key(|summary| Reverse(summary.started));
    Ok(summaries)
}

/// For each of `ids`, a prefix that matches no other id in `all`. The prefix ends before a hyphen.
fn short_ids(ids: &[&str], all: &mut [String]) -> Vec<String> {
    const MIN_BYTES: usize = 8;
    all.sort();
    let shorten = |id: &&str| {
        let is_unique = |start: &&str| {
            let from = all.partition_point(|other| other.as_str() < *start);
            all[from..].iter().take_while(|other| other.starts_with(start)).all(|other| other == id)
        };
        // Only a long id is likely to be a random one, whose end says nothing to a reader.
        let cuts = id.match_indices('-').filter(|(at, _)| *at >= MIN_BYTES && id.len() >= 4 * MIN_BYTES);
        cuts.map(|(at, _)| &id[..at]).find(is_unique).unwrap_or(id).to_owned()
    };
    ids.iter().map(shorten).collect()
}

/// How a session ended, or how many of its conversations ended in each way: `2 completed, 1 failed`.
fn outcomes(summary: &Summary) -> Line {
    let mut counts = BTreeMap::<_, usize>::new();
    summary.conversations.iter().for_each(|outcome| *counts.entry(*outcome).or_default() += 1);
    if counts.len() < 2 {
        return Line::styled(outcome_style(summary.outcome), summary.outcome.as_str());
    }
    counts.into_iter().enumerate().fold(Line::default(), |line, (at, (outcome, count))| {
        line.text(if at == 0 { "" } else { ", " }).with(outcome_style(outcome), format!("{count} {outcome}"))
    })
}
