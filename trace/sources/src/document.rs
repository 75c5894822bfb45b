//! A session that is one JSON document with a list of records. The records are read one by one, so that damage costs
//! only those that it touches.

use std::borrow::Cow;
use std::io::Read;

use rollbook_core::FlawKind;
use rollbook_core::data::Data;
use rollbook_core::error::{Error, IoContext, Result};
use rollbook_core::event::Place;
use rollbook_core::json::{self, Cursor, Object, Raw};

use crate::derived::Derived;
use crate::file::SourceFile;
use crate::lines::{self, MAX_DEPTH, MAX_LINE_BYTES, RawLine};

/// After this many damaged records, the rest of a document is given up.
const MAX_FAULTS: usize = 1000;

/// The whole content of `file`, which may be as long as one line of another format.
pub(crate) fn load(file: &SourceFile) -> Result<Cow<'_, str>> {
    if let Data::Memory(bytes) = &file.stored
        && let Some(text) = json::utf8(bytes).filter(|text| file.is_plain() && text.len() as u64 <= MAX_LINE_BYTES)
    {
        return Ok(text.into());
    }
    let mut bytes = Vec::with_capacity(file.stored_bytes().min(MAX_LINE_BYTES) as usize + 1);
    file.content().and_then(|it| it.take(MAX_LINE_BYTES + 1).read_to_end(&mut bytes)).doing("read", &file.path)?;
    if bytes.len() as u64 > MAX_LINE_BYTES {
        let reason = format!("it is one JSON document of more than the {MAX_LINE_BYTES} bytes that are read");
        return Err(Error::Unsupported { path: file.path.clone(), reason });
    }
    Ok(Cow::Owned(String::from_utf8(bytes).unwrap_or_else(|error| {
        // No JSON has a NUL, so each record with invalid UTF-8 is still found damaged, and no offset moves.
        let chunks = error.as_bytes().utf8_chunks();
        chunks.map(|chunk| chunk.valid().to_owned() + &"\0".repeat(chunk.invalid().len())).collect()
    })))
}

/// The member `key` of the document that `text` is the start of, if that member is whole there.
pub(crate) fn member<'a>(text: &'a [u8], key: &str) -> Option<Raw<'a>> {
    let mut cursor = Cursor::new(text);
    cursor.enter(key)?;
    cursor.value()
}

/// Shows `visit` each record in the member `list` of the document `text`, which is the content of `file`. The objects
/// under `keys` are opened, and faults go to `out`.
pub(crate) fn records<'a>(
    (file, index): (&SourceFile, u32),
    text: &'a str,
    list: &str,
    keys: &[&str],
    out: &mut Derived,
    mut visit: impl FnMut(RawLine<'a>, Object<'a>),
) {
    let mut line = RawLine::whole(index, text.as_bytes());
    let mut cursor = Cursor::new(text.as_bytes());
    if cursor.enter(list).and_then(|()| cursor.take(b'[')).is_none() {
        return out.flaw(FlawKind::Damage, Place::new(index, 1), format!("its list of `{list}` cannot be found"));
    }
    let mut counted_to = 0;
    let mut faults = 0;
    while cursor.take(b']').is_none() {
        let start = text.len() - text[cursor.at..].trim_ascii_start().len();
        line.number += memchr::memchr_iter(b'\n', &text.as_bytes()[counted_to..start]).count() as u64;
        counted_to = start;
        if let Some((record, len)) = record_at(&text[start..], keys) {
            visit(line, record);
            cursor.at = start + len;
            cursor.take(b',');
            continue;
        }
        faults += 1;
        let next = next_record(text, start).filter(|_| faults < MAX_FAULTS);
        let (kind, message) = match next {
            Some(_) => (FlawKind::Damage, "the record that starts here is not valid JSON, and is lost"),
            None if is_cut_short(&text[start..]) => (FlawKind::TornTail, "the document stops before its end"),
            None => (FlawKind::Damage, "the document is not valid JSON from this record on"),
        };
        out.flaw(kind, Place::new(index, line.number), message.into());
        let Some(next) = next else { break };
        cursor.at = next;
    }
    lines::report_unpack_error(file, Place::new(index, line.number), out);
}

fn record_at<'a>(text: &'a str, keys: &[&str]) -> Option<(Object<'a>, usize)> {
    let (record, len) = Object::leading(text, keys)?;
    // Only a record with that many brackets can nest so deeply, and counting them is far quicker.
    let bytes = &text.as_bytes()[..len];
    let may_be_deep = len > 2 * MAX_DEPTH && memchr::memchr2_iter(b'[', b'{', bytes).nth(MAX_DEPTH).is_some();
    (!(may_be_deep && json::nests_deeper_than(bytes, MAX_DEPTH))).then_some((record, len))
}

/// Where the record after the damaged one at `start` begins: on the next line that starts as its line does.
fn next_record(text: &str, start: usize) -> Option<usize> {
    let indent = &text[text[..start].rfind('\n')?..start];
    let opening = indent.trim_ascii().is_empty().then(|| format!("{indent}{{"))?;
    text[start..].find(&opening).map(|at| start + at)
}

fn is_cut_short(rest: &str) -> bool {
    let mut values = serde_json::Deserializer::from_str(rest).into_iter::<Raw<'_>>();
    values.next().is_none_or(|value| value.is_err_and(|error| error.is_eof()))
}
