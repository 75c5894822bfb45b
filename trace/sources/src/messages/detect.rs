//! Recognising lists of messages, and making a session of each row of a dataset.

use std::io::Read;
use std::sync::Arc;

use rollbook_core::error::{IoContext, Result};
use rollbook_core::json::{self, Object};

use super::row::{Lists, SEARCHED_RECORDS, is_conversation, is_row};
use super::{AGENT, parquet};
use crate::conversation::{is_message, speaker};
use crate::copies::SkippedCopies;
use crate::dataset::{self, ContentIds, Faults, Piece, Splitter, Text, checked};
use crate::detect::{Candidate, Detect, SessionFiles};
use crate::file::SourceFile;
use crate::lines::{MAX_LINE_BYTES, mentions};
use crate::task::{OtherScale, Task};
use crate::unsupported::starts_as_json;

/// A message has one of these, also where it is inside a string.
const SIGNS: [&str; 4] = ["\"role\"", "\"role\\\"", "\"from\"", "\"from\\\""];
/// How much of a file is searched for a sign.
const SEARCHED_BYTES: u64 = 1 << 20;

/// The members in which one document may list its rows.
const ROW_LISTS: [&str; 9] =
    ["simulations", "rows", "data", "results", "trajectories", "runs", "samples", "episodes", "examples"];

/// Where the sessions are in a file.
pub(super) enum Shape {
    /// Its records are the messages of one session.
    Messages,
    /// Each of its values is a row or a list, as in JSON Lines.
    Values,
    /// Each element of its array is.
    Array,
    /// Each element of this member is.
    Member(String),
    Parquet,
}

impl Detect for Shape {
    fn recognise(file: &SourceFile, start: &[u8]) -> Result<Option<Self>> {
        if start.starts_with(parquet::MAGIC) {
            return Ok(parquet::has_conversations(file)?.then_some(Self::Parquet));
        }
        // A row that was taken from a dataset is a session, even if the model never answered in it.
        if file.stem().strip_prefix("row-").is_some_and(|number| number.parse::<u64>().is_ok())
            && Splitter::new(dataset::stream(file)?).value().is_some_and(|(_, row)| task_of(row).is_ok())
        {
            return Ok(Some(Self::Values));
        }
        let may_be_json = starts_as_json(start) || file.plain_name().ends_with(".jsonl");
        let has_sign = SIGNS.iter().any(|sign| mentions(start, sign));
        if !may_be_json || !(has_sign || dataset::has_any_word(file, &SIGNS, SEARCHED_BYTES)?) {
            return Ok(None);
        }
        shape_of(file)
    }

    fn group(candidates: Vec<Candidate<Self>>, skipped: &mut SkippedCopies) -> Vec<SessionFiles> {
        let mut ids = ContentIds::default();
        let mut sessions = Vec::new();
        for Candidate { file, head, .. } in candidates {
            let listed = list_sessions(&file, &head, &mut ids, &mut Faults::new(&file, &mut skipped.0));
            sessions.extend(listed.map_err(|error| skipped.0.push(error)).unwrap_or_default());
        }
        sessions
    }
}

fn shape_of(file: &SourceFile) -> Result<Option<Shape>> {
    let mut splitter = Splitter::new(dataset::stream(file)?);
    if splitter.take(b'[') {
        return Ok(match first_records(&mut splitter) {
            // In JSON Lines, each line may be a list.
            Some(Records::Messages) if is_followed(file)? => Some(Shape::Values),
            Some(Records::Messages) => Some(Shape::Messages),
            Some(Records::Rows) => Some(Shape::Array),
            None => None,
        });
    }
    // A document that lists rows may be far too long to hold, so it is taken apart first.
    splitter.take(b'{');
    while let Some(key) = splitter.key() {
        if !(ROW_LISTS.contains(&key.as_str()) && splitter.take(b'[')) {
            splitter.value();
        } else if first_records(&mut splitter) == Some(Records::Rows) {
            return Ok(Some(Shape::Member(key)));
        }
    }
    let mut splitter = Splitter::new(dataset::stream(file)?);
    if splitter.value().is_some_and(|(_, first)| is_request(first)) && splitter.peek().is_none() {
        return Ok(None);
    }
    Ok(first_records(&mut Splitter::new(dataset::stream(file)?)).map(|records| match records {
        Records::Messages => Shape::Messages,
        Records::Rows => Shape::Values,
    }))
}

/// Whether the list that `file` starts with is on one line, and another list follows.
fn is_followed(file: &SourceFile) -> Result<bool> {
    let mut splitter = Splitter::new(dataset::stream(file)?);
    Ok(splitter.value().is_some_and(|(_, list)| !list.contains(&b'\n')) && splitter.take(b'['))
}

#[derive(PartialEq)]
enum Records {
    Messages,
    Rows,
}

/// What the next records are, if the model has answered in one of them. A list of prompts holds no session.
fn first_records(splitter: &mut Splitter<'_>) -> Option<Records> {
    for _ in 0..SEARCHED_RECORDS {
        if splitter.take(b']') {
            return None;
        }
        let (_, bytes) = splitter.value()?;
        // The messages inside a damaged row must not be taken for the file's records.
        let is_next = if starts_as_message(bytes) { is_message } else { is_row };
        let Ok(text) = checked(bytes) else {
            splitter.skip_damage(&is_next);
            continue;
        };
        if is_conversation(&text) {
            return Some(Records::Rows);
        }
        if Object::parse(text.as_bytes())
            .is_some_and(|it| is_message(&it) && speaker(&it).is_some_and(|it| it.is_model()))
        {
            return Some(Records::Messages);
        }
    }
    None
}

fn starts_as_message(record: &[u8]) -> bool {
    let mut cursor = json::Cursor::new(record);
    let key = cursor.take(b'{').and_then(|()| json::string(cursor.value()?));
    key.is_some_and(|key| ["role", "content", "from"].contains(&&*key))
}

/// Whether `document` is the body of one request to a model, whose answer is not there.
fn is_request(document: &[u8]) -> bool {
    let Some(members) = Object::parse(document).filter(|it| it.get("model").is_some()) else { return false };
    let is_unanswered = Lists::of("", Some(&members)).is_ok_and(|lists| lists.are_replies().last() == Some(false));
    is_unanswered && Task::of_row(&members).if_any().is_none()
}

/// The task of the session in `row`, or else why it holds none.
fn task_of(row: &[u8]) -> Result<Task, String> {
    let Some(columns) = Object::parse(row) else {
        let text = checked(row)?;
        // It had numbers that only Python writes.
        return if text.starts_with('{') {
            task_of(text.as_bytes())
        } else {
            Lists::of(&text, None).map(|_| Task::default())
        };
    };
    Lists::of("", Some(&columns))?;
    Ok(Task::of_row(&columns))
}

fn list_sessions(
    file: &Arc<SourceFile>,
    shape: &Shape,
    ids: &mut ContentIds,
    faults: &mut Faults<'_>,
) -> Result<Vec<SessionFiles>> {
    let text = match shape {
        Shape::Messages => {
            let mut content = Vec::new();
            // What keeps it from being read is reported when it is read.
            let _ = dataset::stream(file)?.take(MAX_LINE_BYTES).read_to_end(&mut content);
            return Ok(vec![(ids.next(json::without_bom(&content)), vec![file.clone()])]);
        }
        Shape::Parquet => parquet::as_json_lines(file, faults)?,
        _ => Text::of(file, faults)?,
    };
    let mut splitter = text.splitter().doing("read", &file.path)?;
    let is_in_list = enter(&mut splitter, shape);
    let mut sessions = Vec::new();
    let mut number = 0;
    let mut has_other_scale = false;
    while !(is_in_list && splitter.take(b']')) {
        let Some((piece, row)) = splitter.value() else {
            if is_in_list && faults.is_empty() {
                faults.add(splitter.line(), format!("the file stops after row {number}, before the end of its list"));
            }
            break;
        };
        // A Parquet row that could not be decoded is an empty line.
        number = if matches!(shape, Shape::Parquet) { piece.line } else { number + 1 };
        match task_of(row) {
            Ok(task) => {
                has_other_scale |= task.shows_other_scale();
                sessions.push((ids.next(row), vec![row_file(file, &text, number, piece)]));
            }
            Err(reason) => {
                faults.add(piece.line, format!("row {number} {reason}, and was not read"));
                splitter.skip_damage(&is_row);
            }
        }
    }
    if matches!(shape, Shape::Array) && splitter.peek().is_some() {
        faults.add(splitter.line(), "what follows the end of the list was not read".into());
    }
    faults.stopped_by(splitter.error.take());
    if has_other_scale {
        sessions.iter().flat_map(|(_, files)| files).for_each(|row| row.remember(OtherScale));
    }
    if let ([(_, files)], Shape::Values, true) = (sessions.as_mut_slice(), shape, faults.is_empty()) {
        *files = vec![file.clone()];
    }
    Ok(sessions)
}

/// Moves to the first row, and says whether that is in a list.
fn enter(splitter: &mut Splitter<'_>, shape: &Shape) -> bool {
    if let Shape::Member(list) = shape {
        splitter.take(b'{');
        while splitter.key().is_some_and(|key| key != *list) {
            splitter.value();
        }
    }
    matches!(shape, Shape::Array | Shape::Member(_)) && splitter.take(b'[')
}

fn row_file(file: &SourceFile, text: &Arc<Text>, number: u64, piece: Piece) -> Arc<SourceFile> {
    let text = text.clone();
    file.part(&AGENT, format!("row-{number}.json"), piece.len, move || text.read(piece))
}
