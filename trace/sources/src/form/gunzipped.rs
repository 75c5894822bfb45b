//! The content of a gzip file, unpacked when it is first needed.

use std::io::{self, Read};
use std::sync::OnceLock;

use bytes::Bytes;
use rollbook_core::data::{Data, Pieces};

pub(crate) struct Gunzipped {
    stored: Data,
    ceiling: u64,
    content: OnceLock<Result<Bytes, String>>,
}

impl Gunzipped {
    /// Reading it fails if it unpacks to more than `ceiling`.
    pub(crate) fn of(stored: Data, ceiling: u64) -> Self {
        Self { stored, ceiling, content: OnceLock::new() }
    }

    fn content(&self) -> io::Result<Bytes> {
        self.content.get_or_init(|| self.unpack().map_err(|error| error.to_string())).clone().map_err(io::Error::other)
    }

    fn unpack(&self) -> io::Result<Bytes> {
        let limit = super::unpack_limit(self.stored.size()?, self.ceiling);
        let mut content = Vec::new();
        flate2::read::MultiGzDecoder::new(self.stored.reader(0)?).take(limit + 1).read_to_end(&mut content)?;
        if content.len() as u64 > limit { Err(super::past_limit(limit, self.ceiling)) } else { Ok(content.into()) }
    }
}

impl Pieces for Gunzipped {
    fn size(&self) -> u64 {
        self.content().map_or(0, |content| content.len() as u64)
    }

    fn rest_of_piece(&self, offset: u64) -> io::Result<Bytes> {
        let content = self.content()?;
        Ok(content.slice(offset.min(content.len() as u64) as usize..))
    }
}
