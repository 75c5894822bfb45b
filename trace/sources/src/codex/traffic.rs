//! What Codex adds to the requests that a proxy sees: messages of its own in the user's role, and a heading above each
//! command's output.

use std::sync::LazyLock;

use regex::Regex;
use rollbook_core::event::{ItemKind, Origin, Role};
use rollbook_core::json::Object;

pub use super::tools::call_kind;

/// Whether an item asks the provider itself to compact. Only some sources have it in the context.
pub fn is_compaction_trigger(kind: &ItemKind) -> bool {
    matches!(kind, ItemKind::Other(kind) if kind == "compaction_trigger")
}

/// Where the Responses item `json` came from, if it is one that the agent wrote itself.
pub fn injected_origin(kind: &ItemKind, json: &[u8]) -> Option<Origin> {
    match kind {
        ItemKind::Other(kind) if kind == "agent_message" => Some(Origin::Agent),
        ItemKind::Other(kind) if kind.ends_with("compaction") => Some(Origin::Summary),
        ItemKind::Other(kind) if kind == "additional_tools" => Some(Origin::Environment),
        ItemKind::Message(Role::Assistant) => None,
        ItemKind::Message(_) => super::line::injected(&Object::parse(json)?),
        _ => None,
    }
}

/// What the agent put above a command's output.
pub struct Heading {
    pub len: usize,
    pub exit_code: Option<i32>,
    /// The number of a process that is still running.
    pub process: Option<u64>,
}

impl Heading {
    pub fn of(output: &str) -> Option<Self> {
        static PATTERN: LazyLock<Regex> = LazyLock::new(|| {
            let state = r"Process (?:exited with code (?<code>-?[0-9]+)|running with session ID (?<process>[0-9]+))";
            let heading =
                format!(r"\A(?:Chunk ID: .*\n)?Wall time: .*\n(?:{state}\n)?(?:Original token count: .*\n)?Output:\n?");
            Regex::new(&heading).expect("the pattern is valid")
        });
        let found = PATTERN.captures(output)?;
        Some(Self {
            len: found[0].len(),
            exit_code: found.name("code").and_then(|code| code.as_str().parse().ok()),
            process: found.name("process").and_then(|number| number.as_str().parse().ok()),
        })
    }
}

/// The parts of an output that the agent kept when it shortened it, without its notes on what it took out.
pub fn kept_parts(output: &str) -> Vec<String> {
    static NOTE: LazyLock<Regex> = LazyLock::new(|| {
        Regex::new(r"(?m)^(?:Warning: truncated output \(.*\)\n)?Total output lines: [0-9]+\n\n").expect("it is valid")
    });
    static GAP: LazyLock<Regex> = LazyLock::new(|| {
        Regex::new(r"…[0-9]+ (?:tokens|chars) truncated…|\n*\[\.\.\. omitted [^\]\n]*\]\n*").expect("it is valid")
    });
    GAP.split(&NOTE.replace_all(output, "")).map(String::from).collect()
}
