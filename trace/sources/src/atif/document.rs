//! Loading a trajectory, which is read whole.

use std::io::Read;
use std::sync::Arc;

use rollbook_core::error::{Error, IoContext, Result};
use rollbook_core::json::{self, Object};

use crate::file::SourceFile;
use crate::lines::{MAX_DEPTH, MAX_LINE_BYTES};

/// How deep sub-agents may be embedded in each other.
pub(super) const MAX_EMBEDDING: usize = 32;

fn refusal(file: &SourceFile, reason: String) -> Error {
    Error::NotASession { path: file.path.clone(), reason }
}

/// The whole document, which may be as long as one line of another format.
pub(super) fn load(file: &SourceFile) -> Result<Vec<u8>> {
    let too_long = || refusal(file, format!("the trajectory has more than the {MAX_LINE_BYTES} bytes that are read"));
    if file.stored_bytes() > MAX_LINE_BYTES {
        return Err(too_long());
    }
    let opened = (!file.is_plain()).then(|| Arc::new(file.clone()).opened());
    let file = opened.as_deref().unwrap_or(file);
    let mut bytes = Vec::with_capacity(file.stored_bytes() as usize + 1);
    file.content().and_then(|it| it.take(MAX_LINE_BYTES + 1).read_to_end(&mut bytes)).doing("read", &file.path)?;
    if bytes.len() as u64 > MAX_LINE_BYTES { Err(too_long()) } else { Ok(bytes) }
}

pub(super) fn parse<'a>(file: &SourceFile, bytes: &'a [u8]) -> Result<Object<'a>> {
    if json::nests_deeper_than(bytes, MAX_DEPTH) {
        return Err(refusal(file, format!("the trajectory nests more than {MAX_DEPTH} levels deep")));
    }
    let root: Object<'_> = serde_json::from_slice(json::without_bom(bytes)).map_err(|error| {
        let mut cursor = json::Cursor::new(bytes);
        match cursor.value().and_then(|_| cursor.take(b'{')) {
            Some(()) => refusal(file, "it has several ATIF trajectories; save each to a file of its own".into()),
            None => refusal(file, format!("it starts as an ATIF trajectory, but its JSON is broken: {error}")),
        }
    })?;
    match root.str("schema_version") {
        Some(version) if !version.starts_with("ATIF-v1.") => {
            Err(refusal(file, format!("it is in {version}, and this build reads ATIF-v1")))
        }
        _ => Ok(root),
    }
}
