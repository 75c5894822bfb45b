//! Decoding a body's `Content-Encoding`, as its bytes arrive.

use std::io::{self, Write};

/// The encodings that can be undone.
pub(super) const KNOWN: [&str; 4] = ["gzip", "deflate", "zstd", "identity"];

/// A buffer for decoded bytes. It has a size limit, since a few compressed bytes can expand to any size.
pub(super) struct LimitedBuffer {
    bytes: Vec<u8>,
    room: usize,
}

impl Write for LimitedBuffer {
    fn write(&mut self, more: &[u8]) -> io::Result<usize> {
        self.room = self.room.checked_sub(more.len()).ok_or(io::ErrorKind::FileTooLarge)?;
        self.bytes.write(more)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

pub(super) enum Unpacker {
    Identity(LimitedBuffer),
    Gzip(Box<flate2::write::MultiGzDecoder<LimitedBuffer>>),
    Deflate(flate2::write::ZlibDecoder<LimitedBuffer>),
    Zstd(zstd::stream::write::Decoder<'static, LimitedBuffer>),
}

impl Unpacker {
    /// A decoder that yields at most `room` bytes in all, or `None` if the encoding is not known.
    pub(super) fn new(encoding: &str, room: usize) -> Option<Self> {
        let plain = LimitedBuffer { bytes: Vec::new(), room };
        Some(match encoding.trim().to_ascii_lowercase().as_str() {
            "" | "identity" => Self::Identity(plain),
            "gzip" | "x-gzip" => Self::Gzip(flate2::write::MultiGzDecoder::new(plain).into()),
            "deflate" => Self::Deflate(flate2::write::ZlibDecoder::new(plain)),
            "zstd" => Self::Zstd(zstd::stream::write::Decoder::new(plain).ok()?),
            _ => return None,
        })
    }

    /// The plain bytes that `more` completes. With no room left, the error's kind is `FileTooLarge`.
    pub(super) fn push(&mut self, more: &[u8]) -> io::Result<Vec<u8>> {
        fn feed<'a, W: Write>(writer: &'a mut W, more: &[u8]) -> io::Result<&'a mut W> {
            writer.write_all(more)?;
            writer.flush()?;
            Ok(writer)
        }
        let plain = match self {
            Self::Identity(plain) => feed(plain, more)?,
            Self::Gzip(decoder) => feed(decoder, more)?.get_mut(),
            Self::Deflate(decoder) => feed(decoder, more)?.get_mut(),
            Self::Zstd(decoder) => feed(decoder, more)?.get_mut(),
        };
        Ok(std::mem::take(&mut plain.bytes))
    }
}
