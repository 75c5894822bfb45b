//! The table `findings`, which has what `check` finds, and what could not be read.

use std::path::Path;

use rollbook_trace::{CallId, Digest, Finding, Severity};

use super::column::Cells;
use super::id::id_from;
use super::work::Work;

/// A file, or a row of one, that could not be read.
pub struct UnreadableFile<'a> {
    pub path: &'a Path,
    /// Its path below the folder that was given, and its place among that file's errors, from 1. They make its id.
    pub name: &'a Path,
    pub number: u64,
    pub line: Option<u64>,
    pub reason: &'a str,
}

#[derive(Clone, Copy)]
pub(super) enum Row<'a> {
    /// With its place among the session's findings for its rule, from 1.
    Finding(&'a Work<'a>, &'a Finding<String>, u64),
    Unreadable(&'a UnreadableFile<'a>),
}

/// Gives one row's cells. Without a row, it gives only the columns.
pub(super) fn cells(out: &mut Cells<'_>, row: Option<Row<'_>>) {
    let (work, finding) =
        if let Some(Row::Finding(work, finding, _)) = row { Some((work, finding)) } else { None }.unzip();
    let unreadable = if let Some(Row::Unreadable(file)) = row { Some(file) } else { None };
    let event = finding.and_then(|finding| finding.event);
    let file = finding.map(|it| it.file.as_path()).or(unreadable.map(|it| it.path));
    let call = work.zip(event).filter(|(work, seq)| work.own.calls.contains_key(&CallId(*seq)));

    out.id("finding_id", row.map(id));
    out.id("session_id", work.map(|work| work.id.clone()));
    out.id("call_id", call.map(|(work, seq)| work.id_of(seq)));
    out.count("event", event.map(|seq| seq.0));
    out.word("rule", Some(finding.map_or("unreadable", |it| it.rule.as_str())));
    out.word("severity", Some(finding.map_or(Severity::Error, |it| it.severity).as_str()));
    out.label("file", file.map(Path::to_string_lossy).as_deref());
    out.count("line", finding.and_then(|it| it.line).or(unreadable.and_then(|it| it.line)));
    out.message("message", finding.map(|it| it.message.as_str()).or(unreadable.map(|it| it.reason)));
    out.word("on_resume", finding.and_then(|it| it.on_resume).map(|it| it.as_str()));
    out.boolean("repairable", Some(finding.is_some_and(|it| it.repairable)));
    out.float("cost_usd", finding.and_then(|it| it.cost.as_ref()?.whole_usd()));
}

fn id(row: Row<'_>) -> String {
    match row {
        Row::Finding(work, finding, number) => format!("{}:{}:{number}", work.id, finding.rule),
        Row::Unreadable(file) => {
            format!("{}:unreadable:{}", id_from(Digest::of(file.name.as_os_str().as_encoded_bytes())), file.number)
        }
    }
}
