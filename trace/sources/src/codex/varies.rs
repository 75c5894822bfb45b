//! What differs between two runs of Codex, and of Rollbook's own agent, whose results have the same layout.

use crate::varies::{Evidence, Kind, Variation};

pub(super) const VARIATION: Variation = Variation {
    id_members: &["client_metadata", "internal_chat_message_metadata_passthrough"],
    masked: &[
        (Kind::Id, r#""agent_id\\*":\\*"[^"]*",\\*"nickname\\*":\\*"([^"\\]*)"#),
        (Kind::Time, r"Wall time:? ([0-9.]+) seconds"),
        (Kind::Time, r#""(?:wall_time_seconds|duration_seconds)\\*": ?([0-9.e-]+)"#),
        (Kind::Time, r"aborted by user after ([0-9.]+)s"),
        (Kind::Time, r"<timezone>([^<\n]*)<"),
        (Kind::Chunk, r"Chunk ID: ([0-9a-f]+)"),
        (Kind::Chunk, r#""chunk_id\\*": ?\\*"([0-9a-f]{6})\\*""#),
        (Kind::TokenCount, r"Original token count: ([0-9]+)"),
        (Kind::TokenCount, r#""original_token_count\\*": ?([0-9]+)"#),
        (Kind::Process, r"<command_sessions>running ([0-9, ]+)"),
        (Kind::TemporaryPath, r"/codex-arg0([0-9A-Za-z]{6})"),
    ],
    processes: &[
        (Evidence::OwnWords, r"Process running with session ID ([0-9]+)"),
        (Evidence::CommonWords, r#""session_id\\*": ?([0-9]+)"#),
    ],
    handed_out: &[(Kind::Id, r#""nickname\\*": ?\\*"([^"\\]+)"#)],
    ..Variation::NONE
};
