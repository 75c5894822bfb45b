//! The rows of `stats --by`, as a table, as JSON and as CSV.

use rollbook_report::text::summary::{bounded, lower_bounds};
use rollbook_report::text::{BOLD, DIM, Line, clean, duration, number};
use rollbook_trace::{Breakdown, By, Tally, Total};
use serde_json::{Value, json};

use super::Out;
use super::headings;

/// A longer name is cut in a table, so that the numbers stay in view.
const NAME_WIDTH: usize = 36;

/// A column's name in JSON and CSV, its heading in a table if it is shown there, and its value.
type Column = (&'static str, Option<&'static str>, fn(&Tally) -> Value);

fn columns(by: By) -> Vec<Column> {
    let agent: Column = ("agent", Some("AGENT"), |row| json!(row.agent));
    let sessions: Column = ("sessions", Some("SESSIONS"), |row| json!(row.sessions));
    let turns: [Column; 2] = [
        ("turns", Some("TURNS"), |row| json!(row.turns)),
        ("failed_turns", Some("FAILED"), |row| json!(row.failed_turns)),
    ];
    let requests: [Column; 2] = [
        ("inferences", Some("REQUESTS"), |row| json!(row.inferences)),
        ("failed_inferences", (by == By::Model).then_some("FAILED"), |row| json!(row.failed_inferences)),
    ];
    let calls: [Column; 3] = [
        ("tool_calls", Some("CALLS"), |row| json!(row.tool_calls)),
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
    let time: Column = ("time_ms", Some("TIME"), |row| json!(row.time_ms));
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
        _ => [&[name("NAME"), sessions][..], &requests, &calls, &tokens, &[time, bound]].concat(),
    };
    [&counts[..], &shortfalls].concat()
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
    let object = |row: &&Tally| Value::Object(columns.iter().map(|(name, _, of)| ((*name).into(), of(row))).collect());
    let mut document = json!(counts.shortfalls());
    document["by"] = json!(by);
    document["rows"] = counts.rows().iter().map(object).collect();
    out.json(&document);
}

pub(crate) fn table(out: &mut Out, by: By, counts: &Breakdown) {
    let rows = counts.rows();
    let columns: Vec<_> = columns(by).into_iter().filter(|(_, heading, _)| heading.is_some()).collect();
    let cell = |row: &Tally, name: &str, value: Value| match (value.as_str(), value.as_u64()) {
        (Some(text), _) if name == "agent" => Line::from(text).fitted(NAME_WIDTH),
        (Some(text), _) => Line::styled(BOLD, text).fitted(NAME_WIDTH),
        (_, Some(ms)) if name == "time_ms" => duration(ms).into(),
        (_, Some(count)) => match total_in(name) {
            Some(total) => bounded(&row.shortfalls, total, number(count)).into(),
            None => number(count).into(),
        },
        _ if name == by.as_str() => Line::styled(DIM, "not recorded"),
        _ => Line::styled(DIM, "-"),
    };
    let mut lines = vec![headings(columns.iter().filter_map(|(_, heading, _)| *heading))];
    lines.extend(rows.iter().map(|row| columns.iter().map(|(name, _, of)| cell(row, name, of(row))).collect()));
    let names = if matches!(by, By::Session | By::Version) { 2 } else { 1 };
    out.table(lines, &Vec::from_iter(names..columns.len()));
    lower_bounds(counts.shortfalls()).into_iter().for_each(|bounds| out.note(bounds));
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
