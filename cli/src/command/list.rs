//! `rollbook list`

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::path::PathBuf;

use rollbook_report::text::objects::outcome_style;
use rollbook_report::text::summary::{bounded, dollars, unpriced};
use rollbook_report::text::{BAD, BOLD, Line, bytes, count, date, number, one_line};
use rollbook_trace::{Prices, SessionFilter, Summary, Total};
use serde_json::json;

use crate::failure::Result;
use crate::sessions::{Filters, Page, Scope, ShortIds};
use crate::view::{Out, headings, invocation, quoted};
use crate::{App, Status, prices, sessions};

#[derive(clap::Args)]
pub(crate) struct Arguments {
    /// Files or folders to list in place of the store
    #[arg(value_name = "PATH")]
    paths: Vec<PathBuf>,
    #[command(flatten)]
    scope: Scope,
    /// How many to list
    #[arg(short = 'n', long, value_name = "N", default_value_t = 30)]
    limit: usize,
    /// List them all
    #[arg(long, conflicts_with = "limit")]
    all: bool,
    /// Print JSON
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    filters: Filters,
}

pub(super) fn run(app: &mut App, arguments: &Arguments) -> Result<Status> {
    let Arguments { paths, scope, .. } = arguments;
    let limit = if arguments.all { usize::MAX } else { arguments.limit };
    let filter = arguments.filters.resolve()?;
    let prices = prices::load(app)?;
    // The store's catalog has the costs already.
    if !paths.is_empty() || scope.has_other_agents() {
        Prices::prepare();
    }
    let page = if paths.is_empty() {
        scope.page(app, limit, &filter, Some(&prices))?
    } else {
        page_at_paths(app, arguments, limit, &filter, &prices)?
    };
    let is_empty = page.sessions.is_empty() && !page.has_more;
    let elsewhere = if is_empty && paths.is_empty() { scope.others(app)? } else { BTreeMap::new() };
    if arguments.json {
        let mut document = json!({"sessions": page.sessions, "more": page.has_more});
        if is_empty {
            document["elsewhere"] = json!(elsewhere);
        }
        app.out.json(&document);
    } else if is_empty {
        print_none(app, scope, &filter, &elsewhere)?;
    } else {
        print(&mut app.out, &page);
        if let [path] = paths.as_slice()
            && (page.sessions.len() > 1 || page.has_more)
        {
            app.out.note(format!("To see one: {} show {} --session ID", invocation(), quoted(&path.to_string_lossy())));
        }
    }
    Ok(Status::Holds)
}

/// The sessions at the paths, the latest first. A session that cannot be read is listed with its error.
fn page_at_paths(
    app: &mut App,
    arguments: &Arguments,
    limit: usize,
    filter: &SessionFilter,
    prices: &Prices,
) -> Result<Page> {
    let mut sessions = sessions::summaries(&arguments.scope.find_all(app, &arguments.paths)?, Some(prices));
    let short_ids = ShortIds::among(sessions.iter().map(|session| session.id.clone()));
    sessions.retain(|session| session.error.is_some() || filter.accepts(session));
    sessions.sort_by_key(|session| Reverse(session.started));
    let has_more = sessions.len() > limit;
    sessions.truncate(limit);
    sessions.iter_mut().for_each(|session| session.short_id = short_ids.of(&session.id).to_owned());
    Ok(Page { sessions, has_more })
}

fn print(out: &mut Out, page: &Page) {
    let mut rows = vec![headings(["ID", "STARTED", "AGENT", "OUTCOME", "TURNS", "COST", "SIZE", "TITLE"])];
    rows.extend(page.sessions.iter().map(row));
    out.table(rows, &[4, 5, 6]);
    let cost = page.sessions.iter().filter_map(|session| session.cost.clone()).sum();
    unpriced(&cost).into_iter().for_each(|unpriced| out.note(unpriced));
    if page.has_more {
        out.note("There are more: --all lists them.");
    }
}

fn row(summary: &Summary) -> Vec<Line> {
    let shortfalls = summary.not_recorded.iter().copied().collect();
    let (outcome, turns, title) = match &summary.error {
        Some(error) => (Line::styled(BAD, "unreadable"), "-".into(), error),
        None => (outcomes(summary), bounded(&shortfalls, Total::Turns, summary.turns.to_string()), &summary.title),
    };
    vec![
        Line::styled(BOLD, &summary.short_id),
        summary.started.map(date).unwrap_or_default().into(),
        Line::from(&summary.agent).fitted(20),
        outcome,
        turns.into(),
        summary.cost.as_ref().map_or("-".into(), |cost| dollars(cost, &shortfalls)).into(),
        bytes(summary.bytes).into(),
        one_line(title).into(),
    ]
}

/// Says that there is nothing to list, and how many sessions the other agents have.
fn print_none(app: &mut App, scope: &Scope, filter: &SessionFilter, elsewhere: &BTreeMap<&str, u64>) -> Result<()> {
    let program = invocation();
    if !filter.is_empty() {
        app.out.line("No session passes the filters.");
    } else if scope.has_other_agents() {
        app.out.line("No sessions in:");
        scope.folders(app)?.iter().for_each(|folder| app.out.line(format!("  {}", folder.display())));
    } else {
        app.out.line(format!("No sessions in {}. `{program} demo` makes two.", app.store.home().display()));
    }
    if !elsewhere.is_empty() {
        let total = count(elsewhere.values().sum::<u64>(), "session");
        let each: Vec<_> = elsewhere.iter().map(|(agent, sessions)| format!("{} {agent}", number(*sessions))).collect();
        app.out.line(format!("Found {total} elsewhere: {}. `{program} list --agent all` lists them.", each.join(", ")));
    }
    Ok(())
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
