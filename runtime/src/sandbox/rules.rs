//! Which paths may be read and written, with every link resolved.
//!
//! The deepest rule above a path decides. At one place, a protected path wins over a root, and a root or a readable
//! path wins over an unreadable one.
#![cfg_attr(windows, allow(dead_code))]

use std::path::{Component, Path, PathBuf};
use std::{fs, io};

use rollbook_machine::{Confinement, PROTECTED_NAMES};

use crate::files::git_folders;

/// The most links that one path may lead through, as on Linux.
const MAX_LINKS: usize = 40;

/// A [`Confinement`] as it applies to the file system now.
#[derive(Debug, Default)]
pub(crate) struct Rules {
    /// The writable roots, which all exist. A folder sorts before what it holds.
    pub writable: Vec<PathBuf>,
    /// The read-only paths inside the roots, which need not exist. A link is listed beside its target.
    pub protected: Vec<PathBuf>,
    /// The paths that may not be read, which need not exist.
    pub unreadable: Vec<PathBuf>,
    /// The paths that may be read inside the unreadable ones, in addition to the writable roots.
    pub readable: Vec<PathBuf>,
    pub network: bool,
}

/// Why a path may not be written.
#[derive(Debug, PartialEq, Eq)]
pub(crate) enum Refusal<'a> {
    Outside,
    /// Windows may take it for another path.
    Alias,
    Protected(&'a Path),
    Unreadable(&'a Path),
}

impl Rules {
    pub(crate) fn of(confinement: &Confinement) -> Self {
        let writable = roots(&confinement.writable);
        let mut named = confinement.protected.clone();
        // A root that was left out may still lie inside another.
        for root in confinement.writable.iter().filter(|root| root.is_dir()) {
            named.extend(PROTECTED_NAMES.map(|name| root.join(name)));
            named.extend(git_folders(root));
        }
        let mut protected: Vec<_> =
            named.iter().flat_map(|path| [resolve_parent(path), resolve(path)]).filter_map(Result::ok).collect();
        protected.sort();
        protected.dedup();
        Self {
            writable,
            protected,
            unreadable: confinement.unreadable.paths.clone(),
            readable: confinement.unreadable.except.clone(),
            network: confinement.network,
        }
    }

    /// Whether the resolved `path` may be written.
    pub(crate) fn check(&self, path: &Path) -> Result<(), Refusal<'_>> {
        if let Some(hidden) = self.hidden_by(path) {
            return Err(Refusal::Unreadable(hidden));
        }
        let root = self.root_of(path).ok_or(Refusal::Outside)?;
        if cfg!(windows) && path.iter().skip(root.iter().count()).any(|name| is_alias(&name.to_string_lossy())) {
            return Err(Refusal::Alias);
        }
        match self.protected.iter().find(|kept| kept.starts_with(root) && starts_with_any_case(path, kept)) {
            Some(kept) => Err(Refusal::Protected(kept)),
            None => Ok(()),
        }
    }

    /// The unreadable path that keeps the resolved `path` from being read, if there is one.
    pub(crate) fn hidden_by(&self, path: &Path) -> Option<&Path> {
        let holds_path = |hidden: &&PathBuf| {
            hidden.as_os_str().len() <= path.as_os_str().len() && starts_with_any_case(path, hidden)
        };
        self.unreadable.iter().filter(holds_path).map(PathBuf::as_path).find(|hidden| !self.is_opened(path, hidden))
    }

    /// The unreadable paths that are in force.
    pub(super) fn hidden(&self) -> impl Iterator<Item = &Path> {
        self.unreadable.iter().map(PathBuf::as_path).filter(|hidden| !self.is_opened(hidden, hidden))
    }

    /// Whether `path` is in a root or a readable path that lies at `hidden` or inside it.
    fn is_opened(&self, path: &Path, hidden: &Path) -> bool {
        self.readable.iter().chain(&self.writable).any(|opened| path.starts_with(opened) && opened.starts_with(hidden))
    }

    /// The protected paths that a command could change if nothing else stood in its way.
    pub(super) fn protected_in_roots(&self) -> impl Iterator<Item = &Path> {
        self.protected.iter().map(PathBuf::as_path).filter(|path| {
            let is_root = self.root_of(path) == Some(path);
            let in_writable_folder = path.parent().is_some_and(|parent| self.check(parent).is_ok());
            (is_root || in_writable_folder) && self.hidden_by(path).is_none()
        })
    }

    /// The deepest writable root that holds `path`.
    pub(super) fn root_of(&self, path: &Path) -> Option<&Path> {
        self.writable.iter().rfind(|root| path.starts_with(root)).map(PathBuf::as_path)
    }
}

/// On Windows `GIT~1`, `.git.` and `.git::$INDEX_ALLOCATION` are all `.git`.
fn is_alias(name: &str) -> bool {
    let is_short_name = name.split('~').skip(1).any(|rest| rest.starts_with(|first: char| first.is_ascii_digit()));
    is_short_name || name.contains(':') || name.ends_with(['.', ' '])
}

/// On some file systems `.GIT` is `.git`.
fn starts_with_any_case(path: &Path, prefix: &Path) -> bool {
    let mut parts = path.iter();
    prefix.iter().all(|wanted| parts.next().is_some_and(|part| part.eq_ignore_ascii_case(wanted)))
}

/// Resolves the roots that exist. One that is reached through a link in a writable place is left out, since an earlier
/// command may have put that link there.
fn roots(named: &[PathBuf]) -> Vec<PathBuf> {
    let resolved: Vec<_> =
        named.iter().filter_map(|root| follow(root).ok()).filter(|(root, _)| root.exists()).collect();
    let is_writable = |link: &PathBuf| resolved.iter().any(|(root, _)| link.starts_with(root));
    let mut roots: Vec<_> =
        resolved.iter().filter(|(_, links)| !links.iter().any(is_writable)).map(|(root, _)| root.clone()).collect();
    roots.sort();
    roots.dedup();
    roots
}

/// The absolute path, free of links and `..`, that `path` leads to. It need not exist.
pub(crate) fn resolve(path: &Path) -> io::Result<PathBuf> {
    Ok(follow(path)?.0)
}

/// Like [`resolve`], but does not follow a link in the last part of `path`.
pub(crate) fn resolve_parent(path: &Path) -> io::Result<PathBuf> {
    match (path.parent(), path.file_name()) {
        (Some(parent), Some(name)) => Ok(resolve(parent)?.join(name)),
        _ => resolve(path),
    }
}

/// Where `path` leads, and the links on the way.
fn follow(path: &Path) -> io::Result<(PathBuf, Vec<PathBuf>)> {
    let mut place = PathBuf::new();
    let mut links = Vec::new();
    walk(&mut place, &std::path::absolute(path)?, &mut links)?;
    Ok((place, links))
}

fn walk(place: &mut PathBuf, path: &Path, links: &mut Vec<PathBuf>) -> io::Result<()> {
    for part in path.components() {
        match part {
            Component::CurDir => {}
            Component::ParentDir => _ = place.pop(),
            Component::Prefix(_) | Component::RootDir => place.push(part),
            Component::Normal(name) => {
                place.push(name);
                let Ok(target) = fs::read_link(&place) else { continue };
                if links.len() >= MAX_LINKS {
                    return Err(rollbook_core::os::too_many_links());
                }
                links.push(place.clone());
                place.pop();
                walk(place, &target, links)?;
            }
        }
    }
    Ok(())
}
