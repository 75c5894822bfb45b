//! The oldest rollouts: one JSON document, `{"session": {..}, "items": [..]}`.

use std::io::Read;

use rollbook_core::error::{IoContext, Result};
use rollbook_core::event::Place;
use rollbook_core::json::{self, Cursor, Object, Raw};
use rollbook_core::{FlawKind, Payload};

use super::line::{self, Body, ITEM, Line, Purpose};
use crate::derived::{At, Derived};
use crate::file::SourceFile;
use crate::lines::{InMemory, MAX_LINE_BYTES, ToPayload};

/// `session`, with the instructions in it, ends within this many bytes.
const SESSION_BYTES: u64 = 1 << 20;

/// The `session` of `file`, if it is such a document.
pub(super) fn session(file: &SourceFile) -> Result<Option<Vec<u8>>> {
    let mut content = file.content().doing("read", &file.path)?;
    let starts_with_session = content.fill_buf().is_ok_and(|start| {
        let mut cursor = Cursor::new(start);
        cursor.take(b'{').and_then(|()| cursor.value()).is_some_and(|key| key.get() == "\"session\"")
    });
    let mut start = Vec::new();
    if !starts_with_session || content.take(SESSION_BYTES).read_to_end(&mut start).is_err() {
        return Ok(None);
    }
    let mut session = Cursor::new(&start);
    let mut items = Cursor::new(&start);
    let session = session.enter("session").and_then(|()| session.value());
    let is_named = |session: Object<'_>| session.str("id").is_some() && session.str("timestamp").is_some();
    let session =
        session.filter(|session| Object::of(*session).is_some_and(is_named) && items.enter("items").is_some());
    Ok(session.map(|session| session.get().into()))
}

/// Its items, as the lines of a bare rollout.
pub(super) fn read(file: &SourceFile, index: u32, out: &mut Derived) -> Result<Vec<Line>> {
    let mut text = Vec::new();
    file.content().and_then(|content| content.take(MAX_LINE_BYTES).read_to_end(&mut text)).doing("read", &file.path)?;
    let mut counted = 0;
    let mut number = 1;
    let mut place = |offset: usize| {
        number += memchr::memchr_iter(b'\n', &text[counted..offset]).count() as u64;
        counted = offset;
        Place::new(index, number)
    };
    let line = |place, body| Line { at: At { place, time: None }, ordinal: None, is_own: true, body };

    let mut cursor = Cursor::new(&text);
    let session = cursor.enter("session").and_then(|()| Object::of(cursor.value()?)).unwrap_or_default();
    let instructions = session.string("instructions").filter(|text| !text.is_empty()).map(Payload::new);
    let mut lines = vec![line(place(0), Body::Meta { cwd: None, provider: None, instructions })];
    let mut cursor = Cursor::new(&text);
    cursor.enter("items").and_then(|()| cursor.take(b'['));
    let mut answered = false;
    while let Some(value) = cursor.value() {
        let place = place(json::offset_in(&text, value));
        let item = Object::of(value).and_then(|item| line::item(InMemory, &item, InMemory.payload(value, ITEM)));
        if let Some(item) = item {
            // Nothing marks the end of a response here, but the outputs for one all come after it.
            let is_output = matches!(item.purpose, Purpose::Output(_));
            lines.extend((std::mem::replace(&mut answered, is_output) && !is_output).then(|| line(place, Body::State)));
            lines.push(line(place, Body::Item(item.into())));
        }
        cursor.take(b',');
    }
    if cursor.take(b']').is_none() {
        let rest = serde_json::from_slice::<Raw<'_>>(&text[cursor.at..]);
        let place = place(text.len() - text[cursor.at..].trim_ascii_start().len());
        let (kind, message) = match rest.is_err_and(|error| error.is_eof()) {
            _ if text.len() as u64 == MAX_LINE_BYTES => {
                (FlawKind::Damage, "the document is too long to read past here")
            }
            true => (FlawKind::TornTail, "the document stops inside its items"),
            false => (FlawKind::Damage, "the item here is not valid JSON; it and those after it are lost"),
        };
        out.flaw(kind, place, message.into());
    }
    Ok(lines)
}
