//! The rules and the Seatbelt command line. The Linux backends meet real processes in `enforced`.

#[cfg(target_os = "linux")]
mod enforced;

use std::fs;
use std::os::unix::fs::{PermissionsExt, symlink};
use std::path::{Path, PathBuf};

use rollbook_trace::event::CallStatus;
use tempfile::TempDir;

use super::{Backend, Confinement, Placeholders, Refusal, Rules, seatbelt};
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
        let folder = tempfile::tempdir().unwrap();
        let top = folder.path().canonicalize().unwrap();
        let site = Self { project: top.join("project"), outside: top.join("outside"), top, _folder: folder };
        fs::create_dir(&site.project).unwrap();
        fs::create_dir(&site.outside).unwrap();
        site
    }
}

fn confine(backend: Option<Backend>, writable: &[&Path]) -> Confinement {
    let writable = writable.iter().map(|root| root.to_path_buf()).collect();
    Confinement { backend, writable, protected: Vec::new(), network: false }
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
    for backend in [Backend::Bubblewrap, Backend::Landlock, Backend::Seatbelt] {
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
    let (planted, own) = (site.project.join("cache"), site.top.join("cache"));
    symlink(&site.outside, &planted).unwrap();
    symlink(&site.outside, &own).unwrap();
    assert_eq!(Rules::of(&confine(None, &[&site.project, &planted])).check(&site.outside), Err(Refusal::Outside));
    assert!(Rules::of(&confine(None, &[&site.top, &own])).check(&site.outside.join(".git")).is_err());
    assert_eq!(Rules::of(&confine(None, &[&site.project, &own])).check(&site.outside), Ok(()));
}

#[test]
fn a_shared_folder_protects_only_the_names_that_exist() {
    let site = Site::new();
    fs::set_permissions(&site.project, fs::Permissions::from_mode(0o1777)).unwrap();
    fs::create_dir(site.project.join(".agents")).unwrap();
    assert_eq!(Rules::of(&confine(None, &[&site.project])).protected, [site.project.join(".agents")]);
}

#[test]
fn the_last_holder_removes_a_placeholder_and_never_a_real_folder() {
    let site = Site::new();
    let path = site.project.join(".git");
    let (mut first, mut second) = (Placeholders::default(), Placeholders::default());
    first.hold(&path).unwrap();
    second.hold(&path).unwrap();
    second.hold(&site.outside).unwrap();
    first.release();
    assert!(path.is_dir());
    second.release();
    assert!(!path.exists() && site.outside.is_dir());
}

#[test]
fn seatbelt_gets_paths_as_parameters_and_denies_last() {
    let root = "/work/a\") (allow default) (\"";
    let rules = Rules { writable: vec![root.into()], protected: vec![Path::new(root).join(".git")], network: false };
    let line = seatbelt::command_line(&rules, &["-sh".into(), "x".into()]);
    let line: Vec<_> = line.iter().map(|word| word.to_str().unwrap()).collect();
    let parameters = [format!("-DPATH_0={root}"), format!("-DPATH_1={root}/.git"), format!("-DPATH_2={root}")];
    assert_eq!(line[..2], ["/usr/bin/sandbox-exec", "-p"]);
    assert_eq!(line[3..6], parameters);
    assert_eq!(line[6..], ["--", "-sh", "x"]);

    let profile = line[2];
    assert!(profile.starts_with("(version 1)\n(deny default)\n") && !profile.contains("/work"));
    assert!(profile.ends_with(
        "(allow file-write* (subpath (param \"PATH_0\")))\n\
         (deny file-write* (subpath (param \"PATH_1\")))\n\
         (deny file-write-unlink (literal (param \"PATH_2\")))\n"
    ));
}

#[test]
fn seatbelt_opens_the_network_only_when_asked() {
    for network in [false, true] {
        let line = seatbelt::command_line(&Rules { writable: Vec::new(), protected: Vec::new(), network }, &[]);
        let profile = line[2].to_str().unwrap();
        assert_eq!(profile.contains("(allow network*"), network);
        assert!(!profile.contains("file-write*"));
        assert_eq!(profile.matches('(').count(), profile.matches(')').count());
    }
}
