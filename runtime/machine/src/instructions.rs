//! What was found of a project's instruction files and skills. The runtime searches for them.

use std::fmt;

use serde::{Deserialize, Serialize};

/// The instruction messages, ready to send, and the files that were considered for them.
#[derive(Debug, Default, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Found {
    pub project: Option<String>,
    pub skills: Option<String>,
    pub outline: Option<String>,
    pub memory: Option<String>,
    pub candidates: Vec<Candidate>,
    pub warnings: Vec<String>,
}

/// A file that could have reached the prompt.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Candidate {
    /// Where it was found.
    pub path: String,
    /// Whether it is an instruction file or a skill.
    pub kind: CandidateKind,
    /// Whether it reached the prompt. The field's name is part of the log format.
    pub fate: Inclusion,
    /// Its size on disk, or 0 if that is not known.
    pub bytes: u64,
}

/// The two kinds of file that instruct the model.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum CandidateKind {
    /// `AGENTS.md`, or a file in its place. Its text is sent.
    File,
    /// A `SKILL.md`. Its name and description are sent.
    Skill,
}

/// Whether a candidate reached the prompt, and if not, why.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(tag = "type", rename_all = "snake_case")]
pub enum Inclusion {
    /// All of the file was sent, or the skill was listed in full.
    Loaded,
    /// Only the start of the file, or of the skill's description, was sent.
    Cut {
        /// How many bytes of it.
        kept: u64,
    },
    /// Another file in its folder, or another skill of its name, came first.
    Shadowed {
        /// The path of the file or skill that came first.
        by: String,
    },
    /// The budget had no room for any of it.
    OverBudget,
    /// It holds only white space.
    Empty,
    /// It lies in a folder above the project.
    AboveRoot {
        /// The project's root.
        root: String,
    },
    /// It could not be read, or was refused.
    Unreadable {
        /// Why.
        reason: String,
    },
}

impl fmt::Display for Inclusion {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Loaded => write!(out, "loaded"),
            Self::Cut { kept } => write!(out, "cut to {kept} bytes by the budget"),
            Self::Shadowed { by } => write!(out, "shadowed by {by}"),
            Self::OverBudget => write!(out, "left out by the budget"),
            Self::Empty => write!(out, "empty"),
            Self::AboveRoot { root } => write!(out, "above the project root, {root}"),
            Self::Unreadable { reason } => write!(out, "not read: {reason}"),
        }
    }
}
