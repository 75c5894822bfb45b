//! The normalisers that come with Rollbook.
//!
//! Each pattern is tied to the words around a value, so that a number or a path elsewhere is never hidden. UUIDs,
//! [names](NameKind) and dates have no such pattern, since whether one is masked depends on [where it came from](super::Fresh).

/// A further condition that a match must meet before it is masked.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Guard {
    None,
    /// It is a process's number. The mask says which of the session's processes it is.
    Process,
    /// The same, in words that only an agent writes. So it is masked even where the processes are not known.
    StartedProcess,
}

pub(super) struct BuiltIn {
    pub(super) name: &'static str,
    pub(super) about: &'static str,
    pub(super) mask: &'static str,
    /// Members that are dropped from a request, an item or a content part, but never from a call's arguments.
    pub(super) fields: &'static [&'static str],
    pub(super) patterns: &'static [(Guard, &'static str)],
}

/// The members that name a request, an item or their session.
pub(crate) const ID_FIELDS: [&str; 8] = [
    "id",
    "previous_response_id",
    "prompt_cache_key",
    "client_metadata",
    "metadata",
    "user",
    "safety_identifier",
    "internal_chat_message_metadata_passthrough",
];
/// The option in which a proxy notes the agent's own ids, where a request's text mentions them. It is one of
/// [`ID_FIELDS`], and so is not compared.
pub(crate) const OWN_IDS_OPTION: &str = "metadata";
pub(crate) const ID_MASK: &str = "<id>";

pub(crate) const IDS: &str = "ids";
pub(crate) const CALL_IDS: &str = "call-ids";
pub(crate) const TIMES: &str = "times";
pub(crate) const TEMP_PATHS: &str = "temp-paths";
pub(crate) const WORKING_FOLDER: &str = "working-folder";
pub(crate) const FORK_FOLDER: &str = "fork-folder";
pub(crate) const CALL_ORDER: &str = "call-order";
pub(crate) const ENCRYPTED: &str = "encrypted";

/// A kind of random name that a run is handed, and may use again later.
pub(crate) struct NameKind {
    pub(super) normaliser: &'static str,
    pub(crate) mask: &'static str,
    /// The pattern of the name alone. Other words have this shape too, such as a commit's hash.
    pub(super) shape: &'static str,
    /// A word is such a name if one of these stands before it somewhere in the session.
    pub(super) labels: &'static [&'static str],
    /// Whether a program makes one up for its prompt, as it does a temporary folder to work in.
    pub(crate) is_fresh_in_prompts: bool,
}

pub(super) static NAMES: [NameKind; 2] = [
    NameKind {
        normaliser: IDS,
        mask: ID_MASK,
        shape: r"\b[0-9a-f]{7,24}\b",
        labels: &["agentId: "],
        is_fresh_in_prompts: false,
    },
    NameKind {
        normaliser: TEMP_PATHS,
        mask: "<tmp>",
        shape: r"(?:\btmp\.[0-9A-Za-z]{10}|\.tmp[0-9A-Za-z]{6}|\btmp[0-9a-z_]{8})\b",
        labels: &["/tmp/", "/T/"],
        is_fresh_in_prompts: true,
    },
];

// JSON that a tool printed may be quoted once more, so a quote in these patterns may have backslashes before it.
pub(super) const ALL: [BuiltIn; 13] = [
    BuiltIn {
        name: IDS,
        about: "ids of sessions, items and sub-agents, and UUIDs that each run made up or was handed",
        mask: ID_MASK,
        fields: &ID_FIELDS,
        patterns: &[
            (Guard::None, r#""agent_id\\*":\\*"[^"]*",\\*"nickname\\*":\\*"([^"\\]*)"#),
            (Guard::None, r"x-anthropic-billing-header: ([^\n]*)"),
        ],
    },
    BuiltIn {
        name: CALL_IDS,
        about: "the provider's ids for calls",
        mask: "<call>",
        fields: &["call_id", "tool_call_id", "tool_use_id"],
        patterns: &[(Guard::None, r"toolu_[0-9A-Za-z]{20,}")],
    },
    BuiltIn {
        name: TIMES,
        about: "how long a call took, today's date, and times read from the run's own clock",
        mask: "<time>",
        fields: &[],
        patterns: &[
            (Guard::None, r"Wall time:? ([0-9.]+) seconds"),
            (Guard::None, r#""(?:wall_time_seconds|duration_seconds)\\*": ?([0-9.e-]+)"#),
            (Guard::None, r"aborted by user after ([0-9.]+)s"),
            (Guard::None, r"<timezone>([^<\n]*)<"),
        ],
    },
    BuiltIn {
        name: "test-times",
        about: "the run times that pytest, unittest, Cargo, Go and Jest print",
        mask: "<time>",
        fields: &[],
        patterns: &[
            (Guard::None, r"[0-9] (?:passed|failed|skipped|deselected|xfailed|errors?|warnings?) in ([0-9.]+)s"),
            (Guard::None, r"Ran [0-9]+ tests? in ([0-9.]+)s"),
            (Guard::None, r"(?:filtered out; finished|target\(s\)) in ((?:[0-9]+m )?[0-9.]+)s"),
            (Guard::None, r"(?m)^(?:ok  |FAIL)\t[^\t\n]+\t([0-9.]+)s"),
            (Guard::None, r"(?m)^Time: {8}([0-9.]+) s"),
        ],
    },
    BuiltIn {
        name: "chunk-ids",
        about: "the id above each piece of a command's output",
        mask: "<chunk>",
        fields: &[],
        patterns: &[(Guard::None, r"Chunk ID: ([0-9a-f]+)"), (Guard::None, r#""chunk_id\\*": ?\\*"([0-9a-f]{6})\\*""#)],
    },
    BuiltIn {
        name: "token-counts",
        about: "token counts that are derived from an output",
        mask: "<count>",
        fields: &[],
        patterns: &[
            (Guard::None, r"Original token count: ([0-9]+)"),
            (Guard::None, r#""original_token_count\\*": ?([0-9]+)"#),
        ],
    },
    BuiltIn {
        name: "process-ids",
        about: "the numbers that an agent gives to running commands",
        mask: "<process>",
        fields: &[],
        patterns: &[
            (Guard::StartedProcess, r"Process running with session ID ([0-9]+)"),
            (Guard::Process, r#""session_id\\*": ?([0-9]+)"#),
            (Guard::None, r"<command_sessions>running ([0-9, ]+)"),
        ],
    },
    BuiltIn {
        name: TEMP_PATHS,
        about: "the random part of a temporary path, and a working folder that is temporary",
        mask: "<tmp>",
        fields: &[],
        patterns: &[
            (Guard::None, r"/var/folders/([0-9a-z_]{2}/[0-9a-z_]{20,})/"),
            (Guard::None, r"/(?:tmp|T)/(go-build[0-9]+)(?-u:\b)"),
            (Guard::None, r"/pytest-of-[^/\n]+/pytest-([0-9]+)"),
            (Guard::None, r"/codex-arg0([0-9A-Za-z]{6})"),
        ],
    },
    BuiltIn {
        name: WORKING_FOLDER,
        about: "each mention of the working folder; the setting itself is still compared",
        mask: "<cwd>",
        fields: &[],
        patterns: &[],
    },
    BuiltIn {
        name: FORK_FOLDER,
        about: "that a fork works in another folder than its parent did, and is told so",
        mask: "<cwd>",
        fields: &[],
        patterns: &[],
    },
    BuiltIn {
        name: ENCRYPTED,
        about: "encrypted reasoning and its signatures",
        mask: "",
        fields: &["encrypted_content", "signature"],
        patterns: &[],
    },
    BuiltIn {
        name: "hints",
        about: "cache marks, the status of an item, and the detail asked of an image",
        mask: "",
        fields: &["cache_control", "status", "detail"],
        patterns: &[],
    },
    BuiltIn { name: CALL_ORDER, about: "the order in which parallel calls end", mask: "", fields: &[], patterns: &[] },
];
