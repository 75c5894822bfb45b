//! What a patch says that it will do, for showing to a person. No file is read.

use rollbook_core::event::Change;

use super::parse::{self, Chunk, Line, Section};

/// What a patch does to one file, as its author wrote it.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct FileEdit {
    /// The file.
    pub path: String,
    /// What happens to it.
    pub change: Change,
    /// Its new name, if it is also moved.
    pub moved_to: Option<String>,
    /// Lines that start with `+`, `-` or a space, in hunks that start with `@@`. A patch has no line numbers.
    pub diff: String,
}

/// The edits in `patch`; none if it does not parse.
pub fn edits(patch: &str) -> Vec<FileEdit> {
    let edit = |section| {
        let (path, change, moved_to, diff) = match section {
            Section::Add { path, lines } => {
                (path, Change::Add, None, lines.iter().map(|line| format!("+{line}\n")).collect())
            }
            Section::Delete { path } => (path, Change::Delete, None, String::new()),
            Section::Update { path, move_to, chunks } => {
                (path, Change::Update, move_to, chunks.iter().map(hunk).collect())
            }
        };
        FileEdit { path: path.to_owned(), change, moved_to: moved_to.map(str::to_owned), diff }
    };
    parse::parse(patch).unwrap_or_default().into_iter().map(edit).collect()
}

fn hunk(chunk: &Chunk<'_>) -> String {
    let anchors: String = chunk.anchors.iter().map(|anchor| format!(" {}", anchor.trim())).collect();
    let lines = chunk.lines.iter().map(|line| match line {
        Line::Kept(text) => format!(" {text}\n"),
        Line::Removed(text) => format!("-{text}\n"),
        Line::Added(text) => format!("+{text}\n"),
    });
    format!("@@{anchors}\n{}", lines.collect::<String>())
}
