//! Reading a log: every frame that is whole, and an account of every byte that is not in one.

use std::collections::HashMap;
use std::io::{self, BufReader, Read};
use std::path::Path;

use super::blob::{self, Blobs, Location};
use super::frame::{self, Envelope, Form, HEADER_BYTES, Header, Kind, MARK};
use crate::data::Data;
use crate::error::{Error, IoContext, Result};
use crate::event::Record;
use crate::{Digest, Flaw, FlawKind, Position, Seq};

const BUFFER_BYTES: usize = 64 << 10;
/// A disk that loses power leaves whole sectors of zeros where unsynced bytes were.
const SECTOR_BYTES: u64 = 512;

/// What one pass over a log found.
#[derive(Default)]
pub(crate) struct Scan {
    pub(crate) records: Vec<Record>,
    pub(crate) flaws: Vec<Flaw>,
}

/// A position in a log, from which it can be read on as it grows.
#[derive(Clone)]
pub(crate) struct Reader {
    pub(crate) blobs: std::sync::Arc<Blobs>,
    /// Where the next frame starts. After a scan, any bytes from here on are a torn tail.
    pub(crate) offset: u64,
    /// The last event that was read.
    pub(crate) head: Option<(Seq, Digest)>,
    pub(super) form: Form,
    sealed: bool,
    /// Whether frames were lost since `head`, so that a break in the chain has been reported already.
    gap: bool,
}

impl Reader {
    pub(crate) fn new(path: &Path, data: Data) -> Self {
        let blobs = Blobs { path: path.to_owned(), data, index: HashMap::new() }.into();
        Self { blobs, offset: 0, head: None, form: Form::Log, sealed: false, gap: false }
    }

    pub(crate) fn path(&self) -> &Path {
        &self.blobs.path
    }

    pub(crate) fn is_bundle(&self) -> bool {
        self.form == Form::Bundle
    }

    /// Whether a process holds the log open for writing.
    pub(crate) fn has_writer(&self) -> bool {
        let Data::File(_) = &self.blobs.data else { return false };
        // The lock goes with this handle, at once.
        std::fs::File::open(self.path())
            .is_ok_and(|file| matches!(file.try_lock_shared(), Err(std::fs::TryLockError::WouldBlock)))
    }

    /// Reads what was added since the last scan.
    pub(crate) fn scan(&mut self) -> Result<Scan> {
        self.scan_frames(&mut |_, _| Ok(()))
    }

    /// The same, showing `visit` each whole frame.
    pub(super) fn scan_frames(&mut self, visit: &mut dyn FnMut(Kind, &[u8]) -> Result<()>) -> Result<Scan> {
        let (path, data) = (self.blobs.path.clone(), self.blobs.data.clone());
        let len = data.len().doing("read", &path)?;
        let mut scan = Scan::default();
        if self.offset == 0 && len >= HEADER_BYTES as u64 {
            self.file_header(&data, &mut scan)?;
        }
        let from = |offset| data.reader(offset).map(|reader| BufReader::with_capacity(BUFFER_BYTES, reader));
        let mut input = from(self.offset).doing("read", &path)?;
        let mut body = Vec::new();
        while self.offset > 0 && self.offset + HEADER_BYTES as u64 <= len {
            let mut bytes = [0; HEADER_BYTES];
            input.read_exact(&mut bytes).doing("read", &path)?;
            let start = self.offset + HEADER_BYTES as u64;
            let Some(header) = Header::parse(&bytes) else {
                if self.form == Form::Log && lost_to_zeros(&data, self.offset, start, len).doing("read", &path)? {
                    break;
                }
                let next = next_frame(&data, self.offset + 1, len).doing("read", &path)?;
                self.lose(
                    &mut scan,
                    next,
                    format!("{} bytes are in no frame with an intact header", next - self.offset),
                );
                input = from(next).doing("read", &path)?;
                continue;
            };
            let end = start + u64::from(header.len);
            if end > len {
                break;
            }
            body.resize(header.len as usize, 0);
            input.read_exact(&mut body).doing("read", &path)?;
            if crc32fast::hash(&body) != header.checksum {
                if self.form == Form::Log && lost_to_zeros(&data, start, end, len).doing("read", &path)? {
                    break;
                }
                let what = if header.kind == Some(Kind::Event) { "an event" } else { "a frame of content" };
                self.lose(&mut scan, end, format!("{what} does not match its checksum"));
                continue;
            }
            if let Some(kind) = header.kind {
                self.accept(kind, &body, start, &mut scan);
                visit(kind, &body)?;
            }
            self.offset = end;
        }
        if self.form == Form::Bundle && !self.sealed && !self.gap {
            scan.flaws
                .push(self.flaw(FlawKind::Damage, "the bundle stops before its end mark; it was cut short".into()));
        } else if self.offset < len {
            let kind = if self.form == Form::Log { FlawKind::TornTail } else { FlawKind::Damage };
            scan.flaws.push(
                self.flaw(kind, format!("the last {} bytes are part of an unfinished record", len - self.offset)),
            );
        }
        Ok(scan)
    }

    fn file_header(&mut self, data: &Data, scan: &mut Scan) -> Result<()> {
        let mut header = [0; HEADER_BYTES];
        data.reader(0).and_then(|mut reader| reader.read_exact(&mut header)).doing("read", self.path())?;
        match frame::parse_file_header(&header) {
            Some((found, _)) if found > frame::FORMAT_VERSION => {
                return Err(Error::NewerFormat { path: self.path().to_owned(), found });
            }
            Some((_, form)) => self.form = form,
            None => scan.flaws.push(self.flaw(FlawKind::Damage, "the file header does not match its checksum".into())),
        }
        self.offset = HEADER_BYTES as u64;
        Ok(())
    }

    fn accept(&mut self, kind: Kind, body: &[u8], start: u64, scan: &mut Scan) {
        let mut note = |reader: &mut Self, location| match blob::parse_label(body) {
            Some((digest, _)) => drop(std::sync::Arc::make_mut(&mut reader.blobs).index.insert(digest, location)),
            None => scan.flaws.push(reader.flaw(FlawKind::Damage, "a blob has no name".into())),
        };
        match kind {
            Kind::Event => self.event(body, scan),
            Kind::Blob => {
                let len = body.len().saturating_sub(blob::LABEL_BYTES) as u64;
                note(self, Location::Frame { offset: start + blob::LABEL_BYTES as u64, len });
            }
            // A bundle comes from elsewhere, and may not name files on this machine.
            Kind::SharedBlob if self.form == Form::Bundle => {}
            Kind::SharedBlob => note(self, Location::Shared),
            Kind::End => {
                self.sealed = true;
                if !self.gap && self.head.is_none_or(|(_, id)| id.0 != body) {
                    scan.flaws.push(self.flaw(FlawKind::Damage, "the end mark does not name the last event".into()));
                }
            }
        }
    }

    fn event(&mut self, body: &[u8], scan: &mut Scan) {
        let Envelope { seq, prev, time_ms, mut event } = match Envelope::decode(body) {
            Ok(envelope) => envelope,
            Err(reason) => return self.lose(scan, self.offset, format!("an event cannot be decoded: {reason}")),
        };
        if let Some((last, _)) = self.head.filter(|(last, _)| seq <= *last) {
            return scan.flaws.push(
                self.flaw(FlawKind::Disorder, format!("event {seq} comes after event {last}, and was left out")),
            );
        }
        if !self.gap && prev != self.head.map(|(_, id)| id) {
            let message =
                format!("event {seq} does not name the hash of the event before it; one was changed or removed");
            scan.flaws.push(self.flaw(FlawKind::Damage, message));
        }
        // Content that went with a damaged frame has been reported once already.
        if scan.flaws.is_empty() && !event.payloads_mut().into_iter().all(|payload| self.blobs.has(payload)) {
            scan.flaws.push(self.flaw(FlawKind::Damage, format!("event {seq} names content that is not in the file")));
        }
        let id = Digest::of(body);
        (self.head, self.gap) = (Some((seq, id)), false);
        scan.records.push(Record { seq, time: time_ms, id: Some(id), place: None, event });
    }

    fn lose(&mut self, scan: &mut Scan, resume: u64, message: String) {
        scan.flaws.push(self.flaw(FlawKind::Damage, message));
        (self.offset, self.gap) = (resume, true);
    }

    fn flaw(&self, kind: FlawKind, message: String) -> Flaw {
        Flaw { kind, at: Position::Byte { offset: self.offset, after: self.head.map(|(seq, _)| seq) }, message }
    }
}

/// The offset of the first intact frame header from `offset` on, or `len`.
fn next_frame(data: &Data, mut offset: u64, len: u64) -> io::Result<u64> {
    while offset + HEADER_BYTES as u64 <= len {
        let window = data.read(offset, (len - offset).min(BUFFER_BYTES as u64))?;
        let intact = |at: &usize| window[*at..].first_chunk().and_then(Header::parse).is_some();
        if let Some(at) = memchr::memmem::find_iter(&window, &MARK).find(intact) {
            return Ok(offset + at as u64);
        }
        offset += (window.len() - HEADER_BYTES + 1) as u64;
    }
    Ok(len)
}

/// Whether the file is all zeros from `start`, or from a sector boundary before `end`, to its last byte.
fn lost_to_zeros(data: &Data, start: u64, end: u64, len: u64) -> io::Result<bool> {
    let from = (end.saturating_sub(1) / SECTOR_BYTES * SECTOR_BYTES).max(start);
    // A record may end in a few zeros of its own, and damage to it must not pass for a power cut.
    if len - from < HEADER_BYTES as u64 {
        return Ok(false);
    }
    for byte in BufReader::new(data.reader(from)?.take(len - from)).bytes() {
        if byte? != 0 {
            return Ok(false);
        }
    }
    Ok(true)
}
