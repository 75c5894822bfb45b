//! The normalisers that come with Rollbook.
//!
//! Each pattern is tied to the words around a value, so that a number or a path elsewhere is never hidden. UUIDs,
//! [names](NameKind) and dates have no such pattern, since whether one is masked depends on [where it came from](super::Fresh).
//! What only one agent writes is in that agent's [`Variation`], and joins the normaliser of its kind.

use std::cmp::Reverse;
use std::sync::LazyLock;

use rollbook_sources::AGENTS;
pub(crate) use rollbook_sources::exchanges::{ID_FIELDS, OWN_IDS_OPTION};
use rollbook_sources::varies::{Evidence, Kind, RandomName, Variation};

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
    fields: &'static [&'static str],
    /// The patterns for what programs other than agents write.
    patterns: &'static [&'static str],
}

impl BuiltIn {
    pub(super) fn fields(&self) -> &'static [&'static str] {
        if self.name == IDS { &ID_FIELDS } else { self.fields }
    }

    /// Its own patterns and those of every agent.
    pub(super) fn patterns(&self) -> Vec<(Guard, &'static str)> {
        let masked = variations().flat_map(|it| it.masked).filter(|(kind, _)| normaliser_of(*kind) == self.name);
        let plain = self.patterns.iter().chain(masked.map(|(_, pattern)| pattern)).map(|it| (Guard::None, *it));
        let processes = variations().flat_map(|it| it.processes).filter(|_| self.name == PROCESS_IDS);
        let guarded = processes.map(|(evidence, pattern)| match evidence {
            Evidence::OwnWords => (Guard::StartedProcess, *pattern),
            Evidence::CommonWords => (Guard::Process, *pattern),
        });
        guarded.chain(plain).collect()
    }
}

/// What varies for each agent. A recording need not say whose it is, so all of them apply to every session.
pub(crate) fn variations() -> impl Iterator<Item = &'static Variation> {
    AGENTS.iter().map(|agent| &agent.variation)
}

/// The name of the normaliser that ignores values of this kind.
pub(crate) fn normaliser_of(kind: Kind) -> &'static str {
    match kind {
        Kind::Id => IDS,
        Kind::CallId => CALL_IDS,
        Kind::Time => TIMES,
        Kind::Chunk => CHUNK_IDS,
        Kind::TokenCount => TOKEN_COUNTS,
        Kind::Process => PROCESS_IDS,
        Kind::TemporaryPath => TEMP_PATHS,
    }
}

pub(crate) const ID_MASK: &str = "<id>";
const TEMP_MASK: &str = "<tmp>";

pub(crate) const IDS: &str = "ids";
pub(crate) const CALL_IDS: &str = "call-ids";
pub(crate) const TIMES: &str = "times";
const CHUNK_IDS: &str = "chunk-ids";
const TOKEN_COUNTS: &str = "token-counts";
pub(crate) const PROCESS_IDS: &str = "process-ids";
pub(crate) const TEMP_PATHS: &str = "temp-paths";
pub(crate) const WORKING_FOLDER: &str = "working-folder";
pub(crate) const FORK_FOLDER: &str = "fork-folder";
pub(crate) const CALL_ORDER: &str = "call-order";
pub(crate) const ENCRYPTED: &str = "encrypted";

/// A kind of random name that a run is handed, and may use again later.
pub(crate) struct NameKind {
    pub(crate) normaliser: &'static str,
    pub(crate) mask: &'static str,
    /// The pattern of the name alone. Other words have this shape too, such as a commit's hash.
    pub(crate) shape: &'static str,
    /// A word is such a name if one of these stands before it somewhere in the session.
    pub(crate) labels: &'static [&'static str],
    /// Whether a program makes one up for its prompt, as it does a temporary folder to work in.
    pub(crate) is_fresh_in_prompts: bool,
}

/// The names that `mktemp` and its like make, and those of every agent.
pub(crate) static NAMES: LazyLock<Vec<NameKind>> = LazyLock::new(|| {
    let temporary = NameKind {
        normaliser: TEMP_PATHS,
        mask: TEMP_MASK,
        shape: r"(?:\btmp\.[0-9A-Za-z]{10}|\.tmp[0-9A-Za-z]{6}|\btmp[0-9a-z_]{8})\b",
        labels: &["/tmp/", "/T/"],
        is_fresh_in_prompts: true,
    };
    let of_agents = variations().flat_map(|it| it.names).map(|&RandomName { kind, shape, labels }| {
        let mask = if kind == Kind::TemporaryPath { TEMP_MASK } else { ID_MASK };
        NameKind { normaliser: normaliser_of(kind), mask, shape, labels, is_fresh_in_prompts: false }
    });
    let mut all: Vec<_> = of_agents.chain([temporary]).collect();
    // Where two shapes start at one place the first counts, so the more particular one must come first.
    all.sort_by_key(|kind| Reverse(kind.shape.len()));
    all
});

pub(super) const ALL: [BuiltIn; 13] = [
    BuiltIn {
        name: IDS,
        about: "ids of sessions, items and sub-agents, and UUIDs that each run made up or was handed",
        mask: ID_MASK,
        fields: &[],
        patterns: &[],
    },
    BuiltIn {
        name: CALL_IDS,
        about: "the provider's ids for calls",
        mask: "<call>",
        fields: &["call_id", "tool_call_id", "tool_use_id"],
        patterns: &[],
    },
    BuiltIn {
        name: TIMES,
        about: "how long a call took, today's date, and times read from the run's own clock",
        mask: "<time>",
        fields: &[],
        patterns: &[],
    },
    BuiltIn {
        name: "test-times",
        about: "the run times that pytest, unittest, Cargo, Go and Jest print",
        mask: "<time>",
        fields: &[],
        patterns: &[
            r"[0-9] (?:passed|failed|skipped|deselected|xfailed|errors?|warnings?) in ([0-9.]+)s",
            r"Ran [0-9]+ tests? in ([0-9.]+)s",
            r"(?:filtered out; finished|target\(s\)) in ((?:[0-9]+m )?[0-9.]+)s",
            r"(?m)^(?:ok  |FAIL)\t[^\t\n]+\t([0-9.]+)s",
            r"(?m)^Time: {8}([0-9.]+) s",
        ],
    },
    BuiltIn {
        name: CHUNK_IDS,
        about: "the id above each piece of a command's output",
        mask: "<chunk>",
        fields: &[],
        patterns: &[],
    },
    BuiltIn {
        name: TOKEN_COUNTS,
        about: "token counts that are derived from an output or from the usage so far",
        mask: "<count>",
        fields: &[],
        patterns: &[],
    },
    BuiltIn {
        name: PROCESS_IDS,
        about: "the numbers that an agent gives to running commands",
        mask: "<process>",
        fields: &[],
        patterns: &[],
    },
    BuiltIn {
        name: TEMP_PATHS,
        about: "the random part of a temporary path, and a working folder that is temporary",
        mask: TEMP_MASK,
        fields: &[],
        patterns: &[
            r"/var/folders/([0-9a-z_]{2}/[0-9a-z_]{20,})/",
            r"/(?:tmp|T)/(go-build[0-9]+)(?-u:\b)",
            r"/pytest-of-[^/\n]+/pytest-([0-9]+)",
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
    BuiltIn {
        name: CALL_ORDER,
        about: "the order in which parallel calls end and their results are sent",
        mask: "",
        fields: &[],
        patterns: &[],
    },
];
