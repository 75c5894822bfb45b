//! Reading a log: every frame that is whole, and an account of every byte that is not in one.

use std::collections::{HashMap, HashSet};
use std::io::{self, BufReader, Read};
use std::path::Path;

use super::blob::{self, Blobs, Location};
use super::frame::{self, Envelope, Form, HEADER_BYTES, Header, Kind, MARK};
use crate::data::Data;
use crate::error::{Error, IoContext, Result};
use crate::event::Record;
use crate::os;
use crate::{Digest, Flaw, FlawKind, Payload, Position, Seq};

const BUFFER_BYTES: usize = 64 << 10;
/// A disk that loses power leaves whole sectors of zeros where unsynced bytes were.
const SECTOR_BYTES: u64 = 512;

/// What one pass over a log found.
#[derive(Default)]
pub struct Scan {
    pub records: Vec<Record>,
    pub flaws: Vec<Flaw>,
}

/// Fails at the first of a log's `flaws` that is worse than a torn tail.
pub fn undamaged(path: &Path, flaws: &[Flaw]) -> Result<()> {
    let damage = flaws.iter().filter(|flaw| flaw.kind != FlawKind::TornTail).find_map(|flaw| {
        let Position::Byte { offset, .. } = flaw.at else { return None };
        Some(Error::Damaged { path: path.to_owned(), offset, reason: flaw.message.clone() })
    });
    damage.map_or(Ok(()), Err)
}

/// A position in a log, from which it can be read on as it grows.
#[derive(Clone)]
pub struct Reader {
    pub blobs: std::sync::Arc<Blobs>,
    /// Where the next frame starts. After a scan, any bytes from here on are a torn tail.
    pub offset: u64,
    /// The last event that was read.
    pub head: Option<(Seq, Digest)>,
    pub(super) form: Form,
    /// Whether a bundle's end mark has been read.
    sealed: bool,
    /// Whether frames were lost since `head`, so that a break in the chain has been reported already.
    gap: bool,
}

impl Reader {
    pub fn new(path: &Path, data: Data) -> Self {
        let blobs = Blobs { path: path.to_owned(), data, index: HashMap::new() }.into();
        Self { blobs, offset: 0, head: None, form: Form::Log, sealed: false, gap: false }
    }

    pub fn path(&self) -> &Path {
        &self.blobs.path
    }

    pub fn is_bundle(&self) -> bool {
        self.form == Form::Bundle
    }

    /// Whether a process holds the log open for writing.
    pub fn has_writer(&self) -> bool {
        let Data::File(_) = &self.blobs.data else { return false };
        // The shared lock is released at once, when this handle is dropped.
        std::fs::File::open(self.path())
            .is_ok_and(|file| matches!(os::try_lock(&file, os::Lock::Shared), Err(std::fs::TryLockError::WouldBlock)))
    }

    /// Reads what was added since the last scan.
    pub fn scan(&mut self) -> Result<Scan> {
        self.scan_frames(&mut |_, _| Ok(()))
    }

    /// Like [`Reader::scan`], and also returns the shared blobs that the frames name, even in an unfinished append.
    pub fn scan_shared(&mut self) -> Result<(Scan, HashSet<Digest>)> {
        let mut named = HashSet::new();
        let scan = self.scan_frames(&mut |kind, body| {
            named.extend(blob::parse_label(body).filter(|_| kind == Kind::SharedBlob).map(|(digest, _)| digest));
            Ok(())
        })?;
        Ok((scan, named))
    }

    /// Like [`Reader::scan`], and calls `visit` with each intact frame.
    pub(super) fn scan_frames(&mut self, visit: &mut dyn FnMut(Kind, &[u8]) -> Result<()>) -> Result<Scan> {
        let path = self.blobs.path.clone();
        let data = self.blobs.data.clone();
        let len = data.size().doing("read", &path)?;
        let mut scan = Scan::default();
        if self.offset == 0 && len >= HEADER_BYTES as u64 {
            self.file_header(&data, &mut scan)?;
        }
        let from = |offset| data.reader(offset).map(|reader| BufReader::with_capacity(BUFFER_BYTES, reader));
        let mut input = from(self.offset).doing("read", &path)?;
        let mut body = Vec::new();
        // An append is some blobs and then their event. Until the event is whole, the blobs are part of the tail.
        let mut settled = self.offset;
        let mut waiting = Vec::new();
        while self.offset > 0 && !self.sealed && self.offset + HEADER_BYTES as u64 <= len {
            let mut bytes = [0; HEADER_BYTES];
            input.read_exact(&mut bytes).doing("read", &path)?;
            let start = self.offset + HEADER_BYTES as u64;
            let Some(header) = Header::parse(&bytes) else {
                if self.form == Form::Log && lost_to_zeros(&data, self.offset, start, len).doing("read", &path)? {
                    break;
                }
                settled = match Header::with_one_bit_corrected(&bytes) {
                    Some(header) => len.min(start + u64::from(header.len)),
                    None => next_frame(&data, self.offset + 1, len).doing("read", &path)?,
                };
                let message = format!("{} bytes are in no frame with an intact header", settled - self.offset);
                self.report_lost(&mut scan, settled, message);
                self.index(&mut waiting);
                input = from(settled).doing("read", &path)?;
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
                self.report_lost(&mut scan, end, format!("{what} does not match its checksum"));
                self.index(&mut waiting);
                settled = end;
                continue;
            }
            match header.kind {
                Some(kind @ (Kind::Blob | Kind::SharedBlob)) => {
                    waiting.extend(self.blob(kind, &body, start, &mut scan))
                }
                Some(Kind::Event) => {
                    self.index(&mut waiting);
                    self.event(&body, &mut scan);
                    settled = end;
                }
                Some(Kind::End) => {
                    self.end_mark(&body, &mut scan);
                    settled = end;
                }
                None => {}
            }
            if let Some(kind) = header.kind {
                visit(kind, &body)?;
            }
            self.offset = end;
        }
        self.offset = settled;
        self.report_rest(len.saturating_sub(settled), &mut scan);
        Ok(scan)
    }

    /// Reports the `rest` bytes that follow the last complete append, and a bundle that lacks its end mark.
    fn report_rest(&self, rest: u64, scan: &mut Scan) {
        let (kind, message) = match self.form {
            Form::Bundle if self.sealed => (FlawKind::Damage, format!("{rest} bytes follow the end mark")),
            Form::Bundle => (FlawKind::Damage, "the bundle stops before its end mark; it was cut short".into()),
            Form::Log => (FlawKind::TornTail, format!("the last {rest} bytes are part of an unfinished record")),
        };
        // If the last frame was lost, it may have been the end mark.
        if rest > 0 || (self.form == Form::Bundle && !self.sealed && !self.gap) {
            scan.flaws.push(self.flaw(kind, message));
        }
    }

    fn file_header(&mut self, data: &Data, scan: &mut Scan) -> Result<()> {
        let mut header = [0; HEADER_BYTES];
        data.reader(0).and_then(|mut reader| reader.read_exact(&mut header)).doing("read", self.path())?;
        match frame::parse_file_header(&header) {
            Some((found, _)) if found > crate::FORMAT_VERSION => {
                return Err(Error::NewerFormat { path: self.path().to_owned(), found });
            }
            Some((_, form)) => self.form = form,
            None => scan.flaws.push(self.flaw(FlawKind::Damage, "the file header does not match its checksum".into())),
        }
        self.offset = HEADER_BYTES as u64;
        Ok(())
    }

    fn blob(&self, kind: Kind, body: &[u8], start: u64, scan: &mut Scan) -> Option<(Digest, Location)> {
        let Some((digest, _)) = blob::parse_label(body) else {
            scan.flaws.push(self.flaw(FlawKind::Damage, "a blob has no name".into()));
            return None;
        };
        if kind == Kind::SharedBlob {
            // A bundle comes from elsewhere, and may not name files on this machine.
            return (self.form == Form::Log).then_some((digest, Location::Shared));
        }
        let offset = start + blob::LABEL_BYTES as u64;
        let len = (body.len() - blob::LABEL_BYTES) as u64;
        Some((digest, Location::Frame { offset, len }))
    }

    fn index(&mut self, blobs: &mut Vec<(Digest, Location)>) {
        if !blobs.is_empty() {
            std::sync::Arc::make_mut(&mut self.blobs).index.extend(blobs.drain(..));
        }
    }

    fn end_mark(&mut self, body: &[u8], scan: &mut Scan) {
        self.sealed = self.form == Form::Bundle;
        if !self.gap && self.head.is_none_or(|(_, id)| id.0 != body) {
            scan.flaws.push(self.flaw(FlawKind::Damage, "the end mark does not name the last event".into()));
        }
    }

    fn event(&mut self, body: &[u8], scan: &mut Scan) {
        let Envelope { seq, prev, time_ms, mut event, .. } = match Envelope::decode(body) {
            Ok(envelope) => envelope,
            Err(reason) => return self.report_lost(scan, self.offset, format!("an event cannot be decoded: {reason}")),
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
        // Content that was lost with a damaged frame has been reported already.
        let is_missing = |payload: &mut Payload| payload.digest().is_some_and(|digest| !self.blobs.holds(digest));
        if scan.flaws.is_empty() && event.payloads_mut().into_iter().any(is_missing) {
            scan.flaws.push(self.flaw(FlawKind::Damage, format!("event {seq} names content that is not in the file")));
        }
        let id = Digest::of(body);
        self.head = Some((seq, id));
        self.gap = false;
        scan.records.push(Record { seq, time: time_ms, id: Some(id), place: None, event });
    }

    fn report_lost(&mut self, scan: &mut Scan, resume: u64, message: String) {
        scan.flaws.push(self.flaw(FlawKind::Damage, message));
        self.offset = resume;
        self.gap = true;
    }

    fn flaw(&self, kind: FlawKind, message: String) -> Flaw {
        Flaw::new(kind, Position::Byte { offset: self.offset, after: self.head.map(|(seq, _)| seq) }, message)
    }
}

/// The offset of the first whole frame from `offset` on, or `len`.
fn next_frame(data: &Data, mut offset: u64, len: u64) -> io::Result<u64> {
    while offset + HEADER_BYTES as u64 <= len {
        let window = data.read(offset, (len - offset).min(BUFFER_BYTES as u64))?;
        for at in memchr::memmem::find_iter(&window, &MARK) {
            let Some(header) = window[at..].first_chunk().and_then(Header::parse) else { continue };
            // A tool's output may quote a header, whose length would swallow the frames that follow.
            let start = offset + (at + HEADER_BYTES) as u64;
            let size = u64::from(header.len);
            if start + size <= len && crc32fast::hash(&data.read(start, size)?) == header.checksum {
                return Ok(offset + at as u64);
            }
        }
        offset += (window.len() - HEADER_BYTES + 1) as u64;
    }
    Ok(len)
}

/// Whether the file is all zeros from `start`, or from a sector boundary before `end`, to its last byte.
fn lost_to_zeros(data: &Data, start: u64, end: u64, len: u64) -> io::Result<bool> {
    let from = (end.saturating_sub(1) / SECTOR_BYTES * SECTOR_BYTES).max(start);
    let mut bytes = BufReader::new(data.reader(from)?.take(len - from)).bytes();
    Ok(bytes.find(|byte| !matches!(byte, Ok(0))).transpose()?.is_none())
}
