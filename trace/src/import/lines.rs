//! JSON Lines as they are really found: with CRLF, a BOM, blank lines, records glued together, and torn ones.

use std::io::{self, BufRead, Read};

use serde_json::value::RawValue;

use crate::FlawKind;
use crate::json::{self, Object};
use crate::payload::{Payload, Span, View};

/// A longer line is reported and skipped, without being held in memory.
pub(super) const MAX_LINE_BYTES: u64 = 512 << 20;
/// How many places on a damaged line are tried as the start of a whole record.
const RESCUE_ATTEMPTS: usize = 16;

/// One line of a file, which its JSON values borrow from.
#[derive(Clone, Copy)]
pub(super) struct RawLine<'a> {
    pub(super) file: u32,
    pub(super) number: u64,
    offset: u64,
    bytes: &'a [u8],
}

impl RawLine<'_> {
    /// A payload that leaves `value`, which is on this line, in the file.
    pub(super) fn span(&self, value: &RawValue, view: View) -> Payload {
        let offset = self.offset + json::offset_in(self.bytes, value) as u64;
        Payload::at(Span { file: self.file, offset, len: value.get().len() as u64, view })
    }
}

/// What a line gave.
pub(super) enum Found<'a> {
    Record(Object<'a>),
    Flaw(FlawKind, String),
}

/// Shows `visit` every record and every fault of `input`, until it returns `false`.
pub(super) fn each(
    mut input: impl BufRead,
    file: u32,
    mut visit: impl for<'a> FnMut(RawLine<'a>, Found<'a>) -> bool,
) -> io::Result<()> {
    let (mut buffer, mut offset) = (Vec::new(), 0);
    for number in 1.. {
        buffer.clear();
        let mut len = input.by_ref().take(MAX_LINE_BYTES).read_until(b'\n', &mut buffer)? as u64;
        if len == 0 {
            break;
        }
        let line = RawLine { file, number, offset, bytes: &buffer };
        let found = if len == MAX_LINE_BYTES && !buffer.ends_with(b"\n") {
            len += input.skip_until(b'\n')? as u64;
            vec![Found::Flaw(
                FlawKind::Damage,
                format!("the line has {len} bytes, more than the {MAX_LINE_BYTES} that are read"),
            )]
        } else {
            parse(buffer.strip_prefix("\u{feff}".as_bytes()).unwrap_or(&buffer))
        };
        if !found.into_iter().all(|found| visit(line, found)) {
            break;
        }
        offset += len;
    }
    Ok(())
}

fn parse(line: &[u8]) -> Vec<Found<'_>> {
    let mut found = Vec::with_capacity(1);
    let mut records = serde_json::Deserializer::from_slice(line).into_iter::<Object<'_>>();
    let error = loop {
        match records.next() {
            None if found.len() > 1 => {
                found.push(Found::Flaw(
                    FlawKind::Damage,
                    format!("{} records share one line; all were read", found.len()),
                ));
                return found;
            }
            None => return found,
            Some(Ok(record)) => found.push(Found::Record(record)),
            Some(Err(error)) => break error,
        }
    };
    if error.is_eof() && !line.ends_with(b"\n") {
        found.push(Found::Flaw(FlawKind::TornTail, "the last line stops inside a record".into()));
        return found;
    }
    // A writer that died in mid-record, or a run of NULs, is often followed on the same line by a whole record.
    let rest = &line[records.byte_offset()..];
    let rescued = memchr::memmem::find_iter(rest, b"{\"")
        .skip_while(|at| *at == 0)
        .take(RESCUE_ATTEMPTS)
        .find_map(|at| Object::parse(&rest[at..]));
    let cause = match error.classify() {
        _ if rest.contains(&0) => "it holds NUL bytes".into(),
        _ if std::str::from_utf8(rest).is_err() => "it is not valid UTF-8".into(),
        serde_json::error::Category::Data => "it is not a JSON object".into(),
        _ if error.is_eof() || error.line() > 1 || error.column() == 0 => "it stops inside a record".into(),
        _ => format!("its JSON breaks at column {}", error.column()),
    };
    let cost = if rescued.is_some() { "the whole record after the damage was read" } else { "the record is lost" };
    found.push(Found::Flaw(FlawKind::Damage, format!("the line cannot be read: {cause}; {cost}")));
    found.extend(rescued.map(Found::Record));
    found
}
