//! Skills: folders with a `SKILL.md`, which the prompt lists and the model reads when it needs one.

use std::collections::{BTreeSet, VecDeque};
use std::io;
use std::path::{Path, PathBuf};

use rollbook_core::os::RealPath;
use rollbook_machine::instructions::{Candidate, CandidateKind, Inclusion};

use super::{Project, Search, budget, front_matter, one_line, read, shown};

use crate::files::is_present;

const MAX_DEPTH: usize = 6;
/// How many names are looked at under one skills folder.
const MAX_ENTRIES: usize = 2000;
const FRONT_MATTER_BYTES: u64 = 16 * 1024;
const NAME_CHARS: usize = 64;
const DESCRIPTION_CHARS: usize = 1024;
const ELLIPSIS: &str = "...";

const INTRODUCTION: &str = "# Skills\n\nEach skill below is a file of instructions for one kind of task. When the user \
    names a skill, or the task fits its description, read the file before you start, and follow it. Paths in the file \
    are relative to its folder. Leave the other skills unread.\n\n";

struct Skill {
    name: String,
    description: String,
    /// Its place among the candidates.
    at: usize,
}

pub(super) fn message(
    search: &Search<'_>,
    project: &Project,
    candidates: &mut Vec<Candidate>,
    warnings: &mut Vec<String>,
) -> Option<String> {
    // The nearest comes first, and wins a name.
    let in_project = project.folders().into_iter().rev();
    let mut roots: Vec<_> = in_project.map(|folder| (folder.join(".agents/skills"), Some(&*project.root))).collect();
    let personal = [Some(search.home.join("skills")), search.user_home.map(|it| it.join(".agents/skills"))];
    let user_home = search.user_home.and_then(|home| home.real_path().ok());
    // If the project is the user's home, its skills are the user's own, whose links may lead anywhere.
    roots.retain(|(root, _)| user_home.as_ref().is_none_or(|home| *root != home.join(".agents/skills")));
    roots.extend(personal.into_iter().flatten().map(|root| (root, None)));

    let mut skills: Vec<Skill> = Vec::new();
    let mut visited = BTreeSet::new();
    for (root, within) in roots {
        for path in skill_files(&root, within, &mut visited, warnings) {
            let (fate, bytes) = match load(&path, within, candidates.len()) {
                Err(error) => (Inclusion::Unreadable { reason: error.to_string() }, 0),
                Ok((skill, bytes)) => match skills.iter().find(|earlier| earlier.name == skill.name) {
                    Some(earlier) => (Inclusion::Shadowed { by: candidates[earlier.at].path.clone() }, bytes),
                    None => {
                        skills.push(skill);
                        (Inclusion::OverBudget, bytes)
                    }
                },
            };
            candidates.push(Candidate { path: shown(&path), kind: CandidateKind::Skill, fate, bytes });
        }
    }
    list(&skills, budget::size(search.settings.skills_max_bytes), candidates)
}

fn skill_files(
    root: &Path,
    within: Option<&Path>,
    visited: &mut BTreeSet<PathBuf>,
    warnings: &mut Vec<String>,
) -> Vec<PathBuf> {
    let mut files = Vec::new();
    let mut entries_left = MAX_ENTRIES;
    let mut pending = VecDeque::from([(root.to_owned(), 0)]);
    while let Some((folder, depth)) = pending.pop_front() {
        if !folder.is_dir() {
            continue;
        }
        let real = read::resolve(&folder, within);
        if real.as_ref().is_ok_and(|real| !visited.insert(real.clone())) {
            continue;
        }
        let file = folder.join("SKILL.md");
        if is_present(&file) {
            files.push(file);
            continue;
        }
        match real.and_then(|real| real.read_dir()) {
            Ok(entries) if depth < MAX_DEPTH => {
                let names: BTreeSet<_> = entries.flatten().take(entries_left).map(|entry| entry.file_name()).collect();
                entries_left -= names.len();
                let visible = names.iter().filter(|name| !name.as_encoded_bytes().starts_with(b"."));
                pending.extend(visible.map(|name| (folder.join(name), depth + 1)));
            }
            Ok(_) => {}
            Err(error) => warnings.push(format!("{} was not searched for skills: {error}", shown(&folder))),
        }
    }
    if entries_left == 0 {
        let root = shown(root);
        warnings.push(format!("the search of {root} stopped after {MAX_ENTRIES} names; keep only skills in it"));
    }
    files
}

fn load(path: &Path, within: Option<&Path>, at: usize) -> io::Result<(Skill, u64)> {
    let file = read::start(path, within, FRONT_MATTER_BYTES)?;
    let block = front_matter::block(&file.text)
        .ok_or_else(|| io::Error::other("it must start with `name:` and `description:` between two `---` lines"))?;
    let description = front_matter::field(&block, "description")
        .ok_or_else(|| io::Error::other("its front matter needs a `description:`"))?;
    let folder_name = || Some(path.parent()?.file_name()?.to_string_lossy().into_owned());
    let name = front_matter::field(&block, "name").or_else(folder_name).unwrap_or_default();
    let clipped = |text: &str, chars| one_line(text).chars().take(chars).collect();
    let skill = Skill { name: clipped(&name, NAME_CHARS), description: clipped(&description, DESCRIPTION_CHARS), at };
    Ok((skill, file.bytes))
}

/// Shortens descriptions before it drops a skill, since a name and a path are enough to use one.
fn list(skills: &[Skill], mut bytes: usize, candidates: &mut [Candidate]) -> Option<String> {
    let line =
        |skill: &Skill, description: &str, path: &str| format!("- {}: {description} (file: {path})\n", skill.name);
    let mut listed = Vec::new();
    for skill in skills {
        if let Some(left) = bytes.checked_sub(line(skill, ELLIPSIS, &candidates[skill.at].path).len()) {
            bytes = left;
            listed.push(skill);
        }
    }
    let descriptions: Vec<_> = listed.iter().map(|skill| skill.description.as_str()).collect();
    let mut text = INTRODUCTION.to_owned();
    for (skill, kept) in listed.iter().zip(budget::share(&descriptions, bytes)) {
        let candidate = &mut candidates[skill.at];
        if kept.len() == skill.description.len() {
            candidate.fate = Inclusion::Loaded;
            text += &line(skill, kept, &candidate.path);
        } else {
            candidate.fate = Inclusion::Cut { kept: kept.len() as u64 };
            text += &line(skill, &format!("{kept}{ELLIPSIS}"), &candidate.path);
        }
    }
    if listed.len() < skills.len() {
        text += &format!("[{} more did not fit in this list.]\n", skills.len() - listed.len());
    }
    (!listed.is_empty()).then_some(text)
}
