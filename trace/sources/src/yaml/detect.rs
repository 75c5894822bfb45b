//! Recognising a YAML recording, by its version's line or by its name. Each file is one session.

use rollbook_core::error::Result;
use rollbook_core::json;

use crate::copies::SkippedCopies;
use crate::detect::{Candidate, Detect, SessionFiles};
use crate::file::SourceFile;

const ENDINGS: [&str; 2] = [".rollbook.yaml", ".rollbook.yml"];

pub(super) struct Head;

/// Whether a file with this `start` has the top-level key `rollbook`, with a number for its value.
pub fn is_recording(start: &[u8]) -> bool {
    json::without_bom(start).split(|byte| matches!(byte, b'\n' | b'\r')).any(|line| {
        let value = line.strip_prefix(b"rollbook:").or_else(|| line.strip_prefix(b"\"rollbook\":"));
        value.is_some_and(|value| value.trim_ascii_start().first().is_some_and(u8::is_ascii_digit))
    })
}

impl Detect for Head {
    fn recognise(file: &SourceFile, start: &[u8]) -> Result<Option<Self>> {
        // A file that is named as a recording gets a message with a line, whatever was done to it.
        let is_named_so = ENDINGS.iter().any(|ending| file.plain_name().ends_with(ending))
            && !start.starts_with(b"version https://git-lfs")
            && crate::unsupported::may_hold_sessions(&file.path);
        let may_be_one = !start.starts_with(b"{\"") && memchr::memmem::find(start, b"steps").is_some();
        Ok((is_named_so || (may_be_one && is_recording(start))).then_some(Self))
    }

    fn group(candidates: Vec<Candidate<Self>>, _: &mut SkippedCopies) -> Vec<SessionFiles> {
        candidates.into_iter().map(|candidate| (session_id(&candidate.file), vec![candidate.file])).collect()
    }
}

/// The file's name, and a part of the hash of its folder's name. Tests in two modules often have one name.
fn session_id(file: &SourceFile) -> String {
    let name = file.plain_name().rsplit('/').next().unwrap_or_default();
    let name = ENDINGS.iter().find_map(|ending| name.strip_suffix(ending)).unwrap_or(file.stem());
    let name = name.replace(|it: char| !it.is_ascii_alphanumeric() && it != '_', "-");
    let path = std::path::absolute(&file.path).unwrap_or_default();
    let tail: std::path::PathBuf = path.iter().rev().take(2).collect();
    format!("{:.80}-{:.8}", name, rollbook_core::Digest::of(tail.as_os_str().as_encoded_bytes()))
}
