//! `AGENTS.md` and its stand-ins: one file from the user's home, then one from each folder down to the working folder.

use std::path::{Path, PathBuf};

use rollbook_core::os::RealPath;
use rollbook_machine::instructions::{Candidate, CandidateKind, Inclusion};

use super::{Project, Search, budget, read, shown};

use crate::files::is_present;

const NAMES: [&str; 2] = ["AGENTS.override.md", "AGENTS.md"];

/// The user's own file has a budget to itself, so that no repository can squeeze it out.
const PERSONAL_BYTES: u64 = 128 * 1024;

/// The instruction file that was chosen in one folder.
struct Chosen {
    /// Its place among the candidates.
    at: usize,
    text: String,
}

pub(super) fn message(search: &Search<'_>, project: &Project, candidates: &mut Vec<Candidate>) -> Option<String> {
    let fallback_names = &search.settings.project_doc_fallback_filenames;
    let max_bytes = search.settings.project_doc_max_bytes;
    let home = search.home.real_path().unwrap_or_else(|_| search.home.to_owned());
    let personal = choose(files_in(&home, &[]), None, PERSONAL_BYTES, candidates);
    let mut sections = fit_to_budget(personal.as_slice(), PERSONAL_BYTES, candidates);

    let is_not_home = |folder: &&Path| *folder != home;
    let above = project.root.ancestors().skip(1).filter(is_not_home);
    for path in above.flat_map(|folder| files_in(folder, fallback_names)) {
        candidates.push(unread_candidate(&path, Inclusion::AboveRoot { root: shown(&project.root) }));
    }
    let mut chosen = Vec::new();
    for folder in project.folders().into_iter().filter(is_not_home) {
        let paths = files_in(folder, fallback_names);
        chosen.extend(choose(paths, Some(&project.root), max_bytes, candidates));
    }
    sections.extend(fit_to_budget(&chosen, max_bytes, candidates));

    let heading = format!("# AGENTS.md instructions for {}", shown(search.cwd));
    (!sections.is_empty()).then(|| format!("{heading}\n\n<INSTRUCTIONS>\n{}\n</INSTRUCTIONS>", sections.join("\n\n")))
}

/// The instruction files in `folder`, in order of precedence.
fn files_in(folder: &Path, fallback_names: &[String]) -> Vec<PathBuf> {
    let mut paths = Vec::new();
    for name in NAMES.into_iter().chain(fallback_names.iter().map(String::as_str)) {
        let path = folder.join(name);
        if !name.is_empty() && !paths.contains(&path) && is_present(&path) {
            paths.push(path);
        }
    }
    paths
}

fn unread_candidate(path: &Path, fate: Inclusion) -> Candidate {
    let bytes = path.metadata().map_or(0, |metadata| metadata.len());
    Candidate { path: shown(path), kind: CandidateKind::File, fate, bytes }
}

/// Takes the first of `paths` that can be read. An empty one counts, which lets an override switch a folder off.
fn choose(paths: Vec<PathBuf>, root: Option<&Path>, limit: u64, candidates: &mut Vec<Candidate>) -> Option<Chosen> {
    let mut paths = paths.into_iter();
    let (path, file) = loop {
        let path = paths.next()?;
        match read::start(&path, root, limit) {
            Ok(file) => break (shown(&path), file),
            Err(error) => {
                let fate = Inclusion::Unreadable { reason: error.to_string() };
                candidates.push(Candidate { path: shown(&path), kind: CandidateKind::File, fate, bytes: 0 });
            }
        }
    };
    let at = candidates.len();
    candidates.push(Candidate {
        path: path.clone(),
        kind: CandidateKind::File,
        fate: Inclusion::Empty,
        bytes: file.bytes,
    });
    candidates.extend(paths.map(|other| unread_candidate(&other, Inclusion::Shadowed { by: path.clone() })));
    let text = if file.whole { file.text.trim_end().to_owned() } else { file.text };
    (!text.is_empty()).then_some(Chosen { at, text })
}

/// Shares the budget among `files`, records how much of each was kept, and returns the sections of the message.
fn fit_to_budget(files: &[Chosen], bytes: u64, candidates: &mut [Candidate]) -> Vec<String> {
    let texts: Vec<_> = files.iter().map(|file| file.text.as_str()).collect();
    let mut sections = Vec::new();
    for (file, kept) in files.iter().zip(budget::share(&texts, budget::size(bytes))) {
        let Candidate { path, fate, bytes: size, .. } = &mut candidates[file.at];
        if kept.is_empty() {
            *fate = Inclusion::OverBudget;
        } else if kept.len() == file.text.len() {
            *fate = Inclusion::Loaded;
            sections.push(format!("--- {path} ---\n{kept}"));
        } else {
            *fate = Inclusion::Cut { kept: kept.len() as u64 };
            let mark = format!("[Cut after {} of {size} bytes. Read the file for the rest.]", kept.len());
            sections.push(format!("--- {path} ---\n{kept}\n{mark}"));
        }
    }
    sections
}
