//! One of another agent's files, plain or compressed, on disk or inside an import.

use std::io::{self, BufRead, BufReader, Read};
use std::path::PathBuf;

use bytes::Bytes;
use serde_json::value::RawValue;

use crate::data::Data;
use crate::error::{IoContext, Result};
use crate::payload::{Span, View};

const ZSTD_MAGIC: [u8; 4] = [0x28, 0xB5, 0x2F, 0xFD];
/// A compressed file is read into memory, so this is the most that one may unpack to.
const MAX_UNPACKED_BYTES: u64 = 1 << 30;

#[derive(Clone)]
pub(crate) struct SourceFile {
    /// Where it is, for messages.
    pub(crate) path: PathBuf,
    /// Its path below the folder that it was found in.
    pub(super) name: String,
    /// Its bytes as they are stored.
    pub(super) stored: Data,
    /// For a compressed file that is being read, its content, and why that stops early if it does.
    unpacked: Option<(Data, Option<String>)>,
}

impl SourceFile {
    pub(crate) fn new(path: PathBuf, name: String, stored: Data) -> Self {
        Self { path, name, stored, unpacked: None }
    }

    pub(crate) fn stored_bytes(&self) -> u64 {
        self.stored.len().unwrap_or(0)
    }

    pub(super) fn is_compressed(&self) -> bool {
        self.stored.read(0, 4).is_ok_and(|start| *start == ZSTD_MAGIC)
    }

    /// Its content from the start.
    pub(super) fn content(&self) -> io::Result<Box<dyn BufRead>> {
        let reader = self.unpacked.as_ref().map_or(&self.stored, |(data, _)| data).reader(0)?;
        if self.unpacked.is_none() && self.is_compressed() {
            return Ok(Box::new(BufReader::new(zstd::Decoder::new(reader)?)));
        }
        Ok(Box::new(BufReader::with_capacity(64 << 10, reader)))
    }

    /// The file, made ready for spans to be read from it.
    pub(super) fn opened(&self) -> Result<Self> {
        let mut file = Self { unpacked: None, ..self.clone() };
        if file.is_compressed() {
            let mut content = Vec::new();
            let cut =
                file.content().doing("read", &self.path)?.take(MAX_UNPACKED_BYTES + 1).read_to_end(&mut content).err();
            if content.len() as u64 > MAX_UNPACKED_BYTES {
                return Err(io::Error::other("it unpacks to more than 1 GiB; unpack it with `zstd -d` first"))
                    .doing("read", &self.path);
            }
            file.unpacked = Some((Data::Memory(content.into()), cut.map(|error| error.to_string())));
        }
        Ok(file)
    }

    /// Why a compressed file could not be unpacked to its end.
    pub(super) fn unpack_error(&self) -> Option<&str> {
        self.unpacked.as_ref()?.1.as_deref()
    }

    pub(crate) fn read(&self, span: Span) -> Result<Bytes> {
        let bytes = self
            .unpacked
            .as_ref()
            .map_or(&self.stored, |(data, _)| data)
            .read(span.offset, span.len)
            .doing("read", &self.path)?;
        let changed = |_| io::Error::other("it changed while it was being read");
        let value: &RawValue = serde_json::from_slice(&bytes).map_err(changed).doing("read", &self.path)?;
        Ok(match span.view {
            View::CodexItem => super::codex::as_sent(value),
            View::Text => crate::items::text_of(value),
            View::CodexOutput => super::codex::without_heading(crate::items::text_of(value)),
        }
        .into())
    }
}
