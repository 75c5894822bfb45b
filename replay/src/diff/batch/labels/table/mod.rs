//! Labels as a table: its delimiter, and which of its rows are a title, the header and the labels.

mod columns;

use self::columns::Columns;
use super::{Row, words};

/// Where two read equally well, the later one counts, since a comma may also be a decimal mark.
const DELIMITERS: [u8; 4] = *b",|;\t";
/// A row that is added after the last. No text file holds it, and a quote that is never closed swallows it.
const END_MARK: &str = "\0";

/// One row of the table that is not empty.
#[derive(Clone)]
pub(super) struct Record {
    pub(super) line: usize,
    /// The cells, trimmed, up to the last that is not empty.
    pub(super) cells: Vec<String>,
}

impl Record {
    pub(super) fn cell(&self, column: usize) -> &str {
        self.cells.get(column).map_or("", String::as_str)
    }

    fn has(&self, rank: fn(&str) -> Option<usize>) -> bool {
        self.cells.iter().any(|cell| rank(cell).is_some())
    }

    fn is_wide(&self) -> bool {
        self.cells.iter().filter(|cell| !cell.is_empty()).count() > 1
    }

    /// Whether it has a verdict and something else. `task,passed` has not, since `passed` is a heading there.
    fn is_label(&self) -> bool {
        let is_heading = |cell: &str| words::verdict_rank(cell).is_some() || words::is_failure_heading(cell);
        let is_verdict =
            |cell: &String| words::verdict(cell).is_some() && !(is_heading(cell) && self.has(words::name_rank));
        self.is_wide() && self.cells.iter().any(is_verdict)
    }
}

/// The rows that should be labels, and those before them.
pub(super) fn rows(text: &str) -> Result<(Vec<Row>, Vec<Row>), String> {
    let readings = DELIMITERS.map(|delimiter| records(text, delimiter));
    let fit = |records: &Vec<Record>| {
        (records.iter().filter(|it| it.is_label()).count(), records.iter().filter(|it| it.is_wide()).count())
    };
    let mut records = readings.into_iter().max_by_key(fit).unwrap_or_default();
    if let Some(last) = records.pop().filter(|last| last.cells != [END_MARK]) {
        return Err(format!("line {}: a quote is never closed", last.line));
    }
    let first_label = records.iter().position(Record::is_label).unwrap_or(records.len());
    let header_at = find_header(&records[..first_label]);
    let (before, body) = records.split_at(header_at.map_or(first_label, |at| at + 1));
    let header = header_at.map(|at| &records[at]);
    // Files that were joined have their header more than once.
    let body: Vec<_> = body.iter().filter(|it| header.is_none_or(|header| header.cells != it.cells)).collect();
    if body.is_empty() {
        let problem = |it: &Record| format!("line {}: write `NAME,pass` or `NAME,fail`", it.line);
        return Err(records.last().filter(|_| header.is_none()).map_or("it has no labels".into(), problem));
    }
    let Columns { name, verdict } = Columns::choose(header, &body)?;
    if let Some(long) =
        body.iter().find(|it| header.is_some_and(|header| it.cells.len() > header.cells.len().max(verdict + 1)))
    {
        return Err(format!(
            "line {}: it has more cells than the header; quote a cell that holds the delimiter",
            long.line
        ));
    }
    let row = |it: &Record| Row { line: it.line, name: it.cell(name).into(), word: it.cell(verdict).into() };
    let passed_over =
        before.iter().map(row).filter(|row| !row.name.is_empty() && words::name_rank(&row.name).is_none());
    Ok((body.into_iter().map(row).collect(), passed_over.collect()))
}

/// The header among the rows before the first label: the first with both kinds of heading, or else the last with
/// either, or else the last if it has more cells than a name and a verdict need.
fn find_header(rows: &[Record]) -> Option<usize> {
    let has_either = |it: &Record| it.has(words::name_rank) || it.has(words::verdict_rank);
    let with_both = rows.iter().position(|it| it.has(words::name_rank) && it.has(words::verdict_rank));
    let with_either = || rows.iter().rposition(|it| it.cells.len() > 1 && has_either(it));
    with_both.or_else(with_either).or_else(|| rows.last().filter(|it| it.cells.len() > 2).map(|_| rows.len() - 1))
}

fn records(text: &str, delimiter: u8) -> Vec<Record> {
    // A `#` that is a cell of its own heads a column of row numbers, and starts no comment.
    let heading = format!("\n#{}", char::from(delimiter));
    let text = format!("\n{text}\n{END_MARK}").replace(&heading, &heading.replace('#', "\"#\""));
    let mut reader = csv::ReaderBuilder::new();
    reader.delimiter(delimiter).has_headers(false).flexible(true).comment(Some(b'#'));
    let record = |record: csv::StringRecord| {
        // A record's position is before the empty lines and comments that the reader passed over.
        let position = record.position()?;
        let lines = text.get(position.byte() as usize..)?.lines();
        let skipped = lines.take_while(|line| line.is_empty() || line.starts_with('#')).count();
        let mut cells: Vec<_> = record.iter().map(cell_text).collect();
        cells.truncate(cells.iter().rposition(|cell| !cell.is_empty())? + 1);
        Some(Record { line: position.line() as usize + skipped - 1, cells })
    };
    // Reading fails only on bytes that are not UTF-8, or on rows of unequal length, which are allowed.
    reader.from_reader(text.as_bytes()).into_records().flatten().filter_map(record).collect()
}

/// A cell without the space around it. The reader leaves the quotes on a cell that starts with a space.
fn cell_text(cell: &str) -> String {
    let unquoted = cell.trim().strip_prefix('"').and_then(|rest| rest.strip_suffix('"'));
    unquoted.filter(|_| cell.starts_with(' ')).unwrap_or(cell).trim().to_owned()
}
