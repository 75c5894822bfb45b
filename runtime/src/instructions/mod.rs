//! Finds what the model is told about a project: instruction files, skills and an outline.
//!
//! Discovery never fails. It accounts for every file that it considered, so that a user can learn why one is not in
//! the prompt.

mod budget;
mod files;
mod front_matter;
mod outline;
mod read;
mod skills;
#[cfg(test)]
mod tests;

use std::path::{Path, PathBuf};

use rollbook_core::os::RealPath;
use rollbook_machine::Settings;
use rollbook_machine::instructions::{Candidate, CandidateKind, Found, Inclusion};

/// Where to look, and how much to take.
pub(crate) struct Search<'a> {
    pub cwd: &'a Path,
    /// Rollbook's home, for `AGENTS.md` and `skills/`.
    pub home: &'a Path,
    /// The user's home, for `.agents/skills`.
    pub user_home: Option<&'a Path>,
    /// The names to look for, and the budgets.
    pub settings: &'a Settings,
}

/// The working folder and the root above it, without symbolic links.
struct Project {
    root: PathBuf,
    cwd: PathBuf,
}

impl Project {
    fn around(search: &Search<'_>) -> Self {
        let cwd = search.cwd.real_path().unwrap_or_else(|_| search.cwd.to_owned());
        let markers = &search.settings.project_root_markers;
        let is_root = |folder: &&Path| markers.iter().any(|marker| marks_root(&folder.join(marker)));
        Self { root: cwd.ancestors().find(is_root).unwrap_or(&cwd).to_owned(), cwd }
    }

    /// The folders from the root down to the working folder.
    fn folders(&self) -> Vec<&Path> {
        let mut folders: Vec<_> = self.cwd.ancestors().take_while(|folder| folder.starts_with(&self.root)).collect();
        folders.reverse();
        folders
    }
}

pub(crate) fn discover(search: &Search<'_>) -> Found {
    let project = Project::around(search);
    let mut found = Found::default();
    found.project = files::message(search, &project, &mut found.candidates);
    found.skills = skills::message(search, &project, &mut found.candidates, &mut found.warnings);
    found.outline = outline::message(&project, budget::size(search.settings.outline_max_bytes));
    found.warnings.extend(warnings(search, &found.candidates));
    found
}

/// Warnings about files that were cut or left out. A budget of zero leaves them out on purpose, and gives no warning.
fn warnings(search: &Search<'_>, candidates: &[Candidate]) -> Vec<String> {
    let unreadable = candidates.iter().filter(|candidate| matches!(candidate.fate, Inclusion::Unreadable { .. }));
    let mut warnings: Vec<_> = unreadable.map(|lost| format!("{} was {}", lost.path, lost.fate)).collect();
    let budgets = [
        (CandidateKind::File, "project_doc_max_bytes", search.settings.project_doc_max_bytes),
        (CandidateKind::Skill, "skills_max_bytes", search.settings.skills_max_bytes),
    ];
    for (kind, key, bytes) in budgets {
        let is_short =
            |it: &&Candidate| it.kind == kind && matches!(it.fate, Inclusion::Cut { .. } | Inclusion::OverBudget);
        let short: Vec<_> = candidates.iter().filter(is_short).collect();
        if let Some(first) = short.first().filter(|_| bytes > 0) {
            let others =
                if short.len() > 1 { format!(", and {} more did not fit", short.len() - 1) } else { String::new() };
            warnings.push(format!("{} was {}{others}; shorten it or raise {key} ({bytes})", first.path, first.fate));
        }
    }
    warnings
}

/// Text that stays on its line in a message, whatever a file or a skill is called.
fn one_line(text: &str) -> String {
    text.replace(char::is_control, "\u{fffd}")
}

fn shown(path: &Path) -> String {
    one_line(&path.to_string_lossy())
}

/// An empty `.git` is no repository: the sandbox keeps one in place of a missing one while a command runs.
fn marks_root(marker: &Path) -> bool {
    let is_placeholder =
        || marker.ends_with(".git") && marker.read_dir().is_ok_and(|mut entries| entries.next().is_none());
    marker.exists() && !is_placeholder()
}
