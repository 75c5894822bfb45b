//! `rollbook list`

use std::cmp::Reverse;

use rollbook_trace::Summary;

use crate::failure::Result;
use crate::view::objects::outcome_style;
use crate::view::{BAD, BOLD, DIM, Line, bytes, date, invocation, one_line};
use crate::{App, Status, sessions};

#[derive(clap::Args)]
pub(crate) struct Arguments {
    /// Files or folders to list in place of the store
    paths: Vec<String>,
    /// How many to list
    #[arg(short = 'n', long, default_value_t = 30)]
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
    let mut summaries = if in_store {
        app.store.list(limit.saturating_add(1), |_| true)?
    } else {
        let mut summaries: Vec<_> = sessions::find(app, &arguments.paths)?.iter().map(Summary::read).collect();
        summaries.sort_by_key(|summary| Reverse(summary.started));
        summaries
    };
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
    let ids = if in_store { app.store.short_ids(&ids)? } else { ids.into_iter().map(str::to_owned).collect() };
    let mut rows = vec![
        ["ID", "STARTED", "AGENT", "OUTCOME", "TURNS", "SIZE", "PROMPT"].map(|name| Line::styled(DIM, name)).to_vec(),
    ];
    rows.extend(summaries.iter().zip(ids).map(|(summary, id)| {
        let (outcome, title) = match &summary.error {
            Some(error) => (Line::styled(BAD, "unreadable"), error),
            None => (Line::styled(outcome_style(summary.outcome), summary.outcome.as_str()), &summary.title),
        };
        let started = summary.started.map(date).unwrap_or_default();
        let [agent, turns, size] =
            [summary.agent.clone(), summary.turns.to_string(), bytes(summary.bytes)].map(Line::from);
        vec![Line::styled(BOLD, id), started.into(), agent.fitted(20), outcome, turns, size, one_line(title).into()]
    }));
    app.out.table(rows, &[4, 5]);
    if more {
        app.out.line(Line::styled(DIM, "There are more: --all lists them."));
    }
    Ok(Status::Holds)
}
