//! The layout of rollouts and of trace bundles.

use std::ops::Range;
use std::path::Path;

use rollbook_core::json::{self, Object, TokenKind};

use super::bundle::shard;
use crate::layout::{Companion, Layout, PayloadFiles, Vocabulary};

const PAYLOAD_ID: &str = "raw_payload_id";

pub(super) const LAYOUT: Layout = Layout {
    // The oldest rollouts are documents.
    list: Some("items"),
    payload_files: Some(&BundleFiles),
    vocabulary: Vocabulary {
        words: include_str!("words.txt"),
        structural_numbers: &["end_ordinal_exclusive", "ordinal", "schema_version", "subagent_history_start_ordinal"],
        members: &[r"raw_payload_id=raw_payload:\d+", r"path=payloads/\d+\.json"],
        file_names: &[r"payloads/\d+\.(json|zst)"],
        ..Vocabulary::NONE
    },
    ..Layout::LINES
};

struct BundleFiles;

impl PayloadFiles for BundleFiles {
    fn is_log_line(&self, line: &[u8]) -> bool {
        Object::parse(json::without_bom(line)).is_some_and(|event| event.get("wall_time_unix_ms").is_some())
    }

    fn starts_turn(&self, line: &[u8]) -> bool {
        crate::lines::mentions(line, r#""codex_turn_started""#)
    }

    fn starts_request(&self, line: &[u8]) -> bool {
        crate::lines::mentions(line, r#""inference_started""#)
    }

    fn references<'a>(&self, line: &'a [u8]) -> Vec<&'a [u8]> {
        let tokens: Vec<_> = json::tokens(line).map(|(kind, place)| (kind, &line[place])).collect();
        let reference = |pair: &[(TokenKind, &'a [u8])]| match *pair {
            [(TokenKind::Key, key), (TokenKind::String, name)] if key == b"path" || key == PAYLOAD_ID.as_bytes() => {
                Some(name.strip_prefix(b"./").unwrap_or(name))
            }
            _ => None,
        };
        tokens.windows(2).filter_map(reference).collect()
    }

    fn id_member(&self) -> &'static str {
        PAYLOAD_ID
    }

    fn companion(&self, path: &Path) -> Option<Companion> {
        match path.file_name()?.as_encoded_bytes() {
            name if name.starts_with(b"trace") => None,
            _ if path == Path::new("manifest.json") => Some(Companion::Manifest),
            _ if shard::number(path).is_some() => Some(Companion::Shard),
            _ => Some(Companion::Payload),
        }
    }

    fn shard_entries(&self, shard: &[u8]) -> Vec<(Range<usize>, Range<usize>)> {
        shard::entries(shard).take_while(|(id, _)| !id.is_empty()).collect()
    }

    fn shard_entry(&self, id: &[u8], body: &[u8]) -> Vec<u8> {
        shard::entry(id, body)
    }
}
