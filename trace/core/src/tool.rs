//! What agents' tools do, by their names. Code outside the sources asks for a kind, and never tests a name.

/// The tools with which agents edit one file, in lower case.
const EDITORS: &[&str] = &["edit", "multiedit", "notebookedit", "write"];
/// The tools that run a command line.
const SHELLS: &[&str] = &["exec_command", "shell", "shell_command"];
/// Agents' own tools that change no file. Any other tool may.
#[rustfmt::skip]
const READERS: &[&str] = &[
    "askuserquestion", "close_agent", "enterplanmode", "exitplanmode", "find", "glob", "grep", "grep_files",
    "list_agents", "list_dir", "ls", "read", "read_file", "request_user_input", "send_input", "send_message",
    "todowrite", "tool_search", "toolsearch", "update_plan", "view_image", "wait", "wait_agent", "web_search",
    "webfetch", "websearch",
];
/// The tools that start a sub-agent.
const SPAWNERS: &[&str] = &["agent", "spawn_agent", "task"];

/// What a tool's name tells of its calls. It is worked out on reading, and never stored.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum ToolKind {
    /// It applies a [patch](crate::patch), and changes no file but those that the patch names.
    Patch,
    Editor,
    Shell,
    Reader,
    Spawner,
    Other,
}

impl ToolKind {
    pub fn of(name: &str) -> Self {
        let kinds = [
            (&["apply_patch"][..], Self::Patch),
            (EDITORS, Self::Editor),
            (SHELLS, Self::Shell),
            (READERS, Self::Reader),
            (SPAWNERS, Self::Spawner),
        ];
        let is_among = |names: &[&str]| names.iter().any(|known| known.eq_ignore_ascii_case(name));
        kinds.into_iter().find(|(names, _)| is_among(names)).map_or(Self::Other, |(_, kind)| kind)
    }

    /// Whether editing files is its whole job.
    pub fn edits(self) -> bool {
        matches!(self, Self::Patch | Self::Editor)
    }
}
