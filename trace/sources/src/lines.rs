//! JSON Lines as they are really found: with CRLF, a BOM, blank lines, records glued together, and torn ones.

use std::io::{self, BufRead, Read};

use rollbook_core::error::{IoContext, Result};
use rollbook_core::event::Place;
use rollbook_core::json::{self, Object, Raw};
use rollbook_core::payload::{Payload, Span, View};
use rollbook_core::{FlawKind, Timestamp};

use crate::derived::{At, Derived};
use crate::file::SourceFile;

/// A longer line is reported and skipped, without being held in memory.
pub(crate) const MAX_LINE_BYTES: u64 = 512 << 20;
/// A record whose lists and objects nest deeper is reported and skipped.
pub(crate) const MAX_DEPTH: usize = 1000;
/// A file is recognised by the lines that start within this many bytes.
const SNIFF_BYTES: u64 = 16 << 20;
/// No real record compresses better than this.
const USUAL_RATIO: u64 = 20;
/// How many places on a damaged line are tried as the start of a whole record.
const RESCUE_ATTEMPTS: usize = 16;
/// Each fault is held and reported, so a file with more is refused.
const MAX_FAULTS: u64 = 100_000;
/// Each record costs some hundreds of bytes. No agent's are as short as this on average, so a file is refused that has
/// more than [`MAX_FAULTS`] such records.
const MIN_RECORD_BYTES: u64 = 32;

/// One line of a file, which its JSON values borrow from.
#[derive(Clone, Copy)]
pub(crate) struct RawLine<'a> {
    pub(crate) file: u32,
    pub(crate) number: u64,
    offset: u64,
    bytes: &'a [u8],
}

impl<'a> RawLine<'a> {
    /// A file that is one JSON document.
    pub(crate) fn whole(file: u32, bytes: &'a [u8]) -> Self {
        Self { file, number: 1, offset: 0, bytes }
    }

    /// The place of this line, with the time that its `record` has in `timestamp`.
    pub(crate) fn at(&self, record: &Object<'_>) -> At {
        let time = record.str("timestamp").and_then(|time| Timestamp::parse(&time));
        At { place: Place::new(self.file, self.number), time }
    }

    /// A payload that leaves `value`, which is on this line, in the file.
    pub(crate) fn span(&self, value: Raw<'_>, view: View) -> Payload {
        self.span_of(value.get(), view)
    }

    pub(crate) fn span_of(&self, json: &str, view: View) -> Payload {
        Payload::at(Span { file: self.file, offset: self.offset_of(json), len: json.len() as u64, view })
    }

    pub(crate) fn starts_as_object(&self) -> bool {
        json::without_bom(self.bytes).trim_ascii_start().starts_with(b"{")
    }

    /// Where it lies in its file.
    pub(crate) fn range(&self) -> std::ops::Range<u64> {
        self.offset..self.offset + self.bytes.len() as u64
    }

    /// Where `part`, which was borrowed from this line, starts in the file.
    pub(crate) fn offset_of(&self, part: &str) -> u64 {
        self.offset + (part.as_ptr().addr() - self.bytes.as_ptr().addr()) as u64
    }
}

/// Makes a payload of a JSON value, from wherever that value is.
pub(crate) trait ToPayload: Copy {
    fn payload(self, value: Raw<'_>, view: View) -> Payload;
}

impl ToPayload for RawLine<'_> {
    fn payload(self, value: Raw<'_>, view: View) -> Payload {
        self.span(value, view)
    }
}

/// For a value that is not on a line of a file, so that its payload must hold its content. It takes the views `Text`,
/// `Item` and `Printed`.
#[derive(Clone, Copy)]
pub(crate) struct InMemory;

impl ToPayload for InMemory {
    fn payload(self, value: Raw<'_>, view: View) -> Payload {
        Payload::new(match view {
            View::Item(conversion) | View::Printed(conversion) => conversion.0(value),
            _ => rollbook_core::items::text_of(value),
        })
    }
}

/// A record or a fault on a line.
pub(crate) enum Found<'a> {
    Record(Object<'a>),
    Flaw(FlawKind, String),
}

/// Shows `visit` every record and every fault of `input`, until it returns `false`.
pub(crate) fn each(
    input: impl BufRead,
    file: u32,
    visit: impl for<'a> FnMut(RawLine<'a>, Found<'a>) -> bool,
) -> io::Result<()> {
    read_range(input, file, &[], Start::FIRST, u64::MAX, visit).map(drop)
}

/// Shows `visit` every record of `file`, with the objects under `keys` opened. Faults go to `out`.
pub(crate) fn records(
    file: &SourceFile,
    index: u32,
    keys: &'static [&'static str],
    out: &mut Derived,
    mut visit: impl for<'a> FnMut(RawLine<'a>, Object<'a>, &mut Derived),
) -> Result<()> {
    let mut place = Place::new(index, 1);
    let content = file.content_in_large_reads().doing("read", &file.path)?;
    read_range(content, index, keys, Start::FIRST, u64::MAX, |line, found| {
        place.line = line.number;
        match found {
            Found::Record(record) => visit(line, record, out),
            Found::Flaw(kind, message) => out.flaw(kind, place, message),
        }
        true
    })
    .doing("read", &file.path)?;
    report_unpack_error(file, place, out);
    Ok(())
}

/// Reports at `last_line` that a compressed file could not be unpacked to its end, if it could not.
pub(crate) fn report_unpack_error(file: &SourceFile, last_line: Place, out: &mut Derived) {
    if let Some(error) = file.unpack_error() {
        out.flaw(FlawKind::Damage, last_line, format!("the file cannot be unpacked past this line: {error}"));
    }
}

/// Shows `visit` the first records of `file` with their numbers, until it returns `false`. A line that cannot be read is
/// an empty record, and its fault is left for the full reading.
pub(crate) fn first_records(file: &SourceFile, mut visit: impl FnMut(u64, Object<'_>) -> bool) -> Result<()> {
    let content = file.content_in_small_reads().doing("read", &file.path)?;
    // A long first record is read to its end, but a small compressed file must not unpack to a huge one.
    let max_record_bytes =
        if file.is_plain() { MAX_LINE_BYTES } else { SNIFF_BYTES.max(file.stored_bytes() * USUAL_RATIO) };
    let mut number = 0;
    let _ = read_range(content.take(SNIFF_BYTES + max_record_bytes), 0, &[], Start::FIRST, SNIFF_BYTES, |_, found| {
        number += 1;
        visit(number, if let Found::Record(record) = found { record } else { Object::default() })
    });
    Ok(())
}

/// The first value that `read` finds in one of the first `count` records of `file`.
pub(crate) fn find_in_first<T>(
    file: &SourceFile,
    count: u64,
    read: impl Fn(&Object<'_>) -> Option<T>,
) -> Result<Option<T>> {
    let mut found = None;
    first_records(file, |number, record| {
        found = read(&record);
        found.is_none() && number < count
    })?;
    Ok(found)
}

/// Whether `key`, with its quotes, is in `start`. Inside a string its last quote would be escaped.
pub(crate) fn mentions(start: &[u8], key: &str) -> bool {
    memchr::memmem::find(start, key.as_bytes()).is_some()
}

/// Where a line starts in its file.
#[derive(Clone, Copy)]
pub(crate) struct Start {
    pub(crate) number: u64,
    pub(crate) offset: u64,
    before: Tally,
}

impl Start {
    pub(crate) const FIRST: Self = Self { number: 1, offset: 0, before: Tally { records: 0, faults: 0 } };
}

/// What has been found in a file so far.
#[derive(Clone, Copy)]
struct Tally {
    records: u64,
    faults: u64,
}

impl Tally {
    /// Why a file is refused that has this much in its first `bytes`.
    fn refusal(self, bytes: u64) -> Option<String> {
        if self.faults > MAX_FAULTS {
            return Some(format!("more than {MAX_FAULTS} of its lines are damaged; remove those that are not JSON"));
        }
        (self.records > MAX_FAULTS && bytes < self.records * MIN_RECORD_BYTES).then(|| {
            format!("it has more than {MAX_FAULTS} records of under {MIN_RECORD_BYTES} bytes, which no agent writes")
        })
    }
}

/// Like [`each`], for an `input` that is at `start`, and only for the lines that start before the offset `end`. The
/// objects under `keys` are opened.
///
/// Returns the line that it stopped before, unless the file or `visit` ended first.
pub(crate) fn read_range(
    input: impl BufRead,
    file: u32,
    keys: &[&str],
    start: Start,
    end: u64,
    mut visit: impl for<'a> FnMut(RawLine<'a>, Found<'a>) -> bool,
) -> io::Result<Option<Start>> {
    let mut tally = start.before;
    let mut refusal = None;
    let next = read_lines(input, file, keys, start, end, |line, found| {
        *if let Found::Record(_) = found { &mut tally.records } else { &mut tally.faults } += 1;
        refusal = tally.refusal(line.offset + line.bytes.len() as u64);
        refusal.is_none() && visit(line, found)
    })?;
    refusal.map_or(Ok(next.map(|next| Start { before: tally, ..next })), |reason| Err(io::Error::other(reason)))
}

fn read_lines(
    mut input: impl BufRead,
    file: u32,
    keys: &[&str],
    mut start: Start,
    end: u64,
    mut visit: impl for<'a> FnMut(RawLine<'a>, Found<'a>) -> bool,
) -> io::Result<Option<Start>> {
    let mut copy = Vec::new();
    while start.offset < end {
        let Start { number, offset, .. } = start;
        let buffered = input.fill_buf()?;
        // Most lines are read where they are, and only one that runs past the buffer is copied.
        let (len, goes_on) = if let Some(last) = memchr::memchr(b'\n', buffered) {
            let goes_on = visit_line(RawLine { file, number, offset, bytes: &buffered[..=last] }, keys, &mut visit);
            input.consume(last + 1);
            (last as u64 + 1, goes_on)
        } else {
            let (len, is_ended) = copy_line(&mut input, &mut copy)?;
            let line = RawLine { file, number, offset, bytes: &copy };
            if len > MAX_LINE_BYTES {
                let message = format!("the line has {len} bytes, more than the {MAX_LINE_BYTES} that are read");
                (len, visit(line, Found::Flaw(FlawKind::Damage, message)) && is_ended)
            } else {
                (len, len > 0 && visit_line(line, keys, &mut visit) && is_ended)
            }
        };
        if !goes_on {
            return Ok(None);
        }
        start = Start { number: number + 1, offset: offset + len, ..start };
    }
    Ok(Some(start))
}

/// Reads one line, and keeps it in `copy` unless it is too long. Returns its length, and whether it has a line end.
fn copy_line(input: &mut impl BufRead, copy: &mut Vec<u8>) -> io::Result<(u64, bool)> {
    copy.clear();
    let mut len = 0;
    loop {
        let buffered = input.fill_buf()?;
        let last = memchr::memchr(b'\n', buffered);
        let count = last.map_or(buffered.len(), |last| last + 1);
        len += count as u64;
        if len <= MAX_LINE_BYTES {
            copy.extend_from_slice(&buffered[..count]);
        }
        input.consume(count);
        if last.is_some() || count == 0 {
            return Ok((len, last.is_some()));
        }
    }
}

/// Shows `visit` what is on `line`, and says whether it wants more.
fn visit_line(
    line: RawLine<'_>,
    keys: &[&str],
    visit: &mut impl for<'a> FnMut(RawLine<'a>, Found<'a>) -> bool,
) -> bool {
    let text = json::without_bom(line.bytes);
    if text.trim_ascii_start().is_empty() {
        return true;
    }
    if let Some(record) = json::utf8(text).and_then(|text| Object::parse_opening(text, keys)) {
        return visit(line, Found::Record(record));
    }
    if json::nests_deeper_than(text, MAX_DEPTH) {
        let message = format!("the line nests more than {MAX_DEPTH} levels deep; the record is lost");
        return visit(line, Found::Flaw(FlawKind::Damage, message));
    }
    parse_slowly(text, |found| visit(line, found))
}

/// Shows `visit` what is on a line that the quick scanner declined: an unusual record, several records, or damage.
fn parse_slowly<'a>(line: &'a [u8], mut visit: impl FnMut(Found<'a>) -> bool) -> bool {
    let mut records = serde_json::Deserializer::from_slice(line).into_iter::<Object<'_>>();
    let mut count = 0;
    let error = loop {
        match records.next() {
            None => {
                return count < 2
                    || visit(Found::Flaw(FlawKind::Glued, format!("{count} records share one line; all were read")));
            }
            Some(Ok(record)) => {
                count += 1;
                if !visit(Found::Record(record)) {
                    return false;
                }
            }
            Some(Err(error)) => break error,
        }
    };
    if error.is_eof() && !line.ends_with(b"\n") {
        return visit(Found::Flaw(FlawKind::TornTail, "the last line stops inside a record".into()));
    }
    // A writer that died in mid-record, or a run of NULs, is often followed on the same line by a whole record.
    let rest = &line[records.byte_offset()..];
    // A record most likely starts as the torn one did, or with a key that only whole records open with.
    let starts = [&rest[..rest.len().min(12)], b"{\"parentUuid\"", b"{\"timestamp\"", b"{\""];
    let rescued = starts.into_iter().filter(|start| start.starts_with(b"{")).find_map(|start| {
        let places = memchr::memmem::find_iter(rest, start).filter(|at| *at > 0);
        places.take(RESCUE_ATTEMPTS).find_map(|at| Object::parse(&rest[at..]))
    });
    let cause = match error.classify() {
        _ if rest.contains(&0) => "it holds NUL bytes".into(),
        _ if std::str::from_utf8(rest).is_err() => "it is not valid UTF-8".into(),
        serde_json::error::Category::Data => "it is not a JSON object".into(),
        _ if error.is_eof() || error.line() > 1 || error.column() == 0 => "it stops inside a record".into(),
        _ => format!("its JSON breaks at column {}", error.column()),
    };
    let cost = if rescued.is_some() { "the whole record after the damage was read" } else { "the record is lost" };
    visit(Found::Flaw(FlawKind::Damage, format!("the line cannot be read: {cause}; {cost}")))
        && rescued.is_none_or(|record| visit(Found::Record(record)))
}
