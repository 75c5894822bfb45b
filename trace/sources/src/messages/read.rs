//! Deriving the events of one list of messages, or of one row.

use std::borrow::Cow;
use std::sync::Arc;

use rollbook_core::builder::SessionStart;
use rollbook_core::error::{Error, Result};
use rollbook_core::event::{Gap, Place};
use rollbook_core::json::{self, Object, Raw};
use rollbook_core::{FlawKind, Payload};

use super::NAME;
use super::row::{Lists, is_row, unquoted};
use crate::conversation::{self, Content, Steps, is_message};
use crate::dataset::{Document, Splitter, checked};
use crate::derived::{At, Derived};
use crate::file::SourceFile;
use crate::task::{Task, column, spelling};
use crate::transcript::{self, Body};
use crate::{lines, mini_swe};

pub(super) fn read(id: &str, files: &[Arc<SourceFile>], out: &mut Derived) -> Result<()> {
    let Some(file) = files.first() else { return Ok(()) };
    let document = Document::load(file)?;
    let lists;
    let row = document.root().filter(|root| !is_message(root) || is_row(root));
    let texts = match &row {
        Some(row) => {
            let invalid =
                |reason| Error::Invalid { path: file.path.clone(), line: 1, reason: format!("the row {reason}") };
            lists = Lists::of("", Some(row)).map_err(invalid)?;
            lists.elements().map(unquoted).collect()
        }
        None => records(&document, out),
    };
    lines::report_unpack_error(file, Place::new(0, 1), out);
    let mut messages = Vec::new();
    for text in &texts {
        let at = document.at(text);
        match Object::parse(text.as_bytes()) {
            Some(message) => messages.push((at, text.as_ref(), message)),
            None => out.flaw(FlawKind::Damage, at.place, "a message is not a JSON object, and is lost".into()),
        }
    }
    let row = row.unwrap_or_default();
    if mini_swe::wrote(&row, &messages) {
        mini_swe::write_events(id, &row, &messages, out);
    } else {
        write_events(id, &row, &messages, out);
    }
    Ok(())
}

/// The messages of a file that has nothing else. Faults go to `out`.
fn records<'a>(document: &'a Document<'_>, out: &mut Derived) -> Vec<Cow<'a, str>> {
    let mut splitter = Splitter::new(document.text.as_bytes());
    let mut records = Vec::new();
    splitter.take(b'[');
    while !splitter.take(b']') {
        let Some((piece, bytes)) = splitter.value() else { break };
        let Err(reason) = checked(bytes) else {
            records
                .extend(document.text.get(piece.offset as usize..(piece.offset + piece.len) as usize).map(Cow::from));
            continue;
        };
        splitter.skip_damage(&is_message);
        let is_torn = splitter.peek().is_none() && !document.text.ends_with('\n');
        let kind = if is_torn { FlawKind::TornTail } else { FlawKind::Damage };
        out.flaw(kind, Place::new(0, piece.line), format!("the message that starts here {reason}, and is lost"));
    }
    records
}

fn write_events(id: &str, row: &Object<'_>, messages: &[(At, &str, Object<'_>)], out: &mut Derived) {
    let mut steps = Steps::default();
    steps.settings.model = ["model", "model_name"].iter().find_map(|name| row.string(spelling(row, name)?));
    steps.settings.tools = ["tools", "functions"].iter().find_map(|name| tools(column(row, name)?));
    let system = ["system", "system_prompt"].iter().find_map(|name| column(row, name));
    steps.settings.instructions = system.map(|it| Payload::new(Content::of(it).text())).filter(|it| !it.is_empty());
    messages.iter().for_each(|(at, text, message)| steps.add(*at, text, message));
    // A row's counts may be of all its requests or only of the last, so they are taken as a lower bound.
    if !steps.list.iter().any(|step| matches!(&step.body, Body::Reply(reply) if reply.response.usage.is_some()))
        && let Some(last) = steps.latest_reply()
    {
        last.response.usage = conversation::usage(&row.object("usage"));
    }
    let threads = vec![steps.finish(At::default())];
    let mut gaps = conversation::gaps(&threads);
    gaps.push(Gap::TurnEnds);
    out.task = Task::of_row(row).if_any();
    transcript::write_events(SessionStart::new(id, NAME, gaps), threads, out);
}

/// The list of tools that `value` is or spells.
fn tools(value: Raw<'_>) -> Option<Payload> {
    let text = unquoted(value);
    Raw::parse(text.as_bytes()).filter(|_| text.starts_with('[')).map(|_| Payload::new(json::compact(text.as_bytes())))
}
