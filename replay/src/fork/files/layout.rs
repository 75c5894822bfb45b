//! Which folder a fork's copy is made from, and at which paths it is shown.
//!
//! A session may come from a stranger, and names the path. So a copy never covers a folder from which programs or
//! settings are taken, unless the user works in that folder.

use std::path::{Component, Path, PathBuf};

use rollbook_core::os::RealPath;
use rollbook_runtime::workspace::Project;
use rollbook_trace::event::Event;
use rollbook_trace::{Seq, Trace};

use super::{Error, Options};

const SYSTEM_FOLDERS: [&str; 11] =
    ["/bin", "/boot", "/dev", "/etc", "/lib", "/lib64", "/proc", "/run", "/sbin", "/sys", "/usr"];
/// The usual place for a project in a container.
const SOURCES: &str = "/usr/src";
/// A home or the temporary folder passes for a project if it is no larger than this.
const SMALL_ENTRIES: usize = 5_000;
const SMALL_BYTES: u64 = 200 << 20;

#[derive(Debug, Clone)]
pub(super) struct Layout {
    pub(super) project: Project,
    /// Whether that is a home or the like, with far more in it than a project.
    pub(super) is_too_broad: bool,
    /// Whether it is a repository and no home, and so surely a project.
    pub(super) is_repository: bool,
    /// The session's working folder, as it names it.
    pub(super) recorded: Option<PathBuf>,
    /// Where the fork sees its working folder.
    pub(super) cwd: PathBuf,
    /// The store and the temporary folder, which stay the machine's own.
    pub(super) kept: Vec<PathBuf>,
}

impl Layout {
    pub(super) fn of(trace: &Trace, at: Seq, options: &Options) -> Result<Self, Error> {
        let real = |path: &Path| path.real_path().map_err(|cause| Error::Path { path: path.into(), cause });
        let places = Places::of(options, real(&options.current)?);
        let recorded = recorded_folder(trace, at);
        let usable = recorded.as_deref().map(resolved).filter(|folder| places.may_cover(folder));
        let is_near = |folder: &&PathBuf| folder.is_dir() && overlap(folder, &places.current);
        let source = match &options.workspace {
            Some(folder) => real(folder)?,
            None => usable.as_ref().filter(is_near).unwrap_or(&places.current).clone(),
        };
        let cwd = usable.unwrap_or_else(|| places.current.clone());
        let kept = vec![resolved(&options.store), places.temporary.clone()];
        let may_start_at = |top: &Path| {
            let inner = source.strip_prefix(top).unwrap_or(top);
            cwd.ends_with(inner) && !places.is_broad(top) && (cwd == source || places.may_cover(above(&cwd, inner)))
        };
        let project = Project::around(&source, kept.clone(), may_start_at);
        let is_too_broad = places.is_broad(&source) && project.is_larger_than(SMALL_ENTRIES, SMALL_BYTES);
        let is_repository = !places.is_broad(project.top()) && project.top().join(".git").exists();
        Ok(Self { project, is_too_broad, is_repository, recorded, cwd, kept })
    }

    /// Where the fork sees the top of its copy.
    pub(super) fn mount_point(&self) -> &Path {
        above(&self.cwd, self.project.inner())
    }

    /// Whether the fork sees its working folder at another path than the session did.
    pub(super) fn has_moved(&self) -> bool {
        self.recorded.as_deref().is_some_and(|recorded| resolved(recorded) != self.cwd)
    }
}

/// The root's working folder at the event `at`, or else the first that it had.
fn recorded_folder(trace: &Trace, at: Seq) -> Option<PathBuf> {
    let root = trace.session().root()?.id;
    let folders = trace.records().iter().filter_map(|record| match &record.event {
        Event::Configured { thread, settings, .. } if *thread == root => Some((record.seq, settings.cwd.as_ref()?)),
        _ => None,
    });
    let (_, folder) = folders.clone().rfind(|(seq, _)| *seq <= at).or(folders.clone().next())?;
    Some(folder.into())
}

/// `path` without the links in the part of it that exists.
fn resolved(path: &Path) -> PathBuf {
    let with_rest = |known: &Path| Some(known.real_path().ok()?.join(path.strip_prefix(known).ok()?));
    let found = path.ancestors().filter(|known| *known != "").find_map(with_rest);
    found.as_deref().unwrap_or(path).components().collect()
}

/// `folder` without its last parts, which are `inner`.
fn above<'a>(folder: &'a Path, inner: &Path) -> &'a Path {
    folder.ancestors().nth(inner.components().count()).unwrap_or(folder)
}

fn overlap(a: &Path, b: &Path) -> bool {
    a.starts_with(b) || b.starts_with(a)
}

/// The folders of this machine that decide what a copy may cover.
struct Places {
    current: PathBuf,
    home: Option<PathBuf>,
    temporary: PathBuf,
    store: PathBuf,
    search_path: Vec<PathBuf>,
}

impl Places {
    fn of(options: &Options, current: PathBuf) -> Self {
        let search_path = options.env.iter().filter(|(name, _)| name == "PATH");
        Self {
            current,
            home: options.home.as_deref().map(resolved),
            temporary: resolved(&std::env::temp_dir()),
            store: resolved(&options.store),
            search_path: search_path.flat_map(|(_, all)| std::env::split_paths(all)).map(|it| resolved(&it)).collect(),
        }
    }

    /// Whether `folder` is the home, the system's temporary folder, or above them.
    fn is_broad(&self, folder: &Path) -> bool {
        self.home.as_deref().into_iter().chain([Path::new("/tmp")]).any(|it| it.starts_with(folder))
    }

    fn may_cover(&self, folder: &Path) -> bool {
        if !folder.is_absolute() || folder.components().any(|part| part == Component::ParentDir) {
            return false;
        }
        if self.current.starts_with(folder) {
            return folder == self.current || !self.is_broad(folder);
        }
        let is_system = SYSTEM_FOLDERS.iter().any(|it| folder.starts_with(it)) && !folder.starts_with(SOURCES);
        let in_home = self.home.as_ref().and_then(|home| folder.strip_prefix(home).ok());
        let holds_settings = in_home.is_some_and(|inside| inside.as_os_str().as_encoded_bytes().starts_with(b"."));
        let holds_programs = self.search_path.iter().any(|programs| programs.starts_with(folder));
        !(self.is_broad(folder) || is_system || holds_settings || holds_programs || folder.starts_with(&self.store))
            && (folder.is_dir() || !folder.exists())
    }
}

#[cfg(all(test, unix))]
mod tests {
    use super::*;

    #[test]
    fn a_session_cannot_have_its_files_cover_programs_or_settings() {
        let places = Places {
            current: "/home/me/shop/src".into(),
            home: Some("/home/me".into()),
            temporary: "/tmp".into(),
            store: "/data/store".into(),
            search_path: vec!["/home/me/shop/.venv/bin".into(), "/opt/tools/bin".into()],
        };
        for folder in ["/home/me/shop", "/home/me/shop/src", "/home/me/other", "/Users/you/app", "/usr/src/app"] {
            assert!(places.may_cover(Path::new(folder)), "{folder}");
        }
        let refused =
            ["/", "/home", "/home/me", "/home/me/.ssh", "/etc/git", "/opt/tools", "/tmp", "/data/store/rules"];
        for folder in refused.into_iter().chain(["C:\\work", "shop", "/absent/../etc"]) {
            assert!(!places.may_cover(Path::new(folder)), "{folder}");
        }
    }
}
