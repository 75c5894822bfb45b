//! The forms in which people save an agent's file: compressed, as UTF-16, pretty-printed, or as one JSON array.

mod gunzipped;
mod one_a_line;

use std::io::{self, BufRead, BufReader, Read, Write};

use encoding_rs::{Encoding, UTF_16BE, UTF_16LE};
use encoding_rs_io::DecodeReaderBytesBuilder;
use rollbook_core::data::Data;
use rollbook_core::json;

pub(crate) use self::gunzipped::Gunzipped;
pub(crate) use self::one_a_line::OneALine;

/// How much of a file every format is shown, to tell whether it is worth a closer look.
pub(crate) const START_BYTES: u64 = 8 << 10;
/// How an SQLite database starts, and how its write-ahead log does.
pub(crate) const SQLITE_MAGIC: &[u8] = b"SQLite format 3\0";
pub(crate) const SQLITE_LOG_MAGIC: &[u8] = b"\x37\x7F\x06";
/// A pretty-printed file is one document unless a second value starts within this many bytes.
const FIRST_RECORD_BYTES: u64 = 16 << 20;
/// A small file may unpack to this much, however well it was compressed.
const ALWAYS_UNPACKED_BYTES: u64 = 16 << 20;
/// Sessions compress about 5 to 50 times, so a file that unpacks to more than this many times its size is none.
const MAX_RATIO: u64 = 1000;

/// The most that `stored_bytes` may unpack to, up to `ceiling`.
pub(crate) fn unpack_limit(stored_bytes: u64, ceiling: u64) -> u64 {
    stored_bytes.saturating_mul(MAX_RATIO).max(ALWAYS_UNPACKED_BYTES).min(ceiling)
}

/// The error for a file that unpacks to more than [`unpack_limit`] allows.
pub(crate) fn past_limit(limit: u64, ceiling: u64) -> io::Error {
    let limit = if limit < ceiling { format!("{MAX_RATIO} times its size") } else { format!("{} GiB", ceiling >> 30) };
    io::Error::other(format!("it unpacks to more than {limit}; unpack it to plain JSON Lines first"))
}

/// The first few KiB of `content`, and the error that cut them short, if one did.
pub(crate) fn start_of(content: io::Result<impl Read>) -> (Vec<u8>, Option<io::Error>) {
    let mut start = Vec::with_capacity(START_BYTES as usize);
    let error = content.and_then(|content| content.take(START_BYTES).read_to_end(&mut start)).err();
    (start, error)
}

/// How a file's stored bytes differ from the UTF-8 that its agent wrote.
#[derive(Clone, Copy, Default, PartialEq)]
pub(crate) struct Form {
    compression: Option<Compression>,
    utf16: Option<&'static Encoding>,
    records: Records,
}

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Compression {
    Zstd,
    Gzip,
}

#[derive(Clone, Copy, Default, PartialEq)]
enum Records {
    /// JSON Lines, one JSON document, or no JSON at all.
    #[default]
    AsWritten,
    PrettyPrinted,
    InArray,
}

impl Compression {
    pub(crate) const EXTENSIONS: [&str; 2] = [".zst", ".gz"];

    pub(crate) fn of(start: &[u8]) -> Option<Self> {
        match start {
            [0x28, 0xB5, 0x2F, 0xFD, ..] => Some(Self::Zstd),
            [0x1F, 0x8B, 0x08, ..] => Some(Self::Gzip),
            _ => None,
        }
    }
}

/// The kind of UTF-16 that JSON with this start is in. Its first character is a byte order mark or ASCII.
pub(crate) fn utf16(start: &[u8]) -> Option<&'static Encoding> {
    match start {
        [0xFF, 0xFE, ..] | [b'{' | b'[', 0, ..] => Some(UTF_16LE),
        [0xFE, 0xFF, ..] | [0, b'{' | b'[', ..] => Some(UTF_16BE),
        _ => None,
    }
}

impl Form {
    /// The form of the file `stored`, which begins with `start`. A fault in it is reported when it is read.
    pub(crate) fn of(stored: &Data, start: &[u8]) -> Self {
        let mut form = Self { compression: Compression::of(start), ..Self::default() };
        let start_as = |form: Self| if form.is_plain() { start.to_vec() } else { start_of(form.content(stored)).0 };
        form.utf16 = utf16(&start_as(form));
        form.records = match json::without_bom(&start_as(form)).trim_ascii_start() {
            [b'[', rest @ ..] if rest.trim_ascii_start().starts_with(b"{") => Records::InArray,
            [b'{', b'\r' | b'\n', ..] if form.has_second_value(stored) => Records::PrettyPrinted,
            _ => Records::AsWritten,
        };
        form
    }

    /// Whether another object follows the first, which a pretty-printer closes at the start of a line.
    fn has_second_value(self, stored: &Data) -> bool {
        let mut text = Vec::new();
        let _ = self.content(stored).and_then(|content| content.take(FIRST_RECORD_BYTES).read_to_end(&mut text));
        let rest = memchr::memmem::find(&text, b"\n}").map_or(&[][..], |end| &text[end + 2..]);
        rest.strip_prefix(b",").unwrap_or(rest).trim_ascii_start().starts_with(b"{")
    }

    pub(crate) fn is_plain(self) -> bool {
        self == Self::default()
    }

    /// The same form, for a reader that takes records in any layout.
    pub(crate) fn without_records(self) -> Self {
        Self { records: Records::AsWritten, ..self }
    }

    /// Whether it is known to be a series of records, and not one document.
    pub(crate) fn has_records(self) -> bool {
        self.records != Records::AsWritten
    }

    /// The content of `stored` as its agent wrote it.
    pub(crate) fn content(self, stored: &Data) -> io::Result<Box<dyn BufRead>> {
        let stored = stored.reader(0)?;
        let mut content: Box<dyn Read> = match self.compression {
            Some(Compression::Zstd) => Box::new(zstd::Decoder::new(stored)?),
            Some(Compression::Gzip) => Box::new(flate2::read::MultiGzDecoder::new(stored)),
            None => Box::new(stored),
        };
        if self.utf16.is_some() {
            content = Box::new(DecodeReaderBytesBuilder::new().encoding(self.utf16).strip_bom(true).build(content));
        }
        if self.has_records() {
            content = Box::new(OneALine::keeping_line_numbers(BufReader::new(content)));
        }
        Ok(Box::new(BufReader::new(content)))
    }

    /// The bytes to store for `content`, so that they still fit the file's name: an array stays one, and so does a
    /// compressed file.
    pub(crate) fn store(self, mut content: Vec<u8>) -> io::Result<Vec<u8>> {
        if self.records == Records::InArray {
            let records: Vec<_> = content.split(|byte| *byte == b'\n').filter(|line| !line.is_empty()).collect();
            content = [&b"["[..], &records.join(&b",\n"[..]), b"]\n"].concat();
        }
        match self.compression {
            Some(Compression::Zstd) => zstd::encode_all(content.as_slice(), 0),
            Some(Compression::Gzip) => {
                let mut encoder = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::default());
                encoder.write_all(&content)?;
                encoder.finish()
            }
            None => Ok(content),
        }
    }
}
