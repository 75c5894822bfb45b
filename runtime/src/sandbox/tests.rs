//! The rules and the Seatbelt command line. The Linux backends meet real processes in `linux`.

#[cfg(target_os = "linux")]
mod linux;

use std::fs;
use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};

use rollbook_core::os::RealPath;
use rollbook_machine::{Backend, Confinement, Unreadable};
use rollbook_trace::event::CallStatus;
use tempfile::TempDir;

use super::{Clones, Placeholders, Refusal, Rules, seatbelt};
use crate::process::Command;
use crate::process::tests::{processes, run, shell, text};

/// A folder with `project` and `outside` in it.
struct Site {
    top: PathBuf,
    project: PathBuf,
    outside: PathBuf,
    _folder: TempDir,
}

impl Site {
    fn new() -> Self {
        Self::in_folder(&std::env::temp_dir())
    }

    fn in_folder(parent: &Path) -> Self {
        let folder = tempfile::tempdir_in(parent).unwrap();
        let top = folder.path().real_path().unwrap();
        let site = Self { project: top.join("project"), outside: top.join("outside"), top, _folder: folder };
        fs::create_dir(&site.project).unwrap();
        fs::create_dir(&site.outside).unwrap();
        site
    }
}

fn confine(backend: Option<Backend>, writable: &[&Path]) -> Confinement {
    let writable = writable.iter().map(|root| root.to_path_buf()).collect();
    Confinement { backend, writable, ..Confinement::default() }
}

#[tokio::test]
async fn without_a_backend_no_command_runs() {
    let site = Site::new();
    let confinement = Some(confine(None, &[&site.project]));
    let result = run(&processes(), Command { confinement, ..shell("touch ran", &site.project) }).await;
    assert!(result.status == CallStatus::Failed && text(&result).contains("Install bubblewrap"));
    assert!(!site.project.join("ran").exists());
}

#[test]
fn a_backend_has_one_name() {
    for backend in [Backend::Bubblewrap, Backend::Namespaces, Backend::Landlock, Backend::Seatbelt] {
        assert_eq!(serde_json::to_value(backend).unwrap(), backend.to_string());
    }
}

#[test]
fn the_deepest_rule_decides() {
    let site = Site::new();
    let rules =
        Rules::of(&Confinement { protected: vec![site.top.clone()], ..confine(None, &[&site.top, &site.project]) });
    assert_eq!(rules.check(&site.project.join(".gitignore")), Ok(()));
    assert_eq!(rules.check(&site.project.join(".GIT/config")), Err(Refusal::Protected(&site.project.join(".git"))));
    assert_eq!(rules.check(&site.outside), Err(Refusal::Protected(&site.top)));
    assert_eq!(rules.check(site.top.parent().unwrap()), Err(Refusal::Outside));
}

#[test]
fn a_worktree_protects_its_repository_and_the_main_one() {
    let site = Site::new();
    fs::create_dir_all(site.outside.join("main/trees/one")).unwrap();
    fs::write(site.outside.join("main/trees/one/commondir"), "../..\n").unwrap();
    fs::write(site.project.join(".git"), "gitdir: ../outside/main/trees/one\r\n").unwrap();
    let rules = Rules::of(&confine(None, &[&site.project, &site.outside]));
    assert!(rules.check(&site.outside.join("main/hooks/pre-commit")).is_err());
    assert!(rules.check(&site.outside.join("other")).is_ok());
}

#[test]
fn a_root_behind_a_link_that_a_command_could_have_made_is_dropped() {
    let site = Site::new();
    let planted = site.project.join("cache");
    let own = site.top.join("cache");
    symlink(&site.outside, &planted).unwrap();
    symlink(&site.outside, &own).unwrap();
    assert_eq!(Rules::of(&confine(None, &[&site.project, &planted])).check(&site.outside), Err(Refusal::Outside));
    assert!(Rules::of(&confine(None, &[&site.top, &own])).check(&site.outside.join(".git")).is_err());
    assert_eq!(Rules::of(&confine(None, &[&site.project, &own])).check(&site.outside), Ok(()));
}

#[test]
fn a_root_or_an_exception_inside_an_unreadable_folder_is_readable() {
    let site = Site::new();
    let skills = site.top.join("skills");
    let sessions = site.project.join("sessions");
    let unreadable = Unreadable {
        paths: vec![site.top.clone(), sessions.clone()],
        except: vec![skills.clone()],
        stand_ins: Vec::new(),
    };
    let rules = Rules::of(&Confinement { unreadable, ..confine(None, &[&site.project]) });
    assert_eq!(rules.hidden_by(&site.outside), Some(&*site.top));
    assert_eq!(rules.hidden_by(&skills.join("a/SKILL.md")), None);
    assert_eq!(rules.check(&site.project.join("file")), Ok(()));
    assert_eq!(rules.check(&site.project.join("Sessions/a.log")), Err(Refusal::Unreadable(&sessions)));
}

#[test]
fn the_repositories_below_a_folder_are_those_of_the_turn_s_start() {
    let site = Site::new();
    for folder in [".git", "a/b/.git", "store/modules/c"] {
        fs::create_dir_all(site.project.join(folder)).unwrap();
        fs::write(site.project.join(folder).join("HEAD"), "").unwrap();
    }
    fs::create_dir_all(site.project.join("c/cache")).unwrap();
    fs::write(site.project.join("c/.git"), "gitdir: ../store/modules/c").unwrap();
    fs::write(site.project.join("c/cache/.git"), "").unwrap();
    symlink(site.project.join("a"), site.project.join("link")).unwrap();
    let clones = Clones::below(&site.project);
    // Another program may have left such a name in the temporary folder.
    let protected = |clones: &Clones| {
        clones.protected().unwrap().into_iter().filter(|path| path.starts_with(&site.top)).collect::<Vec<_>>()
    };
    let before = ["a/b/.git", "c/.git", "c/../store/modules/c"].map(|path| site.project.join(path));
    assert_eq!(protected(&clones), before);

    fs::rename(site.project.join(".git"), site.project.join("store/.git")).unwrap();
    clones.begin_turn();
    assert_eq!(protected(&clones), before);
    clones.end_turn();
    assert!(clones.protected().unwrap().contains(&site.project.join("store/.git")));
    assert_eq!(protected(&Clones::below(&site.project.join("store/modules"))), [site.project.join("store/.git")]);
}

#[test]
fn too_many_repositories_are_refused_and_not_left_open() {
    let site = Site::new();
    for number in 0..=1000 {
        fs::create_dir_all(site.project.join(format!("{number}/.git/HEAD"))).unwrap();
    }
    assert!(Clones::below(&site.project).protected().unwrap_err().contains("more than 1000 Git repositories"));
}

#[test]
fn the_last_holder_removes_a_placeholder_and_never_a_real_folder() {
    let site = Site::new();
    let path = site.project.join(".git");
    let mut first = Placeholders::default();
    let mut second = Placeholders::default();
    first.hold(&path).unwrap();
    second.hold(&path).unwrap();
    second.hold(&site.outside).unwrap();
    drop(first);
    assert!(path.is_dir());
    drop(second);
    assert!(!path.exists() && site.outside.is_dir());
}

#[test]
fn seatbelt_gets_paths_as_parameters_and_denies_last() {
    let root = "/work/a\") (allow default) (\"";
    let rules = Rules {
        writable: vec![root.into()],
        protected: vec![Path::new(root).join(".git")],
        unreadable: vec!["/Users/me/.ssh".into()],
        ..Rules::default()
    };
    let line = seatbelt::command_line(&rules);
    let line: Vec<_> = line.iter().map(|word| word.to_str().unwrap()).collect();
    let paths = ["/Users/me/.ssh", root, "/Users/me/.ssh", root, &format!("{root}/.git"), root];
    let parameters: Vec<_> = paths.iter().enumerate().map(|(number, path)| format!("-DPATH_{number}={path}")).collect();
    assert_eq!(line[..2], ["/usr/bin/sandbox-exec", "-p"]);
    assert_eq!(line[3..9], parameters);
    assert_eq!(line[9..], ["--"]);

    let profile = line[2];
    assert!(profile.starts_with("(version 1)\n(deny default)\n") && !profile.contains("/work"));
    assert!(profile.ends_with(
        "(deny file-read-data (subpath (param \"PATH_0\")))\n\
         (allow file-read-data (subpath (param \"PATH_1\")))\n\
         (deny file-write* (subpath (param \"PATH_2\")))\n\
         (allow file-write* (subpath (param \"PATH_3\")))\n\
         (deny file-write* (subpath (param \"PATH_4\")))\n\
         (deny file-write-unlink (literal (param \"PATH_5\")))\n"
    ));
}

#[test]
fn seatbelt_opens_the_network_only_when_asked() {
    for network in [false, true] {
        let line = seatbelt::command_line(&Rules { network, ..Rules::default() });
        let profile = line[2].to_str().unwrap();
        assert_eq!(profile.contains("(allow network-outbound"), network);
        assert!(!profile.contains("file-write*"));
        assert_eq!(profile.matches('(').count(), profile.matches(')').count());
    }
}
