//! Recognising a cassette that has a request to a model. Those of other services are passed over.

use std::io::Read;

use rollbook_core::Digest;
use rollbook_core::error::Result;
use rollbook_core::json;

use super::interaction::split_url;
use crate::copies::SkippedCopies;
use crate::dataset::{self, ContentIds, plain_name};
use crate::detect::{Candidate, Detect, SessionFiles};
use crate::exchanges::wire_of_path;
use crate::file::SourceFile;
use crate::lines::{MAX_LINE_BYTES, mentions};

pub(super) struct Head(Digest);

impl Detect for Head {
    fn recognise(file: &SourceFile, start: &[u8]) -> Result<Option<Self>> {
        let is_key = |line: &[u8]| line.starts_with(b"interactions:");
        let is_cassette = mentions(start, "interactions")
            && mentions(start, "request")
            && (json::without_bom(start).split(|byte| *byte == b'\n').any(is_key)
                || json::Cursor::new(start).enter("interactions").is_some());
        if !is_cassette {
            return Ok(None);
        }
        let mut content = Vec::new();
        // What keeps it from being read to its end is reported when it is read.
        let _ = dataset::stream(file)?.take(MAX_LINE_BYTES).read_to_end(&mut content);
        let text = String::from_utf8_lossy(json::without_bom(&content));
        let after_keys = ["uri:", "\"uri\":"].iter().flat_map(|key| text.split(key).skip(1));
        let mut urls = after_keys.filter_map(|rest| {
            rest.trim_start().trim_start_matches(['"', '\'']).split(['"', '\'', '?', ' ', '\r', '\n']).next()
        });
        let has_model = urls.any(|url| wire_of_path(split_url(url).1).is_some());
        content.retain(|byte| byte.is_ascii_graphic());
        Ok(has_model.then(|| Self(Digest::of(&content))))
    }

    fn group(candidates: Vec<Candidate<Self>>, _: &mut SkippedCopies) -> Vec<SessionFiles> {
        let mut ids = ContentIds::default();
        // The hash comes first, because lists show only an id's start.
        let mut id = |it: &Candidate<Self>| format!("{}-{}", ids.next_of(it.head.0), plain_name(it.file.stem()));
        candidates.into_iter().map(|it| (id(&it), vec![it.file])).collect()
    }
}
