//! The rows of `stats --by`, as a table, as JSON and as CSV.

use rollbook_report::text::summary::{bounded, dollars, lower_bounds, unpriced};
use rollbook_report::text::{BOLD, DIM, Line, clean, duration, number};
use rollbook_trace::{Breakdown, By, Tally, Total};
use serde_json::{Value, json};

use super::Out;
use super::headings;

/// A longer name is cut in a table, so that the numbers stay in view.
const NAME_WIDTH: usize = 36;
/// The words before a lower bound. A table that has no room for them has a sign instead.
const AT_LEAST: &str = "at least ";

/// A column's name in JSON and CSV, its heading in a table if it is shown there, and its value.
type Column = (&'static str, Option<&'static str>, fn(&Tally) -> Value);

fn columns(by: By) -> Vec<Column> {
    let agent: Column = ("agent", Some("AGENT"), |row| json!(row.agent));
    let sessions: Column = ("sessions", Some("SESSIONS"), |row| json!(row.sessions));
    let turns: [Column; 2] = [
        ("turns", Some("TURNS"), |row| json!(row.turns)),
        ("failed_turns", matches!(by, By::Session | By::Version).then_some("FAILED"), |row| json!(row.failed_turns)),
    ];
    let requests: [Column; 2] = [
        ("inferences", Some("REQUESTS"), |row| json!(row.inferences)),
        ("failed_inferences", (by == By::Model).then_some("FAILED"), |row| json!(row.failed_inferences)),
    ];
    let calls: [Column; 3] = [
        ("tool_calls", (!by.is_period()).then_some("CALLS"), |row| json!(row.tool_calls)),
        ("failed_calls", (by == By::Tool).then_some("FAILED"), |row| json!(row.failed_calls)),
        ("denied_calls", (by == By::Tool).then_some("DENIED"), |row| json!(row.denied_calls)),
    ];
    let tokens: [Column; 3] = [
        ("input_tokens", Some("INPUT"), |row| json!(row.tokens.map(|tokens| tokens.input))),
        ("cached_input_tokens", (by != By::Session).then_some("CACHED"), |row| {
            json!(row.tokens.map(|it| it.cached_input))
        }),
        ("output_tokens", Some("OUTPUT"), |row| json!(row.tokens.map(|tokens| tokens.output))),
    ];
    // Where nothing has a price, a spreadsheet gets an empty cell and not a zero.
    let cost: [Column; 2] = [
        ("cost_usd", Some("COST"), |row| {
            json!(row.tokens.and(Some(row.cost.usd()).filter(|usd| *usd > 0.0).or(row.cost.whole_usd())))
        }),
        ("unpriced", None, |row| json!(row.cost.unpriced())),
    ];
    let time: Column = ("time_ms", (!by.is_period()).then_some("TIME"), |row| json!(row.time_ms));
    let bound: Column = ("output_is_lower_bound", None, |row| json!(row.shortfalls.lowers(Total::OutputTokens)));
    let name =
        |heading| -> Column { (by.as_str(), Some(heading), |row| json!(Some(&row.name).filter(|it| !it.is_empty()))) };
    let shortfalls: [Column; 2] = [
        ("lower_bound", None, |row| json!(!row.shortfalls.is_empty())),
        ("not_recorded", None, |row| json!(Vec::from_iter(row.shortfalls.iter()))),
    ];
    let counts = match by {
        By::Session => [&[name("SESSION"), agent][..], &turns, &requests, &calls, &tokens, &[time, bound]].concat(),
        By::Version => {
            [&[agent, name("VERSION"), sessions][..], &turns, &requests, &calls, &tokens, &[time, bound]].concat()
        }
        By::Model => [&[name("MODEL"), sessions][..], &requests, &calls, &tokens, &[time, bound]].concat(),
        By::Tool => [&[name("TOOL"), sessions][..], &calls, &[time]].concat(),
        _ => {
            let heading = match by {
                By::Agent => "AGENT",
                By::Project => "PROJECT",
                By::Week => "WEEK",
                By::Month => "MONTH",
                _ => "DAY",
            };
            [&[name(heading), sessions][..], &turns, &requests, &calls, &tokens, &[time, bound]].concat()
        }
    };
    // The columns that came first keep their places.
    [&counts[..], &shortfalls, if by == By::Tool { &[] } else { &cost }].concat()
}

/// The total that the column `name` holds. Counts of failures have none: a mark beside each would bury the numbers.
fn total_in(name: &str) -> Option<Total> {
    match name {
        "turns" => Some(Total::Turns),
        "inferences" => Some(Total::Requests),
        "tool_calls" => Some(Total::Calls),
        "input_tokens" | "cached_input_tokens" => Some(Total::InputTokens),
        "output_tokens" => Some(Total::OutputTokens),
        _ => None,
    }
}

pub(crate) fn json(out: &mut Out, by: By, counts: &Breakdown) {
    let columns = columns(by);
    let object = |row: &&Tally| {
        let mut object = Value::Object(columns.iter().map(|(name, _, of)| ((*name).into(), of(row))).collect());
        // JSON has a cost in the same shape everywhere.
        if let Some(fields) = object.as_object_mut().filter(|_| by != By::Tool) {
            fields.retain(|name, _| name != "cost_usd" && name != "unpriced");
            fields.insert("cost".into(), json!(row.cost));
        }
        object
    };
    let mut document = json!(counts.shortfalls());
    if by != By::Tool {
        document["cost"] = json!(counts.total().cost);
    }
    document["by"] = json!(by);
    document["rows"] = counts.rows().iter().map(object).collect();
    out.json(&document);
}

pub(crate) fn table(out: &mut Out, by: By, counts: &Breakdown) {
    let mut columns: Vec<_> = columns(by).into_iter().filter(|(_, heading, _)| heading.is_some()).collect();
    let names = if matches!(by, By::Session | By::Version) { 2 } else { 1 };
    // A narrow terminal cuts the last columns, so the cost comes first.
    columns[names..].sort_by_key(|(name, ..)| *name != "cost_usd");
    let total = counts.total();
    let lines = |mark: &str| {
        let cells = |row: &Tally| Vec::from_iter(columns.iter().map(|column| cell(by, row, column, mark)));
        let mut lines = vec![headings(columns.iter().filter_map(|(_, heading, _)| *heading))];
        lines.extend(counts.rows().into_iter().map(cells));
        if lines.len() > 2 && (by.is_period() || matches!(by, By::Agent | By::Project)) {
            lines.push([Line::styled(DIM, "total")].into_iter().chain(cells(&total).into_iter().skip(1)).collect());
        }
        lines
    };
    let spelt_out = lines(AT_LEAST);
    let width: usize = (0..columns.len()).filter_map(|at| spelt_out.iter().map(|row| row[at].width() + 2).max()).sum();
    out.table(if width <= out.width() + 2 { spelt_out } else { lines("≥") }, &Vec::from_iter(names..columns.len()));
    lower_bounds(counts.shortfalls()).into_iter().for_each(|bounds| out.note(bounds));
    unpriced(&total.cost).into_iter().for_each(|unpriced| out.note(unpriced));
}

/// `mark` goes before a figure that is a lower bound.
fn cell(by: By, row: &Tally, (name, _, value_of): &Column, mark: &str) -> Line {
    let marked = |figure: String| Line::from(figure.replace(AT_LEAST, mark));
    let value = value_of(row);
    match (value.as_str(), value.as_u64()) {
        _ if *name == "cost_usd" && row.tokens.is_some() => marked(dollars(&row.cost, &row.shortfalls)),
        (Some(path), _) if by == By::Project => Line::styled(BOLD, end_of(path)),
        (Some(text), _) if *name != by.as_str() => Line::from(text).fitted(NAME_WIDTH),
        (Some(text), _) => Line::styled(BOLD, text).fitted(NAME_WIDTH),
        (_, Some(ms)) if *name == "time_ms" => duration(ms).into(),
        (_, Some(count)) => match total_in(name) {
            Some(total) => marked(bounded(&row.shortfalls, total, number(count))),
            None => number(count).into(),
        },
        _ if *name == by.as_str() => Line::styled(DIM, "not recorded"),
        _ => Line::styled(DIM, "-"),
    }
}

/// As much of `path` as fits its column. Projects differ at their ends.
fn end_of(path: &str) -> String {
    let excess = path.chars().count().saturating_sub(NAME_WIDTH);
    if excess == 0 { path.to_owned() } else { "…".chars().chain(path.chars().skip(excess + 1)).collect() }
}

pub(crate) fn csv(out: &mut Out, by: By, rows: &[&Tally]) -> csv::Result<()> {
    let columns = columns(by);
    let mut bytes = Vec::new();
    // The writer quotes every cell that holds its comment character, and some spreadsheets split cells at semicolons.
    let mut writer = csv::WriterBuilder::new().comment(Some(b';')).from_writer(&mut bytes);
    writer.write_record(columns.iter().map(|(name, ..)| name))?;
    for row in rows {
        writer.write_record(columns.iter().map(|(.., of)| csv_cell(&of(row))))?;
    }
    drop(writer);
    out.text(&String::from_utf8_lossy(&bytes));
    Ok(())
}

/// Names come from sessions, and a spreadsheet runs a cell that starts like a formula, whether or not it is quoted.
fn csv_cell(value: &Value) -> String {
    let text = match value {
        Value::String(text) => text,
        Value::Null => return String::new(),
        Value::Array(words) => return words.iter().map(csv_cell).collect::<Vec<_>>().join(" "),
        _ => return value.to_string(),
    };
    // In a spreadsheet that splits cells at semicolons, the text after each semicolon is a cell too.
    let guarded = |part: &str| {
        let first = part.chars().find(|character| !character.is_whitespace() && *character != '"');
        let is_formula = first.is_some_and(|first| "=+-@＝＋－＠".contains(first));
        if is_formula { format!("'{part}") } else { part.to_owned() }
    };
    clean(text, &[]).split(';').map(guarded).collect::<Vec<_>>().join(";")
}
